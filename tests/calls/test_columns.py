"""Several predictions for a sample in one array, and parameters that are arrays."""

import numpy as np
import pytest
from awkward import LAYOUTS
from problems import assert_identical, assert_near, both_dtypes

import fastloss

GAUSSIAN = fastloss.GaussianNLL()


def draw(shape, dtype="float64"):
    rng = np.random.default_rng(0)
    return (rng.normal(size=size).astype(dtype) for size in (shape, (*shape, 2), (*shape, 2)))


def apart(array):
    return array[..., 0].copy(), array[..., 1].copy()


def together(pair):
    return np.stack(pair, axis=-1)


@both_dtypes
@pytest.mark.parametrize("shape", [(), (1,), (2,), (9,), (3001,), (7, 30)])
def test_columns_equal_separate_arrays(shape, dtype, isa):
    y, pred, v = draw(shape, dtype)
    options = {"sample_weight": abs(y), "reduction": "none"}
    value, grad = GAUSSIAN.value_and_grad(y, *apart(pred), **options)
    assert_identical(GAUSSIAN.value_and_grad(y, pred, **options), (value, together(grad)))
    curvature = tuple(map(together, GAUSSIAN.grad_and_hess(y, *apart(pred), **options)))
    assert_identical(GAUSSIAN.grad_and_hess(y, pred, **options), curvature)
    product = together(GAUSSIAN.hessp(y, *apart(pred), apart(v), **options))
    assert_identical(GAUSSIAN.hessp(y, pred, v, **options), product)
    assert_identical(GAUSSIAN.hessp(y, pred, v=v, **options), product)


@both_dtypes
@pytest.mark.parametrize("form", LAYOUTS)
def test_any_layout(form, dtype):
    y, pred, _ = draw((301,), dtype)
    assert_near(GAUSSIAN.value_and_grad(y, form(pred)), GAUSSIAN.value_and_grad(y, pred), dtype)


@both_dtypes
@pytest.mark.parametrize("columns", [3, 4, 5, 19])
@pytest.mark.parametrize("rows", [5, 9, 2500])
def test_any_number_of_columns(columns, rows, dtype, isa):
    names = ", ".join(f"p{k}" for k in range(columns))
    terms = " + ".join(f"{k + 1} * p{k} * y" for k in range(columns))
    loss = fastloss.define(eval(f"lambda y, {names}: {terms}"))()
    y, pred = np.arange(rows, dtype=dtype), np.ones((rows, columns), dtype)
    values, grad = loss.value_and_grad(y, pred, reduction="none")
    assert np.array_equal(grad, np.outer(y, np.arange(1, columns + 1)))
    assert np.array_equal(values, grad.sum(1))


def test_one_row_of_columns_goes_with_every_sample():
    y, _, _ = draw((50,))
    value, grad = GAUSSIAN.value_and_grad(y, [0.5, 0.25])
    assert_near((value, *grad), GAUSSIAN.value_and_grad(y, 0.5, 0.25))


def test_in_place_and_masked():
    y, pred, _ = draw((50,))
    expected = GAUSSIAN.value_and_grad(y, pred, sample_weight=pred[:, 1] < 1)
    masked = np.ma.array(pred, mask=(pred >= 1) & [False, True])
    assert_identical(GAUSSIAN.value_and_grad(y, masked), expected)
    assert_identical(
        GAUSSIAN.value_and_grad(y, pred, sample_weight=pred[:, 1] < 1, out=pred), expected
    )


def test_the_loss_fixes_the_columns():
    with pytest.raises(ValueError, match=r"2 columns .*mean, log_var.* \(4, 3\)"):
        GAUSSIAN(np.zeros(4), np.zeros((4, 3)))
    with pytest.raises(ValueError, match="y_true"):
        GAUSSIAN(np.zeros((4, 2)), np.zeros((4, 2)))
    with pytest.raises(ValueError, match=r"sample_weight\[2\] is -1"):
        GAUSSIAN(np.zeros(4), np.zeros((4, 2)), sample_weight=[1, 1, -1, 1])


@pytest.mark.parametrize("shape", [(4,), (3, 1), (2, 1, 1), (2, 3, 4), (5, 1, 1, 4)])
@pytest.mark.parametrize("order", "CF")
def test_pos_weight_broadcasts_from_the_last_axis(shape, order):
    weight = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    y, logits = np.ones((5, 2, 3, 4)), np.zeros((5, 2, 3, 4), order=order)
    got = fastloss.sigmoid_cross_entropy(y, logits, pos_weight=weight, reduction="none")
    assert_near(got, y * weight * np.log(2))


@pytest.mark.parametrize("shape", [(2,), (4, 1), (2, 2, 3)])
def test_pos_weight_that_does_not_broadcast(shape):
    with pytest.raises(ValueError, match="pos_weight has shape"):
        fastloss.sigmoid_cross_entropy(np.ones((2, 3)), np.ones((2, 3)), pos_weight=np.ones(shape))
