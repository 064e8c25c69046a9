"""LightGBM's scikit-learn estimators, owning a loss, its start and its inverse link."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import lightgbm

from fastloss._boosting import estimators
from fastloss._boosting.estimators import Classification, Regression, for_eval_set
from fastloss._boosting.truth import keep_groups
from fastloss._core.inputs import check_columns, column_names
from fastloss._core.stored import public
from fastloss._losses.base import Array, BaseLoss
from fastloss.lightgbm import _params
from fastloss.lightgbm._data import groups_of, truth_of
from fastloss.lightgbm._training import as_list, train


class _Estimator:
    """Comes first among the bases, with the library's estimator second, where it looks for it."""

    _column_names: Any = None  # LightGBM itself reads a frame's columns by position.

    def __init__(self, loss: BaseLoss | None = None, **params: Any) -> None:
        self.loss = loss
        super().__init__(**params)

    def _process_params(self: Any, stage: str) -> dict[str, Any]:
        """To LightGBM, `loss` is another name for `objective`."""
        params = {**self.get_params(), "objective": "none"}
        del params["loss"]
        return lightgbm.LGBMModel(**params)._process_params(stage)

    def fit(
        self: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: Any = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
        groups: Any = None,
        eval_groups: Any = None,
    ) -> Any:
        """As LightGBM's `fit`. A function in `eval_metric` gets raw scores.

        `groups` has each row's stratum or query, in any order, and `eval_groups` has one such
        array for each evaluation set.
        """
        estimators.refuse_nested(given := self.get_params())
        del given["loss"]
        self._choose_loss(y)
        params = self._process_params("fit")
        params["objective"] = _params.get(given, "objective")
        metrics = as_list(eval_metric)
        names = [self._metric_name(name) for name in metrics if isinstance(name, str)]
        params["metric"] = names + _params.metric_names(params["metric"])

        truth = self._truth(y, sample_weight, self.class_weight)
        features, self._column_names = self._features(X), column_names(X)
        if features.shape[0] != len(truth.y):
            raise ValueError(f"X has {features.shape[0]} rows, but y has {len(truth.y)}")
        data = lightgbm.Dataset(features, truth.y, weight=truth.weight, init_score=init_score)
        data.set_feature_name(feature_name).categorical_feature = categorical_feature
        keep_groups(data, self.loss_, groups, len(truth.y))
        valid_sets = []
        for i, (X_valid, y_valid) in enumerate(_pairs(eval_set, eval_X, eval_y)):
            check_columns(f"evaluation set {i}", X_valid, self._column_names, "X")
            weights = (for_eval_set(eval_sample_weight, i), for_eval_set(eval_class_weight, i))
            labels, weight = self._truth(y_valid, *weights)
            valid = lightgbm.Dataset(X_valid, labels, weight=weight)
            valid.set_init_score(for_eval_set(eval_init_score, i))
            is_training = X_valid is X and y_valid is y
            if not is_training:
                own = estimators.groups_for_eval_set(groups, eval_groups, i)
                keep_groups(valid, self.loss_, own, len(labels), "eval_groups")
            valid_sets.append(data if is_training else valid)

        history: dict[str, Any] = {}
        booster = train(
            self.loss_,
            params | self._num_class(),
            data,
            self.n_estimators,
            valid_sets=valid_sets,
            valid_names=eval_names,
            feval=[
                _on_data_set(function, self.loss_) for function in metrics if callable(function)
            ],
            init_model=getattr(init_model, "booster_", init_model),
            callbacks=[*as_list(callbacks), lightgbm.record_evaluation(history)],
        )
        # The library's properties and methods read these.
        self._Booster, self._evals_result = booster, history
        self._best_iteration, self._best_score = booster.best_iteration, booster.best_score
        self._n_features = self._n_features_in = booster.num_feature()
        self._fitted_with_feature_names = data._has_non_default_feature_names
        self.fitted_ = True
        return self

    def _features(self, X: Any) -> Any:
        from sklearn.utils import check_array

        if hasattr(X, "columns"):  # LightGBM reads a frame's names and categories itself.
            return X
        return check_array(X, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=2)

    def _metric_name(self, name: str) -> str:
        return name

    def _num_class(self) -> dict[str, int]:
        return {}

    def _raw(self: Any, X: Any) -> Array:
        return self.predict(X, raw_score=True)

    def _predict(
        self: Any, convert: Callable[[Array], Any], X: Any, *args: Any, **options: Any
    ) -> Any:
        check_columns("X", X, self._column_names, "the X of the fit")
        raw: Any = lightgbm.LGBMModel.predict(self, X, *args, **options)
        asked = signature(lightgbm.LGBMModel.predict).bind(self, X, *args, **options).arguments
        unconverted = any(map(asked.get, ("raw_score", "pred_leaf", "pred_contrib")))
        return raw if unconverted else convert(raw)


def _pairs(eval_set: Any, eval_X: Any, eval_y: Any) -> list[tuple[Any, Any]]:
    if (eval_X is None) != (eval_y is None) or (eval_X is not None and eval_set is not None):
        raise ValueError("give either eval_set, or both eval_X and eval_y")
    if isinstance(eval_X, tuple):
        return list(zip(eval_X, eval_y, strict=True))
    if eval_X is not None:
        return [(eval_X, eval_y)]
    return [eval_set] if isinstance(eval_set, tuple) else as_list(eval_set)


def _on_data_set(function: Callable[..., Any], loss: BaseLoss) -> Callable[..., Any]:
    """An estimator's metric takes the first two, three or four of these arguments.

    The groups are a number for each row, as they need not be runs.
    """
    count = len(signature(function).parameters)

    def feval(raw: Array, data: lightgbm.Dataset) -> Any:
        y, weight = truth_of(data)
        return function(*(y, raw, weight, groups_of(loss.spec, data))[:count])

    feval.__name__ = getattr(function, "__name__", "")
    return feval


class _Regression(_Estimator, Regression):
    pass


class _Classification(_Estimator, Classification):
    pass


@public("fastloss.lightgbm")
class Regressor(_Regression, lightgbm.LGBMRegressor):  # type: ignore[misc]
    """An `LGBMRegressor` that minimises `loss`, by default `MSE()`. `params` are LightGBM's."""

    def predict(self, X: Any, *args: Any, **options: Any) -> Any:
        """As LightGBM's, through the loss's inverse link unless `raw_score=True`."""
        return self._predict(lambda raw: self.loss_.inverse_link(raw), X, *args, **options)


@public("fastloss.lightgbm")
class Classifier(_Classification, lightgbm.LGBMClassifier):  # type: ignore[misc]
    """An `LGBMClassifier` that minimises `loss`, by default sigmoid or softmax cross-entropy."""

    def _metric_name(self, name: str) -> str:
        kind = name.removeprefix("binary_").removeprefix("multi_")
        prefix = "multi_" if len(self._classes) > 2 else "binary_"
        return prefix + kind if kind in ("logloss", "error") else name

    def _num_class(self) -> dict[str, int]:
        self._n_classes = len(self._classes)
        return {"num_class": self._n_classes} if self._n_classes > 2 else {}

    def predict(self, X: Any, *args: Any, **options: Any) -> Any:
        """As LightGBM's: the labels, unless `raw_score=True`."""
        return self._predict(self._labels, X, *args, **options)

    @estimators.if_probabilities
    def predict_proba(self, X: Any, *args: Any, **options: Any) -> Any:
        """As LightGBM's. A hinge loss has none."""
        return self._predict(self._probabilities, X, *args, **options)


def fit(loss: BaseLoss, estimator: Any, X: Any, y: Any, **options: Any) -> Any:
    """A fitted `Regressor` or `Classifier` with the parameters of LightGBM's `estimator`.

    `options` go to its `fit`. The loss replaces the estimator's objective.
    """
    estimators.check_plain(estimator, lightgbm.LGBMRegressor, lightgbm.LGBMClassifier)
    from sklearn.base import clone

    Estimator = Classifier if isinstance(estimator, lightgbm.LGBMClassifier) else Regressor
    params = _params.without(clone(estimator).get_params(), "objective")
    return Estimator(loss, **params).fit(X, y, **options)
