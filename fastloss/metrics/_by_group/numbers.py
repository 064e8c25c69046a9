"""The regression metrics and the losses, by group."""

import sys
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from fastloss._core import inputs
from fastloss._core.runtime import kernels
from fastloss._kernels.arrays.sorting import quantiles_by_segment
from fastloss._kernels.metrics.segment_sums import losses_by_segment
from fastloss._losses import protocol
from fastloss.metrics import _regression as regression
from fastloss.metrics._by_group.call import Call
from fastloss.metrics._callables import as_loss, check_rows_are_samples
from fastloss.metrics._checks import Floats, as_numbers
from fastloss.metrics._errors import SMALLEST_SURE_MEAN, error_kernel
from fastloss.metrics._moments import exact_pair, has_large_integers, read_pair, shares_explained

_BY_COLUMN = "metrics.regression.by_column"


def _picked(arrays: list[Any], n: int, pick: Callable[[Any], Any]) -> list[Any]:
    """None, scalars and weights with a first axis of length 1 are the same for every row."""
    return [pick(array) if np.shape(array)[:1] == (n,) else array for array in arrays]


def of_loss(call: Call) -> Floats | None:
    loss, groups, n = as_loss(call.metric, call.options), call.groups, call.groups.offsets[-1]
    given = {"y_true": call.y_true, "y_pred": call.y_pred, "sample_weight": call.sample_weight}
    inputs.check_names(loss.spec, *given.values())
    arrays = [None if data is None else inputs.as_array(data, name) for name, data in given.items()]
    shapes: list[Any] = [None if array is None else array.shape for array in arrays]
    samples = protocol.layout(loss, *shapes).samples
    check_rows_are_samples(loss, shapes[1], samples)
    arrays = _picked(arrays, n, groups.sort)
    truth, pred, weights = arrays[0], np.require(arrays[1], requirements="C"), arrays[2]
    kernel = protocol.compiled(protocol.per_sample(loss))
    reduction = "root" if loss.spec.coupling == "total" else call.options.get("reduction", "mean")
    values, masses = losses_by_segment(kernel, truth, pred, weights, groups.offsets, reduction)
    if np.isnan(masses).any():
        call.check()
        return None
    if call.options.get("reduction") == "sum":
        call.check()  # Not every loss has one.
    elif reduction == "root":
        # Terms so small may have underflowed, which only the loss's own passes notice.
        for group in np.flatnonzero(values < 1e-15).tolist():
            rows = itemgetter(slice(*groups.offsets[group : group + 2]))
            total, mass, _ = protocol.totals(loss, *_picked(arrays, n, rows))
            values[group] = float(protocol.finish(loss, total / mass)[0])
    return values


def _columns(call: Call) -> tuple[np.ndarray, np.ndarray]:
    """The checked truth and prediction, group by group, with a column for each output."""
    call.check()
    truth, pred, _ = read_pair(call.y_true, call.y_pred, None)
    n = len(truth)
    return call.groups.sort(truth).reshape(n, -1), call.groups.sort(pred).reshape(n, -1)


def _mean_errors(
    call: Call, error: str, parameter: float, truth: Any, pred: Any, reduction: str = "mean"
) -> Floats:
    """By group and output."""
    kernel, truth, pred = error_kernel(error, parameter, truth, pred)
    by_output = [
        losses_by_segment(kernel, *pair, call.weights, call.groups.offsets, reduction)[0]
        for pair in zip(truth.T, pred.T, strict=True)
    ]
    return np.stack(by_output, 1)


def _combined(call: Call, scores: Floats, fewest_rows: int = 1, variances: Any = None) -> Floats:
    multioutput, scores = call.options.get("multioutput"), np.asarray(scores, np.float64)
    if multioutput is not None and not isinstance(multioutput, str):
        shares = as_numbers(multioutput, "multioutput").astype(np.float64)
        scores = (scores * (shares / shares.sum())).sum(1)
    elif multioutput == "variance_weighted":
        shares = np.where(variances.any(1, keepdims=True), variances, 1)
        scores = (scores * (shares / shares.sum(1, keepdims=True))).sum(1)
    elif multioutput != "raw_values":
        scores = scores[:, 0] if scores.shape[1] == 1 else scores.mean(1)
    return call.where_weighed(scores, fewest_rows)


def _mean_error(error: str, call: Call, parameter: float = 0, root: bool = False) -> Floats | None:
    truth, pred = _columns(call)
    means = _mean_errors(call, error, parameter, truth, pred, "root" if root else "mean")
    if root and (tiny := (means < 1e-150).any(1)).any():  # Squares may have vanished.
        rows = tiny.repeat(call.groups.sizes)
        gaps = np.abs(np.subtract(pred[rows], truth[rows], dtype=np.float64))
        if ((gaps > 0) & (gaps < 1e-140)).any():
            return None
    return _combined(call, means)


def _pinball(call: Call) -> Floats | None:
    return _mean_error("pinball", call, call.options.get("alpha", 0.5))


def _deviance(call: Call) -> Floats | None:
    power = call.options.get("power", 0)
    return _mean_error("deviance" if power else "squared", call, power)


def _quantiles(call: Call, by_output: np.ndarray, level: float) -> Floats:
    offsets = call.groups.offsets
    return np.stack(
        [quantiles_by_segment(row, call.weights, level, offsets) for row in by_output], 1
    )


def _absolute_errors(call: Call) -> Floats:
    return kernels(_BY_COLUMN).absolute_errors(*exact_pair(*_columns(call)))[0]


def _median_error(call: Call) -> Floats:
    return _combined(call, _quantiles(call, _absolute_errors(call), 0.5))


def _max_error(call: Call) -> Floats:
    return np.maximum.reduceat(_absolute_errors(call)[0], call.groups.offsets[:-1])


def _summary(call: Call, truth: np.ndarray, pred: np.ndarray) -> Floats | None:
    if has_large_integers(truth, pred):
        return None
    summary = kernels(_BY_COLUMN).summarise_segments(truth, pred, call.weights, call.groups.offsets)
    return None if np.isinf(summary[0]).any() else summary


def _share_of_variance(row: int, fewest_rows: int, call: Call) -> Floats | None:
    if (summary := _summary(call, *_columns(call))) is None:
        return None
    scores = shares_explained(summary[row], summary[2], call.options.get("force_finite", True))
    return _combined(call, np.asarray(scores), fewest_rows, summary[2])


def _d2(call: Call, errors: Floats, baselines: Floats, varies: Any) -> Floats | None:
    """None if a mean has left float64's range. `varies` is False for a constant truth."""
    if (
        np.isinf(errors).any()
        or (varies & ((baselines < SMALLEST_SURE_MEAN) | np.isinf(baselines))).any()
    ):
        return None
    return _combined(call, np.asarray(shares_explained(errors, np.where(varies, baselines, 0))), 2)


def _d2_tweedie(call: Call) -> Floats | None:
    if not (power := call.options.get("power", 0)):
        return _share_of_variance(0, 2, call)
    truth, pred = _columns(call)
    if (summary := _summary(call, truth, truth)) is None:
        return None
    constants = np.fmax(summary[3], sys.float_info.min).repeat(call.groups.sizes, 0)
    errors, baselines = (_mean_errors(call, "deviance", power, truth, p) for p in (pred, constants))
    return _d2(call, errors, baselines, summary[2] != 0)


def _d2_pinball(call: Call) -> Floats | None:
    (truth, pred), alpha = _columns(call), call.options.get("alpha", 0.5)
    if has_large_integers(truth, truth):
        return None
    constants = np.nan_to_num(_quantiles(call, truth.T, alpha)).repeat(call.groups.sizes, 0)
    errors, baselines = (_mean_errors(call, "pinball", alpha, truth, p) for p in (pred, constants))
    return _d2(call, errors, baselines, baselines != 0)


SCORES: dict[Any, Callable[[Call], Any]] = {
    regression.mean_squared_error: partial(_mean_error, "squared"),
    regression.root_mean_squared_error: partial(_mean_error, "squared", root=True),
    regression.mean_absolute_error: partial(_mean_error, "absolute"),
    regression.mean_absolute_percentage_error: partial(_mean_error, "percentage"),
    regression.mean_squared_log_error: partial(_mean_error, "squared_log"),
    regression.root_mean_squared_log_error: partial(_mean_error, "squared_log", root=True),
    regression.mean_pinball_loss: _pinball,
    regression.mean_poisson_deviance: partial(_mean_error, "deviance", parameter=1),
    regression.mean_gamma_deviance: partial(_mean_error, "deviance", parameter=2),
    regression.mean_tweedie_deviance: _deviance,
    regression.median_absolute_error: _median_error,
    regression.max_error: _max_error,
    regression.r2_score: partial(_share_of_variance, 0, 2),
    regression.explained_variance_score: partial(_share_of_variance, 1, 1),
    regression.d2_tweedie_score: _d2_tweedie,
    regression.d2_pinball_score: _d2_pinball,
    regression.d2_absolute_error_score: _d2_pinball,
}
