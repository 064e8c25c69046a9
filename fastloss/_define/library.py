"""Traces the library's own formulas, which declare more than a user's function does."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastloss._core.spec import Spec
from fastloss._define.formula import Formula
from fastloss._define.loss import Body, Rule
from fastloss._define.tracing import trace

# A NaN target is no violation, as it gives NaN. A NaN label is one.
_DOMAINS: dict[str, Rule] = {
    "non_negative": ("numbers that are not negative", lambda y: y < 0),
    "positive": ("numbers above 0", lambda y: y <= 0),
    "probability": ("targets in [0, 1]", lambda y: ~((y >= 0) & (y <= 1))),
    "sign": ("labels that are 0 or 1, or -1 or 1", lambda y: (y != 0) & (abs(y) != 1)),
}


def _rule_for(domain: str, column: int) -> Rule:
    expected, is_outside = _DOMAINS[domain]
    return expected, lambda *truths: is_outside(truths[column])


def traced(
    spec: Spec, body: Body, rules: Sequence[Rule], stand_in: Body | None, name: str
) -> tuple[Formula, tuple[str, ...]]:
    """The formula, and what each column of its truth must hold."""
    truths = len(spec.truths)
    if not rules and spec.truth_domain != "real":
        rules = [_rule_for(spec.truth_domain, column) for column in range(truths)]

    def results(*columns: Any) -> list[Any]:
        violation: Any = 0
        for column, (_, is_outside) in reversed(list(enumerate(rules))):
            violation = np.where(is_outside(*columns[:truths]), column + 1, violation)
        curvatures = stand_in(*columns) if stand_in else ()
        return [body(*columns), violation, *(math.nan if c is None else c for c in curvatures)]

    formula = Formula(trace(results, truths, len(spec.predictions), {}), {}, spec, name)
    return formula, tuple(expected for expected, _ in rules)
