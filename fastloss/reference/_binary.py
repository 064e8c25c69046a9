"""Losses of one score for a yes-or-no target."""

import math
from typing import Any

from ._samples import Call, elementwise, read, require
from ._scalar import log, log1p, over, sigmoid, sign, softplus, times


def _logistic(positive: float, negative: float, z: float) -> tuple[float, float]:
    """`-positive*log(p) - negative*log(1 - p)` at `p = sigmoid(z)`, and its slope."""
    loss = times(positive, softplus(-z)) + times(negative, softplus(z))
    return loss, negative * sigmoid(z) - positive * sigmoid(-z)


def binary_cross_entropy(
    y_true: Any,
    y_pred: Any,
    *,
    eps: float = 0.0,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-y*log(p) - (1 - y)*log(1 - p)`, with `p` clipped to `[eps, 1 - eps]`."""
    require(0 <= eps <= 0.5, f"eps is {eps}")

    def formula(y: float, p: float) -> tuple[float, float]:
        require(not (p < 0 or p > 1), f"y_pred holds {p}, outside [0, 1]")
        if p < eps:
            return -y * log(eps) - (1 - y) * log1p(-eps), 0.0
        if 1 - p < eps:
            return -y * log1p(-eps) - (1 - y) * log(eps), 0.0
        return -times(y, log(p)) - times(1 - y, log1p(-p)), over(1 - y, 1 - p) - over(y, p)

    call = Call(sample_weight, reduction, return_grad, out)
    return elementwise(formula, y_true, [y_pred], call, truth_is_probability=True)


def sigmoid_cross_entropy(
    y_true: Any,
    y_pred: Any,
    *,
    pos_weight: Any = 1.0,
    label_smoothing: float = 0.0,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-pos_weight*y*log(p) - (1 - y)*log(1 - p)` at `p = sigmoid(z)`."""
    require(0 <= label_smoothing <= 1, f"label_smoothing is {label_smoothing}")
    for factor in read(pos_weight).cells.values():
        require(0 <= factor < math.inf, f"pos_weight holds {factor}")

    def formula(y: float, z: float, factor: float) -> tuple[float, float]:
        positive, negative = ((1 - label_smoothing) * t + label_smoothing / 2 for t in (y, 1 - y))
        return _logistic(factor * positive, negative, z)

    call = Call(sample_weight, reduction, return_grad, out)
    return elementwise(formula, y_true, [y_pred], call, pos_weight, truth_is_probability=True)


def sigmoid_focal(
    y_true: Any,
    y_pred: Any,
    *,
    gamma: float = 2.0,
    alpha: float | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`(1 - p_t)^gamma` times the cross-entropy, times `alpha*y + (1 - alpha)*(1 - y)`."""
    require(0 <= gamma < math.inf, f"gamma is {gamma}")
    require(alpha is None or 0 <= alpha <= 1, f"alpha is {alpha}")

    def formula(y: float, z: float) -> tuple[float, float]:
        p, q = sigmoid(z), sigmoid(-z)
        miss = y * q + (1 - y) * p  # 1 - p_t
        log_miss_slope = (1 - 2 * y) * over(p * q, miss)
        factor = miss**gamma * (1 if alpha is None else alpha * y + (1 - alpha) * (1 - y))
        loss, slope = _logistic(y, 1 - y, z)
        return times(factor, loss), factor * (slope + times(gamma * log_miss_slope, loss))

    call = Call(sample_weight, reduction, return_grad, out)
    return elementwise(formula, y_true, [y_pred], call, truth_is_probability=True)


def _hinge(y: float, z: float) -> tuple[float, float]:
    require(y in (-1, 0, 1), f"y_true holds {y}, not -1, 0 or 1")
    side = 1 if y == 1 else -1
    shortfall = max(1 - side * z, 0.0)
    return shortfall, -side * sign(shortfall)


def hinge(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`max(0, 1 - s*z)`, where `s` is +1 for label 1 and -1 for label 0 or -1."""
    return elementwise(_hinge, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))


def squared_hinge(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """The square of `hinge`."""

    def formula(y: float, z: float) -> tuple[float, float]:
        shortfall, slope = _hinge(y, z)
        return shortfall * shortfall, 2 * shortfall * slope

    return elementwise(formula, y_true, [y_pred], Call(sample_weight, reduction, return_grad, out))
