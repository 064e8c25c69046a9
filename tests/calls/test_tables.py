"""Series, frames and labelled arrays: their names mean something, and nothing is boxed."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastloss
from fastloss._core import inputs

ROWS = 20_000
BITS = np.arange(ROWS) % 2
PANDAS_TYPES = ["bool", "boolean", "Int64", "UInt8", "Float32", "category", "bool[pyarrow]"]
PANDAS_TYPES += ["int64[pyarrow]", "double[pyarrow]", "Sparse[int]"]


def converted_without_boxing(data):
    inputs.as_array(data, "X")  # The first call may import.
    tracemalloc.start()
    array = inputs.as_array(data, "X")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * array.size + 32 * ROWS  # The result, and copies of one column on its way.
    return array


@pytest.mark.parametrize("dtype", PANDAS_TYPES)
@pytest.mark.parametrize("null", [False, True])
@pytest.mark.parametrize("other", ["float64", "int32", "same"])
def test_pandas_columns_of_any_type(dtype, null, other):
    column, expected = pd.Series(BITS).astype(dtype), BITS.astype(float)
    if null and dtype not in ("bool", "Sparse[int]"):
        column[3], expected[3] = None, np.nan
    others = pd.DataFrame(np.ones((ROWS, 7), int)).astype(dtype if other == "same" else other)
    array = converted_without_boxing(others.assign(own=column))
    assert_array_equal(array, np.c_[np.ones((ROWS, 7)), expected])
    assert_array_equal(inputs.as_array(others.assign(own=column)[:5], "X"), array[:5], strict=True)
    assert_array_equal(inputs.as_array(column, "y"), expected)
    assert_array_equal(inputs.as_array(column.array, "y"), expected)


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.Int128, pl.Float32, pl.Decimal(9, 2)])
def test_polars_columns_of_any_type(dtype):
    column = pl.Series([1, None, 0] * (ROWS // 3)).cast(dtype)
    expected = np.tile([1, np.nan, 0], ROWS // 3)
    assert_array_equal(converted_without_boxing(column), expected)
    frame = pl.DataFrame({"a": column, "b": column, "c": column.is_null()})
    assert_array_equal(
        converted_without_boxing(frame), np.c_[expected, expected, expected != expected]
    )


def test_integer_columns_stay_integers():
    frame = pd.DataFrame({"a": pd.array([2**60 + 1]), "b": [True]})
    assert inputs.as_array(frame, "y").tolist() == [[2**60 + 1, 1]]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_column_that_is_not_numbers_is_named(library):
    for column in (["1", "2"], np.array(["2020-01-01"] * 2, "datetime64[ms]")):
        with pytest.raises(TypeError, match=r"y_pred\['when'\] must hold real numbers"):
            fastloss.mse(0, library.DataFrame({"a": [1.0, 2.0], "when": column}))
    assert fastloss.mse(0, library.DataFrame({"a": [1.0], "b": [Decimal(3)]})) == 5


def test_sparse_columns_stay_sparse():
    frame = pd.get_dummies(
        pd.DataFrame({"x": np.arange(40.0), "k": np.arange(40) % 8}), columns=["k"], sparse=True
    )
    frame["filled"] = pd.arrays.SparseArray(np.arange(40) % 2, fill_value=1)
    matrix = inputs.as_sparse(frame)
    assert matrix.nnz == 120
    assert_array_equal(matrix.toarray(), frame.to_numpy(float))
    assert inputs.as_sparse(frame[["x"]]) is inputs.as_sparse(np.ones((2, 2))) is None


@pytest.mark.parametrize(
    "loss", [fastloss.SoftmaxCrossEntropy, fastloss.SoftmaxFocal, fastloss.CategoricalCrossEntropy]
)
def test_class_weight_is_read_by_class(loss):
    counts = pd.Series([1, 1, 1, 0, 2, 2]).value_counts()
    for weight in (counts, dict(counts), counts.rename(float), counts.to_xarray()):
        assert loss(class_weight=weight) == loss(class_weight=[1, 3, 2])
    assert loss(class_weight={True: 2, False: 5}) == loss(class_weight=[5, 2])
    for weight in ({1: 2.0, 2: 1.0}, pd.Series({"cat": 1.0, "dog": 2.0}), {1: 5.0}):
        with pytest.raises(ValueError, match="class_weight is read by class"):
            loss(class_weight=weight)


@pytest.mark.parametrize("function", [fastloss.special.expit, fastloss.special.log_expit])
def test_elementwise_functions_keep_labels(function):
    series = pd.Series([0.0, 1.0], index=[7, 3], name="z", dtype="float32")
    expected = pd.Series(function(series.to_numpy()), series.index, name="z")
    pd.testing.assert_series_equal(function(series), expected)
    pd.testing.assert_frame_equal(function(series.to_frame()), expected.to_frame())
    xr.testing.assert_identical(function(series.to_xarray()), expected.to_xarray())
    assert function(pl.Series(series)).equals(pl.Series(expected), check_names=True)
    assert fastloss.PoissonNLL().inverse_link(series).index.tolist() == [7, 3]


LARGE = 1_700_000_000_000_000_000


@pytest.mark.parametrize(
    ("y", "pred", "residuals"),
    [
        ([LARGE + 100, 5], [LARGE, 7], [-100, 2]),
        ([[LARGE], [LARGE]], [LARGE + 1, LARGE - 1], [1, -1]),
        (LARGE, [LARGE + 3], [3]),
        ([-LARGE - 3], -LARGE, [3]),
        ([-(2**63)], [2**63 - 1], [2.0**64]),
        (np.uint64([2**63 + 1]), np.int64([2**63 - 1]), [-2]),
        (np.int8([-1]), np.uint64([2**53 + 1]), [2**53 + 2]),
        (np.ma.array([LARGE, LARGE], mask=[0, 1]), [LARGE + 1, 0], [1, 0]),
    ],
)
def test_large_integers_keep_their_difference(y, pred, residuals):
    values, grad = fastloss.MAE().value_and_grad(y, pred, reduction="none")
    assert values.tolist() == np.abs(residuals).tolist()
    assert_array_equal(grad, np.sign(residuals).reshape(np.shape(pred)))
