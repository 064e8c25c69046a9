"""Percentile bootstrap intervals. A resample is a count for each sample, not a copy of the data."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.groups import encode_groups
from fastloss.metrics._by_group.by_group import by_group
from fastloss.metrics._callables import Metric, look_up, loss_object, row_count, unwrapped, weighted
from fastloss.metrics._checks import (
    Floats,
    Score,
    as_frequencies,
    as_numbers,
    check_whole,
    is_real,
    reject,
)
from fastloss.metrics._queries import KERNEL_NAMES
from fastloss.metrics._resampling.draws import Draws
from fastloss.metrics._resampling.scoring import Scoring, resampled_scores
from fastloss.metrics._warnings import warn_undefined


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
    groups: ArrayLike | None = None,
    stratify: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    **options: Any,
) -> BootstrapResult:
    """`metric(y_true, y_pred, **options)` with a percentile interval from resampling the samples.

    Parameters
    ----------
    metric
        Any function that returns a number or an array of fixed shape. Those of this module and the
        losses are the fast ones. Resamples on which it is NaN are left out of the interval, with a
        warning; in an array, for each entry on its own.
    rng
        A seed or a `numpy.random.Generator`.
    groups
        A label for each sample. Whole groups are drawn, for samples that are not independent. For
        NDCG and its kin on vectors, and for a ranking loss, each group is one query.
    stratify
        A label for each sample. Each stratum keeps its number of samples, or of groups.
    baseline
        Another model's predictions. The result is then the metric of `y_pred` minus that of
        `baseline`, both on the same resamples.
    """
    metric, sample_weight, options = unwrapped(metric, sample_weight, options)
    check_whole("n_resamples", n_resamples, 1)
    if not (is_real(confidence_level) and 0 < confidence_level < 1):
        reject("confidence_level", confidence_level, "above 0 and below 1")
    if groups is not None and _groups_are_queries(metric, y_pred, options):
        y_pred, baseline, sample_weight, stratify = _by_query(
            metric, y_true, [y_pred, baseline], groups, sample_weight, stratify, options
        )
        metric, y_true, groups, options = _mean_of_scores, y_pred, None, {}
    estimate = metric(y_true, y_pred, **weighted(sample_weight), **options)
    if isinstance(estimate, (tuple, str, dict)):
        raise TypeError(f"metric must return a number or an array, got {type(estimate).__name__}")
    shape, models = np.shape(estimate), [y_pred]
    if baseline is not None:
        try:
            estimate = estimate - metric(y_true, baseline, **weighted(sample_weight), **options)
        except (TypeError, ValueError) as error:
            error.add_note("This is about baseline=, which takes the place of the predictions.")
            raise
        models.append(baseline)

    weights = None
    if sample_weight is not None:
        weights = as_numbers(sample_weight, "sample_weight").astype(np.float64)
        weights = weights.reshape(-1) if weights.size == len(weights) else weights
    draws = Draws(row_count(y_pred), n_resamples, np.random.default_rng(rng), groups, stratify)
    values = resampled_scores(Scoring(metric, options, weights, shape), y_true, models, draws)
    with np.errstate(invalid="ignore"):
        differences = values[0] if baseline is None else values[0] - values[1]
    return _summarised(estimate, differences, confidence_level)


def _groups_are_queries(metric: Metric, y_pred: Any, options: dict[str, Any]) -> bool:
    if look_up(metric, KERNEL_NAMES):
        return np.shape(y_pred)[1:] in ((), (1,))
    loss = loss_object(metric, options)
    return loss is not None and loss.spec.coupling == "groups"


def _by_query(
    metric: Metric,
    y_true: Any,
    models: list[Any],
    groups: Any,
    sample_weight: Any,
    stratify: Any,
    options: dict[str, Any],
) -> list[Any]:
    """Each model's score, the weight and the stratum, of the queries that have a score."""
    if options.get("reduction", "mean") != "mean":
        reject("reduction", options["reduction"], "'mean' where the groups are queries")
    n = row_count(models[0])
    queries, weights = encode_groups(groups, n), as_frequencies(sample_weight, n)
    columns = [
        None if model is None else by_group(metric, y_true, model, queries.codes, **options)[1]
        for model in models
    ]
    strata = None if stratify is None else encode_groups(stratify, n, "stratify").codes
    for by_row, name in (weights, "a query's sample_weight"), (strata, "stratify"):
        columns.append(None if by_row is None else queries.shared_values(by_row, name))
    defined = ~np.isnan(np.asarray(columns[0]))
    if not defined.any():
        raise ValueError("the metric is undefined on every query")
    return [None if column is None else column[defined] for column in columns]


def _mean_of_scores(_: Any, scores: Any, sample_weight: Any = None) -> float:
    if sample_weight is not None and not sample_weight.any():
        return math.nan
    return float(np.average(scores, weights=sample_weight))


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
