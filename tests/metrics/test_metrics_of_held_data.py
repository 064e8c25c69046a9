"""Ordinary data in forms that are easy to misread, and the rest of `sklearn.metrics`."""

import math
import pickle
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn.metrics
import torch
import xarray
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import cross_val_score, cross_validate

import fastloss
from fastloss import metrics
from fastloss.streaming import ConfusionCounts, LossMean, RegressionMoments

EPS = np.finfo(float).eps
rng = np.random.default_rng(0)


def with_other_bytes(flags):
    return (flags * rng.choice([1, 2, 128, 255], flags.shape)).astype(np.uint8).view(bool)


def streamed(y, pred, **options):
    counts = ConfusionCounts().update(y, pred, **options).update(y, pred, **options)
    return counts.multilabel_confusion_matrix()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("shape", [(70,), (40_000,), (70, 3), (70, 21)])
def test_true_is_any_byte_but_zero(shape, isa):
    y, pred = rng.random((2, *shape)) < 0.5
    names = "accuracy_score hamming_loss multilabel_confusion_matrix log_loss roc_auc_score"
    names += " r2_score median_absolute_error d2_pinball_score"
    names += (
        " roc_curve hinge_loss calibration_error" if y.ndim == 1 else " ndcg_score coverage_error"
    )
    for metric in [streamed, *(getattr(metrics, name) for name in names.split())]:
        for weights in None, rng.random(len(y)) < 0.8:
            odd = None if weights is None else with_other_bytes(weights)
            np.testing.assert_equal(
                metric(with_other_bytes(y), with_other_bytes(pred), sample_weight=odd),
                metric(y, pred, sample_weight=weights),
            )


@pytest.mark.parametrize(
    "metric",
    [
        metrics.mean_squared_error,
        metrics.hamming_loss,
        metrics.roc_auc_score,
        metrics.log_loss,
        metrics.ndcg_score,
        ConfusionCounts().update,
        RegressionMoments().update,
        LossMean(fastloss.MSE()).update,
    ],
)
def test_the_same_names_in_another_order(metric):
    for frame in pd.DataFrame, pl.DataFrame:
        table = frame({"a": [1, 0], "b": [0, 1]})
        metric(table, table)
        with pytest.raises(ValueError, match="order"):
            metric(table, table[["b", "a"]])
    array = xarray.DataArray(np.eye(2), dims=("x", "y"))
    with pytest.raises(ValueError, match="dimensions"):
        metric(array, array.T)


def test_columns_named_by_classes_out_of_order():
    with pytest.raises(ValueError, match="order"):
        metrics.log_loss(["cat", "dog"], pd.DataFrame({"dog": [0.1, 0.8], "cat": [0.9, 0.2]}))


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_frames_are_not_boxed_or_made_dense():
    plain = pd.DataFrame(rng.normal(size=(20_000, 5)))
    for frame in plain.assign(flag=True), plain.astype("Float64"):
        score, peak = peak_bytes(lambda frame=frame: metrics.mean_absolute_error(frame, frame))
        assert score == 0 and peak < 24 * frame.size
    sparse = pd.DataFrame.sparse.from_spmatrix(scipy.sparse.eye(40_000, 100, dtype=int))
    score, peak = peak_bytes(lambda: metrics.f1_score(sparse, sparse, average="macro"))
    assert score == 1 and peak < sparse.size


@pytest.mark.parametrize("origin", [1_700_000_000_000_000_001, -(2**62)])
@pytest.mark.parametrize("shape", [(9,), (9, 70)])
def test_large_integers_keep_their_difference(origin, shape):
    y, pred = rng.integers(0, 50, (2, *shape))
    names = "mean_squared_error root_mean_squared_error mean_absolute_error median_absolute_error"
    names += " r2_score explained_variance_score d2_pinball_score" + " max_error" * (y.ndim == 1)
    for name in names.split():
        metric = getattr(metrics, name)
        assert metric(y + origin, pred + origin) == pytest.approx(metric(y, pred), rel=1e-13)
    moments = RegressionMoments()
    for rows in slice(4), slice(4, None):
        moments.update(y[rows] + origin, pred[rows] + origin)
    assert moments.r2_score() == pytest.approx(metrics.r2_score(y, pred), rel=1e-11)


def test_relative_errors_of_large_integers():
    assert metrics.mean_absolute_percentage_error([2**60], [2**60 + 1]) == 2.0**-60


def test_a_weighted_curve_does_not_drift():
    y = np.arange(400_000) // 100_000 % 2
    rates = metrics.roc_curve(y, np.arange(len(y)) // 100_000, sample_weight=np.full(len(y), 0.1))
    assert rates[0].tolist() == [0, 0, 0.5, 0.5, 1]


def test_probabilities_a_rounding_out_of_range():
    p = np.nextafter(np.float32([0, 1]), np.float32([-1, 2]))
    for metric in metrics.log_loss, metrics.brier_score_loss, metrics.calibration_error:
        for held in p, p.astype(float), np.c_[p[::-1], p]:
            assert 0 <= metric([0, 1], held) < 2e-7
        with pytest.raises(ValueError, match="from 0 to 1"):
            metric([0, 1], [0, 1.00001])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_rows(dtype):
    rows = np.array([[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]]).astype(dtype)
    assert metrics.roc_auc_score([0, 1, 2], rows, multi_class="ovr") == 1
    assert metrics.log_loss([0, 1, 2], rows) == pytest.approx(-math.log(0.7), rel=0.01)
    for metric in (
        metrics.log_loss,
        lambda *a, **k: metrics.roc_auc_score(*a, multi_class="ovr", **k),
    ):
        assert metrics.bootstrap(metric, [0, 1, 2] * 20, np.tile(rows, (20, 1)), n_resamples=3).low
    with pytest.raises(ValueError, match="sum to 1"):
        metrics.roc_auc_score([0, 1, 2], rows + rows, multi_class="ovr")


@pytest.mark.parametrize(
    "hold", [np.asarray, torch.tensor, pl.DataFrame, list, pd.DataFrame, xarray.DataArray]
)
def test_log_loss_clips_as_sklearn_does(hold):
    rows = hold(np.float32([[1, 0], [0, 1], [0.5, 0.5]]))
    expected = sklearn.metrics.log_loss([1, 0, 1], rows)
    assert metrics.log_loss([1, 0, 1], rows) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("classes", [2, 40, 700])
def test_weighted_counts_do_not_drift(classes):
    y, weights = np.r_[np.zeros(300_000, int), np.arange(classes)], np.full(300_000 + classes, 0.1)
    counts, indicators = ConfusionCounts(), np.c_[y == 0, y != 0]
    for rows in np.array_split(np.arange(len(y)), 300):
        counts.update(y[rows].astype(object), y[rows], sample_weight=weights[rows])
    found = [
        metrics.confusion_matrix(y, y, sample_weight=weights)[0, 0],
        counts.confusion_matrix()[0, 0],
        counts.multilabel_confusion_matrix()[0, 1, 1],
        *(
            metrics.multilabel_confusion_matrix(held, held, sample_weight=weights)[0, 1, 1]
            for held in (y, indicators, scipy.sparse.csr_array(indicators))
        ),
    ]
    assert found == pytest.approx([300_001 * 0.1] * 6, rel=2 * EPS, abs=0)


def test_every_name_of_sklearn_metrics():
    for name in set(sklearn.metrics.__all__) - set(metrics.__all__):
        assert getattr(metrics, name) is getattr(sklearn.metrics, name)
        assert name in metrics._FROM_SKLEARN
    script = """
import sys
sys.modules["sklearn"] = None
import fastloss.metrics
assert not hasattr(fastloss.metrics, "typo")
from fastloss.metrics import make_scorer
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "fastloss.metrics.make_scorer needs scikit-learn" in error


X = rng.normal(size=(90, 2))
FLAG = np.array(["no", "yes"])[(X[:, 0] + rng.normal(size=90) > 0) * 1]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_scorers_are_sklearn_s_own():
    scorer = metrics.get_scorer("roc_auc")
    assert type(scorer) is type(sklearn.metrics.get_scorer("roc_auc"))
    assert b"fastloss.metrics._" not in pickle.dumps(scorer)
    assert LogisticRegressionCV(Cs=2, cv=2, scoring=scorer).fit(X, FLAG).score(X, FLAG) > 0.7

    class Counting(LogisticRegression):
        def predict(self, X):
            calls.append(len(X))
            return super().predict(X)

    calls, names = [], ("accuracy", "f1_macro", "specificity_macro")
    cross_validate(Counting(), X, FLAG, cv=2, scoring={n: metrics.get_scorer(n) for n in names})
    assert calls == [45, 45]


def test_scorers_of_calibration_and_concordance():
    model = LogisticRegression().fit(X, FLAG)
    expected = -metrics.calibration_error(FLAG == "yes", model.predict_proba(X)[:, 1])
    assert metrics.get_scorer("neg_calibration_error")(model, X, FLAG) == expected

    class Risk(LinearRegression):
        def fit(self, X, y):
            return super().fit(X, -y[:, 0])

    y, scorer = np.c_[X[:, 0], np.ones(90)], metrics.get_scorer("concordance_index")
    assert cross_val_score(Risk(), X, y, cv=2, scoring=scorer).tolist() == [1, 1]
