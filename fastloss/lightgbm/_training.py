"""`lightgbm.train` and `lightgbm.cv` with a loss."""

import math
from contextlib import ExitStack
from typing import Any

import lightgbm
import numpy as np

from fastloss._boosting.losses import count_scores, first_link, trainable
from fastloss._boosting.metrics import Metric
from fastloss._boosting.params import number
from fastloss._boosting.quantiles import quantile_slopes, several_quantiles
from fastloss._boosting.start import offset_columns, start_beside, starting_score
from fastloss._boosting.truth import Truth
from fastloss._losses.base import BaseLoss
from fastloss.lightgbm import _params
from fastloss.lightgbm._data import (
    forget_init_model,
    groups_of,
    prepare,
    replace_init_score,
    truth_of,
)
from fastloss.lightgbm._metrics import BuiltInMetrics, HideFromStopping
from fastloss.lightgbm._parts import objective
from fastloss.lightgbm._quantiles import ExactLeaves
from fastloss.lightgbm._start import HoldStart, boosters_of, init_score

# Booster.update resets all parameters unless this is set, and that fails where no feature can be
# split.
_HAS_CUSTOM_OBJECTIVE = "_Booster__set_objective_to_none"


def as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


class _MarkCustomObjective:
    before_iteration = True

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        for booster in boosters_of(env):
            setattr(booster, _HAS_CUSTOM_OBJECTIVE, True)


class _Run:
    """The parameters and options that make LightGBM train with a loss."""

    def __init__(
        self, loss: BaseLoss, params: dict[str, Any], data: lightgbm.Dataset, options: Any
    ) -> None:
        trainable(loss)
        metrics = _params.metric_names(_params.get(params, "metric"))
        _params.check(params, metrics)
        self.continues = options.get("init_model") is not None
        if not self.continues:
            forget_init_model(data)
        elif data.init_score is not None and data._predictor is None:
            raise ValueError(
                "LightGBM would replace init_score by init_model's scores; give their sum as "
                "init_score, and no init_model"
            )
        truth, asked = prepare(data, params, loss.spec), _params.get(params, "num_class")
        self.loss = loss
        self.scores = count_scores(loss, *truth, None if asked is None else int(asked))
        self.offset_to = offset_columns(loss.spec, self.scores, data.init_score, len(truth.y))
        # Also where it is not used, as it checks the labels.
        self.start = self.best_start(truth, data.init_score)
        self.linear = _params.is_on({**(data.params or {}), **params}, "linear_tree")
        self.dart = _params.boosting(params) == "dart"
        self.params = _params.without(params, "metric", "num_class", "objective")
        self.params.update(num_class=self.scores, objective=objective(loss), metric="None")
        self._use_built_in_quantile(truth, metrics)
        self.hold = HoldStart(trees_can_change=not (self.dart or self.linear))
        self.hide = HideFromStopping(Metric(loss).__name__)
        self.callbacks = [*as_list(options.get("callbacks")), self.hold]
        if callable(self.params["objective"]):
            self.callbacks.append(_MarkCustomObjective())
        self.exact = self._exact_leaves(truth)
        if self.exact:
            self.params = self.exact.penalties(self.params)
            self.callbacks.append(self.exact)
        self.feval = self._metrics(metrics, as_list(options.get("feval")))

    def best_start(self, truth: Truth, offset: Any) -> Any:
        """`offset` is as it was given, or already spread over the columns."""
        if self.offset_to is None:
            y, weight = truth
            return starting_score(self.loss, y, sample_weight=weight, n_classes=self.scores)
        first = np.ravel(offset, "F")[: len(truth.y)]
        return start_beside(self.loss, truth, first, self.offset_to)

    def _allows_exact_leaves(self) -> bool:
        """Setting a leaf to its quantile would undo these."""
        constrained = _params.given(self.params, "monotone_constraints")
        return not (self.linear or constrained or _params.is_on(self.params, "max_delta_step"))

    def _exact_leaves(self, truth: Truth) -> ExactLeaves | None:
        levels = several_quantiles(self.loss)
        hides_leaves = self.dart or _params.is_on(self.params, "use_quantized_grad")
        if len(levels) < 2 or hides_leaves or not self._allows_exact_leaves():
            return None
        return ExactLeaves(levels, truth.y)

    def _use_built_in_quantile(self, truth: Truth, metrics: list[str]) -> None:
        if (slopes := quantile_slopes(self.loss, truth)) is None:
            return
        alpha = number(self.params.get("alpha")) if {"quantile", "huber"} & set(metrics) else None
        if alpha is None and "huber" not in metrics:
            self.params["alpha"] = alpha = slopes.quantile
        if not self._allows_exact_leaves():
            return
        if slopes.absolute:
            self.params["objective"] = "l1"
        elif alpha is not None and math.isclose(alpha, slopes.quantile):
            self.params["objective"] = "quantile"

    def _metrics(self, names: list[str], functions: list[Any]) -> list[Any]:
        own, feval = Metric(self.loss), list(functions)
        spec = self.loss.spec
        if names and first_link(spec) == "identity" and self.scores == 1 and not spec.couples_rows:
            self.params["metric"] = names
        elif names:
            feval.insert(0, BuiltInMetrics(self.loss, names, self.params))
        if not own.is_among(names, functions):
            name, value = own.__name__, own.for_one_run(truth_of, groups_of)
            feval.append(lambda raw, data: (name, value(raw, data), False))
            if names or functions:
                self.callbacks.append(self.hide)
        return feval

    def starts_itself(self, data: lightgbm.Dataset) -> bool:
        return (
            callable(self.params["objective"])
            and _params.is_on(self.params, "boost_from_average", True)
            and (data.init_score is None or self.offset_to is not None)
            and not self.continues
        )

    def spread_offset(self, data: Any, restore: ExitStack) -> None:
        offset, rows = data.init_score, len(truth_of(data).y)
        if (columns := offset_columns(self.loss.spec, self.scores, offset, rows)) is not None:
            restore.callback(replace_init_score, data, offset)
            data.set_init_score(np.outer(offset, columns))

    def add_start(self, data: Any, start: Any) -> None:
        scores = init_score(start, len(truth_of(data).y))
        if data.init_score is not None:
            scores += np.reshape(data.init_score, scores.shape, order="F")
        data.set_init_score(scores)

    def finish(self) -> None:
        self.hold.finish()
        if self.exact:
            self.exact.finish()
        for booster in self.hold.boosters:
            # Makes refit refuse. For its quantile objectives it takes gradient steps from 0, and
            # so loses a part of the start.
            booster.params["objective"] = "none"


def train(
    loss: BaseLoss,
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    **options: Any,
) -> lightgbm.Booster:
    """`lightgbm.train` with `loss` as objective and metric, from its `starting_score`.

    The booster predicts raw scores, with the start included. If `train_set` has an `init_score`,
    or there is an `init_model`, that is the start instead.
    """
    run = _Run(loss, params, train_set, options)
    starts = run.starts_itself(train_set)
    if starts and run.linear and options.get("keep_training_booster"):
        raise ValueError("keep_training_booster cannot keep a linear_tree model with its start")
    others = [data for data in as_list(options.get("valid_sets")) if data is not train_set]
    for data in others:
        if not run.continues:
            forget_init_model(data)
            data.set_reference(train_set)
        prepare(data, params, loss.spec)
    with ExitStack() as restore:
        for data in dict.fromkeys([train_set, *others]):
            run.spread_offset(data, restore)
        if starts:
            run.hold.starts[train_set] = run.start
            for data in dict.fromkeys([train_set, *others]):
                restore.callback(replace_init_score, data, data.init_score)
                run.add_start(data, run.start)
        if run.dart and callable(run.params["objective"]):
            options.update(_training_set_apart(train_set, options))
        options.update(feval=run.feval, callbacks=run.callbacks)
        booster = lightgbm.train(run.params, train_set, num_boost_round, **options)
    run.finish()
    run.hide.restore(booster)
    return booster


def _training_set_apart(train_set: lightgbm.Dataset, options: Any) -> dict[str, Any]:
    """Reading DART's training scores drops the next round's trees, and leaves them negated."""
    sets, names = as_list(options.get("valid_sets")), as_list(options.get("valid_names"))
    if train_set not in sets:
        return {}
    defaults = ["training" if data is train_set else f"valid_{i}" for i, data in enumerate(sets)]
    copy = train_set.subset(list(range(len(truth_of(train_set).y))))
    return {
        "valid_sets": [copy if data is train_set else data for data in sets],
        "valid_names": names + defaults[len(names) :],
    }


def cv(
    loss: BaseLoss,
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    **options: Any,
) -> dict[str, Any]:
    """`lightgbm.cv`, with each fold trained as by `train`.

    Unless `stratified` is given, only labels that are classes are stratified.
    """
    if (metrics := options.pop("metrics", None)) is not None:
        params = {**_params.without(params, "metric"), "metric": metrics}
    run, preprocess = _Run(loss, params, train_set, options), options.get("fpreproc")

    def start_fold(fold: Any, held_out: Any, params: dict[str, Any]) -> tuple[Any, ...]:
        if preprocess is not None:
            fold, held_out, params = preprocess(fold, held_out, params)
        truth = prepare(fold, params, loss.spec)
        prepare(held_out, params, loss.spec)
        if run.starts_itself(fold):
            run.hold.starts[fold] = start = run.best_start(truth, fold.init_score)
            run.add_start(fold, start)
            run.add_start(held_out, start)
        return fold, held_out, params

    y = truth_of(train_set).y
    classes = first_link(loss.spec) in ("logit", "softmax") and y.ndim == 1 and not np.any(y % 1)
    options.setdefault("stratified", classes)
    options.update(feval=run.feval, callbacks=run.callbacks, fpreproc=start_fold)
    with ExitStack() as restore:
        run.spread_offset(train_set, restore)
        results = lightgbm.cv(run.params, train_set, num_boost_round, **options)
    run.finish()
    return results
