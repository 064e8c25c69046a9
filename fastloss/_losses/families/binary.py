"""Losses of one binary target per element."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import constants, parameters, truth
from fastloss._losses.base import Array, Loss, Reduction

_KERNELS = "losses.binary_kernels"


def binary_cross_entropy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    eps: float = 0.0,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`-y*log(p) - (1 - y)*log(1 - p)`, for probabilities `p = y_pred` and targets in [0, 1].

    Nothing is clipped unless `eps` asks: then `p` is held to `[eps, 1 - eps]`, and the gradient is
    0 where that changes it. If you have logits, `sigmoid_cross_entropy` is more accurate.

    >>> fastloss.binary_cross_entropy([1, 0], [0.5, 0.0], reduction="none")
    array([0.69314718, 0.        ])
    """
    kernel = kernel_for(BinaryCrossEntropy, eps)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class BinaryCrossEntropy(Loss):
    """`binary_cross_entropy` as an object."""

    eps: float

    def __init__(self, *, eps: float = 0.0) -> None:
        eps = parameters.between("eps", eps, 0, 0.5)
        numbers = {"clip": parameters.clip_constants(eps)}
        spec = Spec(
            predicts="probability",
            truth_domain="probability",
            smooth=not eps,
            convex=not eps,
            likelihood="complete",
        )
        self._define(Kernel(spec, _KERNELS, "binary_cross_entropy", numbers), eps=eps)

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The weighted mean of `y_true`, held to `[eps, 1 - eps]`."""
        share = constants.mean(*truth.samples(self._kernel, y_true, sample_weight))
        return min(max(share, self.eps), 1 - self.eps)


def sigmoid_cross_entropy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    pos_weight: ArrayLike = 1.0,
    label_smoothing: float = 0.0,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`-pos_weight*y*log(p) - (1 - y)*log(1 - p)` at `p = sigmoid(y_pred)`, for targets in [0, 1].

    `pos_weight` is a number, or an array that broadcasts from the last axis: `(K,)` for columns,
    `(C, 1, 1)` for an image's channels. It leaves the mean's denominator alone. `label_smoothing`
    replaces `y` by `(1 - s)*y + s/2`.

    >>> fastloss.sigmoid_cross_entropy([1, 1], [0.0, 50.0], reduction="none")
    array([6.93147181e-01, 1.92874985e-22])
    """
    kernel = kernel_for(SigmoidCrossEntropy, pos_weight, label_smoothing)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


def _checked_pos_weight(pos_weight: ArrayLike) -> Any:
    """A number, or a private and read-only array."""
    array = as_array(pos_weight, "pos_weight")
    if array.size == 1:
        return parameters.non_negative("pos_weight", array.reshape(()))
    name = "pos_weight" if array.ndim == 1 else "pos_weight.flat"
    return parameters.weight_vector(name, array.ravel(), "column").reshape(array.shape)


class SigmoidCrossEntropy(Loss):
    """`sigmoid_cross_entropy` as an object."""

    pos_weight: float | NDArray[np.float64]
    label_smoothing: float

    def __init__(self, *, pos_weight: ArrayLike = 1.0, label_smoothing: float = 0.0) -> None:
        smoothing = parameters.between("label_smoothing", label_smoothing, 0, 1)
        pos_weight, columns = parameters.by_name(pos_weight)
        weights = _checked_pos_weight(pos_weight)
        is_array = isinstance(weights, np.ndarray)
        has_options = is_array or weights != 1 or smoothing != 0
        spec = Spec(
            links=("logit",),
            truth_domain="probability",
            parameter_shape=np.shape(weights),
            parameter_columns=columns if is_array else None,
            likelihood="free" if has_options else "complete",
        )
        options = {
            "has_options": has_options,
            "kept": 1 - smoothing,
            "spread": smoothing / 2,
            "pos_weight": 1.0 if is_array else weights,
        }
        arrays = {"pos_weight": weights} if is_array else None
        kernel = Kernel(spec, _KERNELS, "sigmoid_cross_entropy", options, arrays=arrays)
        self._define(kernel, pos_weight=weights, label_smoothing=smoothing)

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The weighted log-odds: one logit for all columns, infinite if the labels all agree."""
        y, w, factor = truth.samples(self._kernel, y_true, sample_weight, self.pos_weight)
        kept, spread = 1 - self.label_smoothing, self.label_smoothing / 2
        return constants.log_odds(factor * (kept * y + spread), kept * (1 - y) + spread, w)


def sigmoid_focal(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    gamma: float = 2.0,
    alpha: float | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Focal loss on logits: `(1 - p_t)^gamma` times `sigmoid_cross_entropy`.

    `p_t = y*p + (1 - y)*(1 - p)`. With `alpha`, there is a further factor of
    `alpha*y + (1 - alpha)*(1 - y)`.

    >>> fastloss.sigmoid_focal([1, 1], [0.0, 3.0], reduction="none")
    array([1.73286795e-01, 1.09283324e-04])
    """
    kernel = kernel_for(SigmoidFocal, gamma, alpha)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class SigmoidFocal(Loss):
    """`sigmoid_focal` as an object."""

    gamma: float
    alpha: float | None

    def __init__(self, *, gamma: float = 2.0, alpha: float | None = None) -> None:
        gamma = parameters.non_negative("gamma", gamma)
        alpha = None if alpha is None else parameters.between("alpha", alpha, 0, 1)
        on_one, on_zero = (1.0, 1.0) if alpha is None else (alpha, 1 - alpha)
        numbers = {"gamma": gamma, "on_one": on_one, "on_zero": on_zero}
        spec = Spec(links=("logit",), truth_domain="probability", convex=not gamma)
        self._define(
            Kernel(spec, _KERNELS, "sigmoid_focal", numbers),
            gamma=gamma,
            alpha=alpha,
        )

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The logit at which the gradient sums to 0; infinite if the labels all agree."""
        y, w = truth.samples(self._kernel, y_true, sample_weight)
        return constants.focal_logit(self._kernel, y, w, self.alpha)


def hinge(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`max(0, 1 - s*y_pred)`, where `s` is +1 for label 1 and -1 for label 0 or -1.

    The gradient is 0 at the kink.

    >>> fastloss.hinge([1, 0, -1], [2.0, 0.5, 0.5], reduction="none")
    array([0. , 1.5, 1.5])
    """
    kernel = kernel_for(Hinge)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class Hinge(Loss):
    """`hinge` as an object."""

    def __init__(self) -> None:
        spec = Spec(truth_domain="sign", smooth=False)
        self._define(Kernel(spec, _KERNELS, "hinge"))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """+1 or -1, whichever label has more weight; 0 for a tie."""
        return float(np.sign(constants.vote(*truth.samples(self._kernel, y_true, sample_weight))))


def squared_hinge(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """The square of `hinge`, with the same labels.

    >>> fastloss.squared_hinge([1, 0], [2.0, 0.5], reduction="none")
    array([0.  , 2.25])
    """
    kernel = kernel_for(SquaredHinge)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class SquaredHinge(Loss):
    """`squared_hinge` as an object."""

    def __init__(self) -> None:
        spec = Spec(truth_domain="sign")
        self._define(Kernel(spec, _KERNELS, "squared_hinge"))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The weighted mean of the labels, taken as +1 and -1."""
        return constants.vote(*truth.samples(self._kernel, y_true, sample_weight))
