"""fastloss's losses as LightGBM objectives and metrics.

Their pickles are for passing between processes that run one version of fastloss, not for storage.
"""

import pickle
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss import _boosting
from fastloss._boosting import Derivatives, starting_score
from fastloss._core.extras import needs_extra
from fastloss._losses.base import Array, BaseLoss

with needs_extra("lightgbm", "lightgbm"):
    import lightgbm

__all__ = [
    "add_start",
    "fit",
    "init_score",
    "metric",
    "objective",
    "sklearn_metric",
    "sklearn_objective",
    "starting_score",
    "train",
]

Evaluation = tuple[str, float, bool]

_CANNOT_HOLD_START = (
    "a model with linear_tree cannot hold a starting score; give an init_score of your own, and "
    "add it to the predictions"
)


class _Objective(_boosting.Objective):
    def softmax_factor(self, classes: int) -> float:
        return classes / (classes - 1)


class _NativeObjective(_Objective):
    def __call__(self, raw: Array, data: lightgbm.Dataset) -> Derivatives:
        return self.derivatives(data.get_label(), raw, data.get_weight())


class _EstimatorObjective(_Objective):
    # LightGBM counts the parameters, and passes the weights only if there are three.
    def __call__(self, y_true: Array, raw: Array, sample_weight: Any = None) -> Derivatives:
        return self.derivatives(y_true, raw, sample_weight)


class _NativeMetric(_boosting.Metric):
    def __call__(self, raw: Array, data: lightgbm.Dataset) -> Evaluation:
        return self.__name__, self.value(data.get_label(), raw, data.get_weight()), False


class _EstimatorMetric(_boosting.Metric):
    def __call__(self, y_true: Array, raw: Array, sample_weight: Any = None) -> Evaluation:
        return self.__name__, self.value(y_true, raw, sample_weight), False


def objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `params["objective"]` in `lightgbm.train` and `lightgbm.cv`."""
    return _NativeObjective(loss)


def metric(loss: BaseLoss) -> Callable[..., Evaluation]:
    """For `feval`: the weighted mean of `loss`.

    LightGBM hands it raw scores under a custom objective, and predictions such as probabilities
    under a built-in one.
    """
    return _NativeMetric(loss)


def sklearn_objective(loss: BaseLoss) -> Callable[..., Derivatives]:
    """For `objective` in `LGBMRegressor` and `LGBMClassifier`."""
    return _EstimatorObjective(loss)


def sklearn_metric(loss: BaseLoss) -> Callable[..., Evaluation]:
    """For `eval_metric` in an estimator's `fit`; otherwise as `metric`."""
    return _EstimatorMetric(loss)


def init_score(start: ArrayLike, n_rows: int) -> Array:
    """A `starting_score` repeated for every row, as LightGBM takes it."""
    return np.full((n_rows, *np.shape(start)), start, np.float64)


def add_start(model: Any, start: ArrayLike) -> Any:
    """A copy of a booster or a fitted estimator whose predictions have `start` added.

    LightGBM leaves an `init_score` out of the model. This puts it in the leaves of the first
    trees, where the built-in objectives keep theirs, so that it is saved with the model.
    """
    result = pickle.loads(pickle.dumps(model))  # deepcopy would lose best_iteration.
    _shift(result if isinstance(result, lightgbm.Booster) else result.booster_, start)
    return result


def _shift(booster: lightgbm.Booster, start: ArrayLike) -> None:
    first = booster.dump_model(num_iteration=1)
    trees, shifts = first["tree_info"], np.ravel(start).tolist()
    if len(shifts) != len(trees):
        raise ValueError(f"start has {len(shifts)} entries for {len(trees)} scores per row")
    if first["average_output"]:
        raise ValueError("a random forest averages its trees, so it cannot hold a starting score")
    if "leaf_const" in str(trees):
        raise ValueError(_CANNOT_HOLD_START)
    for number, (tree, shift) in enumerate(zip(trees, shifts, strict=True)):
        for leaf in range(tree["num_leaves"]):
            booster.set_leaf_output(number, leaf, booster.get_leaf_output(number, leaf) + shift)


def _check_params(params: dict[str, Any]) -> None:
    _boosting.check_no_balancing(params)
    for name in "boosting", "boosting_type", "boost":
        if params.get(name) in ("rf", "random_forest"):
            raise ValueError(f"{name} asks for a random forest, which takes no custom objective")


def _as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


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
    if params.keys() & {"objective", "objective_type", "app", "application", "loss"}:
        raise ValueError("the loss is the objective, so params must not name another")
    _check_params(params)
    classes = params.get("num_class", params.get("num_classes"))
    if classes is not None:
        _boosting.check_classes(loss, classes := int(classes))
    data_sets = train_set, *_as_list(options.get("valid_sets"))
    if options.get("init_model") is None:
        for data in data_sets:
            _forget_init_model(data)
    labels, weight = _labels_and_weights(train_set, params)
    start = starting_score(loss, labels, sample_weight=weight, n_classes=classes)
    settings = {"num_class": np.size(start), **params, "objective": objective(loss)}
    options["feval"] = _metrics(_NativeMetric(loss), params, options.get("feval"))
    if train_set.init_score is not None or options.get("init_model") is not None:
        return lightgbm.train(settings, train_set, num_boost_round, **options)

    if params.get("linear_tree"):
        raise ValueError(_CANNOT_HOLD_START)
    with ExitStack() as restore:
        for data in data_sets:
            if data is not train_set:
                data.set_reference(train_set)
            rows = len(_labels_and_weights(data, params)[0])
            if data.init_score is None:
                data.set_init_score(init_score(start, rows))
                restore.callback(_clear_init_score, data)
        booster = lightgbm.train(settings, train_set, num_boost_round, **options)
    _shift(booster, start)
    return booster


def _metrics(own: _boosting.Metric, params: dict[str, Any], others: Any) -> list[Any]:
    others = _as_list(others)
    built_in = [params.get(name) for name in ("metric", "metrics", "metric_types")]
    built_in += [other for other in others if isinstance(other, str)]
    return others if own.is_among(built_in) else [own, *others]


def _forget_init_model(data: lightgbm.Dataset) -> None:
    """An earlier run leaves its init_model's scores behind, which would pass for the caller's."""
    if data._predictor is not None:
        data._predictor = None
        _clear_init_score(data)


def _labels_and_weights(data: lightgbm.Dataset, params: dict[str, Any]) -> tuple[Any, Any]:
    """A file or a subset has its labels and weights only once it is binned."""
    if data.label is None:
        data.params = {**(data.params or {}), **params}
        data.construct().get_label()
        data.get_weight()
        data.get_init_score()
    return data.label, data.weight


def _clear_init_score(data: lightgbm.Dataset) -> None:
    data.set_init_score(None)
    if data._handle is not None:  # The setter leaves a constructed set's own copy in place.
        data.set_field("init_score", None)


def fit(loss: BaseLoss, estimator: Any, X: Any, y: Any, **options: Any) -> Any:
    """A clone of an `LGBMRegressor` or `LGBMClassifier`, fitted as `train` fits a booster.

    `options` go to its `fit`. With any custom objective, a classifier predicts raw scores.
    """
    from sklearn.base import clone
    from sklearn.utils.class_weight import compute_sample_weight

    model = clone(estimator).set_params(objective=sklearn_objective(loss))
    # The default metric would read the raw scores as probabilities or as targets.
    params = model.get_params()
    model.set_params(metric=params.get("metric", "None"))
    options["eval_metric"] = _metrics(_EstimatorMetric(loss), params, options.get("eval_metric"))
    _check_params(params)
    labels, scores = y, params.get("num_class", 1)
    if isinstance(model, lightgbm.LGBMClassifier):
        if getattr(loss, "ignore_index", None) is not None:
            raise ValueError(
                "LGBMClassifier renumbers the labels, so ignore_index would name another class; "
                "give those rows a sample_weight of 0"
            )
        classes, labels = np.unique(y, return_inverse=True)
        scores = len(classes) if len(classes) > 2 else 1
    _boosting.check_classes(loss, scores)
    if options.get("init_score") is not None or options.get("init_model") is not None:
        return model.fit(X, y, **options)

    if params.get("linear_tree"):
        raise ValueError(_CANNOT_HOLD_START)
    weight = options.get("sample_weight")
    if model.class_weight is not None:
        by_class = compute_sample_weight(model.class_weight, y)
        weight = by_class if weight is None else by_class * np.asarray(weight)
    start = starting_score(loss, labels, sample_weight=weight, n_classes=scores)
    options["init_score"] = init_score(start, len(y))
    if options.get("eval_init_score") is None:
        truths = _validation_truths(options.get("eval_set"), options.get("eval_y"))
        options["eval_init_score"] = [init_score(start, len(truth)) for truth in truths]
    _shift(model.fit(X, y, **options).booster_, start)
    return model


def _validation_truths(eval_set: Any, eval_y: Any) -> list[Any]:
    if eval_set is not None:
        return [truth for _, truth in ([eval_set] if isinstance(eval_set, tuple) else eval_set)]
    return [] if eval_y is None else list(eval_y) if isinstance(eval_y, tuple) else [eval_y]
