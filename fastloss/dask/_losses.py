"""A loss's methods on dask arrays."""

import operator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastloss._core import inputs
from fastloss._core.errors import not_a_loss
from fastloss._linear.matrix import float_type
from fastloss._losses.base import BaseLoss, Reduction
from fastloss._losses.regression import MSE, _less_projection
from fastloss.dask._arguments import Arguments, Block, positional, with_shape
from fastloss.dask._chunks import added
from fastloss.streaming import LossMean


def wrap(loss: BaseLoss) -> "LazyLoss":
    """`loss` with methods that take dask arrays, chunked in any way, and return lazy results.

    >>> pred = dask.array.from_array([1.0, 3.0], chunks=1)
    >>> dask.compute(*wrap(fastloss.MSE()).value_and_grad(0.0, pred))
    (np.float64(5.0), array([1., 3.]))
    """
    if not isinstance(loss, BaseLoss):
        raise not_a_loss(loss)
    return LazyLoss(loss)


def _pick(by_name: dict[str, Any], names: tuple[str, ...], arrays: tuple) -> tuple:
    """The array arguments in order, whether they came by position or by name."""
    rest = names[len(arrays) :]
    if len(arrays) > len(names) or set(by_name) != set(rest):
        raise TypeError(f"expected the arrays {', '.join(names)}")
    return (*arrays, *(by_name[name] for name in rest))


@dataclass(frozen=True)
class LazyLoss:
    """Reduced values are dask arrays with no axes; derivatives have the prediction's chunks."""

    loss: Any

    def __call__(
        self, *arrays: Any, sample_weight: Any = None, reduction: Reduction = "mean", **named: Any
    ) -> da.Array:
        """The loss."""
        arguments = self._arguments(arrays, named, sample_weight, reduction)
        if reduction == "none":
            return _Pass(arguments, "__call__", reduction).values()
        mean = arguments.loss_mean()
        return _scalar(mean.mean(pure=True) if reduction == "mean" else mean.sum(pure=True))

    def value_and_grad(
        self, *arrays: Any, sample_weight: Any = None, reduction: Reduction = "mean", **named: Any
    ) -> tuple[da.Array, Any]:
        """The loss and its gradient. Compute them together, and each chunk is visited once."""
        arguments = self._arguments(arrays, named, sample_weight, reduction)
        run = _Pass(arguments, "value_and_grad", reduction)
        return run.values() if reduction == "none" else run.value(), run.derivative(1)

    def grad_and_hess(
        self, *arrays: Any, sample_weight: Any = None, reduction: Reduction = "mean", **named: Any
    ) -> tuple[Any, Any]:
        """The gradient and the exact diagonal of the Hessian."""
        arguments = self._arguments(arrays, named, sample_weight, reduction)
        run = _Pass(arguments, "grad_and_hess", reduction)
        grad, hess = run.derivative(0), run.derivative(1)
        return grad, _through_root(hess, grad, grad, run) if self.loss._kernel.root else hess

    def hessp(
        self, *arrays: Any, sample_weight: Any = None, reduction: Reduction = "mean", **named: Any
    ) -> Any:
        """The exact Hessian times `v`, which follows the loss's own arrays."""
        arguments = self._arguments(arrays, named, sample_weight, reduction, "v")
        run = _Pass(arguments, "hessp", reduction)
        if not self.loss._kernel.root:
            return run.derivative(0)
        grad = _Pass(arguments, "value_and_grad", reduction).derivative(1)
        v = arguments.given["v for y_pred"]
        along = da.where(grad != 0, grad * (with_shape(v, grad.shape) if v.ndim else v), 0)
        return _through_root(run.derivative(0), grad, along.sum(dtype=np.float64), run)

    def best_constant(self, *arrays: Any, **options: Any) -> Delayed:
        """The constant prediction of least loss. One worker gathers the truth and the weights."""
        return dask.delayed(self.loss.best_constant, pure=True)(*arrays, **options)

    def _arguments(
        self, arrays: tuple, named: dict[str, Any], weight: Any, reduction: str, *more: str
    ) -> Arguments:
        kernel = self.loss._kernel
        allowed = ("mean",) if kernel.root else ("mean", "sum", "none")
        if reduction not in allowed:
            raise ValueError(f"reduction must be one of {allowed}, got {reduction!r}")
        arrays = _pick(named, ("y_true",) * kernel.takes_truth + kernel.pred_names + more, arrays)
        directions: tuple = ()
        if more:
            *given, v = arrays
            arrays, directions = tuple(given), inputs.as_pair(v, "v") if kernel.paired else (v,)
        arguments = Arguments(self.loss, arrays, weight, directions)
        if reduction == "mean":
            arguments.check_not_empty()
        return arguments


def _scalar(value: Delayed) -> da.Array:
    return da.from_delayed(value, (), np.float64)


def _through_root(curvature: da.Array, grad: da.Array, factor: da.Array, run: "_Pass") -> da.Array:
    return da.map_blocks(_less_projection, curvature, grad, factor, run.value(), meta=grad._meta)


def _inverse(denominator: Any, factor: Any = 1) -> np.longdouble:
    if not np.isfinite(factor):
        return np.longdouble(np.nan)
    with np.errstate(all="ignore"):
        return np.longdouble(
            1 / np.longdouble(denominator) / factor if denominator and factor else 0
        )


def _scaled(weight: Any, scale: np.longdouble) -> tuple[Any, int]:
    """The product in float64, but for a power of two that float64 has no room for."""
    if 1e-300 < scale < 1e300:
        with suppress(FloatingPointError), np.errstate(all="raise"):
            return np.multiply(weight, float(scale), dtype=np.float64), 0
    with np.errstate(all="ignore"):
        product = np.multiply(weight, scale, dtype=np.longdouble)
        exponent = int(np.frexp(np.max(np.ma.filled(product, 0), initial=0))[1])
        excess = exponent - min(max(exponent, -1000), 1000)
        return np.ldexp(product, -excess).astype(np.float64), excess


@np.errstate(all="ignore")
def _shifted(result: Any, exponent: int) -> Any:
    if isinstance(result, tuple):
        return tuple(_shifted(part, exponent) for part in result)
    return np.ldexp(result, exponent)


class _Pass:
    """One of the loss's methods on every chunk. A mean is a sum under weights scaled in advance."""

    def __init__(self, arguments: Arguments, method: str, reduction: str) -> None:
        self.arguments, self.root, scale = arguments, None, None
        if reduction == "mean":
            factor: Any = 1
            if arguments.loss._kernel.root:  # The gradient of the squares, over twice the root.
                mean = arguments.loss_mean()
                self.root = _scalar(mean.mean(pure=True))
                factor = 2 * dask.delayed(LossMean._unrounded_mean, pure=True)(mean)
            inverse = dask.delayed(_inverse, pure=True)(arguments.mass(), factor)
            scale = da.from_delayed(inverse, (), np.longdouble)
        call = partial(_call, method, reduction == "none", arguments.declared_masks())
        self.results = arguments.map(call, scale)

    def value(self) -> da.Array:
        if self.root is not None:
            return self.root
        parts = self.results.map_blocks(operator.getitem, 0, meta=self.results._meta)
        return _scalar(self.arguments.reduce(added, parts))

    def values(self) -> da.Array:
        arguments = self.arguments
        dtype = _result_type(*(arguments.given[name] for name in arguments.loss._kernel.pred_names))
        axes, meta = range(self.results.ndim), np.empty((0,) * len(arguments.samples), dtype)
        kept = tuple(axis for axis in axes if axis != arguments.class_axis)
        # Along an axis that it drops, dask passes a list of the one chunk.
        path = (0,) if arguments.class_axis is None else (0, 0)
        part = partial(_part, path=path, dtype=dtype)
        return da.blockwise(part, kept, self.results, tuple(axes), meta=meta, concatenate=False)

    def derivative(self, position: int) -> Any:
        kernel = self.arguments.loss._kernel
        if not kernel.paired:
            return self._derivative(kernel.pred_names[0], (position,))
        return tuple(self._derivative(n, (position, i)) for i, n in enumerate(kernel.pred_names))

    def _derivative(self, name: str, path: tuple[int, ...]) -> da.Array:
        pred = self.arguments.given[name]
        dtype = _result_type(pred)
        meta = np.empty((0,) * self.results.ndim, dtype)
        whole = self.results.map_blocks(_part, path, dtype, meta=meta)
        if not pred.ndim:
            return whole.sum(dtype=np.float64).astype(dtype)
        return with_shape(whole, pred.shape)


def _result_type(*preds: Any) -> np.dtype[Any]:
    return np.dtype(float_type(*[pred for pred in preds if pred.ndim] or preds))


def _part(results: Any, path: tuple[int, ...], dtype: Any) -> Any:
    for index in path:
        results = results[index]
    return np.asarray(results, dtype)


def _call(
    method: str, unreduced: bool, declared: frozenset[str], loss: Any, block: Block, scale: Any
) -> tuple:
    weight, excess = block.get("sample_weight"), 0
    if scale is not None:
        if np.isnan(scale):  # A root that is not finite spoils the slope of every sample.
            block, scale = {**block, "y_pred": block["y_pred"] * np.nan}, np.longdouble(1)
        for name, array in block.items():
            if np.ma.is_masked(array) and (name not in declared or name.startswith("v ")):
                raise ValueError(
                    f"{name} has masked entries that the mean's denominator has not seen; masks "
                    "belong on the loss's own arrays, with a masked array as their dask meta"
                )
        weight, excess = _scaled(1 if weight is None else weight, scale)
    arrays, kernel = positional(loss, block), loss._kernel
    if method == "hessp":
        v = [block[f"v for {name}"] for name in kernel.pred_names]
        arrays.append(v if kernel.paired else v[0])
    function = getattr(MSE() if kernel.root else loss, method)
    result = function(*arrays, sample_weight=weight, reduction="none" if unreduced else "sum")
    if excess:
        result = _shifted(result, excess)
    return (result,) if method in ("__call__", "hessp") else result
