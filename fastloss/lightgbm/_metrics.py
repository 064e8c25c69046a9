"""Gives LightGBM's built-in metrics the predictions they expect, and leaves them the stopping."""

from typing import Any

import lightgbm
import numpy as np

from fastloss._boosting.losses import first_link
from fastloss._boosting.metrics import built_in_scores, built_in_truth, by_group
from fastloss._losses.base import Array
from fastloss.lightgbm import _params
from fastloss.lightgbm._data import groups_of, truth_of
from fastloss.lightgbm._parts import Evaluation

_OBJECTIVES = {"identity": "none", "log": "poisson", "logit": "binary", "softmax": "multiclass"}
_OPTIONS = (
    *("alpha", "fair_c", "tweedie_variance_power", "label_gain", "eval_at"),
    *("multi_error_top_k", "auc_mu_weights"),
)
_BINNING = {"min_data_in_bin": 1, "min_data_in_leaf": 1, "verbosity": -1}


class BuiltInMetrics:
    """A `feval`: a booster with no trees, and an objective of the loss's link, judges the scores.

    Under a custom objective the metrics would read raw scores. Switching the objective of the
    booster in training would mend that, but also reseed `extra_trees` and move `feature_fraction`.
    """

    def __init__(self, loss: Any, names: list[str], params: dict[str, Any]) -> None:
        self.loss = loss
        self.verbosity = _params.get(params, "verbosity", 1)
        self.binning = _params.only(params, "num_threads") | _BINNING
        self.params = _params.only(params, *_OPTIONS) | self.binning
        self.params.update(objective=_OBJECTIVES[first_link(loss.spec)], metric=names)
        self.params.update(num_leaves=2, force_col_wise=True)
        # An objective checks the labels it trains on, so it gets two rows that suit all of them.
        self.two_rows = lightgbm.Dataset(np.array([[0.0], [1.0]]), [0, 1], params=self.binning)
        self.two_rows.set_group([2])
        self.labels: dict[lightgbm.Dataset, tuple[Any, lightgbm.Dataset]] = {}

    def __call__(self, raw: Array, data: lightgbm.Dataset) -> list[Evaluation]:
        spec = self.loss.spec
        scores = built_in_scores(spec, raw)
        params = {**self.params, "num_class": scores.shape[1] if spec.per_class else 1}
        if data not in self.labels:
            self.labels[data] = self._labels_alone(data)
        order, labels = self.labels[data]
        labels.set_init_score(scores[order].ravel(order="F"))
        judge = lightgbm.Booster(params, self.two_rows).add_valid(labels, "")
        results = [(name, value, higher) for _, name, value, higher, *_ in judge.eval_valid()]
        judge.reset_parameter({"verbosity": self.verbosity})  # It is one level for all boosters.
        return results

    def _labels_alone(self, data: lightgbm.Dataset) -> tuple[Any, lightgbm.Dataset]:
        """With the order of their rows. Several outputs go one after another, as rows."""
        spec, truth = self.loss.spec, built_in_truth(self.loss, truth_of(data))
        order, (y, weight), group = by_group(spec, truth, groups_of(spec, data))
        weight = None if weight is None else np.resize(weight, y.size)
        features, y = np.zeros((y.size, 1), np.float32), y.ravel(order="F")
        if group is None and y.size == data.num_data():
            group = data.get_group()
        return order, self.two_rows.create_valid(features, y, weight, group, params=self.binning)


class HideFromStopping:
    """Takes the loss out of the results once they are logged and recorded.

    LightGBM stops as soon as any one metric fails to improve, and the caller has chosen others.
    """

    def __init__(self, name: str) -> None:
        self.order = 29  # Early stopping's is 30.
        self.name = name
        self.hidden: dict[int, list[Any]] = {}

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        results: Any = env.evaluation_result_list
        self.hidden[env.iteration + 1] = [r for r in results if r.metric_name == self.name]
        results[:] = [r for r in results if r.metric_name != self.name]

    def restore(self, booster: lightgbm.Booster) -> None:
        for result in self.hidden.get(booster.best_iteration or max(self.hidden, default=0), []):
            booster.best_score[result.dataset_name][self.name] = result.metric_value
