"""Turns labels, however they are held, into sorted classes and an index for each sample."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.groups import dictionary_of
from fastloss._core.inputs import as_sparse
from fastloss._core.runtime import kernels
from fastloss._kernels.arrays.hashing import encode_by_bytes, encode_objects, merge_classes, recode
from fastloss.metrics._checks import as_array, as_numbers, as_vector, check_everywhere, is_sparse

Label = Any  # A string or a whole number.


class Labels:
    """Sample i has the label `classes[codes[i]]`.

    Classes are Python objects, which compare exactly across dtypes: 1, 1.0 and True are one class.
    The kernels rely on every code being below `len(classes)`.
    """

    __slots__ = ("classes", "codes")

    def __init__(self, classes: list[Label], codes: np.ndarray) -> None:
        self.classes = classes
        self.codes = codes

    def __len__(self) -> int:
        return len(self.codes)

    def codes_among(self, classes: list[Label]) -> np.ndarray:
        """Each sample's index in other `classes`, or their count if its label is not there.

        A class that is listed twice has its last place.
        """
        if classes == self.classes or (
            classes[: len(self.classes)] == self.classes and len(set(classes)) == len(classes)
        ):
            return self.codes
        return recode(self.codes, positions(self.classes, classes))


def positions(labels: Iterable[Label], among: Sequence[Label]) -> list[int]:
    """Each label's index, or `len(among)` for one that is not there."""
    index = {label: i for i, label in enumerate(among)}
    return [index.get(label, len(among)) for label in labels]


def check_same_kind(first: list[Label], second: list[Label], names: str) -> None:
    if first and second and isinstance(first[0], str) != isinstance(second[0], str):
        raise ValueError(f"{names} mix strings and numbers: {first[0]!r} and {second[0]!r}")


def among_both(truth: Labels, pred: Labels) -> tuple[list[Label], np.ndarray, np.ndarray]:
    """The classes of both together, and the codes of each among those."""
    if truth.classes == pred.classes:
        return truth.classes, truth.codes, pred.codes
    check_same_kind(truth.classes, pred.classes, "y_true and y_pred")
    classes, *places = merge_classes(truth.classes, pred.classes)
    return classes, _moved(truth.codes, places[0]), _moved(pred.codes, places[1])


def _moved(codes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`places[codes]`, for places that rise."""
    return codes if not len(places) or places[-1] == len(places) - 1 else recode(codes, places)


def as_label_list(labels: ArrayLike) -> list[Label]:
    """A `labels=` argument, in the order given."""
    if type(labels) is not list or not all(type(label) in (int, str) for label in labels):
        labels = as_vector(as_array(labels, "labels"), "labels").tolist()
    values: list[Label] = labels
    if not _are_labels(values):
        _explain(values, "labels")
    return values


def read_target(target: Any, name: str) -> Any:
    """`Labels`, a 1-D array yet to encode, or a dense or sparse matrix of several columns."""
    if type(target) is not np.ndarray:
        if isinstance(target, Labels):
            return target
        if is_sparse(target):
            if target.ndim != 2 or target.shape[1] < 2:
                raise TypeError(f"{name} is sparse, so it must be an indicator matrix")
            return target
        is_table = hasattr(type(target), "columns") and np.shape(target)[1:] > (1,)
        if is_table and (sparse := as_sparse(target, name)) is not None:
            return sparse
        if (labels := _read_container(target, name)) is not None:
            return labels
    array = as_array(target, name)
    if array.ndim > 2 or array.shape[1:] == (0,):
        raise ValueError(f"{name} must be labels or an indicator matrix, got shape {array.shape}")
    return array[:, 0] if array.shape[1:] == (1,) else array


def is_matrix(target: Any) -> bool:
    """For what `read_target` returned."""
    return not isinstance(target, Labels) and target.ndim == 2


def as_labels(target: Any, name: str) -> Labels:
    """One label for each sample."""
    if type(target) is not np.ndarray or target.ndim != 1:
        target = read_target(target, name)
        if isinstance(target, Labels):
            return target
        if target.ndim == 2:
            raise ValueError(
                f"{name} must have one label for each sample, got shape {target.shape}"
            )
    if (encoded := kernels("metrics.labels.encoding").encode_close_numbers(target)) is not None:
        return Labels(*encoded)
    kind = target.dtype.kind
    if kind == "O":
        return _encode_objects(target.tolist(), name)
    if kind == "S":
        raise TypeError(f"{name} holds bytes: decode them to strings")
    if kind == "V" or (kind == "f" and target.itemsize not in (4, 8)):
        return as_labels(as_numbers(target, name).astype(np.float64), name)
    if kind not in "biufUT":
        raise ValueError(f"{name} must hold strings or whole numbers, got dtype {target.dtype}")
    try:
        return Labels(*encode_by_bytes(target, _ranked))
    except TypeError:
        _explain(target.tolist(), name)


def as_indicators(matrix: Any, name: str) -> Any:
    """A boolean array, or a CSR matrix that stores just the entries that are set."""
    if not isinstance(matrix, np.ndarray):
        return _as_sparse_indicators(matrix, name)
    if matrix.dtype.kind == "b":
        return matrix
    matrix = as_numbers(matrix, name)
    entries = as_labels(matrix.ravel("K"), name)
    values = entries.classes
    if values == [0, 1] and matrix.flags.c_contiguous:  # The codes are fewer bytes to read.
        return entries.codes.astype(bool).reshape(matrix.shape)
    if values in ([-1], [-1, 1]):
        return matrix == 1
    if len(set(values) - {0}) > 1:
        check_everywhere((matrix == 0) | (matrix == 1), matrix, name, "an indicator is 0 or 1")
    return matrix != 0


def _as_sparse_indicators(matrix: Any, name: str) -> Any:
    matrix = matrix.tocsr()
    values = as_labels(matrix.data, f"{name}.data").classes
    if 0 in values or not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        values = as_labels(matrix.data, f"{name}.data").classes
    if len(values) > 1:
        raise ValueError(f"{name} stores {values[0]} and {values[1]}, but an indicator is 0 or 1")
    return matrix


def _read_container(target: Any, name: str) -> Labels | None:
    """Labels from the containers that NumPy would convert slowly."""
    if isinstance(target, (list, tuple)):
        return (
            _encode_objects(list(target), name)
            if target and isinstance(target[0], (str, int))
            else None
        )
    if (dictionary := dictionary_of(target)) is None:
        return None
    values, codes = dictionary
    used = as_labels(codes, name)
    if used.classes[:1] == [-1]:
        _explain(list(target), name)
    return _named(used, values[used.classes].tolist(), target, name)


def _named(used: Labels, names: list[Label], target: Any, name: str) -> Labels:
    if not _are_labels(names):
        _explain(list(target), name)
    classes = sorted(names)
    return Labels(classes, Labels(names, used.codes).codes_among(classes))


def _encode_objects(labels: list[Any], name: str) -> Labels:
    try:
        return Labels(*encode_objects(labels, _ranked))
    except TypeError:
        _explain(labels, name)


def _is_whole(value: Any) -> bool:
    if isinstance(value, (int, np.integer, np.bool_)):
        return True
    return isinstance(value, (float, Real)) and float(value).is_integer()


def _are_labels(values: Iterable[Any]) -> bool:
    types = set(map(type, values))
    if types <= {int, bool} or all(issubclass(kind, str) for kind in types):
        return True
    return all(map(_is_whole, values))


def _ranked(values: list[Any] | np.ndarray) -> tuple[list[Label], list[int]]:
    labels = values if isinstance(values, list) else values.tolist()
    if not _are_labels(labels):
        raise TypeError("not labels")  # The callers say which one, and where it is.
    classes = sorted(set(labels))
    return classes, positions(labels, classes)


def _explain(labels: Sequence[Any], name: str) -> NoReturn:
    for at, label in enumerate(labels):
        if isinstance(label, bytes):
            raise TypeError(f"{name}[{at}] is {label!r}: decode bytes to strings") from None
        if not (isinstance(label, str) or _is_whole(label)):
            raise ValueError(
                f"{name}[{at}] is {label!r}, but a label must be a string or a whole number"
            ) from None
    raise ValueError(f"{name} mixes strings and numbers") from None
