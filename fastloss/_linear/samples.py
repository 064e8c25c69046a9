"""Rows of data with their targets, and the sums of a linear model's loss over them."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastloss._core import errors
from fastloss._kernels.linear import fused
from fastloss._kernels.linear import matrix as reading
from fastloss._kernels.linear.algebra import dot
from fastloss._linear.matrix import (
    Csr,
    Matrix,
    Pins,
    Rows,
    Vector,
    is_narrow,
    not_finite_error,
    row_entries_if_few,
    rows_not_finite,
    take_rows,
)
from fastloss._losses import blocks, protocol
from fastloss._losses.protocol import Extended, Targets

MOST_FUSED_OUTPUTS = 32
_GOLDEN = (5**0.5 - 1) / 2
_RUN = 8  # Adjacent rows of a sample: a cache line of a column.


class Totals(NamedTuple):
    """Sums over some rows. Those of two sets of rows add up, field by field."""

    loss: float  # Not computed with a Hessian product.
    mass: float
    derivative: Any  # A flat float64 gradient or Hessian product, or None.


class ScoreRefusedError(ValueError):
    """A score lies outside the loss's domain."""


class Data(Protocol):
    """All that the solver knows of the rows, which may be in memory or on a cluster."""

    count: int
    features: int
    outputs: int
    sparse: bool
    overhead: float  # The nanoseconds that a pass over no rows would take.

    @property
    def loss(self) -> Any: ...
    @property
    def mass(self) -> Extended: ...
    @property
    def row_entries(self) -> float: ...
    @property
    def largest_sample(self) -> int: ...

    def add_up(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The sum, field by field, of `function(samples, *arguments)` over all the chunks."""

    def sample(self, count: int) -> "Samples":
        """At most this many rows that count, spread evenly, in memory."""

    def capped(self, cap: float) -> "Data":
        """The same rows, with no weight above `cap`."""


def unit_scale(mass: Extended) -> float:
    """A factor that brings weights of any size into the range of float32."""
    return 1 / min(max(float(mass), 1e-300), 1e300) if mass else 1.0


def _layer(flat: Vector, features: int, outputs: int, dtype: Any) -> blocks.Layer:
    table = flat.astype(dtype, copy=False).reshape(-1, outputs)
    return blocks.Layer(table[:features].T, table[features] if len(table) > features else None)


def _is_fused(matrix: Matrix, outputs: int) -> bool:
    return outputs <= MOST_FUSED_OUTPUTS or isinstance(matrix, Csr)


def scores(
    matrix: Matrix, rows: Rows | None, w: Vector, outputs: int, narrow: bool
) -> NDArray[Any]:
    count, features = matrix.shape
    dtype = np.float32 if narrow and is_narrow(matrix.dtype) else np.float64
    result = np.empty((count if rows is None else len(rows), outputs), dtype)
    if isinstance(matrix, Csr) or _is_fused(matrix, outputs):
        fused.predict(matrix, rows, len(w) > features * outputs, w, result)
        return result
    layer = _layer(w, features, outputs, dtype)
    with np.errstate(all="ignore"):
        for piece, block in blocks.blocks(matrix, rows, layer):
            layer.scores(block, result[piece])
    return result


def is_finite(matrix: Matrix, rows: Rows | None = None) -> bool:
    """From one threaded read: times zero, only NaN and infinity leave a trace."""
    if matrix.dtype.kind in "biu":
        return True
    zeros = np.broadcast_to(0.0, (matrix.shape[0] if rows is None else len(rows), 1))
    return not fused.pull_back(matrix, rows, zeros).any()


def spread_evenly(length: int, count: int, run: int = 1) -> Rows:
    """One run from each stretch, at places that follow no period that the data could have."""
    stretches = np.arange(count // run)
    starts = (stretches + stretches * stretches * _GOLDEN % 1) * (length // run / len(stretches))
    return (starts.astype(np.intp)[:, None] * run + np.arange(run)).ravel()


class Samples:
    """Some rows of X, by reference, with private targets and offsets. There may be no rows.

    `rows` says which of the matrix's they are, or is None for all.
    """

    overhead = 40_000.0

    def __init__(
        self,
        matrix: Matrix,
        targets: Targets,
        offset: Vector | None,
        mass: Extended | None = None,
    ) -> None:
        self.matrix, self.targets, self.offset, self._mass = matrix, targets, offset, mass
        self.rows: Rows | None = None
        self.first_row = 0  # The matrix's, in the caller's X.
        self.count, self.features = matrix.shape
        self.outputs, self.sparse = targets.outputs, isinstance(matrix, Csr)
        self._pins = Pins(matrix)
        self._spoilt: NDArray[np.bool_] | None = None

    @property
    def loss(self) -> Any:
        return self.targets.loss

    @property
    def mass(self) -> Extended:
        if self._mass is None:
            self._mass = self.targets.mass()
        return self._mass

    @property
    def row_entries(self) -> float:
        if not isinstance(self.matrix, Csr):
            return self.features
        first, end = self.matrix.pointers[[0, -1]].tolist()
        return max(0, end - first) / max(1, self.matrix.shape[0])

    @property
    def largest_sample(self) -> int:
        return self.count

    def add_up(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self.visiting(None), *arguments)

    def _with(self, **changes: Any) -> "Samples":
        other = Samples.__new__(Samples)
        vars(other).update(vars(self), **changes)
        return other

    def take(self, which: Rows | slice) -> "Samples":
        """Checked row numbers, or a slice of adjacent rows within the bounds."""
        targets = self.targets.take(which)
        offset = None if self.offset is None else self.offset[which]
        count = len(targets.truth)
        part = self._with(targets=targets, offset=offset, count=count, _mass=None, _spoilt=None)
        if self.rows is not None:
            part.rows = self.rows[which]
        elif isinstance(which, slice):
            part.matrix = take_rows(self.matrix, which.start, which.stop)
            part.first_row += which.start
        else:
            part.rows = which
        return part

    def visiting(self, which: Rows | slice | None) -> "Samples":
        """These rows, or all, but for the spoilt: a slope of 0 would not stop their NaN."""
        if self._spoilt is not None:
            rows = np.arange(self.count)[slice(None) if which is None else which]
            which = rows[~self._spoilt[rows]]
        return self if which is None else self.take(which)

    def sample(self, count: int) -> "Samples":
        counted = None
        if self.targets.weight is not None or hasattr(self.loss, "ignore_index"):
            mask = self.targets.counted()
            counted = None if mask.all() else np.flatnonzero(mask)
        length = self.count if counted is None else len(counted)
        if length <= count:
            return self if counted is None else self.take(counted)
        by_columns = not isinstance(self.matrix, Csr) and self.matrix.strides[0] < 16
        chosen = spread_evenly(length, count, _RUN if by_columns and count > 4096 else 1)
        return self.take(chosen if counted is None else counted[chosen])

    def capped(self, cap: float) -> "Samples":
        if (weight := self.targets.weight) is None:  # As in a chunk that has no masked row.
            return self
        weight = np.minimum(weight, cap, dtype=np.float64)
        return self._with(targets=self.targets._replace(weight=weight), _mass=None)

    def columns(self, features: Rows) -> "Samples":
        """A copy of some features, which are in order."""
        matrix: Matrix
        if isinstance(self.matrix, Csr):
            shape = (self.matrix.shape[0], len(features))
            matrix = Csr(*reading.sparse_columns(self.matrix, features), shape)
        elif self.matrix.flags.c_contiguous:
            matrix = self.matrix.take(features, axis=1)
        else:
            matrix = self.matrix[:, features]
        return self._with(matrix=matrix, features=len(features))

    def compressed(self) -> "Samples":
        """As CSR if X is dense but nearly all zeros, as a table of dummies is."""
        if isinstance(self.matrix, Csr) or self.rows is not None or self.count < 2000:
            return self
        room = row_entries_if_few(self.matrix[:: self.count // 64 + 1])
        arrays = reading.nonzeros(self.matrix, room) if room else None
        if arrays is None:
            return self
        return self._with(matrix=Csr(*arrays, (self.count, self.features)), sparse=True)

    def check_matrix(self) -> None:
        """Only skipped rows may be spoilt by NaN or infinity. They are left out from now on."""
        if is_finite(self.matrix, self.rows):
            return
        spoilt = rows_not_finite(self.matrix)[slice(None) if self.rows is None else self.rows]
        offending = spoilt & self.targets.counted()
        if offending.any():
            row = int(offending.argmax() if self.rows is None else self.rows[offending.argmax()])
            raise not_finite_error(self.matrix, row, self.first_row)
        self._spoilt = spoilt

    def check_truth(self) -> None:
        """A regression loss passes NaN on, but a fit can make nothing of it."""
        truth, weight, spec = self.targets.truth, self.targets.weight, self.loss.spec
        # A truth of several columns may hold infinity, as a censored time does.
        offending = np.isnan(truth) if len(spec.truths) > 1 else ~np.isfinite(truth)
        if weight is not None:
            offending.T[...] &= weight.T != 0
        if offending.any():
            first = np.argwhere(offending)[0].tolist()
            at = ", ".join(map(str, first[:1] if spec.shares_truth else first))
            censoring = "; a time that is censored on the right has inf" * (spec.survival == "time")
            raise ValueError(
                f"y[{at}] is {truth[tuple(first)]}, which cannot be fitted; drop that row or give "
                f"it a sample_weight of 0{censoring}"
            )

    def scores(self, w: Vector, *, offset: bool = True) -> Vector:
        result = scores(self.matrix, self.rows, w, self.outputs, False)
        if offset and self.offset is not None:
            result += self.offset
        return result

    def checked_totals(
        self,
        which: Rows | slice | None,
        w: Vector,
        v: Vector | None,
        *,
        derivative: bool,
        narrow: bool,
        scale: float,
    ) -> Totals:
        """`totals` over some rows, of an X that may have changed since it was checked."""
        part = self if which is None and self._spoilt is None else self.visiting(which)
        sums = part.totals(w, v, derivative=derivative, narrow=narrow, scale=scale)
        if math.isfinite(dot(sums[2], sums[2]) + sums[0] if derivative else sums[0]):
            return sums
        if is_finite(part.matrix, part.rows):
            return sums
        self.check_matrix()
        return self.visiting(which).totals(w, v, derivative=derivative, narrow=narrow, scale=scale)

    def totals(
        self,
        w: Vector,
        v: Vector | None = None,
        *,
        derivative: bool = True,
        narrow: bool = False,
        scale: float = 1.0,
    ) -> Totals:
        """The sums times `scale`, with the gradient, or the Hessian's product with `v`.

        `w` and `v` are contiguous, and their length says whether there is an intercept. `narrow`
        allows float32 arithmetic if X is float32 too.
        """
        outputs, targets = self.outputs, self.targets
        intercept = len(w) == (self.features + 1) * outputs
        if not (intercept or len(w) == self.features * outputs) or not (
            v is None or len(v) == len(w)
        ):
            raise ValueError(f"{len(w)} parameters do not fit X, of shape {self.matrix.shape}")
        narrow = narrow and is_narrow(self.matrix.dtype)
        if _is_fused(self.matrix, outputs):
            sums = fused.totals(
                self.matrix, self.rows, protocol.compiled(targets.loss), targets.truth,
                targets.weight, self.offset, outputs, intercept, w, v, derivative, narrow, scale,
            )  # fmt: skip
        else:
            sums = self._totals_by_blas(w, v, derivative, narrow, scale)
        if sums is None:
            raise self._refusal(w)
        return Totals(*sums)

    def smoothed_totals(
        self, w: Vector, width: Vector, scale: float, curvature: Vector | None = None
    ) -> tuple[float, float, Any]:
        """Of an elementwise loss: its sum, its excess, and the gradient or else the `curvature`."""
        targets, intercept = self.targets, len(w) > self.features * self.outputs
        sums = fused.totals(
            self.matrix, self.rows, protocol.compiled(targets.loss), targets.truth, targets.weight,
            self.offset, self.outputs, intercept, w, None, curvature is None, False, scale, width,
            curvature,
        )  # fmt: skip
        if sums is None:
            raise ScoreRefusedError(f"{self.loss!r} refused one of the model's scores")
        return sums

    def _totals_by_blas(
        self, w: Vector, v: Vector | None, derivative: bool, narrow: bool, scale: float
    ) -> Totals | None:
        assert not isinstance(self.matrix, Csr)
        shape, dtype = (self.features, self.outputs), np.float32 if narrow else np.float64
        flat = np.zeros(len(w)) if derivative else None
        try:
            total = blocks.sweep(
                self.matrix,
                self.rows,
                self.targets,
                _layer(w, *shape, dtype),
                scale,
                offset=self.offset,
                direction=None if v is None else _layer(v, *shape, dtype),
                sums=None if flat is None else _layer(flat, *shape, np.float64),
            )
        except ValueError:  # It names a place in the block, not in the data.
            return None
        return Totals(total, float(self.mass * scale), flat)

    def _refusal(self, w: Vector) -> ValueError:
        """The loss's own error, as for a score that is no probability, with X's row numbers."""
        loss, truth, weight, row_shape = self.targets
        table = self.scores(w).reshape(self.count, *row_shape)
        try:
            loss(truth, table, sample_weight=weight)  # type: ignore[operator]
        except ValueError as error:
            cause = str(errors.renamed(error, y_true="y", y_pred="scores"))

            def renumbered(match: re.Match[str]) -> str:
                row = int(match[1]) if self.rows is None else self.rows[int(match[1])]
                return f"scores[{self.first_row + row}"

            cause = re.sub(r"scores\[(\d+)", renumbered, cause)
            return ScoreRefusedError(f"{loss!r} refused the model's scores: {cause}")
        return ScoreRefusedError(f"{loss!r} refused one of the model's scores")
