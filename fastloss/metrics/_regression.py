"""Scores of predicted numbers, with scikit-learn's signatures.

Targets have shape (samples,) or (samples, outputs). `multioutput` is "uniform_average",
"raw_values" for a score for each output, or a weight for each output.
"""

import math
import sys

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss._kernels.arrays.sorting import quantiles_by_segment, weighted_quantile
from fastloss.metrics._checks import (
    Floats,
    check_between,
    check_everywhere,
    check_total,
    is_real,
    reject,
)
from fastloss.metrics._errors import mean_for_ratio, means_by_output, overall_mean
from fastloss.metrics._moments import (
    ByOutput,
    Multioutput,
    Pair,
    Score,
    check_pair,
    combine,
    exact_pair,
    has_large_integers,
    less_origin,
    read_pair,
    share_explained,
    shares_explained,
    summary_of,
    too_few_samples,
    variance_score,
)

__all__ = [
    "d2_absolute_error_score",
    "d2_pinball_score",
    "d2_tweedie_score",
    "explained_variance_score",
    "max_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_gamma_deviance",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_squared_error",
    "mean_squared_log_error",
    "mean_tweedie_deviance",
    "median_absolute_error",
    "r2_score",
    "root_mean_squared_error",
    "root_mean_squared_log_error",
]


def _mean_error(
    error: str,
    parameter: float,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None,
    multioutput: Multioutput,
) -> Score:
    pair = read_pair(y_true, y_pred, sample_weight)
    if isinstance(multioutput, str) and multioutput == "uniform_average":
        return overall_mean(error, parameter, pair)
    means = means_by_output(error, parameter, pair)
    return combine(means, multioutput, y_true, y_pred, sample_weight)


def _check_one_output(truth: np.ndarray) -> None:
    if truth.size != len(truth):
        raise ValueError(f"this metric takes one output, but y_true has shape {truth.shape}")


def _check_deviance(power: float, truth: np.ndarray) -> None:
    if not (is_real(power) and (-math.inf < power <= 0 or 1 <= power < math.inf)):
        reject("power", power, "a finite number that is at most 0 or at least 1")
    _check_one_output(truth)


def _deviance(power: float, pair: Pair) -> float:
    _check_deviance(power, pair[0])
    return overall_mean("deviance" if power else "squared", power, pair)


def _medians(rows: Floats) -> ByOutput:
    """Reorders each row."""
    half, is_odd = divmod(rows.shape[1], 2)
    rows.partition(half)
    if len(rows) > 1:
        return rows[:, half] if is_odd else 0.5 * rows[:, :half].max(1) + 0.5 * rows[:, half]
    upper = rows.item(half)
    return [upper if is_odd else 0.5 * rows.item(rows[0, :half].argmax()) + 0.5 * upper]


def _weighted_quantiles(rows: np.ndarray, weights: Floats, alpha: float) -> ByOutput:
    if not weights[weights.argmin()] >= 0:
        check_everywhere(weights >= 0, weights, "sample_weight", "a quantile needs at least 0")
    check_total(weights[weights.argmax()], weights)
    if len(rows) == 1:
        return [weighted_quantile(rows, weights, alpha)]
    offsets = np.arange(0, rows.size + 1, len(weights), dtype=np.intp)
    return quantiles_by_segment(rows, np.tile(weights, len(rows)), alpha, offsets)


def _as_rows(truth: np.ndarray) -> Floats:
    """A new row for each output. The kernel transposes in tiles, which NumPy does not."""
    if truth.size == len(truth):
        return truth.astype(np.float64).reshape(1, -1)
    return kernels("metrics.regression.by_column").transposed(truth)


def _best_constants(truth: np.ndarray, weights: Floats | None, alpha: float) -> np.ndarray:
    """A row of each output's quantile; where several share the place, their loss is the same."""
    rows = _as_rows(truth)
    if weights is not None:
        return np.array([_weighted_quantiles(rows, weights, alpha)])
    place = min(int(alpha * len(truth)), len(truth) - 1)
    rows.partition(place)
    return rows[None, :, place]


def mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """The mean of `(y_pred - y_true)**2`."""
    return _mean_error("squared", 0, y_true, y_pred, sample_weight, multioutput)


def root_mean_squared_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """The root of each output's mean squared error."""
    means = means_by_output("squared", 0, read_pair(y_true, y_pred, sample_weight), root=True)
    return combine(means, multioutput, y_true, y_pred, sample_weight)


def mean_absolute_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """The mean of `abs(y_pred - y_true)`."""
    return _mean_error("absolute", 0, y_true, y_pred, sample_weight, multioutput)


def mean_pinball_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    alpha: float = 0.5,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """The loss that the `alpha` quantile minimises: slope `alpha` too low, `1 - alpha` too high."""
    check_between("alpha", alpha, 0, 1)
    return _mean_error("pinball", alpha, y_true, y_pred, sample_weight, multioutput)


def mean_absolute_percentage_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """The mean of `abs(y_pred - y_true) / max(abs(y_true), 2**-52)`, as a fraction."""
    return _mean_error("percentage", 0, y_true, y_pred, sample_weight, multioutput)


def mean_squared_log_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """The mean of `(log1p(y_pred) - log1p(y_true))**2`, for values above -1."""
    return _mean_error("squared_log", 0, y_true, y_pred, sample_weight, multioutput)


def root_mean_squared_log_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """The root of each output's mean squared log error."""
    means = means_by_output("squared_log", 0, read_pair(y_true, y_pred, sample_weight), root=True)
    return combine(means, multioutput, y_true, y_pred, sample_weight)


def median_absolute_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    multioutput: Multioutput = "uniform_average",
    sample_weight: ArrayLike | None = None,
) -> Score:
    """The median of `abs(y_pred - y_true)`. A weight of 2 equals a repeated sample."""
    truth, pred, weights = pair = read_pair(y_true, y_pred, sample_weight)
    by_column = kernels("metrics.regression.by_column")
    errors, finite = by_column.absolute_errors(*exact_pair(truth, pred))
    if not finite:
        check_pair(*pair)
        np.minimum(errors, sys.float_info.max, out=errors)
    medians = _medians(errors) if weights is None else _weighted_quantiles(errors, weights, 0.5)
    return combine(medians, multioutput, truth, pred)


def max_error(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """The largest `abs(y_pred - y_true)` of a single output."""
    truth, pred, _ = read_pair(y_true, y_pred, None)
    _check_one_output(truth)
    largest = kernels("metrics.regression.by_column").largest_error(*exact_pair(truth, pred))
    if not math.isfinite(largest):
        check_pair(truth, pred, None)
    return largest


def r2_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput | None = "uniform_average",
    force_finite: bool = True,
) -> Score:
    """1 minus the mean squared error over the variance of `y_true`.

    A constant `y_true` scores 1 if it is predicted exactly and 0 otherwise, or without
    `force_finite` NaN and -inf. `multioutput` may also be "variance_weighted".
    """
    pair = read_pair(y_true, y_pred, sample_weight)
    if multioutput is None:
        multioutput = "uniform_average"
    errors, _, variances, _ = summary_of(*pair)
    score = variance_score(
        errors, variances, multioutput, force_finite, y_true, y_pred, sample_weight
    )
    return score if len(pair[0]) > 1 else too_few_samples("R²")


def explained_variance_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
    force_finite: bool = True,
) -> Score:
    """Like `r2_score`, but with the residual's variance, so that a constant bias costs nothing."""
    pair = read_pair(y_true, y_pred, sample_weight)
    _, errors, variances, _ = summary_of(*pair)
    return variance_score(
        errors, variances, multioutput, force_finite, y_true, y_pred, sample_weight
    )


def mean_tweedie_deviance(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    power: float = 0,
) -> float:
    """The mean deviance of a Tweedie distribution: 0 is normal, 1 Poisson and 2 gamma.

    Any `power` but 0 needs `y_pred > 0`. From 1 on it needs `y_true >= 0`, and from 2 on
    `y_true > 0`. There is no distribution between 0 and 1.
    """
    return _deviance(power, read_pair(y_true, y_pred, sample_weight))


def mean_poisson_deviance(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """`mean_tweedie_deviance` with `power=1`."""
    return _deviance(1, read_pair(y_true, y_pred, sample_weight))


def mean_gamma_deviance(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """`mean_tweedie_deviance` with `power=2`."""
    return _deviance(2, read_pair(y_true, y_pred, sample_weight))


def d2_tweedie_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    power: float = 0,
) -> float:
    """1 minus the Tweedie deviance over that of always predicting the mean of `y_true`."""
    truth, _, weights = pair = read_pair(y_true, y_pred, sample_weight)
    if len(truth) < 2:
        check_pair(*pair)
        _check_one_output(truth)
        return too_few_samples("D²")
    if is_real(power) and power == 0:
        _check_one_output(truth)
        errors, _, variances, _ = summary_of(*pair)
        return float(shares_explained(errors, variances)[0])
    _check_deviance(power, truth)
    deviance = mean_for_ratio("deviance", power, pair)
    _, _, (baseline,), (mean,) = summary_of(truth, truth, weights)
    if baseline != 0:
        # A negative power admits a mean of at most 0, and the best prediction is then just above.
        constant = np.array(float(mean) if mean > 0 else sys.float_info.min)
        baseline = mean_for_ratio("deviance", power, (truth, constant, weights))
    return float(share_explained(deviance, baseline))


def d2_pinball_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    alpha: float = 0.5,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """1 minus the pinball loss over that of always predicting the `alpha` quantile of `y_true`."""
    check_between("alpha", alpha, 0, 1)
    truth, _, weights = pair = read_pair(y_true, y_pred, sample_weight)
    losses = means_by_output("pinball", alpha, pair)
    if len(truth) < 2:
        return too_few_samples("D²")
    if has_large_integers(truth, truth):
        truth = less_origin(truth)[0]
    baselines = means_by_output(
        "pinball", alpha, (truth, _best_constants(truth, weights, alpha), weights)
    )
    scores = shares_explained(losses, baselines)
    return combine(scores, multioutput, y_true, y_pred, sample_weight)


def d2_absolute_error_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    multioutput: Multioutput = "uniform_average",
) -> Score:
    """1 minus the absolute error over that of always predicting the median of `y_true`."""
    return d2_pinball_score(y_true, y_pred, sample_weight=sample_weight, multioutput=multioutput)
