"""Fit the polynomials and rational functions of fastloss/_kernels/math, by Remez's exchange.

Running this rewrites complete/coefficients.pxd, with each fit's error. The series of exp.pxd
and log.pxd are laid out by hand, so their coefficients are printed.
tests/math/test_coefficients.py checks that the files hold these fits.
"""

import decimal
import functools
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial.polynomial import polyval

MATH = Path(__file__).parents[1] / "fastloss/_kernels/math"
GENERATED = MATH / "complete/coefficients.pxd"
EPS = {"f32": 2.0**-23, "f64": 2.0**-52}
DIGITS = 70  # The targets cancel by up to 40 digits at the ends of their intervals.
POINTS = 400

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """P / Q with Q(0) = 1 that minimises the largest |weight * (P / Q - target)| on an interval.

    The weight turns the fit's error into the relative error of the function that uses it.
    """

    name: str
    meaning: str
    target: Function
    weight: Function
    interval: tuple[float, float]
    f32: tuple[int, int]  # The degrees of P and Q.
    f64: tuple[int, int]
    fixed: tuple[int, ...] = ()  # P's first coefficients, where they must be exact.
    as_slope: bool = False  # Written as the slope between two points.


@dataclass(frozen=True)
class Solution:
    numerator: list[float]
    denominator: list[float]
    error: float  # In eps, before the coefficients are rounded.


def exp_series(r: mp.mpf) -> mp.mpf:
    return (mp.expm1(r) - r) / r**2


def exp_weight(r: mp.mpf) -> mp.mpf:
    return r**2 / mp.exp(r)


def atanh_series(w: mp.mpf) -> mp.mpf:
    return (2 * mp.atanh(mp.sqrt(w)) / mp.sqrt(w) - 2) / w


def atanh_weight(w: mp.mpf) -> mp.mpf:
    return w / (2 + w * atanh_series(w))


def mills_remainder(x: mp.mpf) -> mp.mpf:
    return mp.exp(-(x**2) / 2) / mp.ncdf(-x) - mp.sqrt(2 * mp.pi) * x


def gammaln_between_roots(x: mp.mpf) -> mp.mpf:
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def gammaln_remainder(u: mp.mpf) -> mp.mpf:
    return mp.loggamma(1 / u) + (1 / u - 0.5) * mp.log(u) + 1 / u - mp.log(2 * mp.pi) / 2


@functools.cache
def digamma_remainder(u: mp.mpf) -> mp.mpf:
    return mp.digamma(1 / u) + mp.log(u) + u / 2


@functools.cache
def trigamma_remainder(u: mp.mpf) -> mp.mpf:
    return mp.polygamma(1, 1 / u) - u - u**2 / 2


LN2 = 0.6931471805599453
ATANH_END = 0.029437251522859434  # s^2, where (1 + s) / (1 - s) = sqrt(2).
SLOPES = (0, 1.1)  # A fit's slope is worst at the ends, so this goes past the 1 that is used.

# fmt: off
BY_HAND = {
    "exp.pxd": [
        Fit("exp_series", "(exp(x) - 1 - x) / x^2",
            exp_series, exp_weight, (-LN2 / 2, LN2 / 2), (4, 0), (9, 0)),
        Fit("short_exp_series", "(exp(x) - 1 - x) / x^2",
            exp_series, exp_weight, (-LN2 / 32, LN2 / 32), (1, 0), (4, 0)),
    ],
    "log.pxd": [
        Fit("atanh_series", "(2 atanh(s) / s - 2) / x at x = s^2",
            atanh_series, atanh_weight, (0, ATANH_END), (2, 0), (6, 0)),
        Fit("long_atanh_series", "(2 atanh(s) / s - 2) / x at x = s^2",
            atanh_series, atanh_weight, (0, 1 / 9), (3, 0), (9, 0)),
    ],
}

FITS = [
    Fit("precise_atanh_series", "(2 atanh(s) / s - 2) / x at x = s^2",
        atanh_series, atanh_weight, (0, ATANH_END), (3, 0), (7, 0)),
    Fit("log1pmx_series", "(2 atanh(s) / s - 2) / x at x = s^2",
        atanh_series, lambda w: mp.sqrt(w) / 2, (0, 1 / 9), (4, 0), (9, 0)),
    Fit("arctan_series", "(arctan(s) / s - 1) / x at x = s^2",
        lambda w: (mp.atan(mp.sqrt(w)) / mp.sqrt(w) - 1) / w,
        lambda w: w, (0, 0.25), (4, 0), (11, 0)),
    Fit("sine_series", "(sin(pi s) / (pi s) - 1) / x at x = s^2",
        lambda w: (mp.sincpi(mp.sqrt(w)) - 1) / w,
        lambda w: w / mp.sincpi(mp.sqrt(w)), (0, 0.25), (3, 0), (7, 0)),
    Fit("erf_series", "erf(s) / s - 1 at x = s^2",
        lambda w: mp.erf(mp.sqrt(w)) / mp.sqrt(w) - 1,
        lambda w: mp.sqrt(w) / mp.erf(mp.sqrt(w)), (0, 1), (6, 0), (11, 0)),
    Fit("mills_remainder", "exp(-x^2 / 2) / ndtr(-x) - sqrt(2 pi) x",
        mills_remainder, lambda x: 1 / mills_remainder(x), (0, mp.inf), (5, 6), (10, 11),
        fixed=(2,)),
    Fit("gammaln_middle", "(R(x) - R(2)) / (x - 2) for R(x) = gammaln(x) / ((x - 1) (x - 2))",
        lambda x: (gammaln_between_roots(x) - (1 - mp.euler)) / (x - 2),
        lambda x: 2 / gammaln_between_roots(x), (0.5, 4), (4, 4), (8, 9)),
    Fit("stirling_series", "gammaln's remainder over u, at x = u^2",
        lambda w: gammaln_remainder(mp.sqrt(w)) / mp.sqrt(w),
        lambda w: 2.25 * w, (0, 1 / 16), (1, 0), (7, 0)),
    Fit("digamma_remainder", "digamma's remainder",
        digamma_remainder, lambda u: 2 / u, (0, 1), (4, 3), (9, 8), fixed=(0, 0)),
    Fit("trigamma_remainder", "trigamma's remainder",
        trigamma_remainder, lambda u: 2 / u**2, (0, 1), (5, 4), (10, 8), fixed=(0, 0, 0)),
    Fit("gammaln_remainder_slope", "gammaln's remainder",
        gammaln_remainder, lambda u: 1, SLOPES, (3, 3), (8, 8), fixed=(0,), as_slope=True),
    Fit("digamma_remainder_slope", "digamma's remainder",
        digamma_remainder, lambda u: 1 / u, SLOPES, (5, 4), (9, 8), fixed=(0, 0), as_slope=True),
    Fit("trigamma_remainder_slope", "trigamma's remainder",
        trigamma_remainder, lambda u: 1 / u**2, SLOPES, (6, 4), (10, 8), fixed=(0, 0, 0),
        as_slope=True),
]
# fmt: on

HEADER = """\
# Written by tools/fit_coefficients.py. Each error is what the fit adds to that of its user.
#
# The remainders are what Stirling's series leave, as functions of u = 1 / z:
#     gammaln(z)  = (z - 1/2) log(z) - z + log(2 pi) / 2 + remainder
#     digamma(z)  = log(z) - u / 2 + remainder
#     trigamma(z) = u + u^2 / 2 + remainder

from fastloss._kernels.math.complete.evaluation cimport horner, polynomial, quotient_slope, secant
from fastloss._kernels.simd cimport *
"""


@functools.cache
def tabulate(fit: Fit) -> np.ndarray:
    """x, the target and the weight at Chebyshev points. Decimal is far faster than mpmath."""
    low, high = fit.interval
    with mp.workdps(DIGITS):
        shares = [mp.sinpi(mp.mpf(i + 0.5) / (2 * POINTS)) ** 2 for i in range(POINTS)]
        points = [low + (4 * s / (1 - s) if high == mp.inf else (high - low) * s) for s in shares]
        rows = [(x, fit.target(x), fit.weight(x)) for x in points]
        return np.array([[Decimal(str(value)) for value in row] for row in rows]).T


def solve_linear(rows: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination, with the right-hand side as the last column."""
    for i in range(len(rows)):
        pivot = i + np.argmax(abs(rows[i:, i]))
        rows[[i, pivot]] = rows[[pivot, i]]
        row = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], row)
        rows[i] = row
    return rows[:, -1]


def level(fit: Fit, degrees: tuple[int, int], at: np.ndarray) -> tuple[list, list]:
    """The P and Q whose weighted error has one size and alternating signs at these points."""
    x, target, weight = tabulate(fit)[:, at]
    powers = np.array([[point**k for k in range(max(degrees) + 1)] for point in x])
    free = powers[:, len(fit.fixed) : degrees[0] + 1]
    below = -target[:, None] * powers[:, 1 : degrees[1] + 1]
    known = target - polyval(x, np.array([*fit.fixed, 0], object))
    signs = (-1) ** np.arange(len(at))
    q = [Decimal(1)]
    for _ in range(6 if degrees[1] else 1):  # The error multiplies Q, so take that from last time.
        swing = signs * polyval(x, q) / weight
        solution = solve_linear(np.column_stack([free, below, swing, known]))
        q = [Decimal(1), *solution[free.shape[1] : -1]]
    return [*map(Decimal, fit.fixed), *solution[: free.shape[1]]], q


def weighted_error(fit: Fit, numerator: list, denominator: list) -> np.ndarray:
    x, target, weight = tabulate(fit)
    with decimal.localcontext(prec=DIGITS):
        p, q = (polyval(x, [Decimal(c) for c in part]) for part in (numerator, denominator))
        return (weight * (p / q - target)).astype(float)


def alternating_peaks(error: np.ndarray, count: int) -> np.ndarray:
    runs = np.split(np.arange(POINTS), np.flatnonzero(np.diff(error > 0)) + 1)
    peaks = [run[np.argmax(abs(error[run]))] for run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(error[peaks[0]]) < abs(error[peaks[-1]]) else -1)
    return np.array(peaks)


def solve(fit: Fit, precision: str) -> Solution:
    degrees = getattr(fit, precision)
    count = sum(degrees) + 2 - len(fit.fixed)
    at = ((np.arange(count) + 0.6) * POINTS / count).astype(int)
    for _ in range(30):
        with decimal.localcontext(prec=DIGITS):
            p, q = level(fit, degrees, at)
        error = weighted_error(fit, p, q)
        at, before = alternating_peaks(error, count), at
        if np.array_equal(at, before):
            return Solution([*map(float, p)], [*map(float, q)], abs(error).max() / EPS[precision])
    raise RuntimeError(f"the exchange does not settle for {fit.name} in {precision}")


def call(function: str, points: str, coefficients: list[float], precision: str) -> str:
    rounded = np.array(coefficients, np.float32 if precision == "f32" else np.float64)
    arguments = textwrap.fill(", ".join([points, *map(str, rounded)]), 84)
    return f"{function}(\n{textwrap.indent(arguments, '    ')}\n)"


def statement(fit: Fit, precision: str, solution: Solution) -> str:
    parts = solution.numerator, solution.denominator
    if fit.as_slope:
        secants = ", ".join(call("secant", "u, v", part, precision) for part in parts)
        expression = f"quotient_slope(u, v, {secants})"
    elif len(solution.denominator) > 1:
        expression = " / ".join(call("horner", "x", part, precision) for part in parts)
    else:
        expression = call("polynomial", "x", solution.numerator, precision)
    return textwrap.indent(f"return {expression}", " " * 8)


def function(fit: Fit) -> str:
    single, double = solve(fit, "f32"), solve(fit, "f64")
    low, high = (float(end) for end in fit.interval)
    meaning = f"The slope from u to v of {fit.meaning}" if fit.as_slope else fit.meaning
    arguments = "Lanes u, Lanes v" if fit.as_slope else "Lanes x"
    return f'''
cdef inline Lanes {fit.name}({arguments}) noexcept nogil:
    """{meaning}, on [{low:.4g}, {high:.4g}]."""
    if Lanes is f32:  # {single.error:.2g} eps
{statement(fit, "f32", single)}
    else:  # {double.error:.2g} eps
{statement(fit, "f64", double)}
'''


def generated_text() -> str:
    return "\n".join([HEADER, *map(function, FITS)])


if __name__ == "__main__":
    GENERATED.write_text(generated_text())
    for file, fits in BY_HAND.items():
        for fit in fits:
            for precision in EPS:
                solution = solve(fit, precision)
                print(f"{file}, {fit.name}, {precision}: {solution.error:.2g} eps")
                print(f"    {solution.numerator}")
