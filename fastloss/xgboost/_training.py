"""`xgboost.train` and `xgboost.cv` with a loss."""

import json
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import xgboost

from fastloss import special
from fastloss._boosting.losses import count_scores, first_link, trainable
from fastloss._boosting.metrics import Metric
from fastloss._boosting.params import another_objective, number
from fastloss._boosting.quantiles import has_gross_outliers, quantile_slopes, several_quantiles
from fastloss._boosting.start import offset_columns, start_beside, starting_score
from fastloss._boosting.truth import Truth
from fastloss._losses.base import BaseLoss
from fastloss.xgboost import _params
from fastloss.xgboost._data import groups_of, hide_columns, margins, truth_of
from fastloss.xgboost._metrics import BuiltInMetrics, Evaluate, Function
from fastloss.xgboost._parts import MagnifiedObjective, ScaledMetric

# The built-in quantile objectives refuse these, or undo them by setting a leaf to its quantile.
_NEED_GRADIENT_STEPS = ("monotone_constraints", "multi_strategy", "updater", "process_type")
# In XGBoost's default leaf of one row, the location is exact and the spread 0.
_ROWS_FOR_A_SPREAD = 50
# As a probability in float32, a logit beyond this is 0 or 1.
_WIDEST_LOGIT = 13.0


class Run:
    """The parameters and options that make XGBoost train with a loss.

    A `linked` model predicts through the loss's link, and has its `base_score` in that unit.
    """

    def __init__(
        self, loss: BaseLoss, params: Any, data: xgboost.DMatrix, *, linked: bool = False
    ) -> None:
        spec = trainable(loss).spec
        given, self.metrics = _params.read(params)
        _params.check(given, self.metrics)
        self.loss, self.data, self.truth_of = loss, data, cache(truth_of)
        truth = self.truth_of(data)
        if not truth.y.size:
            raise ValueError("dtrain has no labels")
        asked = int(given.pop("num_class", 0)) or int(given.pop("num_target", 0)) or None
        self.scores = count_scores(loss, *truth, asked)
        self.start = self._best_start(truth)  # Also where it is not used, as it checks the labels.
        indices = spec.per_class and truth.y.ndim == 1
        self.link = first_link(spec) if linked and len(spec.predictions) == 1 else "identity"
        if spec.per_class and not indices:  # XGBoost's softmax takes no soft labels.
            self.link = "identity"
        if len(spec.predictions) > 1 and given.get("booster") != "gblinear":
            given.setdefault("min_child_weight", _ROWS_FOR_A_SPREAD)
        self.metric_params = dict(given)
        self.params = {k: v for k, v in given.items() if k not in _params.READ_BY_METRICS}
        self.params["num_class" if indices else "num_target"] = self.scores
        self.params.update(objective=_params.OBJECTIVES[self.link], disable_default_eval_metric=1)
        self.built_in = self._use_built_in_quantile(truth)
        factor = 1.0
        if not self.built_in and given.get("booster") != "gblinear":
            factor = _params.magnification(spec, truth.y, self.start)
        self.params.update(_params.magnified(given, factor))
        self.objective = MagnifiedObjective(loss, factor)

    def _best_start(self, truth: Truth) -> Any:
        return starting_score(self.loss, truth.y, sample_weight=truth.weight, n_classes=self.scores)

    def _use_built_in_quantile(self, truth: Truth) -> bool:
        slopes, levels = quantile_slopes(self.loss, truth), several_quantiles(self.loss)
        if slopes is None and not levels:
            return False
        if "quantile" in self.metrics:  # It judges the first column.
            self.metric_params.setdefault(
                "quantile_alpha", slopes.quantile if slopes else levels[0]
            )
        params = self.params
        if params.keys() & _NEED_GRADIENT_STEPS or number(params.get("max_delta_step", 0)):
            return False
        if params.get("booster") == "gblinear" or params.get("tree_method") == "exact":
            return False
        # XGBoost would give such a row a leaf of its own, and predict it for its neighbours.
        if has_gross_outliers(truth.y, float(np.median(self.start))):
            return False
        if slopes is None:
            params.update(objective="reg:quantileerror", quantile_alpha=levels)
        elif slopes.absolute:
            params["objective"] = "reg:absoluteerror"
        else:
            params.update(objective="reg:quantileerror", quantile_alpha=slopes.quantile)
        return True

    def base_score(self, data: xgboost.DMatrix, earlier: Any = None) -> dict[str, Any]:
        """The parameter that sets the start, unless XGBoost has one from elsewhere."""
        if "base_score" in self.params:
            return {}
        if earlier is not None:
            start = _intercept(earlier, self.params["objective"])
        elif (columns := self._offset_columns(data)) is not None:
            start = start_beside(self.loss, self.truth_of(data), data.get_base_margin(), columns)
        elif data.get_base_margin().size or number(self.params.get("boost_from_average", 1)) == 0:
            start = np.zeros(self.scores)
        elif self.built_in:
            start = None
        else:
            start = self.start if data is self.data else self._best_start(self.truth_of(data))
        if start is None:
            return {}
        if self.link == "logit":
            start = special.expit(np.clip(start, -_WIDEST_LOGIT, _WIDEST_LOGIT))
        return {"base_score": np.ravel(np.exp(start) if self.link == "log" else start).tolist()}

    def _offset_columns(self, data: xgboost.DMatrix) -> Any:
        return offset_columns(self.loss.spec, self.scores, data.get_base_margin(), data.num_row())

    def prepare(self, data: xgboost.DMatrix, params: Any, earlier: Any, restore: ExitStack) -> None:
        hide_columns(self.loss.spec, data, restore)
        if (columns := self._offset_columns(data)) is not None:
            start = params.get("base_score", 0.0) if earlier is None else _intercept(earlier, "")
            restore.callback(data.set_base_margin, offset := data.get_base_margin())
            data.set_base_margin(margins(offset, columns, start))

    def _derivatives(self, raw: Any, data: xgboost.DMatrix) -> Any:
        groups = groups_of(self.loss.spec, data)
        return self.objective.derivatives(self.truth_of(data), raw, groups, reuse=True)

    def options(
        self, options: Any, *, report_loss: bool = True, attributes: Any = None
    ) -> dict[str, Any]:
        """With the objective, and with the metrics as the first callback."""
        options = dict(options)
        if options.pop("obj", None) is not None:
            raise another_objective("obj")
        if not self.built_in:
            options["obj"] = self._derivatives
        # XGBoost stops by the last metric, so the loss goes first.
        functions: list[Function] = []
        own, custom = Metric(self.loss), options.pop("custom_metric", None)
        if report_loss and custom is None and not own.is_among(self.metrics, []):
            name, value = own.__name__, own.for_one_run(self.truth_of, groups_of)
            functions.append(lambda raw, data: (name, value(raw, data)))
        if self.metrics:
            functions.append(BuiltInMetrics(self.loss, self.metrics, self.metric_params))
        if custom is not None:
            functions.append(custom.exact if isinstance(custom, ScaledMetric) else custom)
        elif not self.metrics and options.get("maximize"):
            raise ValueError("maximize=True would maximise the loss; name a metric for it")
        evaluate = Evaluate(functions, options.get("evals") or [], attributes or {})
        return {**options, "callbacks": [evaluate, *(options.get("callbacks") or ())]}

    def train(self, rounds: int, options: dict[str, Any]) -> xgboost.Booster:
        params = self.params | self.base_score(self.data, options.get("xgb_model"))
        with ExitStack() as restore:
            for data in [self.data, *(data for data, _ in options.get("evals") or ())]:
                self.prepare(data, params, options.get("xgb_model"), restore)
            return xgboost.train(params, self.data, rounds, **options)


def _intercept(model: Any, objective: str) -> Any:
    """A model's start as a raw score, if `objective` may misread its `base_score`."""
    booster = model if isinstance(model, xgboost.Booster) else xgboost.Booster(model_file=model)
    if json.loads(booster.save_config())["learner"]["objective"]["name"] == objective:
        return None
    row = xgboost.DMatrix(np.full((1, booster.num_features()), np.nan))
    whole = booster.predict(row, output_margin=True, validate_features=False)
    row = xgboost.DMatrix(np.full((1, booster.num_features()), np.nan), base_margin=0 * whole)
    return whole - booster.predict(row, output_margin=True, validate_features=False).astype(float)


def train(
    loss: BaseLoss, params: Any, dtrain: xgboost.DMatrix, num_boost_round: int = 10, **options: Any
) -> xgboost.Booster:
    """`xgboost.train` with `loss` as objective and metric, from its `starting_score`.

    The booster predicts raw scores, with the start included. If there is a `base_score`, a
    `base_margin` or an `xgb_model`, that is the start instead.
    """
    run = Run(loss, params, dtrain)
    return run.train(num_boost_round, run.options(options))


def cv(
    loss: BaseLoss, params: Any, dtrain: xgboost.DMatrix, num_boost_round: int = 10, **options: Any
) -> Any:
    """`xgboost.cv`, with each fold trained as by `train`."""
    params, metrics = _params.read(params)
    params["eval_metric"] = _params.as_list(options.pop("metrics", None)) or metrics
    run, preprocess = Run(loss, params, dtrain), options.pop("fpreproc", None)
    options, as_pandas = run.options(options), options.get("as_pandas", True)

    def start_fold(fold: Any, held_out: Any, params: dict[str, Any]) -> tuple[Any, ...]:
        if preprocess is not None:
            fold, held_out, params = preprocess(fold, held_out, params)
        params = run.base_score(fold) | params
        for data in fold, held_out:
            run.prepare(data, params, None, ExitStack())
        return fold, held_out, params

    options.update(fpreproc=start_fold, as_pandas=False)
    xgboost.cv(run.params, dtrain, num_boost_round, **options)
    results = options["callbacks"][0].table()
    if not as_pandas:
        return results
    try:
        pandas = import_module("pandas")
    except ImportError:  # As in xgboost.cv.
        return results
    return pandas.DataFrame(results)
