"""From raw scores to what a user means by a prediction."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss import special
from fastloss._core.inputs import as_array, check_names, float_type
from fastloss._core.spec import Link, Spec
from fastloss._core.tables import with_labels_of

_ELEMENTWISE: dict[Link, Callable[..., Any]] = {
    "identity": np.positive,
    "log": np.exp,
    "logit": special.expit,
}


@np.errstate(over="ignore", under="ignore")
def _undone(spec: Spec, scores: NDArray[Any]) -> NDArray[Any]:
    if spec.links == ("softmax",):
        return special.softmax(scores, spec.class_axis)
    scores = scores.astype(float_type(scores), copy=False)
    result = np.empty_like(scores)
    if len(spec.links) == 1:
        return _ELEMENTWISE[spec.links[0]](scores, out=result)
    if scores.shape[-1:] != (len(spec.links),):
        raise ValueError(
            f"raw has shape {scores.shape}, but its last axis must hold the "
            f"{len(spec.links)} columns {', '.join(spec.predictions)}"
        )
    for column, link in enumerate(spec.links):
        result[..., column] = _ELEMENTWISE[link](scores[..., column])
    return result


def inverse(spec: Spec, raw: ArrayLike) -> Any:
    """A new array, with `raw`'s mask, and its labels unless they name raw columns."""
    if len(spec.links) > 1:
        check_names(spec, None, raw)
    given = as_array(raw, "raw")
    result = _undone(spec, np.asarray(given))
    if hasattr(given, "mask"):
        whole_rows = spec.links == ("softmax",)
        mask = given.mask.any(spec.class_axis, keepdims=True) if whole_rows else given.mask
        return np.ma.MaskedArray(result, np.broadcast_to(mask, result.shape).copy())
    return with_labels_of(raw, result[()]) if len(spec.links) == 1 else result
