"""With default settings, each loss trains a good model on real data, judged on held-out rows."""

import numpy as np
import pytest
import xgboost
from boosters import XGBOOST, both, diabetes, digits, ink, split, trained
from sklearn.metrics import mean_tweedie_deviance, roc_auc_score

import fastloss

REGRESSION = [
    fastloss.MSE(),
    fastloss.RMSE(),
    fastloss.MAE(),
    fastloss.Huber(),
    fastloss.PseudoHuber(),
    fastloss.LogCosh(),
    fastloss.Pinball(),
]
BINARY = [
    fastloss.SigmoidFocal(),
    fastloss.SigmoidFocal(alpha=0.25),
    fastloss.SigmoidFocal(gamma=5.0),
    fastloss.SigmoidCrossEntropy(pos_weight=4.0, label_smoothing=0.1),
    fastloss.Hinge(),
    fastloss.SquaredHinge(),
]
MULTICLASS = [
    fastloss.SoftmaxFocal(),
    fastloss.SoftmaxFocal(gamma=5.0),
    fastloss.SoftmaxCrossEntropy(label_smoothing=0.1, z_loss=0.01),
    fastloss.SoftmaxKLDivergence(),
]
scales = pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])


def each(losses):
    return pytest.mark.parametrize("loss", losses, ids=repr)


def share_of_error_left(y, pred):
    return fastloss.mae(y, pred) / fastloss.mae(y, np.median(y))


@both
@each(REGRESSION)
@scales
def test_regression_in_any_unit(library, loss, scale):
    X, y, X_new, y_new = split(*ink(36))
    pred = library.raw(trained(library, loss, X, scale * y), X_new) / scale
    assert share_of_error_left(y_new, pred) < 0.42


@both
@each(REGRESSION)
@scales
def test_the_objective_alone_learns_from_a_start_of_zero(library, loss, scale):
    X, y, X_new, y_new = split(*ink(36))
    start = {"base_score": 0} if library is XGBOOST else {}
    data = library.data(X, scale * (y + 100))
    booster = library.native(library.adapter.objective(loss), data, 50, **start)
    assert share_of_error_left(y_new, library.raw(booster, X_new) / scale - 100) < 0.45


@both
@each([fastloss.Huber(), fastloss.MAE(), fastloss.PseudoHuber(), fastloss.LogCosh()])
@scales
def test_robust_losses_ignore_corrupted_targets(library, loss, scale):
    X, y, X_new, y_new = split(*diabetes())
    y = y.copy()
    y[::10] = 1e5
    if hasattr(loss, "delta"):
        loss = type(loss)(delta=scale)
    elif loss == fastloss.LogCosh():
        scale = max(scale, 1)  # It has no delta, and is a square for tiny residuals.
    pred = library.raw(trained(library, loss, X, scale * y, 20, max_depth=3), X_new) / scale
    assert share_of_error_left(y_new, pred) < 0.85


@both
@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantiles_cover_and_rival_the_built_in_objective(library, quantile):
    X, y, X_new, y_new = split(*diabetes())
    loss = fastloss.Pinball(quantile=quantile)
    ours = library.raw(trained(library, loss, X, y, 20, max_depth=2), X_new)
    rival = library.native(library.names["pinball"], library.data(X, y), 20, quantile, max_depth=2)
    assert abs((y_new < ours).mean() - quantile) < 0.1
    assert loss(y_new, ours) < 0.95 * loss(y_new, loss.best_constant(y))
    assert loss(y_new, ours) < 1.15 * loss(y_new, library.raw(rival, X_new))


@both
@pytest.mark.parametrize("power", [0.0, 1.0, 1.5, 2.0, 3.0])
@scales
def test_likelihoods_in_any_unit(library, power, scale):
    X, y, X_new, y_new = split(*ink(30))
    y, y_new = (y + 0.5, y_new + 0.5) if power >= 2 else (y, y_new)
    raw = library.raw(trained(library, fastloss.TweedieNLL(power=power), X, scale * y, 25), X_new)
    ours, constant = (
        mean_tweedie_deviance(y_new, mean, power=power)
        for mean in (np.exp(raw) / scale, np.full(len(raw), y.mean()))
    )
    assert ours < 0.35 * constant


@both
def test_poisson_is_stable_on_counts_of_very_different_sizes(library):
    X, y, X_new, y_new = split(*ink(30))
    raw = library.raw(trained(library, fastloss.PoissonNLL(), X, 2**y), X_new)
    assert abs(raw / np.log(2) - y_new).max() < 17


@both
@each(BINARY)
def test_a_rare_class(library, loss):
    X, digit, X_new, new_digit = split(*digits())
    raw = library.raw(trained(library, loss, X, digit == 8), X_new)
    assert roc_auc_score(new_digit == 8, raw) > (0.95 if loss == fastloss.Hinge() else 0.96)
    assert ((raw > 0) == (new_digit == 8)).mean() > 0.945


@both
@each(MULTICLASS)
def test_ten_classes(library, loss):
    X, y, X_new, y_new = split(*digits())
    raw = library.raw(trained(library, loss, X[:, 16:48], y, 20), X_new[:, 16:48])
    assert (raw.argmax(axis=1) == y_new).mean() > 0.88


@each([fastloss.MSE(), fastloss.Huber(), fastloss.MAE()])
def test_outputs_in_different_units(loss):
    X, y, X_new, y_new = split(*ink(36, 28, 43))
    units = np.array([1e-6, 1, 1e6])
    estimator = xgboost.XGBRegressor(n_estimators=30, **XGBOOST.params)
    fitted = fastloss.xgboost.fit(loss, estimator, X, y * units)
    for model in fitted, trained(XGBOOST, loss, X, y * units, 30):
        for truth, pred in zip(y_new.T, (XGBOOST.raw(model, X_new) / units).T, strict=True):
            assert share_of_error_left(truth, pred) < 0.5


def test_outputs_too_far_apart_are_refused():
    X, y = ink(36, 28)
    with pytest.raises(ValueError, match="too wide a range"):
        trained(XGBOOST, fastloss.MSE(), X, y * [1e-9, 1e9])


def test_several_labels_and_soft_labels():
    X, digit, X_new, new_digit = split(*digits())
    y, y_new = (np.c_[d % 2 == 0, d > 4, d == 8].astype(int) for d in (digit, new_digit))
    estimator = xgboost.XGBClassifier(n_estimators=20, **XGBOOST.params)
    for loss in fastloss.SigmoidFocal(), fastloss.SigmoidCrossEntropy(pos_weight=[1, 1, 5]):
        assert (fastloss.xgboost.fit(loss, estimator, X, y).predict(X_new) == y_new).mean() > 0.94
    soft = 0.1 + 0.7 * np.eye(3)[digit.astype(int) % 3]
    raw = XGBOOST.raw(trained(XGBOOST, fastloss.SoftmaxKLDivergence(), X, soft, 20), X_new)
    assert (raw.argmax(axis=1) == new_digit % 3).mean() > 0.9
