"""Scores of predicted numbers, with scikit-learn's signatures.

Targets have shape (samples,) or (samples, outputs). `multioutput` is "uniform_average",
"raw_values" for a score for each output, or a weight for each output.
"""

import math
import sys

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss.metrics._checks import (
    Floats,
    check_between,
    check_everywhere,
    check_total,
    is_real,
    reject,
)
from fastloss.metrics._moments import (
    ByOutput,
    Multioutput,
    Pair,
    Score,
    check_pair,
    combine,
    read_pair,
    share_explained,
    shares_explained,
    summary_of,
    too_few_samples,
    variance_score,
)


def _means(measure: str, parameter: float, pair: Pair, root: bool = False) -> ByOutput:
    means = kernels("metrics.sums").mean_errors(measure, parameter, *pair, root)
    if isinstance(means, list) and not math.isfinite(sum(means)):
        check_pair(*pair)
        _check_domain(measure, parameter, pair[0], pair[1])
    return means


def _mean_error(
    measure: str,
    parameter: float,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    sample_weight: ArrayLike | None,
    multioutput: Multioutput,
) -> Score:
    truth, pred, weights = pair = read_pair(y_true, y_pred, sample_weight)
    if (
        truth.ndim == 2
        and weights is None
        and isinstance(multioutput, str)
        and multioutput == "uniform_average"
        and truth.flags.c_contiguous
        and pred.flags.c_contiguous
    ):  # One long column is faster than many short ones.
        flat = truth.reshape(-1), pred.reshape(-1), None
        (mean,) = kernels("metrics.sums").mean_errors(measure, parameter, *flat, False)
        if math.isfinite(mean):
            return mean
    return combine(_means(measure, parameter, pair), multioutput, y_true, y_pred, sample_weight)


def _check_domain(measure: str, power: float, truth: np.ndarray, pred: np.ndarray) -> None:
    if measure == "squared_log":
        for array, name in ((truth, "y_true"), (pred, "y_pred")):
            check_everywhere(array > -1, array, name, "a log error needs values above -1")
    elif measure == "deviance":
        needs = f"a deviance of power {power} needs"
        check_everywhere(pred > 0, pred, "y_pred", f"{needs} it to be above 0")
        if power >= 2:
            check_everywhere(truth > 0, truth, "y_true", f"{needs} it to be above 0")
        elif power >= 1:
            check_everywhere(truth >= 0, truth, "y_true", f"{needs} it to be at least 0")


def _check_one_output(truth: np.ndarray) -> None:
    if truth.size != len(truth):
        raise ValueError(f"this metric takes one output, but y_true has shape {truth.shape}")


def _deviance(power: float, pair: Pair) -> float:
    if not (is_real(power) and (-math.inf < power <= 0 or 1 <= power < math.inf)):
        reject("power", power, "a finite number that is at most 0 or at least 1")
    _check_one_output(pair[0])
    return _means("deviance" if power else "squared", power, pair)[0]


def _medians(rows: Floats) -> ByOutput:
    """Reorders each row."""
    half, is_odd = divmod(rows.shape[1], 2)
    rows.partition(half)
    if len(rows) > 1:
        return rows[:, half] if is_odd else 0.5 * rows[:, :half].max(1) + 0.5 * rows[:, half]
    upper = rows.item(half)
    return [upper if is_odd else 0.5 * rows.item(rows[0, :half].argmax()) + 0.5 * upper]


def _weighted_quantiles(rows: np.ndarray, weights: Floats, alpha: float) -> list[float]:
    if not weights[weights.argmin()] >= 0:
        check_everywhere(weights >= 0, weights, "sample_weight", "a quantile needs at least 0")
    check_total(weights[weights.argmax()], weights)
    quantile = kernels("metrics.ranks").weighted_quantile
    return [quantile(rows[output], weights, alpha) for output in range(len(rows))]


def _best_constants(truth: np.ndarray, weights: Floats | None, alpha: float) -> np.ndarray:
    """A row of each output's quantile; where several share the place, their loss is the same."""
    rows = truth[None] if truth.ndim == 1 else truth.T
    if weights is not None:
        return np.array([_weighted_quantiles(rows, weights, alpha)])
    place = min(int(alpha * len(truth)), len(truth) - 1)
    rows = rows.astype(np.float64, order="C")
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
    means = _means("squared", 0, read_pair(y_true, y_pred, sample_weight), root=True)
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
    means = _means("squared_log", 0, read_pair(y_true, y_pred, sample_weight), root=True)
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
    errors, finite = kernels("metrics.sums").absolute_errors(truth, pred)
    if not finite:
        check_pair(*pair)
        np.minimum(errors, sys.float_info.max, out=errors)
    medians = _medians(errors) if weights is None else _weighted_quantiles(errors, weights, 0.5)
    return combine(medians, multioutput, truth, pred)


def max_error(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """The largest `abs(y_pred - y_true)` of a single output."""
    truth, pred, _ = read_pair(y_true, y_pred, None)
    _check_one_output(truth)
    largest = kernels("metrics.sums").largest_error(truth, pred)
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
    deviance = _deviance(power, pair)
    _, _, (baseline,), (mean,) = summary_of(truth, truth, weights)
    if baseline != 0:
        # A negative power admits a mean of at most 0, and the best prediction is then just above.
        constant = np.array([max(float(mean), sys.float_info.min)])
        baseline = _deviance(power, (truth, constant, weights))
    return share_explained(deviance, baseline)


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
    losses = _means("pinball", alpha, pair)
    if len(truth) < 2:
        return too_few_samples("D²")
    baselines = _means("pinball", alpha, (truth, _best_constants(truth, weights, alpha), weights))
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
