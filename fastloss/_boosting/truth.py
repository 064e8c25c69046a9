"""How the truth gets from a library's data set to an objective or a metric.

LightGBM's labels have one column, and XGBoost makes an output of each. So a truth with several is
kept here for as long as its data set lives, and the library gets the first column as its label.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

_COLUMNS: WeakKeyDictionary[Any, NDArray[np.float32]] = WeakKeyDictionary()


class Truth(NamedTuple):
    y: NDArray[Any]
    weight: NDArray[Any] | None


def as_labels(y: Any) -> NDArray[np.float32]:
    """In float32, as both libraries keep labels. One column is a vector."""
    labels = np.asarray(y, np.float32)
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def keep_columns(data: Any, y: NDArray[np.float32]) -> None:
    _COLUMNS[data] = y.copy()


def label_for(y: NDArray[np.float32]) -> NDArray[np.float32]:
    """The first column, without the values that a library would refuse or change."""
    return np.nan_to_num(y[:, 0], posinf=0, neginf=0)


def whole_truth(data: Any, label: NDArray[np.float32]) -> NDArray[np.float32]:
    """The columns kept for `data`, unless it has been given another label since."""
    y = _COLUMNS.get(data)
    return y if y is not None and np.array_equal(label_for(y), label) else label
