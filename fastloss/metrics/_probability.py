"""Scores of predicted probabilities and margins, with scikit-learn's signatures.

A vector is for the greater of two classes. A matrix has a column for each class, in sorted order;
`labels` names the classes when `y_true` does not have them all.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss._kernels.metrics.labels.counting import count_outcomes
from fastloss.metrics._checks import (
    Floats,
    as_weights,
    check_everywhere,
    check_finite,
    check_flag,
    check_total,
    check_whole,
)
from fastloss.metrics._class_scores import (
    CLASS_SCORES,
    EPS,
    among_labels,
    check_columns,
    codes_of_indicators,
    positive_code,
    read_labels_and_scores,
    read_truth_and_scores,
    rounding_of,
)
from fastloss.metrics._encoding import (
    Label,
    Labels,
    as_label_list,
)
from fastloss.metrics._moments import share_explained, too_few_samples
from fastloss.metrics._warnings import warn, warn_undefined

__all__ = [
    "brier_score_loss",
    "d2_brier_score",
    "d2_log_loss_score",
    "hinge_loss",
    "log_loss",
    "top_k_accuracy_score",
]

_FEW_ROUNDINGS = 4 * 2.0**-23  # Of float32, from which float64 probabilities often come.


def _summed(
    metric: str,
    parameter: float,
    codes: np.ndarray,
    positive: int,
    scores: np.ndarray,
    name: str,
    weights: Floats | None,
    values: Floats | None = None,
) -> tuple[float, float, bool, float]:
    """The weighted sum, the weight, whether scores lie in [0, 1], and the worst row sum's error.

    `values` takes each sample's.
    """
    total, weight, lowest, highest, excess = kernels(CLASS_SCORES).score_classes(
        metric, parameter, codes, positive, scores, weights, values
    )
    check_total(weight, weights)
    if not math.isfinite(total + excess):
        check_finite(scores, name)
    return total, weight, lowest >= 0 and highest <= 1, excess


def keeps_its_type(y_proba: Any) -> bool:
    """scikit-learn reads whatever has no native NumPy dtype as float64, and clips it as such."""
    if hasattr(type(y_proba), "iloc") and y_proba.ndim == 2:
        return all(isinstance(dtype, np.dtype) for dtype in y_proba.dtypes)
    dtype = getattr(y_proba, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.isnative


class Forecast:
    """Probabilities, and the truth as `Labels` or as a boolean matrix of their shape."""

    __slots__ = ("clip", "eps", "positive", "probabilities", "truth", "weights")

    def __init__(self, y_true: Any, y_proba: ArrayLike | None, sample_weight: ArrayLike | None):
        self.truth: Any
        self.truth, self.probabilities = read_truth_and_scores(y_true, y_proba, "y_proba")
        self.weights = as_weights(sample_weight, len(self.probabilities))
        self.eps = rounding_of(y_proba, self.probabilities)
        self.clip = self.eps if self.eps != EPS and keeps_its_type(y_proba) else EPS
        self.positive = 1

    def check_range(self) -> None:
        p, slack = self.probabilities, max(2 * self.eps, _FEW_ROUNDINGS)
        in_range = (p >= np.float64(-slack)) & (p <= np.float64(1 + slack))
        check_everywhere(in_range, p, "y_proba", "a probability is from 0 to 1")

    def match_columns(self, labels: ArrayLike | None) -> None:
        truth, p = self.truth, self.probabilities
        if isinstance(truth, Labels):
            self.truth = among_labels(truth, labels, "warn")
        else:
            width = p.shape[1] if p.ndim == 2 else 2
            if truth.shape[1] != width or (
                labels is not None and len(as_label_list(labels)) != width
            ):
                raise ValueError(
                    f"y_true has shape {truth.shape}, which y_proba or labels does not fit"
                )
            columns = np.flatnonzero(truth)
            if len(columns) == len(p):
                columns -= np.arange(0, truth.size, width)
            if len(columns) != len(p) or columns.view(np.uintp).max() >= width:  # Not one-hot.
                self.probabilities = p if p.ndim == 2 else np.column_stack((1 - p, p))
                return
            self.truth = Labels(list(range(width)), columns.astype(np.uint32))
        check_columns(self.truth, p, "y_proba")

    def match_for_brier(self, pos_label: Label, labels: ArrayLike | None) -> None:
        if self.probabilities.ndim == 2:
            return self.match_columns(labels)
        if not isinstance(self.truth, Labels) or len(classes := self.truth.classes) > 2:
            raise ValueError("y_proba is a vector, so y_true must be labels of at most two classes")
        if pos_label is None and not isinstance(classes[0], str) and classes not in ([0], [-1]):
            pos_label = classes[-1]
        self.positive = positive_code(classes, pos_label)

    def losses(self, metric: str, values: Floats | None = None) -> tuple[float, float]:
        """The weighted sum of the loss over all classes, and the total weight.

        `values` takes each sample's loss.
        """
        truth, p, weights = self.truth, self.probabilities, self.weights
        codes = truth.codes if isinstance(truth, Labels) else np.zeros(len(p), np.uint16)
        total, weight, in_range, excess = _summed(
            metric, self.clip, codes, self.positive, p, "y_proba", weights, values
        )
        if not in_range:
            self.check_range()
        if excess > math.sqrt(self.eps) + 1e-8:
            warn(f"the rows of y_proba should sum to 1, but one is off by {excess:.3g}")
        if not isinstance(truth, Labels):  # Each entry is a binary forecast of its own.
            entries = np.empty(p.shape)
            codes = codes_of_indicators(truth)
            _summed(metric, self.clip, codes, 1, p.ravel(), "y_proba", None, entries)
            values = (entries if metric == "brier" else entries * truth).sum(1, out=values)
            total = float((values if weights is None else values * weights).sum())
        elif metric == "brier" and p.ndim == 1:
            total *= 2
            if values is not None:
                values *= 2
        return total, weight

    def brier_scale(self, scale_by_half: bool | str) -> float:
        if isinstance(scale_by_half, str) and scale_by_half == "auto":
            scale_by_half = self.probabilities.shape[1:] <= (2,)
        check_flag("scale_by_half", scale_by_half)
        return 0.5 if scale_by_half else 1

    def class_weights(self, total: float) -> list[float]:
        """The weight of each column's class, or of the negative and the positive one."""
        truth, weights = self.truth, self.weights
        if not isinstance(truth, Labels):
            return (truth if weights is None else truth * weights[:, None]).sum(0).tolist()
        outcomes = count_outcomes(truth.codes, truth.codes, weights, len(truth.classes))[0]
        by_class = outcomes[:, -1].tolist()
        return [0.0, total] if self.positive >= len(by_class) else by_class

    def d2(self, metric: str) -> float:
        loss, total = self.losses(metric)
        by_class = self.class_weights(total)
        if isinstance(self.truth, Labels):
            total = sum(by_class)  # The same sum, so that a lone class has a share of exactly 1.
        if metric == "brier":
            baseline = sum(weight * (1 - weight / total) for weight in by_class)
        else:
            shares = (min(max(weight / total, EPS), 1 - EPS) for weight in by_class)
            baseline = -sum(w * math.log(s) for w, s in zip(by_class, shares, strict=True))
        if baseline == 0:
            warn_undefined("D² is undefined when y_true has only one class")
        elif math.isclose(loss, baseline, rel_tol=4 * EPS):
            return 0.0  # The baseline's own forecast, whose loss was only rounded in another way.
        return share_explained(loss, baseline, force_finite=False)


def hinge_sums(
    y_true: ArrayLike,
    pred_decision: ArrayLike,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    values: Floats | None = None,
) -> tuple[float, float]:
    """As `Forecast.losses`."""
    truth, scores = read_labels_and_scores(y_true, pred_decision, "pred_decision")
    truth = among_labels(truth, labels, "ignore")
    if len(truth.classes) > 2:
        check_columns(truth, scores, "pred_decision")
    elif scores.ndim == 2:
        raise ValueError(
            f"for two classes pred_decision must be a vector, got shape {scores.shape}"
        )
    weights = as_weights(sample_weight, len(scores))
    return _summed("hinge", 0, truth.codes, 1, scores, "pred_decision", weights, values)[:2]


def top_k_sums(
    y_true: ArrayLike,
    y_score: ArrayLike,
    k: int,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    values: Floats | None = None,
) -> tuple[float, float]:
    """As `Forecast.losses`, of the hits."""
    check_whole("k", k, 1)
    truth, scores = read_labels_and_scores(y_true, y_score, "y_score")
    truth = among_labels(truth, labels, "raise")
    check_columns(truth, scores, "y_score")
    if scores.shape[1:] == (2,):
        raise ValueError(f"for two classes y_score must be a vector, got shape {scores.shape}")
    inputs = truth.codes, 1, scores, "y_score", as_weights(sample_weight, len(scores)), values
    hits, weight, in_range, _ = _summed("top_k", k if scores.ndim == 2 else 0.5, *inputs)
    if k >= len(truth.classes):
        warn_undefined(f"k={k} takes in all {len(truth.classes)} classes, so every sample is a hit")
        hits = weight
        if values is not None:
            values[:] = 1
    elif scores.ndim == 1 and not in_range:
        hits = _summed("top_k", 0, *inputs)[0]
    return hits, weight


def _probabilities(y_proba: ArrayLike | None, y_pred: ArrayLike | None) -> ArrayLike | None:
    if y_pred is None:
        return y_proba
    if y_proba is not None:
        raise ValueError("y_pred is another name for y_proba: give only one of them")
    return y_pred


def log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike | None = None,
    *,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    y_pred: ArrayLike | None = None,
) -> float:
    """The mean of minus the log of the true class's probability, or the sum if not `normalize`.

    Probabilities are clipped to [eps, 1 - eps], with the eps of their NumPy dtype, or that of
    float64 if they have none. `y_true` may be an indicator matrix. `y_pred` is another name for
    `y_proba`.
    """
    check_flag("normalize", normalize)
    forecast = Forecast(y_true, _probabilities(y_proba, y_pred), sample_weight)
    forecast.match_columns(labels)
    total, weight = forecast.losses("log")
    return total / weight if normalize else total


def d2_log_loss_score(
    y_true: ArrayLike,
    y_proba: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    y_pred: ArrayLike | None = None,
) -> float:
    """1 minus the log loss over that of always predicting the classes' frequencies."""
    forecast = Forecast(y_true, _probabilities(y_proba, y_pred), sample_weight)
    if len(forecast.truth) < 2:
        return too_few_samples("D²")
    forecast.match_columns(labels)
    return forecast.d2("log")


def brier_score_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Label = None,
    labels: ArrayLike | None = None,
    scale_by_half: bool | str = "auto",
) -> float:
    """The mean squared distance between the probabilities and the one-hot truth.

    A vector is for `pos_label`. `scale_by_half` maps the range from [0, 2] to [0, 1]; "auto" does
    so for two classes.
    """
    forecast = Forecast(y_true, y_proba, sample_weight)
    scale = forecast.brier_scale(scale_by_half)
    forecast.match_for_brier(pos_label, labels)
    total, weight = forecast.losses("brier")
    return total / weight * scale


def d2_brier_score(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pos_label: Label = None,
    labels: ArrayLike | None = None,
) -> float:
    """1 minus the Brier score over that of always predicting the classes' frequencies."""
    forecast = Forecast(y_true, y_proba, sample_weight)
    if len(forecast.truth) < 2:
        return too_few_samples("D²")
    forecast.match_for_brier(pos_label, labels)
    return forecast.d2("brier")


def hinge_loss(
    y_true: ArrayLike,
    pred_decision: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean of `max(0, 1 - margin)`.

    Two classes take a vector, whose sign is the prediction. With more, the margin is the true
    class's score minus the best other one.
    """
    total, weight = hinge_sums(y_true, pred_decision, labels, sample_weight)
    return total / weight


def top_k_accuracy_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int = 2,
    normalize: bool = True,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> float:
    """The share of samples whose class is among the `k` best scored; ties go to the later class.

    Two classes take a vector, which is cut at 0.5 if it lies in [0, 1] and otherwise at 0.
    """
    check_flag("normalize", normalize)
    hits, weight = top_k_sums(y_true, y_score, k, labels, sample_weight)
    return hits / weight if normalize else hits
