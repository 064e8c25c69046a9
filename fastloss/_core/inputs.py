"""What counts as an array of numbers. Plain ndarrays never come here."""

import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TABLE_LIBRARIES = {"pandas", "polars"}


def _is_masked(data: Any) -> bool:
    # numpy.ma is slow to import, and whoever holds a masked array has imported it.
    return "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray)


def as_array(data: Any, name: str) -> NDArray[Any]:
    """`data` in a dtype that the kernels read; a masked array only if something is masked."""
    if _is_masked(data):
        values = as_array(data.filled(0) if data.dtype == object else np.asarray(data), name)
        if not np.count_nonzero(np.ma.getmask(data)):
            return values
        return data if values.dtype == data.dtype else np.ma.MaskedArray(values, data.mask)
    try:
        array = np.asarray(data)
    except (TypeError, RuntimeError) as error:
        if not hasattr(data, "requires_grad") and "Tensor" not in str(error):
            raise
        raise TypeError(
            f"{name} is a tensor that NumPy cannot read ({error}); use fastloss.torch for tensors "
            "that need gradients or are bfloat16, after moving them to the CPU"
        ) from error
    except ValueError as error:
        raise ValueError(f"{name} is not an array of numbers: {error}") from error
    if array.ndim > 1 and isinstance(data, list | tuple) and any(map(_is_masked, data)):
        return as_array(np.ma.asarray(data), name)
    kind = array.dtype.type
    if array.dtype.kind in "biu" or issubclass(kind, np.floating) or kind.__name__ == "bfloat16":
        return array
    if array.dtype == object:
        libraries = {base.__module__.partition(".")[0] for base in type(data).__mro__}
        return _from_objects(array, name, nulls_allowed=bool(libraries & _TABLE_LIBRARIES))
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
            if not (nulls_allowed and type(item).__name__ in ("NoneType", "NAType")):
                place = f"{name}[{', '.join(map(str, index))}]" if index else name
                raise TypeError(f"{name} must hold real numbers, but {place} is {item!r:.80}")
            array[index] = np.nan
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for float64") from error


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
