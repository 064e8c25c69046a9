"""The truth alone, read and checked as a loss reads it, for `best_constant` and `bind`."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import fastloss
from fastloss._core import errors
from fastloss._core.inputs import as_array, check_names
from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses import parameters
from fastloss._losses.targets import lined_up, prediction_shape, stand_in

if TYPE_CHECKING:
    from fastloss._losses.base import BaseLoss

Vector = NDArray[np.float64]

# Labels that imply more classes than both of these allow are likely to be codes.
_MOST_IMPLIED_CLASSES, _MOST_CLASSES_PER_ROW = 1_000_000, 10


def _as_weight(sample_weight: ArrayLike | None) -> NDArray[Any] | None:
    return None if sample_weight is None else as_array(sample_weight, "sample_weight")


def _scaled(weight: NDArray[Any] | None, shape: errors.Shape) -> Vector:
    """The weights, times a power of two that keeps every sum of them in range."""
    if weight is None:
        return np.ones(shape)
    weights = weight.astype(np.float64)
    with np.errstate(under="ignore"):
        return np.ldexp(weights, -np.frexp(weights.max(initial=0))[1], out=weights)


def _kept(weights: Vector) -> NDArray[np.bool_]:
    kept = np.asarray(weights > 0)
    if not kept.any():
        raise ValueError("best_constant needs at least one sample that is not skipped")
    return kept


def _unmask(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    return np.asarray(y), np.broadcast_to(getattr(y, "mask", False), y.shape)


def samples(
    check: Kernel | None, y_true: ArrayLike, sample_weight: ArrayLike | None, *arrays: ArrayLike
) -> tuple[Vector, ...]:
    """The targets that count, their weights, and each of `arrays` spread over them.

    `check` is the kernel whose domain the targets must be in, if not every number is. If its truth
    has several columns, so have the targets.
    """
    kernel = check or fastloss.MSE()._kernel
    check_names(kernel.spec, y_true, None, sample_weight)
    given = as_array(y_true, "y_true")
    shape = prediction_shape(kernel.spec, given.shape)
    y, weight, _ = lined_up(kernel, given, _as_weight(sample_weight), shape)
    weights = _scaled(weight, y.shape[:-1] if len(kernel.spec.truths) > 1 else y.shape)
    kept = _kept(weights)
    if kernel.spec.truth_domain == "probability":
        y = np.asarray(y, np.float64).clip(0, 1)  # The check allows a few roundings beyond.
    spread = [y.astype(np.float64, copy=False), weights]
    spread += [np.broadcast_to(array, kept.shape) for array in arrays]
    if kept.all():
        return tuple(array.reshape(kept.size, *array.shape[kept.ndim :]) for array in spread)
    return tuple(array[kept] for array in spread)


def _row_weights(loss: "BaseLoss", skipped: NDArray[Any], weight: NDArray[Any] | None) -> Vector:
    """A checked weight for each row of classes. `skipped` has the rows' shape."""
    if weight is None:
        return np.asarray(~skipped, np.float64)
    shape = list(skipped.shape)
    shape.insert(_class_axis(loss) % (len(shape) + 1), _weighted_classes(loss) or 2)
    hidden = skipped if skipped.any() else None
    return _scaled(lined_up(loss._kernel, np.zeros(()), weight, tuple(shape), hidden)[1], ())


def _class_axis(loss: "BaseLoss") -> int:
    return loss.spec.class_axis or 0


def _weighted_classes(loss: "BaseLoss") -> int | None:
    class_weight = getattr(loss, "class_weight", None)
    return None if class_weight is None else len(class_weight)


def _known_classes(loss: "BaseLoss", n_classes: int | None) -> int | None:
    if n_classes is not None and (n_classes := parameters.integer("n_classes", n_classes)) < 1:
        raise ValueError(f"n_classes must be at least 1, got {n_classes}")
    weighted = _weighted_classes(loss)
    if weighted and n_classes not in (None, weighted):
        raise ValueError(f"n_classes is {n_classes}, but class_weight has {weighted} entries")
    return n_classes or weighted


def implied_classes(largest_label: Any, rows: int) -> int:
    """The number of classes, where only the labels tell it."""
    classes = int(largest_label) + 1
    if classes > max(_MOST_IMPLIED_CLASSES, _MOST_CLASSES_PER_ROW * rows):
        raise ValueError(
            f"the largest label, {largest_label}, implies {classes} classes for {rows} rows. If "
            "the labels are codes, number them from 0, as np.unique(y, return_inverse=True) does; "
            "if there are that many classes, give n_classes"
        )
    return classes


def _holds_distributions(
    loss: "BaseLoss", given: NDArray[Any], weight: NDArray[Any] | None, n_classes: int | None
) -> bool:
    """With no prediction whose shape could tell, the values of the rows that count have to."""
    axis, ignore_index = _class_axis(loss), getattr(loss, "ignore_index", None)
    y, masked = _unmask(given)
    if y.ndim < 2 or not -y.ndim <= axis < y.ndim:
        return False
    if y.shape[axis] < 2:  # An axis of length 1 is one that indices kept, but for a single class.
        return y.shape[axis] == n_classes and ignore_index is None
    obstacle = None
    try:
        kept = _kept(_row_weights(loss, np.asarray(masked.any(axis)), weight))
        rows = np.moveaxis(y, axis, -1)[kept]
    except ValueError as error:  # the weights or the mask may yet suit indices
        rows, obstacle = np.moveaxis(np.where(masked, 0, y), axis, -1), str(error)
    if n_classes not in (None, y.shape[axis]):
        obstacle = f"n_classes or class_weight gives {n_classes} classes"
    if ignore_index is not None:
        obstacle = "ignore_index needs class indices"

    if np.any((rows > 0) & (rows < 1)):
        if obstacle:
            raise ValueError(f"y_true, of shape {y.shape}, holds distributions, but {obstacle}")
        return True
    others = rows[(rows != 0) & (rows != 1)]
    if others.size:
        # If none is a whole number, they are errors in either reading.
        return not obstacle and not np.any(np.isfinite(others) & (others == np.round(others)))
    sums = rows.sum(-1)
    if obstacle and sums.size and np.all(sums == 1):
        raise ValueError(
            f"y_true, of shape {y.shape}, looks one-hot, but {obstacle}; if it holds class "
            "indices, flatten it"
        )
    if not obstacle and n_classes is None and np.any(sums > 1):
        raise ValueError(
            f"y_true, of shape {y.shape}, holds only 0 and 1 but is not one-hot, so it could be "
            "class indices or distributions; give n_classes"
        )
    return not obstacle


def _checked_indices(
    loss: "BaseLoss", given: NDArray[Any], weight: NDArray[Any] | None, n_classes: int | None
) -> tuple[NDArray[np.intp], Vector]:
    """The labels and their weights, in the truth's shape. A label of weight 0 may be anything."""
    axis = _class_axis(loss)
    y, skipped = _unmask(given)
    if not -y.ndim - 1 <= axis <= y.ndim:
        raise errors.no_class_axis("y_true", y.shape, axis)
    if (ignore_index := getattr(loss, "ignore_index", None)) is not None:
        skipped = np.asarray(skipped | (y == np.asarray(ignore_index)))
    keeps_class_axis = -y.ndim <= axis < y.ndim and y.shape[axis] == 1
    if keeps_class_axis and weight is not None and weight.ndim < y.ndim:
        skipped = skipped.squeeze(axis)
    weights = _row_weights(loss, skipped, weight).reshape(y.shape)
    with np.errstate(invalid="ignore"):
        labels = y.astype(np.intp)
        wrong = (labels != y) | (labels < 0) | (labels >= (n_classes or math.inf))
    if (wrong := wrong & (weights > 0)).any():
        span = f"to {n_classes - 1}" if n_classes else "to the number of classes less 1"
        expected = f"class indices, whole numbers from 0 {span}"
        raise errors.bad_value("y_true", y, np.argwhere(wrong)[0].tolist(), expected)
    return labels, weights


def _count_indices(
    loss: "BaseLoss", given: NDArray[Any], weight: NDArray[Any] | None, n_classes: int | None
) -> tuple[Vector, float]:
    labels, weights = _checked_indices(loss, given, weight, n_classes)
    kept = _kept(weights)
    labels = labels[kept]
    mass = np.bincount(labels, weights[kept], n_classes or implied_classes(labels.max(), kept.size))
    return np.asarray(mass, np.float64), float(weights.sum())


def _sum_distributions(
    loss: "BaseLoss", given: NDArray[Any], weight: NDArray[Any] | None
) -> tuple[Vector, float]:
    y, weight, _ = lined_up(loss._kernel, given, weight, given.shape)
    weights = _scaled(weight, y.shape[:-1])
    kept = _kept(weights)
    # With the samples along the contiguous axis, NumPy sums them pairwise.
    terms = np.multiply(y[kept].T, weights[kept], dtype=float, order="C")
    return terms.sum(1).clip(0), float(weights.sum())


def class_shares(
    loss: "BaseLoss", y_true: ArrayLike, sample_weight: ArrayLike | None, n_classes: int | None
) -> Vector:
    """Each class's share of the weighted, smoothed truth, under the options that `loss` has."""
    n_classes = _known_classes(loss, n_classes)
    check_names(loss.spec, y_true, None, sample_weight)
    given, weight = as_array(y_true, "y_true"), _as_weight(sample_weight)
    if _holds_distributions(loss, given, weight, n_classes):
        mass, total = _sum_distributions(loss, given, weight)
    else:
        mass, total = _count_indices(loss, given, weight, n_classes)
    label_smoothing = getattr(loss, "label_smoothing", 0.0)
    mass = (1 - label_smoothing) * mass / total + label_smoothing / len(mass)
    if (class_weight := getattr(loss, "class_weight", None)) is not None:
        mass *= class_weight
    # With no mass at all, every prediction is as good as any other.
    return mass / mass.sum() if mass.any() else np.full(len(mass), 1 / len(mass))


def count_classes(
    loss: "BaseLoss",
    y_true: Any,
    sample_weight: Any = None,
    skipped: NDArray[np.bool_] | None = None,
    *,
    n_classes: int | None = None,
    rows: int | None = None,
) -> int:
    """The classes of a table of scores, one row for each of `y_true`'s; at least 1.

    `rows` is the number of all rows, if these are a part. Bad labels are left to the loss to name.
    """
    if known := _known_classes(loss, n_classes):
        return known
    y, weight = as_array(y_true, "y_true"), _as_weight(sample_weight)
    if y.ndim == 2 and y.shape[1] != 1:
        return y.shape[1]
    labels, masked = (array.ravel() for array in _unmask(y))
    counted = np.isfinite(labels) & ~masked
    if skipped is not None:
        counted &= ~skipped
    if (ignore_index := getattr(loss, "ignore_index", None)) is not None:
        counted &= labels != np.asarray(ignore_index)
    if weight is not None and weight.size == y.size:
        values, hidden = _unmask(weight)
        counted &= ((values != 0) & ~hidden).ravel()
    return implied_classes(labels.max(where=counted, initial=0), rows or len(labels))


def check(loss: "BaseLoss", given: NDArray[Any], weight: NDArray[Any] | None) -> None:
    """Raise unless some prediction could go with this truth and these weights."""
    spec, kernel = loss.spec, loss._kernel
    if not spec.per_class:
        shape = prediction_shape(spec, given.shape, () if weight is None else weight.shape)
        if given.ndim or not spec.parameter_shape:  # Or else nothing here tells the shape.
            kernel.checked_mass(given, stand_in(shape), weight)
        return
    if spec.row_holds == "members":
        lengths = list(given.shape or (() if weight is None else weight.shape))
        lengths.insert(_class_axis(loss) % (len(lengths) + 1), 2)
        kernel.checked_mass(given, stand_in(tuple(lengths)), weight)
        return
    if spec.truth_domain != "class":  # Such as a teacher's logits.
        kernel.checked_mass(given, stand_in(given.shape), weight)
        return
    if not given.ndim and weight is not None:
        given = given.reshape(1).repeat(weight.size).reshape(weight.shape)
    try:
        _checked_indices(loss, given, weight, _weighted_classes(loss))
    except ValueError:
        try:
            kernel.checked_mass(given, stand_in(given.shape), weight)
        except ValueError as as_distributions:
            if np.any((given > 0) & (given < 1)):  # Then that is the likelier reading.
                raise as_distributions from None
        else:
            return
        raise
