"""fastloss.dask against the same calls on whole arrays. test_dask_cluster.py has the workers."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from problems import ALL_PLAIN, ALL_VARIANTS, flatten, is_separable, over

import fastloss
from fastloss import metrics
from fastloss.dask import LinearObjective, accumulate, wrap
from fastloss.streaming import ConfusionCounts, LossMean, RegressionMoments

METHODS = ["__call__", "value_and_grad", "grad_and_hess", "hessp"]


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def lazy(array, size):
    if isinstance(array, tuple):
        return tuple(lazy(part, size) for part in array)
    return da.from_array(array, size) if isinstance(array, np.ndarray) else array


def assert_same(got, expected, dtype=float):
    """`got` is lazy, and says truly what it will be."""
    got, expected = flatten(got), flatten(expected)
    for promised, result, wanted in zip(got, dask.compute(*got), expected, strict=True):
        assert isinstance(promised, da.Array)
        assert (promised.shape, promised.dtype) == (wanted.shape, wanted.dtype)
        size = abs(wanted[np.isfinite(wanted)]).max(initial=0)
        assert_allclose(result, wanted, rtol=0, atol=8 * np.finfo(dtype).eps * size, strict=True)


def check(loss, *arrays, sample_weight=None, reductions=("mean", "sum", "none"), methods=METHODS):
    """Each argument is chunked differently, and along every axis."""
    preds = arrays[-2:] if len(arrays) == 3 else arrays[-1:]
    v = tuple(np.cos(np.arange(np.size(pred))).reshape(np.shape(pred)) for pred in preds)
    for method in methods:
        given = (*arrays, v if len(v) == 2 else v[0]) if method == "hessp" else arrays
        for reduction in reductions:
            options = {} if loss.spec.coupling == "total" else {"reduction": reduction}
            got = getattr(wrap(loss), method)(
                *(lazy(array, 3 + i) for i, array in enumerate(given)),
                sample_weight=lazy(sample_weight, 2),
                **options,
            )
            expected = getattr(loss, method)(*given, sample_weight=sample_weight, **options)
            assert_same(got, expected, preds[0].dtype)


@over(ALL_PLAIN, is_separable)
def test_every_method_of_every_loss(variant):
    problem = variant.draw(n=7, dtype="float32")
    check(problem.build(), *problem.args, reductions=["mean"])


@over(ALL_VARIANTS, is_separable)
def test_the_weighted_mean_of_every_option(variant):
    problem = variant.draw(n=7)
    options = {"reductions": ["mean"], "methods": ["value_and_grad"]}
    check(problem.build(), *problem.args, sample_weight=np.arange(7.0), **options)


@over(ALL_PLAIN, is_separable)
def test_accumulators_of_every_loss(variant):
    problem, weights = variant.draw(n=11), np.arange(11.0)
    expected = pytest.approx(problem.call(sample_weight=weights), rel=1e-14)
    first, second = (
        LossMean(problem.build()).update(
            *(a[rows] for a in problem.args), sample_weight=weights[rows]
        )
        for rows in (slice(4), slice(4, None))
    )
    assert first.merge(second).mean() == expected
    chunked = accumulate(LossMean(problem.build()), *lazy(problem.args, 3), sample_weight=weights)
    assert chunked.mean().compute() == expected


@over(ALL_PLAIN, lambda loss: not is_separable(loss))
def test_what_cannot_be_cut_into_chunks_is_refused(variant):
    problem = variant.draw()
    with pytest.raises(TypeError, match=variant.loss.class_name):
        wrap(problem.build())
    with pytest.raises(TypeError, match=variant.loss.class_name):
        accumulate(LossMean(problem.build()), *lazy(problem.args, 3))


@pytest.mark.parametrize(
    ("loss", "shapes", "weight_shape"),
    [
        (fastloss.Huber(), [(7,), (7, 1)], (7,)),
        (fastloss.Huber(), [(7, 1), (7,)], (7, 1)),
        (fastloss.Huber(), [(), (5, 5)], (5,)),
        (fastloss.Huber(), [(5, 5), ()], (1, 5)),
        (fastloss.Huber(), [(), ()], ()),
        (fastloss.RMSE(), [(7, 1), (7,)], (7,)),
        (fastloss.RMSE(), [(7,), ()], (7,)),
        (fastloss.GaussianNLL(), [(7,), (7, 1), ()], (7,)),
        (fastloss.GaussianNLL(), [(7,), (7, 1), (7,)], ()),
        (fastloss.SigmoidCrossEntropy(pos_weight=[1, 2, 3, 4, 5]), [(5, 5), (5, 5)], (5, 1)),
        (fastloss.SoftmaxFocal(axis=1), [(5, 5, 5), (5, 5, 5)], (1, 1, 5)),
        (fastloss.SoftmaxFocal(axis=0), [(5, 5), (5, 5)], (5, 1)),
        (fastloss.SoftmaxFocal(), [(5,), (5,)], ()),
    ],
    ids=str,
)
def test_shapes_pair_as_they_do_in_memory(loss, shapes, weight_shape, rng):
    arrays = [rng.random(shape) for shape in shapes]
    reductions = ["mean"] if loss.spec.coupling == "total" else ["mean", "none"]
    check(loss, *arrays, sample_weight=rng.random(weight_shape), reductions=reductions)


@pytest.mark.parametrize("labels", [(5, 5), (5, 1, 5), ()])
def test_labels_with_a_class_axis_in_the_middle(labels, rng):
    loss = fastloss.SoftmaxCrossEntropy(axis=1, ignore_index=0, class_weight=[1, 2, 3, 4, 5])
    check(loss, rng.integers(5, size=labels), rng.normal(size=(5, 5, 5)), methods=METHODS[:2])


def test_skipped_samples(rng):
    y, pred = rng.normal(size=(2, 9))
    y[:4] = np.nan
    options = {"reductions": ["mean"], "methods": METHODS[:2]}
    check(fastloss.MAE(), np.ma.masked_invalid(y), pred, **options)
    check(fastloss.MAE(), pred, np.ma.masked_invalid(y), sample_weight=abs(pred), **options)
    check(fastloss.MAE(), y, pred, sample_weight=~np.isnan(y), **options)
    check(fastloss.MAE(), y, pred, sample_weight=np.zeros(9), **options)
    undeclared = lazy(y, 3).map_blocks(np.ma.masked_invalid, meta=y)
    with pytest.raises(ValueError, match="y_true has masked entries"):
        wrap(fastloss.MAE()).value_and_grad(undeclared, pred)[1].compute()


def test_empty_chunks_arrays_in_memory_and_names(rng):
    y, pred = rng.normal(size=(2, 9))
    loss, gaps = fastloss.Huber(), da.from_array(pred, ((0, 4, 0, 5),))
    got = wrap(loss).value_and_grad(y_pred=gaps, y_true=y.tolist())
    assert got[1].chunks == gaps.chunks
    assert_same(got, loss.value_and_grad(y, pred))
    assert wrap(loss).value_and_grad(lazy(y, 3), pred)[1].chunks == ((3, 3, 3),)
    assert wrap(loss)(gaps[:0], gaps[:0], reduction="sum").compute() == 0
    start = wrap(loss).best_constant(lazy(y, 3), sample_weight=abs(gaps))
    assert start.compute() == loss.best_constant(y, sample_weight=abs(pred))


@pytest.fixture
def counted():
    """A table of truth, prediction and weight, and how often each of its chunks was made."""
    made = Counter()

    def make(block_id=None):
        made[block_id] += 1
        return np.random.default_rng(block_id).integers(3, size=(10, 3))

    table = da.map_blocks(make, chunks=((10,) * 20, 3), meta=np.empty((0, 0), int))
    whole = table.compute()
    made.clear()
    return whole.T, (table[:, 0].rechunk(7), table[:, 1], table[:, 2]), made


def test_value_and_gradient_compute_each_chunk_once(counted):
    (y, pred, w), (lazy_y, lazy_pred, lazy_w), made = counted
    got = wrap(fastloss.Huber()).value_and_grad(lazy_y, lazy_pred, sample_weight=lazy_w)
    assert not made
    assert_same(got, fastloss.Huber().value_and_grad(y, pred, sample_weight=w))
    assert list(made.values()) == [1] * 20


def test_accumulators_compute_each_chunk_once(counted):
    (y, pred, w), (*arrays, lazy_w), made = counted
    moments, counts, mean = (
        accumulate(empty, *arrays, sample_weight=lazy_w)
        for empty in (RegressionMoments(), ConfusionCounts(), LossMean(fastloss.MAE()))
    )
    assert not made
    r2, f1, matrix, mae = dask.compute(
        moments.r2_score(), counts.f1_score(average="macro"), counts.confusion_matrix(), mean.mean()
    )
    assert list(made.values()) == [1] * 20
    assert r2 == pytest.approx(metrics.r2_score(y, pred, sample_weight=w), rel=1e-14)
    assert f1 == pytest.approx(metrics.f1_score(y, pred, sample_weight=w, average="macro"))
    assert_array_equal(matrix, metrics.confusion_matrix(y, pred, sample_weight=w))
    assert mae == fastloss.mae(y, pred, sample_weight=w)


def test_accumulators_take_strings_and_columns(rng):
    y, pred = np.array(["a", "b", "c"])[np.sort(rng.integers(3, size=(2, 30)))]
    counts = accumulate(ConfusionCounts(), y.tolist(), lazy(pred, 4)).compute()
    assert_array_equal(counts.confusion_matrix(), metrics.confusion_matrix(y, pred))
    y, pred = rng.normal(size=(2, 30, 5))
    moments = accumulate(RegressionMoments(), lazy(y, 2), lazy(pred, 4)).compute()
    options = {"multioutput": "raw_values"}
    assert_allclose(moments.r2_score(**options), metrics.r2_score(y, pred, **options))


def test_errors_name_their_cause():
    softmax, ones = wrap(fastloss.SoftmaxCrossEntropy()), da.ones((6, 3), chunks=2)
    with pytest.raises(ValueError, match=r"in chunk \(2, 0\): .*y_true\[1\] is 3"):
        softmax([0, 0, 0, 0, 0, 3], ones).compute()
    with pytest.raises(ValueError, match=r"y_true has shape \(5,\)"):
        softmax(np.zeros(5), ones)
    with pytest.raises(ValueError, match=r"sample_weight has shape \(3,\)"):
        softmax(ones, ones, sample_weight=np.ones(3))
    with pytest.raises(ValueError, match="shapes must match"):
        wrap(fastloss.MSE())(np.ones(3), ones)
    with pytest.raises(ValueError, match="class axis"):
        wrap(fastloss.SoftmaxFocal(axis=2))(ones, ones)
    with pytest.raises(ValueError, match="mean of no samples"):
        softmax(0, ones[:0])
    with pytest.raises(ValueError, match="reduction"):
        softmax(0, ones, reduction="max")
    with pytest.raises(TypeError, match="y_true, y_pred"):
        softmax(ones)
    with pytest.raises(TypeError, match="must be a dask array"):
        softmax(dask.delayed(0), ones)
    with pytest.raises(TypeError, match="loss object"):
        wrap(fastloss.mse)
    with pytest.raises(ValueError, match="not empty"):
        accumulate(ConfusionCounts().update([0], [0]), ones, ones)
    with pytest.raises(ValueError, match="a row for each sample"):
        accumulate(RegressionMoments(), ones[1:], ones)
    with pytest.raises(ValueError, match=r"in chunk \d: .*X\[0, 0\] is nan"):
        LinearObjective(fastloss.MSE(), ones * np.nan, np.ones(6))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("loss", "outputs"),
    [
        (fastloss.SigmoidCrossEntropy(), ()),
        (fastloss.Huber(), (3,)),
        (fastloss.SoftmaxCrossEntropy(), (3,)),
        (fastloss.SoftmaxCrossEntropy(label_smoothing=0.1), None),
    ],
    ids=str,
)
def test_linear_objective(loss, outputs, sparse, rng):
    X, weight = rng.normal(size=(40, 6)), np.r_[np.zeros(15), rng.random(25)]
    y = np.arange(40) // 10 if outputs is None else rng.random((40, *outputs))
    lazy_X = da.from_array(X, ((10, 0, 17, 13), 4))
    if sparse:
        lazy_X = lazy_X.map_blocks(scipy.sparse.csr_matrix)
    ours = LinearObjective(loss, lazy_X, lazy(y, 7), sample_weight=weight, l2=0.1)
    whole = fastloss.LinearObjective(loss, X, y, sample_weight=weight, l2=0.1)
    assert ours.x0.shape == whole.x0.shape
    w, v = rng.normal(size=(2, len(whole.x0)))
    for rows in None, [39, -20, 20, 3], slice(0, 5):
        for got, expected in zip(ours(w, rows=rows), whole(w, rows=rows), strict=True):
            assert_allclose(got, expected, atol=1e-14)
        assert_allclose(ours.hessp(w, v, rows=rows), whole.hessp(w, v, rows=rows), atol=1e-14)
    assert ours.value(w) == pytest.approx(whole.value(w), rel=1e-14)
    assert_same(ours.predict(w, lazy_X), whole.predict(w, X))
    assert_array_equal(ours.predict(w, X), whole.predict(w, X))


def test_rmse_of_a_prediction_that_is_not_finite():
    y, weight = np.arange(4.0), np.array([1, 1, 0, 1])
    pred = np.array([1, np.nan, 2, 3], np.float32)
    check(fastloss.RMSE(), y, pred, sample_weight=weight, reductions=["mean"])
    pred[1] = np.inf
    value, grad = dask.compute(*wrap(fastloss.RMSE()).value_and_grad(y, lazy(pred, 2)))
    assert value == np.inf
    assert np.isnan(grad[1])


def test_a_scalar_prediction_takes_a_scalar_direction():
    with pytest.raises(ValueError, match=r"v has shape \(3,\)"):
        wrap(fastloss.MSE()).hessp(da.ones(3), 2.0, da.ones(3))


def test_the_label_of_a_masked_row_adds_no_classes():
    X = lazy(np.ma.masked_invalid([[1.0], [np.nan], [2.0]]), 2)
    assert LinearObjective(fastloss.SoftmaxCrossEntropy(), X, [0, 99, 1]).x0.shape == (4,)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("weight", [5e-324, 1e-310, 1e307])
def test_a_total_weight_whose_inverse_float64_cannot_hold(weight, dtype, rng):
    y, pred = rng.random((2, 7, 3)).astype(dtype)
    weights = weight * np.arange(7)
    for loss in fastloss.Huber(), fastloss.RMSE():
        check(loss, y, pred, sample_weight=weights, reductions=["mean"])
    by_class = fastloss.SoftmaxCrossEntropy(class_weight=weights[1:4])
    check(by_class, y.argmax(1), pred, reductions=["mean"], methods=METHODS[:2])
    ours, whole = (
        make(fastloss.Huber(), X, y, sample_weight=weights)
        for make, X in [(LinearObjective, lazy(pred, 3)), (fastloss.LinearObjective, pred)]
    )
    assert_allclose(np.r_[*ours(ours.x0)], np.r_[*whole(whole.x0)], rtol=1e-14)


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("float64", 1e-312), ("float64", 1e308), ("float32", 1e38), ("float32", 1e-37)],
)
def test_the_gradient_of_rmse_in_any_unit(dtype, unit, rng):
    y, pred = (unit * rng.random((2, 700))).astype(dtype)
    got = wrap(fastloss.RMSE()).value_and_grad(y, lazy(pred, 300))[1]
    assert_same(got, fastloss.RMSE().value_and_grad(y, pred)[1], dtype)


def test_one_weight_for_all_rows_has_the_shapes_that_the_loss_takes():
    X, y = da.ones((4, 2), chunks=2), np.arange(4.0)
    assert LinearObjective(fastloss.MSE(), X, y, sample_weight=da.ones(1)).value([0, 0, 0]) == 3.5
    for truth, weight in (y, [[1]]), (X, [1]):
        with pytest.raises(ValueError, match=r"sample_weight has shape \(1,"):
            LinearObjective(fastloss.MSE(), X, truth, sample_weight=weight)
