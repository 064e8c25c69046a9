"""LightGBM's parameters, under any of their names."""

import re
from typing import Any

from lightgbm.basic import _ConfigAliases

from fastloss._boosting.params import another_objective, distributed, number, refuse_unread

# What only the built-in objectives read, and the value at which it does nothing there either.
_UNREAD = {
    "is_unbalance": 0,
    "scale_pos_weight": 1,
    "pos_bagging_fraction": 1,
    "neg_bagging_fraction": 1,
    "bagging_by_query": 0,
    "sigmoid": 1,
    "reg_sqrt": 0,
    "poisson_max_delta_step": 0.7,
    "objective_seed": 5,
    "lambdarank_truncation_level": 30,
    "lambdarank_norm": 1,
    "lambdarank_position_bias_regularization": 0,
    "pred_early_stop": 0,
}
# What these metrics read as well, and its default.
_READ_BY_METRICS = {
    "alpha": (0.9, "quantile|huber"),
    "fair_c": (1, "fair"),
    "tweedie_variance_power": (1.5, "tweedie"),
    "label_gain": (None, "ndcg|lambdarank|xendcg"),
}


def given(params: dict[str, Any], name: str) -> str | None:
    """The name under which LightGBM would find this parameter."""
    return next((n for n in _ConfigAliases.get_sorted(name) if params.get(n) is not None), None)


def get(params: dict[str, Any], name: str, default: Any = None) -> Any:
    return params[alias] if (alias := given(params, name)) else default


def is_on(params: dict[str, Any], name: str, default: bool = False) -> bool:
    return bool(number(get(params, name, default)))


def only(params: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: get(params, name) for name in names if given(params, name)}


def without(params: dict[str, Any], *names: str) -> dict[str, Any]:
    aliases = _ConfigAliases.get(*names)
    return {name: value for name, value in params.items() if name not in aliases}


def boosting(params: dict[str, Any]) -> str:
    return str(get(params, "boosting")).lower()


def metric_names(metrics: Any) -> list[str]:
    """From a name, names with commas between them, or a collection."""
    names = re.findall(r"\w+", str(metrics if isinstance(metrics, str) else list(metrics or ())))
    return [name for name in map(str.lower, names) if name not in ("none", "null", "custom", "na")]


def check(params: dict[str, Any], metrics: list[str]) -> None:
    if name := given(params, "objective"):
        raise another_objective(f"params[{name!r}]")
    if boosting(params) in ("rf", "random_forest"):
        name = given(params, "boosting")
        raise ValueError(f"{name} asks for a random forest, which takes no custom objective")
    if name := given(params, "machines") or given(params, "machine_list_filename"):
        raise distributed(name)
    for name, neutral in _UNREAD.items():
        refuse_unread(params, _ConfigAliases.get(name), neutral)
    for name, (default, readers) in _READ_BY_METRICS.items():
        if not re.search(readers, " ".join(metrics)):
            refuse_unread(params, [name], default)
