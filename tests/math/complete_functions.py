"""Each function of math/complete: its exact value, its peer, and what its error is relative to."""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
from scipy import special
from ulps import spread


def anywhere(rng, dtype, count):
    return [spread(rng, dtype, count)]


def between(low, high):
    return lambda rng, dtype, count: [spread(rng, dtype, count, low, high)]


def off_poles(rng, dtype, count):
    x = spread(rng, dtype, count)
    return [np.where(x == np.rint(x), abs(x), x)]


def base_and_exponent(rng, dtype, count):
    """The results cover the floats, and a little more. A negative base has a whole exponent."""
    x = spread(rng, dtype, count)
    x[abs(x) == 1] = 3
    reach = rng.choice([0.01, 0.1, 1.1], count) * np.log(np.finfo(dtype).max)
    y = (rng.uniform(-1, 1, count) * reach / np.log(abs(x))).astype(dtype)
    return [x, np.where(x < 0, np.rint(y), y)]


def start_and_step(rng, dtype, count):
    info = np.finfo(dtype)
    x = spread(rng, dtype, count, 0, info.max / 100)
    n = spread(rng, dtype, count, info.tiny, info.max / 1000)
    return [x, np.where(rng.random(count) < 0.3, rng.integers(0, 12, count) / 2, n).astype(dtype)]


@dataclass(frozen=True)
class Function:
    exact: Callable
    peer: Callable  # For zeros, poles, infinities and NaN.
    draw: Callable = anywhere
    scale: Callable = lambda exact, *arguments: 0
    limits: tuple = ()  # Pairs of x and result, where the peer meets inf - inf.


def with_more_bits(function):
    """Enough for what cancels between arguments of very different sizes."""

    def precise(*arguments):
        with mp.extraprec(2 * sum(abs(mp.mag(a)) for a in arguments if a)):
            return function(*arguments)

    return precise


def upper_tail(x):
    """ndtr(-x). mpmath's own overflows for a huge x."""
    if abs(x) < 1e20:
        return mp.ncdf(-x)
    return mp.npdf(x) / x if x > 0 else mp.mpf(1)


def hazard(x):
    return x + 1 / x if x >= 1e20 else mp.npdf(x) / upper_tail(x)


# mpmath's own gamma functions are slow at a thousand bits. These are good to 40 digits.


def exact_trigamma(x):
    if x < 0:
        return (mp.pi / mp.sinpi(x)) ** 2 - exact_trigamma(1 - x)
    if x < 100:
        return mp.fsum((x + k) ** -2 for k in range(100)) + exact_trigamma(x + 100)
    return 1 / x + 0.5 / x**2 + mp.fsum(mp.bernoulli(k) / x ** (k + 1) for k in range(2, 24, 2))


def exact_digamma(x):
    if x < 0:
        return exact_digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)
    if x < 100:
        return exact_digamma(x + 100) - mp.fsum(1 / (x + k) for k in range(100))
    return mp.log(x) - 0.5 / x - mp.fsum(mp.bernoulli(k) / (k * x**k) for k in range(2, 24, 2))


def exact_gammaln(x):
    if x < 0:
        return mp.log(mp.pi / abs(mp.sinpi(x))) - exact_gammaln(1 - x)
    if x in (1, 2):
        return mp.mpf(0)
    if x < 100:
        return exact_gammaln(x + 100) - mp.log(mp.fprod(x + k for k in range(100)))
    series = mp.fsum(mp.bernoulli(k) / (k * (k - 1) * x ** (k - 1)) for k in range(2, 24, 2))
    return (x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2 + series


def trigamma(x):
    return special.polygamma(1, x)


def peer_hazard(x):
    return np.sqrt(2 / np.pi) / special.erfcx(x / np.sqrt(2))


def reflected_gammaln_scale(exact, x):
    return np.where(x < 0, 1 + abs(exact) + abs(special.gammaln(1 - x.astype(float))), 0)


def difference(exact, peer, leading=lambda x, n, log: 0, scale=lambda exact, x, n: 0):
    return Function(
        with_more_bits(lambda x, n: exact(x + n) - exact(x) - leading(x, n, mp.log)),
        lambda x, n: peer(x + n) - peer(x) - leading(x, n, np.log),
        start_and_step,
        scale,
    )


FUNCTIONS = {
    "exp": Function(mp.exp, np.exp),
    "expm1": Function(mp.expm1, np.expm1),
    "log": Function(mp.log, np.log, between(0, np.inf)),
    "log1p": Function(mp.log1p, np.log1p, between(-0.9999999, np.inf)),
    "log1pmx": Function(
        with_more_bits(lambda x: mp.log1p(x) - x),
        lambda x: np.log1p(x) - x,
        between(-0.9999999, np.inf),
    ),
    "log1mexp": Function(
        lambda x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x)),
        lambda x: np.log(-np.expm1(x)),
        between(-np.inf, 0),
    ),
    "power": Function(
        mp.power, np.power, base_and_exponent, lambda exact, x, y: abs(exact) * (1 + abs(y) / 120)
    ),
    "tanh": Function(mp.tanh, np.tanh),
    "cosh": Function(mp.cosh, np.cosh),
    "sinh": Function(mp.sinh, np.sinh),
    "arctan": Function(mp.atan, np.arctan),
    "erf": Function(mp.erf, special.erf),
    "erfc": Function(lambda x: 2 * upper_tail(mp.sqrt(2) * x), special.erfc),
    "ndtr": Function(lambda x: upper_tail(-x), special.ndtr),
    "log_ndtr": Function(
        lambda x: mp.log(upper_tail(-x)) if x < 0 else mp.log1p(-upper_tail(x)), special.log_ndtr
    ),
    "normal_hazard": Function(with_more_bits(hazard), peer_hazard),
    "normal_hazard_excess": Function(
        with_more_bits(lambda x: 1 / x if x > 1e10 else hazard(x) - x),
        lambda x: peer_hazard(x) - x,
        limits=((np.inf, 0),),
    ),
    "gammaln": Function(exact_gammaln, special.gammaln, off_poles, reflected_gammaln_scale),
    "digamma": Function(
        exact_digamma,
        special.digamma,
        off_poles,
        lambda exact, x: np.where(x < 0, 2 * (abs(exact) + 1 + np.log1p(-x)), 1),
    ),
    "trigamma": Function(exact_trigamma, trigamma, off_poles, lambda exact, x: (x < 0) * 2 * exact),
    "digamma_minus_log": Function(
        with_more_bits(lambda x: exact_digamma(x) - mp.log(x)),
        lambda x: special.digamma(x) - np.log(x),
        between(0, np.inf),
        limits=((0, -np.inf), (np.inf, 0)),
    ),
    "trigamma_minus_inverse": Function(
        with_more_bits(lambda x: exact_trigamma(x) - 1 / x),
        lambda x: np.where(x < 0, np.nan, trigamma(x) - 1 / x),
        between(0, np.inf),
        limits=((0, np.inf),),
    ),
    "gammaln_difference": difference(
        exact_gammaln, special.gammaln, scale=lambda exact, x, n: n + np.log1p(n / x)
    ),
    "digamma_difference": difference(exact_digamma, special.digamma),
    "trigamma_difference": difference(exact_trigamma, trigamma),
    "gammaln_excess": difference(
        exact_gammaln,
        special.gammaln,
        lambda x, n, log: n * log(x),
        lambda exact, x, n: (n < 2) * n * (1 / (x + 1) + (x < 1) * abs(np.log(x))),
    ),
    "digamma_excess": difference(
        exact_digamma,
        special.digamma,
        lambda x, n, log: n / x,
        lambda exact, x, n: (n < 2) * n / (x + 1) / (x + 1),
    ),
    "trigamma_excess": difference(
        exact_trigamma,
        trigamma,
        lambda x, n, log: -n / x / x,
        lambda exact, x, n: (n < 2) * n / (x + 1) / (x + 1) / (x + 1),
    ),
}
