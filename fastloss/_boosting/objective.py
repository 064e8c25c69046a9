"""A loss's gradient and stand-in Hessian, in the form and the unit that suit a booster."""

import sys
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastloss._boosting.coupled import Bindings, fill_derivatives
from fastloss._boosting.losses import check_scores, trainable
from fastloss._boosting.steps import Control, control_for, sampled_rows
from fastloss._boosting.truth import Truth
from fastloss._core.inputs import as_array
from fastloss._losses import protocol
from fastloss._losses.base import Array, BaseLoss

Derivatives = tuple[NDArray[np.float32], NDArray[np.float32]]

_FEWEST_SAMPLED = 32
_ROWS_IN_CACHE = 1 << 15


@dataclass(frozen=True)
class Objective:
    # How much shorter the steps of a prediction's later columns are, to suit the library's default
    # learning rate.
    spread_damping: ClassVar[float]

    loss: BaseLoss
    _stepped: Any = field(init=False, repr=False, compare=False)
    _spare: list[Array] = field(default_factory=list, init=False, repr=False, compare=False)
    _bindings: Bindings = field(default_factory=Bindings, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self)["_stepped"] = trainable(self.loss)

    def softmax_factor(self, classes: int) -> float:
        """What the library's own softmax objective multiplies the Hessian's diagonal by."""
        raise NotImplementedError

    def magnification(self, typical_step: float) -> float:
        """A factor for both derivatives, for a library that overlooks small ones."""
        return 1.0

    def derivatives(
        self, truth: Truth, raw: Array, groups: Any = None, *, reuse: bool = False
    ) -> Derivatives:
        """Weighted and not averaged, in the float32 and the memory order that the library keeps."""
        loss, (y, weight) = self._stepped, truth
        check_scores(loss, raw)
        spec, (grad, hess) = loss.spec, self._two_like(raw, reuse)
        if spec.couples_rows:
            fill_derivatives(self._bindings.of(loss, truth, groups), raw, grad, hess)
            return grad, hess
        if spec.predicts == "score" and len(spec.predictions) == 1:
            factor = self.softmax_factor(raw.shape[1]) if spec.per_class else 1
            protocol.fill_for_boosting(loss, y, raw, weight, grad, hess, class_factor=factor)
            return grad, hess

        y = as_array(y, "y_true")
        weight = None if weight is None else as_array(weight, "sample_weight")
        if y.shape[:1] != raw.shape[:1] or (weight is not None and weight.size != len(raw)):
            loss(y, raw, sample_weight=weight)  # For its message.
            raise ValueError("a booster needs one truth and one weight per row")
        try:
            controls = self._controls(y, raw, weight)
        except ValueError:
            protocol.totals(loss, y, raw, weight)  # Its message counts among all the rows.
            raise
        if raw.ndim == 1 and controls[0].stand_in is None:
            scale, ceiling = self._scale(controls[0]), controls[0].ceiling
            protocol.fill_for_boosting(
                loss, y, raw, weight, grad, hess, scale=scale, ceiling=ceiling
            )
            return grad, hess

        # The kernel has one scale and one ceiling, and each column has a unit of its own.
        counted = None
        if weight is not None:
            protocol.checked_mass(loss, y, raw, weight)
            counted = (weight := weight.ravel()) != 0
        protocol.fill_for_boosting(loss, y, raw, counted, grad, hess)
        for first in range(0, len(raw), _ROWS_IN_CACHE):
            rows = slice(first, first + _ROWS_IN_CACHE)
            columns = self._columns(y[rows], raw[rows], grad[rows], hess[rows])
            for control, *column in zip(controls, *columns, strict=True):
                control.apply(*column)
                for array in column[2:]:
                    array *= self._scale(control)
                    if weight is not None:
                        np.copyto(array, 0, where=weight[rows] == 0)  # Their truth may be NaN.
                        array *= weight[rows]
        return grad, hess

    def _scale(self, control: Control) -> float:
        return control.scale * self.magnification(control.typical_step)

    def _columns(self, y: Array, raw: Array, *others: Array) -> list[Any]:
        """The arrays a score at a time. Each score has its own target, or the truth's first."""
        y, *columns = (array.reshape(len(array), -1).T for array in (y, raw, *others))
        own = len(self.loss.spec.truths) == 1 and len(y) == len(columns[0])
        return [y if own else [y[0]] * len(columns[0]), *columns]

    def _controls(self, y: Array, raw: Array, weight: Array | None) -> list[Control]:
        """For each column, from a sample of the rows, or from all if few in it have a slope."""
        loss, spec = self._stepped, self.loss.spec
        protocol.refuse_parameters_by_row(loss, raw.shape[: 1 if len(spec.predictions) > 1 else 2])
        for rows in sampled_rows(len(raw)):
            truth, scores = y[rows], raw[rows].astype(np.float64)
            weights = np.ones(len(scores)) if weight is None else weight[rows].astype(float).ravel()
            grad, hess = np.empty((2, *scores.shape))
            counted = None if weight is None else weights > 0
            protocol.fill_for_boosting(loss, truth, scores, counted, grad, hess)
            if np.count_nonzero(grad) >= _FEWEST_SAMPLED * grad.size / len(grad):
                break
        mirrored = np.zeros_like(grad)
        if not spec.smooth and spec.predicts == "target" and len(spec.predictions) == 1:
            targets = np.transpose(self._columns(truth, scores)[0]).reshape(scores.shape)
            across = 2 * targets - scores
            protocol.fill_for_boosting(loss, truth, across, counted, mirrored, np.empty_like(hess))
        columns = zip(*self._columns(truth, scores, grad, hess, mirrored), strict=True)
        later = self.spread_damping if len(spec.predictions) > 1 else 1
        return [control_for(spec, later if i else 1, weights, *c) for i, c in enumerate(columns)]

    def _two_like(self, raw: Array, reuse: bool) -> Derivatives:
        """The last round's memory, if nothing refers to it any more: new pages cost more to touch
        than the derivatives cost to compute. One block, so that malloc keeps it otherwise."""
        block = self._spare.pop() if self._spare else None
        if block is None or block.size != 2 * raw.size or sys.getrefcount(block) > _UNSHARED:
            block = np.empty((2, raw.size), np.float32)
        order: Any = "F" if raw.flags.f_contiguous else "C"
        halves = block[0].reshape(raw.shape, order=order), block[1].reshape(raw.shape, order=order)
        if reuse:
            self._spare.append(block)
        return halves


def _references_to_a_local() -> int:
    block = np.empty(0)
    return sys.getrefcount(block)


_UNSHARED = _references_to_a_local()
