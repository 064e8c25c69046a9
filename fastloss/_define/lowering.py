"""Spells the compound functions in the interpreter's operations.

This comes after differentiation, so that the forms need only have the right values. They are chosen
for a function and its derivatives to share their one costly step.
"""

import math
from collections.abc import Callable

from fastloss._define.graph import Expr, Node, call, choose, rebuilt, unchanged

_MOST_MULTIPLIED = 16  # A larger power would lose too many digits.


def _lesser_odds(x: Expr) -> Expr:
    return call("exp", -abs(x))


def _softplus(x: Expr) -> Expr:
    return call("maximum", x, x.like(0)) + call("log1p_unit", _lesser_odds(x))


def _expit(x: Expr) -> Expr:
    odds = _lesser_odds(x)
    return choose("if_less", x, 0, odds, 1) * (1 / (odds + 1))


def _gap(a: Expr, b: Expr) -> Expr:
    """`a - b`, and 0 for equal infinities."""
    return choose("if_equal", a, b, 0, a - b)


def _log_cosh(x: Expr) -> Expr:
    """cosh(x) is both `(1 - t^2)^(-1/2)` and `exp(|x|)/(1 + |t|)`, for `t = tanh(x)`."""
    t, size = call("tanh", x), abs(x)
    logarithm = call("log1p", choose("if_less", size, 1, -t * t, abs(t)))
    return choose("if_less", size, 1, logarithm * -0.5, size - logarithm)


def _betaln(a: Expr, b: Expr) -> Expr:
    low, high = call("minimum", a, b), call("maximum", a, b)
    return call("gammaln", low) - call("gammaln_difference", high, low)


def _whole_power(x: Expr, exponent: int) -> Expr:
    result = x.like(1)
    for bit in f"{exponent:b}":
        result = result * result * (x if bit == "1" else 1)
    return result


def _power(x: Expr, y: Expr) -> Expr:
    if not y.is_constant or not abs(y.factor) <= _MOST_MULTIPLIED:
        return call("power", x, y)
    fraction, whole = math.modf(abs(y.factor))
    # A negative power starts from the reciprocal, as the positive power could overflow.
    result = _whole_power(x if y.factor > 0 else 1 / x, int(whole))
    if fraction:
        rest = call("sqrt", x) if fraction == 0.5 else call("power", x, x.like(fraction))
        result = result * rest if y.factor > 0 else result / rest
    return result


_FORMS: dict[str, Callable[..., Expr]] = {
    "softplus": _softplus,
    "expit": _expit,
    "gap": _gap,
    "logaddexp": lambda a, b: call("maximum", a, b) + call("log1p_unit", _lesser_odds(_gap(a, b))),
    "log_cosh": _log_cosh,
    "betaln": _betaln,
    "erf": lambda x: call("erf_with_bell", x, call("exp", -x * x)),
    "times_or_zero": lambda x, y: choose("if_equal", x, 0, 0, x * y),
    "power": _power,
}


def _lower(node: Node, args: list[Expr]) -> Expr:
    is_compound = node.op in _FORMS and (node.op != "power" or bool(node.inputs))
    return _FORMS[node.op](*args) if is_compound else unchanged(node, args)


def lowered(roots: list[Expr]) -> list[Expr]:
    return rebuilt(roots, _lower)
