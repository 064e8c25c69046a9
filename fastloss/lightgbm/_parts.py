"""The objective and the metric, for LightGBM's own `train`, `cv` and estimators."""

from collections.abc import Callable
from typing import Any

import lightgbm

from fastloss._boosting.metrics import Metric
from fastloss._boosting.objective import Derivatives, Objective
from fastloss._boosting.truth import Truth, codes_of_runs
from fastloss._core.stored import public
from fastloss._losses.base import Array, BaseLoss
from fastloss.lightgbm._data import groups_of, truth_of

Evaluation = tuple[str, float, bool]


class _Objective(Objective):
    spread_damping = 4

    def softmax_factor(self, classes: int) -> float:
        return classes / (classes - 1)


class _NativeObjective(_Objective):
    def __call__(self, raw: Array, data: lightgbm.Dataset) -> Derivatives:
        return self.derivatives(truth_of(data), raw, groups_of(self.loss.spec, data), reuse=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return objective, (self.loss,)


class _EstimatorObjective(_Objective):
    # LightGBM counts the parameters, and passes the weights and groups only if there are four.
    def __call__(
        self, y_true: Array, raw: Array, sample_weight: Any = None, group: Any = None
    ) -> Derivatives:
        return self.derivatives(Truth(y_true, sample_weight), raw, codes_of_runs(group))

    def __reduce__(self) -> tuple[Any, ...]:
        return sklearn_objective, (self.loss,)


class _NativeMetric(Metric):
    def __call__(self, raw: Array, data: lightgbm.Dataset) -> Evaluation:
        return (
            self.__name__,
            self.value(truth_of(data), raw, groups_of(self.loss.spec, data)),
            False,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return metric, (self.loss,)


class _EstimatorMetric(Metric):
    def __call__(
        self, y_true: Array, raw: Array, sample_weight: Any = None, group: Any = None
    ) -> Evaluation:
        truth = Truth(y_true, sample_weight)
        return self.__name__, self.value(truth, raw, codes_of_runs(group)), False

    def __reduce__(self) -> tuple[Any, ...]:
        return sklearn_metric, (self.loss,)


@public("fastloss.lightgbm")
def objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `params["objective"]` in `lightgbm.train` and `lightgbm.cv`."""
    return _NativeObjective(loss)


@public("fastloss.lightgbm")
def metric(loss: BaseLoss) -> Callable[..., Evaluation]:
    """For `feval`: the weighted mean of `loss`.

    LightGBM hands it raw scores under a custom objective, and predictions such as probabilities
    under a built-in one.
    """
    return _NativeMetric(loss)


@public("fastloss.lightgbm")
def sklearn_objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `objective` in `LGBMRegressor` and `LGBMClassifier`."""
    return _EstimatorObjective(loss)


@public("fastloss.lightgbm")
def sklearn_metric(loss: BaseLoss) -> Callable[..., Evaluation]:
    """For `eval_metric` in an estimator's `fit`; otherwise as `metric`."""
    return _EstimatorMetric(loss)
