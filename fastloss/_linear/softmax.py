"""Cross-entropy of a linear layer's logits, without the logits."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core.inputs import as_array
from fastloss._kernels.driver.kernel import check_out
from fastloss._linear.arguments import read_targets
from fastloss._linear.matrix import float_type
from fastloss._linear.samples import unit_scale
from fastloss._losses import blocks
from fastloss._losses.base import Array, Reduction
from fastloss._losses.families.softmax import SoftmaxCrossEntropy

_NAMES = ("hidden", "weight", "bias")
_MOST_FLOAT32_BLOCKS = 64  # A longer sum of gradients would drift in float32.


def linear_softmax_cross_entropy(
    y: ArrayLike,
    hidden: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    z_loss: float = 0.0,
    axis: int = -1,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: tuple[Array | None, Array | None, Array | None] | None = None,
) -> Any:
    """`softmax_cross_entropy(y, hidden @ weight.T + bias)`, a block of tokens at a time.

    `hidden` has its features along `axis`, `weight` has shape `(classes, features)` and `bias`
    `(classes,)`. With `return_grad`, the result is `value, (for_hidden, for_weight, for_bias)`;
    the last is None without a bias. With `reduction="none"` they are the gradients of the values'
    sum. `out` has a buffer or None for each gradient; the first may be `hidden` itself. Skipped
    tokens cost nothing.

    >>> value, grads = fastloss.linear_softmax_cross_entropy(
    ...     [0], [[2.0]], [[1.0], [1.0]], return_grad=True
    ... )
    >>> grads
    (array([[0.]]), array([[-1.],
           [ 1.]]), None)
    """
    options: dict[str, Any] = {
        "z_loss": z_loss,
        "class_weight": class_weight,
        "label_smoothing": label_smoothing,
        "ignore_index": ignore_index,
    }
    loss = SoftmaxCrossEntropy(axis=axis, **options)
    if not (isinstance(reduction, str) and reduction in ("mean", "sum", "none")):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if out is not None and not return_grad:
        raise ValueError("out takes the gradients, so it needs return_grad=True")
    y, hidden, weight = as_array(y, "y"), as_array(hidden, "hidden"), as_array(weight, "weight")
    bias = None if bias is None else as_array(bias, "bias")
    _check_layer(hidden, weight, bias, loss.axis)

    shape = list(hidden.shape)
    shape[axis] = len(weight)
    masked = np.asarray(hidden.mask.any(axis)) if hasattr(hidden, "mask") else None
    targets, mass = read_targets(loss, y, sample_weight, tuple(shape), masked, copy=False)
    targets = targets._replace(loss=SoftmaxCrossEntropy(**options))
    tokens = np.moveaxis(np.asarray(hidden), axis, -1)
    X = tokens.reshape(len(targets.truth), tokens.shape[-1])
    if reduction == "mean" and not len(X):
        raise ValueError(f"the mean of no samples is undefined: hidden has shape {hidden.shape}")
    counted = targets.counted()
    rows = None if counted.all() else np.flatnonzero(counted)

    dtype = float_type(hidden, weight)
    layer = blocks.Layer(
        weight.astype(dtype, copy=False), None if bias is None else bias.astype(dtype, copy=False)
    )
    values = np.zeros(len(X), dtype) if reduction == "none" else None
    scale = unit_scale(mass) if reduction == "mean" else 1.0
    sums = by_token = None
    if return_grad:
        grads = _gradient_arrays(out, (hidden, weight, bias), y, sample_weight)
        by_token = np.moveaxis(grads[0], axis, -1).reshape(X.shape)
        long = len(X) > _MOST_FLOAT32_BLOCKS * blocks.block_rows(len(X), layer)
        sum_type = np.float64 if long else dtype
        sums = blocks.Layer(*(_zeroed(grad, sum_type) for grad in grads[1:]))

    total = blocks.sweep(
        X,
        rows,
        targets if rows is None else targets.take(rows),
        layer,
        scale,
        sums=sums,
        input_gradient=by_token,
        values=values,
    )
    factor = 1.0
    if reduction == "mean":  # 1 but for rounding, unless the mass is 0 or extreme.
        factor = float(1 / (mass * scale)) if mass else 0.0
    value = np.float64(total * factor) if values is None else values.reshape(tokens.shape[:-1])[()]
    if sums is None or by_token is None:
        return value

    by_token[~counted] = 0
    for_hidden = np.moveaxis(by_token.reshape(tokens.shape), -1, axis)
    with np.errstate(all="ignore"):
        for grad, result in zip(grads, (for_hidden, *sums), strict=True):
            if result is None:
                continue
            if abs(factor - 1) > 1e-15:
                result *= factor
            if not np.may_share_memory(grad, result):
                grad[...] = result
    return value, grads


def _check_layer(
    hidden: NDArray[Any], weight: NDArray[Any], bias: NDArray[Any] | None, axis: int
) -> None:
    if not -hidden.ndim <= axis < hidden.ndim:
        raise ValueError(
            f"axis={axis} is to hold the features, but hidden has shape {hidden.shape}"
        )
    if weight.ndim != 2 or weight.shape[1] != hidden.shape[axis] or not weight.size:
        raise ValueError(
            f"hidden has shape {hidden.shape}, so weight must have shape (classes, "
            f"{hidden.shape[axis]}) and not be empty, but it has shape {weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {bias.shape}, but weight has {len(weight)} classes")
    for name, array in (("weight", weight), ("bias", bias)):
        if hasattr(array, "mask"):
            raise ValueError(f"{name} has masked entries; a bias of -inf rules a class out")


def _zeroed(grad: NDArray[Any] | None, dtype: Any) -> Any:
    """Somewhere to add the gradient up: itself, if it has this dtype."""
    if grad is None:
        return None
    if grad.dtype != dtype:
        return np.zeros(grad.shape, dtype)
    grad[...] = 0
    return grad


def _gradient_arrays(out: Any, arguments: tuple[Any, ...], *others: Any) -> tuple[Any, ...]:
    if out is None:
        out = (None, None, None)
    if not (isinstance(out, tuple | list) and len(out) == 3):
        raise TypeError("out must be a triple: an array or None for hidden, weight and bias")
    for place, (buffer, argument) in enumerate(zip(out, arguments, strict=True)):
        if buffer is None:
            continue
        if argument is None:
            raise ValueError("out has an array for the bias, but there is no bias")
        check_out(buffer, argument)
        for other, array in enumerate((*arguments, *others)):
            in_place = place == other == 0 and _is_same_view(buffer, argument)
            if array is not None and not in_place and np.shares_memory(buffer, array):
                raise ValueError(
                    f"out for {_NAMES[place]} overlaps an input; only hidden may take its own "
                    "gradient"
                )
    given = [buffer for buffer in out if buffer is not None]
    if any(np.shares_memory(*pair) for pair in combinations(given, 2)):
        raise ValueError("the arrays in out overlap each other")
    return tuple(
        np.empty(argument.shape, float_type(argument))
        if buffer is None and argument is not None
        else buffer
        for buffer, argument in zip(out, arguments, strict=True)
    )


def _is_same_view(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return (a.ctypes.data, a.strides, a.itemsize) == (b.ctypes.data, b.strides, b.itemsize)
