"""Loss functions and their gradients for NumPy, computed by fused SIMD kernels."""

from importlib.util import find_spec as _find_spec

__version__ = "0.1.0"

if _find_spec("fastloss._kernels.runtime.cpu") is None:
    raise ImportError(
        f"fastloss was imported from {__path__[0]}, where its kernels are not built. In that "
        "clone run `pip install -e .` or `make build`; to use an installed copy, start Python "
        "from another folder."
    )

from fastloss import special
from fastloss._core.runtime import get_num_threads, set_num_threads, show_config
from fastloss._define.loss import define
from fastloss._losses.base import Loss
from fastloss._losses.coupled.cox import CoxNLL, cox_nll
from fastloss._losses.coupled.dice import SigmoidDice, SoftmaxDice, sigmoid_dice, softmax_dice
from fastloss._losses.coupled.ranking import (
    ListwiseSoftmax,
    PairwiseLogistic,
    listwise_softmax,
    pairwise_logistic,
)
from fastloss._losses.families.binary import (
    BinaryCrossEntropy,
    Hinge,
    SigmoidCrossEntropy,
    SigmoidFocal,
    SquaredHinge,
    binary_cross_entropy,
    hinge,
    sigmoid_cross_entropy,
    sigmoid_focal,
    squared_hinge,
)
from fastloss._losses.families.ctc import CTC, ctc
from fastloss._losses.families.distillation import (
    Distillation,
    SoftmaxEntropy,
    distillation,
    softmax_entropy,
)
from fastloss._losses.families.distributions import (
    AFTNLL,
    BetaNLL,
    GaussianCRPS,
    NegativeBinomialNLL,
    StudentTNLL,
    ZeroInflatedPoissonNLL,
    aft_nll,
    beta_nll,
    gaussian_crps,
    negative_binomial_nll,
    student_t_nll,
    zero_inflated_poisson_nll,
)
from fastloss._losses.families.embeddings import (
    CosineDistance,
    InfoNCE,
    Triplet,
    cosine_distance,
    info_nce,
    triplet,
)
from fastloss._losses.families.ensembles import EnsembleCRPS, ensemble_crps
from fastloss._losses.families.likelihood import (
    GammaNLL,
    GaussianNLL,
    PoissonNLL,
    TweedieNLL,
    gamma_nll,
    gaussian_nll,
    poisson_nll,
    tweedie_nll,
)
from fastloss._losses.families.margins import MulticlassHinge, multiclass_hinge
from fastloss._losses.families.probabilities import (
    CategoricalCrossEntropy,
    Entropy,
    KLDivergence,
    categorical_cross_entropy,
    entropy,
    kl_divergence,
)
from fastloss._losses.families.regression import (
    MAE,
    MSE,
    RMSE,
    Expectile,
    Huber,
    LogCosh,
    Pinball,
    PseudoHuber,
    expectile,
    huber,
    log_cosh,
    mae,
    mse,
    pinball,
    pseudo_huber,
    rmse,
)
from fastloss._losses.families.softmax import (
    SoftmaxCrossEntropy,
    SoftmaxFocal,
    SoftmaxKLDivergence,
    softmax_cross_entropy,
    softmax_focal,
    softmax_kl_divergence,
)

__all__ = [
    "AFTNLL",
    "CTC",
    "MAE",
    "MSE",
    "RMSE",
    "BetaNLL",
    "BinaryCrossEntropy",
    "CategoricalCrossEntropy",
    "ConvergenceWarning",
    "CosineDistance",
    "CoxNLL",
    "Distillation",
    "EnsembleCRPS",
    "Entropy",
    "Expectile",
    "GammaNLL",
    "GaussianCRPS",
    "GaussianNLL",
    "Hinge",
    "Huber",
    "InfoNCE",
    "KLDivergence",
    "LinearObjective",
    "ListwiseSoftmax",
    "LogCosh",
    "Loss",
    "MulticlassHinge",
    "NegativeBinomialNLL",
    "PairwiseLogistic",
    "Pinball",
    "PoissonNLL",
    "PseudoHuber",
    "SigmoidCrossEntropy",
    "SigmoidDice",
    "SigmoidFocal",
    "SoftmaxCrossEntropy",
    "SoftmaxDice",
    "SoftmaxEntropy",
    "SoftmaxFocal",
    "SoftmaxKLDivergence",
    "Solution",
    "SquaredHinge",
    "StudentTNLL",
    "Triplet",
    "TweedieNLL",
    "ZeroInflatedPoissonNLL",
    "aft_nll",
    "beta_nll",
    "binary_cross_entropy",
    "categorical_cross_entropy",
    "cosine_distance",
    "cox_nll",
    "ctc",
    "define",
    "distillation",
    "ensemble_crps",
    "entropy",
    "expectile",
    "gamma_nll",
    "gaussian_crps",
    "gaussian_nll",
    "get_num_threads",
    "hinge",
    "huber",
    "info_nce",
    "kl_divergence",
    "linear_softmax_cross_entropy",
    "listwise_softmax",
    "log_cosh",
    "mae",
    "mse",
    "multiclass_hinge",
    "negative_binomial_nll",
    "pairwise_logistic",
    "pinball",
    "poisson_nll",
    "pseudo_huber",
    "rmse",
    "set_num_threads",
    "show_config",
    "sigmoid_cross_entropy",
    "sigmoid_dice",
    "sigmoid_focal",
    "softmax_cross_entropy",
    "softmax_dice",
    "softmax_entropy",
    "softmax_focal",
    "softmax_kl_divergence",
    "special",
    "squared_hinge",
    "student_t_nll",
    "triplet",
    "tweedie_nll",
    "zero_inflated_poisson_nll",
]


def __getattr__(name: str) -> object:
    """The linear models would be a third of the import's time, so they load on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'fastloss' has no attribute {name!r}")
    from fastloss._linear.objective import ConvergenceWarning, LinearObjective, Solution
    from fastloss._linear.softmax import linear_softmax_cross_entropy

    loaded = ConvergenceWarning, LinearObjective, Solution, linear_softmax_cross_entropy
    globals().update({each.__name__: each for each in loaded})
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
