"""fastloss.dask against the same formulas written with dask.array, on the threaded scheduler.

The chunks are in memory. One call builds its graph and runs it; a gradient stays in chunks.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

import fastloss
from benchmarks.bench_linear import L2, csr, dense
from benchmarks.bench_metrics import amounts, labels
from benchmarks.bench_streaming import logits, weighted
from benchmarks.harness import Case, any_thread_count, near, speed_test
from fastloss.dask import LinearObjective, accumulate, wrap
from fastloss.streaming import ConfusionCounts, RegressionMoments

SIGMOID = fastloss.SigmoidCrossEntropy()


def in_chunks(array: Any, count: int) -> da.Array:
    chunks = (-(-array.shape[0] // count), *array.shape[1:])
    return da.from_array(array, chunks, name=False, asarray=False).persist()


def on_chunks(function: Callable, count: int, *arrays: np.ndarray) -> Callable:
    lazy = [in_chunks(array, count) for array in arrays]
    return lambda: function(*lazy)


def sized(data: Callable, n: int, rng: np.random.Generator) -> tuple:
    return data(rng, near(rng, n))


def margins(rng: np.random.Generator, n: int) -> tuple:
    return rng.integers(2, size=n, dtype=bool).astype("float32"), rng.standard_normal(n, "float32")


def our_value(loss: fastloss.Loss, y: da.Array, pred: da.Array) -> Any:
    return wrap(loss)(y, pred).compute()


def our_gradient(loss: fastloss.Loss, y: da.Array, pred: da.Array, weight: Any = None) -> tuple:
    return dask.persist(*wrap(loss).value_and_grad(y, pred, sample_weight=weight))


def our_r2(y: da.Array, pred: da.Array) -> float:
    return accumulate(RegressionMoments(), y, pred).compute().r2_score()


def our_matrix(y: da.Array, pred: da.Array) -> np.ndarray:
    return accumulate(ConfusionCounts(), y, pred).compute().confusion_matrix()


def mse(y: da.Array, pred: da.Array) -> Any:
    return da.square(pred - y).mean().compute()


def huber(y: da.Array, pred: da.Array, weight: da.Array) -> tuple:
    r, mass = pred - y, weight.sum()
    slope = r.clip(-1, 1)
    pull = slope * weight
    return dask.persist((pull * (r - 0.5 * slope)).sum() / mass, pull / mass)


def sigmoid_terms(y: da.Array, z: da.Array) -> tuple:
    values = da.maximum(z, 0) - y * z + da.log1p(da.exp(-abs(z)))
    return values.mean(), (1 / (1 + da.exp(-z)) - y) / len(z)


def sigmoid(y: da.Array, z: da.Array) -> tuple:
    return dask.persist(*sigmoid_terms(y, z))


def softmax(y: da.Array, z: da.Array) -> tuple:
    z = z - z.max(1, keepdims=True)
    terms, hot = da.exp(z), y[:, None] == np.arange(z.shape[1])
    total = terms.sum(1, keepdims=True)
    return dask.persist(
        (da.log(total).sum() - (z * hot).sum()) / len(z), (terms / total - hot) / len(z)
    )


def r2(y: da.Array, pred: da.Array) -> Any:
    return (1 - da.square(pred - y).mean() / y.var()).compute()


def matrix(y: da.Array, pred: da.Array) -> np.ndarray:
    return da.bincount(10 * y + pred, minlength=100).compute().reshape(10, 10)


def our_objective(count: int, X: Any, y: np.ndarray, w: np.ndarray, _: int) -> Callable:
    return partial(LinearObjective(SIGMOID, in_chunks(X, count), in_chunks(y, count), l2=L2), w)


def objective(count: int, X: Any, y: np.ndarray, w: np.ndarray, _: int) -> list:
    """By blocks, which is faster than dask's own products and also takes sparse chunks."""
    X, y, coef = in_chunks(X, count), in_chunks(y, count), w[:-1]
    meta = np.empty(0)

    def call() -> tuple:
        z = X.map_blocks(lambda x: x @ coef + w[-1], drop_axis=1, meta=meta)
        value, slopes = sigmoid_terms(y, z)
        parts = da.map_blocks(
            lambda x, s: (x.T @ s[:, 0])[None],
            X,
            slopes[:, None],
            chunks=(1, len(coef)),
            meta=meta[None],
        )
        value, grad, last = dask.compute(value, parts.sum(0), slopes.sum())
        return value + L2 / 2 * np.square(coef).sum(), np.append(grad + L2 * coef, last)

    return any_thread_count(call)


# Each task's data and samples, and its two forms.
TASKS = {
    "MSE": (amounts, 16_000_000, partial(our_value, fastloss.MSE()), mse),
    "Huber grad, weighted": (
        partial(weighted, amounts),
        8_000_000,
        partial(our_gradient, fastloss.Huber()),
        huber,
    ),
    "sigmoid grad float32": (margins, 16_000_000, partial(our_gradient, SIGMOID), sigmoid),
    "softmax grad float32": (
        logits,
        1_600_000,
        partial(our_gradient, fastloss.SoftmaxCrossEntropy()),
        softmax,
    ),
    "RegressionMoments": (amounts, 16_000_000, our_r2, r2),
    "ConfusionCounts": (partial(labels, classes=10), 16_000_000, our_matrix, matrix),
}


def cases() -> Iterator[Case]:
    for name, (data, n, ours, theirs) in TASKS.items():
        for count, samples in [
            (8, n),
            *[(100, n // 16)] * (name in ("MSE", "sigmoid grad float32")),
        ]:
            yield Case(
                "dask",
                f"{name}, {count} chunks",
                partial(sized, data, samples),
                partial(on_chunks, ours, count),
                {"dask.array": partial(on_chunks, theirs, count)},
                quick=name == "sigmoid grad float32" and count == 8,
            )
    for name, data in [
        ("dense", partial(dense, 500_000, 64, 2, "float64", "C")),
        ("CSR", partial(csr, 200_000, 50_000, 40, 2)),
    ]:
        yield Case(
            "dask",
            f"LinearObjective, {name}, 8 chunks",
            data,
            partial(our_objective, 8),
            {"dask.array": partial(objective, 8)},
        )


test_speed = speed_test(list(cases()))
