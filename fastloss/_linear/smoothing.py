"""A kinked loss averaged over `scores + t*width`, for t from -1 to 1.

This needs nothing from the loss but values and slopes. The tangents at the two ends cross at the
kink, and the share of the interval on each side of it weighs their slopes.

For a convex loss, that same mixture of tangents lies below the loss everywhere. So at the smoothed
minimum, the true one is at most `excess` away: the smoothed value less the mixture's.

The fused pass does this for an elementwise loss. What follows is for those of several scores.
"""

from typing import Any, NamedTuple

import numpy as np

from fastloss._linear.matrix import Vector
from fastloss._linear.terms import Terms, curvature_pairs

_MOST_SPLITS = 10


class Smoothed(NamedTuple):
    value: float
    excess: float
    slopes: Vector
    curvature: Vector  # As `Terms.curvature`.


def smoothed(terms: Terms, scores: Vector, width: Vector) -> Smoothed:
    """Of coupled outputs. A row with no kink in reach keeps its own value and derivatives."""
    first, second = curvature_pairs(terms.targets).T
    values, slopes = terms.first_order(scores)
    curvature, bending = terms.curvature(scores), terms.product(scores, width)

    def tangents(own: Terms, rows: Any, t: Vector) -> Vector:
        """A row of t, then the height at t = 0 and the slopes, less the smooth curvature's part."""
        heights, tilts = own.first_order(scores[rows] + t[:, None] * width)
        tilts -= t[:, None] * bending[rows]
        heights -= t * ((tilts + t[:, None] / 2 * bending[rows]) * width).sum(axis=1)
        return np.column_stack([t, heights, tilts])

    ones = np.ones(len(scores))
    left, right = tangents(terms, slice(None), -ones), tangents(terms, slice(None), ones)
    jumps = (right - left)[:, 2:] * width
    rows = np.flatnonzero(jumps.sum(axis=1) > abs(bending * width).sum(axis=1))
    left, right = left[rows], right[rows]
    values[rows], slopes[rows] = 0, 0
    value, excess = values.sum(), 0.0

    # Between two flat pieces there may be more, as where three classes tie.
    for splits in range(0 if not bending.any() else _MOST_SPLITS, _MOST_SPLITS + 1):
        rates = [(side[:, 2:] * width).sum(axis=1) for side in (left, right)]
        rise = np.where(rates[1] > rates[0], rates[1] - rates[0], np.inf)
        kink = ((left[:, 1] - right[:, 1]) / rise).clip(left[:, 0], right[:, 0])
        middle, hidden = left, np.zeros(len(rows), bool)
        if splits < _MOST_SPLITS and len(rows):
            middle = tangents(terms.take(rows), rows, kink)
            rate = (middle[:, 2:] * width).sum(axis=1)
            hidden = (rate - rates[0] > 1e-9 * rise) & (rates[1] - rate > 1e-9 * rise)
        for side, rate in zip((left, right), rates, strict=True):
            share = np.where(hidden, 0, abs(kink - side[:, 0]) / 2)
            np.add.at(slopes, rows, share[:, None] * side[:, 2:])
            above_tangent = (share * rate * (kink + side[:, 0]) / 2).sum()
            value += (share * side[:, 1]).sum() + above_tangent
            excess += above_tangent
        jump = (right - left)[:, 2:]
        factor = np.where(hidden, 0, 0.5 / rise)[:, None]
        np.add.at(curvature, rows, jump[:, first] * jump[:, second] * factor)
        if not hidden.any():
            break
        rows = np.tile(rows[hidden], 2)
        left = np.vstack([left[hidden], middle[hidden]])
        right = np.vstack([middle[hidden], right[hidden]])
    return Smoothed(float(value), abs(float(excess)), slopes, curvature)
