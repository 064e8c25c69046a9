"""Losses of the residual `r = y_pred - y_true`, and negative log-likelihoods."""

import math
from typing import Any

from ._samples import (
    Call,
    deliver,
    elementwise,
    elementwise_in_columns,
    indices,
    nest,
    partner,
    read,
    require,
)
from ._scalar import exp, log, sign, times, times_exp


def mse(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`r^2`."""

    def formula(y: float, pred: float) -> tuple[float, float]:
        r = pred - y
        return r * r, 2 * r

    return elementwise(formula, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))


def mae(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`abs(r)`."""

    def formula(y: float, pred: float) -> tuple[float, float]:
        return abs(pred - y), sign(pred - y)

    return elementwise(formula, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))


def rmse(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """The root of the mean of `r^2`."""
    sizes = read(mae(y_true, y_pred, sample_weight=sample_weight, reduction="none"))
    # Residuals are counted in a power of two near the largest, so their squares stay in range.
    unit = math.ldexp(0.5, math.frexp(max(sizes.cells.values(), default=1.0))[1])

    def formula(y: float, pred: float) -> tuple[float, float]:
        r = (pred - y) / unit
        return r * r, r

    mean, slopes = elementwise(formula, y_true, [y_pred], Call(sample_weight, "mean", True, None))
    root, slopes = math.sqrt(mean), read(slopes)
    cells = {at: slope / root for at, slope in slopes.cells.items() if slope and root}
    gradient = nest(slopes.shape, cells)
    return deliver(root * unit, [gradient], Call(sample_weight, "mean", return_grad, out))


def huber(
    y_true: Any,
    y_pred: Any,
    *,
    delta: float = 1.0,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`r^2/2` inside `delta`, `delta*(abs(r) - delta/2)` outside."""
    require(delta > 0, f"delta is {delta}")

    def formula(y: float, pred: float) -> tuple[float, float]:
        r = pred - y
        if abs(r) > delta:
            return delta * (abs(r) - delta / 2), delta * sign(r)
        return r / 2 * r, r

    return elementwise(formula, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))


def pseudo_huber(
    y_true: Any,
    y_pred: Any,
    *,
    delta: float = 1.0,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`delta^2*(sqrt(1 + (r/delta)^2) - 1)`."""
    require(delta > 0, f"delta is {delta}")

    def formula(y: float, pred: float) -> tuple[float, float]:
        # sqrt(1 + x^2) - 1 = x^2/(sqrt(1 + x^2) + 1) does not cancel; dividing by the larger of
        # r and delta does not overflow.
        r = pred - y
        if abs(r) > delta:
            ratio = delta / abs(r)
            root = math.hypot(1, ratio)
            return delta / (root + ratio) * abs(r), delta * sign(r) / root
        root = math.hypot(1, r / delta)
        return r / (root + 1) * r, r / root

    return elementwise(formula, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))


def log_cosh(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`log(cosh(r))`."""

    def formula(y: float, pred: float) -> tuple[float, float]:
        r = pred - y
        if abs(r) > 2:
            return abs(r) - math.log(2) + math.log1p(exp(-2 * abs(r))), math.tanh(r)
        return math.log1p(2 * math.sinh(r / 2) ** 2), math.tanh(r)  # cosh(r) - 1 would cancel

    return elementwise(formula, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))


def pinball(
    y_true: Any,
    y_pred: Any,
    *,
    quantile: Any = 0.5,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`quantile*max(-r, 0) + (1 - quantile)*max(r, 0)`."""
    levels = read(quantile)
    require(len(levels.shape) <= 1 and 0 not in levels.shape, f"quantile is {quantile}")
    require(all(0 <= level <= 1 for level in levels.cells.values()), f"quantile is {quantile}")
    truth, shape = read(y_true), read(y_pred).shape
    if levels.shape and truth.shape in (shape[:-1], (*shape[:-1], 1)):  # One for all the quantiles.
        y_true = nest(shape, {at: truth.cells[partner(truth, at)] for at in indices(shape)})

    def formula(y: float, pred: float, quantile: float) -> tuple[float, float]:
        r = pred - y
        steepness = 1 - quantile if r > 0 else quantile
        return times(steepness, abs(r)), steepness * sign(r)

    call = Call(sample_weight, reduction, return_grad, out)
    return elementwise(formula, y_true, [y_pred], call, quantile)


def expectile(
    y_true: Any,
    y_pred: Any,
    *,
    expectile: float = 0.5,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`r^2` times `1 - expectile` for `r > 0`, and else `expectile`."""
    require(0 < expectile < 1, f"expectile is {expectile}")

    def formula(y: float, pred: float) -> tuple[float, float]:
        r = pred - y
        half_slope = (1 - expectile if r > 0 else expectile) * r
        return half_slope * r, 2 * half_slope

    return elementwise(formula, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))


def _tweedie(y: float, z: float, power: float) -> tuple[float, float]:
    require(power <= 0 or not (y < 0 or (y == 0 and power >= 2)), f"y_true holds {y}")
    a, b = 2 - power, 1 - power
    mean_term, y_term = exp(times(a, z)), times_exp(y, times(b, z))
    first = mean_term / a if a else z
    second = y_term / b if b else times(y, z)
    loss, slope = first - second, mean_term - y_term
    if math.isinf(first) and first == second:  # the term with the larger logarithm decides
        loss = first if z > log(y) + math.log(abs((a or 1) / (b or 1))) else -second
    if mean_term == y_term == math.inf:
        slope = math.copysign(math.inf, z - log(y))
    return loss, slope


def poisson_nll(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`exp(z) - y*z`, where `z` is the log of the mean."""
    call = Call(sample_weight, reduction, return_grad, out)
    return elementwise(lambda y, z: _tweedie(y, z, 1), y_true, [y_pred], call)


def gamma_nll(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`z + y*exp(-z)`, where `z` is the log of the mean."""
    call = Call(sample_weight, reduction, return_grad, out)
    return elementwise(lambda y, z: _tweedie(y, z, 2), y_true, [y_pred], call)


def tweedie_nll(
    y_true: Any,
    y_pred: Any,
    *,
    power: float = 1.5,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`exp((2-p)*z)/(2-p) - y*exp((1-p)*z)/(1-p)`; Poisson at `p = 1` and Gamma at `p = 2`."""
    require(math.isfinite(power) and not 0 < power < 1, f"power is {power}")
    call = Call(sample_weight, reduction, return_grad, out)
    return elementwise(lambda y, z: _tweedie(y, z, power), y_true, [y_pred], call)


def gaussian_nll(
    y_true: Any,
    mean: Any,
    log_var: Any = None,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`(log(2*pi) + log_var + r^2*exp(-log_var))/2`, of two columns or of two arrays."""

    def formula(y: float, mean: float, log_var: float) -> tuple[float, float, float]:
        slope = times_exp(mean - y, -log_var)
        half_square = (mean - y) / 2 * slope
        if half_square == math.inf:  # it outgrows a log_var that falls to -inf
            return math.inf, slope, -math.inf
        return (math.log(2 * math.pi) + log_var) / 2 + half_square, slope, 0.5 - half_square

    call = Call(sample_weight, reduction, return_grad, out)
    if log_var is None:
        return elementwise_in_columns(formula, y_true, mean, 2, call)
    return elementwise(formula, y_true, [mean, log_var], call)
