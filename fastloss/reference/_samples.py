"""Nested lists in, nested lists out: pairing, weights, skipping and reductions."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]
Index = tuple[int, ...]


class Grid(NamedTuple):
    """An array as a dictionary from index to number. A masked entry is None."""

    shape: Shape
    cells: dict[Index, Any]


class Call(NamedTuple):
    """The arguments that every loss takes."""

    sample_weight: Any
    reduction: str
    return_grad: bool
    out: Any


class Sample(NamedTuple):
    """One sample before weighting. `slopes` holds, per prediction, its derivatives by index."""

    loss: float
    slopes: Sequence[dict[Index, float]]
    share: float = 1.0  # of the mean's denominator


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def indices(shape: Shape) -> Iterable[Index]:
    return itertools.product(*map(range, shape))


def read(data: Any) -> Grid:
    """Read a number, nested sequences, or anything with `tolist`."""
    shape = getattr(data, "shape", None)
    data = data.tolist() if hasattr(data, "tolist") else data
    if not isinstance(data, list | tuple):
        if isinstance(data, str | bytes):
            raise TypeError(f"expected a real number, got {data!r}")
        return Grid((), {(): None if data is None else float(data)})
    parts = [read(part) for part in data]
    require(len({part.shape for part in parts}) <= 1, "the rows differ in length")
    if shape is None:
        shape = (len(parts), *parts[0].shape) if parts else (0,)
    cells = {(i, *at): x for i, part in enumerate(parts) for at, x in part.cells.items()}
    return Grid(tuple(shape), cells)


def nest(shape: Shape, cells: dict[Index, float], at: Index = ()) -> Any:
    """Lay cells out as nested lists, with 0 for those that are absent."""
    if len(at) == len(shape):
        return cells.get(at, 0.0)
    return [nest(shape, cells, (*at, i)) for i in range(shape[len(at)])]


def partner(grid: Grid, at: Index) -> Index:
    """Where `grid` keeps the entry for `at`: missing axes and axes of length 1 repeat."""
    return tuple(0 if n == 1 else at[axis] for axis, n in enumerate(grid.shape))


def common_shape(grids: Sequence[Grid]) -> Shape:
    """The shape of the first array that is not a scalar, if all others pair with it."""
    shapes = [grid.shape for grid in grids if grid.shape]
    as_vectors = {shape[:1] if shape[1:] == (1,) else shape for shape in shapes}
    require(len(as_vectors) <= 1, f"the shapes {shapes} do not match")
    return shapes[0] if shapes else ()


def read_weights(sample_weight: Any, shape: Shape, axis: int | None) -> Grid:
    weights = read(1.0 if sample_weight is None else sample_weight)
    if axis is not None and len(weights.shape) == len(shape) + 1 and weights.shape[axis] == 1:
        cells = {at[:axis] + at[axis + 1 :]: weight for at, weight in weights.cells.items()}
        weights = Grid(weights.shape[:axis] + weights.shape[axis + 1 :], cells)
    given = weights.shape
    if len(shape) == 1 and given == (*shape, 1):
        given = given[:1]
    leading = given == shape[: len(given)]
    stretched = len(given) == len(shape) and all(
        n in (1, m) for n, m in zip(given, shape, strict=True)
    )
    require(leading or stretched, f"sample_weight has shape {weights.shape}, the samples {shape}")
    return weights


def total(terms: Iterable[float]) -> float:
    """The correctly rounded sum, or the infinity or NaN at which `math.fsum` would raise."""
    terms = list(terms)
    plain = sum(terms, 0.0)
    return math.fsum(terms) if math.isfinite(plain) else plain


def reduce_samples(
    evaluate: Callable[[Index], Sample | None],
    shape: Shape,
    predictions: list[Grid],
    call: Call,
    class_axis: int | None = None,
) -> Any:
    """Weight and reduce `evaluate` over the samples. It returns None for one that is masked."""
    require(call.reduction in ("mean", "sum", "none"), f"unknown reduction {call.reduction!r}")
    require(call.reduction != "mean" or 0 not in shape, "the mean of no samples is undefined")
    weights = read_weights(call.sample_weight, shape, class_axis)
    kept = {}
    for at in indices(shape):
        weight = weights.cells[partner(weights, at)]
        if weight and (sample := evaluate(at)):
            kept[at] = weight, sample
    # Only a mask excuses a bad weight, and an empty array has none.
    for weight in weights.cells.values() if 0 in shape else (w for w, _ in kept.values()):
        require(weight is None or 0 <= weight < math.inf, f"sample_weight holds {weight}")

    denominator = 1.0
    if call.reduction == "mean":
        denominator = total(weight * sample.share for weight, sample in kept.values())
        if denominator == 0:
            kept, denominator = {}, 1.0

    losses = {at: weight * sample.loss for at, (weight, sample) in kept.items()}
    unreduced = call.reduction == "none"
    value = nest(shape, losses) if unreduced else total(losses.values()) / denominator

    gradients = []
    for position, prediction in enumerate(predictions):
        terms: dict[Index, list[float]] = {}
        for weight, sample in kept.values():
            for at, slope in sample.slopes[position].items():
                terms.setdefault(at, []).append(weight * slope)
        cells = {at: total(parts) / denominator for at, parts in terms.items()}
        gradients.append(nest(prediction.shape, cells))
    return deliver(value, gradients, call)


def deliver(value: Any, gradients: list[Any], call: Call) -> Any:
    require(call.out is None or call.return_grad, "out needs return_grad=True")
    single = len(gradients) == 1
    if call.out is not None:
        for target, gradient in zip([call.out] if single else call.out, gradients, strict=True):
            target[slice(None) if isinstance(target, list) else ...] = gradient
        return value, call.out
    if call.return_grad:
        return value, gradients[0] if single else tuple(gradients)
    return value


def elementwise(
    formula: Callable[..., tuple[float, ...]],
    y_true: Any,
    predictions: list[Any],
    call: Call,
    per_column: Any = None,
) -> Any:
    """Apply `formula(y, *predictions[, per_column]) -> (loss, *slopes)` to each element."""
    truth, grids = read(y_true), [read(prediction) for prediction in predictions]
    shape = common_shape([*grids, truth])
    columns = [] if per_column is None else [read(per_column)]
    for column in columns:
        require(column.shape in ((), shape[-1:]), f"{column.shape} is not one value per column")

    def evaluate(at: Index) -> Sample | None:
        numbers = [grid.cells[partner(grid, at)] for grid in (truth, *grids)]
        if None in numbers:
            return None
        numbers += [column.cells[partner(column, at[-1:])] for column in columns]
        loss, *slopes = formula(*numbers)
        pairs = zip(grids, slopes, strict=True)
        return Sample(loss, [{partner(grid, at): slope} for grid, slope in pairs])

    return reduce_samples(evaluate, shape, grids, call)


def rowwise(
    formula: Callable[[list[float], list[float]], tuple[float, list[float]]],
    y_true: Any,
    y_pred: Any,
    call: Call,
    axis: int,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> Any:
    """Apply `formula(y, prediction) -> (loss, slopes)` to each row of classes.

    The formula receives the truth as a distribution, smoothed and times the class weights.
    """
    truth, prediction = read(y_true), read(y_pred)
    require(-len(prediction.shape) <= axis < len(prediction.shape), f"there is no axis {axis}")
    axis %= len(prediction.shape)
    before, n_classes = prediction.shape[:axis], prediction.shape[axis]
    require(n_classes > 0, f"there are no classes along axis {axis}")
    after = prediction.shape[axis + 1 :]
    soft = truth.shape == prediction.shape
    keeps_axis = truth.shape == (*before, 1, *after)
    is_column = len(prediction.shape) == 2 and truth.shape == (*before, *after, 1)
    require(
        soft or keeps_axis or is_column or truth.shape in ((), before + after),
        f"y_true has shape {truth.shape}, y_pred {prediction.shape}",
    )
    require(not soft or ignore_index is None, "ignore_index needs class indices")
    require(0 <= label_smoothing <= 1, f"label_smoothing is {label_smoothing}")
    factors = [1.0] * n_classes if class_weight is None else [*read(class_weight).cells.values()]
    require(len(factors) == n_classes, f"class_weight needs {n_classes} entries")
    require(all(0 <= factor < math.inf for factor in factors), f"class_weight is {factors}")

    def evaluate(at: Index) -> Sample | None:
        places = [(*at[:axis], k, *at[axis:]) for k in range(n_classes)]
        row = [prediction.cells[place] for place in places]
        if None in row:
            return None
        if soft:
            y = [truth.cells[place] for place in places]
            if None in y:
                return None
            require(all(0 <= entry <= 1 for entry in y), f"y_true holds {y}, outside [0, 1]")
        else:
            label = truth.cells[places[0] if keeps_axis else partner(truth, at)]
            if label is None:
                return None
            if label == ignore_index:  # It adds nothing, but its weight is still checked.
                return Sample(0.0, [{}], 0.0)
            require(0 <= label < n_classes and label.is_integer(), f"y_true holds label {label}")
            y = [float(k == label) for k in range(n_classes)]
        pairs = list(zip(factors, y, strict=True))
        smoothed = [c * ((1 - label_smoothing) * t + label_smoothing / n_classes) for c, t in pairs]
        loss, slopes = formula(smoothed, row)
        if any(map(math.isnan, row)):  # It spoils the whole sample.
            loss, slopes = math.nan, [math.nan] * n_classes
        share = 1.0 if class_weight is None else total(c * t for c, t in pairs)
        return Sample(loss, [dict(zip(places, slopes, strict=True))], share)

    return reduce_samples(evaluate, before + after, [prediction], call, axis)
