"""The table of the losses of a predicted distribution, whose columns share one array.

A definition is the textbook formula for one sample, in mpmath. `terms` gives the sizes of what
cancels in the value and in each derivative, as docs/accuracy.md lists them.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import mpmath
import numpy as np
import pytest
from draws import ORDINARY, logits, mix, positive, probabilities, signed

import fastloss

mp = mpmath.mp.clone()
mp.prec = 600
STEP = mp.ldexp(1, -170)
REACHES = {"float32": (ORDINARY, 8, 20), "float64": (ORDINARY, 15, 60)}


def expit(x):
    return 1 / (1 + mp.exp(-x))


def student_t(y, location, log_scale, log_df=None, df=4.0):
    nu = mp.exp(log_df) if df is None else mp.mpf(df)
    constant = mp.loggamma(nu / 2) - mp.loggamma((nu + 1) / 2) + mp.log(nu * mp.pi) / 2
    z = (y - location) / mp.exp(log_scale)
    return constant + log_scale + (nu + 1) / 2 * mp.log1p(z**2 / nu)


def negative_binomial(y, log_mean, log_size=None, size=None):
    m, k = mp.exp(log_mean), mp.exp(log_size) if size is None else mp.mpf(size)
    ways = mp.loggamma(y + k) - mp.loggamma(k) - mp.loggamma(y + 1)
    return k * mp.log1p(m / k) + y * mp.log1p(k / m) - ways


def zero_inflated_poisson(y, log_rate, logit):
    log_poisson = y * log_rate - mp.exp(log_rate) - mp.loggamma(y + 1)
    return -mp.log((y == 0) * expit(logit) + expit(-logit) * mp.exp(log_poisson))


def beta(y, logit_mean, log_precision):
    a, b = (expit(x) * mp.exp(log_precision) for x in (logit_mean, -logit_mean))
    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    return log_beta - (a - 1) * mp.log(y) - (b - 1) * mp.log1p(-y)


def extreme_above(z):
    # Beyond float64's range only the exponent matters, and more digits would be very slow.
    return mp.exp(-mp.exp(z)) if z < 500 else mp.ldexp(1, -int(mp.exp(min(z, 10_000)) / mp.ln2))


NOISES = {  # The density, and the probabilities below and above.
    "normal": (mp.npdf, mp.ncdf, lambda z: mp.ncdf(-z)),
    "logistic": (lambda z: expit(z) * expit(-z), expit, lambda z: expit(-z)),
    "extreme": (
        lambda z: mp.exp(z - mp.exp(z)),
        lambda z: -mp.expm1(-mp.exp(min(z, 500))),
        extreme_above,
    ),
}


def aft(lower, upper, location, log_scale=None, distribution="normal", scale=None):
    density, below, above = NOISES[distribution]
    scale = mp.exp(log_scale) if scale is None else scale
    a, b = ((mp.log(time) - location) / scale for time in (lower, upper))
    if lower == upper:
        return -mp.log(density(a) / (scale * lower))
    if a < 0 < b:
        return -mp.log1p(-below(a) - above(b))
    return -mp.log(above(a) - above(b) if a >= 0 else below(b) - below(a))


def gaussian_crps(y, mean, log_std):
    z = (y - mean) / mp.exp(log_std)
    return mp.exp(log_std) * (z * (2 * mp.ncdf(z) - 1) + 2 * mp.npdf(z) - 1 / mp.sqrt(mp.pi))


def student_t_terms(y, location, log_scale, log_df=None, df=4.0):
    return 1 + abs(log_scale) + max(0, -(log_df if df is None else np.log(df))), 0, 0, 0


def negative_binomial_terms(y, log_mean, log_size=None, size=None):
    log_size = log_size if size is None else np.log(size)
    k = np.exp(log_size)
    largest = max(1, abs(log_mean), abs(log_size) * (y >= k), np.log(y or 1))
    rounded = abs(k * log_size) if size and log_mean > log_size else 0
    return (y > 0) * (1 + min(y, k)) * largest + rounded, 0, min(1, 1000 / k) * (y > 0)


def zero_inflated_poisson_terms(y, log_rate, logit):
    return y * max(1, abs(log_rate), np.log(y or 1)), 0, 0


def beta_terms(y, logit_mean, log_precision):
    mean, rest = float(expit(logit_mean)), float(expit(-logit_mean))
    of_a, of_b = np.exp(log_precision) * np.array([-mean * np.log(y), -rest * np.log1p(-y)])
    logarithms = 1 + abs(logit_mean) + abs(log_precision) - np.log(y) - np.log1p(-y)
    gammas = min(mean, rest) * np.exp(log_precision) * abs(log_precision)
    return of_a + of_b + gammas + logarithms, rest * (of_a + 1) + mean * (of_b + 1), of_a + of_b + 1


def aft_terms(lower, upper, location, log_scale=None, distribution="normal", scale=None):
    log_scale = log_scale if scale is None else np.log(scale)
    return (lower == upper) * (1 + abs(log_scale) + abs(np.log(lower or 1))), 0, 0


def located(rng, n, reach):
    log_scale, location = logits(rng, n, reach), mix(rng, signed(rng, n, ORDINARY), 0.0)
    z = mix(rng, rng.normal(0, 2, n), signed(rng, n, reach / 2))
    return [location + z * np.exp(log_scale)], [location, log_scale, logits(rng, n, reach)]


def counted(rng, n, reach):
    y = mix(rng, positive(rng, n, reach).round(), rng.poisson(1.5, n))
    y = mix(rng, y, y + rng.random(n), 0.9)
    log_mean = mix(rng, logits(rng, n, reach), np.log(y + 0.5) + rng.normal(0, 0.3, n))
    return [y], [log_mean, logits(rng, n, reach)]


def proportions(rng, n, reach):
    y = probabilities(rng, n, reach).clip(0, 1 - 1e-7)
    near = np.log(y / (1 - y)) + rng.normal(0, 0.1, n)
    return [y], [mix(rng, logits(rng, n, reach), near), logits(rng, n, reach)]


def times(rng, n, reach):
    """Observed, censored on either side, and in intervals from one rounding to many scales wide."""
    log_scale, log_time = rng.uniform(-1, 1, n) * np.log(reach), logits(rng, n, reach)
    z = mix(rng, rng.normal(0, 1.5, n), rng.uniform(-reach, reach, n))
    width = np.exp(log_scale + mix(rng, rng.uniform(-2, 2, n), rng.uniform(-reach, 0, n)))
    kind, time = rng.integers(0, 5, n), np.exp(log_time)
    upper = np.where(kind == 1, np.inf, time * np.exp(np.minimum(width, 30) * (kind > 2)))
    return [time * (kind != 2), upper], [log_time - z * np.exp(log_scale), log_scale]


@dataclass(frozen=True, eq=False)
class Forecast:
    name: str
    class_name: str
    definition: Callable
    terms: Callable
    inputs: Callable
    bound: float  # eps, as docs/accuracy.md states it
    bad_truth: tuple
    options: dict

    def __str__(self):
        return "-".join([self.name, *map(str, self.options.values())])

    def build(self):
        return getattr(fastloss, self.class_name)(**self.options)

    def call(self, *arrays, module=fastloss, **keywords):
        return getattr(module, self.name)(*arrays, **self.options, **keywords)

    def draw(self, n=23, dtype="float64", reach=ORDINARY, seed=0):
        rng = np.random.default_rng([zlib.crc32(str(self).encode()), n, reach, seed])
        return tuple(array.astype(dtype) for array in self.columns(*self.inputs(rng, n, reach)))

    def columns(self, truth, pred):
        columns = truth, pred[: len(self.build().spec.predictions)]
        return tuple(np.column_stack(c) if c[1:] else c[0] for c in columns)


def _exact_sample(row, y, pred):
    """The value and the gradient, as one vector, and that vector's slope in each prediction."""
    units = np.eye(len(pred), dtype=int).astype(object)
    # A location is in the unit of its scale.
    is_target = row.build().spec.predicts == "target"
    steps = [STEP * (mp.exp(pred[1]) if is_target and not k else 1) for k in range(len(pred))]

    @cache
    def at(*moves):
        moved = [mp.mpf(x) + move * step for x, move, step in zip(pred, moves, steps, strict=True)]
        return row.definition(*map(mp.mpf, y), *moved, **row.options)

    def second(j, k):
        u, v = units[j], units[k]
        return (at(*u + v) - at(*u - v) - at(*v - u) + at(*-u - v)) / (4 * steps[j] * steps[k])

    grad = [(at(*2 * u) - at(*-2 * u)) / (4 * h) for u, h in zip(units, steps, strict=True)]
    hess = [[second(j, k) for k in range(len(pred))] for j in range(len(pred))]
    return [at(*0 * units[0]), *grad], [grad, *hess]


def exact(row, y, pred):
    """For each sample: the value and the gradient, the sizes that measure them, and the Hessian."""
    y, pred = (array.astype(float).reshape(len(array), -1) for array in (y, pred))
    samples = list(zip(y.tolist(), pred.tolist(), strict=True))
    results, slopes = zip(*(_exact_sample(row, *sample) for sample in samples), strict=True)
    results, slopes = np.array(results, float), np.array(slopes, float)
    # What rounding an exponential or a logarithm does, as a move of that score in eps.
    spec = row.build().spec
    moves = np.ones_like(pred) * [link != "identity" for link in spec.links]
    if spec.survival != "no":
        moves[:, 0] += abs(np.log(np.where((y > 0) & (y < np.inf), y, 1))).max(1) + abs(pred[:, 0])
    terms = [row.terms(*a, *b, **row.options)[: results.shape[1]] for a, b in samples]
    return (
        results,
        abs(results) + np.einsum("njk,nk->nj", abs(slopes), moves) + terms,
        slopes[:, 1:],
    )


def errors(got, results, sizes, dtype, floor=1e-25):
    """In eps, for a value and gradient. No result is measured by less than `floor`."""
    got, limits = np.column_stack(got).astype(float), np.finfo(dtype)
    with np.errstate(all="ignore"):
        error = abs(got - results) / np.maximum(sizes, floor) / limits.eps
        overflows = np.isinf(got) & (results * np.sign(got) > float(limits.max))
    return np.where(overflows, 0, np.where(np.isnan(error), np.inf, error))


over_forecasts = partial(pytest.mark.parametrize, "row", ids=str)


def _rows(*facts, options=({},)):
    return [Forecast(*facts, each) for each in options]


INF = float("inf")
FORECASTS = [
    *_rows(
        *("student_t_nll", "StudentTNLL", student_t, student_t_terms, located, 4, ()),
        options=[{}, {"df": None}, {"df": 0.7}, {"df": 1e20}],
    ),
    *_rows(
        *("negative_binomial_nll", "NegativeBinomialNLL", negative_binomial),
        *(negative_binomial_terms, counted, 4, (-1.0,)),
        options=[{}, {"size": 2.5}, {"size": 1e16}],
    ),
    *_rows(
        *("zero_inflated_poisson_nll", "ZeroInflatedPoissonNLL", zero_inflated_poisson),
        *(zero_inflated_poisson_terms, counted, 8, (-1.0,)),
    ),
    *_rows("beta_nll", "BetaNLL", beta, beta_terms, proportions, 4, (0.0, 1.0, -0.5, 2.0)),
    *_rows(
        *("aft_nll", "AFTNLL", aft, aft_terms, times, 4),
        ((-1.0, 2.0), (INF, INF), (2.0, 1.0), (0.0, 0.0)),
        options=[
            *({"distribution": name} for name in NOISES),
            *({"distribution": name, "scale": 0.7} for name in NOISES),
        ],
    ),
    *_rows("gaussian_crps", "GaussianCRPS", gaussian_crps, lambda *_: (0, 0, 0), located, 4, ()),
]
