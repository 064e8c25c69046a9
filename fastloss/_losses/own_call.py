"""What the losses share that are not called on one truth and one prediction."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fastloss._core import errors
from fastloss._core.inputs import as_array
from fastloss._kernels.driver.kernel import check_out
from fastloss._losses.base import BaseLoss
from fastloss._losses.families.regression import MSE
from fastloss._losses.targets import lined_up, stand_in

_ELEMENTWISE = MSE()._kernel  # It knows the rules for weights.


class FirstOrderLoss(BaseLoss):
    def grad_and_hess(self, *arrays: Any, **options: Any) -> NoReturn:
        """Refused: this loss has no second derivatives here."""
        raise TypeError(f"{type(self).__name__} gives no second derivatives; use value_and_grad")

    def hessp(self, *arrays: Any, **options: Any) -> NoReturn:
        """Refused, as `grad_and_hess` is."""
        self.grad_and_hess()

    def best_constant(self, *arrays: Any, **options: Any) -> NoReturn:
        """Refused: a constant is no prediction for this loss."""
        raise TypeError(f"{type(self).__name__} has no best constant")


def check_gradient_buffer(out: Any, own: NDArray[Any], name: str, **others: Any) -> None:
    """Raise unless `out` can take the gradient for `own`, which it may be, and overlaps no more."""
    check_out(out, own)
    is_own = np.may_share_memory(out, own) and (
        (out.ctypes.data, out.strides, out.itemsize) == (own.ctypes.data, own.strides, own.itemsize)
    )
    for other, array in (others if is_own else others | {f"part of {name}": own}).items():
        if isinstance(array, np.ndarray) and np.shares_memory(out, array):
            raise ValueError(f"out overlaps {other}; it may only be {name} itself")


class Weighing:
    """Weights, `upstream` and the reduction, for `count` samples. The `skipped` have weight 0."""

    def __init__(
        self,
        count: int,
        sample_weight: Any,
        reduction: str,
        skipped: NDArray[np.bool_] | None = None,
    ) -> None:
        if not (isinstance(reduction, str) and reduction in ("mean", "sum", "none")):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
        if reduction == "mean" and not count:
            raise ValueError("the mean of no samples is undefined")
        self.count, self.reduction = count, reduction
        self.kept: NDArray[np.bool_] | None = None  # None if all are.
        self.shares: Any = 1 / count if reduction == "mean" else 1.0  # Of the result.
        if sample_weight is None and skipped is None:
            return
        given = None if sample_weight is None else as_array(sample_weight, "sample_weight")
        weights: Any
        _, weights, mass = lined_up(_ELEMENTWISE, stand_in((count,)), given, (count,), skipped)
        if not weights.all():
            self.kept = weights != 0
        with np.errstate(under="ignore"):
            self.shares = (weights / mass if reduction == "mean" and mass else weights).astype(
                float
            )

    def factors(self, upstream: Any) -> NDArray[np.float64]:
        """What multiplies each sample's gradient."""
        if upstream is None:
            return np.full(self.count, self.shares)
        upstream = as_array(upstream, "upstream")
        upstream = upstream.filled(0) if hasattr(upstream, "mask") else upstream
        if upstream.ndim and self.reduction != "none":
            raise ValueError(
                f"upstream has shape {upstream.shape}, but a reduced loss takes one number; "
                'for one per sample, give reduction="none"'
            )
        if upstream.shape not in ((), (1,), (self.count,), (self.count, 1)):
            error = errors.bad_weight_shape(upstream.shape, (self.count,))
            raise errors.renamed(error, sample_weight="upstream")
        with np.errstate(all="ignore"):
            factors = np.full(self.count, self.shares * upstream.ravel().astype(float))
        return factors if self.kept is None else np.where(self.kept, factors, 0)

    @np.errstate(all="ignore")
    def reduce(self, values: NDArray[Any], dtype: Any) -> Any:
        """From unweighted values, which are 0 for the samples that are not kept."""
        weighted = np.multiply(values, self.shares, dtype=np.float64)
        return weighted.astype(dtype) if self.reduction == "none" else weighted.sum()
