"""Tree reductions of the accumulators of `fastloss.streaming`."""

from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from fastloss.dask._arguments import Arguments
from fastloss.dask._chunks import as_sized, in_task, merged, pieces, row_chunks, tree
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
        return Arguments(accumulator.loss, arrays, sample_weight).loss_mean()
    if len(arrays) != 2:
        raise TypeError(f"{type(accumulator).__name__} takes y_true and y_pred")

    named = {"y_pred": y_pred, "y_true": y_true, "sample_weight": sample_weight}
    columns = row_chunks(
        {
            name: None if data is None else as_sized(data, name, lambda a, _: np.asanyarray(a))
            for name, data in named.items()
        }
    )
    count = columns[0].numblocks[0]
    rows = zip(*(pieces(column, count) for column in columns), strict=True)
    empty, update = accumulator.copy(), dask.delayed(_updated, pure=True)
    return tree(merged, [update(empty, number, *row) for number, row in enumerate(rows)])


def _updated(empty: Any, number: int, y_pred: Any, y_true: Any, weight: Any) -> Any:
    with in_task(number):
        return empty.copy().update(y_true, y_pred, sample_weight=weight)
