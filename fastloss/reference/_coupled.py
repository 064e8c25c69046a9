"""Losses that compare rows with each other, straight from their definitions."""

import math
from collections.abc import Callable
from typing import Any

from ._multiclass import _Softmax, _softmax_cross_entropy
from ._samples import (
    Call,
    Grid,
    Index,
    Shape,
    deliver,
    indices,
    nest,
    partner,
    read,
    read_weights,
    require,
    total,
)

Row = list[float]
# A value, what it adds to the mean's denominator, and its slopes.
Part = tuple[float, float, dict[Index, float]]


def _reduced(parts: list[Part], shape: Shape, call: Call) -> Any:
    require(call.reduction in ("mean", "sum", "none"), f"unknown reduction {call.reduction!r}")
    require(call.reduction != "mean" or 0 not in shape, "the mean of no samples is undefined")
    mass = (total(part[1] for part in parts) or 1.0) if call.reduction == "mean" else 1.0
    values = [part[0] for part in parts]
    slopes = {at: slope / mass for part in parts for at, slope in part[2].items()}
    value = values if call.reduction == "none" else total(values) / mass
    return deliver(value, [nest(shape, slopes)], call)


def _weight_at(weights: Grid, at: Index) -> float:
    weight = weights.cells[partner(weights, at)] or 0.0
    require(0 <= weight < math.inf, f"sample_weight holds {weight}")
    return weight


def _grouped(shape: Shape, groups: Any) -> list[list[Index]]:
    rows = list(indices(shape))
    if groups is None:
        labels = [at[0] if shape[1:] not in ((), (1,)) else 0 for at in rows]
    else:
        labels = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    pairs = list(zip(rows, labels, strict=True))
    return [[at for at, label in pairs if label == key] for key in sorted(set(labels))]


def cox_nll(
    y_true: Any,
    y_pred: Any,
    *,
    ties: str = "efron",
    sample_weight: Any = None,
    groups: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Minus the log of Cox's partial likelihood, from `(time, event)` or `(start, stop, event)`."""
    require(ties in ("efron", "breslow"), f"unknown ties {ties!r}")
    require(reduction != "none", "Cox's likelihood has no value for each row")
    truth, scores = read(y_true), read(y_pred)
    require(truth.shape[1:] in ((2,), (3,)), f"y_true has shape {truth.shape}")
    shape, columns = truth.shape[:1], truth.shape[1]
    require(scores.shape in (shape, (*shape, 1)), f"y_pred has shape {scores.shape}")
    weights, parts = read_weights(sample_weight, shape, None), []
    for stratum in _grouped(scores.shape, groups):
        rows = {}
        for at in stratum:
            y = [truth.cells[at[0], k] for k in range(columns)]
            if None not in (*y, scores.cells[at]) and (weight := _weight_at(weights, at)):
                require(y[0] >= 0 and y[-1] in (0, 1), f"y_true holds {y}")
                require(y[-2] < math.inf or not y[-1], f"y_true holds {y}")
                start = y[0] if columns == 3 else -math.inf
                require(start < y[-2] or (start == y[-2] and not y[-1]), f"y_true holds {y}")
                rows[at] = start, y[-2], y[-1], weight
        parts.append(_stratum(rows, scores.cells, ties == "efron"))
    return _reduced(parts, scores.shape, Call(sample_weight, reduction, return_grad, out))


def _stratum(rows: dict[Index, Any], z: dict[Index, float], efron: bool) -> Part:
    terms: Row = []
    slopes = {at: [-weight * event] for at, (_, _, event, weight) in rows.items()}
    for time in {stop for _, stop, event, _ in rows.values() if event}:
        at_risk = {at: w for at, (start, stop, _, w) in rows.items() if start < time <= stop}
        tied = [at for at in at_risk if rows[at][1] == time and rows[at][2]]
        peak = max(z[at] for at in at_risk)
        share = total(at_risk[at] for at in tied) / len(tied)
        terms += [at_risk[at] * (peak - z[at]) for at in tied]
        for rank in range(len(tied)):
            left = (len(tied) - rank) / len(tied) if efron else 1.0
            risks = {
                at: weight * math.exp(z[at] - peak) * (left if at in tied else 1.0)
                for at, weight in at_risk.items()
            }
            whole = total(risks.values())
            terms.append(share * math.log(whole))
            for at, risk in risks.items():
                slopes[at].append(share * (risk / whole))
    mass = total(row[3] for row in rows.values())
    return total(terms), mass, {at: total(parts) for at, parts in slopes.items()}


def _ranking(
    formula: Callable[[Row, Row], tuple[float, Row]],
    y_true: Any,
    y_pred: Any,
    groups: Any,
    call: Call,
) -> Any:
    truth, scores = read(y_true), read(y_pred)
    require(truth.shape == scores.shape, f"y_true has shape {truth.shape}, y_pred {scores.shape}")
    weights = read_weights(call.sample_weight, scores.shape, None)
    parts: list[Part] = []
    for group in _grouped(scores.shape, groups):
        rows = [at for at in group if None not in (truth.cells[at], scores.cells[at])]
        rows = [at for at in rows if _weight_at(weights, at)]
        if not rows:
            parts.append((0.0, 0.0, {}))
            continue
        weight, *others = {_weight_at(weights, at) for at in rows}
        require(not others, "sample_weight varies within a group")
        y = [truth.cells[at] for at in rows]
        require(all(map(math.isfinite, y)), f"y_true holds {y}")
        loss, slopes = formula(y, [scores.cells[at] for at in rows])
        weighted = {at: weight * slope for at, slope in zip(rows, slopes, strict=True)}
        parts.append((weight * loss, weight, weighted))
    return _reduced(parts, scores.shape, call)


def listwise_softmax(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-sum(y*log_softmax(z))` over each group."""

    def formula(y: Row, z: Row) -> tuple[float, Row]:
        require(min(y) >= 0, f"y_true holds {y}")
        return _softmax_cross_entropy(y, z)

    call = Call(sample_weight, reduction, return_grad, out)
    return _ranking(formula, y_true, y_pred, groups, call)


def _sigmoid(z: float) -> float:
    return 1 / (1 + math.exp(-z)) if z > 0 else math.exp(z) / (1 + math.exp(z))


def _changes_in_ndcg(y: Row, z: Row) -> Callable[[int, int], float]:
    require(min(y) >= 0, f"y_true holds {y}")
    gains = [2 ** (label - max(y)) * -math.expm1(-label * math.log(2)) for label in y]
    ideal = total(gain / math.log2(k + 2) for k, gain in enumerate(sorted(gains, reverse=True)))
    ranked = sorted(range(len(z)), key=lambda i: -z[i])
    discounts = {i: 1 / math.log2(k + 2) for k, i in enumerate(ranked)}
    return lambda i, j: (gains[i] - gains[j]) * abs(discounts[i] - discounts[j]) / ideal


def pairwise_logistic(
    y_true: Any,
    y_pred: Any,
    *,
    ndcg: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """The sum of `log1p(exp(z[j] - z[i]))` over each group's pairs with `y[i] > y[j]`."""

    def formula(y: Row, z: Row) -> tuple[float, Row]:
        weigh = _changes_in_ndcg(y, z) if ndcg else lambda i, j: 1.0
        terms: Row = []
        slopes: list[Row] = [[] for _ in y]
        for i, j in indices((len(y), len(y))):
            if y[i] > y[j]:
                gap, weight = 0.0 if z[j] == z[i] else z[j] - z[i], weigh(i, j)
                terms.append(weight * (max(gap, 0) + math.log1p(math.exp(-abs(gap)))))
                slopes[i].append(-weight * _sigmoid(gap))
                slopes[j].append(weight * _sigmoid(gap))
        return total(terms), [*map(total, slopes)]

    call = Call(sample_weight, reduction, return_grad, out)
    return _ranking(formula, y_true, y_pred, groups, call)


def _dice(
    softmax: bool,
    y_true: Any,
    y_pred: Any,
    factors: tuple[float, float, float],
    axis: int | None,
    per_sample: bool,
    ignore_index: int | None,
    call: Call,
) -> Any:
    truth, logits = read(y_true), read(y_pred)
    require(per_sample or call.reduction != "none", "pooled Dice has one value")
    require(softmax or truth.shape == logits.shape, f"y_true has shape {truth.shape}")
    shape, classes = logits.shape, 1
    if axis is not None:
        axis %= len(shape)
        shape, classes = shape[:axis] + shape[axis + 1 :], shape[axis]
    weights = read_weights(call.sample_weight, shape, axis)
    entries: list[list[Any]] = [[] for _ in range(shape[0] if per_sample else 1)]
    for at in indices(shape):
        places = [at] if axis is None else [(*at[:axis], k, *at[axis:]) for k in range(classes)]
        z = [logits.cells[place] for place in places]
        if truth.shape == logits.shape:
            y = [truth.cells[place] for place in places]
        elif (label := truth.cells[at]) in (None, ignore_index):
            continue
        else:
            y = [float(k == label) if label in range(classes) else -1.0 for k in range(classes)]
        if None in y + z or not (weight := _weight_at(weights, at)):
            continue
        require(all(0 <= entry <= 1 for entry in y), f"y_true is out of range at {at}")
        p, q = _Softmax.of(z)[:2] if softmax else ([_sigmoid(s * x) for x in z] for s in (1, -1))
        entries[at[0] if per_sample else 0].append((places, weight, y, p, q))
    parts = [_overlap(rows, classes, softmax, *factors) for rows in entries]
    return _reduced(parts, logits.shape, call)


def _overlap(
    rows: list[Any], classes: int, softmax: bool, alpha: float, beta: float, smooth: float
) -> Part:
    losses, by_truth = [], []
    for k in range(classes):
        hits = total(w * y[k] * p[k] for _, w, y, p, _ in rows) + smooth
        errors = total(
            w * (alpha * (1 - y[k]) * p[k] + beta * y[k] * q[k]) for _, w, y, p, q in rows
        )
        whole = (hits + errors) or math.inf
        losses.append(errors / whole)
        by_truth.append((alpha * hits / whole / whole, -(errors + beta * hits) / whole / whole))
    slopes = {}
    for places, weight, y, p, q in rows:
        pairs = zip(y, by_truth, strict=True)
        u = [weight * ((1 - t) * off + t * on) / classes for t, (off, on) in pairs]
        for k, place in enumerate(places):
            others = total(p[c] * u[c] for c in range(classes) if softmax and c != k)
            slopes[place] = p[k] * (q[k] * u[k] - others)
    return total(losses) / classes, float(bool(rows)), slopes


def softmax_dice(
    y_true: Any,
    y_pred: Any,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    smooth: float = 0.0,
    axis: int = -1,
    per_sample: bool = False,
    ignore_index: int | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """1 minus the mean over classes of `(TP + s)/(TP + alpha*FP + beta*FN + s)`."""
    call = Call(sample_weight, reduction, return_grad, out)
    return _dice(True, y_true, y_pred, (alpha, beta, smooth), axis, per_sample, ignore_index, call)


def sigmoid_dice(
    y_true: Any,
    y_pred: Any,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    smooth: float = 0.0,
    axis: int | None = -1,
    per_sample: bool = False,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """As `softmax_dice`, with a sigmoid of each logit."""
    call = Call(sample_weight, reduction, return_grad, out)
    axis = axis if len(read(y_pred).shape) > 1 else None
    return _dice(False, y_true, y_pred, (alpha, beta, smooth), axis, per_sample, None, call)
