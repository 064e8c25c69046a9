"""The methods of a loss that takes a prediction alone."""

from typing import Any, NoReturn

from numpy.typing import ArrayLike

from fastloss._losses.base import Array, BaseLoss, Reduction


class LossWithoutTruth(BaseLoss):
    """As `Loss`, but the one array argument is the prediction, `p`."""

    def __call__(
        self, p: ArrayLike, *, sample_weight: ArrayLike | None = None, reduction: Reduction = "mean"
    ) -> Any:
        """The loss."""
        return self._kernel.evaluate(None, p, sample_weight, reduction, False, None)

    def value_and_grad(
        self,
        p: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Array | None = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[Any, Array]:
        """The loss and its gradient."""
        return self._kernel.evaluate(None, p, sample_weight, reduction, True, out, upstream)

    def grad_and_hess(
        self,
        p: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """The gradient and the exact diagonal of the Hessian."""
        return self._kernel.curvature(None, p, sample_weight, reduction, out)

    def hessp(
        self,
        p: ArrayLike,
        v: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Array | None = None,
    ) -> Array:
        """The exact Hessian times `v`."""
        return self._kernel.product(None, p, v, sample_weight, reduction, out)

    def best_constant(self, *args: object, **kwargs: object) -> NoReturn:
        """Not defined."""
        raise TypeError(f"{type(self).__name__} has no best constant: it has no truth to fit")
