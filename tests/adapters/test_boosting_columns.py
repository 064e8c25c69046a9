"""Losses with several prediction or truth columns, and losses made by `define`."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from boosters import LIGHTGBM, XGBOOST, both, simulated, split, trained, weights
from numpy.testing import assert_allclose

import fastloss
from fastloss._boosting.quantiles import quantile_slopes
from fastloss._boosting.truth import Truth

GAUSSIAN = fastloss.GaussianNLL()


@fastloss.define
def Newsvendor(demand, stock, *, margin=4.0, waste=1.0):
    return margin * np.maximum(demand - stock, 0) + waste * np.maximum(stock - demand, 0)


@fastloss.define(n_truths=2)
def PricedNewsvendor(demand, margin, stock):
    return margin * np.maximum(demand - stock, 0) + np.maximum(stock - demand, 0)


@fastloss.define
def Asymmetric(y, pred, *, over=3.0):
    return np.where(pred > y, over, 1.0) * (pred - y) ** 2


@fastloss.define
def Capped(y, pred):
    return np.minimum(abs(pred - y), 10)


@fastloss.define(link="log")
def Poisson(y, z):
    return np.exp(z) - y * z


@fastloss.define(link="logit")
def PreferredLogistic(y, z):
    return np.log(1 + np.exp(z)) - y * z


@fastloss.define(link=("identity", "log"))
def Laplace(y, mean, log_scale):
    return np.abs(y - mean) * np.exp(-log_scale) + log_scale + np.log(2)


@fastloss.define(n_truths=2)
def Interval(low, high, pred):
    return np.maximum(low - pred, 0) ** 2 + np.maximum(pred - high, 0) ** 2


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


@both
def test_a_newsvendor_trains_as_the_built_in_quantile_objective(library):
    X, y, X_new, y_new = uneven()
    loss, data = Newsvendor(margin=9.0), library.data(X, y)
    right = loss(y_new, library.raw(library.native(library.names["pinball"], data, 30, 0.9), X_new))
    assert loss(y_new, library.raw(trained(library, loss, X, y, 30), X_new)) < 1.001 * right
    priced = trained(library, PricedNewsvendor(), X, np.c_[y, np.full(len(y), 9)], 30)
    assert loss(y_new, library.raw(priced, X_new)) < 1.15 * right
    assert quantile_slopes(Capped(), Truth(y, None)) is None


@both
def test_defined_losses_train_as_their_compiled_twins(library):
    X, _, flag, count = simulated()
    Classifier, params = library.adapter.Classifier, {**library.params, "n_estimators": 5}
    ours, twin = (
        Classifier(loss, **params).fit(X, flag, eval_set=[(X[:9], flag[:9])])
        for loss in (PreferredLogistic(), fastloss.SigmoidCrossEntropy())
    )
    assert_allclose(ours.predict_proba(X), twin.predict_proba(X), atol=1e-4)
    (history,) = ours.evals_result_.values()
    assert list(history) == ["loss_preferred_logistic"]  # XGBoost maximises a metric "pre...".
    ours, twin = (
        regressor(library, loss, n_estimators=30).fit(X, count)
        for loss in (Poisson(), fastloss.PoissonNLL())
    )
    ours = pickle.loads(pickle.dumps(ours))
    assert ours.score(X, count) == pytest.approx(twin.score(X, count), abs=0.02)


@both
def test_a_kinked_location_and_its_scale(library):
    X, y, X_new, y_new = uneven()
    loss, model = Laplace(), regressor(library, Laplace()).fit(X, 1e4 * y)
    best = loss(1e4 * y_new, np.c_[1e6 + 3e4 * X_new[:, 0], X_new[:, 1] + np.log(8e3)])
    assert loss(1e4 * y_new, library.raw(model, X_new)) < best + 0.3


@both
def test_an_array_parameter_goes_with_the_outputs(library):
    X, y, X_new, y_new = uneven()
    over, params = [0.01, 1.0, 100.0], {"n_estimators": 10}
    together = regressor(library, Asymmetric(over=over), **params).fit(X, np.tile(y, (3, 1)).T)
    for pred, each in zip(together.predict(X_new).T, over, strict=True):
        loss = Asymmetric(over=each)
        alone = regressor(library, loss, **params).fit(X, y).predict(X_new)
        assert loss(y_new, pred) == pytest.approx(loss(y_new, alone), rel=0.02)
        assert loss(y_new, pred) < 0.9 * loss(y_new, loss.best_constant(y))
    with pytest.raises(ValueError, match="belongs in the truth"):
        regressor(library, Asymmetric(over=np.ones(len(y)))).fit(X, y)


@both
def test_a_truth_with_two_columns(library):
    X, y, X_new, y_new = uneven()
    loss, (bounds, new_bounds) = Interval(), (np.c_[v - 1, v + 1] for v in (y, y_new))
    data, valid = library.data(X, bounds), library.data(X_new, new_bounds)
    options = (
        {"valid_sets": [valid]}
        if library is LIGHTGBM
        else {"evals": [(valid, "v")], "early_stopping_rounds": 20}
    )
    for _ in range(2):
        booster = library.adapter.train(loss, library.params, data, 10, **options)
        value = loss(new_bounds, library.raw(booster, X_new))
        assert value < 0.7 * loss(new_bounds, np.full(len(X_new), loss.best_constant(bounds)))
    if library is XGBOOST:
        assert_allclose(data.get_label(), bounds)
    else:
        assert booster.best_score["valid_0"]["interval"] == pytest.approx(value, rel=1e-4)
    table = library.adapter.cv(loss, library.params, data, 10, nfold=2)
    (key,) = (k for k in table if k.startswith(("valid", "test")) and k.endswith("mean"))
    assert list(table[key])[-1] == pytest.approx(value, rel=0.5)

    model = regressor(
        library, loss, n_estimators=10, learning_rate=library.params.get("learning_rate")
    )
    assert_allclose(
        model.fit(X, pd.DataFrame(bounds)).predict(X_new), library.raw(booster, X_new), rtol=1e-5
    )
    bounds[::5, 1] = np.inf
    model.fit(X, bounds, eval_set=[(X_new, new_bounds)])
    (history,) = model.evals_result_.values()
    assert history["interval"][-1] == pytest.approx(
        loss(new_bounds, model.predict(X_new)), rel=1e-4
    )
    with pytest.raises(ValueError, match="2 columns low, high"):
        model.fit(X, y)


@both
def test_columns_in_another_order_are_refused(library):
    X, level, flag, _ = simulated()
    X, adapter = pd.DataFrame(X, columns=list("pqr")), library.adapter
    options, swapped = {**library.params, "n_estimators": 2}, ["b", "a"]
    priced = pd.DataFrame({"margin": 3.0, "demand": level})
    flags = pd.DataFrame({"a": flag, "b": 1 - flag})
    regressor = adapter.Regressor(**options).fit(X, flags)
    classifier = adapter.Classifier(**options).fit(X, flags)
    weighted = fastloss.SigmoidCrossEntropy(pos_weight={"b": 1.0, "a": 9.0})
    calls = [
        lambda: adapter.Regressor(PricedNewsvendor(), **options).fit(X, priced),
        lambda: adapter.starting_score(PricedNewsvendor(), priced),
        lambda: trained(LIGHTGBM, PricedNewsvendor(), X, priced),
        lambda: adapter.Classifier(weighted, **options).fit(X, flags),
        lambda: regressor.score(X, flags[swapped]),
        lambda: classifier.score(X, flags[swapped]),
        lambda: regressor.predict(X[list("qpr")]),
        lambda: regressor.fit(X, flags, eval_set=[(X, flags[swapped])]),
        lambda: regressor.fit(X, flags, eval_set=[(X[list("qpr")], flags)]),
        lambda: GAUSSIAN.inverse_link(pd.DataFrame({"log_var": [0.0], "mean": [1.0]})),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"in the order|feature_names mismatch"):
            call()


@both
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_target_at_an_uneven_kink_stays_predicted(library, weighted):
    X = simulated()[0]
    y = np.c_[np.zeros(len(X)), np.full(len(X), 3.0)]
    booster = trained(library, PricedNewsvendor(), X, y, 3, weights(len(X)) if weighted else None)
    assert_allclose(library.raw(booster, X), 0, atol=1e-12)
