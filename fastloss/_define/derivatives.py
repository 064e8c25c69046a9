"""Exact derivatives, in forward mode.

Forward mode chooses between the derivatives of a `where`'s branches, so that the branch not taken
is never multiplied by 0. Reverse mode does multiply, and turns an infinity there into NaN.
"""

import math
from collections.abc import Callable

from fastloss._define.graph import CHOICES, Expr, Node, below, call, choose
from fastloss._define.rewrites import power, times_or_zero


def _bell(x: Expr, rate: float) -> Expr:
    return call("exp", x * x * -rate)


def _hazard(x: Expr) -> Expr:
    return call("normal_hazard", x)


# For f(x): its slope, from x and f itself.
_SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "abs": lambda x, f: call("sign", x),
    "exp": lambda x, f: f,
    "expm1": lambda x, f: call("exp", x),
    "log1pmx": lambda x, f: -x / (x + 1),
    "log1mexp": lambda x, f: call("exp", x) / call("expm1", x),
    "softplus": lambda x, f: call("expit", x),
    "expit": lambda x, f: f * call("expit", -x),
    "log_cosh": lambda x, f: call("tanh", x),
    "tanh": lambda x, f: call("expit", x * 2) * call("expit", x * -2) * 4,
    "cosh": lambda x, f: call("sinh", x),
    "sinh": lambda x, f: call("cosh", x),
    "erf": lambda x, f: _bell(x, 1) * (2 / math.sqrt(math.pi)),
    "erfc": lambda x, f: _bell(x, 1) * (-2 / math.sqrt(math.pi)),
    "ndtr": lambda x, f: _bell(x, 0.5) / math.sqrt(2 * math.pi),
    "log_ndtr": lambda x, f: _hazard(-x),
    "normal_hazard": lambda x, f: f * call("normal_hazard_excess", x),
    "normal_hazard_excess": lambda x, f: _hazard(x) * f - 1,
    "gammaln": lambda x, f: call("digamma", x),
    "digamma": lambda x, f: call("trigamma", x),
    "digamma_minus_log": lambda x, f: call("trigamma_minus_inverse", x),
}
# For f(x): the reciprocal of its slope. One quotient stays in range where a product might not.
_RUNS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "log": lambda x, f: x,
    "log1p": lambda x, f: x + 1,
    "sqrt": lambda x, f: f * 2,
    "arctan": lambda x, f: x * x + 1,
}
# For f(a, b): its two partial derivatives, from a, b and f.
_Partial = Callable[[Expr, Expr, Expr], Expr]
_PARTIALS: dict[str, tuple[_Partial, _Partial]] = {
    "product": (lambda a, b, f: b, lambda a, b, f: a),
    "gap": (lambda a, b, f: a.like(1), lambda a, b, f: a.like(-1)),
    "power": (
        lambda a, b, f: b * power(a, b - 1),
        lambda a, b, f: f * call("log", a),
    ),
    "logaddexp": (
        lambda a, b, f: call("expit", call("gap", a, b)),
        lambda a, b, f: call("expit", -call("gap", a, b)),
    ),
    "betaln": (
        lambda a, b, f: -call("digamma_difference", a, b),
        lambda a, b, f: -call("digamma_difference", b, a),
    ),
    "gammaln_difference": (
        lambda x, n, f: call("digamma_difference", x, n),
        lambda x, n, f: call("digamma", x + n),
    ),
    "digamma_difference": (
        lambda x, n, f: call("trigamma_difference", x, n),
        lambda x, n, f: call("trigamma", x + n),
    ),
    "gammaln_excess": (
        lambda x, n, f: call("digamma_excess", x, n),
        lambda x, n, f: call("digamma_minus_log", x + n) + call("log1p", n / x),
    ),
    "digamma_excess": (
        lambda x, n, f: call("trigamma_excess", x, n),
        lambda x, n, f: call("trigamma_minus_inverse", x + n) - n / x / (x + n),
    ),
}


def _of_extreme(high: Expr, low: Expr, first: Expr, second: Expr) -> Expr:
    """`first` where `high > low`, `second` where `high < low`, and their mean at a tie."""
    if not second.factor:
        return first * call("step", high, low)
    if not first.factor:
        return second * call("step", low, high)
    at_most = choose("if_less", high, low, second, (first + second) * 0.5)
    return choose("if_less", low, high, first, at_most)


def _chain(node: Node, slopes: list[Expr]) -> Expr:
    """The derivative of `node`, from those of its arguments."""
    op, args, f = node.op, node.args, Expr(1.0, node)
    if op == "sum":
        return slopes[0] + slopes[1]
    if op in CHOICES:
        return choose(op, args[0], args[1], slopes[2], slopes[3])
    if op in _SLOPES:
        return _SLOPES[op](args[0], f) * slopes[0]
    if op in _RUNS:
        return slopes[0] / _RUNS[op](args[0], f)
    if op in ("sign", "step"):
        return f.like(0)
    a, b = args
    if op == "quotient":
        return (slopes[0] - f * slopes[1]) / b
    if op == "maximum":
        return _of_extreme(a, b, *slopes)
    if op == "minimum":
        return _of_extreme(b, a, *slopes)
    if op == "times_or_zero":
        return slopes[0] * b + (times_or_zero(a, slopes[1]) if slopes[1].factor else 0)
    pairs = zip(_PARTIALS[op], slopes, strict=True)
    return sum((partial(a, b, f) * slope for partial, slope in pairs if slope.factor), f.like(0))


class Derivative:
    """Differentiates with respect to one input, and remembers what it has worked out."""

    def __init__(self, leaf: Expr) -> None:
        self._leaf, self._zero = leaf, leaf.like(0)
        self._known = {leaf.node: leaf.like(1)}

    def _of(self, x: Expr) -> Expr:
        slope = self._known.get(x.node, self._zero)
        return Expr(slope.factor * x.factor, slope.node) if slope.factor else slope

    def __call__(self, root: Expr) -> Expr:
        bit = self._leaf.node.inputs
        for node in below([root]):
            if node.inputs & bit and node not in self._known:
                slopes = [self._of(arg) for arg in node.args]
                is_flat = not any(slope.factor for slope in slopes)
                self._known[node] = self._zero if is_flat else _chain(node, slopes)
        return self._of(root)
