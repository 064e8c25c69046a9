"""Accumulators that give the one-shot result from data that arrives in chunks."""

from fastloss._core.stored import public as _public
from fastloss.streaming._accumulator import Accumulator
from fastloss.streaming._confusion import ConfusionCounts
from fastloss.streaming._sums import CalibrationBins, LossMean, RegressionMoments

__all__ = ["Accumulator", "CalibrationBins", "ConfusionCounts", "LossMean", "RegressionMoments"]

for _name in __all__:
    _public(__name__)(globals()[_name])
