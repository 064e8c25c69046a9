"""The loss as a metric, and what a library's built-in metrics read in place of the raw scores."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from fastloss._boosting.coupled import Bindings, bind
from fastloss._boosting.losses import check_metric, check_scores
from fastloss._boosting.truth import Truth
from fastloss._core.groups import encode_groups
from fastloss._core.spec import Spec
from fastloss._losses.base import Array


@dataclass(frozen=True)
class Metric:
    loss: Any
    _bindings: Bindings = field(default_factory=Bindings, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_metric(self.loss)

    @property
    def __name__(self) -> str:
        name = re.sub("(?<=[a-z])(?=[A-Z])|(?<=KL)|(?<=^AFT)", "_", type(self.loss).__name__)
        name = re.sub(r"\W", "", name).lower()
        # XGBoost would take such a name for one of its own scores, and maximise it.
        return f"loss_{name}" if name.startswith(("auc", "pre", "map", "ndcg")) else name

    def is_among(self, built_in: list[str], functions: list[Any]) -> bool:
        """Two metrics of one name would take turns in one history."""
        return self.__name__ in [*built_in, *(getattr(f, "__name__", "") for f in functions)]

    def value(self, truth: Truth, raw: Array, groups: Any = None) -> float:
        check_scores(self.loss, raw)
        if self.loss.spec.couples_rows:
            return float(self._bindings.of(self.loss, truth, groups)(raw))
        return float(self.loss(truth.y, raw, sample_weight=truth.weight))

    def for_one_run(
        self, truth_of: Callable[[Any], Truth], groups_of: Callable[[Spec, Any], Any]
    ) -> Callable[[Array, Any], float]:
        """`value` of the scores and their data set, whose truth is read once."""

        @cache
        def bound(data: Any) -> Any:
            return bind(self.loss, truth_of(data), groups_of(self.loss.spec, data))

        return lambda raw, data: float(bound(data)(raw))


def built_in_truth(loss: Any, truth: Truth) -> Truth:
    """The labels and weights that go with `built_in_scores`."""
    spec, (y, weight) = loss.spec, truth
    if spec.survival == "risk":
        raise ValueError(
            f"the built-in metrics would not read {type(loss).__name__}'s truth; leave them out to "
            "be judged by the loss, or give a function"
        )
    if len(spec.truths) > 1:
        y = y[:, 0]
    if spec.truth_domain == "sign":
        y = (y > 0).astype(np.float32)
    if spec.per_class and y.ndim > 1:
        raise ValueError("the built-in metrics take one class for each row, not soft labels")
    if (ignore_index := getattr(loss, "ignore_index", None)) is not None:
        counted = y != ignore_index
        y, weight = y * counted, counted * (np.float32(1) if weight is None else weight)
    return Truth(y, weight)


def by_group(spec: Spec, truth: Truth, groups: Any) -> tuple[Any, Truth, Any]:
    """The order in which a built-in metric takes the rows, their truth, and the groups' sizes."""
    if spec.coupling != "groups" or groups is None:
        return slice(None), truth, None
    rows = np.arange(len(groups)) if truth.weight is None else np.flatnonzero(truth.weight)
    encoded = encode_groups(groups[rows], len(rows))
    order = encoded.sort(rows)
    weight = None if truth.weight is None else truth.weight[order]
    return order, Truth(truth.y[order], weight), encoded.sizes


def built_in_scores(spec: Spec, raw: Array) -> Array:
    """Of a prediction with several columns, a built-in metric judges the first."""
    return raw[:, 0] if spec.predicts_several else raw
