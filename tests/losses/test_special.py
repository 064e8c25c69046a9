"""`fastloss.special` against SciPy for its conventions and against mpmath for its digits."""

import inspect

import numpy as np
import pytest
from awkward import AS_FLOAT64, LAYOUTS
from draws import REACHES, class_logits, logits
from problems import BOUND, assert_identical, assert_near, both_dtypes, each_isa, error_in_eps

from fastloss import special

scipy_special = pytest.importorskip("scipy.special")

exact = pytest.importorskip("exact")  # needs mpmath
mp = exact.mp

inf, nan = np.inf, np.nan
OVER_AXES = ["logsumexp", "softmax", "log_softmax"]
NAMES = [*OVER_AXES, "expit", "log_expit"]
SHAPES_AND_AXES = [
    ((7,), [None, 0, -1]),
    ((1,), [None, 0]),
    ((40001,), [None]),
    ((70, 3), [None, 0, 1, (0, 1), (1,)]),
    ((3, 1), [0, 1]),
    ((5, 301), [0, -1]),
    ((2, 3, 4, 5), [1, -2, (0, 2), (3, 1), (2, 3), ()]),
]


def normal(shape, dtype="float64", seed=0):
    return np.random.default_rng(seed).normal(0, 3, shape).astype(dtype)


def assert_like_scipy(name, x, **keywords):
    """SciPy works in float64 here, and only the result types are taken from its own run."""
    function = getattr(scipy_special, name)
    with np.errstate(all="ignore"):
        typed, expected = function(x, **keywords), function(np.asarray(x, float), **keywords)
    for _ in each_isa():
        got = getattr(special, name)(x, **keywords)
        for ours, theirs in zip(
            *((r if type(r) is tuple else [r]) for r in (got, typed)), strict=True
        ):
            assert type(ours) is type(theirs)
            assert ours.dtype == theirs.dtype
        assert_near(got, expected, ours.dtype)


@pytest.mark.parametrize("name", OVER_AXES)
def test_signature(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters for m in (special, scipy_special)
    )
    assert [(n, p.default) for n, p in ours.items()] == [(n, p.default) for n, p in theirs.items()]


@pytest.mark.parametrize("name", OVER_AXES)
@pytest.mark.parametrize(("shape", "axes"), SHAPES_AND_AXES)
@both_dtypes
def test_axes(name, shape, axes, dtype):
    for axis in axes:
        assert_like_scipy(name, normal(shape, dtype), axis=axis)
        if name == "logsumexp":
            assert_like_scipy(name, normal(shape, dtype), axis=axis, keepdims=True)


@pytest.mark.parametrize(("shape", "axes"), SHAPES_AND_AXES)
@both_dtypes
def test_logsumexp_with_factors(shape, axes, dtype):
    x, b = normal(shape, dtype), abs(normal(shape, dtype, seed=1))
    b.flat[1::4] = 0
    for axis in axes:
        for factors in (b, b[0], 2.5):
            assert_like_scipy("logsumexp", x, axis=axis, b=factors)
        assert_like_scipy("logsumexp", x, axis=axis, b=-b, return_sign=True, keepdims=True)
        assert_like_scipy("logsumexp", x, axis=axis, return_sign=True)


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("x", "b"),
    [
        ([1, 2], [1, -1]),
        ([1, 2], [-1, 1]),
        ([1, 1], [1, -1]),
        ([1, 2], [0, 0]),
        ([1, 5000], [1, 0]),
        ([1, inf], [1, 0]),
        ([1, inf], [1, -1]),
        ([inf, inf], [1, -1]),
        ([-inf, -inf], [1, 1]),
        ([1, 2], [1, nan]),
        ([1, 2], [1, inf]),
        ([0, 0], [1e308, 1e-308]),
        ([0, -700], [1e-305, 1e300]),
        (1.0, [1, 2, 3]),
        ([[1], [2]], [1, 2, 3]),
    ],
    ids=str,
)
def test_logsumexp_with_awkward_factors(x, b, return_sign):
    assert_like_scipy("logsumexp", x, b=b, return_sign=return_sign)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "x",
    [0.5, 3, [1, 2], [[1.5, -2]], [-inf, 0.0], [nan, 0.0], [1e308, -1e308], [800, 800]],
    ids=str,
)
def test_scalars_lists_and_extremes(name, x):
    assert_like_scipy(name, x)


@pytest.mark.parametrize("name", ["logsumexp", "expit", "log_expit"])
@pytest.mark.parametrize(
    "x", [[inf, 0], [inf, inf], [-inf, -inf], [inf, -inf], [inf, nan], []], ids=str
)
def test_infinite_and_empty(name, x):
    assert_like_scipy(name, x)


@pytest.mark.parametrize("axis", [0, 1])
def test_logsumexp_of_an_empty_matrix(axis):
    assert_like_scipy("logsumexp", np.zeros((0, 3)), axis=axis)


def test_infinite_logit_gives_the_limit(isa):
    assert special.softmax([0, inf, -inf]).tolist() == [0, 1, 0]
    assert special.log_softmax([0, inf, -inf]).tolist() == [-inf, 0, -inf]


@pytest.mark.parametrize("name", ["expit", "log_expit"])
@both_dtypes
def test_every_short_length_and_out(name, dtype):
    for n in (*range(34), 4097, 40001):
        assert_like_scipy(name, normal(n, dtype))
    function, x = getattr(special, name), normal((70, 61), dtype)
    expected = function(x)
    for out in (np.empty_like(x), x):
        assert function(x, out=out) is out
        assert_identical(out, expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", LAYOUTS + AS_FLOAT64)
def test_awkward_arrays(name, form):
    function, x = getattr(special, name), normal((9, 31, 17))
    for keywords in [{"axis": axis} for axis in (None, 0, 1, 2)] if name in OVER_AXES else [{}]:
        assert_near(function(form(x), **keywords), function(x, **keywords))
    assert_identical(x, normal(x.shape))


@pytest.mark.parametrize("name", NAMES)
def test_bad_input(name):
    function = getattr(special, name)
    for x in ([1j, 2], ["1", "2"]):
        with pytest.raises((TypeError, ValueError), match="real"):
            function(x)
    for axis in (2, -3, (0, 0)) if name in OVER_AXES else ():
        with pytest.raises(ValueError, match="axis"):
            function(np.ones((2, 2)), axis=axis)


def exactly(function, array):
    return np.frompyfunc(function, 1, 1)(array)


@both_dtypes
def test_digits_of_expit(dtype):
    for reach in REACHES[dtype]:
        x = logits(np.random.default_rng(reach), 200, reach).clip(-3e38, 3e38).astype(dtype)
        p = exactly(lambda z: 1 / (1 + mp.exp(-z)), x.astype(float))
        p, log_p = map(exact.long_double, (p, exactly(mp.log, p)))
        for _ in each_isa():
            assert error_in_eps(special.expit(x), p, dtype).max() <= BOUND
            assert error_in_eps(special.log_expit(x), log_p, dtype).max() <= BOUND


@both_dtypes
@pytest.mark.parametrize("shape", [(60, 2), (30, 7), (2, 301)])
def test_digits_of_softmax(dtype, shape):
    for reach in REACHES[dtype]:
        x = class_logits(np.random.default_rng(reach), shape, reach).clip(-3e38, 3e38).astype(dtype)
        peak = x.max(1).astype(float)
        gaps = exactly(mp.mpf, x.astype(float)) - peak[:, None]
        log_total = exactly(mp.log, exactly(mp.exp, gaps).sum(1))
        log_p = gaps - log_total[:, None]
        parts = exactly(mp.exp, log_p), log_p, log_total + peak
        p, log_p, total = map(exact.long_double, parts)
        for _ in each_isa():
            assert error_in_eps(special.softmax(x, 1), p, dtype).max() <= BOUND
            assert error_in_eps(special.log_softmax(x, 1), log_p, dtype).max() <= BOUND
            got = special.logsumexp(x, 1)
            assert error_in_eps(got, total, dtype, abs(peak)).max() <= BOUND
