"""Hypothesis looks for floats on which a kernel and the oracle disagree."""

import numpy as np
import pytest
from problems import VARIANTS, over

pytest.importorskip("hypothesis")
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

UNIT = st.floats(0, 1, width=32)
REAL = st.floats(-60, 60, width=32) | st.floats(-(2.0**100), 2.0**100, width=32)


def redraw(data, array, values):
    changed = array.copy()
    changed.flat = data.draw(st.lists(values, min_size=array.size, max_size=array.size))
    return changed


@over(VARIANTS)
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=8,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data(), dtype=st.sampled_from(["float32", "float64"]), classes=st.integers(1, 4))
def test_kernels_agree_with_the_oracle(variant, data, dtype, classes):
    problem = variant.draw(3, dtype, classes=classes, seed=data.draw(st.integers(0, 99)))
    values = UNIT if variant.loss.bad_prediction else REAL
    truth = problem.args[: -len(problem.predictions)]
    if not variant.loss.bad_truth:
        truth = [redraw(data, y, values) for y in truth]
    problem = problem.with_args(*truth, *(redraw(data, x, values) for x in problem.predictions))
    weights = data.draw(st.none() | st.permutations([0, 0.5, 1]).map(np.array))
    problem.check(sample_weight=weights, reduction="none")
