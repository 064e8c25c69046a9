"""Reads regression targets, and scores them from their moments.

The one-shot functions and `fastloss.streaming.RegressionMoments` share the scores.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.inputs import exact_differences
from fastloss._core.runtime import kernels
from fastloss.metrics._checks import (
    Floats,
    Score,
    as_array,
    as_numbers,
    as_weights,
    check_finite,
    check_flag,
    check_lengths,
    check_names,
    checked_sum,
    reject,
)
from fastloss.metrics._warnings import warn_undefined

Multioutput = str | ArrayLike
# A list is faster for a few outputs, and an array for many. Where float64 has too little range,
# the numbers are `Extended`.
ByOutput = list[Any] | Floats
# By output: the mean squared error, the residual's variance, and the truth's variance and mean.
Summary = list[list[Any]] | Floats
_TRUTH_SPREAD = slice(2, 6)  # Of a row of moments: see moments.pxd.
Pair = tuple[np.ndarray, np.ndarray, Floats | None]  # Truth, prediction and weights.


def read_pair(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None, is_chunk: bool = False
) -> Pair:
    if type(y_true) is not np.ndarray:
        check_names(y_true, y_pred, "y_pred", sample_weight)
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
    """For a result that is out of range: raise, unless it merely overflowed or underflowed."""
    check_finite(truth, "y_true")
    check_finite(pred, "y_pred")
    if weights is not None and checked_sum(weights, is_chunk) == 0 and not is_chunk:
        raise ZeroDivisionError("sample_weight sums to 0")


def combine(scores: ByOutput, multioutput: Any, *like: Any) -> Score:
    """The outputs' scores as `multioutput` asks. Raw values have the float type of `like`."""
    if isinstance(multioutput, str):
        if multioutput == "uniform_average":
            if not isinstance(scores, list):
                return float((scores / len(scores)).sum())
            mean = float(sum(scores) / len(scores))
            return mean if mean != math.inf else float(sum(score / len(scores) for score in scores))
        if multioutput != "raw_values":
            reject("multioutput", multioutput, "'uniform_average', 'raw_values' or weights")
        dtypes = [as_array(array, "y_true").dtype for array in like if array is not None]
        floats = [dtype.itemsize for dtype in dtypes if dtype.kind == "f"]
        with np.errstate(over="ignore", under="ignore"):
            return np.array(scores, np.float32 if floats and max(floats) <= 4 else np.float64)
    weights = as_numbers(multioutput, "multioutput")
    if len(scores) == 1 or weights.shape != (len(scores),):
        raise ValueError(
            "weights in multioutput need several outputs and one weight for each, but "
            f"there are {len(scores)} outputs and weights of shape {weights.shape}"
        )
    check_finite(weights, "multioutput")
    return _weighted_mean(scores, weights)


@np.errstate(all="ignore")
def _weighted_mean(scores: ByOutput, weights: ByOutput) -> float:
    shares = np.asarray(weights, np.result_type(np.asarray(weights), np.float64))
    if shares.dtype != object:  # So that no product overflows.
        shares = np.ldexp(shares, -np.frexp(np.abs(shares).max())[1])
    total = shares.sum()
    if total == 0:
        raise ZeroDivisionError("the weights in multioutput sum to 0")
    return float(np.multiply(scores, shares).sum() / total)


def share_explained(error: Any, baseline: Any, force_finite: bool = True) -> Any:
    if baseline != 0:
        return 1 - error / baseline
    if force_finite:
        return 1.0 if error == 0 else 0.0
    return math.nan if error == 0 else -math.inf


def shares_explained(errors: ByOutput, baselines: ByOutput, force_finite: bool = True) -> ByOutput:
    if isinstance(errors, list):
        return [share_explained(e, b, force_finite) for e, b in zip(errors, baselines, strict=True)]
    with np.errstate(all="ignore"):
        shares = 1 - errors / baselines
    constant = np.equal(baselines, 0)
    shares[constant] = np.where(
        errors[constant] == 0,
        share_explained(0, 0, force_finite),
        share_explained(1, 0, force_finite),
    )
    return shares


def too_few_samples(name: str) -> float:
    warn_undefined(f"{name} is undefined for fewer than two samples")
    return math.nan


def has_large_integers(truth: np.ndarray, pred: np.ndarray) -> bool:
    """Whether float64 would round their differences."""
    if pred.dtype.kind not in "iu" or truth.dtype.kind not in "iu":
        return False
    may_be_large = kernels("metrics.regression.by_column").may_be_large
    if not (may_be_large(truth) or may_be_large(pred)):
        return False
    return exact_differences(truth, pred)[1] is not pred


def exact_pair(truth: np.ndarray, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Arrays with the same residuals, which float64 can subtract."""
    return exact_differences(truth, pred) if has_large_integers(truth, pred) else (truth, pred)


def less_origin(integers: np.ndarray) -> tuple[Floats, Floats]:
    """Large integers as their distance from a row that is near the first, and that row."""
    origin = integers[:1] >> 11 << 11  # Float64 holds it exactly.
    start, end = exact_differences(np.broadcast_to(origin, integers.shape), integers)
    return np.subtract(end, start, dtype=np.float64), origin.astype(np.float64).reshape(-1)


def moments_of(
    truth: np.ndarray, pred: np.ndarray, weights: Floats | None, is_chunk: bool = False
) -> Floats:
    if has_large_integers(truth, pred):
        return _moments_of_integers(truth, pred, weights, is_chunk)
    moments = kernels("metrics.regression.by_column").moments
    if (table := moments(truth, pred, weights, False)) is not None:
        return table
    check_pair(truth, pred, weights, is_chunk)
    return moments(truth, pred, weights, True)


def _moments_of_integers(
    truth: np.ndarray, pred: np.ndarray, weights: Floats | None, is_chunk: bool
) -> Floats:
    table = moments_of(*exact_differences(truth, pred), weights, is_chunk)
    distances, origin = less_origin(truth)
    of_truth = moments_of(distances, distances, weights, is_chunk)
    table = table.astype(np.result_type(table, of_truth), copy=False)
    table[:, _TRUTH_SPREAD] = of_truth[:, _TRUTH_SPREAD]
    pivot, first, second, _ = table[:, _TRUTH_SPREAD].T
    moved = origin + pivot
    if is_chunk:  # Merging compares the chunks' pivots, so the sums make up for that rounding.
        shift = (origin - moved) + pivot
        second += shift * (2 * first + table[:, 0] * shift)
        first += table[:, 0] * shift
    pivot[:] = moved
    return table


def summary_of(truth: np.ndarray, pred: np.ndarray, weights: Floats | None) -> Summary:
    by_column, summary = kernels("metrics.regression.by_column"), None
    if truth.shape[1:] > (1,) and not has_large_integers(truth, pred):
        summary = by_column.summarise_short_columns(truth, pred, weights)
    return by_column.summarise(moments_of(truth, pred, weights)) if summary is None else summary


def variance_score(
    errors: ByOutput, variances: ByOutput, multioutput: Any, force_finite: bool, *like: Any
) -> Score:
    """R² or explained variance, depending on the errors."""
    check_flag("force_finite", force_finite)
    scores = shares_explained(errors, variances, force_finite)
    if isinstance(multioutput, str) and multioutput == "variance_weighted":
        return _weighted_mean(scores, variances if np.any(variances) else [1.0] * len(scores))
    return combine(scores, multioutput, *like)
