"""The loss as a metric, and what a library's built-in metrics read in place of the raw scores."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastloss._boosting.losses import check_metric, check_scores
from fastloss._boosting.truth import Truth
from fastloss._core.spec import Spec
from fastloss._losses.base import Array


@dataclass(frozen=True)
class Metric:
    loss: Any

    def __post_init__(self) -> None:
        check_metric(self.loss)

    @property
    def __name__(self) -> str:
        name = re.sub("(?<=[a-z])(?=[A-Z])|(?<=KL)", "_", type(self.loss).__name__)
        name = re.sub(r"\W", "", name).lower()
        # XGBoost would take such a name for one of its own scores, and maximise it.
        return f"loss_{name}" if name.startswith(("auc", "pre", "map", "ndcg")) else name

    def is_among(self, built_in: list[str], functions: list[Any]) -> bool:
        """Two metrics of one name would take turns in one history."""
        return self.__name__ in [*built_in, *(getattr(f, "__name__", "") for f in functions)]

    def value(self, truth: Truth, raw: Array) -> float:
        check_scores(self.loss, raw)
        return float(self.loss(truth.y, raw, sample_weight=truth.weight))

    def for_one_run(self, truth_of: Callable[[Any], Truth]) -> Callable[[Array, Any], float]:
        """`value` of the scores and their data set, whose truth is read once."""

        @cache
        def bound(data: Any) -> Any:
            y, weight = truth_of(data)
            return self.loss.bind(y, sample_weight=weight)

        return lambda raw, data: float(bound(data)(raw))


def built_in_truth(loss: Any, truth: Truth) -> Truth:
    """The labels and weights that go with `built_in_scores`."""
    spec, (y, weight) = loss.spec, truth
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


def built_in_scores(spec: Spec, raw: Array) -> Array:
    """Of a prediction with several columns, a built-in metric judges the first."""
    return raw[:, 0] if len(spec.predictions) > 1 else raw
