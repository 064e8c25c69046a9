"""Random calls of everything in the catalogue, on sound or damaged arrays.

However the arrays are stored, the outcome is that for plain copies of them. The other test files
hold plain arrays to the oracle, SciPy and scikit-learn.
"""

import inspect

import pytest
from catalogue import LOSSES, OTHERS, assert_same, numbers_in
from catalogue_metrics import ALL_METRICS
from disguises import damaged, rarely, retyped, seeded, stored
from hypothesis import given, note
from hypothesis import strategies as st

from fastloss import metrics
from fastloss._core import runtime

pytestmark = pytest.mark.filterwarnings("ignore")  # Metrics warn of what is undefined.

GROUPS = {"losses": LOSSES} | {family.name: [family] for family in OTHERS}


def test_catalogue_has_every_metric():
    public = {name for name in metrics.__all__ if inspect.isroutine(getattr(metrics, name))}
    assert public - {"get_scorer", "get_scorer_names"} == ALL_METRICS


def outcome(function, arrays):
    try:
        return numbers_in(function(*arrays))
    except (ValueError, TypeError) as error:
        assert len(str(error).split()) > 2
        return error


@pytest.mark.parametrize("group", GROUPS)
@seeded(200)
@given(st.data())
def test_storage_makes_no_difference(group, data):
    draw = data.draw
    family = draw(st.sampled_from(GROUPS[group]))
    n = draw(st.one_of(st.integers(1, 70), st.sampled_from([129, 1025, 4097])))
    classes = draw(st.sampled_from([2, 3, 5, 17, 66] if n < 1000 else [2, 3]))
    calls = list(family.calls(n, classes, draw(st.sampled_from(["float32", "float64"]))))
    function, *arrays = calls[draw(st.integers(0, len(calls) - 1))]
    swappable = [
        array.tobytes().strip(b"\0") != b"" for array in arrays
    ]  # Not the zeros that stand for an `out`.
    arrays = [draw(damaged(array)) if rarely(draw, 4) else array for array in arrays]
    arrays = [draw(retyped(array)) if rarely(draw, 3) else array for array in arrays]
    strange = [draw(stored(array, swap)) for array, swap in zip(arrays, swappable, strict=True)]
    runtime.select_isa(draw(st.sampled_from(runtime.supported_isas())))
    note((family.name, function, strange))

    expected, got = outcome(function, arrays), outcome(function, strange)
    if isinstance(expected, Exception):
        assert type(got) is type(expected), (got, expected)
    else:
        assert not isinstance(got, Exception), got
        assert_same(got, expected, 1e-4)
