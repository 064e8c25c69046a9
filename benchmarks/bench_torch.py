"""fastloss.torch.functional against torch.nn.functional, eager and compiled."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.harness import Call, Case, assert_same, near, speed_test

ELEMENTWISE = ["mse_loss", "huber_loss", "binary_cross_entropy_with_logits", "binary_cross_entropy"]
DIVERGENCES = ["forward", "reverse", "js"]
TEMPERATURE = 2.0


def distillation_by_hand(divergence: str) -> Callable:
    import torch

    def kl(log_p: Any, log_q: Any) -> Any:
        return torch.nn.functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True)

    def loss(student: Any, teacher: Any) -> Any:
        q, p = (student / TEMPERATURE).log_softmax(-1), (teacher / TEMPERATURE).log_softmax(-1)
        if divergence == "js":
            middle = torch.logaddexp(p, q) - math.log(2)
            return TEMPERATURE**2 * (kl(p, middle) + kl(q, middle)) / 2
        return TEMPERATURE**2 * (kl(p, q) if divergence == "forward" else kl(q, p))

    return loss


@cache
def criterion(name: str, contender: str) -> Callable:
    import torch

    from fastloss.torch import functional

    if contender == "fastloss":
        if name in DIVERGENCES:
            return partial(functional.distillation, temperature=TEMPERATURE, divergence=name)
        return getattr(functional, name)
    if contender == "torch.compile":
        torch.compiler.config.recompile_limit = 100
        return torch.compile(criterion(name, "PyTorch"), dynamic=True, fullgraph=True)
    return distillation_by_hand(name) if name in DIVERGENCES else getattr(torch.nn.functional, name)


def targets(name: str, rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    if name == "cross_entropy":
        return rng.integers(columns, size=rows)
    if name in DIVERGENCES:
        return rng.standard_normal((rows, columns), "float32")
    return rng.integers(2, size=(rows, columns)).astype(np.float32)


def outputs(name: str, rows: int, columns: int, rng: np.random.Generator) -> tuple:
    rows = near(rng, rows)
    pred = rng.standard_normal((rows, columns), "float32")
    if name == "binary_cross_entropy":
        pred = 1 / (1 + np.exp(-pred))
    return pred, targets(name, rows, columns, rng)


def stepping(function: Callable, leaves: list, *others: Any) -> Call:
    def call() -> tuple:
        for leaf in leaves:
            leaf.grad = None
        value = function(*leaves, *others)
        value.backward()
        return value.detach(), *(leaf.grad for leaf in leaves)

    return call


def forward_and_backward(name: str, dtype: str, contender: str, *data: np.ndarray) -> Call:
    import torch

    pred, y = (torch.from_numpy(array) for array in data[:2])
    pred, y = (x.to(getattr(torch, dtype)) if x.is_floating_point() else x for x in (pred, y))
    return stepping(criterion(name, contender), [pred.requires_grad_()], y)


def same_in(dtype: str, got: tuple, expected: tuple) -> None:
    """In bfloat16 PyTorch rounds every step, which puts its Jensen-Shannon 15% off."""
    widened = ([tensor.float() for tensor in result] for result in (got, expected))
    assert_same(*widened, tolerance=1e-3 if dtype == "float32" else 0.2)


def case(group: str, name: str, data: Callable, call: Callable, peers: list, **more: Any) -> Case:
    contenders = {peer: partial(call, peer) for peer in peers}
    return Case(f"PyTorch, {group}", name, data, partial(call, "fastloss"), contenders, **more)


def alone(name: str, dtype: str, rows: int, columns: int) -> Case:
    large = rows * columns > 100_000
    title = f"distillation, {name}" if name in DIVERGENCES else name
    return case(
        "forward and backward" + ", small" * (not large),
        f"{title}, {dtype}, {rows:,} x {columns:,}",
        partial(outputs, name, rows, columns),
        partial(forward_and_backward, name, dtype),
        ["PyTorch", "torch.compile"] if large else ["PyTorch"],
        target=1 / 1.2 if not large else 10 if name == "js" else 2,
        quick=(name, dtype, rows) == ("cross_entropy", "float32", 2_000),
        check=partial(same_in, dtype),
    )


def last_layer(name: str, rows: int, columns: int, rng: np.random.Generator) -> tuple:
    hidden = rng.standard_normal((near(rng, rows), 64), "float32")
    weight = rng.standard_normal((64, columns), "float32") / 8
    return hidden @ weight, targets(name, len(hidden), columns, rng), hidden, weight


def predict(pred: Any, y: Any, hidden: Any, weight: Any) -> None:
    """As in a training step: the prediction is fresh, and PyTorch's threads are still spinning."""
    import torch

    torch.mm(torch.from_numpy(hidden), torch.from_numpy(weight), out=torch.from_numpy(pred))


def batch(name: str, rows: int, widths: tuple, rng: np.random.Generator) -> tuple:
    rows = near(rng, rows)
    return rng.standard_normal((rows, widths[0]), "float32"), targets(name, rows, widths[-1], rng)


def training_step(name: str, widths: tuple, contender: str, x: Any, y: Any) -> Call:
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(*widths[:2]), nn.ReLU(), nn.Linear(*widths[1:]))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    function, x, y = criterion(name, contender), torch.tensor(x), torch.tensor(y)

    def call() -> Any:
        optimizer.zero_grad()
        value = function(model(x), y)
        value.backward()
        optimizer.step()
        return value.detach()

    return call


def language_model(tokens: int, features: int, words: int, rng: np.random.Generator) -> tuple:
    hidden = rng.standard_normal((near(rng, tokens), features), "float32")
    weight = rng.standard_normal((words, features), "float32") / np.float32(features**0.5)
    target = rng.integers(words, size=len(hidden))
    target[::4] = -100
    return hidden, weight, target


def head(contender: str, *data: np.ndarray) -> Call:
    import torch

    hidden, weight, target = map(torch.from_numpy, data)
    function = criterion("linear_cross_entropy", contender)
    return stepping(function, [hidden.requires_grad_(), weight.requires_grad_()], target)


def extra_memory(*data: np.ndarray) -> str:
    """What PyTorch's allocator holds at its peak, beyond the inputs and their gradients."""
    from torch.profiler import ProfilerActivity, profile

    def megabytes(contender: str) -> float:
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            head(contender, *data)()
        events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        peak = np.cumsum([event.nbytes() for event in events]).max()
        return (peak - data[0].nbytes - data[1].nbytes) / 1e6

    return f"extra memory {megabytes('fastloss'):.0f} MB; PyTorch {megabytes('PyTorch'):.0f} MB"


def cases() -> Iterator[Case]:
    for name in *ELEMENTWISE, "cross_entropy", "forward":
        for rows in 25, 2_500:
            yield alone(name, "float32", rows, 10)
    for name in ELEMENTWISE:
        for rows, columns in (28_000, 10), (2_000, 1_000):
            yield alone(name, "float32", rows, columns)
    for name in "cross_entropy", *DIVERGENCES:
        for dtype in "float32", "bfloat16":
            for rows, columns in (12_000, 10), (120, 1_000), (2_000, 1_000), (256, 50_257):
                yield alone(name, dtype, rows, columns)
    for name in "binary_cross_entropy_with_logits", "cross_entropy":
        for rows, columns in (28_000, 10), (280, 1_000), (2_000, 1_000):
            yield case(
                "forward and backward inside a step",
                f"{name}, {rows:,} x {columns:,}",
                partial(last_layer, name, rows, columns),
                partial(forward_and_backward, name, "float32"),
                ["PyTorch"],
                before=predict,
            )
        for rows, widths in (64, (64, 64, 10)), (512, (64, 64, 1_000)), (256, (64, 64, 30_000)):
            yield case(
                "a whole training step",
                f"{name}, batch {rows}, layers {'-'.join(map(str, widths))}",
                partial(batch, name, rows, widths),
                partial(training_step, name, widths),
                ["PyTorch"],
                target=None,
            )
    for tokens, features, words in (2_048, 128, 8_000), (2_048, 256, 32_000), (1_024, 768, 50_257):
        yield case(
            "linear_cross_entropy with a quarter of the tokens ignored",
            f"{tokens:,} tokens x {features} x {words:,} words",
            partial(language_model, tokens, features, words),
            head,
            ["PyTorch", "torch.compile"],
            target=1.4,
            note=extra_memory,
        )


CASES = list(cases())
test_speed = speed_test(CASES)
