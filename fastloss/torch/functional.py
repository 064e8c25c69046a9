"""`torch.nn.functional`, with its losses computed by fused kernels on the CPU.

The signatures, conventions and result dtypes are PyTorch's. Every other name is PyTorch's own, and
so is the work for small tensors, other devices, and the rare forms that the kernels lack.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.compiler import is_dynamo_compiling

from fastloss.torch import _drop_ins, _eager
from fastloss.torch._drop_ins import DIVERGENCES, theirs
from fastloss.torch._formulas import REDUCTIONS, check_reduction
from fastloss.torch._head import LOGITS_IN_CACHE
from fastloss.torch._modes import is_eager, needs_pytorchs_operations
from fastloss.torch._operators import formula_named
from fastloss.torch._own_call import pytorchs_ctc

__all__ = [name for name in vars(theirs) if not name.startswith("_")] + ["distillation"]

# Any other subclass has its own idea of what an operation means. The last two are export's.
_ORDINARY = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_NARROW = (torch.float32, torch.bfloat16, torch.float16)
_FLOATS = (*_NARROW, torch.float64)
_NUMBERS = (float, int)
_FEWEST_ELEMENTS = 16384
_LARGEST_POS_WEIGHT = 1 << 17  # It is copied into the loss object.


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(torch.nn.functional, name)


def __dir__() -> list[str]:
    return __all__


def _is_small(input: Any, cost: int = 1) -> bool:
    """PyTorch is done with it in the time that an autograd function in Python takes to start."""
    if type(input) is not Tensor or is_dynamo_compiling() or input.layout is not torch.strided:
        return False
    # `jit.trace` would record `numel`.
    return cost * input.nbytes < _FEWEST_ELEMENTS * input.itemsize


def _is_readable(tensor: Any) -> bool:
    return (
        type(tensor) in _ORDINARY
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
    )


def _is_constant(tensor: Any) -> bool:
    return _is_readable(tensor) and not (tensor.requires_grad and torch.is_grad_enabled())


def _result_dtype(reduction: Any, input: Any, *constants: Any) -> torch.dtype | None:
    """The dtype of PyTorch's result, or None if the kernels cannot take these float tensors."""
    if not (_is_readable(input) and input.dtype in _FLOATS and reduction in REDUCTIONS):
        return None
    if needs_pytorchs_operations():
        return None
    dtype = input.dtype
    # Autocast would copy them all to float32, in which the kernels compute anyway.
    widened = dtype is not torch.float64 and torch.is_autocast_enabled("cpu")
    for tensor in constants:
        if tensor is not None and not (
            _is_constant(tensor) and (tensor.dtype in _NARROW if widened else tensor.dtype is dtype)
        ):
            return None
    return torch.float32 if widened else dtype


def _elementwise_dtype(
    reduction: Any, input: Any, target: Any, *others: Any, cost: int = 1
) -> torch.dtype | None:
    if _is_small(input, cost):
        return None
    dtype = _result_dtype(reduction, input, target, *others)
    return dtype if dtype and target is not None and target.shape == input.shape else None


def _regression_dtype(reduction: Any, input: Any, target: Any, weight: Any) -> torch.dtype | None:
    dtype = _elementwise_dtype(reduction, input, target, weight)
    if weight is None or dtype is None:
        return dtype
    # With weights PyTorch computes in several steps, which autocast treats one by one.
    return dtype if weight.shape == input.shape and dtype is input.dtype else None


def _broadcasts(factor: Tensor | None, input: Tensor) -> bool:
    return factor is None or (
        factor.ndim <= input.ndim
        and all(
            own == 1 or own == full
            for own, full in zip(factor.shape[::-1], input.shape[::-1], strict=False)
        )
    )


def _fused(name: str, options: tuple, reduction: str, dtype: torch.dtype, *operands: Any) -> Tensor:
    if is_eager():
        formula: Any = formula_named(name, options, reduction)
        try:
            return _eager.evaluate(formula, operands, dtype)
        except ValueError:  # Negative weights, say, which PyTorch takes.
            pass
        return formula.reference(operands, dtype)
    numbers = [float(option) for option in options]
    return torch.ops.fastloss.loss.default(*operands, name, numbers, reduction, dtype, 0)


def _stands_in(function: Any) -> Any:
    original = getattr(theirs, function.__name__)
    function.__doc__ = original.__doc__
    function.__prepare_scriptable__ = lambda: original  # TorchScript cannot call a kernel.
    return function


@_stands_in
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    dtype = _regression_dtype(reduction, input, target, weight)
    if dtype and size_average is None and reduce is None:
        return _fused("mse_loss", (), reduction, dtype, input, target, weight, None)
    return theirs.mse_loss(input, target, size_average, reduce, reduction, weight)


@_stands_in
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    dtype = _regression_dtype(reduction, input, target, weight)
    if dtype and size_average is None and reduce is None:
        return _fused("l1_loss", (), reduction, dtype, input, target, weight, None)
    return theirs.l1_loss(input, target, size_average, reduce, reduction, weight)


@_stands_in
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    dtype = _elementwise_dtype(reduction, input, target)
    if dtype and size_average is None and reduce is None and isinstance(beta, _NUMBERS):
        if beta == 0:
            return _fused("l1_loss", (), reduction, dtype, input, target, None, None)
        return _fused("smooth_l1_loss", (beta,), reduction, dtype, input, target, None, None)
    return theirs.smooth_l1_loss(input, target, size_average, reduce, reduction, beta)


@_stands_in
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    dtype = _regression_dtype(reduction, input, target, weight)
    if dtype and isinstance(delta, _NUMBERS):
        return _fused("huber_loss", (delta,), reduction, dtype, input, target, weight, None)
    return theirs.huber_loss(input, target, reduction, delta, weight)


@_stands_in
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    plain = log_input is True and full is False and size_average is None and reduce is None
    if plain and not _is_small(input) and _is_readable(target):
        counts = target.dtype in (torch.int64, torch.int32)
        dtype = _result_dtype(reduction, input, None if counts else target)
        if dtype and target.shape == input.shape:
            return _fused("poisson_nll_loss", (), reduction, dtype, input, target, None, None)
    return theirs.poisson_nll_loss(
        input, target, log_input, full, size_average, eps, reduce, reduction
    )


@_stands_in
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    dtype = _elementwise_dtype(reduction, input, target, weight, cost=4)
    if dtype and size_average is None and reduce is None and _broadcasts(weight, input):
        return _fused("binary_cross_entropy", (), reduction, dtype, input, target, weight, None)
    return theirs.binary_cross_entropy(input, target, weight, size_average, reduce, reduction)


@_stands_in
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    dtype = _elementwise_dtype(reduction, input, target, weight, pos_weight, cost=4)
    if (
        dtype
        and size_average is None
        and reduce is None
        and _broadcasts(weight, input)
        and _broadcasts(pos_weight, input)
        and (pos_weight is None or pos_weight.numel() <= _LARGEST_POS_WEIGHT)
    ):
        name = "binary_cross_entropy_with_logits"
        return _fused(name, (), reduction, dtype, input, target, weight, pos_weight)
    return theirs.binary_cross_entropy_with_logits(
        input, target, weight, size_average, reduce, reduction, pos_weight
    )


def _are_class_options(ignore_index: Any, label_smoothing: Any) -> bool:
    return (
        isinstance(ignore_index, int)
        and -(2**53) < ignore_index < 2**53  # A graph holds it as a float.
        and isinstance(label_smoothing, _NUMBERS)
    )


@_stands_in
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    if not _is_small(input) and size_average is None and reduce is None and _is_readable(target):
        indices = target.dtype is torch.int64
        dtype = _result_dtype(reduction, input, None if indices else target, weight)
        if dtype and input.ndim and _are_class_options(ignore_index, label_smoothing):
            shape = tuple(input.shape)
            axis = 1 if len(shape) > 1 else 0
            if indices:
                options: tuple = axis, label_smoothing, ignore_index
                fits = target.shape == shape[:axis] + shape[axis + 1 :]
            else:
                options, fits = (axis, label_smoothing), target.shape == shape and ignore_index < 0
            if fits and (weight is None or weight.shape == (shape[axis],)):
                operands = input, target, None, weight
                return _fused("cross_entropy", options, reduction, dtype, *operands)
    return theirs.cross_entropy(
        input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
    )


def _head_dtype(input: Any, weight: Any, bias: Any, target: Any) -> torch.dtype | None:
    """The dtype of the layer's products, or None unless it is a plain layer with class indices."""
    layer = (input, weight) if bias is None else (input, weight, bias)
    if not (
        all(_is_readable(tensor) for tensor in (*layer, target))
        and input.ndim == weight.ndim == 2
        and input.shape[1] == weight.shape[1]
        and weight.numel() > 0
        and (bias is None or bias.shape == weight.shape[:1])
        and target.shape == input.shape[:1]
        and target.dtype is torch.int64
    ):
        return None
    if torch.is_autocast_enabled("cpu") and all(tensor.dtype in _NARROW for tensor in layer):
        return torch.get_autocast_dtype("cpu")
    return input.dtype if all(tensor.dtype is input.dtype for tensor in layer) else None


@_stands_in
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: "torch.nn.LinearCrossEntropyOptions | None" = None,
) -> Tensor:
    ignored = -100 if ignore_index is None else ignore_index
    layer = input, linear_weight, linear_bias
    dtype = _result_dtype(reduction, input, weight)
    product_dtype = dtype and _head_dtype(*layer, target)
    if not (
        product_dtype
        and dtype
        and _are_class_options(ignored, label_smoothing)
        and (weight is None or weight.shape == linear_weight.shape[:1])
    ):
        return theirs.linear_cross_entropy(
            input,
            linear_weight,
            target,
            linear_bias=linear_bias,
            weight=weight,
            reduction=reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=None if needs_pytorchs_operations() else options,  # Its chunks would raise.
        )
    chunk_rows = 0 if options is None else options.batch_chunk_size or 0
    # Picking rows and making chunks costs more than it saves on a small layer.
    if is_eager() and not chunk_rows and len(input) * len(linear_weight) < LOGITS_IN_CACHE // 16:
        logits = theirs.linear(*layer)
        return cross_entropy(
            logits, target, weight, None, ignored, None, reduction, label_smoothing
        )
    settings = reduction, ignored, label_smoothing, chunk_rows, product_dtype, dtype
    return torch.ops.fastloss.linear_cross_entropy.default(*layer, target, weight, *settings)


@_stands_in
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    given = targets, input_lengths, target_lengths
    dtype = is_eager() and _is_readable(targets) and _result_dtype(reduction, log_probs)
    if dtype in (torch.float32, torch.float64) and log_probs.ndim == 3 and log_probs.numel():
        value = pytorchs_ctc(log_probs.to(dtype), given, blank, reduction, zero_infinity)
        if value is not None:
            return value
    return theirs.ctc_loss(log_probs, *given, blank, reduction, zero_infinity)


def distillation(
    student: Tensor,
    teacher: Tensor,
    *,
    temperature: float = 1.0,
    divergence: str = "forward",
    mask: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`temperature**2` times a divergence between the softmaxes of two tensors of logits.

    The classes are the last axis. `divergence` is `"forward"`, KL(teacher, student), `"reverse"`
    or `"js"`, Jensen-Shannon. `mask` has the rows' shape, and True, or any number but 0, keeps a
    row. The mean is over the kept rows, and 0 if there are none. The teacher gets no gradient.

    >>> distillation(torch.zeros(1, 2), torch.tensor([[0.0, -torch.inf]]))
    tensor(0.6931)
    """
    _check_distillation(student, teacher, temperature, divergence, mask, reduction)
    teacher = teacher.detach()
    if mask is not None and mask.dtype is not torch.bool:
        mask = mask != 0
    dtype = torch.promote_types(student.dtype, teacher.dtype)
    device = student.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        dtype = torch.promote_types(dtype, torch.float32)
    readable = (
        _is_readable(student) and _is_readable(teacher) and (mask is None or _is_readable(mask))
    )
    if readable and not needs_pytorchs_operations():
        options = temperature, DIVERGENCES.index(divergence)
        return _fused("distillation", options, reduction, dtype, student, teacher, mask, None)
    value = _drop_ins.distillation(student, teacher, mask, temperature, divergence, reduction)
    return value.to(dtype)


def _check_distillation(
    student: Any, teacher: Any, temperature: Any, divergence: Any, mask: Any, reduction: Any
) -> None:
    for name, logits in ("student", student), ("teacher", teacher):
        if not (isinstance(logits, Tensor) and logits.dtype in _FLOATS):
            given = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
            raise TypeError(f"{name} must be a tensor of floating-point logits, got {given}")
    if student.shape != teacher.shape or not student.ndim or not student.shape[-1]:
        raise ValueError(
            "student and teacher must have one shape, with the classes last, but they have "
            f"{tuple(student.shape)} and {tuple(teacher.shape)}"
        )
    if mask is not None and not (isinstance(mask, Tensor) and mask.shape == student.shape[:-1]):
        shape = tuple(mask.shape) if isinstance(mask, Tensor) else type(mask).__name__
        raise ValueError(
            f"mask must be a tensor of the rows' shape {tuple(student.shape[:-1])}, got {shape}"
        )
    if not isinstance(temperature, _NUMBERS):
        raise TypeError(f"temperature must be a float, got {type(temperature).__name__}")
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be finite and above 0, got {temperature}")
    if divergence not in DIVERGENCES:
        raise ValueError(f"divergence must be 'forward', 'reverse' or 'js', got {divergence!r}")
    check_reduction(reduction)
