"""The libraries' own options, and objects used more than once, through `train` and `fit`."""

import lightgbm
import numpy as np
import pytest
import xgboost
from boosters import LIGHTGBM, XGBOOST, both, cancer, diabetes, trained, wine
from numpy.testing import assert_allclose

import fastloss

SIGMOID, SOFTMAX = fastloss.SigmoidCrossEntropy(), fastloss.SoftmaxCrossEntropy()


def classifier(library, **params):
    return library.Classifier(n_estimators=2, **library.params, **params)


@both
@pytest.mark.parametrize("option", [{"scale_pos_weight": 9}, {"is_unbalance": True}], ids=str)
def test_options_that_would_do_nothing_are_refused(library, option):
    with pytest.raises(ValueError, match="no effect on a custom objective"):
        trained(library, SIGMOID, *cancer(), 2, **option)
    with pytest.raises(ValueError, match="no effect on a custom objective"):
        library.adapter.fit(SIGMOID, classifier(library, **option), *cancer())
    trained(library, SIGMOID, *cancer(), 2, scale_pos_weight=1.0)


def test_another_objective_is_refused_under_any_name():
    with pytest.raises(ValueError, match="another"):
        trained(LIGHTGBM, SIGMOID, *cancer(), application="binary")
    with pytest.raises(ValueError, match="another"):
        fastloss.xgboost.train(SIGMOID, {}, XGBOOST.data(*cancer()), obj=print)


@both
def test_a_loss_that_does_not_fit_the_classes(library):
    with pytest.raises(ValueError, match="one score per class"):
        library.adapter.fit(SOFTMAX, classifier(library), *cancer())
    with pytest.raises(ValueError, match="one score per class"):
        library.adapter.fit(SOFTMAX, library.Regressor(**library.params), *wine())
    with pytest.raises(ValueError, match="has 3 classes"):
        library.adapter.fit(SIGMOID, classifier(library), *wine())
    with pytest.raises(ValueError, match="has 2 classes"):
        trained(library, SIGMOID, *cancer(), num_class=2)
    with pytest.raises(ValueError, match="3 columns for 5 classes"):
        library.adapter.starting_score(SOFTMAX, np.eye(3), n_classes=5)


@both
def test_the_last_class_may_have_no_weight(library):
    X, y = wine()
    model = library.adapter.fit(SOFTMAX, classifier(library), X, y, sample_weight=1.0 * (y < 2))
    assert_allclose(library.raw(model, X)[:, 2], -20, atol=1e-3)


def test_lightgbm_classifier_refuses_ignore_index():
    X, y = wine()
    loss = fastloss.SoftmaxCrossEntropy(ignore_index=-1)
    with pytest.raises(ValueError, match="renumbers"):
        fastloss.lightgbm.fit(loss, classifier(LIGHTGBM), X, y - 1)


@pytest.mark.parametrize(("loss", "load"), [(fastloss.Huber(), diabetes), (SOFTMAX, wine)])
def test_lightgbm_data_that_has_served_to_continue_a_model(loss, load):
    X, y = load()
    data = lightgbm.Dataset(X, y, free_raw_data=False)
    valid = lightgbm.Dataset(X[:50], y[:50], free_raw_data=False)

    def run(**options):
        return fastloss.lightgbm.train(loss, LIGHTGBM.params, data, 2, valid_sets=valid, **options)

    first = run()
    run(init_model=first)
    again = run()
    assert_allclose(again.predict(X), first.predict(X))
    assert again.best_score == first.best_score


def test_xgboost_fits_a_fitted_estimator_as_it_fits_a_new_one():
    X, y = diabetes()
    new = xgboost.XGBRegressor(n_estimators=3, **XGBOOST.params)
    used = fastloss.xgboost.fit(fastloss.MSE(), new, X, y * 1e-8)
    for targets in y * 1e-8, y:
        got, expected = (fastloss.xgboost.fit(fastloss.MAE(), e, X, targets) for e in (used, new))
        assert_allclose(got.predict(X), expected.predict(X), rtol=1e-5)
        assert got.eval_metric == expected.eval_metric


def test_xgboost_takes_none_for_not_given():
    X, y = diabetes()
    got = trained(XGBOOST, fastloss.MAE(), X, y, 2, base_score=None, objective=None)
    expected = trained(XGBOOST, fastloss.MAE(), X, y, 2)
    assert_allclose(XGBOOST.raw(got, X), XGBOOST.raw(expected, X))
    with pytest.raises(ValueError, match="no labels"):
        trained(XGBOOST, fastloss.MAE(), X, None)


def test_a_built_in_metric_of_the_losss_name_is_recorded_once_a_round():
    loss, history = fastloss.RMSE(), {}
    data, params = XGBOOST.data(*diabetes()), {**XGBOOST.params, "eval_metric": ["mae", "rmse"]}
    fastloss.xgboost.train(loss, params, data, 3, evals=[(data, "own")], evals_result=history)
    assert len(history["own"]["rmse"]) == 3
    data, params = LIGHTGBM.data(*diabetes()), {**LIGHTGBM.params, "metric": "l1,rmse"}
    record = [lightgbm.record_evaluation(history)]
    fastloss.lightgbm.train(loss, params, data, 3, valid_sets=data, callbacks=record)
    assert len(history["training"]["rmse"]) == 3


@pytest.mark.parametrize(
    ("library", "name", "value"),
    [
        (LIGHTGBM, "neg_bagging_fraction", 0.2),
        (LIGHTGBM, "pos_subsample", "0.5"),
        (LIGHTGBM, "unbalanced_sets", "True"),
        (LIGHTGBM, "bagging_by_query", True),
        (LIGHTGBM, "sigmoid", 2),
        (LIGHTGBM, "reg_sqrt", True),
        (LIGHTGBM, "alpha", 0.5),
        (LIGHTGBM, "fair_c", 2),
        (LIGHTGBM, "tweedie_variance_power", 1.2),
        (LIGHTGBM, "poisson_max_delta_step", 0.1),
        (LIGHTGBM, "lambdarank_norm", False),
        (LIGHTGBM, "boost", "RF"),
        (LIGHTGBM, "machine_list", "machines.txt"),
        (XGBOOST, "huber_slope", 2),
        (XGBOOST, "quantile_alpha", 0.1),
        (XGBOOST, "tweedie_variance_power", 1.2),
        (XGBOOST, "aft_loss_distribution", "normal"),
        (XGBOOST, "lambdarank_pair_method", "mean"),
    ],
)
def test_a_parameter_without_effect_is_refused_by_name(library, name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        trained(library, SIGMOID, *cancer(), 1, **{name: value})


@pytest.mark.parametrize(
    "params",
    [
        {"feature_fraction": 0.5, "extra_trees": True},
        {"bagging_fraction": 0.4, "bagging_freq": 1},
        {"data_sample_strategy": "goss"},
        {"use_quantized_grad": True, "quant_train_renew_leaf": True},
        {"linear_tree": True},
        {"boost_from_average": False},
        {"max_delta_step": 0.5, "path_smooth": 5, "lambda_l1": 1},
        {"n_iter": 3},
    ],
    ids=str,
)
def test_lightgbm_parameters_act_as_on_the_built_in_objective(params):
    X, y = cancer()
    ours = trained(LIGHTGBM, SIGMOID, X, y, 8, **params)
    theirs = LIGHTGBM.native("binary", LIGHTGBM.data(X, y), 8, **params)
    assert_allclose(LIGHTGBM.raw(ours, X), LIGHTGBM.raw(theirs, X), atol=1e-4)


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.5, "colsample_bytree": 0.5, "num_parallel_tree": 2},
        {"booster": "dart", "rate_drop": 0.5},
        {"booster": "gblinear", "max_bin": None},
        {"tree_method": "exact", "lambda": 5, "alpha": 1},
        {"max_delta_step": 3},
        {"base_score": 50},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*`booster=.*` is deprecated")
def test_xgboost_parameters_act_as_on_the_built_in_objective(params):
    X, y = diabetes()
    # The squared error of XGBoost is half of ours, and the scale of the derivatives hides that.
    ours = trained(XGBOOST, fastloss.MSE(), X, y, 5, **params)
    data = XGBOOST.data(X, y)
    theirs = XGBOOST.native("reg:squarederror", data, 5, **params)
    assert_allclose(ours.predict(data), theirs.predict(data), rtol=1e-4)


def test_xgboost_takes_parameters_as_pairs():
    data, history = XGBOOST.data(*diabetes()), {}
    pairs = [("nthread", 1), ("eval_metric", "mae"), ("eval_metric", "mphe"), ("huber_slope", 3)]
    options = {"evals": [(data, "own")], "evals_result": history, "verbose_eval": False}
    booster = fastloss.xgboost.train(fastloss.MSE(), pairs, data, 2, **options)
    assert list(history["own"]) == ["mse", "mae", "mphe"]
    expected = fastloss.pseudo_huber(data.get_label(), booster.predict(data), delta=3)
    assert history["own"]["mphe"][-1] == pytest.approx(expected, rel=1e-5)


@both
def test_a_quantile_keeps_a_monotone_constraint(library):
    X, y = diabetes()
    signs = [1] if library is LIGHTGBM else (1,)
    loss = fastloss.Pinball(quantile=0.8)
    booster = trained(library, loss, X[:, 2:3], y, 20, monotone_constraints=signs)
    pred = library.raw(booster, np.sort(X[:, 2:3], axis=0))
    assert np.all(np.diff(pred) >= 0) and np.ptp(pred) > 100
