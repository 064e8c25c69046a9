"""Covariances against statsmodels."""

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm
from fitting import unscaled
from pytest import approx
from scipy import sparse

import fastloss
import fastloss.dask
from fastloss import LinearObjective


def fitted(loss, X, y, make=LinearObjective, **options):
    objective = make(loss, X, y, **options)
    return objective, objective.solve().x


def assert_same(got, expected, tolerance=1e-5):
    sizes = np.sqrt(np.outer(*[np.diag(expected)] * 2))
    assert got / sizes == approx(np.asarray(expected) / sizes, abs=tolerance)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("loss", "family", "draw"),
    [
        (
            fastloss.SigmoidCrossEntropy(),
            sm.families.Binomial(),
            lambda rng, z: rng.logistic(z) > 0,
        ),
        (fastloss.PoissonNLL(), sm.families.Poisson(), lambda rng, z: rng.poisson(np.exp(z))),
        (
            fastloss.GammaNLL(),
            sm.families.Gamma(sm.families.links.Log()),
            lambda rng, z: rng.gamma(3, np.exp(z)),
        ),
        (fastloss.MSE(), sm.families.Gaussian(), lambda rng, z: rng.normal(z, np.exp(z / 3))),
    ],
    ids=["logistic", "Poisson", "Gamma", "least squares"],
)
def test_generalised_linear_models_with_offsets_and_frequencies(loss, family, draw, form):
    X, _, signal, rng = unscaled(300, 4)
    offset, weight = rng.random(300), rng.integers(0, 4, 300)
    y = draw(rng, signal + offset).astype(float)
    objective, w = fitted(loss, form(X), y, offset=offset, sample_weight=weight)
    rows = np.arange(300).repeat(weight)
    model = sm.GLM(y[rows], sm.add_constant(X[rows], prepend=False), family, offset[rows])
    theirs = model.fit(tol=1e-13, cov_type="HC0")
    assert w == approx(theirs.params, rel=1e-5)
    assert_same(objective.covariance(w), theirs.cov_params())
    if loss.spec.likelihood == "complete":
        assert_same(objective.covariance(w, kind="model"), model.fit(tol=1e-13).cov_params())
        assert_same(objective.hessian(w), -model.hessian(w) / len(rows), 1e-12)


def test_longley():
    data = sm.datasets.longley.load_pandas()
    objective, w = fitted(fastloss.MSE(), data.exog, data.endog)
    theirs = sm.OLS(data.endog, sm.add_constant(data.exog, prepend=False)).fit(cov_type="HC0")
    assert_same(objective.covariance(w), theirs.cov_params(), 1e-7)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("loss", "columns"), [(fastloss.GaussianNLL(), ()), (fastloss.LogCosh(), (2,))]
)
def test_several_outputs_with_a_penalty(loss, columns, lazy):
    _, Z, signal, rng = unscaled(60, 2)
    y = (signal + rng.standard_normal((*columns, 60))).T
    objective, w = fitted(loss, Z, y, l2=0.1)
    unpenalised = LinearObjective(loss, Z, y)
    gradients = np.array([unpenalised(w, rows=[row])[1] for row in range(60)])
    bread = np.linalg.inv([60 * objective.hessp(w, unit) for unit in np.eye(6)])
    if lazy:
        objective = fastloss.dask.LinearObjective(loss, da.from_array(Z, 25), y, l2=0.1)
    assert_same(objective.covariance(w), bread @ gradients.T @ gradients @ bread, 1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_a_total_beside_parts_of_unlike_sizes_is_singular(seed):
    large, small, y = np.random.default_rng(seed).normal(size=(3, 200)) * [[1e3], [1], [1]]
    objective = LinearObjective(fastloss.MSE(), np.c_[large, small, large + small], y)
    with pytest.raises(ValueError, match="singular"):
        objective.covariance(objective.x0)


def test_refusals():
    X, _, y, _ = unscaled(50, 3)
    for loss, matrix, truth, kind, message in [
        (fastloss.MAE(), X, y, "robust", "has a kink"),
        (fastloss.MSE(), X, y, "model", "leaves its dispersion out"),
        (fastloss.Huber(), X, y, "model", "is no likelihood"),
        (fastloss.MSE(), X, y, "HC3", "kind must be 'robust' or 'model'"),
        (fastloss.MSE(), X[:, [0, 1, 0]], y, "robust", "singular: column 2 of X is collinear"),
        (fastloss.SoftmaxCrossEntropy(), X, y > 0, "model", "singular: adding a number"),
    ]:
        objective = LinearObjective(loss, matrix, truth)
        with pytest.raises(ValueError, match=message):
            objective.covariance(objective.x0, kind=kind)
    objective = LinearObjective(fastloss.MSE(), X, y)
    with pytest.raises(ValueError, match="L1"):
        objective.covariance(objective.solve(l1=0.1).x)
