"""Arguments cut into chunks that line up, and the tasks that run on them."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastloss._core.inputs import as_array
from fastloss._core.tables import library_of
from fastloss._kernels.runtime import pool

Chunks = tuple[tuple[int, ...], ...]

_FAN_IN = 8


def _is_lazy_table(data: Any) -> bool:
    return library_of(type(getattr(data, "_meta", None))) == "pandas"


def with_names(data: Any) -> Any:
    """What has the column names of `data`, with nothing computed."""
    if not dask.is_dask_collection(data) or library_of(type(data)) == "xarray":
        return data
    return getattr(data, "_meta", None)


def as_lazy(data: Any, name: str, convert: Callable[[Any, str], Any]) -> Any:
    """A dask array, perhaps of unknown shape, or else what `convert` makes of data in memory.

    `convert` also gets each chunk that is a table, or that holds objects.
    """
    if not dask.is_dask_collection(data):
        return convert(data, name)
    if library_of(type(data)) == "xarray" and hasattr(data, "dtype"):
        data = data.data
    if _is_lazy_table(data):
        empty = data._meta.iloc[:0]
        unknown = (math.nan, *empty.shape[1:])
        meta = convert(empty, name)
        parts = [
            da.from_delayed(dask.delayed(convert, pure=True)(part, name), unknown, meta=meta)
            # Optimised alone, each column would redo a shuffle and get its own order of rows.
            for part in data.to_delayed(optimize_graph=False)
        ]
        return da.concatenate(parts)
    if not isinstance(data, da.Array):
        raise TypeError(
            f"{name} must be a dask array, DataFrame or Series, got {type(data).__name__}"
        )
    if data.dtype == object:
        return data.map_blocks(convert, name, meta=convert(data._meta, name))
    return data


def _with_lengths(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if math.isnan(sum(array.shape)) else array


def as_sized(data: Any, name: str, convert: Callable[[Any, str], Any]) -> Any:
    """`as_lazy`, with a known shape. Chunks of unknown length are computed to learn it."""
    return _with_lengths(as_lazy(data, name, convert))


def pairable(arrays: dict[str, Any], *, by_rows: bool = True) -> dict[str, Any]:
    """The arrays with known shapes, unless their chunks of rows can be paired unseen.

    They can if all that have rows are in equally many chunks, of unknown length.
    """
    with_rows = [array for array in arrays.values() if array.ndim and array.shape[0] != 1]
    if (
        by_rows
        and all(math.isnan(array.shape[0]) for array in with_rows)
        and not any(math.isnan(sum(array.shape[1:])) for array in arrays.values())
        and len({array.numblocks[0] for array in with_rows}) == 1
    ):
        return arrays
    return {name: _with_lengths(array) for name, array in arrays.items()}


def check_same_rows(lengths: dict[str, int]) -> None:
    """For chunks that were paired unseen."""
    if len(set(lengths.values())) > 1:
        raise ValueError(
            f"the arrays' chunks have different numbers of rows, {lengths}; if only the chunks "
            "differ, call compute_chunk_sizes() on the arrays first"
        )


def same_length(a: float, b: float) -> bool:
    return a == b or (math.isnan(a) and math.isnan(b))


def common_chunks(
    shape: tuple[int, ...], arrays: Sequence[Any], whole: Container[int] = ()
) -> Chunks:
    """Along each axis, those of the first dask array that spans it; one for a `whole` axis."""
    lazy = [array for array in arrays if isinstance(array, da.Array)]
    return tuple(
        next(
            (a.chunks[axis] for a in lazy if axis not in whole and same_length(a.shape[axis], n)),
            (n,),
        )
        for axis, n in enumerate(shape)
    )


def chunked(array: Any, chunks: Chunks) -> da.Array:
    """`array` with these chunks along every axis on which it has their length."""
    own = {
        axis: lengths if sum(lengths) == n else (n,)
        for axis, (lengths, n) in enumerate(zip(chunks, array.shape, strict=True))
        if not math.isnan(n)
    }
    if not isinstance(array, da.Array):
        return da.from_array(array, tuple(own.values()))
    return array if all(array.chunks[axis] == own[axis] for axis in own) else array.rechunk(own)


def row_chunks(arrays: dict[str, Any]) -> list[Any]:
    """The named arrays in whole rows, cut as the first dask array among them is."""
    given = pairable({name: array for name, array in arrays.items() if array is not None})
    first_name, first = next(iter(given.items()))
    for name, array in given.items():
        if not array.ndim or not same_length(array.shape[0], first.shape[0]):
            raise ValueError(
                f"{name} must have a row for each sample, but it has shape {array.shape} and "
                f"{first_name} has shape {first.shape}"
            )
    (rows,) = common_chunks(first.shape[:1], list(given.values()))
    cut = {name: chunked(a, (rows, *[(n,) for n in a.shape[1:]])) for name, a in given.items()}
    return [cut.get(name) for name in arrays]


def pieces(array: da.Array | None, count: int) -> list[Any]:
    # Optimised one by one, arrays that share a source would each compute it.
    return [None] * count if array is None else list(array.to_delayed(optimize_graph=False).flat)


def gathered(data: Any, name: str) -> Any:
    """All of a lazy array as one `Delayed`. `dask.delayed` would give each its own sources."""
    if not dask.is_dask_collection(data) or isinstance(data, Delayed):
        return data
    array = as_lazy(data, name, as_array)
    axes, meta = tuple(range(array.ndim)), np.empty((), object)
    return pieces(da.blockwise(np.asanyarray, (), array, axes, concatenate=True, meta=meta), 1)[0]


@contextmanager
def in_task(chunk: object) -> Iterator[None]:
    """dask keeps the cores busy, and the places that an error names are within one chunk."""
    was_serial = pool.set_serial(True)
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in chunk {chunk}: {error}") from error
    finally:
        pool.set_serial(was_serial)


def tree(combine: Callable[..., Any], parts: Sequence[Any]) -> Delayed:
    """`combine` over a few neighbours at a time: the result does not depend on who ran what."""
    while len(parts) > 1:
        groups = (parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(combine, pure=True)(*group) for group in groups]
    return parts[0]


def merged(first: Any, *others: Any) -> Any:
    total = first.copy()  # A task's inputs may be needed again.
    for other in others:
        total.merge(other)
    return total


def added(first: Any, *others: Any) -> Any:
    with np.errstate(all="ignore"):
        return sum(others, first)
