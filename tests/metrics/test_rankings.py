"""Queries, thresholds, concordance and calibration, against scikit-learn or by brute force."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.calibration
import sklearn.metrics
from differential import assert_agrees, pick, some_layout, some_weights

from fastloss import metrics
from fastloss.streaming import CalibrationBins

LABEL_RANKING = ("coverage_error", "label_ranking_loss", "label_ranking_average_precision_score")


@pytest.mark.parametrize("seed", range(12))
def test_queries(seed, isa):
    rng = np.random.default_rng(seed)
    shape = pick(rng, 1, 7), pick(rng, 2, 5, 33, 300)
    grades = rng.integers(0, 4, shape) * (rng.random((shape[0], 1)) < 0.8)
    scores = some_layout(rng, rng.normal(size=shape).round(pick(rng, 0, 9)))
    options = {"sample_weight": some_weights(rng, shape[0])}
    for name in ("dcg_score", "ndcg_score"):
        assert assert_agrees(name, grades * 0.7, scores, k=pick(rng, None, 1, 4, 999), **options)
        assert assert_agrees(name, grades, rng.random(shape), ignore_ties=True, **options)
    assert assert_agrees("dcg_score", grades - 1.5, scores, log_base=10)
    for name in LABEL_RANKING:
        assert assert_agrees(name, (grades > 1).astype(pick(rng, bool, int)), scores, **options)
    assert assert_agrees(LABEL_RANKING[1], scipy.sparse.csr_array(grades > 1), scores)


@pytest.mark.parametrize("seed", range(12))
def test_reciprocal_rank_is_the_mean_over_the_orders_of_ties(seed):
    rng = np.random.default_rng(seed)
    y, scores, k = rng.random(5) < 0.4, rng.integers(0, 2, 5), pick(rng, 2, 5)

    def in_order(order):
        ranked = y[sorted(order, key=lambda i: -scores[i])][:k]
        return 1 / (ranked.argmax() + 1) if ranked.any() else 0

    score = functools.partial(metrics.mean_reciprocal_rank, [y], [scores], k=k)
    assert score() == pytest.approx(np.mean([*map(in_order, itertools.permutations(range(5)))]))
    assert score(ignore_ties=True) == in_order(range(4, -1, -1))


@pytest.mark.parametrize("seed", range(12))
def test_thresholds(seed):
    rng = np.random.default_rng(seed)
    y, scores = rng.permutation(60) % 2, rng.normal(size=60).round(pick(rng, 0, 1, 9))
    scores = scores.astype(pick(rng, "f8", "f4", "i8"))
    options = {"sample_weight": pick(rng, None, rng.integers(0, 4, 60) / 4)}
    assert assert_agrees("confusion_matrix_at_thresholds", y + 1, scores, pos_label=1, **options)
    assert assert_agrees("det_curve", y, scores, drop_intermediate=seed % 2 == 0, **options)
    assert assert_agrees("class_likelihood_ratios", y, (scores > 0) * 1, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("f1_score", {}),
        ("precision_score", {"pos_label": 0}),
        ("recall_score", {"average": None}),
        ("jaccard_score", {"average": "weighted"}),
        ("matthews_corrcoef", {}),
        ("cohen_kappa_score", {"weights": "linear"}),
        ("class_likelihood_ratios", {}),
        ("confusion_matrix", {}),
    ],
)
def test_a_metric_at_thresholds(name, options):
    rng = np.random.default_rng(0)
    y, scores = rng.integers(0, 2, 40), rng.integers(0, 6, 40) / 4
    options = {"sample_weight": rng.integers(0, 3, 40), "metric_params": options}
    ours, theirs = (
        module.metric_at_thresholds(y, scores, getattr(module, name), **options)
        for module in (metrics, sklearn.metrics)
    )
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-14)


def test_specificity_is_the_recall_of_the_other_class():
    y, pred = [0, 0, 0, 1, 1, 2], [0, 1, 1, 1, 2, 2]
    assert metrics.specificity_score(y[:4], pred[:4]) == pytest.approx(1 / 3)
    assert metrics.specificity_score(y, pred, average=None).tolist() == [1, 0.5, 0.8]
    assert metrics.specificity_score(y, pred, average="micro") == 0.75
    with pytest.warns(metrics.UndefinedMetricWarning, match="no negative"):
        assert metrics.specificity_score([1, 1], [1, 0], sample_weight=[0.1, 0.7]) == 0


@pytest.mark.parametrize("n", [2, 9, 64, 65, 700])
@pytest.mark.parametrize("digits", [0, 9])
def test_concordance_by_pairs(n, digits):
    rng = np.random.default_rng(n)
    time, risk = (rng.random((2, n)) * 5).round(digits)
    event, time[0] = np.r_[True, rng.random(n - 1) < 0.6], -1
    comparable = event[:, None] & ((time[:, None] < time) | (time[:, None] == time) & ~event)
    credit = (np.sign(risk[:, None] - risk) + 1) / 2
    for weights in None, rng.uniform(0.1, 2, n), rng.uniform(0.1, 2, n) * 1e-200:
        shares = np.ones(n) if weights is None else weights / weights.max()
        expected = np.average(credit, weights=comparable * np.outer(shares, shares))
        got = metrics.concordance_index(np.c_[time, event], risk, sample_weight=weights)
        assert got == pytest.approx(expected, rel=1e-13)


def test_concordance_of_data_as_people_hold_it():
    time, event, risk = np.full(3, 5), np.array([True, True, False]), [3, 2, 1]
    record = np.rec.fromarrays([event, time.astype(float)], names="status,days")
    frame = pd.DataFrame({"time": time, "event": event})
    for truth in frame, (time, event), record, [(5, 1), (5, 1), (5, 0)]:
        assert metrics.concordance_index(truth, risk) == 1
    assert metrics.concordance_index([[1, 1], [2, 1]], [1 + 1e-15, 1]) == 1
    with pytest.warns(metrics.UndefinedMetricWarning):
        assert np.isnan(metrics.concordance_index([[1, 0], [2, 1]], [1, 2]))
    for truth, message in [
        (frame[["event", "time"]], "order"),
        (np.c_[event, time], r"event\[0\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            metrics.concordance_index(truth, risk)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
@pytest.mark.parametrize(("n", "n_bins"), [(1, 3), (11, 10), (101, 7), (301, 100), (40_000, 10)])
def test_calibration_has_sklearn_s_bins(n, n_bins, strategy):
    rng, options = np.random.default_rng(n), {"n_bins": n_bins, "strategy": strategy}
    y, repeats = rng.integers(0, 2, n), rng.integers(1, 4, n)
    for p in rng.random(n), rng.random(n).round(1), rng.random(n).round(2).astype("f4"):
        expected = sklearn.calibration.calibration_curve(y, p, **options)
        np.testing.assert_allclose(metrics.calibration_curve(y, p, **options), expected)
        np.testing.assert_allclose(
            metrics.calibration_curve(y, p, sample_weight=repeats, **options),
            sklearn.calibration.calibration_curve(y.repeat(repeats), p.repeat(repeats), **options),
        )


def test_calibration_error():
    assert metrics.calibration_error([1, 0], [0.92, 1]) == pytest.approx(0.46)
    y, p = ["no", "yes", "yes", "yes"], [0.1, 0.1, 0.8, 0.8]
    for norm, expected in {"l1": 0.3, "l2": 0.1**0.5, "max": 0.4}.items():
        assert metrics.calibration_error(y, p, norm=norm) == pytest.approx(expected)
    rows = [[0.4, 0.4, 0.2], [0.4, 0.4, 0.2], [0.1, 0.1, 0.8], [0.1, 0.1, 0.8]]
    assert metrics.calibration_error([0, 1, 2, 2], rows) == pytest.approx(0.15)
    with pytest.raises(ValueError, match=r"y_proba\[1\] is 1.1"):
        metrics.calibration_error([1, 0], [0.9, 1.1])


@pytest.mark.parametrize("columns", [(), (3,)])
def test_calibration_in_chunks(columns):
    rng = np.random.default_rng(0)
    y, weights = np.sort(rng.integers(0, 2 + len(columns), 90)), rng.random(90)
    p = rng.dirichlet(np.ones(3), 90) if columns else rng.random(90)
    first, second = CalibrationBins(n_bins=4), CalibrationBins(n_bins=4)
    for bins, rows in [(first, slice(9)), (first, slice(0)), (second, slice(9, None))]:
        bins.update(y[rows], p[rows], sample_weight=weights[rows])
    options = {"n_bins": 4, "sample_weight": weights}
    expected = metrics.calibration_error(y, p, norm="l2", **options)
    assert (first + second).calibration_error(norm="l2") == pytest.approx(expected, rel=1e-13)
    curve = first.merge(second).calibration_curve()
    np.testing.assert_allclose(curve, metrics.calibration_curve(y, p, **options))
    with pytest.raises(ValueError, match="other n_bins"):
        first.merge(CalibrationBins())
    with pytest.raises(ValueError, match="pos_label"):
        CalibrationBins().update([1, 2], [0.5, 0.5])
