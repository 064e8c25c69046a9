"""Draws docs/losses.svg, the picture that opens the reference: python tools/write_loss_curves.py"""

from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

import fastloss as fl

PICTURE = Path(__file__).parents[1] / "docs" / "losses.svg"
X = np.linspace(-3, 3, 241)


def beside(second: float) -> np.ndarray:
    return np.column_stack([X, np.full_like(X, second)])


def times(label: str, lower: float, upper: float, **options) -> tuple:
    return label, fl.AFTNLL(scale=1, **options), [lower, upper], X


# By title and horizontal axis: each curve's label, loss, truth and predictions.
PANELS = {
    ("A number, y = 0", "prediction"): [
        ("mse", fl.MSE(), 0, X),
        ("mae", fl.MAE(), 0, X),
        ("huber", fl.Huber(), 0, X),
        ("pseudo_huber", fl.PseudoHuber(), 0, X),
        ("log_cosh", fl.LogCosh(), 0, X),
    ],
    ("Uneven costs, y = 0", "prediction"): [
        ("pinball, 0.9", fl.Pinball(quantile=0.9), 0, X),
        ("pinball, 0.25", fl.Pinball(quantile=0.25), 0, X),
        ("expectile, 0.9", fl.Expectile(expectile=0.9), 0, X),
    ],
    ("A distribution of scale 1, y = 0", "location"): [
        ("gaussian_nll", fl.GaussianNLL(), 0, beside(0)),
        ("student_t_nll", fl.StudentTNLL(), 0, beside(0)),
        ("gaussian_crps", fl.GaussianCRPS(), 0, beside(0)),
        ("beta_nll, y = 1/2, a + b = 4", fl.BetaNLL(), 0.5, beside(np.log(4))),
    ],
    ("A count or an amount, y = 1", "log mean"): [
        ("poisson_nll", fl.PoissonNLL(), 1, X),
        ("gamma_nll", fl.GammaNLL(), 1, X),
        ("tweedie_nll", fl.TweedieNLL(), 1, X),
        ("negative_binomial_nll, size 1", fl.NegativeBinomialNLL(size=1), 1, X),
        ("zero_inflated_poisson_nll, y = 0", fl.ZeroInflatedPoissonNLL(), 0, beside(-2)),
    ],
    ("A time: aft_nll of scale 1", "location"): [
        times("observed at 1", 1, 1),
        times("after 1", 1, np.inf),
        times("before 1", 0, 1),
        times("observed, extreme", 1, 1, distribution="extreme"),
    ],
    ("A label, y = 1", "logit or margin"): [
        ("sigmoid_cross_entropy", fl.SigmoidCrossEntropy(), 1, X),
        ("sigmoid_focal", fl.SigmoidFocal(), 1, X),
        ("hinge", fl.Hinge(), 1, X),
        ("squared_hinge", fl.SquaredHinge(), 1, X),
    ],
}


def picture() -> Figure:
    figure = Figure((11, 6.4), layout="constrained")
    grid = figure.subplots(2, 3, sharey=True)
    for axes, ((title, across), curves) in zip(grid.flat, PANELS.items(), strict=True):
        for label, loss, truth, predictions in curves:
            values = loss(truth, predictions, reduction="none")
            values -= values.min()
            axes.plot(X[values < 4], values[values < 4], label=label)
        axes.set(title=title, xlabel=across, xlim=(-3, 3), ylim=(-0.1, 6), yticks=range(5))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", fontsize="small", frameon=False)
    figure.supylabel("one sample's loss, above its least", size="medium")
    return figure


if __name__ == "__main__":
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastloss"}):
        picture().savefig(PICTURE, metadata={"Date": None, "Creator": None})
