"""Several quantiles as one model, with each leaf set to the exact quantile of its residuals.

LightGBM's own objective does that for one quantile, and no custom objective can. So here a round
grows its trees on the signs of the residuals, and their leaves are then replaced. LightGBM's scores
keep the old leaves, so every reading of them gets the difference added.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import lightgbm
import numpy as np

from fastloss._kernels.arrays.sorting import weighted_quantile
from fastloss._losses.base import Array
from fastloss.lightgbm import _params
from fastloss.lightgbm._data import truth_of
from fastloss.lightgbm._start import boosters_of

# A row's leaf is told by the step that its score took, so no two leaves may take the same step.
# This much noise in the gradients sees to that, and targets beyond this size scale them up.
_NOISE, _LARGEST_TARGET = 1e-3, 1e4


class _BoosterWithExactLeaves(lightgbm.Booster):
    exact: "_Leaves"

    def _stale_scores(self, index: int) -> Array:
        return super()._Booster__inner_predict(data_idx=index)  # type: ignore[misc]

    def _Booster__inner_predict(self, *, data_idx: int) -> Array:
        return self._stale_scores(data_idx) + self.exact.corrections.get(data_idx, 0.0)

    def update(self, train_set: Any = None, fobj: Any = None) -> bool:
        sets = range(1 + len(self.valid_sets))
        before = [self._stale_scores(index).copy("F") for index in sets]
        residuals = self.exact.y[:, None] - self._Booster__inner_predict(data_idx=0)
        derivatives = self.exact.derivatives(residuals)
        if is_finished := super().update(train_set, lambda *_: derivatives):
            return is_finished
        self.exact.replace(self, residuals, [self._stale_scores(i) - before[i] for i in sets])
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return lightgbm.Booster, (None, None, None, self.model_to_string(-1))


class _Leaves:
    def __init__(self, quantiles: Sequence[float], unit: float, data: lightgbm.Dataset) -> None:
        self.y, self.weight = truth_of(data)
        self.quantiles, self.unit = quantiles, unit
        noise = np.random.default_rng(0).uniform(-_NOISE, _NOISE, len(self.y))
        self.slopes_below = (noise - np.array(quantiles)[:, None]).T.astype(np.float32)
        self.hessian = np.ones_like(self.slopes_below)
        if self.weight is not None:
            self.hessian *= self.weight[:, None]
        self.corrections: dict[int, Array] = {}

    def derivatives(self, residuals: Array) -> tuple[Array, Array]:
        return (self.slopes_below + (residuals <= 0)) * self.hessian * self.unit, self.hessian

    def replace(self, booster: lightgbm.Booster, residuals: Array, steps: list[Array]) -> None:
        """The last round's leaves. `steps` is what it added to each data set's scores."""
        last = booster.current_iteration() - 1
        text = booster.model_to_string(1, last)
        trees = re.findall(r"^leaf_value=(.*?)$.*?^shrinkage=(.*?)$", text, re.M | re.S)
        for column, (listed, rate) in enumerate(trees):
            old = np.array(listed.split(), float)
            if len(old) == 1:
                continue
            order = np.argsort(old).astype(np.min_scalar_type(len(old)))
            bounds = (old[order[1:]] + old[order[:-1]]) / 2
            leaves = [order[bounds.searchsorted(step[:, column])] for step in steps]
            new = float(rate) * self._best(column, residuals[:, column], leaves[0], len(old))
            for leaf, value in enumerate(new.tolist()):
                booster.set_leaf_output(last * len(trees) + column, leaf, value)
            for index, step in enumerate(steps):
                if index not in self.corrections:
                    self.corrections[index] = np.zeros_like(step)
                self.corrections[index][:, column] += (new - old)[leaves[index]]

    def _best(self, column: int, residuals: Array, leaves: Array, count: int) -> Array:
        if self.weight is not None:
            leaves = np.where(self.weight > 0, leaves, count)
        order, ends = leaves.argsort(kind="stable"), np.bincount(leaves, minlength=count).cumsum()
        weights = None if self.weight is None else self.weight[order].astype(np.float64)
        best, residuals = np.zeros(count), residuals[order]
        for leaf, (start, end) in enumerate(pairwise([0, *ends[:count].tolist()])):
            if start < end:
                weight = None if weights is None else weights[start:end]
                best[leaf] = weighted_quantile(residuals[start:end], weight, self.quantiles[column])
        return best


class ExactLeaves:
    """A callback that takes over the boosters' rounds."""

    before_iteration = True

    def __init__(self, quantiles: Sequence[float], y: Array) -> None:
        self.quantiles, self.boosters = quantiles, list[lightgbm.Booster]()
        self.unit = max(1.0, float(abs(y[np.isfinite(y)]).max()) / _LARGEST_TARGET)

    def penalties(self, params: dict[str, Any]) -> dict[str, Any]:
        """`params`, with those that are in the unit of the gradient scaled along with it."""
        powers = {"lambda_l1": 1, "min_gain_to_split": 2}
        given = _params.only(params, *powers)
        scaled = {name: float(value) * self.unit ** powers[name] for name, value in given.items()}
        return _params.without(params, *powers) | scaled

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        if not self.boosters:
            self.boosters = boosters_of(env)
            for booster in self.boosters:
                booster.__class__ = _BoosterWithExactLeaves
                vars(booster)["exact"] = _Leaves(self.quantiles, self.unit, booster.train_set)

    def finish(self) -> None:
        """A booster that can go on training stays as it is."""
        for booster in self.boosters:
            if not hasattr(booster, "train_set"):
                booster.__class__ = lightgbm.Booster
                del vars(booster)["exact"]
