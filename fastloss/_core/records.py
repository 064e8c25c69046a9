"""Survival times that come as a structured array, as scikit-survival holds them."""

from typing import Any

import numpy as np

from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec


def survival_table(spec: Spec, y: Any, name: str = "y_true") -> Any:
    """Records of a time and an event as the columns of this loss's truth; anything else as it is.

    The event is the boolean field, or the one named so. Cox's loss also takes a start and a stop.
    """
    if spec.survival == "no" or not (isinstance(y, np.ndarray) and y.dtype.names):
        return y
    fields, most = y.dtype.names, 3 if spec.survival == "risk" else 2
    events = [field for field in fields if y.dtype[field] == np.bool_ or field.lower() == "event"]
    if y.ndim != 1 or len(events) != 1 or not 2 <= len(fields) <= most:
        times = "a time, or a start and a stop" if most == 3 else "a time"
        raise ValueError(
            f"{name} must be a vector of records with {times}, and an event that is boolean or "
            f"named 'event', but it has shape {y.shape} and dtype {y.dtype}"
        )
    order = sorted(fields, key=lambda field: (field in events, field.lower() == "stop"))
    columns = [as_array(y[field], f"{name}[{field!r}]") for field in order]
    library: Any = np.ma if any(hasattr(column, "mask") for column in columns) else np
    if spec.survival == "time":  # The bounds on the time.
        time, event = columns
        if (unknown := np.flatnonzero(np.ma.filled((event != 0) & (event != 1), False))).size:
            row = unknown[0]
            raise ValueError(f"events must be 0 or 1, but {name}[{row}] has {event[row]}")
        columns[1] = library.where(event == 1, time, np.inf)
    return library.column_stack(columns)
