"""Several quantiles, offsets and censored times in LightGBM and XGBoost."""

import pickle

import lightgbm
import numpy as np
import pytest
import statsmodels.api as sm
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import train_test_split

import fastloss
import fastloss.lightgbm
import fastloss.xgboost

LEVELS = [0.05, 0.5, 0.95]
LOSS = fastloss.Pinball(quantile=LEVELS)
QUIET = {"verbose": -1, "n_jobs": 1, "num_leaves": 8}
LIBRARIES = {
    "lightgbm": lambda loss, **params: fastloss.lightgbm.Regressor(loss, **QUIET, **params),
    "xgboost": lambda loss, **params: fastloss.xgboost.Regressor(
        loss, n_jobs=1, max_depth=3, **params
    ),
}
both_libraries = pytest.mark.parametrize("library", LIBRARIES)


def table(name="progression"):
    if name == "progression":
        return load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    frame = getattr(sm.datasets, name).load_pandas().data[::3]
    target = {"randhie": "mdvis", "fair": "affairs"}[name]  # The second is mostly 0.
    return frame.drop(columns=target), frame[target]


def built_in(library, level, **params):
    if library == "lightgbm":
        return lightgbm.LGBMRegressor(objective="quantile", alpha=level, **QUIET, **params)
    own = {"objective": "reg:quantileerror", "quantile_alpha": level}
    return xgboost.XGBRegressor(n_jobs=1, max_depth=3, **own, **params)


@both_libraries
@pytest.mark.parametrize("name", ["progression", "randhie", "fair"])
def test_several_quantiles_are_as_good_as_the_built_in_objective_for_each(library, name):
    X, X_new, y, y_new = train_test_split(*table(name), random_state=0)
    own = LIBRARIES[library](LOSS, n_estimators=40).fit(X, y).predict(X_new)
    theirs = np.transpose(
        [built_in(library, level, n_estimators=40).fit(X, y).predict(X_new) for level in LEVELS]
    )
    losses = [LOSS(y_new, pred, reduction="none").mean(0) for pred in (own, theirs)]
    assert losses[0].sum() < 1.02 * losses[1].sum() and np.all(losses[0] < 1.06 * losses[1] + 1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e13])
def test_lightgbm_s_leaves_are_the_weighted_quantiles_of_their_residuals(unit):
    X, y = table()
    y, weight = (y * unit).to_numpy(np.float32), np.arange(len(y)) % 3
    model = LIBRARIES["lightgbm"](LOSS, n_estimators=3, learning_rate=0.5)
    model.fit(X, y, sample_weight=weight)
    before, leaves = model.predict(X, num_iteration=2), model.predict(X, pred_leaf=True)[:, -3:]
    steps = model.predict(X) - before
    for k, level in enumerate(LEVELS):
        assert len(set(leaves[:, k])) > 3
        for rows in (leaves[:, k] == leaf for leaf in set(leaves[:, k])):
            residuals, loss = (y - before[:, k])[rows], fastloss.Pinball(quantile=level)
            best = loss.best_constant(residuals, sample_weight=weight[rows])
            assert_allclose(steps[rows, k], best / 2, atol=1e-9 * unit)


@pytest.mark.parametrize("params", [{}, {"bagging_freq": 1, "bagging_fraction": 0.6}])
def test_lightgbm_reports_the_model_that_it_returns(params):
    X, X_new, y, y_new = train_test_split(*table(), random_state=0)
    data, held_out = (lightgbm.Dataset(*a, free_raw_data=False) for a in ((X, y), (X_new, y_new)))
    params, history, saved = QUIET | params, {}, []
    callbacks = [
        lightgbm.record_evaluation(history),
        lambda env: saved.append(pickle.dumps(env.model)),
    ]
    options = {"valid_sets": [data, held_out], "callbacks": callbacks}
    first = fastloss.lightgbm.train(LOSS, params, data, 4, **options)
    assert type(first) is lightgbm.Booster
    assert history["training"]["pinball"][1] == pytest.approx(
        LOSS(y, pickle.loads(saved[1]).predict(X))
    )
    options.update(init_model=first, keep_training_booster=True)
    second = fastloss.lightgbm.train(LOSS, params, data, 4, **options)
    assert history["valid_1"]["pinball"][-1] == pytest.approx(LOSS(y_new, second.predict(X_new)))
    assert LOSS(y, second.predict(X)) < 0.95 * LOSS(y, first.predict(X))
    folds = fastloss.lightgbm.cv(LOSS, params, lightgbm.Dataset(X, y), 12, nfold=2)
    assert folds["valid pinball-mean"][-1] < 0.9 * LOSS(
        y, np.tile(LOSS.best_constant(y), (len(y), 1))
    )


@both_libraries
def test_the_score_of_several_quantiles_is_the_share_of_the_loss_saved(library):
    X, y = table()
    model = LIBRARIES[library](fastloss.Pinball(quantile=[0.1, 0.1]), n_estimators=5).fit(X, y)
    expected = d2_pinball_score(y, model.predict(X)[:, 0], alpha=0.1)
    assert model.score(X, y) == pytest.approx(expected, rel=1e-3)


@both_libraries
def test_an_exposure_goes_to_the_mean_alone(library):
    rng = np.random.default_rng(0)
    X, years = rng.random((2000, 2)), rng.uniform(0.1, 3, 2000)
    rate, offset = 3 + 1.0 * (X[:, 0] > 0.5), np.log(years)
    y, loss = rng.negative_binomial(8, 8 / (8 + rate * years)), fastloss.NegativeBinomialNLL()
    model, held_out = LIBRARIES[library](loss, n_estimators=15), [(X[:500], y[:500])]
    if library == "lightgbm":
        evaluated = {"eval_set": held_out, "eval_init_score": [offset[:500]]}
        pred = model.fit(X, y, init_score=offset, **evaluated).predict(X)
        pred[:, 0] *= years
    else:
        evaluated = {"eval_set": held_out, "base_margin_eval_set": [offset[:500]], "verbose": False}
        pred = model.fit(X, y, base_margin=offset, **evaluated).predict(X, base_margin=offset)
        assert_allclose(pred, model.predict(X) * np.c_[years, np.ones(2000)], rtol=1e-5)
    assert np.median(abs(pred[:, 0] / years / rate - 1)) < 0.08
    assert 4 < np.median(pred[:, 1]) < 16
    (history,) = model.evals_result_.values()
    expected = loss(y[:500], np.log(pred[:500]))
    assert history["negative_binomial_nll"][-1] == pytest.approx(expected, rel=1e-5)

    if library == "lightgbm":
        data = lightgbm.Dataset(X, y, init_score=offset)
        folds = fastloss.lightgbm.cv(loss, QUIET, data, 30, nfold=2)
        last, kept = folds["valid negative_binomial_nll-mean"][-1], data.init_score
    else:
        data, params = xgboost.DMatrix(X, y, base_margin=offset), {"nthread": 1, "max_depth": 2}
        folds = fastloss.xgboost.cv(loss, params, data, 15, nfold=2, as_pandas=False)
        last, kept = folds["test-negative_binomial_nll-mean"][-1], data.get_base_margin()
    assert last < loss(y, np.log(pred)) + 0.08
    assert_allclose(kept, offset, rtol=1e-6)


def survival():
    X, y = table()
    records = np.rec.fromarrays([y < 250, np.minimum(y, 250)], names="event,time")
    return X, records, np.column_stack([records.time, np.where(records.event, y, np.inf)])


def test_xgboost_s_own_bounds_are_the_truth():
    X, _, y = survival()
    loss, params = fastloss.AFTNLL(), {"nthread": 1, "max_depth": 3}
    data = xgboost.DMatrix(X, label_lower_bound=y[:, 0], label_upper_bound=y[:, 1])
    expected = LIBRARIES["xgboost"](loss, n_estimators=5).fit(X, y).predict(X, output_margin=True)
    assert_allclose(fastloss.xgboost.train(loss, params, data, 5).predict(data), expected, 1e-5)
    history = fastloss.xgboost.cv(loss, params, data, 5, as_pandas=False)["test-aft_nll-mean"]
    assert history[-1] < history[0]


@both_libraries
def test_records_are_bounds_and_nan_is_named(library):
    X, records, y = survival()
    loss, pred = fastloss.AFTNLL(), [5.0, 0.0]
    assert fastloss.aft_nll(records, pred) == loss(records, pred) == loss(y, pred)
    assert loss.bind(records).best_constant() == loss.best_constant(records)
    model = LIBRARIES[library](loss, n_estimators=3)
    assert_array_equal(model.fit(X, records).predict(X), model.fit(X, y).predict(X))
    y[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN at \[7, 1\].*write inf"):
        model.fit(X, y)
