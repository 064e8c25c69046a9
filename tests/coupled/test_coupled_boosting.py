"""Cox's and the ranking losses in LightGBM and XGBoost."""

import pickle

import numpy as np
import pytest
from coupled_problems import LISTS, NDCG, PAIRS, survival
from numpy.testing import assert_allclose

import fastloss
from fastloss import CoxNLL
from fastloss.metrics import by_group, ndcg_score

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
pytest.importorskip("fastloss.lightgbm"), pytest.importorskip("fastloss.xgboost")

rng = np.random.default_rng(0)
X = rng.normal(size=(900, 3))
SIGNAL = X[:, 0] + (X[:, 1] > 0)
SIZES = [10, 20] * 30
QUERIES = np.arange(60).repeat(SIZES)
RELEVANCE = np.digitize(SIGNAL + rng.normal(size=900) / 2 + QUERIES % 3, [1, 2, 3])
STRATA = np.where(X[:, 2] > 0, "north", "south")
QUIET = {"verbosity": -1, "num_threads": 1}


def regressor(library, loss, **params):
    quiet = {"verbosity": -1, "num_leaves": 4} if library == "lightgbm" else {"max_depth": 2}
    return getattr(fastloss, library).Regressor(loss, n_estimators=25, n_jobs=1, **quiet, **params)


def lifetimes():
    """The north dies 50 times sooner, and people enter late."""
    stop = rng.exponential(np.exp(-SIGNAL)) * np.where(STRATA == "north", 1, 50)
    start = rng.exponential(0.2, 900) * (rng.random(900) < 0.3)
    return np.column_stack([start, start + stop, rng.random(900) < 0.9])


TIMES = lifetimes()
libraries = pytest.mark.parametrize("library", ["lightgbm", "xgboost"])


@libraries
def test_cox_with_strata_and_delayed_entry(library):
    train, test = slice(600), slice(600, None)
    options = {"eval_set": [(X[test], TIMES[test])], "eval_groups": [STRATA[test]]}
    options |= {"verbose": False} if library == "xgboost" else {}
    model = regressor(library, CoxNLL()).fit(
        X[train], TIMES[train], groups=STRATA[train], **options
    )
    raw = np.log(pickle.loads(pickle.dumps(model)).predict(X[test]))
    assert np.corrcoef(raw, SIGNAL[test])[0, 1] > 0.9  # The strata's own rates are not learnt.
    assert model.score(X[test], TIMES[test], groups=STRATA[test]) > 0.7
    (history,) = model.evals_result_.values()
    expected = CoxNLL()(TIMES[test], raw, groups=STRATA[test])
    assert history["cox_nll"][-1] == pytest.approx(expected, 1e-6)
    with pytest.raises(ValueError, match="needs its eval_groups"):
        model.fit(X, TIMES, groups=STRATA, eval_set=options["eval_set"])


@libraries
def test_times_that_float32_would_tie(library):
    ranks = TIMES[:, 1].argsort().argsort()
    models = [
        regressor(library, CoxNLL()).fit(X, np.column_stack([ranks + epoch, TIMES[:, 2]]))
        for epoch in (0, 1.7e9)
    ]
    np.testing.assert_array_equal(*(model.predict(X) for model in models))


@libraries
@pytest.mark.parametrize("loss", [LISTS, PAIRS, NDCG], ids=repr)
def test_ranking_in_any_row_order(library, loss):
    rows = np.random.default_rng(1).permutation(900)
    own, y, groups = X[rows], RELEVANCE[rows], QUERIES[rows]
    options = {"eval_set": [(own, y)], "sample_weight": 1.0 + groups % 2, "groups": groups}
    if library == "lightgbm":
        model = regressor(library, loss).fit(own, y, eval_metric="ndcg", **options)
    else:
        model = regressor(library, loss, eval_metric="ndcg@5").fit(own, y, verbose=False, **options)
    best, blind = (by_group(ndcg_score, RELEVANCE, z, QUERIES)[1].mean() for z in (SIGNAL, X[:, 2]))
    assert model.score(X, RELEVANCE, groups=QUERIES) > 0.9 * best + 0.1 * blind
    (history,) = model.evals_result_.values()
    assert 0.9 < history["ndcg@5"][-1] < 1
    with pytest.raises(ValueError, match="ranks within groups"):
        regressor(library, loss).fit(own, y)


def test_the_objectives_read_the_libraries_groups():
    raw, weight = X[:, 0].astype(np.float32), 1.0 + np.arange(60) % 2
    options = {"groups": QUERIES, "sample_weight": weight[QUERIES]}
    value, grad = (
        PAIRS(RELEVANCE, raw, **options),
        PAIRS.grad_and_hess(RELEVANCE, raw, reduction="sum", **options)[0],
    )
    for adapter, data in {
        fastloss.lightgbm: lightgbm.Dataset(X, RELEVANCE, group=SIZES, weight=weight[QUERIES]),
        fastloss.xgboost: xgboost.DMatrix(X, RELEVANCE, qid=QUERIES, weight=weight),
    }.items():
        objective = adapter.objective(PAIRS)
        assert_allclose(objective(raw, data)[0], grad)
        assert adapter.metric(PAIRS)(raw, data)[1] == value
        data.set_label(0 * RELEVANCE)
        assert not objective(raw, data)[0].any()


def test_train_and_cv():
    for loss, y, name in (LISTS, RELEVANCE, "listwise_softmax"), (CoxNLL(), TIMES, "cox_nll"):
        data = lightgbm.Dataset(X, y, group=SIZES)
        history = fastloss.lightgbm.cv(loss, QUIET, data, 5, nfold=2)[f"valid {name}-mean"]
        assert history[-1] < history[0]
        raw = fastloss.lightgbm.train(loss, QUIET, data, 5).predict(X)
        assert loss(y, raw, groups=QUERIES) < loss(y, 0 * raw, groups=QUERIES)
        data = xgboost.DMatrix(X, y, group=SIZES)
        table = fastloss.xgboost.cv(loss, {"nthread": 1, "max_depth": 2}, data, 3, nfold=2)
        assert table[f"test-{name}-mean"].is_monotonic_decreasing
        raw = fastloss.xgboost.train(loss, {"nthread": 1}, data, 3).predict(data)
        assert loss(y, raw, groups=QUERIES) < loss(y, 0 * raw, groups=QUERIES)


def test_lightgbm_s_ranker():
    objective = fastloss.lightgbm.sklearn_objective(NDCG)
    ranker = lightgbm.LGBMRanker(objective=objective, n_estimators=5, **QUIET)
    assert np.corrcoef(ranker.fit(X, RELEVANCE, group=SIZES).predict(X), SIGNAL)[0, 1] > 0.7


def test_no_step_is_longer_than_one():
    loss, y, z, _ = survival(spread=10)
    data = lightgbm.Dataset(np.zeros((len(z), 1)), y)
    grad, hess = fastloss.lightgbm.objective(loss)(z, data)
    assert (abs(grad) <= hess).all()


def test_refusals():
    with pytest.raises(TypeError, match="train with a cross-entropy"):
        fastloss.lightgbm.objective(fastloss.SigmoidDice())
    with pytest.raises(TypeError, match="takes no groups"):
        regressor("lightgbm", fastloss.MSE()).fit(X, SIGNAL, groups=QUERIES)
    with pytest.raises(ValueError, match="built-in metrics would not read"):
        regressor("xgboost", CoxNLL(), eval_metric="cox-nloglik").fit(
            X, TIMES, eval_set=[(X, TIMES)]
        )
