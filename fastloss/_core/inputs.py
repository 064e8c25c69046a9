"""What counts as an array of numbers. Plain ndarrays never come here."""

import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core import tables
from fastloss._core.names import check_columns as check_columns
from fastloss._core.names import check_names as check_names
from fastloss._core.names import column_names as column_names

_LARGEST_EXACT = 2**53  # Every whole number up to this one is a float64.


def _is_masked(data: Any) -> bool:
    # numpy.ma is slow to import, and whoever holds a masked array has imported it.
    return "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray)


def is_tensor(data: Any) -> bool:
    """Whoever keeps a tensor's array must copy it: the tensor's `resize_` can free that memory."""
    return "torch" in sys.modules and isinstance(data, getattr(sys.modules["torch"], "Tensor", ()))


def _from_tensor(tensor: Any, name: str) -> NDArray[Any]:
    obstacles = {
        ".detach()": tensor.requires_grad and "requires a gradient",
        ".cpu()": not tensor.is_cpu and f"is on the device {tensor.device}",
        ".float()": tensor.dtype == sys.modules["torch"].bfloat16 and "is bfloat16",
    }
    if found := {remedy: cause for remedy, cause in obstacles.items() if cause}:
        raise TypeError(
            f"{name} is a tensor that {' and '.join(found.values())}, so NumPy cannot read it; "
            f"pass {name}{''.join(found)}, or to train with a loss, use fastloss.torch"
        )
    try:
        # np.asarray would forbid the tensor ever to be resized again.
        return np.from_dlpack(tensor.resolve_neg())
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} is a tensor that NumPy cannot read: {error}") from error


def as_array(data: Any, name: str) -> NDArray[Any]:
    """`data` in a dtype that the kernels read; a masked array only if something is masked."""
    if _is_masked(data):
        stored = np.asarray(data)
        values = _as_numbers(np.asarray(data.filled(0)) if stored.dtype == object else stored, name)
        if not np.count_nonzero(np.ma.getmask(data)):
            return values
        return data if values is stored else np.ma.MaskedArray(values, data.mask)
    library = tables.library_of(type(data))
    if is_table := library in ("pandas", "polars"):
        if (converted := tables.to_numpy(data, library)) is not None:
            data = converted
        elif hasattr(data, "columns") and hasattr(data, "shape"):
            named = tables.columns(data)
            return np.column_stack([as_array(item, f"{name}[{key!r}]") for key, item in named])
    elif is_tensor(data):
        data = _from_tensor(data, name)
    try:
        array = np.asarray(data)
    except (TypeError, RuntimeError) as error:
        if "Tensor" not in str(error) and "BFloat16" not in str(error):
            raise
        raise TypeError(
            f"{name} holds tensors that NumPy cannot read ({error}); join them with torch.stack, "
            "and detach the result or use fastloss.torch"
        ) from error
    except ValueError as error:
        raise ValueError(f"{name} is not an array of numbers: {error}") from error
    if array.ndim > 1 and isinstance(data, list | tuple) and any(map(_is_masked, data)):
        return as_array(np.ma.asarray(data), name)
    return _as_numbers(array, name, nulls_allowed=is_table)


def _as_numbers(array: NDArray[Any], name: str, nulls_allowed: bool = False) -> NDArray[Any]:
    kind = array.dtype.type
    if issubclass(kind, np.floating) or array.dtype.kind in "biu" or kind.__name__ == "bfloat16":
        return array
    if array.dtype == object:
        return _from_objects(array, name, nulls_allowed)
    if np.can_cast(array.dtype, np.float64):
        return array.astype(np.float64)
    raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}")


def _is_real(kind: type) -> bool:
    if issubclass(kind, np.generic):
        return np.can_cast(kind, np.longdouble)
    # Decimal is a Number without being Real or Complex.
    return issubclass(kind, numbers.Real) or (
        issubclass(kind, numbers.Number) and not issubclass(kind, numbers.Complex)
    )


def _from_objects(array: NDArray[Any], name: str, nulls_allowed: bool) -> NDArray[np.float64]:
    # astype alone would parse strings and turn None into NaN.
    strangers = {kind for kind in set(map(type, array.flat)) if not _is_real(kind)}
    if strangers:
        array = array.copy()
        for index, item in np.ndenumerate(array):
            if type(item) not in strangers:
                continue
            if not (type(item).__name__ == "NAType" or (item is None and nulls_allowed)):
                place = f"{name}[{', '.join(map(str, index))}]" if index else name
                raise TypeError(f"{name} must hold real numbers, but {place} is {item!r:.80}")
            array[index] = np.nan
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for float64") from error


def as_sparse(data: Any, name: str = "X") -> Any:
    """A frame that its sparse columns make mostly zeros, as a SciPy array. Else None."""
    if (entries := tables.stored_entries(data)) is None:
        return None
    import scipy.sparse  # type: ignore[import-untyped, unused-ignore]

    every_row = np.arange(len(data), dtype=np.int32 if data.size < 2**31 else np.int64)
    rows = [every_row if stored is None else stored for stored, _ in entries]
    values = [
        as_array(column, f"{name}[{key!r}]")
        for key, (_, column) in zip(data.columns, entries, strict=True)
    ]
    pointers = np.cumsum([0, *map(len, rows)], dtype=every_row.dtype)
    joined = np.concatenate(values)
    joined = joined.astype(float_type(joined), copy=False)
    return scipy.sparse.csc_array((joined, np.concatenate(rows), pointers), shape=data.shape)


def exact_differences(y_true: NDArray[Any], y_pred: NDArray[Any]) -> tuple[Any, Any]:
    """A truth and a prediction with the same residuals, which float64 can subtract.

    Integers too large for it become zeros and the residuals, rounded once. Anything else, and
    shapes that do not pair, come back as they are. Masks stay, and so does `y_pred`'s shape.
    """
    if y_true.dtype.kind not in "iu" or y_pred.dtype.kind not in "iu":
        return y_true, y_pred
    truth, pred = np.asarray(y_true), np.asarray(y_pred)
    if truth.ndim and pred.ndim:
        column = {truth.shape, pred.shape} == {(pred.size,), (pred.size, 1)}
        if truth.shape != pred.shape and not column:
            return y_true, y_pred
        truth = truth.reshape(pred.shape)
    wide = [array for array in (truth, pred) if array.itemsize == 8 and array.size]
    if all(max(-int(a.min()), int(a.max())) <= _LARGEST_EXACT for a in wide):
        return y_true, y_pred

    # In halves, as the difference of two 64-bit integers may not fit in one.
    truth, pred = (a if a.itemsize == 8 else a.astype(np.int64) for a in (truth, pred))
    residuals = np.asarray(np.subtract(pred >> 32, truth >> 32, dtype=np.float64))
    residuals *= 2.0**32
    residuals += np.subtract(pred & 0xFFFFFFFF, truth & 0xFFFFFFFF, dtype=np.float64)
    if y_pred.ndim:
        pair = np.broadcast_to(0.0, y_true.shape), residuals
    else:
        pair = np.asarray(-residuals), np.zeros(())
    truth, pred = (
        np.ma.MaskedArray(new, np.ma.getmask(old)) if _is_masked(old) else new
        for new, old in zip(pair, (y_true, y_pred), strict=True)
    )
    return truth, pred


def as_pair(pair: Any, name: str) -> tuple[Any, Any]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise TypeError(f"{name} must be a pair: one array for mean and one for log_var")
    return pair[0], pair[1]


def sample_mask(masked: Any, class_axis: int, axes: int) -> NDArray[np.bool_]:
    """The samples with a masked entry, with exactly the `axes` sample axes, some of length 1."""
    mask = np.asarray(masked.mask if class_axis < 0 else masked.mask.any(class_axis))
    if mask.ndim == axes:
        return mask
    return mask.reshape(mask.shape[:axes] + (1,) * (axes - mask.ndim))


def float_type(array: Any) -> type[np.floating]:
    """The type of the results for this prediction."""
    narrow = array.dtype.type.__name__ in ("float32", "float16", "bfloat16")
    return np.float32 if narrow else np.float64
