"""Scores of how a model orders the documents of a query, or the labels of a sample.

Each row of the two matrices is a query. `by_group` takes queries of unequal lengths, as vectors.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss.metrics._areas import exact_scores
from fastloss.metrics._checks import (
    Floats,
    as_numbers,
    as_weights,
    check_everywhere,
    check_finite,
    check_flag,
    check_names,
    check_whole,
    checked_sum,
    is_real,
    is_sparse,
    reject,
)
from fastloss.metrics._encoding import as_indicators

_OF_INDICATORS = ("coverage", "ranking_loss", "average_precision")


@functools.lru_cache(8)
def _discounts(depth: int, log_base: float) -> Floats:
    return math.log(log_base) / np.log(np.arange(2.0, depth + 2))


class QueryScore(NamedTuple):
    """A metric of the kernel, with its options."""

    name: str
    k: int | None = None
    log_base: float = 2
    ignore_ties: bool = False

    @property
    def fewest_documents(self) -> int:
        return 1 if self.name in ("average_precision", "reciprocal_rank") else 2

    def read(self, y_true: Any, y_score: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        if self.k is not None:
            check_whole("k", self.k, 1)
        if not (is_real(self.log_base) and 0 < self.log_base < math.inf):
            reject("log_base", self.log_base, "a number above 0")
        check_flag("ignore_ties", self.ignore_ties)
        check_names(y_true, y_score, "y_score")
        if self.name in _OF_INDICATORS[1:] and is_sparse(y_true):
            y_true = as_indicators(y_true, "y_true").astype(bool).toarray()
        truth, scores = as_numbers(y_true, "y_true"), as_numbers(y_score, "y_score")
        if truth.shape != scores.shape or not truth.size:
            raise ValueError(
                "y_true and y_score must have one shape and not be empty, but they have "
                f"{truth.shape} and {scores.shape}"
            )
        return truth, exact_scores(scores)[0]

    def of_segments(
        self, truth: np.ndarray, scores: np.ndarray, offsets: np.ndarray, longest: int, order: Any
    ) -> Floats:
        """`order` takes either array to a vector in which the queries stand at `offsets`."""
        # Only the gains have discounts; the reciprocal rank takes its depth from their number.
        depth = 0 if self.name in _OF_INDICATORS else min(longest, self.k or longest)
        options = offsets, _discounts(depth, float(self.log_base)), self.ignore_ties
        score = kernels("metrics.ranking.queries").score_queries
        values = score(self.name, order(truth), order(scores), *options)
        if not math.isnan(values[values.argmax()]):  # A NaN counts as the largest.
            return values
        check_finite(truth, "y_true")
        check_finite(scores, "y_score")
        if self.name in _OF_INDICATORS:
            return score(self.name, order(as_indicators(truth, "y_true")), order(scores), *options)
        if self.name != "dcg":
            check_everywhere(truth >= 0, truth, "y_true", "a relevance must be at least 0")
        return values

    def of_rows(self, truth: np.ndarray, scores: np.ndarray) -> Floats:
        if truth.ndim != 2 or truth.shape[1] < self.fewest_documents:
            raise ValueError(
                f"y_true must have a row of at least {self.fewest_documents} entries for each "
                f"query, got shape {truth.shape}; by_group takes vectors, a group for each query"
            )
        offsets = np.arange(0, truth.size + 1, truth.shape[1], dtype=np.intp)
        return self.of_segments(truth, scores, offsets, truth.shape[1], np.ndarray.ravel)

    def mean(self, y_true: Any, y_score: ArrayLike, sample_weight: ArrayLike | None) -> float:
        values = self.of_rows(*self.read(y_true, y_score))
        if (weights := as_weights(sample_weight, len(values))) is None:
            return float(values.sum()) / len(values)
        return float((values * weights).sum()) / checked_sum(weights)


def dcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    log_base: float = 2,
    sample_weight: ArrayLike | None = None,
    ignore_ties: bool = False,
) -> float:
    """The mean over queries of the sum of `relevance / log(rank + 1)` over the `k` first ranks.

    Documents with equal scores share their relevance. With `ignore_ties`, the later ranks first.
    """
    return QueryScore("dcg", k, log_base, ignore_ties).mean(y_true, y_score, sample_weight)


def ndcg_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_ties: bool = False,
) -> float:
    """`dcg_score` with each query's gain divided by that of its best order; 0 if that is 0."""
    return QueryScore("ndcg", k, 2, ignore_ties).mean(y_true, y_score, sample_weight)


def mean_reciprocal_rank(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    k: int | None = None,
    sample_weight: ArrayLike | None = None,
    ignore_ties: bool = False,
) -> float:
    """The mean of 1 over the rank of the first relevance above 0, or of 0 if that is beyond `k`.

    Equal scores give the mean over their orders. With `ignore_ties`, the later ranks first.
    """
    return QueryScore("reciprocal_rank", k, 2, ignore_ties).mean(y_true, y_score, sample_weight)


def coverage_error(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean number of labels that score at least as high as a sample's lowest true one."""
    return QueryScore("coverage").mean(y_true, y_score, sample_weight)


def label_ranking_loss(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean share of pairs of a true and a false label in which the true one is not ahead."""
    return QueryScore("ranking_loss").mean(y_true, y_score, sample_weight)


def label_ranking_average_precision_score(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean of each sample's average precision over its labels; 1 if none or all are true."""
    return QueryScore("average_precision").mean(y_true, y_score, sample_weight)


KERNEL_NAMES: dict[Any, str] = {
    dcg_score: "dcg",
    ndcg_score: "ndcg",
    mean_reciprocal_rank: "reciprocal_rank",
    coverage_error: "coverage",
    label_ranking_loss: "ranking_loss",
    label_ranking_average_precision_score: "average_precision",
}
