"""How each kind of metric scores a batch of resamples from their counts."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastloss._kernels.metrics.labels.counting import count_outcomes
from fastloss._kernels.metrics.ranking.resampling import ResampledRanking
from fastloss._losses import protocol
from fastloss.metrics import _classification, _probability, _regression
from fastloss.metrics._calibration import calibration_error
from fastloss.metrics._callables import (
    Metric,
    as_loss,
    by_row,
    check_rows_are_samples,
    look_up,
    weighted,
)
from fastloss.metrics._checks import Floats, as_numbers
from fastloss.metrics._encoding import Labels, among_both, as_labels, is_matrix, read_target
from fastloss.metrics._queries import KERNEL_NAMES, QueryScore
from fastloss.metrics._ranking import READERS
from fastloss.metrics._resampling.draws import Draws
from fastloss.metrics._survival import concordance_index, read_survival
from fastloss.metrics._warnings import warn

Scorer = Callable[[np.ndarray], Iterable[Any]]  # From a batch of counts to each resample's score.


@dataclass
class Scoring:
    metric: Metric
    options: dict[str, Any]
    weights: Floats | None
    shape: tuple[int, ...]  # Of the metric on all the samples.
    is_paired: bool = False

    def on_weights(self, truth: Any, pred: Any, weights: np.ndarray) -> Any:
        if self.weights is not None and not weights.any():
            return np.full(self.shape, math.nan)
        return self.metric(truth, pred, sample_weight=weights, **self.options)

    def times(self, counts: np.ndarray) -> np.ndarray:
        return counts if self.weights is None else (counts * self.weights.T).T


def resampled_scores(scoring: Scoring, y_true: Any, models: list[Any], draws: Draws) -> Floats:
    """By model and resample."""
    scoring.is_paired = len(models) > 1
    prepare = look_up(scoring.metric, _FAMILIES)
    if prepare is None or scoring.options.get("samplewise"):
        prepare = _by_repeating if as_loss(scoring.metric, scoring.options) is None else _of_loss
    if prepare is _of_labels:
        y_true, *models = _as_few_samples(scoring, [y_true, *models], draws)
    scorers = [prepare(scoring, y_true, y_pred, draws) for y_pred in models]
    values: list[list[Any]] = [[] for _ in models]
    for batch in draws.batches():
        for scores, scorer in zip(values, scorers, strict=True):
            scores.extend(scorer(batch))
    shapes = {np.shape(score) for scores in values for score in scores} if scoring.shape else set()
    if others := shapes - {scoring.shape}:
        raise ValueError(
            f"the metric has shape {scoring.shape} on all the samples, but {others.pop()} on a "
            "resample; if that one lacks a class, name the classes with labels="
        )
    return np.array(values, np.float64)


def _by_repeating(scoring: Scoring, y_true: Any, y_pred: Any, draws: Draws) -> Scorer:
    truth, pred, samples = by_row(y_true, "y_true"), by_row(y_pred, "y_pred"), np.arange(draws.n)

    def score(counts: np.ndarray) -> Any:
        rows = samples.repeat(counts)
        options = weighted(scoring.weights, rows) | scoring.options
        return scoring.metric(truth[rows], pred[rows], **options)

    return lambda batch: map(score, draws.by_sample(batch))


def _by_weighing(scoring: Scoring, truth: Any, pred: Any, draws: Draws) -> Scorer:
    return lambda batch: (
        scoring.on_weights(truth, pred, scoring.times(counts)) for counts in draws.by_sample(batch)
    )


def _of_numbers(scoring: Scoring, y_true: Any, y_pred: Any, draws: Draws) -> Scorer:
    return _by_weighing(scoring, as_numbers(y_true, "y_true"), as_numbers(y_pred, "y_pred"), draws)


def _of_loss(scoring: Scoring, y_true: Any, y_pred: Any, draws: Draws) -> Scorer:
    loss, pred = as_loss(scoring.metric, scoring.options), by_row(y_pred, "y_pred")
    truth = by_row(y_true, "y_true") if np.ndim(y_true) else y_true
    samples = protocol.layout(loss, np.shape(truth), pred.shape, None).samples
    check_rows_are_samples(loss, pred.shape, samples)
    return _by_weighing(scoring, truth, pred, draws)


def _of_probabilities(scoring: Scoring, y_true: Any, y_pred: Any, draws: Draws) -> Scorer:
    scores = as_numbers(y_pred, "y_pred")
    if scores.itemsize < 8 and not _probability.keeps_its_type(y_pred):
        scores = y_pred  # As an array, it would be clipped otherwise.
    return _by_weighing(scoring, _encoded(y_true, "y_true"), scores, draws)


def _of_survival(scoring: Scoring, y_true: Any, y_pred: Any, draws: Draws) -> Scorer:
    times, events, risks, _ = read_survival(y_true, y_pred, None)
    return _by_weighing(scoring, (times, events), risks, draws)


def _of_means(scoring: Scoring, values: Floats, draws: Draws) -> Scorer:
    """For the mean of a score that each sample has. A NaN counts only where it is drawn."""
    weights = np.ones(len(values)) if scoring.weights is None else scoring.weights
    undefined = np.isnan(values) & (weights != 0)
    columns = (np.nan_to_num(values) * weights, weights, undefined)
    table = np.stack([draws.by_unit(column) for column in columns], 1)

    @np.errstate(invalid="ignore")
    def score(batch: np.ndarray) -> Floats:
        total, weight, gaps = np.einsum("ru,uc->cr", batch, table)
        return np.where(gaps == 0, total / weight, math.nan)

    return score


def _of_queries(scoring: Scoring, y_true: Any, y_pred: Any, draws: Draws) -> Scorer:
    score = QueryScore(KERNEL_NAMES[scoring.metric], **scoring.options)
    return _of_means(scoring, score.of_rows(*score.read(y_true, y_pred)), draws)


def _of_areas(scoring: Scoring, y_true: Any, y_pred: Any, draws: Draws) -> Scorer:
    """Each binary problem is sorted once."""
    area = READERS[scoring.metric](y_true, y_pred, **scoring.options)
    if area.average == "samples":
        return _of_means(scoring, area.by_sample(), draws)
    units, weights = draws.units, scoring.weights
    if units is None and (scoring.is_paired or area.average != "binary"):
        units = np.arange(draws.n)  # Several rankings share the counts.
    rankings = [
        ResampledRanking(p.codes, p.positive, p.scores, p.spread(weights), p.spread(units))
        for p in area.problems()
    ]

    def score(batch: np.ndarray) -> Floats:
        areas = [ranking.areas(batch, area.max_fpr or 1) for ranking in rankings]
        table = np.reshape(areas, (-1, len(batch), 4)).swapaxes(0, 1)
        if not (area.max_fpr or area.average == "binary" or table[..., 2].all()):
            warn("a resample has no positive sample in a column, which then scores 0")
        values = area.averaged(table)
        values[~table[..., 2:].any((1, 2))] = math.nan  # Nothing that was drawn has weight.
        return values

    return score


def _encoded(target: Any, name: str) -> Any:
    target = read_target(target, name)
    return target if is_matrix(target) else as_labels(target, name)


def _as_few_samples(scoring: Scoring, targets: list[Any], draws: Draws) -> list[Any]:
    """Unweighted samples with the same labels are alike, so only their number need be drawn."""
    targets = [_encoded(target, "y_true") for target in targets]
    if scoring.weights is not None or not isinstance(targets[0], Labels):
        return targets
    codes = draws.merge_alike([t.codes for t in targets], [len(t.classes) for t in targets])
    return [Labels(target.classes, own) for target, own in zip(targets, codes, strict=True)]


def _of_labels(scoring: Scoring, truth: Any, pred: Any, draws: Draws) -> Scorer:
    if not isinstance(truth, Labels):
        return _by_weighing(scoring, truth, pred, draws)
    classes, true_codes, pred_codes = among_both(truth, pred)
    size, units = len(classes), draws.units

    def score(counts: np.ndarray, weights: np.ndarray) -> Any:
        truth, pred = Labels(classes, true_codes), Labels(classes, pred_codes)
        # A class that a resample lacks has no part in its averages; an array keeps its shape.
        drawn = count_outcomes(true_codes, pred_codes, counts.astype(np.float64), size)[0]
        present = drawn[:, 1:].any(1)
        if scoring.shape == () and not present.all():
            kept = [classes[i] for i in np.flatnonzero(present)]
            # Samples that were not drawn weigh nothing, so class 0 will do for them.
            truth, pred = (Labels(kept, s.codes_among(kept) * (counts > 0)) for s in (truth, pred))
        return scoring.on_weights(truth, pred, weights)

    if units is None or draws.count * size**2 > 2 * draws.n:
        return lambda batch: (score(c, scoring.times(c)) for c in draws.by_sample(batch))

    # Each group has a confusion matrix, and the cells of their sum stand in for the samples.
    cells = (units * np.intp(size) + true_codes) * size + pred_codes
    counts, weights = (
        np.bincount(cells, w, draws.count * size**2).reshape(draws.count, -1).astype(np.float64)
        for w in (None, scoring.weights)
    )
    true_codes, pred_codes = np.divmod(np.arange(size**2, dtype=np.uint32), size)

    def score_batch(batch: np.ndarray) -> Iterable[Any]:
        drawn = batch @ counts
        if scoring.weights is None:
            return map(score, drawn, drawn)
        return map(score, drawn, np.einsum("ru,uc->rc", batch, weights))  # BLAS's rounding varies.

    return score_batch


def _taking_weights(module: Any) -> list[Metric]:
    functions = (getattr(module, name) for name in module.__all__)
    return [
        function for function in functions if "sample_weight" in (function.__kwdefaults__ or ())
    ]


_FAMILIES: dict[Any, Callable[[Scoring, Any, Any, Draws], Scorer]] = {
    **dict.fromkeys(_taking_weights(_regression), _of_numbers),
    **dict.fromkeys(_taking_weights(_classification), _of_labels),
    **dict.fromkeys(_taking_weights(_probability), _of_probabilities),
    **dict.fromkeys(READERS, _of_areas),
    **dict.fromkeys(KERNEL_NAMES, _of_queries),
    calibration_error: _of_probabilities,
    concordance_index: _of_survival,
}
