"""The scores of predicted labels for many problems at once: groups, or thresholds."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss.metrics._checks import Floats
from fastloss.metrics._encoding import Label, as_label_list, positions
from fastloss.metrics._labels.ratios import FN, FP, TN, TP, Ratios, ZeroDivision
from fastloss.metrics._labels.scores import LabelScores, likelihood_ratios

# The methods that give what the functions of these names give for each problem.
NUMERIC_SCORES = (
    "accuracy_score",
    "balanced_accuracy_score",
    "class_likelihood_ratios",
    "cohen_kappa_score",
    "f1_score",
    "fbeta_score",
    "hamming_loss",
    "jaccard_score",
    "matthews_corrcoef",
    "negative_likelihood_ratio",
    "positive_likelihood_ratio",
    "precision_score",
    "recall_score",
    "specificity_score",
    "zero_one_loss",
)


class ManyOutcomes(LabelScores):
    """Each score has a first axis over the problems. The options must have been checked.

    Row i of `outcomes` is of the class `codes[i]` in the problem `problems[i]`. A class that does
    not turn up in a problem has no row there.
    """

    stand_in_alone = 0.0  # For an undefined ratio that is not averaged with others.

    def __init__(
        self,
        classes: list[Label],
        outcomes: Floats,
        codes: np.ndarray,
        problems: np.ndarray,
        is_multilabel: bool = False,
    ) -> None:
        self.classes, self._is_multilabel = classes, is_multilabel
        self.outcomes, self.codes, self.problems = outcomes, codes, problems
        self.count = int(problems[-1]) + 1

    def _sums(self, by_row: Any) -> Any:
        return np.bincount(self.problems, by_row, self.count)

    def _totals(self) -> Floats:
        totals = np.empty(self.count)
        totals[self.problems] = self.outcomes @ np.ones(4)
        return totals

    def _table(self, labels: list[Label]) -> Floats:
        """The outcomes by problem and label."""
        distinct = list(dict.fromkeys(labels))
        table = np.zeros((self.count, len(distinct) + 1, 4))  # The others go to a spare column.
        table[..., TN] = self._totals()[:, None]
        columns = np.array(positions(self.classes, distinct))[self.codes]
        table.reshape(-1, 4)[self.problems * table.shape[1] + columns] = self.outcomes
        return table[:, :-1] if distinct == labels else table[:, positions(labels, distinct)]

    def _by_sample(self, labels: ArrayLike | None) -> tuple[Floats, Floats | None, np.ndarray]:
        """The outcomes of each sample of indicator matrices, its weight, and its problem."""
        raise NotImplementedError

    def _matches(self) -> tuple[Any, Any]:
        if not self._is_multilabel:
            return self._sums(self.outcomes[:, TP]), self._sums(self.outcomes[:, FN])
        outcomes, weights, problems = self._by_sample(None)
        is_wrong = outcomes[:, FP] + outcomes[:, FN] != 0
        right, wrong = (
            np.bincount(2 * problems + is_wrong, weights, 2 * self.count).reshape(-1, 2).T
        )
        return right, wrong

    def hamming_loss(self) -> Any:
        if not self._is_multilabel:
            return self.zero_one_loss()
        wrong = self._sums(self.outcomes[:, FP] + self.outcomes[:, FN])
        return wrong / self._totals() / len(self.classes)

    def multilabel_confusion_matrix(self, *, labels: ArrayLike | None = None) -> np.ndarray:
        table = self._table(self.classes if labels is None else as_label_list(labels))
        return table.reshape(self.count, -1, 2, 2)

    def balanced_accuracy_score(self, *, adjusted: bool = False) -> Any:
        support = self.outcomes[:, TP] + self.outcomes[:, FN]
        recalls = self._sums(np.where(support == 0, 0, self.outcomes[:, TP] / support))
        count = self._sums(support != 0)
        if adjusted:
            return np.where(count == 1, math.nan, (recalls - 1) / (count - 1))
        return recalls / count

    def _shares(self) -> Floats:
        """TN, FP, FN and TP, over a power of two near the total so that products stay in range."""
        return np.ldexp(self.outcomes.T, -np.frexp(self._totals())[1][self.problems])

    def matthews_corrcoef(self) -> Any:
        tn, fp, fn, tp = self._shares()
        spread = 1.0
        for side in tp + fn, tp + fp:
            spread = spread * self._sums(side * (self._sums(side)[self.problems] - side))
        return np.where(spread <= 0, 0, self._sums(tp * tn - fp * fn) / np.sqrt(spread)).clip(-1, 1)

    def cohen_kappa_score(
        self,
        *,
        labels: ArrayLike | None = None,
        weights: str | None = None,
        replace_undefined_by: float = math.nan,
    ) -> Any:
        """None where it takes the confusion matrices."""
        if labels is not None or weights is not None:
            return None
        _, fp, fn, tp = self._shares()
        total = self._sums(tp + fp)
        by_chance = self._sums((tp + fn) * (total[self.problems] - (tp + fp)))
        return np.where(
            by_chance == 0, replace_undefined_by, 1 - self._sums(fn) * total / by_chance
        )

    def class_likelihood_ratios(
        self, *, labels: ArrayLike | None = None, replace_undefined_by: Any = math.nan
    ) -> Any:
        positive = (self.classes if labels is None else as_label_list(labels))[-1:]
        return np.stack(likelihood_ratios(self._table(positive)[:, 0], replace_undefined_by), 1)

    def _ratios(
        self,
        labels: ArrayLike | None,
        pos_label: Label,
        average: str | None,
        zero_division: ZeroDivision,
    ) -> Ratios:
        outcomes, problems, weights = self.outcomes, self.problems, None
        if average == "binary":
            labels = [pos_label]
        if average == "samples":
            outcomes, weights, problems = self._by_sample(labels)
        elif labels is not None or average is None:
            table = self._table(self.classes if labels is None else as_label_list(labels))
            outcomes, problems = table.reshape(-1, 4), np.arange(self.count).repeat(table.shape[1])
        if average == "micro":
            outcomes = np.stack([np.bincount(problems, column) for column in outcomes.T], 1)
        elif average == "weighted":
            weights = outcomes[:, TP] + outcomes[:, FN]
        ratios = _ManyRatios(outcomes, weights, average, zero_division)
        ratios.problems, ratios.count, ratios.alone = problems, self.count, self.stand_in_alone
        return ratios


class _ManyRatios(Ratios):
    problems: np.ndarray
    count: int
    alone: float

    def _ratio(self, name: str, hits: Floats, errors: Floats) -> Floats:
        cases, is_averaged = hits + errors, self.average in ("macro", "weighted", "samples")
        scores, counted = hits / cases, np.ones(len(cases))
        if (undefined := cases == 0).any():
            stand_in = self._stand_in(name)
            if self.zero_division == "warn" and not is_averaged:
                stand_in = self.alone
            if is_averaged and math.isnan(stand_in):
                stand_in = counted[undefined] = 0
            scores[undefined] = stand_in
        if not is_averaged:
            return scores.reshape(self.count, -1) if self.average is None else scores
        plain = np.bincount(self.problems, scores) / np.bincount(self.problems, counted)
        if self.weights is None:
            return plain
        total = np.bincount(self.problems, self.weights * counted)
        return np.where(
            total == 0, plain, np.bincount(self.problems, self.weights * scores) / total
        )
