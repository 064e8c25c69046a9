"""Losses of margins, ensembles and embeddings."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from ._samples import (
    Call,
    Grid,
    Index,
    Sample,
    partner,
    read,
    read_weights,
    reduce_samples,
    require,
    rowwise,
    total,
)

Row = list[float]


def _sign(x: float) -> float:
    return x if math.isnan(x) else (x > 0) - (x < 0)


def _dot(a: Row, b: Row) -> float:
    return total(x * y for x, y in zip(a, b, strict=True))


def _direction(row: Row) -> tuple[Row, float]:
    """The unit vector and 1 over the length, or zeros for a zero vector."""
    length = math.nan if any(map(math.isnan, row)) else math.hypot(*row)
    return [x / length if length else 0.0 for x in row], 1 / length if length else 0.0


def _along(axis: int, grids: list[Grid], call: Call, formula: Callable[..., Any]) -> Any:
    """`formula(sample, *rows) -> (loss, slopes for each row)`, or None for a masked sample."""
    shape = grids[0].shape
    require(all(grid.shape == shape for grid in grids), "the shapes differ")
    require(-len(shape) <= axis < len(shape) and shape[axis] > 0, f"there is no axis {axis}")
    axis %= len(shape)

    def evaluate(at: Index) -> Sample | None:
        places = [(*at[:axis], k, *at[axis:]) for k in range(shape[axis])]
        result = formula(at, places, *([grid.cells[place] for place in places] for grid in grids))
        if result is None:
            return None
        loss, *slopes = result
        if math.isnan(loss):
            slopes = [[math.nan] * len(places)] * len(grids)
        return Sample(loss, [dict(zip(places, row, strict=True)) for row in slopes])

    return reduce_samples(evaluate, shape[:axis] + shape[axis + 1 :], grids, call, axis)


def multiclass_hinge(
    y_true: Any,
    y_pred: Any,
    *,
    axis: int = -1,
    ignore_index: int | None = None,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    def formula(y: Row, z: Row) -> tuple[float, Row]:
        own = y.index(1)
        best = max(z[:own] + z[own + 1 :])
        shortfall = total([1, best, -z[own]])
        if not shortfall > 0:
            return (0.0, [0.0] * len(z)) if shortfall <= 0 else (math.nan, [math.nan] * len(z))
        ties = [k != own and x == best for k, x in enumerate(z)]
        return shortfall, [tie / sum(ties) - t for tie, t in zip(ties, y, strict=True)]

    require(read(y_true).shape != read(y_pred).shape, "y_true must be class indices")
    call = Call(sample_weight, reduction, return_grad, out)
    return rowwise(formula, y_true, y_pred, call, axis, ignore_index=ignore_index)


def _distance_to_interval(y: float, a: float, b: float) -> float:
    """`(|a - y| + |b - y| - |a - b|)/2`."""
    if math.isnan(a - y) or math.isnan(b - y):
        return math.nan
    return max(min(a, b) - y, y - max(a, b), 0.0)


def ensemble_crps(
    y_true: Any,
    y_pred: Any,
    *,
    fair: bool = False,
    axis: int = -1,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`mean|x - y| - mean|x - x'|/2`, which would cancel, taken a pair of members at a time."""
    truth, prediction = read(y_true), read(y_pred)
    shape = prediction.shape
    require(-len(shape) <= axis < len(shape), f"there is no axis {axis}")
    before, after = shape[:axis], shape[axis:][1:]
    column = (*before, *after, 1) if len(shape) == 2 else ()
    fitting = (), before + after, (*before, 1, *after), column
    require(truth.shape in fitting, f"y_true has shape {truth.shape}, y_pred {shape}")

    def formula(at: Index, places: list[Index], row: list[Any]) -> Any:
        keeps_axis = len(truth.shape) == len(prediction.shape) and truth.shape[axis] == 1
        y = truth.cells[partner(truth, places[0] if keeps_axis else at)]
        members = [x for x in row if x is not None]
        if y is None or not members:
            return None
        count = len(members)
        pairs = count * (count - fair) or math.nan
        chosen = itertools.permutations(members, 2) if fair else itertools.product(members, members)
        outside = total(_distance_to_interval(y, a, b) for a, b in chosen)
        slopes = [
            0.0 if a is None else _sign(a - y) / count - sum(_sign(a - b) for b in members) / pairs
            for a in row
        ]
        return outside / pairs, slopes

    return _along(axis, [prediction], Call(sample_weight, reduction, return_grad, out), formula)


def cosine_distance(
    y_true: Any,
    y_pred: Any,
    *,
    axis: int = -1,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    truth, prediction = read(y_true), read(y_pred)
    require(truth.shape == prediction.shape, "the shapes differ")

    def formula(_: Index, places: list[Index], row: Row) -> Any:
        target = [truth.cells[place] for place in places]
        if None in (*target, *row):
            return None
        (y, _), (p, inverse) = _direction(target), _direction(row)  # type: ignore[assignment]
        cosine = _dot(y, p)
        return 1 - cosine, [(cosine * a - b) * inverse for a, b in zip(p, y, strict=True)]

    return _along(axis, [prediction], Call(sample_weight, reduction, return_grad, out), formula)


def triplet(
    anchor: Any,
    positive: Any,
    negative: Any,
    *,
    margin: float = 1.0,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    def formula(_: Index, places: list[Index], a: Row, p: Row, n: Row) -> Any:
        if None in (*a, *p, *n):
            return None
        near, far = ([x - y for x, y in zip(row, a, strict=True)] for row in (p, n))
        shortfall = math.hypot(*near) - math.hypot(*far) + margin
        if shortfall <= 0:
            return 0.0, *[[0.0] * len(places)] * 3
        pull, push = _direction(near)[0], _direction(far)[0]
        return shortfall, [y - x for x, y in zip(pull, push, strict=True)], pull, [-y for y in push]

    grids = [read(anchor), read(positive), read(negative)]
    return _along(-1, grids, Call(sample_weight, reduction, return_grad, out), formula)


def info_nce(
    queries: Any,
    keys: Any,
    *,
    temperature: float = 0.07,
    symmetric: bool = False,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    grids = [read(queries), read(keys)]
    (count, width), (n_keys, key_width) = (grid.shape for grid in grids)
    weights = read_weights(sample_weight, (count,), None)
    require(n_keys >= count and key_width == width, "keys must have a row for each query")
    rows = [[[g.cells[i, k] for k in range(width)] for i in range(g.shape[0])] for g in grids]
    pairs = [
        i
        for i in range(count)
        if None not in rows[0][i] + rows[1][i] and weights.cells[partner(weights, (i, 0))]
    ]
    kept = [pairs, pairs + [i for i in range(count, n_keys) if None not in rows[1][i]]]
    units = [{i: _direction(rows[side][i]) for i in kept[side]} for side in (0, 1)]
    sides = (0, 1) if symmetric else (0,)

    def evaluate(at: Index) -> Sample | None:
        (i,) = at
        if i not in pairs:
            return None
        loss = 0.0
        slopes: list[dict[Index, float]] = [{}, {}]
        for side in sides:
            own, others = units[side][i], units[1 - side]
            cosines = {j: _dot(own[0], unit) for j, (unit, _) in others.items()}
            top = max(cosines.values())
            powers = {j: math.exp((c - top) / temperature) for j, c in cosines.items()}
            whole = total(powers.values())
            loss += (math.log(whole) + (top - cosines[i]) / temperature) / len(sides)
            for j, other in others.items():
                pull = (powers[j] / whole - (j == i)) / temperature / len(sides)
                ends = (slopes[side], i, own, other), (slopes[1 - side], j, other, own)
                for cells, row, (unit, inverse), (towards, _) in ends:
                    for k in range(width):
                        change = pull * (towards[k] - cosines[j] * unit[k]) * inverse
                        cells[row, k] = cells.get((row, k), 0.0) + change
        return Sample(loss, slopes)

    return reduce_samples(
        evaluate, (count,), grids, Call(sample_weight, reduction, return_grad, out)
    )
