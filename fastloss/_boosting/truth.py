"""How the truth gets from a library's data set to an objective or a metric.

LightGBM's labels have one column, and XGBoost makes an output of each. So a truth with several is
kept here for as long as its data set lives, and the library gets the first column as its label.
So are groups that come as a label for each row, as the libraries' own must be runs of rows.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fastloss._core.groups import encode_groups
from fastloss._core.spec import Spec

_COLUMNS: WeakKeyDictionary[Any, NDArray[np.float32]] = WeakKeyDictionary()
_GROUPS: WeakKeyDictionary[Any, NDArray[np.uint32]] = WeakKeyDictionary()


class Truth(NamedTuple):
    y: NDArray[Any]
    weight: NDArray[Any] | None


def as_labels(y: Any, spec: Spec | None = None) -> NDArray[Any]:
    """In float32, as both libraries keep labels. One column is a vector.

    Cox's times stay in float64, as rounding would tie them.
    """
    labels = np.asarray(y, np.float64 if spec and spec.survival == "risk" else np.float32)
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def keep_columns(data: Any, y: NDArray[np.float32]) -> None:
    _COLUMNS[data] = y.copy()


def keep_groups(data: Any, loss: Any, groups: Any, rows: int, name: str = "groups") -> None:
    if groups is not None:
        if not loss.spec.couples_rows:
            raise TypeError(f"{type(loss).__name__} takes no groups: it does not compare samples")
        _GROUPS[data] = encode_groups(groups, rows, name).codes


def group_codes(data: Any, sizes: Any) -> NDArray[np.uint32] | None:
    """Each row's group: as kept for `data`, or from the library's `sizes`, or None."""
    return _GROUPS[data] if data in _GROUPS else codes_of_runs(sizes)


def codes_of_runs(sizes: Any) -> NDArray[np.uint32] | None:
    if sizes is None or not len(sizes):
        return None
    return np.arange(len(sizes), dtype=np.uint32).repeat(np.asarray(sizes, np.intp))


def label_for(y: NDArray[np.float32]) -> NDArray[np.float32]:
    """The first column, without the values that a library would refuse or change."""
    return np.nan_to_num(y[:, 0].astype(np.float32), posinf=0, neginf=0)


def whole_truth(data: Any, label: NDArray[np.float32]) -> NDArray[np.float32]:
    """The columns kept for `data`, unless it has been given another label since."""
    y = _COLUMNS.get(data)
    return y if y is not None and np.array_equal(label_for(y), label) else label
