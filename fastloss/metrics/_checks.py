"""What the metrics accept as parameters, numbers and weights."""

import math
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import inputs, tables
from fastloss._core.errors import renamed
from fastloss._core.spec import Spec

Floats = NDArray[np.float64]
Score = float | Floats

_FLOAT64 = np.dtype(np.float64)


class InvalidParameterError(ValueError, TypeError):
    """An argument has the wrong type or value. It is both errors, as scikit-learn's is."""


def reject(name: str, value: object, expected: str) -> NoReturn:
    raise InvalidParameterError(f"{name} must be {expected}, got {value!r}")


def check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        reject(name, value, "one of " + ", ".join(map(repr, choices)))


def check_flag(name: str, value: object) -> None:
    if value is not True and value is not False and not isinstance(value, np.bool_):
        reject(name, value, "True or False")


def is_real(value: object) -> bool:
    return isinstance(value, (float, int, Real))  # The first two spare a slow abstract check.


def check_between(name: str, value: Any, low: float, high: float) -> None:
    if not (is_real(value) and low <= value <= high):
        reject(name, value, f"a number from {low} to {high}")


def check_whole(name: str, value: Any, low: int) -> None:
    if not (isinstance(value, (int, Integral)) and int(value) >= low):
        reject(name, value, f"a whole number of at least {low}")


def check_pos_label(value: object) -> None:
    if not (value is None or is_real(value) or isinstance(value, (str, np.bool_))):
        reject("pos_label", value, "a number, a string or a bool")


def is_sparse(data: object) -> bool:
    return hasattr(type(data), "tocsr")  # pandas is slow to say that it lacks an attribute.


def check_names(y_true: Any, y_pred: Any, name: str, sample_weight: Any = None) -> None:
    """Raise if two tables have the same columns, or dimensions, in another order."""
    if type(y_true) is not np.ndarray and len(getattr(y_true, "shape", ())) > 1:
        try:
            inputs.check_names(Spec(), y_true, y_pred, sample_weight)
        except ValueError as error:
            raise renamed(error, y_pred=name) from None


def _converted(data: Any, name: str) -> np.ndarray:
    if isinstance(getattr(data, "dtype", None), np.dtype) and hasattr(type(data), "__array__"):
        return np.asarray(data.__array__())
    if inputs.is_tensor(data):
        return inputs.as_array(data, name)
    if (library := tables.library_of(type(data))) in ("pandas", "polars"):
        if (numbers := tables.to_numpy(data, library)) is not None:
            return numbers
        if getattr(data, "shape", ())[1:] > (1,):  # Several columns are no labels.
            try:
                return inputs.as_array(data, name)
            except TypeError as error:
                raise InvalidParameterError(str(error)) from None
    return np.asarray(data)


def as_array(data: Any, name: str) -> np.ndarray:
    """An array of at least one axis."""
    if type(data) is not np.ndarray:
        if is_sparse(data):
            raise InvalidParameterError(f"{name} is sparse, but this metric needs a dense array")
        if hasattr(type(data), "filled") and np.ma.is_masked(data):
            raise ValueError(f"{name} has masked entries: drop those samples, or fill them")
        data = _converted(data, name)
    if data.ndim == 0:
        reject(name, data.item(), "an array or a sequence")
    return data


def as_numbers(data: ArrayLike | None, name: str) -> np.ndarray:
    """Real numbers on one or two axes; the kernels check that they are finite."""
    array = data if type(data) is np.ndarray and data.ndim else as_array(data, name)
    if array.ndim > 2:
        raise ValueError(f"{name} must have one or two axes, got shape {array.shape}")
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind in "OV":  # bfloat16 is of kind V.
        try:
            return array.astype(np.float64 if array.dtype.kind == "O" else np.float32)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold real numbers: {error}") from None
    raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}")


def as_vector(array: np.ndarray, name: str) -> np.ndarray:
    if array.ndim == 1:
        return array
    if array.shape[1:] != (1,):
        raise ValueError(f"{name} must have one value for each sample, got shape {array.shape}")
    return array[:, 0]


def check_lengths(n_true: int, n_pred: int, name: str, may_be_empty: bool = False) -> None:
    if n_true != n_pred:
        raise ValueError(f"y_true has {n_true} samples, but {name} has {n_pred}")
    if n_true == 0 and not may_be_empty:
        raise ValueError(f"y_true and {name} are empty: a metric needs at least one sample")


def as_weights(sample_weight: ArrayLike | None, n: int) -> Floats | None:
    """Contiguous float64. `check_total` checks the values, by a sum that is formed anyway."""
    if sample_weight is None:
        return None
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},), got {weights.shape}")
    if weights.dtype is _FLOAT64 and weights.flags.carray:
        return weights
    return np.require(weights, _FLOAT64, ["C", "A"])


def as_frequencies(
    sample_weight: ArrayLike | None, n: int, may_be_zero: bool = False
) -> Floats | None:
    """Checked weights, for the metrics to which a negative one means nothing."""
    if (weights := as_weights(sample_weight, n)) is not None:
        checked_sum(weights, may_be_zero)
        if weights.min() < 0:
            check_everywhere(weights >= 0, weights, "sample_weight", "it must be at least 0")
    return weights


def check_total(total: float, weights: Floats | None, may_be_zero: bool = False) -> None:
    if weights is None:
        return
    if not math.isfinite(total):
        check_finite(weights, "sample_weight")
        raise ValueError("the sum of sample_weight overflows")
    if total == 0 and not may_be_zero and not weights.any():
        raise ValueError("sample_weight is 0 everywhere: at least one sample must count")


def checked_sum(weights: Floats, may_be_zero: bool = False) -> float:
    with np.errstate(all="ignore"):
        total = float(weights.sum())
    check_total(total, weights, may_be_zero)
    return total


def check_everywhere(holds: np.ndarray, array: np.ndarray, name: str, expected: str) -> None:
    if not holds.all():
        at = np.unravel_index(holds.argmin(), holds.shape)
        raise ValueError(f"{name}[{', '.join(map(str, at))}] is {array[at]}, but {expected}")


def check_finite(array: np.ndarray, name: str) -> None:
    with np.errstate(over="ignore"):
        finite = np.isfinite(array.astype(np.float64, copy=False))
    check_everywhere(finite, array, name, "it must be finite")
