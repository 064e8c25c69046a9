"""Arrays from pandas, polars, ml_dtypes and PyTorch."""

import numpy as np
import pytest
from awkward import placements
from problems import ALL_PLAIN, assert_identical, assert_near, both_dtypes, over

import fastloss


def pandas_shuffled_index(array):
    if array.ndim > 2:
        return pytest.importorskip("xarray").DataArray(array)
    pd = pytest.importorskip("pandas")
    index = np.random.default_rng(array.size).permutation(len(array))
    return (pd.Series if array.ndim == 1 else pd.DataFrame)(array, index=index)


def pandas_nullable(array):
    nullable = array.dtype.name.capitalize()
    return array if array.ndim > 2 else pandas_shuffled_index(array).astype(nullable)


def polars(array):
    pl = pytest.importorskip("polars")
    if array.ndim > 2:
        return pl.Series(array)
    return pl.Series(array) if array.ndim == 1 else pl.DataFrame(array, orient="row")


def tensor(array):
    return pytest.importorskip("torch").from_numpy(array)


@over(ALL_PLAIN)
@both_dtypes
@pytest.mark.parametrize("form", [pandas_shuffled_index, pandas_nullable, polars, tensor])
def test_paired_by_position(variant, dtype, form):
    problem, weights = variant.draw(dtype=dtype), np.arange(23)
    expected = problem.run(sample_weight=weights)
    for *args, given in placements(form, [*problem.args, weights]):
        assert_near(problem.with_args(*args).run(sample_weight=given), expected, dtype)


@pytest.fixture(params=["Float64", "Float32", "Int64", "boolean", "object", "category", "polars"])
def with_null(request):
    """The series 1, null, 0."""
    if request.param == "polars":
        return pytest.importorskip("polars").Series([True, None, False])
    pd = pytest.importorskip("pandas")
    return pd.Series([1, pd.NA, 0], dtype=request.param)


def test_null_counts_as_nan(with_null):
    pred = np.array([0.5, 0.5, 2.0])
    assert_identical(fastloss.mae(with_null, pred, reduction="none"), np.array([0.5, np.nan, 2]))
    assert np.isnan(fastloss.mae(pred, with_null))
    assert fastloss.mae(with_null, pred, sample_weight=[1, 0, 1]) == 1.25
    with pytest.raises(ValueError, match="y_true"):
        fastloss.sigmoid_cross_entropy(with_null, pred)
    with pytest.raises(ValueError, match="y_true"):
        fastloss.softmax_cross_entropy(with_null, np.zeros((3, 2)))
    with pytest.raises(ValueError, match="sample_weight"):
        fastloss.mae(pred, pred, sample_weight=with_null)


@over(ALL_PLAIN)
def test_bfloat16(variant):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    n = 201 if variant.loss.compares else 4201  # bfloat16 has few whole numbers for times.
    narrow = variant.draw(n).map(lambda array: array.astype(bfloat16))
    weights = (np.arange(n) % 3).astype(bfloat16)
    got = narrow.run(sample_weight=weights)
    assert got[1].dtype == "float32"
    expected = narrow.map(np.float32).run(sample_weight=np.float32(weights))
    assert_near(got, expected, "float32")


def test_tensor_that_numpy_refuses_points_to_the_adapter():
    torch = pytest.importorskip("torch")
    for pred in (torch.ones(3, requires_grad=True), torch.ones(3, dtype=torch.bfloat16)):
        with pytest.raises(TypeError, match=r"fastloss\.torch"):
            fastloss.mse(np.ones(3), pred)


def test_a_tensor_is_told_what_it_lacks():
    torch = pytest.importorskip("torch")
    pred = torch.ones(3, dtype=torch.bfloat16, device="meta", requires_grad=True)
    with pytest.raises(TypeError, match=r"pass y_pred\.detach\(\)\.cpu\(\)\.float\(\)"):
        fastloss.mse(0, pred)
    with pytest.raises(TypeError, match=r"torch\.stack"):
        fastloss.mse(0, [torch.ones((), requires_grad=True)] * 2)
    with pytest.raises(TypeError, match="y_pred is a tensor"):
        fastloss.mse(0, torch.ones(3).to_sparse())


def test_a_tensor_stays_resizable():
    torch = pytest.importorskip("torch")
    y = torch.ones(4)
    bound = fastloss.MSE().bind(y)
    assert len(y.resize_(800)) == 800
    assert bound(np.zeros(4)) == 1
    assert fastloss.mse(2, torch.tensor([2j]).conj().imag) == 16  # A view that negates lazily.
