"""Every loss, mode, option and layout against the peers.

The design covers rather than multiplies: each feature meets both dtypes and several sizes across
the cases, but not in every combination.
"""

from collections.abc import Iterator
from itertools import cycle, product

import numpy as np

from benchmarks.harness import Case, speed_test
from benchmarks.losses.case import loss_case
from benchmarks.losses.task import ON_CLASSES, Task

DTYPES = ("float32", "float64")
SIGMOID, SOFTMAX = "sigmoid_cross_entropy", "softmax_cross_entropy"
ELEMENTWISE = (
    *("mse", "mae", "rmse", "huber", "pseudo_huber", "log_cosh", "pinball"),
    *("poisson_nll", "gamma_nll", "tweedie_nll", "gaussian_nll"),
    *("binary_cross_entropy", SIGMOID, "sigmoid_focal", "hinge", "squared_hinge"),
)
WITHOUT = {"rmse": ("hess", "unreduced"), "gaussian_nll": ("hess",)}


def core() -> Iterator[Case]:
    sizes = [(100,), (4_000,), (64_000,), (1_000_000,), (16_000_000,)]
    tables = [(50, 2), (100_000, 2), (64, 10), (4_000, 10), (1_000_000, 10), (20_000, 21)]
    tables += [(32, 100), (10_000, 100), (1_000, 1_000), (4, 50_000), (320, 50_000)]
    grid = [*product(("mse", "huber", SIGMOID), sizes), *product([SOFTMAX], tables)]
    variants = {(100,), (64_000,), (1_000_000,), (4_000, 10), (1_000, 1_000)}
    for (index, (loss, shape)), dtype in product(enumerate(grid), DTYPES):
        quick = dtype == DTYPES[index % 2]
        yield loss_case("core", Task(loss), shape, dtype, quick=quick, variants=shape in variants)


def every_loss() -> Iterator[Case]:
    vectors = cycle([(30_000,), (250_000,), (2_000_000,)])
    tables = cycle([(30_000, 10), (2_000, 100), (100, 10_000)])
    as_class = cycle([False, True, False])
    for index, loss in enumerate([*ELEMENTWISE, *sorted(ON_CLASSES)]):
        small, large = ((30, 10), tables) if loss in ON_CLASSES else ((300,), vectors)
        one, other = DTYPES[index % 2], DTYPES[1 - index % 2]
        modes = [("grad", one), ("grad", other), ("value", one), ("hess", other)]
        modes += [("unreduced", DTYPES[index // 2 % 2])]
        for position, (mode, dtype) in enumerate(modes):
            if mode in WITHOUT.get(loss, ()):
                continue
            task, first = Task(loss, mode), position == 0
            flags = {"quick": first, "variants": first and index % 3 == 2}
            yield loss_case("every loss", task, next(large), dtype, next(as_class), **flags)
            if position in (1, 2 + index % 3):
                yield loss_case("every loss", task, small, dtype, next(as_class))
    for task in (Task(SIGMOID, "hessp"), Task(SOFTMAX, "hessp")):
        yield from small_and_large("every loss", task, "float64")


def small_and_large(group: str, task: Task, dtype: str, quick: bool = False) -> Iterator[Case]:
    small, large = ((30, 10), (30_000, 10)) if task.loss in ON_CLASSES else ((300,), (300_000,))
    yield loss_case(group, task, small, dtype)
    yield loss_case(group, task, large, dtype, quick=quick)


def options() -> Iterator[Case]:
    per_class = np.linspace(0.5, 2, 10, dtype=np.float32)
    tasks = [
        Task("mse", weights="real"),
        Task(SIGMOID, weights="real"),
        Task(SOFTMAX, weights="real"),
        Task(SIGMOID, "hess", weights="real"),
        Task("huber", weights="mask"),
        Task(SOFTMAX, weights="mask"),
        Task("mse", weights="masked array"),
        Task("huber", options={"delta": 0.3}, out=True),
        Task("pinball", options={"quantile": 0.9}),
        Task("tweedie_nll", options={"power": 1.2}),
        Task("binary_cross_entropy", options={"eps": 2**-4}),
        Task("categorical_cross_entropy", options={"eps": 2**-6}),
        Task(SIGMOID, options={"pos_weight": 3.0}),
        Task(SIGMOID, options={"label_smoothing": 0.1}),
        Task("sigmoid_focal", options={"gamma": 1.7, "alpha": 0.25}),
        Task("softmax_focal", options={"gamma": 1.7}),
        Task(SOFTMAX, options={"class_weight": per_class}),
        Task(SOFTMAX, options={"label_smoothing": 0.1}),
        Task(SOFTMAX, options={"ignore_index": -100}),
        Task(SOFTMAX, options={"z_loss": 0.01}),
    ]
    for index, task in enumerate(tasks):
        yield from small_and_large("options", task, DTYPES[index % 2], quick=index % 5 == 1)
    per_column = Task(SIGMOID, options={"pos_weight": per_class})
    yield loss_case("options", per_column, (30_000, 10), "float32")
    language_model = Task(SOFTMAX, options={"ignore_index": -100, "label_smoothing": 0.1})
    yield loss_case("options", language_model, (4, 32, 30_000), "float32")


def distillation() -> Iterator[Case]:
    shapes = [(10_000, 10), (100, 1_000), (256, 50_257)]
    for divergence, shape in product(("forward", "reverse", "js"), shapes):
        task = Task("distillation", options={"temperature": 2.0, "divergence": divergence})
        yield loss_case("distillation", task, shape, "float32", quick=shape == (100, 1_000))
    yield loss_case("distillation", Task("distillation", weights="mask"), (64, 30_000), "float32")


def types_and_layouts() -> Iterator[Case]:
    group = "types and layouts"
    tasks = [
        (Task(SIGMOID, truth="bool"), "float32"),
        (Task(SIGMOID, truth="int64"), "float64"),
        (Task("hinge", truth="int64"), "float32"),
        (Task("poisson_nll", truth="int32"), "float64"),
        (Task("mse", truth="float64"), "float32"),
        (Task(SIGMOID, truth="soft"), "float32"),
        (Task(SOFTMAX, truth="uint8"), "float32"),
        (Task(SOFTMAX, truth="one-hot"), "float32"),
        (Task(SOFTMAX, truth="soft"), "float64"),
        (Task("categorical_cross_entropy", truth="one-hot"), "float64"),
        (Task("mse", layout="strided"), "float64"),
        (Task(SIGMOID, layout="strided"), "float32"),
        (Task(SOFTMAX, layout="strided"), "float32"),
        (Task(SOFTMAX, layout="Fortran"), "float64"),
    ]
    for index, (task, dtype) in enumerate(tasks):
        yield from small_and_large(group, task, dtype, quick=index % 6 == 1)
    yield loss_case(group, Task("huber", layout="Fortran"), (30_000, 10), "float32")
    yield loss_case(group, Task(SOFTMAX, layout="Fortran"), (1_000, 1_000), "float32")
    yield loss_case(group, Task(SOFTMAX, truth="soft"), (1_000, 1_000), "float32")
    for shape in [(4, 3, 8, 8), (8, 21, 96, 96)]:
        yield loss_case(group, Task(SOFTMAX, options={"axis": 1}), shape, "float32")


def hard_values() -> Iterator[Case]:
    for dtype in DTYPES:
        for values in ("saturated", "subnormal"):
            yield loss_case("hard values", Task(SIGMOID, values=values), (300_000,), dtype)
        for values in ("saturated", "subnormal", "masked classes"):
            shape = (30_000, 10) if values == "saturated" else (300, 1_000)
            task = Task(SOFTMAX, values=values)
            yield loss_case("hard values", task, shape, dtype, quick=dtype == "float32")


GROUPS = (core, every_loss, options, distillation, types_and_layouts, hard_values)
test_speed = speed_test([case for group in GROUPS for case in group()])
