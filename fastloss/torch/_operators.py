"""A loss, its gradient and its Hessian product as PyTorch operators, each the last's derivative.

Their tensors have `batch_axes` more axes in front, one for each enclosing `vmap`.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from fastloss.torch._drop_ins import DROP_INS
from fastloss.torch._formulas import Formula, Operands, loss_named, wrapped
from fastloss.torch._library import Operator, batch_in_front, pull_back
from fastloss.torch._modes import is_reverse_mode_only
from fastloss.torch._tensors import view, with_huge_pages

_OPERANDS = "Tensor pred, Tensor? truth, Tensor? weight, Tensor? parameter"
_SETTINGS = "str name, float[] options, str reduction, ScalarType dtype, int batch_axes"


@functools.lru_cache(maxsize=64)
def formula_named(name: str, options: tuple[float, ...], reduction: str) -> Formula:
    """`name` is one of PyTorch's functions, or from `name_of` a loss object."""
    if name in DROP_INS:
        return DROP_INS[name](name, options, reduction)
    return wrapped(name, reduction, loss_named(name))


class _Call(NamedTuple):
    operands: Operands
    factor: Any  # The upstream gradient or the direction, for the operators that take one.
    formula: Any
    dtype: torch.dtype
    batch_axes: int

    def each_in_batch(self, result: Tensor) -> Iterator[tuple[Any, Any, Any]]:
        """The operands, factor and result of each entry, as arrays, which index far faster."""
        arrays = [view(tensor) for tensor in (*self.operands, self.factor, result)]
        for index in np.ndindex(result.shape[: self.batch_axes]):
            *operands, factor, out = [x if x is None else x[(*index, ...)] for x in arrays]
            yield operands, factor, out


def _call(arguments: tuple) -> _Call:
    *tensors, name, options, reduction, dtype, batch_axes = arguments
    formula = formula_named(name, tuple(options), reduction)
    factor = tensors[4] if len(tensors) > 4 else None
    return _Call(arguments[:4], factor, formula, dtype, batch_axes)


class _LossOperator(Operator):
    """For a drop-in, PyTorch's operations take over wherever they are as fast or know more."""

    @classmethod
    def run(cls, call: _Call) -> Tensor:
        raise NotImplementedError

    @classmethod
    def run_in_pytorch(cls, call: _Call) -> Tensor:
        """For data that a drop-in's kernel refuses."""
        raise NotImplementedError

    @classmethod
    def compute(cls, *arguments: Any) -> Tensor:
        call = _call(arguments)
        if not call.formula.reference:
            return cls.run(call)
        with suppress(ValueError):
            return cls.run(call)
        return cls.fake(*arguments).copy_(cls.run_in_pytorch(call))

    @classmethod
    def fake(cls, *arguments: Any) -> Tensor:
        return torch.empty_like(arguments[0])

    @classmethod
    def batched(cls, info: Any, in_dims: tuple, *arguments: Any) -> tuple[Tensor, int]:
        if _call(arguments).formula.reference:
            return super().batched(info, in_dims, *arguments)
        *others, batch_axes = batch_in_front(info, in_dims, arguments)
        return cls.op(*others, batch_axes + 1), 0

    @classmethod
    def pull_back_reference(cls, ctx: Any, tensors: tuple, upstream: Tensor) -> tuple:
        def function(*tensors: Any) -> Tensor:
            return cls.reference(*tensors, *ctx.settings)

        return *pull_back(function, tensors, ctx.needs_input_grad, upstream), None


class Value(_LossOperator):
    schema = f"loss({_OPERANDS}, {_SETTINGS}) -> Tensor"

    @classmethod
    def run(cls, call: _Call) -> Tensor:
        formula = call.formula
        if not call.batch_axes:
            return formula.value(call.operands, call.dtype)
        result = formula.empty_value(call.operands, call.dtype, call.batch_axes)
        with np.errstate(over="ignore"):
            for operands, _, out in call.each_in_batch(result):
                if formula.reduction == "none":
                    formula.fill(operands, out, None, None)
                else:
                    out[...] = formula.fill(operands, None, None, None)
        return result

    @classmethod
    def run_in_pytorch(cls, call: _Call) -> Tensor:
        return call.formula.reference(call.operands, call.dtype)

    @classmethod
    def fake(cls, *arguments: Any) -> Tensor:
        call = _call(arguments)
        return call.formula.empty_value(call.operands, call.dtype, call.batch_axes)

    @classmethod
    def reference(cls, *arguments: Any) -> Tensor:
        return cls.run_in_pytorch(_call(arguments))

    @classmethod
    def record(cls, *arguments: Any) -> Tensor:
        if _call(arguments).formula.reference and not is_reverse_mode_only():
            return cls.reference(*arguments)
        return super().record(*arguments)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple:
        operands = ctx.saved_tensors
        if upstream is None:
            return (None,) * 5
        of_others = any(ctx.needs_input_grad[1:])
        has_reference = _call((*operands, *ctx.settings)).formula.reference
        if has_reference and (of_others or not is_reverse_mode_only()):
            return Value.pull_back_reference(ctx, operands, upstream)
        if of_others:
            refuse_gradient_of("y_true" if ctx.needs_input_grad[1] else "sample_weight")
        return Gradient.op(*operands, upstream, *ctx.settings), None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *others: Any) -> Tensor:
        with _primals(ctx, *others[:2]) as operands:
            return _slope_along(tangent, operands, ctx.settings)


class Gradient(_LossOperator):
    schema = f"loss_gradient({_OPERANDS}, Tensor upstream, {_SETTINGS}) -> Tensor"

    @classmethod
    def run(cls, call: _Call) -> Tensor:
        grad = with_huge_pages(torch.empty_like(call.operands[0]))
        if call.batch_axes:
            for operands, upstream, out in call.each_in_batch(grad):
                call.formula.fill(operands, None, out, upstream)
        else:
            upstream = call.factor if call.factor.ndim else call.factor.item()
            call.formula.fill(call.operands, None, grad, upstream)
        return grad

    @classmethod
    def run_in_pytorch(cls, call: _Call) -> Tensor:
        return call.formula.reference_gradient(call.operands, call.dtype, call.factor)

    @classmethod
    def reference(cls, pred: Tensor, *arguments: Any) -> Tensor:
        def function(pred: Tensor) -> Tensor:
            return Value.reference(pred, *arguments[:3], *arguments[4:])

        return pull_back(function, [pred], [True], arguments[3])[0]

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None) -> tuple:
        *operands, upstream = tensors = ctx.saved_tensors
        call = _call((*tensors, *ctx.settings))
        if direction is None:
            return (None,) * 6
        if call.formula.reference:
            return Gradient.pull_back_reference(ctx, tensors, direction)
        for_pred = for_upstream = None
        if ctx.needs_input_grad[0]:
            factor = call.formula.spread(upstream, operands, call.batch_axes)
            for_pred = _hessian_times(direction * factor, operands, ctx.settings)
        if ctx.needs_input_grad[4]:
            for_upstream = _slope_along(direction, operands, ctx.settings)
        return for_pred, None, None, None, for_upstream, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor | None, *others: Any) -> Tensor:
        with _primals(ctx, *others[:2]) as (*operands, upstream):
            call, parts = _call((*operands, *ctx.settings)), []
            if tangent is not None:
                factor = call.formula.spread(upstream, operands, call.batch_axes)
                parts.append(_hessian_times(tangent * factor, operands, ctx.settings))
            if others[3] is not None:
                parts.append(Gradient.op(*operands, others[3], *ctx.settings))
            return functools.reduce(torch.add, parts)


class HessianProduct(_LossOperator):
    """Differentiable in the direction, which `torch.autograd.functional.hvp` relies on."""

    schema = f"loss_hessp({_OPERANDS}, Tensor direction, {_SETTINGS}) -> Tensor"

    @classmethod
    def run(cls, call: _Call) -> Tensor:
        product = with_huge_pages(torch.empty_like(call.operands[0]))
        whole = [(call.operands, call.factor, product)]
        for operands, direction, out in call.each_in_batch(product) if call.batch_axes else whole:
            call.formula.fill_hessp(operands, direction, out)
        return product

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> tuple:
        for_pred = ctx.next_functions[0][0]
        if for_pred is not None and torch._C._will_engine_execute_node(for_pred):
            _refuse_third_derivative()
        if upstream is None:
            return (None,) * 6
        product = _hessian_times(upstream, ctx.saved_tensors[:4], ctx.settings)
        return None, None, None, None, product, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor | None, *others: Any) -> Tensor:
        if tangent is not None:
            _refuse_third_derivative()
        with _primals(ctx, *others[:2]) as tensors:
            return _hessian_times(others[3], tensors[:4], ctx.settings)


def _slope_along(direction: Tensor, operands: Any, settings: tuple) -> Tensor:
    call = _call((*operands, *settings))
    ones = call.formula.empty_value(operands, call.dtype, call.batch_axes).fill_(1)
    grad = Gradient.op(*operands, ones, *settings)
    return call.formula.gather(grad.to(call.dtype) * direction, operands, call.batch_axes)


def _hessian_times(direction: Tensor, operands: Any, settings: tuple) -> Tensor:
    # The view has a node of its own, which autograd runs only on the way to a third derivative.
    pred, *others = operands
    return HessianProduct.op(pred.view_as(pred), *others, direction, *settings)


@contextmanager
def _primals(ctx: Any, truth_tangent: Any, weight_tangent: Any) -> Iterator[list]:
    """The saved tensors in `jvp`, where PyTorch turns off the forward mode of outer levels too."""
    if truth_tangent is not None or weight_tangent is not None:
        refuse_gradient_of("sample_weight" if truth_tangent is None else "y_true")
    with forward_ad._set_fwd_grad_enabled(True):
        # A compiled graph does not tell `forward_ad` its level, which is always 0.
        yield [x if x is None else forward_ad.unpack_dual(x, level=0)[0] for x in ctx.saved_tensors]


def refuse_gradient_of(name: str) -> NoReturn:
    raise ValueError(
        f"{name} requires a gradient, but fastloss differentiates with respect to the "
        f"prediction only; pass {name}.detach(). The arguments are (y_true, y_pred), "
        "the reverse of PyTorch's order"
    )


def _refuse_third_derivative() -> NoReturn:
    raise NotImplementedError("a wrapped loss has first and second derivatives, but no third")
