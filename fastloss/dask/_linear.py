"""A linear model's objective over row chunks that stay where they are."""

import copy
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastloss._core.inputs import as_array
from fastloss._linear.matrix import Rows, as_matrix
from fastloss._linear.objective import Objective
from fastloss._linear.samples import Samples, Totals, Vector, check_loss
from fastloss._linear.targets import count_classes, unit_scale
from fastloss._losses.base import Loss
from fastloss.dask._chunks import added, as_sized, chunked, in_task, pieces, row_chunks, tree


class LinearObjective(Objective):
    """`fastloss.LinearObjective` for a dask array X, with dense or SciPy sparse chunks.

    Making one persists X, y and the weights in chunks of whole rows, validates them, and counts
    the classes over all chunks. Each call then sends a vector to the chunks and gets one back, and
    returns its result at once, so that any optimiser can drive it.

    >>> X = dask.array.from_array([[0.0], [1.0]], chunks=1)
    >>> objective = LinearObjective(fastloss.MSE(), X, [1.0, 3.0])
    >>> objective(objective.x0)
    (np.float64(5.0), array([-3., -4.]))
    """

    def __init__(
        self,
        loss: Loss,
        X: da.Array,
        y: Any,
        *,
        sample_weight: Any = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        n_classes: int | None = None,
    ) -> None:
        check_loss(loss)
        if not isinstance(X, da.Array) or X.ndim != 2:
            raise TypeError(f"X must be a dask array with two axes, got {X!r:.200}")
        named = {"X": X, "y": y, "sample_weight": sample_weight}
        arrays = {n: None if a is None else as_sized(a, n, as_array) for n, a in named.items()}
        shared = None  # A weight that is the same for all rows goes to every chunk as it is.
        if (weight := arrays["sample_weight"]) is not None and weight.shape[:1] in ((), (1,)):
            (shared,), arrays["sample_weight"] = dask.compute(weight), None
        X, y, weight = dask.persist(*row_chunks(arrays))
        count, self._edges = X.numblocks[0], np.cumsum((0, *X.chunks[0]))
        self._matrices = pieces(X, count)
        weights = [shared] * count if weight is None else pieces(weight, count)
        chunks = list(zip(self._matrices, pieces(y, count), weights, strict=True))
        if n_classes is None and loss._kernel.per_class:
            counts = [dask.delayed(_classes)(loss, *arrays) for arrays in chunks]
            n_classes = tree(_largest, counts).compute()
        self._chunks = dask.persist(
            *(
                dask.delayed(_Chunk)(number, loss, *arrays, n_classes)
                for number, arrays in enumerate(chunks)
            )
        )
        mass = tree(added, [chunk.mass for chunk in self._chunks])
        mass, output_shape = dask.compute(mass, self._chunks[0].output_shape)
        self._scale = unit_scale(mass)
        super().__init__(loss, X.shape, output_shape, l2, fit_intercept)

    def _totals(
        self, w: Vector, v: Vector | None, derivative: bool, rows: Rows | None, narrow: bool
    ) -> Totals:
        options = {"derivative": derivative, "narrow": narrow, "scale": self._scale}
        parts = []
        for number, pair in enumerate(zip(self._chunks, self._matrices, strict=True)):
            first, end = self._edges[number : number + 2]
            own = None if rows is None else rows[(first <= rows) & (rows < end)] - first
            if end > first and (own is None or len(own)):
                parts.append(dask.delayed(_chunk_totals)(*pair, w, v, rows=own, **options))
        return tree(_added_totals, parts).compute(optimize_graph=False)

    def predict(self, w: Any, X: Any) -> Any:
        """The raw scores `X @ coef.T + intercept`: lazy for a dask array, and otherwise at once."""
        if not isinstance(X, da.Array):
            return super().predict(w, X)
        X = as_sized(X, "X", as_array)
        shape = (self.n_samples, self.n_features)
        layout = Objective(self.loss, shape, self._output_shape, self.l2, self.fit_intercept)
        meta = layout.predict(w, np.empty((0, *X.shape[1:]), X.dtype))
        return chunked(X, (X.chunks[0], X.shape[1:])).map_blocks(
            _scores,
            model=(layout, np.array(w)),
            chunks=(X.chunks[0], *[(n,) for n in self._output_shape]),
            drop_axis=None if self._output_shape else 1,
            meta=meta,
        )


class _Chunk:
    """A chunk's validated targets. Holding its rows of X too would make dask count them twice."""

    def __init__(self, number: int, loss: Loss, X: Any, *targets: Any) -> None:
        self.number = number
        with in_task(number):
            self.samples = Samples(loss, X, *targets)
        self.mass, self.output_shape = self.samples.mass, self.samples.output_shape
        del self.samples.matrix

    def totals(self, X: Any, w: Vector, v: Vector | None, **options: Any) -> Totals:
        with in_task(self.number):
            samples = copy.copy(self.samples)
            samples.matrix = as_matrix(X, is_checked=True)[0]
            return samples.totals(w, v, **options)


def _chunk_totals(chunk: _Chunk, *arguments: Any, **options: Any) -> Totals:
    return chunk.totals(*arguments, **options)


def _added_totals(*parts: Totals) -> Totals:
    losses, masses, vectors = zip(*parts, strict=True)
    return Totals(added(*losses), added(*masses), None if vectors[0] is None else added(*vectors))


def _classes(loss: Loss, X: Any, y: Any, weight: Any) -> int:
    return count_classes(loss, y, weight, X.mask.any(axis=1) if np.ma.is_masked(X) else None)


def _largest(*counts: int) -> int:
    return max(counts)


def _scores(X: Any, model: tuple[Objective, Vector], block_id: Any = None) -> Any:
    with in_task(block_id[0]):
        return model[0].predict(model[1], X)
