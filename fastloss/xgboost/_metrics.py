"""Evaluates each round in XGBoost's place.

XGBoost would hand its built-in metrics raw scores, round a custom metric to six decimals, and stop
by whichever comes last.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from fastloss._boosting.losses import first_link
from fastloss._boosting.metrics import built_in_scores, built_in_truth, by_group
from fastloss._losses.base import Array
from fastloss.xgboost import _params
from fastloss.xgboost._data import groups_of, truth_of

# From the raw scores and their data: a name and a value, or a list of those.
Function = Callable[[Array, xgboost.DMatrix], Any]


class BuiltInMetrics:
    """Has a booster with no trees, and an objective of the loss's link, judge scores as margins."""

    def __init__(self, loss: Any, names: list[str], params: dict[str, Any]) -> None:
        self.loss = loss
        options = (*_params.READ_BY_METRICS, "nthread", "n_jobs")
        self.params = {name: params[name] for name in options if name in params}
        self.params.update(objective=_params.OBJECTIVES[first_link(loss.spec)], eval_metric=names)
        self.judges: dict[xgboost.DMatrix, tuple[xgboost.Booster, xgboost.DMatrix, Any]] = {}

    def __call__(self, raw: Array, data: xgboost.DMatrix) -> list[tuple[str, float]]:
        scores = built_in_scores(self.loss.spec, raw)
        if data not in self.judges:
            spec, truth = self.loss.spec, built_in_truth(self.loss, truth_of(data))
            order, (y, weight), sizes = by_group(spec, truth, groups_of(spec, data))
            sizes = data.get_group() if sizes is None else sizes
            if sizes.size and weight is not None:  # XGBoost has one for each group.
                weight = weight[sizes.cumsum() - 1]
            labels = xgboost.DMatrix(np.zeros((len(y), 1), np.float32), y, weight=weight, nthread=1)
            if sizes.size:
                labels.set_group(sizes)
            classes = {"num_class": raw.shape[1]} if self.loss.spec.per_class else {}
            self.judges[data] = xgboost.Booster(self.params | classes, [labels]), labels, order
        judge, labels, order = self.judges[data]
        labels.set_base_margin(scores[order])
        results = (text.rpartition(":") for text in judge.eval(labels, "").split()[1:])
        return [(name.removeprefix("-"), float(value)) for name, _, value in results]


class Evaluate(xgboost.callback.TrainingCallback):
    """The first callback. It writes the history that all the others read."""

    def __init__(self, functions: list[Function], evals: Any, attributes: dict[str, str]) -> None:
        super().__init__()
        self.functions, self.evals, self.attributes = functions, evals, attributes
        self.history: dict[str, Any] = {}
        self.rounds: int | None = None

    def before_training(self, model: Any) -> Any:
        # An earlier model's best round would cut short the predictions of one that continues it.
        model.set_attr(best_iteration=None, best_score=None, **self.attributes)
        return model

    def after_training(self, model: Any) -> Any:
        if not isinstance(model, xgboost.Booster) and model.attr("best_iteration") is not None:
            self.rounds = model.best_iteration + 1
        return model

    def table(self) -> dict[str, list[float]]:
        """The history as `xgboost.cv` returns it, up to early stopping's best round."""
        return {
            f"{data_name}-{name}-{statistic}": [result[index] for result in results[: self.rounds]]
            for data_name, metrics in self.history.items()
            for name, results in metrics.items()
            for index, statistic in enumerate(("mean", "std"))
        }

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if isinstance(model, xgboost.Booster):
            results = self._results(model, self.evals)
        else:
            folds = [self._results(fold.bst, fold.watchlist) for fold in model.cvfolds]
            values = {key: [fold[key] for fold in folds] for key in folds[0]}
            results = {key: (float(np.mean(v)), float(np.std(v))) for key, v in values.items()}
        for (data_name, name), result in results.items():
            self.history.setdefault(data_name, OrderedDict()).setdefault(name, []).append(result)
        evals_log.update(self.history)
        return False

    def _results(self, booster: xgboost.Booster, evals: Any) -> dict[tuple[str, str], Any]:
        results = {}
        for data, data_name in evals:
            raw = booster.predict(data, output_margin=True)
            for function in self.functions:
                result = function(raw, data)
                for name, value in result if isinstance(result, list) else [result]:
                    results[data_name, name] = float(value)
        return results
