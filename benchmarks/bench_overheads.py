"""What a call costs beyond its arithmetic: entry, threads on a busy machine, and memory."""

import multiprocessing
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, Form, speed_test
from benchmarks.losses.case import shape_name, with_fastloss
from benchmarks.losses.task import Task

SIGMOID, SOFTMAX = "sigmoid_cross_entropy", "softmax_cross_entropy"
MATRIX = np.ones((300, 300))


def of_256_elements(loss: str, dtype: str, rng: np.random.Generator) -> tuple:
    if loss == SOFTMAX:
        return rng.integers(16, size=16), rng.standard_normal((16, 16), dtype)
    return rng.integers(2, size=256).astype(dtype), rng.standard_normal(256, dtype)


def add(y: np.ndarray, pred: np.ndarray) -> Call:
    return partial(np.add, y if y.shape == pred.shape else pred.copy(), pred)


def small_calls() -> Iterator[Case]:
    for loss in ("mse", "huber", SIGMOID, SOFTMAX):
        for dtype in ("float32", "float64"):
            yield Case(
                "256 elements against np.add",
                f"{loss} grad {dtype}",
                partial(of_256_elements, loss, dtype),
                partial(with_fastloss, Task(loss), False),
                {"np.add": add},
                target=1 / 3,
                quick=True,
                check=None,
            )


@contextmanager
def one_thread() -> Iterator[None]:
    threads = fastloss.get_num_threads()
    fastloss.set_num_threads(1)
    try:
        yield
    finally:
        fastloss.set_num_threads(threads)


def on_one_thread(task: Task, *data: np.ndarray) -> Form:
    return Form(with_fastloss(task, False, *data), one_thread)


def after_a_product() -> Iterator[Case]:
    inputs = [("mse", (64_000,)), ("huber", (1_000_000,)), (SOFTMAX, (4_000, 10))]
    inputs += [(SIGMOID, (16_000,)), (SIGMOID, (64_000,)), (SOFTMAX, (1_000, 1_000))]
    for loss, shape in inputs:
        task = Task(loss)
        yield Case(
            "right after a matrix product",
            f"{loss} grad {shape_name(shape, 'float32')}",
            partial(task.draw, shape=shape, dtype="float32"),
            partial(with_fastloss, task, False),
            {"one thread": partial(on_one_thread, task)},
            target=1 / 1.15,
            quick=True,
            before=lambda *data: MATRIX @ MATRIX,
        )


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def _bytes_beyond_gradient(task: Task, shape: tuple[int, ...]) -> int:
    rng = np.random.default_rng(0)
    with_fastloss(task, False, *task.draw(rng, (9, *shape[1:]), "float32"))()  # loads the code
    call = with_fastloss(task, False, *task.draw(rng, shape, "float32"))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = _status_bytes("VmRSS")
    _, grad = call()
    return _status_bytes("VmHWM") - start - grad.nbytes


def extra_memory(task: Task, shape: tuple[int, ...], *_: np.ndarray) -> str:
    """Peak resident memory counts the kernels' own scratch, which tracemalloc would miss."""
    if not Path("/proc/self/clear_refs").exists():
        return "memory is measured only on Linux"
    # A new process has no freed memory to hide an allocation in.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        extra = pool.apply(_bytes_beyond_gradient, (task, shape))
    return f"{max(extra, 0) / 1e6:.2f} MB beyond the gradient"


def memory() -> Iterator[Case]:
    inputs = {
        "huber": (Task("huber"), (16_000_000,)),
        f"{SIGMOID}, strided, bool truth, weights": (
            Task(SIGMOID, truth="bool", weights="real", layout="strided"),
            (16_000_000,),
        ),
        f"{SOFTMAX}, uint8 labels": (Task(SOFTMAX, truth="uint8"), (2_000_000, 10)),
        SOFTMAX: (Task(SOFTMAX), (320, 50_000)),
    }
    for name, (task, shape) in inputs.items():
        yield Case(
            "extra memory",
            name,
            partial(task.draw, shape=shape, dtype="float32"),
            partial(with_fastloss, task, False),
            peers={},
            note=partial(extra_memory, task, shape),
        )


test_speed = speed_test([*small_calls(), *after_a_product(), *memory()])
