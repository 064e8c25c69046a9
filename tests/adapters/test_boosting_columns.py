"""Losses with several prediction or truth columns, and losses made by `define`."""

from functools import cache

import numpy as np
import pytest
from boosters import XGBOOST, both, split, trained, weights
from numpy.testing import assert_allclose

import fastloss

GAUSSIAN = fastloss.GaussianNLL()


@cache
def uneven():
    """A mean of 100 + 3*x0 and a deviation of exp(x1)."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1800, 3))
    return split(X, 100 + 3 * X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=1800))


def regressor(library, loss, **params):
    quiet = {name: v for name, v in library.params.items() if name != "learning_rate"}
    return library.adapter.Regressor(loss, **quiet | params)


@both
@pytest.mark.parametrize("unit", [1e-9, 1.0])
def test_a_mean_and_a_variance_by_default(library, unit):
    X, y, X_new, y_new = uneven()
    model = regressor(library, GAUSSIAN).fit(X, unit * y)
    mean, variance = (model.predict(X_new) / [unit, unit**2]).T
    best, constant = (
        GAUSSIAN(y_new, raw)
        for raw in (
            np.c_[100 + 3 * X_new[:, 0], 2 * X_new[:, 1]],
            np.tile(GAUSSIAN.best_constant(y), (len(y_new), 1)),
        )
    )
    assert GAUSSIAN(y_new, np.c_[mean, np.log(variance)]) < best + 0.35 * (constant - best)
    assert np.corrcoef(np.log(variance), X_new[:, 1])[0, 1] > 0.8
    assert model.score(X_new, unit * y_new) == pytest.approx(fastloss.metrics.r2_score(y_new, mean))


@both
def test_each_column_starts_from_the_best_constant(library):
    X, y, *_ = uneven()
    weight = weights(len(y))
    booster = library.reloaded(trained(library, GAUSSIAN, X, y, 1, weight, learning_rate=1e-9))
    start = GAUSSIAN.best_constant(y, sample_weight=weight)
    assert_allclose(library.raw(booster, X) - start, 0, atol=1e-4)
    with pytest.raises(ValueError, match="needs 2 scores per row"):
        library.native(library.adapter.objective(GAUSSIAN), library.data(X, y), 1)


@both
def test_a_built_in_metric_judges_the_first_column(library):
    X, y, X_new, y_new = uneven()
    model, options = regressor(library, GAUSSIAN, n_estimators=3), {"eval_metric": "mae"}
    if library is XGBOOST:
        model, options = model.set_params(**options), {"verbose": False}
    model.fit(X, y, eval_set=[(X_new, y_new)], **options)
    (history,) = model.evals_result_.values()
    got = history["mae" if library is XGBOOST else "l1"][-1]
    assert got == pytest.approx(fastloss.mae(y_new, model.predict(X_new)[:, 0]), rel=1e-5)


def test_each_columns_gradient_is_the_losss_own():
    _, y, *_ = uneven()
    raw, weight = (
        np.random.default_rng(1).normal(size=(len(y), 2)) + np.array([100, 0]),
        weights(len(y)),
    )
    grad, hess = XGBOOST.adapter.sklearn_objective(GAUSSIAN)(
        np.where(weight, y, np.nan), raw, weight
    )
    exact = GAUSSIAN.value_and_grad(y, raw, sample_weight=weight, reduction="sum")[1]
    assert_allclose(grad / abs(grad).max(0), exact / abs(exact).max(0), rtol=1e-5)
    assert np.all((hess > 0) == (weight > 0)[:, None])


@both
def test_several_outputs(library):
    X, _, X_new, _ = uneven()
    units = np.array([1e-3, 1, 1e3])
    model = regressor(library, fastloss.Huber(), n_estimators=40).fit(X, units * X)
    assert abs(model.predict(X_new) / units - X_new).mean(axis=0).max() < 0.1
