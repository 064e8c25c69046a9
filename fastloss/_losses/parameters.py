"""Checks on the parameters of a loss."""

import math
import operator
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core.inputs import as_array
from fastloss._core.tables import library_of


def number(name: str, value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    array = as_array(value, name)
    if array.ndim:
        raise TypeError(f"{name} must be one number, got an array of shape {array.shape}")
    if type(array) is not np.ndarray:
        raise ValueError(f"{name} is masked")
    return float(array)


def between(name: str, value: Any, low: float, high: float) -> float:
    result = number(name, value)
    if not low <= result <= high:
        raise ValueError(f"{name} must be between {low:g} and {high:g}, got {value}")
    return result


def non_negative(name: str, value: Any) -> float:
    result = number(name, value)
    if not 0 <= result < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}")
    return result


def positive(name: str, value: Any, *, infinite_too: bool = False) -> float:
    result = number(name, value)
    if not result > 0 or (result == math.inf and not infinite_too):
        raise ValueError(
            f"{name} must be {'' if infinite_too else 'finite and '}above 0, got {value}"
        )
    return result


def integer(name: str, value: Any, end: int = 2**63) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not -(2**63) <= result < end:
        raise ValueError(f"{name} is out of range, got {value}")
    return result


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def by_name(value: Any) -> tuple[Any, tuple[Hashable, ...] | None]:
    """The values and the keys of a dict or a Series, or else `value` and None.

    Keys that number the entries from 0 put them in that order. See `Spec.parameter_columns`.
    """
    library = library_of(type(value))
    if library == "xarray" and getattr(value, "ndim", 0) == 1 and value.dims[0] in value.coords:
        keys, values = value[value.dims[0]].values.tolist(), value.values
    elif library == "pandas" and hasattr(value, "index") and value.ndim == 1:
        keys, values = value.index.tolist(), value.array
    elif isinstance(value, Mapping):
        keys = [key.item() if isinstance(key, np.generic) else key for key in value]
        values = list(value.values())
    else:
        return value, None
    if len(set(keys)) < len(keys):
        raise ValueError(f"an array parameter's names must differ, got {keys!s:.200}")
    if set(keys) != set(range(len(keys))):
        return values, tuple(keys)
    return [values[place] for place in np.argsort(keys)], tuple(range(len(keys)))


def by_class(name: str, value: Any) -> Any:
    values, keys = by_name(value)
    if keys is not None and keys != tuple(range(len(keys))):
        raise ValueError(
            f"{name} is read by class, so its keys must be the class indices 0, 1, ... with none "
            f"left out, but they are {list(keys)!s:.200}"
        )
    return values


def weight_vector(name: str, value: Any, per: str) -> NDArray[np.float64]:
    """A private, read-only copy."""
    array = as_array(value, name)
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{name} must have one entry per {per}, got shape {array.shape}")
    if type(array) is not np.ndarray:
        raise ValueError(f"{name} has masked entries; give 0 for a {per} that does not count")
    weights = array.astype(np.float64)
    # argmin and argmax both stop at a NaN.
    for index in (weights.argmin(), weights.argmax()):
        if not 0 <= weights[index] < math.inf:
            raise ValueError(
                f"{name} must be finite and not negative, but {name}[{index}] is {array[index]}"
            )
    weights.setflags(write=False)
    return weights


def clip_constants(eps: float) -> dict[str, float]:
    """The struct `Clip` of _kernels/losses/binary.pxd."""
    with np.errstate(under="ignore"):
        single = np.float32(eps)
        if float(single) < eps:
            single = np.nextafter(single, np.float32(1))
    return {
        "eps": eps,
        "eps_single": float(single),
        "minus_log_eps": -math.log(eps) if eps else 0.0,
        "minus_log_complement": -math.log1p(-eps),
    }


def class_options(axis: Any, class_weight: Any, ignore_index: Any) -> dict[str, Any]:
    if class_weight is not None:
        class_weight = weight_vector(
            "class_weight", by_class("class_weight", class_weight), "class"
        )
    if ignore_index is not None:
        ignore_index = integer("ignore_index", ignore_index, end=2**64)
    return {
        "axis": integer("axis", axis),
        "class_weight": class_weight,
        "ignore_index": ignore_index,
    }
