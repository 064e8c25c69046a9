"""Data that breaks solvers gives the right answer, or a warning that names the cause."""

import signal
import tracemalloc

import numpy as np
import pytest
from fitting import least_pinball, newton_gap, unscaled
from pytest import approx
from scipy import sparse

import fastloss
from fastloss import MSE, ConvergenceWarning, LinearObjective, PoissonNLL, SigmoidCrossEntropy

pytestmark = pytest.mark.filterwarnings("error")
small_and_sampled = pytest.mark.parametrize("rows", [300, 12_000])
each_form = pytest.mark.parametrize("form", [np.array, sparse.csr_array])


def minimum(loss, X, y, **options):
    objective = LinearObjective(loss, X, y, **options)
    result = objective.solve()
    assert result.converged
    assert newton_gap(objective, result.x) < 1e-10
    return result


def logistic(rows, features=4):
    X, _, signal, rng = unscaled(rows, features)
    return X, signal + rng.logistic(size=rows) > 0, rng


@small_and_sampled
def test_separable_classes(rows):
    X, Z, signal, _ = unscaled(rows, 4)
    for loss, y in (
        (SigmoidCrossEntropy(), signal > 0),
        (fastloss.SoftmaxCrossEntropy(), Z.argmax(1)),
    ):
        objective = LinearObjective(loss, X, y)
        with pytest.warns(ConvergenceWarning, match="separable"):
            result = objective.solve()
        assert not result.converged and result.value < 1e-9
        minimum(loss, X, y, l2=1e-9)
    assert LinearObjective(fastloss.Hinge(), X, signal > 0).solve()[1::2] == (approx(0), True)


@small_and_sampled
@each_form
@pytest.mark.parametrize("loss", [SigmoidCrossEntropy(), PoissonNLL()], ids=repr)
def test_one_rare_column_separates(rows, form, loss):
    X, y, _ = logistic(rows)
    rare = np.isin(np.arange(rows), np.flatnonzero(~y)[[3, 77]])
    with pytest.warns(ConvergenceWarning, match=r"separable.*columns \[4\]"):
        result = LinearObjective(loss, form(np.c_[X, rare]), y).solve()
    others = minimum(loss, X[~rare], y[~rare])
    assert result.value == approx(others.value * (1 - 2 / rows), abs=1e-9)
    assert result.x[:4] == approx(others.x[:4], rel=1e-4)


def distribution_data(loss, rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    if isinstance(loss, fastloss.AFTNLL):
        return X, np.tile(rng.exponential(size=(rows, 1)), 2)
    if loss.spec.predicts == "log_mean":
        return X, rng.negative_binomial(2, 0.4, rows) * (rng.random(rows) < 0.8)
    return X, rng.beta(2, 3, rows)


COUNTS_AND_TIMES = [
    fastloss.NegativeBinomialNLL(),
    fastloss.ZeroInflatedPoissonNLL(),
    fastloss.AFTNLL(),
    fastloss.AFTNLL(scale=1.0),
    fastloss.AFTNLL(distribution="logistic"),
]


@small_and_sampled
@pytest.mark.parametrize("loss", COUNTS_AND_TIMES, ids=repr)
def test_a_level_of_zeros_or_of_censored_times_separates(rows, loss):
    for seed in range(3):
        (X, y), level = distribution_data(loss, rows, seed), np.arange(rows) < 10
        if y.ndim == 1:
            y[level] = 0
        else:
            y[level, 1] = np.inf
        with pytest.warns(ConvergenceWarning, match=r"separable.*columns \[2\]"):
            result = LinearObjective(loss, np.c_[X, level], y).solve()
        others = minimum(loss, X[~level], y[~level]).x.reshape(3, -1)
        assert not result.converged
        assert result.x.reshape(4, -1)[[0, 1, 3]] == approx(others, abs=1e-4)
        minimum(loss, np.c_[X, level], y, l2=1e-4)


@pytest.mark.parametrize("loss", [PoissonNLL(), fastloss.NegativeBinomialNLL()], ids=repr)
def test_another_full_set_of_dummies_is_not_blamed(loss):
    (X, y), row = distribution_data(loss, 600), np.arange(600)
    X = np.c_[X, np.eye(3)[row % 3], np.eye(4)[row % 4]]
    with pytest.warns(ConvergenceWarning, match=r"columns \[2, 3, 4\]"):
        LinearObjective(loss, X, y * (row % 3 > 0)).solve()


def test_a_level_with_a_huge_variance_does_not_separate():
    rng, level = np.random.default_rng(0), np.arange(300) < 40
    y = rng.normal(size=300) * np.where(level, 1e5, 1)
    result = LinearObjective(fastloss.GaussianNLL(), level[:, None], y).solve()
    assert result.converged
    assert result.x[1] == approx(np.log(y[level].var() / y[~level].var()))


@pytest.mark.parametrize(
    "loss",
    [*COUNTS_AND_TIMES, fastloss.GaussianNLL(), fastloss.GaussianCRPS(), fastloss.BetaNLL()],
    ids=repr,
)
def test_a_constant_column_changes_no_distribution(loss):
    X, y = distribution_data(loss, 500)
    expected = np.insert(minimum(loss, X, y).x.reshape(3, -1), 2, 0, axis=0).ravel()
    for constant in 1, 0.1, 2000:
        assert minimum(loss, np.c_[X, np.full(500, constant)], y).x == approx(expected, abs=1e-6)


@pytest.mark.parametrize("scale", [1e3, 1e5])
def test_a_total_beside_parts_of_unlike_sizes_gets_the_shortest_coefficients(scale):
    for seed in range(20):
        large, small, noise = np.random.default_rng(seed).normal(size=(3, 200))
        X, y = np.c_[scale * large, small, scale * large + small], large + small + noise
        expected = np.linalg.lstsq(X - X.mean(axis=0), y, rcond=1e-12)[0]
        assert LinearObjective(MSE(), X, y).solve().x[:3] == approx(expected, abs=1e-5)


def test_one_class_only():
    with pytest.warns(ConvergenceWarning, match="separable.*the intercept"):
        LinearObjective(SigmoidCrossEntropy(), logistic(100)[0], np.zeros(100), l2=1).solve()


@small_and_sampled
@each_form
def test_columns_that_add_nothing_get_the_shortest_coefficients(rows, form):
    X, y, _ = logistic(rows)
    plain = minimum(SigmoidCrossEntropy(), X, y)
    wider = np.c_[X, X[:, 0], np.zeros(rows), np.full(rows, 0.1)]
    a, b, c, d, intercept = plain.x
    expected = [a / 2, b, c, d, a / 2, 0, 0, intercept]
    assert minimum(SigmoidCrossEntropy(), form(wider), y).x == approx(expected, rel=1e-4, abs=1e-9)


@small_and_sampled
@each_form
def test_a_full_set_of_dummies_some_of_them_rare(rows, form):
    X, _, signal, rng = unscaled(rows, 3)
    level = np.r_[np.arange(40), rng.integers(0, 5, rows - 40)]
    X = np.c_[X, np.eye(40)[level]]
    y = 1 + rng.poisson(np.exp(signal + level % 3))
    minimum(PoissonNLL(), form(X), y)
    centred = X - X.mean(axis=0)
    assert minimum(MSE(), form(X), y).x[:-1] == approx(np.linalg.lstsq(centred, y)[0], abs=1e-7)
    if rows < 1000:
        result = LinearObjective(fastloss.Pinball(quantile=0.8), form(X), y).solve()
        assert result.converged and result.value == approx(least_pinball(X, y, 0.8), rel=2e-6)


@pytest.mark.parametrize("features", [100, 5000])
def test_more_features_than_rows(features):
    X, _, signal, _ = unscaled(30, features)
    result = LinearObjective(MSE(), X, signal).solve()
    assert result.converged and result.value < 1e-12
    centred, y = X - X.mean(axis=0), signal - signal.mean()
    coef = centred.T @ np.linalg.solve(centred @ centred.T + 15 * np.eye(30), y)
    ridge = LinearObjective(MSE(), X, signal, l2=1.0)
    least = ridge.value(np.r_[coef, signal.mean() - X.mean(axis=0) @ coef])
    assert ridge.solve()[1::2] == (approx(least, abs=1e-9 * y.var()), True)
    with pytest.warns(ConvergenceWarning, match="separable"):
        LinearObjective(SigmoidCrossEntropy(), X, signal > 0).solve()


@small_and_sampled
def test_nearly_collinear_columns_are_not_dropped(rows):
    rng = np.random.default_rng(0)
    year = rng.uniform(1990, 2020, rows)
    y = rng.poisson(np.exp(np.sin(year / 4)))
    for loss in MSE(), PoissonNLL():
        least = minimum(loss, ((year - 2005) / 15)[:, None] ** [1, 2, 3], y).value
        result = LinearObjective(loss, year[:, None] ** [1, 2, 3], y).solve()
        assert result.converged and result.value == approx(least, abs=1e-9)


def test_rare_positives_and_sorted_or_periodic_rows():
    X, _, signal, rng = unscaled(24_000, 4)
    y = signal + rng.logistic(size=24_000) > 8.5
    assert 5 < y.sum() < 50
    least = minimum(SigmoidCrossEntropy(), X, y).value
    for order in np.argsort(y), np.argsort(X[:, 0]), np.argsort(signal).reshape(12, -1).T.ravel():
        assert minimum(SigmoidCrossEntropy(), X[order], y[order]).value == approx(least, abs=1e-12)


@small_and_sampled
@pytest.mark.parametrize("heavy", [1e4, 1e9, 1e15])
def test_one_huge_weight(rows, heavy):
    X, Z, signal, rng = unscaled(rows, 4)
    y, weight = signal + rng.standard_normal(rows), np.where(np.arange(rows) == 7, heavy, 1)
    minimum(SigmoidCrossEntropy(), X, y > 0, sample_weight=weight)
    # Measured from the heavy row, its weight falls on the intercept alone.
    design = np.c_[Z - Z[7], np.ones(rows)]
    fitted = design @ np.linalg.solve(design.T * weight @ design, design.T * weight @ y)
    objective = LinearObjective(MSE(), X, y, sample_weight=weight)
    assert objective.predict(objective.solve().x, X) == approx(fitted, abs=1e-6)


@pytest.mark.parametrize("heavy_rows", [1, 3])
@pytest.mark.parametrize("heavy", [1e14, 1e18])
def test_huge_weights_do_not_hide_the_light_rows(heavy_rows, heavy):
    for rows in range(280, 290):
        X, y, _ = logistic(rows)
        weight = np.where(np.arange(rows) < heavy_rows, heavy, 1)
        objective = LinearObjective(SigmoidCrossEntropy(), X, y, sample_weight=weight)
        result = objective.solve()
        assert result.converged
        assert newton_gap(objective, result.x) < 1e-6 * result.value


@pytest.mark.parametrize("heavy", [1e3, 1e5, 1e7, 1e10])
def test_a_median_fit_passes_through_a_heavy_row(heavy):
    for seed in range(6):
        X, Z, signal, rng = unscaled(300, 3, seed)
        y, weight = signal + rng.standard_normal(300), np.r_[heavy, np.ones(299)]
        result = LinearObjective(fastloss.MAE(), X, y, sample_weight=weight).solve()
        # A row and its mirror image have a best intercept of 0.
        sides, rises = np.r_[Z - Z[0], Z[0] - Z], np.r_[y - y[0], y[0] - y]
        least = 2 * least_pinball(sides, rises, 0.5)
        residuals = abs(y - X @ result.x[:3] - result.x[3])
        assert result.converged and residuals[0] < 1e-3 / heavy + 1e-13
        assert residuals.mean() == approx(least, rel=2e-6)


def test_weights_that_a_kink_cannot_tell_apart():
    X, _, y, _ = unscaled(300, 3)
    objective = LinearObjective(fastloss.MAE(), X, y**2, sample_weight=np.r_[1e15, np.ones(299)])
    with pytest.warns(ConvergenceWarning, match="weights are too uneven"):
        assert not objective.solve().converged


def test_a_median_fit_on_the_powers_of_a_year():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        year = rng.uniform(1990, 2020, (300, 1))
        y = np.sin(year[:, 0] / 4) + 0.3 * rng.normal(size=300)
        least = 2 * least_pinball(((year - 2005) / 15) ** [1, 2, 3], y, 0.5)
        result = LinearObjective(fastloss.MAE(), year ** [1, 2, 3], y).solve()
        assert result.converged and result.value == approx(least, rel=3e-6)


@pytest.mark.parametrize("loss", [MSE(), fastloss.MAE(), fastloss.Huber()], ids=repr)
def test_a_perfect_fit(loss):
    X = unscaled(200, 3)[0]
    for y in X @ [1, 2, 3], np.full(200, 7.0), np.zeros(200):
        objective = LinearObjective(loss, X, y)
        result = objective.solve()
        assert result.converged
        assert objective.predict(result.x, X) == approx(y, abs=1e-7 * y.std() + 1e-9)


def test_a_gross_outlier_does_not_loosen_a_robust_fit():
    X, _, signal, rng = unscaled(200, 3)
    y = signal + rng.standard_normal(200)
    for loss in fastloss.MAE(), fastloss.Huber():
        near, far = (LinearObjective(loss, X, np.r_[top, y[1:]]).solve() for top in (1e3, 1e13))
        assert far.converged and (far.x - near.x)[:3] * X.std(axis=0) == approx(0, abs=1e-3)


def test_a_loss_without_a_minimum():
    X, y, _ = logistic(200)
    with pytest.warns(ConvergenceWarning, match="minimum"):
        assert not LinearObjective(fastloss.GaussianNLL(), X, X[:, 0]).solve().converged
    with pytest.warns(ConvergenceWarning, match="within its domain"):
        assert (
            not LinearObjective(fastloss.BinaryCrossEntropy(), X, X[:, 0] > X[:, 0].mean())
            .solve()
            .converged
        )
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert LinearObjective(SigmoidCrossEntropy(), X, y).solve(max_iter=2)[2:] == (2, False)


@pytest.mark.parametrize(
    ("made", "options", "message"),
    [
        ({}, {"l1": -1}, "l1 must be finite and not negative"),
        ({}, {"l1": [1, 2, 3]}, "l1 has 3 entries, but X has 2 features"),
        ({}, {"x0": [0, 0]}, "x0 must have the shape"),
        ({}, {"x0": [0, np.nan, 0]}, "x0 must be finite"),
        ({}, {"tol": 0}, "tol must be"),
        ({}, {"max_iter": 0}, "max_iter must be at least 1"),
        ({"sample_weight": [0, 0]}, {}, "every row is skipped"),
        ({"y": [1, np.nan]}, {}, r"y\[1\] is nan"),
    ],
)
def test_bad_arguments(made, options, message):
    objective = LinearObjective(MSE(), **{"X": np.eye(2), "y": [1, 2], **made})
    with pytest.raises(ValueError, match=message):
        objective.solve(**options)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_signal_ends_a_fit():
    X, _, y, rng = unscaled(50_000, 20)
    objective = LinearObjective(fastloss.MAE(), X, y + rng.standard_normal(50_000))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            objective.solve()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert objective.solve().converged


@pytest.mark.parametrize("loss", [SigmoidCrossEntropy(), fastloss.Hinge()], ids=repr)
def test_x_is_not_copied(loss):
    X, y, _ = logistic(60_000, 80)
    objective = LinearObjective(loss, X.astype(np.float32, order="F"), y)
    fastloss.set_num_threads(2)
    tracemalloc.start()
    objective.solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6  # X has 19 MB.


@pytest.mark.parametrize("seed", range(6))
def test_rows_on_the_edge_of_a_squared_hinge(seed):
    """With room to spare, the minimum is near 0, and every row is about to lose its curvature."""
    X, _, signal, _ = unscaled(40, 200, seed)
    result = LinearObjective(fastloss.SquaredHinge(), X, signal > 0, l2=1e-4).solve()
    assert result.converged and result.value < 1e-8


@pytest.mark.parametrize("shape", [(150, 200), (100, 110)])
def test_a_squared_hinge_under_a_light_penalty_finds_the_widest_margin(shape):
    """There the loss is next to nothing, so the least value is in proportion to the penalty."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) * np.logspace(-2, 3, shape[1]), rng.integers(0, 2, shape[0])
    heavier, lighter = (minimum(fastloss.SquaredHinge(), X, y, l2=l2) for l2 in (1e-5, 1e-7))
    assert lighter.value == approx(heavier.value / 100, rel=1e-3)
    assert max(heavier.n_iter, lighter.n_iter) < 300


def test_a_penalty_that_is_nothing_beside_a_column_of_times():
    X, Z, _, rng = unscaled(1000, 3)
    X[:, 2] = 1.7e9 + 1e5 * Z[:, 2]
    y, loss = (Z + rng.gumbel(size=Z.shape)).argmax(axis=1), fastloss.SoftmaxCrossEntropy()
    for intercept in True, False:
        result = minimum(loss, X, y, l2=1e-3, fit_intercept=intercept)
        assert result.n_iter < 20
        assert result.x.reshape(-1, 3).sum(axis=1) == approx(0, abs=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_a_hinge_with_room_to_spare(seed):
    X, _, signal, _ = unscaled(8, 200, seed)
    result = LinearObjective(fastloss.Hinge(), X, signal > 0, l2=1e-5).solve()
    assert result.converged and result.value < 1e-10


@pytest.mark.parametrize("l1", [0, 0.01])
def test_a_sparse_column_far_from_zero(l1):
    _, Z, signal, rng = unscaled(300, 4)
    y = signal + rng.standard_normal(300)
    far = LinearObjective(MSE(), sparse.csr_array(Z + np.array([0, 1e9, 0, 0])), y).solve(l1=l1)
    assert far.converged
    assert far.x[:4] == approx(LinearObjective(MSE(), Z, y).solve(l1=l1).x[:4], abs=1e-5)


@each_form
def test_a_wide_softmax_fit_is_in_the_span_of_its_rows(form):
    for seed in range(40):
        X = np.random.default_rng(seed).random((9, 30))
        objective = LinearObjective(fastloss.SoftmaxCrossEntropy(), form(X), np.arange(9) % 3)
        with pytest.warns(ConvergenceWarning, match="separable"):
            coef = objective.solve().x.reshape(-1, 3)[:-1]
        spanned = np.linalg.pinv(X - X.mean(0), 1e-10) @ (X - X.mean(0)) @ coef
        assert coef == approx(spanned, abs=1e-6)
