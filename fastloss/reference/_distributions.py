"""Losses of a predicted distribution: the textbook formulas, with digits to spare for what cancels.

The gradients are difference quotients.
"""

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from ._decimals import PI, exp, log, log_gamma, normal_above, normal_density, sigmoid
from ._samples import Call, elementwise_in_columns, require

_DIGITS, _STEP = 150, Decimal("1e-75")


def _by_columns(
    formula: Callable[..., Decimal],
    y_true: Any,
    y_pred: Any,
    call: Call,
    predictions: int,
    truths: int = 1,
) -> Any:
    """Apply `formula(*truths, *predictions)` to each sample."""

    def with_slopes(*numbers: float) -> tuple[float, ...]:
        def moved(column: int, by: Decimal) -> Decimal:
            return formula(*(Decimal(x) + by * (k == column) for k, x in enumerate(numbers)))

        if any(map(math.isnan, numbers)):
            return (math.nan,) * (1 + predictions)
        value, columns = moved(0, Decimal(0)), range(truths, len(numbers))
        return tuple(map(float, [value, *((moved(k, _STEP) - value) / _STEP for k in columns)]))

    context = decimal.Context(_DIGITS, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
    with decimal.localcontext(context):
        return elementwise_in_columns(with_slopes, y_true, y_pred, predictions, call, truths)


def _require_positive(name: str, value: float | None) -> None:
    require(value is None or 0 < value < math.inf, f"{name} is {value}")


def _fixed_or_exp(fixed: float | None, logarithm: tuple[Decimal, ...]) -> Decimal:
    """A larger shape is at its limit already, and would cancel all the digits."""
    return exp(min(logarithm[0], Decimal(80))) if fixed is None else Decimal(fixed)


def student_t_nll(
    y_true: Any,
    y_pred: Any,
    *,
    df: float | None = 4.0,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Of a location, a log scale and, with `df=None`, the log of the degrees of freedom."""
    _require_positive("df", df)

    def formula(y: Decimal, location: Decimal, log_scale: Decimal, *log_df: Decimal) -> Decimal:
        nu, z = _fixed_or_exp(df, log_df), (y - location) / exp(log_scale)
        constant = log_gamma(nu / 2) - log_gamma((nu + 1) / 2) + log(nu * PI) / 2
        return constant + log_scale + (nu + 1) / 2 * log(1 + z * z / nu)

    call = Call(sample_weight, reduction, return_grad, out)
    return _by_columns(formula, y_true, y_pred, call, 2 + (df is None))


def negative_binomial_nll(
    y_true: Any,
    y_pred: Any,
    *,
    size: float | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Of a log mean and, with `size=None`, a log size."""
    _require_positive("size", size)

    def formula(y: Decimal, log_mean: Decimal, *log_size: Decimal) -> Decimal:
        require(y >= 0, f"y_true holds {y}")
        m, k = exp(log_mean), _fixed_or_exp(size, log_size)
        ways = log_gamma(y + k) - log_gamma(k) - log_gamma(y + 1)
        return k * log(1 + m / k) + y * log(1 + k / m) - ways

    call = Call(sample_weight, reduction, return_grad, out)
    return _by_columns(formula, y_true, y_pred, call, 1 + (size is None))


def zero_inflated_poisson_nll(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Of a log rate and the logit of an extra zero."""

    def formula(y: Decimal, log_rate: Decimal, logit: Decimal) -> Decimal:
        require(y >= 0, f"y_true holds {y}")
        if y == 0:
            return -log(sigmoid(logit) + sigmoid(-logit) * exp(-exp(log_rate)))
        return exp(log_rate) - y * log_rate + log_gamma(y + 1) - log(sigmoid(-logit))

    call = Call(sample_weight, reduction, return_grad, out)
    return _by_columns(formula, y_true, y_pred, call, 2)


def beta_nll(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Of the logit of `a/(a + b)` and the log of `a + b`."""

    def formula(y: Decimal, logit_mean: Decimal, log_precision: Decimal) -> Decimal:
        require(0 < y < 1, f"y_true holds {y}")
        a, b = (sigmoid(x) * exp(log_precision) for x in (logit_mean, -logit_mean))
        log_beta = log_gamma(a) + log_gamma(b) - log_gamma(a + b)
        return log_beta - (a - 1) * log(y) - (b - 1) * log(1 - y)

    call = Call(sample_weight, reduction, return_grad, out)
    return _by_columns(formula, y_true, y_pred, call, 2)


def _extreme_below(z: Decimal) -> Decimal:
    return exp(z) if z < -200 else 1 - exp(-exp(z))


# The log density, the probability below, and the log of the probability above.
_NOISES: dict[str, tuple[Callable[[Decimal], Decimal], ...]] = {
    "normal": (
        lambda z: log(normal_density(z)),
        lambda z: normal_above(-z),
        lambda z: log(normal_above(z)),
    ),
    "logistic": (lambda z: log(sigmoid(z) * sigmoid(-z)), sigmoid, lambda z: log(sigmoid(-z))),
    "extreme": (lambda z: z - exp(z), _extreme_below, lambda z: -exp(z)),
}


def aft_nll(
    y_true: Any,
    y_pred: Any,
    *,
    distribution: str = "normal",
    scale: float | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Of the location and, with `scale=None`, the log scale of a log time within two bounds."""
    require(distribution in _NOISES, f"distribution is {distribution!r}")
    _require_positive("scale", scale)
    log_density, below, log_above = _NOISES[distribution]

    def formula(lower: Decimal, upper: Decimal, location: Decimal, *log_scale: Decimal) -> Decimal:
        is_time = 0 <= lower <= upper and upper > 0 and lower.is_finite()
        require(is_time, f"y_true holds {lower}, {upper}")
        unit = _fixed_or_exp(scale, log_scale)
        a, b = ((log(time) - location) / unit for time in (lower, upper))
        if lower == upper:
            return log(unit * lower) - log_density(a)
        if a < 0:
            return -log(below(b) - below(a))
        return -log_above(a) - log(1 - exp(log_above(b) - log_above(a)))

    call = Call(sample_weight, reduction, return_grad, out)
    return _by_columns(formula, y_true, y_pred, call, 1 + (scale is None), truths=2)


def gaussian_crps(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Of a mean and a log standard deviation."""

    def formula(y: Decimal, mean: Decimal, log_std: Decimal) -> Decimal:
        z = (y - mean) / exp(log_std)
        spread = 2 * normal_density(z) - 1 / PI.sqrt()
        return exp(log_std) * (z * (1 - 2 * normal_above(z)) + spread)

    call = Call(sample_weight, reduction, return_grad, out)
    return _by_columns(formula, y_true, y_pred, call, 2)
