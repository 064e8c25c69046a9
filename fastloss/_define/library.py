"""Traces the library's own formulas, which declare more than a user's function does."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastloss._core.spec import Spec
from fastloss._define.formula import Formula
from fastloss._define.graph import Expr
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


class Declared(NamedTuple):
    """What a body may return in place of the bare loss, with an entry for each prediction.

    Entries beyond the predictions are ignored, so that one body serves a column that may be fixed.
    """

    loss: Any
    # In closed form, where the derived one would cancel or take longer. The Hessian follows it.
    gradient: Sequence[Any] = ()
    # A positive curvature for boosting, in place of the general stand-in.
    stand_in: Sequence[Any] = ()


class _WithGradient(Formula):
    """The trace's results go on to the gradient's columns."""

    @cached_property
    def gradient(self) -> list[Expr]:
        return self._information[len(self.predictions) :]


@lru_cache(maxsize=128)
def traced(
    spec: Spec, body: Body, rules: tuple[Rule, ...], name: str, /, **parameters: Any
) -> tuple[Formula, tuple[str, ...]]:
    """The formula, and what each column of its truth must hold."""
    truths, count = len(spec.truths), len(spec.predictions)
    if not rules and spec.truth_domain != "real":
        rules = tuple(_rule_for(spec.truth_domain, column) for column in range(truths))

    def results(*columns: Any) -> list[Any]:
        violation: Any = 0
        for column, (_, is_outside) in reversed(list(enumerate(rules))):
            outside = is_outside(*columns[:truths])
            for condition in outside if isinstance(outside, tuple) else [outside]:
                violation = np.where(condition, column + 1, violation)
        given = body(*columns, **parameters)
        loss, gradient, stand_in = given if isinstance(given, Declared) else Declared(given)
        return [loss, violation, *(stand_in[:count] or [math.nan] * count), *gradient[:count]]

    recorded = trace(results, truths, count, {})
    kind = _WithGradient if len(recorded.results) > 2 + count else Formula
    return kind(recorded, {}, spec, name), tuple(expected for expected, _ in rules)
