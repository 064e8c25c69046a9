import math
import tracemalloc

import numpy as np
import pytest
from coupled_problems import assert_close, check_first_order, overlap

from fastloss import SigmoidDice, SoftmaxDice, sigmoid_dice, softmax_dice

each = pytest.mark.parametrize("Dice", [SoftmaxDice, SigmoidDice])


@each
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40, 3), 1), ((3, 40), 0), ((40, 3, 2), 1), ((2, 3, 5, 4), 2), ((2, 300), 1)],
)
def test_any_layout(Dice, shape, axis):
    problem = overlap(Dice(axis=axis), shape, weighted=True)
    check_first_order(problem)
    check_first_order(problem._replace(z=np.asfortranarray(problem.z, np.float32)))


@each
def test_many_tiles_and_pieces(Dice):
    loss, y, z, _ = overlap(Dice(axis=1), (1, 3, 37))
    value, grad = loss.value_and_grad(y, z)
    for dtype in (np.float32, np.float64):
        many = loss.value_and_grad(np.tile(y, 2000), np.tile(z.astype(dtype), 2000))
        assert_close(many[0], value, 4, dtype)
        assert_close(many[1] * 2000, np.tile(grad, 2000), 8, dtype)


@pytest.mark.parametrize("soft", [False, True])
def test_sums_over_many_classes_do_not_drift(isa, soft):
    problem = overlap(SoftmaxDice(alpha=0.3, beta=0.9, smooth=0.5), (12, 1000), soft=soft)
    check_first_order(problem._replace(z=problem.z.astype(np.float32)), 4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_way_to_a_sigmoids_gradient(isa, dtype, weighted):
    loss, y, z, data = overlap(SigmoidDice(axis=1), (2, 2, 1100), soft=True, weighted=weighted)
    bound, z = loss.bind(y.astype(dtype), **data), z.astype(dtype)
    if weighted:
        z.swapaxes(1, 2)[data["sample_weight"] == 0] = np.nan
    expected = bound.grad_and_hess(z)[0]
    assert_close(bound.value_and_grad(z)[1], expected, 2, expected.dtype)
    for out in np.empty_like(z, order="F"), z:
        bound.value_and_grad(z, out=out)
        np.testing.assert_allclose(
            out, expected, 4 * np.finfo(dtype).eps, 4e-4 * np.finfo(dtype).eps
        )


def test_a_mask_without_the_axis_of_its_one_class():
    loss, y, z, _ = overlap(SigmoidDice(axis=1), (3, 1, 5, 4))
    np.testing.assert_equal(loss.value_and_grad(y[:, 0], z), loss.value_and_grad(y, z))


def test_a_good_fit_keeps_its_digits():
    z = 40 * np.eye(2)
    for dtype in (np.float32, np.float64):
        value, grad = softmax_dice([0, 1], z.astype(dtype), return_grad=True)
        np.testing.assert_allclose([value, *-2 * grad.diagonal()], math.exp(-40), 1e-6)


def test_an_absent_class():
    assert softmax_dice([0], [[0, -np.inf]]) == 0  # 0/0 is 1.
    assert sigmoid_dice([0, 0], [-np.inf, -np.inf], return_grad=True)[1].tolist() == [0, 0]
    assert softmax_dice([0], np.float32([[0, -200]])) == 0.5  # Its probability is not 0.


def test_a_skipped_image_is_not_in_the_mean():
    loss, y, z, _ = overlap(SoftmaxDice(per_sample=True))
    z[2] = np.nan
    assert loss(y, z, sample_weight=[1, 1, 0]) == loss(y[:2], z[:2])
    assert np.isnan(loss(y, z, reduction="none")).tolist() == [False, False, True]


@each
def test_no_temporary_of_the_logits_size(Dice):
    loss, y, z, _ = overlap(Dice(axis=1), (2, 16, 100, 100))
    loss(y, z)
    tracemalloc.start()
    loss.value_and_grad(y, z, out=z)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < z.nbytes / 4


def test_bad_input_is_named():
    z = np.zeros((2, 3))
    with pytest.raises(ValueError, match=r"y_true\[1\] is 3"):
        softmax_dice([0, 3], z)
    with pytest.raises(ValueError, match=r"y_true\[1, 2\] is 2"):
        SigmoidDice().bind([[0, 0, 0], [0, 0, 2]])
    with pytest.raises(ValueError, match=r"y_true has shape \(2,\)"):
        sigmoid_dice([0, 1], z)
    with pytest.raises(ValueError, match="axis=2"):
        softmax_dice([0, 1], z, axis=2)
    with pytest.raises(ValueError, match="per_sample needs the samples on the first axis"):
        softmax_dice([0, 1, 0], z, axis=0, per_sample=True)
    with pytest.raises(ValueError, match="alpha must be finite and not negative"):
        SoftmaxDice(alpha=-1)
    with pytest.raises(TypeError, match="no groups"):
        SoftmaxDice().bind([0, 1], groups=[0, 1])
