"""The scores of an order, by group."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastloss._kernels.metrics.ranking.concordance import concordance_by_segment
from fastloss._kernels.metrics.ranking.resampling import areas_by_segment
from fastloss.metrics._by_group.call import Call
from fastloss.metrics._checks import Floats, as_frequencies, as_weights, checked_sum
from fastloss.metrics._encoding import Labels
from fastloss.metrics._queries import KERNEL_NAMES, QueryScore
from fastloss.metrics._ranking import READERS
from fastloss.metrics._survival import concordance_index, read_survival
from fastloss.metrics._warnings import warn_undefined


def _check_options(call: Call) -> None:
    if unknown := call.options.keys() - (call.metric.__kwdefaults__ or {}).keys():
        raise TypeError(f"{call.metric.__name__} has no option {unknown.pop()!r}")


def _areas(call: Call) -> Floats:
    _check_options(call)
    area = READERS[call.metric](
        call.y_true, call.y_pred, sample_weight=call.sample_weight, **call.options
    )
    groups, weights = call.groups, call.weights
    if weights is not None and not (checked_sum(area.weights) > 0 and weights.min() >= 0):
        call.check()
    if area.average == "samples":
        return call.means(area.by_sample())
    if isinstance(area.truth, Labels):
        area.truth = Labels(area.truth.classes, groups.sort(area.truth.codes))
    else:
        area.truth = groups.sort(area.truth)
    area.scores, tables = groups.sort(area.scores), []
    for problem in area.problems():
        offsets = groups.offsets
        if problem.samples is not None:
            offsets = problem.samples.searchsorted(offsets)
        arrays = problem.codes, problem.positive, problem.scores, problem.spread(weights)
        tables.append(areas_by_segment(*arrays, offsets, area.max_fpr or 1))
    table = np.reshape(tables, (-1, len(groups), 4)).swapaxes(0, 1)
    if np.isinf(table[..., 2]).any():
        call.check()
    if not (area.max_fpr or area.average == "binary" or table[..., 2].all()):
        warn_undefined("a column has no positive sample, and so an average precision of 0")
    return call.where_weighed(area.averaged(table))


def _queries(call: Call) -> Floats:
    _check_options(call)
    score, groups = QueryScore(KERNEL_NAMES[call.metric], **call.options), call.groups
    truth, scores = score.read(call.y_true, call.y_pred)
    if truth.size > len(truth):  # Each row is a query.
        if (weights := as_weights(call.sample_weight, len(truth))) is not None:
            checked_sum(weights)
        return call.means(score.of_rows(truth, scores))
    if (weights := as_frequencies(call.sample_weight, len(truth))) is not None:
        groups.shared_values(weights, "a query's sample_weight")
    longest = int(groups.sizes.max())
    values = score.of_segments(truth.ravel(), scores.ravel(), groups.offsets, longest, groups.sort)
    return call.where_weighed(values, score.fewest_documents)


def _concordance(call: Call) -> Floats:
    _check_options(call)
    *arrays, weights = read_survival(call.y_true, call.y_pred, call.sample_weight)
    times, events, risks = map(call.groups.sort, arrays)
    weights = None if weights is None else call.groups.sort(weights)
    return concordance_by_segment(times, events, risks, weights, call.groups.offsets)


SCORES: dict[Any, Callable[[Call], Any]] = {
    **dict.fromkeys(READERS, _areas),
    **dict.fromkeys(KERNEL_NAMES, _queries),
    concordance_index: _concordance,
}
