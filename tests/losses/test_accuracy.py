"""A seeded part of the sweep against mpmath that `make accuracy` runs in full."""

import pytest
from problems import ALL_VARIANTS, VARIANTS, Judge, both_dtypes, each_isa, over

from fastloss import reference

pytest.importorskip("mpmath")
import exact
from sweep import sweep


@over(VARIANTS)
@both_dtypes
def test_within_the_bound_over_the_whole_range(variant, dtype):
    for judge, result in sweep(variant, dtype, 12 if variant.loss.rows else 40):
        judge.check(result)


@over(ALL_VARIANTS, lambda loss: loss.structured and loss.definition)
@both_dtypes
def test_a_structured_loss_and_its_oracle_follow_the_definition(variant, dtype):
    for n, classes in (1, 2), (9, 3), (3, 11):
        problem = variant.draw(n if variant.loss.rows else n * classes, dtype, classes=classes)
        expected = exact.of_all_samples(problem)
        judge = Judge(problem, expected, variant.loss.bound, reduction="sum")
        judge.check(problem.run(reference, reduction="sum"))
        for _ in each_isa():
            judge.check(problem.run(reduction="sum"))
