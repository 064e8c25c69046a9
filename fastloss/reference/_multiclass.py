"""Losses of a row of classes."""

import math
from functools import partial
from typing import Any, NamedTuple

from ._samples import Call, require, rowwise, total
from ._scalar import exp, log, over, times

Row = list[float]


class _Softmax(NamedTuple):
    p: Row
    complement: Row  # 1 - p
    surprise: Row  # -log(p)
    log_sum_exp: float
    top: int

    @classmethod
    def of(cls, z: Row) -> "_Softmax":
        peak = max(z)
        top = z.index(peak)
        if any(map(math.isnan, z)) or peak == -math.inf:
            unknown = [math.nan] * len(z)
            return cls(unknown, unknown, unknown, math.nan, top)
        gaps = [0.0 if x == peak else x - peak for x in z]  # Classes at +inf are tied.
        # exp magnifies the rounding error of a gap, so that is put back.
        powers = [
            exp(gap) + exp(gap) * math.fsum([x, -peak, -gap]) if -750 < gap < 0 else exp(gap)
            for x, gap in zip(z, gaps, strict=True)
        ]
        # The top class is 1 exactly. Summed with it, the others would be lost in a confident row.
        rest = math.fsum(powers[:top] + powers[top + 1 :])
        p = [power / (1 + rest) for power in powers]
        complement = [rest / (1 + rest) if k == top else 1 - x for k, x in enumerate(p)]
        surprise = [math.log1p(rest) - gap for gap in gaps]
        return cls(p, complement, surprise, peak + math.log1p(rest), top)

    def slopes(self, pulls: Row) -> Row:
        """The gradient of `-sum(pulls*log(p))`: `sum(pulls)*p - pulls`."""
        top, everything = self.top, total(pulls)
        slopes = [everything * p - pull for p, pull in zip(self.p, pulls, strict=True)]
        others = total(pulls[:top] + pulls[top + 1 :])
        slopes[top] = others * self.p[top] - pulls[top] * self.complement[top]
        return slopes


def _cross_entropy(y: Row, p: Row, eps: float = 0.0) -> tuple[float, Row]:
    require(not any(x < 0 or x > 1 for x in p), f"the probabilities {p} are outside [0, 1]")
    pairs = list(zip(y, p, strict=True))
    loss = total(-times(t, log(max(x, eps))) for t, x in pairs)
    return loss, [0.0 if x < eps else -over(t, x) for t, x in pairs]


def _softmax_cross_entropy(y: Row, z: Row, z_loss: float = 0.0) -> tuple[float, Row]:
    softmax = _Softmax.of(z)
    penalty_slope = 2 * times(z_loss, softmax.log_sum_exp)
    loss = total([*map(times, y, softmax.surprise), times(penalty_slope / 2, softmax.log_sum_exp)])
    pairs = zip(softmax.slopes(y), softmax.p, strict=True)
    return loss, [slope + times(p, penalty_slope) for slope, p in pairs]


def categorical_cross_entropy(
    y_true: Any,
    y_pred: Any,
    *,
    eps: float = 0.0,
    axis: int = -1,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-sum(y*log(p))`, with `p` clipped to `[eps, 1]`."""
    require(0 <= eps <= 1, f"eps is {eps}")
    call = Call(sample_weight, reduction, return_grad, out)
    options = axis, class_weight, label_smoothing, ignore_index
    formula = partial(_cross_entropy, eps=eps)
    return rowwise(formula, y_true, y_pred, call, *options, reads_true_class_only=True)


def softmax_cross_entropy(
    y_true: Any,
    y_pred: Any,
    *,
    z_loss: float = 0.0,
    axis: int = -1,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-sum(y*log(softmax(z))) + z_loss*logsumexp(z)^2`."""
    require(0 <= z_loss < math.inf, f"z_loss is {z_loss}")
    call = Call(sample_weight, reduction, return_grad, out)
    options = axis, class_weight, label_smoothing, ignore_index
    formula = partial(_softmax_cross_entropy, z_loss=z_loss)
    return rowwise(formula, y_true, y_pred, call, *options, on_logits=True)


def softmax_focal(
    y_true: Any,
    y_pred: Any,
    *,
    gamma: float = 2.0,
    axis: int = -1,
    class_weight: Any = None,
    ignore_index: int | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-sum(y*(1 - p)^gamma*log(p))` at `p = softmax(z)`."""
    require(0 <= gamma < math.inf, f"gamma is {gamma}")

    def formula(y: Row, z: Row) -> tuple[float, Row]:
        softmax = _Softmax.of(z)
        losses, pulls = [], []
        for t, p, q, surprise in zip(
            y, softmax.p, softmax.complement, softmax.surprise, strict=True
        ):
            focus = t * q**gamma
            losses.append(times(focus, surprise))
            pulls.append(focus * (1 + gamma * over(times(p, surprise), q)))
        return total(losses), softmax.slopes(pulls)

    call = Call(sample_weight, reduction, return_grad, out)
    return rowwise(
        formula, y_true, y_pred, call, axis, class_weight, 0.0, ignore_index, on_logits=True
    )


def kl_divergence(
    y_true: Any,
    y_pred: Any,
    *,
    axis: int = -1,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`sum(y*log(y/p))`."""

    def formula(y: Row, p: Row) -> tuple[float, Row]:
        loss, slopes = _cross_entropy(y, p)
        return loss - _cross_entropy(y, y)[0], slopes

    call = Call(sample_weight, reduction, return_grad, out)
    return rowwise(formula, y_true, y_pred, call, axis, reads_true_class_only=True)


def softmax_kl_divergence(
    y_true: Any,
    y_pred: Any,
    *,
    axis: int = -1,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`sum(y*log(y/p))` at `p = softmax(z)`."""

    def formula(y: Row, z: Row) -> tuple[float, Row]:
        loss, slopes = _softmax_cross_entropy(y, z)
        return loss - _cross_entropy(y, y)[0], slopes

    call = Call(sample_weight, reduction, return_grad, out)
    return rowwise(formula, y_true, y_pred, call, axis, on_logits=True)


def entropy(
    p: Any,
    *,
    axis: int = -1,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-sum(p*log(p))`."""

    def formula(_: Row, row: Row) -> tuple[float, Row]:
        return _cross_entropy(row, row)[0], [-log(x) - 1 for x in row]

    return rowwise(formula, 0, p, Call(sample_weight, reduction, return_grad, out), axis)
