"""The arguments of `by_group`. A score of them is an array, or None to ask for the loop."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastloss._core.groups import Groups
from fastloss._kernels.metrics.segment_sums import sums_by_segment
from fastloss.metrics._callables import Metric, by_row, weighted
from fastloss.metrics._checks import Floats, is_sparse
from fastloss.metrics._ranking import read_weights
from fastloss.metrics._warnings import UndefinedMetricWarning


@dataclass
class Call:
    metric: Metric
    y_true: Any
    y_pred: Any
    sample_weight: Any
    options: dict[str, Any]
    groups: Groups

    def check(self) -> None:
        """Run the metric on all the rows, so that its own errors name the caller's rows."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            self.metric(self.y_true, self.y_pred, **weighted(self.sample_weight), **self.options)

    def in_order(self, data: Any, name: str) -> Any:
        """The rows, group by group."""
        array, groups = by_row(data, name), self.groups
        if array.shape[0] != groups.offsets[-1]:
            raise ValueError(
                f"{name} has {array.shape[0]} rows, but groups has {groups.offsets[-1]}"
            )
        if is_sparse(array):
            return array if groups.order is None else array[groups.order]
        return groups.sort(array)

    @cached_property
    def weights(self) -> Floats | None:
        """Group by group."""
        weights = read_weights(self.sample_weight, self.groups.offsets[-1])
        return None if weights is None else self.groups.sort(weights)

    @cached_property
    def totals(self) -> np.ndarray:
        """Each group's weight."""
        if self.weights is None:
            return self.groups.sizes
        return sums_by_segment(self.weights, None, self.groups.offsets)

    def sums(self, in_order: np.ndarray) -> Floats:
        """Each group's weighted sum."""
        return sums_by_segment(in_order, self.weights, self.groups.offsets)

    def means(self, by_sample: Floats) -> Floats:
        """Of values in the caller's order. A weight of 0 hides a NaN."""
        values = self.groups.sort(by_sample)
        if self.weights is not None:
            values = np.where(self.weights == 0, 0, values)
        return self.sums(values) / self.totals

    def where_weighed(self, values: Any, fewest_rows: int = 1) -> Floats:
        """The values, with NaN for the groups that have no weight or too few rows."""
        values = np.asarray(values, np.float64)
        if self.weights is not None:
            values[self.totals == 0] = math.nan
        if fewest_rows > 1:
            values[self.groups.sizes < fewest_rows] = math.nan
        return values
