"""Percentile bootstrap intervals. A resample is a count for each sample, not a copy of the data."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss.metrics import _classification, _probability, _ranking, _regression
from fastloss.metrics._checks import (
    Floats,
    Score,
    as_numbers,
    check_whole,
    is_real,
    is_sparse,
    reject,
)
from fastloss.metrics._class_scores import among_labels, positive_code, read_truth
from fastloss.metrics._encoding import Labels, among_both, as_labels, is_matrix, read_target
from fastloss.metrics._warnings import warn, warn_undefined

Metric = Callable[..., Any]

_FAMILIES = {module.__name__ for module in (_classification, _probability, _ranking, _regression)}
_RESAMPLES_PER_CALL = 128  # Between two calls, Ctrl-C gets through.
_WEIGHTS_PER_CALL = 1 << 22


@dataclass(frozen=True)
class BootstrapResult:
    """A metric on the whole data, its interval, and its value on each resample."""

    estimate: Score
    low: Score
    high: Score
    standard_error: Score
    distribution: Floats = field(repr=False)


def bootstrap(
    metric: Metric,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    n_resamples: int = 1000,
    confidence_level: float = 0.95,
    rng: Any = None,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> BootstrapResult:
    """`metric(y_true, y_pred, **options)` with a percentile interval from resampling the samples.

    `metric` is any function that returns a number or an array of fixed shape; those of this module
    are the fast ones. `rng` is a seed or a `numpy.random.Generator`. Resamples on which the metric
    is NaN are left out of the interval, with a warning; in an array, for each entry on its own.
    """
    if not callable(metric):
        reject("metric", metric, "a function, such as fastloss.metrics.roc_auc_score")
    check_whole("n_resamples", n_resamples, 1)
    if not (is_real(confidence_level) and 0 < confidence_level < 1):
        reject("confidence_level", confidence_level, "above 0 and below 1")
    if isinstance(metric, functools.partial) and not metric.args:
        options = metric.keywords | options
        metric = metric.func
        sample_weight = options.pop("sample_weight", sample_weight)
    weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
    estimate = metric(y_true, y_pred, **weighted, **options)
    if isinstance(estimate, (tuple, str, dict)):
        raise TypeError(f"metric must return a number or an array, got {type(estimate).__name__}")

    weights = None
    if sample_weight is not None:
        weights = as_numbers(sample_weight, "sample_weight").astype(np.float64).reshape(-1)
    resampler = _Resampler(metric, options, weights, n_resamples, np.random.default_rng(rng))
    shape = np.shape(estimate)
    values = list(resampler.values(y_true, y_pred, shape))
    if shape and (others := set(map(np.shape, values)) - {shape}):
        raise ValueError(
            f"the metric has shape {shape} on all the samples, but {others.pop()} on a resample; "
            "if that one lacks a class, name the classes with labels="
        )
    return _summarised(estimate, np.array(values, np.float64), confidence_level)


def _summarised(estimate: Any, values: Floats, confidence_level: float) -> BootstrapResult:
    entries = values.reshape(len(values), -1)
    undefined = np.isnan(entries)
    has_gaps = undefined.any(0)
    tail = (1 - confidence_level) / 2
    summary = np.full((3, entries.shape[1]), math.nan)
    if has_gaps.any():
        warn_undefined(
            f"the metric is undefined on {undefined.any(1).sum()} of {len(values)} resamples, "
            "which the interval leaves out"
        )
    if not has_gaps.all():
        summary[:, ~has_gaps] = _interval(entries[:, ~has_gaps], tail)
    for entry in np.flatnonzero(has_gaps & ~undefined.all(0)):
        summary[:, entry] = _interval(entries[~undefined[:, entry], entry], tail)
    low, high, standard_error = summary.reshape(3, *values.shape[1:])
    if values.ndim == 1:
        low, high, standard_error = float(low), float(high), float(standard_error)
    return BootstrapResult(estimate, low, high, standard_error, values)


@np.errstate(invalid="ignore")
def _interval(values: Floats, tail: float) -> tuple[Floats, Floats, Floats]:
    """The two ends and the standard error, down the first axis."""
    low, high = np.quantile(values, [tail, 1 - tail], axis=0)
    if np.isinf(values).any():  # Interpolating next to an infinity gives NaN.
        low = np.where(np.isnan(low), np.quantile(values, tail, 0, method="lower"), low)
        high = np.where(np.isnan(high), np.quantile(values, 1 - tail, 0, method="higher"), high)
    return low, high, values.std(0, ddof=1) if len(values) > 1 else low * math.nan


@dataclass
class _Resampler:
    metric: Metric
    options: dict[str, Any]
    weights: Floats | None
    n_resamples: int
    rng: np.random.Generator

    def values(self, y_true: Any, y_pred: Any, shape: tuple[int, ...]) -> Iterator[Any]:
        family = getattr(self.metric, "__module__", None)
        if (
            family not in _FAMILIES
            or "sample_weight" not in (self.metric.__kwdefaults__ or {})
            or self.options.get("samplewise")
        ):
            return self._by_repeating(y_true, y_pred)
        if family == _regression.__name__:
            return self._by_weighing(np.asarray(y_true), np.asarray(y_pred), shape)
        truth = _encoded(y_true, "y_true")
        if family == _classification.__name__:
            pred = _encoded(y_pred, "y_pred")
            if isinstance(truth, Labels):
                return self._of_labels(truth, pred, shape)
            return self._by_weighing(truth, pred, shape)
        scores = as_numbers(y_pred, "y_pred")
        if family == _ranking.__name__ and scores.size == len(scores):
            return self._of_ranking(truth, scores.reshape(-1))
        if family == _ranking.__name__ and self.options.get("average") != "samples":
            return self._of_columns(read_truth(truth), _ranking.exact_scores(scores)[0])
        return self._by_weighing(truth, scores, shape)

    def _seeds(self) -> np.ndarray:
        return self.rng.integers(2**64, size=self.n_resamples, dtype=np.uint64)

    def _counts(self, n: int) -> Iterator[np.ndarray]:
        draw = kernels("metrics.ranks").resample_counts
        return (draw(seed, n) for seed in self._seeds().tolist())

    def _weighed(self, truth: Any, pred: Any, counts: np.ndarray, shape: tuple[int, ...]) -> Any:
        weights = counts if self.weights is None else counts * self.weights
        if self.weights is not None and not weights.any():
            return np.full(shape, math.nan)
        return self.metric(truth, pred, sample_weight=weights, **self.options)

    def _by_weighing(self, truth: Any, pred: Any, shape: tuple[int, ...]) -> Iterator[Any]:
        for counts in self._counts(truth.shape[0] if is_sparse(truth) else len(truth)):
            yield self._weighed(truth, pred, counts, shape)

    def _by_repeating(self, y_true: Any, y_pred: Any) -> Iterator[Any]:
        truth, pred = (y.tocsr() if is_sparse(y) else np.asanyarray(y) for y in (y_true, y_pred))
        samples = np.arange(truth.shape[0])
        for counts in self._counts(len(samples)):
            rows = samples.repeat(counts)
            weighted = {} if self.weights is None else {"sample_weight": self.weights[rows]}
            yield self.metric(truth[rows], pred[rows], **weighted, **self.options)

    def _of_ranking(self, truth: Labels, scores: np.ndarray) -> Iterator[float]:
        is_roc = self.metric is _ranking.roc_auc_score
        positive = 1 if is_roc else positive_code(truth.classes, self.options.get("pos_label", 1))
        scores = _ranking.exact_scores(scores)[0]
        ranking = _ranking.ranking_of(truth.codes, positive, scores, self.weights)
        max_fpr, seeds = self.options.get("max_fpr") or 1, self._seeds()
        for start in range(0, len(seeds), _RESAMPLES_PER_CALL):
            areas = ranking.resampled_areas(seeds[start : start + _RESAMPLES_PER_CALL], max_fpr)
            yield from _ranking.standardised(areas[:, 0], max_fpr) if is_roc else areas[:, 1]

    def _of_columns(self, truth: Labels | np.ndarray, scores: np.ndarray) -> Iterator[Any]:
        """Several binary problems, each sorted once, that share each resample's counts."""
        n, average = len(scores), self.options.get("average", "macro")
        numbers, by_pairs = np.arange(1.0, n + 1), False
        if isinstance(truth, Labels):
            truth = among_labels(truth, self.options.get("labels"), "raise")
            by_pairs = self.options.get("multi_class") == "ovo"
        if by_pairs and isinstance(truth, Labels):
            rankings = list(_pair_rankings(truth, scores, numbers))
        else:
            rankings = list(_ranking.column_rankings(truth, scores, numbers, average == "micro"))
        max_fpr, draws = self.options.get("max_fpr") or 1, self._counts(n)
        size = min(max(2, _WEIGHTS_PER_CALL // n), _RESAMPLES_PER_CALL)
        while counts := list(itertools.islice(draws, size)):
            weights = np.array(counts, np.float64)
            if self.weights is not None:
                weights *= self.weights
            areas = [ranking.reweighed_areas(weights, max_fpr) for ranking in rankings]
            heights, precisions, positives, negatives = np.reshape(areas, (-1, len(weights), 4)).T
            if self.metric is _ranking.roc_auc_score:
                values = _ranking.standardised(heights, max_fpr)
            else:
                values = np.where(positives == 0, 0, np.maximum(precisions, 0))
                if not positives.all():
                    warn("a resample has no positive sample in a column, which then scores 0")
            if by_pairs:  # A class that a resample lacks has no part in its mean.
                shares = (positives > 0) & (negatives > 0)
                shares = shares * (positives + negatives if average == "weighted" else 1)
                values = _row_means(values, shares)
            elif average == "weighted":
                values = np.where(positives.any(1), _row_means(values, positives), 0)
            elif average is not None:
                values = values.mean(1)
            values[~weights.any(1)] = math.nan
            yield from values

    def _of_labels(self, truth: Labels, pred: Labels, shape: tuple[int, ...]) -> Iterator[Any]:
        classes, *codes = among_both(truth, pred)
        n, size = len(truth), len(classes)
        kernel = kernels("metrics.labels")
        draws: Iterator[np.ndarray]
        if self.weights is None and 16 * size**2 < n:  # Draw the confusion matrix's cells directly.
            matrix = kernel.count_pairs(*codes, None, size)
            cells = matrix.nonzero()
            shares, codes = matrix[cells] / n, [side.astype("u4") for side in cells]
            draws = (self.rng.multinomial(n, shares) for _ in range(self.n_resamples))
        else:
            draws = self._counts(n)
        for counts in draws:
            truth, pred = (Labels(classes, side) for side in codes)
            # A class that a resample lacks has no part in its averages; an array keeps its shape.
            drawn = kernel.count_outcomes(*codes, counts.astype(np.float64), size)[0]
            present = drawn[:, 1:].any(1)
            if shape == () and not present.all():
                kept = [classes[i] for i in np.flatnonzero(present)]
                # Samples that were not drawn weigh nothing, so class 0 will do for them.
                truth, pred = (
                    Labels(kept, side.codes_among(kept) * (counts > 0)) for side in (truth, pred)
                )
            yield self._weighed(truth, pred, counts, shape)


def _pair_rankings(truth: Labels, scores: np.ndarray, weights: Floats) -> Iterator[Any]:
    members = _ranking.class_members(truth)
    for own, rival in itertools.permutations(members, 2):
        rows = np.concatenate((members[own], members[rival]))
        yield _ranking.ranking_of(truth.codes[rows], own, scores[rows, own], weights[rows])


@np.errstate(invalid="ignore")
def _row_means(values: Floats, shares: Floats) -> Floats:
    return (np.where(shares == 0, 0, values) * shares).sum(1) / shares.sum(1)


def _encoded(target: Any, name: str) -> Any:
    target = read_target(target, name)
    return target if is_matrix(target) else as_labels(target, name)
