"""The truth of an `xgboost.DMatrix`."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import xgboost

from fastloss._boosting.truth import Truth, group_codes, keep_columns, label_for, whole_truth
from fastloss._core.spec import Spec


def truth_of(data: xgboost.DMatrix) -> Truth:
    weight = data.get_weight()
    if 0 < weight.size < data.num_row():  # XGBoost has one for each of its groups.
        weight = weight.repeat(data.get_group())
    y = whole_truth(data, data.get_label())
    if not y.size:  # XGBoost's own way to hold censored times, as a label cannot be infinite.
        y = np.column_stack(
            [data.get_float_info(f"label_{end}_bound") for end in ("lower", "upper")]
        )
    return Truth(y, weight if weight.size else None)


def margins(offset: Any, columns: Any, start: Any) -> Any:
    """A margin replaces the start of all a row's scores, so it must hold that too."""
    return np.outer(offset, columns) + np.ravel(start)


def groups_of(spec: Spec, data: xgboost.DMatrix) -> Any:
    """Each row's group, for a loss that reads them."""
    return group_codes(data, data.get_group()) if spec.couples_rows else None


def hide_columns(spec: Spec, data: xgboost.DMatrix, restore: ExitStack) -> None:
    """For the length of a run, so that XGBoost does not take a truth's columns for outputs."""
    if len(spec.truths) > 1 and (y := data.get_label()).ndim > 1:
        keep_columns(data, y)
        data.set_label(label_for(y))
        restore.callback(data.set_label, y)
