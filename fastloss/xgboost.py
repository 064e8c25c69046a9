"""fastloss's losses as XGBoost objectives and metrics.

Their pickles are for passing between processes that run one version of fastloss, not for storage.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastloss import _boosting, special
from fastloss._boosting import Derivatives, starting_score
from fastloss._core.extras import needs_extra
from fastloss._losses import parameters
from fastloss._losses.base import Array, BaseLoss

with needs_extra("xgboost", "xgboost"):
    import xgboost

__all__ = [
    "fit",
    "metric",
    "objective",
    "sklearn_metric",
    "sklearn_objective",
    "starting_score",
    "train",
]

# XGBoost makes no split that gains less than 1e-6, which is one row's worth at this step.
_SMALLEST_STEP = 1e-3
# It rounds a custom metric to six decimals, which leaves this value two digits.
_SMALLEST_METRIC = 1e-4
# The parameters that are in the unit of the derivatives: their names, and their defaults.
_PENALTIES = {
    ("reg_lambda", "lambda"): 1.0,
    ("min_child_weight",): 1.0,
    ("reg_alpha", "alpha"): 0.0,
    ("gamma", "min_split_loss"): 0.0,
}


@dataclass(frozen=True)
class _Objective(_boosting.Objective):
    least_magnification: float = 1.0

    def softmax_factor(self, classes: int) -> float:
        return 2.0

    def magnification(self, typical_step: float) -> float:
        return max(self.least_magnification, (_SMALLEST_STEP / typical_step) ** 2)


class _NativeObjective(_Objective):
    def __call__(self, raw: Array, data: xgboost.DMatrix) -> Derivatives:
        return self.derivatives(data.get_label(), raw, _weights(data))


class _EstimatorObjective(_Objective):
    # XGBoost looks for the name sample_weight.
    def __call__(self, y_true: Array, raw: Array, sample_weight: Any = None) -> Derivatives:
        return self.derivatives(y_true, raw, sample_weight)


@dataclass(frozen=True)
class _EstimatorMetric(_boosting.Metric):
    scale: float

    def __call__(self, y_true: Array, raw: Array, sample_weight: Any = None) -> float:
        value = self.scale * self.value(y_true, raw, sample_weight)
        if 0 < abs(value) < _SMALLEST_METRIC:
            warnings.warn(
                f"{self.__name__} is below {_SMALLEST_METRIC}, and XGBoost keeps six decimals of a "
                "custom metric, so early stopping may stop too soon; give the metric a scale",
                RuntimeWarning,
                stacklevel=2,
            )
        return value


@dataclass(frozen=True)
class _NativeMetric:
    of_arrays: _EstimatorMetric

    def __call__(self, raw: Array, data: xgboost.DMatrix) -> tuple[str, float]:
        return self.of_arrays.__name__, self.of_arrays(data.get_label(), raw, _weights(data))


def _weights(data: xgboost.DMatrix) -> Any:
    weights = data.get_weight()
    return weights if weights.size else None


def objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `obj` in `xgboost.train` and `xgboost.cv`. Without a `base_score`, they start at 0.5."""
    return _NativeObjective(loss)


def metric(loss: BaseLoss, *, scale: float = 1.0) -> Callable[..., tuple[str, float]]:
    """For `custom_metric`: the weighted mean of `loss`, times `scale`.

    XGBoost hands it raw scores under a custom objective, and predictions such as probabilities
    under a built-in one. It keeps six decimals of the result, so a tiny loss needs a `scale`.
    """
    return _NativeMetric(_EstimatorMetric(loss, parameters.positive("scale", scale)))


def sklearn_objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `objective` in `XGBRegressor` and `XGBClassifier`."""
    return _EstimatorObjective(loss)


def sklearn_metric(loss: BaseLoss, *, scale: float = 1.0) -> Callable[..., float]:
    """For `eval_metric` in an estimator; otherwise as `metric`."""
    return _EstimatorMetric(loss, parameters.positive("scale", scale))


def _for_tiny_targets(loss: BaseLoss, y: Any, start: Any) -> float:
    """A magnification for the whole run."""
    if loss.spec.predicts != "target":
        return 1.0
    distances = abs(np.asarray(y, np.float32).reshape(len(y), -1) - np.float32(start))
    spreads = [float(np.median(column[column > 0])) for column in distances.T if column.any()]
    if min(spreads, default=1) > 10 * _SMALLEST_STEP:
        return 1.0
    if max(spreads) > 1e14 * min(spreads):  # The largest output's gains would overflow float32.
        raise ValueError(
            f"the outputs vary by {min(spreads):.1e} to {max(spreads):.1e}, which is too wide a "
            "range for one XGBoost model; rescale them"
        )
    return min(spreads) ** -2


def _magnified(params: dict[str, Any], factor: float) -> dict[str, float]:
    """The penalties that keep their meaning when the derivatives are magnified."""
    if factor == 1:
        return {}
    penalties = {}
    for names, default in _PENALTIES.items():
        name = next((name for name in names if params.get(name) is not None), None)
        penalties[name or names[0]] = factor * (float(params[name]) if name else default)
    return penalties


def train(
    loss: BaseLoss,
    params: dict[str, Any],
    dtrain: xgboost.DMatrix,
    num_boost_round: int = 10,
    **options: Any,
) -> xgboost.Booster:
    """`xgboost.train` with `loss` as objective and metric, from its `starting_score`.

    The booster predicts raw scores, with the start included. If there is a `base_score`, a
    `base_margin` or an `xgb_model`, that is the start instead.
    """
    params = {name: value for name, value in params.items() if value is not None}
    if "objective" in params or options.pop("obj", None) is not None:
        raise ValueError("the loss is the objective, so params and obj must not name another")
    _boosting.check_no_balancing(params)
    y, classes = dtrain.get_label(), int(params.get("num_class", 0)) or None
    if not y.size:
        raise ValueError("dtrain has no labels")
    if classes:
        _boosting.check_classes(loss, classes)
    start = starting_score(loss, y, sample_weight=_weights(dtrain), n_classes=classes)
    # Under the squared error's name, neither the start nor a prediction goes through a link.
    defaults: dict[str, Any] = {"objective": "reg:squarederror"}
    if "eval_metric" not in params:
        defaults["disable_default_eval_metric"] = True
    if loss._kernel.per_class and y.ndim == 1:
        defaults["num_class"] = len(start)
    if options.get("xgb_model") is None and not dtrain.get_base_margin().size:
        defaults["base_score"] = np.asarray(start).tolist()
    if not _boosting.Metric(loss).is_among(params.get("eval_metric")):
        options.setdefault("custom_metric", metric(loss))
    factor = _for_tiny_targets(loss, y, start)
    settings, obj = defaults | params | _magnified(params, factor), _NativeObjective(loss, factor)
    return xgboost.train(settings, dtrain, num_boost_round, obj=obj, **options)


def fit(loss: BaseLoss, estimator: Any, X: Any, y: Any, **options: Any) -> Any:
    """A clone of an `XGBRegressor` or `XGBClassifier`, fitted as `train` fits a booster.

    `options` go to its `fit`. The estimator's `objective` and `base_score` are replaced, and its
    `eval_metric` is the loss unless it has one.
    """
    from sklearn.base import clone

    model, params = clone(estimator), estimator.get_params()
    _boosting.check_no_balancing(params)
    classes = params.get("num_class")
    if isinstance(model, xgboost.XGBClassifier):
        count = len(np.unique(y)) if np.size(y) == len(y) else 2  # Each column is a binary label.
        _boosting.check_classes(loss, classes := count if count > 2 else 1)
    start = starting_score(loss, y, sample_weight=options.get("sample_weight"), n_classes=classes)
    factor, earlier = _for_tiny_targets(loss, y, start), 1.0
    if isinstance(model.objective, _Objective):  # Undo what an earlier fit has set.
        earlier = model.objective.least_magnification
        if model.eval_metric == sklearn_metric(model.objective.loss):
            model.set_params(eval_metric=None)
    penalties = _magnified(params, factor / earlier)
    model.set_params(objective=_EstimatorObjective(loss, factor), **penalties)
    if model.eval_metric is None:
        model.set_params(eval_metric=sklearn_metric(loss), disable_default_eval_metric=True)
    if options.get("xgb_model") is None and options.get("base_margin") is None:
        if isinstance(model, xgboost.XGBClassifier) and not loss._kernel.per_class:
            start = special.expit(start)  # Its base_score is a probability.
        model.set_params(base_score=np.asarray(start).tolist())
    return model.fit(X, y, **options)
