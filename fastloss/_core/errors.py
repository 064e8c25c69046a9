"""The messages for arguments that do not fit."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]


def renamed(error: Exception, **names: str) -> Exception:
    """The error, reworded in place for a caller whose arguments have other names."""
    error.args = (re.sub(rf"\b({'|'.join(names)})\b", lambda old: names[old[0]], str(error)),)
    return error


def sample_index(position: int, shape: Shape, axis_order: list[int]) -> list[int]:
    """The index of the sample visited at `position`; -1 in the order is an axis of length 1."""
    index = [0] * len(shape)
    for axis in reversed(axis_order):
        if axis >= 0:
            position, index[axis] = divmod(position, shape[axis])
    return index


def bad_value(name: str, array: NDArray[Any], index: list[int], expected: str) -> ValueError:
    """`index` is over the leading axes, and may run past those along which `array` repeats."""
    index = [*index, *[0] * array.ndim]
    own = tuple(min(i, length - 1) for i, length in zip(index, array.shape, strict=False))
    place = f"{name}[{', '.join(map(str, own))}]" if own else name
    return ValueError(f"{name} must hold {expected}, but {place} is {np.asarray(array)[own]!s}")


def not_a_loss(given: object) -> TypeError:
    return TypeError(f"loss must be a loss object such as fastloss.Huber(), got {given!r}")


def needs_define(problem: str) -> TypeError:
    return TypeError(
        f"{problem}; write the loss as a function and decorate it with fastloss.define"
    )


def shapes_differ(name: str, shape: Shape, other_name: str, other_shape: Shape) -> ValueError:
    return ValueError(
        f"{name} has shape {shape}, but {other_name} has shape {other_shape}; shapes must match, "
        "except that a scalar goes with anything and (n,) goes with (n, 1)"
    )


def no_class_axis(name: str, shape: Shape, axis: int) -> ValueError:
    return ValueError(f"axis={axis} is to be the class axis, but {name} has shape {shape}")


def no_classes(name: str, shape: Shape, axis: int) -> ValueError:
    return ValueError(f"{name} has shape {shape}, so there are no classes along axis={axis}")


def bad_class_truth(shape: Shape, pred_shape: Shape, sample_shape: Shape) -> ValueError:
    return ValueError(
        f"y_true has shape {shape}, but y_pred has shape {pred_shape}; give class indices of "
        f"shape {sample_shape} or distributions of shape {pred_shape}"
    )


def bad_weight_shape(shape: Shape, sample_shape: Shape) -> ValueError:
    return ValueError(
        f"sample_weight has shape {shape}, but the samples have shape {sample_shape}; give that "
        "shape, its leading axes, or as many axes with some of length 1"
    )
