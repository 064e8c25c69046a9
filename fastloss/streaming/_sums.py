"""The accumulators that keep a few sums."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.runtime import kernels
from fastloss._kernels.metrics.labels.counting import add_table
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss._losses.own_call import SeparableLoss, batch_totals
from fastloss.metrics._calibration import curve_of_bins, error_of_bins, read_confidences
from fastloss.metrics._callables import row_count
from fastloss.metrics._checks import Floats, Score, check_pos_label, check_whole
from fastloss.metrics._encoding import Label, as_label_list
from fastloss.metrics._moments import (
    Multioutput,
    Summary,
    combine,
    moments_of,
    read_pair,
    too_few_samples,
    variance_score,
)
from fastloss.metrics._probability import Forecast
from fastloss.streaming._accumulator import Accumulator


class LossMean(Accumulator):
    """The mean of a loss such as `fastloss.Huber(delta=2.0)`, under that loss's conventions."""

    def __init__(self, loss: BaseLoss) -> None:
        protocol.checked_spec(loss, any_call=isinstance(loss, SeparableLoss))
        self.loss = loss
        self._total = self._mass = protocol.Extended(0.0)

    def update(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike | None = None,
        log_var: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        **lengths: ArrayLike,
    ) -> Self:
        """Take the arrays that the loss takes: only one if it has no truth, and three for
        `Triplet`. A loss with two columns of predictions, such as `GaussianNLL`, also takes them as
        two arrays. `CTC` takes its `input_lengths` and `target_lengths`."""
        loss, spec = self.loss, self.loss.spec
        if isinstance(loss, SeparableLoss):
            total, mass, n_samples = batch_totals(
                loss, (y_true, y_pred, log_var), sample_weight=sample_weight, **lengths
            )
        elif lengths:
            raise TypeError(f"{type(loss).__name__} takes no {next(iter(lengths))}")
        elif (y_pred is None) == bool(spec.truths) or (
            log_var is not None and len(spec.predictions) != 2
        ):
            raise TypeError(f"{type(loss).__name__} takes {1 + bool(spec.truths)} array(s)")
        else:
            pred: Any = y_pred if log_var is None else protocol.Separate((y_pred, log_var))
            truth, pred = (y_true, pred) if spec.truths else (None, y_true)
            total, mass, n_samples = protocol.totals(loss, truth, pred, sample_weight)
        self._add(total, mass)
        self.n_samples += n_samples
        return self

    def mean(self) -> np.float64:
        """What the loss gives for all the data at once; for `RMSE`, the root of the mean."""
        self._check_seen(1)
        mean = protocol.Extended(self._total) / self._mass if self._mass else 0.0
        return np.float64(protocol.finish(self.loss, mean)[0])

    def sum(self) -> np.float64:
        """What `reduction="sum"` gives for all the data at once."""
        if self.loss.spec.coupling == "total":
            raise TypeError(f"{type(self.loss).__name__} has no sum")
        return np.float64(self._total)

    def _add(self, total: protocol.Extended, mass: protocol.Extended) -> None:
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
        return kernels("metrics.regression.by_column").summarise(self._table)

    def _add(self, table: Floats) -> None:
        if self._table is not None:
            if len(table) != len(self._table):
                raise ValueError(f"got {len(table)} outputs after {len(self._table)}")
            table = kernels("metrics.regression.by_column").merged_moments(self._table, table)
        self._table = table

    def _merge(self, other: Self) -> None:
        if other._table is not None:
            self._add(other._table)


class CalibrationBins(Accumulator):
    """`calibration_error` and `calibration_curve`, over `n_bins` bins of equal width.

    A chunk may lack classes. So `labels` must name them, unless they are the numbers of the columns
    or, for a vector, 0 and 1 or -1 and 1; for a vector, `pos_label` will do too.
    """

    def __init__(
        self, *, n_bins: int = 10, pos_label: Label = None, labels: ArrayLike | None = None
    ) -> None:
        check_whole("n_bins", n_bins, 1)
        check_pos_label(pos_label)
        self.n_bins, self.pos_label = n_bins, pos_label
        self.labels = None if labels is None else as_label_list(labels)
        self._columns: tuple[int, ...] = ()
        self._running = np.zeros((2, n_bins, 3))  # See `add_table`.

    def update(
        self, y_true: ArrayLike, y_proba: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        if row_count(y_proba) == 0 == row_count(y_true):
            return self
        forecast = Forecast(y_true, y_proba, sample_weight)
        columns, labels = forecast.probabilities.shape[1:], self.labels
        if columns and labels is None:
            labels = list(range(columns[0]))
        confidences = read_confidences(forecast, self.pos_label, labels, is_chunk=True)
        self._add(confidences.binned(self.n_bins, "uniform"), columns)
        self.n_samples += len(confidences.hits)
        return self

    def calibration_error(self, *, norm: str = "l1") -> float:
        return float(error_of_bins(self._table(), norm))

    def calibration_curve(self) -> tuple[Floats, Floats]:
        return curve_of_bins(self._table())

    def _table(self) -> Floats:
        self._check_seen(self._running[0, :, 0].sum())
        return self._running.sum(0)

    def _add(self, table: Floats, columns: tuple[int, ...]) -> None:
        if self.n_samples and columns != self._columns:
            raise ValueError("every chunk must be a vector, or every one rows of one width")
        running = self._running.copy()  # An unpickled array may be read-only.
        add_table(running, np.arange(self.n_bins, dtype=np.uint32), table, False)
        self._running, self._columns = running, columns

    def _merge(self, other: Self) -> None:
        if any(getattr(self, a) != getattr(other, a) for a in ("n_bins", "pos_label", "labels")):
            raise ValueError("cannot merge CalibrationBins with other n_bins, pos_label or labels")
        if other.n_samples:
            self._add(other._running.sum(0), other._columns)
