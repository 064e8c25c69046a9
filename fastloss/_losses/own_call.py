"""What the losses share that are not called on one truth and one prediction."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fastloss._core.inputs import as_array
from fastloss._kernels.driver.kernel import check_out
from fastloss._losses.base import BaseLoss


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


class SeparableLoss(FirstOrderLoss):
    """Each sample has a loss of its own, so batches add up."""

    def _totals(self, *arrays: Any, **options: Any) -> tuple[Any, Any, int]:
        """As `protocol.totals`, of the arguments of a call."""
        raise NotImplementedError


def batch_totals(loss: SeparableLoss, arrays: tuple, **options: Any) -> tuple[Any, Any, int]:
    names = ("y_true", "y_pred") if loss.spec.truths else loss.spec.predictions
    given = [array for array in arrays if array is not None]
    if len(given) != len(names):
        raise TypeError(f"{type(loss).__name__} takes the arrays {', '.join(names)}")
    return loss._totals(*given, **options)


def plain_array(data: Any, name: str) -> NDArray[Any]:
    """`as_array`, without its microseconds for an array that is one of numbers already."""
    return data if type(data) is np.ndarray and data.dtype.kind in "fiub" else as_array(data, name)


def is_same_view(a: NDArray[Any], b: NDArray[Any] | None) -> bool:
    return a is b or (
        b is not None
        and np.may_share_memory(a, b)
        and (a.ctypes.data, a.strides, a.itemsize) == (b.ctypes.data, b.strides, b.itemsize)
    )


def check_gradient_buffer(out: Any, own: NDArray[Any], name: str, **others: Any) -> None:
    """Raise unless `out` can take the gradient for `own`, which it may be, and overlaps no more."""
    check_out(out, own)
    if not is_same_view(out, own):
        others[f"{name} in part"] = own
    for other, array in others.items():
        if isinstance(array, np.ndarray) and np.shares_memory(out, array):
            raise ValueError(f"out overlaps {other}; it may only be {name} itself")
