"""Any split into chunks, merged in any order, gives the one-shot result."""

import functools
import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse
from differential import assert_same, outcome, pick, some_classes, some_weights

import fastloss
from fastloss import metrics
from fastloss.streaming import ConfusionCounts, LossMean, RegressionMoments


def streamed(rng, make, *arrays, weights=None):
    """Random chunks, empty ones among them, over accumulators that travel as pickles."""
    n = arrays[0].shape[0]
    cuts = [0, *np.sort(rng.integers(0, n + 1, rng.integers(0, 9))), n]
    workers = [make() for _ in range(3)]
    for start, stop in itertools.pairwise(cuts):
        chunk_weights = None if weights is None else weights[start:stop]
        pick(rng, *workers).update(*(a[start:stop] for a in arrays), sample_weight=chunk_weights)
    total = functools.reduce(type(workers[0]).merge, pickle.loads(pickle.dumps(workers)))
    assert total.n_samples == n
    return total


def assert_one_shot(accumulator, name, y, pred, weights, **options):
    expected, warned = outcome(getattr(metrics, name), y, pred, sample_weight=weights, **options)
    got, also_warned = outcome(getattr(accumulator, name), **options)
    assert not isinstance(expected, Exception)
    assert_same(got, expected, 1e-12)
    assert also_warned == warned


@pytest.mark.parametrize("seed", range(40))
def test_confusion_counts(seed):
    rng = np.random.default_rng(seed)
    classes, n = some_classes(rng, pick(rng, 2, 3, 25)), pick(rng, 30, 3000)
    y, pred = np.sort(rng.choice(classes, n)), rng.choice(classes, n)  # Chunks lack classes.
    weights = some_weights(rng, n)
    counts = streamed(rng, ConfusionCounts, y, pred, weights=weights)
    check = functools.partial(assert_one_shot, counts, y=y, pred=pred, weights=weights)
    for name in ("accuracy_score", "balanced_accuracy_score", "hamming_loss", "zero_one_loss"):
        check(name)
    check("matthews_corrcoef")
    for labels in (None, [y[-1], y[0]]):
        for name in ("confusion_matrix", "multilabel_confusion_matrix", "cohen_kappa_score"):
            check(name, labels=labels)
        check("confusion_matrix", labels=labels, normalize="true")
        check("classification_report", labels=labels, output_dict=True)
        for average in (None, "micro", "macro", "weighted"):
            check("precision_recall_fscore_support", labels=labels, average=average, beta=2)
            check("jaccard_score", labels=labels, average=average)
    expected = metrics.cohen_kappa_score(y, pred, weights="linear", sample_weight=weights)
    assert counts.cohen_kappa_score(weights="linear") == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("seed", range(6))
def test_indicator_counts(seed, form):
    rng = np.random.default_rng(seed)
    y, pred = map(form, rng.random((2, 200, 4)) < 0.4)
    weights = some_weights(rng, 200)
    counts = streamed(rng, ConfusionCounts, y, pred, weights=weights)
    for name in ("accuracy_score", "hamming_loss", "multilabel_confusion_matrix"):
        assert_one_shot(counts, name, y, pred, weights)
    assert_one_shot(counts, "classification_report", y, pred, weights, output_dict=True)
    with pytest.raises(ValueError, match="pick the columns"):
        counts.f1_score(average="samples", labels=[1])


@pytest.mark.parametrize("limit", [0, 2048])
@pytest.mark.parametrize("classes", [[0, 1, 2], [-1, 1], [3, 5, 900], [2**40, 2**40 + 2]])
def test_chunks_of_known_classes_and_then_a_stranger(classes, limit):
    rng = np.random.default_rng(0)
    low, high = classes[0], classes[-1]
    for stranger in low - 1, low + 1, high + 1, high + 65536:
        chunks = [(np.array([low] * len(classes)), np.array(classes))]
        chunks += [
            tuple(rng.choice(classes, (2, n)).astype(t)) for n, t in [(5, "i8"), (70_000, "f8")]
        ]
        counts = ConfusionCounts(max_matrix_classes=limit)
        for chunk in [*chunks, last := (np.array([low, high]), np.array([stranger, high]))]:
            counts.update(*chunk)
        y, pred = np.hstack([*chunks, last])
        assert counts.n_samples == len(y)
        assert_one_shot(counts, "multilabel_confusion_matrix", y, pred, None)
        for labels in [None, [high, stranger + 7]] * (limit > 0):
            assert_one_shot(counts, "confusion_matrix", y, pred, None, labels=labels)
    for bad, message in [([low], "2 samples"), ([low, 0.5], "whole"), (["a", "b"], "strings")]:
        with pytest.raises(ValueError, match=message):
            counts.update(np.array([low, low]), np.array(bad))
    assert_one_shot(counts, "multilabel_confusion_matrix", y, pred, None)


def test_weights_on_known_classes():
    y, pred, weights = np.array([1, 0, 1]), np.array([0, 0, 1]), np.array([0.5, 2, 0.25])
    counts = ConfusionCounts().update(y, pred).update(y, pred, sample_weight=weights)
    for bad, message in [(weights * np.inf, "finite"), (weights[:2], "shape")]:
        with pytest.raises(ValueError, match=message):
            counts.update(y, pred, sample_weight=bad)
    np.testing.assert_array_equal(counts.confusion_matrix(), [[3, 0], [1.5, 1.25]], strict=True)
    assert counts.n_samples == 6


@pytest.mark.parametrize("shape", [(1, 2), (3, 3), (5000, 8), (4000, 19), (300, 129), (260, 1100)])
def test_indicators_of_any_width(shape):
    rng = np.random.default_rng(0)
    y, pred = rng.random((2, *shape)) < rng.random((shape[0], 1))
    y[:, 0] = pred[:, 0] = True  # More than a byte can count.
    cells = np.stack([~y & ~pred, ~y & pred, y & ~pred, y & pred], -1)
    counts = ConfusionCounts().update(y, pred)
    np.testing.assert_array_equal(counts.multilabel_confusion_matrix().reshape(-1, 4), cells.sum(0))
    by_sample = metrics.multilabel_confusion_matrix(y, pred, samplewise=True)
    np.testing.assert_array_equal(by_sample.reshape(-1, 4), cells.sum(1))
    assert_one_shot(counts, "f1_score", y, pred, None, average="samples")


def test_many_classes_keep_their_scores_but_no_matrix():
    y = np.arange(100_000)
    counts = ConfusionCounts().update(y[:10], y[:10]) + ConfusionCounts().update(y[10:], y[10:] | 1)
    assert len(pickle.dumps(counts)) < 10_000_000
    assert counts.recall_score(average="macro") == 0.50005
    with pytest.raises(ValueError, match="max_matrix_classes"):
        counts.confusion_matrix()


@pytest.mark.parametrize("seed", range(30))
def test_regression_moments(seed):
    rng = np.random.default_rng(seed)
    shape = pick(rng, 7, 5000), *pick(rng, (), (3,))
    y = pick(rng, 0, 1e12) + rng.normal(size=shape)
    pred = y + pick(rng, 0, 1e6) + rng.normal(size=shape)
    weights = some_weights(rng, len(y))
    moments = streamed(rng, RegressionMoments, y, pred, weights=weights)
    for name in ("r2_score", "explained_variance_score"):
        for multioutput in ("raw_values", "variance_weighted"):
            assert_one_shot(moments, name, y, pred, weights, multioutput=multioutput)
    for name in ("mean_squared_error", "root_mean_squared_error"):
        assert_one_shot(moments, name, y, pred, weights)


def test_a_constant_target_stays_constant_across_chunks():
    rng = np.random.default_rng(0)
    y, weights = np.full(5000, 0.1), rng.random(5000)
    assert streamed(rng, RegressionMoments, y, y + 1e-3, weights=weights).r2_score() == 0


@pytest.mark.parametrize("seed", range(5))
def test_loss_mean(seed):
    rng = np.random.default_rng(seed)
    y, pred, log_var = rng.normal(size=(3, 500))
    labels, rows = rng.integers(0, 4, 500), rng.dirichlet(np.ones(4), 500)
    weights = some_weights(rng, 500)
    for loss, arrays in [
        (fastloss.Huber(delta=0.5), (y, pred)),
        (fastloss.RMSE(), (y, pred)),
        (fastloss.GaussianNLL(), (y, pred, log_var)),
        (fastloss.Entropy(), (rows,)),
        (fastloss.SoftmaxCrossEntropy(class_weight=[1, 2, 3, 4], ignore_index=2), (labels, rows)),
    ]:
        mean = streamed(rng, functools.partial(LossMean, loss), *arrays, weights=weights)
        assert mean.mean() == pytest.approx(loss(*arrays, sample_weight=weights), rel=1e-14)
    assert mean.sum() == pytest.approx(loss(*arrays, sample_weight=weights, reduction="sum"))


ACCUMULATORS = [
    (ConfusionCounts, "accuracy_score"),
    (RegressionMoments, "mean_squared_error"),
    (functools.partial(LossMean, fastloss.MSE()), "mean"),
]


@pytest.mark.parametrize(("make", "score"), ACCUMULATORS)
def test_merging_shares_nothing_and_a_failed_update_changes_nothing(make, score):
    first, second = make().update([0, 1], [0, 0]), make().update([1, 1], [1, 1])
    before = pickle.dumps((first, second))
    make().merge(first).update([1], [1])
    assert (first + second).update([0], [0]).n_samples == 5
    with pytest.raises(ValueError, match="sample_weight"):
        first.update([0, 5], [1, 1], sample_weight=[1, np.nan])
    assert pickle.dumps((first, second)) == before
    assert getattr(first.merge(first), score)() == 0.5
    assert getattr(first.update([0], [1], sample_weight=[0]), score)() == 0.5
    with pytest.raises(ValueError, match="no samples"):
        getattr(make().update([], []), score)()


@pytest.mark.parametrize(("make", "score"), ACCUMULATORS)
def test_pickles_with_unaligned_read_only_buffers(make, score):
    def received():
        buffers = []
        data = pickle.dumps(make().update([0, 1], [0, 0]), 5, buffer_callback=buffers.append)
        return pickle.loads(data, buffers=[memoryview(b"x" + b.raw())[1:] for b in buffers])

    assert getattr(received(), score)() == 0.5
    assert getattr(received().merge(received()).update([0, 1], [1, 1]), score)() == 0.5


def test_accumulators_that_do_not_fit():
    with pytest.raises(TypeError, match="cannot merge"):
        ConfusionCounts().merge(RegressionMoments())
    with pytest.raises(ValueError, match="cannot merge"):
        LossMean(fastloss.Huber()).merge(LossMean(fastloss.Huber(delta=2)))
    with pytest.raises(TypeError, match="loss object"):
        LossMean(fastloss.mse)
    with pytest.raises(TypeError, match="takes 2"):
        LossMean(fastloss.MSE()).update([1], [1], [1])
    with pytest.raises(ValueError, match="2 outputs after 1"):
        RegressionMoments().update([1], [1]).update([[1, 2]], [[1, 2]])
    with pytest.raises(ValueError, match="strings and numbers"):
        ConfusionCounts().update([1], [1]).update(["a"], ["a"])
    with pytest.raises(ValueError, match="one width"):
        ConfusionCounts().update(np.eye(2), np.eye(2)).update(np.eye(3), np.eye(3))


@pytest.mark.parametrize("shape", [(9,), (3000, 2), (9, 100)], ids=str)
@pytest.mark.parametrize(
    ("unit", "weight"),
    [(1e200, 1), (1e-200, 1), (1e100, 1e250), (1e-100, 1e-250), (1e-200, 1e200), (1e200, 1e-200)],
)
def test_scores_that_fit_although_their_squares_do_not(shape, unit, weight):
    rng = np.random.default_rng(0)
    y, pred = rng.normal(size=(2, *shape))
    weights = rng.random(len(y))
    scaled = y * unit, pred * unit
    moments = streamed(rng, RegressionMoments, *scaled, weights=weights * weight)
    choices = ["raw_values", "uniform_average"]
    for name, factor, multioutputs in [
        ("root_mean_squared_error", unit, choices),
        ("mean_squared_error", unit * unit, choices),
        ("r2_score", 1, [*choices, "variance_weighted"]),
        ("explained_variance_score", 1, [*choices, "variance_weighted"]),
    ]:
        for multioutput in multioutputs:
            metric = functools.partial(getattr(metrics, name), multioutput=multioutput)
            expected = factor * metric(y, pred, sample_weight=weights)
            one_shot = metric(*scaled, sample_weight=weights * weight)
            for got in one_shot, getattr(moments, name)(multioutput=multioutput):
                np.testing.assert_allclose(got, expected, rtol=1e-12, strict=True)
    root = LossMean(fastloss.RMSE())
    for half in slice(4), slice(4, None):
        root.update(*(a[half] for a in scaled), sample_weight=weights[half] * weight)
    expected = unit * fastloss.rmse(y, pred, sample_weight=weights)
    assert root.mean() == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_squares_that_leave_the_range_only_when_merged(unit):
    moments = RegressionMoments().update([unit], [unit]).update([3 * unit], [3 * unit])
    assert moments.update([2 * unit], [3 * unit]).r2_score() == pytest.approx(0.5)
    y, pred = unit * np.array([[1, 3, 2], [1, 3, 3]])
    assert metrics.d2_tweedie_score(y, pred) == pytest.approx(0.5)
    heavy = RegressionMoments().update([0], [3], sample_weight=[1e308])
    assert (heavy + heavy).root_mean_squared_error() == 3


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_sums_beyond_float64_are_pickled(unit):
    moments = RegressionMoments().update([unit, 3 * unit], [unit, 2 * unit])
    root = LossMean(fastloss.RMSE()).update([0], [unit], sample_weight=[1e308])
    moments, root = pickle.loads(pickle.dumps((moments + moments, root + root)))
    assert (moments.r2_score(), root.mean()) == (pytest.approx(0.5), unit)


def test_counts_refuse_a_total_weight_that_overflows():
    counts = ConfusionCounts().update([0, 1], [0, 0], sample_weight=[6e307, 6e307])
    with pytest.raises(ValueError, match="overflows"):
        counts.update([2], [2], sample_weight=[1e308])
    assert (counts.classes, counts.accuracy_score()) == ([0, 1], 0.5)


def test_loss_mean_of_a_defined_loss_with_columns():
    @fastloss.define(n_truths=2)
    def Ends(low, high, start, end):
        return (start - low) ** 2 + abs(end - high)

    rng = np.random.default_rng(0)
    y, pred = rng.normal(size=(2, 50, 2))
    for loss, truth in (Ends(), y), (fastloss.GaussianNLL(), y[:, 0]):
        mean = streamed(rng, functools.partial(LossMean, loss), truth, pred)
        assert mean.mean() == pytest.approx(loss(truth, pred), rel=1e-14)


def test_loss_mean_refuses_an_override():
    class Doubled(fastloss.MSE):
        def __call__(self, *args, **options):
            return 2 * super().__call__(*args, **options)

    with pytest.raises(TypeError, match="define"):
        LossMean(Doubled())


@pytest.mark.parametrize("dtype", ["i8", "u2", "f4", "?", "U3"])
@pytest.mark.parametrize("classes", [2, 900, 70_000])
def test_many_small_chunks_from_one_buffer(classes, dtype):
    rng = np.random.default_rng(0)
    y, pred = rng.integers(0, classes, (2, 80, 500)).astype(dtype)
    weights, counts = rng.random((80, 500)), ConfusionCounts()
    buffers = [np.empty_like(array[0]) for array in (y, pred, weights)]
    for chunk in zip(y, pred, weights, strict=True):
        for buffer, values in zip(buffers, chunk, strict=True):
            buffer[:] = values
        counts.update(*buffers[:2], sample_weight=buffers[2])
    with pytest.raises(ValueError, match="finite"):
        counts.update(y[0], pred[0], sample_weight=weights[0] * np.inf)
    arrays = y.ravel(), pred.ravel(), weights.ravel()
    assert_one_shot(counts, "multilabel_confusion_matrix", *arrays)
    if classes < 2048:
        assert_one_shot(counts, "confusion_matrix", *arrays)
    assert list(map(repr, counts.classes)) == list(map(repr, np.union1d(y, pred).tolist()))
