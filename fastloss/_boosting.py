"""What the LightGBM and XGBoost adapters share: step control and the starting score."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core.errors import not_a_loss
from fastloss._core.inputs import as_array
from fastloss._losses.base import Array, BaseLoss, Loss
from fastloss._losses.binary import SigmoidCrossEntropy
from fastloss._losses.regression import MSE, RMSE

Derivatives = tuple[NDArray[np.float32], NDArray[np.float32]]

# In place of an infinite logit or log-mean. exp(-20) is 2e-9, and float32 still holds its square.
_FARTHEST_START = 20.0
# Multiples of the golden ratio spread evenly over the rows and fall in step with no period.
_PROBE = np.sort(np.arange(1024) * (np.sqrt(5) - 1) / 2 % 1)
_FEWEST_PROBED = 32


def check_metric(loss: BaseLoss) -> None:
    if not isinstance(loss, BaseLoss):
        raise not_a_loss(loss)
    if not isinstance(loss, Loss | RMSE):
        raise TypeError(f"a booster needs a loss of one truth and one prediction, got {loss!r}")
    if loss._kernel.per_class and loss._kernel.axis not in (-1, 1):
        raise ValueError(f"a booster's classes are along axis 1, got {loss!r}")


def trainable(loss: BaseLoss) -> Any:
    """The loss to take steps on."""
    check_metric(loss)
    if loss.spec.predicts == "probability":
        raise TypeError(
            f"{type(loss).__name__} takes probabilities, but a booster's scores are unbounded; "
            "train with the loss on logits, whose name starts with Sigmoid or Softmax"
        )
    return MSE() if isinstance(loss, RMSE) else loss  # The root does not move the minimum.


def check_classes(loss: BaseLoss, scores: int) -> None:
    """`scores` is the booster's `num_class`, which is 1 for a regressor and for two classes."""
    if trainable(loss)._kernel.per_class:
        if scores < 2:
            raise _one_score(loss)
    elif scores > 1:
        raise ValueError(
            f"{type(loss).__name__} takes one score per label, but the booster has {scores} "
            "classes; use a loss whose name starts with Softmax"
        )


def _one_score(loss: BaseLoss) -> ValueError:
    return ValueError(
        f"{type(loss).__name__} needs one score per class, but the booster gives one per row; "
        "set num_class, or for two classes use a loss whose name starts with Sigmoid"
    )


def _check_columns(loss: BaseLoss, raw: Array) -> None:
    # One column of scores would pass for a single sample with very many classes.
    if loss._kernel.per_class and (raw.ndim < 2 or raw.shape[1] < 2):
        raise _one_score(loss)


def check_no_balancing(params: dict[str, Any]) -> None:
    """Only the built-in objectives read these, so they would silently do nothing."""
    flags = dict.fromkeys(("is_unbalance", "unbalance", "unbalanced_sets"), (False, "false"))
    for name, neutral in {"scale_pos_weight": (1, "1"), **flags}.items():
        if params.get(name) not in (None, *neutral):
            raise ValueError(
                f"{name} has no effect on a custom objective; give sample weights, or use "
                "SigmoidCrossEntropy(pos_weight=...) or SigmoidFocal(alpha=...)"
            )


def _two_like(raw: Array) -> Derivatives:
    # One block: malloc hands two back to the system after each round, to be cleared again.
    halves = np.empty((2, raw.size), np.float32)
    order: Any = "F" if raw.flags.f_contiguous else "C"
    return halves[0].reshape(raw.shape, order=order), halves[1].reshape(raw.shape, order=order)


@dataclass(frozen=True)
class Metric:
    loss: Any

    def __post_init__(self) -> None:
        check_metric(self.loss)

    @property
    def __name__(self) -> str:
        return re.sub("(?<=[a-z])(?=[A-Z])|(?<=KL)", "_", type(self.loss).__name__).lower()

    def is_among(self, built_in: Any) -> bool:
        """Two metrics of one name would take turns in one history."""
        return self.__name__ in re.findall(r"\w+", str(built_in))

    def value(self, y_true: Any, raw: Array, weight: Any) -> float:
        _check_columns(self.loss, raw)
        return float(self.loss(y_true, raw, sample_weight=weight))


@dataclass(frozen=True)
class Objective:
    loss: BaseLoss

    def __post_init__(self) -> None:
        trainable(self.loss)

    def softmax_factor(self, classes: int) -> float:
        """What the library's own softmax objective multiplies the Hessian's diagonal by."""
        raise NotImplementedError

    def magnification(self, typical_step: float) -> float:
        """A factor for both derivatives, for a library that overlooks small ones."""
        return 1.0

    def derivatives(self, y_true: Any, raw: Array, weight: Any) -> Derivatives:
        """Weighted and not averaged, in the float32 and the memory order that the library keeps."""
        loss = trainable(self.loss)
        _check_columns(loss, raw)
        grad, hess = _two_like(raw)
        if loss.spec.predicts == "score":
            factor = self.softmax_factor(raw.shape[1]) if loss._kernel.per_class else 1
            loss._kernel.boosting(y_true, raw, weight, grad, hess, stiffness=factor)
            return grad, hess

        y = as_array(y_true, "y_true")
        weights = None if weight is None else as_array(weight, "sample_weight")
        one_each = weights is None or weights.size == len(raw)
        if y.size != raw.size or len(y) != len(raw) or not one_each:
            loss(y, raw, sample_weight=weights)  # For its message.
            raise ValueError("a booster needs one target per score and one weight per row")
        # Each output has a unit of its own.
        columns = (array.reshape(len(array), -1).T for array in (y, raw, grad, hess))
        for targets, scores, own_grad, own_hess in zip(*columns, strict=True):
            scale, ceiling = self._controls(loss, targets, scores, weights)
            loss._kernel.boosting(targets, scores, weights, own_grad, own_hess, scale, ceiling)
        return grad, hess

    def _controls(
        self, loss: BaseLoss, y: Array, raw: Array, weights: Array | None
    ) -> tuple[float, float]:
        """The scale of both derivatives, and the ceiling on the stand-in Hessian.

        The scale makes the mean Hessian 1, as it is for the libraries' squared error. That leaves
        every Newton step as it is, and makes their limits and penalties count rows in any unit.
        """
        rows = (_PROBE * len(raw)).astype(np.intp) if len(raw) > len(_PROBE) else slice(None)
        grad, hess, shares = _probe(loss, y, raw, weights, rows)
        if np.count_nonzero(grad) < _FEWEST_PROBED and len(raw) > len(_PROBE):
            grad, hess, shares = _probe(loss, y, raw, weights, slice(None))
        if not grad.any():
            return 1.0, 1.0
        ceiling = _ceiling(abs(grad), hess, shares) if loss.spec.predicts == "target" else np.inf
        scale = 1 / (shares * np.minimum(hess, ceiling)).sum()
        return scale * self.magnification(scale * (shares * abs(grad)).sum()), ceiling


def _probe(
    loss: BaseLoss, y: Array, raw: Array, weights: Array | None, rows: Any
) -> tuple[Array, Array, Array]:
    """The unweighted derivatives of those `rows` that count, and their shares of the weight."""
    scores = raw[rows].astype(np.float64)
    shares = np.ones(len(scores)) if weights is None else weights[rows].astype(np.float64).ravel()
    grad, hess = np.empty((2, len(scores)))
    try:
        loss._kernel.boosting(y[rows], scores, None if weights is None else shares > 0, grad, hess)
    except ValueError:
        loss._kernel.totals(y, raw, weights)  # Its message has the row's number among all rows.
        raise
    counts = (hess > 0) & np.isfinite(grad) & (shares < np.inf)
    if not counts.all():
        grad, hess, shares = grad[counts], hess[counts], shares[counts]
    return grad, hess, shares / shares.sum()


def _ceiling(slopes: Array, hess: Array, shares: Array) -> float:
    """Keeps the few rows that are already fitted from pinning every leaf that holds one.

    Where a loss is straight, 1/hess is proportional to the residual. Residuals count as at least a
    fraction of their mean, in which outliers count as ten times the median of those that are not 0.
    The fraction is smaller where a few rows pull much harder than the rest, as at a high quantile.
    The constants were fitted to held-out loss over clean, skewed and contaminated targets.
    """
    lengths = 1 / hess
    order = np.argsort(lengths)
    below = np.cumsum((shares * (lengths > 0))[order])
    median = lengths[order[np.searchsorted(below, below[-1] / 2)]]
    evenness = np.average(slopes, weights=shares * (slopes > 0)) / slopes.max()
    return 1 / (0.6 * np.sqrt(evenness) * (shares * np.minimum(lengths, 10 * median)).sum())


def starting_score(
    loss: BaseLoss,
    y_true: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    n_classes: int | None = None,
) -> Any:
    """The raw score to start boosting from: `loss.best_constant`, with infinities made 20 or -20.

    It is a float, or an array with one entry per class or per column of `y_true`.
    """
    stepped, y = trainable(loss), as_array(y_true, "y_true")
    if loss.spec.predicts == "target":
        y = y.astype(np.float32)  # As both libraries keep it, so that a median ties with its rows.
    if stepped._kernel.per_class:
        if y.ndim == 2 and y.shape[1] > 1:
            if n_classes not in (None, y.shape[1]):
                raise ValueError(f"y_true has {y.shape[1]} columns for {n_classes} classes")
            n_classes = y.shape[1]
        start = stepped.best_constant(y, sample_weight=sample_weight, n_classes=n_classes)
    elif y.ndim == 2 and y.shape[1] > 1:
        losses = _by_column(stepped, y.shape[1])
        pairs = zip(losses, y.T, strict=True)
        start = [each.best_constant(column, sample_weight=sample_weight) for each, column in pairs]
    else:
        start = stepped.best_constant(y, sample_weight=sample_weight)
    if np.isnan(start).any() or (loss.spec.predicts == "target" and np.isinf(start).any()):
        raise ValueError("y_true holds NaN or infinity, so there is no score to start from")
    start = np.nan_to_num(start, posinf=_FARTHEST_START, neginf=-_FARTHEST_START)
    return start if start.ndim else float(start)


def _by_column(loss: Any, columns: int) -> list[Any]:
    if loss._kernel.by_column is None:
        return [loss] * columns
    if len(loss.pos_weight) != columns:
        raise ValueError(f"pos_weight has {len(loss.pos_weight)} entries for {columns} columns")
    smoothing = loss.label_smoothing
    return [SigmoidCrossEntropy(pos_weight=w, label_smoothing=smoothing) for w in loss.pos_weight]
