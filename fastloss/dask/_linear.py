"""A linear model's objective over row chunks that stay where they are."""

import copy
import itertools
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastloss._core.inputs import as_array, check_columns, check_names, column_names
from fastloss._linear.arguments import check_loss, read_samples
from fastloss._linear.matrix import Csr, Rows, Vector, as_matrix
from fastloss._linear.objective import Objective
from fastloss._linear.samples import Samples, Totals, unit_scale
from fastloss._losses import protocol
from fastloss._losses.base import Loss
from fastloss.dask._chunks import (
    added,
    as_lazy,
    as_sized,
    chunked,
    in_task,
    pieces,
    row_chunks,
    tree,
    with_names,
)

_SAMPLE_BYTES = 64 << 20  # The most that a fit brings to the client.


class LinearObjective(Objective):
    """`fastloss.LinearObjective` for a dask DataFrame, or an array of dense or sparse chunks.

    Making one persists X, y and the weights in chunks of whole rows, validates them, and counts
    the classes over all chunks. Each call then sends a vector to the chunks and gets one back, and
    returns its result at once, so that `solve` or any other optimiser can drive it.

    >>> X = dask.array.from_array([[0.0], [1.0]], chunks=1)
    >>> objective = LinearObjective(fastloss.MSE(), X, [1.0, 3.0])
    >>> objective(objective.x0)
    (np.float64(5.0), array([-3., -4.]))
    """

    def __init__(
        self,
        loss: Loss,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        l2: Any = 0.0,
        fit_intercept: bool = True,
        n_classes: int | None = None,
    ) -> None:
        check_loss(loss, groups)
        if not dask.is_dask_collection(X) or X.ndim != 2:
            raise TypeError(f"X must be a dask array with two axes, or a DataFrame, got {X!r:.200}")
        names = column_names(with_names(X))
        check_names(loss.spec, with_names(y), None, with_names(sample_weight))
        given = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
        lazy = {name: as_lazy(a, name, as_array) for name, a in given.items() if a is not None}
        if any(np.isnan(array.shape).any() for array in lazy.values()):
            (lazy,) = dask.persist(lazy)  # Or learning the lengths would compute it all once more.
        arrays = {name: as_sized(array, name, as_array) for name, array in lazy.items()}
        # What is the same for all rows goes to every chunk as it is.
        (shared,) = dask.compute(
            {
                name: arrays.pop(name)
                for name in ("sample_weight", "offset")
                if name in arrays and arrays[name].shape[:1] in ((), (1,))
            }
        )
        arrays = dict(zip(arrays, dask.persist(*row_chunks(arrays)), strict=True))
        X, count = arrays["X"], arrays["X"].numblocks[0]
        columns = [
            pieces(arrays[name], count) if name in arrays else [shared.get(name)] * count
            for name in given
        ]
        chunks = list(zip(*columns, strict=True))
        if n_classes is None and loss.spec.per_class:
            counts = [dask.delayed(_classes)(loss, X.shape[0], *chunk[:3]) for chunk in chunks]
            n_classes = tree(_largest, counts).compute()
        self._data = self._chunks = _Chunks(loss, X, chunks, n_classes)
        self._scale = unit_scale(self._chunks.mass)
        super().__init__(loss, X.shape, self._chunks.row_shape, l2, fit_intercept, names)

    def _totals(
        self, w: Vector, v: Vector | None, derivative: bool, rows: Rows | slice | None, narrow: bool
    ) -> Totals:
        options = {"derivative": derivative, "narrow": narrow, "scale": self._scale}
        parts = []
        for number, (first, end) in enumerate(itertools.pairwise(self._chunks.edges)):
            own: Any = None
            if isinstance(rows, slice):
                own = slice(max(rows.start - first, 0), min(rows.stop, end) - first)
                end = first + own.stop - own.start
            elif rows is not None:
                own = rows[(first <= rows) & (rows < end)] - first
                end = first + len(own)
            if end > first:
                parts.append(
                    self._chunks.task(number, Samples.checked_totals, own, w, v, **options)
                )
        return Totals(*tree(_added_fields, parts).compute(optimize_graph=False))

    def predict(self, w: Any, X: Any, *, offset: Any = None) -> Any:
        """The raw scores `X @ coef.T + intercept + offset`: lazy if X is, and otherwise at once."""
        if not dask.is_dask_collection(X):
            return super().predict(w, X, offset=dask.compute(offset)[0])
        check_columns("X", with_names(X), self._names, "the X of the fit")
        X = as_sized(X, "X", as_array)
        X = chunked(X, (X.chunks[0], X.shape[1:]))
        shape = (self.n_samples, self.n_features)
        layout = Objective(self.loss, shape, self._output_shape, self.l2, self.fit_intercept)
        meta = layout.predict(w, np.empty((0, *X.shape[1:]), X.dtype))
        if offset is not None and (offset := as_sized(offset, "offset", as_array)).ndim:
            offset = row_chunks({"X": X, "offset": offset})[1]
            offset = offset[:, None] if offset.ndim == 1 else offset
        return da.map_blocks(
            _scores,
            X,
            offset,
            model=(layout, np.array(w)),
            chunks=(X.chunks[0], *[(n,) for n in self._output_shape]),
            drop_axis=None if self._output_shape else 1,
            meta=meta,
        )


class _Chunk:
    """A chunk's validated targets. Holding its rows of X too would make dask count them twice."""

    def __init__(self, number: int, loss: Loss, *arrays: Any) -> None:
        self.number = number
        with in_task(number):
            self.samples = samples = read_samples(loss, *arrays)
            samples.check_matrix()
        self.sums = samples.mass, samples.row_entries * samples.count, int(samples.sparse)
        self.row_shape = samples.targets.row_shape
        del samples.matrix

    def capped(self, cap: float) -> "_Chunk":
        other = copy.copy(self)
        other.samples = self.samples.capped(cap)
        return other


def _in_chunk(chunk: _Chunk, X: Any, function: Any, *arguments: Any, **options: Any) -> Any:
    with in_task(chunk.number):
        samples = copy.copy(chunk.samples)
        samples.matrix = as_matrix(X, is_checked=True)[0]
        return function(samples, *arguments, **options)


class _Chunks:
    """The solver's `Data`."""

    overhead = 2e7  # The scheduler's, for which it is worth doing much more in each pass.

    def __init__(self, loss: Loss, X: da.Array, chunks: list[Any], n_classes: int | None) -> None:
        self.loss, (self.count, self.features) = loss, X.shape
        self.edges = np.cumsum((0, *X.chunks[0])).tolist()
        self._matrices = [chunk[0] for chunk in chunks]
        made = (dask.delayed(_Chunk)(n, loss, *chunk, n_classes) for n, chunk in enumerate(chunks))
        self._chunks = dask.persist(*made)
        sums = tree(_added_fields, [chunk.sums for chunk in self._chunks])
        (self.mass, entries, sparse), self.row_shape = dask.compute(sums, self._chunks[0].row_shape)
        self.outputs, self.sparse = int(np.prod(self.row_shape)), bool(sparse)
        self.row_entries = entries / max(1, self.count)
        self.largest_sample = int(_SAMPLE_BYTES / (12 * self.row_entries + 16 * self.outputs))

    def task(self, number: int, function: Any, *arguments: Any, **options: Any) -> Any:
        chunk = self._chunks[number], self._matrices[number]
        return dask.delayed(_in_chunk)(*chunk, function, *arguments, **options)

    def _with_rows(self) -> list[int]:
        return np.flatnonzero(np.diff(self.edges)).tolist()

    def add_up(self, function: Callable[..., Any], *arguments: Any) -> Any:
        parts = [self.task(n, Samples.add_up, function, *arguments) for n in self._with_rows()]
        return tree(_added_fields, parts).compute(optimize_graph=False)

    def capped(self, cap: float) -> "_Chunks":
        other = copy.copy(self)
        other._chunks = dask.persist(*(chunk.capped(cap) for chunk in self._chunks))
        other.mass = other.add_up(attrgetter("mass"))
        return other

    def sample(self, count: int) -> Samples:
        share = min(count, self.largest_sample) / self.count
        lengths = np.ceil(share * np.diff(self.edges)).astype(int).tolist()
        parts = [self.task(n, _sampled, lengths[n]) for n in self._with_rows()]
        matrices, truths, weights, offsets = zip(
            *dask.compute(*parts, optimize_graph=False), strict=True
        )
        if self.sparse:
            from scipy import sparse  # type: ignore[import-untyped]

            X = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], "csr")
        else:
            X = np.concatenate(matrices)
        weight = None
        if shapes := [part.shape[1:] for part in weights if part is not None]:
            ones = (np.ones((len(truth), *shapes[0])) for truth in truths)
            weight = np.concatenate(
                [o if w is None else w for w, o in zip(weights, ones, strict=True)]
            )
        targets = protocol.Targets(self.loss, np.concatenate(truths), weight, self.row_shape)
        offset = None if offsets[0] is None else np.concatenate(offsets)
        return Samples(as_matrix(X)[0], targets, offset)


def _sampled(samples: Samples, count: int) -> tuple[Any, ...]:
    few = samples.sample(count)
    X: Any = few.matrix
    if isinstance(X, Csr):
        from scipy import sparse

        X = sparse.csr_array(X[:3], X.shape)
    return X if few.rows is None else X[few.rows], few.targets.truth, few.targets.weight, few.offset


def _added_fields(*parts: Any) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(_added_fields(*field) for field in zip(*parts, strict=True))
    return None if parts[0] is None else added(*parts)


def _classes(loss: Loss, rows: int, X: Any, y: Any, weight: Any) -> int:
    skipped = X.mask.any(axis=1) if np.ma.is_masked(X) else None
    return protocol.count_classes(loss, y, weight, skipped, rows=rows)


def _largest(*counts: int) -> int:
    return max(counts)


def _scores(X: Any, offset: Any, model: tuple[Objective, Vector], block_id: Any = None) -> Any:
    with in_task(block_id[0]):
        return model[0].predict(model[1], X, offset=offset)
