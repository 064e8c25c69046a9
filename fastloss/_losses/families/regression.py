"""Losses of the residual `r = y_pred - y_true`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec
from fastloss._define.loss import Traced
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import constants, parameters, truth
from fastloss._losses.base import Array, BaseLoss, Loss, Reduction
from fastloss._losses.targets import lined_up, prediction_shape

_KERNELS = "losses.regression_kernels"
_SPEC = Spec(predicts="target", of_residual=True)


def mse(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Mean squared error: `r^2`.

    >>> fastloss.mse([1.0, 2.0], [2.0, 5.0], return_grad=True)
    (np.float64(5.0), array([1., 3.]))
    """
    kernel = kernel_for(MSE)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class MSE(Loss):
    """`mse` as an object."""

    def __init__(self) -> None:
        spec = _SPEC._replace(likelihood="free")
        self._define(Kernel(spec, _KERNELS, "squared_error"))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The weighted mean of `y_true`."""
        return constants.mean(*truth.samples(None, y_true, sample_weight))


def mae(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Mean absolute error: `abs(r)`, with gradient 0 at 0.

    >>> fastloss.mae([1.0, 2.0], [1.0, 5.0], return_grad=True)
    (np.float64(1.5), array([0. , 0.5]))
    """
    kernel = kernel_for(MAE)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class MAE(Loss):
    """`mae` as an object."""

    def __init__(self) -> None:
        spec = _SPEC._replace(smooth=False)
        self._define(Kernel(spec, _KERNELS, "pinball", {"under": 1.0, "over": 1.0}))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The weighted median of `y_true`."""
        y, w = truth.samples(None, y_true, sample_weight)
        return constants.quantile(y, w, 0.5)


def rmse(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Root mean squared error: `sqrt(mean(r^2))`, with gradient 0 at 0.

    It is not a mean over samples, so it has no `reduction`.

    >>> fastloss.rmse([0.0, 0.0], [1.0, 7.0])
    np.float64(5.0)
    """
    kernel = kernel_for(RMSE)
    return kernel.evaluate(y_true, y_pred, sample_weight, "mean", return_grad, out)


class RMSE(BaseLoss):
    """`rmse` as an object."""

    def __init__(self) -> None:
        spec = _SPEC._replace(coupling="total")
        self._define(Kernel(spec, _KERNELS, "squared_error"))

    def __call__(
        self, y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> np.float64:
        """The loss."""
        return self._kernel.evaluate(y_true, y_pred, sample_weight, "mean", False, None)

    def value_and_grad(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        out: Array | None = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[np.float64, Array]:
        """The loss, and its gradient times `upstream`."""
        return self._kernel.evaluate(y_true, y_pred, sample_weight, "mean", True, out, upstream)

    # The kernel gives the part of the Hessian that comes from the squares; the root takes
    # grad grad' / value from it.

    def grad_and_hess(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        out: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """The gradient and the exact diagonal of the Hessian; both are 0 where the loss is."""
        value = float(self(y_true, y_pred, sample_weight=sample_weight))
        grad, hess = self._kernel.curvature(y_true, y_pred, sample_weight, "mean", out)
        return grad, _into(out and out[1], _less_own_share(hess, grad, value))

    def hessp(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        v: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        out: Array | None = None,
    ) -> Array:
        """The exact Hessian times `v`."""
        value, grad = self.value_and_grad(y_true, y_pred, sample_weight=sample_weight)
        # A copy, and made first, as `out` may be `v`.
        direction = np.ma.filled(as_array(v, "v"), 0).astype(np.float64)
        product = self._kernel.product(y_true, y_pred, v, sample_weight, "mean", out)
        if direction.ndim:
            direction = direction.reshape(grad.shape)
        with np.errstate(all="ignore"):
            along_grad = np.sum(grad * direction, where=grad != 0)
        return _into(out, _less_projection(product, grad, along_grad, float(value)))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The weighted mean of `y_true`."""
        return constants.mean(*truth.samples(None, y_true, sample_weight))


def _into(out: Any, result: Array) -> Array:
    if out is None:
        return result
    out[...] = result
    return out


def _less_own_share(hess: Array, grad: Array, value: float) -> Array:
    """hess - grad^2/value, which is hess times the other samples' share of the squares."""
    if not value:
        return hess
    with np.errstate(all="ignore"):
        shares = np.where(grad == 0, 0, (grad / np.float64(value)) * (grad / hess))
        others = np.maximum(1 - shares, 0)
        if shares.ndim and shares.max() > 0.5:  # There the subtraction cancels.
            top = np.unravel_index(shares.argmax(), shares.shape)
            shares[top] = 0
            others[top] = shares.sum()
        return (hess * others).astype(hess.dtype, copy=False)


def _less_projection(curvature: Array, grad: Array, factor: Any, value: float) -> Array:
    if not value:
        return curvature
    with np.errstate(all="ignore"):
        projection = np.where(grad == 0, 0, grad * (factor / np.float64(value)))
        return (curvature - projection).astype(curvature.dtype, copy=False)


def huber(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    delta: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Huber loss: `r^2/2` for `abs(r) <= delta`, and `delta*(abs(r) - delta/2)` beyond.

    `delta` is above 0, and may be infinite.

    >>> fastloss.huber([0.0, 0.0], [0.5, 3.0], reduction="none")
    array([0.125, 2.5  ])
    """
    kernel = kernel_for(Huber, delta)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class Huber(Loss):
    """`huber` as an object."""

    delta: float

    def __init__(self, *, delta: float = 1.0) -> None:
        delta = parameters.positive("delta", delta, infinite_too=True)
        self._define(Kernel(_SPEC, _KERNELS, "huber", {"delta": delta}), delta=delta)

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The constant at which the gradient sums to 0."""
        y, w = truth.samples(None, y_true, sample_weight)
        if self.delta == np.inf:
            return constants.mean(y, w)
        return constants.robust_centre(self._kernel, y, w)


def pseudo_huber(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    delta: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Smooth Huber loss: `delta^2*(sqrt(1 + (r/delta)^2) - 1)`, for a finite `delta` above 0.

    >>> fastloss.pseudo_huber([0.0], [0.75])
    np.float64(0.25)
    """
    kernel = kernel_for(PseudoHuber, delta)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class PseudoHuber(Loss):
    """`pseudo_huber` as an object."""

    delta: float

    def __init__(self, *, delta: float = 1.0) -> None:
        delta = parameters.positive("delta", delta)
        self._define(
            Kernel(_SPEC, _KERNELS, "pseudo_huber", {"delta": delta, "inverse_delta": 1 / delta}),
            delta=delta,
        )

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The constant at which the gradient sums to 0."""
        return constants.robust_centre(self._kernel, *truth.samples(None, y_true, sample_weight))


def log_cosh(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`log(cosh(r))`: `r^2/2` near 0 and `abs(r) - log(2)` far from it.

    >>> fastloss.log_cosh([0.0, 0.0], [1e-3, 1000.0], reduction="none")
    array([4.99999917e-07, 9.99306853e+02])
    """
    kernel = kernel_for(LogCosh)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class LogCosh(Loss):
    """`log_cosh` as an object."""

    def __init__(self) -> None:
        self._define(Kernel(_SPEC, _KERNELS, "log_cosh"))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The constant at which the gradient sums to 0."""
        return constants.robust_centre(self._kernel, *truth.samples(None, y_true, sample_weight))


def pinball(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    quantile: ArrayLike = 0.5,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Quantile loss: `quantile*max(-r, 0) + (1 - quantile)*max(r, 0)`, with gradient 0 at 0.

    With a vector of Q quantiles, a truth `(n,)` goes with a prediction `(n, Q)`, and each entry of
    that is a sample.

    >>> fastloss.pinball([1.0, 1.0], [0.0, 2.0], quantile=0.75, reduction="none")
    array([0.75, 0.25])
    >>> fastloss.pinball([1.0], [[0.0, 1.0, 3.0]], quantile=[0.1, 0.5, 0.9], reduction="none")
    array([[0.1, 0. , 0.2]])
    """
    if type(quantile) is list or type(quantile) is tuple:  # Only arrays are remembered.
        quantile = as_array(quantile, "quantile")
    kernel = kernel_for(Pinball, quantile)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


def _several_pinballs(y: Any, pred: Any, *, quantile: tuple[float, ...]) -> Any:
    r, under = pred - y, np.array(quantile)
    slope = np.where(pred > y, 1 - under, np.where(pred < y, -under, 0))
    if 0 in quantile or 1 in quantile:  # A side that costs nothing does so at infinity too.
        r = np.where(slope == 0, 0, r)
    return slope * r


class _Quantiles(Traced):
    def __init__(self, quantile: tuple[float, ...]) -> None:
        spec = Spec(predicts="target", smooth=False, shares_truth=True)
        self._trace(spec, _several_pinballs, quantile=quantile)


class Pinball(Loss):
    """`pinball` as an object."""

    quantile: Any  # A float, or a tuple of them.

    def __init__(self, *, quantile: ArrayLike = 0.5) -> None:
        given: Any = as_array(quantile, "quantile")
        if given.ndim > 1 or not given.size:
            raise ValueError(f"quantile must be a number or a vector, got shape {given.shape}")
        if given.ndim:
            levels = tuple(parameters.between("quantile", level, 0, 1) for level in given)
            self._define(_Quantiles(levels)._kernel, quantile=levels)
            return
        level = parameters.between("quantile", quantile, 0, 1)
        slopes = {"under": level, "over": 1 - level}
        spec = _SPEC._replace(smooth=False)
        self._define(Kernel(spec, _KERNELS, "pinball", slopes), quantile=level)

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Any:
        """The weighted quantile of `y_true`; the middle, where an interval is equally good.

        For a vector of quantiles it is a tuple.
        """
        if not self.spec.shares_truth:
            y, w = truth.samples(None, y_true, sample_weight)
            return constants.quantile(y, w, self.quantile)
        y = as_array(y_true, "y_true")
        weight = None if sample_weight is None else as_array(sample_weight, "sample_weight")
        y, weight, _ = lined_up(self._kernel, y, weight, prediction_shape(self.spec, y.shape))
        columns = (
            truth.samples(None, y[..., k], None if weight is None else weight[..., k])
            for k in range(len(self.quantile))
        )
        return tuple(
            constants.quantile(targets, weights, level)
            for (targets, weights), level in zip(columns, self.quantile, strict=True)
        )


def expectile(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    expectile: float = 0.5,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Asymmetric squared error: `r^2` times `1 - expectile` for `r > 0`, and else `expectile`.

    `expectile` lies strictly between 0 and 1. At 0.5 the loss is half of `mse`.

    >>> fastloss.expectile([1.0, 1.0], [-1.0, 3.0], expectile=0.75, reduction="none")
    array([3., 1.])
    """
    kernel = kernel_for(Expectile, expectile)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


def _asymmetric_square(y: Any, pred: Any, *, expectile: float) -> Any:
    r = pred - y
    return np.where(r > 0, 1 - expectile, expectile) * r**2


class Expectile(Traced):
    """`expectile` as an object."""

    expectile: float

    def __init__(self, *, expectile: float = 0.5) -> None:
        level = parameters.number("expectile", expectile)
        if not 0 < level < 1:
            raise ValueError(f"expectile must be above 0 and below 1, got {expectile}")
        self._trace(_SPEC, _asymmetric_square, expectile=level)
