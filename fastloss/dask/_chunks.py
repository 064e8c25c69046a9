"""Arguments cut into chunks that line up, and the tasks that run on them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastloss._kernels.runtime import pool

Chunks = tuple[tuple[int, ...], ...]

_FAN_IN = 8


def as_sized(data: Any, name: str, convert: Callable[[Any, str], Any]) -> Any:
    """A dask array of known shape, or else what `convert` makes of data that is in memory."""
    if not dask.is_dask_collection(data):
        return convert(data, name)
    if not isinstance(data, da.Array):
        raise TypeError(
            f"{name} must be a dask array, got {type(data).__name__}; "
            "for a DataFrame or a Series, use .to_dask_array(lengths=True)"
        )
    if np.isnan(data.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes()")
    return data


def common_chunks(
    shape: tuple[int, ...], arrays: Sequence[Any], whole: int | None = None
) -> Chunks:
    """Along each axis, those of the first dask array that spans it; one for the `whole` axis."""
    lazy = [array for array in arrays if isinstance(array, da.Array)]
    return tuple(
        next(
            (a.chunks[axis] for a in lazy if axis != whole and a.shape[axis] == length),
            (length,),
        )
        for axis, length in enumerate(shape)
    )


def chunked(array: Any, chunks: Chunks) -> da.Array:
    """`array` with these chunks along every axis on which it has their length."""
    own = tuple(c if sum(c) == n else (n,) for c, n in zip(chunks, array.shape, strict=True))
    return array.rechunk(own) if isinstance(array, da.Array) else da.from_array(array, own)


def row_chunks(arrays: dict[str, Any]) -> list[Any]:
    """The named arrays in whole rows, cut as the first dask array among them is."""
    given = {name: array for name, array in arrays.items() if array is not None}
    first_name, first = next(iter(given.items()))
    for name, array in given.items():
        if not array.ndim or array.shape[0] != first.shape[0]:
            raise ValueError(
                f"{name} must have a row for each sample, but it has shape {array.shape} and "
                f"{first_name} has shape {first.shape}"
            )
    (rows,) = common_chunks(first.shape[:1], list(given.values()))
    return [
        None if array is None else chunked(array, (rows, *[(n,) for n in array.shape[1:]]))
        for array in arrays.values()
    ]


def pieces(array: da.Array | None, count: int) -> list[Any]:
    # Optimised one by one, arrays that share a source would each compute it.
    return [None] * count if array is None else list(array.to_delayed(optimize_graph=False).flat)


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
