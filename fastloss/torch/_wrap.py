"""Any loss object as a module, under fastloss's own conventions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastloss._core import errors, inputs, stored
from fastloss._core.groups import encode_groups
from fastloss._core.spec import Spec
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss, Reduction
from fastloss.torch import _eager
from fastloss.torch._formulas import REDUCTIONS, Wrapped, check_reduction, name_of, wrapped
from fastloss.torch._modes import is_eager
from fastloss.torch._operators import refuse_gradient_of
from fastloss.torch._own_call import call_loss
from fastloss.torch._tensors import view

_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_ARGUMENTS = ("y_pred", "y_true", "sample_weight", "groups")
_PLAIN = (Tensor, torch.nn.Parameter)


@stored.public("fastloss.torch")
def wrap(loss: BaseLoss) -> torch.nn.Module:
    """`loss` as a module that takes CPU tensors and supports autograd, tracing and `torch.func`.

    The module is called as the loss is: `(y_true, y_pred, *, sample_weight=None,
    reduction="mean")`, with the truth first, unlike PyTorch's own losses. A loss that takes
    `groups` takes them here too. The result is float32 for a float32, float16 or bfloat16
    prediction, and otherwise float64.

    Examples
    --------
    >>> logits = torch.zeros(2, requires_grad=True)
    >>> wrap(fastloss.SigmoidCrossEntropy())(torch.tensor([0, 1]), logits).backward()
    >>> logits.grad
    tensor([ 0.2500, -0.2500])
    """
    spec = protocol.checked_spec(loss, whole_data=True, any_call=True)
    if spec.own_call:
        return _OfOwnCall(loss)
    if spec.couples_rows:
        return _OfGroups(loss)
    if len(spec.predictions) > 1:
        return _OfColumns(loss)
    return _OfPrediction(loss) if spec.truths else _OfDistribution(loss)


class _OfOwnCall(torch.nn.Module):
    def __init__(self, loss: BaseLoss) -> None:
        super().__init__()
        self.loss = loss

    def extra_repr(self) -> str:
        return repr(self.loss)

    def __reduce__(self) -> tuple:
        return wrap, (self.loss,), self.__getstate__()

    def forward(self, *arrays: Any, **options: Any) -> Tensor:
        return call_loss(self.loss, arrays, options)


class _Criterion(torch.nn.Module):
    def __init__(self, loss: BaseLoss) -> None:
        super().__init__()
        self.loss = loss

    @property
    def loss(self) -> BaseLoss:
        return self._formulas["mean"].loss

    @loss.setter
    def loss(self, loss: BaseLoss) -> None:
        protocol.checked_spec(loss, whole_data=True)
        name = name_of(loss)  # Now, as a compiler could not follow it.
        self._formulas = {reduction: wrapped(name, reduction, loss) for reduction in REDUCTIONS}

    def extra_repr(self) -> str:
        return repr(self.loss)

    def __reduce__(self) -> tuple:
        state = self.__getstate__()
        del state["_formulas"]
        return wrap, (self.loss,), state

    def _evaluate(
        self, truth: Any, pred: Any, weight: Any, reduction: str, groups: Any = None
    ) -> Tensor:
        check_reduction(reduction)
        formula = self._formulas[reduction]
        spec = formula.spec
        if reduction != "mean" and spec.coupling == "total":
            raise ValueError(
                f"{self.loss} is a function of a mean, so it cannot have reduction={reduction!r}"
            )
        if not (
            isinstance(pred, Tensor)
            and (isinstance(truth, Tensor) or not spec.truths)
            and (weight is None or isinstance(weight, Tensor))
        ):
            truth, pred, weight = _as_tensors(formula, truth, pred, weight)
        eager = is_eager()
        for argument, tensor in zip(_ARGUMENTS, (pred, truth, weight, groups), strict=True):
            if tensor is None:
                continue
            if not tensor.is_cpu:
                raise ValueError(
                    f"{argument} is on the device {tensor.device}, but fastloss computes on the "
                    f"CPU only; pass {argument}.cpu()"
                )
            if tensor.requires_grad and argument != "y_pred" and torch.is_grad_enabled():
                refuse_gradient_of(argument)
            eager = eager and type(tensor) in _PLAIN
        if truth is not None and not spec.per_class and pred.ndim == (len(spec.predictions) > 1):
            # One prediction for all. Each sample has its own upstream gradient, and autograd sums.
            pred = pred.expand((*_sample_shape(spec, truth.shape), *pred.shape))
        operands = pred, truth, weight, groups
        dtype = torch.float32 if pred.dtype in _NARROW else torch.float64
        if eager:
            return _eager.evaluate(formula, operands, dtype)
        return torch.ops.fastloss.loss.default(*operands, formula.name, [], reduction, dtype, 0)


class _OfPrediction(_Criterion):
    def forward(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, reduction: Reduction = "mean"
    ) -> Tensor:
        return self._evaluate(y_true, y_pred, sample_weight, reduction)


class _OfDistribution(_Criterion):
    def forward(
        self, p: Any, *, sample_weight: Any = None, reduction: Reduction = "mean"
    ) -> Tensor:
        return self._evaluate(None, p, sample_weight, reduction)


class _OfGroups(_Criterion):
    def forward(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        reduction: Reduction = "mean",
    ) -> Tensor:
        if groups is not None and not isinstance(groups, Tensor):
            groups = torch.from_numpy(encode_groups(groups, len(y_true)).codes.astype(np.int64))
        return self._evaluate(y_true, y_pred, sample_weight, reduction, groups)


class _OfColumns(_Criterion):
    """The predictions come as the columns of one tensor, or apart, in order or by name."""

    def forward(
        self,
        y_true: Any,
        *predictions: Any,
        sample_weight: Any = None,
        reduction: Reduction = "mean",
        **named: Any,
    ) -> Tensor:
        spec = self._formulas["mean"].spec
        names = ("y_pred",) if len(predictions) + len(named) == 1 else spec.predictions
        if len(predictions) > len(names) or set(named) != set(names[len(predictions) :]):
            raise TypeError(f"after y_true, pass y_pred or else {', '.join(spec.predictions)}")
        columns = [*predictions, *[named[name] for name in names[len(predictions) :]]]
        if len(columns) == 1:
            return self._evaluate(y_true, columns[0], sample_weight, reduction)
        columns = [_as_tensor(column, name) for column, name in zip(columns, names, strict=True)]
        shape = next((column.shape for column in columns if column.ndim), None)
        if shape is None:
            shape = _sample_shape(spec, np.shape(y_true))
        # As in PyTorch's promotion, a single number does not widen the arrays beside it.
        deciding = [column for column in columns if column.ndim] or columns
        dtype = torch.float32 if all(x.dtype in _NARROW for x in deciding) else torch.float64
        columns = [
            _in_shape(column.to(dtype), shape, name, names[0])
            for column, name in zip(columns, names, strict=True)
        ]
        return self._evaluate(y_true, torch.stack(columns).movedim(0, -1), sample_weight, reduction)


def _sample_shape(spec: Spec, truth_shape: tuple) -> tuple:
    return truth_shape[:-1] if len(spec.truths) > 1 else truth_shape


def _in_shape(column: Tensor, shape: tuple, name: str, first_name: str) -> Tensor:
    if not column.ndim:
        return column.expand(shape)
    own, shape = tuple(column.shape), tuple(shape)
    if not (own == shape or (own, shape) in [((shape[0], 1), own[:1]), (shape[:1], (own[0], 1))]):
        raise errors.shapes_differ(name, own, first_name, shape)
    return column.reshape(shape)


def _as_tensor(data: Any, name: str) -> Tensor:
    if isinstance(data, Tensor):
        return data
    if isinstance(data, list | tuple) and any(getattr(x, "requires_grad", False) for x in data):
        raise TypeError(
            "a list of tensors that require a gradient would lose it; join them with torch.stack"
        )
    if type(data) in (int, float) or torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(data, dtype=torch.float64, device="cpu")
    array = inputs.as_array(data, name)
    if type(array) is not np.ndarray:
        raise TypeError(f"{name} has masked entries; give those samples a sample_weight of 0")
    return torch.from_numpy(array.astype(np.int64 if array.dtype.kind == "i" else np.float64))


def _as_tensors(formula: Wrapped, truth: Any, pred: Any, weight: Any) -> tuple:
    """Lists, frames and arrays as tensors. Masked entries become weights of 0."""
    given = {"y_true": truth, "y_pred": pred, "sample_weight": weight}
    if formula.spec.row_holds == "members" and isinstance(pred, np.ma.MaskedArray):
        raise TypeError("a tensor cannot leave out masked members; call the loss itself")
    plain = formula.spec.couples_rows or torch.compiler.is_dynamo_compiling()
    if not plain and any(map(np.ma.is_masked, given.values())):
        shapes = [None if data is None else tuple(np.shape(data)) for data in given.values()]
        pairing = protocol.layout(formula.loss, *shapes)  # type: ignore[arg-type]
        axes = len(pairing.samples)
        weights = np.ones(pairing.samples)
        if weight is not None:
            kept = np.ma.filled(inputs.as_array(view(weight), "sample_weight"), 0)
            kept = kept if pairing.weight_axis < 0 else kept.squeeze(pairing.weight_axis)
            weights *= kept.reshape(kept.shape[:axes] + (1,) * (axes - kept.ndim))
        for data, axis in (truth, pairing.truth_axis), (pred, pairing.pred_axis):
            if np.ma.is_masked(data):
                np.copyto(weights, 0, where=inputs.sample_mask(data, axis, axes))
        given = {name: np.ma.filled(x, 0) if np.ma.is_masked(x) else x for name, x in given.items()}
        given["sample_weight"] = weights
    optional = ("sample_weight",) if formula.spec.truths else ("sample_weight", "y_true")
    return tuple(
        None if data is None and name in optional else _as_tensor(data, name)
        for name, data in given.items()
    )
