"""The estimators, inside the tools that people put around them."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from boosters import LIGHTGBM, XGBOOST, both, cancer, diabetes, simulated, split, wine
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastloss

NAMES = np.array(["c", "a", "b"])


def regressor(library, loss=None, **params):
    return library.adapter.Regressor(loss, **{"n_estimators": 8, **library.params, **params})


def classifier(library, loss=None, **params):
    return library.adapter.Classifier(loss, **{"n_estimators": 8, **library.params, **params})


def built_in(Estimator, library, **params):
    return Estimator(n_estimators=8, **library.params, **params)


@both
def test_a_fitted_estimator_cross_validates_as_the_built_in_one(library):
    X, y = diabetes()
    plain = built_in(library.Regressor, library)
    ours = library.adapter.fit(fastloss.MSE(), plain, X, y + 1e3)
    assert isinstance(ours, library.adapter.Regressor) and isinstance(ours, library.Regressor)
    assert_allclose(*(cross_val_score(e, X, y, cv=2) for e in (ours, plain)), atol=1e-4)


@both
def test_the_loss_is_a_parameter_to_search_in_other_processes(library):
    X, y = diabetes()
    pipeline = make_pipeline(StandardScaler(), regressor(library))
    losses = [
        fastloss.Pinball(quantile=0.95),
        fastloss.PoissonNLL(),
        fastloss.Pinball(quantile=0.1),
    ]
    search = GridSearchCV(pipeline, {"regressor__loss": losses}, cv=2, n_jobs=2).fit(X, y)
    assert search.best_estimator_[-1].loss_ == fastloss.PoissonNLL()
    assert search.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)
    with pytest.raises(ValueError, match="loss__delta cannot be set"):
        regressor(library, fastloss.Huber()).set_params(loss__delta=2).fit(X, y)


@both
def test_predictions_go_through_the_link(library):
    X, _, _, count = simulated()
    model = regressor(library, fastloss.PoissonNLL()).fit(X, count)
    raw = model.predict(X, **library.raw_option)
    assert_allclose(raw, library.raw(model, X))
    assert_allclose(model.predict(X), np.exp(raw), rtol=1e-6)
    assert model.score(X, count) > 0.4
    other = clone(model).fit(X, 100 * count)
    assert other.predict(X).mean() == pytest.approx(100 * count.mean(), rel=0.03)


@both
@pytest.mark.parametrize("load", [cancer, wine])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 2.7}], ids=str)
def test_named_and_weighted_classes(library, load, class_weight):
    from sklearn.utils.class_weight import compute_sample_weight

    X, y = load()
    names = pd.Series(NAMES[y.astype(int)], dtype="category")
    ours = classifier(library, class_weight=class_weight).fit(X, names)
    classes, codes = np.unique(names, return_inverse=True)
    start = {"base_score": ours.intercept_.tolist()} if library is XGBOOST else {}
    weight = compute_sample_weight(class_weight, names)
    plain = built_in(library.Classifier, library, **start).fit(X, codes, sample_weight=weight)
    assert_array_equal(ours.classes_, classes)
    assert_allclose(ours.predict_proba(X), plain.predict_proba(X), atol=1e-4)
    assert_array_equal(ours.predict(X), classes[plain.predict(X)])
    assert_array_equal(ours.decision_function(X), library.raw(ours, X))


@both
def test_named_classes_in_an_evaluation_set(library):
    X, y, X_new, y_new = split(*wine())
    names, new_names = NAMES[y.astype(int)], NAMES[y_new.astype(int)]
    if library is LIGHTGBM:
        options = {"eval_X": X_new, "eval_y": new_names, "eval_metric": "logloss"}
        model = classifier(library).fit(X, names, **options)
        reported = model.evals_result_["valid_0"]["multi_logloss"]
    else:
        model = classifier(library, eval_metric="mlogloss")
        model.fit(X, names, eval_set=[(X_new, new_names)], verbose=False)
        reported = model.evals_result()["validation_0"]["mlogloss"]
    right = fastloss.metrics.log_loss(new_names, model.predict_proba(X_new))
    assert reported[-1] == pytest.approx(right, rel=1e-5)
    with pytest.raises(ValueError, match="unseen label"):
        model.fit(X, names, eval_set=[(X_new[:1], ["d"])])
    with pytest.raises(ValueError, match="missing labels"):
        model.fit(X, pd.Series(names, dtype="string").shift())


@both
def test_scorers_and_a_loss_without_probabilities(library):
    X, y = cancer()
    hinge = classifier(library, fastloss.Hinge())
    assert not hasattr(hinge, "predict_proba")
    for model, scoring in (hinge, "roc_auc"), (hinge, "f1"), (classifier(library), "roc_auc_ovr"):
        assert cross_val_score(model, X, 2 * y - 1, cv=2, scoring=scoring).min() > 0.9
    with pytest.raises(ValueError, match="use a Regressor"):
        classifier(library, fastloss.MSE()).fit(X, y)


@both
def test_a_frame_with_categories(library, tmp_path):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=300)
    frame = pd.DataFrame({"kind": pd.Categorical(NAMES[kind]), "x": rng.normal(size=300)})
    y = pd.Series(100 + 10 * (kind == 2), dtype="Int64")
    categories = {"enable_categorical": True} if library is XGBOOST else {}
    model = regressor(library, fastloss.Huber(), n_estimators=30, **categories).fit(frame, y)
    joblib.dump(model, tmp_path / "model")
    model = joblib.load(tmp_path / "model")
    reordered = frame.assign(kind=frame.kind.cat.reorder_categories(["b", "c", "a"]))
    assert_allclose(model.predict(reordered), y.to_numpy(float), atol=0.2)
    assert list(model.feature_names_in_) == ["kind", "x"]


@both
def test_masked_targets_are_skipped(library):
    X, y = diabetes()
    mask = np.arange(len(y)) % 3 == 0
    masked = regressor(library).fit(X, np.ma.array(np.where(mask, 1e9, y), mask=mask))
    weighted = regressor(library).fit(X, y, sample_weight=~mask)
    assert_allclose(masked.predict(X), weighted.predict(X))
    with pytest.raises(ValueError, match="NaN"):
        regressor(library, fastloss.MAE()).fit(X, np.where(mask, np.nan, y))


@both
def test_an_estimator_continues_another(library):
    X, y = cancer()
    name = "init_model" if library is LIGHTGBM else "xgb_model"
    continued = classifier(library).fit(X, y, **{name: classifier(library).fit(X, y)})
    whole = classifier(library, n_estimators=16).fit(X, y)
    assert_allclose(continued.predict_proba(X), whole.predict_proba(X), atol=1e-5)


def test_xgboost_saves_a_model_that_predicts_the_same_anywhere(tmp_path):
    X, _, flag, count = simulated()
    path = tmp_path / "model.json"
    for model, y in [
        (regressor(XGBOOST, fastloss.PoissonNLL()), count),
        (classifier(XGBOOST, fastloss.SigmoidFocal()), NAMES[flag]),
        (classifier(XGBOOST), NAMES[count % 3]),
    ]:
        model.fit(X, y).save_model(path)
        loaded, plain = clone(model), xgboost.Booster(model_file=path).inplace_predict(X)
        loaded.load_model(path)
        assert_array_equal(loaded.predict(X), model.predict(X))
        assert_array_equal(
            clone(loaded).fit(X[:99], y[:99]).intercept_,
            clone(model).fit(X[:99], y[:99]).intercept_,
        )
        ours = getattr(model, "predict_proba", model.predict)(X)
        assert_allclose(plain, ours[:, 1] if ours.ndim > plain.ndim else ours, rtol=1e-5)
    regressor(XGBOOST, fastloss.PoissonNLL()).fit(X, count).save_model(path)
    with pytest.raises(ValueError, match=r"trained with PoissonNLL\(\)"):
        regressor(XGBOOST).load_model(path)


@pytest.mark.filterwarnings("ignore:`XGBRFRegressor` is deprecated")
def test_xgboost_forests_stay_forests():
    X, y = diabetes()
    forest = xgboost.XGBRFRegressor(n_estimators=5, **XGBOOST.params)
    ours = fastloss.xgboost.fit(fastloss.MSE(), forest, X, y)
    assert ours.get_booster().num_boosted_rounds() == 1
    assert len(ours.get_booster().get_dump()) == 5
    assert ours.score(X, y) > 0.6


def test_dask_estimators_and_rankers_are_refused():
    from xgboost.dask import DaskXGBRegressor

    for library, estimator in [
        (LIGHTGBM, lightgbm.DaskLGBMRegressor()),
        (LIGHTGBM, lightgbm.LGBMRanker()),
        (XGBOOST, DaskXGBRegressor()),
        (XGBOOST, xgboost.XGBRanker()),
    ]:
        with pytest.raises(TypeError, match=f"on one machine; give a {type(estimator).__name__}"):
            library.adapter.fit(fastloss.MSE(), estimator, *diabetes())


@both
def test_another_objective_is_refused(library):
    with pytest.raises(ValueError, match="must not name another"):
        regressor(library, objective="poisson").fit(*diabetes())


@both
def test_too_few_rows_to_split_give_the_start(library):
    model = regressor(library, fastloss.Huber()).fit(np.zeros((3, 2)), [7.0, 7.5, 8.0])
    assert_allclose(model.predict(np.ones((1, 2))), 7.5)
