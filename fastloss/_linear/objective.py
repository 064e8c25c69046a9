"""A linear model's training objective, as a function of one flat vector."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core.inputs import as_array
from fastloss._kernels.linear import fused
from fastloss._linear.matrix import (
    Rows,
    as_matrix,
    as_rows,
    is_narrow,
    not_finite_error,
    rows_not_finite,
)
from fastloss._linear.samples import Samples, Totals, Vector, is_finite, scores
from fastloss._linear.targets import unit_scale
from fastloss._losses import parameters
from fastloss._losses.base import Array, Loss


def _plain(data: Any, name: str) -> NDArray[Any]:
    if type(data) is np.ndarray and data.dtype.kind == "f":
        return data
    array = as_array(data, name)
    if hasattr(array, "mask"):
        raise ValueError(f"{name} has masked entries")
    return array


class Objective:
    """The parameters' layout and penalty. A subclass has the data and sums the loss over them."""

    def __init__(
        self,
        loss: Loss,
        shape: tuple[int, int],
        output_shape: tuple[int, ...],
        l2: float,
        fit_intercept: bool,
    ) -> None:
        if not isinstance(fit_intercept, bool | np.bool_):
            raise TypeError(f"fit_intercept must be True or False, got {fit_intercept!r}")
        if not shape[0]:
            raise ValueError(f"the mean of no samples is undefined: X has shape {shape}")
        self._loss, self.l2 = loss, l2
        self.n_samples, self.n_features = shape
        self._fit_intercept, self._output_shape = bool(fit_intercept), output_shape
        self._outputs = math.prod(output_shape)
        self._coefficients = self.n_features * self._outputs
        self._size = self._coefficients + self._fit_intercept * self._outputs

    def _totals(
        self, w: Vector, v: Vector | None, derivative: bool, rows: Rows | None, narrow: bool
    ) -> Totals:
        """As `Samples.totals`, over all the data and times any one factor."""
        raise NotImplementedError

    @property
    def l2(self) -> float:
        """The strength of the penalty. It may be set, to follow a regularisation path."""
        return self._l2

    @l2.setter
    def l2(self, value: float) -> None:
        self._l2 = parameters.non_negative("l2", value)

    @property
    def loss(self) -> Loss:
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
            if not len(rows):
                raise ValueError("the mean of no samples is undefined: rows selects none")
        total, mass, vector = self._totals(point, direction, derivative, rows, narrow)
        penalised = point if direction is None else direction
        factor = 1 / mass if mass else 0.0
        penalty = fused.penalise(vector, factor, self._l2, penalised, self._coefficients)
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

    def predict(self, w: ArrayLike, X: Any) -> Array:
        """The raw scores `X @ coef.T + intercept`. A row with a masked entry gives NaN."""
        point, narrow = self._flat(w, "w")
        matrix, masked = as_matrix(X)
        if matrix.shape[1] != self.n_features:
            raise ValueError(f"X has {matrix.shape[1]} features, but the model {self.n_features}")
        result = scores(matrix, None, point, self._outputs, narrow)
        if not is_finite(result):
            offending = rows_not_finite(matrix) & (True if masked is None else ~masked)
            if offending.any():
                raise not_finite_error(matrix, int(offending.argmax()))
        if masked is not None:
            result[masked] = np.nan
        return result.reshape(len(result), *self._output_shape)


class LinearObjective(Objective):
    """The mean `loss` of `X @ coef.T + intercept`, plus `l2/2 * sum(coef^2)`, in one read of X.

    Calling it on a flat vector gives `(value, gradient)`, as `scipy.optimize.minimize` wants with
    `jac=True`. X is an array, a DataFrame or a SciPy sparse matrix; arrays and CSR matrices are
    used where they lie. `y` has a value, a class index or a row of either targets or class
    probabilities for each row of X. `n_classes` is `max(y) + 1` unless given. Pickles hold the
    data, and are for passing between processes that run one version of fastloss.

    >>> objective = fastloss.LinearObjective(fastloss.MSE(), [[0.0], [1.0]], [1.0, 3.0])
    >>> objective(objective.x0)
    (np.float64(5.0), array([-3., -4.]))
    >>> objective.unpack([2.0, 1.0])
    (array([2.]), np.float64(1.0))
    """

    def __init__(
        self,
        loss: Loss,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        l2: float = 0.0,
        fit_intercept: bool = True,
        n_classes: int | None = None,
    ) -> None:
        self._samples = samples = Samples(loss, X, y, sample_weight, n_classes)
        self._scale = unit_scale(samples.mass)
        super().__init__(loss, samples.matrix.shape, samples.output_shape, l2, fit_intercept)

    def _totals(
        self, w: Vector, v: Vector | None, derivative: bool, rows: Rows | None, narrow: bool
    ) -> Totals:
        return self._samples.totals(
            w, v, derivative=derivative, rows=rows, narrow=narrow, scale=self._scale
        )
