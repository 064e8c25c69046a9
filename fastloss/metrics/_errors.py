"""Mean errors, which run on the losses' driver."""

import functools
import math
from typing import Any

import numpy as np

from fastloss._core.inputs import exact_differences
from fastloss._core.runtime import kernels
from fastloss._core.spec import Spec
from fastloss._kernels.arrays.scalars import Extended
from fastloss._kernels.driver.kernel import Kernel
from fastloss.metrics._checks import Floats, check_everywhere
from fastloss.metrics._moments import ByOutput, Pair, check_pair, has_large_integers

_SERIES_TERMS = 14  # As in errors.pxd.
_OF_RESIDUAL = ("squared", "absolute", "pinball")
SMALLEST_SURE_MEAN = 1e-300  # The terms of less may have underflowed.
_SMALLEST_SURE_ROOT = math.sqrt(SMALLEST_SURE_MEAN)


def _deviance_parameters(power: float) -> dict[str, Any]:
    a, b = 2 - power, 1 - power
    stretch = max(1.0, abs(a))
    series, powers = [], 1.0  # (1 + a + ... + a^k) / stretch^k
    for k in range(_SERIES_TERMS):
        series.append(powers / math.factorial(k + 2))
        powers = powers * (a / stretch) + stretch ** -(k + 1)
    return {
        "power": power,
        "a": a,
        "b": b,
        "over_a": 1 / a if a else math.inf,
        "over_b": 1 / b if b else math.inf,
        "stretch": stretch,
        "series": series,
        "expm1_series": [1 / math.factorial(k + 1) for k in range(_SERIES_TERMS)],
    }


@functools.lru_cache(64)
def _kernel(error: str, parameter: float, precision: type[np.floating | Extended]) -> Kernel:
    parameters: dict[str, Any] = {}
    if error == "absolute":
        error, parameters = "sloped", {"under": 1.0, "over": 1.0}
    elif error == "pinball":
        error, parameters = "sloped", {"under": float(parameter), "over": 1 - float(parameter)}
    elif error == "deviance":
        parameters = _deviance_parameters(float(parameter))
    module = "metrics.regression.errors_kernels"
    return Kernel(Spec(), module, error, parameters, precision=precision)


def error_kernel(
    error: str, parameter: float, truth: np.ndarray, pred: np.ndarray
) -> tuple[Kernel, np.ndarray, np.ndarray]:
    """The kernel, and the arrays to give it so that large integers keep their difference."""
    if has_large_integers(truth, pred):
        if error in _OF_RESIDUAL:
            return _kernel(error, parameter, np.float64), *exact_differences(truth, pred)
        return _kernel(error, parameter, Extended), truth, pred
    return _kernel(error, parameter, np.float64), truth, pred


def _extended_mean(
    error: str, parameter: float, pair: Pair, kernel: Kernel, truth: np.ndarray, pred: np.ndarray
) -> Extended:
    total, weight, _ = kernel.totals(truth, pred, pair[2])
    if not (0 < abs(float(weight)) < math.inf and abs(float(total)) < math.inf):
        _explain(error, parameter, pair)
    return total / weight


def overall_mean(error: str, parameter: float, pair: Pair) -> float:
    """Over all the outputs."""
    arguments = error_kernel(error, parameter, pair[0], pair[1])
    return float(_extended_mean(error, parameter, pair, *arguments))


def mean_for_ratio(error: str, parameter: float, pair: Pair) -> Extended:
    """`overall_mean`, with all its digits however large or small it is."""
    kernel, truth, pred = error_kernel(error, parameter, pair[0], pair[1])
    mean = _extended_mean(error, parameter, pair, kernel, truth, pred)
    if abs(mean) >= SMALLEST_SURE_MEAN or (truth == pred).all():
        return mean
    return _extended_mean(error, parameter, pair, _kernel(error, parameter, Extended), truth, pred)


def means_by_output(error: str, parameter: float, pair: Pair, root: bool = False) -> ByOutput:
    """One row of predictions may serve all the samples."""
    if pair[0].ndim == 1 and pair[1].size == len(pair[0]):
        mean = overall_mean(error, parameter, pair)
        if not root:
            return [mean]
        if SMALLEST_SURE_MEAN < mean < math.inf:
            return [math.sqrt(mean)]
    kernel, truth, pred = error_kernel(error, parameter, pair[0], pair[1])
    means = kernels("metrics.regression.by_column").mean_errors(kernel, truth, pred, pair[2], root)
    is_list = isinstance(means, list)
    if is_list and not math.isfinite(sum(means)):
        _explain(error, parameter, pair)
    if root and (min(means) if is_list else means.min()) < _SMALLEST_SURE_ROOT:
        return _with_tiny_roots(np.array(means), error, (truth, pred, pair[2]))
    return means


def _with_tiny_roots(roots: Floats, error: str, pair: Pair) -> Floats:
    """Redoes with more range the outputs whose errors may have vanished when squared."""
    truth, pred, weights = pair[0].reshape(-1, len(roots)), pair[1].reshape(-1, len(roots)), pair[2]
    differs = truth != pred
    if weights is not None:
        differs &= (weights != 0)[:, None]
    if (redo := differs.any(0) & (roots < _SMALLEST_SURE_ROOT)).any():
        roots[redo] = kernels("metrics.regression.by_column").mean_errors(
            _kernel(error, 0, Extended), truth[:, redo], pred[:, redo], weights, True
        )
    return roots


def _explain(error: str, power: float, pair: Pair) -> None:
    """For a result that is out of range: raise, unless it merely overflowed or underflowed."""
    truth, pred, _ = pair
    check_pair(*pair)
    if error == "squared_log":
        for array, name in ((truth, "y_true"), (pred, "y_pred")):
            check_everywhere(array > -1, array, name, "a log error needs values above -1")
    elif error == "deviance":
        needs = f"a deviance of power {power} needs"
        check_everywhere(pred > 0, pred, "y_pred", f"{needs} it to be above 0")
        if power >= 2:
            check_everywhere(truth > 0, truth, "y_true", f"{needs} it to be above 0")
        elif power >= 1:
            check_everywhere(truth >= 0, truth, "y_true", f"{needs} it to be at least 0")
