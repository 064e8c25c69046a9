"""CTC, the ensemble CRPS, the multiclass hinge and the losses of embeddings against their peers."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, any_thread_count, assert_same, direct, near, speed_test
from benchmarks.losses.case import shape_name

Rng = np.random.Generator


def in_torch(formula: Callable, constants: int, compiled: bool, *data: np.ndarray) -> Call:
    """The value, and the gradients of all but the first `constants` arrays."""
    import torch

    tensors = [torch.from_numpy(x).requires_grad_(i >= constants) for i, x in enumerate(data)]
    function = partial(formula, torch)
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)

    def call() -> tuple:
        value = function(*tensors)
        grads = torch.autograd.grad(value, tensors[constants:])
        return value.detach(), grads if len(grads) > 1 else grads[0]

    return call


def in_jax(formula: Callable, constants: int, *data: np.ndarray) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    varied = tuple(range(constants, len(data)))
    function = partial(formula, jax, import_module("optax"))
    jitted = jax.jit(jax.value_and_grad(function, varied if len(varied) > 1 else varied[0]))
    arrays = [jax.numpy.asarray(x) for x in data]
    return lambda: jax.block_until_ready(jitted(*arrays))


def autograds(torch_formula: Callable, jax_formula: Callable, constants: int) -> dict[str, Any]:
    return {
        "PyTorch": partial(in_torch, torch_formula, constants, False),
        "torch.compile": partial(in_torch, torch_formula, constants, True),
        "JAX": partial(in_jax, jax_formula, constants),
    }


def transcripts(shape: tuple[int, ...], labels: int, rng: Rng) -> tuple:
    batch, frames, classes = shape[0], near(rng, shape[1]), near(rng, shape[2])
    y = rng.integers(1, classes, (batch, near(rng, labels)))
    return y, rng.standard_normal((batch, frames, classes), "float32")


def torch_ctc(torch: Any, y: Any, z: Any) -> Any:
    lengths = [[length] * len(y) for length in (z.shape[1], y.shape[1])]
    log_p = z.log_softmax(2).transpose(0, 1)
    return torch.nn.functional.ctc_loss(log_p, y, *lengths, reduction="sum") / len(y)


def jax_ctc(jax: Any, optax: Any, y: Any, z: Any) -> Any:
    no_padding = jax.numpy.zeros(z.shape[:2], z.dtype), jax.numpy.zeros(y.shape, z.dtype)
    return optax.ctc_loss(z, no_padding[0], y, no_padding[1]).mean()


def ctc_loss_of(module: str, y: np.ndarray, z: np.ndarray) -> Call:
    """The operation alone, on log-probabilities with the time first."""
    lengths = [[length] * len(y) for length in (z.shape[1], y.shape[1])]
    log_p = fastloss.special.log_softmax(z, axis=2).swapaxes(0, 1).copy()
    ctc_loss = import_module(module).ctc_loss
    return in_torch(lambda _, y, log_p: ctc_loss(log_p, y, *lengths), 1, False, y, log_p)


def ctc_cases() -> Iterator[Case]:
    peers = autograds(torch_ctc, jax_ctc, 1)
    del peers["torch.compile"]  # It calls the same kernel.
    for shape, labels in [
        ((4, 30, 28), 6),
        ((64, 40, 96), 10),
        ((16, 500, 32), 100),
        ((8, 300, 5000), 40),
        ((4, 2000, 30), 300),
    ]:
        # The peers add logarithms in float32, so their error grows with the frames.
        check = partial(assert_same, tolerance=2e-5 * shape[1])
        yield Case(
            "CTC",
            f"{shape_name(shape, 'float32')}, {labels} labels",
            partial(transcripts, shape, labels),
            direct(fastloss.ctc, return_grad=True),
            peers,
            target=10,
            quick=labels == 100,
            check=check,
        )
        if labels in (10, 100):
            yield Case(
                "CTC",
                f"ctc_loss {shape_name(shape, 'float32')}, {labels} labels",
                partial(transcripts, shape, labels),
                partial(ctc_loss_of, "fastloss.torch.functional"),
                {"PyTorch": partial(ctc_loss_of, "torch.nn.functional")},
                target=10,
                check=check,
            )


def ensembles(shape: tuple[int, int], dtype: str, rng: Rng) -> tuple:
    x = rng.standard_normal([near(rng, length) for length in shape], dtype)
    return rng.standard_normal(len(x), dtype), x


def properscoring(y: np.ndarray, x: np.ndarray) -> Call:
    import_module("numba")  # Without it, properscoring takes all pairs.
    return partial(import_module("properscoring").crps_ensemble, y, x)


def crps_cases() -> Iterator[Case]:
    shapes = [(100, 20), (500_000, 10), (200_000, 50), (5_000, 1_000), (100, 20_000)]
    for shape, dtype in [*((shape, "float64") for shape in shapes), ((200_000, 50), "float32")]:
        yield Case(
            "ensemble CRPS",
            shape_name(shape, dtype),
            partial(ensembles, shape, dtype),
            direct(fastloss.ensemble_crps, reduction="none"),
            {"properscoring": properscoring},
            target=3,
            quick=dtype == "float32",
        )


def tables(count: int, shape: tuple[int, int], rng: Rng) -> tuple:
    return tuple(rng.standard_normal((count, *(near(rng, n) for n in shape)), "float32"))


def labelled(shape: tuple[int, int], rng: Rng) -> tuple:
    (z,) = tables(1, shape, rng)
    return rng.integers(z.shape[1], size=len(z)), z


def numpy_hinge(y: np.ndarray, z: np.ndarray) -> tuple:
    rows, others, grad = np.arange(len(y)), z.copy(), np.zeros_like(z)
    others[rows, y] = -np.inf
    best = others.argmax(1)
    values = np.maximum(1 + z[rows, best] - z[rows, y], 0)
    grad[rows, best] = slopes = (values > 0) / len(y)
    grad[rows, y] = -slopes
    return values.mean(), grad


def torch_hinge(torch: Any, y: Any, z: Any) -> Any:
    best = z.scatter(1, y[:, None], -torch.inf).max(1).values
    return (1 + best - z.gather(1, y[:, None])[:, 0]).relu().mean()


def jax_hinge(jax: Any, optax: Any, y: Any, z: Any) -> Any:
    own = jax.numpy.arange(z.shape[1]) == y[:, None]
    best = jax.numpy.where(own, -np.inf, z).max(1)
    return jax.nn.relu(1 + best - (z * own).sum(1)).mean()


def numpy_cosine(y: np.ndarray, p: np.ndarray) -> tuple:
    squares = np.vecdot(p, p)
    scales = 1 / np.sqrt(squares * np.vecdot(y, y))
    cosines = np.vecdot(y, p) * scales
    grad = p * (cosines / squares / len(y))[:, None]
    grad -= y * (scales / len(y))[:, None]
    return 1 - cosines.mean(), grad


def torch_cosine(torch: Any, y: Any, p: Any) -> Any:
    return 1 - ((y * p).sum(1) * ((y * y).sum(1) * (p * p).sum(1)).rsqrt()).mean()


def jax_cosine(jax: Any, optax: Any, y: Any, p: Any) -> Any:
    return optax.cosine_distance(p, y).mean()


def numpy_triplet(a: np.ndarray, p: np.ndarray, n: np.ndarray) -> tuple:
    pull, push = p - a, a - n
    to_positive, to_negative = np.sqrt(np.vecdot(pull, pull)), np.sqrt(np.vecdot(push, push))
    values = np.maximum(to_positive - to_negative + 1, 0)
    shares = (values > 0) / np.float32(len(a))
    pull *= (shares / to_positive)[:, None]
    push *= (shares / to_negative)[:, None]
    return values.mean(), (-pull - push, pull, push)


def torch_triplet(torch: Any, a: Any, p: Any, n: Any) -> Any:
    return torch.nn.functional.triplet_margin_loss(a, p, n, eps=0)


def jax_triplet(jax: Any, optax: Any, a: Any, p: Any, n: Any) -> Any:
    return optax.losses.triplet_margin_loss(a, p, n, eps=0).mean()


def numpy_info_nce(symmetric: bool, *vectors: np.ndarray) -> tuple:
    lengths = [np.sqrt(np.vecdot(x, x))[:, None] for x in vectors]
    q, k = (x / length for x, length in zip(vectors, lengths, strict=True))
    logits, axes = q / np.float32(0.07) @ k.T, (1, 0) if symmetric else (1,)
    powers = np.exp(logits)  # They are bounded, so no maximum is needed.
    sums = [powers.sum(axis, keepdims=True) for axis in axes]
    powers *= sum(1 / total for total in sums)
    powers.flat[:: len(q) + 1] -= len(axes)
    scale = np.float32(1 / 0.07 / len(q) / len(axes))
    slopes = zip((powers @ k, powers.T @ q), (q, k), lengths, strict=True)
    grads = tuple((g - u * np.vecdot(g, u)[:, None]) * (scale / n) for g, u, n in slopes)
    return np.mean([np.log(total).mean() for total in sums]) - logits.diagonal().mean(), grads


def torch_info_nce(symmetric: bool, torch: Any, q: Any, k: Any) -> Any:
    functional = torch.nn.functional
    logits, y = functional.normalize(q) / 0.07 @ functional.normalize(k).T, torch.arange(len(q))
    value = functional.cross_entropy(logits, y)
    return (value + functional.cross_entropy(logits.T, y)) / 2 if symmetric else value


def jax_info_nce(symmetric: bool, jax: Any, optax: Any, *vectors: Any) -> Any:
    q, k = (x / jax.numpy.linalg.norm(x, axis=1, keepdims=True) for x in vectors)
    logits, axes = q / 0.07 @ k.T, (1, 0) if symmetric else (1,)
    means = [jax.nn.logsumexp(logits, axis).mean() for axis in axes]
    return sum(means) / len(axes) - (q * k).sum(1).mean() / 0.07


def stream(constants: int, *arrays: np.ndarray) -> list[Call]:
    """Read every array, and write each gradient."""
    passes = [arrays] if constants else [[array] for array in arrays]
    forms = zip(
        *(import_module("benchmarks.limits").stream(reads, 1) for reads in passes), strict=True
    )
    return [lambda calls=calls: [call() for call in calls] for calls in forms]


def row_cases() -> Iterator[Case]:
    classes, vectors = [(30, 10), (100_000, 10), (2_000, 1_000)], [(32, 64), (8_000, 384)]
    for name, data, constants, formulas, shapes in [
        ("multiclass_hinge", labelled, 1, (numpy_hinge, torch_hinge, jax_hinge), classes),
        (
            "cosine_distance",
            partial(tables, 2),
            1,
            (numpy_cosine, torch_cosine, jax_cosine),
            vectors,
        ),
        ("triplet", partial(tables, 3), 0, (numpy_triplet, torch_triplet, jax_triplet), vectors),
    ]:
        for shape in shapes:
            yield Case(
                "margins and embeddings",
                f"{name} {shape_name(shape, 'float32')}",
                partial(data, shape),
                direct(getattr(fastloss, name), return_grad=True),
                {"NumPy": direct(formulas[0]), **autograds(*formulas[1:], constants)},
                limits={"memory": partial(stream, constants)} if shape == vectors[-1] else {},
                quick=shape == shapes[-1],
            )


def three_products(q: np.ndarray, k: np.ndarray) -> Call:
    """Those of the logits and the two gradients, into memory that is there already."""
    logits, grads = np.empty((len(q), len(k)), q.dtype), np.empty((2, *q.shape), q.dtype)

    def call() -> None:
        np.matmul(q, k.T, out=logits)
        np.matmul(logits, k, out=grads[0])
        np.matmul(logits.T, q, out=grads[1])

    return call


def info_nce_cases() -> Iterator[Case]:
    for shape, symmetric in [((256, 128), True), ((4_000, 128), False), ((4_000, 128), True)]:
        formulas = [partial(f, symmetric) for f in (numpy_info_nce, torch_info_nce, jax_info_nce)]
        yield Case(
            "margins and embeddings",
            f"info_nce{' symmetric' * symmetric} {shape_name(shape, 'float32')}",
            partial(tables, 2, shape),
            direct(fastloss.info_nce, symmetric=symmetric, return_grad=True),
            {
                "NumPy": lambda *data, f=formulas[0]: any_thread_count(partial(f, *data)),
                **autograds(*formulas[1:], 0),
            },
            limits={"three products": three_products},
        )


test_speed = speed_test([*ctc_cases(), *crps_cases(), *row_cases(), *info_nce_cases()])
