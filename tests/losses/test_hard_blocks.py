"""Blocks with NaN, infinities, light weights or rounded targets stay on fast lanes, and right."""

import itertools

import numpy as np
import pytest
from problems import VARIANTS, assert_identical, assert_near, both_dtypes, flatten, over, variant

import fastloss

ODD = [np.nan, np.inf, -np.inf, 0.0, 1.0, -2000.0, 0.25]


def results(loss, args, **options):
    parts = [loss.value_and_grad(*args, **options), loss.grad_and_hess(*args, **options)]
    v = tuple(np.cos(np.arange(len(a), dtype=a.dtype)) for a in args[1:])
    return flatten((*parts, loss.hessp(*args, v if len(v) > 1 else v[0], **options)))


@over(VARIANTS, lambda loss: not loss.rows and loss.name != "rmse")
@both_dtypes
def test_limits_on_fast_lanes_are_those_of_the_wide_one(variant, dtype, isa):
    problem = variant.draw(40, dtype)
    loss, weight = problem.build(), np.ones(40)
    # A weight that only `wide` can sum sends the whole call there, and changes no other row.
    heavy = np.r_[weight[:-2], 1.7e308, 1.7e308]
    for odd in itertools.product(ODD, repeat=len(problem.args)):
        args = [array.copy() for array in problem.args]
        for array, value in zip(args, odd, strict=True):
            array[17] = value
        try:
            expected = results(loss, args, sample_weight=heavy, reduction="none")
        except ValueError:
            with pytest.raises(ValueError, match=r"\[17\]"):
                loss(*args)
            continue
        for given in (None, weight):
            got = results(loss, args, sample_weight=given, reduction="none")
            for a, b in zip(got, expected, strict=True):
                close = np.isclose(a[17], b[17], rtol=1e-4, atol=1e-6, equal_nan=True)
                assert close, (odd, a[17], b[17])
        total = loss(*args, reduction="sum")
        if not np.isfinite(expected[0][17]) and dtype == "float64":
            assert_identical(total, expected[0][17])


@both_dtypes
def test_a_nan_hides_neither_a_bad_value_nor_an_overflow(dtype, isa):
    y, pred = np.ones(100, dtype), np.zeros(100, dtype)
    pred[3] = np.nan
    with pytest.raises(ValueError, match=r"y_true\[50\]"):
        fastloss.poisson_nll(np.where(np.arange(100) == 50, -y, y), pred)
    with pytest.raises(ValueError, match=r"sample_weight\[50\]"):
        fastloss.poisson_nll(y, pred, sample_weight=np.where(np.arange(100) == 50, -y, y))
    huge = np.finfo(dtype).max
    y[60], pred[60] = -huge, huge
    assert fastloss.pinball(y, pred, quantile=0.75, reduction="none")[60] == huge / 2


def test_a_nan_in_rmse_reaches_every_gradient():
    pred = np.float32([1, np.nan, 2, 3])
    grad = fastloss.rmse([0, 1, 2, 3], pred, sample_weight=[1, 1, 0, 1], return_grad=True)[1]
    assert_identical(grad, np.float32([np.nan, np.nan, 0, np.nan]))


@pytest.mark.parametrize(("dtype", "light"), [("float32", 2.0**-140), ("float64", 2.0**-1060)])
@pytest.mark.parametrize("name", ["mse", "rmse", "softmax_cross_entropy"])
def test_subnormal_weights(name, dtype, light, isa):
    problem, weight = variant(name).draw(500, dtype), (1 + np.arange(500) % 4).astype(dtype)
    expected, weight = problem.run(sample_weight=weight), weight * np.array(light, dtype)
    assert_near(problem.run(sample_weight=weight), expected, dtype)
    assert_near(problem.call(sample_weight=weight), expected[0], dtype)
    assert_near(problem.run(sample_weight=weight, out=problem.pred), expected, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "name", ["sigmoid_cross_entropy", "binary_cross_entropy", "softmax_cross_entropy"]
)
def test_targets_a_rounding_outside(name, order, dtype, isa):
    clean = np.eye(3, dtype=dtype)[np.arange(200) % 3].copy(order)
    rounded = np.where(clean, 1 + np.finfo(dtype).eps, -np.finfo(dtype).eps).astype(dtype, order)
    pred = np.linspace(0.1, 0.9, 600, dtype="f4").reshape(200, 3).copy(order)
    function, given = getattr(fastloss, name), rounded.copy()
    expected = function(clean, pred, return_grad=True)
    assert_near(function(rounded, pred, return_grad=True), expected, "float32")
    assert_near(function(rounded, pred, return_grad=True, out=pred), expected, "float32")
    assert np.array_equal(rounded, given)
