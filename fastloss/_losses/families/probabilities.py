"""Losses of a row of class probabilities."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import constants, parameters, truth
from fastloss._losses.base import Array, Loss, Reduction
from fastloss._losses.families.without_truth import LossWithoutTruth

_KERNELS = "losses.probabilities_kernels"


def categorical_cross_entropy(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    eps: float = 0.0,
    axis: int = -1,
    class_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`-sum(y*log(p))`, for probabilities `p = y_pred`, which are not renormalised.

    `y_true` and the class options are as for `softmax_cross_entropy`, which is more accurate if
    you have logits. `eps` holds `p` to `[eps, 1]`; the gradient is 0 where that changes it. With
    class indices and no smoothing, only each row's true class is read and checked.

    >>> fastloss.categorical_cross_entropy([0], [[0.5, 0.25, 0.25]], return_grad=True)
    (np.float64(0.6931471805599453), array([[-2.,  0.,  0.]]))
    """
    kernel = kernel_for(
        CategoricalCrossEntropy, eps, axis, class_weight, label_smoothing, ignore_index
    )
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class CategoricalCrossEntropy(Loss):
    """`categorical_cross_entropy` as an object."""

    eps: float
    axis: int
    class_weight: NDArray[np.float64] | None
    label_smoothing: float
    ignore_index: int | None

    def __init__(
        self,
        *,
        eps: float = 0.0,
        axis: int = -1,
        class_weight: ArrayLike | None = None,
        label_smoothing: float = 0.0,
        ignore_index: int | None = None,
    ) -> None:
        eps = parameters.between("eps", eps, 0, 0.5)
        smoothing = parameters.between("label_smoothing", label_smoothing, 0, 1)
        options = parameters.class_options(axis, class_weight, ignore_index)
        numbers = {"smoothing": smoothing, **parameters.clip_constants(eps)}
        spec = Spec(
            predicts="probability",
            truth_domain="class",
            class_axis=options["axis"],
            smooth=not eps,
            convex=not eps,
            likelihood="free" if smoothing or class_weight is not None else "complete",
        )
        kernel = Kernel(
            spec, _KERNELS, "categorical_cross_entropy", numbers, separable=not smoothing, **options
        )
        self._define(kernel, eps=eps, label_smoothing=smoothing, **options)

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        n_classes: int | None = None,
    ) -> Array:
        """The distribution of least loss. See `SoftmaxCrossEntropy.best_constant`."""
        shares = truth.class_shares(self, y_true, sample_weight, n_classes)
        return constants.clipped_probabilities(shares, self.eps)


def kl_divergence(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Kullback-Leibler divergence: `sum(y*log(y/p))`, for probabilities `p = y_pred`.

    >>> fastloss.kl_divergence([[0.5, 0.5, 0.0]], [[0.25, 0.25, 0.5]])
    np.float64(0.6931471805599453)
    """
    kernel = kernel_for(KLDivergence, axis)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class KLDivergence(Loss):
    """`kl_divergence` as an object."""

    axis: int

    def __init__(self, *, axis: int = -1) -> None:
        axis = parameters.integer("axis", axis)
        spec = Spec(
            predicts="probability", truth_domain="class", class_axis=axis, likelihood="complete"
        )
        self._define(Kernel(spec, _KERNELS, "kl_divergence", separable=True), axis=axis)

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        n_classes: int | None = None,
    ) -> Array:
        """The distribution of least loss. See `SoftmaxCrossEntropy.best_constant`."""
        return truth.class_shares(self, y_true, sample_weight, n_classes)


def entropy(
    p: ArrayLike,
    *,
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`-sum(p*log(p))`, so that cross-entropy = entropy + KL divergence.

    The gradient is infinite where `p` is 0.

    >>> fastloss.entropy([[0.5, 0.5], [1.0, 0.0]], reduction="none")
    array([0.69314718, 0.        ])
    """
    kernel = kernel_for(Entropy, axis)
    return kernel.evaluate(None, p, sample_weight, reduction, return_grad, out)


class Entropy(LossWithoutTruth):
    """`entropy` as an object."""

    axis: int

    def __init__(self, *, axis: int = -1) -> None:
        axis = parameters.integer("axis", axis)
        spec = Spec(
            truths=(), predictions=("p",), predicts="probability", class_axis=axis, convex=False
        )
        kernel = Kernel(spec, _KERNELS, "entropy", separable=True)
        self._define(kernel, axis=axis)
