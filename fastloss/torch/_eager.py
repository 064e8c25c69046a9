"""A loss outside any trace: one pass for the value and the gradient, and no dispatcher.

The forward pass cannot know the upstream gradient. A gradient that is still in the cache is simply
scaled afterwards. But a large one would take another pass through memory, and one in half precision
would be rounded twice. So the kernel multiplies those by the last upstream gradient that the
formula met, and a constant factor, as in gradient accumulation, costs nothing. After a wrong guess
the kernel runs again, so the guess never shows in the result.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fastloss.torch._formulas import Formula, Operands
from fastloss.torch._modes import is_eager, is_saving_memory
from fastloss.torch._tensors import with_huge_pages

_CACHED_BYTES = 1 << 24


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
        if formula.reduction == "none":
            # An elementwise kernel runs again in less time than a multiplication takes.
            early, guess = formula.column_axis is not None and pred.itemsize > 2, None
        elif pred.itemsize > 2 and pred.nbytes < _CACHED_BYTES:
            early, guess = True, None
        else:
            early, guess = True, formula.expected_upstream
        grad = with_huge_pages(torch.empty_like(pred)) if early and not is_saving_memory() else None
        ctx.state = formula, dtype, grad, guess
        return formula.value(operands, dtype, grad, guess if grad is not None else None)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        formula, dtype, grad, guess = ctx.state
        ctx.state = formula, dtype, None, guess  # Autograd adopts a gradient that nobody holds.
        if not torch.is_grad_enabled() and is_eager() and torch._C._has_storage(upstream):
            if grad is not None and not upstream.ndim and upstream.item() == (guess or 1):
                return grad, None
            return _late_gradient(ctx, formula, grad, guess, upstream), None
        settings = formula.name, formula.options, formula.reduction, dtype, 0
        return torch.ops.fastloss.loss_gradient.default(
            *ctx.saved_tensors, upstream, *settings
        ), None


def _late_gradient(
    ctx: Any, formula: Formula, grad: Tensor | None, guess: float | None, upstream: Tensor
) -> Tensor:
    factor: Any = upstream if upstream.ndim else upstream.item()
    if guess is not None:
        # An extreme factor would change the precision in which the value is computed.
        formula.expected_upstream = factor if 1e-9 < abs(factor) < 1e9 else 1.0
    elif grad is not None and math.isfinite(upstream.sum() if upstream.ndim else factor):
        # An infinite factor is left to the kernel, which keeps skipped samples at 0.
        return grad.mul_(formula.spread(upstream, (grad, None, None, None)))
    try:
        operands = ctx.saved_tensors
    except RuntimeError:  # They were changed in place, which PyTorch's cross-entropy allows.
        if grad is None or guess is None or grad.dtype is torch.float16:
            raise
        return grad.mul_(factor / guess)
    if grad is None:
        grad = with_huge_pages(torch.empty_like(operands[0]))
    formula.fill(operands, None, grad, factor)
    return grad


# Function.apply only checks for torch.func, at a tenth of the cost of a small call.
_apply = super(torch.autograd.Function, FusedLoss).apply
