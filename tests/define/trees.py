"""Random formulas, each of which NumPy, the tracer and mpmath can all run."""

import operator
from types import SimpleNamespace

import mpmath as mp
import numpy as np
from scipy import special

NUMPY = SimpleNamespace(
    **{name: getattr(special, name) for name in dir(special) if not name.startswith("_")}
    | {name: getattr(np, name) for name in np.__all__}
)
MPMATH = SimpleNamespace(
    **{name: getattr(mp, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh")},
    **{name: getattr(mp, name) for name in ("cosh", "sinh", "erf", "erfc", "sign", "power")},
    arctan=mp.atan,
    square=lambda x: x * x,
    where=lambda condition, a, b: a if condition else b,
    maximum=max,
    minimum=min,
    clip=lambda x, low, high: min(max(x, low), high),
    logaddexp=lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    expit=lambda x: 1 / (1 + mp.exp(-x)),
    log_expit=lambda x: -mp.log1p(mp.exp(-x)),
    xlogy=lambda x, y: x * mp.log(y),
    xlog1py=lambda x, y: x * mp.log1p(y),
    gammaln=mp.loggamma,
    betaln=lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b),
    ndtr=mp.ncdf,
    log_ndtr=lambda x: mp.log(mp.ncdf(x)),
)


def positive(x):
    return x * x + 0.25


def tame(x):
    return 3 * x / (1 + abs(x))


# Each takes a library and two operands, and stays inside its functions' domains.
STEPS = [
    *(lambda m, a, b, f=f: f(a, b) for f in (operator.add, operator.sub, operator.mul) * 2),
    lambda m, a, b: a / positive(b),
    lambda m, a, b: 0.7 * a - b / 3,
    lambda m, a, b: 2 - a,
    lambda m, a, b: abs(a) * m.sign(b),
    lambda m, a, b: m.square(a) - b**3,
    lambda m, a, b: positive(a) ** 1.3 + positive(b) ** -2.5,
    lambda m, a, b: m.power(positive(a), tame(b)),
    lambda m, a, b: 2 ** tame(a),
    lambda m, a, b: m.sqrt(positive(a)),
    lambda m, a, b: m.where(a > 0.1, b, -2 * a),
    lambda m, a, b: m.where((a <= 0.3) & (b > -0.2) | (a > 1), a * b, 1.5),
    lambda m, a, b: m.where(a > 0.01, m.log(a), b),
    lambda m, a, b: m.maximum(a, 0.9 * b),
    lambda m, a, b: m.minimum(a, 0.4),
    lambda m, a, b: m.clip(a, -0.5, 0.8),
    lambda m, a, b: m.exp(tame(a)),
    lambda m, a, b: m.expm1(tame(a)),
    lambda m, a, b: m.exp(tame(a)) - 1,
    lambda m, a, b: m.log(positive(a)),
    lambda m, a, b: m.log(1 + a * a),
    lambda m, a, b: m.log1p(positive(a)),
    lambda m, a, b: m.log(1 + m.exp(a)),
    lambda m, a, b: m.log(1 - m.exp(-positive(a))),
    lambda m, a, b: m.log(m.exp(positive(tame(a))) - 1),
    lambda m, a, b: m.log(m.exp(a) + m.exp(2 * b)),
    lambda m, a, b: m.log(1 - 1 / (1 + m.exp(-tame(a)))),
    lambda m, a, b: m.log(m.cosh(a)),
    lambda m, a, b: b / (2 + 2 * m.exp(a)),
    lambda m, a, b: m.logaddexp(a, b),
    lambda m, a, b: m.tanh(a),
    lambda m, a, b: m.cosh(tame(a)) - m.sinh(tame(b)),
    lambda m, a, b: m.arctan(a),
    lambda m, a, b: m.expit(a),
    lambda m, a, b: m.log_expit(a),
    lambda m, a, b: m.xlogy(a, positive(b)),
    lambda m, a, b: m.xlog1py(a, positive(b)),
    lambda m, a, b: m.gammaln(positive(a)),
    lambda m, a, b: m.gammaln(positive(a) + m.expit(b)) - m.gammaln(positive(a)),
    lambda m, a, b: m.betaln(positive(a), positive(b)),
    lambda m, a, b: m.erf(a) + 2 * m.erfc(b),
    lambda m, a, b: m.ndtr(a) * (1 - m.ndtr(b)),
    lambda m, a, b: m.log_ndtr(a),
]


def random_tree(seed, length=5):
    """`formula(m, y, first, second)`. Over consecutive seeds, every step comes last."""
    rng = np.random.default_rng(seed)
    steps = [*rng.integers(len(STEPS), size=length - 1), seed % len(STEPS)]
    others = [rng.integers(4 + k) for k in range(length)]

    def formula(m, y, first, second):
        values = [y, first, second, first - y + 0.5 * second]
        for step, other in zip(steps, others, strict=True):
            values.append(STEPS[step](m, values[-1], values[other]))
        return values[-1]

    return formula
