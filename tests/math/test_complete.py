"""The functions of math/complete keep to their docstrings. They run through `define`'s opcodes."""

import functools

import numpy as np
import pytest
from complete_functions import FUNCTIONS, start_and_step
from ulps import (
    FACTOR,
    LONG_DOUBLE_IS_WIDER,
    MATH,
    assert_within,
    errors,
    exactly,
    on_register,
    stated_error,
)

from fastloss._define.program import apply

WIDER = {np.float32: np.float64, np.float64: np.longdouble}
SPECIAL = np.array([0, 0.5, 1, 2, 2.5, 3, 120, np.inf, np.nan])
NUMPY_UFUNCS = [name for name in FUNCTIONS if hasattr(np, name)]
DIFFERENCES = [name for name, function in FUNCTIONS.items() if function.draw is start_and_step]

each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_register = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.longdouble])


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def draw(name, dtype, count):
    return FUNCTIONS[name].draw(np.random.default_rng(count), dtype, count)


def applied(name, register, arguments):
    return on_register(functools.partial(apply, name), register, *arguments)


def check(name, dtype, arguments, exact, register):
    result = applied(name, register, arguments)
    scale = FUNCTIONS[name].scale(exact, *(a.astype(np.longdouble) for a in arguments))
    bound = stated_error(MATH / "complete", name)
    assert_within(bound, errors(result, exact, dtype, scale), *arguments)


@functools.cache
def solved(name, dtype):
    arguments = draw(name, dtype, 80 * FACTOR)
    return arguments, exactly(FUNCTIONS[name].exact, *arguments)


@each_function
@each_dtype
def test_against_mpmath(isa, name, dtype):
    for register in dtype, np.longdouble:
        check(name, dtype, *solved(name, dtype), register)


@each_function
@each_dtype
def test_against_the_next_wider_register(isa, name, dtype):
    """mpmath is too slow to find the worst roundings, but it has vouched for the wider one."""
    if dtype is np.float64 and not LONG_DOUBLE_IS_WIDER:
        pytest.skip("long double is a double here")
    arguments = draw(name, dtype, 10_000 * FACTOR)
    exact = applied(name, WIDER[dtype], arguments)
    check(name, dtype, arguments, exact.astype(np.longdouble), dtype)


def special_arguments(name, dtype, values=SPECIAL):
    values = np.concatenate([values, -values]).astype(dtype)
    return [grid.ravel() for grid in np.meshgrid(*[values] * len(draw(name, np.float32, 8)))]


@each_function
@each_register
def test_zeros_poles_infinities_and_nan(isa, name, dtype):
    function, arguments = FUNCTIONS[name], special_arguments(name, dtype)
    expected = function.peer(*(a.astype(np.float64) for a in arguments)).astype(dtype)
    for x, limit in function.limits:
        expected[arguments[0] == x] = limit
    # The peers and the plain differences cancel; the tests above see to the digits.
    tolerance = 3e-4 if dtype is np.float32 else 1e-10
    np.testing.assert_allclose(
        applied(name, dtype, arguments), expected, rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize("name", NUMPY_UFUNCS)
@each_dtype
def test_the_ends_of_the_floats_and_signs_of_zero_are_numpys(isa, name, dtype):
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.tiny, 1 / info.eps + 1, info.max]
    arguments = special_arguments(name, dtype, np.concatenate([SPECIAL, ends]))
    result = apply(name, *arguments)
    expected = getattr(np, name)(*(a.astype(np.longdouble) for a in arguments)).astype(dtype)
    np.testing.assert_allclose(result, expected, rtol=4 * info.eps, atol=info.smallest_subnormal)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@each_function
@each_dtype
def test_a_result_does_not_depend_on_its_neighbours(isa, name, dtype):
    """Alone in its registers, an argument takes only the branches that it needs."""
    mixed = [
        np.concatenate(parts)
        for parts in zip(draw(name, dtype, 500), special_arguments(name, dtype), strict=True)
    ]
    order = np.random.default_rng(0).permutation(len(mixed[0]))
    alone = apply(name, *(np.repeat(a[order], 64) for a in mixed))[::64]
    np.testing.assert_array_equal(apply(name, *(a[order] for a in mixed)), alone)


@pytest.mark.parametrize("name", DIFFERENCES)
@each_dtype
def test_a_step_of_zero_gives_exactly_zero(isa, name, dtype):
    x, n = draw(name, dtype, 1000)
    assert not apply(name, x, 0 * n).any()
