"""Whole fits reach scikit-learn's coefficients."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

import fastloss

ROWS, FEATURES, L2 = 800, 12, 0.01


def logistic(rng, scores, mass):
    y = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    model = LogisticRegression(C=1 / (L2 * mass), solver="newton-cg", tol=1e-10)
    binary = scores.shape[1] == 2
    return fastloss.SigmoidCrossEntropy() if binary else fastloss.SoftmaxCrossEntropy(), y, model


def poisson(rng, scores, mass):
    model = PoissonRegressor(alpha=L2, solver="newton-cholesky", tol=1e-10)
    return fastloss.PoissonNLL(), rng.poisson(np.exp(scores[:, 0])), model


def ridge(rng, scores, mass):
    y = np.squeeze(scores + rng.standard_normal(scores.shape))
    return fastloss.MSE(), y, Ridge(alpha=L2 * mass * scores.shape[1] / 2)


@pytest.mark.parametrize("method", ["L-BFGS-B", "Newton-CG"])
@pytest.mark.parametrize("form", [np.array, np.float32, sparse.csr_array])
@pytest.mark.parametrize(
    ("problem", "outputs"),
    [(logistic, 2), (logistic, 4), (logistic, 40), (poisson, 1), (ridge, 1), (ridge, 3)],
)
def test_coefficients_match(problem, outputs, form, method):
    rng = np.random.default_rng(outputs)
    X = rng.standard_normal((ROWS, FEATURES), np.float32) * (rng.random((ROWS, FEATURES)) < 0.4)
    X, weight = X.astype(float), rng.uniform(0.5, 2, ROWS)
    scores = X @ rng.normal(0, 0.3, (FEATURES, outputs)) + 0.5
    loss, y, model = problem(rng, scores, weight.sum())
    model.fit(X, y, sample_weight=weight)

    objective = fastloss.LinearObjective(loss, form(X), y, sample_weight=weight, l2=L2)
    if method == "Newton-CG":
        options = {"hessp": objective.hessp, "options": {"xtol": 1e-9}}
    else:
        options = {"options": {"ftol": 0, "gtol": 1e-9}}
    result = minimize(objective, objective.x0, jac=True, method=method, **options)
    coef, intercept = objective.unpack(result.x)
    np.testing.assert_allclose(coef, np.squeeze(model.coef_), rtol=0, atol=1e-5)
    np.testing.assert_allclose(intercept, np.squeeze(model.intercept_), rtol=0, atol=1e-5)
