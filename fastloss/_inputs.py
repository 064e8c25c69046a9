"""What counts as an array of numbers. Plain ndarrays never come here."""

import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TABLE_LIBRARIES = ("pandas", "polars")


def as_array(data: Any, name: str) -> NDArray[Any]:
    """`data` in a dtype that the kernels read; a masked array only if something is masked."""
    # numpy.ma is slow to import, and whoever holds a masked array has imported it.
    if "numpy.ma" in sys.modules and isinstance(data, np.ma.MaskedArray):
        values = as_array(data.filled(0) if data.dtype == object else data.data, name)
        return np.ma.MaskedArray(values, data.mask) if np.any(data.mask) else values
    try:
        array = np.asarray(data)
    except (TypeError, RuntimeError) as error:
        if not hasattr(data, "requires_grad"):
            raise
        raise TypeError(
            f"{name} is a tensor that NumPy cannot read ({error}); use fastloss.torch for tensors "
            "that need gradients or are bfloat16, after moving them to the CPU"
        ) from error
    except ValueError as error:
        raise ValueError(f"{name} is not an array of numbers: {error}") from error
    if array.dtype.kind in "biu" or array.dtype.name == "bfloat16":
        return array
    if issubclass(array.dtype.type, np.floating):
        return array
    if array.dtype == object:
        library = type(data).__module__.partition(".")[0]
        return _from_objects(array, name, nulls_allowed=library in _TABLE_LIBRARIES)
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


def _over_samples(array: NDArray[Any], axes: int) -> NDArray[Any]:
    """With exactly the sample axes, so that NumPy broadcasts it from the left."""
    return array.reshape(array.shape[:axes] + (1,) * (axes - array.ndim))


def with_mask(
    skipped: NDArray[np.bool_] | None, masked: Any, class_axis: int, axes: int
) -> NDArray[np.bool_]:
    """The samples skipped so far, and those with an entry masked in `masked`."""
    mask = np.ma.getmaskarray(masked)
    mask = _over_samples(mask if class_axis < 0 else np.asarray(mask.any(class_axis)), axes)
    return mask if skipped is None else skipped | mask


def without_skipped(
    weight: NDArray[Any] | None, skipped: NDArray[np.bool_], class_axis: int, axes: int
) -> NDArray[Any]:
    """Weights over the sample axes, 0 for the skipped samples."""
    if weight is None:
        return np.asarray(~skipped)
    weight = np.asarray(weight)
    weight = _over_samples(weight if class_axis < 0 else weight.squeeze(class_axis), axes)
    return np.where(skipped, np.zeros((), weight.dtype), weight)
