"""Means over a few samples of many outputs.

The kernels go down one column at a time, which on short columns is mostly overhead. NumPy goes
along the rows. A result that is not finite comes back as None, and is left to the kernels.
"""

import numpy as np

from fastloss.metrics._checks import Floats

_MAX_SAMPLES = 32
_MIN_OUTPUTS = 256


def has_short_columns(truth: np.ndarray) -> bool:
    return truth.ndim == 2 and len(truth) <= _MAX_SAMPLES and truth.shape[1] >= _MIN_OUTPUTS


@np.errstate(all="ignore")
def mean_errors(
    squared: bool, truth: np.ndarray, pred: np.ndarray, weights: Floats | None
) -> Floats | None:
    """Each output's mean squared or absolute error."""
    residual = np.subtract(pred, truth, dtype=np.float64)
    factors = (residual, residual) if squared else (np.abs(residual, out=residual),)
    means = _mean(weights, *factors)
    return means if np.isfinite(means.sum()) else None


@np.errstate(all="ignore")
def errors_and_variances(
    of_residual: bool, truth: np.ndarray, pred: np.ndarray, weights: Floats | None
) -> tuple[Floats, Floats] | None:
    """Each output's mean squared error or variance `of_residual`, and its truth's variance."""
    work = np.subtract(pred, truth, dtype=np.float64)
    errors = _variance(weights, work) if of_residual else _mean(weights, work, work)
    work[:] = truth
    variances = _variance(weights, work)
    return (errors, variances) if np.isfinite(errors.sum() + variances.sum()) else None


def _mean(weights: Floats | None, *factors: Floats) -> Floats:
    subscripts = ",".join(["ij"] * len(factors))
    if weights is None:
        return np.einsum(f"{subscripts}->j", *factors) / len(factors[0])
    total = weights.sum()
    shares = weights / (total if np.isfinite(total) else np.nan)
    return np.einsum(f"{subscripts},i->j", *factors, shares)


def _variance(weights: Floats | None, values: Floats) -> Floats:
    """Overwrites the values. Taking off a sample first gives a constant exactly 0."""
    values -= values[0 if weights is None else np.abs(weights).argmax()].copy()
    values -= _mean(weights, values)
    return _mean(weights, values, values)
