"""How closely predicted probabilities match the frequencies that follow them."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastloss._kernels.metrics.probability.calibration import bin_sums
from fastloss.metrics._checks import Floats, as_frequencies, check_choice, check_whole
from fastloss.metrics._class_scores import among_labels, positive_code
from fastloss.metrics._encoding import Label, Labels
from fastloss.metrics._probability import Forecast

_ROWS_PER_SEGMENT = 16384  # Uniform bins add up over segments, which threads can share.


@functools.lru_cache(8)
def _levels(n_bins: int) -> Floats:
    return np.linspace(0, 1, n_bins + 1)


class Confidences(NamedTuple):
    """A probability for each sample, and whether what it foretold came true."""

    hits: np.ndarray
    probabilities: np.ndarray
    weights: Floats | None

    def binned(self, n_bins: int, strategy: str, offsets: np.ndarray | None = None) -> Floats:
        """By bin: the weight, that of the hits, and the weighted sum of the probabilities.

        With `offsets`, there is such a table for each segment.
        """
        check_whole("n_bins", n_bins, 1)
        check_choice("strategy", strategy, ("uniform", "quantile"))
        levels, n = _levels(n_bins), len(self.hits)
        if by_quantile := strategy == "quantile":
            levels = levels * 100 / 100  # As scikit-learn's percentiles round.
        if offsets is not None:
            return bin_sums(*self, offsets, levels, by_quantile)
        step = n if by_quantile else max(_ROWS_PER_SEGMENT, 16 * n_bins)
        offsets = np.minimum(np.arange(0, n + step, step, dtype=np.intp), n)
        return bin_sums(*self, offsets, levels, by_quantile).sum(0)


def read_confidences(
    forecast: Forecast, pos_label: Label, labels: ArrayLike | None, is_chunk: bool = False
) -> Confidences:
    p = forecast.probabilities
    weights = as_frequencies(forecast.weights, len(p), is_chunk)
    if p.ndim == 2:
        forecast.match_columns(labels)
        if not isinstance(forecast.truth, Labels):
            raise ValueError("y_true must have one class for each sample, not several labels")
        signed = np.empty(len(p))
        forecast.weights = None
        forecast.losses("confidence", signed)
        return Confidences(signed > 0, np.minimum(np.abs(signed), 1), weights)
    if not isinstance(forecast.truth, Labels) or len(forecast.truth.classes) > 2:
        raise ValueError("y_proba is a vector, so y_true must be labels of at most two classes")
    truth = among_labels(forecast.truth, labels, "ignore")
    if pos_label is None and len(truth.classes) == 2 and (labels is not None or not is_chunk):
        pos_label = truth.classes[1]
    if (positive := positive_code(truth.classes, pos_label)) == 2:
        raise ValueError(f"pos_label is {pos_label!r}, but the classes are {truth.classes}")
    if not (p.min() >= 0 and p.max() <= 1):
        forecast.check_range()
        p = p.clip(0, 1)
    return Confidences(truth.codes == positive, p, weights)


@np.errstate(invalid="ignore", divide="ignore")
def error_of_bins(table: Floats, norm: str) -> Any:
    """Over the last axis but one. NaN where nothing has weight."""
    check_choice("norm", norm, ("l1", "l2", "max"))
    weights, hits, foretold = (table[..., i] for i in range(3))
    gaps = np.where(weights == 0, 0, np.abs(hits - foretold) / weights)
    shares = weights / weights.sum(-1, keepdims=True)
    if norm == "max":
        return (gaps + 0 * shares).max(-1)
    return (shares * gaps).sum(-1) if norm == "l1" else np.sqrt((shares * gaps**2).sum(-1))


def curve_of_bins(table: Floats) -> tuple[Floats, Floats]:
    weights, hits, foretold = table[table[:, 0] != 0].T
    return hits / weights, foretold / weights


def calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    n_bins: int = 10,
    strategy: str = "uniform",
    norm: str = "l1",
    sample_weight: ArrayLike | None = None,
    pos_label: Label = None,
    labels: ArrayLike | None = None,
) -> float:
    """The gap between the mean probability and the observed frequency, over bins of probability.

    Parameters
    ----------
    y_true, y_proba
        Two classes and the probability of `pos_label`, by default the greater. Or a column for
        each class, in sorted order, of which each row's highest is scored.
    strategy
        "uniform" bins have equal widths, and "quantile" bins about equal weights. A bin includes
        its upper edge.
    norm
        "l1" is the gaps' mean by weight, "l2" the root of their mean square, "max" the largest.
    labels
        The classes, where `y_true` does not have them all.
    """
    confidences = read_confidences(Forecast(y_true, y_proba, sample_weight), pos_label, labels)
    return float(error_of_bins(confidences.binned(n_bins, strategy), norm))


def calibration_curve(
    y_true: ArrayLike,
    y_prob: ArrayLike,
    *,
    pos_label: Label = None,
    n_bins: int = 5,
    strategy: str = "uniform",
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> tuple[Floats, Floats]:
    """The observed frequency and the mean probability in each bin that is not empty.

    It stands in for `sklearn.calibration.calibration_curve`, and takes what `calibration_error`
    takes.
    """
    confidences = read_confidences(Forecast(y_true, y_prob, sample_weight), pos_label, labels)
    return curve_of_bins(confidences.binned(n_bins, strategy))
