"""The examples in the docstrings run and print what they show."""

import doctest

import numpy as np
import pytest

import fastloss

FUNCTIONS = [
    getattr(module, name)
    for module in (fastloss, fastloss.special)
    for name in module.__all__
    if ">>>" in (getattr(module, name).__doc__ or "")
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_example(function):
    (example,) = doctest.DocTestFinder().find(function, globs={"fastloss": fastloss, "np": np})
    results = doctest.DocTestRunner().run(example)
    assert results.attempted
    assert not results.failed
