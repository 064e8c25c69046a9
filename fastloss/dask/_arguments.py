"""A loss's arguments, paired as the loss pairs them and cut into the same chunks."""

import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastloss._core import errors, inputs
from fastloss._losses.base import BaseLoss
from fastloss.dask._chunks import added, as_sized, chunked, common_chunks, in_task, merged, tree
from fastloss.streaming import LossMean

Shape = tuple[int, ...]
Block = dict[str, Any]  # One chunk of each argument, by name, as the loss takes it.

OBJECTS = np.empty(0, object)


def _is_column_pair(a: Shape, b: Shape) -> bool:
    return min(len(a), len(b)) == 1 and (a == (*b, 1) or b == (*a, 1))


def _is_masked(array: Any) -> bool:
    return isinstance(getattr(array, "_meta", array), np.ma.MaskedArray)


def with_shape(array: Any, shape: Shape) -> Any:
    """Add or drop axes of length 1. Indexing does it without touching the chunks."""
    if array.shape == shape:
        return array
    array = array[tuple(0 if length == 1 else slice(None) for length in array.shape)]
    return array[tuple(None if length == 1 else slice(None) for length in shape)]


class Arguments:
    """Every array has all the axes of `shape`, with length 1 where it repeats or has no classes."""

    def __init__(self, loss: BaseLoss, arrays: tuple, weight: Any, directions: tuple = ()) -> None:
        self.loss, kernel = loss, loss._kernel
        self.names = ("y_true",) * kernel.takes_truth + kernel.pred_names
        if len(arrays) != len(self.names):
            raise TypeError(f"{type(loss).__name__} takes the arrays {', '.join(self.names)}")
        named = dict(zip(self.names, arrays, strict=True))
        named |= {
            f"v for {name}": v for name, v in zip(kernel.pred_names, directions, strict=False)
        }
        if weight is not None:
            named["sample_weight"] = weight
        self.given = {name: as_sized(data, name, inputs.as_array) for name, data in named.items()}
        for name in kernel.pred_names if directions else ():
            v = self.given[f"v for {name}"]
            if v.ndim and not self.given[name].ndim:
                raise errors.shapes_differ("v", v.shape, name, ())

        # The prediction leads, so that the gradient has its chunks.
        order = sorted(self.given, key=lambda name: name not in kernel.pred_names)
        leaders = kernel.pred_names if kernel.per_class else [n for n in order if n in self.names]
        self.leader = next((name for name in leaders if self.given[name].ndim), leaders[0])
        self.shape: Shape = self.given[self.leader].shape
        self.class_axis = self._find_class_axis() if kernel.per_class else None
        self.samples = tuple(n for axis, n in enumerate(self.shape) if axis != self.class_axis)
        self.per_sample = {name for name in self.given if self._is_per_sample(name)}

        shaped = {name: with_shape(self.given[name], self._shape_for(name)) for name in order}
        whole = self.class_axis if kernel.by_column is None else len(self.shape) - 1
        self.chunks = common_chunks(self.shape, list(shaped.values()), whole)
        self.arrays = {name: self._spread(name, array) for name, array in shaped.items()}

    def _find_class_axis(self) -> int:
        axis = self.loss._kernel.axis
        if not -len(self.shape) <= axis < len(self.shape):
            raise errors.no_class_axis(self.leader, self.shape, axis)
        return axis % len(self.shape)

    def _is_per_sample(self, name: str) -> bool:
        labels = name == "y_true" and self.given[name].shape != self.shape
        return self.class_axis is not None and (labels or name == "sample_weight")

    def _with_class_axis(self, samples: Shape) -> Shape:
        axis = self.class_axis
        return samples if axis is None else (*samples[:axis], 1, *samples[axis:])

    def _shape_for(self, name: str) -> Shape:
        shape, samples = self.given[name].shape, self.samples
        if not shape:
            return (1,) * len(self.shape)
        if name == "sample_weight":
            return self._weight_shape(shape)
        if name in self.per_sample:
            kept = self._with_class_axis(samples)
            if shape not in (samples, kept) and not _is_column_pair(shape, samples):
                raise errors.bad_class_truth(shape, self.shape, samples)
            return kept
        if shape != self.shape and not (
            self.class_axis is None and _is_column_pair(shape, self.shape)
        ):
            raise errors.shapes_differ(name, shape, self.leader, self.shape)
        return self.shape

    def _weight_shape(self, shape: Shape) -> Shape:
        def repeats_to(full: Shape) -> bool:
            pairs = zip(shape, full, strict=True)
            return len(shape) == len(full) and all(n in (1, length) for n, length in pairs)

        samples = self.samples
        if shape == samples[: len(shape)] or repeats_to(samples):
            return self._with_class_axis(shape + (1,) * (len(samples) - len(shape)))
        if repeats_to(self._with_class_axis(samples)):
            return shape
        if len(samples) == 1 and shape == (*samples, 1):
            return self._with_class_axis(samples)
        raise errors.bad_weight_shape(shape, samples)

    def _spread(self, name: str, array: Any) -> da.Array:
        array = chunked(array, self.chunks)
        if name == "sample_weight" or self.given[name].ndim:
            return array
        return self._filled(name, array)

    def _filled(self, name: str, scalar: Any) -> da.Array:
        """A scalar in every place of the argument `name`, in no memory."""
        chunks = [
            (1,) if axis == self.class_axis and name in self.per_sample else lengths
            for axis, lengths in enumerate(self.chunks)
        ]
        return da.broadcast_to(scalar, tuple(map(sum, chunks)), tuple(chunks))

    def map(
        self,
        function: Callable[..., Any],
        *more: Any,
        arrays: dict[str, da.Array] | None = None,
    ) -> da.Array:
        """One object for each chunk: `function(loss, block, *more)`."""
        arrays = arrays or self.arrays
        layout = tuple(
            (name, self.class_axis if name in self.per_sample else None) for name in arrays
        )
        return da.map_blocks(
            _run,
            *arrays.values(),
            *more,
            task=(function, self.loss, layout),
            meta=OBJECTS.reshape((0,) * len(self.shape)) if self.shape else np.empty((), object),
            chunks=self.chunks,
        )

    def reduce(self, combine: Callable[..., Any], objects: da.Array) -> Delayed:
        return tree(combine, list(objects.to_delayed(optimize_graph=False).flat))

    def loss_mean(self) -> Delayed:
        return self.reduce(merged, self.map(_loss_mean))

    def check_not_empty(self) -> None:
        if not math.prod(self.samples):
            raise ValueError(f"the mean of no samples is undefined: shape {self.shape}")

    def mass(self) -> Any:
        """The mean's denominator, from no more of the arguments than it depends on.

        Whatever is read for it must be kept until the gradient reads it again.
        """
        needed = {name for name, a in self.arrays.items() if _is_masked(a)} | {"sample_weight"}
        options = vars(self.loss)
        if options.get("class_weight") is not None or options.get("ignore_index") is not None:
            needed.add("y_true")
        if not needed & self.arrays.keys():
            return math.prod(self.samples)
        arrays = {
            # 1 is a valid target, probability and logit, and 0 a valid class.
            name: array if name in needed else self._filled(name, int(name not in self.per_sample))
            for name, array in self.arrays.items()
        }
        return self.reduce(added, self.map(_mass, arrays=arrays))

    def declared_masks(self) -> frozenset[str]:
        return frozenset(name for name, array in self.arrays.items() if _is_masked(array))


def _run(*blocks: Any, task: tuple, block_id: Shape | None = None) -> Any:
    function, loss, layout = task
    block = {
        name: array if axis is None else array.squeeze(axis)
        for (name, axis), array in zip(layout, blocks, strict=False)
    }
    with in_task(block_id):
        return function(loss, block, *blocks[len(layout) :])


def positional(loss: BaseLoss, block: Block) -> list[Any]:
    kernel = loss._kernel
    return [block[name] for name in ("y_true",) * kernel.takes_truth + kernel.pred_names]


def _loss_mean(loss: BaseLoss, block: Block) -> LossMean:
    return LossMean(loss).update(*positional(loss, block), sample_weight=block.get("sample_weight"))


def _mass(loss: BaseLoss, block: Block) -> np.longdouble:
    kernel = loss._kernel
    preds = [block[name] for name in kernel.pred_names]
    pred = preds if kernel.paired else preds[0]
    return kernel.checked_mass(block.get("y_true"), pred, block.get("sample_weight"))
