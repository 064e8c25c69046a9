"""Scores of a forecast that is given as an ensemble."""

from typing import Any, NoReturn

from numpy.typing import ArrayLike

from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import parameters
from fastloss._losses.base import Array, Loss, Reduction


def ensemble_crps(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    fair: bool = False,
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """The continuous ranked probability score, `mean|x - y| - sum|x - x'|/(2*m^2)`.

    `y_pred` has the `m` members `x` along `axis`, and `y_true` its shape without that axis. `fair`
    divides by `2*m*(m - 1)`, so that the expected score does not depend on the ensemble's size; it
    is NaN for one member. A masked member is left out, and a sample with no other is skipped. NaN
    gives NaN: to leave it out, pass `np.ma.masked_invalid(y_pred)`. At a tie, `|0|` has slope 0.

    >>> fastloss.ensemble_crps([1.0], [[0.0, 4.0]], return_grad=True)
    (np.float64(1.0), array([[-0.25,  0.25]]))
    """
    kernel = kernel_for(EnsembleCRPS, fair, axis)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class EnsembleCRPS(Loss):
    """`ensemble_crps` as an object."""

    fair: bool
    axis: int

    def __init__(self, *, fair: bool = False, axis: int = -1) -> None:
        fair, axis = parameters.flag("fair", fair), parameters.integer("axis", axis)
        spec = Spec(
            predicts="target", class_axis=axis, row_holds="members", smooth=False, convex=False
        )
        kernel = Kernel(spec, "losses.distances_kernels", "ensemble_crps", {"fair": float(fair)})
        self._define(kernel, fair=fair, axis=axis)

    def best_constant(self, y_true: ArrayLike, **options: Any) -> NoReturn:
        """Refused, as it depends on the number of members."""
        raise TypeError(
            "the best constant ensemble depends on its size m: unless the score is fair, it is the "
            "quantiles (i + 0.5)/m of y_true"
        )
