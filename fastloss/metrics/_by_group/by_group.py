"""A metric or a loss for each group of rows."""

import math
import warnings
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.groups import Groups, encode_groups
from fastloss.metrics._by_group import labels, numbers, rankings
from fastloss.metrics._by_group.call import Call
from fastloss.metrics._callables import Metric, as_loss, look_up, row_count, unwrapped, weighted
from fastloss.metrics._warnings import UndefinedMetricWarning, warn, warn_undefined

_IN_ONE_PASS = labels.SCORES | numbers.SCORES | rankings.SCORES


def by_group(
    metric: Metric,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    groups: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels of the groups, and `metric(y_true, y_pred, **options)` on each one's rows.

    `groups` has a label for each row, of any type and in any order. `metric` is a function of this
    module, a loss, or any other function, which is called once for each group. For NDCG and the
    other scores of queries, vectors make each group one query.

    A group on which the metric is undefined, or which has no weight, gets NaN. There is one
    `UndefinedMetricWarning` for all of them.
    """
    metric, sample_weight, options = unwrapped(metric, sample_weight, options)
    encoded = encode_groups(groups, row_count(y_pred))
    if not len(encoded):
        raise ValueError("y_pred is empty: a metric needs at least one sample")
    call = Call(metric, y_true, y_pred, sample_weight, options, encoded)
    score = look_up(metric, _IN_ONE_PASS)
    if score is None and as_loss(metric, options) is not None:
        score = numbers.of_loss
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with np.errstate(all="ignore"):
            values = None if score is None else score(call)
        if values is None:
            values = _in_a_loop(call)
    _warn_once([record.message for record in caught], values, encoded)
    return encoded.keys, values


def _in_a_loop(call: Call) -> np.ndarray:
    truth, pred = call.in_order(call.y_true, "y_true"), call.in_order(call.y_pred, "y_pred")
    weights = call.sample_weight
    if weights is not None:
        weights = call.in_order(weights, "sample_weight")
    results: dict[int, Any] = {}
    offsets = call.groups.offsets.tolist()
    for index, rows in enumerate(map(slice, offsets, offsets[1:])):
        if weights is not None and not weights[rows].any():
            continue
        try:
            options = weighted(weights, rows) | call.options
            results[index] = call.metric(truth[rows], pred[rows], **options)
        except Exception as error:
            error.add_note(f"This is in the group {call.groups.keys[index]!s}, on its rows alone.")
            raise
    return _stacked(results, len(call.groups))


def _stacked(results: dict[int, Any], count: int) -> np.ndarray:
    """Floats if the results are numbers, or arrays of one shape. Otherwise objects."""
    are_arrays = all(isinstance(r, (Real, np.ndarray, np.bool_)) for r in results.values())
    if are_arrays and len(shapes := set(map(np.shape, results.values())) or {()}) == 1:
        values = np.full((count, *shapes.pop()), math.nan)
        values[list(results)] = list(results.values())
        return values
    return np.fromiter((results.get(index, math.nan) for index in range(count)), object, count)


def _warn_once(caught: list[Any], values: np.ndarray, groups: Groups) -> None:
    distinct = {(type(warning), str(warning)): warning for warning in caught}.values()
    # By name, as scikit-learn's class is one too.
    undefined = [w for w in distinct if type(w).__name__ == UndefinedMetricWarning.__name__]
    for warning in distinct:
        if warning not in undefined:
            warn(warning)
    gaps = np.isnan(values).reshape(len(values), -1).any(1) if values.dtype.kind == "f" else None
    if gaps is not None and gaps.any():
        warn_undefined(
            f"the metric is undefined, and so NaN, in {gaps.sum()} of {len(gaps)} groups; "
            f"the first is {groups.keys[gaps.argmax()]!s}"
        )
    elif undefined:
        warn_undefined(f"in some groups, {undefined[0]}")
