"""fastloss on dask arrays: lazy losses, mergeable metrics and a linear model's objective."""

from fastloss._core.extras import needs_extra

with needs_extra("dask", "'dask[array,distributed]'"):
    import dask.array  # noqa: F401

from fastloss.dask._accumulate import accumulate
from fastloss.dask._linear import LinearObjective
from fastloss.dask._losses import wrap

__all__ = ["LinearObjective", "accumulate", "wrap"]
