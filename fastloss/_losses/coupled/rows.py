"""What Cox's and the ranking losses share: one score for each row, and rows in groups."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import errors
from fastloss._core.groups import Groups, Indices, encode_groups
from fastloss._core.inputs import float_type
from fastloss._kernels.coupled.arrange import are_plain
from fastloss._losses.base import Array
from fastloss._losses.coupled.base import (
    BoundCoupled,
    CoupledLoss,
    Request,
    empty_mean,
    masked_like,
)
from fastloss._losses.weighing import checked_weights

Vector = NDArray[np.float64]

_MOST_ROWS = 2**31 - 1  # Places are uint32, and must leave room for the padding of lists.


class BoundRows(BoundCoupled):
    """Rows are numbered in the C order of `shape`. Only those that are `counted` get to a kernel.

    `weights` are divided by `unit`, a power of two that keeps every sum of them in range.
    """

    def __init__(
        self, loss: Any, y_true: Any, sample_weight: Any, groups: Any, *, keep: bool
    ) -> None:
        super().__init__(loss, y_true, sample_weight, keep=keep)
        self.shape = self._shape_of_rows()
        self.length = math.prod(self.shape)
        if self.length > _MOST_ROWS:
            raise ValueError(
                f"y_true has {self.length} rows, but at most {_MOST_ROWS} can be sorted"
            )
        self.groups = self._read_groups(groups)
        self._prepare()

    def _shape_of_rows(self) -> errors.Shape:
        raise NotImplementedError

    def _arrange(self) -> None:
        """Check the truth of the rows that count, and set `mass` and what `_evaluate` needs."""
        raise NotImplementedError

    def _evaluate(self, request: Request) -> Any:
        """As `_compute`, on contiguous vectors of floats. It need not write to skipped rows."""
        raise NotImplementedError

    def _read_groups(self, groups: Any) -> Groups:
        if groups is not None:
            if len(self.shape) > 1 and self.shape[1:] != (1,):
                raise ValueError(
                    f"with groups, y_true must be a vector, but has shape {self.shape}"
                )
            return encode_groups(groups, self.length)
        count = self.shape[0] if self.shape[1:] not in ((), (1,)) else min(self.length, 1)
        count = count if self.length else 0
        size = self.length // max(count, 1)
        return Groups(np.arange(count), None, np.arange(0, count * size + 1, max(size, 1)))

    def _prepare(self) -> None:
        self.counted: NDArray[np.bool_] | None = None
        self.weights: Vector | None = None
        self.unit = 1.0
        if hasattr(self.y_true, "mask"):
            self.counted = ~self.y_true.mask.reshape(self.length, -1).any(axis=1)
        if self.sample_weight is not None:
            self._read_weights(self.sample_weight)
        self._takes_vectors = self.counted is None and len(self.shape) == 1 and self.length > 0
        self._arrange()

    def _read_weights(self, given: NDArray[Any]) -> None:
        skipped = None if self.counted is None else ~self.counted.reshape(self.shape)
        weights = checked_weights(given, self.shape, skipped)[0].astype(np.float64, "C").ravel()
        heaviest = weights.max(initial=0)
        if not 1e-15 < heaviest < 1e15 and heaviest:
            self.unit = math.ldexp(0.5, math.frexp(heaviest)[1])
            weights /= self.unit
        self.weights, self.counted = weights, None if weights.all() else weights > 0

    def _check(self, valid: NDArray[np.bool_], expected: str, *column: int) -> None:
        if self.counted is not None:
            valid = valid | ~self.counted
        if not valid.all():
            place = [*np.unravel_index(valid.argmin(), self.shape), *column]
            raise errors.bad_value("y_true", self.y_true, place, expected)  # type: ignore[arg-type]

    def _counted_rows(self) -> tuple[Indices, Indices, Indices | None]:
        """A new order of the rows that count, by group; its offsets; and the groups left."""
        groups = self.groups
        order = np.arange(self.length) if groups.order is None else groups.order.copy()
        if self.counted is None:
            return order, groups.offsets, None
        kept = self.counted[order]
        offsets = np.append(0, kept.cumsum())[groups.offsets]
        left = np.flatnonzero(offsets[1:] > offsets[:-1])
        return order[kept], np.append(offsets[left], offsets[-1]), left

    def _compute(self, request: Request) -> Any:
        pred, shape = request.pred, self.shape
        if self._takes_vectors and are_plain(
            self.length, pred, request.v, request.grad, request.second
        ):
            return self._evaluate(request)
        is_column = {pred.shape, shape} == {(self.length,), (self.length, 1)}
        if pred.shape != shape and pred.ndim and not is_column:
            raise ValueError(
                f"y_pred has shape {pred.shape}, but y_true, of shape {self.y_true.shape}, needs "
                f"scores of shape {shape}"
            )
        if not self.length and request.reduction == "mean":
            raise empty_mean(pred.shape)
        if hasattr(pred, "mask"):
            fewer = copy.copy(self)
            fewer.y_true = masked_like(self.spec, self.y_true, pred.mask)
            fewer._prepare()
            request.pred = np.asarray(pred)
            return fewer._compute(request)

        dtype, given = float_type(pred), (request.grad, request.second)
        request.pred = self._vector(pred, dtype)
        if request.v is not None:
            request.v = self._vector(request.v, float_type(request.v))
        direct = pred.ndim and self.counted is None
        new = np.empty if self.counted is None else np.zeros
        request.grad, request.second = vectors = [
            None
            if out is None
            else np.asarray(out).ravel()
            if direct and out.dtype == dtype and out.flags.carray
            else new(self.length, dtype)
            for out in given
        ]
        if not pred.ndim:  # One score for all, which no loss here depends on.
            request.grad = request.second = None
        value = self._evaluate(request)
        for out, vector in zip(given, vectors, strict=True):
            if out is not None and vector.base is None:  # type: ignore[union-attr]
                out[...] = vector.reshape(pred.shape) if pred.ndim else 0 * request.pred.sum()  # type: ignore[union-attr]
        return value

    def best_constant(self, **options: Any) -> float:
        """0, as every constant has the same loss."""
        return 0.0

    def _vector(self, array: NDArray[Any], dtype: Any) -> Array:
        if not array.ndim:
            return np.full(self.length, array, dtype)
        vector = array.astype(dtype, "C", copy=False).ravel()
        return vector if vector.flags.aligned else vector.copy()

    def score_products(self, y_pred: Array, features: Vector) -> Vector:
        """The middle of the sandwich: the weighted sum of the samples' gradients times themselves.

        Those are by the coefficients of `features`, which has a line for each.
        """
        raise NotImplementedError


class RowsLoss(CoupledLoss):
    """A loss that compares scores within groups, and so ignores a shift."""

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """0, as every constant has the same loss."""
        self._bound(y_true, sample_weight, groups, False)
        return 0.0
