"""Linear models under the losses that couple rows."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from coupled_problems import LISTS, NDCG, PAIRS, PROBLEMS, ranking, survival
from numpy.testing import assert_allclose

import fastloss
import fastloss.metrics
from fastloss import ConvergenceWarning, CoxNLL, LinearObjective
from fastloss.linear_model import LinearRegressor

statsmodels = pytest.importorskip("statsmodels.api")


def features(n, count=3):
    return np.random.default_rng(n).normal(size=(n, count))


@pytest.fixture(scope="module")
def heart():
    """The Stanford heart transplant study, which ships with statsmodels."""
    table = statsmodels.datasets.heart.load_pandas().data
    X = table[["age"]].assign(squared=table["age"] ** 2)
    return X, np.column_stack([np.ceil(table["survival"] / 30), table["censors"]])


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("late", [False, True])
def test_cox_against_statsmodels(heart, ties, late):
    X, y = heart
    strata = np.arange(len(y)) % 2
    entry = np.floor(y[:, 0] * (np.arange(len(y)) % 3) / 4) + 0.5 if late else None
    theirs = statsmodels.PHReg(y[:, 0], X, y[:, 1], entry, strata, ties=ties).fit(tol=1e-14)
    y = np.column_stack([entry, y]) if late else y
    model = LinearRegressor(CoxNLL(ties=ties)).fit(X, y, groups=strata)
    assert_allclose(model.coef_, theirs.params, 1e-6)
    assert model.intercept_ == 0
    covariance = model.covariance(X, y, groups=strata, kind="model")
    assert_allclose(covariance, np.pad(theirs.cov_params(), (0, 1)), 1e-6)
    value = model.loss_(y, np.log(model.predict(X)), groups=strata, reduction="sum")
    assert value == pytest.approx(-theirs.llf, 1e-12)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_the_sandwich_of_cox_is_the_spread_of_each_row_s_influence(ties):
    """A score residual is the gradient's slope by the row's weight."""
    loss, y, _, data = survival(40, ties=ties, late=True, strata=2)
    X = features(40)

    def objective(weight):
        return LinearObjective(loss, X, y, sample_weight=weight, fit_intercept=False, **data)

    w = objective(None).solve().x
    ends = [1 + step * np.eye(40) for step in (1e-5, -1e-5)]
    ahead, behind = (np.array([objective(u)(w)[1] * u.sum() for u in end]) for end in ends)
    influence = np.linalg.solve(40 * objective(None).hessian(w), (ahead - behind).T / 2e-5)
    assert_allclose(objective(None).covariance(w), influence @ influence.T, 1e-6)
    twice = objective(np.full(40, 2.0)).covariance(w)
    assert_allclose(2 * twice, objective(None).covariance(w), 1e-12)


def test_the_sandwich_of_a_ranking_is_over_groups():
    loss, y, _, data = ranking(PAIRS, weighted=True)
    X, groups, weight = features(60), data["groups"], data["sample_weight"]
    objective = LinearObjective(loss, X, y, fit_intercept=False, **data)
    w, middle, mass = objective.solve().x, 0, 0
    for group in set(groups[weight > 0]):
        rows = (groups == group) & (weight > 0)
        slope = loss.value_and_grad(y[rows], X[rows] @ w)[1] @ X[rows]
        middle, mass = middle + weight[rows][0] * np.outer(slope, slope), mass + weight[rows][0]
    inverse = np.linalg.inv(mass * objective.hessian(w))
    assert_allclose(objective.covariance(w), inverse @ middle @ inverse, 1e-10)


@pytest.mark.parametrize("name", ["cox-all", "lists-weighted", "pairs-weighted"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_objective_and_fit(name, form):
    loss, y, offset, data = PROBLEMS[name]
    X, w, v = features(60), np.array([0.3, -0.2, 0.1, 5]), np.array([1.0, 2, 3, 4])
    spoilt = np.where(data["sample_weight"][:, None] > 0, X, np.nan)
    objective = LinearObjective(loss, form(spoilt), y, offset=offset, l2=0.1, **data)
    value, slopes = loss.value_and_grad(y, X @ w[:3] + offset, **data)
    assert_allclose(objective(w)[0], value + 0.05 * w[:3] @ w[:3], 1e-14)
    assert_allclose(objective(w)[1], [*(slopes @ X + 0.1 * w[:3]), 0], 1e-12)
    assert_allclose(objective.hessian(w) @ v, objective.hessp(w, v), 1e-12)
    assert pickle.loads(pickle.dumps(objective)).value(w) == objective.value(w)
    fit = objective.solve(tol=1e-14)
    assert fit.converged and fit.x[-1] == 0
    assert abs(objective(fit.x)[1]).max() < 1e-6
    l1 = np.sort(abs(objective(0 * w)[1]))[-2]
    x = objective.solve(l1=l1, tol=1e-14).x[:3]
    slopes = objective(np.append(x, 0))[1][:3]
    assert 0 < np.count_nonzero(x) < 3
    assert_allclose(slopes[x != 0], -l1 * np.sign(x[x != 0]), 1e-6)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_columns_in_any_unit_and_one_that_the_strata_explain(form):
    loss, y, _, data = survival(200, strata=4)
    X = features(200)
    plain = LinearObjective(loss, X, y, **data).solve().x
    wide = np.column_stack([X * [1e-6, 1, 1e6] + [0, 2000, 0], data["groups"] * 0.1])
    objective = LinearObjective(loss, form(wide), y, **data)
    x = objective.solve().x
    assert_allclose(x * [1e-6, 1, 1e6, 1, 1], [*plain, 0], 1e-6)
    with pytest.raises(ValueError, match="column 3 of X"):
        objective.covariance(x)


def test_many_features():
    loss, y, _, _ = survival(300)
    objective = LinearObjective(loss, features(300, 400), y, l2=0.1)
    fit = objective.solve()
    assert fit.converged and abs(objective(fit.x)[1]).max() < 1e-5


def test_a_column_that_orders_the_deaths_has_no_estimate():
    times = np.arange(1.0, 21)
    with pytest.warns(ConvergenceWarning, match="separable"):
        LinearObjective(CoxNLL(), times[:, None] > 10, np.c_[times, np.ones(20)]).solve()


def test_scores():
    loss, y, _, data = survival(late=True, strata=2, weighted=True)
    X, weight, strata = features(60), data["sample_weight"], data["groups"]
    model = LinearRegressor(loss).fit(X, y, **data)
    risk, (start, stop, event) = model.predict(X), y.T
    assert model.score(X, y[:, 1:]) == fastloss.metrics.concordance_index(y[:, 1:], risk)
    outlasts = (stop > stop[:, None]) | ((stop == stop[:, None]) & (event == 0))
    pairs = np.outer(event * weight, weight) * outlasts * (start < stop[:, None])
    pairs *= strata == strata[:, None]
    expected = np.average(risk[:, None] > risk, weights=pairs)
    assert model.score(X, y, **data) == pytest.approx(expected, 1e-12)

    _, y, _, data = ranking(LISTS)
    model = LinearRegressor(LISTS).fit(y[:, None] + 0.01 * X, y, **data)
    assert model.score(y[:, None] + 0 * X, y, **data) == pytest.approx(1)
    with pytest.raises(ValueError, match="groups="):
        model.score(X, y)


def test_refusals():
    _, y, _, data = ranking(NDCG)
    objective = LinearObjective(NDCG, features(60), y, **data)
    with pytest.raises(TypeError, match="takes no rows="):
        objective(objective.x0, rows=[0, 1])
    with pytest.raises(ValueError, match="fit without ndcg"):
        objective.solve()
    with pytest.raises(TypeError, match="mean over samples"):
        LinearObjective(fastloss.SoftmaxDice(), features(60), y)
    with pytest.raises(ValueError, match=r"y\[1, 0\] is -2"):
        LinearObjective(CoxNLL(), [[0], [1]], [[1, 1], [-2, 1]])
    with pytest.raises(ValueError, match="X has 3 rows"):
        LinearObjective(CoxNLL(), features(3), [[1, 1], [2, 1]])
