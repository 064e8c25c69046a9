"""The methods of a loss that couples rows. Every call binds the truth first."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import errors
from fastloss._core.inputs import float_type
from fastloss._core.names import check_names, names_of
from fastloss._core.records import survival_table
from fastloss._core.spec import Spec
from fastloss._losses import protocol
from fastloss._losses.base import Array, BaseLoss, Reduction
from fastloss._losses.bound import BoundLoss
from fastloss._losses.own_call import check_gradient_buffer, is_same_view, plain_array
from fastloss._losses.targets import frozen_copy
from fastloss._losses.weighing import check_reduction, checked_upstream

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class Request:
    """One call's checked arguments, and the arrays that take its derivatives."""

    __slots__ = ("grad", "pred", "reduction", "second", "upstream", "v")

    def __init__(
        self, pred: Any, v: Any, reduction: str, upstream: Any, grad: Any, second: Any
    ) -> None:
        self.pred, self.v, self.reduction, self.upstream = pred, v, reduction, upstream
        self.grad, self.second = grad, second

    def factor(self, values: int, mass: float) -> Any:
        """For the derivatives of the summed loss: a number, or one for each of the values."""
        factor = 1.0 if self.reduction != "mean" else 1 / mass if mass else 0.0
        if self.upstream is None:
            return factor
        return factor * checked_upstream(self.upstream, self.reduction, values)

    def reduced(self, values: Any, mass: float) -> Any:
        """From the loss of each group, or under a reduction from their sum as well."""
        if self.reduction == "none":
            return values.astype(float_type(self.pred), copy=False)
        total = values if isinstance(values, float) else np.add.reduce(values)
        return np.float64(total if self.reduction == "sum" else total / mass if mass else 0.0)


class BoundCoupled(BoundLoss):
    """What `bind` returns. A subclass prepares the truth, and computes a `Request`."""

    mass: float  # The mean's denominator.

    def __init__(self, loss: Any, y_true: Any, sample_weight: Any, *, keep: bool) -> None:
        self.loss, self._names = loss, None
        if type(y_true) is not np.ndarray or not _is_plain(sample_weight):
            check_names(loss.spec, y_true, None, sample_weight)
            names = names_of(y_true), names_of(sample_weight)
            self._names = names if any(names) else None
        self.y_true = plain_array(y_true, "y_true")
        self.sample_weight = (
            None if sample_weight is None else plain_array(sample_weight, "sample_weight")
        )
        if keep:
            self.y_true = frozen_copy(self.y_true)
            if self.sample_weight is not None:
                self.sample_weight = frozen_copy(self.sample_weight)

    def _compute(self, request: Request) -> Any:
        """Write the derivatives, and return the value unless a second derivative is wanted."""
        raise NotImplementedError

    def __call__(self, y_pred: ArrayLike, *, reduction: Reduction = "mean") -> Any:  # type: ignore[override]
        """The loss."""
        return self._compute(self._request(y_pred, None, reduction, None))

    def value_and_grad(  # type: ignore[override]
        self,
        y_pred: ArrayLike,
        *,
        reduction: Reduction = "mean",
        out: Array | None = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[Any, Array]:
        """The loss and its gradient."""
        request = self._request(y_pred, None, reduction, upstream)
        grad = request.grad = self._output(request, out)
        return self._compute(request), _delivered(grad, out)

    def grad_and_hess(  # type: ignore[override]
        self,
        y_pred: ArrayLike,
        *,
        reduction: Reduction = "mean",
        out: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """The gradient and the exact diagonal of the Hessian."""
        request = self._request(y_pred, None, reduction, None)
        if out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
            raise TypeError("out must be a pair: for the gradient and for the Hessian")
        first, second = out or (None, None)
        grad, hess = self._output(request, first), self._output(request, second)
        if out is not None and np.shares_memory(grad, hess):
            raise ValueError("the two arrays of out overlap each other")
        request.grad, request.second = grad, hess
        self._compute(request)
        return _delivered(grad, first), _delivered(hess, second)

    def hessp(
        self,
        y_pred: ArrayLike,
        v: ArrayLike,
        *,
        reduction: Reduction = "mean",
        out: Array | None = None,
    ) -> Array:
        """The exact Hessian times `v`, which has `y_pred`'s shape."""
        request = self._request(y_pred, plain_array(v, "v"), reduction, None)
        product = request.second = self._output(request, out)
        self._compute(request)
        return _delivered(product, out)

    def _request(self, y_pred: Any, v: Any, reduction: Any, upstream: Any) -> Request:
        check_reduction(reduction)
        if self._names and type(y_pred) is not np.ndarray:
            check_names(self.spec, self._names[0], y_pred, self._names[1])
        pred = plain_array(y_pred, "y_pred")
        if v is not None:
            if v.shape != pred.shape:
                raise ValueError(f"v has shape {v.shape}, but y_pred has shape {pred.shape}")
            v = v.filled(0) if hasattr(v, "mask") else v
        upstream = None if upstream is None else plain_array(upstream, "upstream")
        return Request(pred, v, reduction, upstream, None, None)

    def _output(self, request: Request, out: Any) -> Array:
        pred = request.pred
        if out is None:
            dtype = pred.dtype if pred.dtype in FLOATS else float_type(pred)
            return (
                np.empty(pred.shape, dtype)
                if pred.ndim == 1
                else np.empty_like(pred, dtype, subok=False)
            )
        v = None if isinstance(out, np.ndarray) and is_same_view(out, request.v) else request.v
        others = {"sample_weight": self.sample_weight, "v": v, "upstream": request.upstream}
        check_gradient_buffer(out, pred, "y_pred", y_true=self.y_true, **others)
        return out


def _is_plain(data: Any) -> bool:
    return data is None or type(data) is np.ndarray


def _delivered(result: Any, out: Any) -> Any:
    return result if result.ndim or out is not None else result[()]


def empty_mean(shape: errors.Shape) -> ValueError:
    return ValueError(f"the mean of no samples is undefined: y_pred has shape {shape}")


class CoupledLoss(BaseLoss):
    """A loss in which a row's gradient depends on other rows. `groups` says on which."""

    @property
    def spec(self) -> Spec:
        raise NotImplementedError

    def _bound(self, y_true: Any, sample_weight: Any, groups: Any, keep: bool) -> BoundCoupled:
        raise NotImplementedError

    def bind(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> BoundCoupled:
        """This loss of `y_pred` alone, on a copy of the truth that is checked and sorted once."""
        protocol.checked_spec(self, whole_data=True)
        return self._bound(y_true, sample_weight, groups, True)

    def __call__(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The loss."""
        return self._for(y_true, y_pred, sample_weight, groups)(y_pred, reduction=reduction)

    def value_and_grad(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Array | None = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[Any, Array]:
        """The loss and its gradient with respect to `y_pred`.

        `upstream` multiplies the gradient and not the value. It is a number, or with
        `reduction="none"` one for each value.
        """
        bound = self._for(y_true, y_pred, sample_weight, groups)
        return bound.value_and_grad(y_pred, reduction=reduction, out=out, upstream=upstream)

    def grad_and_hess(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """The gradient and the exact diagonal of the Hessian, both in `y_pred`'s shape."""
        bound = self._for(y_true, y_pred, sample_weight, groups)
        return bound.grad_and_hess(y_pred, reduction=reduction, out=out)

    def hessp(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        v: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Array | None = None,
    ) -> Array:
        """The exact Hessian times `v`, which has `y_pred`'s shape."""
        bound = self._for(y_true, y_pred, sample_weight, groups)
        return bound.hessp(y_pred, v, reduction=reduction, out=out)

    def _for(self, y_true: Any, y_pred: Any, sample_weight: Any, groups: Any) -> BoundCoupled:
        """Bound for one call. A row that the prediction's mask hides may have any truth."""
        if hasattr(type(y_pred), "filled") and self.spec.class_axis is None:
            y_true = plain_array(survival_table(self.spec, y_true), "y_true")
            y_true = masked_like(self.spec, y_true, np.ma.getmaskarray(y_pred))
        return self._bound(y_true, sample_weight, groups, False)

    def _as_function(
        self,
        y_true: Any,
        y_pred: Any,
        sample_weight: Any,
        groups: Any,
        reduction: Reduction,
        return_grad: bool,
        out: Any,
    ) -> Any:
        if out is not None and not return_grad:
            raise ValueError("out takes the gradient, so it needs return_grad=True")
        bound = self._for(y_true, y_pred, sample_weight, groups)
        if return_grad:
            return bound.value_and_grad(y_pred, reduction=reduction, out=out)
        return bound(y_pred, reduction=reduction)


def masked_like(spec: Spec, y: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[Any]:
    """The truth, masked in the rows of `mask` too. A misfit is left to be found later."""
    shape = (*y.shape[:-1], 1) if len(spec.truths) > 1 else y.shape
    if mask.size not in (1, np.prod(shape)):
        return y
    hidden = mask.reshape(() if mask.size == 1 else shape) | np.ma.getmaskarray(y)
    return np.ma.MaskedArray(np.asarray(y), hidden)
