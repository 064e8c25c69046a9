"""MAE and quantile losses against the libraries' own objectives, on hard targets."""

from functools import cache

import numpy as np
import pytest
from boosters import LIGHTGBM, XGBOOST, both, split, trained

import fastloss
from fastloss._boosting.quantiles import quantile_slopes
from fastloss._boosting.truth import Truth


@cache
def table(kind):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(1500, 3)), rng.normal(size=(2, 1500))
    signal = X @ [1.0, 0.7, 0.4]
    price = np.exp(5 + signal + 0.5 * noise[0])
    return split(X, price if kind == "skewed" else price * (signal + 0.5 * noise[1] > 0.7))


def built_in_loss(library, loss, kind, rounds):
    X, y, X_new, y_new = table(kind)
    quantile = getattr(loss, "quantile", None)
    name = library.names["pinball" if quantile else "mae"]
    return loss(
        y_new, library.raw(library.native(name, library.data(X, y), rounds, quantile), X_new)
    )


@both
@pytest.mark.parametrize("kind", ["skewed", "mostly zero"])
@pytest.mark.parametrize(
    "loss", [fastloss.MAE(), *(fastloss.Pinball(quantile=q) for q in (0.01, 0.99))], ids=repr
)
def test_train_and_the_estimator_are_as_good_as_the_built_in_objective(library, kind, loss):
    X, y, X_new, y_new = table(kind)
    estimator = library.adapter.Regressor(loss, n_estimators=15, **library.params).fit(X, y)
    right = built_in_loss(library, loss, kind, 15)
    for model in trained(library, loss, X, y, 15), estimator:
        assert loss(y_new, library.raw(model, X_new)) <= 1.001 * right


@both
@pytest.mark.parametrize("kind", ["skewed", "mostly zero"])
@pytest.mark.parametrize("quantile", [0.9, 0.99])
def test_the_objective_alone_does_not_crawl(library, kind, quantile):
    X, y, X_new, y_new = table(kind)
    loss, start = (
        fastloss.Pinball(quantile=quantile),
        {"base_score": 0} if library is XGBOOST else {},
    )
    booster = library.native(library.adapter.objective(loss), library.data(X, y), 40, **start)
    assert loss(y_new, library.raw(booster, X_new)) < 1.3 * built_in_loss(library, loss, kind, 40)


def test_only_two_straight_lines_pass_for_a_quantile_loss():
    truth = Truth(np.float32([0, 3, 1e6]), None)
    assert quantile_slopes(fastloss.Pinball(quantile=0.25), truth) == (0.25, 0.75)
    assert quantile_slopes(fastloss.MAE(), truth).absolute
    for loss in fastloss.Huber(delta=1e-9), fastloss.Hinge(), fastloss.Pinball(quantile=1):
        assert quantile_slopes(loss, truth) is None


def test_the_objective_leaves_earlier_results_alone():
    X, y, *_ = table("skewed")
    data, objective = LIGHTGBM.data(X, y).construct(), LIGHTGBM.adapter.objective(fastloss.MAE())
    below, above = (objective(np.full(len(y), raw), data)[0] for raw in (0.0, 1e9))
    assert np.all(below < 0) and np.all(above > 0)
