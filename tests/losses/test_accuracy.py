"""A seeded part of the sweep against mpmath that `make accuracy` runs in full."""

import pytest
from problems import VARIANTS, both_dtypes, over

pytest.importorskip("mpmath")
from sweep import sweep


@over(VARIANTS)
@both_dtypes
def test_within_the_bound_over_the_whole_range(variant, dtype):
    for judge, result in sweep(variant, dtype, 12 if variant.loss.rows else 40):
        judge.check(result)
