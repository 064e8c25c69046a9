"""Turns a task into a case: fastloss's call, the peers' and the limits."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, as_written
from benchmarks.losses.peers import peers
from benchmarks.losses.task import Task

# The exponentials and logarithms that an element needs: (for the value, for derivatives alone).
_TRANSCENDENTALS = {
    "log_cosh": (2, 1),
    "poisson_nll": (1, 1),
    "gamma_nll": (1, 1),
    "tweedie_nll": (2, 2),
    "gaussian_nll": (1, 1),
    "binary_cross_entropy": (1, 0),
    "sigmoid_cross_entropy": (2, 1),
    "sigmoid_focal": (2, 2),
    "softmax_cross_entropy": (1, 1),
    "softmax_focal": (1, 1),
    "kl_divergence": (1, 0),
    "softmax_kl_divergence": (2, 1),
    "entropy": (1, 1),
    "distillation": (2, 2),
    "softmax_entropy": (1, 1),
}


def with_fastloss(task: Task, as_class: bool, *data: np.ndarray) -> Call:
    arrays, keywords = list(data), dict[str, Any]()
    if task.weights == "masked array":
        arrays[0] = np.ma.MaskedArray(arrays[0], ~arrays.pop())
    elif task.weights:
        keywords["sample_weight"] = arrays.pop()
    if task.out:
        count = 2 if task.mode == "hess" or task.loss == "gaussian_nll" else 1
        outs = tuple(np.empty_like(task.prediction(data)) for _ in range(count))
        keywords["out"] = outs if count > 1 else outs[0]
    if task.mode == "unreduced":
        keywords["reduction"] = "none"
    if not as_class:
        if task.mode == "grad":
            keywords["return_grad"] = True
        return as_written(getattr(fastloss, task.loss), *arrays, **task.options, **keywords)
    classes = {name.lower(): name for name in dir(fastloss) if name[0].isupper()}
    loss = getattr(fastloss, classes[task.loss.replace("_", "")])(**task.options)
    method = {"grad": "value_and_grad", "hess": "grad_and_hess", "hessp": "hessp"}.get(task.mode)
    return as_written(getattr(loss, method) if method else loss, *arrays, **keywords)


def _stream(task: Task, *data: np.ndarray) -> list[Call]:
    from benchmarks.limits import stream

    pred = task.prediction(data)
    writes = {"value": 0, "hess": 2, "unreduced": int(pred.ndim == 1)}.get(task.mode, 1)
    if task.loss == "gaussian_nll" and task.mode == "grad":
        writes = 2
    return stream([pred, *(array for array in data if array is not pred)], writes)


def _exponentials(task: Task, per_element: int, *data: np.ndarray) -> list[Call]:
    from benchmarks.limits import exponentials

    pred = task.prediction(data)
    return exponentials(per_element * pred.size, pred.dtype)


def short_count(count: int) -> str:
    for suffix, unit in (("M", 10**6), ("k", 10**3)):
        if count >= unit:
            return f"{count / unit:g}{suffix}"
    return str(count)


def shape_name(shape: tuple[int, ...], dtype: str) -> str:
    return f"{dtype} {'x'.join(map(short_count, shape))}"


def _option_name(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    return name if np.ndim(value) else f"{name}={value:g}"


def loss_case(
    group: str, task: Task, shape: tuple[int, ...], dtype: str, as_class: bool = False, **flags: Any
) -> Case:
    as_class = as_class or task.mode in ("hess", "hessp")
    words = [task.loss, "class" * as_class, task.mode]
    words += [_option_name(*option) for option in task.options.items()]
    words += [task.weights and f"weights={task.weights}", task.truth and f"y={task.truth}"]
    words += [task.layout, task.values, "out" * task.out, shape_name(shape, dtype)]
    limits = {"stream": partial(_stream, task)}
    if count := _TRANSCENDENTALS.get(task.loss, (0, 0))[task.mode in ("hess", "hessp")]:
        limits["exp"] = partial(_exponentials, task, count)
    is_large_result = task.mode in ("grad", "hess") and math.prod(shape) >= 200_000
    if is_large_result and not task.out:
        flags["with_out"] = partial(with_fastloss, replace(task, out=True), as_class)
    return Case(
        group,
        " ".join(word for word in words if word),
        partial(task.draw, shape=shape, dtype=dtype),
        partial(with_fastloss, task, as_class),
        # The core group shows that torch.compile's call overhead rules it out on small inputs.
        peers(task, shape, compile_small=group == "core"),
        limits=limits,
        **flags,
    )
