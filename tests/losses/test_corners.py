"""Inputs at the corners of the number line and of the interface, each with its exact answer."""

import copy
import math
import pickle
from math import inf, nan

import numpy as np
import pytest
from numpy import float32 as f32
from numpy.testing import assert_allclose, assert_array_equal
from problems import both_dtypes, variant

import fastloss
from fastloss import special

pytestmark = pytest.mark.usefixtures("isa")
SINGLE = 4 * np.finfo(f32).eps


@both_dtypes
@pytest.mark.parametrize("name", ["mse", "mae", "huber", "pseudo_huber", "log_cosh", "pinball"])
def test_infinity_less_infinity_is_nan(name, dtype):
    y, pred = np.array([[inf, 1], [inf, 1]], dtype)
    values, grad = getattr(fastloss, name)(y, pred, reduction="none", return_grad=True)
    assert_array_equal(values, [nan, 0])
    assert_array_equal(grad, [nan, 0])


@both_dtypes
@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("categorical_cross_entropy", [0]),
        ("categorical_cross_entropy", [[1, 0]]),
        ("kl_divergence", [[1, 0]]),
        ("binary_cross_entropy", [[0.5, 1]]),
        ("binary_cross_entropy", [[1, 1]]),
    ],
)
def test_negative_zero_is_a_probability_of_zero(name, y, dtype):
    value, grad = getattr(fastloss, name)(y, np.array([[-0.0, 1]], dtype), return_grad=True)
    assert (value, grad[0, 0]) == (inf, -inf)


@pytest.mark.parametrize("y", [[0], [[1, 0, 0]]])
def test_z_loss_at_an_infinite_logit(y):
    value, grad = fastloss.softmax_cross_entropy(y, [[inf, 0, 1]], z_loss=1e-4, return_grad=True)
    assert value == inf
    assert_array_equal(grad, [[inf, 0, 0]])


@both_dtypes
@pytest.mark.parametrize("ignored", [2**24 + 1, 2**31 - 1, 2**53, 2**62 + 1])
def test_a_huge_ignore_index_is_not_confused_with_its_neighbour(ignored, dtype):
    loss = fastloss.SoftmaxCrossEntropy(ignore_index=ignored)
    assert loss([ignored, 0], np.array([[0, 0], [-inf, 1]], dtype)) == inf
    with pytest.raises(ValueError, match=r"y_true\[0\]"):
        loss([ignored - 1, 0], np.zeros((2, 2), dtype))


@pytest.mark.parametrize("labels", [np.int64([2**63 - 1, 0]), np.uint64([2**64 - 1, 0])])
@pytest.mark.parametrize("row", [[0, 0], [-inf, 1]])
def test_the_largest_integer_as_ignore_index(labels, row):
    value = fastloss.softmax_cross_entropy(labels, [[0, 0], row], ignore_index=labels[0])
    assert value == pytest.approx(fastloss.softmax_cross_entropy(0, row))


def test_weights_far_apart():
    weights = f32([1e15, 1e-30])
    _, grad = fastloss.mse(f32([0, 0]), f32([0, 1e18]), sample_weight=weights, return_grad=True)
    share = float(weights[1]) / float(weights[0])
    assert_allclose(grad, [0, 2 * float(f32(1e18)) * share], rtol=SINGLE)
    p = f32([[1, 0], [1e-20, 1]])
    _, grad = fastloss.categorical_cross_entropy([0, 0], p, sample_weight=weights, return_grad=True)
    assert_allclose(grad[1, 0], -share / float(p[1, 0]), rtol=SINGLE)


def test_a_bad_weight_is_refused_even_with_no_samples():
    with pytest.raises(ValueError, match=r"sample_weight\[1\] is -1"):
        fastloss.mse(np.ones((2, 0)), 0, sample_weight=[1, -1], reduction="sum")


def test_a_tiny_target_under_light_weights():
    y, z = f32([[1e-33, 0], [0, 1]]), np.zeros((2, 2), f32)
    _, grad = fastloss.softmax_cross_entropy(y, z, sample_weight=[1e-10] * 2, return_grad=True)
    assert_allclose(grad[0], np.array([-1, 1]) * float(y[0, 0]) / 4, rtol=SINGLE)


def test_a_subnormal_probability_beside_a_tiny_target():
    y, z = f32([[1, 6e-37]]), f32([[0, -88]])
    _, grad = fastloss.softmax_cross_entropy(y, z, return_grad=True)
    assert_allclose(grad[0, 1], math.exp(-88) - float(y[0, 1]), rtol=SINGLE)


def test_z_loss_lifts_a_subnormal_probability():
    z = f32([[1e6, 1e6 - 90]])
    _, grad = fastloss.softmax_cross_entropy([0], z, z_loss=1e-4, return_grad=True)
    assert_allclose(grad[0, 1], 201 * math.exp(-90), rtol=SINGLE)


def test_a_subnormal_target_times_its_class_weight():
    y, z, weights = f32([[3e-45, 0]]), f32([[-2e29, 0]]), [0.125, 1]
    value = fastloss.softmax_cross_entropy(y, z, class_weight=weights, reduction="sum")
    assert_allclose(value, float(y[0, 0]) / 8 * -float(z[0, 0]), rtol=SINGLE)


def test_hessian_products_that_only_just_fit():
    p, v = f32([[1e-40, 1]]), f32([[1e-10, 1]])
    expected = -v.astype(float) / p
    assert_allclose(fastloss.Entropy().hessp(p, v), expected, rtol=SINGLE)
    v = f32([[3e38, -3e38]])
    assert_allclose(fastloss.SoftmaxCrossEntropy().hessp([0], f32([[0, 0]]), v), v / 2, rtol=SINGLE)


def test_a_subnormal_delta():
    values = fastloss.pseudo_huber([0, 0], [0, 1e10], delta=1e-310, reduction="none")
    assert_allclose(values, [0, 1e-310 * 1e10], rtol=1e-15)


@pytest.mark.parametrize("small", [1e-3, 1e-5])
def test_rmse_curvature_where_one_sample_has_nearly_all_the_error(small):
    pred = f32([3, small])
    squares = pred.astype(float) ** 2
    expected = squares[::-1] / squares.sum() / (2 * math.sqrt(squares.mean()))
    assert_allclose(fastloss.RMSE().grad_and_hess(f32([0, 0]), pred)[1], expected, rtol=2 * SINGLE)


@pytest.mark.parametrize("loss", [fastloss.MSE(), fastloss.RMSE()], ids=repr)
def test_a_masked_direction_counts_as_zero(loss):
    v = np.ma.array([1.0, 1, nan], mask=[0, 0, 1])
    assert_array_equal(loss.hessp(0, [1, 2, 3], v), loss.hessp(0, [1, 2, 3], [1, 1, 0]))


@both_dtypes
@pytest.mark.parametrize("name", ["softmax_cross_entropy", "softmax_focal", "kl_divergence"])
@pytest.mark.parametrize("samples", [5, 21])
def test_many_classes_in_fortran_order(name, samples, dtype):
    problem = variant(name, 1).draw(samples, dtype, classes=600)
    weights = np.arange(samples) % 4
    columns = problem.map(np.asfortranarray)
    problem.assert_right(columns.run(sample_weight=weights), weights)


def test_many_classes_on_a_middle_axis_with_a_hard_sample():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(3, 700, 21)).astype(f32), rng.integers(0, 700, (3, 21))
    z[1, y[1, 20], 20] = inf
    loss = fastloss.SoftmaxCrossEntropy
    got = loss(axis=1).value_and_grad(y, z, reduction="none")
    expected = loss().value_and_grad(y, z.transpose(0, 2, 1).astype(float), reduction="none")
    assert_allclose(got[0], expected[0], rtol=SINGLE)
    assert_allclose(got[1].transpose(0, 2, 1), expected[1], rtol=SINGLE)


def test_more_ties_than_float32_counts():
    classes = 2**24 + 2**22
    x = np.zeros((classes, 4), f32)
    assert_allclose(special.logsumexp(x, axis=0), [math.log(classes)] * 4, rtol=SINGLE)


class Scaled(fastloss.Huber):
    def __init__(self, factor):
        super().__init__(delta=2.0)
        object.__setattr__(self, "factor", factor)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda loss: pickle.loads(pickle.dumps(loss))])
def test_a_subclass_with_its_own_arguments(clone):
    twin = clone(Scaled(3))
    assert (twin.factor, twin(0, 10)) == (3, 18)
    assert twin == Scaled(3) != Scaled(4)


def test_a_list_of_masked_rows_keeps_its_masks():
    assert fastloss.mse([np.ma.array([1.0, 100], mask=[0, 1])] * 2, np.ones((2, 2))) == 0


def test_a_masked_parameter_is_refused():
    with pytest.raises(ValueError, match="pos_weight is masked"):
        fastloss.SigmoidCrossEntropy(pos_weight=np.ma.array([3.0], mask=[1]))


def test_a_parameter_too_large_for_a_float():
    with pytest.raises(ValueError, match="delta"):
        fastloss.Huber(delta=10**400)


def test_an_array_parameter_that_changes_between_calls():
    weights, z = np.ones(2), np.zeros((1, 2))
    options = {"class_weight": weights, "reduction": "sum"}
    before = fastloss.softmax_cross_entropy([0], z, **options)
    weights[0] = 4
    assert fastloss.softmax_cross_entropy([0], z, **options) == 4 * before


def test_numpy_error_settings_do_not_reach_inside():
    with np.errstate(all="raise"):
        assert fastloss.BinaryCrossEntropy(eps=1e-40)(1, 0) == pytest.approx(-math.log(1e-40))
        assert fastloss.mse([1e-60, 0], f32(0), return_grad=True)[1] == 0


def test_special_functions_take_scipys_other_spellings():
    assert special.softmax(3.0, axis=0) == 1
    assert special.logsumexp(f32([0, 0]), b=np.float64(2)).dtype == np.float64
    out = np.full((2, 2), 9.0)
    assert special.expit(f32([0, 0]), (out,), where=[True, False]) is out
    assert_array_equal(out, [[0.5, 9]] * 2)
