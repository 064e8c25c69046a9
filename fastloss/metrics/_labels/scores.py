"""Every score of predicted labels, as a function of counts.

The one-shot functions and `fastloss.streaming.ConfusionCounts` differ only in where the counts
come from. A table of outcomes has the columns TN, FP, FN and TP.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss.metrics._checks import (
    Floats,
    check_between,
    check_choice,
    check_flag,
    check_pos_label,
    check_whole,
    is_real,
    reject,
)
from fastloss.metrics._encoding import Label, as_label_list, check_same_kind, positions
from fastloss.metrics._labels.ratios import FN, FP, TP, Ratios, Score, ZeroDivision
from fastloss.metrics._labels.report import format_report, row_names
from fastloss.metrics._warnings import warn, warn_undefined

_AVERAGES = ("binary", "micro", "macro", "weighted", "samples", None)


class LabelScores:
    """The scores of `fastloss.metrics`, with its options, from counts that a subclass supplies."""

    __slots__ = ()

    classes: list[Label]  # Sorted; for indicator matrices, the column numbers.
    _true_classes: Collection[Label]
    _is_multilabel: bool
    _weight_kind: str  # "" without weights, "i" for integers, otherwise "f".

    def _outcomes(self) -> tuple[Floats, float]:
        """A row of outcomes for each class, and the total weight."""
        raise NotImplementedError

    def _sample_outcomes(self, columns: list[int] | None) -> tuple[Floats, Floats | None]:
        """Unweighted rows of outcomes for the samples of indicator matrices, and their weights."""
        raise NotImplementedError

    def _pairs(self, labels: list[Label]) -> Floats:
        """The confusion matrix of these labels, as a new array."""
        raise NotImplementedError

    def _classes_in_truth(self) -> Collection[Label]:
        return self._true_classes

    def _whole_pairs(self, labels: list[Label]) -> np.ndarray:
        return self._pairs(labels).astype(np.int64)

    def _matches(self) -> tuple[float, float]:
        """The weight of the samples that are wholly right, and of the others."""
        if not self._is_multilabel:
            outcomes = self._outcomes()[0]
            return float(outcomes[:, TP].sum()), float(outcomes[:, FN].sum())
        outcomes, weights = self._sample_outcomes(None)
        right = outcomes[:, FP] + outcomes[:, FN] == 0
        if weights is None:
            count = np.count_nonzero(right)
            return float(count), float(len(right) - count)
        return float((weights * right).sum()), float((weights * ~right).sum())

    def accuracy_score(self, *, normalize: bool = True) -> float:
        check_flag("normalize", normalize)
        right, wrong = self._matches()
        return right / (right + wrong) if normalize else right

    def zero_one_loss(self, *, normalize: bool = True) -> float:
        check_flag("normalize", normalize)
        right, wrong = self._matches()
        return wrong / (right + wrong) if normalize else wrong

    def hamming_loss(self) -> float:
        if not self._is_multilabel:
            return self.zero_one_loss()
        outcomes, total = self._outcomes()
        return float(outcomes[:, FP : FN + 1].sum()) / total / len(outcomes)

    def confusion_matrix(
        self, *, labels: ArrayLike | None = None, normalize: str | None = None
    ) -> np.ndarray:
        check_choice("normalize", normalize, ("true", "pred", "all", None))
        chosen = self._matrix_labels(labels)
        if normalize is None:
            return self._pairs(chosen) if self._weight_kind == "f" else self._whole_pairs(chosen)
        matrix = self._pairs(chosen)
        sums = matrix.sum({"true": 1, "pred": 0, "all": None}[normalize], keepdims=True)
        sums[sums == 0] = math.inf
        matrix /= sums
        return matrix

    def multilabel_confusion_matrix(self, *, labels: ArrayLike | None = None) -> np.ndarray:
        chosen = None if labels is None else as_label_list(labels)
        return self._counts(self._chosen_outcomes(chosen)).reshape(-1, 2, 2)

    def balanced_accuracy_score(self, *, adjusted: bool = False) -> float:
        check_flag("adjusted", adjusted)
        outcomes = self._single_label_outcomes()[0]
        found = outcomes[:, TP]
        support = found + outcomes[:, FN]
        if np.count_nonzero(support) < len(support):
            warn("y_pred has classes that y_true lacks; balanced accuracy leaves them out")
            found, support = found[support != 0], support[support != 0]
        recalls = (found / support).sum()
        return float((recalls - 1) / (len(found) - 1) if adjusted else recalls / len(found))

    def matthews_corrcoef(self) -> float:
        tn, fp, fn, tp = _rescaled(*self._single_label_outcomes()).T
        true, predicted = tp + fn, tp + fp
        spread = float((true * (true.sum() - true)).sum())
        spread *= float((predicted * (predicted.sum() - predicted)).sum())
        if spread <= 0:
            return 0.0
        return max(-1.0, min(1.0, float((tp * tn - fp * fn).sum()) / math.sqrt(spread)))

    def cohen_kappa_score(
        self,
        *,
        labels: ArrayLike | None = None,
        weights: str | None = None,
        replace_undefined_by: float = math.nan,
    ) -> float:
        check_choice("weights", weights, ("linear", "quadratic", None))
        if replace_undefined_by == replace_undefined_by:
            check_between("replace_undefined_by", replace_undefined_by, -1, 1)
        if labels is None and weights is None:
            _, fp, fn, tp = _rescaled(*self._single_label_outcomes()).T
            second = tp + fp
            total = second.sum()
            observed, by_chance = fn.sum() * total, ((tp + fn) * (total - second)).sum()
        else:
            matrix = self._pairs(self._matrix_labels(labels))
            total = matrix.sum()
            observed, by_chance = kappa_sums(
                _rescaled(matrix, total), np.arange(len(matrix)), weights
            )
        if total == 0 or by_chance == 0:
            warn_undefined(
                "Cohen's kappa is undefined where no disagreement is possible, and is set to "
                f"replace_undefined_by={replace_undefined_by}"
            )
            return replace_undefined_by
        return float(1 - observed / by_chance)

    def class_likelihood_ratios(
        self, *, labels: ArrayLike | None = None, replace_undefined_by: Any = math.nan
    ) -> tuple[float, float]:
        if self._is_multilabel or len(self.classes) > 2:
            raise ValueError("likelihood ratios need labels of two classes")
        if len(chosen := self._matrix_labels(labels)) != 2:
            raise ValueError(
                f"likelihood ratios need two classes, got {chosen}; name them in labels="
            )
        tn, fp, fn, tp = outcomes = self._pairs(chosen).ravel()
        positive, negative = likelihood_ratios(outcomes, replace_undefined_by)
        if not (tp + fn and fp and tn):
            lacking = (
                "positive sample" if tp + fn == 0 else "false positive" if tn else "true negative"
            )
            warn_undefined(f"a likelihood ratio is undefined, as there is no {lacking}")
        return float(positive), float(negative)

    def positive_likelihood_ratio(self, **options: Any) -> Any:
        return np.transpose(self.class_likelihood_ratios(**options))[0]

    def negative_likelihood_ratio(self, **options: Any) -> Any:
        return np.transpose(self.class_likelihood_ratios(**options))[1]

    def precision_score(
        self,
        *,
        labels: ArrayLike | None = None,
        pos_label: Label = 1,
        average: str | None = "binary",
        zero_division: ZeroDivision = "warn",
    ) -> Score:
        return self._ratios(labels, pos_label, average, zero_division).precision()

    def recall_score(
        self,
        *,
        labels: ArrayLike | None = None,
        pos_label: Label = 1,
        average: str | None = "binary",
        zero_division: ZeroDivision = "warn",
    ) -> Score:
        return self._ratios(labels, pos_label, average, zero_division).recall()

    def specificity_score(
        self,
        *,
        labels: ArrayLike | None = None,
        pos_label: Label = 1,
        average: str | None = "binary",
        zero_division: ZeroDivision = "warn",
    ) -> Score:
        return self._ratios(labels, pos_label, average, zero_division).specificity()

    def f1_score(
        self,
        *,
        labels: ArrayLike | None = None,
        pos_label: Label = 1,
        average: str | None = "binary",
        zero_division: ZeroDivision = "warn",
    ) -> Score:
        return self._ratios(labels, pos_label, average, zero_division).f_score(1)

    def fbeta_score(
        self,
        *,
        beta: float,
        labels: ArrayLike | None = None,
        pos_label: Label = 1,
        average: str | None = "binary",
        zero_division: ZeroDivision = "warn",
    ) -> Score:
        return self._ratios(labels, pos_label, average, zero_division).f_score(beta)

    def jaccard_score(
        self,
        *,
        labels: ArrayLike | None = None,
        pos_label: Label = 1,
        average: str | None = "binary",
        zero_division: ZeroDivision = "warn",
    ) -> Score:
        return self._ratios(labels, pos_label, average, zero_division).jaccard()

    def precision_recall_fscore_support(
        self,
        *,
        beta: float = 1.0,
        labels: ArrayLike | None = None,
        pos_label: Label = 1,
        average: str | None = None,
        warn_for: Collection[str] = ("precision", "recall", "f-score"),
        zero_division: ZeroDivision = "warn",
    ) -> tuple[Score, Score, Score, np.ndarray | None]:
        if not isinstance(warn_for, (tuple, list, set)):
            reject("warn_for", warn_for, "a tuple, list or set")
        ratios = self._ratios(labels, pos_label, average, zero_division)
        ratios.warn_for = warn_for
        support = self._counts(ratios.tp + ratios.fn) if average is None else None
        return ratios.precision(), ratios.recall(), ratios.f_score(beta), support

    def classification_report(
        self,
        *,
        labels: ArrayLike | None = None,
        target_names: ArrayLike | None = None,
        digits: int = 2,
        output_dict: bool = False,
        zero_division: ZeroDivision = "warn",
    ) -> str | dict[str, Any]:
        check_whole("digits", digits, 0)
        check_flag("output_dict", output_dict)
        chosen = self.classes if labels is None else as_label_list(labels)
        names = row_names(chosen, target_names, labels is not None)

        def scores(average: str | None) -> tuple[Any, ...]:
            return self.precision_recall_fscore_support(
                labels=labels, average=average, zero_division=zero_division
            )

        by_class = scores(None)
        averages = ["micro", "macro", "weighted", *(["samples"] if self._is_multilabel else [])]
        summary = {f"{average} avg": scores(average)[:3] for average in averages}
        if not self._is_multilabel and set(chosen) >= set(self.classes):
            summary = {"accuracy": summary.pop("micro avg"), **summary}
        return format_report(names, by_class, summary, digits, output_dict)

    def _counts(self, values: Floats) -> np.ndarray:
        return values.copy() if self._weight_kind else values.astype(np.int64)

    def _check_single_label(self, classes: list[Label]) -> None:
        if self._is_multilabel:
            raise ValueError("this metric needs one label for each sample, not indicator matrices")
        if len(classes) == 1:
            warn(f"there is only one class, {classes[0]!r}, so the confusion matrix is 1 x 1")

    def _single_label_outcomes(self) -> tuple[Floats, float]:
        self._check_single_label(self.classes)
        return self._outcomes()

    def _matrix_labels(self, labels: ArrayLike | None) -> list[Label]:
        chosen = self.classes if labels is None else as_label_list(labels)
        if labels is not None and set(chosen).isdisjoint(self._classes_in_truth()):
            raise ValueError(f"labels must name a class that is in y_true, got {chosen}")
        self._check_single_label(chosen)
        return chosen

    def _columns(self, labels: list[Label]) -> list[int]:
        columns = positions(labels, self.classes)
        if len(self.classes) in columns:
            raise ValueError(
                f"labels must be column numbers below {len(self.classes)}, got {labels}"
            )
        return columns

    def _chosen_outcomes(self, labels: list[Label] | None) -> Floats:
        outcomes, total = self._outcomes()
        if labels is None:
            return outcomes
        check_same_kind(labels, self.classes, "labels and y_true")
        rows = self._columns(labels) if self._is_multilabel else positions(labels, self.classes)
        return np.concatenate((outcomes, [[total, 0, 0, 0]]))[rows]

    def _chosen_sample_outcomes(self, labels: ArrayLike | None) -> tuple[Floats, Floats | None]:
        if not self._is_multilabel:
            raise ValueError("a score for each sample needs indicator matrices, not labels")
        return self._sample_outcomes(
            None if labels is None else self._columns(as_label_list(labels))
        )

    def _positive_outcomes(self, pos_label: Label) -> Floats:
        if self._is_multilabel or len(self.classes) > 2:
            kind = "are indicator matrices" if self._is_multilabel else "have over two classes"
            raise ValueError(f"the targets {kind}, so choose an average other than 'binary'")
        outcomes, total = self._outcomes()
        if pos_label in self.classes:
            row = self.classes.index(pos_label)
            return outcomes[row : row + 1]
        if len(self.classes) == 2:
            raise ValueError(f"pos_label is {pos_label!r}, but the classes are {self.classes}")
        return np.array([[total, 0, 0, 0]])

    def _ratios(
        self,
        labels: ArrayLike | None,
        pos_label: Label,
        average: str | None,
        zero_division: ZeroDivision,
    ) -> Ratios:
        check_choice("average", average, _AVERAGES)
        check_pos_label(pos_label)
        if average == "binary":
            return Ratios(self._positive_outcomes(pos_label), None, average, zero_division)
        if pos_label not in (None, 1):
            warn(f"pos_label={pos_label!r} has no effect with average={average!r}; use labels=")
        if average == "samples":
            return Ratios(*self._chosen_sample_outcomes(labels), average, zero_division)
        outcomes = self._chosen_outcomes(None if labels is None else as_label_list(labels))
        if average == "micro":
            outcomes = outcomes.sum(0, keepdims=True)
        support = outcomes[:, TP] + outcomes[:, FN] if average == "weighted" else None
        return Ratios(outcomes, support, average, zero_division)


def kappa_sums(matrix: Floats, ranks: np.ndarray, weights: str | None) -> tuple[Any, Any]:
    """The cost of the disagreements, and that by chance, each times the square of the total.

    The last two axes are a confusion matrix, whose classes have these `ranks`.
    """
    cost = np.abs(ranks[..., None, :] - ranks[..., None]).astype(np.float64)
    cost = np.sign(cost) if weights is None else cost if weights == "linear" else cost**2
    first, second = matrix.sum(-1), matrix.sum(-2)
    observed = (cost * matrix).sum((-2, -1)) * second.sum(-1)
    return observed, np.einsum("...i,...ij,...j", first, cost, second)


def _stand_ins(given: Any) -> tuple[float, float]:
    if is_real(given) and (given == 1 or given != given):
        return given, given
    positive, negative = (
        (given.get("LR+", 0), given.get("LR-", -1)) if isinstance(given, dict) else (0, 0)
    )
    if (
        not (is_real(positive) and is_real(negative))
        or positive < 1
        or negative < 0
        or negative > 1
    ):
        expected = "1, NaN, or a dict with 'LR+' of at least 1 and 'LR-' from 0 to 1"
        reject("replace_undefined_by", given, expected)
    return positive, negative


@np.errstate(all="ignore")
def likelihood_ratios(outcomes: Floats, replace_undefined_by: Any) -> tuple[Floats, Floats]:
    """LR+ and LR-, from the positive class's outcomes on the last axis."""
    positive, negative = _stand_ins(replace_undefined_by)
    tn, fp, fn, tp = outcomes.T
    return (
        np.where(fp == 0, positive, tp / (tp + fn) / (fp / (tn + fp))),
        np.where(tn == 0, negative, fn / (tp + fn) / (tn / (tn + fp))),
    )


def _rescaled(counts: Floats, total: float) -> Floats:
    """Divided by a power of two near the total, so that products neither overflow nor vanish."""
    return np.ldexp(counts, -math.frexp(total)[1])
