"""Arguments for the functions of fastloss/_kernels/math, and their errors in eps."""

import os
import re
from pathlib import Path

import mpmath as mp
import numpy as np

MATH = Path(__file__).parents[2] / "fastloss/_kernels/math"
FACTOR = int(os.environ.get("FUZZ_FACTOR", "1"))
LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).eps < np.finfo(np.float64).eps


def stated_error(folder, name):
    """The first figure in eps in the function's docstring."""
    text = "".join(path.read_text() for path in folder.glob("*.pxd"))
    docstring = re.search(rf'inline \w+ {name}\([^"]*"""(.*?)"""', text, re.DOTALL)[1]
    return float(re.search(r"([\d.]+) (\+ \|.* )?eps", docstring)[1])


def spread(rng, dtype, count, low=-np.inf, high=np.inf):
    """Floats of every size, of ordinary sizes, and close to the halves where methods change."""
    info = np.finfo(dtype)
    size = 4 * count
    sizes = np.concatenate(
        [
            2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.001, size),
            2 ** rng.uniform(-10, 10, size),
            rng.uniform(0, 1, size) * rng.choice([1, 2, 6, 16, 40], size),
            rng.uniform(0.9, 1.1, size // 4) * np.log(info.max),
            rng.integers(1, 10, size // 2) / 2 + rng.normal(size=size // 2) * 2.0
            ** rng.uniform(-info.nmant, -3, size // 2),
        ]
    )  # fmt: skip
    x = (sizes * rng.choice([-1, 1], len(sizes))).astype(dtype)
    return rng.choice(x[(x >= low) & (x <= high) & (x != 0)], count)


def exactly(function, *arguments):
    """mpmath's results as long doubles."""
    results = []
    with mp.workprec(140):
        for point in zip(*arguments, strict=True):
            fraction, exponent = mp.frexp(function(*(mp.mpf(float(a)) for a in point)))
            head = float(fraction)
            results.append((head, float(fraction - head), max(-20000, min(exponent, 20000))))
    head, tail, exponent = np.array(results).T
    with np.errstate(all="ignore"):
        return np.ldexp(head.astype(np.longdouble) + tail, exponent.astype(int))


def on_register(function, register, *arguments):
    """`function` of float64 numbers in a register's type. Long double stands for `wide`."""
    if register is not np.longdouble:
        return function(*(np.asarray(a, register) for a in arguments))
    # A double and eight zero bytes are an `Extended`: see simd/extended.hpp.
    result = function(*(np.asarray(a, np.complex128) for a in arguments))
    parts = result.view([("head", "f8"), ("tail", "f4"), ("exponent", "i4")])
    head, tail = parts["head"].astype(np.longdouble), parts["tail"].astype(np.longdouble)
    whole = np.where(tail == 0, head, head + np.ldexp(tail, np.frexp(head)[1] - 1))
    return np.ldexp(whole, parts["exponent"])


def errors(result, exact, dtype, scale=0):
    """In eps of `dtype`, relative to the exact result or to `scale`, whichever is larger."""
    info = np.finfo(dtype)
    with np.errstate(all="ignore"):
        unit = np.fmax(np.fmax(abs(exact), scale), info.tiny) * np.longdouble(info.eps)
        error = abs(result - exact) / unit
        same = (result == exact) | np.isinf(exact.astype(dtype)) & (
            result.astype(dtype) == exact.astype(dtype)
        )
    return np.where(same, 0, np.nan_to_num(error, nan=np.inf))


def assert_within(bound, error, *arguments):
    worst = np.argmax(error)
    assert error[worst] <= bound, f"{error[worst]:.3g} eps at {[a[worst] for a in arguments]}"
