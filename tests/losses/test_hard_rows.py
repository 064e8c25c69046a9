"""Rows of classes with NaN, infinities or light weights, among ordinary rows, in both walks."""

from math import inf, nan

import numpy as np
import pytest
from problems import VARIANTS, assert_near, both_dtypes, both_modules, each_isa, over, variant

import fastloss
from fastloss import reference, special

ROWS = [v for v in VARIANTS if v.loss.rows and v.position < 2] + [variant("distillation", 2)]
SHAPES = pytest.mark.parametrize(("n", "classes"), [(70, 3), (18, 101)])


@over(ROWS)
@both_dtypes
@SHAPES
def test_hard_rows_and_their_neighbours_are_right(variant, dtype, n, classes):
    problem = variant.draw(n, dtype, classes=classes)
    pred, true_class = problem.pred, problem.dense[0].argmax(-1)
    pred[1, true_class[1]] = pred[5:7] = nan
    if variant.loss.bad_prediction:
        pred[3, true_class[3]] = pred[-1] = 0
    else:
        pred[3, true_class[3]] = pred[-1] = -inf
        pred[8, 1] = pred[10, true_class[10]] = pred[12, :2] = inf
    for weights, reduction in [(None, "sum"), (np.arange(n) % 5, "none")]:
        expected = problem.run(reference, sample_weight=weights, reduction=reduction)
        problem.check(expected, sample_weight=weights, reduction=reduction)


@over(ROWS)
@both_dtypes
@SHAPES
def test_light_weights_beside_heavy_ones(variant, dtype, n, classes):
    tiny = np.finfo(dtype).tiny
    weights = np.resize(np.array([1, tiny * 64, 0, tiny * 2**30, 3, tiny / 64], dtype), n)
    variant.draw(n, dtype, classes=classes).check(sample_weight=weights)


@both_dtypes
@SHAPES
def test_z_loss_is_infinitely_steep_only_at_an_infinite_logit(dtype, n, classes, isa):
    logits, labels = np.zeros((n, classes), dtype), np.zeros(n, int)
    options = {"z_loss": 0.5, "reduction": "none", "return_grad": True}
    values, grad = fastloss.softmax_cross_entropy(labels, logits, **options)
    logits[1, 1:3] = values[1] = inf
    grad[1] = [-1, inf, inf] + [0] * (classes - 3)
    assert_near(fastloss.softmax_cross_entropy(labels, logits, **options), (values, grad), dtype)


@both_dtypes
def test_an_overflow_beside_a_true_infinity_is_still_rescued(dtype, isa):
    largest = np.finfo(dtype).max
    logits = np.array([[0, -inf], [largest, -largest]], dtype)
    got = fastloss.softmax_cross_entropy([1, 1], logits, sample_weight=[1, 0.25], reduction="none")
    assert got.tolist() == [inf, largest / 2]


@both_dtypes
@pytest.mark.parametrize("classes", [3, 140])
def test_special_functions_of_hard_rows(dtype, classes):
    x = np.full((20, classes), -inf, dtype)
    x[:5, :3] = [[0, 0, -inf], [inf, 0, inf], [nan, -inf, -inf], [inf, nan, 0], [-inf] * 3]
    x[5:, 0] = 1
    p = np.zeros_like(x)
    p[0, :2], p[1, 0], p[1, 2], p[2:5], p[5:, 0] = 0.5, 0.5, 0.5, nan, 1
    total, sign = [np.log(2), inf, nan, nan, -inf] + [1] * 15, [1, 1, nan, nan, 0] + [1] * 15
    for _ in each_isa():
        np.testing.assert_allclose(special.softmax(x, axis=1), p, rtol=1e-6)
        np.testing.assert_allclose(np.exp(special.log_softmax(x, axis=1)), p, rtol=1e-6)
        for b in (None, 1):
            got = special.logsumexp(x, axis=1, b=b, return_sign=True)
            np.testing.assert_allclose(got, (total, sign), rtol=1e-6)


@both_modules
@pytest.mark.parametrize("name", ["categorical_cross_entropy", "kl_divergence"])
@pytest.mark.parametrize(("n", "classes"), [(70, 3), (3, 140)])
def test_with_indices_only_the_true_class_is_read(module, name, n, classes):
    problem = variant(name).draw(n, classes=classes)
    junk = np.resize([nan, -1, 7, inf], (n, classes))
    spoiled = problem.with_args(problem.args[0], np.where(problem.dense[0], problem.pred, junk))
    problem.assert_right(spoiled.run(module))


@both_modules
@pytest.mark.parametrize(
    "name", ["softmax_cross_entropy", "softmax_focal", "softmax_kl_divergence"]
)
def test_a_binary_problem_is_sent_to_the_sigmoid_loss(module, name):
    function = getattr(module, name)
    for y, logits in [([[0], [1]], [[9.0], [-9.0]]), ([1, 0, 1], [9.0, -9.0, 1.0])]:
        with pytest.raises(ValueError, match="sigmoid_cross_entropy"):
            function(y, logits)
    assert function([0, 1, 0], [0.0, 0.0, 0.0]) > 0


@both_modules
@pytest.mark.parametrize("name", ["softmax_cross_entropy", "kl_divergence", "sigmoid_focal"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_target_a_rounding_outside_is_clamped(module, name, dtype):
    eps, pred = np.finfo(dtype).eps, np.float32([[0.25, 0.75]])
    function = getattr(module, name)
    assert function(np.array([[1 + eps, -eps]], dtype), pred) == function([[1, 0]], pred)
    with pytest.raises(ValueError, match="y_true"):
        function(np.array([[1 + 8 * eps, 0]], dtype), pred)
