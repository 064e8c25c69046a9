"""The estimators, by scikit-learn's own checks and inside its tools."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from fitting import unscaled
from pytest import approx
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from storage import opened

import fastloss
from fastloss.linear_model import LinearClassifier, LinearRegressor
from fastloss.metrics import get_scorer

IRIS = load_iris(as_frame=True)
NAMES = IRIS.target_names[IRIS.target]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        LinearRegressor(),
        LinearRegressor(fastloss.Huber(), l1=0.001),
        LinearClassifier(),
        LinearClassifier(fastloss.SquaredHinge(), l2=0.1),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"virginica": 3}])
@pytest.mark.parametrize("rows", [slice(30, None), slice(70, None)], ids=["three", "two"])
def test_logistic_regression(rows, class_weight):
    X, y = IRIS.data[rows], NAMES[rows]
    weight = 1 + np.arange(len(y)) % 3
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12, class_weight=class_weight)
    theirs.fit(X, y, weight)
    mass = weight @ np.where(y == "virginica", 3 if isinstance(class_weight, dict) else 1, 1)
    ours = LinearClassifier(l2=1 / mass, class_weight=class_weight).fit(X, y, weight)
    for name in "coef_", "intercept_":
        assert getattr(ours, name) == approx(getattr(theirs, name), abs=1e-4)
    assert ours.predict_proba(X) == approx(theirs.predict_proba(X), abs=1e-5)
    assert list(ours.predict(X)) == list(theirs.predict(X))
    assert list(ours.feature_names_in_) == list(X.columns)


@pytest.mark.parametrize(
    "loss", [fastloss.SigmoidCrossEntropy(), fastloss.SquaredHinge()], ids=repr
)
def test_a_binary_loss_fits_each_class_against_the_rest(loss):
    model = LinearClassifier(loss, l1=0.01, l2=0.1)
    each = OneVsRestClassifier(model).fit(IRIS.data, NAMES)
    model.fit(IRIS.data, NAMES)
    assert model.decision_function(IRIS.data) == approx(each.decision_function(IRIS.data), abs=1e-4)
    assert hasattr(model, "predict_proba") == (loss.spec.links == ("logit",))
    if hasattr(model, "predict_proba"):
        assert model.predict_proba(IRIS.data) == approx(each.predict_proba(IRIS.data), abs=1e-5)


def test_an_offset_is_routed_through_pipelines_and_searches():
    X, _, signal, rng = unscaled(600, 3)
    offset = rng.uniform(0, 4, 600)
    y = rng.poisson(np.exp(signal + offset))
    with sklearn.config_context(enable_metadata_routing=True):
        model = LinearRegressor(fastloss.PoissonNLL()).set_fit_request(offset=True, groups=False)
        model.set_score_request(offset=True).set_predict_request(offset=True)
        scores = cross_validate(model, X, y, params={"offset": offset})["test_score"]
        grid = {"linearregressor__l2": [0, 100]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=KFold(3))
        best = search.fit(X, y, offset=offset).best_estimator_
        assert best.predict(X, offset=offset).sum() == approx(y.sum())
    assert scores.min() > 0.9 and search.best_params_ == {"linearregressor__l2": 0}
    with pytest.raises(TypeError, match="takes no groups"):
        model.fit(X, y, groups=y)


def test_several_columns_and_the_covariance():
    X, Z, signal, rng = unscaled(2000, 2)
    y = 5 * signal + np.exp(Z[:, 0] / 2) * rng.standard_normal(2000)
    model = LinearRegressor(fastloss.GaussianNLL()).fit(pl.DataFrame(X), y)
    mean, variance = model.predict(pl.DataFrame(X)).T
    assert np.log(variance) == approx(Z[:, 0], abs=0.3)
    assert model.score(pl.DataFrame(X), y) == approx(1 - np.mean((y - mean) ** 2) / y.var())
    objective = fastloss.LinearObjective(model.loss_, X, y)
    expected = objective.covariance(np.r_[model.coef_.T.ravel(), model.intercept_], kind="model")
    assert model.covariance(pl.DataFrame(X), y, kind="model") == approx(expected)


def test_frames_of_mixed_columns_and_in_another_order():
    X = pd.DataFrame({"a": [1, 2, 4, 8], "b": [True, False, True, True]}).convert_dtypes()
    model = LinearRegressor().fit(X, 3 * X["a"] - X["b"].astype(int))
    assert model.coef_ == approx([3, -1])
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[["b", "a"]])


def test_the_columns_of_y_in_another_order():
    @fastloss.define(n_truths=2)
    def Weighted(target, weight, pred):
        return weight * (pred - target) ** 2

    X, y = np.eye(3)[:, :1], pd.DataFrame({"weight": [1.0, 2, 3], "target": [4.0, 5, 7]})
    for fit in LinearRegressor(Weighted()).fit, lambda *a: fastloss.LinearObjective(Weighted(), *a):
        with pytest.raises(ValueError, match="order"):
            fit(X, y)
    with pytest.raises(ValueError, match="order"):
        LinearRegressor().fit(X, y).score(X, y[["target", "weight"]])


def test_a_warm_start_follows_a_path():
    X, _, signal, rng = unscaled(500, 8)
    y = rng.logistic(signal) > 0
    warm = LinearClassifier(l1=0.0101, warm_start=True).fit(X, y).set_params(l1=0.01).fit(X, y)
    cold = LinearClassifier(l1=0.01).fit(X, y)
    assert warm.n_iter_ < cold.n_iter_ and warm.coef_ == approx(cold.coef_, rel=1e-4)


def test_warnings_and_refusals():
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert not LinearClassifier().fit(IRIS.data, NAMES).converged_
    X, y = IRIS.data, IRIS.target
    with pytest.raises(ValueError, match="use LinearClassifier"):
        LinearRegressor(fastloss.Hinge()).fit(X, y)
    with pytest.raises(ValueError, match="logits or margins"):
        LinearClassifier(fastloss.CategoricalCrossEntropy()).fit(X, y)
    with pytest.raises(ValueError, match="L1"):
        LinearRegressor(l1=0.1).fit(X, y).covariance(X, y)
    spoilt = np.ones((20_000, 3))
    spoilt[12_345, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[12345, 1\] is nan"):
        LinearClassifier().fit(spoilt, np.arange(20_000) % 2)


def test_stored_estimators():
    X = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1]})
    regressor = opened(
        "linear/regressor",
        lambda: LinearRegressor(fastloss.PoissonNLL()).fit(X, [1, 2, 3] + [6] * 3),
    )
    assert regressor.predict(X[2:4]) == approx([2, 6], rel=1e-6)
    classifier = opened("linear/classifier", lambda: LinearClassifier().fit(X, list("aababb")))
    assert list(classifier.predict(X[2:4])) == ["a", "b"]
    assert classifier.predict_proba(X[2:4])[:, 1] == approx([1 / 3, 2 / 3], rel=1e-6)


def test_a_classifier_refuses_an_ignore_index_that_would_name_another_class():
    model = LinearClassifier(fastloss.SoftmaxCrossEntropy(ignore_index=1), l2=0.1)
    with pytest.raises(ValueError, match="ignore_index would name another class"):
        model.fit(IRIS.data, IRIS.target + 1)


def test_a_ranking_is_not_fitted_without_its_groups():
    with pytest.raises(ValueError, match="needs groups="):
        LinearRegressor(fastloss.ListwiseSoftmax()).fit(IRIS.data, IRIS.target)


@pytest.mark.parametrize("sign", [1, -1])
def test_hazards_stay_in_range_beside_a_column_of_years(sign):
    rng = np.random.default_rng(0)
    year = rng.integers(2000, 2005, (200, 1))
    y = np.column_stack([rng.exponential(np.exp(sign * (year[:, 0] - 2000))), np.ones(200)])
    model = LinearRegressor(fastloss.CoxNLL()).fit(year, y)
    assert model.predict(year) == approx(np.exp((year - year.mean()) @ model.coef_))
    assert get_scorer("concordance_index")(model, year, y) == model.score(year, y) > 0.7
    near = sklearn.clone(model).fit(year - 2000, y)
    assert near.intercept_ == 0
    assert model.covariance(year, y) == approx(near.covariance(year - 2000, y))


def test_separation_names_a_frames_columns():
    X = pd.DataFrame({"age": np.arange(40) % 7, "{rare}": np.arange(40) == 1})
    with pytest.warns(ConvergenceWarning, match=r"columns \['\{rare\}'\]"):
        LinearClassifier().fit(X, np.arange(40) % 2)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (fastloss.PoissonNLL(), r"y\[7\] is nan"),
        (fastloss.GaussianNLL(), r"y\[7\] is nan"),
        (fastloss.Pinball(quantile=[0.1, 0.9]), r"y\[7\] is nan"),
        (fastloss.AFTNLL(), r"y\[7, 1\] is nan.*censored on the right has inf"),
    ],
    ids=repr,
)
def test_a_missing_target_is_named_unless_it_is_skipped(loss, message):
    y = np.column_stack([np.arange(1.0, 151)] * len(loss.spec.truths))
    y[[2, 7], -1] = np.nan
    with pytest.raises(ValueError, match=message):
        LinearRegressor(loss).fit(IRIS.data, y.squeeze(), sample_weight=np.arange(150) != 2)


@pytest.mark.parametrize(
    "loss",
    [
        fastloss.PoissonNLL(),
        fastloss.GaussianNLL(),
        fastloss.BetaNLL(),
        fastloss.Pinball(quantile=[0.1, 0.9]),
        fastloss.CoxNLL(),
    ],
    ids=repr,
)
def test_a_loss_scores_the_held_out_raw_scores(loss):
    X, y = IRIS.data.to_numpy()[:, :3], IRIS.data.to_numpy()[:, 3] / 3
    data = {"offset": np.cos(np.arange(150)) / 9, "sample_weight": np.arange(150) % 5}
    if loss.spec.couples_rows:
        y, data["groups"] = np.column_stack([y, np.ones(150)]), IRIS.target.to_numpy()
    even, odd, wanted = np.arange(0, 150, 2), np.arange(1, 150, 2), dict.fromkeys(data, True)
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(
            LinearRegressor(loss).set_fit_request(**wanted),
            X,
            y,
            cv=[(even, odd)],
            scoring=pickle.loads(pickle.dumps(get_scorer(loss).set_score_request(**wanted))),
            params=data,
            return_estimator=True,
            error_score="raise",
        )
    held_out = fastloss.LinearObjective(loss, X[odd], y[odd], **{k: data[k][odd] for k in data})
    (model,) = result["estimator"]
    expected = held_out.value(held_out.pack(model.coef_, model.intercept_))
    assert result["test_score"] == approx([-expected], rel=1e-12)


def test_a_scorer_reads_a_variance_or_a_deviation():
    X, y = IRIS.data.iloc[:, :3], IRIS.data.iloc[:, 3]
    likelihood, crps = fastloss.GaussianNLL(), fastloss.GaussianCRPS()
    for fitted, judge, factor in (likelihood, crps, 0.5), (crps, likelihood, 2):
        pipeline = make_pipeline(StandardScaler(), LinearRegressor(fitted))
        scoring = {"other": get_scorer(judge), "own": get_scorer(fitted)}
        search = GridSearchCV(pipeline, {"linearregressor__l2": [0]}, scoring=scoring, refit="own")
        search = pickle.loads(pickle.dumps(search.fit(X, y)))
        mean, spread = search.predict(X).T
        expected = judge(y, np.c_[mean, factor * np.log(spread)])
        assert search.scorer_["other"](search, X, y) == approx(-expected)
    assert b"fastloss.metrics._" not in pickle.dumps(search)


@pytest.mark.parametrize("scale", [None, 1.0])
def test_the_concordance_of_a_model_of_times(scale):
    X, time, event = IRIS.data.iloc[:, :3], IRIS.data.iloc[:, 3], np.arange(150) % 4 > 0
    model, scorer = LinearRegressor(fastloss.AFTNLL(scale=scale)), get_scorer("concordance_index")
    for y in np.c_[time, np.where(event, time, np.inf)], np.rec.fromarrays([event, time]):
        scoring, weight = {"named": scorer, "again": scorer}, 1 + np.arange(150) % 3
        results = [
            GridSearchCV(model, {"l2": [0.01]}, scoring=given, refit=False)
            .fit(X, y, sample_weight=weight)
            .cv_results_
            for given in (scoring, None)
        ]
        assert results[0]["mean_test_named"] == approx(results[1]["mean_test_score"])
        assert scorer(model.fit(X, y), X, y) == model.score(X, y) > 0.8
    with pytest.raises(ValueError, match="lower and an upper bound"):
        scorer(model, X, np.c_[time, event])


@pytest.mark.parametrize(
    ("fitted", "judge"),
    [
        (fastloss.StudentTNLL(df=4), fastloss.GaussianCRPS()),
        (fastloss.GaussianNLL(), fastloss.Pinball(quantile=[0.1, 0.9])),
        (fastloss.Pinball(quantile=[0.1, 0.9]), fastloss.GaussianNLL()),
        (fastloss.AFTNLL(scale=1.0), fastloss.CoxNLL()),
    ],
    ids=repr,
)
def test_a_scorer_refuses_predictions_of_another_meaning(fitted, judge):
    X, y = IRIS.data.iloc[:, :3], IRIS.data.to_numpy()[:, [3] * len(fitted.spec.truths)].squeeze()
    with pytest.raises(ValueError, match="cannot score a model of"):
        get_scorer(judge)(LinearRegressor(fitted).fit(X, y), X, y)


def test_the_scorers_in_a_stored_search_open():
    names = fastloss.MAE(), "concordance_index"
    error, order = opened("linear/scorers", lambda: [get_scorer(name) for name in names])
    X = np.arange(3.0)[:, None]
    model = LinearRegressor().fit(X, [0, 1, 2])
    assert error(model, X, [0, 1, 8]) == approx(-2)
    assert order(model, X, [[3, 1], [1, 1], [2, 1]]) == approx(2 / 3)


def test_what_a_loss_cannot_score():
    for loss in fastloss.SigmoidCrossEntropy(), fastloss.Hinge(), fastloss.SoftmaxFocal():
        with pytest.raises(ValueError, match="neg_log_loss"):
            get_scorer(loss)
    model = LinearRegressor().fit(IRIS.data, IRIS.target)
    with pytest.raises(ValueError, match="needs the predictions mean, log_var"):
        get_scorer(fastloss.GaussianNLL())(model, IRIS.data, IRIS.target)


@pytest.mark.parametrize("loss", [fastloss.CoxNLL(), fastloss.AFTNLL(scale=1.0)], ids=repr)
def test_survival_records_fit_as_their_columns_do(loss):
    X, time, event = IRIS.data.iloc[:, :3], IRIS.data.iloc[:, 3], np.arange(150) % 4 > 0
    records = np.rec.fromarrays([event, time], names="died,days")
    y = np.column_stack([time, event if loss.spec.couples_rows else np.where(event, time, np.inf)])
    fitted, plain = (LinearRegressor(loss).fit(X, truth) for truth in (records, y))
    assert fitted.coef_.tolist() == plain.coef_.tolist()
    assert fitted.score(X, records) == plain.score(X, y)
    assert fastloss.LinearObjective(loss, X, records).solve().x[:3] == approx(plain.coef_)
