"""Densities, probabilities of counts, and the normal distribution's CRPS.

Each stand-in for boosting is the Fisher information, or a simpler bound close above it.
"""

import math
from typing import Any

import numpy as np

from fastloss._define.library import Declared
from fastloss._define.primitives import (
    betaln,
    digamma_difference,
    digamma_excess,
    digamma_minus_log,
    erf,
    expit,
    gammaln,
    gammaln_excess,
    log1pmx,
)

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
PROPORTIONS = [("numbers above 0 and below 1", lambda y: (y <= 0, y >= 1))]

_NEARLY_INFINITE = 70.0  # A logarithm at which a limit is reached, and float32 has room to spare.
_BEYOND_RANGE = (
    5000.0  # The square of its exponential is about the most that the widest type holds.
)


def _shape(like: Any, logarithm: Any, fixed: float | None) -> tuple[Any, Any]:
    """A shape parameter and its logarithm. Its best value may be infinite, which is a limit."""
    if fixed is not None:
        return np.full_like(like, fixed), math.log(fixed)
    logarithm = np.where(logarithm > _BEYOND_RANGE, _NEARLY_INFINITE, logarithm)
    return np.exp(logarithm), logarithm


def unless_subnormal(loss: Any, x: Any) -> Any:
    """For a loss that holds `-log(x)`, and so would show the digits that a subnormal `x` has lost.

    In any type, `4/x` overflows just there. The infinity has the sample redone in a wider one.
    """
    return loss + np.where(4 / x == math.inf, math.inf, 0)


def _above_log1p(x: Any, one_plus_x: Any) -> Any:
    """`x - log(1 + x)`. Near -1, `x` no longer has the digits of `1 + x`."""
    return np.where(x < -0.5, x - np.log(one_plus_x), -log1pmx(np.maximum(x, -0.75)))


def student_t(
    y: Any, location: Any, log_scale: Any, log_df: Any = None, *, df: float | None
) -> Declared:
    nu, _ = _shape(y, log_df, df)
    inverse = np.exp(-log_scale)
    z = (location - y) * inverse
    u = z**2 / nu
    weight = 1 / (1 + u)
    # The excess holds the gamma functions less their common growth, and so vanishes for a large df.
    constant = LOG_ROOT_TWO_PI - gammaln_excess(nu / 2, 0.5)
    share = u * weight
    by_df = nu * (_above_log1p(-share, weight) - digamma_excess(nu / 2, 0.5)) - share
    loss = (nu + 1) / 2 * np.log1p(u) + log_scale + constant
    return Declared(
        unless_subnormal(loss, nu) if df is None else loss,
        [(1 + 1 / nu) * (z * weight) * inverse, (1 - z**2) * weight, by_df / 2],
        [(nu + 1) / (nu + 3) * inverse**2, 2 * nu / (nu + 3), (2 / (nu + 2)) ** 2],
    )


def _digamma_gap(k: Any, y: Any) -> Any:
    """`k*(digamma(k + y) - digamma(k) - log1p(y/k))`. For a large k, by Stirling's series."""
    u, v = 1 / k, 1 / (k + y)
    series = y * v * (0.5 + (u + v) * (1 / 12 - (u * u + v * v) / 120))
    return np.where(k > 1000, series, k * (digamma_minus_log(k + y) - digamma_minus_log(k)))


def negative_binomial(
    y: Any, log_mean: Any, log_size: Any = None, *, size: float | None
) -> Declared:
    k, log_k = _shape(y, log_size, size)
    m, log_odds = np.exp(log_mean), log_mean - log_k
    if size is not None and abs(log_k) > 4:  # A count would multiply the rounding of log(size).
        log_odds = log_odds - math.log(size * math.exp(-log_k / 2) * math.exp(-log_k / 2))
    odds, inverse_odds = m / k, k / m
    # The gamma functions are taken about the larger of y and k, whose growth then cancels on paper.
    # So neither a huge size nor a huge count costs digits.
    is_zero = y == 0
    count = np.where(is_zero, 1, y)  # A 0 needs none of them, and could send them a slow way.
    low, high = np.minimum(count, k), np.maximum(count, k)
    log_high = np.log(high)
    powers = np.where(
        y < k,
        -y * np.minimum(log_mean, log_k),
        y * np.maximum(-log_odds, 0) - log_k + (log_high - k * log_high),
    )
    powers = np.where(is_zero, 0, gammaln(low + 1) - gammaln_excess(high, low) + powers)
    powers = powers + k * np.maximum(log_odds, 0)
    powers = powers + (y + k) * np.log1p(np.minimum(odds, inverse_odds))
    gap = np.where(is_zero, 0, _digamma_gap(k, count))
    p, q = 1 / (1 + inverse_odds), 1 / (1 + odds)
    return Declared(
        unless_subnormal(powers, k) if size is None else powers,
        [
            k * p - y * q,
            k * _above_log1p((y - m) / (k + m), (k + y) / (k + m)) - gap,
        ],
        [k * p, p * p],
    )


def zero_inflated_poisson(y: Any, log_rate: Any, logit: Any) -> Declared:
    rate = np.exp(log_rate)
    extra = logit + rate  # The logit that an observed 0 is an extra one.
    none = np.exp(-rate)
    some = -np.expm1(-rate)
    # Of 0, from the odds against it. Where those may overflow, from the likelier way to get it.
    least = np.minimum(-logit, rate)
    far, near = least - np.logaddexp(0, -abs(extra)), np.log1p(some / (np.exp(logit) + none))
    of_zero = np.where(least > 40, far, near)
    of_count = np.logaddexp(0, logit) + rate - y * log_rate + gammaln(y + 1)
    p, q = expit(logit), expit(-logit)
    return Declared(
        np.where(y == 0, of_zero, of_count),
        [
            np.where(y == 0, rate * expit(-extra), rate - y),
            np.where(y == 0, -expit(extra) * q * some, p),
        ],
        [q * rate, p * q],  # The information if it were known which zeros are extra.
    )


def beta(y: Any, logit_mean: Any, log_precision: Any) -> Declared:
    mean, rest, precision = expit(logit_mean), expit(-logit_mean), np.exp(log_precision)
    a, b = mean * precision, rest * precision
    log_y, log_rest = np.log(y), np.log1p(-y)
    by_log_a = -a * (digamma_difference(a, b) + log_y)
    by_log_b = -b * (digamma_difference(b, a) + log_rest)
    loss = betaln(a, b) - (a - 1) * log_y - (b - 1) * log_rest
    return Declared(
        unless_subnormal(loss, mean * rest * np.minimum(precision, 1)),
        [rest * by_log_a - mean * by_log_b, by_log_a + by_log_b],
        [rest**2 * (1 + a) + mean**2 * (1 + b), 1],  # x^2*trigamma(x) is below 1 + x.
    )


def normal_crps(y: Any, mean: Any, log_std: Any) -> Declared:
    r, std = mean - y, np.exp(log_std)
    x = np.where(std == 0, 40 * np.sign(r), r / std) * math.sqrt(0.5)
    by_mean = erf(x)
    by_log_std = std * (math.sqrt(2 / math.pi) * np.exp(-(x**2)) - 1 / math.sqrt(math.pi))
    expected_hessian = [1 / (math.sqrt(math.pi) * std), std / (2 * math.sqrt(math.pi))]
    return Declared(r * by_mean + by_log_std, [by_mean, by_log_std], expected_hessian)
