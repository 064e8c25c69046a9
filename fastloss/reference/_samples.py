"""Nested lists in, nested lists out: pairing, weights, skipping and reductions."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]
Index = tuple[int, ...]

_SLACK = 2.0**-21  # 4 eps of float32, or 2 eps of these:
_HALF_PRECISION_SLACKS = {"float16": 2.0**-9, "bfloat16": 2.0**-6}


class Grid(NamedTuple):
    """An array as a dictionary from index to number. A masked entry is None."""

    shape: Shape
    cells: dict[Index, Any]
    slack: float = _SLACK  # How far outside [0, 1] rounding may have taken a target probability.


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
    slack = _HALF_PRECISION_SLACKS.get(str(getattr(data, "dtype", "")).rpartition(".")[2], _SLACK)
    data = data.tolist() if hasattr(data, "tolist") else data
    if not isinstance(data, list | tuple):
        if isinstance(data, str | bytes):
            raise TypeError(f"expected a real number, got {data!r}")
        return Grid((), {(): None if data is None else float(data)}, slack)
    if data and all(type(x) in (float, int) for x in data):
        return Grid((len(data),), {(i,): float(x) for i, x in enumerate(data)}, slack)
    parts = [read(part) for part in data]
    require(len({part.shape for part in parts}) <= 1, "the rows differ in length")
    if shape is None:
        shape = (len(parts), *parts[0].shape) if parts else (0,)
    cells = {(i, *at): x for i, part in enumerate(parts) for at, x in part.cells.items()}
    return Grid(tuple(shape), cells, slack)


def target_probability(y: float, slack: float) -> float:
    require(-slack <= y <= 1 + slack, f"y_true holds {y}, outside [0, 1]")
    return min(max(y, 0.0), 1.0)


def nest(shape: Shape, cells: dict[Index, float], at: Index = ()) -> Any:
    """Lay cells out as nested lists, with 0 for those that are absent."""
    if len(at) == len(shape):
        return cells.get(at, 0.0)
    return [nest(shape, cells, (*at, i)) for i in range(shape[len(at)])]


def partner(grid: Grid, at: Index) -> Index:
    """Where `grid` keeps the entry for `at`: missing axes and axes of length 1 repeat."""
    if 1 not in grid.shape:
        return at[: len(grid.shape)]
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
    parameter: Any = None,
    *,
    truth_is_probability: bool = False,
) -> Any:
    """Apply `formula(y, *predictions[, parameter]) -> (loss, *slopes)` to each element.

    `parameter` broadcasts against the samples from the last axis.
    """
    truth, grids = read(y_true), [read(prediction) for prediction in predictions]
    shape = common_shape([*grids, truth])
    parameters = [] if parameter is None else [read(parameter)]
    for grid in parameters:
        lengths = zip(reversed(grid.shape), reversed(shape), strict=False)
        fits = len(grid.shape) <= len(shape) and all(n in (1, m) for n, m in lengths)
        require(fits or len(grid.cells) == 1, f"{grid.shape} does not broadcast against {shape}")

    def evaluate(at: Index) -> Sample | None:
        numbers = [grid.cells[partner(grid, at)] for grid in (truth, *grids)]
        if None in numbers:
            return None
        if truth_is_probability:
            numbers[0] = target_probability(numbers[0], truth.slack)
        for grid in parameters:
            numbers.append(grid.cells[partner(grid, at[max(0, len(at) - len(grid.shape)) :])])
        loss, *slopes = formula(*numbers)
        pairs = zip(grids, slopes, strict=True)
        return Sample(loss, [{partner(grid, at): slope} for grid, slope in pairs])

    return reduce_samples(evaluate, shape, grids, call)


def _without_columns(grid: Grid, columns: int) -> Grid:
    if columns == 1:
        return grid
    require(
        grid.shape[-1:] == (columns,), f"an array has shape {grid.shape}, not {columns} columns"
    )
    return Grid(grid.shape[:-1], {})


def _column_places(at: Index, columns: int) -> list[Index]:
    return [at] if columns == 1 else [(*at, k) for k in range(columns)]


def elementwise_in_columns(
    formula: Callable[..., tuple[float, ...]],
    y_true: Any,
    y_pred: Any,
    columns: int,
    call: Call,
    truths: int = 1,
) -> Any:
    """`elementwise` for predictions that are the columns of one array, as the gradient is."""
    truth, prediction = read(y_true), read(y_pred)
    samples, rows = _without_columns(prediction, columns), _without_columns(truth, truths)
    shape = common_shape([samples, rows])

    def evaluate(at: Index) -> Sample | None:
        places = _column_places(partner(samples, at), columns)
        numbers = [truth.cells[place] for place in _column_places(partner(rows, at), truths)]
        numbers += [prediction.cells[place] for place in places]
        if None in numbers:
            return None
        loss, *slopes = formula(*numbers)
        return Sample(loss, [dict(zip(places, slopes, strict=True))])

    return reduce_samples(evaluate, shape, [prediction], call)


def refuse_binary_problem(truth: Grid, prediction: Grid, axis: int, truth_is_logits: bool) -> None:
    """A softmax loss would give these a plausible number, and it would be the wrong one."""
    advice = "use sigmoid_cross_entropy"
    require(prediction.shape[axis] > 1, f"the softmax of one class is always 1; {advice}")
    if len(prediction.shape) == 1 and truth.shape == prediction.shape and not truth_is_logits:
        entries = [*truth.cells.values()]
        is_binary = set(entries) <= {0, 1} and entries.count(1) > 1
        require(not is_binary, f"these look like {len(entries)} binary samples; {advice}")


def rowwise(
    formula: Callable[[list[float], list[float]], tuple[float, list[float]]],
    y_true: Any,
    y_pred: Any,
    call: Call,
    axis: int,
    class_weight: Any = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    *,
    on_logits: bool = False,
    truth_is_logits: bool = False,
    reads_true_class_only: bool = False,
) -> Any:
    """Apply `formula(y, prediction) -> (loss, slopes)` to each row of classes.

    The formula receives the truth as a distribution, smoothed and times the class weights,
    unless it is logits. `reads_true_class_only` applies to class indices without smoothing.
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
    require(
        soft or not truth_is_logits, f"y_true has shape {truth.shape}, y_pred {prediction.shape}"
    )
    if on_logits:
        refuse_binary_problem(truth, prediction, axis, truth_is_logits)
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
            if truth_is_logits:
                loss, slopes = formula(y, row)
                return Sample(loss, [dict(zip(places, slopes, strict=True))])
            y = [target_probability(entry, truth.slack) for entry in y]
        else:
            label = truth.cells[places[0] if keeps_axis else partner(truth, at)]
            if label is None:
                return None
            if label == ignore_index:  # It adds nothing, but its weight is still checked.
                return Sample(0.0, [{}], 0.0)
            require(0 <= label < n_classes and label.is_integer(), f"y_true holds label {label}")
            y = [float(k == label) for k in range(n_classes)]
            if reads_true_class_only and not label_smoothing:
                row = [x if k == label else 1.0 for k, x in enumerate(row)]
        pairs = list(zip(factors, y, strict=True))
        smoothed = [c * ((1 - label_smoothing) * t + label_smoothing / n_classes) for c, t in pairs]
        loss, slopes = formula(smoothed, row)
        if any(map(math.isnan, row)):  # It spoils the whole sample.
            loss, slopes = math.nan, [math.nan] * n_classes
        share = 1.0 if class_weight is None else total(c * t for c, t in pairs)
        return Sample(loss, [dict(zip(places, slopes, strict=True))], share)

    return reduce_samples(evaluate, before + after, [prediction], call, axis)
