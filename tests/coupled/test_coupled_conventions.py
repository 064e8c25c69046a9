"""What all the losses that couple rows have in common."""

import pickle

import numpy as np
import pytest
from coupled_problems import (
    LISTS,
    NDCG,
    PROBLEMS,
    assert_close,
    check_first_order,
    check_second_order,
    has_values,
    overlap,
    ranking,
    survival,
)

import fastloss
from fastloss import streaming

each = pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)


@each
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_against_the_oracle(problem, dtype):
    problem = problem._replace(z=problem.z.astype(dtype))
    for reduction in ("mean", "sum", "none")[: 2 + has_values(problem.loss)]:
        check_first_order(problem, 4, reduction=reduction)
    value, grad = problem.through(fastloss, return_grad=True)
    assert (type(value), grad.dtype) == (np.float64, dtype)
    assert_close(problem.through(fastloss), value, 2, dtype)


@each
def test_second_derivatives(problem):
    check_second_order(problem)


@each
def test_upstream(problem):
    bound, z = problem.bound(), problem.z
    value, grad = bound.value_and_grad(z)
    scaled = bound.value_and_grad(z, upstream=-3)
    assert scaled[0] == value
    assert_close(scaled[1], -3 * grad)
    if not has_values(problem.loss):
        with pytest.raises(ValueError, match="reduction"):
            bound(z, reduction="none")
        return
    upstream = np.cos(np.arange(len(bound(z, reduction="none"))))
    v = np.sin(np.arange(z.size)).reshape(z.shape)
    ahead, behind = (bound(z + step * v, reduction="none") @ upstream for step in (1e-6, -1e-6))
    grad = bound.value_and_grad(z, reduction="none", upstream=upstream)[1]
    assert np.vdot(grad, v) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)
    with pytest.raises(ValueError, match="a reduced loss takes one number"):
        bound.value_and_grad(z, upstream=upstream)


@each
def test_out(problem):
    bound, z = problem.bound(), problem.z
    grad, hess = bound.grad_and_hess(z)
    strided = np.full((*z.shape[::-1], 2), np.nan).T
    outs = bound.grad_and_hess(z, out=(first := strided[0], strided[1]))
    assert outs[0] is first
    np.testing.assert_array_equal(strided, [grad, hess])
    np.testing.assert_array_equal(bound.hessp(z, grad, out=first), bound.hessp(z, grad))
    own = z.copy()
    assert bound.value_and_grad(own, out=own)[0] == bound(z)
    assert_close(own, grad)
    half = z.astype(np.float16)
    expected = bound.value_and_grad(half)[1].astype(np.float16)
    np.testing.assert_array_equal(bound.value_and_grad(half, out=half)[1], expected)
    with pytest.raises(ValueError, match="overlaps y_pred"):
        bound.value_and_grad(own, out=own[::-1])
    with pytest.raises(ValueError, match="overlap each other"):
        bound.grad_and_hess(z, out=(own, own))
    with pytest.raises(ValueError, match="dtype"):
        bound.value_and_grad(z, out=half)


@each
def test_masks_hide_anything(problem):
    mask = np.random.default_rng(0).random(problem.z.shape) < 0.1
    masked = problem._replace(z=np.ma.MaskedArray(np.where(mask, np.nan, problem.z), mask))
    check_first_order(masked)
    assert problem.bound()(masked.z) == masked.through(fastloss)
    mask = np.random.default_rng(0).random(problem.y.shape) < 0.1
    check_first_order(problem._replace(y=np.ma.MaskedArray(np.where(mask, -7, problem.y), mask)))


@each
def test_a_bound_loss_keeps_its_own_data(problem):
    y, data = problem.y.copy(), {name: array.copy() for name, array in problem.data.items()}
    bound = problem.loss.bind(y, **data)
    for array in (y, *data.values()):
        array[...] = 0
    assert bound(problem.z) == pickle.loads(pickle.dumps(bound))(problem.z)
    assert bound(problem.z) == problem.through(fastloss)


@pytest.mark.parametrize("name", ["cox-all", "lists-weighted", "pairs-weighted", "sigmoid-one"])
@pytest.mark.parametrize("factor", [0, 1e-60, 1e60])
def test_weights_of_any_size(name, factor):
    problem = PROBLEMS[name]
    data = problem.data | {"sample_weight": problem.data["sample_weight"] * factor}
    check_first_order(problem._replace(z=problem.z.astype(np.float32), data=data))
    check_first_order(problem._replace(data=data), reduction="sum")


@each
def test_no_rows(problem):
    data = {name: array[:0] for name, array in problem.data.items()}
    if getattr(problem.loss, "axis", None) == 0:
        empty = problem._replace(y=problem.y[:, :0], z=problem.z[:, :0])
    else:
        empty = problem._replace(y=problem.y[:0], z=problem.z[:0], data=data)
    value, grad = empty.through(fastloss, reduction="sum", return_grad=True)
    assert (value, grad.shape) == (0, empty.z.shape)
    with pytest.raises(ValueError, match="mean of no samples"):
        empty.through(fastloss)


def test_threads_change_no_bit():
    problems = [
        survival(20_000, strata=900, late=True),
        ranking(LISTS, 20_000, groups=900),
        ranking(NDCG, 20_000, groups=900),
        overlap(fastloss.SoftmaxDice(), (2, 20_000, 3)),
    ]
    before = fastloss.get_num_threads()
    try:
        for problem in problems:
            results = []
            for threads in (1, 3):
                fastloss.set_num_threads(threads)
                value, grad = problem.through(fastloss, return_grad=True)
                results.append((value, grad.tobytes()))
            assert results[0] == results[1]
    finally:
        fastloss.set_num_threads(before)


def test_what_adds_up_batches_refuses():
    for loss in (fastloss.CoxNLL(), LISTS, fastloss.SoftmaxDice()):
        with pytest.raises(TypeError, match="compares rows with each other"):
            streaming.LossMean(loss)


def test_an_override_is_not_ignored():
    class Doubled(fastloss.CoxNLL):
        def __call__(self, *arrays, **options):
            return 2 * super().__call__(*arrays, **options)

    with pytest.raises(TypeError, match="define"):
        Doubled().bind([[1, 1]])
