"""Quadratic models of the objective, which turn a gradient into a step.

Each starts from a Hessian, or from a part of one, and L-BFGS corrects it as the steps are taken.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastloss._kernels.linear import algebra, fused
from fastloss._kernels.linear.algebra import add_multiple, dot
from fastloss._linear.lasso import Lasso, pseudo_gradient
from fastloss._linear.matrix import Vector
from fastloss._linear.problem import MOST_EIGENVALUES, Point, Problem

LEAST_DAMPING = 1e-7
_MOST_DAMPING = 1e12
_MOST_RESOLVED = 200  # Each takes three passes. If those are quick, there may be more.
_LASSO_RIDGE = 1e-9
_SAFE_PIVOT = 1e-4


class Step(NamedTuple):
    change: Vector
    decrement: float  # Twice what the model expects to gain. It has the objective's unit alone.
    gap: float  # How far above its minimum the objective is taken to be.


class Model:
    finite: bool

    def __init__(self, problem: Problem, memory: int) -> None:
        self.problem = problem
        self.history: deque[tuple[Vector, Vector, float]] = deque(maxlen=memory)

    def _first_inverse(self, gradient: Vector) -> Vector:
        raise NotImplementedError

    def step(self, point: Point) -> Step:
        raise NotImplementedError

    def learn(self, old: Point, new: Point) -> None:
        moved, turned = new.x - old.x, new.gradient - old.gradient
        if self.problem.l1 is not None:
            turned[moved == 0] = 0  # What counts is the curvature among those that are not 0.
        if (curvature := dot(moved, turned)) > 0:
            self.history.append((moved, turned, curvature))

    def _quasi_newton(self, gradient: Vector) -> Vector:
        change, shares = -gradient, []
        for moved, turned, curvature in reversed(self.history):
            shares.append(dot(moved, change) / curvature)
            add_multiple(-shares[-1], turned, change)
        change = self._first_inverse(change)
        for moved, turned, curvature in self.history:
            add_multiple(shares.pop() - dot(turned, change) / curvature, moved, change)
        return change


def _curved_and_flat(vectors: Vector, product: Callable[..., Vector]) -> tuple[Vector, Vector]:
    """Mixtures with a curvature of 1 and none in common, and those that had less than 1."""
    if not len(vectors):
        return vectors, vectors
    products = [algebra.times(vectors, product(vector)) for vector in vectors]
    curvatures, mixtures = np.linalg.eigh(np.array(products))
    real = curvatures > 1
    curved = mixtures[:, real] / np.sqrt(curvatures[real])
    return curved.T @ vectors, mixtures[:, ~real].T @ vectors


class Dense(Model):
    """The whole Hessian at one point, made positive definite by `damping` where it is not."""

    def __init__(self, problem: Problem, point: Point, damping: float, forced: bool) -> None:
        """`damping` is the first to try, and is used only where needed unless it is `forced`."""
        super().__init__(problem, 10 if problem.l1 is None else 0)
        self.source = problem  # Stays a sample's, when the model goes on to all rows.
        self.rows, self.x = problem.data.count, point.x
        exact, curvature = problem.hessian(point.x)
        self.finite = bool(np.isfinite(exact.trace()))
        self._curvature = np.maximum(abs(curvature), problem.units.curvature)
        self._resolved: Vector | None = None
        self._lasso: Lasso | None = None
        self.damping, self.hessian = 0.0, exact
        forced |= problem.l1 is not None and problem.width is not None
        if forced or not self._factorise(point):
            curvature = self._curvature
            if problem.width is not None and problem.l1 is None:
                # A few rows on their kinks make the mean huge, and it would hide an edge's slope.
                usual = problem.units.curvature * problem.units.light_share
                curvature = np.minimum(curvature, 10 * usual)
            reference = problem.reference(curvature)
            while True:
                self.damping, self.hessian = damping, exact + damping * reference
                if self._factorise(point) or not self.finite or damping > _MOST_DAMPING:
                    break
                damping *= 4
        if problem.l1 is not None:
            # The ridge lets a step run along collinear columns until one of them is 0.
            self.hessian.reshape(-1)[:: problem.size + 1] *= 1 + _LASSO_RIDGE
            self._lasso = Lasso(self.hessian, problem.l1)

    def _factorise(self, point: Point) -> bool:
        convex = self.problem.spec.convex
        if self.problem.l1 is None or not convex:
            self.factor = algebra.Cholesky(self.hessian)
            if self.factor.indefinite and not convex:
                return False
        return bool(self.damping) or not self.misses_slope(point)

    def misses_slope(self, point: Point, share: float = 1e-4) -> bool:
        """Whether the objective falls in a direction in which this Hessian has no curvature.

        Its slope there must be over this `share` of a large one.
        """
        problem = self.problem
        if problem.l1 is not None:
            flat = self.hessian.diagonal() == 0
            gradient = problem.centred(point.gradient) if flat.any() else None
            return (
                gradient is not None and pseudo_gradient(point.x, gradient, problem.l1)[flat].any()
            )
        if not len(dropped := self.factor.dropped):
            return False
        unexplained = problem.centred(point.gradient)
        self.factor.forward(unexplained)
        squares = unexplained[dropped] ** 2 / problem.units.value
        usual = (problem.units.curvature / self._curvature)[dropped % problem.outputs]
        steep = squares > share**2 * usual * self.hessian.diagonal()[dropped]
        if not steep.any() or self.rows != problem.data.count:
            return bool(steep.any())
        sizes = problem.design().diagonal()
        if problem.centre is not None:  # Centring a constant column's slope leaves its rounding.
            sizes = sizes + 1e-4 * np.append(problem.centre, 0) ** 2
        rounding = 1e-24 * np.outer(sizes, problem.units.curvature).ravel()
        return bool((steep & (squares > rounding[dropped])).any())

    def _first_inverse(self, gradient: Vector) -> Vector:
        change = self.problem.centred(gradient)
        self.factor.solve(change)
        self.problem.uncentred(change)
        if self._resolved is not None:
            change += algebra.times(self._resolved, gradient) @ self._resolved
        return change

    def step(self, point: Point) -> Step:
        problem = self.problem
        if self._lasso is None:
            change = self._quasi_newton(point.gradient)
            decrement = abs(dot(point.gradient, change))
        else:
            assert problem.l1 is not None
            x = self._lasso.minimum(point.x, problem.centred(point.gradient))
            change = problem.uncentred(x - point.x)
            decrement = abs(dot(point.gradient, change) + dot(problem.l1, abs(x) - abs(point.x)))
        # A sample's sum of curvature is at most that of all rows, and as a rule its mean is close.
        doubt = max(1, 0.1 * problem.data.count / self.rows) * (1 + 1e4 * self.damping)
        return Step(change, decrement, doubt * decrement / 2)

    @property
    def dropped(self) -> int:
        return len(self.factor.dropped) if self._lasso is None else 0

    def null_vector(self, weights: Vector) -> tuple[Vector, float]:
        """A mixture of the dropped directions, and the curvature that rounding may give it."""
        problem, diagonal = self.problem, abs(self.hessian.diagonal())
        vector = np.zeros(problem.size)
        vector[self.factor.dropped] = weights
        self.factor.backward(vector)
        rounding = 1e-20 * dot(diagonal, vector**2)
        if problem.centre is not None:
            table = vector.reshape(-1, problem.outputs)[:-1] * problem.centre[:, None]
            rounding += 1e-29 * float((table**2 * diagonal[problem.coefficients :]).sum())
        return problem.uncentred(vector), rounding

    def null_vectors(self) -> tuple[Vector, Vector]:
        vectors, roundings = zip(*map(self.null_vector, np.eye(self.dropped)), strict=True)
        return np.array(vectors), np.array(roundings)

    def collinear_directions(self, known: int) -> Vector | None:
        """Changes that leave the scores as they are, unless there are only the `known` ones."""
        size = self.problem.size
        if self._lasso is not None:
            return None
        if (self.is_resolved or self.factor.least_pivot < _SAFE_PIVOT) and size <= MOST_EIGENVALUES:
            # A small pivot magnifies the rounding in those after it, but not in the eigenvalues.
            units = np.sqrt(abs(self.hessian.diagonal()))
            units[units == 0] = 1
            curvatures, axes = np.linalg.eigh(self.hessian / units / units[:, None])
            vectors = axes.T[curvatures < 1e-14 * curvatures[-1]] / units
            if len(vectors) > known:
                return np.array([self.problem.uncentred(vector) for vector in vectors.copy("C")])
        elif self.dropped > known and self.dropped * size**2 < 4e9 and not self.is_resolved:
            return self.null_vectors()[0]
        return None

    def drops_curvature(self) -> bool:
        """Whether some dropped columns are only nearly collinear.

        The Hessian has half of X's digits, but its product with a vector has them all.
        """
        if not self.dropped or self._resolved is not None:
            return False
        sizes = np.sqrt(abs(self.hessian.diagonal()[self.factor.dropped]))
        weights = (2 + np.cos(np.arange(self.dropped))) / np.where(sizes > 0, sizes, np.inf)
        if self.rows != self.problem.data.count:
            weights[sizes == 0] = 1
        vector, rounding = self.null_vector(weights)
        if dot(vector, self.problem.product(self.x, vector)) > rounding:
            return True
        is_smoothed = self.problem.width is not None
        return is_smoothed and dot(vector, self._edge_product(vector)) > rounding

    def _edge_product(self, vector: Vector) -> Vector:
        """A stand-in along an edge, which moves no row that is on a kink, but has a slope."""
        return 0.01 * self.problem.reference_product(vector)

    def resolve(self) -> bool:
        """Take the nearly collinear directions back, if they are few enough."""
        most = max(_MOST_RESOLVED, 3e8 / self.problem.pass_nanoseconds())
        if not self.dropped or self.dropped > min(most, 5 * _MOST_RESOLVED):
            return not self.dropped
        vectors, roundings = self.null_vectors()
        vectors = vectors[roundings > 0] / np.sqrt(roundings[roundings > 0])[:, None]
        for vector in vectors:  # Take out what the other columns explain, now to full precision.
            for _ in range(2):
                vector -= self._first_inverse(self.problem.product(self.x, vector))
        self._resolved, flat = _curved_and_flat(vectors, partial(self.problem.product, self.x))
        if self.problem.width is not None:
            edges = _curved_and_flat(flat, self._edge_product)[0]
            self._resolved = np.vstack([self._resolved, edges])
        return True

    @property
    def is_resolved(self) -> bool:
        return self._resolved is not None


class Partial(Model):
    """For many parameters: the Hessian's diagonal, or one block that all outputs share."""

    def __init__(self, problem: Problem, point: Point, shared: bool) -> None:
        super().__init__(problem, 12)
        sums, squares = problem.moments(point.x)
        self.finite = bool(np.isfinite(squares.sum()))
        total, self._means = squares[-1], None
        if problem.intercept:  # Centring takes out the correlation of every column with it.
            self._means = sums[:-1] / np.where(total > 0, total, np.inf)
            squares[:-1] = np.maximum(squares[:-1] - self._means * sums[:-1], 1e-13 * squares[:-1])
            if problem.centre is not None:
                self._means += problem.centre[:, None]
        squares = squares.ravel()[: problem.size]
        usual = np.tile(problem.units.curvature, problem.size // problem.outputs)
        diagonal = squares + problem.l2
        if not diagonal.all():  # A column with no curvature may yet have a slope.
            count = problem.data.count
            diagonal = np.where(diagonal > 0, diagonal, diagonal.mean() or usual / count)
        self._inverse = 1 / diagonal
        # The penalty bounds the curvature from below. Without one, assume the worst that is usual.
        least = np.maximum(problem.l2, 1e-10 * diagonal)
        least[problem.coefficients :] = 1e-2 * diagonal[problem.coefficients :]
        self._inverse_least = 1 / least
        self._factor = algebra.Cholesky(problem.shared_hessian(point.x)) if shared else None
        self._stretch = 1.0
        self._free: Any = None  # Which parameters may move, under an L1 penalty.

    def _centred(self, gradient: Vector) -> Vector:
        if self._means is None:
            return gradient.copy()
        table = gradient.reshape(-1, self.problem.outputs)
        result = np.empty_like(table)
        np.multiply(self._means, -table[-1], out=result[:-1])
        result[-1] = 0
        result += table
        return result.ravel()

    def _unstretched(self, gradient: Vector) -> Vector:
        outputs = self.problem.outputs
        if self._factor is not None:
            columns = self.problem.centred(gradient).reshape(-1, outputs).T.copy()
            for column in columns:
                self._factor.solve(column)
            return self.problem.uncentred(columns.T.ravel())
        change = self._centred(gradient)
        change *= self._inverse
        if self._free is not None:
            change *= self._free
        if self._means is not None:
            table = change.reshape(-1, outputs)
            table[-1] -= np.einsum("jk,jk->k", self._means, table[:-1])
        return change

    def _first_inverse(self, gradient: Vector) -> Vector:
        change = self._unstretched(gradient)
        change *= self._stretch
        return change

    def learn(self, old: Point, new: Point) -> None:
        super().learn(old, new)
        if self.history:
            _, turned, curvature = self.history[-1]
            self._stretch = curvature / (dot(turned, self._unstretched(turned)) or curvature)

    def step(self, point: Point) -> Step:
        gradient, l1 = point.gradient, self.problem.l1
        if l1 is not None:
            gradient = pseudo_gradient(point.x, gradient, l1)
            self._free = (point.x != 0) | (gradient != 0) | (l1 == 0)
        change = self._quasi_newton(gradient)
        centred = self._centred(gradient)
        if l1 is not None:
            change[(point.x == 0) & (l1 > 0) & (change * gradient >= 0)] = 0
            centred *= self._free
        decrement = abs(dot(gradient, change))
        gap = max(decrement, dot(centred * self._inverse_least, centred)) / 2
        return Step(change, decrement, gap)


class Wide(Partial):
    """For fewer rows than features: the inverse by Woodbury's identity, each output on its own."""

    def __init__(self, problem: Problem, point: Point) -> None:
        super().__init__(problem, point, False)
        self._ridge, products = problem.row_products()
        curvatures = problem.row_curvatures(point.x)
        self._roots, self._total = np.sqrt(curvatures), curvatures.sum(axis=0)
        self._total[self._total == 0] = np.inf
        self._factors = []
        for root, shares in zip(self._roots.T, (curvatures / self._total).T.copy(), strict=True):
            matrix = products.copy()
            if problem.intercept:  # From the products about the centre to those about the means.
                means = algebra.times(products, shares)
                matrix += dot(means, shares) - means - means[:, None]
            matrix *= root * root[:, None]
            matrix.reshape(-1)[:: len(matrix) + 1] += 1
            self._factors.append(algebra.Cholesky(matrix))

    def _with_intercept(self, coef: Vector, intercept: Vector) -> Vector:
        if self._means is None:
            return coef.ravel()
        return np.append(coef, intercept - np.einsum("jk,jk->k", self._means, coef))

    def _first_inverse(self, gradient: Vector) -> Vector:
        problem, samples = self.problem, self.problem.in_memory()
        table = self._centred(gradient).reshape(-1, problem.outputs)
        coef = table[: problem.features] / self._ridge
        moved = samples.scores(self._with_intercept(coef, 0 * table[-1]), offset=False)
        columns = (moved * self._roots).T.copy()
        for factor, column in zip(self._factors, columns, strict=True):
            factor.solve(column)
        pulled = fused.pull_back(samples.matrix, samples.rows, columns.T * self._roots)
        coef -= self._centred(pulled).reshape(-1, problem.outputs)[: problem.features] / self._ridge
        return self._with_intercept(coef, table[-1] / self._total)

    def learn(self, old: Point, new: Point) -> None:
        Model.learn(self, old, new)
