"""Arrays pair by position, so the same names in another order are refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import fastloss

VALUES = np.array([[0.1, 0.9], [0.3, 0.4]])
REFUSED = pytest.raises(ValueError, match="pair by position")


def labelled_xarray(values, columns):
    return xr.DataArray(values, dims=["row", "column"], coords={"column": columns})


FRAMES = {
    "pandas": lambda values, columns: pd.DataFrame(values, columns=columns),
    "polars": lambda values, columns: pl.DataFrame(values, columns, orient="row"),
    "xarray": labelled_xarray,
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize("odd", ["y_true", "y_pred", "v", "sample_weight"])
def test_columns_in_another_order(frame, odd):
    loss = fastloss.Huber()
    arrays = dict.fromkeys(["y_true", "y_pred", "v", "sample_weight"], frame(VALUES, ["a", "b"]))
    expected = loss.hessp(VALUES, VALUES, VALUES, sample_weight=VALUES)
    assert loss.hessp(**arrays | {odd: frame(VALUES, ["x", "a"])}) == pytest.approx(expected)
    arrays[odd] = frame(VALUES, ["b", "a"])
    with REFUSED:
        loss.hessp(**arrays)
    y, pred, v, weight = arrays.values()
    with REFUSED:
        loss.bind(y, sample_weight=weight).hessp(pred, v)


def test_dimensions_in_another_order():
    grid = xr.DataArray(VALUES, dims=["lat", "lon"])
    assert fastloss.mse(grid, grid, sample_weight=grid.isel(lon=0)) == 0
    assert fastloss.mse(grid, grid.rename(lat="y", lon="x")) == 0
    for y, pred, weight in [
        (grid, grid.T, None),
        (xr.DataArray(VALUES), xr.DataArray(VALUES).T, None),
        (grid, VALUES, grid.isel(lat=0)),
    ]:
        with REFUSED:
            fastloss.mse(y, pred, sample_weight=weight)


def test_dimensions_around_a_class_axis():
    logits = xr.DataArray(np.zeros((2, 2, 2)), dims=["class", "lat", "lon"])
    labels = xr.DataArray(np.eye(2), dims=["lat", "lon"])
    loss = fastloss.SoftmaxCrossEntropy(axis=0)
    assert loss(labels, logits, sample_weight=labels.isel(lon=0)) == pytest.approx(np.log(2))
    assert loss(xr.DataArray(labels.values), xr.DataArray(logits.values)) == pytest.approx(
        np.log(2)
    )
    with REFUSED:
        loss(labels.T, logits)


def test_pos_weight_by_column():
    frame = pd.DataFrame(VALUES, columns=["a", "b"])
    loss = fastloss.SigmoidCrossEntropy(pos_weight=pd.Series({"a": 2.0, "b": 5.0}))
    assert repr(loss).startswith("SigmoidCrossEntropy(pos_weight={'a': 2.0, 'b': 5.0},")
    expected = fastloss.sigmoid_cross_entropy(VALUES, VALUES, pos_weight=[2, 5])
    for twin in (loss, pickle.loads(pickle.dumps(loss))):
        assert twin(frame, VALUES) == twin(VALUES, VALUES) == expected
        for use in (lambda y, loss=twin: loss(y, VALUES), twin.bind, twin.best_constant):
            with REFUSED:
                use(frame[["b", "a"]])
    assert fastloss.sigmoid_cross_entropy(VALUES, VALUES, pos_weight={1: 5, 0: 2}) == expected


def test_the_columns_of_the_loss_in_another_order():
    with REFUSED:
        fastloss.GaussianNLL()([0, 0], pd.DataFrame(VALUES, columns=["log_var", "mean"]))
