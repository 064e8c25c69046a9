"""Scores of how well a classifier orders its samples, with scikit-learn's signatures."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss.metrics._areas import AreaScore, exact_scores
from fastloss.metrics._checks import (
    Floats,
    Score,
    as_numbers,
    as_vector,
    as_weights,
    check_choice,
    check_everywhere,
    check_finite,
    check_pos_label,
    is_real,
    reject,
)
from fastloss.metrics._class_scores import (
    CLASS_SCORES,
    among_labels,
    check_columns,
    positive_code,
    read_truth_and_scores,
    rounding_of,
)
from fastloss.metrics._encoding import Label, Labels

_AVERAGES = ("micro", "macro", "samples", "weighted", None)


def read_weights(sample_weight: ArrayLike | None, n: int) -> Floats | None:
    if sample_weight is None:
        return None
    return as_weights(as_vector(as_numbers(sample_weight, "sample_weight"), "sample_weight"), n)


def _read(
    y_true: Any, y_score: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Labels | np.ndarray, np.ndarray, Floats | None]:
    """The truth as labels or as a boolean matrix of the scores' shape, the scores and weights."""
    truth, scores = read_truth_and_scores(y_true, y_score, "y_score")
    if not isinstance(truth, Labels) and truth.shape != scores.shape:
        raise ValueError(f"y_true has shape {truth.shape}, but y_score has shape {scores.shape}")
    if scores.ndim == 2 and scores.dtype.kind == "f" and not isinstance(truth, Labels):
        check_finite(scores, "y_score")  # Here the message can name both row and column.
    return truth, scores, read_weights(sample_weight, len(scores))


def _check_row_sums(truth: Labels, scores: np.ndarray, eps: float) -> None:
    if scores.ndim == 1:
        raise ValueError("for over two classes y_score needs a column for each")
    allowed = max(1e-5 + 1e-8, 4 * eps)
    if kernels(CLASS_SCORES).score_classes("hinge", 0, truth.codes, 0, scores, None)[-1] > allowed:
        check_finite(scores, "y_score")
        sums = scores.sum(1, dtype=np.float64)
        check_everywhere(
            abs(sums - 1) <= allowed, sums, "y_score.sum(1)", "probabilities must sum to 1"
        )


def read_roc_auc(
    y_true: ArrayLike,
    y_score: ArrayLike,
    average: str | None = "macro",
    sample_weight: ArrayLike | None = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: ArrayLike | None = None,
) -> AreaScore:
    check_choice("average", average, _AVERAGES)
    check_choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    if max_fpr is not None and not (is_real(max_fpr) and 0 < max_fpr <= 1):
        reject("max_fpr", max_fpr, "above 0 and at most 1")
    limit = float(max_fpr or 1)
    truth, scores, weights = _read(y_true, y_score, sample_weight)
    if not isinstance(truth, Labels):
        return AreaScore(truth, exact_scores(scores)[0], weights, limit, average)
    if len(truth.classes) <= 2 and scores.shape[1:] <= (2,):
        return AreaScore(truth, exact_scores(as_vector(scores, "y_score"))[0], weights, limit)
    if limit != 1:
        raise ValueError(
            f"max_fpr needs a binary problem, but it is {max_fpr} for a multiclass one"
        )
    if multi_class == "raise":
        raise ValueError("for over two classes, multi_class must be 'ovr' or 'ovo'")
    truth, by_pairs = among_labels(truth, labels, "raise"), multi_class == "ovo"
    _check_row_sums(truth, scores, rounding_of(y_score, scores))
    if average == "samples" or (by_pairs and average == "micro"):
        raise ValueError(f"average={average!r} does not go with multi_class={multi_class!r}")
    if by_pairs and average is None:
        raise NotImplementedError("multi_class='ovo' scores pairs, so it has no average=None")
    check_columns(truth, scores, "y_score")
    if by_pairs and weights is not None:
        raise ValueError("multi_class='ovo' takes no sample_weight")
    return AreaScore(truth, exact_scores(scores)[0], weights, limit, average, by_pairs=by_pairs)


def read_average_precision(
    y_true: ArrayLike,
    y_score: ArrayLike,
    average: str | None = "macro",
    pos_label: Label = 1,
    sample_weight: ArrayLike | None = None,
) -> AreaScore:
    check_choice("average", average, _AVERAGES)
    if pos_label is None:
        reject("pos_label", None, "a label")
    check_pos_label(pos_label)
    truth, scores, weights = _read(y_true, y_score, sample_weight)
    if isinstance(truth, Labels) and len(truth.classes) <= 2:
        positive = positive_code(truth.classes, pos_label)
        if positive == 2:
            raise ValueError(f"pos_label is {pos_label!r}, but the classes are {truth.classes}")
        scores = exact_scores(as_vector(scores, "y_score"))[0]
        return AreaScore(truth, scores, weights, None, "binary", positive)
    if pos_label != 1:
        raise ValueError(f"pos_label is for a binary problem, so it must stay 1, got {pos_label!r}")
    if isinstance(truth, Labels):
        if scores.shape[1:] != (len(truth.classes),):
            raise ValueError(
                f"y_true has {len(truth.classes)} classes, but y_score has shape {scores.shape}"
            )
        check_finite(scores, "y_score")
    return AreaScore(truth, exact_scores(scores)[0], weights, None, average)


def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: str | None = "macro",
    sample_weight: ArrayLike | None = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: ArrayLike | None = None,
) -> Score:
    """The chance that a positive sample outscores a negative one, with ties counting half.

    Parameters
    ----------
    y_true, y_score
        Two classes and a score for the greater; more classes and a column of probabilities for
        each, in sorted order; or an indicator matrix and a score for each entry.
    average
        Over columns: "macro", "weighted" by support, "micro" (all entries at once), "samples"
        (over the rows of an indicator matrix), or None for a score for each.
    max_fpr
        Take the area only up to this false positive rate, scaled so that chance still gives 0.5.
    multi_class
        For over two classes: "ovr" scores each against the rest, and "ovo" each pair.
    labels
        The sorted classes of the columns, where `y_true` does not have them all.
    """
    return read_roc_auc(
        y_true, y_score, average, sample_weight, max_fpr, multi_class, labels
    ).value()


def average_precision_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: str | None = "macro",
    pos_label: Label = 1,
    sample_weight: ArrayLike | None = None,
) -> Score:
    """The mean, over the positive samples, of the precision at each one's score.

    The targets and `average` are those of `roc_auc_score`; over two classes are each scored
    against the rest.
    """
    return read_average_precision(y_true, y_score, average, pos_label, sample_weight).value()


READERS: dict[Any, Any] = {
    roc_auc_score: read_roc_auc,
    average_precision_score: read_average_precision,
}
