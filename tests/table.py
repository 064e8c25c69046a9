"""The table of losses that drives every test. A new loss is one more `Loss`: in `LOSSES`, or in
`structured.py` if its sample is more than a number or a row of classes.

A definition is the textbook formula for one sample, with no care for rounding: `exact.py` runs it
at 1400 bits, passing itself as `m`, and differentiates it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import terms
from draws import (
    amounts,
    class_logits,
    classes,
    close_student,
    counts,
    distributions,
    gaussians,
    hard,
    indices,
    logits,
    one_hot,
    pair,
    probabilities,
    residuals,
    signed_amounts,
    soft,
    sparse_rows,
)

import fastloss


@dataclass(frozen=True)
class Loss:
    name: str
    class_name: str
    definition: Callable
    variants: list  # of (draw, options); an option may be a function of the number of classes
    terms: Callable = terms.none
    exponent: Callable | None = None
    rows: bool = False  # a sample is a row of classes, or another vector
    terms_take_eps: bool = False
    has_truth: bool = True
    fewest_classes: int = 1
    bad_truth: tuple = ()
    bad_prediction: tuple = ()
    bad_options: tuple = ()
    structured: bool = False
    compares: bool = False  # no sample has a value of its own that the others leave alone
    bound: float = 4  # eps, as docs/accuracy.md promises

    @cached_property
    def spec(self):
        return getattr(fastloss, self.class_name)().spec


def huber(m, y, pred, delta=1.0):
    r = abs(pred - y)
    return r**2 / 2 if r < delta else delta * (r - m.number(delta) / 2)


def pseudo_huber(m, y, pred, delta=1.0):
    return m.number(delta) ** 2 * ((1 + ((pred - y) / delta) ** 2) ** 0.5 - 1)


def pinball(m, y, pred, quantile=0.5):
    return quantile * m.ramp(y - pred) + (1 - m.number(quantile)) * m.ramp(pred - y)


def expectile(m, y, pred, expectile=0.5):
    return (1 - m.number(expectile) if pred > y else expectile) * (pred - y) ** 2


def poisson(m, y, z):
    return m.exp(z) - y * z


def gamma(m, y, z):
    return z + y * m.exp(-z)


def tweedie(m, y, z, power=1.5):
    if power in (1, 2):
        return (poisson if power == 1 else gamma)(m, y, z)
    p = m.number(power)
    return m.exp((2 - p) * z) / (2 - p) - y * m.exp((1 - p) * z) / (1 - p)


def gaussian(m, y, mean, log_var):
    return (m.log(2 * m.PI) + log_var + (mean - y) ** 2 * m.exp(-log_var)) / 2


def binary(m, y, p, eps=0.0):
    p = m.clip(p, eps, 1 - m.number(eps))
    return -m.xlogy(y, p) - m.xlogy(1 - y, 1 - p)


def sigmoid(m, y, z, pos_weight=1.0, label_smoothing=0.0):
    y = y + label_smoothing * (0.5 - y)
    return pos_weight * y * m.log(1 + m.exp(-z)) + (1 - y) * m.log(1 + m.exp(z))


def sigmoid_focal(m, y, z, gamma=2.0, alpha=None):
    miss = y / (1 + m.exp(z)) + (1 - y) / (1 + m.exp(-z))
    factor = 1 if alpha is None else alpha * y + (1 - m.number(alpha)) * (1 - y)
    return factor * miss**gamma * sigmoid(m, y, z)


def hinge(m, y, z):
    return m.ramp(1 - z if y > 0 else 1 + z)


def targets(m, y, class_weight=None, label_smoothing=0.0):
    if label_smoothing:
        uniform = 1 / m.number(len(y))
        y = [t + label_smoothing * (uniform - t) for t in y]
    return [t * c for t, c in zip(y, class_weight, strict=True)] if class_weight else y


def categorical(m, y, p, eps=0.0, **options):
    pairs = zip(targets(m, y, **options), p, strict=True)
    return -sum(m.xlogy(t, m.clip(x, eps, 1)) for t, x in pairs)


def softmax(m, y, z, z_loss=0.0, **options):
    log_p = m.log_softmax(z)
    pairs = zip(targets(m, y, **options), log_p, strict=True)
    top = z.index(max(z))
    return -sum(t * x for t, x in pairs if t > 0) + z_loss * (z[top] - log_p[top]) ** 2


def softmax_focal(m, y, z, gamma=2.0, **options):
    pairs = zip(targets(m, y, **options), m.log_softmax(z), strict=True)
    return -sum(t * (1 - m.exp(x)) ** gamma * x for t, x in pairs if t > 0)


def entropy(m, p):
    return -sum(m.xlogy(x, x) for x in p)


def distillation(m, teacher, student, temperature=1.0, divergence="forward"):
    def kl(log_a, log_b):
        return sum(m.exp(a) * (a - b) for a, b in zip(log_a, log_b, strict=True))

    log_p, log_q = (m.log_softmax([x / temperature for x in z]) for z in (teacher, student))
    if divergence == "js":
        log_m = [m.log((m.exp(a) + m.exp(b)) / 2) for a, b in zip(log_p, log_q, strict=True)]
        value = (kl(log_p, log_m) + kl(log_q, log_m)) / 2
    else:
        value = kl(log_p, log_q) if divergence == "forward" else kl(log_q, log_p)
    return value * temperature * temperature


def softmax_entropy(m, z):
    return -sum(m.exp(x) * x for x in m.log_softmax(z))


def uneven(n_classes):
    return 0.3 + 0.7 * (np.arange(n_classes) % 5)


def each(draw, *options):
    return [(draw, option) for option in options or [{}]]


def class_variants(prediction, *options):
    """Every kind of truth with no options, then indices and soft truth with each option."""
    draws = [classes(truth, prediction) for truth in (indices, sparse_rows, one_hot)]
    return [(draw, {}) for draw in draws] + [(d, option) for option in options for d in draws[:2]]


def bad(**values):
    return tuple({name: value} for name, several in values.items() for value in several)


NAN, INF = float("nan"), float("inf")
NOT_A_PROBABILITY = (-0.25, 1.5, INF, -1e-30)
NOT_A_TARGET = (-0.25, 1.5, INF, -1e-05, NAN)
NOT_A_FRACTION = (-0.1, 1.5, NAN)
NOT_A_SIZE = (-1.0, NAN, INF)
BAD_CLASS_WEIGHTS = ([1.0], [1, 1, 1, 1, -1], [1, 1, NAN, 1, 1], [INF, 1, 1, 1, 1], [[1] * 5] * 2)
BAD_CLASS_OPTIONS = bad(axis=(2, -3, 0.5), class_weight=BAD_CLASS_WEIGHTS, ignore_index=(0.5,))
CLASS_OPTIONS = (
    {"class_weight": uneven},
    {"label_smoothing": 0.1},
    {"class_weight": uneven, "label_smoothing": 0.001},
)
HARD_LOGITS, SOFT_LOGITS = pair(hard, logits), pair(soft, logits)
TWO_MODELS = classes(class_logits, class_logits)

LOSSES = [
    Loss("mse", "MSE", lambda m, y, pred: (pred - y) ** 2, each(residuals)),
    Loss("mae", "MAE", lambda m, y, pred: abs(pred - y), each(residuals)),
    Loss("rmse", "RMSE", lambda m, y, pred: (pred - y) ** 2, each(residuals)),  # before the root
    Loss(
        "huber",
        "Huber",
        huber,
        each(residuals, {}, {"delta": 0.3}, {"delta": INF}),
        bad_options=bad(delta=(0.0, -1.0, NAN, "1")),
    ),
    Loss(
        "pseudo_huber",
        "PseudoHuber",
        pseudo_huber,
        each(residuals, {}, {"delta": 0.3}, {"delta": 1e4}),
        bad_options=bad(delta=(0.0, -1.0, NAN)),
    ),
    Loss(
        "log_cosh",
        "LogCosh",
        lambda m, y, pred: m.log((m.exp(pred - y) + m.exp(y - pred)) / 2),
        each(residuals),
    ),
    Loss(
        "pinball",
        "Pinball",
        pinball,
        each(residuals, {}, {"quantile": 0.1}, {"quantile": 0.999}),
        bad_options=bad(quantile=NOT_A_FRACTION),
    ),
    Loss(
        "expectile",
        "Expectile",
        expectile,
        each(residuals, {}, {"expectile": 0.999}),
        bad_options=bad(expectile=(*NOT_A_FRACTION, 0.0, 1.0)),
    ),
    Loss(
        "poisson_nll",
        "PoissonNLL",
        poisson,
        each(counts),
        partial(terms.tweedie, power=1),
        bad_truth=(-1.0, -1e-30),
    ),
    Loss(
        "gamma_nll",
        "GammaNLL",
        gamma,
        each(amounts),
        partial(terms.tweedie, power=2),
        bad_truth=(-1.0, 0.0),
    ),
    Loss(
        "tweedie_nll",
        "TweedieNLL",
        tweedie,
        each(counts, {}, {"power": 1}, {"power": 1.1})
        + each(amounts, {"power": 2}, {"power": 3.3})
        + each(signed_amounts, {"power": 0}, {"power": -1.2}),
        terms.tweedie,
        terms.tweedie_exponent,
        bad_truth=(-1.0,),
        bad_options=bad(power=(0.5, NAN, INF)),
    ),
    Loss("gaussian_nll", "GaussianNLL", gaussian, each(gaussians), terms.gaussian),
    Loss(
        "binary_cross_entropy",
        "BinaryCrossEntropy",
        binary,
        each(pair(hard, probabilities), {}, {"eps": 1e-12})
        + each(pair(soft, probabilities), {}, {"eps": 0.1}),
        terms.binary,
        bad_truth=NOT_A_TARGET,
        bad_prediction=NOT_A_PROBABILITY,
        bad_options=bad(eps=(-0.1, 0.6, NAN)),
    ),
    Loss(
        "sigmoid_cross_entropy",
        "SigmoidCrossEntropy",
        sigmoid,
        each(HARD_LOGITS, {}, {"pos_weight": 3.3}, {"label_smoothing": 0.001})
        + each(SOFT_LOGITS, {}, {"pos_weight": 0.01, "label_smoothing": 0.1}),
        terms.sigmoid,
        bad_truth=NOT_A_TARGET,
        bad_options=bad(pos_weight=(*NOT_A_SIZE, [1, 2, 3]), label_smoothing=NOT_A_FRACTION),
    ),
    Loss(
        "sigmoid_focal",
        "SigmoidFocal",
        sigmoid_focal,
        each(HARD_LOGITS, {}, {"gamma": 0.0}, {"gamma": 0.25, "alpha": 0.99}, {"gamma": 1.0})
        + each(SOFT_LOGITS, {}, {"gamma": 3.3, "alpha": 0.25}),
        terms.sigmoid_focal,
        terms.sigmoid_focal_exponent,
        bad_truth=NOT_A_TARGET,
        bad_options=bad(gamma=NOT_A_SIZE, alpha=NOT_A_FRACTION),
    ),
    Loss("hinge", "Hinge", hinge, each(HARD_LOGITS), bad_truth=(0.5, 2.0, -2.0, NAN)),
    Loss(
        "squared_hinge",
        "SquaredHinge",
        lambda m, y, z: hinge(m, y, z) ** 2,
        each(HARD_LOGITS),
        bad_truth=(0.5, 2.0, -2.0, NAN),
    ),
    Loss(
        "categorical_cross_entropy",
        "CategoricalCrossEntropy",
        categorical,
        class_variants(distributions, {"eps": 0.05}, *CLASS_OPTIONS),
        rows=True,
        bad_truth=NOT_A_TARGET,
        bad_prediction=NOT_A_PROBABILITY,
        bad_options=BAD_CLASS_OPTIONS + bad(eps=NOT_A_FRACTION, label_smoothing=NOT_A_FRACTION),
    ),
    Loss(
        "softmax_cross_entropy",
        "SoftmaxCrossEntropy",
        softmax,
        class_variants(
            class_logits, *CLASS_OPTIONS, {"z_loss": 1e-4}, {"z_loss": 0.3, **CLASS_OPTIONS[-1]}
        ),
        terms.softmax,
        rows=True,
        fewest_classes=2,
        bad_truth=NOT_A_TARGET,
        bad_options=BAD_CLASS_OPTIONS + bad(z_loss=NOT_A_SIZE, label_smoothing=NOT_A_FRACTION),
    ),
    Loss(
        "softmax_focal",
        "SoftmaxFocal",
        softmax_focal,
        class_variants(class_logits, {"gamma": 0.0}, {"gamma": 0.4, "class_weight": uneven}),
        terms.softmax_focal,
        terms.softmax_focal_exponent,
        rows=True,
        fewest_classes=2,
        bad_truth=NOT_A_TARGET,
        bad_options=BAD_CLASS_OPTIONS + bad(gamma=NOT_A_SIZE),
    ),
    Loss(
        "kl_divergence",
        "KLDivergence",
        lambda m, y, p: categorical(m, y, p) - entropy(m, y),
        class_variants(distributions),
        terms.kl,
        rows=True,
        bad_truth=NOT_A_TARGET,
        bad_prediction=NOT_A_PROBABILITY,
        bad_options=bad(axis=(2, -3)),
    ),
    Loss(
        "softmax_kl_divergence",
        "SoftmaxKLDivergence",
        lambda m, y, z: softmax(m, y, z) - entropy(m, y),
        class_variants(class_logits),
        terms.softmax_kl,
        rows=True,
        fewest_classes=2,
        bad_truth=NOT_A_TARGET,
        bad_options=bad(axis=(2, -3)),
    ),
    Loss(
        "entropy",
        "Entropy",
        entropy,
        each(lambda *spec: (distributions(*spec),)),
        terms.entropy,
        rows=True,
        has_truth=False,
        bad_prediction=NOT_A_PROBABILITY,
        bad_options=bad(axis=(2, -3)),
    ),
    Loss(
        "distillation",
        "Distillation",
        distillation,
        each(TWO_MODELS, {}, {"divergence": "reverse", "temperature": 2.0}, {"divergence": "js"})
        + each(close_student, {"temperature": 3.0}, {"divergence": "reverse"})
        + each(close_student, {"divergence": "js", "temperature": 0.7}),
        terms.distillation,
        terms.distillation_exponent,
        rows=True,
        terms_take_eps=True,
        fewest_classes=2,
        bad_options=bad(axis=(2, -3), temperature=(0.0, *NOT_A_SIZE), divergence=("kl", None)),
    ),
    Loss(
        "softmax_entropy",
        "SoftmaxEntropy",
        softmax_entropy,
        each(lambda *spec: (class_logits(*spec),)),
        terms.softmax_entropy,
        rows=True,
        has_truth=False,
        bad_options=bad(axis=(2, -3)),
    ),
]
