"""The objective and the metric, for XGBoost's own `train`, `cv` and estimators."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import xgboost

from fastloss._boosting.metrics import Metric
from fastloss._boosting.objective import Derivatives, Objective
from fastloss._boosting.truth import Truth
from fastloss._core.stored import public
from fastloss._losses import parameters
from fastloss._losses.base import Array, BaseLoss
from fastloss.xgboost._data import groups_of, truth_of

# XGBoost makes no split that gains less than 1e-6, which is one row's worth at this step.
SMALLEST_STEP = 1e-3
# It passes a custom metric on as text with six decimals, which leaves this value two digits.
_SMALLEST_METRIC = 1e-4


@dataclass(frozen=True)
class MagnifiedObjective(Objective):
    spread_damping = 12
    least_magnification: float = 1.0

    def softmax_factor(self, classes: int) -> float:
        return 2.0

    def magnification(self, typical_step: float) -> float:
        return max(self.least_magnification, (SMALLEST_STEP / typical_step) ** 2)


class _NativeObjective(MagnifiedObjective):
    def __call__(self, raw: Array, data: xgboost.DMatrix) -> Derivatives:
        return self.derivatives(truth_of(data), raw, groups_of(self.loss.spec, data), reuse=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return objective, (self.loss,)


class _EstimatorObjective(MagnifiedObjective):
    # XGBoost looks for the name sample_weight.
    def __call__(self, y_true: Array, raw: Array, sample_weight: Any = None) -> Derivatives:
        return self.derivatives(Truth(y_true, sample_weight), raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return sklearn_objective, (self.loss,)


@dataclass(frozen=True)
class ScaledMetric(Metric):
    scale: float

    def exact(self, raw: Array, data: xgboost.DMatrix) -> tuple[str, float]:
        groups = groups_of(self.loss.spec, data)
        return self.__name__, self.scale * self.value(truth_of(data), raw, groups)

    def _for_xgboost(self, truth: Truth, raw: Array, groups: Any = None) -> float:
        value = self.scale * self.value(truth, raw, groups)
        if 0 < abs(value) < _SMALLEST_METRIC:
            warnings.warn(
                f"{self.__name__} is below {_SMALLEST_METRIC}, and XGBoost keeps six decimals of a "
                "custom metric, so early stopping may stop too soon; fastloss.xgboost's train, cv "
                "and estimators keep them all",
                RuntimeWarning,
                stacklevel=3,
            )
        return value


class _NativeMetric(ScaledMetric):
    def __call__(self, raw: Array, data: xgboost.DMatrix) -> tuple[str, float]:
        groups = groups_of(self.loss.spec, data)
        return self.__name__, self._for_xgboost(truth_of(data), raw, groups)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(metric, scale=self.scale), (self.loss,)


class _EstimatorMetric(ScaledMetric):
    def __call__(self, y_true: Array, raw: Array, sample_weight: Any = None) -> float:
        return self._for_xgboost(Truth(y_true, sample_weight), raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(sklearn_metric, scale=self.scale), (self.loss,)


@public("fastloss.xgboost")
def objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `obj` in `xgboost.train` and `xgboost.cv`. Without a `base_score`, they start at 0.5."""
    return _NativeObjective(loss)


@public("fastloss.xgboost")
def metric(loss: BaseLoss, *, scale: float = 1.0) -> Callable[..., tuple[str, float]]:
    """For `custom_metric`: the weighted mean of `loss`, times `scale`.

    XGBoost hands it raw scores under a custom objective, and predictions such as probabilities
    under a built-in one.
    """
    return _NativeMetric(loss, parameters.positive("scale", scale))


@public("fastloss.xgboost")
def sklearn_objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `objective` in `XGBRegressor` and `XGBClassifier`."""
    return _EstimatorObjective(loss)


@public("fastloss.xgboost")
def sklearn_metric(loss: BaseLoss, *, scale: float = 1.0) -> Callable[..., float]:
    """For `eval_metric` in an estimator; otherwise as `metric`."""
    return _EstimatorMetric(loss, parameters.positive("scale", scale))
