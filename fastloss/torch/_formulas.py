"""A loss with its reduction, as the operators run it and as a graph names it."""

import base64
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss.torch._kernel_calls import fill, on_pytorchs_threads
from fastloss.torch._tensors import scalar, view, with_huge_pages

REDUCTIONS = ("mean", "sum", "none")

# The prediction, the truth, the sample weights, and one more array: class weights, say, or groups.
Operands = tuple[Any, Any, Any, Any]


class Formula:
    """`name` and `options` are all that another process needs to make it again."""

    # PyTorch's own operations for the same result, if it has any.
    reference: Callable[..., Tensor] | None = None

    def __init__(
        self, name: str, options: tuple[float, ...], reduction: str, column_axis: int | None
    ) -> None:
        self.name, self.options, self.reduction = name, options, reduction
        self.column_axis = column_axis  # The prediction's axis that is not a sample axis.
        self.expected_upstream = 1.0

    def fill(self, operands: Operands, values: Any, grad: Any, upstream: Any) -> Any:
        """Write the outputs that are not None, and return the reduced value."""
        raise NotImplementedError

    def fill_hessp(self, operands: Operands, direction: Any, product: Any) -> None:
        raise NotImplementedError

    def columns_at(self, batch_axes: int) -> int | None:
        axis = self.column_axis
        return axis if axis is None or axis < 0 else axis + batch_axes

    def empty_value(self, operands: Operands, dtype: torch.dtype, batch_axes: int = 0) -> Tensor:
        pred = operands[0]
        if self.reduction != "none":
            return pred.new_empty(pred.shape[:batch_axes], dtype=dtype)
        axis = self.columns_at(batch_axes)
        if axis is None:
            return torch.empty_like(pred, dtype=dtype)
        shape = list(pred.shape)
        if -len(shape) <= axis < len(shape):  # If not, the loss raises the error.
            del shape[axis]
        return pred.new_empty(shape, dtype=dtype)

    def value(
        self,
        operands: Operands,
        dtype: torch.dtype,
        grad: Tensor | None = None,
        upstream: Any = None,
    ) -> Tensor:
        """The loss. The same pass writes `upstream` times its gradient to `grad`, if given."""
        if self.reduction != "none":
            return scalar(float(self.fill(operands, None, grad, upstream)), dtype)
        values = with_huge_pages(self.empty_value(operands, dtype))
        self.fill(operands, values, grad, upstream)
        return values

    def spread(self, upstream: Tensor, operands: Operands, batch_axes: int = 0) -> Tensor:
        """A tensor of the value's shape, lined up with the prediction."""
        if self.reduction != "none":
            return _with_axes(upstream, operands[0].ndim)
        axis = self.columns_at(batch_axes)
        return upstream if axis is None else upstream.unsqueeze(axis)

    def gather(self, terms: Tensor, operands: Operands, batch_axes: int) -> Tensor:
        """The transpose of `spread`: a tensor of the prediction's shape, summed to the value's."""
        if self.reduction != "none":
            return terms.reshape(*terms.shape[:batch_axes], -1).sum(-1)
        axis = self.columns_at(batch_axes)
        return terms if axis is None else terms.sum(axis)


class Wrapped(Formula):
    """Any loss object, under fastloss's own conventions."""

    def __init__(self, name: str, reduction: str, loss: BaseLoss) -> None:
        spec = loss.spec
        super().__init__(name, (), reduction, -1 if len(spec.predictions) > 1 else spec.class_axis)
        self.loss, self.spec = loss, spec

    def fill(self, operands: Operands, values: Any, grad: Any, upstream: Any) -> Any:
        pred, truth, weight, _ = operands
        return fill(self.loss, self.reduction, pred, truth, weight, values, grad, upstream)

    def fill_hessp(self, operands: Operands, direction: Any, product: Any) -> None:
        pred, truth, weight, _ = map(view, operands)
        arguments = self.loss, truth, pred, view(direction), weight, self.reduction, view(product)
        on_pytorchs_threads(protocol.fill_hessp, *arguments)


class Coupled(Wrapped):
    """A loss that compares rows. The last operand is their groups, as integers.

    Unreduced, it has a value for each group. Without groups, that is for each entry of the first
    axis, or one for a whole vector of scores.
    """

    def __init__(self, name: str, reduction: str, loss: BaseLoss) -> None:
        super().__init__(name, reduction, loss)
        self.column_axis = None

    def call(self, method: str, operands: Operands, *more: Any, **options: Any) -> Any:
        pred, truth, weight, groups = map(view, operands)
        options |= {"sample_weight": weight, "groups": groups, "reduction": self.reduction}
        return on_pytorchs_threads(getattr(self.loss, method), truth, pred, *more, **options)

    def fill(self, operands: Operands, values: Any, grad: Any, upstream: Any) -> Any:
        if grad is None:
            value = self.call("__call__", operands)
        else:
            value, _ = self.call(
                "value_and_grad", operands, out=view(grad), upstream=view(upstream)
            )
        if values is not None:
            view(values)[...] = value
        return value

    def fill_hessp(self, operands: Operands, direction: Any, product: Any) -> None:
        self.call("hessp", operands, view(direction), out=view(product))

    def value_count(self, operands: Operands, batch_axes: int) -> int:
        pred, groups = operands[0], operands[3]
        if groups is not None:
            return _distinct(groups, batch_axes)[0].shape[0]
        shape = tuple(pred.shape[batch_axes:])
        is_vector = self.spec.coupling != "overlap" and shape[1:] in ((), (1,))
        return 1 if is_vector or not shape else shape[0]

    def empty_value(self, operands: Operands, dtype: torch.dtype, batch_axes: int = 0) -> Tensor:
        shape = list(operands[0].shape[:batch_axes])
        if self.reduction == "none":
            shape.append(self.value_count(operands, batch_axes))
        return operands[0].new_empty(shape, dtype=dtype)

    def spread(self, upstream: Tensor, operands: Operands, batch_axes: int = 0) -> Tensor:
        if self.reduction == "none" and operands[3] is not None:
            upstream = upstream[..., _distinct(operands[3], batch_axes)[1]]
        return _with_axes(upstream, operands[0].ndim)

    def gather(self, terms: Tensor, operands: Operands, batch_axes: int) -> Tensor:
        if self.reduction != "none":
            return super().gather(terms, operands, batch_axes)
        batch, count = terms.shape[:batch_axes], self.value_count(operands, batch_axes)
        if operands[3] is None:
            return terms.reshape(*batch, count, -1).sum(-1)
        places = _distinct(operands[3], batch_axes)[1]
        return terms.new_zeros(*batch, count).index_add(-1, places, terms.reshape(*batch, -1))


def wrapped(name: str, reduction: str, loss: BaseLoss) -> Wrapped:
    return (Coupled if loss.spec.couples_rows else Wrapped)(name, reduction, loss)


def _distinct(groups: Tensor, batch_axes: int) -> tuple[Tensor, Tensor]:
    """The sorted labels, and each row's place among them."""
    if any(groups.stride()[:batch_axes]):
        raise ValueError('with reduction="none", vmap needs the same groups for every entry')
    return groups[(0,) * batch_axes].flatten().unique(return_inverse=True)


def _with_axes(tensor: Tensor, count: int) -> Tensor:
    return tensor.reshape((*tensor.shape, *[1] * (count - tensor.ndim)))


def name_of(loss: BaseLoss) -> str:
    """A loss as text that a graph can hold: its class, for a reader, and its stored format."""
    stored = pickle.dumps(protocol.without_subclass(loss), protocol=5)
    return f"{type(loss).__name__}:{base64.b64encode(stored).decode()}"


def loss_named(name: str) -> BaseLoss:
    return pickle.loads(base64.b64decode(name.rpartition(":")[2]))


def check_reduction(reduction: Any) -> None:
    if not (isinstance(reduction, str) and reduction in REDUCTIONS):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
