"""XGBoost's scikit-learn estimators, owning a loss, its start and its inverse link."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost
from xgboost.sklearn import _wrap_evaluation_matrices, get_model_categories

from fastloss._boosting import estimators
from fastloss._boosting.estimators import Classification, Regression, for_eval_set
from fastloss._boosting.start import offset_columns
from fastloss._boosting.truth import keep_columns, keep_groups, label_for
from fastloss._core.stored import public
from fastloss._losses.base import Array, BaseLoss
from fastloss.xgboost import _params
from fastloss.xgboost._data import margins, truth_of
from fastloss.xgboost._parts import ScaledMetric
from fastloss.xgboost._training import Run

# The booster's attribute that holds, as JSON, what `load_model` needs beyond the trees.
_ATTRIBUTE = "fastloss"


class _Estimator:
    """Comes first among the bases, with the library's estimator second, where it looks for it."""

    def __init__(
        self, loss: BaseLoss | None = None, *, class_weight: Any = None, **params: Any
    ) -> None:
        self.loss, self.class_weight = loss, class_weight
        super().__init__(**{"objective": None, **params})

    def _wrapper_params(self) -> set[str]:
        return super()._wrapper_params() | {"loss", "class_weight", "eval_metric"}  # type: ignore[misc]

    def fit(
        self: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
        groups: Any = None,
        eval_groups: Any = None,
    ) -> Any:
        """As XGBoost's `fit`. A function in `eval_metric` gets raw scores.

        `groups` has each row's stratum or query, in any order, and `eval_groups` has one such
        array for each evaluation set.
        """
        params = self.get_xgb_params()
        estimators.refuse_nested(params)
        metrics = _params.as_list(self.eval_metric)
        params["eval_metric"] = [name for name in metrics if not callable(name)]
        params["objective"] = self.objective  # XGBoost leaves out a function.
        self._choose_loss(y)
        if len(getattr(self, "_classes", ())) > 2:
            params["num_class"] = len(self._classes)
        labels, weight = self._truth(y, sample_weight, self.class_weight)
        pairs, weights = [], []
        for i, (X_valid, y_valid) in enumerate(eval_set or ()):
            truth = self._truth(y_valid, for_eval_set(sample_weight_eval_set, i), None)
            pairs.append((X_valid, labels if y_valid is y else truth.y))
            weights.append(truth.weight)
        if isinstance(xgb_model, xgboost.XGBModel):
            xgb_model = xgb_model.get_booster()
        elif xgb_model is not None and not isinstance(xgb_model, xgboost.Booster):
            xgb_model = xgboost.Booster(model_file=xgb_model)
        xgb_model, feature_types = get_model_categories(X, xgb_model, self.feature_types)

        history: dict[str, Any] = {}
        with xgboost.config_context(verbosity=self.verbosity):
            data, evals = _wrap_evaluation_matrices(
                X=X,
                y=labels,
                sample_weight=weight,
                base_margin=base_margin,
                feature_weights=self.feature_weights
                if feature_weights is None
                else feature_weights,
                eval_set=pairs or None,
                sample_weight_eval_set=weights or sample_weight_eval_set,
                base_margin_eval_set=base_margin_eval_set,
                create_dmatrix=self._matrix,
                missing=self.missing,
                enable_categorical=self.enable_categorical,
                feature_types=feature_types,
                **dict.fromkeys(("group", "qid", "eval_group", "eval_qid")),
            )
            keep_groups(data, self.loss_, groups, len(labels))
            for i, (valid, _) in enumerate(evals):
                if not (eval_set[i][0] is X and eval_set[i][1] is y):
                    own = estimators.groups_for_eval_set(groups, eval_groups, i)
                    keep_groups(valid, self.loss_, own, valid.num_row(), "eval_groups")
                elif valid is not data:
                    keep_groups(valid, self.loss_, groups, len(labels))
            run = Run(self.loss_, params, data, linked=True)
            functions = [_on_matrix(function) for function in metrics if callable(function)]
            options = {
                "evals": evals,
                "evals_result": history,
                "early_stopping_rounds": self.early_stopping_rounds,
                "verbose_eval": verbose,
                "xgb_model": xgb_model,
                "callbacks": self.callbacks,
            }
            if functions:
                options["custom_metric"] = lambda *args: [function(*args) for function in functions]
            attributes = {_ATTRIBUTE: json.dumps(self._description(), default=str)}
            options = run.options(options, report_loss=not metrics, attributes=attributes)
            self._Booster = run.train(self.get_num_boosting_rounds(), options)
        vars(self).pop("evals_result_", None)
        self._set_evaluation_result(history)
        return self

    def _matrix(self: Any, *, label: Any, **options: Any) -> xgboost.DMatrix:
        """XGBoost refuses an infinite label, which a truth's column may hold."""
        if len(self.loss_.spec.truths) == 1 or label.ndim == 1:
            return self._create_dmatrix(label=label, **options)
        data = self._create_dmatrix(label=label_for(label), **options)
        keep_columns(data, label)
        return data

    def _description(self: Any) -> dict[str, Any]:
        description = {"format": 1, "loss": repr(self.loss_), "links": list(self.loss_.spec.links)}
        return description | (
            {"classes": self._classes.tolist()} if hasattr(self, "_classes") else {}
        )

    def load_model(self: Any, fname: Any) -> None:
        """As XGBoost's, for a model that an estimator with the same kind of loss has saved."""
        kept = self.objective, self.base_score  # As parameters, they would bind the next fit.
        super().load_model(fname)  # type: ignore[misc]
        self.objective, self.base_score = kept
        saved = json.loads(self.get_booster().attr(_ATTRIBUTE) or "{}")
        if "classes" in saved:
            self._set_classes(np.array(saved["classes"]))
        elif isinstance(self, Regression):
            self._set_loss()
        if not saved or saved["links"] != self._description()["links"]:
            del self._Booster
            raise ValueError(
                f"the model was trained with {saved.get('loss', 'no estimator of fastloss')}; load "
                "it into an estimator with that loss, or into XGBoost's own"
            )

    def _raw(self: Any, X: Any) -> Array:
        return self.predict(X, output_margin=True)

    def _predict(self: Any, convert: Callable[[Array], Any], X: Any, options: Any) -> Any:
        if (offset := options.get("base_margin")) is not None:
            start = self.intercept_
            columns = offset_columns(self.loss_.spec, start.size, offset, np.shape(X)[0])
            if columns is not None:
                options = {**options, "base_margin": margins(np.asarray(offset), columns, start)}
        raw = xgboost.XGBModel.predict(self, X, **{**options, "output_margin": True})
        return raw if options.get("output_margin") else convert(raw)


def _on_matrix(function: Any) -> Callable[[Array, xgboost.DMatrix], tuple[str, float]]:
    def metric(raw: Array, data: xgboost.DMatrix) -> tuple[str, float]:
        y, weight = truth_of(data)
        options = {} if weight is None else {"sample_weight": weight}
        return function.__name__, function(y, raw, **options)

    return function.exact if isinstance(function, ScaledMetric) else metric


class _Regression(_Estimator, Regression):
    pass


class _Classification(_Estimator, Classification):
    pass


@public("fastloss.xgboost")
class Regressor(_Regression, xgboost.XGBRegressor):
    """An `XGBRegressor` that minimises `loss`, by default `MSE()`. `params` are XGBoost's."""

    def predict(self, X: Any, **options: Any) -> Any:
        """As XGBoost's, through the loss's inverse link unless `output_margin=True`."""
        return self._predict(lambda raw: self.loss_.inverse_link(raw), X, options)


@public("fastloss.xgboost")
class Classifier(_Classification, xgboost.XGBClassifier):
    """An `XGBClassifier` that minimises `loss`, by default sigmoid or softmax cross-entropy.

    Its labels may be of any kind, and it takes scikit-learn's `class_weight`.
    """

    @property
    def classes_(self) -> Any:
        return self._classes

    def _set_classes(self, classes: Any) -> None:
        super()._set_classes(classes)
        self.n_classes_ = len(classes)

    def predict(self, X: Any, **options: Any) -> Any:
        """As XGBoost's: the labels, unless `output_margin=True`."""
        return self._predict(self._labels, X, options)

    def decision_function(self, X: Any, **options: Any) -> Any:
        """The raw scores."""
        return self.predict(X, **options, output_margin=True)

    @estimators.if_probabilities
    def predict_proba(self, X: Any, **options: Any) -> Any:
        """As XGBoost's. A hinge loss has none."""
        return self._predict(self._probabilities, X, options)


def fit(loss: BaseLoss, estimator: Any, X: Any, y: Any, **options: Any) -> Any:
    """A fitted `Regressor` or `Classifier` with the parameters of XGBoost's `estimator`.

    `options` go to its `fit`. The loss replaces the estimator's objective and `base_score`.
    """
    estimators.check_plain(estimator, xgboost.XGBRegressor, xgboost.XGBClassifier)
    from sklearn.base import clone

    params = clone(estimator).get_params() | {"loss": loss, "objective": None, "base_score": None}
    trees = estimator.get_xgb_params()["num_parallel_tree"]
    if trees != params["num_parallel_tree"]:  # A random forest's n_estimators grow in one round.
        params.update(n_estimators=1, num_parallel_tree=trees)
    Estimator = Classifier if isinstance(estimator, xgboost.XGBClassifier) else Regressor
    return Estimator(**params).fit(X, y, **options)
