"""Hypothesis strategies that store an array strangely, or damage it."""

import os

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

NUMBER_TYPES = "?bBhHiIqQefdg"
ODD_VALUES = (np.nan, np.inf, -np.inf, -1.0, 0.0, 0.5, 2.0, -100.0, 2.0**31, -(2.0**63), 2.0**100)


def seeded(examples):
    """The same examples on every run; FUZZ_FACTOR=20 makes twenty times as many."""
    return settings(
        max_examples=examples * int(os.environ.get("FUZZ_FACTOR", "1")),
        derandomize=True,
        deadline=None,
        database=None,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )


def rarely(draw, one_in):
    return draw(st.integers(1, one_in)) == one_in


@st.composite
def stored(draw, array, swap=True):
    """The same numbers and dtype, at any strides, alignment and byte order."""
    if not draw(st.booleans()):
        return array.copy()
    dtype = array.dtype.newbyteorder() if swap and rarely(draw, 4) else array.dtype
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, -1, 2, -3])) for _ in order]
    shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    offset = draw(st.sampled_from([0, 0, 1]))
    memory = np.full(offset + int(np.prod(shape)) * dtype.itemsize, 0xFF, np.uint8)  # NaN, or -1.
    spread = np.ndarray(shape, dtype, memory, offset)
    view = spread[(*(slice(None, None, step) for step in steps), ...)]
    view = view.transpose(np.argsort(order).tolist())
    view[...] = array
    return view


@st.composite
def retyped(draw, array):
    """The same numbers in any dtype that holds them."""
    if array.dtype.kind == "U":
        return array
    with np.errstate(all="ignore"):
        other = array.astype(draw(st.sampled_from(NUMBER_TYPES)))
    return other if np.array_equal(other, array, equal_nan=True) else array


@st.composite
def with_odd_value(draw, array):
    if not array.size or array.dtype.kind == "U":
        return array
    value = draw(st.sampled_from(ODD_VALUES))
    fits = array.dtype.kind == "i" and value.is_integer()
    fits = fits and np.iinfo(array.dtype).min <= value <= np.iinfo(array.dtype).max
    array = array.astype(array.dtype if fits or array.dtype.kind == "f" else float)
    array.flat[draw(st.integers(0, array.size - 1))] = value
    return array


@st.composite
def misshapen(draw, array):
    choices = [array[None], array[..., None], array.T, array.ravel(), array.ravel()[:0]]
    if array.ndim and array.size:
        choices += [array[1:], array[..., 1:], array[:1], array[0, ...], array.ravel()[0, ...]]
    return choices[draw(st.integers(0, len(choices) - 1))].copy()


def damaged(array):
    return st.one_of(with_odd_value(array), misshapen(array))
