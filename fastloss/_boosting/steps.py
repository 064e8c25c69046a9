"""How far a leaf steps in each round, judged for one column of scores on a sample of the rows.

The constants were fitted to held-out loss over clean, skewed, contaminated and mostly-zero targets.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastloss._core.spec import Spec
from fastloss._losses.base import Array

# Multiples of the golden ratio spread evenly over the rows and fall in step with no period.
_SAMPLE = np.sort(np.arange(1024) * (np.sqrt(5) - 1) / 2 % 1)


def sampled_rows(rows: int) -> list[Any]:
    """The rows to judge by, and then all of them."""
    return [(_SAMPLE * rows).astype(np.intp), slice(None)] if rows > len(_SAMPLE) else [slice(None)]


class Control(NamedTuple):
    # Of both derivatives. It makes the mean Hessian 1, as it is for the libraries' squared error.
    # Every Newton step stays as it is, and their limits and penalties count rows in any unit.
    scale: float = 1.0
    typical_step: float = 1.0
    ceiling: float = 1.0  # On the loss's own stand-in for the Hessian.
    # In place of that: a function of the gradient, the absolute residual and `out`.
    stand_in: Callable[[Array, Array, Array], None] | None = None
    damping: float = 1.0  # A factor for the Hessian alone, which shortens the step.

    def apply(self, target: Array, raw: Array, grad: Array, hess: Array) -> None:
        if self.stand_in is not None:
            distance = (raw - target).astype(hess.dtype, copy=False)
            self.stand_in(grad, np.abs(distance, out=distance), hess)
        elif self.ceiling < np.finfo(hess.dtype).max:
            np.minimum(hess, self.ceiling, out=hess)
        if self.damping != 1:
            hess *= self.damping


def control_for(spec: Spec, damping: float, weights: Array, *column: Array) -> Control:
    """From a column's target, score, unweighted gradient and Hessian, and `mirrored` gradient.

    That is taken as far on the target's other side, and is 0 for a smooth loss.

    `damping` is 1, except for a spread. Residuals in training shrink as the trees overfit, and a
    spread that followed them at full speed would collapse. So its steps are short, unless it is far
    off for all the rows together.
    """
    counts = (weights > 0) & (weights < np.inf) & np.isfinite(column[2])
    if not counts.all():
        weights, column = weights[counts], tuple(array[counts] for array in column)
    target, raw, grad, hess, mirrored = column
    if not grad.any():
        return Control()
    shares, control = weights / weights.sum(), Control(ceiling=math.inf)
    if damping != 1:
        common_step = min(abs(shares @ grad) / (shares @ hess), 1)
        control = control._replace(damping=float(damping - (damping - 1) * common_step**2))
    elif spec.predicts == "target" and (distance := abs(raw - target)).any():
        if len(spec.predictions) == 1:
            control = _for_a_target(grad, mirrored, distance, shares)
        elif not spec.smooth:
            floor = 0.6 * typical_size(abs(grad) * distance, shares)[0]
            control = Control(stand_in=partial(_for_a_location, floor))
    control.apply(target, raw, grad, hess)
    scale = 1 / float(shares @ hess)
    if not scale:  # Every row sits on a kink at its target, so any step would raise the loss.
        return Control(scale=0.0)
    return control._replace(scale=scale, typical_step=scale * float(shares @ abs(grad)))


def typical_size(sizes: Array, shares: Array, share: float = 0.5) -> tuple[float, float]:
    """The mean, in which outliers count as ten times the median, and the quantile at `share`.

    Neither that quantile nor the median counts sizes of 0.
    """
    order = np.argsort(sizes)
    below = np.cumsum((shares * (sizes > 0))[order])
    median, other = sizes[order[np.searchsorted(below, [below[-1] / 2, below[-1] * share])]]
    return float(shares @ np.minimum(sizes, 10 * median)), float(other)


def _for_a_target(grad: Array, mirrored: Array, distance: Array, shares: Array) -> Control:
    """Keeps the few rows that are already fitted from pinning every leaf that holds one.

    Where a loss is straight, its stand-in grows as 1/residual. So residuals count as at least a
    fraction of the typical one, which is smaller where a few rows pull much harder than the rest.
    """
    slopes, sloped = abs(grad), grad != 0
    under, over = _slopes_at_kink(grad[sloped], mirrored[sloped], distance[sloped])
    if not 0 < min(under, over) < 0.99 * max(under, over):
        steepest, mean_slope = slopes.max(), float(shares @ slopes) / float(shares @ sloped)
        floor = 0.6 * math.sqrt(mean_slope / steepest) * typical_size(distance, shares)[0]
        return Control(ceiling=steepest / floor)
    ratio = min(under, over) / max(under, over)
    evenness = math.sqrt(2 * ratio) / (1 + ratio)
    typical, near = typical_size(distance, shares, 0.25 * evenness)
    near = min(max(near, 0.01 * typical), 0.5 * evenness * typical)
    # Overshooting onto the gentle side costs little, so steps that way are longer.
    bold, wary = ratio**0.6, ratio**-0.15
    sides = (bold, wary) if under > over else (wary, bold)
    return Control(stand_in=partial(_for_a_kink, near, (under + over) / 2 * ratio**0.1, *sides))


def _slopes_at_kink(grad: Array, mirrored: Array, distance: Array) -> tuple[float, float]:
    """Below and above the target, from the rows that are closest to it. Both 0 if it is smooth."""
    if not mirrored.any():
        return 0.0, 0.0
    rows = np.argpartition(distance, min(32, len(distance) - 1))[:32]
    pairs = grad[rows], mirrored[rows]
    return -float(np.minimum(*pairs).mean()), float(np.maximum(*pairs).mean())


def _for_a_kink(
    near: float, kink: float, below: float, above: float, grad: Array, distance: Array, out: Array
) -> None:
    """`slope/distance`, with which a row steps to its target, times a factor for its side.

    A row that is near feels the kink too, as a step that crosses it meets the other side's slope.
    """
    inverse = np.reciprocal(np.maximum(distance, near, out=distance), out=distance)
    np.multiply(inverse, kink * near, out=out)
    np.maximum(out, grad * above, out=out)
    np.maximum(out, grad * -below, out=out)
    out *= inverse


def _for_a_location(floor: float, grad: Array, distance: Array, out: Array) -> None:
    """`slope/distance` again. Each row has its own scale, so the floor is on `slope*distance`."""
    slopes = np.abs(grad)
    distance *= slopes
    np.divide(slopes, np.maximum(distance, floor, out=distance), out=out)
    out *= slopes
