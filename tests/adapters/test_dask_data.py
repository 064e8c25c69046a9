"""fastloss.dask on frames, chunks of unknown length, several columns and array parameters."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from problems import flatten

import fastloss
from fastloss._define.loss import define
from fastloss.dask import LinearObjective, accumulate, wrap
from fastloss.streaming import ConfusionCounts, LossMean, RegressionMoments

RNG = np.random.default_rng(0)
KEEP = np.array([1, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1], bool)  # Chunks of 3, 0, 1 and 3.
Y, WEIGHT = RNG.random((2, 15))
TABLE, V = RNG.random((2, 15, 2))
LABELS = np.arange(15) % 2


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def filtered(array, size=4):
    return da.from_array(array, (size, 1)[: array.ndim])[da.from_array(KEEP, size)]


def assert_computes_to(got, expected):
    for result, wanted in zip(dask.compute(*flatten(got)), flatten(expected), strict=True):
        assert_allclose(result, wanted, rtol=1e-13, atol=1e-15, strict=True)


def refuse_to_compute(*graph, **options):
    raise AssertionError("computed early")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (fastloss.Huber(), V),
        (fastloss.RMSE(), V),
        (fastloss.GaussianNLL(), Y),
        (fastloss.SigmoidCrossEntropy(pos_weight=[1, 3]), V),
        (fastloss.SoftmaxFocal(class_weight=[1, 3]), LABELS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_chunks_of_unknown_length_stay_lazy(loss, y, weighted):
    def results(loss, rows):
        options = {"sample_weight": rows(WEIGHT)} if weighted else {}
        arrays = rows(y), rows(TABLE)
        return (
            loss(*arrays, **options),
            *loss.value_and_grad(*arrays, **options),
            loss.hessp(*arrays, rows(V), **options),
            loss.inverse_link(rows(TABLE)),
        )

    with dask.config.set(scheduler=refuse_to_compute):
        got = results(wrap(loss), filtered)
    assert_computes_to(got, results(loss, lambda array: array[KEEP]))


def test_unknown_lengths_beside_other_chunks():
    loss, pred = fastloss.Huber(), filtered(WEIGHT)
    for y in (Y[KEEP], da.from_array(Y[KEEP], 2), filtered(Y, 8)):
        got = wrap(loss).value_and_grad(y, pred)
        assert_computes_to(got, loss.value_and_grad(Y[KEEP], WEIGHT[KEEP]))
    assert np.isnan(pred.shape[0])
    assert_computes_to(wrap(loss).value_and_grad(pred, 2.0), loss.value_and_grad(WEIGHT[KEEP], 2.0))


def test_unknown_lengths_that_do_not_pair():
    mse, rows = wrap(fastloss.MSE()), da.arange(6.0, chunks=3)
    with pytest.raises(ValueError, match="different numbers of rows"):
        mse(rows[rows >= 0], 1.0, sample_weight=rows[rows % 3 == 0]).compute()
    with pytest.raises(ValueError, match=r"y_true has shape \(nan,\)"):
        mse(filtered(Y), filtered(TABLE))
    with pytest.raises(ValueError, match="mean of no samples"):
        mse.value_and_grad(0.0, rows[rows < 0])[1].compute()


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean", "int64[pyarrow]", "category"])
@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.values], ids=["series", "values"])
def test_nullable_columns(dtype, form):
    y = pd.Series(LABELS).astype(dtype).where(KEEP)
    frame = dd.from_pandas(pd.DataFrame({"y": y, "pred": Y, "keep": KEEP}), 3)
    y, pred, keep = (form(frame[name]) for name in frame.columns)
    expected = fastloss.mae(LABELS, Y, sample_weight=KEEP, return_grad=True)
    assert_computes_to(wrap(fastloss.MAE()).value_and_grad(y, pred, sample_weight=keep), expected)
    assert np.isnan(wrap(fastloss.MAE())(y, pred).compute())
    mean = accumulate(LossMean(fastloss.MAE()), y, pred, sample_weight=keep).mean()
    assert mean.compute() == pytest.approx(expected[0])


def test_frames_in_accumulators_and_linear_models():
    table = pd.DataFrame(
        {"a": pd.array(LABELS), "b": Y, "c": KEEP, "name": np.where(KEEP, "x", "y")}
    )
    frame = dd.from_pandas(table, 3)
    assert (
        accumulate(ConfusionCounts(), frame["name"], frame["name"]).accuracy_score().compute() == 1
    )
    moments = accumulate(RegressionMoments(), frame[["a", "c"]], TABLE).compute()
    assert moments.mean_squared_error() == pytest.approx(fastloss.mse(table[["a", "c"]], TABLE))
    ours = LinearObjective(fastloss.MSE(), filtered(TABLE), filtered(Y))
    assert ours.value(ours.x0) == pytest.approx(np.mean(Y[KEEP] ** 2))


def test_the_columns_of_one_frame_come_from_one_computation():
    def shuffled(seed):
        made.append(seed)
        order = np.random.default_rng(len(made)).permutation(Y)
        return pd.DataFrame({"y": order, "pred": order})

    made = []
    frame = dd.from_map(shuffled, [0, 1], meta={"y": float, "pred": float})
    frame = frame[frame["y"] > 0.2]
    got = dask.compute(*wrap(fastloss.MSE()).value_and_grad(frame["y"], frame["pred"]))
    assert (got[0], sorted(made)) == (0, [0, 1])
    made.clear()
    wrap(fastloss.MSE()).best_constant(frame["y"], sample_weight=frame["pred"]).compute()
    assert sorted(made) == [0, 1]


def test_names_in_another_order():
    frame = dd.from_pandas(pd.DataFrame(TABLE, columns=["a", "b"]), 3)
    grid = xr.DataArray(da.ones((4, 4), chunks=2), dims=["x", "y"])
    for y, pred in ((frame, frame[["b", "a"]]), (grid, grid.T)):
        assert wrap(fastloss.MSE())(y, y).compute() == 0
        with pytest.raises(ValueError, match="pair by position"):
            wrap(fastloss.MSE())(y, pred)
        with pytest.raises(ValueError, match="pair by position"):
            accumulate(RegressionMoments(), y, pred)


def test_columns_together_or_apart():
    loss, y, pred = fastloss.GaussianNLL(), np.ma.array(Y, mask=~KEEP), da.from_array(TABLE, (4, 1))
    for method in ("value_and_grad", "grad_and_hess"):
        for reduction in ("mean", "none"):
            ours, whole = getattr(wrap(loss), method), getattr(loss, method)
            assert_computes_to(
                ours(y, pred, reduction=reduction), whole(y, TABLE, reduction=reduction)
            )
            assert_computes_to(
                ours(y, mean=pred[:, 0], log_var=pred[:, 1], reduction=reduction),
                whole(y, *TABLE.T, reduction=reduction),
            )
    for arrays in ([pred], [pred[:, 0], pred[:, 1]]):
        assert accumulate(LossMean(loss), y, *arrays).mean().compute() == pytest.approx(
            loss(y, TABLE)
        )


def test_a_parameter_is_never_parted_from_its_samples():
    loss, y = fastloss.SigmoidCrossEntropy(pos_weight=Y), da.from_array(WEIGHT, 4)
    assert_computes_to(wrap(loss)(y[None], y[None]), loss(WEIGHT[None], WEIGHT[None]))
    with pytest.raises(ValueError, match="varies along the rows"):
        wrap(loss)(y, y)


@pytest.mark.parametrize(
    ("loss", "y", "reduction", "upstream"),
    [
        (fastloss.Huber(), V, "mean", -3.0),
        (fastloss.RMSE(), V, None, -3.0),
        (fastloss.Huber(), V, "none", V - 0.5),
        (fastloss.GaussianNLL(), Y, "none", Y - 0.5),
        (fastloss.SoftmaxFocal(), LABELS, "none", Y - 0.5),
    ],
)
def test_upstream(loss, y, reduction, upstream):
    options = {"reduction": reduction} if reduction else {}
    pred = da.from_array(TABLE, (7, 1))
    got = wrap(loss).value_and_grad(y, pred, upstream=da.from_array(upstream, 2), **options)
    value, grad = loss.value_and_grad(y, TABLE, **options)
    assert_computes_to(got, (value, (grad.T * np.transpose(upstream)).T))
    with pytest.raises(ValueError, match="upstream must be one number"):
        wrap(loss).value_and_grad(y, pred, upstream=Y)


def test_the_best_constant_keeps_masks():
    y = np.ma.masked_less(TABLE, 0.3)
    assert wrap(fastloss.MSE()).best_constant(da.from_array(y, (4, 1))).compute() == pytest.approx(
        y.mean()
    )


def test_a_masked_direction_counts_as_zero():
    v = np.ma.masked_less(V, 0.5)
    for loss in (fastloss.Huber(), fastloss.RMSE()):
        assert_computes_to(wrap(loss).hessp(V, TABLE, da.from_array(v, 4)), loss.hessp(V, TABLE, v))


def test_an_override_is_refused():
    class Mine(fastloss.MSE):
        def __call__(self, *arrays, **options):
            return 0

    with pytest.raises(TypeError, match=r"fastloss\.define"):
        wrap(Mine())


def test_a_parameter_by_channel():
    loss = fastloss.SigmoidCrossEntropy(pos_weight=np.reshape([1.0, 3.0], (2, 1)))
    y, pred = np.random.default_rng(0).random((2, 4, 2, 4))
    got = wrap(loss).value_and_grad(y, da.from_array(pred, (2, 1, 2)))
    assert got[1].chunks == ((2, 2), (2,), (2, 2))
    assert_computes_to(got, loss.value_and_grad(y, pred))


@define(n_truths=2)
def Band(low, high, pred, *, over=2.0):
    return np.maximum(low - pred, 0) ** 2 + over * np.maximum(pred - high, 0) ** 2


@define(n_truths=3, link=("identity", "log"))
def Scaled(y, shift, size, mean, log_scale):
    return (y + shift - mean) ** 2 * np.exp(-log_scale) + size * log_scale


@pytest.mark.parametrize(
    ("loss", "truth", "pred"),
    [
        (Band(), (15, 2), (15,)),
        (Band(over=[1, 2, 3]), (15, 3, 2), (15, 3)),
        (Scaled(), (15, 3), (15, 2)),
    ],
    ids=str,
)
def test_several_truth_columns(loss, truth, pred):
    rng = np.random.default_rng(0)
    y, pred, weight = rng.random(truth), rng.random(pred), da.from_array(WEIGHT, 5)
    arrays = da.from_array(y, 2), da.from_array(pred, (4, 1)[: pred.ndim])
    bound = loss.bind(y, sample_weight=WEIGHT)
    for reduction in ("mean", "none"):
        got = wrap(loss).value_and_grad(*arrays, sample_weight=weight, reduction=reduction)
        assert_computes_to(got, bound.value_and_grad(pred, reduction=reduction))
    got = wrap(loss).hessp(*arrays, pred, sample_weight=weight)
    assert_computes_to(got, bound.hessp(pred, pred))
    assert_computes_to(wrap(loss).inverse_link(arrays[1]), loss.inverse_link(pred))
