"""The bootstrap, and scorers inside scikit-learn's model selection."""

import functools
import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_val_score
from sklearn.naive_bayes import GaussianNB

import fastloss
from fastloss import metrics
from fastloss._kernels.metrics.ranking.resampling import draw_counts

rng = np.random.default_rng(0)
N = 120
X = rng.normal(size=(N, 3))
NOISY = X[:, 0] + rng.normal(size=N)
BINARY, CLASSES = (NOISY > 0).astype(int), np.digitize(NOISY, [-0.5, 0.5])
SCORES = np.round(1 / (1 + np.exp(-X[:, 0])), 1)
ROWS = rng.dirichlet(np.ones(3), N)
INDICATORS = X + rng.normal(size=X.shape) > 0
WEIGHTS = rng.integers(0, 4, N) / 2
RARE = np.array(["a", "b", "c", "d", "rare"])[np.r_[4, rng.integers(0, 4, N - 1)]]


def by_copying(metric):
    """A function that `bootstrap` does not know, so that it gets copies of the drawn samples."""
    return lambda *args, **options: metric(*args, **options)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("metric", "y", "pred", "options"),
    [
        (metrics.r2_score, NOISY, X[:, 0], {}),
        (metrics.median_absolute_error, X, ROWS, {"multioutput": "raw_values"}),
        (metrics.log_loss, CLASSES, ROWS, {}),
        (metrics.brier_score_loss, BINARY, SCORES, {}),
        (metrics.roc_auc_score, CLASSES, ROWS, {"multi_class": "ovr"}),
        (metrics.f1_score, RARE, np.sort(RARE), {"average": "macro", "zero_division": 0}),
        (metrics.hamming_loss, scipy.sparse.coo_array(INDICATORS), X > 0, {}),
    ],
)
def test_counts_equal_copies(metric, y, pred, options, weights):
    options = dict(options, n_resamples=30, rng=1, sample_weight=weights)
    fast, slow = (metrics.bootstrap(m, y, pred, **options) for m in (metric, by_copying(metric)))
    np.testing.assert_allclose(fast.distribution, slow.distribution, rtol=1e-12)
    np.testing.assert_array_equal(fast.estimate, slow.estimate)


@pytest.mark.parametrize("weights", [None, WEIGHTS + 1])
@pytest.mark.parametrize(
    "metric",
    [
        metrics.roc_auc_score,
        functools.partial(metrics.roc_auc_score, max_fpr=0.3),
        metrics.average_precision_score,
    ],
)
def test_ranking_counts_equal_copies(metric, weights):
    scores = SCORES if weights is None else X[:, 0]  # Tied samples may sort in any order.
    order = np.lexsort((-scores, -BINARY))  # The order in which the sorted samples get counts.
    options = {"n_resamples": 150, "rng": 2}
    fast = metrics.bootstrap(metric, BINARY, scores, sample_weight=weights, **options)
    options["sample_weight"] = None if weights is None else weights[order]
    slow = metrics.bootstrap(by_copying(metric), BINARY[order], scores[order], **options)
    np.testing.assert_allclose(fast.distribution, slow.distribution, rtol=1e-12)
    assert fast.low < fast.estimate < fast.high


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("average", ["macro", "weighted", "micro", "samples", None])
@pytest.mark.parametrize(
    "metric",
    [
        metrics.roc_auc_score,
        functools.partial(metrics.roc_auc_score, max_fpr=0.3),
        metrics.average_precision_score,
    ],
)
def test_counts_equal_copies_for_columns_that_resamples_may_lack(metric, average, weights):
    y = np.c_[INDICATORS[:, :2], np.arange(N) == WEIGHTS.argmax()]
    options = {"average": average, "n_resamples": 20, "rng": 1, "sample_weight": weights}
    fast, slow = (
        metrics.bootstrap(m, y, ROWS.round(1), **options) for m in (metric, by_copying(metric))
    )
    np.testing.assert_allclose(fast.distribution, slow.distribution, rtol=1e-12, strict=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("average", ["macro", "weighted"])
@pytest.mark.parametrize("scheme", ["ovr", "ovo"])
@pytest.mark.parametrize("y", [CLASSES, np.r_[2, BINARY[1:]], 2 * BINARY, 0 * BINARY])
def test_counts_equal_copies_for_classes(y, scheme, average):
    options = {
        "multi_class": scheme,
        "average": average,
        "labels": [0, 1, 2],
        "n_resamples": 130,
        "rng": 1,
    }
    metric = metrics.roc_auc_score
    fast, slow = (metrics.bootstrap(m, y, ROWS, **options) for m in (metric, by_copying(metric)))
    np.testing.assert_allclose(fast.distribution, slow.distribution, rtol=1e-12)


def test_counts_are_multinomial():
    counts = draw_counts(np.arange(20_000, dtype=np.uint64), np.array([0, 7]))
    assert (counts.sum(1) == 7).all()
    np.testing.assert_allclose(counts.mean(0), 1, atol=0.03)
    np.testing.assert_allclose(np.cov(counts.T), np.eye(7) - 1 / 7, atol=0.04)


def test_the_interval_of_an_accuracy_is_binomial():
    y = np.arange(10_000) % 2
    pred = y ^ (np.arange(10_000) < 2000)
    result = metrics.bootstrap(
        metrics.accuracy_score, y, pred, n_resamples=3000, confidence_level=0.9, rng=0
    )
    assert result.estimate == 0.8
    assert result.standard_error == pytest.approx(0.004, rel=0.05)
    assert [result.low, result.high] == pytest.approx(0.8 + 0.00658 * np.array([-1, 1]), abs=5e-4)


def test_a_seed_fixes_the_result_for_any_thread_count():
    results = []
    for threads, seed in [(1, 5), (4, np.random.default_rng(5)), (4, 6)]:
        fastloss.set_num_threads(threads)
        results.append(metrics.bootstrap(metrics.roc_auc_score, BINARY, SCORES, rng=seed).low)
    assert results[0] == results[1] != results[2]


def test_undefined_resamples_are_left_out():
    with pytest.warns(metrics.UndefinedMetricWarning, match=r"undefined on \d+ of 1000"):
        result = metrics.bootstrap(metrics.roc_auc_score, [0, 0, 0, 1], [1, 2, 3, 4], rng=0)
    assert (result.low, result.high) == (1, 1)


def test_an_undefined_entry_leaves_the_others_their_interval():
    options = {"average": None, "zero_division": np.nan, "n_resamples": 50, "rng": 0}
    y, pred = RARE, np.r_[RARE[:60], np.sort(RARE[60:])]
    with pytest.warns(metrics.UndefinedMetricWarning, match="50 of 50"):
        result = metrics.bootstrap(
            metrics.recall_score, y, pred, labels=["a", "rare", "absent"], **options
        )
    alone = metrics.bootstrap(metrics.recall_score, y, pred, labels=["a"], **options)
    for field, rare in (("low", 1), ("high", 1), ("standard_error", 0)):
        np.testing.assert_allclose(getattr(result, field), [*getattr(alone, field), rare, np.nan])


def test_infinite_resamples_give_an_infinite_end():
    y, pred = [0, 1, 1, 1], [0.1, 0.8, 0.4, 0.9]
    result = metrics.bootstrap(metrics.r2_score, y, pred, force_finite=False, rng=0)
    assert result.low == -np.inf < result.high < 1


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_one_against_one_on_two_classes_is_the_binary_area(weights):
    options = {"n_resamples": 20, "rng": 0, "sample_weight": weights}
    binary = metrics.bootstrap(metrics.roc_auc_score, BINARY, SCORES, **options)
    assert metrics.bootstrap(
        metrics.roc_auc_score, BINARY, SCORES, multi_class="ovo", **options
    ).low == pytest.approx(binary.low)


def test_one_against_one_with_a_class_that_resamples_lack():
    y = np.r_[2, BINARY[1:]]
    options = {"multi_class": "ovo", "n_resamples": 20, "rng": 0}
    ours = metrics.bootstrap(metrics.roc_auc_score, y, ROWS, **options)
    theirs = metrics.bootstrap(sklearn.metrics.roc_auc_score, y, ROWS, labels=[0, 1, 2], **options)
    np.testing.assert_allclose(ours.distribution, theirs.distribution, rtol=1e-12)


def test_a_metric_that_changes_shape():
    with pytest.raises(ValueError, match=r"shape \(5,\) on all the samples, but \(4,\)"):
        metrics.bootstrap(by_copying(metrics.f1_score), RARE, RARE, average=None, rng=0)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("roc_auc", {}, "metric"),
        (metrics.roc_curve, {}, "a number or an array"),
        (metrics.roc_auc_score, {"n_resamples": 0}, "n_resamples"),
        (metrics.roc_auc_score, {"confidence_level": 95}, "confidence_level"),
    ],
)
def test_bad_bootstrap(metric, options, message):
    with pytest.raises(TypeError, match=message):
        metrics.bootstrap(metric, BINARY, SCORES, **options)


@pytest.fixture(scope="module")
def fitted():
    forest = RandomForestClassifier(3, max_depth=2, random_state=0)
    pairs = [
        (PoissonRegressor(), np.exp(NOISY)),
        (LogisticRegression(), BINARY),
        (LogisticRegression(), BINARY + 1),
        (GaussianNB(), BINARY + 1),
        (GaussianNB(), np.array(["no", "yes"])[BINARY]),
        (LogisticRegression(), CLASSES),
        (forest, INDICATORS.astype(int)),
    ]
    return [(estimator.fit(X, y), y) for estimator, y in pairs]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", sklearn.metrics.get_scorer_names())
def test_scorer(name, fitted):
    ours, theirs = (
        pickle.loads(pickle.dumps(metrics.get_scorer(name))),
        sklearn.metrics.get_scorer(name),
    )
    compared = 0
    for estimator, y in fitted:
        try:
            expected = theirs(estimator, X, y)
        except (ValueError, AttributeError) as error:
            with pytest.raises(type(error)):
                ours(estimator, X, y)
        else:
            assert ours(estimator, X, y) == pytest.approx(expected, rel=1e-10)
            compared += 1
    assert compared


@pytest.mark.parametrize(
    ("name", "classes"),
    [("f1", [0, 1]), ("f1", [1, 2]), ("f1_macro", ["a", "b"]), ("neg_mean_squared_error", [0, 1])],
)
def test_threshold_tuning(name, classes):
    def tuned(scoring):
        search = TunedThresholdClassifierCV(GaussianNB(), scoring=scoring, thresholds=9, cv=2)
        search.fit(X, np.array(classes)[BINARY])
        return search.best_score_, search.best_threshold_

    assert tuned(metrics.get_scorer(name)) == pytest.approx(tuned(name))


@sklearn.config_context(enable_metadata_routing=True)
def test_weights_reach_a_scorer_through_metadata_routing():
    def scores(get):
        scorer = get("balanced_accuracy").set_score_request(sample_weight=True)
        model, weighted = (
            GaussianNB().set_fit_request(sample_weight=False),
            {"sample_weight": WEIGHTS},
        )
        tuned = TunedThresholdClassifierCV(model, scoring=scorer, thresholds=9, cv=2)
        folds = cross_val_score(model, X, BINARY, scoring=scorer, params=weighted)
        return np.r_[folds, tuned.fit(X, BINARY, **weighted).best_score_]

    np.testing.assert_allclose(scores(metrics.get_scorer), scores(sklearn.metrics.get_scorer))


def test_scorers_in_model_selection():
    def scores(get):
        scoring = {name: get(name) for name in ("roc_auc", "neg_log_loss")}
        search = GridSearchCV(GaussianNB(), {"var_smoothing": [0, 1]}, scoring=scoring, refit=False)
        results = search.fit(X, BINARY, sample_weight=WEIGHTS).cv_results_
        folds = cross_val_score(GaussianNB(), X, CLASSES, scoring=get("f1_macro"))
        return np.r_[folds, results["mean_test_roc_auc"], results["mean_test_neg_log_loss"]]

    np.testing.assert_allclose(scores(metrics.get_scorer), scores(sklearn.metrics.get_scorer))
    with pytest.raises(ValueError, match="get_scorer_names"):
        metrics.get_scorer("log_loss")
