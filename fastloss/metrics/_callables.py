"""What `by_group` and `bootstrap` need to know of the metric that they are given."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import fastloss
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss.metrics._checks import as_array, is_sparse, reject

Metric = Callable[..., Any]


def unwrapped(
    metric: Metric, sample_weight: Any, options: dict[str, Any]
) -> tuple[Metric, Any, dict[str, Any]]:
    """A `functools.partial` gives up its keywords."""
    if isinstance(metric, type) and issubclass(metric, BaseLoss):
        reject("metric", metric, f"a loss object, such as {metric.__name__}()")
    if not callable(metric):
        reject("metric", metric, "a function, such as fastloss.metrics.roc_auc_score, or a loss")
    if isinstance(metric, functools.partial) and not metric.args:
        options = metric.keywords | options
        return metric.func, options.pop("sample_weight", sample_weight), options
    return metric, sample_weight, options


def look_up(metric: Metric, table: dict[Any, Any]) -> Any:
    """None for a metric that is not there, hashable or not."""
    return table.get(metric) if inspect.isfunction(metric) else None


def loss_object(metric: Metric, options: dict[str, Any]) -> BaseLoss | None:
    """The loss object that this call amounts to, but for its `reduction`."""
    parameters = {name: value for name, value in options.items() if name != "reduction"}
    if inspect.isfunction(metric) and getattr(fastloss, metric.__name__, None) is metric:
        spelled = metric.__name__.replace("_", "")  # Its class has these letters.
        names = (name for name in fastloss.__all__ if name[0].isupper() and name.lower() == spelled)
        name = next(names, None)
        return None if name is None else getattr(fastloss, name)(**parameters)
    return metric if isinstance(metric, BaseLoss) and not parameters else None


def as_loss(metric: Metric, options: dict[str, Any]) -> Any:
    """`loss_object`, if the call is a mean or a sum over samples that lie along the rows."""
    if options.get("reduction", "mean") not in ("mean", "sum"):
        return None
    loss = loss_object(metric, options)
    try:
        return loss if protocol.checked_spec(loss).class_axis != 0 else None
    except TypeError:  # No loss; or one with an override or coupled rows, which must be called.
        return None


def check_rows_are_samples(loss: BaseLoss, pred: tuple[int, ...], samples: tuple[int, ...]) -> None:
    """`samples` is their shape, from the loss's layout."""
    if not samples or samples[0] != pred[0] or (loss.spec.class_axis or 1) == -len(pred):
        raise ValueError(f"y_pred has shape {pred}, so its rows are not the loss's samples")
    protocol.refuse_parameters_by_row(loss, samples)


def row_count(data: Any) -> int:
    shape = (
        data.shape if hasattr(data, "shape") else (len(data),) if hasattr(data, "__len__") else ()
    )
    if not shape:
        reject("y_pred", data, "an array with a row for each sample")
    return int(shape[0])


def by_row(data: Any, name: str) -> Any:
    """An array whose rows can be picked. Masks stay."""
    if is_sparse(data):
        return data.tocsr()
    return data if isinstance(data, np.ndarray) and data.ndim else as_array(data, name)


def weighted(weights: Any, rows: Any = ...) -> dict[str, Any]:
    """The keyword for a metric, which need not take one if there are no weights."""
    return {} if weights is None else {"sample_weight": weights if rows is ... else weights[rows]}
