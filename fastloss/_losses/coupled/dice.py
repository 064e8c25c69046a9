"""Losses of the overlap between predicted and true regions."""

import functools
import math
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import errors
from fastloss._core.inputs import sample_mask
from fastloss._core.runtime import kernels
from fastloss._core.spec import Spec
from fastloss._losses import parameters, truth
from fastloss._losses.base import Array, Loss, Reduction
from fastloss._losses.coupled.base import BoundCoupled, CoupledLoss, Request, empty_mean
from fastloss._losses.families.binary import SigmoidCrossEntropy
from fastloss._losses.families.softmax import SoftmaxCrossEntropy
from fastloss._losses.targets import lined_up

_FEWEST_ROWS = 32  # Of a tile that fills the registers.


def softmax_dice(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    smooth: float = 0.0,
    axis: int = -1,
    per_sample: bool = False,
    ignore_index: int | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """1 minus the mean over classes of `(TP + s)/(TP + alpha*FP + beta*FN + s)`, where 0/0 is 1.

    `TP = sum(y*p)`, `FP = sum((1 - y)*p)` and `FN = sum(y*(1 - p))` at `p = softmax(y_pred)`, and
    `s` is `smooth`. The defaults give Dice's score, and `alpha=beta=1` Jaccard's. `y_true` is as
    for `softmax_cross_entropy`, and a weight multiplies a row's part of each sum. The sums are over
    all rows, or with `per_sample` over each entry of the first axis, which then has its own value.

    >>> fastloss.softmax_dice([0, 1], [[0.0, 0.0], [0.0, 0.0]])
    np.float64(0.5)
    """
    loss = SoftmaxDice(
        alpha=alpha,
        beta=beta,
        smooth=smooth,
        axis=axis,
        per_sample=per_sample,
        ignore_index=ignore_index,
    )
    return loss._as_function(y_true, y_pred, sample_weight, None, reduction, return_grad, out)


def sigmoid_dice(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    smooth: float = 0.0,
    axis: int | None = -1,
    per_sample: bool = False,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """As `softmax_dice`, at `p = sigmoid(y_pred)`, for a `y_true` in [0, 1] of the same shape.

    A vector is rows of one class, and so is any array with `axis=None`. If `axis` has length 1,
    `y_true` may lack it.

    >>> fastloss.sigmoid_dice([1, 0], [0.0, -np.inf], alpha=1, beta=1)
    np.float64(0.5)
    """
    loss = SigmoidDice(alpha=alpha, beta=beta, smooth=smooth, axis=axis, per_sample=per_sample)
    return loss._as_function(y_true, y_pred, sample_weight, None, reduction, return_grad, out)


class Dice(CoupledLoss):
    alpha: float
    beta: float
    smooth: float
    axis: Any
    per_sample: bool

    def _configure(self, alpha: Any, beta: Any, smooth: Any, per_sample: Any, **more: Any) -> None:
        vars(self).update(
            alpha=parameters.non_negative("alpha", alpha),
            beta=parameters.non_negative("beta", beta),
            smooth=parameters.non_negative("smooth", smooth),
            per_sample=parameters.flag("per_sample", per_sample),
            **more,
        )

    def _bound(self, y_true: Any, sample_weight: Any, groups: Any, keep: bool) -> "BoundDice":
        if groups is not None:
            raise TypeError(f"{type(self).__name__} takes no groups; see its per_sample")
        return BoundDice(self, y_true, sample_weight, keep=keep)


class SoftmaxDice(Dice):
    """`softmax_dice` as an object."""

    ignore_index: int | None

    def __init__(
        self,
        *,
        alpha: float = 0.5,
        beta: float = 0.5,
        smooth: float = 0.0,
        axis: int = -1,
        per_sample: bool = False,
        ignore_index: int | None = None,
    ) -> None:
        options = parameters.class_options(axis, None, ignore_index)
        del options["class_weight"]
        self._configure(alpha, beta, smooth, per_sample, **options)

    @property
    def spec(self) -> Spec:
        return _spec("softmax", self.axis)


class SigmoidDice(Dice):
    """`sigmoid_dice` as an object."""

    def __init__(
        self,
        *,
        alpha: float = 0.5,
        beta: float = 0.5,
        smooth: float = 0.0,
        axis: int | None = -1,
        per_sample: bool = False,
    ) -> None:
        axis = None if axis is None else parameters.integer("axis", axis)
        self._configure(alpha, beta, smooth, per_sample, axis=axis)

    @property
    def spec(self) -> Spec:
        return _spec("logit", self.axis)


@functools.lru_cache
def _spec(link: Any, axis: int | None) -> Spec:
    domain: Any = "class" if link == "softmax" else "probability"
    return Spec(
        links=(link,), truth_domain=domain, class_axis=axis, coupling="overlap", convex=False
    )


@functools.lru_cache
def _cross_entropy(axis: int | None, ignore_index: int | None) -> Loss:
    """The loss whose rules for the truth and the weights hold here."""
    if axis is None:
        return SigmoidCrossEntropy()
    return SoftmaxCrossEntropy(axis=axis, ignore_index=ignore_index)


class Layout(NamedTuple):
    """How logits of one shape become the kernel's (images, rows, classes), as a rule by a view."""

    axis: int | None  # Of the classes.
    rows: errors.Shape
    order: tuple[int, ...]  # Of the axes, with the classes last.
    shape: tuple[int, int, int]  # Before any turning.
    turned: bool  # Images of a few pooled rows each would not fill the registers.

    def classes_last(self, array: NDArray[Any]) -> NDArray[Any]:
        return array[..., None] if self.axis is None else array.transpose(self.order)

    def table(self, array: NDArray[Any]) -> NDArray[Any]:
        array = array.reshape(self.shape[:2] + array.shape[len(self.rows) :])
        return array.swapaxes(0, 1) if self.turned else array

    def logits(self, array: NDArray[Any]) -> NDArray[Any]:
        array = self.classes_last(np.asarray(array)).reshape(self.shape)
        return array.swapaxes(0, 1) if self.turned else array

    def write_back(self, table: NDArray[Any], out: NDArray[Any]) -> None:
        """In case `logits(out)` had to be a copy."""
        if table.base is not out and not np.may_share_memory(out, table):
            out = self.classes_last(np.asarray(out))
            out[...] = (table.swapaxes(0, 1) if self.turned else table).reshape(out.shape)


@functools.lru_cache
def _layout(shape: errors.Shape, axis: int | None, softmax: bool, per_sample: bool) -> Layout:
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise errors.no_class_axis("y_pred", shape, axis)
    axis = None if axis is None or (len(shape) == 1 and not softmax) else axis % len(shape)
    if axis is not None and not shape[axis]:
        raise errors.no_classes("y_pred", shape, axis)
    others = [other for other in range(len(shape)) if other != axis]
    rows = tuple(shape[other] for other in others)
    if per_sample and (axis == 0 or not rows):
        raise ValueError(
            f"per_sample needs the samples on the first axis, but y_pred has shape {shape} and its "
            f"classes on axis {axis}"
        )
    # Pooled rows are split where memory splits them.
    split = 1 if per_sample else 0 if axis is None or axis == len(rows) else axis
    grid = math.prod(rows[:split]), math.prod(rows[split:])
    turned = not per_sample and grid[1] < min(_FEWEST_ROWS, grid[0])
    classes = 1 if axis is None else shape[axis]
    return Layout(axis, rows, (*others, axis or 0), (*grid, classes), turned)


class BoundDice(BoundCoupled):
    def __init__(self, loss: Any, y_true: Any, sample_weight: Any, *, keep: bool) -> None:
        super().__init__(loss, y_true, sample_weight, keep=keep)
        self._softmax = loss.spec.links == ("softmax",)
        self._options = self._softmax, not loss.per_sample, loss.alpha, loss.beta, loss.smooth
        self._ignore_index = getattr(loss, "ignore_index", None)
        self._latest: tuple[Any, ...] = (None,)  # A shape of logits, and the targets for it.
        if keep and self._softmax:
            rules = _cross_entropy(loss.axis, self._ignore_index)
            truth.check(rules, self.y_true, self.sample_weight)
        elif keep and self.y_true.ndim:
            self._checked_targets(self.y_true.shape, None)

    def _layout(self, shape: errors.Shape) -> Layout:
        return _layout(shape, self.loss.axis, self._softmax, self.loss.per_sample)

    def _checked_targets(self, shape: errors.Shape, skipped: Any) -> tuple[Any, Any]:
        """The truth and the weights, over the rows and then any classes."""
        y, weight, (axis, rows, *_) = self.y_true, self.sample_weight, self._layout(shape)
        rules, own_shape = _cross_entropy(axis, self._ignore_index), shape
        if not self._softmax and axis is not None:
            if y.shape != shape and not (shape[axis] == 1 and y.shape == rows):
                raise errors.shapes_differ("y_true", y.shape, "y_pred", shape)
            if shape[axis] == 1:  # The softmax's rules would read that truth as class indices.
                rules, own_shape, y = _cross_entropy(None, None), rows, y.reshape(rows)
                if weight is not None and weight.ndim == len(shape) and weight.shape[axis] == 1:
                    weight = weight.squeeze(axis)
        y, weight, _ = lined_up(rules._kernel, y, weight, own_shape, skipped)
        return y if rules.spec.per_class else y[..., None], self._with_ignored(y, weight)

    def _with_ignored(self, labels: Any, weight: Any) -> Any:
        if self._ignore_index is None:
            return weight
        counted = labels != np.asarray(self._ignore_index)
        return counted if weight is None else np.where(counted, weight, 0)

    def _targets(self, pred: NDArray[Any]) -> tuple[Layout, Any, Any]:
        """As the kernel's tables. The range of a plain truth is left to it to check."""
        y, latest, is_masked = self.y_true, self._latest, hasattr(pred, "mask")
        if latest[0] == pred.shape and not is_masked:
            return latest[1]
        layout, weight = self._layout(pred.shape), None
        is_plain = self.sample_weight is None and type(y) is np.ndarray
        is_labels = y.shape == layout.rows and y.dtype.kind in "iub" and y.size < pred.size
        if is_masked:
            skipped = sample_mask(
                pred, -1 if layout.axis is None else layout.axis, len(layout.rows)
            )
            y, weight = self._checked_targets(pred.shape, skipped)
        elif is_plain and y.shape == pred.shape and not self._softmax:
            y = layout.classes_last(y)
        elif is_plain and is_labels and self._softmax:
            weight = self._with_ignored(y, None)
        else:
            y, weight = self._checked_targets(pred.shape, None)
        targets = layout, layout.table(y), None if weight is None else layout.table(weight)
        if not is_masked:
            self._latest = pred.shape, targets
        return targets

    def _compute(self, request: Request) -> Any:
        loss, pred, v = self.loss, request.pred, request.v
        if request.reduction == "none" and not loss.per_sample:
            raise ValueError("pooled Dice has one value; for reduction='none', set per_sample=True")
        layout, y, weight = self._targets(pred)
        if not pred.size and request.reduction == "mean":
            raise empty_mean(pred.shape)
        logits, v = layout.logits(pred), None if v is None else layout.logits(v)
        grad = None if request.grad is None else layout.logits(request.grad)
        second = None if request.second is None else layout.logits(request.second)
        Overlap = kernels("coupled.dice").Overlap
        converters = kernels("arrays.convert").converters()
        overlap = Overlap(converters, logits, y, weight, v, grad, second, *self._options)
        if overlap.faulty:
            if not hasattr(pred, "mask"):
                self._checked_targets(pred.shape, None)
            y = y.clip(0, 1)  # It passed, so it is out of range only by rounding.
            overlap = Overlap(converters, logits, y, weight, v, grad, second, *self._options)

        factor = request.factor(len(overlap.values), overlap.counted)
        if grad is not None or second is not None:
            overlap.differentiate(factor)
            for out, table in (request.grad, grad), (request.second, second):
                if table is not None:
                    layout.write_back(table, out)
        return request.reduced(
            overlap.values if loss.per_sample else overlap.values[0], overlap.counted
        )

    def best_constant(self, **options: Any) -> NoReturn:
        raise TypeError(f"{type(self.loss).__name__} has no best constant")
