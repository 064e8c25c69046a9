"""fastloss.special against scipy.special: five times as fast when large, and never slower."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from itertools import product

import numpy as np

from benchmarks.harness import Call, Case, as_written, near, speed_test
from benchmarks.losses.case import shape_name

ELEMENTWISE = [((30,), {}), ((1_000_000,), {})]
ALONG_AXIS = [
    ((30,), {}),
    ((1_000_000,), {}),
    ((100_000, 10), {"axis": 1}),
    ((1_000, 1_000), {"axis": 1}),
    ((1_000, 1_000), {"axis": 0}),
]
FUNCTIONS = {
    "expit": ELEMENTWISE,
    "log_expit": ELEMENTWISE,
    "softmax": ALONG_AXIS,
    "log_softmax": ALONG_AXIS,
    "logsumexp": [*ALONG_AXIS, ((1_000, 1_000), {"axis": 1, "b": True, "return_sign": True})],
}


def draw(shape: tuple[int, ...], dtype: str, with_b: bool, rng: np.random.Generator) -> tuple:
    sizes = [near(rng, length) for length in shape]
    x = rng.standard_normal(sizes, dtype)
    return (x, rng.random(sizes, dtype) - 0.2) if with_b else (x,)


def call(module: str, name: str, options: dict, x: np.ndarray, b: np.ndarray | None = None) -> Call:
    function = getattr(import_module(module), name)
    return as_written(function, x, **(options if b is None else options | {"b": b}))


def stream(name: str, *data: np.ndarray) -> list[Call]:
    return import_module("benchmarks.limits").stream(list(data), writes=int(name != "logsumexp"))


def exponentials(name: str, x: np.ndarray, *_: np.ndarray) -> list[Call]:
    count = x.size * (2 if name == "log_expit" else 1)
    return import_module("benchmarks.limits").exponentials(count, x.dtype)


def cases() -> Iterator[Case]:
    for name, inputs in FUNCTIONS.items():
        for (shape, options), dtype in product(inputs, ("float32", "float64")):
            words = [name, *(f"{k}={v}" for k, v in options.items()), shape_name(shape, dtype)]
            yield Case(
                "special",
                " ".join(words),
                partial(draw, shape, dtype, "b" in options),
                partial(call, "fastloss.special", name, options),
                {"SciPy": partial(call, "scipy.special", name, options)},
                {"stream": partial(stream, name), "exp": partial(exponentials, name)},
                target=5 if np.prod(shape) > 1000 else 1,
                quick=dtype == "float64" and not options,
            )


test_speed = speed_test(list(cases()))
