"""fastloss's losses on PyTorch's CPU tensors, with first and second derivatives."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastloss._extras import needs_extra
from fastloss._losses.base import BaseLoss, Reduction

with needs_extra("torch", "torch ml_dtypes"):
    import ml_dtypes
    import torch
    from torch import Tensor

__all__ = ["wrap"]

_NARROW = {torch.float32, torch.float16, torch.bfloat16}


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
    if loss._kernel.root and reduction != "mean":
        raise ValueError(f"RMSE is the root of a mean, so it cannot have reduction={reduction!r}")
    recording = torch.is_grad_enabled()
    if recording:
        for name, data in ("y_true", y_true), ("sample_weight", weight):
            if _requires_grad(data):
                raise ValueError(
                    f"{name} requires a gradient, but fastloss differentiates with respect to the "
                    f"prediction only; pass {name}.detach(). The arguments are (y_true, y_pred), "
                    "the reverse of PyTorch's order"
                )
    with_grad = recording and any(map(_requires_grad, preds))
    if with_grad and reduction == "none" and not loss._kernel.per_class:
        preds = _one_per_sample(y_true, preds)
    return _Value.apply(_Call(loss, reduction), with_grad, y_true, weight, *preds)


def _requires_grad(data: Any) -> bool:
    return isinstance(data, Tensor) and data.requires_grad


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
    return data.numpy(force=True)


def _tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.asarray(array))


class _Call(NamedTuple):
    """The loss's methods on tensors. `inputs` is the truth, the weight and each prediction."""

    loss: Any
    reduction: str

    def run(self, method: Any, inputs: tuple, *direction: Any) -> Any:
        y_true, weight, *preds = inputs
        kernel = self.loss._kernel
        truth = (_view(y_true, "y_true"),) if kernel.takes_truth else ()
        keywords = {} if kernel.root else {"reduction": self.reduction}
        arrays = map(_view, preds, kernel.pred_names)
        weight = _view(weight, "sample_weight")
        return method(*truth, *arrays, *direction, sample_weight=weight, **keywords)

    def by_prediction(self, derivative: Any) -> tuple[Tensor, ...]:
        return tuple(map(_tensor, derivative if self.loss._kernel.paired else (derivative,)))

    def gradients(self, inputs: tuple) -> tuple[Tensor, ...]:
        return self.by_prediction(self.run(self.loss.value_and_grad, inputs)[1])

    def products(self, inputs: tuple, directions: tuple) -> tuple[Tensor, ...]:
        v = [_view(direction, "the upstream gradient") for direction in directions]
        product = self.run(self.loss.hessp, inputs, v if self.loss._kernel.paired else v[0])
        return self.by_prediction(product)

    def aligned(self, upstream: Tensor, grad: Tensor) -> Tensor:
        """The upstream gradient in a shape that broadcasts over each sample's own entries."""
        if upstream.ndim == 0:
            return upstream
        kernel = self.loss._kernel
        return upstream.unsqueeze(kernel.axis) if kernel.per_class else upstream.reshape(grad.shape)


def _save(ctx: Any, call: _Call, inputs: tuple) -> None:
    ctx.call = call
    ctx.save_for_backward(*[data if isinstance(data, Tensor) else None for data in inputs])
    ctx.others = [None if isinstance(data, Tensor) else data for data in inputs]


def _saved(ctx: Any) -> tuple:
    pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
    return tuple(other if tensor is None else tensor for tensor, other in pairs)


class _Value(torch.autograd.Function):
    """The gradient comes out of the same pass as the value, and waits for the first backward."""

    @staticmethod
    def forward(ctx: Any, call: _Call, with_grad: bool, *inputs: Any) -> Tensor:
        if with_grad:
            value, grads = call.run(call.loss.value_and_grad, inputs)
            ctx.grads = call.by_prediction(grads)
            _save(ctx, call, inputs)
        else:
            value = call.run(call.loss, inputs)
        if call.reduction == "none":
            return _tensor(value)
        dtypes = {pred.dtype for pred in inputs[2:] if isinstance(pred, Tensor)}
        narrow = dtypes and dtypes <= _NARROW
        return torch.scalar_tensor(value, dtype=torch.float32 if narrow else torch.float64)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        # Once the context lets go of them, autograd can adopt the gradients without a copy.
        call, grads, ctx.grads = ctx.call, ctx.grads, None
        differentiable = torch.is_grad_enabled()
        if differentiable or grads is None:
            grads = _Gradient.apply(call, *_saved(ctx))
        unit = not differentiable and upstream.ndim == 0 and upstream.item() == 1
        multiply = Tensor.mul if differentiable else Tensor.mul_
        results = [
            (grad if unit else multiply(grad, call.aligned(upstream, grad))) if wanted else None
            for grad, wanted in zip(grads, ctx.needs_input_grad[4:], strict=True)
        ]
        return None, None, None, None, *results


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Tensor, ...]:
        _save(ctx, call, inputs)
        return call.gradients(inputs)

    @staticmethod
    def backward(ctx: Any, *directions: Tensor) -> tuple:
        products = _hessian_times(ctx.call, _saved(ctx), directions)
        pairs = zip(products, ctx.needs_input_grad[3:], strict=True)
        return None, None, None, *[product if wanted else None for product, wanted in pairs]


def _hessian_times(call: _Call, inputs: tuple, directions: tuple) -> tuple[Tensor, ...]:
    tripwire = _ThirdDerivative.apply(*inputs)
    return _Product.apply(call, inputs, tripwire, *directions)


class _Product(torch.autograd.Function):
    """Differentiable in the direction, which `torch.autograd.functional.hvp` relies on."""

    @staticmethod
    def forward(ctx: Any, call: _Call, inputs: tuple, tripwire: Tensor, *directions: Tensor) -> Any:
        _save(ctx, call, inputs)
        return call.products(inputs, directions)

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
