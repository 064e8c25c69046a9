"""The scores of predicted labels and of probabilities, by group."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._kernels.metrics.labels.counting import outcomes_by_segment
from fastloss._kernels.metrics.labels.indicators import count_dense, count_sparse
from fastloss.metrics import _classification as classification
from fastloss.metrics import _probability as probability
from fastloss.metrics._by_group.call import Call
from fastloss.metrics._calibration import (
    Confidences,
    calibration_error,
    error_of_bins,
    read_confidences,
)
from fastloss.metrics._checks import Floats
from fastloss.metrics._class_scores import EPS
from fastloss.metrics._encoding import Labels, as_label_list
from fastloss.metrics._labels.many import NUMERIC_SCORES, ManyOutcomes
from fastloss.metrics._labels.ratios import TP
from fastloss.metrics._labels.scores import kappa_sums
from fastloss.metrics._labels.targets import read_targets

_MOST_CELLS = 1 << 24  # Of the confusion matrices behind a weighted kappa.


class _GroupedOutcomes(ManyOutcomes):
    stand_in_alone = math.nan

    def __init__(self, call: Call) -> None:
        targets = read_targets(call.y_true, call.y_pred, call.sample_weight)
        classes, self.call, offsets = targets.classes, call, call.groups.offsets
        self.truth, self.pred = call.in_order(targets.truth, ""), call.in_order(targets.pred, "")
        if not targets._is_multilabel:
            table = outcomes_by_segment(self.truth, self.pred, call.weights, len(classes), offsets)
            super().__init__(classes, *table)
            return
        count = count_dense if isinstance(self.truth, np.ndarray) else count_sparse
        self.count_rows = partial(count, weights=None, by_sample=True)
        problems, codes = np.divmod(np.arange(len(call.groups) * len(classes)), len(classes))
        super().__init__(classes, self._of_indicators().reshape(-1, 4), codes, problems, True)

    def _of_indicators(self) -> Floats:
        """By group and column."""
        by_column = []
        for j in range(self.truth.shape[1]):
            truth, pred = (_column(matrix, j) for matrix in (self.truth, self.pred))
            outcomes = (~truth & ~pred, ~truth & pred, truth & ~pred, truth & pred)
            by_column.append([self.call.sums(outcome) for outcome in outcomes])
        return np.transpose(by_column, (2, 0, 1))

    def _group_of_rows(self) -> np.ndarray:
        return np.arange(self.count).repeat(self.call.groups.sizes)

    def _by_sample(self, labels: ArrayLike | None) -> tuple[Floats, Floats | None, np.ndarray]:
        truth, pred = self.truth, self.pred
        if labels is not None:
            columns = self._columns(as_label_list(labels))
            truth, pred = truth[:, columns], pred[:, columns]
        return self.count_rows(truth, pred), self.call.weights, self._group_of_rows()

    def confusion_matrix(
        self, *, labels: ArrayLike | None = None, normalize: str | None = None
    ) -> np.ndarray:
        chosen = self.classes if labels is None else as_label_list(labels)
        size = len(chosen) + 1  # One more row and column take the labels left out.
        truth, pred = (Labels(self.classes, c).codes_among(chosen) for c in (self.truth, self.pred))
        cells = (self._group_of_rows() * size + truth) * size + pred
        matrices = np.bincount(cells, self.call.weights, self.count * size**2)
        matrices = matrices.reshape(-1, size, size)[:, :-1, :-1].astype(np.float64)
        if normalize is None:
            return matrices
        axes = {"true": (2,), "pred": (1,), "all": (1, 2)}[normalize]
        sums = matrices.sum(axes, keepdims=True)
        return matrices / np.where(sums == 0, math.inf, sums)

    def cohen_kappa_score(self, **options: Any) -> Any:
        if (kappa := super().cohen_kappa_score(**options)) is not None:
            return kappa
        labels = options.get("labels")
        size = len(self.classes if labels is None else as_label_list(labels))
        if self.count * size**2 > _MOST_CELLS:
            return None
        present = np.full((self.count, size), labels is not None)
        if labels is None:  # A group's distances count only the classes that it has.
            present[self.problems, self.codes] = True
        matrices = self.confusion_matrix(labels=labels, normalize="all")
        observed, by_chance = kappa_sums(matrices, present.cumsum(1), options.get("weights"))
        stand_in = options.get("replace_undefined_by", math.nan)
        return np.where(by_chance == 0, stand_in, 1 - observed / by_chance)


def _column(matrix: Any, j: int) -> np.ndarray:
    return (matrix[:, j] if isinstance(matrix, np.ndarray) else matrix[:, [j]].toarray()[:, 0]) != 0


def _of_labels(name: str, call: Call) -> Floats | None:
    options = dict(call.options)
    if options.pop("samplewise", False):
        return None
    call.check()
    values = getattr(_GroupedOutcomes(call), name)(**options)
    return None if values is None else call.where_weighed(values)


def _reduced(call: Call, by_sample: Floats) -> Floats:
    if call.options.get("normalize", True):
        return call.means(by_sample)
    return call.where_weighed(call.sums(call.groups.sort(by_sample)))


def _losses(metric: str, call: Call) -> tuple[probability.Forecast, Floats]:
    call.check()
    forecast = probability.Forecast(call.y_true, call.y_pred, None)
    if metric == "log":
        forecast.match_columns(call.options.get("labels"))
    else:
        forecast.match_for_brier(call.options.get("pos_label"), call.options.get("labels"))
    forecast.losses(metric, values := np.empty(len(forecast.truth)))
    return forecast, values


def _log_loss(call: Call) -> Floats:
    return _reduced(call, _losses("log", call)[1])


def _brier(call: Call) -> Floats:
    forecast, values = _losses("brier", call)
    return call.means(values) * forecast.brier_scale(call.options.get("scale_by_half", "auto"))


def _d2(metric: str, call: Call) -> Floats | None:
    forecast, values = _losses(metric, call)
    if not isinstance(forecast.truth, Labels):
        return None
    codes, size = call.groups.sort(forecast.truth.codes), len(forecast.truth.classes)
    outcomes, _, groups = outcomes_by_segment(codes, codes, call.weights, size, call.groups.offsets)
    shares = outcomes[:, TP] / np.bincount(groups, outcomes[:, TP])[groups]
    surprises = 1 - shares if metric == "brier" else -np.log(shares.clip(EPS, 1 - EPS))
    scores = 1 - call.means(values) / np.bincount(groups, shares * surprises)
    has_one_class = np.bincount(groups, shares != 0) < 2
    return call.where_weighed(np.where(has_one_class, math.nan, scores))


def _hinge(call: Call) -> Floats:
    call.check()
    values = np.empty(call.groups.offsets[-1])
    probability.hinge_sums(call.y_true, call.y_pred, call.options.get("labels"), None, values)
    return call.means(values)


def _top_k(call: Call) -> Floats:
    call.check()
    values, options = np.empty(call.groups.offsets[-1]), call.options
    k, labels = options.get("k", 2), options.get("labels")
    probability.top_k_sums(call.y_true, call.y_pred, k, labels, None, values)
    return _reduced(call, values)


def _calibration(call: Call) -> Floats:
    def score(
        n_bins: int = 10,
        strategy: str = "uniform",
        norm: str = "l1",
        pos_label: Any = None,
        labels: ArrayLike | None = None,
    ) -> Floats:
        forecast = probability.Forecast(call.y_true, call.y_pred, call.sample_weight)
        hits, p, _ = read_confidences(forecast, pos_label, labels)
        confidences = Confidences(call.groups.sort(hits), call.groups.sort(p), call.weights)
        return error_of_bins(confidences.binned(n_bins, strategy, call.groups.offsets), norm)

    return score(**call.options)


SCORES: dict[Any, Callable[[Call], Any]] = {
    **{
        getattr(classification, name): partial(_of_labels, name)
        for name in (*NUMERIC_SCORES, "confusion_matrix", "multilabel_confusion_matrix")
    },
    probability.log_loss: _log_loss,
    probability.brier_score_loss: _brier,
    probability.d2_log_loss_score: partial(_d2, "log"),
    probability.d2_brier_score: partial(_d2, "brier"),
    probability.hinge_loss: _hinge,
    probability.top_k_accuracy_score: _top_k,
    calibration_error: _calibration,
}
