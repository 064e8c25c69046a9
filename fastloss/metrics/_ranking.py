"""Scores of how well a classifier orders its samples, with scikit-learn's signatures."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss.metrics._checks import (
    Floats,
    Score,
    as_numbers,
    as_vector,
    as_weights,
    check_choice,
    check_everywhere,
    check_finite,
    check_flag,
    check_pos_label,
    check_total,
    checked_sum,
    is_real,
    reject,
)
from fastloss.metrics._class_scores import (
    among_labels,
    check_columns,
    codes_of_indicators,
    positive_code,
    read_labels_and_scores,
    read_scores,
    read_truth,
)
from fastloss.metrics._encoding import (
    Label,
    Labels,
)
from fastloss.metrics._warnings import warn, warn_undefined

if TYPE_CHECKING:
    from fastloss._kernels.metrics.ranks import Ranking

_AVERAGES = ("micro", "macro", "samples", "weighted", None)


def ranking_of(
    codes: np.ndarray | None, positive: int, scores: np.ndarray, weights: Floats | None
) -> Ranking:
    ranking = kernels("metrics.ranks").rank(codes, positive, scores, weights)
    if ranking is None:
        check_finite(scores, "y_score")
        raise ValueError("y_score changed while it was being read")
    check_total(ranking.negative_weight + ranking.positive_weight, weights)
    return ranking


def exact_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Scores that float64 keeps apart: themselves, or their ranks and the distinct values."""
    if scores.dtype.kind == "f":
        if scores.itemsize <= 8:
            return scores, None
        check_finite(scores, "y_score")
    elif scores.itemsize < 8 or max(-int(scores.min()), int(scores.max())) <= 2**53:
        return scores, None
    distinct, ranks = np.unique(scores, return_inverse=True)
    return ranks.reshape(scores.shape), distinct


def _read_weights(sample_weight: ArrayLike | None, n: int) -> Floats | None:
    if sample_weight is None:
        return None
    return as_weights(as_vector(as_numbers(sample_weight, "sample_weight"), "sample_weight"), n)


def _read(
    y_true: Any, y_score: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Labels | np.ndarray, np.ndarray, Floats | None]:
    """The truth as labels or as a boolean matrix of the scores' shape, the scores and weights."""
    truth = read_truth(y_true)
    scores = read_scores(y_score, "y_score", len(truth))
    if not isinstance(truth, Labels) and truth.shape != scores.shape:
        raise ValueError(f"y_true has shape {truth.shape}, but y_score has shape {scores.shape}")
    if scores.ndim == 2 and scores.dtype.kind == "f" and not isinstance(truth, Labels):
        check_finite(scores, "y_score")  # Here the message can name both row and column.
    return truth, scores, _read_weights(sample_weight, len(scores))


def _entry_codes(truth: Labels | np.ndarray, scores: np.ndarray) -> np.ndarray:
    if isinstance(truth, Labels):
        truth = truth.codes[:, None] == np.arange(scores.shape[1])
    return codes_of_indicators(truth)


def column_rankings(
    truth: Labels | np.ndarray, scores: np.ndarray, weights: Floats | None, as_one: bool
) -> Iterator[Ranking]:
    """The binary problem of each column, or that of all the entries `as_one`."""
    width = scores.shape[1]
    if as_one:
        repeated = None if weights is None else weights.repeat(width)
        yield ranking_of(_entry_codes(truth, scores), 1, scores.ravel(), repeated)
    elif isinstance(truth, Labels):
        yield from (ranking_of(truth.codes, j, scores[:, j], weights) for j in range(width))
    else:
        for j in range(width):
            yield ranking_of(codes_of_indicators(truth[:, j]), 1, scores[:, j], weights)


def class_members(truth: Labels) -> dict[int, np.ndarray]:
    """The samples of each code that occurs."""
    counts = np.bincount(truth.codes)
    members = np.split(truth.codes.argsort(kind="stable"), counts.cumsum()[:-1])
    return {code: members[code] for code in np.flatnonzero(counts).tolist()}


def _average(
    score: Callable[[Ranking], float],
    truth: Labels | np.ndarray,
    scores: np.ndarray,
    weights: Floats | None,
    average: str | None,
) -> Score:
    """Score each column, or each row, as a binary problem of its own."""
    scores = exact_scores(scores)[0]
    if average == "samples":
        rows = zip(_entry_codes(truth, scores).reshape(scores.shape), scores, strict=True)
        results = [score(ranking_of(row, 1, row_scores, None)) for row, row_scores in rows]
        return _mean(results, weights)

    results, support = [], []
    for ranking in column_rankings(truth, scores, weights, average == "micro"):
        results.append(score(ranking))
        support.append(ranking.positive_weight)
    if average is None:
        return np.array(results)
    if average != "weighted":
        return _mean(results, None)
    return _mean(results, np.array(support)) if any(support) else 0.0


def _mean(results: list[float], weights: Floats | None) -> float:
    if weights is None:
        return math.fsum(results) / len(results)
    total = checked_sum(weights)
    return float((np.where(weights == 0, 0, results) * weights).sum()) / total


def standardised(height: Any, max_fpr: float) -> Any:
    """McClish's partial area from the curve's mean height: chance gives 0.5 and perfection 1."""
    return height if max_fpr == 1 else 0.5 + (height - 0.5 * max_fpr) / (2 - max_fpr)


def _roc_area(ranking: Ranking, max_fpr: float = 1) -> float:
    if ranking.has_falling_rate():
        raise ValueError(
            "a negative sample_weight makes the ROC curve turn back, so it has no area"
        )
    if ranking.negative_weight <= 0 or ranking.positive_weight <= 0:
        warn_undefined("ROC AUC is undefined when y_true has only one class")
        return math.nan
    return standardised(ranking.areas(max_fpr)[0], max_fpr)


def _average_precision(ranking: Ranking) -> float:
    if ranking.positive_weight == 0:
        warn("y_true has no positive sample, so the average precision is 0")
        return 0.0
    return max(0.0, ranking.areas()[1])


def _one_against_one(truth: Labels, scores: np.ndarray, by_prevalence: bool) -> float:
    """Hand and Till's mean over pairs of classes, with each column sorted once."""
    members = class_members(truth)
    areas, prevalence = [], []
    for a in members:
        column = scores[:, a]
        own = ranking_of(None, 0, column[members[a]], None)
        for b in members:
            if b != a:
                areas.append(own.areas(1, ranking_of(None, 0, column[members[b]], None))[0])
                prevalence.append(len(members[a]) + len(members[b]))
    if not areas:
        warn_undefined("ROC AUC is undefined when y_true has only one class")
        return math.nan
    return _mean(areas, np.array(prevalence, np.float64) if by_prevalence else None)


def _multiclass_roc_area(
    truth: Labels, scores: np.ndarray, weights: Floats | None, average: str | None, scheme: str
) -> Score:
    if scores.ndim == 1:
        raise ValueError("for over two classes y_score needs a column for each")
    excess = kernels("metrics.sums").judge_classes("hinge", 0, truth.codes, 0, scores, None)[-1]
    if excess > 1e-5 + 1e-8:
        check_finite(scores, "y_score")
        sums = scores.sum(1, dtype=np.float64)
        check_everywhere(
            abs(sums - 1) <= 1e-5 + 1e-8, sums, "y_score.sum(1)", "probabilities must sum to 1"
        )
    if average == "samples" or (scheme == "ovo" and average == "micro"):
        raise ValueError(f"average={average!r} does not go with multi_class={scheme!r}")
    if scheme == "ovo" and average is None:
        raise NotImplementedError("multi_class='ovo' scores pairs, so it has no average=None")
    check_columns(truth, scores, "y_score")
    if scheme == "ovr":
        return _average(_roc_area, truth, scores, weights, average)
    if weights is not None:
        raise ValueError("multi_class='ovo' takes no sample_weight")
    return _one_against_one(truth, exact_scores(scores)[0], average == "weighted")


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
    check_choice("average", average, _AVERAGES)
    check_choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    if max_fpr is not None and not (is_real(max_fpr) and 0 < max_fpr <= 1):
        reject("max_fpr", max_fpr, "above 0 and at most 1")
    limit = float(max_fpr or 1)
    truth, scores, weights = _read(y_true, y_score, sample_weight)
    if not isinstance(truth, Labels):
        return _average(lambda ranking: _roc_area(ranking, limit), truth, scores, weights, average)
    if len(truth.classes) <= 2 and scores.shape[1:] <= (2,):
        scores = exact_scores(as_vector(scores, "y_score"))[0]
        return _roc_area(ranking_of(truth.codes, 1, scores, weights), limit)
    if limit != 1:
        raise ValueError(
            f"max_fpr needs a binary problem, but it is {max_fpr} for a multiclass one"
        )
    if multi_class == "raise":
        raise ValueError("for over two classes, multi_class must be 'ovr' or 'ovo'")
    truth = among_labels(truth, labels, "raise")
    return _multiclass_roc_area(truth, scores, weights, average, multi_class)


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
        return _average_precision(ranking_of(truth.codes, positive, scores, weights))
    if pos_label != 1:
        raise ValueError(f"pos_label is for a binary problem, so it must stay 1, got {pos_label!r}")
    if isinstance(truth, Labels) and scores.shape[1:] != (len(truth.classes),):
        raise ValueError(
            f"y_true has {len(truth.classes)} classes, but y_score has shape {scores.shape}"
        )
    return _average(_average_precision, truth, scores, weights, average)


def _curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    pos_label: Label,
    sample_weight: ArrayLike | None,
    drop_intermediate: bool,
    for_roc: bool,
) -> tuple[Ranking, Floats, Floats, np.ndarray]:
    check_flag("drop_intermediate", drop_intermediate)
    truth, given = read_labels_and_scores(y_true, y_score, "y_score")
    scores, distinct = exact_scores(as_vector(given, "y_score"))
    positive = positive_code(truth.classes, pos_label)
    ranking = ranking_of(truth.codes, positive, scores, _read_weights(sample_weight, len(scores)))
    x, y, thresholds = ranking.curve(for_roc, drop_intermediate)
    if distinct is not None and for_roc:
        thresholds[1:] = distinct[thresholds[1:].astype(np.intp)]
    elif distinct is not None:
        thresholds = distinct[thresholds.astype(np.intp)]
    elif not for_roc:
        thresholds = thresholds.astype(given.dtype.type, copy=False)
    return ranking, x, y, thresholds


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
    ranking, false_rate, true_rate, thresholds = _curve(
        y_true, y_score, pos_label, sample_weight, drop_intermediate, True
    )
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
    ranking, precision, recall, thresholds = _curve(
        y_true, y_score, pos_label, sample_weight, drop_intermediate, False
    )
    if ranking.positive_weight == 0:
        warn("y_true has no positive sample, so recall is 1 at every threshold")
        recall[:-1] = 1
    return precision, recall, thresholds


def auc(x: ArrayLike, y: ArrayLike) -> float:
    """The area under the straight lines between points whose `x` only rises or only falls."""
    x, y = as_vector(as_numbers(x, "x"), "x"), as_vector(as_numbers(y, "y"), "y")
    if len(x) != len(y) or len(x) < 2:
        raise ValueError(f"x and y need one length of at least 2, got {len(x)} and {len(y)}")
    area = kernels("metrics.sums").trapezoid_area(x, y)
    if area is None:
        raise ValueError("x both rises and falls, so there is no area under the curve")
    return area
