"""The function that the solver minimises, wherever its rows are."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from fastloss._kernels.linear import gram
from fastloss._kernels.linear.algebra import add_multiple, dot
from fastloss._linear import derivatives
from fastloss._linear.matrix import Vector
from fastloss._linear.samples import Data, Samples, ScoreRefusedError, unit_scale
from fastloss._linear.terms import couples_outputs
from fastloss._linear.units import Units

MOST_DENSE_PARAMETERS = 4096
MOST_EIGENVALUES = 1000  # They take some twenty times as long as a Cholesky factor.


class Point(NamedTuple):
    x: Vector
    value: float  # With both penalties. Infinite if it or the gradient is not finite.
    gradient: Vector  # Without the L1 penalty.
    excess: float  # See `smoothing`.


class Problem:
    """Parameters are in the objective's order. `l1` and `l2` have an entry for each.

    Hessians are those of the *centred* parameters, whose intercept is the score at X = `centre`.
    """

    units: Units
    is_quadratic = False

    def __init__(
        self, data: Data, intercept: bool, l1: Vector | None, l2: Vector, centre: Vector | None
    ) -> None:
        self.spec, self.outputs = data.loss.spec, data.outputs
        self.intercept, self.l1, self.l2 = intercept, l1, l2
        self.centre = centre if intercept else None
        self.width: Vector | None = None  # Of the smoothing.
        self._read_from(data)

    def _read_from(self, data: Data) -> None:
        self.data, self.features = data, data.features
        self.coefficients = self.features * self.outputs
        self.size = self.coefficients + self.intercept * self.outputs
        self.collinear = 0  # Directions that were found to have no curvature at all.
        self._design: Vector | None = None
        self._row_products: tuple[Vector, Vector] | None = None
        # The first factor keeps the sums in range, and the second makes them means.
        self._scale = unit_scale(data.mass)
        self._factor = float(1 / (data.mass * self._scale)) if data.mass else 0.0
        if abs(self._factor - 1) < 1e-15:
            self._factor = 1.0

    def on(self, data: Data, features: Any = None) -> "Problem":
        """The same model on other rows, or on data that has only some of the `features`."""
        other = copy.copy(self)
        other._read_from(data)
        if features is not None:
            kept = self.parameters_of(features)
            other.l2 = self.l2[kept]
            other.l1 = None if self.l1 is None else self.l1[kept]
            other.centre = None if self.centre is None else self.centre[features]
        return other

    def parameters_of(self, features: Any) -> Any:
        """The places of these features' coefficients, and of the intercept."""
        rows = np.append(features, self.features) if self.intercept else features
        return (rows[:, None] * self.outputs + np.arange(self.outputs)).ravel()

    def constant(self) -> Vector:
        x = np.zeros(self.size)
        if self.intercept:
            x[self.coefficients :] = self.units.start
        return x

    def free_shifts(self) -> Any:
        """The rows of the parameters' table to which a number can be added, to no effect."""
        free = self.l2[:: self.outputs] == 0
        if self.l1 is not None:
            free &= self.l1[:: self.outputs] == 0
        return free & self.units.ignores_shift

    def _mean(self, function: Any, *arguments: Any) -> Any:
        total = self.data.add_up(function, *arguments)
        return total if self._factor == 1 else total * self._factor

    def at(self, x: Vector) -> Point:
        try:
            value, gradient, excess = self.data.add_up(
                derivatives.totals, x, self.width, self._scale
            )
        except ScoreRefusedError:
            return Point(x, math.inf, x * math.nan, 0.0)
        if self._factor != 1:
            gradient *= self._factor
        pull = self.l2 * x
        gradient += pull
        value = value * self._factor + dot(pull, x) / 2
        if self.l1 is not None:
            value += dot(self.l1, abs(x))
        if not math.isfinite(value + dot(gradient, x)):
            value = math.inf
        return Point(x, value, gradient, excess * self._factor)

    def hessian(self, x: Vector) -> tuple[Vector, Vector]:
        """Also each output's mean curvature."""
        at = None if self.is_quadratic else x
        whole = self._mean(derivatives.hessian, at, self.width, self._scale, self.centre)
        curvature = whole.diagonal()[self.coefficients :].copy()
        hessian = self._fitted_part(whole, self.size)
        hessian.reshape(-1)[:: self.size + 1] += self.l2
        return hessian, curvature

    def shared_hessian(self, x: Vector) -> Vector:
        whole = self._mean(derivatives.shared_hessian, x, self.width, self._scale, self.centre)
        hessian = self._fitted_part(whole, self.size // self.outputs)
        hessian.reshape(-1)[:: len(hessian) + 1] += self.l2[:: self.outputs]
        return hessian

    def gradient_products(self, x: Vector) -> Vector:
        whole = self._mean(derivatives.gradient_products, x, self._scale, self.centre)
        return self._fitted_part(whole, self.size)

    def design(self) -> Vector:
        """The mean products of X's columns and of the intercept's ones."""
        if self._design is None:
            whole = self.data.add_up(derivatives.design_products, self._scale, self.centre)
            self._design = self._fitted_part(whole / whole[-1, -1], self.size // self.outputs)
        return self._design

    def reference(self, curvature: Vector) -> Vector:
        """The Hessian if every row had this curvature in each output, and there were no penalty."""
        products = self.design()[:, None, :, None] * np.diag(curvature)[:, None]
        return products.reshape(self.size, self.size)

    @staticmethod
    def _fitted_part(whole: Vector, size: int) -> Vector:
        return np.ascontiguousarray(whole[:size, :size])

    def moments(self, x: Vector) -> Vector:
        return self._mean(derivatives.moments, x, self.width, self._scale, self.centre)

    def is_sparse(self) -> bool:
        """Whether X is mostly zeros, and not only stored as if it were."""
        return self.data.sparse and self.data.row_entries < self.features / 5

    def is_wide(self) -> bool:
        """Whether a matrix with a row for each sample is a better way than the Hessian."""
        data, single = self.data, len(self.spec.predictions) == 1
        few = data.count < min(self.features, MOST_DENSE_PARAMETERS / self.outputs**0.5)
        return few and single and self.l1 is None and isinstance(data, Samples) and not data.sparse

    def in_memory(self) -> Samples:
        assert isinstance(self.data, Samples)
        return self.data.visiting(None)

    def row_curvatures(self, x: Vector) -> Vector:
        return self._mean(derivatives.diagonal, x, self.width, self._scale)

    def row_products(self) -> tuple[Vector, Vector]:
        """A column of L2 penalties, none too small to divide by, and X X' in their inverse."""
        if self._row_products is None:
            samples = self.in_memory()
            even = np.broadcast_to(self.units.curvature.max() / samples.count, (samples.count, 1))
            squares = gram.moments(samples.matrix, samples.rows, self.centre, even)[1, :-1, 0]
            ridge = np.maximum(
                self.l2[: self.coefficients : self.outputs], 1e-5 / self.features * squares
            )
            ridge[ridge == 0] = np.inf
            products = derivatives.row_products(samples, self.centre, 1 / ridge)
            self._row_products = ridge[:, None], products
        return self._row_products

    def product(self, x: Vector, v: Vector) -> Vector:
        """The Hessian of the plain parameters times `v`."""
        return self._mean(derivatives.product, x, self.width, self._scale, v) + self.l2 * v

    def reference_product(self, v: Vector) -> Vector:
        """As `product`, if every row had the usual curvature, and there were no penalty."""
        return self._mean(derivatives.design_product, self._scale, v, self.units.curvature)

    def rows_moved(self, step: Vector, limit: float) -> int:
        if self.units.ignores_shift:
            table = step.reshape(-1, self.outputs)
            step = (table - table.mean(axis=1, keepdims=True)).ravel()
        limits = np.where(self.units.linked, limit, np.inf)
        return self.data.add_up(derivatives.rows_moved, step, limits)

    def centred(self, gradient: Vector) -> Vector:
        """A new array: the gradient for the centred parameters."""
        result = gradient.copy()
        if self.centre is not None and self.outputs == 1:
            add_multiple(-result[-1], self.centre, result)
        elif self.centre is not None:
            table = result.reshape(-1, self.outputs)
            table[:-1] -= self.centre[:, None] * table[-1]
        return result

    def uncentred(self, step: Vector) -> Vector:
        """Turn a change of the centred parameters into one of the plain, in place."""
        if self.centre is None:
            return step
        if self.outputs == 1:
            step[-1] -= dot(self.centre, step)
        else:
            table = step.reshape(-1, self.outputs)
            table[-1] -= np.einsum("j,jk->k", self.centre, table[:-1])
        return step

    def pass_nanoseconds(self) -> float:
        """Roughly, for one step. Such estimates never depend on the machine, so nor do results."""
        data, entries = self.data, self.data.row_entries
        by_entry = 0.6 + 0.2 * self.outputs if data.sparse else 0.3 + 0.06 * self.outputs
        per_row = entries * by_entry + self.outputs * (2 if self.width is None else 8)
        return data.overhead + data.count * per_row + 20 * self.size

    def hessian_cost(self, *, shared: bool = False) -> float:
        """That of forming and factorising it, in passes."""
        data, outputs = self.data, 1 if shared else self.outputs
        size = self.size // self.outputs * outputs
        if size > MOST_DENSE_PARAMETERS:
            return math.inf
        pairs = outputs * (outputs + 1) / 2 if couples_outputs(self.spec) else outputs
        entries = data.row_entries + (1 if data.sparse else 8)
        per_row = pairs * (4 + entries**2 * (0.35 if data.sparse else 0.015))
        nanoseconds = data.count * per_row + 8 * size**2 + 0.012 * size**3
        # In whole passes, and none for a tiny Hessian: repeated rows then go as weighted ones do.
        return 2 + max(0, nanoseconds - 1e5) // self.pass_nanoseconds()
