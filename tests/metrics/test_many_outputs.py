"""Few samples of many outputs, which are summed along the rows."""

import numpy as np
import pytest
from differential import assert_agrees

from fastloss import metrics

rng = np.random.default_rng(0)
Y, PRED = rng.normal(size=(2, 6, 300))
WEIGHTS = np.array([0, 0.1, 2, 0.7, 1.3, 0.2])
NAMES = [
    "mean_squared_error",
    "root_mean_squared_error",
    "mean_absolute_error",
    "median_absolute_error",
    "mean_absolute_percentage_error",
    "mean_pinball_loss",
    "r2_score",
    "explained_variance_score",
    "d2_absolute_error_score",
]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("name", NAMES)
def test_against_sklearn(name, weights):
    choices = ["raw_values", "uniform_average", np.arange(300)]
    if name in ("r2_score", "explained_variance_score"):
        choices.append("variance_weighted")
    for multioutput in choices:
        assert assert_agrees(name, Y, PRED, sample_weight=weights, multioutput=multioutput)
    assert assert_agrees(name, Y[:5], PRED[:5])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.longdouble, ">f8"])
@pytest.mark.parametrize("name", NAMES)
def test_other_dtypes_give_the_result_of_float64(name, dtype):
    y, pred = (np.round(20 * np.abs(a)) for a in (Y, PRED))
    metric = getattr(metrics, name)
    assert metric(y.astype(dtype), pred.astype(dtype), sample_weight=WEIGHTS) == metric(
        y, pred, sample_weight=WEIGHTS
    )


@pytest.mark.parametrize(("force_finite", "expected"), [(True, [1, 0]), (False, [np.nan, -np.inf])])
@pytest.mark.parametrize("metric", [metrics.r2_score, metrics.explained_variance_score])
def test_constant_outputs_and_large_offsets(metric, force_finite, expected):
    y, pred = np.round(Y * 8) + 1e14, np.round(PRED * 8) + 1e14
    y[1:, :2] = pred[1:, 0] = 0.1  # The first sample weighs nothing.
    options = {"sample_weight": WEIGHTS, "multioutput": "raw_values", "force_finite": force_finite}
    scores = metric(y, pred, **options)
    np.testing.assert_array_equal(scores[:2], expected)
    np.testing.assert_allclose(
        scores[2:99], metric(y[:, 2:99] - 1e14, pred[:, 2:99] - 1e14, **options), atol=1e-12
    )


@pytest.mark.parametrize("name", NAMES)
def test_errors(name):
    metric, spoiled = getattr(metrics, name), PRED.copy()
    spoiled[0, 7] = np.inf
    with pytest.raises(ValueError, match=r"y_pred\[0, 7\] is inf"):
        metric(Y, spoiled, sample_weight=WEIGHTS)
    with pytest.raises(ValueError, match="0 everywhere"):
        metric(Y, PRED, sample_weight=np.zeros(6))


def test_sums_that_overflow_on_the_way():
    rmse = metrics.root_mean_squared_error
    assert rmse(Y * 1e200, PRED * 1e200) == pytest.approx(rmse(Y, PRED) * 1e200)
    with pytest.raises(ValueError, match="overflows"):
        metrics.r2_score(Y, PRED, sample_weight=np.full(6, 1e308))
