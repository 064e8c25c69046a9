"""More than 2^31 elements. Untouched zeros take no memory; the gradient takes 9 GB."""

import math

import numpy as np
import pytest

import fastloss
from fastloss import metrics

pytestmark = pytest.mark.huge

N = 2**31 + 1001


def zeros_ending_in(last, dtype, shape=N):
    array = np.zeros(shape, dtype)
    array.flat[-1] = last
    return array


def test_value_with_conversion_and_weights():
    y, pred = zeros_ending_in(1, "i1"), zeros_ending_in(4, "f4")
    assert fastloss.mse(y, pred) == 9 / N
    assert fastloss.mse(y[::-1], pred[::-1], sample_weight=y[::-1]) == 9
    assert fastloss.mae(2, pred, reduction="sum") == 2 * N


def test_error_names_the_place():
    with pytest.raises(ValueError, match=rf"y_true\[{N - 1}\] is 3"):
        fastloss.hinge(zeros_ending_in(3, "i1"), np.float32(0))


def test_gradient():
    y, pred = zeros_ending_in(1, "i1"), zeros_ending_in(4, "f4")
    value, grad = fastloss.mse(y, pred, reduction="sum", return_grad=True, out=pred)
    assert (value, grad[-1], grad.min(), grad.sum()) == (9, 6, 0, 6)


def test_metrics():
    y, pred = zeros_ending_in(1, "i1"), np.zeros(N, "i1")
    assert metrics.zero_one_loss(y, pred, normalize=False) == 1
    assert metrics.accuracy_score(y, pred, normalize=False) == N - 1
    assert metrics.mean_squared_error(y, zeros_ending_in(4, "f4")) == 9 / N
    assert metrics.confusion_matrix(y, y).tolist() == [[N - 1, 0], [0, 1]]


def test_linear_objective():
    rows = N // 64 + 1
    X, y = zeros_ending_in(2, "f4", (rows, 64)), np.zeros(rows, "f4")
    value, grad = fastloss.LinearObjective(fastloss.MSE(), X, y, fit_intercept=False)(np.ones(64))
    assert (value * rows, grad[-1] * rows) == pytest.approx((4, 8))


@pytest.mark.parametrize(("classes", "order"), [(3, "C"), (1000, "C"), (3, "F")])
def test_rows(classes, order):
    rows = N // classes + 1
    logits = np.zeros((rows, classes), "f4", order)
    logits[-1, -1] = 5
    labels, last_row = zeros_ending_in(1, "i1", rows), zeros_ending_in(True, "?", rows)
    value = fastloss.softmax_cross_entropy(labels, logits, sample_weight=last_row)
    assert value == pytest.approx(math.log(classes - 1 + math.exp(5)), rel=1e-6)
