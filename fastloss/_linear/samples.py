"""Rows of data with their targets, and the sums of a linear model's loss over them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastloss._core import errors
from fastloss._core.inputs import as_array
from fastloss._kernels.linear import fused
from fastloss._linear import blocks
from fastloss._linear.matrix import (
    Csr,
    Matrix,
    Rows,
    as_matrix,
    is_narrow,
    not_finite_error,
    rows_not_finite,
)
from fastloss._linear.targets import Targets, count_classes, read_targets
from fastloss._losses import parameters
from fastloss._losses.base import Loss
from fastloss._losses.regression import MSE

Vector = NDArray[np.float64]

MOST_FUSED_OUTPUTS = 32


class Totals(NamedTuple):
    """Sums over some rows. Those of two sets of rows add up, field by field."""

    loss: float  # Not computed with a Hessian product.
    mass: float
    derivative: Any  # A flat float64 gradient or Hessian product, or None.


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


def is_finite(matrix: Matrix) -> bool:
    """From one threaded read: times zero, only NaN and infinity leave a trace."""
    count, features = matrix.shape
    if matrix.dtype.kind in "biu":
        return True
    zeros, narrow = np.zeros(features), is_narrow(matrix.dtype)
    truth = np.broadcast_to(0.0, (count, 1))
    sums = fused.totals(
        matrix, None, MSE()._kernel, truth, None, 1, False, zeros, None, False, narrow, 1.0
    )
    return sums is not None and sums[0] == 0


def check_loss(loss: Any) -> None:
    if not isinstance(loss, Loss):
        raise TypeError(
            "loss must be an instance of fastloss.Loss, that is, a mean over samples with one "
            f"prediction, such as fastloss.MSE(); got {loss!r}"
        )
    if loss._kernel.per_class and loss._kernel.axis not in (-1, 1):
        raise ValueError(
            f"the scores have a column for each class, so axis must be -1 or 1, got {loss!r}"
        )


def _for_one_column(weight: NDArray[Any], count: int) -> NDArray[Any]:
    """The weights that a loss takes for a vector of scores, which here is a column."""
    if weight.shape not in ((), (1,), (count,), (count, 1)):
        raise errors.bad_weight_shape(weight.shape, (count,))
    return weight.reshape(()) if weight.shape == (1,) != (count,) else weight


class Samples:
    """X and its targets, validated once and held by reference. There may be no rows."""

    def __init__(
        self, loss: Loss, X: Any, y: Any, sample_weight: Any = None, n_classes: int | None = None
    ) -> None:
        check_loss(loss)
        self.matrix, masked = as_matrix(X)
        self.count, self.features = self.matrix.shape
        y = as_array(y, "y")
        if y.ndim not in (1, 2) or len(y) != self.count or 0 in y.shape[1:]:
            raise ValueError(
                f"X has {self.count} rows, so y must have shape ({self.count},) or "
                f"({self.count}, outputs), but it has shape {y.shape}"
            )
        self.output_shape: tuple[int, ...] = y.shape[1:]
        if loss._kernel.per_class:
            if n_classes is None:
                n_classes = count_classes(loss, y, sample_weight, masked)
            elif (n_classes := parameters.integer("n_classes", n_classes)) < 1:
                raise ValueError(f"n_classes must be at least 1, got {n_classes}")
            self.output_shape = (n_classes,)
            if y.shape[1:] == (1,):
                y = y[:, 0]
        elif n_classes is not None:
            raise ValueError(
                f"n_classes is for losses with a class axis, but {loss!r} has one output for "
                "each column of y"
            )
        if not self.output_shape and sample_weight is not None:
            sample_weight = _for_one_column(as_array(sample_weight, "sample_weight"), self.count)
        shape = (self.count, math.prod(self.output_shape))
        self.targets, self.mass = read_targets(loss, y, sample_weight, shape, masked)
        self.spoilt = self._skipped_rows_not_finite()

    def _skipped_rows_not_finite(self) -> NDArray[np.bool_] | None:
        """These must be left out: a slope of 0 would not keep their NaN from the gradient."""
        if is_finite(self.matrix):
            return None
        spoilt = rows_not_finite(self.matrix)
        offending = spoilt & self.targets.counted()
        if offending.any():
            raise not_finite_error(self.matrix, int(offending.argmax()))
        return spoilt

    def totals(
        self,
        w: Vector,
        v: Vector | None = None,
        *,
        derivative: bool = True,
        rows: Rows | None = None,
        narrow: bool = False,
        scale: float = 1.0,
    ) -> Totals:
        """The sums times `scale`, with the gradient, or the Hessian's product with `v`.

        `w` and `v` are contiguous, and their length says whether there is an intercept. `narrow`
        allows float32 arithmetic if X is float32 too.
        """
        outputs = self.targets.outputs
        intercept = len(w) == (self.features + 1) * outputs
        if not (intercept or len(w) == self.features * outputs) or not (
            v is None or len(v) == len(w)
        ):
            raise ValueError(f"{len(w)} parameters do not fit X, of shape {self.matrix.shape}")
        if self.spoilt is not None:
            rows = np.flatnonzero(~self.spoilt) if rows is None else rows[~self.spoilt[rows]]
        targets = self.targets if rows is None else self.targets.take(rows)
        narrow = narrow and is_narrow(self.matrix.dtype)
        if _is_fused(self.matrix, outputs):
            sums = fused.totals(
                self.matrix, rows, targets.loss._kernel, targets.truth, targets.weight, outputs,
                intercept, w, v, derivative, narrow, scale,
            )  # fmt: skip
        else:
            sums = self._totals_by_blas(targets, w, v, derivative, rows, narrow, scale)
        if sums is None:
            raise self._refusal(w, rows, narrow)
        if not math.isfinite(sums[0]) and self.spoilt is None:
            self._skipped_rows_not_finite()  # X may have changed since it was checked.
        return Totals(*sums)

    def _totals_by_blas(
        self,
        targets: Targets,
        w: Vector,
        v: Vector | None,
        derivative: bool,
        rows: Rows | None,
        narrow: bool,
        scale: float,
    ) -> Totals | None:
        assert not isinstance(self.matrix, Csr)
        shape, dtype = (self.features, targets.outputs), np.float32 if narrow else np.float64
        flat = np.zeros(len(w)) if derivative else None
        try:
            total = blocks.sweep(
                self.matrix,
                rows,
                targets,
                _layer(w, *shape, dtype),
                scale,
                direction=None if v is None else _layer(v, *shape, dtype),
                sums=None if flat is None else _layer(flat, *shape, np.float64),
            )
        except ValueError:  # It names a place in the block, not in the data.
            return None
        return Totals(total, float((self.mass if rows is None else targets.mass()) * scale), flat)

    def _refusal(self, w: Vector, rows: Rows | None, narrow: bool) -> ValueError:
        """The loss's own error: a score that is no probability, or targets changed since."""
        loss, truth, weight, outputs = self.targets
        if rows is not None:
            chosen = np.zeros(
                (self.count,) + (1,) * (truth.ndim - loss._kernel.per_class > 1), bool
            )
            chosen[rows] = True
            weight = chosen if weight is None else np.where(chosen, weight, 0)
        try:
            loss(truth, scores(self.matrix, None, w, outputs, narrow), sample_weight=weight)
        except ValueError as error:
            cause = errors.renamed(error, y_true="y", y_pred="scores")
            return ValueError(f"{loss!r} refused y or the model's scores: {cause}")
        return ValueError(f"{loss!r} refused one of the model's scores")
