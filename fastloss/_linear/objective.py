"""A linear model's training objective, as a function of one flat vector."""

import math
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core.inputs import as_array, check_columns, check_names, column_names
from fastloss._core.records import survival_table
from fastloss._kernels.linear import fused
from fastloss._linear import solver
from fastloss._linear.arguments import by_feature, check_loss, read_offset, read_samples
from fastloss._linear.coupled import CoupledProblem, CoupledSamples
from fastloss._linear.covariance import covariance
from fastloss._linear.matrix import (
    Rows,
    Vector,
    as_matrix,
    as_rows,
    is_narrow,
    not_finite_error,
    rows_not_finite,
)
from fastloss._linear.problem import Problem
from fastloss._linear.samples import Data, Totals, is_finite, scores, unit_scale
from fastloss._linear.units import centre_of
from fastloss._losses import parameters
from fastloss._losses.base import Array, BaseLoss

TOL, MAX_ITER = 1e-10, 5000


class ConvergenceWarning(UserWarning):
    """`LinearObjective.solve` has not reached a minimum. The message says why."""


class Solution(NamedTuple):
    """What `LinearObjective.solve` returns."""

    x: Vector
    value: np.float64  # With both penalties.
    n_iter: int
    converged: bool


def _plain(data: Any, name: str) -> NDArray[Any]:
    if type(data) is np.ndarray and data.dtype.kind == "f":
        return data
    array = as_array(data, name)
    if hasattr(array, "mask"):
        raise ValueError(f"{name} has masked entries")
    return array


class Objective:
    """The parameters' layout and penalty. A subclass has the data and sums the loss over them."""

    _data: Data | CoupledSamples

    def __init__(
        self,
        loss: BaseLoss,
        shape: tuple[int, int],
        output_shape: tuple[int, ...],
        l2: ArrayLike,
        fit_intercept: bool,
        names: tuple[Any, ...] | None = None,
    ) -> None:
        if not isinstance(fit_intercept, bool | np.bool_):
            raise TypeError(f"fit_intercept must be True or False, got {fit_intercept!r}")
        if not shape[0]:
            raise ValueError(f"the mean of no samples is undefined: X has shape {shape}")
        self._loss, self._names = loss, names
        self.n_samples, self.n_features = shape
        self._fit_intercept, self._output_shape = bool(fit_intercept), output_shape
        self._outputs = math.prod(output_shape)
        self._coefficients = self.n_features * self._outputs
        self._size = self._coefficients + self._fit_intercept * self._outputs
        self._l1_fit: Vector | None = None
        self.l2 = l2

    def _totals(
        self, w: Vector, v: Vector | None, derivative: bool, rows: Rows | slice | None, narrow: bool
    ) -> Totals:
        """As `Samples.totals`, over all the data and times any one factor."""
        raise NotImplementedError

    @property
    def l2(self) -> Any:
        """The penalty's strength: a number, or one for each feature. It may be set between fits."""
        return self._l2

    @l2.setter
    def l2(self, value: ArrayLike) -> None:
        self._l2 = by_feature("l2", value, self.n_features, self._names)

    def _by_parameter(self, strength: float | Vector) -> Vector:
        flat = np.zeros(self._size)
        flat[: self._coefficients].reshape(self.n_features, -1).T[...] = strength
        return flat

    @property
    def loss(self) -> Any:
        return self._loss

    @property
    def fit_intercept(self) -> bool:
        return self._fit_intercept

    @property
    def x0(self) -> Vector:
        """A new float64 vector of zeros, to start from."""
        return np.zeros(self._size)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.loss!r}: {self.n_samples} samples, "
            f"{self.n_features} features, {self._size} parameters, l2={self.l2}>"
        )

    def _flat(self, vector: ArrayLike, name: str) -> tuple[Vector, bool]:
        """In float64 as the kernels take it, and whether it was narrower."""
        array = _plain(vector, name)
        if array.shape != (self._size,):
            raise ValueError(
                f"{name} must have the shape of x0, ({self._size},), but has shape {array.shape}"
            )
        if array.dtype == np.float64 and array.flags.carray:
            return array, False
        return array.astype(np.float64), is_narrow(array.dtype)

    def _evaluate(
        self, w: ArrayLike, v: ArrayLike | None, derivative: bool, rows: Any
    ) -> tuple[np.float64, Any]:
        point, narrow = self._flat(w, "w")
        direction = None if v is None else self._flat(v, "v")[0]
        if rows is not None:
            rows = as_rows(rows, self.n_samples)
            if not isinstance(rows, slice) and not len(rows):
                raise ValueError("the mean of no samples is undefined: rows selects none")
        total, mass, vector = self._totals(point, direction, derivative, rows, narrow)
        penalised = point if direction is None else direction
        factor = 1 / mass if mass else 0.0
        penalty = fused.penalise(
            vector, factor, self._l2, penalised, self.n_features, self._outputs
        )
        if narrow and derivative:
            with np.errstate(over="ignore", under="ignore"):
                vector = vector.astype(np.float32)
        return np.float64((total / mass if mass else 0.0) + penalty), vector

    def __call__(
        self, w: ArrayLike, *, rows: ArrayLike | slice | None = None
    ) -> tuple[np.float64, Array]:
        """The value and the gradient. With `rows`, the mean is over those rows alone."""
        return self._evaluate(w, None, True, rows)

    def value(self, w: ArrayLike, *, rows: ArrayLike | slice | None = None) -> np.float64:
        """The value alone."""
        return self._evaluate(w, None, False, rows)[0]

    def hessp(self, w: ArrayLike, v: ArrayLike, *, rows: ArrayLike | slice | None = None) -> Array:
        """The exact Hessian at `w` times `v`. Nothing is remembered from earlier calls."""
        return self._evaluate(w, _plain(v, "v"), True, rows)[1]

    def hessian(self, w: ArrayLike) -> Vector:
        """The exact Hessian at `w`, as a dense float64 matrix."""
        problem = self._problem(centred=False)
        return self._whole(problem.hessian(self._flat(w, "w")[0][: problem.size])[0])

    def _problem(self, *, centred: bool) -> Problem:
        l2 = self._by_parameter(self._l2)
        if isinstance(self._data, CoupledSamples):
            return CoupledProblem(self._data, None, l2)
        centre = centre_of(self._data.sample(256)) if centred else None
        return Problem(self._data, self._fit_intercept, None, l2, centre)

    def _whole(self, array: Vector) -> Vector:
        """With zeros for an intercept that the loss ignores."""
        return array if len(array) == self._size else np.pad(array, (0, 1))

    def covariance(self, w: ArrayLike, *, kind: Literal["robust", "model"] = "robust") -> Vector:
        """The covariance of the fitted parameters `w`, in their order. A weight is a frequency.

        "robust" is the sandwich estimate, HC0. "model" is the inverse of the information, which
        only a likelihood with no free dispersion has.
        """
        point = self._flat(w, "w")[0]
        if self._l1_fit is not None and np.array_equal(point, self._l1_fit):
            raise ValueError("w is a fit with an L1 penalty, which has no such covariance")
        problem = self._problem(centred=True)
        return self._whole(covariance(problem, point[: problem.size], kind))

    def _fit(self, l1: ArrayLike, x0: Any, tol: float, max_iter: int) -> tuple[solver.Fit, Any]:
        """Also returns the L1 penalty on each parameter, or None."""
        strength = by_feature("l1", l1, self.n_features, self._names)
        each = self._by_parameter(strength) if np.any(strength) else None
        if x0 is not None and not np.isfinite(x0 := self._flat(x0, "x0")[0].copy()).all():
            raise ValueError("x0 must be finite")
        if (max_iter := parameters.integer("max_iter", max_iter)) < 1:
            raise ValueError(f"max_iter must be at least 1, got {max_iter}")
        tol, l2 = parameters.positive("tol", tol), self._by_parameter(self._l2)
        if isinstance(self._data, CoupledSamples):
            fit = self._data.fit(each, l2, x0, tol, max_iter)
            fit = fit._replace(x=self._whole(fit.x))
        else:
            fit = solver.fit(self._data, self._fit_intercept, each, l2, x0, tol, max_iter)
        return fit.naming(self._names), each

    def solve(
        self,
        *,
        l1: ArrayLike = 0.0,
        x0: ArrayLike | None = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> Solution:
        """Minimise the objective plus `sum(l1*abs(coef))`. X and y may be in any units.

        `l1` is a number, or one for each feature. `tol` bounds the distance to the least value, as
        a share of the loss's own scale; a kinked loss gets 10,000 times that. If `converged` is
        False, a `ConvergenceWarning` says why.
        """
        (x, n_iter, trouble, _), each = self._fit(l1, x0, tol, max_iter)
        if trouble:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=2)
        value = self.value(x)
        if each is not None:
            value, self._l1_fit = value + (each * abs(x)).sum(), x.copy()
        return Solution(x, value, n_iter, not trouble)

    def unpack(self, w: ArrayLike) -> tuple[Array, Any]:
        """Copies of `(coef, intercept)`; the intercept is zero if it is not fitted.

        With one output these have shape `(features,)` and `()`; with classes or a two-dimensional
        `y`, `(outputs, features)` and `(outputs,)`.
        """
        flat, narrow = self._flat(w, "w")
        dtype = np.float32 if narrow else np.float64
        coef = flat[: self._coefficients].reshape(self.n_features, *self._output_shape).T
        intercept = np.zeros(self._output_shape, dtype)
        if self._fit_intercept:
            intercept[...] = flat[self._coefficients :].reshape(self._output_shape)
        return coef.astype(dtype, order="C"), intercept[()]

    def pack(self, coef: ArrayLike, intercept: ArrayLike = 0.0) -> Vector:
        """The flat vector that `unpack` turns into these. A number stands for every entry."""
        flat = self.x0
        table = flat.reshape(-1, *self._output_shape)
        coef, intercept = _plain(coef, "coef"), _plain(intercept, "intercept")
        for name, array, shape in (
            ("coef", coef, (*self._output_shape, self.n_features)),
            ("intercept", intercept, self._output_shape),
        ):
            if array.shape not in ((), shape):
                raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}")
        table[: self.n_features] = coef.T
        if self._fit_intercept:
            table[self.n_features] = intercept
        elif intercept.any():
            raise ValueError("intercept is not 0, but fit_intercept is False")
        return flat

    def predict(self, w: ArrayLike, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """The raw scores `X @ coef.T + intercept + offset`. A row with a masked entry gives NaN."""
        check_columns("X", X, self._names, "the X of the fit")
        point, narrow = self._flat(w, "w")
        matrix, masked = as_matrix(X)
        if matrix.shape[1] != self.n_features:
            raise ValueError(f"X has {matrix.shape[1]} features, but the model {self.n_features}")
        result: Any = scores(matrix, None, point, self._outputs, narrow)
        if not is_finite(result):
            offending = rows_not_finite(matrix) & (True if masked is None else ~masked)
            if offending.any():
                raise not_finite_error(matrix, int(offending.argmax()))
        if offset is not None:
            result += read_offset(offset, self._loss, len(result), self._output_shape)
        if masked is not None:
            result[masked] = np.nan
        return result.reshape(len(result), *self._output_shape)


class LinearObjective(Objective):
    """The mean `loss` of `X @ coef.T + intercept`, plus `l2/2 * sum(coef^2)`, in one read of X.

    Calling it on a flat vector gives `(value, gradient)`, as `scipy.optimize.minimize` wants with
    `jac=True`. X is an array, a DataFrame or a SciPy sparse matrix; arrays and CSR matrices are
    used where they lie. `y` has a value, a class index or a row of either targets or class
    probabilities for each row of X. `n_classes` is `max(y) + 1` unless given. `offset` is added to
    the scores, and `l2` is a number or one for each feature. `solve` finds the minimum.
    `groups` are the strata of Cox's loss or the queries of a ranking loss, whose intercept stays 0.

    >>> objective = fastloss.LinearObjective(fastloss.MSE(), [[0.0], [1.0]], [1.0, 3.0])
    >>> objective(objective.x0)
    (np.float64(5.0), array([-3., -4.]))
    >>> objective.unpack(objective.solve().x.round(12))
    (array([2.]), np.float64(1.0))
    """

    _checks_matrix_first = True

    def __init__(
        self,
        loss: BaseLoss,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        l2: ArrayLike = 0.0,
        fit_intercept: bool = True,
        n_classes: int | None = None,
    ) -> None:
        check_loss(loss, groups, whole_data=True)
        check_names(loss.spec, y, None, sample_weight)
        y = survival_table(loss.spec, y, "y")
        if loss.spec.couples_rows:
            if n_classes is not None:
                raise ValueError(f"n_classes is for losses with a class axis, not for {loss!r}")
            self._data = coupled = CoupledSamples(loss, X, y, sample_weight, offset, groups)
            super().__init__(loss, coupled.matrix.shape, (), l2, fit_intercept, column_names(X))
            return
        samples = read_samples(loss, X, y, sample_weight, offset, n_classes)
        if self._checks_matrix_first or samples.targets.weight is not None:
            samples.check_matrix()
        self._data = self._samples = samples
        self._scale = unit_scale(samples.mass)
        shapes = samples.matrix.shape, samples.targets.row_shape
        super().__init__(loss, *shapes, l2, fit_intercept, column_names(X))

    def _totals(
        self, w: Vector, v: Vector | None, derivative: bool, rows: Rows | slice | None, narrow: bool
    ) -> Totals:
        if isinstance(self._data, CoupledSamples):
            if rows is not None:
                raise TypeError(f"{type(self.loss).__name__} compares rows, so it takes no rows=")
            return self._data.totals(w, v, derivative)
        return self._samples.checked_totals(
            rows, w, v, derivative=derivative, narrow=narrow, scale=self._scale
        )
