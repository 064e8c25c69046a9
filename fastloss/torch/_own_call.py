"""Losses with a call of their own: CTC under either convention, and those of several embeddings.

They have first derivatives only, and run outside any graph.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastloss._losses.families.ctc import sequence_losses
from fastloss._losses.families.transcripts import Transcripts, read_lengths
from fastloss.torch._kernel_calls import on_pytorchs_threads
from fastloss.torch._modes import is_saving_memory
from fastloss.torch._tensors import view, with_huge_pages

# Takes the predictions, arrays for their gradients or None, and `upstream`. Returns the value.
Evaluate = Callable[[Sequence[Any], Sequence[Any] | None, Any], Any]


def _run(evaluate: Evaluate, preds: Sequence[Tensor], upstream: Any) -> tuple[Any, Any]:
    """The value, and unless `upstream` is None the gradients."""
    grads = None if upstream is None else [with_huge_pages(torch.empty_like(x)) for x in preds]
    arrays = [view(x) for x in preds], grads and [view(grad) for grad in grads]
    return on_pytorchs_threads(evaluate, *arrays, view(upstream)), grads


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, evaluate: Evaluate, early: bool, *preds: Tensor) -> Tensor:
        ctx.save_for_backward(*preds)
        ctx.evaluate = evaluate
        value, ctx.grads = _run(evaluate, preds, 1.0 if early else None)
        return torch.from_numpy(np.array(value))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        grads, ctx.grads = ctx.grads, None  # Autograd adopts a gradient that nobody holds.
        if grads is None:
            grads = _run(ctx.evaluate, ctx.saved_tensors, upstream)[1]
        elif (factor := upstream.item()) != 1:
            grads = [grad.mul_(factor) for grad in grads]
        return None, None, *grads


def _differentiable(evaluate: Evaluate, reduction: str, *preds: Tensor) -> Tensor:
    # A gradient found with the value spares a pass, but half precision would be rounded twice.
    early = (
        reduction != "none"
        and torch.is_grad_enabled()
        and any(x.requires_grad for x in preds)
        and all(x.itemsize >= 4 for x in preds)
        and not is_saving_memory()
    )
    return _FirstOrder.apply(evaluate, early, *preds)


def _private(data: Any) -> Any:
    """The backward pass may read it again, after its owner has changed it."""
    return data.clone() if isinstance(data, Tensor) else data


@torch._disable_dynamo  # Unlike `torch.compiler.disable`, it imports the compiler only if called.
def call_loss(loss: Any, arrays: tuple, options: dict[str, Any]) -> Tensor:
    """`loss(*arrays, **options)`, with a history."""
    truths, names = len(loss.spec.truths), loss.spec.truths + loss.spec.predictions
    if len(arrays) != len(names) or not all(isinstance(x, Tensor) for x in arrays[truths:]):
        raise TypeError(f"pass {', '.join(names)} by position, with each prediction as a tensor")
    for name, pred in zip(names[truths:], arrays[truths:], strict=True):
        if not pred.is_cpu:
            raise ValueError(
                f"{name} is on the device {pred.device}, but fastloss computes on the CPU only; "
                f"pass {name}.cpu()"
            )
    truth = [_private(x) for x in arrays[:truths]]
    options = {name: _private(x) for name, x in options.items()}
    dtype = np.float32 if all(x.itemsize <= 4 for x in arrays[truths:]) else np.float64

    def evaluate(preds: Any, grads: Any, upstream: Any) -> Any:
        if grads is None:
            value = loss(*truth, *preds, **options)
        else:
            out = grads if len(grads) > 1 else grads[0]
            value = loss.value_and_grad(*truth, *preds, **options, out=out, upstream=upstream)[0]
        with np.errstate(over="ignore"):
            return value.astype(dtype)

    preds = [x if x.is_floating_point() else x.double() for x in arrays[truths:]]
    return _differentiable(evaluate, options.get("reduction", "mean"), *preds)


def _whole_numbers(data: Any) -> Any:
    array = view(data) if isinstance(data, Tensor) and data.is_cpu else np.asarray(data)
    if array.dtype.kind != "i":
        raise ValueError("not integers")
    return array


def _read_targets(log_probs: Tensor, given: tuple, blank: int) -> tuple[Any, Any, Any]:
    """The joined labels and both lengths. A ValueError leaves the call to PyTorch."""
    targets, input_lengths, target_lengths = map(_whole_numbers, given)
    frames, count, classes = log_probs.shape
    if not (0 <= blank < classes and input_lengths.shape == target_lengths.shape == (count,)):
        raise ValueError("not a blank, or not a length for each sequence")
    input_lengths = read_lengths("input_lengths", input_lengths, frames, count, None)
    width = targets.shape[-1] if targets.ndim else -1
    target_lengths = read_lengths("target_lengths", target_lengths, width, count, None)
    if targets.ndim == 1 and width == target_lengths.sum():
        labels = Transcripts(targets[None], width).labels(np.array([width]), classes, blank)
    elif targets.shape == (count, width):
        labels = Transcripts(targets, width).labels(target_lengths, classes, blank)
    else:
        raise ValueError("not the targets of these sequences")
    return labels, input_lengths, target_lengths


def pytorchs_ctc(
    log_probs: Tensor, given: tuple, blank: int, reduction: str, zero_infinity: bool
) -> Tensor | None:
    """`ctc_loss` of float32 or float64 `(time, batch, classes)`, or None for what is unusual."""
    try:
        labels, frames, lengths = _read_targets(log_probs, given, operator.index(blank))
    except (ValueError, TypeError):
        return None
    count = len(lengths)
    shares = 1 / (count * np.maximum(lengths, 1)) if reduction == "mean" else np.ones(count)

    @np.errstate(all="ignore")
    def evaluate(preds: Any, grads: Any, upstream: Any) -> Any:
        scores, grad = preds[0].swapaxes(0, 1), grads and grads[0].swapaxes(0, 1)
        factors = grads and shares * upstream
        values = sequence_losses(
            scores, labels, frames, lengths, blank, factors=factors, grad=grad, normalises=False
        )
        for sequence in np.flatnonzero(values == np.inf):
            if zero_infinity:
                values[sequence] = 0
            elif grads:  # A gradient scaler looks for this, to skip the step.
                grad[sequence, : frames[sequence]] = np.nan
        return (values if reduction == "none" else (values * shares).sum()).astype(scores.dtype)

    return _differentiable(evaluate, reduction, log_probs)
