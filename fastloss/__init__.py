"""Loss functions and their gradients for NumPy, computed by fused SIMD kernels."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec

__version__ = "0.2.0"

if _find_spec("fastloss._kernels.runtime.cpu") is None:
    raise ImportError(
        f"fastloss was imported from {__path__[0]}, where its kernels are not built. In that "
        "clone run `pip install -e .` or `make build`; to use an installed copy, start Python "
        "from another folder."
    )

from fastloss import special
from fastloss._core.runtime import get_num_threads, set_num_threads, show_config

# A program uses few of these, so each module loads when one of its names is first asked for.
_NAMES_BY_MODULE = {
    "_define.loss": ("define",),
    "_linear.objective": ("ConvergenceWarning", "LinearObjective", "Solution"),
    "_linear.softmax": ("linear_softmax_cross_entropy",),
    "_losses.base": ("Loss",),
    "_losses.coupled.cox": ("CoxNLL", "cox_nll"),
    "_losses.coupled.dice": ("SigmoidDice", "SoftmaxDice", "sigmoid_dice", "softmax_dice"),
    "_losses.coupled.ranking": (
        "ListwiseSoftmax",
        "PairwiseLogistic",
        "listwise_softmax",
        "pairwise_logistic",
    ),
    "_losses.families.binary": (
        "BinaryCrossEntropy",
        "Hinge",
        "SigmoidCrossEntropy",
        "SigmoidFocal",
        "SquaredHinge",
        "binary_cross_entropy",
        "hinge",
        "sigmoid_cross_entropy",
        "sigmoid_focal",
        "squared_hinge",
    ),
    "_losses.families.ctc": ("CTC", "ctc"),
    "_losses.families.distillation": (
        "Distillation",
        "SoftmaxEntropy",
        "distillation",
        "softmax_entropy",
    ),
    "_losses.families.distributions": (
        "AFTNLL",
        "BetaNLL",
        "GaussianCRPS",
        "NegativeBinomialNLL",
        "StudentTNLL",
        "ZeroInflatedPoissonNLL",
        "aft_nll",
        "beta_nll",
        "gaussian_crps",
        "negative_binomial_nll",
        "student_t_nll",
        "zero_inflated_poisson_nll",
    ),
    "_losses.families.embeddings": (
        "CosineDistance",
        "InfoNCE",
        "Triplet",
        "cosine_distance",
        "info_nce",
        "triplet",
    ),
    "_losses.families.ensembles": ("EnsembleCRPS", "ensemble_crps"),
    "_losses.families.likelihood": (
        "GammaNLL",
        "GaussianNLL",
        "PoissonNLL",
        "TweedieNLL",
        "gamma_nll",
        "gaussian_nll",
        "poisson_nll",
        "tweedie_nll",
    ),
    "_losses.families.margins": ("MulticlassHinge", "multiclass_hinge"),
    "_losses.families.probabilities": (
        "CategoricalCrossEntropy",
        "Entropy",
        "KLDivergence",
        "categorical_cross_entropy",
        "entropy",
        "kl_divergence",
    ),
    "_losses.families.regression": (
        "MAE",
        "MSE",
        "RMSE",
        "Expectile",
        "Huber",
        "LogCosh",
        "Pinball",
        "PseudoHuber",
        "expectile",
        "huber",
        "log_cosh",
        "mae",
        "mse",
        "pinball",
        "pseudo_huber",
        "rmse",
    ),
    "_losses.families.softmax": (
        "SoftmaxCrossEntropy",
        "SoftmaxFocal",
        "SoftmaxKLDivergence",
        "softmax_cross_entropy",
        "softmax_focal",
        "softmax_kl_divergence",
    ),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = ["get_num_threads", "set_num_threads", "show_config", "special"]
__all__ += sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastloss' has no attribute {name!r}")
    globals()[name] = getattr(_import_module(f"fastloss.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
