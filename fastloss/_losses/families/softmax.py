"""Losses of a row of class logits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import constants, parameters, truth
from fastloss._losses.base import Array, Loss, Reduction

_KERNELS = "losses.softmax_kernels"
_SHORTCUT = "losses.direct_cross_entropy"


def softmax_cross_entropy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    z_loss: float = 0.0,
    axis: int = -1,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`-sum(y*log(p)) + z_loss*logsumexp(z)^2` at `p = softmax(z)`, for logits `z = y_pred`.

    `y_true` is class indices (`y_pred`'s shape without `axis`) or distributions (`y_pred`'s
    shape; one-hot or soft). `label_smoothing` replaces `y` by `(1 - s)*y + s/K`. `class_weight`
    multiplies each class's term, and a row then counts `sum(class_weight*y)` in the mean's
    denominator. Rows whose index is `ignore_index` are skipped.

    >>> fastloss.softmax_cross_entropy([0, 1], [[0.0, 0.0], [0.0, 50.0]], reduction="none")
    array([6.93147181e-01, 1.92874985e-22])
    """
    kernel = kernel_for(
        SoftmaxCrossEntropy, z_loss, axis, class_weight, label_smoothing, ignore_index
    )
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class SoftmaxCrossEntropy(Loss):
    """`softmax_cross_entropy` as an object."""

    z_loss: float
    axis: int
    class_weight: NDArray[np.float64] | None
    label_smoothing: float
    ignore_index: int | None

    def __init__(
        self,
        *,
        z_loss: float = 0.0,
        axis: int = -1,
        class_weight: ArrayLike | None = None,
        label_smoothing: float = 0.0,
        ignore_index: int | None = None,
    ) -> None:
        z_loss = parameters.non_negative("z_loss", z_loss)
        smoothing = parameters.between("label_smoothing", label_smoothing, 0, 1)
        options = parameters.class_options(axis, class_weight, ignore_index)
        spec = Spec(
            links=("softmax",),
            truth_domain="class",
            class_axis=options["axis"],
            convex=not z_loss,
            likelihood="free" if z_loss or smoothing or class_weight is not None else "complete",
        )
        numbers = {"smoothing": smoothing, "z_loss": z_loss}
        shortcut = None if smoothing or z_loss else _SHORTCUT
        kernel = Kernel(
            spec, _KERNELS, "softmax_cross_entropy", numbers, shortcut=shortcut, **options
        )
        self._define(kernel, z_loss=z_loss, label_smoothing=smoothing, **options)

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        n_classes: int | None = None,
    ) -> Array:
        """The `n_classes` logits of least loss: log-probabilities, `-inf` for an absent class.

        `n_classes` defaults to the length of `class_weight`, or else to `max(y_true) + 1`.
        With two or more axes, `y_true` is distributions if it holds fractions or one-hot rows, and
        indices if it holds larger whole numbers. Any other array of 0 and 1 needs `n_classes`, and
        is distributions if `axis` has that length.
        """
        shares = truth.class_shares(self, y_true, sample_weight, n_classes)
        return constants.log_shares(shares)


def softmax_focal(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    gamma: float = 2.0,
    axis: int = -1,
    class_weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Focal loss: `-sum(y*(1 - p)^gamma*log(p))` at `p = softmax(y_pred)`.

    `y_true` and the class options are as for `softmax_cross_entropy`.

    >>> fastloss.softmax_focal([0], [[0.0, 0.0]], reduction="none")
    array([0.1732868])
    """
    kernel = kernel_for(SoftmaxFocal, gamma, axis, class_weight, ignore_index)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class SoftmaxFocal(Loss):
    """`softmax_focal` as an object."""

    gamma: float
    axis: int
    class_weight: NDArray[np.float64] | None
    ignore_index: int | None

    def __init__(
        self,
        *,
        gamma: float = 2.0,
        axis: int = -1,
        class_weight: ArrayLike | None = None,
        ignore_index: int | None = None,
    ) -> None:
        gamma = parameters.non_negative("gamma", gamma)
        options = parameters.class_options(axis, class_weight, ignore_index)
        spec = Spec(
            links=("softmax",), truth_domain="class", class_axis=options["axis"], convex=not gamma
        )
        kernel = Kernel(spec, _KERNELS, "softmax_focal", {"gamma": gamma}, **options)
        self._define(kernel, gamma=gamma, **options)

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        n_classes: int | None = None,
    ) -> Array:
        """The logits of least loss. See `SoftmaxCrossEntropy.best_constant`."""
        shares = truth.class_shares(self, y_true, sample_weight, n_classes)
        return constants.focal_logits(shares, self.gamma)


def softmax_kl_divergence(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`sum(y*log(y/p))` at `p = softmax(y_pred)`. For a teacher's logits, use `distillation`.

    >>> fastloss.softmax_kl_divergence([[0.75, 0.25]], [[0.0, 0.0]], return_grad=True)[1]
    array([[-0.25,  0.25]])
    """
    kernel = kernel_for(SoftmaxKLDivergence, axis)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class SoftmaxKLDivergence(Loss):
    """`softmax_kl_divergence` as an object."""

    axis: int

    def __init__(self, *, axis: int = -1) -> None:
        axis = parameters.integer("axis", axis)
        spec = Spec(
            links=("softmax",), truth_domain="class", class_axis=axis, likelihood="complete"
        )
        kernel = Kernel(spec, _KERNELS, "softmax_kl_divergence", shortcut=_SHORTCUT)
        self._define(kernel, axis=axis)

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        n_classes: int | None = None,
    ) -> Array:
        """The logits of least loss. See `SoftmaxCrossEntropy.best_constant`."""
        shares = truth.class_shares(self, y_true, sample_weight, n_classes)
        return constants.log_shares(shares)
