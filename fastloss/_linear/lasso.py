"""The minimum of a quadratic plus an L1 penalty."""

import numpy as np

from fastloss._kernels.linear import algebra
from fastloss._kernels.linear.algebra import dot
from fastloss._linear.matrix import Vector

_MOST_ROUNDS = 200
_SWEEPS = 8


class Lasso:
    """Coordinate descent finds the coefficients that are not 0, and Newton's method their values.

    The former alone would crawl on correlated features. `hessian` is positive definite.
    """

    def __init__(self, hessian: Vector, l1: Vector) -> None:
        self._hessian, self._l1 = hessian, l1
        self._support = np.empty(0, np.intp)
        self._factor = algebra.Cholesky(hessian, self._support)

    def minimum(self, start: Vector, gradient: Vector) -> Vector:
        """`gradient` is the quadratic's at `start`, and is overwritten."""
        x, l1 = start.copy(), self._l1
        for _ in range(_MOST_ROUNDS):
            algebra.descend_coordinates(self._hessian, l1, x, gradient, _SWEEPS)
            while not self._reaches_minimum_on_support(x, gradient):
                pass
            if not ((abs(gradient) > l1 * (1 + 1e-9)) & (x == 0) & (l1 > 0)).any():
                break
        return x

    def _reaches_minimum_on_support(self, x: Vector, gradient: Vector) -> bool:
        """Move towards it, in place. Otherwise at least one more coefficient has become 0."""
        l1 = self._l1
        support = np.flatnonzero((x != 0) | (l1 == 0))
        if not np.array_equal(support, self._support):
            self._support, self._factor = support, algebra.Cholesky(self._hessian, support)
        slope = gradient + l1 * np.sign(x)
        solution = -slope[support]
        self._factor.solve(solution)
        step = np.zeros(len(x))
        step[support] = solution

        crossing = np.flatnonzero(((x + step) * x < 0) & (l1 > 0))
        if len(crossing):
            reached = -x[crossing] / step[crossing]
            t, first = 1.0, reached.min()
            gain = first * (1 - first / 2) * dot(slope, step)
            while True:  # Going on, with each stopped at 0, may drop many at once.
                t = t if t > max(first, 0.01) else first
                trial, stopped = t * step, crossing[reached <= t]
                trial[stopped] = -x[stopped]
                change = algebra.times(self._hessian, trial)
                if t == first or dot(slope, trial) + dot(change, trial) / 2 < gain:
                    break
                t /= 2
            step = trial
        else:
            change = algebra.times(self._hessian, step)
        x += step
        gradient += change
        return not len(crossing)


def pseudo_gradient(x: Vector, gradient: Vector, l1: Vector) -> Vector:
    """The smallest subgradient of the penalised function."""
    return gradient + np.where(x == 0, -np.minimum(np.maximum(gradient, -l1), l1), l1 * np.sign(x))
