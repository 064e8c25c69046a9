"""A term that underflows alone is right once a weight, `upstream` or `v` has made it ordinary."""

import math

import mpmath as mp
import numpy as np
import pytest

import fastloss

ROWS = 70


@fastloss.define
def Exponential(y, z):
    return np.exp(-y * z)


def of_residual(value, slope, curvature):
    """For a loss that is `value * r^2` near 0."""

    def case(depth):
        r = mp.mpf(2) ** -round(depth / math.log(4))
        return 0, float(r), value * r * r, slope * r, curvature

    return case


def confident(truth, sign=1, power=1):
    """For a loss that is `exp(-power * z)` at a large logit."""

    def case(depth):
        z = float(round(depth / power))
        tail = mp.exp(-power * z)
        return truth, sign * z, tail, -sign * power * tail, power**2 * tail

    return case


def confident_row(truth, power=1):
    def case(depth):
        _, z, value, slope, curvature = confident(1, 1, power)(depth)
        return truth, [z, 0], value, [slope, -slope], [curvature, curvature]

    return case


def far_residual(depth):
    r = depth // 2
    return 0, r, r - mp.log(2), 1, 4 * mp.exp(-2 * r)


def certain(depth):
    tail = mp.exp(-depth)
    slope, curvature = depth * tail, (depth - 1) * tail
    return None, [depth, 0], slope + tail, [-slope, slope], [curvature, curvature]


# A loss, and from a depth its truth, prediction, value, gradient and Hessian's diagonal, of which
# some are about exp(-depth).
CASES = [
    (fastloss.MSE(), of_residual(1, 2, 2)),
    (fastloss.Huber(), of_residual(0.5, 1, 1)),
    (fastloss.PseudoHuber(), of_residual(0.5, 1, 1)),
    (fastloss.LogCosh(), of_residual(0.5, 1, 1)),
    (fastloss.LogCosh(), far_residual),
    (fastloss.PoissonNLL(), confident(0, -1)),
    (fastloss.SigmoidCrossEntropy(), confident(1)),
    (fastloss.SigmoidFocal(gamma=3.0, alpha=None), confident(0, -1, 4)),
    (fastloss.SigmoidFocal(gamma=1.0, alpha=None), confident(1, 1, 2)),
    (Exponential(), confident(1)),
    (fastloss.SoftmaxCrossEntropy(), confident_row(0)),
    (fastloss.SoftmaxCrossEntropy(), confident_row([1, 0])),
    (fastloss.SoftmaxKLDivergence(), confident_row([1, 0])),
    (fastloss.SoftmaxFocal(gamma=3.0), confident_row(0, 4)),
    (fastloss.SoftmaxEntropy(), certain),
]
# Just beyond the normal numbers, among the subnormal ones, and far below them.
DEPTHS = [("float32", 92), ("float32", 104), ("float32", 160)]
DEPTHS += [("float64", 712), ("float64", 728), ("float64", 1400)]
each_depth = pytest.mark.parametrize(("dtype", "depth"), DEPTHS)


def lifting(depth, dtype):
    """A power of two that brings exp(-depth) just into the normal numbers."""
    return 2.0 ** (math.ceil(depth / math.log(2)) + np.finfo(dtype).minexp + 2)


def assert_scaled(got, exact, factor, dtype, bound):
    expected = np.array(np.array(exact, object) * mp.mpf(factor), float)
    rtol = bound * np.finfo(dtype).eps
    np.testing.assert_allclose(got, np.broadcast_to(expected, np.shape(got)), rtol=rtol)


@pytest.mark.parametrize(("loss", "case"), CASES, ids=lambda x: type(x).__name__)
@each_depth
def test_underflow_is_judged_after_the_factors(loss, case, dtype, depth, isa):
    truth, pred, value, grad, hess = case(depth)
    factor, bound = lifting(depth, dtype), 4 + depth * hasattr(loss, "gamma")
    args = [np.array([x] * ROWS, dtype) for x in (truth, pred) if x is not None]
    each = np.full(ROWS, factor, dtype)

    def check(got, exact, count=1):
        assert_scaled(got, exact, factor * count, dtype, bound)

    check(loss(*args, sample_weight=each, reduction="none"), value)
    check(loss(*args, sample_weight=each, reduction="sum"), value, ROWS)
    check(loss.value_and_grad(*args, sample_weight=each, reduction="sum")[1], grad)
    check(loss.value_and_grad(*args, upstream=each, reduction="none")[1], grad)
    check(loss.grad_and_hess(*args, sample_weight=each, reduction="sum")[1], hess)
    v = np.zeros_like(args[-1])
    v.reshape(ROWS, -1)[:, 0] = factor
    check(loss.hessp(*args, v, reduction="sum").reshape(ROWS, -1)[:, 0], np.ravel(hess)[0])


@each_depth
@pytest.mark.parametrize("classes", [2, 150])
def test_class_weights_are_factors_too(dtype, depth, classes, isa):
    logits = np.full((ROWS, classes), -np.inf, dtype)
    logits[:, :2], factor, tail = [depth, 0], lifting(depth, dtype), mp.exp(-depth)
    loss = fastloss.SoftmaxCrossEntropy(class_weight=[factor] * classes)
    values, grad = loss.value_and_grad(np.zeros(ROWS, int), logits, reduction="none")
    assert_scaled(values, tail, factor, dtype, 4)
    assert_scaled(grad, [-tail, tail] + [0] * (classes - 2), factor, dtype, 4)


@pytest.mark.parametrize(("dtype", "depth"), [("float32", 60), ("float64", 600)])
def test_a_tiny_mass_is_a_factor_too(dtype, depth, isa):
    light, tail = float(np.finfo(dtype).tiny) * 2**20, mp.exp(-depth)
    logits = np.array([[depth, 0]] * 64, dtype)
    for options in ({"class_weight": [light, light]}, {"sample_weight": np.full(64, light)}):
        value, grad = fastloss.softmax_cross_entropy(0, logits, return_grad=True, **options)
        assert_scaled(value, tail, 1, dtype, 4)
        assert_scaled(grad, [-tail, tail], 1 / 64, dtype, 4)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("in_place", [False, True])
def test_rows_that_come_back_among_rows_that_do_not(order, in_place, isa):
    depths = np.resize([40, 2000, 712, 1e4, 725, 60, 740], 300)
    logits = np.stack([depths, 0 * depths, -1e4 - depths], 1).copy(order)
    weights = np.resize([2.0**50, 2.0**60], 300)
    tails = np.array([mp.exp(-d) * w for d, w in zip(depths, weights, strict=True)], float)
    value, grad = fastloss.SoftmaxCrossEntropy().value_and_grad(
        0, logits, sample_weight=weights, reduction="sum", out=logits if in_place else None
    )
    assert value == pytest.approx(tails.sum(), rel=1e-15, abs=0)
    np.testing.assert_allclose(grad, tails[:, None] * [-1, 1, 0], rtol=1e-15)
