"""A loss's arguments, paired as the loss pairs them and cut into the same chunks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastloss import MSE
from fastloss._core import errors, inputs
from fastloss._core.errors import Shape
from fastloss._core.spec import Pairing, Spec
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss.dask import _chunks
from fastloss.dask._chunks import added, in_task, same_length, tree

_UNKNOWN = 1_000_003  # Stands for an unknown number of rows while the shapes are checked.
_ELEMENTWISE = MSE()


class Block(NamedTuple):
    """One chunk of each argument, as the loss takes it."""

    y_true: Any
    y_pred: Any
    sample_weight: Any
    v: Any
    upstream: Any
    masked: frozenset[str]  # The arguments whose masks skip a sample here.

    @property
    def arrays(self) -> tuple[Any, ...]:
        return (self.y_pred,) if self.y_true is None else (self.y_true, self.y_pred)


def array_names(spec: Spec, count: int) -> tuple[str, ...]:
    """Those of a call with `count` arrays. Several columns may come in one array, or apart."""
    truth = ("y_true",) if spec.truths else ()
    if len(spec.predictions) > 1 and count == len(truth) + len(spec.predictions):
        return (*truth, *spec.predictions)
    return (*truth, "y_pred") if truth else spec.predictions


def with_shape(array: Any, shape: Shape) -> Any:
    """Add or drop axes of length 1. Indexing does it without touching the chunks."""
    if array.ndim == len(shape) and all(map(same_length, array.shape, shape)):
        return array
    array = array[tuple(0 if length == 1 else slice(None) for length in array.shape)]
    return array[tuple(None if length == 1 else slice(None) for length in shape)]


def _known(array: Any) -> Shape:
    return tuple(_UNKNOWN if math.isnan(length) else length for length in array.shape)


def _is_masked(array: Any) -> bool:
    return isinstance(getattr(array, "_meta", array), np.ma.MaskedArray)


class Arguments:
    """Each of `arrays` has every sample axis, and `axis` for classes or columns if there are any.

    It has length 1 along those where it repeats or has nothing.
    """

    def __init__(
        self, loss: BaseLoss, arrays: tuple, weight: Any, v: Any = None, upstream: Any = None
    ) -> None:
        self.loss, spec = loss, protocol.checked_spec(loss)
        names = array_names(spec, len(arrays))
        if len(arrays) != len(names):
            raise TypeError(f"{type(loss).__name__} takes the arrays {', '.join(names)}")
        self.predictions = names[bool(spec.truths) :]
        named = dict(zip(names, arrays, strict=True))
        for name in self.predictions:
            labelled = (named.get("y_true"), named[name], weight, v, upstream)
            inputs.check_names(spec, *map(_chunks.with_names, labelled))
        if v is not None:
            parts = inputs.as_pair(v, "v") if len(self.predictions) > 1 else (v,)
            named |= {f"v for {n}": part for n, part in zip(self.predictions, parts, strict=True)}
        optional = {"sample_weight": weight, "upstream": upstream}
        named |= {name: data for name, data in optional.items() if data is not None}
        # The prediction comes first, so that the gradient has its chunks.
        order = sorted(named, key=lambda name: name not in self.predictions)
        given = {name: _chunks.as_lazy(named[name], name, inputs.as_array) for name in order}
        first_axis_is_classes = spec.class_axis in (0, -given[order[0]].ndim)
        self.given = _chunks.pairable(given, by_rows=not first_axis_is_classes)
        try:
            pairing, own_axes = self._pair()
        except ValueError as error:
            raise ValueError(str(error).replace(str(_UNKNOWN), "nan")) from None

        has_unknown = any(math.isnan(sum(array.shape)) for array in self.given.values())
        self.samples: Any = (math.nan, *pairing.samples[1:]) if has_unknown else pairing.samples
        self.axis: int | None = None
        if spec.per_class:
            self.axis = pairing.pred_axis
        elif max(own_axes.values()) >= 0:
            self.axis = len(self.samples)
        # The number of classes or columns that the loss takes in each array, or 0.
        self.widths = {n: 0 if a < 0 else self.given[n].shape[a] for n, a in own_axes.items()}
        if pairing.labelled:
            self.widths["y_true"] = 0
        for name in self.widths.keys() & {"sample_weight", "upstream"}:
            self.widths[name] = 0
        for name in self.predictions if v is not None else ():
            self.widths[f"v for {name}"] = self.widths[name]

        shaped = {name: self._with_all_axes(name, own_axes[name]) for name in order}
        self.chunks = self._common_chunks(list(shaped.values()))
        self.arrays = {name: _chunks.chunked(array, self.chunks) for name, array in shaped.items()}

    def _pair(self) -> tuple[Pairing, dict[str, int]]:
        """The loss's own verdict on the shapes, and each array's axis that is no sample axis."""
        shapes = {name: _known(array) for name, array in self.given.items()}
        loss, leader = self.loss, self.predictions[0]
        if len(self.predictions) > 1:  # Columns that come apart pair as a truth does.
            loss = _ELEMENTWISE
            leader = next((name for name in self.predictions if shapes[name]), leader)
        truth, pred = shapes.get("y_true"), shapes[leader]
        pairing = protocol.layout(loss, truth, pred, shapes.get("sample_weight"))
        axes = {"y_true": pairing.truth_axis, "sample_weight": pairing.weight_axis}
        if "upstream" in shapes:
            try:
                axes["upstream"] = protocol.layout(
                    loss, truth, pred, shapes["upstream"]
                ).weight_axis
            except ValueError as error:
                raise errors.renamed(error, sample_weight="upstream") from None
        for name in self.predictions:
            _check_pair(name, shapes[name], leader, pred)
            axes[name] = pairing.pred_axis
            if (v := shapes.get(f"v for {name}")) is not None:
                if v != shapes[name] and v and (pairing.pred_axis >= 0 or not shapes[name]):
                    raise errors.shapes_differ("v", v, name, shapes[name])
                _check_pair("v", v, name, shapes[name])
                axes[f"v for {name}"] = pairing.pred_axis if v else -1
        return pairing, {name: axes[name] for name in shapes}

    def _with_all_axes(self, name: str, own_axis: int) -> Any:
        array, count = self.given[name], len(self.samples)
        lengths = [n for axis, n in enumerate(array.shape) if axis != own_axis][:count]
        lengths += [1] * (count - len(lengths))
        if self.axis is not None:
            lengths.insert(self.axis, array.shape[own_axis] if own_axis >= 0 else 1)
        return with_shape(array, tuple(lengths))

    def _common_chunks(self, arrays: list[Any]) -> _chunks.Chunks:
        """Classes and columns stay in one piece, and so do the axes of an array parameter."""
        shape, parameter = list(self.samples), self.loss.spec.parameter_shape
        whole = {len(shape) - len(parameter) + axis for axis, n in enumerate(parameter) if n != 1}
        if 0 in whole and len(_chunks.common_chunks(self.samples[:1], arrays)[0]) > 1:
            protocol.refuse_parameters_by_row(self.loss, self.samples)
        if self.axis is not None:
            shape.insert(self.axis, 1)
            whole = {self.axis, *(axis + (axis >= self.axis) for axis in whole)}
        return _chunks.common_chunks(tuple(shape), arrays, whole)

    def map(self, function: Callable[..., Any], *more: Any, only: Any = None) -> da.Array:
        """One object for each chunk: `function(loss, block, *more)`.

        A truth or a prediction that is not among the names in `only` gets a stand-in.
        """
        arrays = {name: a for name, a in self.arrays.items() if only is None or name in only}
        unseen = tuple(name for name, a in arrays.items() if math.isnan(sum(a.shape)))
        plan = _Plan(
            self.loss, self.chunks, self.axis, self.widths, self.predictions, tuple(arrays), unseen
        )
        counts = tuple(map(len, self.chunks))
        spanned = any(array.numblocks == counts for array in arrays.values())
        # The grid holds no data. It makes a task for every chunk, where the arrays would not.
        grid = [] if spanned else [da.empty(counts, chunks=1, dtype=bool)]
        return da.map_blocks(
            _run,
            *arrays.values(),
            *more,
            *grid,
            task=(function, plan, len(more)),
            meta=np.empty((0,) * len(self.chunks), object),
            chunks=self.chunks,
        )

    def reduce(self, combine: Callable[..., Any], objects: da.Array) -> Delayed:
        return tree(combine, list(objects.to_delayed(optimize_graph=False).flat))

    def totals(self) -> Delayed:
        """The mean's numerator and denominator, and the number of samples."""
        return self.reduce(added, self.map(_totals))

    def mass(self) -> Any:
        """As `totals`, but only the denominator is true, and whether there are any samples.

        It reads no more of the arguments than that needs, as whatever it reads must be kept
        until the gradient reads it again.
        """
        needed = (self.declared_masks() | {"sample_weight"}) & self.arrays.keys()
        if protocol.mass_depends_on_truth(self.loss):
            needed.add("y_true")
        unseen = [name for name, a in self.arrays.items() if math.isnan(sum(a.shape))]
        if unseen and not needed & set(unseen):
            needed.add("y_true" if "y_true" in unseen else unseen[0])
        if not needed:
            return 0, math.prod(self.samples), math.prod(self.samples)
        return self.reduce(added, self.map(_mass, only=needed))

    def declared_masks(self) -> set[str]:
        """The arguments whose masks the mean's denominator sees."""
        own = ("y_true", "sample_weight", *self.predictions)
        return {name for name, array in self.arrays.items() if name in own and _is_masked(array)}


def _check_pair(name: str, shape: Shape, other_name: str, other: Shape) -> None:
    try:
        protocol.layout(_ELEMENTWISE, shape, other, None)
    except ValueError:
        raise errors.shapes_differ(name, shape, other_name, other) from None


class _Plan(NamedTuple):
    """What a task needs to make a `Block` of its chunks. See `Arguments`."""

    loss: BaseLoss
    chunks: _chunks.Chunks
    axis: int | None
    widths: dict[str, int]
    predictions: tuple[str, ...]
    read: tuple[str, ...]
    unseen: tuple[str, ...]  # Those with chunks of unknown length.

    def block(self, place: Shape, chunks: dict[str, Any]) -> Block:
        shape = [lengths[number] for lengths, number in zip(self.chunks, place, strict=True)]
        if self.unseen:
            _chunks.check_same_rows({name: len(chunks[name]) for name in self.unseen})
            shape[0] = len(chunks[self.unseen[0]])

        # A number that is valid in every argument. A proportion may be neither 0 nor 1.
        spec = self.loss.spec
        valid = 0 if spec.per_class else 1 if spec.truth_domain == "sign" else 0.5
        stand_in = np.full((1,) * len(shape), valid)

        def taken(name: str, *, repeated: bool = True) -> Any:
            if name not in self.widths or (name not in chunks and not repeated):
                return None
            array = chunks.get(name, stand_in)
            full = list(shape)
            if self.axis is not None:
                full[self.axis] = self.widths[name] or 1
            array = _repeated(array, tuple(full)) if repeated else np.asanyarray(array)
            return array if self.axis is None or self.widths[name] else array.squeeze(self.axis)

        def joined(prefix: str) -> Any:
            columns = [taken(prefix + name) for name in self.predictions]
            if len(columns) == 1:
                return columns[0]
            dtype = np.result_type(*map(inputs.float_type, columns))
            stack = np.ma.stack if any(map(_is_masked, columns)) else np.stack
            return np.moveaxis(stack([c.astype(dtype, copy=False) for c in columns]), 0, -1)

        upstream = taken("upstream", repeated=False)
        if upstream is not None:
            upstream = upstream.reshape(()) if upstream.size == 1 else taken("upstream")
        own = ("y_true", "sample_weight", *self.predictions)
        has_v = f"v for {self.predictions[0]}" in chunks
        return Block(
            taken("y_true"),
            joined(""),
            taken("sample_weight", repeated=False),
            joined("v for ") if has_v else None,
            upstream,
            frozenset(name for name in own if np.ma.is_masked(chunks.get(name))),
        )


def _repeated(array: Any, shape: Shape) -> Any:
    if array.shape == shape:
        return np.asanyarray(array)
    values = np.broadcast_to(array, shape)
    if not np.ma.is_masked(array):
        return values
    return np.ma.MaskedArray(values, np.broadcast_to(array.mask, shape))


def _run(*chunks: Any, task: tuple, block_id: Any = None) -> Any:
    function, plan, count = task
    with in_task(block_id):
        block = plan.block(block_id, dict(zip(plan.read, chunks, strict=False)))
        return function(plan.loss, block, *chunks[len(plan.read) :][:count])


def _totals(loss: BaseLoss, block: Block) -> Any:
    totals = protocol.totals(loss, block.y_true, block.y_pred, block.sample_weight)
    return np.array(totals, object)


def _mass(loss: BaseLoss, block: Block) -> Any:
    mass = protocol.checked_mass(loss, block.y_true, block.y_pred, block.sample_weight)
    return np.array([0, mass, block.y_pred.size], object)
