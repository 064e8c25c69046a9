"""The linear objective the plain way: whole float64 products around the loss."""

import numpy as np
from scipy import sparse

import fastloss


def draw(rows, features, outputs, dtype="float64", seed=0):
    """A loss, X and y: logistic for one output, and multinomial for more."""
    rng = np.random.default_rng([rows, features, outputs, seed])
    X = rng.standard_normal((rows, features)).astype(dtype)
    loss = fastloss.SoftmaxCrossEntropy() if outputs > 1 else fastloss.SigmoidCrossEntropy()
    y = rng.integers(0, max(outputs, 2), rows)
    y[0] = max(outputs, 2) - 1
    return loss, X, y


def points(objective, dtype="float64"):
    """A point and a direction."""
    rng = np.random.default_rng(1)
    return (rng.standard_normal((2, objective.x0.size)) / objective.n_features**0.5).astype(dtype)


def unfused(objective, X, y, w, v, sample_weight=None):
    X = (X.toarray() if sparse.issparse(X) else np.asarray(X)).astype(np.float64)
    (coef, intercept), (v_coef, v_intercept) = (objective.unpack(x.astype(float)) for x in (w, v))
    scores, change = X @ coef.T + intercept, X @ v_coef.T + v_intercept
    value, slopes = objective.loss.value_and_grad(y, scores, sample_weight=sample_weight)
    bends = objective.loss.hessp(y, scores, change, sample_weight=sample_weight)

    def pulled_back(by_score, penalised):
        for_intercept = by_score.sum(0) * objective.fit_intercept
        return objective.pack(by_score.T @ X + objective.l2 * penalised, for_intercept)

    value += np.sum(objective.l2 * coef**2) / 2
    return value, pulled_back(slopes, coef), pulled_back(bends, v_coef)


def assert_close(got, expected, tolerance=1e-13):
    assert np.shape(got) == np.shape(expected)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def check(objective, X, y, sample_weight=None, *, rows=None, dtype="float64", at=None):
    """Hold the value, gradient and Hessian product to those of these rows alone."""
    w, v = points(objective, dtype)
    w = w if at is None else at
    tolerance = 1e-13 if dtype == "float64" else 1e-5
    value, grad = objective(w, rows=rows)
    product = objective.hessp(w, v, rows=rows)
    assert (type(value), grad.dtype, product.dtype) == (np.float64, dtype, dtype)
    expected = unfused(objective, X, y, w, v, sample_weight)
    for got, wanted in zip((value, grad, product), expected, strict=True):
        assert_close(got, wanted, tolerance)
    assert_close(objective.value(w, rows=rows), expected[0], tolerance)
