"""How well predicted risks order censored times."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.inputs import check_columns
from fastloss._kernels.metrics.ranking.concordance import concordance_by_segment
from fastloss.metrics._areas import exact_scores
from fastloss.metrics._checks import (
    Floats,
    as_frequencies,
    as_numbers,
    as_vector,
    check_everywhere,
    check_finite,
    check_lengths,
)
from fastloss.metrics._warnings import warn_undefined


def _times_and_events(y_true: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(y_true, tuple) and len(y_true) == 2 and not isinstance(y_true[0], tuple):
        times, events = (as_vector(as_numbers(column, "y_true"), "y_true") for column in y_true)
        if len(times) != len(events):
            raise ValueError(f"y_true has {len(times)} times, but {len(events)} events")
        return times, events
    if isinstance(y_true, np.ndarray) and len(fields := y_true.dtype.names or ()) == 2:
        first, second = (y_true[field] for field in fields)  # scikit-survival has the event first.
        return _times_and_events((second, first) if first.dtype == bool else (first, second))
    check_columns("y_true", y_true, ("time", "event"), "concordance_index")
    truth = as_numbers(y_true, "y_true")
    if truth.shape[1:] != (2,):
        raise ValueError(f"y_true must have the columns time and event, got shape {truth.shape}")
    return truth[:, 0], truth[:, 1]


def read_survival(
    y_true: Any, risk: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Floats, np.ndarray, Floats, Floats | None]:
    """Contiguous times, events, risks and weights, the largest of which is about 1."""
    times, events = _times_and_events(y_true)
    risks = as_vector(as_numbers(risk, "risk"), "risk")
    check_lengths(len(times), len(risks), "risk")
    times, risks = (
        np.require(exact_scores(array, name)[0], np.float64, ["C", "A"])
        for array, name in ((times, "time"), (risks, "risk"))
    )
    check_everywhere(times == times, times, "time", "it must be a number")
    check_finite(risks, "risk")
    observed = events != 0
    check_everywhere(events == observed, events, "event", "it must be 1, or 0 if censored")
    if (weights := as_frequencies(sample_weight, len(times))) is not None:
        weights = np.ldexp(weights, -math.frexp(weights.max())[1])
    return times, observed, risks, weights


def concordance_index(
    y_true: ArrayLike, risk: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Harrell's C: the share of comparable pairs in which the earlier event has the higher risk.

    `y_true` has the columns time and event, which is 0 where the time is censored. An event is
    comparable with any later time, and with a censoring at its own time. Equal risks count half.
    A pair weighs the product of its samples' weights.
    """
    arrays = read_survival(y_true, risk, sample_weight)
    index = concordance_by_segment(*arrays, np.array([0, len(arrays[0])], np.intp)).item()
    if math.isnan(index):
        warn_undefined("the concordance is undefined, as no event comes before another time")
    return index
