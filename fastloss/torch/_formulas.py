"""A loss with its reduction, as the operators run it and as a graph names it."""

import base64
import pickle
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss.torch._kernel_calls import fill
from fastloss.torch._tensors import scalar, view, with_huge_pages

REDUCTIONS = ("mean", "sum", "none")

# The prediction, the truth, the sample weights, and an array parameter such as class weights.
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

    def empty_value(self, pred: Tensor, dtype: torch.dtype, batch_axes: int = 0) -> Tensor:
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
        values = with_huge_pages(self.empty_value(operands[0], dtype))
        self.fill(operands, values, grad, upstream)
        return values

    def spread(self, upstream: Tensor, pred: Tensor, batch_axes: int = 0) -> Tensor:
        """A tensor of the value's shape, lined up with the prediction."""
        if self.reduction != "none":
            return upstream.reshape((*upstream.shape, *[1] * (pred.ndim - batch_axes)))
        axis = self.columns_at(batch_axes)
        return upstream if axis is None else upstream.unsqueeze(axis)

    def gather(self, terms: Tensor, batch_axes: int) -> Tensor:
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
        protocol.fill_hessp(
            self.loss, truth, pred, view(direction), weight, self.reduction, view(product)
        )


def name_of(loss: BaseLoss) -> str:
    """A loss as text that a graph can hold: its class, for a reader, and its stored format."""
    stored = pickle.dumps(protocol.without_subclass(loss), protocol=5)
    return f"{type(loss).__name__}:{base64.b64encode(stored).decode()}"


def loss_named(name: str) -> BaseLoss:
    return pickle.loads(base64.b64decode(name.rpartition(":")[2]))


def check_reduction(reduction: Any) -> None:
    if not (isinstance(reduction, str) and reduction in REDUCTIONS):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
