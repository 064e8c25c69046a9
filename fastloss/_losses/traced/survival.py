"""Accelerated failure time: the likelihood of a time that is observed, or lies in an interval.

No two values of a distribution function are subtracted, which would lose a narrow interval and
the tails. The branches not taken are kept finite, so that censored rows cost no second pass.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastloss._define.library import Declared
from fastloss._define.primitives import expit, log1mexp, log_ndtr, normal_hazard
from fastloss._losses.traced.densities import LOG_ROOT_TWO_PI

TIMES = [
    (
        "lower times that are finite and not negative",
        lambda lower, upper: (lower < 0) | (lower == math.inf),
    ),
    (
        "upper times above 0 and not below the lower ones (inf where censored on the right)",
        lambda lower, upper: (upper <= 0) | (upper < lower),
    ),
]
_NARROW, _NARROW_TERMS = 0.25, 7  # The series below is then exact to float64.


class Interval(NamedTuple):
    """In units of the standard noise. An open end repeats the other."""

    a: Any
    b: Any
    width: Any  # `b - a` with all its digits, and 1 unless the interval is closed.
    has_lower: Any
    has_upper: Any
    is_closed: Any  # It has two ends, which differ.
    is_point: Any


class Terms(NamedTuple):
    """Minus the log of the probability, or of a point's density, and its derivatives."""

    loss: Any
    by_shift: Any  # Of both ends.
    by_stretch: Any  # Of both ends, away from 0.


def _bernoulli(x: Any) -> Any:
    """`x/expm1(x)`, for x > 0."""
    return x * np.exp(-x) / -np.expm1(-x)


def _logistic(bounds: Interval) -> Terms:
    """The probability is `cdf(b)*(1 - cdf(a))*(1 - exp(-width))`."""
    a, b, width, has_lower, has_upper, is_closed, _ = bounds
    by_a, by_b = np.where(has_lower, expit(a), 0), np.where(has_upper, -expit(-b), 0)
    loss = np.where(has_lower, np.logaddexp(0, a), 0) + np.where(has_upper, np.logaddexp(0, -b), 0)
    return Terms(
        loss - np.where(is_closed, log1mexp(-width), 0),
        by_a + by_b,
        a * by_a + b * by_b - np.where(is_closed, _bernoulli(width), 0),
    )


def _extreme(bounds: Interval) -> Terms:
    """The probability is `exp(-before)*(1 - exp(-within))`, of the two cumulative hazards."""
    a, b, width, has_lower, has_upper, is_closed, is_point = bounds
    before = np.where(has_lower, np.exp(a), 0)
    # Below this range the loss is straight in b, and above it flat.
    within = np.exp(np.clip(b, -45, 60)) * np.where(is_closed, -np.expm1(-width), 1)
    rest = np.where(is_point, -b, np.maximum(-45 - b, 0) - log1mexp(-within))
    pull = np.where(has_upper, np.where(is_point, 1, _bernoulli(within)), 0)
    return Terms(
        before + np.where(has_upper, rest, 0),
        before - pull,
        a * before - pull * (b + np.where(is_closed, _bernoulli(width), 0)),
    )


def _mean_density(centre: Any, radius: Any) -> Any:
    """Over a narrow interval, relative to the centre's: a series of even Hermite polynomials."""
    p, q = (centre * radius) ** 2, radius**2
    terms = [1, p - q]
    for n in range(2, 2 * _NARROW_TERMS, 2):
        terms.append((p - (2 * n + 1) * q) * terms[-1] - n * (n - 1) * q**2 * terms[-2])
    return sum(term / math.factorial(2 * k + 1) for k, term in reversed(list(enumerate(terms))))


def _normal(bounds: Interval) -> Terms:
    """Mirrored so that the centre is not negative. All is then relative to the `near` end."""
    a, b, width, has_lower, has_upper, is_closed, is_point = bounds
    is_mirrored = np.where(has_lower, np.where(has_upper, a + b, 0), -1) < 0
    near, radius = np.where(is_mirrored, -b, a), width / 2
    centre = near + radius
    fall = centre * width  # Of the log density, from end to end.
    kept = np.where(is_closed, np.exp(-fall), 0)
    lost = np.where(is_closed, -np.expm1(-fall), 1)

    # A tail is the density over the hazard. `share` is the interval's part of the near end's tail.
    is_narrow = is_closed & (radius * np.maximum(centre, 1) < _NARROW)
    hazard = normal_hazard(near)
    far_hazard = normal_hazard(np.where(is_closed, near + width, 0))
    radius = np.where(is_narrow, radius, 0)
    narrow_share = width * _mean_density(centre, radius)
    beyond = np.where(is_narrow, 0, kept * hazard / far_hazard)
    share = np.where(is_narrow, narrow_share, 1 - beyond)
    # A narrow interval's share is of the density at its centre instead.
    peak = np.where(is_point, near, centre) ** 2 / 2 + LOG_ROOT_TWO_PI
    loss = np.where(is_narrow, peak - np.log(narrow_share), -log_ndtr(-near) - np.log1p(-beyond))
    relative_density = np.where(is_narrow, np.exp(radius * (near + radius / 2)), hazard) / share

    by_shift = np.where(is_point, near, relative_density * lost)
    by_stretch = near * by_shift - relative_density * width * kept
    is_bounded = has_lower | has_upper
    return Terms(
        np.where(is_point, peak, np.where(is_bounded, loss, 0)),
        np.where(is_bounded, np.where(is_mirrored, -by_shift, by_shift), 0),
        np.where(is_bounded, by_stretch, 0),
    )


# With the Fisher information of an observed time, for the location in scales and for the log scale.
# A censored time has less, so steps err on the short side.
_NOISES: dict[str, tuple[Callable[[Interval], Terms], float, float]] = {
    "normal": (_normal, 1, 2),
    "logistic": (_logistic, 1 / 3, (math.pi**2 + 3) / 9),
    "extreme": (_extreme, 1, math.pi**2 / 6 + (1 - np.euler_gamma) ** 2),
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
    has_lower, has_upper, is_point = lower != 0, upper != math.inf, lower == upper
    first = np.where(has_lower, lower, np.where(has_upper, upper, 1))
    last = np.where(has_upper, upper, first)
    a, b = ((np.log(time) - location) * inverse for time in (first, last))
    is_closed = first < last
    width = np.where(is_closed, np.log1p((last - first) / first) * inverse, 1)

    noise, for_location, for_scale = _NOISES[distribution]
    loss, by_shift, by_stretch = noise(
        Interval(a, b, width, has_lower, has_upper, is_closed, is_point)
    )
    loss = np.where(is_point, loss + (log_scale + np.log(first)), loss)
    return Declared(
        np.where(first <= last, loss, math.nan),
        [-by_shift * inverse, np.where(is_point, 1 - by_stretch, -by_stretch)],
        # No row asks for a step of more than three scales.
        [np.maximum(abs(by_shift) / 3, for_location) * inverse**2, for_scale],
    )
