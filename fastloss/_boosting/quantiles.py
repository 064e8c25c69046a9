"""Recognises a quantile loss by its values, whatever it is called and however it is written.

The libraries' own quantile objectives set each leaf to the exact quantile of its residuals, which a
custom objective cannot do. So `train` and the estimators hand such a loss to those.
"""

from typing import Any, NamedTuple

import numpy as np

from fastloss._boosting.steps import typical_size
from fastloss._boosting.truth import Truth

_ROWS = 64
# Of the targets' range, to either side: no prediction gets farther from its target.
_DISTANCES = np.geomspace(1e-7, 4, 32)


class Slopes(NamedTuple):
    """What a unit costs by which the prediction is too low, and too high."""

    under: float
    over: float

    @property
    def quantile(self) -> float:
        return self.under / (self.under + self.over)

    @property
    def absolute(self) -> bool:
        return self.under == self.over == 1


def quantile_slopes(loss: Any, truth: Truth) -> Slopes | None:
    """The slopes, if the loss is straight on either side of the target, alike for all rows."""
    spec = loss.spec
    if spec.smooth or spec.predicts != "target" or spec.predicts_several or truth.y.ndim > 1:
        return None
    y = truth.y[np.isfinite(truth.y)].astype(np.float64)
    distances = _DISTANCES * (np.ptp(y) or abs(y[0]) or 1)
    some = np.repeat(y[:: -(-len(y) // _ROWS)], len(distances))
    # Some rows at every distance, and every row at the farthest.
    steps = np.r_[np.resize(distances, len(some)), np.full(len(y), distances[-1])]
    y = np.r_[some, y]
    least, slopes = loss(y, y, reduction="none"), []
    for side in -1, 1:
        values, grad = loss.value_and_grad(y, y + side * steps, reduction="none")
        slope = side * float(grad[-1])
        rises = (values - least)[len(some) :] / distances[-1]
        if not (slope > 0 and _all_near(side * grad, slope) and _all_near(rises, slope)):
            return None
        slopes.append(slope)
    return Slopes(*slopes)


def several_quantiles(loss: Any) -> list[float]:
    """Those of a vector, if each has a slope on both sides."""
    levels = list(loss.quantile) if loss.spec.shares_truth else []
    return levels if all(0 < level < 1 for level in levels) else []


def has_gross_outliers(y: Any, start: float) -> bool:
    """Whether a few targets lie so far out that they make up nearly all of the mean distance."""
    distance = abs(y[np.isfinite(y)] - np.float64(start))
    shares = np.full(len(distance), 1 / len(distance))
    return bool(distance.mean() > 20 * typical_size(distance, shares)[0])


def _all_near(values: Any, expected: float) -> bool:
    return bool(np.all(abs(values - expected) <= 1e-7 * expected))
