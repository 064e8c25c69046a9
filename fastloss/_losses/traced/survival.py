"""Accelerated failure time: the likelihood of a time that is observed, or lies in an interval.

No two values of a distribution function are subtracted, which would lose a narrow interval and
the tails. Each kind of row has its own formula, which the interpreter runs on those rows alone.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastloss._define.library import Declared
from fastloss._define.primitives import expit, log1mexp, log_ndtr, normal_hazard
from fastloss._losses.traced.densities import LOG_ROOT_TWO_PI, unless_subnormal

TIMES = [
    (
        "lower times that are finite and not negative",
        lambda lower, upper: (lower < 0, lower == math.inf),
    ),
    (
        "upper times above 0 and not below the lower ones (inf where censored on the right)",
        lambda lower, upper: (upper <= 0, upper < lower),
    ),
]
_NARROW, _NARROW_TERMS = 0.25, 7  # The series below is then exact to float64.


class Terms(NamedTuple):
    """Minus the log of the probability, or of a point's density, and its derivatives."""

    loss: Any
    by_shift: Any  # Of both ends.
    by_stretch: Any  # Of both ends, away from 0.


class Noise(NamedTuple):
    """A standard distribution. All times are in its units."""

    # The loss and its slope: at an observed time, and at the one bound of a censored time.
    observed: Callable[[Any], tuple[Any, Any]]
    above: Callable[[Any], tuple[Any, Any]]
    below: Callable[[Any], tuple[Any, Any]] | None  # None if it is `above`, mirrored.
    between: Callable[[Any, Any, Any], Terms]  # From both ends, and their distance in full.
    # The Fisher information of an observed time, for the location in scales and for the log scale.
    # A censored time has less, so steps err on the short side.
    information: tuple[float, float]


def _where(condition: Any, yes: Iterable[Any], no: Iterable[Any]) -> list[Any]:
    return [np.where(condition, a, b) for a, b in zip(yes, no, strict=True)]


def _bernoulli(x: Any) -> Any:
    """`x/expm1(x)`, for x > 0."""
    return x * np.exp(-x) / -np.expm1(-x)


def _logistic_observed(z: Any) -> tuple[Any, Any]:
    return np.logaddexp(0, z) + np.logaddexp(0, -z), expit(z) - expit(-z)


def _logistic_above(z: Any) -> tuple[Any, Any]:
    return np.logaddexp(0, z), expit(z)


def _logistic_between(a: Any, b: Any, width: Any) -> Terms:
    """The probability is `cdf(b)*(1 - cdf(a))*(1 - exp(-width))`."""
    by_a, by_b = expit(a), -expit(-b)
    loss = np.logaddexp(0, a) + np.logaddexp(0, -b) - log1mexp(-width)
    return Terms(loss, by_a + by_b, a * by_a + b * by_b - _bernoulli(width))


def _extreme_below(b: Any, share: Any = 1) -> tuple[Any, Any]:
    """Of the probability `1 - exp(-share*exp(b))`: the loss, and its slope in b."""
    # Below this range the loss is straight in b, and above it flat.
    within = np.exp(np.clip(b, -45, 60)) * share
    return np.maximum(-45 - b, 0) - log1mexp(-within), -_bernoulli(within)


def _extreme_observed(z: Any) -> tuple[Any, Any]:
    return np.exp(z) - z, np.exp(z) - 0.5 - 0.5  # Less 1 would be rewritten as another call, expm1.


def _extreme_above(z: Any) -> tuple[Any, Any]:
    return np.exp(z), np.exp(z)


def _extreme_between(a: Any, b: Any, width: Any) -> Terms:
    """The probability is that of lasting until a, times that of then ending by b."""
    before, (loss, by_b) = np.exp(a), _extreme_below(b, -np.expm1(-width))
    return Terms(before + loss, before + by_b, a * before + by_b * (b + _bernoulli(width)))


def _mean_density(centre: Any, radius: Any) -> Any:
    """Over a narrow interval, relative to the centre's: a series of even Hermite polynomials."""
    p, q = (centre * radius) ** 2, radius**2
    terms = [1, p - q]
    for n in range(2, 2 * _NARROW_TERMS, 2):
        terms.append((p - (2 * n + 1) * q) * terms[-1] - n * (n - 1) * q**2 * terms[-2])
    return sum(term / math.factorial(2 * k + 1) for k, term in reversed(list(enumerate(terms))))


def _normal_observed(z: Any) -> tuple[Any, Any]:
    return z**2 / 2 + LOG_ROOT_TWO_PI, z


def _normal_above(z: Any) -> tuple[Any, Any]:
    return -log_ndtr(-z), normal_hazard(z)


def _normal_between(a: Any, b: Any, width: Any) -> Terms:
    """Mirrored so that the centre is not negative. All is then relative to the `near` end."""
    is_mirrored = a + b < 0
    near, radius = np.where(is_mirrored, -b, a), width / 2
    centre = near + radius
    fall = centre * width  # Of the log density, from end to end.
    kept, lost = np.exp(-fall), -np.expm1(-fall)

    # Each way gives the loss, and the density at the near end over the probability.
    share = width * _mean_density(centre, radius)  # Of the density at the centre.
    peak, _ = _normal_observed(centre)
    narrow = peak - np.log(share), np.exp(radius * (near + radius / 2)) / share
    # A tail is the density over the hazard. `beyond` is the far end's part of the near end's tail.
    tail, hazard = _normal_above(near)
    beyond = kept * hazard / normal_hazard(near + width)
    wide = tail - np.log1p(-beyond), hazard / (1 - beyond)
    loss, relative_density = _where(radius * np.maximum(centre, 1) < _NARROW, narrow, wide)

    by_shift = relative_density * lost
    by_stretch = near * by_shift - relative_density * width * kept
    return Terms(loss, np.where(is_mirrored, -by_shift, by_shift), by_stretch)


_NOISES = {
    "normal": Noise(_normal_observed, _normal_above, None, _normal_between, (1, 2)),
    "logistic": Noise(
        _logistic_observed, _logistic_above, None, _logistic_between, (1 / 3, (math.pi**2 + 3) / 9)
    ),
    "extreme": Noise(
        *(_extreme_observed, _extreme_above, _extreme_below, _extreme_between),
        information=(1, math.pi**2 / 6 + (1 - np.euler_gamma) ** 2),
    ),
}


def aft(
    lower: Any,
    upper: Any,
    location: Any,
    log_scale: Any = None,
    *,
    distribution: str,
    scale: float | None,
) -> Declared:
    inverse = np.exp(-log_scale) if scale is None else 1 / scale
    log_scale = log_scale if scale is None else math.log(scale)
    noise, has_lower, is_point = _NOISES[distribution], lower != 0, lower == upper
    first, last = np.where(has_lower, lower, upper), np.where(upper == math.inf, lower, upper)
    log_first = np.log(first)

    # One time: observed, or censored on one side.
    per_time = inverse if noise.below else np.where(has_lower, inverse, -inverse)
    z = (log_first - location) * per_time
    censored = _where(has_lower, noise.above(z), noise.below(z)) if noise.below else noise.above(z)
    loss, slope = noise.observed(z)
    loss, slope = _where(is_point, (loss + (log_scale + log_first), slope), censored)
    of_one = loss, -slope * per_time, is_point - z * slope

    # Two times. Or none, which tells nothing, unless an input is NaN.
    a, b = (log_first - location) * inverse, (np.log(last) - location) * inverse
    width = np.log1p((last - first) / first) * inverse
    loss, by_shift, by_stretch = noise.between(a, b, width)
    loss = unless_subnormal(loss, np.minimum(width, inverse))
    of_none = np.where(lower + upper + abs(location) + inverse >= 0, 0, math.nan), 0, 0
    of_others = _where(first < last, (loss, -by_shift * inverse, -by_stretch), of_none)

    loss, *gradient = _where(first == last, of_one, of_others)
    for_location, for_scale = noise.information
    # No row asks for a step of more than three scales.
    for_location = np.maximum(abs(gradient[0]) / 3, for_location * inverse) * inverse
    return Declared(loss, gradient, [for_location, for_scale])
