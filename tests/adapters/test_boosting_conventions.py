"""The callbacks and starting scores, through every interface of both libraries."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from boosters import (
    LIGHTGBM,
    XGBOOST,
    both,
    cancer,
    diabetes,
    split,
    trained,
    weights,
    wine,
)
from numpy.testing import assert_allclose, assert_array_equal
from problems import VARIANTS, over

import fastloss
from fastloss.lightgbm import starting_score

SIGMOID, SOFTMAX = fastloss.SigmoidCrossEntropy(), fastloss.SoftmaxCrossEntropy()
BUILT_IN = {
    "sigmoid": (SIGMOID, cancer),
    "softmax": (SOFTMAX, wine),
    "mse": (fastloss.MSE(), diabetes),
}
built_in = pytest.mark.parametrize("name", BUILT_IN)
weighted = pytest.mark.parametrize("weigh", [lambda rows: None, weights], ids=["plain", "weighted"])


def copied(callback):
    return pickle.loads(pickle.dumps(callback))


def assert_same_model(library, ours, theirs, X):
    expected = library.raw(theirs, X)
    assert expected.std() > 1
    assert_allclose(library.raw(ours, X), expected, rtol=0, atol=1e-4)


@both
@built_in
@weighted
def test_native_objective_reproduces_the_built_in_model(library, name, weigh):
    loss, load = BUILT_IN[name]
    X, y = load()
    weight = weigh(len(y))
    start = starting_score(loss, y, sample_weight=weight)
    params = {"num_class": 3} if name == "softmax" else {}
    ours, theirs = (
        library.native(objective, library.data(X, y, weight, start), 30, **params)
        for objective in (copied(library.adapter.objective(loss)), library.names[name])
    )
    if library is XGBOOST:  # The margin that replaced each model's own base_score in training.
        options = {"predict_type": "margin", **library.start_option(start, len(y))}
        got, expected = (model.inplace_predict(X, **options) for model in (ours, theirs))
        assert_allclose(got, expected, rtol=0, atol=1e-4)
    else:
        assert_same_model(library, ours, theirs, X)


@both
@built_in
@weighted
def test_estimator_objective_reproduces_the_built_in_model(library, name, weigh):
    loss, load = BUILT_IN[name]
    X, y = load()
    weight = weigh(len(y))
    Estimator = library.Regressor if name == "mse" else library.Classifier
    estimator = Estimator(n_estimators=30, **library.params)
    ours = copied(library.adapter.fit(loss, estimator, X, y, sample_weight=weight))
    assert not callable(estimator.objective)
    if library is XGBOOST:
        estimator.set_params(base_score=ours.intercept_.tolist())
    assert_same_model(library, ours, estimator.fit(X, y, sample_weight=weight), X)


@both
@built_in
@weighted
def test_train_starts_from_the_best_constant_and_saves_it(library, name, weigh):
    loss, load = BUILT_IN[name]
    X, y = load()
    weight = weigh(len(y))
    booster = library.reloaded(trained(library, loss, X, y, 2, weight, learning_rate=1e-9))
    start = loss.best_constant(y, sample_weight=weight)
    assert_allclose(library.raw(booster, X) - start, 0, atol=1e-4)


@weighted
@pytest.mark.parametrize("name", ["sigmoid", "softmax"])
def test_lightgbm_metric_and_early_stopping(name, weigh):
    loss, load = BUILT_IN[name]
    X, y, X_new, y_new = split(*load())
    weight, stop = weigh(len(y_new)), [lightgbm.early_stopping(3, verbose=False)]
    data, valid = LIGHTGBM.data(X, y), LIGHTGBM.data(X_new, y_new, weight)
    booster = fastloss.lightgbm.train(
        loss, LIGHTGBM.params, data, 500, valid_sets=[valid], callbacks=stop
    )
    estimator = fastloss.lightgbm.fit(
        loss,
        lightgbm.LGBMClassifier(n_estimators=500, **LIGHTGBM.params),
        X,
        y,
        eval_X=X_new,
        eval_y=y_new,
        eval_sample_weight=[weight],
        callbacks=stop,
    )
    for model in booster, estimator.booster_:
        assert 3 < model.best_iteration < 400
        expected = loss(y_new, model.predict(X_new), sample_weight=weight)
        assert model.best_score["valid_0"] == {f"{name}_cross_entropy": pytest.approx(expected)}
    for dataset in data, valid:
        assert dataset.get_init_score() is None


@weighted
@pytest.mark.parametrize("name", ["sigmoid", "softmax"])
def test_xgboost_metric_and_early_stopping(name, weigh):
    loss, load = BUILT_IN[name]
    X, y, X_new, y_new = split(*load())
    weight, history = weigh(len(y_new)), {}
    booster = fastloss.xgboost.train(
        loss,
        XGBOOST.params,
        XGBOOST.data(X, y),
        500,
        evals=[(XGBOOST.data(X_new, y_new, weight), "valid")],
        early_stopping_rounds=3,
        verbose_eval=False,
        evals_result=history,
    )
    assert list(history["valid"]) == [f"{name}_cross_entropy"]
    estimator = fastloss.xgboost.fit(
        loss,
        xgboost.XGBClassifier(n_estimators=500, early_stopping_rounds=3, **XGBOOST.params),
        X,
        y,
        eval_set=[(X_new, y_new)],
        sample_weight_eval_set=[weight],
        verbose=False,
    )
    assert (estimator.predict(X_new) == y_new).mean() > 0.9
    for model in booster, estimator.get_booster():
        assert 3 < model.best_iteration < 400
        raw = XGBOOST.raw(model[: model.best_iteration + 1], X_new)
        assert model.best_score == pytest.approx(loss(y_new, raw, sample_weight=weight), abs=2e-6)


def test_a_metric_gets_probabilities_under_a_built_in_objective():
    X, y = cancer()
    loss, history = fastloss.BinaryCrossEntropy(), {}
    data = LIGHTGBM.data(X, y, weights(len(y)))
    params, metric = {**LIGHTGBM.params, "objective": "binary"}, fastloss.lightgbm.metric(loss)
    scores = lightgbm.train(params, data, 3, valid_sets=[data], feval=copied(metric)).best_score
    theirs, ours = scores["training"].values()
    assert ours == pytest.approx(theirs)
    data = XGBOOST.data(X, y, weights(len(y)))
    params, metric = {**XGBOOST.params, "objective": "binary:logistic"}, fastloss.xgboost.metric
    options = {"evals": [(data, "all")], "evals_result": history, "verbose_eval": False}
    xgboost.train(params, data, 3, custom_metric=copied(metric(loss)), **options)
    assert_allclose(*history["all"].values(), atol=2e-6)


def test_xgboost_warns_of_a_metric_that_it_would_round_away():
    with pytest.warns(RuntimeWarning, match="six decimals"):
        fastloss.xgboost.sklearn_metric(fastloss.MSE())([0], np.array([1e-4]))
    scaled = fastloss.xgboost.sklearn_metric(fastloss.MSE(), scale=1e8)
    assert scaled([0], np.array([1e-4])) == pytest.approx(1)


def test_cross_validation():
    X, y = diabetes()
    loss, adapter = fastloss.Huber(), fastloss.lightgbm
    data = LIGHTGBM.data(X, y, start=starting_score(loss, y))
    params = {**LIGHTGBM.params, "objective": adapter.objective(loss)}
    scores = lightgbm.cv(params, data, 15, stratified=False, feval=adapter.metric(loss))
    assert scores["valid huber-mean"][-1] < 50
    params, adapter = {**XGBOOST.params, "base_score": starting_score(loss, y)}, fastloss.xgboost
    callbacks = {"obj": adapter.objective(loss), "custom_metric": adapter.metric(loss)}
    assert xgboost.cv(params, XGBOOST.data(X, y), 10, **callbacks)["test-huber-mean"].min() < 53


@both
def test_a_start_of_the_callers_own_is_kept(library):
    X, y = diabetes()
    loss, start = fastloss.Huber(), 100.0
    zero = {"base_score": 0} if library is XGBOOST else {}
    data = library.data(X, y, None, start)
    by_hand = library.native(library.adapter.objective(loss), data, 5, **zero)
    booster = library.adapter.train(loss, library.params, library.data(X, y, None, start), 5)
    estimator = library.Regressor(n_estimators=5, **library.params)
    fitted = library.adapter.fit(loss, estimator, X, y, **library.start_option(start, len(y)))
    assert_same_model(library, booster, by_hand, X)
    assert_same_model(library, fitted, by_hand, X)


@both
def test_training_continues_from_a_model(library):
    X, y = diabetes()
    loss, name = fastloss.MSE(), "init_model" if library is LIGHTGBM else "xgb_model"
    first = {name: trained(library, loss, X, y, 4)}
    continued = library.adapter.train(loss, library.params, library.data(X, y), 4, **first)
    assert_same_model(library, continued, trained(library, loss, X, y, 8), X)


def test_add_start_returns_a_shifted_copy():
    X, y = wine()
    adapter, start = fastloss.lightgbm, starting_score(SOFTMAX, y)
    estimator = lightgbm.LGBMClassifier(
        objective=adapter.sklearn_objective(SOFTMAX), n_estimators=5, **LIGHTGBM.params
    ).fit(X, y, init_score=adapter.init_score(start, len(y)))
    before = LIGHTGBM.raw(estimator, X)
    for model in estimator, estimator.booster_:
        assert_allclose(LIGHTGBM.raw(adapter.add_start(model, start), X), before + start)
        assert_array_equal(LIGHTGBM.raw(model, X), before)
    with pytest.raises(ValueError, match="1 entries for 3 scores"):
        adapter.add_start(estimator, 1.0)
    linear = LIGHTGBM.native("l2", LIGHTGBM.data(X, y), 2, linear_tree=True)
    assert_allclose(adapter.add_start(linear, 1.0).predict(X), linear.predict(X) + 1)


def test_lightgbm_refuses_a_random_forest():
    X, y = diabetes()
    forest = {**LIGHTGBM.params, "boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}
    with pytest.raises(ValueError, match="boosting_type asks for a random forest"):
        fastloss.lightgbm.train(fastloss.MSE(), forest, lightgbm.Dataset(X, y))
    with pytest.raises(ValueError, match="boosting_type asks for a random forest"):
        fastloss.lightgbm.fit(fastloss.MSE(), lightgbm.LGBMRegressor(**forest), X, y)
    with pytest.raises(ValueError, match="averages its trees"):
        fastloss.lightgbm.add_start(lightgbm.train(forest, lightgbm.Dataset(X, y), 2), 1.0)


def test_lightgbm_data_as_people_hold_it(tmp_path):
    X, y = diabetes()
    loss, params = fastloss.MAE(), LIGHTGBM.params
    expected = trained(LIGHTGBM, loss, X, y, 5)
    np.savetxt(tmp_path / "train.csv", np.c_[y, X], delimiter=",")
    for data in (
        lightgbm.Dataset(X, y.astype(int).tolist()),
        lightgbm.Dataset(pd.DataFrame(X), pd.Series(y, index=np.arange(len(y))[::-1])),
        lightgbm.Dataset(X, y, params=params).construct(),
        lightgbm.Dataset(X, y, params=params).subset(range(len(y))),
        lightgbm.Dataset(tmp_path / "train.csv"),
    ):
        for _ in range(2):
            booster = fastloss.lightgbm.train(loss, params, data, 5, valid_sets=data)
            assert_same_model(LIGHTGBM, booster, expected, X)


def test_lightgbm_classifier_with_named_and_weighted_classes():
    X, y = wine()
    names = np.array(["c", "a", "b"])[y.astype(int)]
    estimator = lightgbm.LGBMClassifier(n_estimators=20, class_weight={"a": 3}, **LIGHTGBM.params)
    ours = fastloss.lightgbm.fit(SOFTMAX, estimator, X, names)
    assert_same_model(LIGHTGBM, ours, estimator.fit(X, names), X)


def test_starting_scores_are_finite():
    assert starting_score(SIGMOID, [1, 1]) == 20
    assert starting_score(fastloss.PoissonNLL(), [0, 0]) == -20
    assert_allclose(starting_score(SOFTMAX, [0, 2], n_classes=4), [-np.log(2), -20] * 2)
    assert_array_equal(starting_score(fastloss.RMSE(), [[1, 1e9], [3, 1e9]]), [2, 1e9])
    by_column = fastloss.SigmoidCrossEntropy(pos_weight=[1, 3])
    assert_allclose(starting_score(by_column, [[0, 1], [1, 0]]), [0, np.log(3)])
    with pytest.raises(ValueError, match="NaN or infinity"):
        starting_score(fastloss.MSE(), [1, np.inf])


@both
@pytest.mark.parametrize("loss", [fastloss.MAE(), fastloss.PoissonNLL(), SIGMOID], ids=repr)
def test_a_constant_target(library, loss):
    X, y = diabetes()[0], np.zeros(442)
    assert loss(y, library.raw(trained(library, loss, X, y, 3), X)) < 1e-8


@over(VARIANTS, lambda loss: loss.has_truth and loss.name not in ("gaussian_nll", "rmse"))
def test_the_gradient_is_the_losss_own_and_the_hessian_is_positive(variant, isa):
    problem = variant.draw(n=3000)
    loss, weight = problem.build(), weights(3000)
    if loss.spec.predicts == "probability":
        with pytest.raises(TypeError, match="takes probabilities"):
            fastloss.lightgbm.objective(loss)
        return
    y, raw = problem.args[0], np.asfortranarray(problem.pred)
    grad, hess = fastloss.lightgbm.sklearn_objective(loss)(y, raw, weight)
    assert grad.dtype == hess.dtype == np.float32
    assert grad.flags.f_contiguous and hess.flags.f_contiguous
    exact = loss.value_and_grad(y, raw, sample_weight=weight, reduction="sum")[1]
    scale = 1 if loss.spec.predicts == "score" else abs(grad).max() / abs(exact).max()
    assert_allclose(grad, scale * exact, rtol=1e-6, atol=1e-30)
    assert np.all(hess[weight == 0] == 0)
    assert np.all((hess >= 0) & np.isfinite(hess))
    assert np.all(hess[abs(grad) > 1e-6] > 0)


def test_a_few_rows_that_count_among_many_that_do_not():
    y, raw, weight = np.full(50_000, np.nan), np.zeros(50_000), np.zeros(50_000)
    y[1:6], weight[1:6] = [1, 2, 3, 4, 0], 1
    objective = fastloss.lightgbm.sklearn_objective(fastloss.MAE())
    for whole, alone in zip(objective(y, raw, weight), objective(y[1:6], raw[1:6]), strict=True):
        assert_allclose(whole[1:6], alone, rtol=1e-6)
        assert not whole[6:].any()


@both
def test_errors_name_their_cause(library):
    adapter, (X, y) = library.adapter, cancer()
    for make in adapter.objective, adapter.sklearn_objective, adapter.metric:
        with pytest.raises(TypeError, match="loss object"):
            make(fastloss.huber)
        with pytest.raises(TypeError, match="a truth and a prediction"):
            make(fastloss.Entropy())
        with pytest.raises(ValueError, match="axis 1"):
            make(fastloss.SoftmaxFocal(axis=0))
    with pytest.raises(ValueError, match="one score per class"):
        library.native(adapter.objective(SOFTMAX), library.data(X, y), 1)
    with pytest.raises(ValueError, match="another"):
        trained(library, SIGMOID, X, y, objective="binary")
    counts = np.r_[np.ones(3000), -np.ones(3000)]
    with pytest.raises(ValueError, match=r"y_true\[3000\] is -1"):
        adapter.sklearn_objective(fastloss.PoissonNLL())(counts, np.zeros(6000))
    with pytest.raises(ValueError, match=r"sample_weight\[3000\] is -1"):
        adapter.sklearn_objective(fastloss.MAE())(counts, np.zeros(6000), counts)
    with pytest.raises(ValueError, match="shape"):
        adapter.sklearn_objective(fastloss.MAE())(counts, np.zeros((6000, 2)))
