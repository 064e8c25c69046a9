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
