"""The losses of a predicted distribution, expectiles and several quantiles, with their gradients.

fastloss gets a prediction's columns in one row-major array. The peers get an array for each, and
the textbook formula, which is shorter than one that keeps its digits in the tails.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, as_written, assert_same, near, speed_test
from benchmarks.losses.case import shape_name

QUANTILES = np.linspace(0.1, 0.9, 9)
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def expectile(m: Any, y: Any, pred: Any) -> Any:
    square = (pred - y) ** 2
    return m.where(pred > y, 0.2 * square, 0.8 * square)


def pinball(m: Any, y: Any, quantile: Any, pred: Any) -> Any:
    r = y[:, None] - pred
    return m.maximum(quantile * r, (quantile - 1) * r)


def student_t(m: Any, y: Any, location: Any, log_scale: Any) -> Any:
    return (
        2.5 * m.log1p(((y - location) * m.exp(-log_scale)) ** 2 / 4) + log_scale - math.log(3 / 8)
    )


def negative_binomial(m: Any, y: Any, log_mean: Any, log_size: Any) -> Any:
    k = m.exp(log_size)
    ways = m.gammaln(y + k) - m.gammaln(k) - m.gammaln(y + 1)
    return (y + k) * m.log(k + m.exp(log_mean)) - k * log_size - y * log_mean - ways


def zero_inflated_poisson(m: Any, y: Any, log_rate: Any, logit: Any) -> Any:
    rate, odds = m.exp(log_rate), m.exp(logit)
    of_count = rate - y * log_rate + m.gammaln(y + 1)
    return m.log1p(odds) + m.where(y == 0, -m.log(odds + m.exp(-rate)), of_count)


def beta(m: Any, y: Any, logit_mean: Any, log_precision: Any) -> Any:
    total = m.exp(log_precision)
    a = total * m.expit(logit_mean)
    b = total - a
    log_beta = m.gammaln(a) + m.gammaln(b) - m.gammaln(total)
    return log_beta - (a - 1) * m.log(y) - (b - 1) * m.log1p(-y)


def aft(noise: str, m: Any, lower: Any, upper: Any, location: Any, log_scale: Any) -> Any:
    is_open, is_point = upper == math.inf, lower == upper
    ends = m.where(lower > 0, lower, upper), m.where(is_open | is_point, 2 * lower, upper)
    a, b = ((m.log(end) - location) * m.exp(-log_scale) for end in ends)
    if noise == "normal":
        above, of_point = (lambda z: m.erfc(z * 0.5**0.5) / 2), a**2 / 2 + LOG_ROOT_TWO_PI
    elif noise == "logistic":
        above, of_point = (lambda z: m.expit(-z)), a + 2 * m.log1p(m.exp(-a))
    else:
        above, of_point = (lambda z: m.exp(-m.exp(z))), m.exp(a) - a
    probability = m.where(lower > 0, above(a), 1.0) - m.where(is_open, 0.0, above(b))
    return m.where(is_point, of_point + log_scale + m.log(ends[0]), -m.log(probability))


def gaussian_crps(m: Any, y: Any, mean: Any, log_std: Any) -> Any:
    std = m.exp(log_std)
    z = (y - mean) / std
    bell = (2 / math.pi) ** 0.5 * m.exp(-(z**2) / 2)
    return std * (z * m.erf(z * 0.5**0.5) + bell - math.pi**-0.5)


def times(rng: np.random.Generator, n: int) -> np.ndarray:
    """Half observed, and the rest censored on the right, on the left, or in an interval."""
    time, kind = np.exp(rng.uniform(-1, 0.5, n)), rng.integers(0, 6, n)
    return np.column_stack([time * (kind != 1), time * np.array([np.inf, 1, 2, 1, 1, 1])[kind]])


def normal(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_normal(n)


def counts(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.negative_binomial(2, 0.4, n)


class Row(NamedTuple):
    name: str
    formula: Callable
    truth: Callable
    options: dict
    columns: tuple[int, ...] = (2,)
    target: float = 5


ROWS = [
    Row("expectile", expectile, normal, {"expectile": 0.8}, (), 2),
    Row("pinball", pinball, normal, {"quantile": QUANTILES}, QUANTILES.shape, 2),
    Row("student_t_nll", student_t, normal, {}),
    Row("negative_binomial_nll", negative_binomial, counts, {}),
    Row("zero_inflated_poisson_nll", zero_inflated_poisson, counts, {}),
    Row("beta_nll", beta, lambda rng, n: rng.uniform(0.01, 0.99, n), {}),
    *(
        Row("aft_nll", partial(aft, noise), times, {"distribution": noise})
        for noise in ("normal", "logistic", "extreme")
    ),
    Row("gaussian_crps", gaussian_crps, normal, {}),
]


def draw(row: Row, size: int, dtype: str, rng: np.random.Generator) -> tuple:
    n = near(rng, size)
    return row.truth(rng, n).astype(dtype), rng.uniform(-0.5, 0.5, (n, *row.columns)).astype(dtype)


def apart(row: Row, y: np.ndarray, pred: np.ndarray) -> tuple[list, list]:
    """What a formula holds fixed, and what it is differentiated in."""
    if row.name == "pinball":
        return [y, QUANTILES.astype(y.dtype)], [pred]
    return [*y.reshape(len(y), -1).T.copy()], [*pred.reshape(len(y), -1).T.copy()]


def namespace(library: Any, special: Any) -> SimpleNamespace:
    return SimpleNamespace(
        **{name: getattr(library, name) for name in ("exp", "log", "log1p", "maximum", "where")},
        **{name: getattr(special, name) for name in ("erf", "erfc", "expit", "gammaln")},
    )


def with_jax(row: Row, y: np.ndarray, pred: np.ndarray) -> Call:
    jax = import_module("jax")
    m = namespace(jax.numpy, import_module("jax.scipy.special"))
    function = jax.jit(jax.value_and_grad(lambda x, fixed: row.formula(m, *fixed, *x).mean()))
    fixed, x = jax.device_put(apart(row, y, pred))
    return lambda: jax.block_until_ready(function(x, fixed))


def with_torch(row: Row, compiled: bool, y: np.ndarray, pred: np.ndarray) -> Call:
    torch = import_module("torch")
    m = namespace(torch, torch.special)
    fixed, x = ([*map(torch.from_numpy, arrays)] for arrays in apart(row, y, pred))
    x = [column.requires_grad_() for column in x]

    def mean(*arrays: Any) -> Any:
        return row.formula(m, *arrays).mean()

    if compiled:
        torch.compiler.reset()
    function = torch.compile(mean, dynamic=False) if compiled else mean

    def call() -> tuple:
        value = function(*fixed, *x)
        return value.detach(), torch.autograd.grad(value, x)

    return call


def with_scoringrules(y: np.ndarray, pred: np.ndarray) -> list[Call]:
    """It has no gradient, and is given the deviation itself."""
    crps = partial(
        import_module("scoringrules").crps_normal, y, pred[:, 0].copy(), np.exp(pred[:, 1])
    )
    return [lambda backend=backend: crps(backend=backend).mean() for backend in ("numpy", "numba")]


def ours(row: Row, y: np.ndarray, pred: np.ndarray) -> Call:
    return as_written(getattr(fastloss, row.name), y, pred, return_grad=True, **row.options)


def same(theirs: tuple, own: tuple) -> None:
    assert_same((theirs[0], np.stack(theirs[1], -1).reshape(own[1].shape)), own)


def cases() -> Iterator[Case]:
    for row, size, dtype in product(ROWS, (1000, 1_000_000), ("float32", "float64")):
        rows = size // (10 if row.name == "pinball" else 1)
        words = [row.options.get("distribution"), shape_name((rows, *row.columns), dtype)]
        name, data = " ".join([row.name, *filter(None, words)]), partial(draw, row, rows, dtype)
        peers = {"jax.jit": partial(with_jax, row), "PyTorch": partial(with_torch, row, False)}
        if size > 1000:  # A small call costs more through the compiler's guards.
            peers["torch.compile"] = partial(with_torch, row, True)
        quick = dtype == "float32" and row.name in ("negative_binomial_nll", "gaussian_crps")
        yield Case(
            "likelihoods", name, data, partial(ours, row), peers, {}, row.target, quick, check=same
        )
        if row.name == "gaussian_crps":
            value = partial(as_written, fastloss.gaussian_crps)
            rules = {"scoringrules": with_scoringrules}
            yield Case("likelihoods", f"{name}, value only", data, value, rules, target=row.target)


test_speed = speed_test(list(cases()))
