"""How far to go along a step.

Slopes decide wherever they can: near the minimum, values differ by less than their rounding.
"""

import math

import numpy as np

from fastloss._kernels.linear.algebra import dot
from fastloss._linear.matrix import Vector
from fastloss._linear.problem import Point, Problem

_MOST_TRIALS = 30
_ROUNDING = 1e-13


def _slope(problem: Problem, point: Point, step: Vector, side: int) -> float:
    """Along `step`, just after the point if `side` is 1, and just before it if -1."""
    slope = dot(point.gradient, step)
    if problem.l1 is not None:
        signs = np.where(point.x == 0, side * np.sign(step), np.sign(point.x))
        slope += dot(problem.l1 * signs, step)
    return slope


def search(
    problem: Problem, start: Point, step: Vector, flat: float, *, stop_at_zero: bool = False
) -> tuple[Point, float] | None:
    """A lower point where the slope is within `flat` of the first, and its multiple of `step`.

    With `stop_at_zero`, a coefficient with an L1 penalty does not change its sign on the way.
    """
    first = _slope(problem, start, step, 1)
    if not first < 0:
        return None
    noise = _ROUNDING * (abs(start.value) + problem.units.value)
    if not problem.spec.convex:  # Smoothing gets a curved loss's values only nearly right.
        noise += 0.02 * start.excess
    if problem.intercept:  # A large one cancels the columns' means, and the scores lose digits.
        size = abs(start.x[-1]) / problem.units.score[-1]
        noise += 0.01 * _ROUNDING * size * problem.units.value
    longest = 1.0 if problem.l1 is not None else 6.0 if problem.width is None else 1e6
    low, low_point, low_slope = 0.0, start, first
    high, high_value, high_slope = math.inf, math.inf, math.nan
    t = 1.0
    for _ in range(_MOST_TRIALS):
        x, heading = start.x + t * step, step
        if stop_at_zero:
            assert problem.l1 is not None
            crossed = (x * start.x < 0) & (problem.l1 > 0)
            x[crossed] = 0
            heading = np.where(crossed, 0, step)
        point = problem.at(x)
        slope = _slope(problem, point, heading, -1) if point.value < math.inf else math.nan
        lower = point.value <= low_point.value + noise
        if slope <= 0 and problem.spec.convex and not stop_at_zero:
            lower = True
        if lower and (abs(slope) <= -flat * first or (slope < 0 and t >= longest)):
            return point, t
        crosses = problem.l1 is not None and (stop_at_zero or (x * start.x * problem.l1 < 0).any())
        if lower and crosses and point.value < start.value + 0.2 * t * first:
            return point, t  # The penalty's slope jumps, so that of the sum need never be small.
        if lower and slope < 0:
            low, low_point, low_slope = t, point, slope
        else:
            high, high_value, high_slope = t, point.value, slope
        if high == math.inf:
            t = min(2.5 * t, longest)
            continue
        share = low_slope / (low_slope - high_slope) if high_slope > 0 else 0.5
        if (rise := high_value - low_point.value) > noise:  # The minimum of a parabola.
            share = min(share, 0.5 / (1 + rise / (-low_slope * (high - low) or 1e-300)))
        t = low + (high - low) * min(max(share, 0.1 if problem.width is None or low else 0.03), 0.9)
    return (low_point, low) if low else None
