"""`grad_and_hess` and `hessp`, against differences of the gradient and against mpmath."""

import numpy as np
import pytest
from awkward import fortran, strided
from problems import PLAIN, VARIANTS, assert_near, both_dtypes, each_isa, flatten, over

import fastloss


def hessp(problem, directions, **keywords):
    v = directions[0] if len(directions) == 1 else tuple(directions)
    return flatten(problem.build().hessp(*problem.args, v, **problem.keywords(**keywords)))


def grad_and_hess(problem, **keywords):
    parts = flatten(problem.build().grad_and_hess(*problem.args, **problem.keywords(**keywords)))
    return parts[: len(parts) // 2], parts[len(parts) // 2 :]


def directions_for(problem):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=x.shape) * abs(x)).astype(x.dtype) for x in problem.predictions]


@over(VARIANTS)
@pytest.mark.parametrize("weighted", [False, True])
def test_hessp_matches_differences_of_the_gradient(variant, weighted, isa):
    for n, classes in [(71, 5), (4, 131)][: 1 + variant.loss.rows]:
        problem, step = variant.draw(n, classes=classes), 1e-7
        directions = directions_for(problem)
        truth = problem.args[: -len(directions)]
        pairs = list(zip(problem.predictions, directions, strict=True))
        up, down = (
            problem.with_args(*truth, *(x + by * v for x, v in pairs)) for by in (step, -step)
        )
        for reduction in problem.reductions:
            weights = np.arange(n) % 3 if weighted else None
            keywords = {"reduction": reduction, "sample_weight": weights}
            got = hessp(problem, directions, **keywords)
            for hv, a, b in zip(got, up.run(**keywords)[1:], down.run(**keywords)[1:], strict=True):
                noise = 1e-7 * abs(a).max()
                np.testing.assert_allclose(hv, (a - b) / (2 * step), rtol=1e-5, atol=noise)


@over(VARIANTS)
def test_hessian_is_the_diagonal_of_hessp(variant):
    problem = variant.draw(4, classes=3)
    for reduction in problem.reductions:
        keywords = {"reduction": reduction, "sample_weight": [2, 0, 1, 0.5]}
        grads, diagonals = grad_and_hess(problem, **keywords)
        assert_near(grads, problem.run(**keywords)[1:])
        expected = [np.zeros_like(x) for x in problem.predictions]
        for which, diagonal in enumerate(expected):
            for at in np.ndindex(diagonal.shape):
                unit = [np.zeros_like(x) for x in problem.predictions]
                unit[which][at] = 1
                diagonal[at] = hessp(problem, unit, **keywords)[which][at]
        assert_near(diagonals, tuple(expected))


@over(VARIANTS, lambda loss: loss.name != "rmse")
@both_dtypes
def test_hessian_keeps_its_digits(variant, dtype):
    """Also for confident predictions, where a form such as `p*(1 - p)` loses all of them."""
    pytest.importorskip("mpmath")
    import exact

    problem = variant.draw(6 if variant.loss.rows else 20, dtype, classes=3, reach=15)
    if variant.loss.name in ("mae", "pinball", "expectile", "log_cosh"):
        # No residual at a kink, and none rounded: log-cosh's curvature would magnify that.
        problem = problem.with_args(np.zeros_like(problem.pred), problem.pred)
        problem.pred[problem.pred == 0] = 1
    full = exact.hessians(problem)
    diagonal = np.einsum("nkk->nk", full)
    # Where the second derivative is a difference, its terms are about the size of the gradient's.
    cancels = variant.loss.exponent or "z_loss" in problem.options
    size = np.reshape(problem.sizes()[1], (len(full), -1)) if cancels else 0
    size = size + abs(problem.run(reduction="none")[1]).reshape(len(full), -1) * bool(cancels)
    limits = np.finfo(dtype)
    tolerance = 16 * limits.eps * problem.growth()[:, None] * (abs(diagonal) + size) + limits.tiny
    for _ in each_isa():
        got = np.column_stack(grad_and_hess(problem, reduction="none")[1])
        assert got.dtype == dtype
        np.testing.assert_array_less(abs(got - diagonal), tolerance)


@over(PLAIN)
def test_skipped_samples_have_no_curvature(variant):
    problem, kept = variant.draw(), np.arange(23) % 3 > 0
    directions = directions_for(problem)
    rest = problem.map(lambda array: array[kept])
    expected = (*grad_and_hess(rest)[1], *hessp(rest, [v[kept] for v in directions]))
    for array in (*problem.predictions, *directions):
        array[~kept] = np.nan
    got = grad_and_hess(problem, sample_weight=kept)[1]
    got += hessp(problem, directions, sample_weight=kept)
    assert not any(part[~kept].any() for part in got)
    assert_near(tuple(part[kept] for part in got), expected)


@over(PLAIN)
@pytest.mark.parametrize("form", [fortran, strided])
def test_curvature_of_large_awkward_arrays(variant, form):
    small = variant.draw(dtype="float32")
    directions = directions_for(small)
    order = np.arange(23 * 1000) % 23
    large = small.map(lambda array: form(array[order]))
    got = (*grad_and_hess(large)[1], *hessp(large, [form(v[order]) for v in directions]))
    if variant.loss.name == "rmse":  # its diagonal does not simply scale with repetition
        got, expected = got[1:], hessp(small, directions)
    else:
        expected = (*grad_and_hess(small)[1], *hessp(small, directions))
    assert_near(tuple(part * 1000 for part in got), tuple(x[order] for x in expected), "float32")


@over(PLAIN, lambda loss: not loss.rows and loss.name != "gaussian_nll")
def test_scalar_prediction_has_one_second_derivative(variant):
    problem = variant.draw()
    scalar = problem.with_args(problem.args[0], 0.3)
    spread = problem.with_args(problem.args[0], np.full(23, 0.3))
    expected = (hessp(spread, [np.ones(23)])[0].sum(),)
    assert_near(grad_and_hess(scalar)[1], expected)
    assert_near(hessp(scalar, [1.0]), expected)


@over(PLAIN)
def test_direction_of_another_shape(variant):
    problem = variant.draw()
    with pytest.raises(ValueError, match=r"\bv\b"):
        hessp(problem, [v[:-1] for v in directions_for(problem)])


@both_dtypes
@pytest.mark.parametrize("layout", [np.array, fortran])
@pytest.mark.parametrize("classes", [2, 3, 10, 40])
@pytest.mark.parametrize("reach", [1, 12, 30])
def test_softmax_product_on_many_short_rows(dtype, layout, classes, reach, isa):
    """Against the sum over pairs of `p_j p_k (v_j - v_k)`, which subtracts no mean."""
    rng = np.random.default_rng(classes)
    z = rng.uniform(-reach, reach, (333, classes)).astype(dtype)
    v = (rng.standard_normal(z.shape) + 1000).astype(dtype)
    weight = rng.integers(0, 3, len(z))
    p = np.exp(z.astype(float))
    p /= p.sum(axis=1, keepdims=True)
    pairs = (v[:, :, None].astype(float) - v[:, None]) * p[:, :, None] * p[:, None]
    pairs *= weight[:, None, None]
    loss, y = fastloss.SoftmaxCrossEntropy(), rng.integers(0, classes, len(z))
    product = loss.hessp(y, layout(z), layout(v), sample_weight=weight, reduction="sum")
    # Measured from the top class's v, the terms of the mean are those of that class's sum.
    of_mean = abs(pairs)[np.arange(len(z)), z.argmax(axis=1)].sum(axis=1) / p.max(axis=1)
    sizes = abs(pairs).sum(axis=2) + p * of_mean[:, None]
    assert (abs(product - pairs.sum(axis=2)) <= 8 * np.finfo(dtype).eps * sizes).all()
