"""An estimator's `score` under a loss whose predictions only put rows in order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core.groups import encode_groups
from fastloss._core.inputs import as_array
from fastloss._core.records import survival_table
from fastloss._core.spec import Spec


def is_judged_by_order(spec: Spec) -> bool:
    return spec.survival != "no" or spec.coupling == "groups"


def order_score(spec: Spec, y: Any, raw: NDArray[Any], weight: Any, groups: Any) -> float:
    """The concordance of a survival model, within any strata, or a ranking's mean NDCG."""
    from fastloss import metrics

    y, first = as_array(survival_table(spec, y, "y"), "y"), raw[:, 0] if raw.ndim > 1 else raw
    weights = np.ones(len(y))
    if weight is not None:
        weights *= np.ma.filled(as_array(weight, "sample_weight"), 0).ravel()
    weights[np.ma.getmaskarray(y).reshape(len(y), -1).any(axis=1)] = 0
    kept = weights != 0
    y, first, weights = np.asarray(y)[kept], first[kept], weights[kept]
    codes = None if groups is None else encode_groups(groups, len(kept)).codes[kept]
    if spec.coupling == "groups":
        if codes is None:
            raise ValueError("a ranking is scored within groups, so score needs groups=")
        queries = encode_groups(codes, len(y))
        gains = metrics.by_group(metrics.ndcg_score, y, first, codes)[1]
        by_query = queries.shared_values(weights, "sample_weight")
        return float(np.average(gains[~np.isnan(gains)], weights=by_query[~np.isnan(gains)]))
    if spec.survival == "time":  # A row that is not observed is only known to outlive `lower`.
        if y.shape[1:] != (2,) or (y[:, 0] > y[:, 1]).any():
            raise ValueError("y must have a lower and an upper bound on each time, as in the fit")
        y, first = np.column_stack([y[:, 0], y[:, 0] == y[:, 1]]), -first
    if codes is None and y.shape[1:] != (3,):
        return metrics.concordance_index(y, first, sample_weight=weights)

    # Each stratum gets a stretch of time to itself, which its rows enter at the beginning.
    times = np.column_stack([y[:, 0] if y.shape[1] == 3 else np.full(len(y), -1), y[:, -2]])
    ranks = np.unique(times, return_inverse=True)[1].reshape(times.shape)
    start, stop = ranks.T + (0 if codes is None else codes * np.int64(ranks.max() + 1))
    return _concordance_at_risk(start, stop, y[:, -1] != 0, first, weights / weights.max())


def _concordance_at_risk(start: Any, stop: Any, event: Any, risk: Any, weights: Any) -> float:
    """Of all the rows that outlast an event, less those that have not yet entered."""
    events = np.flatnonzero(event)
    both = np.append(events, np.arange(len(stop)))
    with_starts = np.append(stop[events], start), np.arange(len(both)) < len(events)
    concordant, comparable = (
        _pairs(stop, event, risk, weights)
        - _pairs(*with_starts, risk[both], weights[both])
        + _pairs(stop[events], event[events], risk[events], weights[events])
    )
    return float(concordant / comparable)


def _pairs(time: Any, event: Any, risk: Any, weights: Any) -> NDArray[np.float64]:
    """The weight of the concordant pairs, and of the comparable ones."""
    from fastloss.metrics import concordance_index

    keys = 2 * time + ~event  # An event comes before a censoring at its time.
    order = keys.argsort()
    from_here = np.append(weights[order][::-1].cumsum()[::-1], 0)
    comparable = np.sum(weights[event] * from_here[keys[order].searchsorted(keys[event], "right")])
    if not comparable:
        return np.zeros(2)
    share = concordance_index(np.column_stack([time, event]), risk, sample_weight=weights)
    return np.array([share * comparable, comparable])
