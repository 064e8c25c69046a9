"""Puts the starting score in the first trees, where the built-in objectives keep theirs.

LightGBM takes a custom objective's start as `init_score`, and leaves that out of the model.
"""

import math
import pickle
import re
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import ArrayLike

from fastloss._losses.base import Array


def init_score(start: ArrayLike, n_rows: int) -> Array:
    """A `starting_score` repeated for every row, as LightGBM takes it."""
    return np.full((n_rows, *np.shape(start)), start, np.float64)


def add_start(model: Any, start: ArrayLike) -> Any:
    """A copy of a booster or a fitted estimator whose predictions have `start` added.

    LightGBM leaves an `init_score` out of the model. This puts it in the leaves of the first
    trees, where the built-in objectives keep theirs, so that it is saved with the model.
    """
    result = pickle.loads(pickle.dumps(model))  # deepcopy would lose best_iteration.
    _shift(result if isinstance(result, lightgbm.Booster) else result.booster_, start)
    return result


def _shift(booster: lightgbm.Booster, start: ArrayLike) -> None:
    first, shifts = booster.model_to_string(num_iteration=1), np.ravel(start).tolist()
    leaves = re.findall(r"^num_leaves=(\d+)$", first, re.MULTILINE)
    if len(shifts) != len(leaves):
        raise ValueError(f"start has {len(shifts)} entries for {len(leaves)} scores per row")
    if "\naverage_output\n" in first:
        raise ValueError("a random forest averages its trees, so it cannot hold a starting score")
    if "\nleaf_const=" in first:  # A linear leaf has no setter.
        booster.model_from_string(_shifted(booster.model_to_string(-1), start)).free_dataset()
        return
    for tree, (count, shift) in enumerate(zip(leaves, shifts, strict=True)):
        for leaf in range(int(count)):
            booster.set_leaf_output(tree, leaf, booster.get_leaf_output(tree, leaf) + shift)


def _shifted(text: str, start: ArrayLike) -> str:
    shifts = np.ravel(start).tolist()
    head, *trees = text.split("\nTree=")
    for number, (tree, shift) in enumerate(zip(trees, shifts, strict=False)):
        lines = tree.split("\n")
        for index, (key, _, values) in enumerate(line.partition("=") for line in lines):
            if key in ("leaf_value", "leaf_const"):
                lines[index] = f"{key}={' '.join(repr(float(v) + shift) for v in values.split())}"
        trees[number] = "\n".join(lines)
    # The trees' lengths in bytes have changed, and LightGBM can read a model without them.
    return "\nTree=".join([re.sub(r"\ntree_sizes=.*", "", head), *trees])


class _BoosterWithStart(lightgbm.Booster):
    """A booster in training whose trees must stay as they are, and which shows them shifted.

    DART rescales its earlier trees, and would rescale the start with them.
    """

    start: Any

    def model_to_string(
        self, num_iteration: Any = None, start_iteration: int = 0, *a: Any, **k: Any
    ) -> str:
        text = super().model_to_string(num_iteration, start_iteration, *a, **k)
        return text if start_iteration > 0 else _shifted(text, self.start)

    def model_from_string(self, model_str: str) -> lightgbm.Booster:
        self.release()  # The text has the start in it.
        return self.model_from_string(model_str)

    def save_model(self, filename: Any, *args: Any, **options: Any) -> lightgbm.Booster:
        Path(filename).write_bytes(self.model_to_string(*args, **options).encode())
        return self

    def dump_model(self, *args: Any, **options: Any) -> Any:
        return self.__copy__().dump_model(*args, **options)

    def predict(self, *args: Any, **options: Any) -> Any:
        return self.__copy__().predict(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return lightgbm.Booster, (None, None, None, self.model_to_string(-1))

    def release(self) -> Any:
        self.__class__ = lightgbm.Booster  # type: ignore[assignment]
        return vars(self).pop("start")


class HoldStart:
    """The first callback after a round, so that every other one sees a model with its start."""

    def __init__(self, trees_can_change: bool) -> None:
        self.order = -math.inf
        self.trees_can_change = trees_can_change
        self.starts: dict[lightgbm.Dataset, Any] = {}
        self.boosters: list[lightgbm.Booster] = []

    def __call__(self, env: lightgbm.callback.CallbackEnv) -> None:
        if env.iteration > env.begin_iteration:
            return
        self.boosters = boosters_of(env)
        for booster in self.boosters:
            if (start := self.starts.get(booster.train_set)) is None:
                continue
            if self.trees_can_change:  # The scores in training are kept apart, and stay right.
                _shift(booster, start)
            else:
                booster.__class__ = _BoosterWithStart
                vars(booster)["start"] = start

    def finish(self) -> None:
        for booster in self.boosters:
            if isinstance(booster, _BoosterWithStart):
                _shift(booster, booster.release())


def boosters_of(env: lightgbm.callback.CallbackEnv) -> list[lightgbm.Booster]:
    return [env.model] if isinstance(env.model, lightgbm.Booster) else env.model.boosters
