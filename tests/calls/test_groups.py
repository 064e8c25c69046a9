"""What the losses and the metrics share: the encoding of groups, the sort and the quantile."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fastloss._core.groups import encode_groups
from fastloss._kernels.arrays.sorting import quantiles_by_segment, weighted_quantile

WORDS = np.array(["", "a", "ab", "b", "more than eight bytes", "é"])
DAYS = np.datetime64("2024-02-27") + np.arange(6)
HOLDERS = {
    "integers": lambda g: g,
    "int8 extremes": lambda g: np.int8([-128, -5, 0, 1, 100, 127])[g],
    "far apart": lambda g: g * 10**15 - 7,
    "uint64 across 2**63": lambda g: g.astype(np.uint64) + np.uint64(2**63 - 3),
    "swapped": lambda g: g.astype(">i4"),
    "floats": lambda g: np.array([-np.inf, -1.5, 0, 0.25, 3, 1e300])[g],
    "dates": lambda g: DAYS[g],
    "date objects": lambda g: DAYS.astype(datetime.date)[g],
    "zoned": lambda g: pd.Series(DAYS[g]).dt.tz_localize("UTC"),
    "strings": lambda g: WORDS[g],
    "bytes": lambda g: g.astype("S3"),
    "StringDType": lambda g: WORDS.astype("T")[g],
    "list": lambda g: WORDS[g].tolist(),
    "tuples": lambda g: [divmod(i, 2) for i in g.tolist()],
    "MultiIndex": lambda g: pd.MultiIndex.from_arrays([WORDS[g // 2], g % 2]),
    "frame": lambda g: pd.DataFrame({"g": g}),
    "nullable": lambda g: pd.Series(g, dtype="Int64"),
    "arrow strings": lambda g: pd.Series(WORDS[g], dtype="string[pyarrow]"),
    "categorical": lambda g: pd.Series(pd.Categorical(WORDS[g], ["unused", *WORDS[::-1]])),
    "polars": lambda g: pl.Series(WORDS[g]),
    "polars categorical": lambda g: pl.Series(WORDS[g]).cast(pl.Categorical),
    "polars enum": lambda g: pl.Series(WORDS[g]).cast(pl.Enum(["unused", *WORDS[::-1]])),
}


@pytest.mark.parametrize("n", [40, 6000])
@pytest.mark.parametrize("holder", HOLDERS)
def test_labels_of_any_kind(holder, n):
    codes = np.random.default_rng(0).permutation(n) % 6
    groups = encode_groups(HOLDERS[holder](codes), n)
    np.testing.assert_array_equal(groups.codes, codes)
    np.testing.assert_array_equal(groups.order, codes.argsort(kind="stable"))
    np.testing.assert_array_equal(groups.sizes, np.bincount(codes))
    in_order = HOLDERS[holder](np.arange(6))
    assert list(groups.keys) == list(np.ravel(in_order) if holder == "frame" else in_order)
    assert encode_groups(in_order, 6).order is None


def test_equal_labels_with_other_bytes():
    assert encode_groups(np.array([0.0, -0.0]), 2).sizes.tolist() == [2]
    assert encode_groups(np.uint8([255, 0, 1]).view(bool), 3).sizes.tolist() == [1, 2]


@pytest.mark.parametrize(
    "labels",
    [
        [1.0, np.nan],
        ["a", np.nan],
        ["a", None],
        np.array(["2024-01-01", "NaT"], "M8[D]"),
        pd.Series(["a", None], dtype="string"),
        pd.Series([1, None], dtype="Int64"),
        pd.Categorical(["a", None]),
        pl.Series(["a", None] * 3000),
    ],
)
def test_a_missing_label(labels):
    with pytest.raises(ValueError, match=r"groups\[1\] is missing"):
        encode_groups(labels, len(labels))


def test_labels_that_do_not_fit():
    with pytest.raises(ValueError, match="2 labels, but there are 3 rows"):
        encode_groups([0, 1], 3)
    with pytest.raises(ValueError, match="one label for each row"):
        encode_groups(np.eye(2), 2)
    with pytest.raises(TypeError, match="can be sorted"):
        encode_groups(["a", 1], 2)
    with pytest.raises(ValueError, match="varies in group b"):
        encode_groups(["b", "a", "b"], 3).shared_values(np.array([1, 2, 3]), "sample_weight")


@pytest.mark.parametrize("level", [0, 0.01, 0.25, 0.5, 0.875, 1])
@pytest.mark.parametrize("n", [1, 8, 600, 20_000])
def test_a_weight_repeats_a_value(n, level):
    rng = np.random.default_rng(n)
    for values in rng.normal(size=n), rng.integers(3, size=n), np.arange(n) % 7, np.arange(n):
        for weights in np.ones(n, int), rng.integers(1, 4, n), 1 + n * (np.arange(n) == 1):
            right = np.quantile(values.repeat(weights), level, method="averaged_inverted_cdf")
            assert weighted_quantile(values, weights * 0.1, level) == pytest.approx(right)
            assert weighted_quantile(values.repeat(weights), None, level) == pytest.approx(right)


def test_quantiles_of_segments():
    values = np.array([np.nan, 1, 3, 7, np.nan, 2, np.inf, 5])
    weights = np.array([0, 1e308, 1e308, 0, 1, 1, 3, 1])
    found = quantiles_by_segment(values, weights, 0.5, np.array([0, 3, 3, 4, 6, 8]))
    np.testing.assert_array_equal(found, [2, np.nan, np.nan, np.nan, np.inf])
    with pytest.raises(ValueError, match="must rise from 0 to 8"):
        quantiles_by_segment(values, None, 0.5, np.array([0, 9, 8]))
