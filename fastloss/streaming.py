"""Accumulators that give the one-shot result from data that arrives in chunks.

Their pickles are for passing between processes that run one version of fastloss, not for storage.
"""

import copy
import math
from collections import Counter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastloss._kernels.metric_hashing import encode_by_bytes
from fastloss._losses.base import BaseLoss
from fastloss._runtime import kernels
from fastloss.metrics._checks import Floats, Score, check_whole
from fastloss.metrics._counting import Targets, read_targets
from fastloss.metrics._encoding import Label, positions, union
from fastloss.metrics._label_scores import LabelScores
from fastloss.metrics._moments import (
    Multioutput,
    Summary,
    combine,
    moments_of,
    read_pair,
    too_few_samples,
    variance_score,
)
from fastloss.metrics._ratios import TN

__all__ = ["Accumulator", "ConfusionCounts", "LossMean", "RegressionMoments"]


class Accumulator:
    """`update` and `merge` work in place and return the accumulator; one that raises changes
    nothing. Give each thread an accumulator of its own."""

    n_samples = 0

    def merge(self, other: Self) -> Self:
        """Take in everything that `other` has seen, and leave `other` as it is."""
        if type(other) is not type(self):
            raise TypeError(f"cannot merge {type(other).__name__} into {type(self).__name__}")
        self._merge(other)
        self.n_samples += other.n_samples
        return self

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.n_samples} samples>"

    def _merge(self, other: Self) -> None:
        raise NotImplementedError

    def _check_seen(self, weight: float) -> None:
        if self.n_samples == 0:
            raise ValueError(f"this {type(self).__name__} has seen no samples")
        if weight == 0:
            raise ValueError("the sample_weight seen so far sums to 0")


class LossMean(Accumulator):
    """The mean of a loss such as `fastloss.Huber(delta=2.0)`, under that loss's conventions."""

    def __init__(self, loss: BaseLoss) -> None:
        if not isinstance(loss, BaseLoss):
            raise TypeError(f"loss must be a loss object, such as fastloss.MSE(), got {loss!r}")
        self.loss = loss
        self._total = self._mass = np.longdouble(0)

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike | None = None,
        log_var: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take the arrays that the loss takes: two, but one for `Entropy` and three for
        `GaussianNLL`."""
        kernel = self.loss._kernel
        if (y_pred is not None, log_var is not None) != (kernel.takes_truth, kernel.paired):
            count = 1 + kernel.takes_truth + kernel.paired
            raise TypeError(f"{type(self.loss).__name__} takes {count} array(s)")
        pred: Any = (y_pred, log_var) if kernel.paired else y_pred
        truth, pred = (y_true, pred) if kernel.takes_truth else (None, y_true)
        total, mass, n_samples = kernel.totals(truth, pred, sample_weight)
        self._add(total, mass)
        self.n_samples += n_samples
        return self

    def mean(self) -> np.float64:
        """What the loss gives for all the data at once; for `RMSE`, the root of the mean."""
        with np.errstate(all="ignore"):
            return np.float64(self._unrounded_mean())

    def sum(self) -> np.float64:
        """What `reduction="sum"` gives for all the data at once."""
        if self.loss._kernel.root:
            raise TypeError(f"{type(self.loss).__name__} has no sum")
        with np.errstate(over="ignore"):
            return np.float64(self._total)

    def _unrounded_mean(self) -> np.longdouble:
        self._check_seen(1)
        with np.errstate(all="ignore"):
            mean = self._total / self._mass if self._mass else self._mass
            return np.sqrt(mean) if self.loss._kernel.root else mean

    def _add(self, total: Any, mass: Any) -> None:
        with np.errstate(all="ignore"):
            self._total, self._mass = self._total + total, self._mass + mass

    def _merge(self, other: Self) -> None:
        if other.loss != self.loss:
            raise ValueError(f"cannot merge the mean of {other.loss} into that of {self.loss}")
        self._add(other._total, other._mass)


class RegressionMoments(Accumulator):
    """The scores of `fastloss.metrics` that depend on means and variances alone."""

    def __init__(self) -> None:
        self._table: Floats | None = None

    def update(
        self, y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        truth, pred, weights = read_pair(y_true, y_pred, sample_weight, is_chunk=True)
        if len(truth):
            self._add(moments_of(truth, pred, weights, is_chunk=True))
            self.n_samples += len(truth)
        return self

    def mean_squared_error(self, *, multioutput: Multioutput = "uniform_average") -> Score:
        return combine(self._summary()[0], multioutput)

    def root_mean_squared_error(self, *, multioutput: Multioutput = "uniform_average") -> Score:
        return combine(np.sqrt(self._summary()[0]), multioutput)

    def r2_score(
        self, *, multioutput: Multioutput | None = "uniform_average", force_finite: bool = True
    ) -> Score:
        if multioutput is None:
            multioutput = "uniform_average"
        errors, _, variances, _ = self._summary()
        score = variance_score(errors, variances, multioutput, force_finite)
        return score if self.n_samples > 1 else too_few_samples("R²")

    def explained_variance_score(
        self, *, multioutput: Multioutput = "uniform_average", force_finite: bool = True
    ) -> Score:
        _, errors, variances, _ = self._summary()
        return variance_score(errors, variances, multioutput, force_finite)

    def _summary(self) -> Summary:
        self._check_seen(0 if self._table is None else self._table.item(0))
        return kernels("metric_sums").summarise(self._table)

    def _add(self, table: Floats) -> None:
        if self._table is not None:
            if len(table) != len(self._table):
                raise ValueError(f"got {len(table)} outputs after {len(self._table)}")
            table = kernels("metric_sums").merged_moments(self._table, table)
        self._table = table

    def _merge(self, other: Self) -> None:
        if other._table is not None:
            self._add(other._table)


class ConfusionCounts(Accumulator, LabelScores):
    """Every score of predicted labels in `fastloss.metrics`, as a method with the same options.

    Classes are added as they turn up. The confusion matrix, which only `confusion_matrix` and
    Cohen's kappa with `labels` or `weights` need, is kept for up to `max_matrix_classes` classes;
    all else takes memory in proportion to their number.
    """

    def __init__(self, *, max_matrix_classes: int = 2048) -> None:
        check_whole("max_matrix_classes", max_matrix_classes, 0)
        self.max_matrix_classes = max_matrix_classes
        self.classes = []
        self._true_classes = []
        self._is_multilabel = False
        self._weight_kind = ""
        self._total = 0.0
        self._by_class = np.zeros((0, 4))
        self._matrix: Floats | None = np.zeros((0, 0))
        self._by_sample: Counter[tuple[float, ...]] = Counter()  # The weight of each outcome row.

    def update(
        self, y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        chunk = read_targets(y_true, y_pred, sample_weight, is_chunk=True)
        if chunk.n:
            rows = self._add_outcomes(chunk, *chunk._outcomes())
            if self._is_multilabel:
                self._by_sample.update(_distinct_rows(*chunk._sample_outcomes(None)))
            elif self._matrix is not None:
                _add_pairs(self._matrix, rows, chunk)
            self.n_samples += chunk.n
        return self

    def _merge(self, other: Self) -> None:
        if other.n_samples:
            rows = self._add_outcomes(other, other._by_class, other._total)
            self._by_sample.update(dict(other._by_sample))
            if other._matrix is None:
                self._matrix = None
            elif self._matrix is not None:
                self._matrix[np.ix_(rows, rows)] += other._matrix

    def _add_outcomes(self, other: LabelScores, outcomes: Floats, total: float) -> list[int]:
        """Returns where the other's classes now are."""
        if self.n_samples and (
            other._is_multilabel != self._is_multilabel
            or (self._is_multilabel and other.classes != self.classes)
        ):
            raise ValueError("every chunk must be labels, or every one indicators of one width")
        if not math.isfinite(self._total + total):
            raise ValueError("the sum of sample_weight overflows")
        classes = union(self.classes, other.classes, "the chunks")
        if other._is_multilabel or len(classes) > self.max_matrix_classes:
            self._matrix = None
        old, new = positions(self.classes, classes), positions(other.classes, classes)
        if self._matrix is not None and len(classes) > len(self.classes):
            matrix = np.zeros((len(classes), len(classes)))
            matrix[np.ix_(old, old)] = self._matrix
            self._matrix = matrix
        self._by_class = _spread(self._by_class, self._total, old, len(classes)) + _spread(
            outcomes, total, new, len(classes)
        )
        self._total += total
        self.classes, self._is_multilabel = list(classes), other._is_multilabel
        self._true_classes = union(self._true_classes, other._true_classes, "the chunks")
        self._weight_kind = max(self._weight_kind, other._weight_kind, key=["", "i", "f"].index)
        return new

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._matrix is not None:  # It is updated in place, and a pickle's buffer is not ours.
            self._matrix = self._matrix.copy()

    def _outcomes(self) -> tuple[Floats, float]:
        self._check_seen(self._total)
        return self._by_class, self._total

    def _sample_outcomes(self, columns: list[int] | None) -> tuple[Floats, Floats]:
        self._check_seen(self._total)
        if columns not in (None, self.classes):
            raise ValueError("average='samples' cannot pick labels afterwards: pick the columns")
        return np.array(list(self._by_sample)), np.array(list(self._by_sample.values()), float)

    def _pairs(self, labels: list[Label]) -> Floats:
        self._check_seen(self._total)
        if self._matrix is None:
            raise ValueError(
                f"{len(self.classes)} classes are too many for the confusion matrix to have been "
                "kept: raise max_matrix_classes"
            )
        rows = positions(self.classes, labels)  # Those left out go to a spare row and column.
        matrix = np.zeros((len(labels) + 1, len(labels) + 1))
        matrix[np.ix_(rows, rows)] = self._matrix
        return matrix[:-1, :-1].copy()


def _spread(outcomes: Floats, total: float, rows: list[int], size: int) -> Floats:
    """Outcomes among more classes; for one that a chunk lacks, every sample is a true negative."""
    spread = np.zeros((size, 4))
    spread[:, TN] = total
    spread[rows] = outcomes
    return spread


def _add_pairs(matrix: Floats, rows: list[int], chunk: Targets) -> None:
    if len(rows) ** 2 <= chunk.n:
        matrix[np.ix_(rows, rows)] += chunk._pairs(chunk.classes)
    else:
        places = np.array(rows)
        weights = 1.0 if chunk.weights is None else chunk.weights
        np.add.at(matrix, (places[chunk.truth], places[chunk.pred]), weights)


def _distinct_rows(outcomes: Floats, weights: Floats | None) -> dict[tuple[float, ...], float]:
    rows, codes = encode_by_bytes(outcomes.view("V32")[:, 0], sorted)
    totals = np.bincount(codes, weights).tolist()
    return {
        tuple(np.frombuffer(row).tolist()): total for row, total in zip(rows, totals, strict=True)
    }
