"""Special functions in `decimal`, to about 40 digits.

Each is smooth far beyond that, so that a difference quotient of it is as good as its derivative.
"""

import math
from decimal import Decimal, getcontext
from fractions import Fraction
from functools import cache, lru_cache

PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899")


def exp(x: Decimal) -> Decimal:
    """`x.exp()`, remembered: a formula and its difference quotients ask for the same ones again."""
    return _exp(x, getcontext().prec)


@lru_cache(maxsize=4096)
def _exp(x: Decimal, digits: int) -> Decimal:
    return x.exp()


def log(x: Decimal) -> Decimal:
    """`x.ln()` several times faster: a float's logarithm, corrected by the series of atanh."""
    if not (x.is_finite() and 1e-300 < float(x) < 1e300):
        return x.ln()
    total = Decimal(math.log(x))
    near = exp(total)
    ratio = (x - near) / (x + near)  # Under 1e-13, so each term gives 26 digits.
    return total + 2 * sum(ratio**n / n for n in range(1, getcontext().prec // 13 + 3, 2))


@cache
def _bernoulli(n: int) -> Fraction:
    earlier = (math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return -sum(earlier, Fraction()) / (n + 1) if n else Fraction(1)


@lru_cache(maxsize=4096)
def log_gamma(x: Decimal) -> Decimal:
    """Stirling's series at x + 40, and the recurrence back."""
    z = x + 40
    total = (z - Decimal("0.5")) * log(z) - z + log(2 * PI) / 2
    for n in range(2, 32, 2):
        b = _bernoulli(n)
        total += b.numerator / (b.denominator * n * (n - 1) * z ** (n - 1))
    return total - log(math.prod((x + k for k in range(1, 40)), start=x))


def sigmoid(x: Decimal) -> Decimal:
    return 1 / (1 + exp(-x))


def normal_density(z: Decimal) -> Decimal:
    return exp(-z * z / 2) / (2 * PI).sqrt()


@lru_cache(maxsize=4096)
def normal_above(z: Decimal) -> Decimal:
    """By its Taylor series, or in the tail by Laplace's continued fraction."""
    if z < 0:
        return 1 - normal_above(-z)
    rest = z
    if z < 6:
        for n in range(401, 1, -2):
            rest = z + z * z / n * rest
        return Decimal("0.5") - normal_density(z) * rest
    for n in range(300, 0, -1):
        rest = z + n / rest
    return normal_density(z) / rest
