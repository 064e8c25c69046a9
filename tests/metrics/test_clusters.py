"""The bootstrap by group, by stratum and paired."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import fastloss
from fastloss import metrics

rng = np.random.default_rng(0)
N = 400
GROUPS = rng.integers(0, 25, N)
Y, BINARY, CLASSES = rng.normal(size=N), rng.integers(0, 2, N), rng.integers(0, 3, N)
SCORES, ROWS = rng.random((2, N)).round(2), rng.dirichlet(np.ones(3), (2, N))
WEIGHTS = rng.integers(0, 4, N) / 2
SCHEMES = {
    "groups": {"groups": GROUPS.astype(str)},
    "strata": {"stratify": BINARY, "sample_weight": WEIGHTS},
    "both": {"groups": GROUPS, "stratify": GROUPS % 3, "sample_weight": WEIGHTS},
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("metric", "y", "models", "options"),
    [
        (metrics.r2_score, Y, SCORES, {}),
        (metrics.log_loss, CLASSES, ROWS, {}),
        (metrics.calibration_error, BINARY, SCORES, {}),
        (metrics.roc_auc_score, BINARY, SCORES, {}),
        (metrics.average_precision_score, CLASSES, ROWS, {"average": "micro"}),
        (metrics.f1_score, CLASSES, ROWS.argmax(2), {"average": "macro"}),
        (metrics.ndcg_score, ROWS[0].round(1), ROWS[:, ::-1], {"k": 2}),
        (metrics.concordance_index, np.c_[Y, BINARY], SCORES, {}),
        (fastloss.Huber(), Y, SCORES, {}),
        (fastloss.softmax_cross_entropy, CLASSES, ROWS, {"class_weight": [1, 2, 3]}),
    ],
)
def test_counts_equal_copies(metric, y, models, options, scheme):
    options = options | SCHEMES[scheme] | {"n_resamples": 12, "rng": 1}

    def copied(pred):
        return metrics.bootstrap(lambda *a, **k: metric(*a, **k), y, pred, **options)

    first, second = map(copied, models)
    alone = metrics.bootstrap(metric, y, models[0], **options)
    np.testing.assert_allclose(alone.distribution, first.distribution, rtol=1e-11)
    paired = metrics.bootstrap(metric, y, models[0], baseline=models[1], **options)
    assert paired.estimate == first.estimate - second.estimate
    expected = first.distribution - second.distribution
    np.testing.assert_allclose(paired.distribution, expected, atol=1e-12)


@pytest.mark.parametrize("metric", [metrics.roc_auc_score, metrics.f1_score, metrics.r2_score])
def test_a_model_does_not_differ_from_itself(metric):
    result = metrics.bootstrap(metric, BINARY, CLASSES % 2, baseline=CLASSES % 2, n_resamples=20)
    assert not result.distribution.any()


def test_groups_as_queries():
    y, models = CLASSES.reshape(20, 20), SCORES.reshape(2, 20, 20)
    weights, strata = np.arange(20) % 4, np.arange(20) % 3
    options = {"k": 3, "n_resamples": 20, "rng": 0}
    wide = metrics.bootstrap(
        metrics.ndcg_score, y, models[0], baseline=models[1], sample_weight=weights,
        stratify=strata, **options,
    )  # fmt: skip
    long = metrics.bootstrap(
        metrics.ndcg_score, CLASSES, SCORES[0], baseline=SCORES[1], groups=np.arange(N) // 20,
        sample_weight=weights.repeat(20), stratify=strata.repeat(20), **options,
    )  # fmt: skip
    assert long.estimate == pytest.approx(wide.estimate)
    np.testing.assert_allclose(long.distribution, wide.distribution, atol=1e-14)


def test_groups_stay_whole_and_strata_keep_their_size():
    def check(groups, strata):
        counts = np.bincount(groups, minlength=25) / np.bincount(GROUPS)
        assert (counts == counts.round()).all()
        assert np.bincount(np.arange(25) % 3, counts).tolist() == [9, 8, 8]
        return counts.max()

    options = {"groups": GROUPS, "stratify": GROUPS % 3, "n_resamples": 20, "rng": 0}
    assert metrics.bootstrap(check, GROUPS, GROUPS, **options).low > 1
    result = metrics.bootstrap(
        metrics.confusion_matrix, BINARY, CLASSES % 2, stratify=BINARY, n_resamples=20, rng=0
    )
    assert (result.distribution.sum(2) == np.bincount(BINARY)).all()
    assert result.standard_error.all()


def test_coverage():
    """Of 90% intervals, over 150 simulations: three standard errors are 7 points."""
    rng = np.random.default_rng(0)
    days, covered = np.arange(60).repeat(20), []
    for _ in range(150):
        # Both classes' scores have variance 2, and their means lie 1 apart: the AUC is Φ(1/2).
        y = (rng.random(60) < 0.5)[days]
        score, rival = y + rng.normal(size=(2, 60))[:, days] + rng.normal(size=(2, len(y)))
        alone = y + 2**0.5 * rng.normal(size=len(y))
        intervals = [
            (0.691462, score, {"groups": days}),
            (0.0, score, {"groups": days, "baseline": rival}),
            (0.691462, alone, {"stratify": y}),
            (0.691462, score, {}),
        ]
        options = {"n_resamples": 200, "confidence_level": 0.9, "rng": rng}
        covered.append([])
        for truth, scores, scheme in intervals:
            result = metrics.bootstrap(metrics.roc_auc_score, y, scores, **scheme, **options)
            covered[-1].append(result.low < truth < result.high)
    *respecting, ignoring_the_days = np.mean(covered, 0)
    assert respecting == pytest.approx([0.9] * 3, abs=0.07)
    assert ignoring_the_days < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS[1:]}, "399 labels"),
        ({"groups": np.zeros(N)}, "only one label"),
        ({"stratify": Y}, "one sample in each stratum"),
        ({"groups": GROUPS, "stratify": BINARY}, "stratify must be constant within a group"),
        ({"baseline": Y[1:]}, "baseline="),
    ],
)
def test_schemes_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        metrics.bootstrap(metrics.r2_score, Y, SCORES[0], **options)


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = Path(__file__).parents[2] / "examples" / "compare_models.py"
    by_flight, by_day = runpy.run_path(str(example))["main"]().values()
    assert by_day.low < by_flight.low < by_day.estimate < by_flight.high < by_day.high
    assert "  UA  0." in capsys.readouterr().out
    assert Path("calibration.png").stat().st_size
