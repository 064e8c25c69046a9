"""Special functions in `decimal`, to about 40 digits.

Each is smooth far beyond that, so that a difference quotient of it is as good as its derivative.
"""

import math
from decimal import Decimal
from fractions import Fraction
from functools import cache

PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899")


@cache
def _bernoulli(n: int) -> Fraction:
    earlier = (math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return -sum(earlier, Fraction()) / (n + 1) if n else Fraction(1)


def log_gamma(x: Decimal) -> Decimal:
    """Stirling's series at x + 40, and the recurrence back."""
    z = x + 40
    total = (z - Decimal("0.5")) * z.ln() - z + (2 * PI).ln() / 2
    for n in range(2, 32, 2):
        b = _bernoulli(n)
        total += b.numerator / (b.denominator * n * (n - 1) * z ** (n - 1))
    return total - math.prod((x + k for k in range(1, 40)), start=x).ln()


def sigmoid(x: Decimal) -> Decimal:
    return 1 / (1 + (-x).exp())


def normal_density(z: Decimal) -> Decimal:
    return (-z * z / 2).exp() / (2 * PI).sqrt()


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
