"""Connectionist temporal classification."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import runtime
from fastloss._core.inputs import as_array, float_type
from fastloss._core.spec import Spec
from fastloss._losses import parameters
from fastloss._losses.base import Array, Reduction
from fastloss._losses.bound import BoundLoss
from fastloss._losses.families.transcripts import (
    Indices,
    Transcripts,
    lengths_under_mask,
    read_lengths,
)
from fastloss._losses.own_call import SeparableLoss, check_gradient_buffer, plain_array
from fastloss._losses.targets import frozen_copy
from fastloss._losses.weighing import Weighing, filled

_SPEC = Spec(
    links=("softmax",),
    truth_domain="class",
    class_axis=-1,
    own_call=True,
    convex=False,
    likelihood="complete",
)


def ctc(
    y_true: Any,
    y_pred: ArrayLike,
    *,
    input_lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    blank: int = 0,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Connectionist temporal classification: `-log` of the probability of a sequence of labels.

    That is summed over the paths through `softmax(y_pred)` that give the labels once repeats are
    merged and blanks dropped. `y_pred` is logits or log-probabilities, `(batch, time, classes)`.
    `y_true` is padded `(batch, labels)`, or a list of sequences. A negative `blank` counts from the
    last class.

    A sample is a sequence: the mean does not divide by its length. The lengths default to the whole
    axis, or to where a masked array's masked end starts, and nothing beyond them is read. Any other
    masked entry, or a row that is all masked, skips its sequence. A sequence with too few frames
    has loss `inf` and gradient 0.

    >>> labels, logits = [[1, 1], [], [1, 1]], np.zeros((3, 3, 2))
    >>> fastloss.ctc(labels, logits, input_lengths=[3, 2, 2], reduction="none")
    array([2.07944154, 1.38629436,        inf])
    """
    if out is not None and not return_grad:
        raise ValueError("out takes the gradient, so it needs return_grad=True")
    blank, lengths = parameters.integer("blank", blank), (input_lengths, target_lengths)
    return _evaluate(blank, y_true, y_pred, *lengths, sample_weight, reduction, return_grad, out)


class CTC(SeparableLoss):
    """`ctc` as an object. Its calls take the lengths, and it has no second derivatives."""

    blank: int

    def __init__(self, *, blank: int = 0) -> None:
        vars(self).update(blank=parameters.integer("blank", blank))

    @property
    def spec(self) -> Spec:
        return _SPEC

    def __call__(
        self,
        y_true: Any,
        y_pred: ArrayLike,
        *,
        input_lengths: ArrayLike | None = None,
        target_lengths: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The loss."""
        lengths = input_lengths, target_lengths
        return _evaluate(self.blank, y_true, y_pred, *lengths, sample_weight, reduction, False)

    def value_and_grad(
        self,
        y_true: Any,
        y_pred: ArrayLike,
        *,
        input_lengths: ArrayLike | None = None,
        target_lengths: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Array | None = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[Any, Array]:
        """The loss and its gradient, which `upstream` multiplies."""
        arrays = y_true, y_pred, input_lengths, target_lengths, sample_weight
        return _evaluate(self.blank, *arrays, reduction, True, out, upstream)

    def _totals(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any,
        input_lengths: Any = None,
        target_lengths: Any = None,
    ) -> Any:
        arrays = y_true, y_pred, input_lengths, target_lengths, sample_weight
        return _evaluate(self.blank, *arrays, "sum", False, with_mass=True)

    def bind(
        self,
        y_true: Any,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        input_lengths: ArrayLike | None = None,
        target_lengths: ArrayLike | None = None,
    ) -> BoundLoss:
        """This loss of `y_pred` alone, on copies of the truth, the weights and these lengths."""
        if groups is not None:
            raise TypeError("CTC takes no groups: it does not compare samples")
        return _BoundCTC(self, y_true, sample_weight, input_lengths, target_lengths)


class _BoundCTC(BoundLoss):
    def __init__(
        self, loss: CTC, y_true: Any, sample_weight: Any, input_lengths: Any, target_lengths: Any
    ) -> None:
        given = {
            "sample_weight": sample_weight,
            "input_lengths": input_lengths,
            "target_lengths": target_lengths,
        }
        self._options = {n: frozen_copy(as_array(x, n)) for n, x in given.items() if x is not None}
        padded, widths = Transcripts.read(y_true)
        self.loss, self.y_true = loss, frozen_copy(padded)
        self.sample_weight = self._options.get("sample_weight")
        self._transcripts = Transcripts(self.y_true, widths)
        Weighing(len(padded), self.sample_weight, "sum")  # Labels need the classes to be checked.

    def _call(self, method: Any, y_pred: ArrayLike, more: tuple, options: dict[str, Any]) -> Any:
        return method(self._transcripts, y_pred, *more, **self._options, **options)


def _evaluate(
    blank: int,
    y_true: Any,
    y_pred: Any,
    input_lengths: Any,
    target_lengths: Any,
    sample_weight: Any,
    reduction: str,
    return_grad: bool,
    out: Any = None,
    upstream: Any = None,
    with_mass: bool = False,
) -> Any:
    scores = plain_array(y_pred, "y_pred")
    if scores.ndim != 3 or not scores.shape[2]:
        raise ValueError(f"y_pred must have the shape (batch, time, classes), got {scores.shape}")
    count, frames, classes = scores.shape
    if not -classes <= blank < classes:
        raise ValueError(f"blank is {blank}, but y_pred has {classes} classes")
    truth = y_true if type(y_true) is Transcripts else Transcripts.read(y_true)
    if len(truth.padded) != count:
        raise ValueError(
            f"y_true has {len(truth.padded)} sequences, but y_pred has {count}: its shape "
            f"{scores.shape} is read as (batch, time, classes)"
        )
    weighing = Weighing(count, sample_weight, reduction)

    lengths, skipped = [], None
    for name, given, limits, array in (
        ("input_lengths", input_lengths, frames, scores),
        ("target_lengths", target_lengths, truth.widths, truth.padded),
    ):
        own = None if given is None else read_lengths(name, given, limits, count, weighing.kept)
        if hasattr(array, "mask"):
            mask = array.mask.any(axis=2) if array is scores else array.mask
            own, masked = lengths_under_mask(mask, own)
            masked &= np.asarray(limits) > 0
            skipped = masked if skipped is None else skipped | masked
        lengths.append(filled(count, limits, np.intp) if own is None else own)
    if skipped is not None:
        weighing = Weighing(count, sample_weight, reduction, skipped)
    if weighing.kept is not None:  # No frames and no labels make a loss of 0.
        lengths = [own * weighing.kept for own in lengths]
    labels = truth.labels(lengths[1], classes, blank % classes)

    dtype, scores = float_type(scores), np.asarray(scores)
    factors = grad = None
    if return_grad:
        factors = weighing.factors(upstream)
        if out is not None:
            check_gradient_buffer(
                out, scores, "y_pred", y_true=truth.padded, sample_weight=sample_weight
            )
        grad = np.empty_like(scores, dtype) if out is None else out
    frames, targets = lengths
    values = sequence_losses(
        scores, labels, frames, targets, blank % classes, factors=factors, grad=grad
    )
    value = weighing.reduce(values, dtype)
    if with_mass:
        return float(value), weighing.mass, count
    return (value, grad) if return_grad else value


def _has_plain_rows(array: NDArray[Any], dtype: Any) -> bool:
    return array.dtype == dtype and array.flags.aligned and array.strides[2] == array.itemsize


def sequence_losses(
    scores: NDArray[Any],
    labels: Indices,
    input_lengths: Indices,
    target_lengths: Indices,
    blank: int,
    *,
    factors: NDArray[np.float64] | None = None,
    grad: NDArray[Any] | None = None,
    normalises: bool = True,
) -> NDArray[np.float64]:
    """Each sequence's loss. `grad`, which may be `scores`, takes its gradient times its factor.

    Nothing is checked here: the lengths must fit, and the joined `labels` be classes but the blank.
    Without `normalises`, the scores are taken for log-probabilities as they stand, and the gradient
    is PyTorch's: that for the logits which they came from.
    """
    dtype = float_type(scores)
    written = grad
    if not _has_plain_rows(scores, dtype):
        scores = np.array(scores, dtype, order="C")
        if grad is not None and not _has_plain_rows(grad, dtype):
            written = scores
    elif grad is not None and not _has_plain_rows(grad, dtype):
        written = np.empty(scores.shape, dtype)
    values = runtime.kernels("losses.ctc").evaluate(
        scores, input_lengths, labels, target_lengths, blank, normalises, factors, written
    )
    if grad is not None and written is not grad:
        with np.errstate(all="ignore"):
            grad[...] = written
    return values
