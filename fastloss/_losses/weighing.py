"""Weights, `upstream` and the reduction, for the losses that the driver does not run."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core import errors
from fastloss._core.inputs import as_array
from fastloss._losses.families.regression import MSE
from fastloss._losses.targets import lined_up, stand_in

Flags = NDArray[np.bool_]


@functools.cache
def _elementwise() -> Any:
    """A kernel that knows the rules for weights."""
    return MSE()._kernel


def check_reduction(reduction: Any) -> None:
    if not (isinstance(reduction, str) and reduction in ("mean", "sum", "none")):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")


def checked_weights(given: Any, shape: errors.Shape, skipped: Flags | None) -> tuple[Any, Any]:
    """A weight for each sample, 0 where it is masked or `skipped`, and their sum.

    One of `given` and `skipped` must be there.
    """
    given = None if given is None else as_array(given, "sample_weight")
    return lined_up(_elementwise(), stand_in(shape), given, shape, skipped)[1:]


def checked_upstream(upstream: Any, reduction: str, count: int) -> Any:
    """A float, or a float64 for each of `count` values."""
    if type(upstream) is float:
        return upstream
    upstream = as_array(upstream, "upstream")
    upstream = upstream.filled(0) if hasattr(upstream, "mask") else upstream
    if upstream.ndim and reduction != "none":
        raise ValueError(
            f"upstream has shape {upstream.shape}, but a reduced loss takes one number; "
            'for one per sample, give reduction="none"'
        )
    if upstream.shape not in ((), (1,), (count,), (count, 1)):
        error = errors.bad_weight_shape(upstream.shape, (count,))
        raise errors.renamed(error, sample_weight="upstream")
    with np.errstate(over="ignore"):
        return float(upstream.item()) if upstream.size == 1 else upstream.ravel().astype(float)


def filled(count: int, value: Any, dtype: Any) -> NDArray[Any]:
    """`np.full` in a third of its time."""
    array = np.empty(count, dtype)
    array[:] = value
    return array


class Weighing:
    """For `count` samples that each have a value. The `skipped` have weight 0."""

    def __init__(
        self, count: int, sample_weight: Any, reduction: str, skipped: Flags | None = None
    ) -> None:
        check_reduction(reduction)
        if reduction == "mean" and not count:
            raise ValueError("the mean of no samples is undefined")
        self.count, self.reduction, self.mass = count, reduction, count
        self.kept: Flags | None = None  # None if all are.
        self.shares: Any = 1 / count if reduction == "mean" else 1.0  # Of the result.
        if sample_weight is None and skipped is None:
            return
        weights, self.mass = checked_weights(sample_weight, (count,), skipped)
        if not weights.all():
            self.kept = weights != 0
        with np.errstate(under="ignore"):
            shares = weights / self.mass if reduction == "mean" and self.mass else weights
            self.shares = shares.astype(float)

    def factors(self, upstream: Any) -> NDArray[np.float64]:
        """What multiplies each sample's gradient."""
        factors = filled(self.count, self.shares, np.float64)
        if upstream is None:
            return factors
        with np.errstate(all="ignore"):
            factors *= checked_upstream(upstream, self.reduction, self.count)
        return factors if self.kept is None else np.where(self.kept, factors, 0)

    @np.errstate(all="ignore")
    def reduce(self, values: NDArray[np.float64], dtype: Any) -> Any:
        """From unweighted values, which are 0 for the samples that are not kept."""
        weighted = values * self.shares
        return weighted.astype(dtype) if self.reduction == "none" else np.add.reduce(weighted)
