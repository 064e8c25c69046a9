"""Losses that couple rows, which a booster calls in every round on the same truth."""

from typing import Any, NamedTuple

import numpy as np

from fastloss._boosting.truth import Truth
from fastloss._losses.base import Array

_MOST_KEPT = 24  # Enough for the two data sets of each of a dozen folds.


class _Entry(NamedTuple):
    arrays: tuple[Any, ...]
    bound: Any


def _is_same(kept: Any, given: Any) -> bool:
    if kept is None or given is None:
        return kept is given
    return np.array_equal(kept, given) or np.array_equal(kept, given, equal_nan=True)


class Bindings:
    """The latest truths, bound. A library hands over new arrays, so they are known by value."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def of(self, loss: Any, truth: Truth, groups: Any) -> Any:
        given = (*truth, groups)
        for entry in self._entries:
            if all(map(_is_same, entry.arrays, given)):
                return entry.bound
        bound = bind(loss, truth, groups)
        copies = bound.y_true, bound.sample_weight, None if groups is None else groups.copy()
        self._entries = [_Entry(copies, bound), *self._entries[: _MOST_KEPT - 1]]
        return bound


def bind(loss: Any, truth: Truth, groups: Any) -> Any:
    if groups is None and loss.spec.coupling == "groups":
        raise ValueError(
            f"{type(loss).__name__} ranks within groups, but these data have none; give the data "
            "set its group sizes, or give the estimator's fit groups= and eval_groups="
        )
    return loss.bind(truth.y, sample_weight=truth.weight, groups=groups)


def fill_derivatives(bound: Any, raw: Array, grad: Array, hess: Array) -> None:
    """The Hessian is at least the gradient's size, so that no step changes a score by over 1.

    A row that the model finds most unlikely has a full slope, but next to no curvature.
    """
    if raw.dtype == grad.dtype:
        bound.grad_and_hess(raw, reduction="sum", out=(grad, hess))
    else:
        grad[...], hess[...] = bound.grad_and_hess(raw, reduction="sum")
    np.maximum(hess, abs(grad), out=hess)
