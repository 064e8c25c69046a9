"""The truth and the weights, checked by the loss and laid out as plain arrays over the samples."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastloss._core.errors import Shape
from fastloss._core.inputs import as_array, check_names, sample_mask
from fastloss._core.spec import Spec
from fastloss._kernels.arrays.scalars import Extended
from fastloss._kernels.driver.kernel import Kernel

if TYPE_CHECKING:
    from fastloss._losses.base import BaseLoss

_HALF = np.float64(0.5).tobytes()


def stand_in(shape: Shape) -> NDArray[np.float64]:
    """A prediction in the domain of every loss, in no memory."""
    return np.ndarray(shape, np.float64, _HALF, strides=(0,) * len(shape))


def prediction_shape(spec: Spec, truth: Shape, weight: Shape = ()) -> Shape:
    """The shape of a prediction for this truth, under a loss with no class axis."""
    if spec.shares_truth:
        return (*(truth[:1] if truth[1:] == (1,) else truth), *spec.parameter_shape)
    samples = truth[:-1] if len(spec.truths) > 1 else truth
    samples = samples or weight  # A scalar truth goes with any samples.
    return (*samples, len(spec.predictions)) if len(spec.predictions) > 1 else samples


def _over_samples(array: NDArray[Any], axis: int, samples: Shape, *, keep: bool) -> NDArray[Any]:
    """`array` repeated to `samples`, as `Pairing` says, and then its `axis` if that is to stay."""
    array, last = np.asarray(array), ()
    if axis >= 0:
        array = np.moveaxis(array, axis, -1)
        last = array.shape[-1:] if keep else ()
    if array.shape == samples + last:
        return array
    own = array.shape[: array.ndim - (axis >= 0)][: len(samples)]
    array = array.reshape(own + (1,) * (len(samples) - len(own)) + last)
    return array if array.shape == samples + last else np.broadcast_to(array, samples + last)


def lined_up(
    kernel: Kernel,
    y_true: NDArray[Any],
    weight: NDArray[Any] | None,
    pred_shape: Shape,
    skipped: NDArray[np.bool_] | None = None,
) -> tuple[NDArray[Any], NDArray[Any] | None, Extended]:
    """The checked truth, the weights and the mean's denominator. The arrays may be views.

    Both have the samples' shape, and the truth then its classes or columns. A masked sample has
    weight 0, and so has one in `skipped`, which is over the samples' leading axes.
    """
    pred = stand_in(pred_shape)
    pairing = kernel.layout(y_true, pred, weight)
    samples = pairing.samples
    if skipped is not None:
        skipped = skipped.reshape(skipped.shape + (1,) * (len(samples) - skipped.ndim))
        mask = skipped if pairing.pred_axis < 0 else np.expand_dims(skipped, pairing.pred_axis)
        pred = np.ma.MaskedArray(pred, np.broadcast_to(mask, pred_shape))
    mass = kernel.checked_mass(y_true, pred, weight)

    for array, axis in ((y_true, pairing.truth_axis), (weight, pairing.weight_axis)):
        if hasattr(array, "mask"):
            mask = sample_mask(array, axis, len(samples))
            skipped = mask if skipped is None else skipped | mask
    if weight is not None:
        weight = _over_samples(weight, pairing.weight_axis, samples, keep=False)
    if skipped is not None:
        skipped = np.broadcast_to(skipped, samples)
        weight = np.asarray(~skipped) if weight is None else np.where(skipped, 0, weight)
    truth = _over_samples(y_true, pairing.truth_axis, samples, keep=not pairing.labelled)
    return truth, weight, mass


def frozen_copy(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only copy in native byte order. What `array` repeats is copied once."""
    if hasattr(array, "mask"):
        return np.ma.MaskedArray(frozen_copy(np.asarray(array)), frozen_copy(array.mask))
    if 0 in array.strides and array.size > 1:
        once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return np.broadcast_to(np.array(once), array.shape)
    copy = array.astype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    copy.setflags(write=False)
    return copy


def refuse_parameters_by_row(loss: "BaseLoss", samples: Shape) -> None:
    """For whatever cuts or picks rows, which would part them from such a parameter."""
    shape = loss.spec.parameter_shape
    if shape and len(shape) >= len(samples) and shape[0] != 1:
        raise ValueError(
            f"{type(loss).__name__} has an array parameter of shape {shape}, which varies along "
            f"the rows of samples of shape {samples}; data that varies by row belongs in the "
            "truth (see n_truths of fastloss.define) or in sample_weight"
        )


class Targets(NamedTuple):
    """Plain arrays whose first axis is the rows. Classes or truth columns are on the last."""

    loss: "BaseLoss"
    truth: NDArray[Any]
    weight: NDArray[Any] | None
    row_shape: Shape  # Of one row of the prediction.

    @property
    def outputs(self) -> int:
        return math.prod(self.row_shape)

    def take(self, rows: Any) -> "Targets":
        weight = None if self.weight is None else self.weight[rows]
        return Targets(self.loss, self.truth[rows], weight, self.row_shape)

    def counted(self) -> NDArray[np.bool_]:
        """The rows that are not skipped."""
        counted = np.ones(len(self.truth), bool)
        if self.weight is not None:
            counted &= self.weight.any(axis=tuple(range(1, self.weight.ndim)))
        if (ignore_index := getattr(self.loss, "ignore_index", None)) is not None:
            counted &= self.truth != np.asarray(ignore_index)
        return counted

    def mass(self) -> Extended:
        """The mean's denominator."""
        pred = stand_in((len(self.truth), *self.row_shape))
        return self.loss._kernel.checked_mass(self.truth, pred, self.weight)


def read_targets(
    loss: "BaseLoss",
    y_true: Any,
    sample_weight: Any,
    pred_shape: Shape,
    skipped: NDArray[np.bool_] | None = None,
    *,
    copy: bool = True,
) -> tuple[Targets, Extended]:
    """The checked targets of a prediction of this shape, and their mass. See `lined_up`.

    Every sample of a class loss becomes a row. With `copy`, the caller's arrays are let go.
    """
    spec = loss.spec
    check_names(spec, y_true, None, sample_weight)
    weight = None if sample_weight is None else as_array(sample_weight, "sample_weight")
    truth, weight, mass = lined_up(
        loss._kernel, as_array(y_true, "y_true"), weight, pred_shape, skipped
    )
    if spec.class_axis is None:
        row_shape = pred_shape[1:]
        refuse_parameters_by_row(loss, pred_shape[:-1] if len(spec.predictions) > 1 else pred_shape)
    else:
        row_shape, axes = (pred_shape[spec.class_axis],), len(pred_shape) - 1
        rows = math.prod(truth.shape[:axes])
        truth = truth.reshape(rows, *truth.shape[axes:])
        weight = None if weight is None else weight.reshape(rows)
    if copy:
        truth, weight = frozen_copy(truth), None if weight is None else frozen_copy(weight)
    return Targets(loss, truth, weight, row_shape), mass
