"""Cox's, the ranking and the Dice losses with their gradients.

Whoever can prepare the truth does so outside the timing. For groups of uneven size, the peers get
the better of a matrix that is padded beforehand and, for lists, sums over segments.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, as_written, assert_same, near, speed_test


def survival(rows: int, times: int, strata: int, late: bool, rng: np.random.Generator) -> tuple:
    rows = near(rng, rows)
    stop = rng.integers(1, times + 1, rows).astype(float)
    start = [np.floor(stop * rng.random(rows))] if late else []
    y = np.column_stack([*start, stop, rng.random(rows) < 0.6])
    return y, rng.standard_normal(rows), rng.integers(0, strata, rows) if strata else None


def our_cox(y: np.ndarray, z: np.ndarray, strata: Any) -> Call:
    return as_written(fastloss.CoxNLL().bind(y, groups=strata).grad_and_hess, z, reduction="sum")


def coxdev(y: np.ndarray, z: np.ndarray, strata: Any) -> Call:
    """It always computes the Hessian's diagonal too, and remembers its last argument."""
    from coxdev import CoxDeviance

    start = y[:, 0] if y.shape[1] == 3 else None
    deviance, scores = CoxDeviance(y[:, -2], y[:, -1].astype(int), strata, start), [z, z + 1e-9]

    def call() -> tuple:
        scores.reverse()
        result = deviance(scores[0])
        return result.gradient, result.diag_hessian

    return call


def same_but_doubled(theirs: tuple, ours: tuple) -> None:
    assert_same(theirs, [2 * part for part in ours])


def queries(count: int, size: int, even: bool, rng: np.random.Generator) -> tuple:
    count, size = near(rng, count), near(rng, size)
    sizes = np.full(count, size) if even else rng.integers(1, 2 * size, count)
    labels = rng.choice(5, sizes.sum(), p=[0.5, 0.3, 0.13, 0.05, 0.02]).astype(np.float32)
    return labels, rng.standard_normal(sizes.sum(), np.float32), sizes


def our_ranking(loss: Any, y: np.ndarray, z: np.ndarray, sizes: np.ndarray) -> Call:
    return partial(loss.bind(y, groups=np.arange(len(sizes)).repeat(sizes)).value_and_grad, z)


def _jitted(function: Callable, *arrays: Any) -> Call:
    import jax

    compiled, arrays = jax.jit(jax.value_and_grad(function)), jax.device_put(arrays)
    return lambda: jax.block_until_ready(compiled(*arrays))


def optax_ranking(loss: Any, y: np.ndarray, z: np.ndarray, sizes: np.ndarray) -> list[Call]:
    import jax
    import jax.numpy as jnp
    import optax

    def lists(z: Any, y: Any, kept: Any) -> Any:
        return optax.losses.ranking_softmax_loss(z, y, where=kept, reduce_fn=jnp.sum) / len(z)

    def segments(z: Any, y: Any, codes: Any) -> Any:
        options = {"num_segments": len(sizes), "indices_are_sorted": True}
        z -= jax.lax.stop_gradient(jax.ops.segment_max(z, codes, **options))[codes]
        logs = jnp.log(jax.ops.segment_sum(jnp.exp(z), codes, **options))
        return jnp.sum(y * (logs[codes] - z)) / len(sizes)

    def pairs(z: Any, y: Any, kept: Any) -> Any:
        kept = jnp.ones(z.shape, bool) if kept is None else kept
        weights = (y[:, :, None] > y[:, None]) & kept[:, :, None] & kept[:, None]
        if loss.ndcg:
            ranks = jnp.where(kept, -z, jnp.inf).argsort().argsort()
            by_rank = 1 / jnp.log2(jnp.arange(z.shape[1], dtype=z.dtype) + 2)
            gains, discounts = 2**y - 1, by_rank[ranks]
            gains /= jnp.maximum(jnp.sort(gains, descending=True) @ by_rank, 1e-9)[:, None]
            changes = (gains[:, :, None] - gains[:, None]) * (
                discounts[:, :, None] - discounts[:, None]
            )
            weights *= abs(changes)
        return jnp.sum(weights * jax.nn.softplus(z[:, None] - z[:, :, None])) / len(z)

    kept = np.arange(sizes.max()) < sizes[:, None]
    padded = np.zeros((2, *kept.shape), np.float32)
    padded[:, kept] = z, y
    listwise = isinstance(loss, fastloss.ListwiseSoftmax)
    forms = [_jitted(lists if listwise else pairs, *padded, None if kept.all() else kept)]
    if listwise and not kept.all():
        forms.append(_jitted(segments, z, y, np.arange(len(sizes), dtype=np.int32).repeat(sizes)))
    return forms


def same_but_padded(theirs: tuple, ours: tuple) -> None:
    slopes = [np.asarray(grad)[abs(np.asarray(grad)) > 0] for grad in (theirs[1], ours[1])]
    assert_same([theirs[0], np.sum(slopes[0] ** 2)], [ours[0], np.sum(slopes[1] ** 2)])


def images(shape: tuple[int, ...], softmax: bool, rng: np.random.Generator) -> tuple:
    shape = (shape[0], shape[1], *(near(rng, n) for n in shape[2:]))
    z = rng.standard_normal(shape, np.float32)
    if softmax:
        return rng.integers(0, shape[1], shape[:1] + shape[2:]), z
    return (rng.random(shape) < 0.2).astype(np.float32), z


def our_dice(softmax: bool, y: np.ndarray, z: np.ndarray) -> Call:
    loss = (fastloss.SoftmaxDice if softmax else fastloss.SigmoidDice)(axis=1)
    return partial(loss.bind(y).value_and_grad, z)


def _dice(p: Any, y: Any) -> Any:
    axes = (0, *range(2, p.ndim))
    return 1 - (2 * (p * y).sum(axes) / (p.sum(axes) + y.sum(axes))).mean()


def torch_dice(softmax: bool, y: np.ndarray, z: np.ndarray) -> Call:
    import torch

    def loss(z: Any, y: Any) -> Any:
        if not softmax:
            return _dice(z.sigmoid(), y)
        classes = torch.arange(z.shape[1]).reshape(-1, *[1] * (z.ndim - 2))
        return _dice(z.softmax(1), (y[:, None] == classes).float())

    compiled = torch.compile(torch.func.grad_and_value(loss), dynamic=False)
    tensors = torch.from_numpy(z), torch.from_numpy(y)
    return lambda: compiled(*tensors)[::-1]


def jax_dice(softmax: bool, y: np.ndarray, z: np.ndarray) -> Call:
    import jax

    def loss(z: Any, y: Any) -> Any:
        if not softmax:
            return _dice(jax.nn.sigmoid(z), y)
        return _dice(jax.nn.softmax(z, 1), jax.nn.one_hot(y, z.shape[1], axis=1, dtype=z.dtype))

    return _jitted(loss, z, y)


def cases() -> Iterator[Case]:
    for name, options in {
        "300 rows": (300, 1000, 0, False),
        "20,000 rows, daily ties": (20_000, 3000, 0, False),
        "500,000 rows, daily ties": (500_000, 3000, 0, False),
        "500,000 rows, no ties": (500_000, 10**12, 0, False),
        "200,000 rows, delayed entry": (200_000, 3000, 0, True),
        "200,000 rows in 10 strata": (200_000, 3000, 10, False),
        "200,000 rows in 40,000 strata": (200_000, 3000, 40_000, False),
    }.items():
        data, peers = partial(survival, *options), {"coxdev": coxdev}
        yield Case("coupled", f"Cox {name}", data, our_cox, peers, target=8, check=same_but_doubled)

    for name, options in {
        "300 rows": (300, 1000, 0, False),
        "200,000 rows, delayed entry": (200_000, 3000, 0, True),
    }.items():
        yield Case(
            "coupled",
            f"Cox {name}, not bound",
            partial(survival, *options),
            lambda y, z, _: as_written(fastloss.CoxNLL().grad_and_hess, y, z, reduction="sum"),
            {"coxdev": lambda *data: lambda: coxdev(*data)()},
            check=same_but_doubled,
        )

    losses = {
        "listwise": fastloss.ListwiseSoftmax(),
        "pairwise": fastloss.PairwiseLogistic(),
        "pairwise ndcg": fastloss.PairwiseLogistic(ndcg=True),
    }
    for name, loss in losses.items():
        for count, size, even in (
            (16, 20, True),
            (40_000, 5, True),
            (200, 1000, True),
            (3000, 40, False),
        ):
            if name != "listwise" and size == 1000:
                count = 10
            yield Case(
                "coupled",
                f"{name} {count} groups of {'' if even else 'about '}{size}",
                partial(queries, count, size, even),
                partial(our_ranking, loss),
                {"JAX": partial(optax_ranking, loss)},
                check=same_but_padded,
                quick=not even,
            )

    for softmax, shape in [
        (True, (2, 4, 16, 16)),
        (True, (4, 21, 256, 256)),
        (True, (200_000, 10)),
        (False, (2, 1, 32, 32)),
        (False, (8, 3, 384, 384)),
    ]:
        yield Case(
            "coupled",
            f"{'softmax' if softmax else 'sigmoid'} Dice {' x '.join(map(str, shape))}",
            partial(images, shape, softmax),
            partial(our_dice, softmax),
            {"torch.compile": partial(torch_dice, softmax), "JAX": partial(jax_dice, softmax)},
            limits={"memory": lambda y, z: import_module("benchmarks.limits").stream([z, y], 1)},
        )


test_speed = speed_test(list(cases()))
