"""Resamples, as how often each unit is drawn. A unit is a sample, a group, or a kind of sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastloss._core.groups import encode_groups
from fastloss._core.runtime import get_num_threads
from fastloss._kernels.arrays.hashing import recode
from fastloss._kernels.metrics.ranking.resampling import draw_counts

_RESAMPLES_PER_BATCH = 128  # Between two batches, Ctrl-C gets through.
_COUNTS_PER_BATCH = 1 << 19  # They stay in cache until they are used.


class Draws:
    """Sample i is drawn as often as the unit `units[i]`, or without `units` as the unit i."""

    def __init__(
        self, n: int, n_resamples: int, rng: np.random.Generator, groups: Any, stratify: Any
    ) -> None:
        self.n, self.n_resamples, self.rng = n, n_resamples, rng
        self.has_groups, self.count = groups is not None, n
        self.units: np.ndarray | None = None
        self.stratum_of: np.ndarray | None = None  # Each sample's.
        self._kinds: np.ndarray | None = None
        if groups is not None:
            clusters = encode_groups(groups, n)
            if len(clusters) < 2:
                raise ValueError("groups has only one label, so every resample would be the same")
            self.units, self.count = clusters.codes, len(clusters)
        self._strata = np.array(
            [0, self.count], np.intp
        )  # Offsets: a stratum's units are adjacent.
        if stratify is not None:
            strata = encode_groups(stratify, n, "stratify")
            self.stratum_of = strata.codes
            if groups is not None:
                strata = encode_groups(clusters.shared_values(strata.codes, "stratify"), self.count)
            if len(strata) == self.count:
                raise ValueError(
                    f"stratify leaves one {'group' if self.has_groups else 'sample'} in each "
                    "stratum, so every resample would be the same"
                )
            places = strata.unsort(np.arange(self.count, dtype=np.uint32))
            self.units = places if self.units is None else places[self.units]
            self._strata = strata.offsets

    def merge_alike(self, codes: list[np.ndarray], sizes: list[int]) -> list[np.ndarray]:
        """Make one unit of the samples that agree in all of these codes, if that leaves few.

        Returns the codes of the samples from now on.
        """
        shape = len(self._strata) - 1, *sizes
        if self.has_groups or 16 * np.prod(shape, dtype=float) >= self.n:
            return codes
        kind_of = np.zeros(self.n, np.intp) if self.stratum_of is None else self.stratum_of
        for column, size in zip(codes, sizes, strict=True):
            kind_of = kind_of * np.intp(size) + column
        counts = np.bincount(kind_of)
        kinds = np.flatnonzero(counts)
        strata, *columns = np.unravel_index(kinds, shape)
        self._kinds, self._strata = counts[kinds], strata.searchsorted(np.arange(shape[0] + 1))
        self.units, self.n, self.count = None, len(kinds), len(kinds)
        return [column.astype(np.uint32) for column in columns]

    def batches(self) -> Iterator[np.ndarray]:
        """Tables with a row for each resample, and a column for each unit."""
        if self._kinds is not None:
            strata = np.split(self._kinds, self._strata[1:-1])
            for start in range(0, self.n_resamples, _RESAMPLES_PER_BATCH):
                size = min(_RESAMPLES_PER_BATCH, self.n_resamples - start)
                yield np.hstack([self.rng.multinomial(s.sum(), s / s.sum(), size) for s in strata])
            return
        seeds = self.rng.integers(2**64, size=self.n_resamples, dtype=np.uint64)
        size = max(get_num_threads(), min(_COUNTS_PER_BATCH // self.count, _RESAMPLES_PER_BATCH))
        for start in range(0, len(seeds), size):
            yield draw_counts(seeds[start : start + size], self._strata)

    def by_sample(self, batch: np.ndarray) -> Iterator[np.ndarray]:
        """How often each sample is in each of these resamples."""
        if self.units is None:
            return iter(batch)
        return (recode(self.units, counts) for counts in batch)

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """The sum over each unit's samples."""
        return values if self.units is None else np.bincount(self.units, values, self.count)
