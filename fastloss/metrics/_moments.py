"""Reads regression targets, and scores them from their moments.

The one-shot functions and `fastloss.streaming.RegressionMoments` share the scores.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._runtime import kernels
from fastloss.metrics._checks import (
    Floats,
    Score,
    as_numbers,
    as_weights,
    check_finite,
    check_flag,
    check_lengths,
    check_total,
    reject,
)
from fastloss.metrics._warnings import warn_undefined

Multioutput = str | ArrayLike
Pair = tuple[np.ndarray, np.ndarray, Floats | None]  # Truth, prediction and weights.


def read_pair(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None, is_chunk: bool = False
) -> Pair:
    truth, pred = as_numbers(y_true, "y_true"), as_numbers(y_pred, "y_pred")
    if truth.shape != pred.shape or not truth.size:
        check_lengths(len(truth), len(pred), "y_pred", is_chunk)
        outputs = math.prod(truth.shape[1:]), math.prod(pred.shape[1:])
        if outputs[0] != outputs[1] or 0 in outputs:
            raise ValueError(f"y_true has {outputs[0]} outputs, and y_pred has {outputs[1]}")
    return truth, pred, None if sample_weight is None else as_weights(sample_weight, len(truth))


def check_pair(
    truth: np.ndarray, pred: np.ndarray, weights: Floats | None, is_chunk: bool = False
) -> None:
    """For a result that is not finite: raise, unless it merely overflowed."""
    check_finite(truth, "y_true")
    check_finite(pred, "y_pred")
    if weights is not None:
        with np.errstate(all="ignore"):
            total = weights.sum()
        check_total(total, weights, is_chunk)
        if total == 0 and not is_chunk:
            raise ZeroDivisionError("sample_weight sums to 0")


def combine(scores: list[float], multioutput: Any, *like: Any) -> Score:
    """The outputs' scores as `multioutput` asks. Raw values have the float type of `like`."""
    if isinstance(multioutput, str):
        if multioutput == "uniform_average":
            mean = sum(scores) / len(scores)
            return mean if mean != math.inf else sum(score / len(scores) for score in scores)
        if multioutput != "raw_values":
            reject("multioutput", multioutput, "'uniform_average', 'raw_values' or weights")
        dtypes = [np.asarray(array).dtype for array in like if array is not None]
        floats = [dtype.itemsize for dtype in dtypes if dtype.kind == "f"]
        return np.array(scores, np.float32 if floats and max(floats) <= 4 else np.float64)
    weights = as_numbers(multioutput, "multioutput")
    if len(scores) == 1 or weights.shape != (len(scores),):
        raise ValueError(
            "weights in multioutput need several outputs and one weight for each, but "
            f"there are {len(scores)} outputs and weights of shape {weights.shape}"
        )
    check_finite(weights, "multioutput")
    return _weighted_mean(scores, weights.tolist())


def _weighted_mean(scores: list[float], weights: list[float]) -> float:
    return sum(s * w for s, w in zip(scores, weights, strict=True)) / sum(weights)


def share_explained(error: float, baseline: float, force_finite: bool = True) -> float:
    if baseline != 0:
        return 1 - error / baseline
    if force_finite:
        return 1.0 if error == 0 else 0.0
    return math.nan if error == 0 else -math.inf


def too_few_samples(name: str) -> float:
    warn_undefined(f"{name} is undefined for fewer than two samples")
    return math.nan


def moments_of(
    truth: np.ndarray, pred: np.ndarray, weights: Floats | None, is_chunk: bool = False
) -> Floats:
    table = kernels("metric_sums").moments(truth, pred, weights)
    weight, squared_error = table.item(0), sum(table[:, 1].tolist())
    if weight == 0 or not math.isfinite(squared_error):
        check_pair(truth, pred, weights, is_chunk)
    return table


def variance_score(
    table: Floats,
    of_residual: bool,
    multioutput: Multioutput | None,
    force_finite: bool,
    *like: Any,
) -> Score:
    """R², or with the variance `of_residual` in place of its square, explained variance."""
    check_flag("force_finite", force_finite)
    squared, residual, variances, _ = kernels("metric_sums").summarise(table)
    errors = residual if of_residual else squared
    scores = [
        1 - error / variance if variance else share_explained(error, 0, force_finite)
        for error, variance in zip(errors, variances, strict=True)
    ]
    if multioutput is None and not of_residual:
        multioutput = "uniform_average"
    if isinstance(multioutput, str) and multioutput == "variance_weighted":
        return _weighted_mean(scores, variances if any(variances) else [1.0] * len(scores))
    return combine(scores, multioutput, *like)
