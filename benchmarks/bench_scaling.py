"""Time and extra memory at one size and at ten times that. Both inputs are larger than a cache."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks import bench_linear, bench_streaming
from benchmarks.harness import Call, Case, Contender, direct, near, speed_test
from benchmarks.losses.case import with_fastloss
from benchmarks.losses.task import Task
from benchmarks.results import TENFOLD
from fastloss import metrics, special

Data = Callable[[int, np.random.Generator], tuple]


def loss(task: Task, rows: int, *columns: int) -> tuple[Data, int, Contender]:
    return (
        (lambda n, rng: task.draw(rng, (n, *columns), "float32")),
        rows,
        partial(with_fastloss, task, True),
    )


def table(n: int, rng: np.random.Generator) -> tuple:
    return (rng.random((near(rng, n), 100)),)


def numbers(n: int, rng: np.random.Generator) -> tuple:
    return tuple(rng.random((2, near(rng, n))))


def labels(n: int, rng: np.random.Generator) -> tuple:
    return tuple(rng.integers(10, size=(2, near(rng, n))))


def scores(n: int, rng: np.random.Generator) -> tuple:
    score = rng.random(near(rng, n))
    return rng.integers(2, size=len(score)), score


def in_batches(data: Data, n: int, rng: np.random.Generator) -> tuple:
    """More batches, of one size."""
    return tuple(a[: len(a) // 30_001 * 30_001].reshape(-1, 30_001) for a in data(n, rng))


def dense(classes: int, n: int, rng: np.random.Generator) -> tuple:
    return bench_linear.dense(n, 64, classes, "float64", "C", rng)


def sparse(n: int, rng: np.random.Generator) -> tuple:
    return bench_linear.csr(n, 50_000, 20, 2, rng)


# Each case's data, its rows at the smaller size, and its call.
TASKS: dict[str, tuple[Data, int, Contender]] = {
    "mse": loss(Task("mse", "value"), 16_000_000),
    "sigmoid_cross_entropy grad, weighted": loss(
        Task("sigmoid_cross_entropy", weights="real"), 10_000_000
    ),
    "softmax_cross_entropy grad, 10 classes": loss(Task("softmax_cross_entropy"), 2_400_000, 10),
    "softmax_focal hess, 1,000 classes": loss(Task("softmax_focal", "hess"), 28_000, 1000),
    "special.logsumexp": (table, 160_000, direct(special.logsumexp)),
    "special.softmax, axis=1": (table, 160_000, direct(special.softmax, axis=1)),
    "r2_score": (numbers, 8_000_000, direct(metrics.r2_score)),
    "f1_score": (labels, 8_000_000, direct(metrics.f1_score, average="macro")),
    "log_loss": (scores, 8_000_000, direct(metrics.log_loss)),
    "median_absolute_error": (numbers, 6_000_000, direct(metrics.median_absolute_error)),
    "roc_auc_score (sorts)": (scores, 6_000_000, direct(metrics.roc_auc_score)),
    "RegressionMoments": (
        partial(in_batches, numbers),
        8_000_000,
        partial(bench_streaming.ours, *bench_streaming.R2),
    ),
    "ConfusionCounts": (
        partial(in_batches, labels),
        8_000_000,
        partial(bench_streaming.ours, *bench_streaming.F1),
    ),
    "LinearObjective, 10 classes": (partial(dense, 10), 240_000, bench_linear.ours),
    "LinearObjective, CSR": (sparse, 400_000, bench_linear.ours),
}


def input_bytes(item: object) -> int:
    if hasattr(item, "indptr"):
        return sum(getattr(item, part).nbytes for part in ("data", "indices", "indptr"))
    return getattr(item, "nbytes", 0)


def measures(contender: Callable[..., Call], *data: np.ndarray) -> str:
    """For `report.scaling_table`: elements, input bytes, and the peak beyond the result."""
    call = contender(*data)
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    elements = max(getattr(item, "size", 0) for item in data)
    return f"{elements} {sum(map(input_bytes, data))} {peak - kept}"


def with_one_seed(data: Data, n: int, _: np.random.Generator) -> tuple:
    """So that a case's two sizes are drawn ten times apart."""
    return data(n, np.random.default_rng(1))


def cases() -> Iterator[Case]:
    for name, (data, rows, contender) in TASKS.items():
        for suffix, factor in ("", 1), (TENFOLD, 10):
            yield Case(
                "scaling",
                name + suffix,
                partial(with_one_seed, data, factor * rows),
                contender,
                peers={},
                quick=name == "r2_score",
                note=partial(measures, contender),
            )


test_speed = speed_test(list(cases()))
