"""fastloss's losses on PyTorch's CPU tensors, with first and second derivatives."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from fastloss._extras import needs_extra
from fastloss._kernels.kernel import Kernel
from fastloss._losses.base import BaseLoss, Reduction

with needs_extra("torch", "torch ml_dtypes"):
    import ml_dtypes
    import torch
    from torch import Tensor

__all__ = ["wrap"]

_NARROW = {torch.float32, torch.float16, torch.bfloat16}

_Call = tuple[Any, str, bool]  # The loss, the reduction, and whether a gradient is wanted.


def wrap(loss: BaseLoss) -> torch.nn.Module:
    """`loss` as a module that takes CPU tensors and supports autograd.

    The module is called as the loss is: `(y_true, y_pred, *, sample_weight=None,
    reduction="mean")`, with the truth first, unlike PyTorch's own losses. Its result is float32
    for a float32, float16 or bfloat16 prediction, and otherwise float64.

    Examples
    --------
    >>> logits = torch.zeros(2, requires_grad=True)
    >>> wrap(fastloss.SigmoidCrossEntropy())(torch.tensor([0, 1]), logits).backward()
    >>> logits.grad
    tensor([ 0.2500, -0.2500])
    """
    if not isinstance(loss, BaseLoss):
        raise TypeError(f"loss must be a loss object such as fastloss.Huber(), got {loss!r}")
    if loss._kernel.paired:
        return _OfMeanAndVariance(loss)
    return _OfPrediction(loss) if loss._kernel.takes_truth else _OfDistribution(loss)


class _Criterion(torch.nn.Module):
    def __init__(self, loss: BaseLoss) -> None:
        super().__init__()
        self.loss = loss

    def extra_repr(self) -> str:
        return repr(self.loss)

    def _evaluate(self, y_true: Any, weight: Any, reduction: Reduction, *preds: Any) -> Tensor:
        if torch.compiler.is_compiling():  # The compiler cannot trace into a kernel.
            return torch.compiler.disable(_evaluate)(self.loss, y_true, weight, reduction, preds)
        return _evaluate(self.loss, y_true, weight, reduction, preds)


class _OfPrediction(_Criterion):
    def forward(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, reduction: Reduction = "mean"
    ) -> Tensor:
        return self._evaluate(y_true, sample_weight, reduction, y_pred)


class _OfMeanAndVariance(_Criterion):
    def forward(
        self,
        y_true: Any,
        mean: Any,
        log_var: Any,
        *,
        sample_weight: Any = None,
        reduction: Reduction = "mean",
    ) -> Tensor:
        return self._evaluate(y_true, sample_weight, reduction, mean, log_var)


class _OfDistribution(_Criterion):
    def forward(
        self, p: Any, *, sample_weight: Any = None, reduction: Reduction = "mean"
    ) -> Tensor:
        return self._evaluate(None, sample_weight, reduction, p)


def _evaluate(loss: BaseLoss, y_true: Any, weight: Any, reduction: str, preds: tuple) -> Tensor:
    kernel, with_grad = loss._kernel, False
    if kernel.root and reduction != "mean":
        raise ValueError(f"RMSE is the root of a mean, so it cannot have reduction={reduction!r}")
    if torch.is_grad_enabled():
        if _requires_grad(y_true) or _requires_grad(weight):
            name = "y_true" if _requires_grad(y_true) else "sample_weight"
            raise ValueError(
                f"{name} requires a gradient, but fastloss differentiates with respect to the "
                f"prediction only; pass {name}.detach(). The arguments are (y_true, y_pred), "
                "the reverse of PyTorch's order"
            )
        with_grad = _requires_grad(preds[0]) | _requires_grad(preds[-1])
    if with_grad and reduction == "none" and not kernel.per_class:
        preds = _one_per_sample(y_true, preds)
    return _Value.apply((loss, reduction, with_grad), y_true, weight, *preds)


def _requires_grad(data: Any) -> bool:
    if isinstance(data, list | tuple) and any(map(_requires_grad, data)):
        raise TypeError(
            "a list of tensors that require a gradient would lose it; join them with torch.stack"
        )
    return getattr(data, "requires_grad", False)


def _one_per_sample(y_true: Any, preds: tuple) -> tuple:
    """Expand a scalar prediction, whose gradient the kernel would sum before it is weighted."""
    shape = next((shape for data in (*preds, y_true) if (shape := np.shape(data))), ())
    return tuple(p.expand(shape) if _requires_grad(p) and p.ndim == 0 else p for p in preds)


def _view(data: Any, name: str) -> Any:
    """A tensor's memory as a NumPy array. Anything else is left for the loss to read."""
    if not isinstance(data, Tensor):
        return data
    if not data.is_cpu:
        raise ValueError(
            f"{name} is on the device {data.device}, but fastloss computes on the CPU only; "
            f"pass {name}.cpu()"
        )
    if data.dtype is torch.bfloat16:
        return data.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return data.numpy(force=data.is_neg())


def _views(kernel: Kernel, y_true: Any, weight: Any, *preds: Any) -> tuple:
    """The truth, the prediction or pair of predictions, and the weight, as a kernel takes them."""
    names = kernel.pred_names
    pred = tuple(map(_view, preds, names)) if kernel.paired else _view(preds[0], names[0])
    weight = None if weight is None else _view(weight, "sample_weight")
    return _view(y_true, "y_true"), pred, weight


def _tensors(derivative: Any) -> tuple[Tensor, ...]:
    parts = derivative if isinstance(derivative, tuple) else (derivative,)
    return tuple([torch.from_numpy(np.asarray(part)) for part in parts])


def _aligned(kernel: Kernel, upstream: Tensor, grad: Tensor) -> Tensor:
    """The upstream gradient in a shape that broadcasts over each sample's own entries."""
    if upstream.ndim == 0:
        return upstream
    return upstream.unsqueeze(kernel.axis) if kernel.per_class else upstream.reshape(grad.shape)


def _wanted(ctx: Any, grads: Iterable[Tensor], scale: Any = None) -> tuple:
    """What a backward returns for the call, the truth, the weight and the predictions."""
    results: list[Tensor | None] = [None, None, None]
    for grad, wanted in zip(grads, ctx.needs_input_grad[3:], strict=True):
        results.append(None if not wanted else scale(grad) if scale else grad)
    return tuple(results)


def _save(ctx: Any, call: _Call, inputs: tuple) -> None:
    ctx.call, ctx.others, tensors = call, {}, list(inputs)
    for place, data in enumerate(inputs):
        if data is not None and not isinstance(data, Tensor):
            ctx.others[place], tensors[place] = data, None
    ctx.save_for_backward(*tensors)


def _saved(ctx: Any) -> tuple:
    return tuple(ctx.others.get(place, tensor) for place, tensor in enumerate(ctx.saved_tensors))


class _Value(torch.autograd.Function):
    """The gradient comes out of the same pass as the value, and waits for the first backward."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> Tensor:
        loss, reduction, with_grad = call
        kernel = loss._kernel
        value = kernel.evaluate(*_views(kernel, *inputs), reduction, with_grad, None)
        if with_grad:
            value, ctx.grad = value
            _save(ctx, call, inputs)
        result = torch.from_numpy(np.asarray(value))
        dtypes = {pred.dtype for pred in inputs[2:] if isinstance(pred, Tensor)}
        return result.float() if dtypes and dtypes <= _NARROW and reduction != "none" else result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        # Once the context lets go of the gradient, it is ours to scale and autograd's to adopt.
        grad, ctx.grad = ctx.grad, None
        kernel = ctx.call[0]._kernel
        if grad is None or torch.is_grad_enabled():
            grads = _Gradient.apply(ctx.call, *_saved(ctx))
            return _wanted(ctx, grads, lambda g: g * _aligned(kernel, upstream, g))
        if upstream.ndim == 0 and upstream.item() == 1:
            return _wanted(ctx, _tensors(grad))
        return _wanted(ctx, _tensors(grad), lambda g: g.mul_(_aligned(kernel, upstream, g)))


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Tensor, ...]:
        _save(ctx, call, inputs)
        kernel = call[0]._kernel
        return _tensors(kernel.evaluate(*_views(kernel, *inputs), call[1], True, None)[1])

    @staticmethod
    def backward(ctx: Any, *directions: Tensor) -> tuple:
        return _wanted(ctx, _hessian_times(ctx.call, _saved(ctx), directions))


def _hessian_times(call: _Call, inputs: tuple, directions: tuple) -> tuple[Tensor, ...]:
    tripwire = _ThirdDerivative.apply(*inputs)
    return _Product.apply(call, inputs, tripwire, *directions)


class _Product(torch.autograd.Function):
    """Differentiable in the direction, which `torch.autograd.functional.hvp` relies on."""

    @staticmethod
    def forward(ctx: Any, call: _Call, inputs: tuple, tripwire: Tensor, *directions: Tensor) -> Any:
        _save(ctx, call, inputs)
        loss, kernel = call[0], call[0]._kernel
        y_true, pred, weight = _views(kernel, *inputs)
        v = [_view(direction, "the upstream gradient") for direction in directions]
        if kernel.root:  # Its Hessian has a term that couples all samples.
            return _tensors(loss.hessp(y_true, pred, *v, sample_weight=weight))
        return _tensors(kernel.product(y_true, pred, v if kernel.paired else v[0], weight, call[1]))

    @staticmethod
    def backward(ctx: Any, *directions: Tensor) -> tuple:
        return None, None, None, *_hessian_times(ctx.call, _saved(ctx), directions)


class _ThirdDerivative(torch.autograd.Function):
    """Autograd comes here only if it is asked how a Hessian product varies with the prediction."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> NoReturn:
        raise NotImplementedError("fastloss has first and second derivatives, but no third")
