"""`solve` reaches the minimum of every kind of loss, in any units."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from fitting import (
    assert_lasso_minimum,
    least_piecewise_linear,
    least_pinball,
    newton_gap,
    unscaled,
)
from pytest import approx
from scipy import sparse
from scipy.optimize import minimize
from sklearn.linear_model import ElasticNet, LogisticRegression
from statsmodels.datasets import longley

import fastloss
import fastloss.dask
from fastloss import LinearObjective

pytestmark = pytest.mark.filterwarnings("error")


@fastloss.define(link="log")
def Linex(y, pred):
    return np.exp(pred - y) - (pred - y)


@fastloss.define
def Cauchy(y, pred):
    return np.log1p((pred - y) ** 2)


@fastloss.define
def Tube(y, pred, *, radius=1.0):
    return np.maximum(np.abs(pred - y) - radius, 0)


@fastloss.define
def Newsvendor(y, pred):
    return np.where(pred > y, pred - y, 4 * (y - pred))


@fastloss.define(link=("identity", "log"))
def Laplace(y, mean, log_scale):
    return np.abs(y - mean) * np.exp(-log_scale) + log_scale


@fastloss.define
def Margin(y, a, b, c):
    own = np.where(y == 0, a, np.where(y == 1, b, c))
    return np.maximum(np.maximum(a + (y != 0), b + (y != 1)), c + (y != 2)) - own


@fastloss.define
def Unlinked(y, pred):
    return np.exp(pred) - y * pred


@fastloss.define(link="log")
def MedianOfLogs(y, pred):
    return np.abs(np.exp(pred) - y)


def flags(Z, signal, rng):
    return signal + rng.logistic(size=len(Z)) > 0


def labels(Z, signal, rng):
    return (Z[:, :3] + rng.gumbel(size=(len(Z), 3))).argmax(axis=1)


def counts(Z, signal, rng):
    return rng.poisson(np.exp(signal))


def amounts(Z, signal, rng):
    return 1e6 * rng.gamma(2, np.exp(signal))


def levels(Z, signal, rng):
    return signal + np.exp(Z[:, 0] / 3) * rng.standard_t(5, len(Z))


def prices(*arguments):
    return 1e5 * (10 + levels(*arguments))


SMOOTH = [
    (fastloss.SigmoidCrossEntropy(), flags),
    (fastloss.SigmoidFocal(), flags),
    (fastloss.SquaredHinge(), flags),
    (fastloss.SoftmaxCrossEntropy(), labels),
    (fastloss.SoftmaxCrossEntropy(z_loss=0.01, class_weight=[1, 2, 3]), labels),
    (fastloss.SoftmaxFocal(), labels),
    (fastloss.PoissonNLL(), counts),
    (fastloss.GammaNLL(), amounts),
    (fastloss.TweedieNLL(), amounts),
    (fastloss.TweedieNLL(power=3), amounts),
    (fastloss.MSE(), prices),
    (fastloss.MSE(), lambda *a: np.column_stack([prices(*a), 1e-6 * levels(*a)])),
    (fastloss.Huber(), levels),
    (fastloss.Huber(), prices),
    (fastloss.LogCosh(), prices),
    (fastloss.PseudoHuber(), lambda *a: 1e-8 * levels(*a)),
    (fastloss.GaussianNLL(), prices),
    (Linex(), levels),
    (Cauchy(), levels),
    (Unlinked(), lambda *a: 100 * counts(*a)),
]


def solved(loss, X, y, l1=0.0, **options):
    objective = LinearObjective(loss, X, y, **options)
    result = objective.solve(l1=l1)
    assert result.converged
    penalty = np.sum(l1 * abs(objective.unpack(result.x)[0]))
    assert result.value == approx(objective.value(result.x) + penalty, rel=1e-14)
    return objective, result


@pytest.mark.parametrize(
    ("rows", "form"), [(400, np.array), (400, sparse.csr_array), (9000, pd.DataFrame)]
)
@pytest.mark.parametrize(("loss", "targets"), SMOOTH, ids=[repr(loss) for loss, _ in SMOOTH])
def test_smooth_losses(loss, targets, rows, form):
    X, *latent = unscaled(rows, 6)
    objective, result = solved(loss, form(X), targets(*latent))
    unitless = loss.spec.likelihood != "no" and not isinstance(loss, fastloss.MSE)
    assert newton_gap(objective, result.x) < 1e-10 * (1 if unitless else abs(result.value))


@pytest.mark.parametrize("rows", [300, 9000])
@pytest.mark.parametrize("intercept", [True, False])
def test_weights_offsets_and_a_penalty_for_each_feature(rows, intercept):
    X, _, signal, rng = unscaled(rows, 5)
    offset, weight = np.log(rng.uniform(1e3, 1e5, rows)), rng.integers(0, 4, rows)
    y = rng.poisson(np.exp(signal + offset - 10))
    X[weight == 0, 0] = np.nan
    options = {"offset": offset, "sample_weight": weight, "fit_intercept": intercept}
    objective, result = solved(fastloss.PoissonNLL(), X, y, l2=[0, 1, 0, 100, 0], **options)
    assert newton_gap(objective, result.x) < 1e-11


@pytest.mark.parametrize("unit", [1e-100, 1e-8, 1e8, 1e100])
@pytest.mark.parametrize("loss", [fastloss.MSE(), fastloss.MAE(), fastloss.GaussianNLL()], ids=repr)
def test_units_do_not_matter(loss, unit):
    X, *latent = unscaled(300, 4)
    y = levels(*latent)
    plain, expected = solved(loss, X, y)
    moved = X * [unit**0.5, 1, unit**-0.5, 1] + [0, 1e8, 0, 0]
    other, result = solved(loss, moved, y * unit)
    got = other.predict(result.x, moved).reshape(300, -1)[:, 0] / unit
    tolerance = 1e-5 if loss.spec.smooth else 1e-2
    assert got == approx(plain.predict(expected.x, X).reshape(300, -1)[:, 0], abs=tolerance)


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
def test_longley(form):
    data = longley.load_pandas()
    _, result = solved(fastloss.MSE(), form(data.exog), data.endog)
    # NIST's Statistical Reference Datasets certify these.
    certified = [15.0618722713733, -0.358191792925910e-1, -2.02022980381683, -1.03322686717359]
    certified += [-0.511041056535807e-1, 1829.15146461355, -3482258.63459582]
    assert result.x == approx(certified, rel=1e-10)


@pytest.mark.parametrize("quantile", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("targets", [prices, counts])
@pytest.mark.parametrize("l1", [0, 0.05])
def test_quantiles(quantile, targets, l1):
    X, *latent = unscaled(250, 5)
    y = targets(*latent) + 1
    _, result = solved(fastloss.Pinball(quantile=quantile), X, y, l1)
    assert result.value == approx(least_pinball(X, y, quantile, l1), rel=2e-6)


def test_other_piecewise_linear_losses():
    X, *latent = unscaled(200, 4)
    y, signs, classes = levels(*latent), 2.0 * flags(*latent) - 1, labels(*latent)
    zeros, ones = np.zeros(200), np.ones(200)
    for loss, truth, slopes, heights in [
        (fastloss.MAE(), y, [ones, -ones], [-y, y]),
        (Newsvendor(), y, [ones, -4 * ones], [-y, 4 * y]),
        (Tube(radius=0.3), y, [ones, zeros, -ones], [-y - 0.3, zeros, y - 0.3]),
        (fastloss.Hinge(), signs, [zeros, -signs], [zeros, ones]),
    ]:
        least = least_piecewise_linear(X, np.transpose(slopes)[..., None], np.transpose(heights))
        assert solved(loss, sparse.csr_array(X), truth)[1].value == approx(least, rel=2e-6)
    own = np.eye(3)[classes]
    least = least_piecewise_linear(X, np.eye(3) - own[:, None], 1 - own)
    assert solved(Margin(), X, classes)[1].value == approx(least, rel=2e-6)


def test_a_kink_in_one_column_of_two():
    X, *latent = unscaled(200, 3)
    y = prices(*latent)
    objective, result = solved(Laplace(), X, y)
    # Given the scales, the means are a weighted median regression; given those, the rest is smooth.
    mean, log_scale = objective.predict(result.x, X).T
    weight = np.exp(-log_scale)
    slopes = 1e5 * np.column_stack([weight, -weight])
    least = least_piecewise_linear(X, slopes[..., None], -slopes * y[:, None] / 1e5)
    assert np.mean(weight * abs(y - mean)) == approx(least, rel=2e-6)
    scales = solved(fastloss.GammaNLL(), X, abs(y - mean) + 1e-100)[1]
    assert result.value == approx(scales.value, abs=2e-6)


def test_a_kinked_loss_that_is_not_convex():
    X, *latent = unscaled(200, 3)
    y = amounts(*latent)
    objective, result = solved(MedianOfLogs(), X, y)
    # At a minimum, the loss with the mean made linear has nothing to gain either.
    mean = np.exp(objective.predict(result.x, X))
    least = least_piecewise_linear(X, np.c_[mean, -mean][..., None], np.c_[mean - y, y - mean])
    assert result.value == approx(least, rel=1e-5)


def test_a_support_vector_machine_closes_the_duality_gap():
    _, Z, *latent = unscaled(80, 4)
    signed = Z * (2.0 * flags(Z, *latent) - 1)[:, None]
    _, result = solved(fastloss.Hinge(), signed, np.ones(80), l2=0.1, fit_intercept=False)

    def dual(shares):
        w = shares @ signed / 8
        return 0.05 * w @ w - shares.mean(), (signed @ w - 1) / 80

    options = {"jac": True, "bounds": [(0, 1)] * 80, "options": {"ftol": 1e-15, "gtol": 1e-12}}
    assert result.value == approx(-minimize(dual, np.zeros(80), **options).fun, rel=2e-6)


@pytest.mark.parametrize("shape", [(200, 12), (6000, 12), (60, 500)])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array])
def test_elastic_net_has_the_zeros_of_scikit_learn(shape, form):
    _, Z, *latent = unscaled(*shape)
    y = levels(Z, *latent)
    objective, result = solved(fastloss.MSE(), form(Z), y, l1=0.3, l2=0.1)
    theirs = ElasticNet(alpha=0.2, l1_ratio=0.75, tol=1e-12, max_iter=10**5).fit(Z, y)
    coef, intercept = objective.unpack(result.x)
    np.testing.assert_array_equal(coef == 0, theirs.coef_ == 0)
    assert np.r_[coef, intercept] == approx(np.r_[theirs.coef_, theirs.intercept_], abs=1e-6)


@pytest.mark.parametrize("shape", [(300, 10), (80, 400)])
@pytest.mark.parametrize(("loss", "targets"), [SMOOTH[i] for i in (0, 1, 3, 6, 12)])
def test_lasso(loss, targets, shape):
    X, *latent = unscaled(*shape)
    X[:, 5] = X[:, 4]
    l1 = 0.02 * X.std(axis=0) * (np.arange(shape[1]) > 0)
    objective, result = solved(loss, X, targets(*latent), l1)
    assert 0 < np.count_nonzero(result.x) < len(result.x)
    assert_lasso_minimum(objective, result.x, l1)


def words(rows, features, classes):
    rng = np.random.default_rng(0)
    columns = (features * rng.random((rows, 20)) ** 3).astype(int)
    X = sparse.csr_array(
        (np.ones(columns.size), columns.ravel(), 20 * np.arange(rows + 1)), (rows, features)
    )
    scores = X @ rng.normal(0, 0.5, (features, classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 3])
def test_thousands_of_sparse_features(classes):
    X, y = words(2000, 5000, classes)
    loss = fastloss.SoftmaxCrossEntropy() if classes > 2 else fastloss.SigmoidCrossEntropy()
    objective, result = solved(loss, X, y, l2=1 / 2000)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    w = objective.pack(np.squeeze(theirs.coef_), np.squeeze(theirs.intercept_))
    assert result.value == approx(objective.value(w), abs=1e-9)
    for l1 in 1e-3, 1e-4:
        assert_lasso_minimum(objective, objective.solve(l1=l1).x, l1, 1e-2)


def test_many_outputs():
    X, Z, _, rng = unscaled(300, 60)
    y = Z @ rng.standard_normal((60, 80)) + rng.standard_normal((300, 80))
    objective, result = solved(fastloss.MSE(), X, y)
    design = np.column_stack([Z, np.ones(300)])
    assert objective.predict(result.x, X) == approx(
        design @ np.linalg.lstsq(design, y)[0], abs=1e-7
    )


def test_a_start_far_away_or_at_the_answer():
    X, *latent = unscaled(500, 5)
    for loss, y in (
        (fastloss.SigmoidCrossEntropy(), flags(*latent)),
        (fastloss.PoissonNLL(), counts(*latent)),
    ):
        objective, result = solved(loss, X, y)
        for size in 1e-3, 1, 1e6:
            assert objective.solve(x0=np.full(6, size)).value == approx(result.value, abs=1e-10)
        kept = result.x.copy()
        assert objective.solve(x0=result.x).n_iter <= 2
        np.testing.assert_array_equal(result.x, kept)


def test_a_huge_weight_on_dask():
    X, *latent = unscaled(300, 4)
    loss, y = fastloss.SigmoidCrossEntropy(), flags(*latent)
    weight = np.where(np.arange(300) == 207, 1e16, 1)
    with dask.config.set(scheduler="synchronous"):
        lazy = da.from_array(X, (100, 4))
        result = fastloss.dask.LinearObjective(loss, lazy, y, sample_weight=weight).solve()
    assert result.x == approx(solved(loss, X, y, sample_weight=weight)[1].x, rel=1e-5)


def test_any_thread_count_gives_the_same_bits():
    X, *latent = unscaled(30_000, 40)
    objective = LinearObjective(fastloss.SigmoidCrossEntropy(), X, flags(*latent))
    results = set()
    for threads in 1, 2, 5:
        fastloss.set_num_threads(threads)
        results.add(objective.solve().x.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("loss", "targets", "l1", "most_passes", "form"),
    [
        (*SMOOTH[0], 0, 9, np.array),
        (*SMOOTH[3], 0.01, 12, sparse.csr_matrix),
        (fastloss.MAE(), prices, 0, 80, np.array),
    ],
    ids=["logistic", "sparse lasso", "kinked"],
)
def test_dask_in_few_passes(loss, targets, l1, most_passes, form):
    X, *latent = unscaled(12_000, 5)
    y, weight = targets(*latent), np.arange(12_000) % 3
    lazy = da.from_array(X, ((5000, 0, 7000), 5)).map_blocks(form)
    passes = []

    def scheduler(*arguments, **options):
        passes.append(1)
        return dask.get(*arguments, **options)

    with dask.config.set(scheduler=scheduler):
        objective = fastloss.dask.LinearObjective(loss, lazy, y, sample_weight=weight)
        passes.clear()
        result = objective.solve(l1=l1)
    expected = solved(loss, X, y, l1, sample_weight=weight)[1]
    assert result.converged and len(passes) <= most_passes
    assert result.value == approx(expected.value, rel=1e-10 if loss.spec.smooth else 2e-6)
