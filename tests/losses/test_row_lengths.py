"""Ordinary rows of every length at which a class loss changes its loops, in both memory orders."""

import numpy as np
import pytest
from awkward import fortran
from problems import assert_identical, assert_near, both_dtypes, each_isa, variant

import fastloss
from fastloss import special

LENGTHS = [2, 3, 4, 5, 8, 9, 13, 16, 17, 33, 128, 129, 256, 257, 513, 2051]


@both_dtypes
@pytest.mark.parametrize("classes", LENGTHS)
def test_cross_entropy_with_indices(dtype, classes):
    n = min(131, 3 + 1500 // classes)
    problem = variant("softmax_cross_entropy").draw(n, dtype, classes=classes)
    problem.pred[0, problem.args[0][0] - 1] = -np.inf if classes > 2 else -20
    problem.pred[1, problem.args[0][1]] = 25
    weights = np.arange(n) % 4 / 2
    judge = problem.oracle_judge(weights, "none")
    for _ in each_isa():
        for laid_out in (problem, problem.map(fortran)):
            judge.check(laid_out.run(sample_weight=weights, reduction="none"))
            judge.check([laid_out.call(sample_weight=weights, reduction="none")])


@both_dtypes
@pytest.mark.parametrize("classes", [2, 7, 600])
def test_logits_on_any_offset_and_of_any_spread(dtype, classes):
    reach = -np.log(np.finfo(dtype).tiny)
    labels, logits = np.zeros(1, int), np.zeros((1, classes), dtype)
    for offset in np.linspace(-1.2, 1.2, 25) * reach:
        for lead in np.linspace(-1.2, 1.2, 13) * reach:
            logits[:], logits[0, 0] = round(offset), round(offset) + round(lead)
            log_odds = np.log(classes - 1) - round(lead)
            miss = np.exp(-np.logaddexp(0, -log_odds))
            value, grad = fastloss.softmax_cross_entropy(labels, logits, return_grad=True)
            np.testing.assert_allclose(
                [value, -grad[0, 0], grad[0, -1]],
                [np.logaddexp(0, log_odds), miss, miss / (classes - 1)],
                rtol=max(4 * np.finfo(dtype).eps, 1e-12),
                atol=np.finfo(dtype).tiny,
            )


@both_dtypes
@pytest.mark.parametrize("order", ["C", "F"])
def test_many_equal_classes_do_not_drift(dtype, order, isa):
    for classes in (250, 20_000):
        logits = np.full((70, classes), 0.3, dtype, order)
        got = fastloss.softmax_cross_entropy(np.arange(70), logits, return_grad=True)
        assert_near(got, (np.log(classes), (1 / classes - np.eye(70, classes)) / 70), dtype)


def exact_log_softmax(x, axis):
    """Of float32 logits, in float64, with the largest class summed apart."""
    gaps = x.astype(float) - x.max(axis, keepdims=True)
    others = np.exp(gaps)
    np.put_along_axis(others, gaps.argmax(axis, keepdims=True), 0, axis)
    return gaps - np.log1p(others.sum(axis, keepdims=True))


@both_dtypes
@pytest.mark.parametrize(
    ("shape", "axis"), [((70_001,), 0), ((1, 60_000), 1), ((1100, 53), 0), ((300, 9, 20), 0)]
)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("offset", "lead"), [(0, 0), (-3000, 40)])
def test_special_functions_of_one_long_row_and_of_columns(dtype, shape, axis, order, offset, lead):
    x = (np.random.default_rng(0).integers(-64, 64, shape) / 16 + offset).astype(dtype)
    np.moveaxis(x, axis, 0)[-1] += lead
    np.moveaxis(x, axis, 0)[5] = -np.inf
    expected = exact_log_softmax(x, axis)
    if order == "F":
        x, expected, axis = x.T, expected.T, x.ndim - 1 - axis
    tolerance = max(4 * np.finfo(dtype).eps, 2e-14)
    for function, wanted in [
        (special.log_softmax, expected),
        (special.softmax, np.exp(expected)),
        (special.logsumexp, x.max(axis) - expected.max(axis)),
    ]:
        for _ in each_isa():
            fastloss.set_num_threads(1)
            got = function(x, axis)
            assert got.dtype == dtype
            np.testing.assert_allclose(got, wanted, rtol=tolerance)
            fastloss.set_num_threads(3)
            assert_identical(function(x, axis), got)


@pytest.mark.parametrize("shape", [(60_000,), (1000, 60)])
def test_nan_and_infinity_in_a_large_softmax(shape, isa):
    x = np.zeros(shape)
    x[7] = np.inf
    assert_identical(special.softmax(x, 0), (x > 0) * 1.0)
    x[7] = np.nan
    assert np.isnan(special.softmax(x, 0)).all()
    assert np.all(special.logsumexp(np.full(shape, -np.inf), 0) == -np.inf)


@both_dtypes
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("classes", [2, 3, 21])
def test_the_hessian_of_confident_rows_keeps_its_digits(dtype, order, classes, isa):
    """Whether they are right or wrong."""
    rng = np.random.default_rng(0)
    logits = (rng.integers(-32, 32, (203, classes)) / 16).astype(dtype, order)
    logits[:, 1] += np.arange(203) // 8
    labels, weights = rng.integers(classes, size=203), np.arange(203) % 3
    log_p = exact_log_softmax(logits, 1)
    p, not_p = np.exp(log_p), -np.expm1(log_p)
    grad = np.where(labels[:, None] == np.arange(classes), -not_p, p)
    got = fastloss.SoftmaxCrossEntropy().grad_and_hess(
        labels, logits, sample_weight=weights, reduction="sum"
    )
    expected = np.array([grad, p * not_p]) * weights[:, None]
    np.testing.assert_allclose(got, expected, rtol=max(6 * np.finfo(dtype).eps, 2e-14))


@both_dtypes
@pytest.mark.parametrize("dilation", [3, 16, 64])
def test_rows_that_are_overlapping_windows(dtype, dilation, isa):
    series = np.random.default_rng(0).normal(size=500).astype(dtype)
    logits = np.lib.stride_tricks.sliding_window_view(series, 2 * dilation + 1)[:, ::dilation]
    labels = np.arange(len(logits)) % 3
    for function in (fastloss.softmax_cross_entropy, fastloss.softmax_focal):
        expected = function(labels, logits.copy(), reduction="none")
        assert_near(function(labels, logits, reduction="none"), expected, dtype)
