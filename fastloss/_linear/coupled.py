"""A linear model under a loss that couples rows: all scores, then the loss, then back through X."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastloss._core import errors
from fastloss._core.inputs import as_array
from fastloss._kernels.linear import fused, gram
from fastloss._kernels.linear.algebra import dot
from fastloss._linear import solver
from fastloss._linear.arguments import read_offset, without_skipped
from fastloss._linear.matrix import (
    Csr,
    Matrix,
    Pins,
    Vector,
    hold,
    not_finite_error,
    rows_not_finite,
)
from fastloss._linear.problem import MOST_DENSE_PARAMETERS, Point, Problem
from fastloss._linear.samples import Totals, is_finite, scores
from fastloss._linear.terms import output_pairs
from fastloss._linear.units import Units
from fastloss._losses.blocks import pieces
from fastloss._losses.coupled.base import masked_like
from fastloss._losses.protocol import Extended

_FEATURES_AT_ONCE = 16
_LOSS_NANOSECONDS = 12  # For a row.


class CoupledSamples:
    """X by reference, with the bound loss. Its sums are means, and an intercept has no effect."""

    outputs, overhead = 1, 40_000.0
    largest_sample = 0  # A fit cannot start from some of the rows.

    def __init__(self, loss: Any, X: Any, y: Any, weight: Any, offset: Any, groups: Any) -> None:
        self.matrix, skipped = hold(X)
        self.loss, self._pins = loss, Pins(self.matrix)
        self.count, self.features = self.matrix.shape
        self.sparse = isinstance(self.matrix, Csr)
        given = as_array(y, "y")
        if given.shape[:1] != (self.count,) or (
            len(loss.spec.truths) == 1 and given.size != self.count
        ):
            raise ValueError(f"X has {self.count} rows, but y has shape {given.shape}")
        for mask in skipped, np.ma.getmaskarray(offset) if np.ma.is_masked(offset) else None:
            if mask is not None:
                y = given = masked_like(loss.spec, given, mask)
        try:
            self.bound = bound = loss.bind(y, sample_weight=weight, groups=groups)
        except ValueError as error:
            raise errors.renamed(error, y_true="y") from None
        self.mass = Extended(bound.mass) * bound.unit
        self.counted = np.ones(self.count, bool) if bound.counted is None else bound.counted
        self.offset = None
        if offset is not None:
            self.offset = without_skipped(read_offset(offset, loss, self.count, ()), self.counted)
        self.rows = None  # Those to visit: a slope of 0 would not stop a skipped row's NaN.
        if not is_finite(self.matrix):
            if (offending := rows_not_finite(self.matrix) & self.counted).any():
                raise not_finite_error(self.matrix, int(offending.argmax()))
            self.rows = np.flatnonzero(self.counted)

    @property
    def row_entries(self) -> float:
        return (
            len(self.matrix.values) / self.count if isinstance(self.matrix, Csr) else self.features
        )

    def scores(self, w: Vector, *, offset: bool = True) -> Vector:
        result = scores(self.matrix, None, w[: self.features], 1, False)
        return (result + self.offset if offset and self.offset is not None else result)[:, 0]

    def pull_back(self, slopes: Vector) -> Vector:
        """A line for each feature and then the intercept, from one for each row."""
        slopes = slopes.reshape(self.count, -1)
        slopes = slopes if self.rows is None else slopes[self.rows]
        table = fused.pull_back(self.matrix, self.rows, slopes).reshape(self.features + 1, -1)
        table[-1] = 0
        return table

    def totals(self, w: Vector, v: Vector | None, derivative: bool) -> Totals:
        z = self.scores(w)
        if not derivative:
            return Totals(float(self.bound(z)), 1.0, None)
        if v is None:
            value, slopes = self.bound.value_and_grad(z, out=z)
        else:
            value, slopes = 0.0, self.bound.hessp(z, self.scores(v, offset=False), out=z)
        return Totals(float(value), 1.0, self.pull_back(slopes).ravel()[: len(w)])

    def fit(self, l1: Any, l2: Vector, x0: Any, tol: float, max_iter: int) -> solver.Fit:
        """Of the coefficients alone."""
        if not self.mass:
            raise ValueError("there is nothing to fit: every row is skipped or has zero weight")
        if not self.loss.spec.smooth:
            raise ValueError(
                f"{self.loss!r} jumps where two scores cross, so a descent finds no minimum; fit "
                "without ndcg, or step along this objective's gradient"
            )
        start = None if x0 is None else x0[: self.features]
        return solver.minimise(CoupledProblem(self, l1, l2), start, tol, max_iter)

    def _within_groups(self, table: Vector) -> Vector:
        """Each row less one row of its group. That changes no result, but it saves the digits of
        a column with a large mean, and makes one that is constant within groups exactly 0."""
        groups = self.bound.groups
        rows = np.flatnonzero(self.counted)
        chosen = np.zeros(len(groups), np.intp)
        chosen[groups.codes[rows]] = rows
        origins = table[chosen] if len(groups) == 1 else table[chosen[groups.codes]]
        result = np.subtract(table, origins, dtype=np.float64, order="C")
        result[~self.counted] = 0
        return result

    def centred(self) -> "CoupledSamples":
        """The same objective on a centred copy of a dense X."""
        if isinstance(self.matrix, Csr):
            return self
        other = copy.copy(self)
        with np.errstate(invalid="ignore"):
            other.matrix, other.rows = self._within_groups(self.matrix), None
        return other

    def lines(self) -> Iterator[tuple[slice, Vector]]:
        """Of centred samples: some features at a time, with a line for each."""
        matrix: Matrix = self.matrix
        for piece in pieces(self.features, _FEATURES_AT_ONCE):
            if isinstance(matrix, Csr):
                width = piece.stop - piece.start
                units = np.eye(self.features, width, -piece.start).ravel()
                block = self._within_groups(scores(matrix, None, units, width, False))
            else:
                block = matrix[:, piece]
            yield piece, np.ascontiguousarray(block.T)


class CoupledProblem(Problem):
    """It has no intercept."""

    data: Any

    def __init__(self, samples: CoupledSamples, l1: Vector | None, l2: Vector) -> None:
        size = samples.features
        centred: Any = samples.centred()
        super().__init__(centred, False, None if l1 is None else l1[:size], l2[:size], None)
        slopes = samples.bound.value_and_grad(self.data.scores(np.zeros(size)))[1]
        slope, one = float(abs(slopes).sum()) or 1.0, np.ones(1)
        self.units = Units(
            0 * one, one, slope * one, one.astype(bool), slope, 1.0, False, False, 1.0
        )

    def at(self, x: Vector) -> Point:
        value, _, gradient = self.data.totals(x, None, True)
        gradient += self.l2 * x
        value += dot(self.l2 * x, x) / 2 + (0 if self.l1 is None else dot(self.l1, abs(x)))
        return Point(x, value if math.isfinite(value + dot(gradient, x)) else math.inf, gradient, 0)

    def hessian(self, x: Vector) -> tuple[Vector, Vector]:
        samples, z = self.data, self.data.scores(x)
        hessian, varies = np.empty((self.size, self.size)), np.empty(self.size, bool)
        for piece, lines in samples.lines():
            varies[piece], products = lines.any(axis=1), np.empty_like(lines)
            for line, product in zip(lines, products, strict=True):
                samples.bound.hessp(z, line, out=product)
            hessian[:, piece] = samples.pull_back(products.T)[:-1]
        hessian[~varies] = 0
        return (hessian + hessian.T) / 2 + np.diag(self.l2), self.units.curvature

    def gradient_products(self, x: Vector) -> Vector:
        samples = self.data
        features = np.concatenate([lines for _, lines in samples.lines()])
        return samples.bound.score_products(samples.scores(x), features) / float(samples.mass)

    def _gram(self, function: Any, by_row: Vector, *more: Any) -> Any:
        rows = self.data.rows
        factors = by_row if rows is None else by_row[rows]
        return function(self.data.matrix, rows, None, factors[:, None], *more)

    def design(self) -> Vector:
        if self._design is None:
            whole, counted = np.zeros((self.size + 1, 1) * 2), self.data.counted
            self._gram(gram.add_products, counted / counted.sum(), output_pairs(1, False), whole)
            self._design = whole[:-1, 0, :-1, 0].copy()
        return self._design

    def moments(self, x: Vector) -> Vector:
        return self._gram(gram.moments, self.data.bound.grad_and_hess(self.data.scores(x))[1])

    def product(self, x: Vector, v: Vector) -> Vector:
        return self.data.totals(x, v, True).derivative + self.l2 * v

    def rows_moved(self, step: Vector, limit: float) -> int:
        moved = abs(self.data.scores(step, offset=False)) > limit
        return int(np.count_nonzero(moved & self.data.counted))

    def is_wide(self) -> bool:
        return False

    def hessian_cost(self, *, shared: bool = False) -> float:
        if self.size > MOST_DENSE_PARAMETERS:
            return math.inf
        entries = self.data.row_entries
        return 1 + self.size * (_LOSS_NANOSECONDS + 0.1 * entries) / (_LOSS_NANOSECONDS + entries)
