"""Every loss in plain Python and `math`: a slow twin to read, and to check the kernels against.

The functions have the signatures of their namesakes in `fastloss` and share no code with them.
They take numbers, nested lists or anything with `tolist`, work in float64, and return floats and
nested lists. `None` in an input, which is how a masked array lists its masked entries, skips the
sample. Results are within 3 eps of exact, short of the very ends of float64's range. The losses of
a predicted distribution use `decimal`, take finite scores, and are exact to rounding or to 1e-25.
"""

from ._binary import (
    binary_cross_entropy,
    hinge,
    sigmoid_cross_entropy,
    sigmoid_focal,
    squared_hinge,
)
from ._coupled import cox_nll, listwise_softmax, pairwise_logistic, sigmoid_dice, softmax_dice
from ._distances import cosine_distance, ensemble_crps, info_nce, multiclass_hinge, triplet
from ._distillation import distillation, softmax_entropy
from ._distributions import (
    aft_nll,
    beta_nll,
    gaussian_crps,
    negative_binomial_nll,
    student_t_nll,
    zero_inflated_poisson_nll,
)
from ._multiclass import (
    categorical_cross_entropy,
    entropy,
    kl_divergence,
    softmax_cross_entropy,
    softmax_focal,
    softmax_kl_divergence,
)
from ._regression import (
    expectile,
    gamma_nll,
    gaussian_nll,
    huber,
    log_cosh,
    mae,
    mse,
    pinball,
    poisson_nll,
    pseudo_huber,
    rmse,
    tweedie_nll,
)
from ._sequences import ctc

__all__ = [
    "aft_nll",
    "beta_nll",
    "binary_cross_entropy",
    "categorical_cross_entropy",
    "cosine_distance",
    "cox_nll",
    "ctc",
    "distillation",
    "ensemble_crps",
    "entropy",
    "expectile",
    "gamma_nll",
    "gaussian_crps",
    "gaussian_nll",
    "hinge",
    "huber",
    "info_nce",
    "kl_divergence",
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
    "sigmoid_cross_entropy",
    "sigmoid_dice",
    "sigmoid_focal",
    "softmax_cross_entropy",
    "softmax_dice",
    "softmax_entropy",
    "softmax_focal",
    "softmax_kl_divergence",
    "squared_hinge",
    "student_t_nll",
    "triplet",
    "tweedie_nll",
    "zero_inflated_poisson_nll",
]
