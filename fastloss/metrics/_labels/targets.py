"""Reads true and predicted labels, and counts them when a score asks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss._kernels.metrics.labels.counting import count_outcomes, count_pairs
from fastloss._kernels.metrics.labels.indicators import count_dense, count_sparse
from fastloss.metrics._checks import (
    Floats,
    as_numbers,
    as_weights,
    check_lengths,
    check_names,
    check_total,
    checked_sum,
)
from fastloss.metrics._encoding import (
    Label,
    Labels,
    among_both,
    as_indicators,
    as_labels,
    is_matrix,
    read_target,
)
from fastloss.metrics._labels.scores import LabelScores


class Targets(LabelScores):
    """True and predicted targets with their weights. A chunk of a stream may weigh nothing."""

    __slots__ = (
        "_counted",
        "_weight_kind",
        "given_weights",
        "is_chunk",
        "n",
        "pred",
        "truth",
        "weights",
    )

    def __init__(
        self, truth: Any, pred: Any, n: int, sample_weight: ArrayLike | None, is_chunk: bool
    ) -> None:
        self.truth, self.pred, self.n, self.is_chunk = truth, pred, n, is_chunk
        self._counted: tuple[Floats, float] | None = None
        self._weight_kind = ""
        if sample_weight is not None:
            sample_weight = self.given_weights = as_numbers(sample_weight, "sample_weight")
            self._weight_kind = "f" if sample_weight.dtype.kind == "f" else "i"
        self.weights = as_weights(sample_weight, n)

    def _check_weights(self) -> float:
        """For the counts that do not add up the weights themselves."""
        return float(self.n) if self.weights is None else checked_sum(self.weights, self.is_chunk)


class ComparableTargets(Targets):
    """Integers or strings of one dtype, which can be compared as they are. It knows no classes."""

    __slots__ = ()
    _is_multilabel = False

    def _matches(self) -> tuple[float, float]:
        right, wrong = kernels("metrics.labels.encoding").count_matches(
            self.truth, self.pred, self.weights
        )
        check_total(right + wrong, self.weights, self.is_chunk)
        return right, wrong


class EncodedTargets(ComparableTargets):
    """Codes into the classes of both targets together."""

    __slots__ = ("_true_classes", "classes")

    def __init__(
        self, truth: Labels, pred: Labels, sample_weight: ArrayLike | None, is_chunk: bool
    ) -> None:
        check_lengths(len(truth.codes), len(pred.codes), "y_pred", is_chunk)
        self.classes, true_codes, pred_codes = among_both(truth, pred)
        self._true_classes = truth.classes
        Targets.__init__(self, true_codes, pred_codes, len(true_codes), sample_weight, is_chunk)

    def _outcomes(self) -> tuple[Floats, float]:
        if self._counted is None:
            counted = count_outcomes(self.truth, self.pred, self.weights, len(self.classes))
            check_total(counted[1], self.weights, self.is_chunk)
            self._counted = counted
        return self._counted

    def _matrix_by(self, count: Callable[..., np.ndarray], labels: list[Label]) -> np.ndarray:
        if labels == self.classes:
            return count(self.truth, self.pred, len(labels))
        # One more row and column take the labels left out.
        truth, pred = (Labels(self.classes, c).codes_among(labels) for c in (self.truth, self.pred))
        return count(truth, pred, len(labels) + 1)[:-1, :-1].copy()

    def _count_in_floats(self, truth: np.ndarray, pred: np.ndarray, size: int) -> Floats:
        matrix = count_pairs(truth, pred, self.weights, size)
        if self.weights is not None:
            with np.errstate(all="ignore"):
                check_total(matrix.sum(), self.weights, self.is_chunk)
        return matrix

    def _count_in_integers(self, truth: np.ndarray, pred: np.ndarray, size: int) -> np.ndarray:
        if (
            self.weights is not None or size * size < 8 * self.n + 10_000
        ):  # Else it is mostly zeros.
            matrix = self._count_in_floats(truth, pred, size)
            if self.weights is None or np.abs(matrix).max() < 2**53:
                return matrix.astype(np.int64)
        exact = np.zeros(size * size, np.int64)
        weights = 1 if self.weights is None else self.given_weights.astype(np.int64)
        np.add.at(exact, truth * np.intp(size) + pred, weights)
        return exact.reshape(size, size)

    def _pairs(self, labels: list[Label]) -> Floats:
        return self._matrix_by(self._count_in_floats, labels)

    def _whole_pairs(self, labels: list[Label]) -> np.ndarray:
        return self._matrix_by(self._count_in_integers, labels)


class IndicatorTargets(Targets):
    """Two boolean arrays, or two CSR matrices."""

    __slots__ = ("_true_classes", "classes")
    _is_multilabel = True

    def __init__(
        self, truth: Any, pred: Any, sample_weight: ArrayLike | None, is_chunk: bool
    ) -> None:
        check_lengths(truth.shape[0], pred.shape[0], "y_pred", is_chunk)
        if truth.shape != pred.shape:
            raise ValueError(f"y_true has {truth.shape[1]} columns, but y_pred has {pred.shape[1]}")
        truth, pred = as_indicators(truth, "y_true"), as_indicators(pred, "y_pred")
        if isinstance(truth, np.ndarray) != isinstance(pred, np.ndarray):
            truth, pred = (
                m if isinstance(m, np.ndarray) else m.astype(bool).toarray() for m in (truth, pred)
            )
        self.classes = self._true_classes = list(range(truth.shape[1]))
        Targets.__init__(self, truth, pred, truth.shape[0], sample_weight, is_chunk)

    def _count(self, truth: Any, pred: Any, by_sample: bool) -> Floats:
        count = count_dense if isinstance(truth, np.ndarray) else count_sparse
        return count(truth, pred, self.weights, by_sample)

    def _outcomes(self) -> tuple[Floats, float]:
        if self._counted is None:
            self._counted = self._count(self.truth, self.pred, False), self._check_weights()
        return self._counted

    def _sample_outcomes(self, columns: list[int] | None) -> tuple[Floats, Floats | None]:
        self._check_weights()
        truth, pred = self.truth, self.pred
        if columns is not None:
            truth, pred = truth[:, columns], pred[:, columns]
        return self._count(truth, pred, True), self.weights


def read_targets(
    y_true: Any,
    y_pred: Any,
    sample_weight: ArrayLike | None,
    *,
    matches_only: bool = False,
    is_chunk: bool = False,
) -> Targets:
    truth, pred = y_true, y_pred
    if not (type(truth) is type(pred) is np.ndarray and truth.ndim == pred.ndim == 1):
        check_names(y_true, y_pred, "y_pred", sample_weight)
        truth, pred = read_target(y_true, "y_true"), read_target(y_pred, "y_pred")
        if is_matrix(truth) != is_matrix(pred):
            raise ValueError(
                "one target is an indicator matrix and the other is a vector of labels"
            )
        if is_matrix(truth):
            return IndicatorTargets(truth, pred, sample_weight, is_chunk)
    if (
        matches_only
        and type(truth) is type(pred) is np.ndarray
        and truth.dtype == pred.dtype
        and truth.dtype.num == pred.dtype.num  # C's long can equal its int or its long long.
        and truth.dtype.isnative
        and truth.dtype.kind in "iubU"
        and truth.itemsize > 0
    ):
        check_lengths(len(truth), len(pred), "y_pred")
        return ComparableTargets(truth, pred, len(truth), sample_weight, is_chunk)
    truth, pred = as_labels(truth, "y_true"), as_labels(pred, "y_pred")
    return EncodedTargets(truth, pred, sample_weight, is_chunk)
