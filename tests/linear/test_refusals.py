"""What LinearObjective refuses, and how it says so."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from unfused import draw

import fastloss
from fastloss import MSE, LinearObjective, SoftmaxCrossEntropy

X, Y = np.arange(12.0).reshape(4, 3), np.array([0, 1, 2, 1])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"loss": fastloss.RMSE()}, TypeError, "a mean over samples"),
        ({"loss": fastloss.GaussianNLL(), "y": X}, ValueError, "fit each of its columns"),
        ({"groups": Y}, TypeError, "SoftmaxCrossEntropy takes no groups"),
        ({"offset": Y}, ValueError, r"offset must have shape \(4, 3\)"),
        ({"loss": MSE(), "offset": [1, 2]}, ValueError, r"offset must have shape \(4,\)"),
        ({"loss": MSE(), "offset": [0, 0, -np.inf, 0]}, ValueError, "row 2 of it is -inf"),
        ({"l2": [1, 2]}, ValueError, "l2 has 2 entries, but X has 3 features"),
        ({"l2": [1, -2, 0]}, ValueError, r"l2\[1\] is -2"),
        ({"y": [20240101, 20240102] * 2}, ValueError, "give n_classes"),
        ({"loss": fastloss.mse}, TypeError, "instance of fastloss.Loss"),
        ({"loss": MSE}, TypeError, "instance of fastloss.Loss"),
        ({"loss": SoftmaxCrossEntropy(axis=0)}, ValueError, "axis must be -1 or 1"),
        ({"loss": fastloss.SigmoidCrossEntropy()}, ValueError, r"\[2\] is 2"),
        ({"loss": fastloss.SigmoidCrossEntropy(pos_weight=Y), "y": Y > 0}, ValueError, "by row"),
        ({"loss": MSE(), "n_classes": 3}, ValueError, "n_classes is for losses with a class"),
        ({"X": X[0]}, ValueError, r"X must have a row .* shape \(3,\)"),
        ({"X": X[:, :0]}, ValueError, "at least one column"),
        ({"X": X[:0], "y": Y[:0]}, ValueError, "mean of no samples"),
        ({"X": X + 1j}, TypeError, "X must hold real numbers"),
        ({"X": sparse.csr_array(X + 1j)}, TypeError, "X must hold real numbers"),
        # pandas 3 has a type for strings, and then the column is named.
        ({"X": pd.DataFrame({"a": list("abcd")})}, TypeError, r"X\[(0, |'a'\]\[)0\] is 'a'"),
        ({"X": pd.DataFrame({"a": [1, None, 3, 4]}, dtype="Int64")}, ValueError, r"X\[1, 0\]"),
        ({"y": Y[:3]}, ValueError, r"X has 4 rows.*shape \(3,\)"),
        ({"y": [0, 1, -1, 1]}, ValueError, r"^y must .* y\[2\] is -1"),
        ({"y": [0, 1.5, 2, 1]}, ValueError, r"\[1\] is 1.5"),
        ({"y": [0, np.nan, 2, 1]}, ValueError, r"\[1\] is nan"),
        ({"y": list("abab")}, TypeError, "y must hold real numbers"),
        ({"n_classes": 2}, ValueError, r"from 0 to 1, but .*\[2\] is 2"),
        ({"n_classes": 0}, ValueError, "n_classes must be at least 1"),
        ({"n_classes": 3.5}, TypeError, "n_classes must be an integer"),
        ({"y": np.eye(4), "n_classes": 5}, ValueError, r"^y has shape \(4, 4\), but the table"),
        ({"sample_weight": [1, 1, -1, 1]}, ValueError, r"sample_weight\[2\] is -1"),
        ({"sample_weight": [1, 1]}, ValueError, r"sample_weight has shape \(2,\)"),
        ({"l2": -1}, ValueError, "l2 must be finite and not negative"),
        ({"fit_intercept": "no"}, TypeError, "fit_intercept must be True or False"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        LinearObjective(**{"loss": SoftmaxCrossEntropy(), "X": X, "y": Y, **arguments})


@pytest.mark.parametrize(
    "shape", [(), (1,), (1, 1), (4,), (4, 1), (1, 2), (4, 2), (1, 1, 1)], ids=str
)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("loss", "y", "outputs"),
    [
        (MSE(), Y, ()),
        (MSE(), X[:, :1], (1,)),
        (MSE(), X[:, :2], (2,)),
        (SoftmaxCrossEntropy(), Y, (3,)),
    ],
    ids=["vector", "column", "table", "classes"],
)
def test_weights_have_the_shapes_that_the_loss_takes(loss, y, outputs, masked, shape):
    weight = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    weight = np.ma.masked_equal(weight, 1) if masked else weight
    try:
        expected = loss(y, np.zeros((4, *outputs)), sample_weight=weight)
    except ValueError as error:
        with pytest.raises(ValueError, match=re.escape(str(error))):
            LinearObjective(loss, X, y, sample_weight=weight)
    else:
        objective = LinearObjective(loss, X, y, sample_weight=weight)
        assert objective.value(objective.x0) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f(np.zeros(3)), ValueError, r"w must have the shape of x0, \(4,\)"),
        (lambda f: f(np.zeros((4, 1))), ValueError, "w must have the shape"),
        (lambda f: f(np.ma.masked_equal(np.arange(4), 1)), ValueError, "w has masked entries"),
        (lambda f: f.hessp(f.x0, np.zeros(5)), ValueError, "v must have the shape"),
        (lambda f: f.hessp(f.x0, None), TypeError, "v must hold real numbers"),
        (lambda f: f(f.x0, rows=[0, 4]), ValueError, r"rows\[1\] is 4, but X has 4 rows"),
        (lambda f: f(f.x0, rows=[-5]), ValueError, r"rows\[0\] is -5"),
        (lambda f: f(f.x0, rows=np.uint64([2**64 - 1])), ValueError, r"rows\[0\] is 1844"),
        (lambda f: f(f.x0, rows=[0.0]), TypeError, "integers or booleans"),
        (lambda f: f(f.x0, rows=[True]), ValueError, "mask of length 1"),
        (lambda f: f(f.x0, rows=[[0]]), ValueError, "one-dimensional"),
        (lambda f: f(f.x0, rows=[]), ValueError, "mean of no samples"),
        (lambda f: f.predict(f.x0, X.T), ValueError, "X has 4 features, but the model 3"),
        (lambda f: f.pack(np.zeros(4)), ValueError, r"coef must have shape \(3,\)"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(LinearObjective(MSE(), X, Y))


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("outputs", [1, 70])
def test_matrix_that_is_not_finite(isa, form, dtype, bad, outputs):
    loss, X, y = draw(700, 19, outputs, dtype)
    clean = LinearObjective(loss, X.copy(), y)
    X[699, 18] = bad
    with pytest.raises(ValueError, match=rf"X\[699, 18\] is {bad}"):
        LinearObjective(loss, form(X), y)
    with pytest.raises(ValueError, match=rf"X\[699, 18\] is {bad}"):
        clean.predict(clean.x0, form(X))


@pytest.mark.parametrize("outputs", [3, 70])
def test_data_spoilt_after_construction(outputs):
    loss, X, y = draw(900, 5, outputs)
    objective = LinearObjective(loss, X, y)
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 1\] is nan"):
        objective(objective.x0)


def test_scores_that_are_not_probabilities():
    objective = LinearObjective(fastloss.BinaryCrossEntropy(), X, Y > 0)
    with pytest.raises(ValueError, match=r"model's scores.*sigmoid_.*scores\[3\] is 9"):
        objective([1, 0, 0, 0], rows=[0, 3])


DAMAGE = {
    "index too large": ("indices", 4, 3, r"indices\[4\] is 3"),
    "negative index": ("indices", 4, -1, r"indices\[4\] is -1"),
    "pointers fall": ("indptr", 1, 9, "indptr falls from 9"),
    "negative pointer": ("indptr", 0, -1, r"indptr\[0\] is -1"),
    "pointers overrun": ("indptr", -1, 10**6, "indptr ends at 1000000"),
}


@pytest.mark.parametrize(("name", "at", "value", "message"), DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("loss", [MSE(), SoftmaxCrossEntropy()], ids=repr)
def test_malformed_csr_before_and_after_construction(isa, loss, name, at, value, message):
    matrix = sparse.csr_array(X + 1)
    objective = LinearObjective(loss, matrix, Y)
    getattr(matrix, name)[at] = value
    with pytest.raises(ValueError, match=f"malformed sparse matrix: {message}"):
        LinearObjective(loss, matrix, Y)
    with pytest.raises(ValueError, match=f"malformed sparse matrix: {message}"):
        objective.predict(objective.x0, matrix)
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        objective(objective.x0)


@pytest.mark.parametrize(
    ("form", "name", "change"),
    [
        ("csr", "data", lambda a: a[:-1]),
        ("csr", "indptr", lambda a: a[:-1]),
        ("csr", "indices", lambda a: a.astype(float)),
        ("csc", "indices", lambda a: a + 10**6),
        ("bsr", "indices", lambda a: a + 10**6),
        ("coo", "row", lambda a: a + 10**6),
        ("coo", "data", lambda a: a[:-1]),
    ],
)
def test_malformed_matrix_is_refused_before_scipy_converts_it(form, name, change):
    matrix = sparse.csr_array(X + 1).asformat(form)
    setattr(matrix, name, change(getattr(matrix, name)))
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        LinearObjective(MSE(), matrix, Y)
