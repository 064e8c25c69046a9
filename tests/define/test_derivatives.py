"""Values and derivatives against mpmath, and the conventions at kinks and at the ends of ranges."""

import functools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from trees import MPMATH, NUMPY, STEPS, random_tree

import fastloss

POINTS = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32).astype(float)


@functools.cache
def tree_and_oracle(seed):
    formula = random_tree(seed)
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    with mp.workdps(20):
        exact = [
            [mp.diff(functools.partial(formula, MPMATH, mp.mpf(y)), pred, n) for n in orders]
            for y, *pred in POINTS.tolist()
        ]
    loss = fastloss.define(lambda y, a, b: formula(NUMPY, y, a, b))()
    return loss, np.array(exact, float)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-5), (np.float64, 1e-13)])
def test_random_trees(isa, dtype, tolerance):
    for seed in range(2 * len(STEPS)):
        loss, exact = tree_and_oracle(seed)
        y, pred = POINTS[:, 0].astype(dtype), POINTS[:, 1:].astype(dtype)
        value, grad = loss.value_and_grad(y, pred, reduction="none")
        again, diagonal = loss.grad_and_hess(y, pred, reduction="sum")
        row = loss.hessp(y, pred, np.tile([1, 0], (len(y), 1)), reduction="sum")
        assert_array_equal(again, grad)
        assert_array_equal(loss(y, pred, reduction="none"), value)
        assert_allclose(row[:, 0], diagonal[:, 0], rtol=tolerance, atol=tolerance)
        got = np.column_stack([value, grad, row, diagonal[:, 1]])
        assert got.dtype == dtype
        error = abs(got - exact) / (1 + abs(exact).max(1, keepdims=True))
        assert error.max() < tolerance, f"seed {seed}\n{loss.explain()}"


def all_three(body, y, pred, dtype=np.float64):
    loss, y, pred = fastloss.define(body)(), np.asarray(y, dtype), np.asarray(pred, dtype)
    return loss(y, pred, reduction="none"), *loss.grad_and_hess(y, pred, reduction="sum")


@pytest.mark.parametrize(
    ("body", "pred", "grad", "hess"),
    [
        (lambda y, p: abs(p), [-1, 0, 1], [-1, 0, 1], [0, 0, 0]),
        (lambda y, p: np.maximum(p, y), [-1, 0, 1], [0, 0.5, 1], [0, 0, 0]),
        (lambda y, p: np.minimum(3 * p, -p), [-1, 0, 1], [3, 1, -1], [0, 0, 0]),
        (lambda y, p: np.clip(p, 0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0], [0] * 5),
        (lambda y, p: np.sqrt((p - y) ** 2), [-2, 0, 2], [-1, 0, 1], [0, 0, 0]),
        (lambda y, p: abs(p) ** 2, [-2, 0], [-4, 0], [2, 2]),
        (lambda y, p: np.where(p > 0, np.sqrt(p), 0), [-1, 0, 4], [0, 0, 0.25], [0, 0, -1 / 32]),
        (lambda y, p: np.sqrt(np.where(p > 0, p, 0)), [-1, 0, 4], [0, 0, 0.25], [0, 0, -1 / 32]),
        (lambda y, p: np.where(p > 0, np.log(p), p), [-1, 0, 2], [1, 1, 0.5], [0, 0, -0.25]),
        (lambda y, p: np.maximum(p, 0) ** 1.5, [-1, 4], [0, 3], [0, 0.375]),
        (lambda y, p: np.maximum(np.log(p), -1), [0, 1], [0, 1], [0, -1]),
        (lambda y, p: special.xlogy(y, p), [0, 1], [0, 0], [0, 0]),
        (lambda y, p: np.logaddexp(p, y), [0, -np.inf], [0.5, 0], [0.25, 0]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kinks_and_branches_not_taken(isa, body, pred, grad, hess, dtype):
    y = np.zeros(len(pred))
    value, *derivatives = all_three(body, y, pred, dtype)
    with np.errstate(all="ignore"):
        assert_allclose(value, body(y, np.array(pred, float)), rtol=3e-7)
    assert_array_equal(derivatives, [grad, hess])


@pytest.mark.parametrize("share", [lambda y: y / 49, lambda y: 0.1 * y])
def test_a_tie_in_numpy_is_a_tie(share):
    y = np.arange(1.0, 200)
    value, grad, _ = all_three(lambda y, p: abs(p - share(y)), y, share(y))
    assert not value.any()
    assert not grad.any()


def sigmoid(m, x):
    return 1 / (1 + m.exp(-x))


@pytest.mark.parametrize(
    ("formula", "points"),
    [
        (lambda m, x: m.log(1 + x), [1e-20, -1e-9]),
        (lambda m, x: m.log(1 - x), [1e-20]),
        (lambda m, x: m.exp(x) - 1, [1e-20, -1e-9]),
        (lambda m, x: 1 - m.exp(-x), [1e-20]),
        (lambda m, x: m.log(1 + m.exp(x)), [-60, 60, 1e5]),
        (lambda m, x: m.log(m.exp(x) + 1), [-60, 1e5]),
        (sigmoid, [-60, 60, -1e5]),
        (lambda m, x: m.exp(x) / (1 + m.exp(x)), [60, 1e5]),
        (lambda m, x: m.log(sigmoid(m, x)), [-1e5, 60]),
        (lambda m, x: m.log(1 - sigmoid(m, x)), [1e5, 60, -60]),
        (lambda m, x: m.log(m.expit(x)), [-1e5, 60]),
        (lambda m, x: m.log1p(-m.expit(x)), [1e5, -60]),
        (lambda m, x: m.log(1 - m.exp(x)), [-1e-12, -60]),
        (lambda m, x: m.log(m.cosh(x)), [1e-12, 0.99, 1.01, -30, 1e5]),
        (lambda m, x: m.log(m.ndtr(x)), [-50, 8]),
        (lambda m, x: m.tanh(x), [30]),
    ],
)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-6), (np.float64, 3e-15)])
def test_naive_forms_become_stable(formula, points, dtype, rtol):
    points = np.array(points, dtype)
    got = all_three(lambda y, p: formula(NUMPY, p), 0, points, dtype)

    exact = functools.partial(formula, MPMATH)
    with mp.workprec(200):
        for order in range(3):
            near = [x for x in points.tolist() if abs(x) < 100]
            expected = [float(mp.diff(exact, x, order)) for x in near]
            assert_allclose(got[order][abs(points) < 100], expected, rtol=rtol)
    for x, value, grad, hess in zip(points.tolist(), *got, strict=True):
        if abs(x) >= 100:  # Straight or flat by now.
            line = np.array([formula(MPMATH, mp.mpf(np.sign(x) * 20 + k)) for k in (0, 1)], float)
            slope = round(line[1] - line[0])
            assert (grad, hess) == (slope, 0)
            assert value == pytest.approx(line[0] + slope * (x - np.sign(x) * 20), 1e-7, 1e-8)
