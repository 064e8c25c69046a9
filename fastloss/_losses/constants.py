"""The constant prediction of least loss, from targets `y` with positive weights `w`."""

import itertools
import math
import sys
from collections.abc import Callable

import numpy as np

from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses.truth import Vector

_EPS, _LARGEST = sys.float_info.epsilon, sys.float_info.max
_NEWTON_STEPS = 20
_WIDEST_LOGIT = 1500.0  # the log of the ratio of any two positive floats is below this

# Infinite targets and classes that never occur are expected, and give infinite constants.
_quietly = np.errstate(all="ignore")


def halfway(low: float, high: float) -> float:
    """The float with as many floats on either side, so that 64 halvings close any bracket."""
    ranks = [int(np.float64(abs(x)).view(np.int64)) * (1 if x > 0 else -1) for x in (low, high)]
    middle = sum(ranks) // 2
    return math.copysign(np.int64(abs(middle)).view(np.float64), middle)


def _root(f: Callable[[float], tuple[float, float]], low: float, x: float, high: float) -> float:
    """Where `f`, which also returns its slope, rises through 0: Newton from `x`, else bisection."""
    for step in itertools.count():
        value, slope = f(x)
        if value == 0:
            break
        low, high = (x, high) if value < 0 else (low, x)
        guess = x - value / slope if slope > 0 and step < _NEWTON_STEPS else math.nan
        if abs(guess - x) <= _EPS * abs(x):
            return guess
        x = guess if low < guess < high else halfway(low, high)
        if not low < x < high:
            break
    return x


def _derivatives(kernel: Kernel, y: Vector, w: Vector) -> Callable[[float], tuple[float, float]]:
    def at(constant: float) -> tuple[float, float]:
        grad, hess = kernel.curvature(y, constant, w, "mean")
        return float(grad), float(hess)

    return at


@_quietly
def mean(y: Vector, w: Vector) -> float:
    result = np.sum(w * y) / w.sum()
    if not np.isfinite(result):
        result = np.sum(w / w.sum() * y)  # rounds more, but stays in range
    return float(result.clip(y.min(), y.max()))  # equal targets give themselves


@_quietly
def log_mean(y: Vector, w: Vector) -> float:
    return float(np.log(np.maximum(mean(y, w), 0)))


@_quietly
def mean_and_log_variance(y: Vector, w: Vector) -> tuple[float, float]:
    centre = mean(y, w)
    halves = y / 2 - centre / 2
    unit = abs(halves).max() or 1.0
    return centre, log_mean((halves / unit) ** 2, w) + 2 * (math.log(unit) + math.log(2))


def quantile(y: Vector, w: Vector, q: float) -> float:
    """The weighted quantile. Where a whole interval is equally good, its middle."""
    from fastloss._kernels.arrays.sorting import weighted_quantile

    return weighted_quantile(y, None if w.min() == w.max() else w, q)


def robust_centre(kernel: Kernel, y: Vector, w: Vector) -> float:
    """The minimum of a convex loss of the residual, which lies among the targets."""
    if math.isnan(median := quantile(y, w, 0.5)):
        return median
    derivatives = _derivatives(kernel, y, w)
    low, start, high = np.clip([y.min(), median, y.max()], -_LARGEST, _LARGEST).tolist()
    if high == _LARGEST and derivatives(high)[0] < 0:
        return math.inf
    if low == -_LARGEST and derivatives(low)[0] > 0:
        return -math.inf
    return _root(derivatives, low, start, high)


@_quietly
def log_odds(positive: Vector, negative: Vector, w: Vector) -> float:
    """The logit that balances the two terms of a binary cross-entropy; 0 if both are absent."""
    for_one, for_zero = np.sum(w * positive), np.sum(w * negative)
    return 0.0 if for_one == for_zero else float(np.log(for_one) - np.log(for_zero))


def focal_logit(kernel: Kernel, y: Vector, w: Vector, alpha: float | None) -> float:
    balanced = w if alpha is None else w * (alpha * y + (1 - alpha) * (1 - y))
    if math.isinf(start := log_odds(y, 1 - y, balanced)):
        return start
    return _root(_derivatives(kernel, y, w), -_WIDEST_LOGIT, start, _WIDEST_LOGIT)


def vote(y: Vector, w: Vector) -> float:
    """The mean of the labels, taken as +1 and -1."""
    for_one, against = w[y == 1].sum(), w[y != 1].sum()
    return float((for_one - against) / (for_one + against))


@_quietly
def log_shares(shares: Vector) -> Vector:
    return np.log(shares)


@_quietly
def clipped_probabilities(shares: Vector, eps: float) -> Vector:
    """The best distribution when a probability below `eps` costs no more than `eps` does.

    It pays to give the rarest classes nothing, so each number of classes to keep is tried.
    """
    if eps == 0:
        return shares
    order = np.argsort(-shares)[: np.count_nonzero(shares)]
    kept = np.cumsum(shares[order])
    # The loss, less that of keeping every class.
    dropped = shares[order] * (np.log(shares[order]) - math.log(eps))
    excess = kept * np.log(kept / kept[-1]) + np.r_[np.cumsum(dropped[::-1])[-2::-1], 0]
    best = shares.copy()
    best[order[np.argmin(excess) + 1 :]] = 0
    return best / best.sum()


def _focal_pull(logit: Vector, gamma: float) -> Vector:
    """`log(-d/dp)` of `-(1 - p)^gamma*log(p)` at `p = sigmoid(logit)`. It falls as `p` rises."""
    capped = np.minimum(logit, 40)
    surprise_times_odds = np.logaddexp(0, -capped) * np.exp(capped)
    surprise = np.logaddexp(0, -logit)
    return surprise - gamma * np.logaddexp(0, logit) + np.log1p(gamma * surprise_times_odds)


@_quietly
def focal_logits(shares: Vector, gamma: float) -> Vector:
    """The `log(p)` at which `shares*pull(p)` is one level for all classes and `p` sums to 1."""
    result, present = np.log(shares), shares > 0
    if gamma == 0 or present.sum() == 1:
        return result
    logs = result[present]
    top = np.argmax(logs)

    def logits_at(level: float) -> Vector:
        logits = np.zeros_like(logs)
        for step in _WIDEST_LOGIT / 2.0 ** np.arange(1, 65):
            logits += np.copysign(step, _focal_pull(logits, gamma) + logs - level)
        return logits

    def shortfall(level: float) -> float:
        # 1 - p of the top class against the sum of the others keeps its digits when p is near 1.
        logits = logits_at(level)
        others = np.logaddexp.reduce(-np.logaddexp(0, -np.delete(logits, top)))
        return float(-np.logaddexp(0, logits[top]) - others)

    def with_slope(level: float) -> tuple[float, float]:
        value = shortfall(level)
        return value, (shortfall(level + 1e-6) - value) / 1e-6

    level = _root(with_slope, -_WIDEST_LOGIT * (1 + gamma), 0.0, _WIDEST_LOGIT)
    result[present] = -np.logaddexp(0, -logits_at(level))
    return result
