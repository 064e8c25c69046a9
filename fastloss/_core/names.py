"""Names of columns and dimensions. Arrays pair by position, so names that disagree are an error."""

from collections.abc import Hashable
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

from numpy import ndarray

from fastloss._core.spec import Spec
from fastloss._core.tables import library_of

Labels: TypeAlias = tuple[Hashable, ...]

_ARGUMENTS = ("y_true", "y_pred", "sample_weight", "v", "upstream")


class Names(NamedTuple):
    """All that `check_names` needs of an argument, which it takes in the argument's place."""

    dimensions: Labels | None
    labels: dict[int, Labels]  # By axis, but for the first: rows always pair by position.


def column_names(data: Any) -> Labels | None:
    """The names of a table's columns, if it has any."""
    if isinstance(data, list | tuple) or len(getattr(data, "shape", ())) != 2:
        return None
    if library_of(type(data)) == "xarray":
        return _of_xarray(data).labels.get(1)
    names = getattr(data, "column_names", None) if library_of(type(data)) is None else data.columns
    return None if names is None else tuple(names)


def _of_xarray(data: Any) -> Names:
    indexes = getattr(data, "indexes", {})
    labelled = [(axis, name) for axis, name in enumerate(data.dims) if axis and name in indexes]
    return Names(tuple(data.dims), {axis: tuple(indexes[name]) for axis, name in labelled})


def names_of(data: Any) -> Names | None:
    if data is None or isinstance(data, Names):
        return data
    if library_of(type(data)) == "xarray":
        return _of_xarray(data)
    columns = column_names(data)
    return None if columns is None else Names(None, {1: columns})


def _check_order(name: str, own: Labels | None, other_name: str, other: Labels | None) -> None:
    if own is not None and other is not None and own != other and set(own) == set(other):
        raise ValueError(
            f"{name} has the columns {list(own)!s:.200}, but {other_name} has them in the order "
            f"{list(other)!s:.200}; columns pair by position, so put them in the same order"
        )


def check_columns(name: str, data: Any, expected: Labels | None, expected_name: str) -> None:
    """Raise if `data` has the `expected` columns in another order."""
    if expected is not None:
        _check_order(name, column_names(data), expected_name, tuple(expected))


def _is_unnamed(dimensions: Labels) -> bool:
    return all(name == f"dim_{axis}" for axis, name in enumerate(dimensions))


def _dimensions_clash(a: Labels, b: Labels, class_axis: int | None, pred_axes: int) -> bool:
    if _is_unnamed(a) and _is_unnamed(b):
        return False
    a, b = sorted((a, b), key=len)
    if class_axis is not None and len(a) < len(b) == pred_axes and -len(b) <= class_axis < len(b):
        b = tuple(name for axis, name in enumerate(b) if axis != class_axis % len(b))
    return any(name in b and b.index(name) != axis for axis, name in enumerate(a))


def check_names(
    spec: Spec,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    v: Any = None,
    upstream: Any = None,
) -> None:
    """Raise if two arguments, or one and the loss, have the same names in different places."""
    named = {}
    for index, data in enumerate((y_true, y_pred, sample_weight, v, upstream)):
        if data is not None and not isinstance(data, ndarray) and (names := names_of(data)):
            named[_ARGUMENTS[index]] = names
    if not named:
        return
    for name, names in named.items():
        last = names.labels.get(len(names.dimensions) - 1 if names.dimensions else 1)
        _check_order(name, last, "a parameter of the loss", spec.parameter_columns)
        _check_order(name, last, "the loss", spec.truths if name == "y_true" else spec.predictions)
    for (name, a), (other_name, b) in combinations(named.items(), 2):
        if a.dimensions and b.dimensions:
            pred_axes = getattr(y_pred, "ndim", max(len(a.dimensions), len(b.dimensions)))
            if _dimensions_clash(a.dimensions, b.dimensions, spec.class_axis, pred_axes):
                raise ValueError(
                    f"{name} has the dimensions {a.dimensions}, but {other_name} has "
                    f"{b.dimensions}; axes pair by position from the first, so transpose or "
                    "broadcast one like the other"
                )
        for axis in a.labels.keys() & b.labels.keys():
            _check_order(name, a.labels[axis], other_name, b.labels[axis])
