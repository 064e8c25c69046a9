"""What a body cannot do, and what to write instead."""

import dis
import math
from types import FrameType

MOST_OPERATIONS = 2000

_SUPPORTED = (
    "arithmetic, comparisons, & | ~, np.where, maximum, minimum, clip, abs, sign, square, sqrt, "
    "power, exp, expm1, log, log1p, logaddexp, tanh, cosh, arctan, and scipy.special.expit, "
    "log_expit, xlogy, xlog1py, gammaln, betaln, erf, erfc, ndtr and log_ndtr"
)
_REDUCTIONS = {
    *("sum", "mean", "average", "median", "std", "var", "prod", "dot", "matmul", "norm"),
    *("nansum", "nanmean", "cumsum", "quantile", "percentile", "any", "all", "einsum"),
    *("max", "min", "amax", "amin", "argmax", "argmin", "sort", "argsort", "diff", "inner"),
}
_SHAPES = {"shape", "size", "ndim", "len", "reshape", "ravel", "flatten", "squeeze", "T", "stack"}
_ON_LARGEST = "for the larger or smaller of two values write np.maximum(a, b) or np.minimum(a, b)"
_INSTEAD = {
    "arcsinh": "np.sign(x)*np.log(abs(x) + np.sqrt(x**2 + 1))",
    "arctanh": "(np.log1p(x) - np.log1p(-x))/2",
    "beta": "np.exp(scipy.special.betaln(a, b))",
    "cbrt": "np.sign(x)*abs(x)**(1/3)",
    "copysign": "abs(a)*np.sign(b)",
    "exp2": "2**x",
    "factorial": "np.exp(scipy.special.gammaln(x + 1))",
    "fmax": "np.maximum(a, b)",
    "fmin": "np.minimum(a, b)",
    "gamma": "np.exp(scipy.special.gammaln(x))",
    "heaviside": "np.where(x > 0, 1, 0)",
    "hypot": "np.sqrt(a**2 + b**2)",
    "loggamma": "scipy.special.gammaln(x)",
    "logit": "np.log(p) - np.log1p(-p)",
    "nan_to_num": "np.where(np.isnan(x), 0, x)",
    "piecewise": "np.where(condition, a, b), nested if need be",
    "rel_entr": "scipy.special.xlogy(a, a/b)",
    "select": "np.where(condition, a, b), nested if need be",
}
_FOR_MATH = {
    **{name: f"np.{name}" for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt")},
    **{name: f"np.{name}" for name in ("tanh", "cosh", "sinh", "isnan", "isinf", "isfinite")},
    **{"fabs": "np.abs", "pow": "np.power", "atan": "np.arctan"},
    **{"lgamma": "scipy.special.gammaln", "erf": "scipy.special.erf", "erfc": "scipy.special.erfc"},
}


def reduction(shown: str) -> TypeError:
    return TypeError(
        f"{shown} is a reduction, but the body gives the loss of one sample: return that, and "
        "fastloss takes the mean or the sum. Compute a statistic of the data beforehand, and pass "
        "it as a keyword-only parameter"
        + (f"; {_ON_LARGEST}" if shown.rstrip("()").endswith(("max", "min")) else "")
    )


def unknown(name: str, shown: str) -> TypeError:
    """For the function or attribute `name`, which the body spelled as `shown`."""
    if name in _REDUCTIONS:
        return reduction(shown)
    if name in _SHAPES:
        return TypeError(
            f"{shown} needs an array, but the body gives the loss of one sample, and fastloss "
            "takes the mean: leave it out. Each column is an argument of its own"
        )
    advice = _INSTEAD.get(name, f"it in terms of {_SUPPORTED}")
    return TypeError(f"fastloss.define cannot trace {shown}; write {advice}")


def branch() -> TypeError:
    return TypeError(
        "a Python `if` (or `and`, `or`, `not`, `max`, `min`, `a < x < b`) cannot depend on the "
        "truth or the prediction; write np.where(condition, a, b), with & | ~ between "
        f"conditions in parentheses, and {_ON_LARGEST}"
    )


def _math_function(frame: FrameType) -> str | None:
    """The function of `math` that the frame named last, before the call that it is in."""
    found, scope, previous = None, {**frame.f_globals, **frame.f_locals}, None
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset >= frame.f_lasti:
            break
        name = instruction.argval
        if not (isinstance(name, str) and instruction.opname.startswith("LOAD")):
            continue
        is_attribute = instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if is_attribute:
            previous = getattr(math, name, None) if previous is math else None
        else:
            previous = scope.get(name)
        if getattr(previous, "__self__", None) is math:
            found = getattr(previous, "__name__", None)
    return found


def to_number(frame: FrameType) -> TypeError:
    if name := _math_function(frame):
        advice = _FOR_MATH.get(name) or _INSTEAD.get(name, f"it in terms of {_SUPPORTED}")
        return TypeError(f"math.{name} takes one Python number, not an array; write {advice}")
    return TypeError(
        "float(), int() and the math module take one Python number, but the truth and the "
        "prediction stand for arrays; leave the conversion out, and write np.exp for math.exp"
    )


def to_array() -> TypeError:
    return TypeError(
        "np.asarray or np.array was called on the truth or the prediction, by the body or by a "
        "function that it calls. fastloss converts the data itself: leave the conversion out, and "
        f"write the formula in terms of {_SUPPORTED}"
    )


def indexing() -> TypeError:
    return TypeError(
        "the body gives the loss of one sample, so it cannot index or loop over an argument. For "
        "x[mask] write np.where(mask, a, b); for columns give the function an argument for each, "
        "and n_truths= if several are the truth's"
    )


def too_long() -> TypeError:
    return TypeError(
        f"the body has over {MOST_OPERATIONS:,} operations, the most that fastloss.define takes; "
        "write a loop's result in closed form, or give constants that vary by output as one array"
    )
