"""What a caller sees during a run: checkpoints, metrics, early stopping and cross-validation."""

import copy
import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from boosters import LIGHTGBM, XGBOOST, both, simulated, trained, weights
from numpy.testing import assert_allclose, assert_array_equal

import fastloss
from fastloss import metrics, special

SIGMOID, SOFTMAX = fastloss.SigmoidCrossEntropy(), fastloss.SoftmaxCrossEntropy()
X, LEVEL, FLAG, COUNT = simulated()
KIND = np.digitize(LEVEL, [99.5, 100.7])
TRAIN, VALID = slice(600), slice(600, None)


def evaluated(library, loss, y, rounds, metric=None, function=None, patience=None, **params):
    """The booster, and the validation set's history."""
    data = library.data(X[TRAIN], y[TRAIN])
    valid, history = library.data(X[VALID], y[VALID], weights(300)), {}
    if library is LIGHTGBM:
        params.update(metric=metric, early_stopping_round=patience)
        record = lightgbm.record_evaluation(history)
        options = {"valid_sets": valid, "feval": function, "callbacks": [record]}
    else:
        params.update(eval_metric=metric)
        options = {"evals": [(valid, "valid_0")], "custom_metric": function, "verbose_eval": False}
        options.update(evals_result=history, early_stopping_rounds=patience)
    booster = library.adapter.train(loss, library.params | params, data, rounds, **options)
    return booster, history["valid_0"]


def best_index(library, booster):
    return booster.best_iteration - (library is LIGHTGBM)


@pytest.mark.parametrize(
    "params", [{}, {"boosting": "dart", "drop_rate": 0.5}, {"linear_trees": True}], ids=str
)
@pytest.mark.parametrize(
    ("loss", "y"), [(fastloss.Huber(), LEVEL), (SOFTMAX, KIND)], ids=["huber", "softmax"]
)
def test_a_lightgbm_checkpoint_holds_the_start(params, loss, y, tmp_path):
    def check(env):
        env.model.save_model(tmp_path / "model")
        saved = lightgbm.Booster(model_file=tmp_path / "model")
        for model in env.model, saved, copy.copy(env.model), pickle.loads(pickle.dumps(env.model)):
            # On more threads than it trains with, this would crash LightGBM's linear trees.
            scores = model.predict(X, n_jobs=LIGHTGBM.params["n_jobs"])
            for result in env.evaluation_result_list:
                assert loss(y, scores) == pytest.approx(result.metric_value, rel=1e-5)

    data, history = LIGHTGBM.data(X, y), {}
    options = {"valid_sets": [data, LIGHTGBM.data(X, y)]}
    options["callbacks"] = [check, lightgbm.record_evaluation(history)]
    booster = fastloss.lightgbm.train(loss, LIGHTGBM.params | params, data, 6, **options)
    assert type(booster) is lightgbm.Booster
    assert list(history) == ["training", "valid_1"]
    (values,) = history["training"].values()
    assert loss(y, booster.predict(X)) == pytest.approx(values[-1], rel=1e-5)
    assert values[-1] < 0.8 * loss(y, np.full_like(booster.predict(X), loss.best_constant(y)))


@pytest.mark.parametrize("boosting", ["gbdt", "dart"])
def test_a_kept_lightgbm_booster_holds_the_start(boosting):
    params, data = {**LIGHTGBM.params, "boosting": boosting}, LIGHTGBM.data(X, LEVEL)
    kept = fastloss.lightgbm.train(fastloss.MSE(), params, data, 5, keep_training_booster=True)
    assert type(kept) is lightgbm.Booster
    assert_allclose(
        kept.predict(X),
        trained(LIGHTGBM, fastloss.MSE(), X, LEVEL, 5, boosting=boosting).predict(X),
    )


@pytest.mark.filterwarnings("ignore:.*`booster=dart` is deprecated")
def test_an_xgboost_checkpoint_holds_the_start(tmp_path):
    checkpoints = [xgboost.callback.TrainingCheckPoint(tmp_path, interval=1)]
    params, data = {**XGBOOST.params, "booster": "dart", "rate_drop": 0.3}, XGBOOST.data(X, LEVEL)
    booster = fastloss.xgboost.train(fastloss.Huber(), params, data, 3, callbacks=checkpoints)
    saved = xgboost.Booster(model_file=max(tmp_path.iterdir()))
    assert_allclose(saved.predict(data), booster.predict(data))
    assert saved.predict(data).mean() == pytest.approx(100, abs=0.2)


def error_rate(y, raw, sample_weight):
    return np.average(y != (raw > 0 if raw.ndim == 1 else raw.argmax(1)), weights=sample_weight)


def through(inverse_link, metric):
    return lambda y, raw, sample_weight: metric(y, inverse_link(raw), sample_weight=sample_weight)


@both
@pytest.mark.parametrize(
    ("loss", "y", "names", "right"),
    [
        (fastloss.SigmoidFocal(), FLAG, ("binary_logloss", "logloss"), SIGMOID),
        (SIGMOID, FLAG, ("auc", "auc"), metrics.roc_auc_score),
        (SIGMOID, FLAG, ("l2", "rmse"), through(special.expit, fastloss.mse)),
        (
            fastloss.Hinge(),
            2 * FLAG - 1,
            ("binary_error", "error"),
            lambda y, *a, **k: error_rate(y > 0, *a, **k),
        ),
        (fastloss.SoftmaxFocal(), KIND, ("multi_logloss", "mlogloss"), SOFTMAX),
        (SOFTMAX, KIND, ("multi_error", "merror"), error_rate),
        (
            fastloss.SoftmaxCrossEntropy(ignore_index=-100),
            np.where(COUNT % 4, KIND, -100),
            ("multi_logloss", "mlogloss"),
            fastloss.SoftmaxCrossEntropy(ignore_index=-100),
        ),
        (fastloss.PoissonNLL(), COUNT, ("l1", "mae"), through(np.exp, fastloss.mae)),
        (fastloss.Huber(), LEVEL, ("l1", "mae"), fastloss.mae),
        (fastloss.Huber(), np.c_[LEVEL, COUNT], ("l1", "mae"), fastloss.mae),
        (fastloss.Pinball(quantile=0.2), LEVEL, ("quantile",) * 2, fastloss.Pinball(quantile=0.2)),
    ],
)
def test_a_built_in_metric_reports_its_true_value(library, loss, y, names, right):
    name = names[library is XGBOOST]
    booster, history = evaluated(library, loss, y, 3, name)
    raw = library.raw(booster, X[VALID])
    got = history[name][-1] ** (2 if name == "rmse" else 1)
    assert got == pytest.approx(right(y[VALID], raw, sample_weight=weights(300)), rel=1e-5)
    (own,) = (values for key, values in history.items() if key != name)
    assert own[-1] == pytest.approx(loss(y[VALID], raw, sample_weight=weights(300)), rel=1e-5)


def test_a_built_in_metric_does_not_change_the_model():
    params = {"extra_trees": True, "feature_fraction": 0.7}
    watched, _ = evaluated(LIGHTGBM, SIGMOID, FLAG, 6, "binary_logloss", **params)
    alone = trained(LIGHTGBM, SIGMOID, X[TRAIN], FLAG[TRAIN], 6, **params)
    assert_array_equal(watched.predict(X), alone.predict(X))


@both
def test_the_callers_metric_decides_when_to_stop(library):
    def keeps_falling(raw, data):
        seen.append(raw.copy())
        return ("falling", abs(len(seen) - 30), False)[: 3 if library is LIGHTGBM else 2]

    seen = []
    booster, history = evaluated(
        library, SIGMOID, FLAG, 60, None, keeps_falling, 2, learning_rate=0.3
    )
    assert (
        best_index(library, booster) == 29 > np.argmin(history.get("sigmoid_cross_entropy", 0)) + 2
    )
    assert_allclose(
        seen[0],
        library.raw(evaluated(library, SIGMOID, FLAG, 1, learning_rate=0.3)[0], X[VALID]),
        atol=1e-6,
    )

    booster, history = evaluated(library, SIGMOID, FLAG, 60, "auc", patience=8)
    best = best_index(library, booster)
    assert best == np.argmax(history["auc"]) == len(history["auc"]) - 9
    if library is LIGHTGBM:
        assert booster.best_score["valid_0"] == {name: v[best] for name, v in history.items()}


@both
@pytest.mark.parametrize("given", [False, True])
def test_a_tiny_metric_stops_where_a_large_one_does(library, given):
    function = library.adapter.metric(fastloss.MSE()) if given else None
    (large, history), (tiny, tiny_history) = (
        evaluated(library, fastloss.MSE(), (LEVEL - 100) * unit, 60, None, function, 3)
        for unit in (1, 2**-20)
    )
    assert tiny.best_iteration == large.best_iteration > 3
    assert_allclose(np.array(tiny_history["mse"]) * 2**40, history["mse"], rtol=1e-4)


def test_xgboost_will_not_maximise_the_loss():
    with pytest.raises(ValueError, match="maximise the loss"):
        fastloss.xgboost.train(SIGMOID, {}, XGBOOST.data(X, FLAG), maximize=True)


@both
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (fastloss.Huber(), LEVEL),
        (fastloss.MAE(), LEVEL),
        (SOFTMAX, KIND),
        (fastloss.MSE(), 1e-6 * np.c_[LEVEL, COUNT]),
    ],
    ids=["huber", "mae", "softmax", "outputs"],
)
def test_each_fold_is_trained_as_by_train(library, loss, y):
    rows = np.arange(len(X))
    folds = [(rows[TRAIN], rows[VALID]), (rows[VALID], rows[TRAIN])]
    X_coarse = X.round()  # So that the bins do not depend on the rows.
    table = library.adapter.cv(loss, library.params, library.data(X_coarse, y), 4, folds=folds)
    expected = [
        loss(y[b], library.raw(trained(library, loss, X_coarse[a], y[a], 4), X_coarse[b]))
        for a, b in folds
    ]
    (key,) = (k for k in table if k.startswith(("valid", "test")) and k.endswith("mean"))
    assert list(table[key])[-1] == pytest.approx(np.mean(expected), rel=0.01, abs=0)


def test_cross_validation_stops_by_a_built_in_metric():
    params, data = {**LIGHTGBM.params, "early_stopping_round": 3}, LIGHTGBM.data(X, FLAG)
    options = {"nfold": 2, "metrics": "binary_logloss", "return_cvbooster": True}
    ours = fastloss.lightgbm.cv(SIGMOID, params, data, 50, **options)
    theirs = lightgbm.cv({**params, "objective": "binary"}, data, 50, **options)
    assert_allclose(*(r["valid binary_logloss-mean"] for r in (ours, theirs)), rtol=1e-5)
    assert_allclose(
        special.expit(ours["cvbooster"].predict(X)), theirs["cvbooster"].predict(X), atol=1e-5
    )
    options = {"nfold": 2, "metrics": "logloss", "early_stopping_rounds": 3}
    params, data = XGBOOST.params, XGBOOST.data(X, FLAG)
    ours = fastloss.xgboost.cv(SIGMOID, params, data, 50, **options)
    theirs = xgboost.cv({**params, "objective": "binary:logistic"}, data, 50, **options)
    assert_allclose(ours[theirs.columns], theirs, atol=1e-5)


def test_no_margin_is_a_margin_of_zero():
    margin = np.log(np.linspace(0.5, 2, len(X)))
    data = xgboost.DMatrix(X, COUNT, base_margin=margin)
    booster = fastloss.xgboost.train(fastloss.PoissonNLL(), XGBOOST.params, data, 3)
    estimator = fastloss.xgboost.Regressor(fastloss.PoissonNLL(), n_estimators=3, **XGBOOST.params)
    expected = booster.inplace_predict(X, base_margin=np.zeros(len(X)))
    assert_allclose(booster.inplace_predict(X), expected)
    assert_allclose(
        estimator.fit(X, COUNT, base_margin=margin).predict(X), np.exp(expected), rtol=1e-5
    )


def test_a_lightgbm_validation_offset_adds_to_the_start():
    data, valid = LIGHTGBM.data(X, LEVEL), LIGHTGBM.data(X, LEVEL, start=1.0)
    booster = fastloss.lightgbm.train(fastloss.MSE(), LIGHTGBM.params, data, 2, valid_sets=valid)
    assert booster.best_score["valid_0"]["mse"] == pytest.approx(
        fastloss.mse(LEVEL, booster.predict(X) + 1)
    )
    assert_array_equal(valid.get_init_score(), 1)
    with pytest.raises(ValueError, match="would replace init_score"):
        fastloss.lightgbm.train(
            fastloss.MSE(), {}, LIGHTGBM.data(X, LEVEL, start=1.0), init_model=booster
        )


@pytest.mark.parametrize(
    ("loss", "y", "objective"),
    [(SIGMOID, LEVEL > 101, "binary:logistic"), (fastloss.PoissonNLL(), COUNT, "count:poisson")],
)
def test_xgboost_continues_a_model_of_a_built_in_objective(loss, y, objective):
    first, data = XGBOOST.native(objective, XGBOOST.data(X, y), 2), XGBOOST.data(X, y)
    first.best_iteration = 1
    continued = fastloss.xgboost.train(loss, {"eta": 1e-9}, data, 1, xgb_model=first)
    assert_allclose(continued.predict(data), XGBOOST.raw(first, X), atol=1e-5)
    assert not hasattr(continued, "best_iteration")


def test_xgboost_refreshes_leaves():
    first = trained(XGBOOST, fastloss.Huber(), X, LEVEL, 10)
    params, data = {"process_type": "update", "updater": "refresh"}, XGBOOST.data(X, LEVEL + 5)
    with pytest.warns(UserWarning, match="updater"):
        refreshed = fastloss.xgboost.train(fastloss.Huber(), params, data, 10, xgb_model=first)
    assert refreshed.predict(data).mean() == pytest.approx(105, abs=0.5)


@pytest.mark.parametrize("loss", [fastloss.MSE(), fastloss.MAE()], ids=repr)
def test_lightgbm_refit_says_that_it_cannot(loss):
    with pytest.raises(lightgbm.basic.LightGBMError, match="objective function"):
        trained(LIGHTGBM, loss, X, LEVEL, 2).refit(X, LEVEL)
