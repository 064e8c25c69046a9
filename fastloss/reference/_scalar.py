"""Functions of one float that return their limits where `math` would raise."""

import math


def exp(x: float) -> float:
    try:
        return math.exp(x)
    except OverflowError:
        return math.inf


def log(x: float) -> float:
    return -math.inf if x == 0 else math.log(x)


def log1p(x: float) -> float:
    return -math.inf if x == -1 else math.log1p(x)


def times(factor: float, x: float) -> float:
    """`factor * x`, where 0 times infinity is 0 and NaN stays NaN."""
    return 0.0 if factor == 0 and math.isinf(x) else factor * x


def over(mass: float, p: float) -> float:
    """`mass / p` for operands that are not negative, where 0 / 0 is 0."""
    return times(mass, math.inf) if p == 0 else mass / p


def times_exp(factor: float, x: float) -> float:
    """`factor * exp(x)`, also where `exp(x)` alone is out of range."""
    if abs(x) < 700:
        return factor * exp(x)
    quarter = exp(x / 4)
    for _ in range(4):
        factor = times(factor, quarter)
    return factor


def sign(x: float) -> float:
    return x if math.isnan(x) else float((x > 0) - (x < 0))


def softplus(x: float) -> float:
    """`log(1 + exp(x))`, which is `-log(sigmoid(-x))`."""
    return max(x, 0.0) + math.log1p(exp(-abs(x)))


def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x)) if x >= 0 else exp(x) / (1 + exp(x))
