"""The constant prediction of least loss, found numerically."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses.constants import halfway
from fastloss._losses.truth import Vector

_EPS, _FARTHEST = sys.float_info.epsilon, 1e300
_SCANNED_ROWS, _QUANTILES, _BASINS = 4096, 33, 3
_NEWTON_STEPS, _ROUNDS, _ZOOMS = 12, 200, 8
# A logarithm or a logit whose best value is infinite stays here while other columns are fitted.
_NEARLY_INFINITE = 40.0


class Problem:
    """The mean loss of a constant, on samples that all count."""

    def __init__(
        self,
        kernel_for: Callable[[list[Vector]], Kernel],
        y: Vector,
        w: Vector,
        arrays: list[Vector],
    ) -> None:
        self._kernel_for, self._kernel = kernel_for, kernel_for(arrays)
        self.y, self._w, self._arrays = y, w, arrays
        self.links = self._kernel.spec.links
        self._shape = (len(y), len(self.links)) if len(self.links) > 1 else (len(y),)
        self._weights = None if w.min() == w.max() else w

    def thinned(self) -> "Problem":
        """About as good a problem for a start, from rows drawn in proportion to their weights."""
        if len(self.y) <= _SCANNED_ROWS:
            return self
        below = np.cumsum(self._w)
        rows = np.searchsorted(below, (np.arange(_SCANNED_ROWS) + 0.5) / _SCANNED_ROWS * below[-1])
        arrays = [array[rows] for array in self._arrays]
        return Problem(self._kernel_for, self.y[rows], np.ones(len(rows)), arrays)

    def _spread(self, x: Vector) -> Vector:
        return np.broadcast_to(x, self._shape)

    def _total(self, terms: Vector) -> Vector:
        # One column at a time, which NumPy sums pairwise.
        return np.array([column.sum() for column in terms.reshape(len(terms), -1).T])

    def value(self, x: Vector) -> float:
        return float(
            self._kernel.evaluate(self.y, self._spread(x), self._weights, "mean", False, None)
        )

    def derivatives(self, x: Vector) -> tuple[Vector, Vector, Vector]:
        """The gradient, the Hessian's diagonal, and each sample's share of the gradient."""
        grad, hess = self._kernel.curvature(self.y, self._spread(x), self._weights, "mean")
        return self._total(grad), self._total(hess), grad.reshape(len(grad), -1)

    def hessian(self, x: Vector) -> Vector:
        at, product = self._spread(x), self._kernel.product
        units = map(self._spread, np.eye(len(x)))
        return np.array([self._total(product(self.y, at, v, self._weights, "mean")) for v in units])


def _with(x: Vector, column: int, value: float) -> Vector:
    moved = x.copy()
    moved[column] = value
    return moved


class _Line:
    """The loss along one column, in the direction in which it falls at `x`."""

    def __init__(self, problem: Problem, x: Vector, column: int, is_smooth: bool) -> None:
        self._problem, self._x, self._column = problem, x, column
        grad, hess, shares = problem.derivatives(x)
        self.way = -1.0 if grad[column] > 0 else 1.0
        self._targets = np.empty(0) if is_smooth or column else problem.y.ravel()
        self.first = self.way * grad[column], hess[column]
        # Where a whole interval is equally good, the slopes cancel only to rounding.
        self.slack = 0 if is_smooth else 8 * _EPS * abs(shares[:, column]).sum()

    def at(self, t: float) -> tuple[float, float]:
        """The slope and the curvature where the column is `way*t`."""
        grad, hess, _ = self._problem.derivatives(_with(self._x, self._column, self.way * t))
        return self.way * grad[self._column], hess[self._column]

    def _has_levelled(self, t: float, slope: float, curvature: float) -> bool:
        """Whether a logarithm or a logit no longer counts. Farther on, slow overflows begin."""
        change = abs(slope) + abs(curvature)
        if self._problem.links[self._column] == "identity" or not change < -1e-40 * self.first[0]:
            return False
        return change < 1e-40 * abs(self._problem.value(_with(self._x, self._column, self.way * t)))

    def rise(self, low: float, step: float, level: float) -> tuple[float, float]:
        """Two neighbours beyond `low`, between which the slope reaches `level` or becomes NaN."""
        high, growth = min(low + step, _FARTHEST), 2.0
        while (found := self.at(high))[0] < level:
            if high == _FARTHEST or self._has_levelled(high, *found):
                return high, math.inf
            step, growth = step * growth, growth * 1.5
            low, high = high, min(high + step, _FARTHEST)
        t, newton_steps = high, _NEWTON_STEPS
        kinks, tried_edges = self.way * self._targets, 0
        while low < halfway(low, high) < high:
            slope, curvature = found
            guess = t - slope / curvature if 0 < curvature < math.inf and newton_steps else math.nan
            if abs(guess - t) <= _EPS * abs(t) and slope:
                return guess, guess
            newton_steps -= newton_steps > 0
            if not low < guess < high:
                guess = halfway(low, high)
                # A kink is most often at a target, and there are far fewer of those than floats.
                if len(kinks := kinks[(low < kinks) & (kinks < high)]):
                    some = np.sort(kinks[:: len(kinks) // 64 + 1])
                    guess = float(some[len(some) // 2])
                elif len(self._targets) and tried_edges < 2:
                    guess = math.nextafter(*(low, high)[:: -1 if tried_edges else 1])
                    tried_edges += 1
            t = guess
            found = self.at(t)
            low, high = (t, high) if found[0] < level else (low, t)
            if found[0] == 0 and found[1] * abs(t) > -1e-6 * self.first[0] > 0:
                return t, t
        return low, high


def _along(problem: Problem, x: Vector, column: int, step: float, is_smooth: bool) -> float:
    """The nearest minimum of one column, downhill from `x`."""
    line = _Line(problem, x, column, is_smooth)
    (slope, curvature), start = line.first, line.way * x[column]
    if not slope < -line.slack:
        if is_smooth or math.isnan(slope):
            return float(x[column])
        return _middle(problem, line, step, x[column])
    if 0 < curvature < math.inf:
        step = min(step, -1.5 * slope / curvature)
    low, high = line.rise(start, max(step, 4 * _EPS * abs(start), 1e-300), -line.slack)
    if low == high:
        return line.way * low
    before, after = line.at(low), line.at(min(high, _FARTHEST))
    # The slope never turned: it faded to nothing, or an exponential left the range of floats.
    has_faded = -before[0] + abs(before[1] * (low - start)) < -1e-10 * slope and not after[0] > 0
    has_overflowed = (
        not math.isfinite(after[0]) and low > 300 and problem.links[column] != "identity"
    )
    if high == math.inf or has_overflowed or (has_faded and not line.at(high + abs(high))[0] > 0):
        return line.way * math.inf
    if not math.isfinite(after[0]):
        return line.way * low
    edge = line.way * (low if np.any(problem.y == line.way * low) else high)
    return edge if is_smooth else _middle(problem, line, step, edge)


def _never_rises(problem: Problem, x: Vector, column: int, found: float) -> bool:
    """Whether this far minimum of a logarithm or a logit is only rounding in a slope that fades."""
    if not _NEARLY_INFINITE / 2 < abs(found) < math.inf:
        return False
    here, beyond = (problem.value(_with(x, column, t)) for t in (found, 2 * found))
    return beyond <= here + 1e-12 * abs(here)


def _middle(problem: Problem, line: _Line, step: float, edge: float) -> float:
    """The middle of the flat stretch at `edge`, as for a median, if there is one."""
    ends = []
    for way in (line.way, -line.way):
        line.way, start = way, edge * way
        nudge = 16 * _EPS * abs(start) + 1e-300
        if not abs(line.at(start + nudge)[0]) <= line.slack:
            ends.append(edge)
            continue
        low, high = line.rise(start + nudge, step, math.nextafter(line.slack, 1))
        if high == math.inf:
            return float(edge)
        ends.append(way * (high if np.any(problem.y == way * high) else low))
    return float(ends[0] / 2 + ends[1] / 2 if ends[0] != ends[1] else edge)


def _centred(problem: Problem, x: Vector, step: float) -> Vector:
    """A smooth loss, too, may be flat at its minimum, as Huber's is between two far targets."""
    nudge = 1e-9 * (abs(x[0]) + step)
    if all(problem.derivatives(x + way * nudge)[1][0] for way in (-1, 1)):
        return x
    return np.array([_middle(problem, _Line(problem, x, 0, False), step, x[0])])


def _candidates(y: Vector, link: str) -> Vector:
    """Sorted starts for the first column. A score may be a logarithm though no link says so."""
    found = [np.array([-1, 0, 0.5, 1])]
    for column in y.reshape(len(y), -1).T:
        if len(finite := column[np.isfinite(column)]):
            levels = np.quantile(finite, np.linspace(0, 1, _QUANTILES), method="nearest")
            sizes = np.r_[levels[::4], finite.mean(), finite.std()]
            found += [np.log(sizes), *([levels, sizes] if link == "identity" else [])]
    every = np.unique(np.concatenate(found))
    return every[np.isfinite(every)]


def _basins(problem: Problem, x: Vector) -> list[tuple[float, float]]:
    """The first column's best local minima on a grid, each with the grid's spacing there."""
    grid = _candidates(problem.y, problem.links[0])
    values = np.array([problem.value(_with(x, 0, value)) for value in grid])
    values = np.r_[np.inf, np.where(np.isnan(values), np.inf, values), np.inf]
    lowest = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
    gaps = np.r_[np.inf, np.diff(grid), np.inf]
    best = sorted(lowest, key=lambda k: values[k + 1])[:_BASINS]
    return [(grid[k], min(gaps[k], gaps[k + 1])) for k in best] or [(x[0], 1.0)]


def _newton(problem: Problem, x: Vector, free: Any) -> Vector | None:
    """A step of all `free` columns that does not raise the loss, if there is one."""
    grad, hess = problem.derivatives(x)[0][free], problem.hessian(x)[np.ix_(free, free)]
    units = np.sqrt(abs(np.diag(hess)))
    if not (len(grad) and np.isfinite(hess).all() and np.isfinite(grad).all() and units.all()):
        return None
    sizes, axes = np.linalg.eigh(hess / np.outer(units, units))
    step = np.zeros(len(x))
    step[free] = -axes @ (axes.T @ (grad / units) / np.maximum(abs(sizes), 1e-12)) / units
    value = problem.value(x)
    for share in 0.25 ** np.arange(8):
        if problem.value(x + share * step) <= value + 8 * _EPS * abs(value):
            return x + share * step
    return None


def _descend(problem: Problem, x: Vector, steps: Vector, is_smooth: bool) -> tuple[Vector, Vector]:
    """A local minimum, and a finite point at or near it: by columns in turn, and by Newton."""
    best, value = x.copy(), math.inf
    for _ in range(_ROUNDS):
        before = x.copy()
        for column, link in enumerate(problem.links):
            if math.isfinite(best[column]):
                best[column] = _along(problem, x, column, steps[column], is_smooth)
                if link != "identity" and _never_rises(problem, x, column, best[column]):
                    best[column] *= math.inf
                far = _FARTHEST**0.1 if link == "identity" else _NEARLY_INFINITE
                x[column] = np.nan_to_num(best[column], posinf=far, neginf=-far)
        if len(x) == 1 or np.all(abs(x - before) <= 1e-13 * (abs(x) + steps)):
            break
        earlier, value = value, problem.value(x)
        if not earlier - value > 4 * _EPS * abs(value):
            break
        free = np.isfinite(best)
        for _ in range(_NEWTON_STEPS * is_smooth):
            if (moved := _newton(problem, x, free)) is None:
                break
            has_settled, x = np.all(abs(moved - x) <= 1e-9 * (abs(x) + steps)), moved
            if has_settled:
                break
    return best, x


def _by_values(problem: Problem, x: Vector) -> tuple[float, Vector]:
    """The least value near `x` along the first column, and its place, on ever finer grids."""
    grid = _candidates(problem.y, problem.links[0])
    for _ in range(_ZOOMS):
        below, above = grid[grid < x[0]], grid[grid > x[0]]
        ends = below[-1] if len(below) else x[0], above[0] if len(above) else x[0]
        grid = np.unique(np.r_[np.linspace(*ends, _QUANTILES), x[0]])
        values = [problem.value(_with(x, 0, value)) for value in grid]
        x = _with(x, 0, grid[np.nanargmin(values)])
    return problem.value(x), x


@np.errstate(all="ignore")
def best_constant(problem: Problem, is_smooth: bool, is_convex: bool) -> Vector:
    """One number for each column, or NaN if the loss is NaN whatever the prediction."""
    columns, scanned = len(problem.links), problem.thinned()
    x, steps = np.zeros(columns), np.ones(columns)
    if columns > 1:
        # A scale or a probability that has no link cannot start at 0.
        x += 0.5 * (not math.isfinite(scanned.value(x)))
        x[0], steps[0] = _basins(scanned, x)[0]
        best, near = _descend(scanned, x.copy(), steps, is_smooth)
        x = np.where(np.isfinite(best), near, x)
    found = []
    for start, step in _basins(scanned, x)[: 1 if is_convex else None]:
        if not math.isnan(problem.value(at := _with(x, 0, start))):
            best, near = _descend(problem, at.copy(), _with(steps, 0, step), is_smooth)
            if is_smooth and columns == 1 and math.isfinite(best[0]):
                best = _centred(problem, best, step)
            found.append((np.nan_to_num(problem.value(near), nan=np.inf), best))
            # A slope does not see a jump, such as a fixed penalty, so the descent may have climbed.
            if not is_smooth and (value := problem.value(at)) + 1e-9 * abs(value) < found[-1][0]:
                found.append(_by_values(problem, at))
    return min(found, key=lambda pair: pair[0])[1] + 0.0 if found else np.full(columns, np.nan)
