"""fastloss's losses on PyTorch's CPU tensors, with first and second derivatives."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from fastloss._core.errors import not_a_loss
from fastloss._core.extras import needs_extra
from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses.base import BaseLoss, Reduction

with needs_extra("torch", "torch ml_dtypes"):
    import ml_dtypes
    import torch
    from torch import Tensor
    from torch.compiler import is_dynamo_compiling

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
        raise not_a_loss(loss)
    if loss._kernel.paired:
        return _OfMeanAndVariance(loss)
    return _OfPrediction(loss) if loss._kernel.takes_truth else _OfDistribution(loss)


class _Criterion(torch.nn.Module):
    def __init__(self, loss: BaseLoss) -> None:
        super().__init__()
        self.loss = loss

    def extra_repr(self) -> str:
        return repr(self.loss)


class _OfPrediction(_Criterion):
    def forward(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, reduction: Reduction = "mean"
    ) -> Tensor:
        return _evaluate(self.loss, y_true, sample_weight, reduction, (y_pred,))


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
        return _evaluate(self.loss, y_true, sample_weight, reduction, (mean, log_var))


class _OfDistribution(_Criterion):
    def forward(
        self, p: Any, *, sample_weight: Any = None, reduction: Reduction = "mean"
    ) -> Tensor:
        return _evaluate(self.loss, None, sample_weight, reduction, (p,))


def _evaluate(loss: BaseLoss, y_true: Any, weight: Any, reduction: str, preds: tuple) -> Tensor:
    if is_dynamo_compiling():  # The compiler cannot trace into a kernel.
        return torch.compiler.disable(_evaluate)(loss, y_true, weight, reduction, preds)
    kernel, with_grad = loss._kernel, False
    if kernel.root and reduction != "mean":
        raise ValueError(f"RMSE is the root of a mean, so it cannot have reduction={reduction!r}")
    if torch.is_grad_enabled():
        if _requires_grad(y_true) or (weight is not None and _requires_grad(weight)):
            name = "y_true" if _requires_grad(y_true) else "sample_weight"
            raise ValueError(
                f"{name} requires a gradient, but fastloss differentiates with respect to the "
                f"prediction only; pass {name}.detach(). The arguments are (y_true, y_pred), "
                "the reverse of PyTorch's order"
            )
        for pred in preds:
            with_grad |= _requires_grad(pred)
    if with_grad and reduction == "none" and not kernel.per_class:
        preds = _one_per_sample(y_true, preds)
    return _Value.apply((loss, reduction, with_grad), y_true, weight, *preds)


def _requires_grad(data: Any) -> bool:
    if type(data) is Tensor:
        return data.requires_grad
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
    return data.numpy(force=True) if data.is_neg() else data.numpy()


def _views(kernel: Kernel, y_true: Any, weight: Any, *preds: Any) -> tuple:
    """The truth, the prediction or pair of predictions, and the weight, as a kernel takes them."""
    names = kernel.pred_names
    pred = tuple(map(_view, preds, names)) if kernel.paired else _view(preds[0], names[0])
    weight = None if weight is None else _view(weight, "sample_weight")
    return _view(y_true, "y_true"), pred, weight


def _tensors(derivative: Any) -> tuple[Tensor, ...]:
    parts = derivative if isinstance(derivative, tuple) else (derivative,)
    return tuple([torch.from_numpy(np.asarray(part)) for part in parts])


def _factors(ctx: Any, upstream: Tensor, grads: Sequence[Tensor]) -> list[Tensor]:
    """The upstream gradient for each of `grads`, broadcast over each sample's own entries."""
    loss, reduction, _ = ctx.call
    kernel = loss._kernel
    if upstream.ndim == 0:
        factors = [upstream] * len(grads)
    elif kernel.per_class:
        factors = [upstream.unsqueeze(kernel.axis)]
    else:  # A scalar that wants no gradient has not been expanded.
        factors = [upstream.reshape(g.shape) if g.ndim else upstream.sum() for g in grads]
    if math.isfinite(upstream.detach().sum()):
        return factors
    # A skipped sample takes no part, but 0 times infinity is NaN. At a prediction of NaN, only
    # such samples have a gradient of 0.
    with torch.no_grad():
        y_true, pred, weight = _views(kernel, *_saved(ctx))
    spoilt = tuple(map(_all_nan, pred)) if kernel.paired else _all_nan(pred)
    probes = _tensors(kernel.evaluate(y_true, spoilt, weight, reduction, True, None)[1])
    return [factor.where(probe != 0, 0) for factor, probe in zip(factors, probes, strict=True)]


@np.errstate(invalid="ignore")
def _all_nan(pred: Any) -> Any:
    return np.multiply(pred, np.float32(np.nan))


def _wanted(ctx: Any, grads: Iterable[Tensor]) -> tuple:
    """What a backward returns for the call, the truth, the weight and the predictions."""
    pairs = zip(grads, ctx.needs_input_grad[3:], strict=True)
    return None, None, None, *[grad if wanted else None for grad, wanted in pairs]


def _save(ctx: Any, call: _Call, inputs: tuple) -> None:
    others, tensors = {}, list(inputs)
    for place, data in enumerate(inputs):
        if data is not None and not isinstance(data, Tensor):
            others[place], tensors[place] = data, None
    ctx.call, ctx.others = call, others
    ctx.save_for_backward(*tensors)


def _saved(ctx: Any) -> tuple:
    return tuple(ctx.others.get(place, tensor) for place, tensor in enumerate(ctx.saved_tensors))


def _is_narrow(preds: tuple) -> bool:
    dtypes = {pred.dtype for pred in preds if isinstance(pred, Tensor)}
    return bool(dtypes) and dtypes <= _NARROW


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
        if reduction == "none" or not _is_narrow(inputs[2:]):
            return torch.from_numpy(np.asarray(value))
        if 1e-37 < abs(value) < 1e38:  # NumPy rounds faster, but would warn outside this range.
            return torch.from_numpy(np.asarray(value, np.float32))
        return torch.from_numpy(np.asarray(value)).float()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        # Once the context lets go of the gradient, it is ours to scale and autograd's to adopt.
        grad, ctx.grad = ctx.grad, None
        multiply: Any
        if grad is None or torch.is_grad_enabled():
            grads, multiply = _Gradient.apply(ctx.call, *_saved(ctx)), Tensor.mul
        elif upstream.ndim or upstream.item() != 1:
            grads, multiply = _tensors(grad), Tensor.mul_
        elif ctx.call[0]._kernel.paired:
            return _wanted(ctx, _tensors(grad))
        else:
            return None, None, None, torch.from_numpy(np.asarray(grad))
        return _wanted(ctx, map(multiply, grads, _factors(ctx, upstream, grads)))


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
