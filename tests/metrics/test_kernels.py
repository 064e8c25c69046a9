"""Lengths around every chunk and task, on each instruction set, and results that must be exact."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from differential import assert_agrees

import fastloss
from fastloss import metrics

EPS = np.finfo(float).eps


def calls(n):
    """One call for each kernel and each of its branches."""
    rng = np.random.default_rng(n)
    y, pred = rng.gamma(2, size=(2, n))
    labels, guesses = rng.integers(0, 3, (2, n))
    labels[:3] = 0, 1, 2
    rows, score, positive = rng.dirichlet(np.ones(3), n), rng.random(n), labels == 1
    for options in ({}, {"sample_weight": rng.integers(1, 9, n) / 4}):
        for name in ("mean_squared_error", "mean_squared_log_error", "explained_variance_score"):
            yield name, y, pred, options
        for name in ("r2_score", "median_absolute_error", "d2_absolute_error_score"):
            yield name, rows, rows[::-1], options
        yield "mean_absolute_percentage_error", labels, pred, options
        yield "d2_tweedie_score", np.round(y), pred, options | {"power": 1.3}
        for name in ("accuracy_score", "confusion_matrix", "matthews_corrcoef"):
            yield name, labels, guesses, options
        many = rng.integers(-20, 20, (2, n))
        yield "f1_score", *many, options | {"average": "macro", "zero_division": 0}
        yield "accuracy_score", *(many * 10**12).astype(float), options
        for name in ("log_loss", "brier_score_loss", "hinge_loss", "top_k_accuracy_score"):
            yield name, labels, rows, options
            yield name, positive, score, options | ({"k": 1} if "top" in name else {})
        for name in ("roc_auc_score", "average_precision_score", "precision_recall_curve"):
            yield name, positive, score - 0.5, options
        yield "roc_curve", positive, np.round(score, 2), options
        yield "roc_auc_score", positive, np.round(score, 2), options | {"max_fpr": 0.37}
    yield "max_error", y, pred, {}


@pytest.mark.parametrize("n", [5, 16, 513, 1025, 66_001])
def test_every_length(n):
    for name, y, pred, options in calls(n):
        assert assert_agrees(name, y, pred, **options)


@pytest.fixture(scope="module")
def answers():
    cases = [case for n in (3, 15, 17, 1031, 70_003) for case in calls(n)]
    return [(case, answer(case)) for case in cases]


def answer(case):
    name, y, pred, options = case
    result = getattr(metrics, name)(y, pred, **options)
    return np.concatenate(result) if isinstance(result, tuple) else result


def test_every_instruction_set_and_thread_count(answers, isa):
    fastloss.set_num_threads(1)
    alone = [answer(case) for case, _ in answers]
    fastloss.set_num_threads(3)
    for (case, expected), got in zip(answers, alone, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-13, err_msg=case[0])
        np.testing.assert_array_equal(answer(case), got, err_msg=case[0])


def test_calls_from_several_threads(answers):
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(answer, [case for case, _ in answers])
        for (_, expected), got in zip(answers, results, strict=True):
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(("n", "bad"), [(13, np.nan), (9, np.inf), (24, -np.inf), (33_000, np.nan)])
def test_a_value_that_is_not_finite_is_found_anywhere(n, bad, isa):
    rng = np.random.default_rng(n)
    for name, y, pred, options in calls(n):
        arrays = {"y_true": y, "y_pred": pred, **options}
        spoilt = rng.choice([key for key, value in arrays.items() if np.ndim(value)])
        array = arrays[spoilt] = arrays[spoilt].astype(float)
        array.flat[rng.choice([0, array.size // 2, array.size - 1])] = bad
        with pytest.raises(ValueError, match=rf"\[\d+(, \d)?\] is {bad}"):
            getattr(metrics, name)(arrays.pop("y_true"), arrays.pop("y_pred"), **arrays)


def test_float32_columns_do_not_drift(isa):
    y = np.tile(np.float32([[1000, 1000], [1001, 1001]]), (500_000, 1))
    assert metrics.r2_score(y, y + np.float32(0.25)) == 0.75
    assert metrics.mean_squared_error(np.zeros(10**6), np.full(10**6, 0.1)) == pytest.approx(
        0.1**2, rel=16 * EPS, abs=0
    )


TARGETS, GUESSES = np.array([[1.3, 1.9, 1.1, 1.7], [1.25, 1.7, 1.2, 1.75]])
LABELS, SCORES = np.array([0, 1, 1, 0]), np.array([0.3, 0.7, 0.45, 0.6])
ROWS = np.array([[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.2, 0.35, 0.45], [0.4, 0.3, 0.3]])
FOUR_SAMPLES = [
    ("mean_squared_error", TARGETS, GUESSES),
    ("mean_absolute_error", TARGETS, GUESSES),
    ("mean_poisson_deviance", TARGETS, GUESSES),
    ("r2_score", TARGETS, GUESSES),
    ("explained_variance_score", TARGETS, GUESSES),
    ("log_loss", LABELS, SCORES),
    ("log_loss", np.array([0, 1, 2, 0]), ROWS),
    ("brier_score_loss", LABELS, SCORES),
    ("hinge_loss", LABELS, SCORES),
    ("accuracy_score", LABELS, np.array([0, 1, 0, 0])),
    ("accuracy_score", np.array(["cat", "dog", "dog", "cat"]), np.array(["cat"] * 3 + ["dog"])),
    ("roc_auc_score", LABELS, SCORES),
    ("average_precision_score", LABELS, SCORES),
]


@pytest.mark.parametrize("weights", [None, np.array([0.3, 0.7, 0.11, 0.9])], ids=["", "weighted"])
@pytest.mark.parametrize(("name", "y", "pred"), FOUR_SAMPLES)
def test_repeating_the_samples_changes_nothing(name, y, pred, weights, isa):
    """Equal terms all round the same way, so a plain sum drifts most on them."""
    once = getattr(metrics, name)(y, pred, sample_weight=weights)
    for repeats in (250, 100_000):
        rows = np.tile(np.arange(4), repeats)
        repeated = None if weights is None else weights[rows]
        again = getattr(metrics, name)(y[rows], pred[rows], sample_weight=repeated)
        assert again == pytest.approx(once, rel=8 * EPS, abs=0)


def test_a_long_curve_does_not_drift(isa):
    area = metrics.auc(np.arange(10**6 + 1), np.full(10**6 + 1, 0.1))
    assert area == pytest.approx(10**5, rel=2 * EPS, abs=0)


@pytest.mark.parametrize("weights", [None, [0.3, 0.7, 0.11], [0, 0.7, 0.11]])
def test_a_constant_target(weights):
    y = [5.0 if weights and weights[0] == 0 else 0.1, 0.1, 0.1]
    for metric in (metrics.r2_score, metrics.explained_variance_score, metrics.d2_tweedie_score):
        assert metric(y, [0.1, 0.1, 0.2], sample_weight=weights) == 0
        assert metric(y, y, sample_weight=weights) == 1
    assert metrics.d2_tweedie_score(y, [1, 1, 1], sample_weight=weights, power=1) == 0


@pytest.mark.parametrize("outlier", [0, 1e300])
def test_variance_beside_a_large_offset(outlier, isa):
    rng = np.random.default_rng(0)
    y = 1e14 + np.linspace(0, 50, 3000) + rng.normal(size=3000)
    pred, weights = y + 7 + rng.normal(size=3000), rng.integers(1, 4, 3000)
    y[0], weights[0] = outlier, 0
    exact = [(Fraction(a), Fraction(b), int(w)) for a, b, w in zip(y, pred, weights, strict=True)]
    mean = sum(a * w for a, _, w in exact) / int(weights.sum())
    unexplained = sum(w * (a - b) ** 2 for a, b, w in exact) / sum(
        w * (a - mean) ** 2 for a, _, w in exact
    )
    assert metrics.r2_score(y, pred, sample_weight=weights) == pytest.approx(
        float(1 - unexplained), rel=1e-14
    )


def exact_deviance(y, mean, power):
    y, mean, p = map(mpmath.mpf, (y, mean, power))
    if p == 1:
        return 2 * ((y * mpmath.log(y / mean) if y else 0) - y + mean)
    if p == 2:
        return 2 * (mpmath.log(mean / y) + y / mean - 1)
    first = max(y, 0) ** (2 - p) / ((1 - p) * (2 - p))
    return 2 * (first - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p))


@pytest.mark.parametrize("power", [-3, -0.5, 1, 1 + 1e-9, 1.3, 1.5, 2 - 1e-9, 2, 2 + 1e-9, 3, 6])
@mpmath.workdps(80)
def test_deviance_keeps_its_digits(power, isa):
    ratios = [1 + sign * gap for gap in (1e-15, 1e-8, 0.05, 0.1, 0.4, 0.66) for sign in (-1, 1)]
    ratios += [1e-3, 50] + [0] * (power < 2) + [-2] * (power < 0)
    for mean in (0.02, 1, 5000.5):
        for ratio in ratios:
            got = metrics.mean_tweedie_deviance([mean * ratio], [mean], power=power)
            exact = float(exact_deviance(mean * ratio, mean, power))
            assert got == pytest.approx(exact, rel=64 * EPS, abs=0), (mean, ratio)


def test_near_perfect_predictions(isa):
    assert metrics.mean_poisson_deviance([1e9], [1e9 + 1]) == pytest.approx(
        9.999999993333334e-10, rel=8 * EPS, abs=0
    )
    assert metrics.mean_squared_log_error([1e15], [1e15 + 1]) == pytest.approx(1e-30, abs=1e-44)
    assert metrics.log_loss([0, 0], [1e-12, 1e-12], labels=[0, 1]) == pytest.approx(
        -math.log1p(-1e-12), rel=4 * EPS, abs=0
    )


def test_results_that_fit_do_not_overflow(isa):
    assert metrics.root_mean_squared_error([0, 0], [1e200, 1e200]) == 1e200
    assert metrics.mean_absolute_error([0] * 40, [1e308] * 40) == pytest.approx(1e308)
    assert metrics.mean_squared_error([0], [1e200]) == math.inf
    assert metrics.mean_squared_log_error([0], [1.7e308]) == pytest.approx(math.log(1.7e308) ** 2)
    assert metrics.mean_poisson_deviance([1e10], [1e-300]) == pytest.approx(
        float(exact_deviance(1e10, 1e-300, 1))
    )


@pytest.mark.parametrize("unit", [2.0**-900, 2.0**-350, 2.0**900])
@pytest.mark.parametrize("power", [-1, 0, 1, 1.5, 2, 5])
def test_d2_does_not_depend_on_the_unit(power, unit):
    y, pred = np.random.default_rng(0).uniform(1, 2, (2, 40))
    groups = np.arange(40) % 2
    expected = [metrics.d2_tweedie_score(y[k::2], pred[k::2], power=power) for k in range(2)]
    y, pred = y * unit, pred * unit
    got = metrics.d2_tweedie_score(y[::2], pred[::2], power=power)
    assert got == pytest.approx(expected[0], rel=1e-12)
    _, got = metrics.by_group(metrics.d2_tweedie_score, y, pred, groups=groups, power=power)
    assert got == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize(
    "name", ["roc_auc_score", "average_precision_score", "matthews_corrcoef", "cohen_kappa_score"]
)
def test_the_scale_of_the_weights_is_immaterial(name, scale):
    y, pred, weights = [0, 1, 1, 0, 1], [0, 1, 0, 0, 1], np.arange(1, 6)
    metric = getattr(metrics, name)
    assert metric(y, pred, sample_weight=weights * scale) == pytest.approx(
        metric(y, pred, sample_weight=weights)
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_scores_that_differ_in_their_last_bits(weighted):
    rng = np.random.default_rng(0)
    y, steps = rng.integers(0, 2, 3000), rng.integers(0, 2000, 3000)
    options = {"sample_weight": rng.integers(1, 4, 3000)} if weighted else {}
    floats = np.r_[-1e300, 1e300, -0.0, 0.0, 1 + steps[4:] * EPS]
    assert assert_agrees("roc_curve", y, floats, **options)
    for integers in (steps + 2**62, steps.astype(np.uint64) + np.uint64(2**63)):
        assert assert_agrees("precision_recall_curve", y, integers, **options)
        assert assert_agrees("roc_auc_score", y, integers, **options)


def test_weights_that_balance_exactly_give_the_middle():
    errors = np.arange(1000.0)
    assert metrics.median_absolute_error(errors, 0 * errors, sample_weight=[0.1] * 1000) == 499.5
    assert metrics.median_absolute_error([1, 2, 4], [0] * 3, sample_weight=[0.1, 0.2, 0.3]) == 3


def test_memory_for_scores_by_class_is_not_quadratic():
    y = np.arange(200_000)
    tracemalloc.start()
    try:
        assert metrics.f1_score(y, y, average="macro") == 1
        assert metrics.cohen_kappa_score(y, y) == metrics.matthews_corrcoef(y, y) == 1
        assert metrics.confusion_matrix(y, y, labels=[7, 9]).tolist() == [[1, 0], [0, 1]]
        assert tracemalloc.get_traced_memory()[1] < 400 * len(y)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("score", [metrics.d2_brier_score, metrics.d2_log_loss_score])
def test_forecasting_the_frequencies_explains_exactly_nothing(isa, score):
    rng = np.random.default_rng(0)
    for classes in range(3, 30):
        y = np.r_[:classes, rng.integers(0, classes, 100)]
        weights = rng.integers(1, 5, len(y))
        frequencies = np.bincount(y, weights) / weights.sum()
        assert score(y, np.tile(frequencies, (len(y), 1)), sample_weight=weights) == 0
