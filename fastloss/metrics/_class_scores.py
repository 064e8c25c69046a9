"""Pairs true labels with the scores or probabilities that a classifier gives them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core import inputs
from fastloss.metrics._checks import (
    as_array,
    as_numbers,
    check_lengths,
    check_names,
    check_pos_label,
    is_sparse,
)
from fastloss.metrics._encoding import (
    Label,
    Labels,
    as_indicators,
    as_label_list,
    as_labels,
    check_same_kind,
    is_matrix,
    read_target,
)
from fastloss.metrics._warnings import warn

CLASS_SCORES = "metrics.probability.class_scores"  # The kernels' module.
EPS = 2.0**-52
_EPS_BY_ITEMSIZE = {2: 2.0**-10, 4: 2.0**-23}


def read_scores(scores: ArrayLike | None, name: str, truth: Labels | np.ndarray) -> np.ndarray:
    """A vector, also for a single column, or a matrix with a column for each class."""
    array = as_numbers(scores, name)
    check_lengths(len(truth), len(array), name)
    if not array.size:
        raise ValueError(f"{name} has no columns")
    if array.ndim == 2 and array is not scores and isinstance(truth, Labels):
        inputs.check_columns(name, scores, tuple(truth.classes), "the sorted list of classes")
    return array[:, 0] if array.shape[1:] == (1,) else array


def read_truth_and_scores(
    y_true: Any, scores: ArrayLike | None, name: str
) -> tuple[Labels | np.ndarray, np.ndarray]:
    """The truth as labels, or as a boolean matrix that is dense, as its scores are."""
    check_names(y_true, scores, name)
    truth = read_target(y_true, "y_true")
    if not is_matrix(truth):
        truth = as_labels(truth, "y_true")
    elif is_sparse(truth) and not is_sparse(y_true):  # A frame of sparse columns.
        truth = as_indicators(truth, "y_true").astype(bool).toarray()
    else:
        truth = as_indicators(as_array(truth, "y_true"), "y_true")
    return truth, read_scores(scores, name, truth)


def read_labels_and_scores(y_true: Any, scores: ArrayLike, name: str) -> tuple[Labels, np.ndarray]:
    truth = as_labels(y_true, "y_true")
    return truth, read_scores(scores, name, truth)


def rounding_of(scores: Any, array: np.ndarray) -> float:
    """The eps of the type that the scores came in. `array` has bfloat16 as float32."""
    if array is not scores and str(getattr(scores, "dtype", "")) == "bfloat16":
        return 2.0**-7
    return _EPS_BY_ITEMSIZE.get(array.itemsize, EPS) if array.dtype.kind == "f" else EPS


def among_labels(truth: Labels, labels: ArrayLike | None, if_unsorted: str) -> Labels:
    """The truth, with `labels` sorted as its classes. `if_unsorted` is raise, warn or ignore."""
    if labels is None:
        return truth
    given = as_label_list(labels)
    classes = sorted(set(given))
    if classes != given and if_unsorted != "ignore":
        message = f"the columns of scores belong to the sorted labels {classes}, but got {given}"
        if if_unsorted == "raise":
            raise ValueError(message)
        warn(message)
    check_same_kind(classes, truth.classes, "labels and y_true")
    if unknown := set(truth.classes).difference(classes):
        raise ValueError(f"y_true holds {sorted(unknown)}, which labels lacks")
    return Labels(classes, truth.codes_among(classes))


def check_columns(truth: Labels, scores: np.ndarray, name: str) -> None:
    """A vector stands for two classes."""
    if len(truth.classes) != (scores.shape[1] if scores.ndim == 2 else 2):
        raise ValueError(
            f"{name} has shape {scores.shape}, but the number of classes is {len(truth.classes)}; "
            "labels= can name classes that y_true lacks"
        )


def positive_code(classes: list[Label], pos_label: Label) -> int:
    """The code of `pos_label`, or one that no sample has. None means 1, of 0 and 1 or -1 and 1."""
    if pos_label is None:
        if classes not in ([0, 1], [-1, 1], [1], [0], [-1]):
            shown = classes if len(classes) <= 10 else f"{len(classes)} classes"
            raise ValueError(f"y_true holds {shown}, so pos_label must say which is positive")
        pos_label = 1
    check_pos_label(pos_label)
    return classes.index(pos_label) if pos_label in classes else len(classes)


def codes_of_indicators(indicators: np.ndarray) -> np.ndarray:
    """A flat array in which the entries that are set have code 1."""
    return indicators.astype(np.uint16, order="C").reshape(-1)
