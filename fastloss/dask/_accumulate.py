"""Tree reductions of the accumulators of `fastloss.streaming`."""

from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from fastloss._core import tables
from fastloss._core.names import check_names
from fastloss._core.spec import Spec
from fastloss.dask._arguments import Arguments, Block
from fastloss.dask._chunks import as_lazy, in_task, merged, pieces, row_chunks, tree, with_names
from fastloss.streaming import Accumulator, LossMean


def accumulate(
    accumulator: Accumulator, y_true: Any, y_pred: Any = None, *more: Any, sample_weight: Any = None
) -> Delayed:
    """Lazily, a copy of the empty `accumulator` updated with all of these dask arrays.

    Each chunk is computed once, however many scores are then read from the result.

    >>> y = dask.array.from_array([1.0, 2.0, 3.0], chunks=2)
    >>> moments = accumulate(fastloss.streaming.RegressionMoments(), y, y + 1).compute()
    >>> moments.r2_score(), moments.mean_squared_error()
    (-0.5, 1.0)
    """
    if not isinstance(accumulator, Accumulator):
        raise TypeError(f"expected an accumulator from fastloss.streaming, got {accumulator!r}")
    if accumulator.n_samples:
        raise ValueError(f"{accumulator!r} is not empty; merge it with the result instead")
    arrays = (y_true, *more) if y_pred is None else (y_true, y_pred, *more)
    if isinstance(accumulator, LossMean):
        arguments = Arguments(accumulator.loss, arrays, sample_weight)
        return arguments.reduce(merged, arguments.map(_loss_mean))
    if len(arrays) != 2:
        raise TypeError(f"{type(accumulator).__name__} takes y_true and y_pred")

    check_names(Spec(), with_names(y_true), with_names(y_pred))
    named = {"y_pred": y_pred, "y_true": y_true, "sample_weight": sample_weight}
    columns = row_chunks(
        {
            name: None if data is None else as_lazy(data, name, _as_values)
            for name, data in named.items()
        }
    )
    count = columns[0].numblocks[0]
    rows = zip(*(pieces(column, count) for column in columns), strict=True)
    empty, update = accumulator.copy(), dask.delayed(_updated, pure=True)
    return tree(merged, [update(empty, number, *row) for number, row in enumerate(rows)])


def _as_values(data: Any, name: str) -> Any:
    """Numbers where a table holds them, and otherwise labels of any kind."""
    library = tables.library_of(type(data))
    numbers = tables.to_numpy(data, library) if library in ("pandas", "polars") else None
    return np.asanyarray(data) if numbers is None else numbers


def _loss_mean(loss: Any, block: Block) -> LossMean:
    return LossMean(loss).update(*block.arrays, sample_weight=block.sample_weight)


def _updated(empty: Any, number: int, y_pred: Any, y_true: Any, weight: Any) -> Any:
    with in_task(number):
        return empty.copy().update(y_true, y_pred, sample_weight=weight)
