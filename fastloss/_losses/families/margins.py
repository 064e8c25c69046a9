"""Losses of the margin between the scores of classes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import parameters, truth
from fastloss._losses.base import Array, Loss, Reduction


def multiclass_hinge(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    axis: int = -1,
    ignore_index: int | None = None,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """Crammer and Singer's hinge: `max(0, 1 + the best other score - the true class's score)`.

    `y_true` is class indices. Other classes that tie for the best share the slope evenly.

    >>> fastloss.multiclass_hinge([0], [[1.0, 0.5, 0.5]], return_grad=True)
    (np.float64(0.5), array([[-1. ,  0.5,  0.5]]))
    """
    kernel = kernel_for(MulticlassHinge, axis, ignore_index)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class MulticlassHinge(Loss):
    """`multiclass_hinge` as an object."""

    axis: int
    ignore_index: int | None

    def __init__(self, *, axis: int = -1, ignore_index: int | None = None) -> None:
        options = parameters.class_options(axis, None, ignore_index)
        del options["class_weight"]
        spec = Spec(
            truth_domain="class", class_axis=options["axis"], row_holds="rivals", smooth=False
        )
        self._define(
            Kernel(spec, "losses.distances_kernels", "multiclass_hinge", **options), **options
        )

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        n_classes: int | None = None,
    ) -> Array:
        """The scores of least loss: 1 for a class with over half the weight, and 0 for the rest."""
        shares = truth.class_shares(self, y_true, sample_weight, n_classes)
        return (shares > 0.5).astype(np.float64)
