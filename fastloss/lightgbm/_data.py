"""The truth of a `lightgbm.Dataset`."""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from fastloss._boosting.truth import (
    Truth,
    as_labels,
    group_codes,
    keep_columns,
    label_for,
    whole_truth,
)
from fastloss._core.inputs import check_names
from fastloss._core.spec import Spec


def _is_subset(data: lightgbm.Dataset) -> bool:
    return data.used_indices is not None


def truth_of(data: Any) -> Truth:
    """Of a data set that is binned, or has been through `prepare`."""
    y = whole_truth(data, as_labels(data.label))
    if _is_subset(data) and (whole := truth_of(data.reference).y).ndim > 1:
        y = whole[data.used_indices]
    weight = data.weight if data._handle is None else data.get_weight()
    return Truth(y, None if weight is None else np.asarray(weight, np.float32))


def groups_of(spec: Spec, data: Any) -> Any:
    """Each row's group, for a loss that reads them."""
    if not spec.couples_rows:
        return None
    if _is_subset(data):
        whole = groups_of(spec, data.reference)
        return None if whole is None else whole[data.used_indices]
    return group_codes(data, data.group if data._handle is None else data.get_group())


def prepare(data: Any, params: dict[str, Any], spec: Spec) -> Truth:
    """Make the truth readable before training, and leave LightGBM a label that it takes."""
    if _is_subset(data):
        prepare(data.reference, params, spec)
    if data.label is None:  # A file or a subset has its labels only once it is binned.
        data.params = {**(data.params or {}), **params}
        if isinstance(data.data, str | Path):
            data.free_raw_data = False  # An init_model must read the file again.
        data.construct().get_label()
        data.get_init_score()
    elif (y := as_labels(data.label, spec)).ndim > 1:
        check_names(spec, data.label, None)
        keep_columns(data, y)
        data.label = label_for(y)
    elif np.isnan(y if data.weight is None else y[np.asarray(data.weight) != 0]).any():
        # LightGBM would make them 0.
        raise ValueError("the labels hold NaN; drop those rows, or give them a weight of 0")
    return truth_of(data)


def forget_init_model(data: lightgbm.Dataset) -> None:
    """An earlier run leaves its init_model's scores behind, which would pass for the caller's."""
    if data._predictor is not None:
        data._predictor = None
        replace_init_score(data, None)


def replace_init_score(data: lightgbm.Dataset, scores: Any) -> None:
    data.set_init_score(scores)
    if scores is None and data._handle is not None:  # The setter leaves the binned copy in place.
        data.set_field("init_score", None)
