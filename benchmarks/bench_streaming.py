"""The accumulators against sums kept by hand in NumPy, and against torchmetrics.

One call starts from nothing, takes in every batch and reads the score. The NumPy loops check no
input, know the classes in advance, and keep plain sums of squares, which cancel under an offset.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import fastloss
from benchmarks.bench_metrics import amounts, indicators, labels, strings
from benchmarks.harness import Call, Case, any_thread_count, near, speed_test
from fastloss.streaming import ConfusionCounts, LossMean, RegressionMoments

Batches = list[tuple[np.ndarray, ...]]


def logits(rng: np.random.Generator, n: int) -> tuple:
    return rng.integers(10, size=n), rng.standard_normal((n, 10), "float32")


def weighted(data: Callable, rng: np.random.Generator, n: int) -> tuple:
    return *data(rng, n), rng.uniform(0.5, 2, n)


def stacked(data: Callable, count: int, size: int, rng: np.random.Generator) -> tuple:
    arrays = data(rng, count * near(rng, size))
    return tuple(a[: len(a) // count * count].reshape(count, -1, *a.shape[1:]) for a in arrays)


def ours(make: Callable, score: Callable, *arrays: np.ndarray) -> Call:
    batches = list(zip(*arrays[:2], *arrays[2:] or [[None] * len(arrays[0])], strict=True))

    def call() -> float:
        accumulator = make()
        for y, pred, weight in batches:
            accumulator.update(y, pred, sample_weight=weight)
        return score(accumulator)

    return call


def by_hand(loop: Callable[[Batches], float], *arrays: np.ndarray) -> list:
    return any_thread_count(partial(loop, list(zip(*arrays, strict=True))))


def torchmetrics(name: str, options: dict[str, Any], y: np.ndarray, pred: np.ndarray) -> Call:
    metric = getattr(import_module("torchmetrics"), name)(**options)
    batches = list(zip(*map(import_module("torch").from_numpy, (pred, y)), strict=True))

    def call() -> float:
        metric.reset()
        for batch in batches:
            metric.update(*batch)
        return metric.compute().item()

    return call


def squared_error(batches: Batches) -> float:
    total = count = 0
    for y, pred in batches:
        r = pred - y
        total += r.dot(r)
        count += len(r)
    return total / count


def huber(batches: Batches) -> float:
    total = mass = 0
    for y, pred, weight in batches:
        r = np.abs(pred - y)
        inside = np.minimum(r, 1)
        r -= 0.5 * inside
        r *= inside
        total += r.dot(weight)
        mass += weight.sum()
    return total / mass


def cross_entropy(batches: Batches) -> float:
    total = count = 0
    for y, z in batches:
        z = np.array(z, order="F")  # NumPy reduces short rows far faster a column at a time.
        z -= z.max(1, keepdims=True)
        total -= float(z[np.arange(len(y)), y].sum())
        total += float(np.log(np.exp(z, out=z).sum(1)).sum())
        count += len(y)
    return total / count


def r2(batches: Batches) -> float:
    errors = first = second = count = 0
    for y, pred in batches:
        r = pred - y
        if y.ndim == 1:
            errors, first, second = errors + r.dot(r), first + y.sum(), second + y.dot(y)
        else:
            errors += np.einsum("ij,ij->j", r, r)
            first += np.einsum("ij->j", y)
            second += np.einsum("ij,ij->j", y, y)
        count += len(y)
    return np.mean(1 - errors / (second - first * first / count))


def f1_of_matrix(classes: int, batches: Batches) -> float:
    cells = np.zeros(classes * classes, float if len(batches[0]) == 3 else int)
    for y, pred, *weight in batches:
        if len(y) < len(cells):
            np.add.at(cells, y * classes + pred, weight[0] if weight else 1)
        else:
            cells += np.bincount(y * classes + pred, *weight, minlength=len(cells))
    matrix = cells.reshape(classes, classes)
    return np.mean(2 * matrix.diagonal() / (matrix.sum(0) + matrix.sum(1)))


def f1_of_strings(batches: Batches) -> float:
    names = np.unique(batches[0][0][:200])
    return f1_of_matrix(len(names), [tuple(map(names.searchsorted, pair)) for pair in batches])


def f1_of_indicators(batches: Batches) -> float:
    hits = cases = 0
    for y, pred in batches:
        hits += np.einsum("ij,ij->j", y, pred)
        cases += np.einsum("ij->j", y) + np.einsum("ij->j", pred)
    return np.mean(2 * hits / cases)


def rows_of_indicators(rng: np.random.Generator, n: int) -> tuple:
    return indicators(rng, 10 * n)


def mean_of(loss: fastloss.Loss) -> tuple[Callable, Callable]:
    return partial(LossMean, loss), LossMean.mean


def f1_in_torch(**options: Any) -> tuple[str, dict[str, Any]]:
    return "F1Score", {"average": "macro", "validate_args": False, **options}


R2 = RegressionMoments, RegressionMoments.r2_score
F1 = ConfusionCounts, partial(ConfusionCounts.f1_score, average="macro")
TEN_CLASSES = partial(labels, classes=10)
# Each stream's data, its accumulator and score, its NumPy loop, and its torchmetrics class.
STREAMS: dict[str, tuple] = {
    "LossMean of MSE": (amounts, mean_of(fastloss.MSE()), squared_error, ("MeanSquaredError", {})),
    "LossMean of Huber, weighted": (
        partial(weighted, amounts),
        mean_of(fastloss.Huber()),
        huber,
        None,
    ),
    "LossMean of softmax, 10 classes": (
        logits,
        mean_of(fastloss.SoftmaxCrossEntropy()),
        cross_entropy,
        None,
    ),
    "RegressionMoments": (amounts, R2, r2, ("R2Score", {})),
    "RegressionMoments, 5 outputs": (partial(amounts, outputs=(5,)), R2, r2, ("R2Score", {})),
    **{
        f"ConfusionCounts, {classes:,} classes": (
            partial(labels, classes=classes),
            F1,
            partial(f1_of_matrix, classes),
            f1_in_torch(task="multiclass", num_classes=classes),
        )
        for classes in (2, 10, 1000)
    },
    "ConfusionCounts, weighted": (
        partial(weighted, TEN_CLASSES),
        F1,
        partial(f1_of_matrix, 10),
        None,
    ),
    "ConfusionCounts, strings": (strings, F1, f1_of_strings, None),
    "ConfusionCounts, 10 indicators": (
        rows_of_indicators,
        F1,
        f1_of_indicators,
        f1_in_torch(task="multilabel", num_labels=10),
    ),
}


def cases() -> Iterator[Case]:
    for group, count, size in ("small", 200, 256), ("large", 6, 200_000):
        for name, (data, accumulator, loop, in_torch) in STREAMS.items():
            peers = {"NumPy": partial(by_hand, loop)}
            if in_torch:
                peers["torchmetrics"] = partial(torchmetrics, *in_torch)
            yield Case(
                f"streaming, {group} batches",
                name,
                partial(stacked, data, count, size),
                partial(ours, *accumulator),
                peers,
                quick=name in ("RegressionMoments", "ConfusionCounts, 10 classes"),
            )


test_speed = speed_test(list(cases()))
