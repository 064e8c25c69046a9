"""Cox's proportional hazards model."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import errors
from fastloss._core.groups import Indices
from fastloss._core.names import check_columns
from fastloss._core.records import survival_table
from fastloss._core.runtime import kernels
from fastloss._core.spec import Spec
from fastloss._kernels.coupled import arrange
from fastloss._losses.base import Array, Reduced
from fastloss._losses.coupled.base import Request
from fastloss._losses.coupled.rows import BoundRows, RowsLoss, Vector

Numbers = NDArray[np.uint32]

_SPEC = Spec(
    truths=("time", "event"),
    links=("log",),
    truth_domain="non_negative",
    coupling="risk_sets",
    ignores_shift=True,
    survival="risk",
    likelihood="complete",
)


def cox_nll(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    ties: Literal["efron", "breslow"] = "efron",
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    reduction: Reduced = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Minus the log of Cox's partial likelihood, for log relative hazards `y_pred`.

    `y_true` has the columns `(time, event)` or `(start, stop, event)`. The event is 1 if it was
    observed and 0 if censored, and a row is at risk after its start, up to and at its stop.
    scikit-survival's records, with a boolean field for the event, will do too.
    `groups` are strata. Weights are case weights, and the mean divides by their sum over all rows.

    >>> fastloss.cox_nll([[1, 1], [1, 1], [2, 0]], [0.0, 0.0, 0.0], reduction="sum").round(5)
    np.float64(1.79176)
    """
    return CoxNLL(ties=ties)._as_function(
        y_true, y_pred, sample_weight, groups, reduction, return_grad, out
    )


class CoxNLL(RowsLoss):
    """`cox_nll` as an object. After `bind`, a call takes time in proportion to the rows."""

    ties: str

    def __init__(self, *, ties: Literal["efron", "breslow"] = "efron") -> None:
        if not (isinstance(ties, str) and ties in ("efron", "breslow")):
            raise ValueError(f"ties must be 'efron' or 'breslow', got {ties!r}")
        vars(self)["ties"] = str(ties)

    @property
    def spec(self) -> Spec:
        return _SPEC

    def _bound(self, y_true: Any, sample_weight: Any, groups: Any, keep: bool) -> "BoundCox":
        if type(y_true) is not np.ndarray:
            check_columns("y_true", y_true, ("start", "stop", "event"), "the loss")
        return BoundCox(self, survival_table(_SPEC, y_true), sample_weight, groups, keep=keep)


class RiskSets(NamedTuple):
    """See _kernels/coupled/risk_sets.pxd, and cox.pyx, which reads them in this order."""

    length: int
    efron: bool
    order: Indices
    entries: Numbers | None
    exits: Numbers
    event_rows: Numbers
    survivors: Numbers | None
    times: Numbers | None
    untied: NDArray[np.uint8]
    ties: Numbers
    strata: Numbers
    batches: Indices
    batch_rows: Indices
    weights: Vector | None = None
    shares: Vector | None = None
    lightest: float = 1.0


class BoundCox(BoundRows):
    def _shape_of_rows(self) -> errors.Shape:
        shape = self.y_true.shape
        if len(shape) != 2 or shape[1] not in (2, 3):
            raise ValueError(
                "y_true must have the columns (time, event) or (start, stop, event), as "
                f"np.column_stack([time, event]) has, but its shape is {shape}"
            )
        return shape[:1]

    def _checked_table(self) -> Vector:
        table = np.require(np.asarray(self.y_true), np.float64, ["C", "A"])
        start, stop, event = table[:, 0], table[:, -2], table[:, -1]
        last, censored = table.shape[1] - 1, event == 0
        self._check(censored | (event == 1), "events, 0 or 1, in its last column", last)
        self._check(start >= 0, "times that are 0 or more", 0)
        if last == 2:
            in_order = (start < stop) | ((start == stop) & censored)
            self._check(in_order, "stops that are after their starts", 1)
        self._check(censored | (stop < math.inf), "a finite time for each event", last - 1)
        return table

    def _arrange(self) -> None:
        order, offsets, _ = self._counted_rows()
        table = self._checked_table()
        if table.shape[1] == 3 and table[:, 0].max(initial=0) < table[:, 1].min(initial=math.inf):
            table = table[:, 1:].copy()  # No row enters late.
        arrays = arrange.risk_sets(table, order, offsets)
        sets = RiskSets(self.length, self.loss.ties == "efron", order, **arrays)
        self.mass, self._constant = float(len(order)), 0.0
        if self.weights is not None:
            weights = self.weights[order]
            # Not brackets: short of memory, NumPy 2.4 crashes as it casts uint32 indices for them.
            shares = own = weights.take(sets.event_rows)
            if sets.efron and len(sets.ties):
                firsts = np.flatnonzero(np.diff(sets.exits.take(sets.event_rows), prepend=-1))
                sizes = np.diff(firsts, append=len(own))
                shares = (np.add.reduceat(own, firsts) / sizes).repeat(sizes)
            sets = sets._replace(weights=weights, shares=shares, lightest=weights.min(initial=1))
            self.mass = float(weights.sum())
            # The kernel divides by a risk that includes the row's weight.
            self._constant = float(np.sum(shares * (np.log(own) + math.log(self.unit))))
        self._sets = sets

    def _evaluate(self, request: Request) -> Any:
        if request.reduction == "none":
            raise ValueError(
                "Cox's likelihood has no value for each row, so reduction must be 'mean' or 'sum'"
            )
        unit = 1.0 if request.reduction == "mean" else self.unit
        factor = request.factor(1, self.mass) * unit
        total = kernels("coupled.cox").evaluate(
            self._sets, request.pred, request.v, factor, request.grad, request.second, False
        )
        if request.second is not None:
            return None
        return request.reduced((total + self._constant) * unit, self.mass)

    def score_products(self, y_pred: Array, features: Vector) -> Vector:
        residuals = np.zeros(features.shape)
        for feature, line in zip(features, residuals, strict=True):
            kernels("coupled.cox").evaluate(self._sets, y_pred, feature, 1.0, None, line, True)
        if self.weights is not None:  # A weight is a frequency, and the kernel has applied it.
            np.divide(residuals, np.sqrt(self.weights), out=residuals, where=self.weights > 0)
        return residuals @ residuals.T * self.unit
