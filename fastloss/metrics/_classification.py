"""Scores of predicted labels, with scikit-learn's signatures.

Targets are one label for each sample, or indicator matrices where a docstring says so.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.errors import renamed
from fastloss.metrics._checks import check_flag
from fastloss.metrics._encoding import Label
from fastloss.metrics._labels.ratios import Score, ZeroDivision
from fastloss.metrics._labels.targets import read_targets

__all__ = [
    "accuracy_score",
    "balanced_accuracy_score",
    "class_likelihood_ratios",
    "classification_report",
    "cohen_kappa_score",
    "confusion_matrix",
    "f1_score",
    "fbeta_score",
    "hamming_loss",
    "jaccard_score",
    "matthews_corrcoef",
    "multilabel_confusion_matrix",
    "negative_likelihood_ratio",
    "positive_likelihood_ratio",
    "precision_recall_fscore_support",
    "precision_score",
    "recall_score",
    "specificity_score",
    "zero_one_loss",
]


def accuracy_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The share of samples predicted right, or their weight if not `normalize`.

    A row of an indicator matrix is right only if all of it is.
    """
    targets = read_targets(y_true, y_pred, sample_weight, matches_only=True)
    return targets.accuracy_score(normalize=normalize)


def zero_one_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The share of samples predicted wrong, or their weight if not `normalize`.

    A row of an indicator matrix is wrong if any of it is.
    """
    targets = read_targets(y_true, y_pred, sample_weight, matches_only=True)
    return targets.zero_one_loss(normalize=normalize)


def hamming_loss(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The share of wrong labels, or of wrong entries in an indicator matrix."""
    targets = read_targets(y_true, y_pred, sample_weight, matches_only=True)
    return targets.hamming_loss()


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    normalize: str | None = None,
) -> np.ndarray:
    """Entry (i, j) is the weight of the samples of class i that were predicted as class j.

    `labels` picks and orders the classes, which are otherwise sorted. `normalize` divides by the
    sum of each row ("true"), of each column ("pred") or of the matrix ("all").
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.confusion_matrix(labels=labels, normalize=normalize)


def multilabel_confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    samplewise: bool = False,
) -> np.ndarray:
    """`[[TN, FP], [FN, TP]]` for each class, or for each row of indicators if `samplewise`."""
    check_flag("samplewise", samplewise)
    targets = read_targets(y_true, y_pred, sample_weight)
    if not samplewise:
        return targets.multilabel_confusion_matrix(labels=labels)
    outcomes, weights = targets._chosen_sample_outcomes(labels)
    if weights is not None:
        outcomes *= weights[:, None]
    return outcomes.astype(np.float64 if targets._weight_kind == "f" else np.int64).reshape(
        -1, 2, 2
    )


def balanced_accuracy_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    adjusted: bool = False,
) -> float:
    """The mean recall of the classes in `y_true`; if `adjusted`, scaled so that chance gives 0."""
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.balanced_accuracy_score(adjusted=adjusted)


def matthews_corrcoef(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The correlation between true and predicted classes; 0 if either is constant."""
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.matthews_corrcoef()


def cohen_kappa_score(
    y1: ArrayLike,
    y2: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    weights: str | None = None,
    sample_weight: ArrayLike | None = None,
    replace_undefined_by: float = math.nan,
) -> float:
    """The agreement of two raters beyond chance: 1 is complete and 0 is chance.

    `weights`, "linear" or "quadratic", charges a disagreement by how far apart its classes are
    in `labels`.
    """
    try:
        return read_targets(y1, y2, sample_weight).cohen_kappa_score(
            labels=labels, weights=weights, replace_undefined_by=replace_undefined_by
        )
    except (TypeError, ValueError) as error:
        raise renamed(error, y_true="y1", y_pred="y2") from None


def class_likelihood_ratios(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    replace_undefined_by: float | dict[str, float] = math.nan,
) -> tuple[float, float]:
    """LR+, the true over the false positive rate, and LR-, the false over the true negative rate.

    `labels` names the negative and then the positive class. A ratio that divides by 0 is replaced
    by NaN, by 1, or by the entry "LR+" or "LR-" of a dict.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.class_likelihood_ratios(labels=labels, replace_undefined_by=replace_undefined_by)


def positive_likelihood_ratio(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    replace_undefined_by: float | dict[str, float] = math.nan,
) -> float:
    """The first of `class_likelihood_ratios`."""
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.class_likelihood_ratios(
        labels=labels, replace_undefined_by=replace_undefined_by
    )[0]


def negative_likelihood_ratio(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    replace_undefined_by: float | dict[str, float] = math.nan,
) -> float:
    """The second of `class_likelihood_ratios`."""
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.class_likelihood_ratios(
        labels=labels, replace_undefined_by=replace_undefined_by
    )[1]


def precision_recall_fscore_support(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float = 1.0,
    labels: ArrayLike | None = None,
    pos_label: Label = 1,
    average: str | None = None,
    warn_for: Collection[str] = ("precision", "recall", "f-score"),
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> tuple[Score, Score, Score, np.ndarray | None]:
    """Precision, recall, F-beta and, if `average` is None, the weight of each true class.

    Parameters
    ----------
    y_true, y_pred
        Labels, or dense or sparse indicator matrices.
    beta
        How many times as much recall counts as precision does.
    labels
        The classes to score, in this order. By default all that occur, sorted.
    average
        None gives a score for each class. "binary" scores `pos_label` alone, "micro" pools the
        counts, "macro" is the mean over classes, "weighted" weighs that mean by support, and
        "samples" is the mean over the rows of indicator matrices.
    zero_division
        What stands in for 0/0: 0, 1, or NaN, which averages leave out. "warn" is 0 with an
        `UndefinedMetricWarning` for the scores in `warn_for`.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.precision_recall_fscore_support(
        beta=beta,
        labels=labels,
        pos_label=pos_label,
        average=average,
        warn_for=warn_for,
        zero_division=zero_division,
    )


def precision_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Label = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Score:
    """TP / (TP + FP).

    The options are those of `precision_recall_fscore_support`.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.precision_score(
        labels=labels, pos_label=pos_label, average=average, zero_division=zero_division
    )


def recall_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Label = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Score:
    """TP / (TP + FN).

    The options are those of `precision_recall_fscore_support`.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.recall_score(
        labels=labels, pos_label=pos_label, average=average, zero_division=zero_division
    )


def specificity_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Label = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Score:
    """TN / (TN + FP).

    The options are those of `precision_recall_fscore_support`.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.specificity_score(
        labels=labels, pos_label=pos_label, average=average, zero_division=zero_division
    )


def f1_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Label = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Score:
    """The harmonic mean of precision and recall.

    The options are those of `precision_recall_fscore_support`.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.f1_score(
        labels=labels, pos_label=pos_label, average=average, zero_division=zero_division
    )


def fbeta_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    beta: float,
    labels: ArrayLike | None = None,
    pos_label: Label = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Score:
    """The harmonic mean of precision and recall, with `beta**2` times the weight on recall.

    The options are those of `precision_recall_fscore_support`.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.fbeta_score(
        beta=beta, labels=labels, pos_label=pos_label, average=average, zero_division=zero_division
    )


def jaccard_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Label = 1,
    average: str | None = "binary",
    sample_weight: ArrayLike | None = None,
    zero_division: ZeroDivision = "warn",
) -> Score:
    """TP / (TP + FP + FN).

    The options are those of `precision_recall_fscore_support`.
    """
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.jaccard_score(
        labels=labels, pos_label=pos_label, average=average, zero_division=zero_division
    )


def classification_report(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    target_names: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    digits: int = 2,
    output_dict: bool = False,
    zero_division: ZeroDivision = "warn",
) -> str | dict[str, Any]:
    """A table, or a dict, of each class's precision, recall, F1 and support, and their averages."""
    targets = read_targets(y_true, y_pred, sample_weight)
    return targets.classification_report(
        labels=labels,
        target_names=target_names,
        digits=digits,
        output_dict=output_dict,
        zero_division=zero_division,
    )
