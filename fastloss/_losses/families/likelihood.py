"""Negative log-likelihoods."""

import math
from typing import Any

from numpy.typing import ArrayLike

from fastloss._core.spec import Spec
from fastloss._kernels.driver.call import Separate
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import constants, parameters, truth
from fastloss._losses.base import Array, Loss, Reduction

_KERNELS = "losses.likelihood_kernels"


def poisson_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Poisson loss: `exp(z) - y*z`, where `z = y_pred` is the log of the mean and `y >= 0`.

    The constant `log(y!)` is dropped, so the value can be negative.

    >>> fastloss.poisson_nll([3], [0.0], return_grad=True)
    (np.float64(1.0), array([-2.]))
    """
    kernel = kernel_for(PoissonNLL)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class PoissonNLL(Loss):
    """`poisson_nll` as an object."""

    def __init__(self) -> None:
        spec = Spec(
            links=("log",), predicts="log_mean", truth_domain="non_negative", likelihood="complete"
        )
        self._define(Kernel(spec, _KERNELS, "poisson"))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The log of the weighted mean of `y_true`; `-inf` unless that is positive."""
        return constants.log_mean(*truth.samples(self._kernel, y_true, sample_weight))


def gamma_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Gamma loss: `z + y*exp(-z)`, where `z = y_pred` is the log of the mean and `y > 0`.

    The shape is 1, and terms without `z` are dropped.

    >>> fastloss.gamma_nll([3.0], [0.0], return_grad=True)
    (np.float64(3.0), array([-2.]))
    """
    kernel = kernel_for(GammaNLL)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class GammaNLL(Loss):
    """`gamma_nll` as an object."""

    def __init__(self) -> None:
        spec = Spec(links=("log",), predicts="log_mean", truth_domain="positive", likelihood="free")
        self._define(Kernel(spec, _KERNELS, "gamma"))

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The log of the weighted mean of `y_true`; `-inf` unless that is positive."""
        return constants.log_mean(*truth.samples(self._kernel, y_true, sample_weight))


def tweedie_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    power: float = 1.5,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Tweedie loss: `exp((2-p)*z)/(2-p) - y*exp((1-p)*z)/(1-p)`, with `z` the log of the mean.

    It is `poisson_nll` at `p = power = 1` and `gamma_nll` at 2; terms without `z` are dropped.
    `power <= 0` takes any `y`, `1 <= power < 2` needs `y >= 0`, and `power >= 2` needs `y > 0`.

    >>> fastloss.tweedie_nll([3.0], [0.0], power=1.5, return_grad=True)
    (np.float64(8.0), array([-2.]))
    """
    kernel = kernel_for(TweedieNLL, power)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class TweedieNLL(Loss):
    """`tweedie_nll` as an object."""

    power: float

    def __init__(self, *, power: float = 1.5) -> None:
        power = parameters.number("power", power)
        if not math.isfinite(power) or 0 < power < 1:
            raise ValueError(f"power must be finite, and at most 0 or at least 1, got {power!r}")
        name = {1.0: "poisson", 2.0: "gamma"}.get(power, "tweedie")
        exponents = {"power": power, "two_minus_power": 2 - power, "one_minus_power": 1 - power}
        spec = Spec(
            links=("log",),
            predicts="log_mean",
            truth_domain="real" if power <= 0 else "non_negative" if power < 2 else "positive",
            convex=1 <= power <= 2,
            likelihood="complete" if power == 1 else "free",
        )
        self._define(Kernel(spec, _KERNELS, name, exponents), power=power)

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """The log of the weighted mean of `y_true`; `-inf` unless that is positive."""
        return constants.log_mean(*truth.samples(self._kernel, y_true, sample_weight))


def _prediction(mean: ArrayLike, log_var: ArrayLike | None) -> Any:
    return mean if log_var is None else Separate((mean, log_var))


def gaussian_nll(
    y_true: ArrayLike,
    mean: ArrayLike,
    log_var: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Gaussian loss: `(log(2*pi) + log_var + (mean - y)^2*exp(-log_var))/2`.

    The prediction is one array with two columns, the mean and `log_var`. Or it is two arrays, and
    then the gradient and `out` are pairs.

    >>> fastloss.gaussian_nll([1.0], [[3.0, 0.0]], return_grad=True)[1]
    array([[ 2. , -1.5]])
    >>> fastloss.gaussian_nll([1.0], [3.0], 0.0, return_grad=True)[1]
    (array([2.]), np.float64(-1.5))
    """
    kernel, pred = kernel_for(GaussianNLL), _prediction(mean, log_var)
    return kernel.evaluate(y_true, pred, sample_weight, reduction, return_grad, out)


class GaussianNLL(Loss):
    """`gaussian_nll` as an object. With two arrays, each derivative, `v` and `out` is a pair."""

    def __init__(self) -> None:
        spec = Spec(
            predictions=("mean", "log_var"),
            links=("identity", "log"),
            predicts="target",
            convex=False,
            likelihood="complete",
        )
        self._define(Kernel(spec, _KERNELS, "gaussian"))

    def __call__(
        self,
        y_true: ArrayLike,
        mean: ArrayLike,
        log_var: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The loss."""
        pred = _prediction(mean, log_var)
        return self._kernel.evaluate(y_true, pred, sample_weight, reduction, False, None)

    def value_and_grad(
        self,
        y_true: ArrayLike,
        mean: ArrayLike,
        log_var: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Any = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """The loss, and its gradient times `upstream`."""
        pred = _prediction(mean, log_var)
        return self._kernel.evaluate(y_true, pred, sample_weight, reduction, True, out, upstream)

    def grad_and_hess(
        self,
        y_true: ArrayLike,
        mean: ArrayLike,
        log_var: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Any = None,
    ) -> tuple[Any, Any]:
        """The gradient and the exact diagonal of the Hessian."""
        pred = _prediction(mean, log_var)
        return self._kernel.curvature(y_true, pred, sample_weight, reduction, out)

    def hessp(  # type: ignore[override]
        self,
        y_true: ArrayLike,
        mean: ArrayLike,
        log_var: Any = None,
        v: Any = None,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Any = None,
    ) -> Any:
        """The exact Hessian times `v`, which follows the prediction's one array or two."""
        if v is None:
            log_var, v = None, log_var
        pred = _prediction(mean, log_var)
        return self._kernel.product(y_true, pred, v, sample_weight, reduction, out)

    def best_constant(
        self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> tuple[float, float]:
        """The weighted mean of `y_true`, and the log of its variance."""
        return constants.mean_and_log_variance(*truth.samples(None, y_true, sample_weight))
