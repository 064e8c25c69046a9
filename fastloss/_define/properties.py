"""Whether a formula is smooth and convex.

A `where` or an `abs` need not be a kink: Huber's loss has both, and a continuous gradient. So each
switch is located by bisection at many random samples, and the two sides are compared.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._define import bounds
from fastloss._define.formula import Formula
from fastloss._define.graph import Expr, below, call
from fastloss._define.program import Table

_MOST_SWITCHES = 32  # Beyond that, nothing is claimed.
_SAMPLES, _HALVINGS = 192, 80
_NUDGE = 1e-9  # Relative: far above the rounding of a position, and far below any feature.


def _switches(formula: Formula) -> list[Expr]:
    """For each place where the formula changes, an expression that is 1 on one side of it."""
    found = {}
    for node in below([formula.loss]):
        if node.op in ("abs", "sign"):
            a, b = node.args[0], node.args[0].like(0)
        elif node.op in ("if_less", "if_at_most", "maximum", "minimum"):
            a, b = node.args[:2]
        else:
            continue
        if any(a.depends_on(pred) or b.depends_on(pred) for pred in formula.predictions):
            found[(a - b).node] = call("step", a, b)
    return list(found.values())


def _has_cone(formula: Formula) -> bool:
    """The root of a sum of squares has a kink that no line through random points meets."""
    roots = [node.args[0] for node in below([formula.loss]) if node.op in ("sqrt", "power")]
    sums = [x for x in roots if x.node.op == "sum" and any(map(x.depends_on, formula.predictions))]
    return any(low == 0 for low, _ in bounds.intervals(sums))


def _random_ends(formula: Formula, count: int) -> NDArray[np.float64]:
    """Pairs of inputs that differ in the predictions, at the scales of the formula's constants."""
    rng = np.random.default_rng(0)
    factors = [abs(arg.factor) for node in below([formula.loss]) for arg in node.args]
    sizes = np.array([*{1.0, *(factor for factor in factors if 1e-100 < factor < 1e100)}])
    sizes = np.sort(np.r_[sizes, 1 / sizes, *(abs(a).ravel()[:8] for a in formula.arrays.values())])
    scales = rng.choice(sizes, count) * 10 ** rng.uniform(-2, 3, count)
    truths, predictions, _ = formula.columns
    shape = (truths, count)
    kinds = [rng.integers(-1, 2, shape), rng.random(shape), scales * rng.normal(0.8, 1, shape)]
    y = np.choose(rng.integers(0, 3, shape), kinds)
    centres = y[0] * rng.integers(0, 2, (predictions, count))
    spreads = np.where(rng.random((2, predictions, count)) < 0.3, 1, scales)
    ends = centres + spreads * rng.standard_normal(spreads.shape)
    entries = np.broadcast_arrays(*formula.arrays.values())
    picks = rng.integers(0, entries[0].size if entries else 1, count)
    return np.array([[*y, *end, *(array.flat[picks] for array in entries)] for end in ends])


def _compare_sides(formula: Formula, switches: list[Expr]) -> tuple[bool, bool]:
    """Whether the gradient is continuous at every switch, and whether it never falls at one."""
    count, (truths, predictions, _) = _SAMPLES * len(switches), formula.columns
    own, samples = np.arange(count) // _SAMPLES, np.arange(count)
    sides, derivatives = Table(switches, formula.columns), [formula.loss, *formula.gradient]
    evaluate = Table(derivatives, formula.columns)

    def side(inputs: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(sides(inputs)[own, samples] == 1)

    left, right = _random_ends(formula, count)
    at_left = side(left)
    crosses, line = at_left != side(right), right - left
    for _ in range(_HALVINGS):
        middle = left + (right - left) / 2
        stays = side(middle) == at_left
        left, right = np.where(stays, middle, left), np.where(stays, right, middle)

    length = abs(line).max(0)
    nudge = line / length * _NUDGE * (abs(left[: truths + predictions]).max(0) + length * 1e-3)
    found = np.array([evaluate(at) for at in (left - nudge, left, right, right + nudge)])
    crosses &= np.isfinite(found).all((0, 1))
    if len(set(own[crosses])) < len(switches):
        return False, False
    values, grads = found[:, 0, crosses], found[:, 1:, crosses]
    slopes = (grads * nudge[truths : truths + predictions, crosses]).sum(1)
    allowed = 4 * abs(slopes).max(0) + 1e-12 * (abs(values[0]) + abs(values[3]))
    is_joined = np.all(abs(values[2] - values[1]) <= allowed + abs(values[1] - values[0]))
    drift = abs(grads[1] - grads[0]) + abs(grads[3] - grads[2])
    is_level = abs(grads[2] - grads[1]) <= 1e-2 * drift + 1e-10 * abs(grads).max(0)
    rises = slopes[3] - slopes[0] >= -1e-6 * abs(slopes).max(0)
    return bool(is_joined and is_level.all()), bool(is_joined and rises.all())


@np.errstate(all="ignore")
def smooth_and_convex(formula: Formula) -> tuple[bool, bool]:
    switches = _switches(formula)
    if len(switches) > _MOST_SWITCHES:
        return False, False
    smooth, rises = _compare_sides(formula, switches) if switches else (True, True)
    columns = range(len(formula.predictions))
    is_diagonal = all(formula.hessian(j, k).equals(0) for j in columns for k in range(j))
    diagonal = bounds.intervals([formula.hessian(k, k) for k in columns])
    # A pole can separate two pieces that each curve upwards, as in 1/r^2.
    denominators = [
        node.args[node.op == "quotient"]
        for node in below([formula.loss])
        if node.op in ("quotient", "log") or (node.op == "power" and node.args[1].factor < 0)
    ]
    varying = [x for x in denominators if any(map(x.depends_on, formula.predictions))]
    has_pole = any(low <= 0 <= high for low, high in bounds.intervals(varying))
    convex = rises and is_diagonal and not has_pole and all(low >= 0 for low, _ in diagonal)
    return smooth and not _has_cone(formula), convex
