"""The counts behind every score of predicted labels."""

import math
import threading
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastloss._kernels.arrays.hashing import merge_classes, recode
from fastloss._kernels.metrics.labels.backlog import Backlog, backlog_for
from fastloss._kernels.metrics.labels.counting import (
    add_pairs,
    add_table,
    outcomes_of_pairs,
    sift_misses,
    with_true_negatives,
)
from fastloss._kernels.metrics.labels.indicators import add_dense_rows, add_distinct_rows
from fastloss.metrics._checks import Floats, check_whole
from fastloss.metrics._encoding import Label, check_same_kind, positions
from fastloss.metrics._labels.ratios import TP
from fastloss.metrics._labels.scores import LabelScores
from fastloss.metrics._labels.targets import Targets, read_targets
from fastloss.streaming._accumulator import Accumulator

_FEW_CELLS = 256


def _with_room(running: Floats, rows: int, columns: int) -> Floats:
    """A running table (see `add_table`) of at least this size."""
    if rows <= running.shape[1]:
        return running
    larger = np.zeros((2, rows, columns))
    larger[:, : running.shape[1], : running.shape[2]] = running
    return larger


class _PairCounts:
    """A confusion matrix. While it would be mostly zeros, the pairs wait in a list instead."""

    def __init__(self) -> None:
        self.running = np.zeros((2, 0, 0))
        self.waiting: list[tuple[np.ndarray, np.ndarray, Floats | None]] = []
        self.waiting_bytes = 0

    def add_pairs(self, truth: np.ndarray, pred: np.ndarray, weights: Any, size: int) -> None:
        """It keeps the two arrays of codes."""
        self.waiting.append((truth, pred, None if weights is None else weights.copy()))
        self.waiting_bytes += 400 + truth.nbytes + pred.nbytes + getattr(weights, "nbytes", 0)
        if self.running.shape[1] == size or self.waiting_bytes > 8 * size * size:
            self.table(size)

    def add_table(self, rows: np.ndarray, table: Floats, size: int) -> None:
        self.running = _with_room(self.running, size, size)
        add_table(self.running, rows, table, True)

    def table(self, size: int) -> Floats:
        self.running = _with_room(self.running, size, size)
        while self.waiting:
            add_pairs(self.running, *self.waiting.pop())
        self.waiting_bytes = 0
        return self.running


class ConfusionCounts(Accumulator, LabelScores):
    """Every score of predicted labels in `fastloss.metrics`, as a method with the same options.

    Classes are added as they turn up. The confusion matrix, which only `confusion_matrix`, the
    likelihood ratios and Cohen's kappa with `labels` or `weights` need, is kept for up to
    `max_matrix_classes` classes; all else takes memory in proportion to their number.
    """

    def __init__(self, *, max_matrix_classes: int = 2048) -> None:
        check_whole("max_matrix_classes", max_matrix_classes, 0)
        self.max_matrix_classes = max_matrix_classes
        self._classes: list[Label] = []
        self._true_classes: set[Label] = set()
        self._is_multilabel = False
        self._weight_kind = ""
        self._total = 0.0
        # The tables have the classes in order of arrival, so that a new class moves no counts.
        self._rows = np.zeros(0, np.uint32)  # Of each of the classes.
        self._by_class = np.zeros((2, 0, 4))
        self._matrix: _PairCounts | None = _PairCounts()
        self._by_sample: dict[tuple[int, ...], tuple[float, float]] = {}  # See `add_distinct_rows`.
        self._backlog: Backlog | None = None
        self._lock = threading.RLock()  # Reading a score counts the backlog, and threads may read.

    @property
    def classes(self) -> list[Label]:  # type: ignore[override]
        """Those met so far, sorted."""
        self._count_backlog()
        return self._classes

    def update(
        self, y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        backlog = self._backlog
        if backlog is not None and (n := backlog.append(y_true, y_pred, sample_weight)):
            self.n_samples += n
            return self
        self._count_backlog()
        if backlog is None or not (n := backlog.append(y_true, y_pred, sample_weight)):
            n = self._start_backlog(y_true, y_pred, sample_weight)
        if not n:
            chunk = read_targets(y_true, y_pred, sample_weight, is_chunk=True)
            if n := chunk.n:
                self._count(chunk)
        self.n_samples += n
        return self

    def _start_backlog(self, y_true: Any, y_pred: Any, weights: Any) -> int:
        """The number of samples that it takes, which must fit those that came before."""
        backlog = backlog_for(y_true, y_pred, weights)
        if backlog is None or not (n := backlog.append(y_true, y_pred, weights)):
            return 0
        is_multilabel = y_true.ndim == 2
        like = list(range(y_true.shape[1])) if is_multilabel else [y_true.item(0)]
        self._check_fits(is_multilabel, like)
        self._backlog, self._is_multilabel = backlog, is_multilabel
        if self._weight_kind != "f" and weights is not None:
            self._weight_kind = "f" if weights.dtype.kind == "f" else "i"
        return n

    def _count_backlog(self) -> None:
        with self._lock:
            if self._backlog is not None and self._backlog.rows:
                self._count(read_targets(*self._backlog.take(), is_chunk=True))

    def _count(self, chunk: Targets) -> None:
        classes = chunk.classes
        if chunk._is_multilabel:
            self._add_outcomes(chunk, *chunk._outcomes())
            if isinstance(chunk.truth, np.ndarray):
                add_dense_rows(self._by_sample, chunk.truth, chunk.pred, chunk.weights)
            else:
                add_distinct_rows(self._by_sample, *chunk._sample_outcomes(None))
        elif len(classes) ** 2 <= max(chunk.n // 8, _FEW_CELLS):
            rows = self._add_outcomes(chunk, *outcomes_of_pairs(pairs := chunk._pairs(classes)))
            if self._matrix is not None:
                self._matrix.add_table(rows, pairs, self._matrix_size())
        else:  # A large matrix is slow to reach, so only the wrong predictions go there one by one.
            outcomes, truth, pred, weights = sift_misses(
                chunk.truth, chunk.pred, chunk.weights, len(classes)
            )
            rows = self._add_outcomes(chunk, outcomes, chunk._check_weights())
            if self._matrix is not None:
                size = self._matrix_size()
                self._matrix.add_pairs(rows, rows, outcomes[:, TP], size)
                self._matrix.add_pairs(recode(truth, rows), recode(pred, rows), weights, size)

    def _add_outcomes(self, other: LabelScores, outcomes: Floats, total: float) -> np.ndarray:
        """Returns the rows of the other's classes."""
        rows = self._make_room(other, total)
        add_table(self._by_class, rows, outcomes, False)
        return rows

    def _matrix_size(self) -> int:
        return min(self._by_class.shape[1], self.max_matrix_classes)

    def _merge(self, other: Self) -> None:
        if not other.n_samples:
            return
        self._count_backlog()
        other._count_backlog()
        rows = self._add_outcomes(other, other._by_class.sum(0)[other._rows], other._total)
        if other._by_sample:
            add_distinct_rows(self._by_sample, *other._distinct_rows())
        if other._matrix is None:
            self._matrix = None
        elif self._matrix is not None:
            self._matrix.add_table(rows, other._whole_matrix(), self._matrix_size())

    def _check_fits(self, is_multilabel: bool, classes: list[Label]) -> None:
        if self._classes and (
            is_multilabel != self._is_multilabel or (is_multilabel and classes != self._classes)
        ):
            raise ValueError("every chunk must be labels, or every one indicators of one width")
        check_same_kind(self._classes, classes, "the chunks")

    def _make_room(self, other: LabelScores, total: float) -> np.ndarray:
        """Take in all but the counts. Returns the rows of the other's classes."""
        self._check_fits(other._is_multilabel, other.classes)
        if not math.isfinite(self._total + total):
            raise ValueError("the sum of sample_weight overflows")
        rows = self._rows
        if other.classes != self._classes:
            classes, old, places = merge_classes(self._classes, other.classes)
            if len(classes) > len(self._classes):
                self._add_classes(classes, old, other._is_multilabel)
            rows = self._rows[places]
        self._total += total
        self._true_classes.update(other._true_classes)
        if self._weight_kind != "f":
            self._weight_kind = other._weight_kind or self._weight_kind
        return rows

    def _add_classes(self, classes: list[Label], old: np.ndarray, is_multilabel: bool) -> None:
        """`old` has the places of the present classes among these."""
        count, known = len(classes), len(old)
        if count > self._by_class.shape[1]:
            self._by_class = _with_room(self._by_class, max(count, known + known // 4), 4)
        if is_multilabel or count > self.max_matrix_classes:
            self._matrix = None
        rows, is_new = np.empty(count, np.uint32), np.ones(count, bool)
        rows[old], is_new[old] = self._rows, False
        rows[is_new] = np.arange(known, count)
        self._classes, self._is_multilabel, self._rows = classes, is_multilabel, rows

    def __getstate__(self) -> dict[str, Any]:
        self._count_backlog()
        state = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        state["_true_classes"] = sorted(self._true_classes)
        state["_matrix"] = None if self._matrix is None else self._whole_matrix()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        ConfusionCounts.__init__(self)
        vars(self).update(state, _true_classes=set(state["_true_classes"]), _matrix=None)
        # The kernels need arrays that are aligned and ours to write, unlike a pickle's buffers.
        self._by_class, self._rows = self._by_class.copy(), self._rows.copy()
        if state["_matrix"] is not None:
            self._matrix = _PairCounts()
            self._matrix.add_table(self._rows, state["_matrix"], self._matrix_size())

    def _classes_in_truth(self) -> set[Label]:
        self._count_backlog()
        return self._true_classes

    def _check_counted(self) -> None:
        self._count_backlog()
        self._check_seen(self._total)

    def _outcomes(self) -> tuple[Floats, float]:
        self._check_counted()
        outcomes = self._by_class.sum(0)[self._rows]
        if self._is_multilabel:
            return outcomes, float(outcomes[0].sum())
        return with_true_negatives(outcomes)

    def _distinct_rows(self) -> tuple[Floats, Floats]:
        return np.array(list(self._by_sample), float), np.sum(list(self._by_sample.values()), 1)

    def _sample_outcomes(self, columns: list[int] | None) -> tuple[Floats, Floats]:
        self._check_counted()
        if columns not in (None, self._classes):
            raise ValueError("average='samples' cannot pick labels afterwards: pick the columns")
        return self._distinct_rows()

    def _whole_matrix(self) -> Floats:
        if self._matrix is None:
            raise ValueError(
                f"{len(self._classes)} classes are too many for the confusion matrix to have been "
                "kept: raise max_matrix_classes"
            )
        with self._lock:
            sums, errors = self._matrix.table(self._matrix_size())
        whole = sums + errors if self._weight_kind else sums.copy()
        if np.array_equal(self._rows, np.arange(len(whole))):
            return whole
        return whole.take(self._rows, 0).take(self._rows, 1)

    def _pairs(self, labels: list[Label]) -> Floats:
        self._check_counted()
        whole = self._whole_matrix()
        if labels == self._classes:
            return whole
        places = np.array(positions(self._classes, labels))  # Those left out go to a spare place.
        matrix = np.zeros((len(labels) + 1, len(labels) + 1))
        matrix[places[:, None], places] = whole
        return matrix[:-1, :-1].copy()


_NOT_PICKLED = ("_backlog", "_lock")
