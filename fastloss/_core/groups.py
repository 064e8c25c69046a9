"""Turns `groups`, a label of any kind for each row, into segments of rows."""

import sys
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._kernels.arrays.hashing import encode_by_bytes, encode_objects, recode
from fastloss._kernels.loops.segments import permute_rows, sort_by_code

Indices = NDArray[np.intp]

_FEWEST_TO_ENCODE_IN_PLACE = 5000  # Below this, the table libraries' overheads outweigh boxing.


class Groups:
    """Group i has the label `keys[i]`, and the rows `order[offsets[i] : offsets[i + 1]]`.

    Keys are sorted, no group is empty, and rows keep their order within a group. `order` is None
    where the rows already stand in that order.
    """

    def __init__(self, keys: NDArray[Any], order: Indices | None, offsets: Indices) -> None:
        self.keys, self.order, self.offsets = keys, order, offsets

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def sizes(self) -> Indices:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def codes(self) -> NDArray[np.uint32]:
        """The index of each row's group."""
        return self.unsort(np.arange(len(self), dtype=np.uint32).repeat(self.sizes))

    def sort(self, array: NDArray[Any]) -> NDArray[Any]:
        """The rows group by group; the array itself if they already are."""
        return array if self.order is None else permute_rows(array, self.order)

    def unsort(self, array: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `sort`."""
        if self.order is None:
            return array
        restored = np.empty_like(array)
        restored[self.order] = array
        return restored

    def shared_values(self, by_row: NDArray[Any], name: str) -> NDArray[Any]:
        """The value that all the rows of each group have."""
        values = self.sort(by_row)
        first = values[self.offsets[:-1]]
        if (differs := values != first.repeat(self.sizes)).any():
            key = self.keys[self.offsets.searchsorted(differs.argmax(), "right") - 1]
            raise ValueError(f"{name} must be constant within a group, but varies in group {key}")
        return first


def encode_groups(groups: Any, n_rows: int, name: str = "groups") -> Groups:
    """Labels may be numbers, strings, dates, categoricals or any objects that can be sorted."""
    dictionary = dictionary_of(groups)
    labels = _as_vector(groups, name) if dictionary is None else dictionary[1]
    if len(labels) != n_rows:
        raise ValueError(f"{name} has {len(labels)} labels, but there are {n_rows} rows")
    if not n_rows:
        return Groups(labels.copy(), None, np.zeros(1, np.intp))
    try:
        if dictionary is None:
            keys, codes = _encoded(labels)
        else:
            if labels.min() < 0:
                raise _MissingLabel
            keys, places = _encoded(dictionary[0])
            codes = recode(labels.astype(np.uint32), places)
    except _MissingLabel:
        missing = map(_is_missing, labels) if dictionary is None else labels < 0
        row = next(row for row, is_missing in enumerate(missing) if is_missing)
        raise ValueError(f"{name}[{row}] is missing: drop that row, or give it a label") from None
    except TypeError as error:
        raise TypeError(f"{name} must hold labels that can be sorted: {error}") from None
    order, offsets = sort_by_code(codes, len(keys))
    if not (used := offsets[1:] != offsets[:-1]).all():
        keys, offsets = keys[used], np.append(offsets[:-1][used], n_rows)
    return Groups(keys, order, offsets)


def dictionary_of(column: Any) -> tuple[NDArray[Any], NDArray[np.integer]] | None:
    """Values, and an index into them for each row or -1 for a null, if the column's own library
    has those at hand. Values may be unused, and in any order."""
    dtype = getattr(column, "dtype", None)
    if dtype is None or isinstance(dtype, np.dtype):
        return None
    if hasattr(dtype, "categories") and hasattr(dtype, "ordered"):  # pandas
        categorical = getattr(column, "array", column)
        return np.asarray(categorical.categories), categorical.codes
    if hasattr(type(column), "factorize") and len(column) >= _FEWEST_TO_ENCODE_IN_PLACE:
        if getattr(dtype, "kind", "O") in "biuf":
            return None
        codes, values = column.factorize()
        return np.asarray(values), codes
    if hasattr(type(column), "to_physical") and len(column) >= _FEWEST_TO_ENCODE_IN_PLACE:
        polars = sys.modules["polars"]
        if isinstance(dtype, (polars.String, polars.Categorical, polars.Enum)):
            values = column.unique().drop_nulls().cast(polars.String)
            codes = column.cast(polars.Enum(values)).to_physical().cast(polars.Int32)
            return values.to_numpy(), codes.fill_null(-1).to_numpy()
    return None


class _MissingLabel(Exception):
    pass


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def _as_vector(groups: Any, name: str) -> NDArray[Any]:
    if hasattr(type(groups), "filled") and np.ma.is_masked(groups):
        raise ValueError(f"{name} has masked entries: drop those rows, or give them a label")
    if isinstance(groups, (list, tuple)) and groups and isinstance(groups[0], tuple):
        return _objects(groups)
    labels = np.asarray(groups)
    if isinstance(groups, (list, tuple)) and labels.dtype.kind == "U" and labels.ndim == 1:
        return _objects(groups)  # NumPy would spell a NaN or a number among them as a string.
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"{name} must have one label for each row, got shape {labels.shape}; to group by "
            "several columns, give a tuple for each row or a MultiIndex"
        )
    return labels


def _objects(items: Any) -> NDArray[np.object_]:
    return np.fromiter(items, object, len(items))


def _encoded(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """Sorted keys, some perhaps unused, and each label's place among them."""
    kind = labels.dtype.kind
    if kind == "b":
        return np.array([False, True]), labels.astype(np.uint32)
    if kind == "O":
        return encode_objects(labels.tolist(), _ranked_objects)
    if kind in "iu":
        low = labels.min()
        if (span := int(labels.max()) - int(low) + 1) <= min(2 * len(labels), 2**32):
            # Both casts wrap around, which leaves the differences right.
            codes = labels.astype(np.uint32)
            codes -= low.astype(np.uint32)
            return np.arange(span).astype(low.dtype) + low, codes
    return encode_by_bytes(labels, _ranked)


def _ranked(values: NDArray[Any]) -> tuple[NDArray[Any], Indices]:
    if values.dtype.kind == "T":
        return _ranked_objects(values.tolist())
    if (values != values).any():
        raise _MissingLabel
    return np.unique(values, return_inverse=True)


def _ranked_objects(values: list[Any]) -> tuple[NDArray[np.object_], Indices]:
    if set(map(type, values)) != {str} and any(map(_is_missing, values)):
        raise _MissingLabel
    keys = sorted(set(values))
    place = dict(zip(keys, range(len(keys)), strict=True))
    return _objects(keys), np.fromiter(map(place.__getitem__, values), np.intp, len(values))
