"""Calls a metric in both libraries and compares the values, their types, errors and warnings."""

import warnings

import numpy as np
import pytest
import sklearn.metrics
from sklearn.exceptions import UndefinedMetricWarning

from fastloss import metrics


def outcome(function, *args, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args, **options)
        except (ValueError, TypeError, NotImplementedError) as error:
            return error, set()
    return result, {
        issubclass(warning.category, UndefinedMetricWarning)
        for warning in caught
        if issubclass(warning.category, UserWarning)
    }


def assert_same(got, expected, rtol=1e-11):
    if isinstance(expected, tuple | dict):
        assert type(got) is type(expected)
        if isinstance(expected, dict):
            assert list(got) == list(expected)
            got, expected = got.values(), expected.values()
        for got_part, expected_part in zip(got, expected, strict=True):
            assert_same(got_part, expected_part, rtol)
    elif expected is None or isinstance(expected, str):
        assert got == expected
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=rtol, strict=True)
    else:
        assert type(got) is float
        assert got == pytest.approx(expected, rel=rtol, abs=rtol, nan_ok=True)


def assert_agrees(name, *args, rtol=1e-11, held_as=None, **options):
    """Returns whether the call gave a result. `held_as` replaces the arrays for fastloss."""
    theirs = dict(options)
    if getattr(options.get("sample_weight"), "dtype", None) == np.bool_:
        theirs["sample_weight"] = options["sample_weight"].astype(int)  # It would sum to True.
    expected, expected_warnings = outcome(getattr(sklearn.metrics, name), *args, **theirs)
    got, got_warnings = outcome(getattr(metrics, name), *(held_as or args), **options)
    try:
        if isinstance(expected, Exception):
            for kind in (ValueError, TypeError, NotImplementedError):
                assert isinstance(got, kind) or not isinstance(expected, kind)
            return False
        assert not isinstance(got, Exception)
        assert_same(got, expected, rtol)
        assert got_warnings == expected_warnings
    except AssertionError as error:
        error.add_note(f"expected {expected!r}\ngot {got!r}\nfrom {name} with {options} on {args}")
        raise
    return True


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def some_weights(rng, n):
    """None, floats, whole numbers with zeros, or a mask. The first sample always counts."""
    weights = pick(rng, None, rng.uniform(0.1, 3, n), rng.integers(0, 4, n), rng.random(n) < 0.8)
    if weights is not None:
        weights[0] = 1
    return weights


def some_classes(rng, count):
    """Distinct labels of one of the kinds that people use, sorted."""
    return pick(
        rng,
        np.arange(count),
        np.arange(count, dtype=np.uint8),
        np.arange(count, dtype=np.int16) * 2 - 1,
        np.arange(count, dtype=np.int32) * 70 + 5,
        np.arange(count) * 10**15 - 7,
        np.arange(count, dtype=np.float64),
        np.arange(count, dtype=np.float32) - 1,
        np.array([f"class {i:02}" for i in range(count)]),
        np.array([chr(97 + i) * (1 + i % 3) for i in range(count)], object),
        np.array([False, True][:count]) if count <= 2 else np.arange(count),
    )


def some_layout(rng, array):
    """The same values, held in another way."""
    return pick(
        rng,
        lambda: array,
        lambda: np.asfortranarray(array),
        lambda: array.repeat(2, 0)[::2],
        lambda: array[::-1].copy()[::-1],
        lambda: array.astype(array.dtype.newbyteorder()),
    )()
