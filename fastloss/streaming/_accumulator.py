"""What the accumulators share."""

import copy
from typing import Self


class Accumulator:
    """`update` and `merge` work in place and return the accumulator; one that raises changes
    nothing. Give each thread an accumulator of its own."""

    n_samples = 0

    def merge(self, other: Self) -> Self:
        """Take in everything that `other` has seen, and leave `other` as it is."""
        if type(other) is not type(self):
            raise TypeError(f"cannot merge {type(other).__name__} into {type(self).__name__}")
        self._merge(other)
        self.n_samples += other.n_samples
        return self

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.n_samples} samples>"

    def _merge(self, other: Self) -> None:
        raise NotImplementedError

    def _check_seen(self, weight: float) -> None:
        if self.n_samples == 0:
            raise ValueError(f"this {type(self).__name__} has seen no samples")
        if weight == 0:
            raise ValueError("the sample_weight seen so far sums to 0")
