"""Accumulators that give the one-shot result from data that arrives in chunks.

Their pickles are for passing between processes that run one version of fastloss, not for storage.
"""

import copy
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.errors import not_a_loss
from fastloss._core.runtime import kernels
from fastloss._kernels.arrays.hashing import merge_classes, recode
from fastloss._kernels.metrics.indicators import add_distinct_rows
from fastloss._losses.base import BaseLoss
from fastloss.metrics._checks import Floats, Score, check_whole
from fastloss.metrics._counting import read_targets
from fastloss.metrics._encoding import Label, check_same_kind, positions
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
from fastloss.metrics._ratios import FN

__all__ = ["Accumulator", "ConfusionCounts", "LossMean", "RegressionMoments"]

_Lookup = tuple[int, int, np.ndarray | None]
_NO_CLASS = 2**16 - 1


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
            raise not_a_loss(loss)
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
        if (y_pred is None) == kernel.takes_truth or (log_var is None) == kernel.paired:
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
        if -1e290 < float(total) < 1e290 and float(mass) < 1e290:  # Then NumPy cannot warn.
            self._total, self._mass = self._total + total, self._mass + mass
            return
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
        return kernels("metrics.sums").summarise(self._table)

    def _add(self, table: Floats) -> None:
        if self._table is not None:
            if len(table) != len(self._table):
                raise ValueError(f"got {len(table)} outputs after {len(self._table)}")
            table = kernels("metrics.sums").merged_moments(self._table, table)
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
        self._true_classes: set[Label] = set()
        self._is_multilabel = False
        self._weight_kind = ""
        self._total = 0.0
        # The tables have the classes in order of arrival, and room for more, so that a new class
        # moves no counts. For labels, the true negatives are filled in when they are asked for.
        self._rows = np.zeros(0, np.uint32)  # Of each of the classes.
        self._by_class = np.zeros((0, 4))
        self._matrix: Floats | None = np.zeros((0, 0))
        self._lookup: _Lookup | None = None
        self._by_sample: dict[tuple[int, ...], float] = {}  # The weight of each row of outcomes.

    def update(
        self, y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        counting = kernels("metrics.labels")
        # Most chunks bring no new class. One with weights must bring none to the truth either, as
        # a sample of weight 0 would leave no trace of that.
        if self._lookup and (sample_weight is None or len(self._true_classes) == len(self.classes)):
            total = counting.add_known_numbers(
                self._by_class,
                self._matrix,
                self._lookup,
                y_true,
                y_pred,
                sample_weight,
                self._total,
            )
            if math.isfinite(total):
                self._total = total
                self.n_samples += len(y_true)  # type: ignore[arg-type]
                if sample_weight is not None:
                    self._weight_kind = "f"
                return self
        chunk = read_targets(y_true, y_pred, sample_weight, is_chunk=True)
        if not chunk.n:
            return self
        if chunk._is_multilabel:
            (outcomes, total), by_sample = chunk._outcomes(), chunk._sample_outcomes(None)
            self._make_room(chunk, total)
            self._by_class += outcomes
            add_distinct_rows(self._by_sample, *by_sample)
        else:
            rows = self._make_room(chunk, chunk._check_weights())
            truth, pred = recode(chunk.truth, rows), recode(chunk.pred, rows)
            counting.add_codes(self._by_class, self._matrix, truth, pred, chunk.weights, 0)
        self.n_samples += chunk.n
        return self

    def _merge(self, other: Self) -> None:
        if not other.n_samples:
            return
        rows, theirs = self._make_room(other, other._total), other._rows
        self._by_class[rows] += other._by_class[theirs]
        for outcomes, weight in list(other._by_sample.items()):
            self._by_sample[outcomes] = self._by_sample.get(outcomes, 0) + weight
        if other._matrix is None:
            self._matrix = None
        elif self._matrix is not None:
            self._matrix[rows[:, None], rows] += other._matrix[theirs[:, None], theirs]

    def _make_room(self, other: LabelScores, total: float) -> np.ndarray:
        """Take in all but the counts. Returns the rows of the other's classes."""
        if self.n_samples and (
            other._is_multilabel != self._is_multilabel
            or (self._is_multilabel and other.classes != self.classes)
        ):
            raise ValueError("every chunk must be labels, or every one indicators of one width")
        if not math.isfinite(self._total + total):
            raise ValueError("the sum of sample_weight overflows")
        rows = self._rows
        if other.classes != self.classes:
            check_same_kind(self.classes, other.classes, "the chunks")
            classes, old, places = merge_classes(self.classes, other.classes)
            if len(classes) > len(self.classes):
                self._add_classes(classes, old, other._is_multilabel)
            rows = self._rows[places]
        self._total += total
        self._true_classes.update(other._true_classes)
        if self._weight_kind != "f":
            self._weight_kind = other._weight_kind or self._weight_kind
        return rows

    def _add_classes(self, classes: list[Label], old: np.ndarray, is_multilabel: bool) -> None:
        """`old` has the places of the present classes among these."""
        count, known, by_class = len(classes), len(old), self._by_class
        matrix = None if is_multilabel or count > self.max_matrix_classes else self._matrix
        if count > len(by_class):
            size = max(count, 2 * known)
            if matrix is not None:
                size = min(size, self.max_matrix_classes)
                matrix = _enlarged(matrix[:known, :known], (size, size))
            by_class = _enlarged(by_class, (size, 4))
        rows, is_new = np.empty(count, np.uint32), np.ones(count, bool)
        rows[old], is_new[old] = self._rows, False
        rows[is_new] = np.arange(known, count)
        self._lookup = None if is_multilabel else _lookup_of(classes, rows)
        self.classes, self._is_multilabel, self._rows = classes, is_multilabel, rows
        self._by_class, self._matrix = by_class, matrix

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The kernels need arrays that are aligned and ours to write, unlike a pickle's buffers.
        self._by_class = self._by_class.copy()
        self._matrix = None if self._matrix is None else self._matrix.copy()
        self._lookup = copy.deepcopy(self._lookup)

    def _classes_in_truth(self) -> set[Label]:
        counted = np.flatnonzero(self._by_class[self._rows, FN:].any(1)).tolist()
        return self._true_classes.union(self.classes[place] for place in counted)

    def _outcomes(self) -> tuple[Floats, float]:
        self._check_seen(self._total)
        if self._is_multilabel:
            return self._by_class, self._total
        return kernels("metrics.labels").with_true_negatives(self._by_class[self._rows])

    def _sample_outcomes(self, columns: list[int] | None) -> tuple[Floats, Floats]:
        self._check_seen(self._total)
        if columns not in (None, self.classes):
            raise ValueError("average='samples' cannot pick labels afterwards: pick the columns")
        return np.array(list(self._by_sample), float), np.array(list(self._by_sample.values()))

    def _pairs(self, labels: list[Label]) -> Floats:
        self._check_seen(self._total)
        if self._matrix is None:
            raise ValueError(
                f"{len(self.classes)} classes are too many for the confusion matrix to have been "
                "kept: raise max_matrix_classes"
            )
        count = len(self.classes)
        places = np.empty(count, np.intp)  # Those left out go to a spare row and column.
        places[self._rows] = positions(self.classes, labels)
        matrix = np.zeros((len(labels) + 1, len(labels) + 1))
        matrix[places[:, None], places] = self._matrix[:count, :count]
        return matrix[:-1, :-1].copy()


def _enlarged(table: Floats, shape: tuple[int, int]) -> Floats:
    larger = np.zeros(shape)
    larger[: table.shape[0], : table.shape[1]] = table
    return larger


def _lookup_of(classes: list[Label], rows: np.ndarray) -> _Lookup | None:
    """What `add_known_numbers` takes, if the classes are numbers that lie close together."""
    if isinstance(classes[0], str):
        return None
    low, high = int(classes[0]), int(classes[-1])
    if max(-low, high) > 2**31 or high - low >= min(_NO_CLASS, 1024 * len(classes)):
        return None
    numbers = np.array(classes, np.int64)
    if (numbers == rows).all():
        return low, high, None
    codes = np.full(high - low + 1, _NO_CLASS, np.uint16)
    codes[numbers - low] = rows
    return low, high, codes
