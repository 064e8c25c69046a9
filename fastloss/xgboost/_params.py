"""XGBoost's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from fastloss._boosting.losses import has_outputs
from fastloss._boosting.params import another_objective, distributed, refuse_unread
from fastloss._core.spec import Spec
from fastloss.xgboost._parts import SMALLEST_STEP

# Built-in objectives that have these links, and set no parameter behind one's back.
OBJECTIVES = {
    "identity": "reg:squarederror",
    "log": "reg:gamma",
    "logit": "binary:logistic",
    "softmax": "multi:softprob",
}
# What only the built-in objectives read, and the value at which it does nothing there either.
_UNREAD = {"scale_pos_weight": 1, "is_unbalance": 0, "tweedie_variance_power": 1.5}
_UNREAD_FAMILIES = ("lambdarank_", "aft_loss_")
# What a metric reads as well.
READ_BY_METRICS = {
    "huber_slope": "mphe",
    "quantile_alpha": "quantile",
    "expectile_alpha": "expectile",
    "ndcg_exp_gain": "ndcg",
}
# The parameters that are in the unit of the derivatives: their names, and their defaults.
_PENALTIES = {
    ("reg_lambda", "lambda"): 1.0,
    ("min_child_weight",): 1.0,
    ("reg_alpha", "alpha"): 0.0,
    ("gamma", "min_split_loss"): 0.0,
}


def as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def read(params: Any) -> tuple[dict[str, Any], list[str]]:
    """From a mapping or pairs: the metrics, which pairs may repeat, and all else that is given."""
    pairs = list(params.items() if isinstance(params, Mapping) else params or ())
    metrics = [each for name, value in pairs if name == "eval_metric" for each in as_list(value)]
    others = {name: value for name, value in pairs if name != "eval_metric" and value is not None}
    return others, metrics


def check(params: dict[str, Any], metrics: list[str]) -> None:
    if "objective" in params:
        raise another_objective("params['objective']")
    if xgboost.collective.is_distributed():
        raise distributed("this worker's communicator")
    for name, neutral in _UNREAD.items():
        refuse_unread(params, [name], neutral)
    refuse_unread(params, [name for name in params if name.startswith(_UNREAD_FAMILIES)], None)
    for name, reader in READ_BY_METRICS.items():
        if not any(metric.startswith(reader) for metric in metrics):
            refuse_unread(params, [name], None)


def magnification(spec: Spec, y: Any, start: Any) -> float:
    """A factor for both derivatives throughout a run, where the targets vary too little."""
    if spec.predicts != "target":
        return 1.0
    columns = y.shape[1] if has_outputs(spec, y) else 1
    distances = abs(y.reshape(len(y), -1)[:, :columns] - np.ravel(start)[:columns].astype(y.dtype))
    # Every sixteenth of many rows is enough for an order of magnitude.
    sizes = [column[column > 0] for column in distances.T]
    spreads = [float(np.median(s[:: 16 if s.size > 1e4 else 1])) for s in sizes if s.size]
    if min(spreads, default=1) > 10 * SMALLEST_STEP:
        return 1.0
    if max(spreads) > 1e14 * min(spreads):  # The largest output's gains would overflow float32.
        raise ValueError(
            f"the outputs vary by {min(spreads):.1e} to {max(spreads):.1e}, which is too wide a "
            "range for one XGBoost model; rescale them"
        )
    return min(spreads) ** -2


def magnified(params: dict[str, Any], factor: float) -> dict[str, float]:
    """The penalties that keep their meaning when the derivatives are magnified."""
    if factor == 1:
        return {}
    penalties = {}
    for names, default in _PENALTIES.items():
        name = next((name for name in names if name in params), None)
        penalties[name or names[0]] = factor * (float(params[name]) if name else default)
    return penalties
