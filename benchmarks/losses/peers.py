"""Each peer's ways to do a task, as contenders for the harness."""

import os
import types
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.harness import Call, Contender
from benchmarks.losses import native
from benchmarks.losses.array_libraries import ArrayLibrary, NumPy, Torch
from benchmarks.losses.formulas import solution
from benchmarks.losses.task import FEW_CLASSES, ON_CLASSES, Task

SMALL = 10_000
_CHEAP = {"mse", "mae", "huber", "pseudo_huber", "pinball", "hinge", "squared_hinge"}
_compiled: dict[str, Callable] = {}


def with_numpy(task: Task, *data: np.ndarray) -> list[Call]:
    forms = [solution(NumPy(), task), native.tuned_numpy(task)]
    return [partial(form, *data) for form in forms if form]


def with_sklearn(task: Task, *data: np.ndarray) -> list[Call]:
    import joblib

    counts = {1, int(os.environ.get("OMP_NUM_THREADS", joblib.cpu_count()))}
    return [partial(native.sklearn_solution(task, threads), *data) for threads in counts]


def with_torch(task: Task, *data: np.ndarray) -> list[Call]:
    import torch

    tensors = [torch.from_numpy(array) for array in data]
    forms: list[Call] = [partial(solution(Torch(torch), task), *tensors)]
    loss = native.torch_loss(task)
    if loss is None:
        return forms
    y, pred = tensors
    if task.mode != "grad":
        return [*forms, partial(loss, pred, y, "mean" if task.mode == "value" else "none")]
    leaf = pred.detach().requires_grad_()

    def value_and_grad() -> tuple:
        value = loss(leaf, y, "mean")
        return value.detach(), torch.autograd.grad(value, leaf)[0]

    return [*forms, value_and_grad]


def with_torch_compile(task: Task, *data: np.ndarray) -> Call:
    """Sizes that are drawn afresh stay symbolic, so that a run reuses the compiled kernels."""
    import torch

    pred = task.prediction(data)
    many_classes = task.loss in ON_CLASSES and pred.shape[task.axis] > FEW_CLASSES
    tensors = [torch.from_numpy(array) for array in data]
    for tensor in tensors:
        torch._dynamo.mark_dynamic(tensor, 0)
        if many_classes and tensor.ndim == pred.ndim:
            torch._dynamo.mark_dynamic(tensor, task.axis % pred.ndim)

    # Inductor decides on threads at the first size it sees, so small inputs get their own kernel.
    options = {"cpp.threads": 1} if pred.size < SMALL else {}
    if task.mode == "grad" and task.loss in _CHEAP:
        # By default it would make two passes rather than keep so cheap an intermediate.
        options["realize_opcount_threshold"] = 0
    key = repr((task, options, pred.dtype, pred.ndim, many_classes or pred.shape[1:]))
    if key not in _compiled:
        solve = _own_code(solution(Torch(torch), task))
        _compiled[key] = torch.compile(solve, fullgraph=True, dynamic=False, options=options)
    return partial(_compiled[key], *tensors)


def _own_code(function: Callable) -> Callable:
    """Dynamo files kernels under the code object, and would try every other task's first."""
    code = function.__code__.replace()
    return types.FunctionType(code, function.__globals__, closure=function.__closure__)


def with_jax(task: Task, *data: np.ndarray) -> list[Call]:
    import jax

    solve = solution(ArrayLibrary(jax.numpy), task)
    forms = [solve]
    if loss := native.optax_loss(task):
        forms.append(jax.value_and_grad(lambda y, pred: loss(pred, y).mean(), argnums=1))
    if task.layout == "strided":
        # JAX has no views, so it gets the whole arrays and steps through them when compiled.
        data = tuple(array.base for array in data)
        forms = [lambda *whole: solve(*(array[..., ::2] for array in whole))]
    arrays = jax.block_until_ready([jax.device_put(array) for array in data])

    def call(compiled: Callable) -> object:
        result = compiled(*arrays)
        # One computation makes all the results, so waiting for one is enough.
        (result[0] if type(result) is tuple else result).block_until_ready()
        return result

    return [partial(call, jax.jit(form)) for form in forms]


def peers(task: Task, shape: tuple[int, ...], compile_small: bool) -> dict[str, Contender]:
    libraries = {
        "NumPy": with_numpy,
        "scikit-learn": with_sklearn,
        "PyTorch": with_torch,
        "torch.compile": with_torch_compile,
        "jax.jit": with_jax,
    }
    if not native.sklearn_has(task) or len(shape) > 1 + (task.loss in ON_CLASSES):
        del libraries["scikit-learn"]
    if np.prod(shape) < SMALL and not compile_small:
        del libraries["torch.compile"]
    return {name: partial(library, task) for name, library in libraries.items()}
