"""The truth alone, read and checked as a loss reads it, for `best_constant`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import errors
from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses import parameters
from fastloss._losses.base import BaseLoss

Vector = NDArray[np.float64]

_MOST_CLASSES = 2**31  # a larger label is a mistake, and counting up to it would exhaust memory


def _weights(skipped: NDArray[np.bool_], sample_weight: ArrayLike | None) -> Vector:
    """One weight per sample, times a power of two that keeps every sum of them in range."""
    if sample_weight is None:
        weights = np.asarray(~skipped, np.float64)
    else:
        # The unreduced loss of a residual of 1 is the weight, under all of the kernels' rules.
        zeros = np.broadcast_to(0.0, skipped.shape)
        truth = np.ma.MaskedArray(zeros, skipped) if skipped.any() else zeros
        kernel = Kernel(Spec(), "losses.elementwise", "squared_error")
        weights = np.asarray(kernel.evaluate(truth, 1.0, sample_weight, "none", False, None))
        with np.errstate(under="ignore"):
            weights = np.ldexp(weights, -np.frexp(weights.max(initial=0))[1])
    if not weights.any():
        raise ValueError("best_constant needs at least one sample that is not skipped")
    return weights


def _unmask(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    return np.asarray(y), np.broadcast_to(getattr(y, "mask", False), y.shape)


def samples(
    check: Kernel | None, y_true: ArrayLike, sample_weight: ArrayLike | None, *columns: ArrayLike
) -> tuple[Vector, ...]:
    """The targets that count, their weights, and each of `columns` spread over them.

    `check` is the kernel whose domain the targets must be in, if not every number is.
    """
    given = as_array(y_true, "y_true")
    if check is not None:
        check.evaluate(given, 0.5, sample_weight, "sum", False, None)
    y, masked = _unmask(given)
    weights = _weights(masked, sample_weight)
    kept = weights > 0
    arrays = np.broadcast_arrays(y.astype(np.float64, copy=False), weights, *columns)
    return tuple(array.ravel() if kept.all() else array[kept] for array in arrays)


def _row_weights(skipped: NDArray[Any], sample_weight: ArrayLike | None, axis: int) -> Vector:
    """`_weights` for rows of classes, whose weights may keep a class axis of length 1."""
    if sample_weight is not None:
        sample_weight = as_array(sample_weight, "sample_weight")
        if sample_weight.ndim == skipped.ndim + 1 and sample_weight.shape[axis] == 1:
            sample_weight = sample_weight.squeeze(axis)
    return _weights(skipped, sample_weight)


def _holds_distributions(
    given: NDArray[Any],
    sample_weight: ArrayLike | None,
    n_classes: int | None,
    axis: int,
    ignore_index: int | None,
) -> bool:
    """With no prediction whose shape could tell, the values of the rows that count have to."""
    y, masked = _unmask(given)
    if y.ndim < 2 or not -y.ndim <= axis < y.ndim:
        return False
    if y.shape[axis] < 2:  # An axis of length 1 is one that indices kept, but for a single class.
        return y.shape[axis] == n_classes and ignore_index is None
    obstacle = None
    try:
        kept = _row_weights(np.asarray(masked.any(axis)), sample_weight, axis) > 0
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


def _count_indices(
    given: NDArray[Any],
    sample_weight: ArrayLike | None,
    n_classes: int | None,
    axis: int,
    ignore_index: int | None,
) -> tuple[Vector, float]:
    y, skipped = _unmask(given)
    if not -y.ndim - 1 <= axis <= y.ndim:
        raise errors.no_class_axis("y_true", y.shape, axis)
    if ignore_index is not None:
        skipped = skipped | (y == np.int64(ignore_index))
    if sample_weight is not None:
        sample_weight = as_array(sample_weight, "sample_weight")
        if sample_weight.ndim < y.ndim and -y.ndim <= axis < y.ndim and y.shape[axis] == 1:
            skipped = skipped.squeeze(axis)
    weights = _row_weights(skipped, sample_weight, axis).reshape(y.shape)
    kept = weights > 0
    with np.errstate(invalid="ignore"):
        labels = y.astype(np.intp)
        wrong = kept & ((labels != y) | (labels < 0) | (labels >= (n_classes or _MOST_CLASSES)))
    if wrong.any():
        index = np.argwhere(wrong)[0].tolist()
        span = f"to {n_classes - 1}" if n_classes else "to the number of classes less 1"
        raise ValueError(
            f"y_true must hold class indices, whole numbers from 0 {span}, but "
            f"y_true{index or ''} is {y[tuple(index)]!s}"
        )
    mass = np.bincount(labels[kept], weights[kept], n_classes or 0)
    return np.asarray(mass, np.float64), float(weights.sum())


def _sum_distributions(
    check: Kernel, given: NDArray[Any], sample_weight: ArrayLike | None, axis: int
) -> tuple[Vector, float]:
    check.evaluate(given, np.broadcast_to(0.5, given.shape), sample_weight, "sum", False, None)
    y, masked = _unmask(given)
    weights = _row_weights(np.asarray(masked.any(axis)), sample_weight, axis)
    kept = weights > 0
    # With the samples along the contiguous axis, NumPy sums them pairwise.
    terms = np.multiply(np.moveaxis(y, axis, 0)[:, kept], weights[kept], dtype=float, order="C")
    return terms.sum(1), float(weights.sum())


def class_shares(
    loss: BaseLoss, y_true: ArrayLike, sample_weight: ArrayLike | None, n_classes: int | None
) -> Vector:
    """Each class's share of the weighted, smoothed truth, under the options that `loss` has."""
    options, axis = vars(loss), loss._kernel.axis
    class_weight, ignore_index = options.get("class_weight"), options.get("ignore_index")
    label_smoothing = options.get("label_smoothing", 0.0)
    if n_classes is not None and (n_classes := parameters.integer("n_classes", n_classes)) < 1:
        raise ValueError(f"n_classes must be at least 1, got {n_classes}")
    if class_weight is not None:
        if n_classes not in (None, len(class_weight)):
            raise ValueError(
                f"n_classes is {n_classes}, but class_weight has {len(class_weight)} entries"
            )
        n_classes = len(class_weight)
    given = as_array(y_true, "y_true")
    if _holds_distributions(given, sample_weight, n_classes, axis, ignore_index):
        mass, total = _sum_distributions(loss._kernel, given, sample_weight, axis)
    else:
        mass, total = _count_indices(given, sample_weight, n_classes, axis, ignore_index)
    mass = (1 - label_smoothing) * mass / total + label_smoothing / len(mass)
    if class_weight is not None:
        mass *= class_weight
    # With no mass at all, every prediction is as good as any other.
    return mass / mass.sum() if mass.any() else np.full(len(mass), 1 / len(mass))
