"""The one-instruction form of two-piece costs gives what the general program does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastloss
from fastloss._define import pieces

FUSED = [
    lambda y, p: abs(p - y),
    lambda y, p: 0.3 * np.maximum(y - p, 0) + 7 * np.maximum(p - y, 0),
    lambda y, p: np.maximum(0.9 * (y - p), 0.1 * (p - y)),
    lambda y, p: (0.9 - (y < p)) * (y - p),
    lambda y, p: np.where(p >= y, 3, 1) * abs(y - p),
    lambda y, p: np.where(y > p, 4 * (y - p), (p - y) ** 2 / 3 + (p - y)),
    lambda y, p: np.where(abs(y - p) < 1.5, (y - p) ** 2 / 3, abs(y - p) - 0.75),
    lambda y, p: np.clip(p - y, -0.5, 0.5) * (p - y - np.clip(p - y, -0.5, 0.5) / 2),
    lambda y, p: np.maximum(abs(p - y) - 0.5, 0),
    lambda y, p: 3 * np.maximum(abs(p - y) - 0.5, 0) ** 2,
    lambda y, p: (p - y) * abs(p - y),
    lambda y, p: np.maximum(0, 1 - y * p),
    lambda y, p: np.maximum(0, 1 - y * p) ** 2,
    lambda y, p: abs(np.exp(p) - y),
    lambda y, p: np.where(abs(p - y) <= 1, (p - y) ** 2, 1),
    lambda y, p: np.minimum(abs(p - y), 1),
    lambda y, p: np.clip(p - y, -1, 2) ** 2,
    lambda y, p: np.maximum((p - y) ** 2, 1),
    lambda y, p: np.where(abs(p - y) < 1, (p - y) ** 2, 2 * abs(p - y)),
]
NOT_FUSED = [
    lambda y, p: abs(p - y - 1) + 2 * abs(p - y),
    lambda y, p: np.where(abs(p - y) <= 1, (p - y) ** 2, 2 * abs(p - y)),
    lambda y, p: (p - y) ** 2,
    lambda y, p: abs(p - y) + (p > y),
    lambda y, p: abs(p - y) ** 3,
    lambda y, p: abs(p - y) * y,
    lambda y, p: abs(p - y) + (p == y),
]


@pytest.mark.parametrize("body", FUSED + NOT_FUSED)
def test_at_and_around_the_knots(isa, monkeypatch, body):
    Loss = fastloss.define(body)
    loss, general = Loss(), Loss()
    assert (pieces.find(loss._formula.loss) is not None) == (body in FUSED)
    loss(0, 0.0)
    monkeypatch.setattr(pieces, "find", lambda loss: None)
    residuals = np.add.outer(np.arange(-12, 13) / 4, [0, 1e-6, -1e-6, 0.1]).ravel()
    y = np.repeat([1.0, -1, 0], len(residuals))
    for dtype in (np.float32, np.float64):
        arguments = y.astype(dtype), (y + np.tile(residuals, 3)).astype(dtype)
        got, expected = (
            each.value_and_grad(*arguments, reduction="none") for each in (loss, general)
        )
        assert_allclose(got, expected, rtol=4 * np.finfo(dtype).eps)


STEPS = [
    lambda a, b, k: a + k,
    lambda a, b, k: a * k,
    lambda a, b, k: a / (k or 3),
    lambda a, b, k: a + k * b,
    lambda a, b, k: a * b,
    lambda a, b, k: abs(a),
    lambda a, b, k: np.sign(a) * b,
    lambda a, b, k: np.maximum(a, k),
    lambda a, b, k: np.minimum(a, b),
    lambda a, b, k: np.where(a > k, b, a),
    lambda a, b, k: np.where(b <= k, k, 1.0) * a,
]
BASES = [lambda y, p: p - y, lambda y, p: y * p, lambda y, p: -np.logaddexp(y, p) + y**3]


def random_cost(seed):
    rng = np.random.default_rng(seed)
    plan = [
        (rng.choice(STEPS), rng.integers(done + 1), rng.choice([0, 0, 1, -1, 0.5, 2, -0.3, 3]))
        for done in range(rng.integers(2, 6))
    ]

    def body(y, p):
        values = [BASES[seed % len(BASES)](y, p)]
        for step, other, number in plan:
            values.append(step(values[-1], values[other], number))
        return values[-1]

    return body


def test_random_costs_on_a_grid_full_of_ties():
    y, pred = np.round(np.random.default_rng(0).normal(size=(2, 64)) * 4) / 4
    beside_nan, fused = np.r_[np.nan, pred[1:]], 0
    for seed in range(300):
        body = random_cost(seed)
        loss = fastloss.define(body)()
        fused += pieces.find(loss._formula.loss) is not None
        value, grad = loss.value_and_grad(y, pred, reduction="none")
        general = loss.value_and_grad(y, beside_nan, reduction="none")[1]
        assert_allclose(value, body(y, pred), 1e-12, 1e-14, err_msg=loss.explain())
        assert_allclose(grad[1:], general[1:], 1e-12, 1e-14, err_msg=loss.explain())
    assert fused > 50
