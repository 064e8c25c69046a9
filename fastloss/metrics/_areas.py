"""ROC AUC and average precision as binary problems, and the average over those problems.

A table of areas has four numbers on its last axis: the ROC curve's mean height, the average
precision, and the weight of the positives and of the negatives.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastloss._core.runtime import kernels
from fastloss._kernels.metrics.ranking.resampling import areas_by_segment
from fastloss.metrics._checks import Floats, Score, check_finite, check_total, checked_sum
from fastloss.metrics._class_scores import codes_of_indicators
from fastloss.metrics._encoding import Labels
from fastloss.metrics._warnings import warn, warn_undefined

if TYPE_CHECKING:
    from fastloss._kernels.metrics.ranking.ranks import Ranking

_ONE_CLASS = "ROC AUC is undefined when y_true has only one class"
_NO_POSITIVE = "y_true has no positive sample, so the average precision is 0"
_TURNS_BACK = "a negative sample_weight makes the ROC curve turn back, so it has no area"


def ranking_of(
    codes: np.ndarray | None, positive: int, scores: np.ndarray, weights: Floats | None
) -> Ranking:
    ranking = kernels("metrics.ranking.ranks").rank(codes, positive, scores, weights)
    if ranking is None:
        check_finite(scores, "y_score")
        raise ValueError("y_score changed while it was being read")
    check_total(ranking.negative_weight + ranking.positive_weight, weights)
    return ranking


def exact_scores(scores: np.ndarray, name: str = "y_score") -> tuple[np.ndarray, np.ndarray | None]:
    """Scores that float64 keeps apart: themselves, or their ranks and the distinct values."""
    if scores.dtype.kind == "f":
        if scores.itemsize <= 8:
            return scores, None
        check_finite(scores, name)
    elif scores.itemsize < 8 or max(-int(scores.min()), int(scores.max())) <= 2**53:
        return scores, None
    distinct, ranks = np.unique(scores, return_inverse=True)
    return ranks.reshape(scores.shape), distinct


class Problem(NamedTuple):
    """One class against others."""

    codes: np.ndarray
    positive: int
    scores: np.ndarray
    samples: np.ndarray | None = None  # To which each entry belongs, rising; None if its own.

    def spread(self, by_sample: Any) -> Any:
        """Something that each sample has, or None, for each entry."""
        return by_sample if by_sample is None or self.samples is None else by_sample[self.samples]


@dataclass(slots=True)
class AreaScore:
    """The checked arguments of `roc_auc_score`, or without `max_fpr` of average precision."""

    truth: Labels | np.ndarray
    scores: np.ndarray
    weights: Floats | None
    max_fpr: float | None
    average: str | None = "binary"
    positive: int = 1  # Of a binary problem.
    by_pairs: bool = False

    def problems(self) -> Iterator[Problem]:
        truth: Any = self.truth
        scores = self.scores
        if self.average == "binary":
            yield Problem(truth.codes, self.positive, scores)
        elif self.by_pairs:
            members = _class_members(truth)
            for own, rival in itertools.permutations(members, 2):
                rows = np.sort(np.concatenate((members[own], members[rival])), kind="stable")
                yield Problem(truth.codes[rows], own, scores[rows, own], rows)
        elif self.average == "micro":
            samples = np.arange(len(scores)).repeat(scores.shape[1])
            yield Problem(self._entry_codes(), 1, scores.ravel(), samples)
        else:
            for j, column in enumerate(_columns(scores)):
                if isinstance(truth, Labels):
                    yield Problem(truth.codes, j, column)
                else:
                    yield Problem(codes_of_indicators(truth[:, j]), 1, column)

    def averaged(self, table: Floats) -> Any:
        """The score, from a table whose last axis but one runs over the `problems`."""
        values, positives, negatives = self._of_each(table), table[..., 2], table[..., 3]
        if self.average is None:
            return values
        if self.average in ("binary", "micro"):
            return values[..., 0]
        if self.by_pairs:  # A class that is absent has no part in the mean.
            shares = positives + negatives if self.average == "weighted" else 1
            return _mean(values, shares * ((positives > 0) & (negatives > 0)))
        if self.average == "weighted":
            return np.where(positives.any(-1), _mean(values, positives), 0)
        return values.mean(-1)

    def by_sample(self) -> Floats:
        """Each row of an indicator matrix as a binary problem of its own."""
        offsets = np.arange(0, self.scores.size + 1, self.scores.shape[1], dtype=np.intp)
        scores, limit = self.scores.ravel(), self.max_fpr or 1
        table = areas_by_segment(self._entry_codes(), 1, scores, None, offsets, limit)
        self._warn_about(table)
        return self._of_each(table)

    def value(self) -> Score:
        truth: Any = self.truth
        if self.average == "binary":
            return self._of_one(self._areas(truth.codes, self.positive, self.scores, self.weights))
        if self.average == "samples":
            if self.weights is not None:
                checked_sum(self.weights)
            values = self.by_sample()
            return float(values.mean() if self.weights is None else _mean(values, self.weights))
        if self.by_pairs:
            rows = list(self._areas_of_pairs(truth))
        else:
            rows = [self._areas(*p[:3], p.spread(self.weights)) for p in self.problems()]
        table = np.reshape(rows or [(0.0, 0.0, 0.0, 0.0)], (-1, 4))
        self._warn_about(table)
        score = self.averaged(table)
        return score if self.average is None else float(score)

    def _entry_codes(self) -> np.ndarray:
        truth = self.truth
        if isinstance(truth, Labels):
            truth = truth.codes[:, None] == np.arange(self.scores.shape[1])
        return codes_of_indicators(truth)

    def _areas(self, *problem: Any) -> tuple[float, float, float, float]:
        ranking = ranking_of(*problem)
        if self.max_fpr and ranking.has_falling_rate():
            raise ValueError(_TURNS_BACK)
        return ranking.areas(self.max_fpr or 1)

    def _areas_of_pairs(self, truth: Labels) -> Iterator[tuple[float, float, float, float]]:
        """Hand and Till's pairs of classes, with each column sorted once."""
        members = _class_members(truth)
        for own, column in enumerate(_columns(self.scores)):
            if own in members:
                ranking = ranking_of(None, 0, column[members[own]], None)
                for rival in members.keys() - {own}:
                    yield ranking.areas(1, ranking_of(None, 0, column[members[rival]], None))

    def _standardised(self, height: Any) -> Any:
        """McClish's partial area: chance gives 0.5 and perfection 1."""
        limit = self.max_fpr or 1
        return height if limit == 1 else 0.5 + (height - 0.5 * limit) / (2 - limit)

    def _of_one(self, areas: tuple[float, float, float, float]) -> float:
        height, precision, positives, negatives = areas
        if self.max_fpr and positives > 0 and negatives > 0:
            return self._standardised(height)
        if not self.max_fpr and positives != 0:
            return max(0.0, precision)
        self._warn_about(np.array(areas))
        return math.nan if self.max_fpr else 0.0

    def _of_each(self, table: Floats) -> Floats:
        """Without a positive, average precision is NaN alone, and counts as 0 among others."""
        height, precision, positives, negatives = (table[..., i] for i in range(4))
        if self.max_fpr:
            return np.where((positives > 0) & (negatives > 0), self._standardised(height), math.nan)
        stand_in = math.nan if self.average == "binary" else 0
        return np.where(positives == 0, stand_in, np.maximum(precision, 0))

    def _warn_about(self, table: Floats) -> None:
        if self.max_fpr and not (table[..., 2:] > 0).all():
            warn_undefined(_ONE_CLASS)
        elif not self.max_fpr and not table[..., 2].all():
            warn(_NO_POSITIVE)


def _columns(scores: np.ndarray) -> Iterator[np.ndarray]:
    """Columns of a wide matrix are copied several at a time, so each cache line is read once."""
    for first in range(0, scores.shape[1], 16):
        block = scores[:, first : first + 16]
        yield from (block.copy() if scores.strides[0] > 256 else block).T


def _class_members(truth: Labels) -> dict[int, np.ndarray]:
    """The samples of each code that occurs."""
    counts = np.bincount(truth.codes)
    members = np.split(truth.codes.argsort(kind="stable"), counts.cumsum()[:-1])
    return {code: members[code] for code in np.flatnonzero(counts).tolist()}


@np.errstate(invalid="ignore")
def _mean(values: Floats, shares: np.ndarray) -> Any:
    """A share of 0 hides a NaN."""
    return (np.where(shares == 0, 0, values) * shares).sum(-1) / shares.sum(-1)
