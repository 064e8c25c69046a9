"""A loss outside any trace: one pass for the value and the gradient, and no dispatcher.

The forward pass cannot know the upstream gradient, so it multiplies by the last one that this
formula met. A constant factor, as from gradient accumulation or a weighted sum of losses, then
costs nothing. After a wrong guess the kernel runs again, so the guess never shows in the result.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fastloss.torch._formulas import Formula, Operands
from fastloss.torch._modes import is_eager, is_saving_memory
from fastloss.torch._tensors import with_huge_pages

_FULL_PRECISION = (torch.float32, torch.float64)


def evaluate(formula: Formula, operands: Operands, dtype: torch.dtype) -> Tensor:
    """Only the prediction may require a gradient."""
    if operands[0].requires_grad and torch.is_grad_enabled():
        return _apply(operands[0], (formula, operands, dtype))
    return formula.value(operands, dtype)


class FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pred: Tensor, call: tuple) -> Tensor:
        formula, operands, dtype = call
        ctx.save_for_backward(*operands)
        # Scaling a gradient by sample takes a pass, as does putting it off. That is the cheaper
        # for the class losses alone, and in half precision it would round twice.
        early = formula.reduction != "none" or (
            formula.column_axis is not None and pred.dtype in _FULL_PRECISION
        )
        grad = None
        if early and not is_saving_memory():
            grad = with_huge_pages(torch.empty_like(pred))
        guess = formula.expected_upstream
        ctx.state = formula, dtype, grad, guess
        return formula.value(operands, dtype, grad, None if grad is None else guess)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        formula, dtype, grad, guess = ctx.state
        ctx.state = formula, dtype, None, guess  # Autograd adopts a gradient that nobody holds.
        if not torch.is_grad_enabled() and is_eager() and torch._C._has_storage(upstream):
            if grad is not None and not upstream.ndim and upstream.item() == guess:
                return grad, None
            return _late_gradient(ctx, formula, grad, guess, upstream), None
        settings = formula.name, formula.options, formula.reduction, dtype, 0
        return torch.ops.fastloss.loss_gradient.default(
            *ctx.saved_tensors, upstream, *settings
        ), None


def _late_gradient(
    ctx: Any, formula: Formula, grad: Tensor | None, guess: float, upstream: Tensor
) -> Tensor:
    factor: Any = upstream if formula.reduction == "none" else upstream.item()
    if formula.reduction != "none":
        # An extreme factor would change the precision in which the value is computed.
        formula.expected_upstream = factor if 1e-9 < abs(factor) < 1e9 else 1.0
    elif grad is not None and math.isfinite(upstream.sum()):  # Skipped samples must stay at 0.
        return grad.mul_(formula.spread(upstream, grad))
    try:
        operands = ctx.saved_tensors
    except RuntimeError:  # They were changed in place, which PyTorch's cross-entropy allows.
        if grad is None or grad.dtype is torch.float16 or upstream.ndim:
            raise
        return grad.mul_(factor / guess)
    if grad is None:
        grad = with_huge_pages(torch.empty_like(operands[0]))
    formula.fill(operands, None, grad, factor)
    return grad


# Function.apply only checks for torch.func, at a tenth of the cost of a small call.
_apply = super(torch.autograd.Function, FusedLoss).apply
