"""The score that boosting starts from."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._boosting.losses import count_scores, has_outputs, trainable
from fastloss._boosting.truth import Truth
from fastloss._core.inputs import as_array, check_names
from fastloss._core.records import survival_table
from fastloss._core.spec import Spec
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss

# In place of an infinite logit or logarithm. exp(-20) is 2e-9, and float32 still holds its square.
_FARTHEST_START = 20.0
_MOST_STEPS, _SETTLED = 50, 1e-3


def starting_score(
    loss: BaseLoss,
    y_true: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    n_classes: int | None = None,
) -> Any:
    """The raw score to start boosting from: `loss.best_constant`, with infinities made 20 or -20.

    It is a float, or an array with an entry for each class, output or column of the prediction.
    """
    if trainable(loss).spec.ignores_shift:
        return 0.0
    y_true = survival_table(loss.spec, y_true)
    check_names(loss.spec, y_true, None, sample_weight)
    best: Any = loss
    spec, y = loss.spec, as_array(y_true, "y_true")
    if spec.predicts == "target":
        y = y.astype(np.float32)  # As both libraries keep it, so that a median ties with its rows.
    if spec.per_class:
        classes = count_scores(loss, y, sample_weight, n_classes)
        start = best.best_constant(y, sample_weight=sample_weight, n_classes=classes)
    elif has_outputs(spec, y):
        start = _for_each_output(loss, y, sample_weight)
    else:
        start = best.best_constant(y, sample_weight=sample_weight)
    start = np.asarray(start, np.float64)
    targets = start.flat[:1] if len(spec.predictions) > 1 else start
    if np.isnan(start).any() or (spec.predicts == "target" and np.isinf(targets).any()):
        _refuse_nan(spec, y, sample_weight)
        raise ValueError(
            "y_true holds NaN or infinity, or the loss has no minimum on it, so there is no score "
            "to start from"
        )
    start = np.nan_to_num(start, posinf=_FARTHEST_START, neginf=-_FARTHEST_START)
    return start if start.ndim else float(start)


def _refuse_nan(spec: Spec, y: NDArray[Any], weight: Any) -> None:
    missing = np.isnan(y).T
    if weight is not None and np.size(weight) == len(y):
        missing &= np.ravel(weight) != 0
    if len(places := np.argwhere(missing.T)):
        place = places[0].tolist()
        is_upper = spec.survival != "no" and place[1:] == [1]
        advice = (
            "for a time that is censored on the right, write inf" if is_upper else "drop that row"
        )
        raise ValueError(
            f"y_true holds NaN at {place}, so there is no score to start from; {advice}"
        )


def offset_columns(spec: Spec, scores: int, offset: Any, rows: int) -> NDArray[np.bool_] | None:
    """Which of a row's several scores an offset goes to, if it is one number for each row."""
    if scores == 1 or not spec.predicts_several or offset is None or np.size(offset) != rows:
        return None
    return np.arange(scores) < (scores if spec.shares_truth else 1)


def start_beside(loss: BaseLoss, truth: Truth, offset: Any, columns: NDArray[np.bool_]) -> Any:
    """The best constants to add to an offset in these columns."""
    (y, weight), offset = truth, np.ravel(offset).astype(np.float64)
    if loss.spec.predicts == "target" and y.ndim == 1:
        return starting_score(loss, y - offset, sample_weight=weight)
    start = starting_score(loss, y, sample_weight=weight) - columns * offset.mean()
    offsets = np.outer(offset, columns)
    grad, hess = np.empty((2, *offsets.shape))
    for _ in range(_MOST_STEPS):  # Those of a booster whose trees have one leaf.
        protocol.fill_for_boosting(trainable(loss), y, offsets + start, weight, grad, hess)
        start -= (step := grad.sum(0) / hess.sum(0))
        if abs(step).max() < _SETTLED:
            break
    return start


def _for_each_output(loss: Any, y: NDArray[Any], weight: Any) -> list[float]:
    if not loss.spec.parameter_shape:
        return [loss.best_constant(column, sample_weight=weight) for column in y.T]
    # An array parameter needs all the columns beside it, so the weights pick out one.
    weights = protocol.read_targets(loss, y, weight, y.shape, copy=False)[0].weight
    weights = np.ones(y.shape) if weights is None else weights
    return [loss.best_constant(y, sample_weight=weights * only) for only in np.eye(y.shape[1])]
