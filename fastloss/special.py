"""`scipy.special`'s softmax family, for real input, on the kernels of the losses.

Results are float32 for float32, float16 and bfloat16 input, and float64 otherwise. Masked entries
are an error: these functions have no way to skip one. As in SciPy, `expit` and `log_expit` keep a
Series, a pandas frame or an xarray array, with its labels.
"""

import functools
import math
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from fastloss._core import runtime
from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec
from fastloss._core.tables import with_labels_of
from fastloss._kernels.driver.kernel import Kernel

__all__ = ["expit", "log_expit", "log_softmax", "logsumexp", "softmax"]

_Axes: TypeAlias = int | tuple[int, ...] | None

_OF_X = Spec(truths=(), predictions=("x",))
_EXPIT = Kernel(_OF_X, "losses.binary_kernels", "expit")
_LOG_EXPIT = Kernel(_OF_X, "losses.binary_kernels", "log_expit")
_LARGE = 50_000  # Elements.


def expit(x: ArrayLike, /, out: Any = None, where: ArrayLike = True) -> Any:
    """The logistic function, `1/(1 + exp(-x))`.

    >>> fastloss.special.expit([-np.inf, 0.0, np.inf])
    array([0. , 0.5, 1. ])
    """
    if out is None and type(x) is ndarray:
        return _EXPIT.transform(x)
    return _as_ufunc(_EXPIT, x, out, where)


def log_expit(x: ArrayLike, /, out: Any = None, where: ArrayLike = True) -> Any:
    """`log(expit(x))`, accurate at both ends.

    >>> fastloss.special.log_expit([-1000.0, 50.0])
    array([-1.00000000e+03, -1.92874985e-22])
    """
    if out is None and type(x) is ndarray:
        return _LOG_EXPIT.transform(x)
    return _as_ufunc(_LOG_EXPIT, x, out, where)


def softmax(x: ArrayLike, axis: _Axes = None) -> Any:
    """`exp(x)/sum(exp(x))` over `axis`, which is every axis by default.

    >>> fastloss.special.softmax([[0.0, 0.0], [-np.inf, 5.0]], axis=1)
    array([[0.5, 0.5],
           [0. , 1. ]])
    """
    return _transform_rows("softmax", _unmasked(x, "x"), axis)


def log_softmax(x: ArrayLike, axis: _Axes = None) -> Any:
    """`x - logsumexp(x)` over `axis`, which is every axis by default.

    >>> fastloss.special.log_softmax([50.0, 0.0])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    return _transform_rows("log_softmax", _unmasked(x, "x"), axis)


def logsumexp(
    a: ArrayLike,
    axis: _Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b*exp(a)))` over `axis`, which is every axis by default.

    `b` broadcasts against `a`. A negative sum gives NaN, unless `return_sign` asks for the
    pair (log of its size, its sign).

    >>> fastloss.special.logsumexp([1000.0, 1000.0])
    np.float64(1000.6931471805599)
    """
    array, scales = _unmasked(a, "a"), None
    if b is not None:
        scales = _unmasked(b, "b")
        if scales.dtype != array.dtype and type(b) not in (float, int):
            array = array.astype(np.result_type(array, scales), copy=False)
        if scales.shape != array.shape:
            array, scales = np.broadcast_arrays(array, scales)
    if not array.ndim:
        array, scales = array.reshape(1), None if scales is None else scales.reshape(1)
    axes = _axes_of(array, axis)
    rows, class_axis = _as_rows(array, axes)
    if rows.shape[class_axis] == 0:  # An empty sum is exp(-inf).
        shape = (*rows.shape[:class_axis], 1, *rows.shape[class_axis + 1 :])
        rows, scales = np.zeros(shape, rows.dtype), np.zeros(shape)
    elif scales is not None:
        scales = _as_rows(scales, axes)[0]
    result = None
    if rows.size >= _LARGE and scales is None and not return_sign:
        result = _of_large("logsumexp", rows, class_axis)
    if result is None:
        result = _row_kernel("logsumexp", class_axis).reduce_rows(rows, scales, return_sign)
    if not keepdims:
        return result
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(array.shape))
    return tuple(part.reshape(kept) for part in result) if return_sign else result.reshape(kept)


def _as_ufunc(kernel: Kernel, x: ArrayLike, out: Any, where: ArrayLike) -> Any:
    array = _unmasked(x, "x")
    if out is None:
        return with_labels_of(x, kernel.transform(array))
    (target,) = out if isinstance(out, tuple) else (out,)
    if (
        where is True
        and type(target) is ndarray
        and target.shape == array.shape
        and target.dtype == array.dtype in (np.float32, np.float64)
        and (target is array or not np.may_share_memory(target, array))
    ):
        return kernel.transform(array, target)
    np.copyto(target, kernel.transform(array), where=np.asarray(where))
    return target


def _unmasked(data: ArrayLike, name: str) -> NDArray[Any]:
    if type(data) is np.ndarray and data.dtype.kind == "f":
        return data
    array = as_array(data, name)
    if type(array) is not np.ndarray:
        raise ValueError(f"{name} has masked entries; fill them first, with -inf to leave them out")
    return array


@functools.cache
def _row_kernel(name: str, axis: int) -> Kernel:
    return Kernel(_OF_X._replace(class_axis=axis), "losses.special_rows_kernels", name)


def _of_large(name: str, rows: NDArray[Any], axis: int) -> Any:
    """The result for one long row or for long columns, or None to take the rows in blocks."""
    flags = rows.flags
    if not (flags.forc and flags.aligned and rows.dtype in (np.float32, np.float64)):
        return None
    outer, inner = math.prod(rows.shape[:axis]), math.prod(rows.shape[axis + 1 :])
    if not flags.c_contiguous:
        outer, inner = inner, outer
    is_tall = inner >= 16 and rows.shape[axis] >= max(256, inner // 2)
    if outer > 1 or not (inner == 1 or is_tall):
        return None
    shape = rows.shape[:axis] + rows.shape[axis + 1 :] if name == "logsumexp" else rows.shape
    out = np.empty(shape, rows.dtype, "C" if flags.c_contiguous else "F")
    done = runtime.kernels("losses.large_softmax").fill(name, rows, out, inner)
    return (out if shape else out[()]) if done else None


def _axes_of(array: NDArray[Any], axis: _Axes) -> tuple[int, ...]:
    """In memory order, so that joining them needs no copy where none is needed."""
    if type(axis) is int and -array.ndim <= axis < array.ndim:
        return (axis % array.ndim,)
    if axis is None and array.ndim == 1:
        return (0,)
    if axis is None or (array.ndim == 0 and axis in (0, -1)):
        axis = tuple(range(array.ndim))
    axes = normalize_axis_tuple(axis, array.ndim)
    return tuple(sorted(axes, key=lambda axis: -abs(array.strides[axis])))


def _as_rows(array: NDArray[Any], axes: tuple[int, ...]) -> tuple[NDArray[Any], int]:
    """`array` with `axes` as one axis, and which axis that is. The others keep their order."""
    if len(axes) == 1:
        return array, axes[0]
    others = [axis for axis in range(array.ndim) if axis not in axes]
    shape = [array.shape[axis] for axis in others]
    classes = math.prod(array.shape[axis] for axis in axes)
    return array.transpose(*others, *axes).reshape(*shape, classes), len(others)


def _transform_rows(name: str, array: NDArray[Any], axis: _Axes) -> Any:
    axes = _axes_of(array, axis)
    rows, class_axis = _as_rows(array, axes)
    result = _of_large(name, rows, class_axis) if rows.size >= _LARGE else None
    if result is None:
        result = _row_kernel(name, class_axis).transform(rows)
    if len(axes) == 1:
        return result
    order = [axis for axis in range(array.ndim) if axis not in axes] + list(axes)
    result = result.reshape([array.shape[axis] for axis in order])
    return result.transpose([order.index(axis) for axis in range(array.ndim)])[()]
