"""All that a fit, a booster or an adapter may ask of a loss beyond its public methods."""

import math
from typing import Any

import numpy as np

from fastloss._core.errors import Shape, not_a_loss
from fastloss._core.spec import Pairing, Spec
from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses.base import Array, BaseLoss

# Consumers compute these in their own fused loops.
_COMPUTED = ("__call__", "value_and_grad", "grad_and_hess", "hessp")


def checked_spec(loss: object) -> Spec:
    """Every consumer's first call: it refuses what the rest of this module cannot honour."""
    if not isinstance(loss, BaseLoss):
        raise not_a_loss(loss)
    for name in _COMPUTED:
        owner = next((cls for cls in type(loss).__mro__ if name in vars(cls)), BaseLoss)
        if not owner.__module__.startswith("fastloss."):
            raise TypeError(
                f"{owner.__name__} overrides {name}, which the fused loops here would ignore; "
                "write the loss as a function and decorate it with fastloss.define"
            )
    return loss.spec


def layout(loss: BaseLoss, truth: Shape | None, pred: Shape, weight: Shape | None) -> Pairing:
    """The loss's rules for shapes and weights, with its errors, for arrays that need not exist."""
    shapes = (truth, pred, weight)
    return loss._kernel.layout(*(None if s is None else np.broadcast_to(0.0, s) for s in shapes))


def totals(
    loss: BaseLoss, y_true: Any, y_pred: Any, sample_weight: Any
) -> tuple[np.longdouble, np.longdouble, int]:
    """The numerator and the denominator of the mean over samples, and the number of samples."""
    return loss._kernel.totals(y_true, y_pred, sample_weight)


def checked_mass(loss: BaseLoss, y_true: Any, y_pred: Any, sample_weight: Any) -> np.longdouble:
    """The mean's denominator, after validating the truth and the weights. Computes no loss."""
    return loss._kernel.checked_mass(y_true, y_pred, sample_weight)


def fill_for_boosting(
    loss: BaseLoss,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    grad: Array,
    hess: Array,
    *,
    scale: float = 1.0,
    ceiling: float = math.inf,
    class_factor: float = 1.0,
) -> None:
    """Write `scale` times each sample's gradient and positive stand-in for its Hessian's diagonal.

    `grad` and `hess` have any float type and strides. An elementwise stand-in is at most `ceiling`,
    which it reaches at a kink. A class loss's is multiplied by `class_factor`.
    """
    loss._kernel.boosting(y_true, y_pred, sample_weight, grad, hess, scale, ceiling, class_factor)


def compiled(loss: BaseLoss) -> Kernel:
    """An opaque handle, for a Cython loop that runs the loss without the GIL."""
    return loss._kernel
