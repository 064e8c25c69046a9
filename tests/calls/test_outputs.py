"""`upstream=`, and `out=` for Hessians and for half precision."""

import ml_dtypes
import numpy as np
import pytest
from problems import (
    ALL_PLAIN,
    assert_identical,
    assert_near,
    both_dtypes,
    flatten,
    has_hessian,
    over,
)

import fastloss


def rooms(problem):
    arrays = tuple(np.full_like(array, np.nan) for array in problem.predictions)
    return arrays if len(arrays) > 1 else arrays[0]


def directions(problem):
    arrays = tuple(np.cos(array) for array in problem.predictions)
    return arrays if len(arrays) > 1 else arrays[0]


@over(ALL_PLAIN)
@both_dtypes
@pytest.mark.parametrize("upstream", [2.5, -3, 0.0, np.float32(1e-30)])
def test_a_number_multiplies_the_gradient_only(variant, dtype, upstream):
    problem = variant.draw(70, dtype)
    value, *grads = problem.run()
    got = flatten(problem.build().value_and_grad(*problem.args, upstream=upstream))
    assert_near(got[0], value, dtype)
    for part, grad in zip(got[1:], grads, strict=True):
        expected, limits = grad.astype(float) * float(upstream), np.finfo(dtype)
        tolerance = max(16 * limits.eps * abs(expected).max(), limits.tiny)
        np.testing.assert_allclose(part, expected, rtol=0, atol=tolerance)


@over(ALL_PLAIN, lambda loss: loss.name != "rmse" and not loss.compares)
@pytest.mark.parametrize(("classes", "order"), [(3, "C"), (3, "F"), (130, "C"), (130, "F")])
def test_a_number_for_each_sample(variant, classes, order, isa):
    problem = variant.draw(150, "float32", classes=classes).map(lambda a: a.copy(order))
    weight, upstream = np.arange(150) % 3, np.cos(np.arange(150, dtype="f4"))
    value, *grads = problem.run(sample_weight=weight, reduction="none")
    expected = value, *(grad * problem.per_entry(upstream) for grad in grads)
    upstream[weight == 0] = np.resize([np.inf, np.nan], 50)  # A skipped sample stays 0.
    got = problem.build().value_and_grad(
        *problem.args, sample_weight=weight, reduction="none", upstream=upstream
    )
    if variant.loss.name in ("ctc", "pairwise_logistic"):  # They round once, after the product.
        assert_near(got, expected, "float32")
    else:
        assert_identical(got, expected)


def test_upstream_of_the_wrong_shape():
    y = np.zeros(4)
    with pytest.raises(ValueError, match='reduction="none"'):
        fastloss.MSE().value_and_grad(y, y, upstream=y)
    with pytest.raises(ValueError, match=r"upstream has shape \(3,\)"):
        fastloss.MSE().value_and_grad(y, y, reduction="none", upstream=y[1:])


@over(ALL_PLAIN, has_hessian)
@both_dtypes
def test_hessians_into_given_arrays(variant, dtype):
    problem = variant.draw(70, dtype)
    loss, v = problem.build(), directions(problem)
    out = rooms(problem), rooms(problem)
    got = loss.grad_and_hess(*problem.args, out=out)
    assert list(map(id, flatten(got))) == list(map(id, flatten(out)))
    assert_identical(out, loss.grad_and_hess(*problem.args))
    product = loss.hessp(*problem.args, v)
    assert_identical(loss.hessp(*problem.args, v, out=out[0]), product)
    assert_identical(out[0], product)
    loss.hessp(*problem.args, v, out=v)
    assert_near(v, product, dtype)


def test_outputs_may_not_overlap():
    y, pred, room = np.zeros(4), np.ones(4), np.ones(5)
    with pytest.raises(ValueError, match="another array of out"):
        fastloss.MSE().grad_and_hess(y, pred, out=(room[:4], room[1:]))
    with pytest.raises(ValueError, match="part of v"):
        fastloss.MSE().hessp(y, pred, room[:4], out=room[1:])
    with pytest.raises(TypeError, match="pair"):
        fastloss.MSE().grad_and_hess(y, pred, out=room[:4])
    assert np.all(room == 1)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("step", [1, 3])
def test_a_half_precision_gradient_is_rounded_once(half, step, isa):
    """Every value of the type times factors that make ties, subnormals and overflows."""
    pred = np.arange(2**16, dtype=np.uint16).view(half)
    for upstream in (1.5, 0.5 + 2.0**-12, 3 * 2.0**-12, 100.0):
        out = np.empty(2**16 * step, half)[::step]
        options = {"reduction": "sum", "upstream": upstream}
        fastloss.MSE().value_and_grad(0, pred, out=out, **options)
        with np.errstate(all="ignore"):
            expected = fastloss.MSE().value_and_grad(0, pred, **options)[1].astype(half)
            np.testing.assert_array_equal(out.astype("f4"), expected.astype("f4"))
