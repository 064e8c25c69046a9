"""A binary classifier at each threshold of its scores, with scikit-learn's signatures."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss.metrics import _classification
from fastloss.metrics._areas import exact_scores, ranking_of
from fastloss.metrics._callables import look_up, unwrapped, weighted
from fastloss.metrics._checks import (
    Floats,
    as_array,
    as_numbers,
    as_vector,
    check_finite,
    check_flag,
    check_lengths,
    checked_sum,
    reject,
)
from fastloss.metrics._class_scores import positive_code, read_labels_and_scores
from fastloss.metrics._encoding import Label, Labels, as_labels
from fastloss.metrics._labels.many import NUMERIC_SCORES, ManyOutcomes
from fastloss.metrics._ranking import read_weights
from fastloss.metrics._warnings import warn, warn_undefined

if TYPE_CHECKING:
    from fastloss._kernels.metrics.ranking.ranks import Ranking

_Function = TypeVar("_Function", bound=Callable[..., Any])

_BY_COUNTS = {getattr(_classification, name): name for name in NUMERIC_SCORES}


def _ranked(
    y_true: ArrayLike, y_score: ArrayLike, pos_label: Label, sample_weight: ArrayLike | None
) -> tuple[Ranking, Labels, Callable[[Floats], np.ndarray]]:
    """Also a function that takes the ranking's thresholds to the caller's scores."""
    truth, given = read_labels_and_scores(y_true, y_score, "y_score")
    scores, distinct = exact_scores(as_vector(given, "y_score"))
    positive = positive_code(truth.classes, pos_label)
    ranking = ranking_of(truth.codes, positive, scores, read_weights(sample_weight, len(scores)))

    def as_given(thresholds: Floats) -> np.ndarray:
        if distinct is None:
            return thresholds.astype(given.dtype.type, copy=False)
        return distinct[thresholds.astype(np.intp)]

    return ranking, truth, as_given


def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """The false and the true positive rate of `y_score >= threshold`, and the thresholds.

    Thresholds fall, from infinity. `drop_intermediate` leaves out points between equal steps.
    `pos_label` may stay None for the labels 0 and 1, or -1 and 1.
    """
    check_flag("drop_intermediate", drop_intermediate)
    ranking, _, as_given = _ranked(y_true, y_score, pos_label, sample_weight)
    false_rate, true_rate, thresholds = ranking.curve(True, drop_intermediate)
    thresholds[1:] = as_given(thresholds[1:])
    if ranking.negative_weight <= 0:
        warn_undefined("y_true has no negative sample, so the false positive rate is NaN")
        false_rate[:] = math.nan
    if ranking.positive_weight <= 0:
        warn_undefined("y_true has no positive sample, so the true positive rate is NaN")
        true_rate[:] = math.nan
    return false_rate, true_rate, thresholds


def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, np.ndarray]:
    """The precision and recall of `y_score >= threshold`, and the thresholds.

    Thresholds rise; a last point of precision 1 and recall 0 has none. `drop_intermediate` keeps
    only the ends of a run of equal recall.
    """
    check_flag("drop_intermediate", drop_intermediate)
    ranking, _, as_given = _ranked(y_true, y_score, pos_label, sample_weight)
    precision, recall, thresholds = ranking.curve(False, drop_intermediate)
    if ranking.positive_weight == 0:
        warn("y_true has no positive sample, so recall is 1 at every threshold")
        recall[:-1] = 1
    return precision, recall, as_given(thresholds)


def det_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, Floats]:
    """The false positive and the false negative rate of `y_score >= threshold`, and the thresholds.

    Thresholds rise, from the last with no false negative to the first with no false positive.
    `drop_intermediate` keeps only the ends of a run of one false negative rate.
    """
    check_flag("drop_intermediate", drop_intermediate)
    ranking, truth, as_given = _ranked(y_true, y_score, pos_label, sample_weight)
    if len(truth.classes) != 2:
        raise ValueError(f"a DET curve needs two classes, but y_true has {len(truth.classes)}")
    thresholds, fp, tp = ranking.counts()
    thresholds[1:] = as_given(thresholds[1:])
    if drop_intermediate:
        steps = tp[1:] != tp[:-1]
        kept = np.concatenate(([True], steps[1:] | steps[:-1], [True]))
        thresholds, fp, tp = thresholds[kept], fp[kept], tp[kept]
    shown = slice(max(int(fp.searchsorted(0, "right")) - 1, 0), tp.searchsorted(tp[-1]) + 1)
    with np.errstate(invalid="ignore"):
        missed = (tp[-1] - tp[shown][::-1]) / tp[-1]
        return fp[shown][::-1] / fp[-1], missed, thresholds[shown][::-1].copy()


def _also_by_position(function: _Function) -> _Function:
    """scikit-learn still takes these keywords by position, with a warning."""

    @functools.wraps(function)
    def lenient(*arguments: Any, **options: Any) -> Any:
        if extra := dict(zip(function.__kwdefaults__ or (), arguments[2:], strict=False)):
            warn(FutureWarning(f"pass {' and '.join(extra)} by keyword, as scikit-learn asks"))
        return function(*arguments[:2], *arguments[2 + len(extra) :], **extra, **options)

    return cast(_Function, lenient)


@_also_by_position
def confusion_matrix_at_thresholds(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Label = None,
    sample_weight: ArrayLike | None = None,
) -> tuple[Floats, Floats, Floats, Floats, np.ndarray]:
    """TN, FP, FN and TP of `y_score >= threshold`, and the thresholds, which fall."""
    ranking, _, as_given = _ranked(y_true, y_score, pos_label, sample_weight)
    thresholds, fp, tp = ranking.counts()[:, 1:]
    return fp[-1] - fp, fp.copy(), tp[-1] - tp, tp.copy(), as_given(thresholds.copy())


def metric_at_thresholds(
    y_true: ArrayLike,
    y_score: ArrayLike,
    metric_func: Callable[..., Any],
    *,
    sample_weight: ArrayLike | None = None,
    metric_params: dict[str, Any] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`metric_func(y_true, y_score >= threshold, **metric_params)`, and the thresholds, which fall.

    This module's scores of labels are read off one sort. Any other function is called for each
    threshold, with predictions of 0 and 1.
    """
    if not callable(metric_func):
        reject("metric_func", metric_func, "a function, such as fastloss.metrics.f1_score")
    if not (metric_params is None or isinstance(metric_params, dict)):
        reject("metric_params", metric_params, "a dict or None")
    truth = as_vector(as_array(y_true, "y_true"), "y_true")
    scores = as_vector(as_numbers(y_score, "y_score"), "y_score")
    check_lengths(len(truth), len(scores), "y_score")
    check_finite(scores, "y_score")
    if (weights := read_weights(sample_weight, len(scores))) is not None:
        checked_sum(weights)
        truth, scores, weights = (array[weights != 0] for array in (truth, scores, weights))
    metric, weights, options = unwrapped(metric_func, weights, metric_params or {})

    def at(threshold: Any) -> Any:
        predicted = (scores >= threshold).astype(np.int32)
        return metric(truth, predicted, **options | weighted(weights))

    if (name := look_up(metric, _BY_COUNTS)) and as_labels(truth, "y_true").classes == [0, 1]:
        at(scores.min())  # It checks the options.
        *counts, thresholds = confusion_matrix_at_thresholds(truth, scores, sample_weight=weights)
        outcomes = np.stack(counts[::-1] + counts, 1).reshape(-1, 4)
        rows = np.arange(len(outcomes))
        with np.errstate(all="ignore"):
            values = getattr(ManyOutcomes([0, 1], outcomes, rows & 1, rows >> 1), name)(**options)
        if values is not None:
            return values, thresholds
    thresholds = np.unique(scores + 0 if scores.dtype.kind == "b" else scores)[::-1]
    return np.asarray([at(threshold) for threshold in thresholds]), thresholds.astype(scores.dtype)


def auc(x: ArrayLike, y: ArrayLike) -> float:
    """The area under the straight lines between points whose `x` only rises or only falls."""
    x, y = as_vector(as_numbers(x, "x"), "x"), as_vector(as_numbers(y, "y"), "y")
    if len(x) != len(y) or len(x) < 2:
        raise ValueError(f"x and y need one length of at least 2, got {len(x)} and {len(y)}")
    area = kernels("metrics.ranking.ranks").trapezoid_area(x, y)
    if area is None:
        raise ValueError("x both rises and falls, so there is no area under the curve")
    return area
