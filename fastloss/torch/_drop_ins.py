"""PyTorch's losses in terms of ours: which kernel, and what its conventions change."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fastloss
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss.torch._formulas import Formula, Operands
from fastloss.torch._kernel_calls import fill
from fastloss.torch._tensors import view

# A copy, so that a program may put our functions into torch.nn.functional itself.
theirs: Any = SimpleNamespace(**vars(torch.nn.functional))


class DropIn(Formula):
    """`fill` raises a ValueError for data that the kernel refuses or would treat otherwise.

    The caller then asks `reference`, for PyTorch's answer or PyTorch's error.
    """

    parameter_name = ""  # The loss's argument that the operands' array parameter is.
    mean_by_count = False  # The mean ignores the weights in its denominator.
    scale = 1.0

    def __init__(self, name: str, options: tuple[float, ...], reduction: str) -> None:
        super().__init__(name, options, reduction, None)

    def make_loss(self, **parameter: Any) -> BaseLoss:
        raise NotImplementedError

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        raise NotImplementedError

    def reference(self, operands: Operands, dtype: torch.dtype) -> Tensor:
        floats = [x.to(dtype) if x is not None and x.is_floating_point() else x for x in operands]
        return self.in_pytorch(*floats).to(dtype)

    def reference_gradient(self, operands: Operands, dtype: Any, upstream: Tensor) -> Tensor:
        with _differentiating(operands[0]) as pred:
            value = self.reference((pred, *operands[1:]), dtype)
            return torch.autograd.grad(value, pred, upstream)[0]

    def fill_hessp(self, operands: Operands, direction: Any, product: Any) -> None:
        with _differentiating(operands[0]) as pred:
            value = self.reference((pred, *operands[1:]), pred.dtype).sum()
            grad = torch.autograd.grad(value, pred, create_graph=True)
            product.copy_(torch.autograd.grad(grad, pred, direction)[0].detach())

    @functools.cached_property
    def plain_loss(self) -> BaseLoss:
        return self.make_loss()

    def loss_for(self, parameter: Tensor | None) -> BaseLoss:
        if parameter is None:
            return self.plain_loss
        array = view(parameter)
        return _with_parameter(self, array.tobytes(), array.dtype, array.shape)

    def fill(self, operands: Operands, values: Any, grad: Any, upstream: Any) -> Any:
        pred, truth, weight, parameter = operands
        loss, reduction, scale = self.loss_for(parameter), self.reduction, self.scale
        if weight is not None:  # PyTorch lines weights up with the last axes, and we the first.
            missing = pred.ndim - (self.column_axis is not None) - weight.ndim
            weight = view(weight)[(None,) * missing + (...,)]
        if self.mean_by_count and reduction == "mean" and (size := pred.numel()):
            classes = 1 if self.column_axis is None else pred.shape[self.column_axis]
            reduction, scale = "sum", scale * classes / size
        if scale != 1 and reduction == "none":  # Only unweighted losses have a scale of their own.
            weight = scale
        elif scale != 1 and grad is not None:
            upstream = scale if upstream is None else scale * upstream
        value = fill(loss, reduction, pred, truth, weight, values, grad, upstream)
        if reduction == "none":
            return None
        if not value and reduction == "mean":
            self.check_mean_of_zero(loss, truth, pred, weight)
        return float(value) * scale

    def check_mean_of_zero(self, loss: BaseLoss, *arrays: Any) -> None:
        if not protocol.checked_mass(loss, *map(view, arrays)):
            raise ValueError("PyTorch's mean is NaN where nothing counts")


@contextmanager
def _differentiating(pred: Tensor) -> Iterator[Tensor]:
    with torch.inference_mode(False):  # This turns autograd back on inside an operator.
        yield pred.detach().requires_grad_()


@functools.lru_cache(maxsize=8)
def _with_parameter(formula: DropIn, data: bytes, dtype: np.dtype, shape: tuple) -> BaseLoss:
    """By content: a tensor's version does not count changes made through `.data`."""
    return formula.make_loss(**{formula.parameter_name: np.frombuffer(data, dtype).reshape(shape)})


class MSE(DropIn):
    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.MSE()

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.mse_loss(pred, truth, reduction=self.reduction, weight=weight)


class L1(DropIn):
    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.MAE()

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.l1_loss(pred, truth, reduction=self.reduction, weight=weight)


class Huber(DropIn):
    """The option is delta."""

    mean_by_count = True

    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.Huber(delta=self.options[0])

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.huber_loss(pred, truth, self.reduction, self.options[0], weight)


class SmoothL1(Huber):
    """The option is beta, above 0."""

    def __init__(self, name: str, options: tuple[float, ...], reduction: str) -> None:
        super().__init__(name, options, reduction)
        self.scale = 1 / options[0]

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.smooth_l1_loss(pred, truth, reduction=self.reduction, beta=self.options[0])


class PoissonNLL(DropIn):
    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.PoissonNLL()

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.poisson_nll_loss(pred, truth, reduction=self.reduction)


class BinaryCrossEntropy(DropIn):
    """PyTorch stops each logarithm at -100, and the gradient's `p*(1 - p)` at 1e-12."""

    mean_by_count = True

    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.BinaryCrossEntropy()

    def fill(self, operands: Operands, values: Any, grad: Any, upstream: Any) -> Any:
        pred, truth, weight, _ = operands
        low, high = 2e-12, 1 - 2e-12
        if not pred.numel() or all(low < float(end) < high for end in torch.aminmax(pred)):
            return super().fill(operands, values, grad, upstream)
        # A saturated sigmoid gives a few such entries. The kernel leaves them to PyTorch.
        inside = (pred > low) & (pred < high)
        if 2 * inside.count_nonzero() < pred.numel():
            raise ValueError("most probabilities are at PyTorch's limits")
        weights = inside if weight is None else weight * inside
        value = super().fill((pred, truth, weights, None), values, grad, upstream)
        index = inside.logical_not_().nonzero(as_tuple=True)
        rest: Any = [x if x is None else x.expand_as(pred)[index] for x in operands]
        each, share = BinaryCrossEntropy(self.name, (), "none"), 1.0
        if self.reduction == "mean":
            share /= pred.numel()
        wide = torch.promote_types(pred.dtype, torch.float32)
        if grad is not None:
            factor = torch.as_tensor(1 if upstream is None else upstream, dtype=wide)
            factor = share * factor.expand_as(pred)[index]
            grad[index] = each.reference_gradient(rest, wide, factor)
        losses = each.reference(rest, wide)
        if values is not None:
            values[index] = losses.to(values.dtype)
        return None if self.reduction == "none" else value + share * float(losses.sum())

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.binary_cross_entropy(pred, truth, weight, reduction=self.reduction)


class BinaryCrossEntropyWithLogits(DropIn):
    parameter_name = "pos_weight"
    mean_by_count = True

    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.SigmoidCrossEntropy(**parameter)

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.binary_cross_entropy_with_logits(
            pred, truth, weight, reduction=self.reduction, pos_weight=parameter
        )


class CrossEntropy(DropIn):
    """The options are the class axis, the smoothing and, for class indices, `ignore_index`."""

    parameter_name = "class_weight"

    def __init__(self, name: str, options: tuple[float, ...], reduction: str) -> None:
        super().__init__(name, options, reduction)
        axis, smoothing, *ignored = options
        self.column_axis, self.mean_by_count = int(axis), not ignored
        self.keywords: dict[str, Any] = {"label_smoothing": smoothing}
        if ignored:
            self.keywords["ignore_index"] = int(ignored[0])

    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.SoftmaxCrossEntropy(axis=int(self.options[0]), **self.keywords, **parameter)

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return theirs.cross_entropy(
            pred, truth, parameter, reduction=self.reduction, **self.keywords
        )


DIVERGENCES: tuple[Any, ...] = ("forward", "reverse", "js")


class Distillation(DropIn):
    """The options are the temperature and the divergence's place in `DIVERGENCES`."""

    def __init__(self, name: str, options: tuple[float, ...], reduction: str) -> None:
        super().__init__(name, options, reduction)
        self.column_axis = -1
        self.temperature, self.divergence = options[0], DIVERGENCES[int(options[1])]

    def make_loss(self, **parameter: Any) -> BaseLoss:
        return fastloss.Distillation(temperature=self.temperature, divergence=self.divergence)

    def check_mean_of_zero(self, loss: BaseLoss, *arrays: Any) -> None:
        """The mean of no rows is 0 here too."""

    def in_pytorch(self, pred: Tensor, truth: Tensor, weight: Any, parameter: Any) -> Tensor:
        return distillation(pred, truth, weight, self.temperature, self.divergence, self.reduction)


def distillation(
    student: Tensor,
    teacher: Tensor,
    mask: Tensor | None,
    temperature: float,
    divergence: str,
    reduction: str,
) -> Tensor:
    """In PyTorch's operations, for other devices and for higher derivatives."""

    def log_probabilities(logits: Tensor) -> Tensor:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if mask is not None:
            logits = logits.where(mask[..., None], 0)
        return (logits / temperature).log_softmax(-1)

    log_q, log_p = log_probabilities(student), log_probabilities(teacher)
    if divergence == "js":
        # The gradient of logaddexp is NaN where both are -inf.
        lowest = torch.finfo(log_q.dtype).min
        log_m = torch.logaddexp(log_p.clamp(min=lowest), log_q.clamp(min=lowest)) - math.log(2)
        rows = (_kl_divergence(log_p, log_m) + _kl_divergence(log_q, log_m)) / 2
    else:
        rows = _kl_divergence(*((log_p, log_q) if divergence == "forward" else (log_q, log_p)))
    rows = rows * temperature**2
    if reduction != "mean":
        return rows if reduction == "none" else rows.sum()
    return rows.sum() / (max(rows.numel(), 1) if mask is None else mask.sum().clamp(min=1))


def _kl_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q).masked_fill(log_p.isneginf(), 0)).sum(-1)


# Saved graphs hold these names, and the options in their order.
DROP_INS: dict[str, Callable[[str, tuple[float, ...], str], DropIn]] = {
    "mse_loss": MSE,
    "l1_loss": L1,
    "huber_loss": Huber,
    "smooth_l1_loss": SmoothL1,
    "poisson_nll_loss": PoissonNLL,
    "binary_cross_entropy": BinaryCrossEntropy,
    "binary_cross_entropy_with_logits": BinaryCrossEntropyWithLogits,
    "cross_entropy": CrossEntropy,
    "distillation": Distillation,
}
