"""Data as people hold it, errors that name their cause, and warnings."""

import pickle
import subprocess
import sys
import warnings

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn.exceptions
import sklearn.metrics
from differential import assert_agrees

from fastloss import metrics

WORDS = np.array(["", "a", "ab", "abcdefgh", "abcdefgh and a good deal more", "é"])
CATEGORIES = ["unused", *WORDS[::-1].tolist()]
rng = np.random.default_rng(0)
Y, PRED = rng.integers(0, 6, (2, 70_000))
EXPECTED = np.bincount(Y * 6 + PRED).reshape(6, 6)

STRING_HOLDERS = {
    "array": lambda words: words,
    "list": lambda words: words.tolist(),
    "objects": lambda words: words.astype(object),
    "StringDType": lambda words: words.astype(np.dtypes.StringDType()),
    "pandas": lambda words: pd.Series(words, index=np.arange(len(words))[::-1]),
    "pandas categorical": lambda words: pd.Series(pd.Categorical(words, CATEGORIES)),
    "pandas frame": lambda words: pd.DataFrame({"y": words}),
    "polars": lambda words: pl.Series(words),
    "polars categorical": lambda words: pl.Series(words).cast(pl.Categorical),
    "polars enum": lambda words: pl.Series(words).cast(pl.Enum(CATEGORIES)),
}
NUMBER_HOLDERS = {
    "negative int8": lambda y: (y * 50 - 128).astype(np.int8),
    "uint16": lambda y: (y * 13_107).astype(np.uint16),
    "uint32 across 2**31": lambda y: (y + 2**31 - 3).astype(np.uint32),
    "uint64 across 2**63": lambda y: y.astype(np.uint64) + np.uint64(2**63 - 3),
    "int64 extremes": lambda y: np.array([-(2**63), -1, 0, 1, 65_536, 2**63 - 1])[y],
    "Python integers": lambda y: y.astype(object) * 10**30,
    "huge floats": lambda y: y * 1e300,
    "float16": lambda y: y.astype(np.float16),
    "bfloat16": lambda y: y.astype(ml_dtypes.bfloat16),
    "long double": lambda y: y.astype(np.longdouble),
    "unaligned": lambda y: np.frombuffer(b"x" + y.tobytes(), y.dtype, offset=1),
    "column": lambda y: y[:, None],
    "nullable": lambda y: pd.Series(y, dtype="Int64"),
    "categorical": lambda y: pd.Categorical(y, range(9, -1, -1)),
    "polars": pl.Series,
    "nothing masked": np.ma.array,
}


@pytest.mark.parametrize("holder", STRING_HOLDERS)
def test_strings(holder):
    y = STRING_HOLDERS[holder](WORDS[Y])
    np.testing.assert_array_equal(metrics.confusion_matrix(y, WORDS[PRED]), EXPECTED)
    pred, weights = STRING_HOLDERS[holder](WORDS[PRED]), Y + 1
    assert metrics.accuracy_score(y, pred, normalize=False) == EXPECTED.trace()
    assert metrics.zero_one_loss(y, pred, sample_weight=weights) == np.average(
        Y != PRED, weights=weights
    )
    assert metrics.recall_score(y, y, labels=["é"], average=None).tolist() == [1]


@pytest.mark.parametrize("holder", NUMBER_HOLDERS)
def test_numbers(holder):
    y, pred = map(NUMBER_HOLDERS[holder], (Y, PRED))
    np.testing.assert_array_equal(metrics.confusion_matrix(y, pred), EXPECTED)
    assert metrics.accuracy_score(y, pred, normalize=False) == EXPECTED.trace()


@pytest.mark.parametrize("width", range(1, 8))
def test_strings_that_differ_in_one_place(width):
    words = np.array(["x" * i + "y" + "x" * (width - i - 1) for i in range(width)] + ["x" * width])
    y, pred = words.repeat(len(words)), np.tile(words, len(words))
    assert metrics.accuracy_score(y, pred, normalize=False) == len(words)
    assert (metrics.confusion_matrix(y, pred) == 1).all()
    assert metrics.accuracy_score(pl.Series(y), pred, normalize=False) == len(words)


def test_labels_compare_exactly_across_dtypes():
    assert metrics.accuracy_score([True, False, False], [1.0, -0.0, 0.0]) == 1
    assert metrics.accuracy_score(np.array([2**53 + 1]), np.array([2.0**53])) == 0
    assert metrics.accuracy_score(np.uint64([2**64 - 1]), np.int64([-1])) == 0


def test_sparse_matrices_with_stored_zeros_and_repeats_are_left_as_they_are():
    y = scipy.sparse.csr_array(([1, 0, 2, -1], [1, 0, 1, 1], [0, 2, 4]), shape=(2, 2))
    for pred in ([[0, 1], [0, 1]], scipy.sparse.lil_array([[0, 1], [0, 1]])):
        assert metrics.accuracy_score(y, pred) == 1
    assert y.data.tolist() == [1, 0, 2, -1]


@pytest.mark.parametrize("labels", [[0, 1, 1], [1, 0, 1]])
def test_a_label_that_is_listed_twice(labels):
    y, pred = [0, 1, 1, 0, 1], [0, 1, 0, 0, 1]
    np.testing.assert_array_equal(
        metrics.confusion_matrix(y, pred, labels=labels),
        sklearn.metrics.confusion_matrix(y, pred, labels=labels),
    )


def test_indicators_of_minus_one_and_one():
    y, pred = np.array([[1, -1], [-1, 1]]), np.array([[1, 1], [-1, 1]])
    assert metrics.f1_score(y, pred, average="micro") == 0.8


@pytest.mark.parametrize(
    "hold",
    [
        np.float16,
        np.uint8,
        np.longdouble,
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        lambda a: a.astype(object),
        lambda a: a.astype(ml_dtypes.bfloat16),
        lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    ],
)
def test_matrices_of_numbers(hold):
    y, pred = np.random.default_rng(0).integers(0, 99, (2, 50, 3)).astype(float)
    for metric in (metrics.r2_score, metrics.median_absolute_error, metrics.d2_pinball_score):
        assert metric(hold(y), hold(pred)) == metric(y, pred)
    for metric in (metrics.hinge_loss, metrics.average_precision_score):
        assert metric(y[:, 0] % 3, hold(pred)) == metric(y[:, 0] % 3, pred)


def test_read_only_inputs_stay_as_they_are():
    y, pred = np.array([3.0, 1, 2, 0]), np.array([0.0, 9, 1, 5])
    y.flags.writeable = pred.flags.writeable = False
    assert metrics.median_absolute_error(y, pred, sample_weight=pred) == 8
    assert metrics.d2_absolute_error_score(y, pred) == -3.25
    assert metrics.roc_auc_score(y > 1, pred, sample_weight=y + 1) == 0
    assert (y.tolist(), pred.tolist()) == ([3, 1, 2, 0], [0, 9, 1, 5])


def test_the_y_pred_alias():
    for metric in (metrics.log_loss, metrics.d2_log_loss_score):
        assert metric([0, 1], y_pred=[0.2, 0.7]) == metric([0, 1], [0.2, 0.7])
        with pytest.raises(ValueError, match="only one"):
            metric([0, 1], [0.2, 0.7], y_pred=[0.2, 0.7])


def broken_sparse():
    matrix = scipy.sparse.csr_array(np.eye(2))
    matrix.indices[1] = 7
    return matrix


WITH_NULL = np.array(["a", None], np.dtypes.StringDType(na_object=None))
TWO = [0, 1]


@pytest.mark.parametrize(
    ("name", "y", "pred", "options", "message"),
    [
        ("f1_score", TWO, [0, 0.5], {}, r"y_pred\[1\] is 0.5"),
        ("f1_score", ["a", None], TWO, {}, r"y_true\[1\] is None"),
        ("f1_score", WITH_NULL, TWO, {}, r"y_true\[1\] is None"),
        ("f1_score", pd.Categorical(["a", None]), TWO, {}, r"y_true\[1\] is nan"),
        ("f1_score", pd.Series(["a", None], dtype="string"), TWO, {}, r"y_true\[1\] is <NA>"),
        ("f1_score", pl.Series(["a", None], dtype=pl.Categorical), TWO, {}, r"\[1\] is None"),
        ("f1_score", ["a", 1], TWO, {}, "mixes strings and numbers"),
        ("f1_score", ["a", "b"], TWO, {}, "mix strings and numbers"),
        ("f1_score", TWO, TWO, {"labels": ["1"], "average": None}, "mix strings and numbers"),
        ("f1_score", TWO, [1j, 0], {}, "complex"),
        ("f1_score", TWO, np.ma.array(TWO, mask=TWO), {}, "masked"),
        ("f1_score", TWO, [0], {}, "2 samples, but y_pred has 1"),
        ("f1_score", [], [], {}, "empty"),
        ("f1_score", TWO, np.eye(2), {}, "indicator matrix"),
        ("f1_score", TWO, TWO, {"average": "mean"}, "average must be one of"),
        ("f1_score", TWO, TWO, {"sample_weight": [0, 0]}, "0 everywhere"),
        ("f1_score", TWO, TWO, {"sample_weight": [1]}, r"shape \(2,\)"),
        ("f1_score", TWO, TWO, {"sample_weight": [1e308] * 2}, "overflows"),
        ("hamming_loss", [[1, 2]], [[1, 1]], {}, r"y_true\[0, 1\] is 2"),
        ("hamming_loss", broken_sparse(), broken_sparse(), {}, "outside its shape"),
        ("r2_score", ["1", "2"], TWO, {}, "real numbers"),
        ("r2_score", np.eye(2), TWO, {}, "2 outputs"),
        ("r2_score", TWO, TWO, {"sample_weight": [0, 0]}, "0 everywhere"),
        ("r2_score", 1.0, 1.0, {}, "an array or a sequence"),
        ("median_absolute_error", TWO, TWO, {"sample_weight": [2, -1]}, r"weight\[1\] is -1"),
        ("mean_squared_log_error", TWO, [0, -1], {}, r"y_pred\[1\] is -1"),
        ("mean_gamma_deviance", TWO, [1, 1], {}, r"y_true\[0\] is 0"),
        ("mean_tweedie_deviance", TWO, TWO, {"power": 0.5}, "power"),
        ("log_loss", TWO, [0.5, 1.5], {}, r"y_proba\[1\] is 1.5"),
        ("log_loss", TWO, [[0.5, 0.5], [-0.5, 1]], {}, r"y_proba\[1, 0\] is -0.5"),
        ("log_loss", [1, 1], [0.5, 0.5], {}, "labels="),
        ("log_loss", TWO, [0.5, 0.5], {"labels": [1, 2]}, r"holds \[0\]"),
        ("roc_auc_score", TWO, np.eye(2), {}, "one value for each sample"),
        ("roc_auc_score", TWO, TWO, {"sample_weight": [-1, 2]}, "negative sample_weight"),
        ("roc_curve", [1, 2], TWO, {}, "pos_label"),
    ],
)
def test_errors(name, y, pred, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, name)(y, pred, **options)


@pytest.mark.parametrize(
    "category", [metrics.UndefinedMetricWarning, sklearn.exceptions.UndefinedMetricWarning]
)
def test_either_library_s_filter_catches_the_warning(category):
    with pytest.warns(category) as caught:
        metrics.precision_score([0, 1], [0, 0])
    assert caught[0].filename == __file__
    assert isinstance(pickle.loads(pickle.dumps(caught[0].message)), category)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        assert metrics.precision_score([0, 1], [0, 0]) == 0


def test_metrics_need_only_numpy_and_load_only_on_request():
    script = """
import sys, warnings
sys.modules.update(sklearn=None, scipy=None, pandas=None, polars=None)
import fastloss
assert "fastloss.metrics" not in sys.modules
from fastloss import metrics, streaming
with warnings.catch_warnings(record=True) as caught:
    assert metrics.precision_score(["a", "b"], ["a", "a"], average="macro") == 0.25
assert caught[0].category is metrics.UndefinedMetricWarning
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "dtypes", [("l", "q"), ("q", "l"), ("i", "l"), (">U3", ">U3"), (">i4", ">i4")]
)
def test_matches_in_dtypes_that_are_equal_but_not_plain(dtypes):
    y_true, y_pred = (
        np.array([0, 1, 2, 2]).astype(dtypes[0]),
        np.array([1, 1, 2, 2]).astype(dtypes[1]),
    )
    assert metrics.accuracy_score(y_true, y_pred) == 0.75


@pytest.mark.parametrize("labels", [None, list(range(300, 0, -2))])
def test_a_confusion_matrix_of_mostly_zeros(labels):
    y, pred = np.random.default_rng(0).integers(400, size=(2, 500))
    assert assert_agrees("confusion_matrix", y, pred, labels=labels)


def test_kappa_names_its_own_arguments():
    with pytest.raises(ValueError, match="y1 has 2 samples, but y2 has 1"):
        metrics.cohen_kappa_score([0, 1], [0])
