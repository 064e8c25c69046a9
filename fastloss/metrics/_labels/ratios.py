"""Precision, recall and the other ratios of outcomes, and their averages."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastloss.metrics._checks import Floats, Score, check_between, is_real, reject
from fastloss.metrics._warnings import warn_undefined

TN, FP, FN, TP = range(4)

ZeroDivision = str | float

# A score is undefined where nothing is:
_NEEDS = {
    "precision": "predicted",
    "recall": "true",
    "specificity": "negative",
    "f-score": "true or predicted",
    "jaccard": "true or predicted",
}


class Ratios:
    """The outcomes of the classes or the samples that a score is averaged over."""

    __slots__ = ("average", "fn", "fp", "tn", "tp", "warn_for", "weights", "zero_division")

    def __init__(
        self, outcomes: Floats, weights: Floats | None, average: str | None, zero_division: Any
    ) -> None:
        if is_real(zero_division):
            valid = zero_division in (0, 1) or math.isnan(zero_division)
        else:
            valid = isinstance(zero_division, str) and zero_division == "warn"
        if not valid:
            reject("zero_division", zero_division, "'warn', 0, 1 or NaN")
        self.tn, self.fp = outcomes[:, TN], outcomes[:, FP]
        self.fn, self.tp = outcomes[:, FN], outcomes[:, TP]
        self.weights = weights
        self.average = average
        self.zero_division = zero_division
        self.warn_for: Collection[str] = _NEEDS

    def precision(self) -> Score:
        return self._ratio("precision", self.tp, self.fp)

    def recall(self) -> Score:
        return self._ratio("recall", self.tp, self.fn)

    def specificity(self) -> Score:
        return self._ratio("specificity", self.tn, self.fp)

    def jaccard(self) -> Score:
        return self._ratio("jaccard", self.tp, self.fp + self.fn)

    def f_score(self, beta: float) -> Score:
        check_between("beta", beta, 0, math.inf)
        if beta == 1:
            return self._ratio("f-score", self.tp + self.tp, self.fp + self.fn)
        if beta in (0, math.inf):  # Precision and recall, which do their own warning.
            return self._ratio("", self.tp, self.fn if beta else self.fp)
        beta = float(beta)
        fp_share, fn_share = (1 / beta / beta, 1.0) if beta > 1 else (1.0, beta * beta)
        errors = fp_share * self.fp + fn_share * self.fn
        return self._ratio("f-score", (fp_share + fn_share) * self.tp, errors)

    def _ratio(self, name: str, hits: Floats, errors: Floats) -> Score:
        cases, weights = hits + errors, self.weights
        if np.count_nonzero(cases) == len(cases):
            scores = hits / cases
        else:
            defined = cases != 0
            scores = np.full(len(cases), self._stand_in(name))
            np.divide(hits, cases, out=scores, where=defined)
            if self.average is not None and self.zero_division != self.zero_division:
                scores = scores[defined]
                weights = None if weights is None else weights[defined]
        if self.average is None:
            return scores
        if len(scores) <= 1:
            return scores.item() if len(scores) else math.nan
        if weights is not None and (total := weights.sum()) != 0:
            return float((scores * weights).sum() / total)
        return float(scores.sum()) / len(scores)

    def _stand_in(self, name: str) -> float:
        if self.zero_division != "warn":
            return float(self.zero_division)
        if name in self.warn_for:
            group, member = (
                ("sample", "label") if self.average == "samples" else ("label", "sample")
            )
            warn_undefined(
                f"{name} is undefined for a {group} with no {_NEEDS[name]} {member}s, and is set "
                "to 0; zero_division chooses the value"
            )
        return 0.0
