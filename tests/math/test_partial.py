"""The functions that cover part of their range keep to their docstrings, against long double."""

from functools import partial

import numpy as np
import probe
import pytest
from ulps import (
    FACTOR,
    LONG_DOUBLE_IS_WIDER,
    MATH,
    assert_within,
    errors,
    on_register,
    spread,
    stated_error,
)

CALLS = (
    ("exp_or_redo(x)", "exp"),
    ("exp_or_zero(x)", "exp"),
    ("log_or_redo(x)", "log"),
    ("log_unit(x)", "log"),
    ("log_of_sum(y, x)", "log"),
    ("log1p_or_redo(x)", "log"),
    ("log1p_unit(x)", "log"),
    ("log_ratio(x, y)", "log_ratio"),
    ("log_ratio_unit(x, y)", "log_ratio"),
    ("inverse_root(x)", "roots"),
    ("root_plus_one(x, inverse_root(x))", "roots"),
    ("power_unit(x, first_lane(y))", "power"),
)
COUNT = 50_000 * FACTOR


class Bench:
    """One register type on one instruction set. `wide` is held to float64's errors."""

    def __init__(self, isa, register):
        self.isa, self.register = isa, register
        self.dtype = np.float32 if register is np.float32 else np.float64
        self.info = np.finfo(self.dtype)
        self.rng = np.random.default_rng(0)

    def draw(self, low=-np.inf, high=np.inf):
        ends = np.array([low, high], self.dtype)
        inside = spread(self.rng, self.dtype, COUNT, *ends)
        return np.concatenate([inside, ends]).astype(np.longdouble)

    def apply(self, name, *arguments):
        [call] = [text for text, _ in CALLS if text.startswith(f"{name}(")]
        return on_register(partial(probe.apply, CALLS, self.isa, call), self.register, *arguments)

    def check(self, name, arguments, exact, scale=0):
        error = errors(self.apply(name, *arguments), exact, self.dtype, scale)
        assert_within(stated_error(MATH, name), error, *arguments)


@pytest.fixture(params=[np.float32, np.float64, np.longdouble])
def bench(request, isa):
    if request.param is not np.float32 and not LONG_DOUBLE_IS_WIDER:
        pytest.skip("long double is a double here")
    with np.errstate(all="ignore"):
        yield Bench(isa, request.param)


def test_exp_or_redo(bench):
    end = 86.99 if bench.dtype is np.float32 else 707.99
    x = bench.draw(-end, end)
    bench.check("exp_or_redo", [x], np.exp(x))


def test_exp_or_zero(bench):
    x = bench.draw(-np.inf, 87)
    normal = np.exp(x) >= bench.info.tiny
    bench.check("exp_or_zero", [x[normal]], np.exp(x[normal]))
    below = bench.apply("exp_or_zero", x[~normal])
    assert ((below >= 0) & (below <= bench.info.tiny)).all()


@pytest.mark.parametrize("name", ["log_or_redo", "log_unit"])
def test_log(bench, name):
    x = bench.draw(0, 1 if name == "log_unit" else bench.info.max)
    bench.check(name, [x], np.log(x))


def test_log1p_or_redo(bench):
    x = bench.draw(-1, bench.info.max)
    bench.check("log1p_or_redo", [x], np.log1p(x))


def test_log1p_unit(bench):
    x = bench.draw(0, 1)
    bench.check("log1p_unit", [x], np.log1p(x))


def test_log_of_sum(bench):
    x = bench.draw(bench.info.tiny, 1)
    bit = bench.rng.integers(0, 2, len(x))
    bench.check("log_of_sum", [np.where(bit, -x, x), bit], np.where(bit, np.log1p(-x), np.log(x)))


@pytest.mark.parametrize("name", ["log_ratio", "log_ratio_unit"])
def test_log_ratio(bench, name):
    low, high = bench.info.smallest_subnormal, 1 if name == "log_ratio_unit" else bench.info.max / 4
    a, b = bench.draw(low, high), bench.draw(low, high)
    close = np.clip(a * (1 + bench.draw(-0.5, 0.5)), low, high).astype(bench.dtype)
    a, b = np.tile(a, 2), np.concatenate([b, close])
    if name == "log_ratio":
        normal = (a / b >= bench.info.tiny) & (a / b <= bench.info.max)
        a, b = a[normal], b[normal]
    exact = np.where(abs(a / b - 1) < 0.5, np.log1p((a - b) / b), np.log(a / b))
    bench.check(name, [a, b], exact)


def test_log_ratio_unit_is_infinite_at_zero(bench):
    assert (bench.apply("log_ratio_unit", [1, 1e-30], [0, 0]) == np.inf).all()


def test_roots(bench):
    x = bench.draw(bench.info.tiny, bench.info.max)
    bench.check("inverse_root", [x], 1 / np.sqrt(x))
    assert_within(2, errors(bench.apply("root_plus_one", x), np.sqrt(x) + 1, bench.dtype), x)


@pytest.mark.parametrize("exponent", [0, 0.25, 1, 2, 3.5])
def test_power_unit(bench, exponent):
    x = bench.draw(0, 1)
    x = x[(x**exponent >= 2 * bench.info.tiny) | (x == 0)]
    exact = x**exponent
    error = errors(bench.apply("power_unit", x, np.full_like(x, exponent)), exact, bench.dtype)
    assert_within(1, error / (1 + abs(np.log(np.fmax(exact, bench.info.tiny)))), x)


@pytest.mark.parametrize("peer", [np.exp, np.log, np.log1p])
def test_outside_its_range_a_function_gives_no_finite_wrong_number(bench, peer):
    name = f"{peer.__name__}_or_redo"
    x = np.append(bench.draw(), [np.nan, 0, -1])
    trusted = np.isfinite(bench.apply(name, x))
    bench.check(name, [x[trusted]], peer(x[trusted]))
