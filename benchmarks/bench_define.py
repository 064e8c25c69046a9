"""Defined losses against `jax.jit` of the same function, and against their compiled twins.

Each call gives the mean and its gradient. JAX has its inputs on its device already.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, near, speed_test


def asymmetric(m, y, p):
    return m.where(p > y, 3.0, 1.0) * (p - y) ** 2


def newsvendor(m, y, p):
    return 4 * m.maximum(y - p, 0) + m.maximum(p - y, 0)


def huber(m, y, p):
    size = abs(p - y)
    return m.where(size <= 1, 0.5 * size**2, size - 0.5)


def linex(m, y, p):
    return m.exp(0.5 * (p - y)) - 0.5 * (p - y) - 1


def tukey(m, y, p):
    return 1 - m.maximum(1 - ((p - y) / 4.685) ** 2, 0) ** 3


def barron(m, y, p):
    return (((p - y) ** 2 / 1.3 + 1) ** 0.35 - 1) * (1.3 / 0.7)


def focal(m, y, z):
    p = m.expit(z)
    return -(y * (1 - p) ** 2 * m.log_expit(z) + (1 - y) * p**2 * m.log_expit(-z))


def probit(m, y, z):
    return -m.log_ndtr((2 * y - 1) * z)


def student_t(m, y, location, log_scale):
    return log_scale + 2.5 * m.log1p(((y - location) * m.exp(-log_scale)) ** 2 / 4)


def negative_binomial(m, y, log_mean, log_size):
    size, log_total = m.exp(log_size), m.logaddexp(log_mean, log_size)
    choices = m.gammaln(y + size) - m.gammaln(size) - m.gammaln(y + 1)
    return size * (log_total - log_size) + y * (log_total - log_mean) - choices


AGAINST_JAX = [asymmetric, newsvendor, huber, linex, tukey, barron, focal, probit]
TWO_COLUMNS = [student_t, negative_binomial]
TWINS = {
    "MSE": lambda m, y, p: (p - y) ** 2,
    "Pinball": lambda m, y, p: m.maximum(0.5 * (y - p), 0.5 * (p - y)),
    "Huber": huber,
    "LogCosh": lambda m, y, p: m.log(m.cosh(p - y)),
    "PoissonNLL": lambda m, y, z: m.exp(z) - y * z,
    "SigmoidCrossEntropy": lambda m, y, z: m.logaddexp(0, z) - y * z,
}
SIZES = {"500": 500, "4k": 4000, "65k": 65_000, "1M": 1_000_000, "10M": 10_000_000}


def library(numpy: str, special: str) -> SimpleNamespace:
    return SimpleNamespace(**vars(import_module(special)) | vars(import_module(numpy)))


def draw(size: int, dtype: str, columns: int, rng: np.random.Generator) -> tuple:
    n = near(rng, size // columns)
    return rng.random(n, dtype), rng.standard_normal((n, columns) if columns > 1 else n, dtype)


def defined(formula: Callable, y: np.ndarray, pred: np.ndarray) -> Call:
    m = library("numpy", "scipy.special")
    if pred.ndim == 1:
        loss = fastloss.define(lambda y, p: formula(m, y, p))()
    else:
        loss = fastloss.define(lambda y, a, b: formula(m, y, a, b))()
    return partial(loss.value_and_grad, y, pred)


def jitted(formula: Callable, y: np.ndarray, pred: np.ndarray) -> Call:
    import jax

    m = library("jax.numpy", "jax.scipy.special")
    m.log_expit = jax.nn.log_sigmoid

    def mean(pred: Any, y: Any) -> Any:
        return formula(m, y, *(pred.T if pred.ndim > 1 else [pred])).mean()

    compiled, arguments = jax.jit(jax.value_and_grad(mean)), jax.device_put((pred, y))

    def call() -> Any:
        result = compiled(*arguments)
        result[1].block_until_ready()
        return result

    return call


def compiled_twin(name: str, y: np.ndarray, pred: np.ndarray) -> Call:
    return partial(getattr(fastloss, name)().value_and_grad, y, pred)


def cases() -> Iterator[Case]:
    for (label, size), dtype in product(SIZES.items(), ("float32", "float64")):
        for formula in AGAINST_JAX + TWO_COLUMNS:
            yield Case(
                "define",
                f"{formula.__name__} {label} {dtype}",
                partial(draw, size, dtype, 1 + (formula in TWO_COLUMNS)),
                partial(defined, formula),
                {"JAX": partial(jitted, formula)},
                quick=label == "65k" and dtype == "float32",
            )
        for name, formula in TWINS.items():
            yield Case(
                "define and compiled",
                f"{name} {label} {dtype}",
                partial(draw, size, dtype, 1),
                partial(defined, formula),
                {"compiled": partial(compiled_twin, name)},
                target=0.5,
            )


test_speed = speed_test(list(cases()))
