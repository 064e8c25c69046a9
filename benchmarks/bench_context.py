"""What fastloss gains over a loop of one's own, and over a whole training step."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, any_thread_count, near, speed_test
from benchmarks.losses.case import shape_name, with_fastloss
from benchmarks.losses.native import TUNED_NUMPY
from benchmarks.losses.task import Task

SIGMOID, SOFTMAX = "sigmoid_cross_entropy", "softmax_cross_entropy"


def with_numba(loss: str, *data: np.ndarray) -> list[Call]:
    from benchmarks.losses.numba_loops import COMPILED

    return [partial(loop, *data) for loop in COMPILED[loss]]


def numba_loops() -> Iterator[Case]:
    inputs = [(loss, shape) for loss in ("huber", SIGMOID) for shape in [(300,), (1_000_000,)]]
    inputs += [(SOFTMAX, (30, 10)), (SOFTMAX, (100_000, 10)), (SOFTMAX, (1_000, 1_000))]
    for loss, shape in inputs:
        task = Task(loss)
        yield Case(
            "a hand-written Numba loop",
            f"{loss} grad {shape_name(shape, 'float32')}",
            partial(task.draw, shape=shape, dtype="float32"),
            partial(with_fastloss, task, False),
            {"Numba": partial(with_numba, loss)},
            target=None,
        )


def network(batch: int, widths: tuple[int, ...], rng: np.random.Generator) -> tuple:
    rows = near(rng, batch)
    layers = [rng.standard_normal(shape, "float32") / shape[0] ** 0.5 for shape in pairwise(widths)]
    x = rng.standard_normal((rows, widths[0]), "float32")
    return rng.integers(widths[-1], size=rows), x, layers


def step(loss: Callable, y: np.ndarray, x: np.ndarray, layers: list[np.ndarray]) -> tuple:
    """Forward through ReLU layers, backward, and a gradient-descent update."""
    inputs = [x]
    for weights in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ weights, 0))
    value, grad = loss(y, inputs[-1] @ layers[-1])
    updated = []
    for weights, given in zip(layers[::-1], inputs[::-1], strict=True):
        updated.append(weights - 0.1 * (given.T @ grad))
        if given is not x:
            grad = grad @ weights.T * (given > 0)
    return value, updated


def steps_with(loss: Callable, *data: np.ndarray) -> list:
    return any_thread_count(partial(step, loss, *data))


def training_steps() -> Iterator[Case]:
    def ours(y: np.ndarray, z: np.ndarray) -> tuple:
        return fastloss.softmax_cross_entropy(y, z, return_grad=True)

    models = [(64, (64, 10)), (10_000, (64, 10)), (256, (784, 256, 10)), (256, (128, 10_000))]
    for batch, widths in models:
        yield Case(
            "a whole training step",
            f"batch {batch:,}, layers {'-'.join(map(str, widths))}",
            partial(network, batch, widths),
            partial(steps_with, ours),
            {"NumPy": partial(steps_with, TUNED_NUMPY[SOFTMAX])},
            target=None,
            quick=True,
        )


test_speed = speed_test([*numba_loops(), *training_steps()])
