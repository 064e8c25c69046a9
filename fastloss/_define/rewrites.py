"""From the operations that a body ran to a graph, in which naive forms have become stable ones."""

import math
from collections.abc import Callable

from fastloss._define.graph import Expr, call, choose, make, where


def _added_to_one(x: Expr) -> Expr | None:
    """The `u` for which `x` is `1 + u`."""
    terms = x.terms()
    return terms[0] if terms and terms[1].equals(1) else None


def _exponent_in_one_plus_exp(x: Expr) -> Expr | None:
    """The `u` for which `x` is a multiple of `1 + exp(u)`."""
    rest = _added_to_one(Expr(1.0, x.node))
    return rest.argument_of("exp") if rest else None


def add(a: Expr, b: Expr) -> Expr:
    for first, second in ((a, b), (b, a)):
        if second.is_constant and first.factor == -second.factor:  # A multiple of 1 - f(x).
            match first.node.op, first.node.args:
                case "exp", (x,):
                    return call("expm1", x) * first.factor
                case ("expit" | "ndtr") as op, (x,):
                    return call(op, -x) * second.factor
                case "erf", (x,):
                    return call("erfc", x) * second.factor
        if first.node.op == "logaddexp":
            for x, other in (first.node.args, first.node.args[::-1]):
                if (x * -first.factor).key == second.key:
                    return call("softplus", other - x) * first.factor
        top = first.argument_of("gammaln", -second.factor)
        bottom = second.argument_of("gammaln", second.factor)
        if top and bottom and (terms := top.terms()):
            for x, n in (terms, terms[::-1]):
                if x.key == bottom.key:
                    return call("gammaln_difference", x, n) * first.factor
    return a + b


def divide(a: Expr, b: Expr) -> Expr:
    if x := _exponent_in_one_plus_exp(b):
        numerator = a.argument_of("exp", a.factor)
        if numerator and numerator.key == x.key:
            return call("expit", x) * (a.factor / b.factor)
        return a * call("expit", -x) / b.factor
    return a / b


def exact_divide(a: Expr, b: Expr) -> Expr:
    """A product with the reciprocal could round to the other side of a comparison, or of a kink."""
    is_exact = not b.is_constant or a.is_constant or abs(math.frexp(b.factor)[0]) == 0.5
    return divide(a, b) if is_exact else make("quotient", a, b)


def logaddexp(a: Expr, b: Expr) -> Expr:
    if a.equals(0) or b.equals(0):
        return call("softplus", a + b)
    return call("logaddexp", a, b)


def log1p(x: Expr) -> Expr:
    if u := x.argument_of("exp"):
        return call("softplus", u)
    if u := x.argument_of("exp", -1):
        return call("log1mexp", u)
    if u := x.argument_of("expit", -1):
        return -call("softplus", u)
    if u := x.argument_of("ndtr", -1):
        return call("log_ndtr", -u)
    return call("log1p", x)


def log(x: Expr) -> Expr:
    if u := _added_to_one(x):
        return log1p(u)
    if u := x.argument_of("exp"):
        return u
    if u := x.argument_of("expm1"):
        return u + call("log1mexp", -u)
    if u := x.argument_of("expm1", -1):
        return call("log1mexp", u)
    if u := x.argument_of("expit"):
        return -call("softplus", -u)
    if u := x.argument_of("ndtr"):
        return call("log_ndtr", u)
    if u := x.argument_of("cosh"):
        return call("log_cosh", u)
    if terms := x.terms():
        a, b = terms[0].argument_of("exp"), terms[1].argument_of("exp")
        if a and b:
            return logaddexp(a, b)
    return call("log", x)


def power(x: Expr, y: Expr) -> Expr:
    if x.is_constant and not y.is_constant and 0 < x.factor < math.inf:
        return call("exp", y * math.log(x.factor))
    if not y.is_constant or x.is_constant:
        return call("power", x, y)
    if y.factor in (0, 1, 2):
        return (x.like(1), x, x * x)[int(y.factor)]
    if x.node.op == "product" and x.factor > 0 and x.node.args[0].key == x.node.args[1].key:
        # The root of a square has a kink, which the slope of `abs` handles.
        return power(abs(x.node.args[0]) * math.sqrt(x.factor), y * 2)
    return call("sqrt", x) if y.factor == 0.5 else call("power", x, y)


def times_or_zero(x: Expr, y: Expr) -> Expr:
    return x * y if x.is_constant else call("times_or_zero", x, y)


def _function(op: str) -> Callable[..., Expr]:
    return lambda *args: call(op, *args)


# What the library's own likelihoods may use besides: see primitives.py.
PRIMITIVES = (
    *("log1mexp", "log1pmx", "normal_hazard", "gammaln_difference", "gammaln_excess"),
    *("digamma_minus_log", "digamma_difference", "digamma_excess"),
)
_AS_THEY_ARE = (
    *("maximum", "minimum", "sign", "exp", "expm1", "tanh", "cosh", "sinh", "arctan", "expit"),
    *("gammaln", "betaln", "erf", "erfc", "ndtr", "log_ndtr", *PRIMITIVES),
)

# By the names of NumPy's and SciPy's functions. Stored losses hold these names, so none may go.
OPERATIONS: dict[str, Callable[..., Expr]] = {
    "add": add,
    "subtract": lambda a, b: add(a, -b),
    "multiply": lambda a, b: a * b,
    "divide": divide,
    "negative": lambda x: -x,
    "positive": lambda x: x,
    "reciprocal": lambda x: divide(x.like(1), x),
    "absolute": abs,
    "square": lambda x: x * x,
    "sqrt": lambda x: power(x, x.like(0.5)),
    "power": power,
    "log": log,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": log1p,
    "logaddexp": logaddexp,
    "log_expit": lambda x: -call("softplus", -x),
    "xlogy": lambda x, y: times_or_zero(x, log(y)),
    "xlog1py": lambda x, y: times_or_zero(x, log1p(y)),
    "where": where,
    "less": lambda a, b: choose("if_less", a, b, 1, 0),
    "less_equal": lambda a, b: choose("if_at_most", a, b, 1, 0),
    "greater": lambda a, b: choose("if_less", b, a, 1, 0),
    "greater_equal": lambda a, b: choose("if_at_most", b, a, 1, 0),
    "equal": lambda a, b: choose("if_equal", a, b, 1, 0),
    "not_equal": lambda a, b: choose("if_equal", a, b, 0, 1),
    "isnan": lambda x: choose("if_equal", x, x, 0, 1),
    "isinf": lambda x: choose("if_equal", abs(x), math.inf, 1, 0),
    "isfinite": lambda x: choose("if_less", abs(x), math.inf, 1, 0),
    "logical_not": lambda a: where(a, 0, 1),
    "logical_and": lambda a, b: where(a, where(b, 1, 0), 0),
    "logical_or": lambda a, b: where(a, 1, where(b, 1, 0)),
    "logical_xor": lambda a, b: where(a, where(b, 0, 1), where(b, 1, 0)),
    **{name: _function(name) for name in _AS_THEY_ARE},
}
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
