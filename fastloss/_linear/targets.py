"""The truth and the weights of a linear model, checked by the loss and laid out by row."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastloss._core import errors, inputs
from fastloss._linear.matrix import Rows
from fastloss._losses.base import Loss


class Targets(NamedTuple):
    """Plain arrays with one entry, or one row, for each row of X."""

    loss: Loss
    truth: NDArray[Any]
    weight: NDArray[Any] | None
    outputs: int

    def take(self, rows: Rows | slice) -> "Targets":
        weight = None if self.weight is None else self.weight[rows]
        return Targets(self.loss, self.truth[rows], weight, self.outputs)

    def counted(self) -> NDArray[np.bool_]:
        """The rows that are not skipped."""
        counted = np.ones(len(self.truth), bool)
        if self.weight is not None:
            counted &= self.weight.any(axis=tuple(range(1, self.weight.ndim)))
        if (ignore_index := getattr(self.loss, "ignore_index", None)) is not None:
            counted &= self.truth != np.int64(ignore_index)
        return counted

    def mass(self) -> np.longdouble:
        scores = np.broadcast_to(0.5, (len(self.truth), self.outputs))
        return self.loss._kernel.checked_mass(self.truth, scores, self.weight)


def unit_scale(mass: np.longdouble) -> float:
    """A factor that brings weights of any size into the range of float32."""
    return 1 / min(max(float(mass), 1e-300), 1e300) if mass else 1.0


def read_targets(
    loss: Loss,
    y: NDArray[Any],
    sample_weight: Any,
    shape: tuple[int, ...],
    skipped: NDArray[np.bool_] | None,
) -> tuple[Targets, np.longdouble]:
    """The targets for scores of this shape, and their mass. `skipped` is over the samples."""
    kernel = loss._kernel
    class_axis = kernel.axis % len(shape) if kernel.per_class else -1
    samples = tuple(length for axis, length in enumerate(shape) if axis != class_axis)
    weight = None if sample_weight is None else inputs.as_array(sample_weight, "sample_weight")

    scores = np.broadcast_to(0.5, shape)  # In the domain of every loss.
    if skipped is not None:
        mask = np.expand_dims(skipped, class_axis)
        scores = np.ma.MaskedArray(scores, np.broadcast_to(mask, shape))
        skipped = skipped if kernel.per_class else mask
    try:
        mass = kernel.checked_mass(y, scores, weight)
    except ValueError as error:
        raise errors.renamed(error, y_true="y", y_pred="the table of scores") from None

    distributions = kernel.per_class and y.shape == shape
    if distributions:
        y = np.moveaxis(y, class_axis, -1)
    elif y.ndim:
        y = y.reshape(samples)
    if weight is not None:
        if weight.ndim > len(samples):
            weight = weight.squeeze(class_axis if weight.shape[class_axis] == 1 else -1)
        weight = weight.reshape(weight.shape + (1,) * (len(samples) - weight.ndim))
    for array, axis in ((y, len(samples) if distributions else -1), (weight, -1)):
        if hasattr(array, "mask"):
            mask = inputs.sample_mask(array, axis, len(samples))
            skipped = mask if skipped is None else skipped | mask
    if skipped is not None:
        weight = ~skipped if weight is None else np.where(skipped, 0, np.asarray(weight))

    by_row = (math.prod(samples),) if kernel.per_class else shape
    if distributions:
        truth = np.asarray(y).reshape(*by_row, shape[class_axis])
    else:
        truth = np.broadcast_to(y, samples).reshape(by_row)
    if weight is not None:
        weight = np.broadcast_to(weight, samples).reshape(by_row)
    return Targets(loss, truth, weight, shape[class_axis]), mass


def count_classes(loss: Loss, y: Any, sample_weight: Any, skipped: NDArray[np.bool_] | None) -> int:
    """The classes that this truth implies; at least 1. Bad labels are left to the loss to name."""
    y = inputs.as_array(y, "y")
    if y.ndim == 2 and y.shape[1] != 1:
        return y.shape[1]
    if (class_weight := getattr(loss, "class_weight", None)) is not None:
        return len(class_weight)
    labels = np.asarray(y).ravel()
    counted = np.isfinite(labels)
    if skipped is not None:
        counted &= ~skipped
    if hasattr(y, "mask"):
        counted &= ~y.mask.ravel()
    if (ignore_index := getattr(loss, "ignore_index", None)) is not None:
        counted &= labels != np.int64(ignore_index)
    if sample_weight is not None:
        weight = inputs.as_array(sample_weight, "sample_weight")
        if weight.size == y.size:
            counted &= (np.asarray(weight) != 0).ravel() & ~np.ravel(getattr(weight, "mask", False))
    return min(int(labels.max(where=counted, initial=0)) + 1, 2**31)
