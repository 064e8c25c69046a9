"""A loss's methods on dask arrays."""

import math
import operator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastloss._core.inputs import as_array, float_type
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss, Reduction
from fastloss._losses.protocol import Extended
from fastloss.dask._arguments import Arguments, Block, array_names, with_shape
from fastloss.dask._chunks import added, as_lazy, gathered, in_task, pairable

_NO_SAMPLES = "the mean of no samples is undefined"


def wrap(loss: BaseLoss) -> "LazyLoss":
    """`loss` with methods that take dask arrays, chunked in any way, and return lazy results.

    >>> pred = dask.array.from_array([1.0, 3.0], chunks=1)
    >>> dask.compute(*wrap(fastloss.MSE()).value_and_grad(0.0, pred))
    (np.float64(5.0), array([1., 3.]))
    """
    protocol.checked_spec(loss)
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
        totals: Any = arguments.totals()
        return _scalar(totals[0] if reduction == "sum" else _finished(self.loss, totals)[0])

    def value_and_grad(
        self,
        *arrays: Any,
        sample_weight: Any = None,
        reduction: Reduction = "mean",
        upstream: Any = None,
        **named: Any,
    ) -> tuple[da.Array, Any]:
        """The loss and its gradient. Compute them together, and each chunk is visited once."""
        arguments = self._arguments(arrays, named, sample_weight, reduction, upstream=upstream)
        run = _Pass(arguments, "value_and_grad", reduction)
        return run.values() if reduction == "none" else run.value(), run.derivative(1)

    def grad_and_hess(
        self, *arrays: Any, sample_weight: Any = None, reduction: Reduction = "mean", **named: Any
    ) -> tuple[Any, Any]:
        """The gradient and the exact diagonal of the Hessian."""
        arguments = self._arguments(arrays, named, sample_weight, reduction)
        run = _Pass(arguments, "grad_and_hess", reduction)
        grad, hess = run.derivative(0), run.derivative(1)
        return grad, hess if run.finished is None else run.coupled(hess, grad, grad)

    def hessp(
        self, *arrays: Any, sample_weight: Any = None, reduction: Reduction = "mean", **named: Any
    ) -> Any:
        """The exact Hessian times `v`, which follows the loss's own arrays."""
        arguments = self._arguments(arrays, named, sample_weight, reduction, "v")
        run = _Pass(arguments, "hessp", reduction)
        if run.finished is None:
            return run.derivative(0)
        slopes = _Pass(arguments, "value_and_grad", reduction)
        along = arguments.reduce(added, arguments.map(_along_v, slopes.results))
        return run.coupled(run.derivative(0), slopes.derivative(1), _scalar(along))

    def inverse_link(self, raw: Any) -> da.Array:
        """Raw scores as what is meant by a prediction."""
        spec, scores = self.loss.spec, da.asanyarray(as_lazy(raw, "raw", as_array))
        axis = -1 if len(spec.predictions) > 1 else spec.class_axis
        if axis is not None:
            by_rows = axis not in (0, -scores.ndim)
            scores = pairable({"raw": scores}, by_rows=by_rows)["raw"].rechunk({axis: -1})
        meta = scores._meta.astype(float_type(scores))
        return scores.map_blocks(_inverse_link, loss=self.loss, meta=meta)

    def best_constant(self, *arrays: Any, **options: Any) -> Delayed:
        """The constant prediction of least loss. One worker gathers the truth and the weights."""
        options = {name: gathered(data, name) for name, data in options.items()}
        best_constant = dask.delayed(self.loss.best_constant, pure=True)
        return best_constant(*(gathered(data, "y_true") for data in arrays), **options)

    def _arguments(
        self,
        arrays: tuple,
        named: dict[str, Any],
        weight: Any,
        reduction: str,
        *more: str,
        upstream: Any = None,
    ) -> Arguments:
        spec = self.loss.spec
        allowed = ("mean",) if spec.coupling == "total" else ("mean", "sum", "none")
        if reduction not in allowed:
            raise ValueError(f"reduction must be one of {allowed}, got {reduction!r}")
        names = array_names(spec, len(arrays) + len(named) - len(more))
        arrays = _pick(named, names + more, arrays)
        arguments = Arguments(
            self.loss, arrays[: len(names)], weight, arrays[-1] if more else None, upstream
        )
        if upstream is not None and arguments.given["upstream"].ndim and reduction != "none":
            raise ValueError("upstream must be one number, unless reduction is 'none'")
        if reduction == "mean" and not math.prod(arguments.samples):
            raise ValueError(f"{_NO_SAMPLES}: shape {arguments.samples}")
        return arguments


@np.errstate(over="ignore")
def _rounded(number: Any) -> np.float64:
    return np.float64(number)


def _scalar(value: Delayed) -> da.Array:
    return da.from_delayed(dask.delayed(_rounded, pure=True)(value), (), np.float64)


def _inverse_link(scores: Any, loss: Any, block_id: Any = None) -> Any:
    with in_task(block_id):
        return loss.inverse_link(scores)


def _finish(loss: BaseLoss, totals: Any) -> tuple[Extended, ...]:
    """The value, the factor on each sample's derivatives, and the divisor of `grad*grad'`."""
    total, mass, count = map(Extended, totals)
    if not count:
        raise ValueError(_NO_SAMPLES)
    value, slope, curvature = protocol.finish(loss, total / mass if mass else 0)
    divisor = slope / curvature * slope if curvature else curvature
    return value, slope / mass if mass else mass, divisor


_finished = dask.delayed(_finish, pure=True)


@np.errstate(all="ignore")
def _along_v(loss: BaseLoss, block: Block, value_and_grad: tuple) -> np.float64:
    grad = value_and_grad[1]
    return np.sum(np.multiply(grad, np.ma.filled(block.v, 0), dtype=np.float64), where=grad != 0)


@np.errstate(all="ignore")
def _plus_outer_product(product: Any, grad: Any, factor: Any, divisor: np.float64) -> Any:
    if not divisor:
        return product
    outer = np.where(grad == 0, 0, grad * (factor / divisor))
    return (product + outer).astype(product.dtype, copy=False)


def _scaled(weight: Any, scale: Extended) -> tuple[Any, int]:
    """The product in float64, but for a power of two that float64 has no room for."""
    if 1e-300 < scale < 1e300:
        with suppress(FloatingPointError), np.errstate(all="raise"):
            return np.multiply(weight, float(scale), dtype=np.float64), 0
    exponent = (scale * np.max(np.ma.filled(weight, 0), initial=0)).frexp()[1]
    excess = exponent - min(max(exponent, -1000), 1000)
    return np.asanyarray(weight) * Extended(scale, exponent=-excess), excess


@np.errstate(all="ignore")
def _shifted(result: Any, exponent: int) -> Any:
    if isinstance(result, tuple):
        return tuple(_shifted(part, exponent) for part in result)
    return np.ldexp(result, exponent)


class _Pass:
    """One of the loss's methods on every chunk. A mean is a sum under weights scaled in advance."""

    def __init__(self, arguments: Arguments, method: str, reduction: str) -> None:
        self.finished: Any = None
        self.arguments, scale = arguments, None
        if reduction == "mean":
            if arguments.loss.spec.coupling == "total":
                factors = self.finished = _finished(arguments.loss, arguments.totals())
            else:
                factors = _finished(arguments.loss, arguments.mass())
            scale = da.from_delayed(factors[1], (), object)
        call = partial(
            _call, method, reduction == "none", tuple(sorted(arguments.declared_masks()))
        )
        self.results = arguments.map(call, scale)

    def value(self) -> da.Array:
        if self.finished is not None:
            return _scalar(self.finished[0])
        parts = self.results.map_blocks(operator.getitem, 0, meta=self.results._meta)
        return _scalar(self.arguments.reduce(added, parts))

    def values(self) -> da.Array:
        preds = [self.arguments.given[name] for name in self.arguments.predictions]
        return self._gathered(
            (0,), np.result_type(*map(float_type, [p for p in preds if p.ndim] or preds))
        )

    def derivative(self, position: int) -> Any:
        names = self.arguments.predictions
        if len(names) == 1:
            return self._derivative(names[0], (position,))
        return tuple(self._derivative(n, (position, (..., i))) for i, n in enumerate(names))

    def coupled(self, product: da.Array, grad: da.Array, factor: da.Array) -> da.Array:
        """Add what a function of the mean adds to the Hessian, where `factor` is `grad'*v`."""
        divisor = _scalar(self.finished[2])
        return da.map_blocks(_plus_outer_product, product, grad, factor, divisor, meta=grad._meta)

    def _derivative(self, name: str, path: tuple) -> da.Array:
        pred, width = self.arguments.given[name], self.arguments.widths[name]
        if pred.ndim > bool(width) or not self.arguments.samples:
            return with_shape(self._gathered(path, float_type(pred), width), pred.shape)
        # One prediction serves every sample.
        axes = tuple(range(len(self.arguments.samples)))
        return self._gathered(path, np.float64, width).sum(axes).astype(float_type(pred))

    def _gathered(self, path: tuple, dtype: Any, width: int = 0) -> da.Array:
        """One array from each chunk's results, over the samples and `width` classes or columns."""
        axis, axes = self.arguments.axis, tuple(range(self.results.ndim))
        kept = axes if width else tuple(other for other in axes if other != axis)
        # Along an axis that it drops, dask passes a list of the one chunk.
        part = partial(_part, path=path if kept == axes else (0, *path), dtype=dtype)
        return da.blockwise(
            part,
            kept,
            self.results,
            axes,
            meta=np.empty((0,) * len(kept), dtype),
            adjust_chunks={axis: width} if width else None,
            align_arrays=False,
        )


def _part(results: Any, path: tuple, dtype: Any) -> Any:
    for index in path:
        results = results[index]
    with np.errstate(over="ignore"):
        return np.asarray(results, dtype)


def _call(
    method: str, unreduced: bool, declared: tuple[str, ...], loss: Any, block: Block, scale: Any
) -> tuple:
    weight, excess = block.sample_weight, 0
    if scale is not None:
        if math.isnan(scale):  # A mean that is not finite spoils the slope of every sample.
            block, scale = block._replace(y_pred=block.y_pred * np.nan), Extended(1.0)
        if unseen := sorted(block.masked.difference(declared)):
            raise ValueError(
                f"{unseen[0]} has masked entries that the mean's denominator has not seen; masks "
                "belong on the loss's own arrays, with a masked array as their dask meta"
            )
        weight, excess = _scaled(1 if weight is None else weight, scale)
    options = {"sample_weight": weight, "reduction": "none" if unreduced else "sum"}
    if block.upstream is not None:
        options["upstream"] = block.upstream
    arrays = (*block.arrays, block.v) if method == "hessp" else block.arrays
    result = getattr(protocol.per_sample(loss), method)(*arrays, **options)
    if excess:
        result = _shifted(result, excess)
    return (result,) if method in ("__call__", "hessp") else result
