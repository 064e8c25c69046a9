"""Losses of a predicted distribution, whose parameters are the prediction's columns.

The formulas are in `traced/`. They import the tracer, so they load with the first of these losses.
"""

from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from numpy.typing import ArrayLike

from fastloss._core.records import survival_table
from fastloss._core.spec import Link, Spec
from fastloss._define.loss import Traced
from fastloss._kernels.driver.kernel import kernel_for
from fastloss._losses import parameters
from fastloss._losses.base import Array, Reduction

_TIMES = Spec(survival="time")
Distribution: TypeAlias = Literal["normal", "logistic", "extreme"]


def _likelihood(columns: dict[str, Link], *, drop_last: bool = False, **facts: Any) -> Spec:
    """Those that are left with one column are convex in it."""
    names, links = zip(*list(columns.items())[: -1 if drop_last else None], strict=True)
    return Spec(
        predictions=names if len(names) > 1 else ("y_pred",),
        links=links,
        convex=len(names) == 1,
        likelihood="complete",
        **facts,
    )


def _fixed(name: str, value: float | None) -> float | None:
    return None if value is None else parameters.positive(name, value)


def student_t_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    df: float | None = 4.0,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Minus the log density of Student's t, whose heavy tails resist outliers.

    The prediction's columns are the location and the log of the scale. With `df=None`, a third is
    the log of the degrees of freedom. As those grow, the distribution becomes the normal one.

    >>> fastloss.student_t_nll([2.0, 200.0], [0.0, 0.0], reduction="none").round(4)
    array([ 2.7137, 24.0069])
    >>> print(fastloss.student_t_nll([2.0], [[0.0, 0.0]], df=1e20).round(5))
    2.91894
    """
    kernel = kernel_for(StudentTNLL, df)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class StudentTNLL(Traced):
    """`student_t_nll` as an object."""

    df: float | None

    def __init__(self, *, df: float | None = 4.0) -> None:
        from fastloss._losses.traced.densities import student_t

        columns: dict[str, Link] = {"location": "identity", "log_scale": "log", "log_df": "log"}
        spec = _likelihood(columns, drop_last=df is not None, predicts="target")
        self._trace(spec, student_t, df=_fixed("df", df))


def negative_binomial_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    size: float | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Minus the log probability of a count `y >= 0` with mean `m` and variance `m + m^2/size`.

    The prediction's columns are `log(m)` and `log(size)`. With a number for `size`, the prediction
    is `log(m)` alone. As `size` grows, the distribution becomes Poisson's. `y` need not be whole.

    >>> print(fastloss.negative_binomial_nll([3], np.log([[2.0, 5.0]])).round(5))
    1.8853
    >>> print(fastloss.negative_binomial_nll([3], np.log([2.0]), size=1e16).round(5))
    1.71232
    """
    kernel = kernel_for(NegativeBinomialNLL, size)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class NegativeBinomialNLL(Traced):
    """`negative_binomial_nll` as an object."""

    size: float | None

    def __init__(self, *, size: float | None = None) -> None:
        from fastloss._losses.traced.densities import negative_binomial

        spec = _likelihood(
            {"log_mean": "log", "log_size": "log"},
            drop_last=size is not None,
            predicts="log_mean",
            truth_domain="non_negative",
        )
        self._trace(spec, negative_binomial, size=_fixed("size", size))


def zero_inflated_poisson_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Minus the log probability of a count `y >= 0` that is 0 with chance `p`, and else Poisson.

    The prediction's columns are the log of the rate and the logit of `p`. The mean is
    `(1 - p)*rate`.

    >>> fastloss.zero_inflated_poisson_nll([0, 3], [np.log(2), 0.0], reduction="none").round(4)
    array([0.5662, 2.4055])
    """
    kernel = kernel_for(ZeroInflatedPoissonNLL)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class ZeroInflatedPoissonNLL(Traced):
    """`zero_inflated_poisson_nll` as an object."""

    def __init__(self) -> None:
        from fastloss._losses.traced.densities import zero_inflated_poisson

        columns: dict[str, Link] = {"log_rate": "log", "zero_logit": "logit"}
        spec = _likelihood(columns, predicts="log_mean", truth_domain="non_negative")
        self._trace(spec, zero_inflated_poisson)


def beta_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Minus the log density of Beta(a, b), for a proportion strictly between 0 and 1.

    The prediction's columns are the logit of the mean `a/(a + b)`, and `log(a + b)`.

    >>> print(fastloss.beta_nll([0.5], [[0.0, np.log(4)]]).round(5))  # The density is 1.5.
    -0.40547
    """
    kernel = kernel_for(BetaNLL)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class BetaNLL(Traced):
    """`beta_nll` as an object."""

    def __init__(self) -> None:
        from fastloss._losses.traced.densities import PROPORTIONS, beta

        spec = _likelihood({"logit_mean": "logit", "log_precision": "log"}, truth_domain="positive")
        self._trace(spec, beta, rules=PROPORTIONS)


def aft_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    distribution: Distribution = "normal",
    scale: float | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Accelerated failure time: `log(time)` is a location plus a scale times standard noise.

    The noise is "normal", "logistic" or "extreme", for a log-normal, log-logistic or Weibull time.
    The prediction's columns are the location and the log of the scale. With a number for `scale`,
    the prediction is the location alone. An estimator predicts `exp(location)`: the median time,
    or for a Weibull time the one that 63% do not reach.

    The truth's columns are a lower and an upper bound on the time. Where they are equal, the loss
    is minus the log density of the time itself, and elsewhere minus the log probability of the
    interval. An upper bound of `inf` censors on the right, and a lower one of 0 on the left.
    scikit-survival's records of an event and a time are read as such bounds.

    >>> time, event = np.array([2.0, 3.0]), np.array([True, False])
    >>> y = np.column_stack([time, np.where(event, time, np.inf)])
    >>> fastloss.aft_nll(y, [0.0, 0.0], distribution="extreme", scale=1.0, reduction="none")
    array([2., 3.])
    """
    kernel, y_true = kernel_for(AFTNLL, distribution, scale), survival_table(_TIMES, y_true)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


def _taking_records(method: Any) -> Any:
    @wraps(method)
    def taking(self: Any, y_true: ArrayLike, *arrays: Any, **options: Any) -> Any:
        return method(self, survival_table(_TIMES, y_true), *arrays, **options)

    return taking


class AFTNLL(Traced):
    """`aft_nll` as an object."""

    distribution: Distribution
    scale: float | None

    if not TYPE_CHECKING:
        __call__ = _taking_records(Traced.__call__)
        value_and_grad = _taking_records(Traced.value_and_grad)
        grad_and_hess = _taking_records(Traced.grad_and_hess)
        hessp = _taking_records(Traced.hessp)
        best_constant = _taking_records(Traced.best_constant)
        bind = _taking_records(Traced.bind)

    def __init__(
        self, *, distribution: Distribution = "normal", scale: float | None = None
    ) -> None:
        from fastloss._losses.traced.survival import TIMES, aft

        if not isinstance(distribution, str) or distribution not in get_args(Distribution):
            raise ValueError(
                f"distribution must be 'normal', 'logistic' or 'extreme', got {distribution!r}"
            )
        spec = _likelihood(
            {"location": "log", "log_scale": "log"},
            drop_last=scale is not None,
            truths=("lower", "upper"),
            predicts="log_mean",
            truth_domain="non_negative",
            survival="time",
        )
        fixed = _fixed("scale", scale)
        self._trace(spec, aft, rules=TIMES, distribution=str(distribution), scale=fixed)


def gaussian_crps(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """The continuous ranked probability score of a normal forecast, in the unit of `y`.

    The prediction's columns are the mean and the log of the standard deviation `s`. With
    `z = r/s`, it is `s*(z*(2*cdf(z) - 1) + 2*pdf(z) - 1/sqrt(pi))`, which tends to `abs(r)` as `s`
    falls.

    >>> fastloss.gaussian_crps([0.0, 10.0], [0.0, 0.0], reduction="none").round(4)
    array([0.2337, 9.4358])
    """
    kernel = kernel_for(GaussianCRPS)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class GaussianCRPS(Traced):
    """`gaussian_crps` as an object."""

    def __init__(self) -> None:
        from fastloss._losses.traced.densities import normal_crps

        spec = Spec(
            predictions=("mean", "log_std"),
            links=("identity", "log"),
            predicts="target",
            convex=False,
        )
        self._trace(spec, normal_crps)
