"""Inputs over a loss's whole range, and every route by which the kernels reach their results."""

import exact
import numpy as np
from draws import REACHES
from problems import Judge, each_isa

CHUNK = 4


def unreduced_results(problem):
    yield problem.run(reduction="none")
    yield [problem.call(reduction="none")]
    if problem.loss.name != "rmse":
        # One extreme sends its whole block down the slow path, so the fast one needs small pieces.
        starts = range(0, len(problem.pred), CHUNK)
        pieces = [problem.map(lambda array, i=i: array[i : i + CHUNK]) for i in starts]
        parts = zip(*(piece.run(reduction="none") for piece in pieces), strict=True)
        yield tuple(map(np.concatenate, parts))


def sweep(variant, dtype, n, seed=0):
    """Yield `(judge, result)` pairs, from about `n` numbers for each range and row length."""
    lengths = [k for k in (2, 3, 10, 150) if k <= n] if variant.loss.rows else [1]
    for reach in REACHES[dtype]:
        for classes in lengths:
            problem = variant.draw(n // classes, dtype, classes=classes, reach=reach, seed=seed)
            value, *grads = expected = exact.unreduced(problem)
            judge = Judge(problem, expected)
            for _ in each_isa():
                yield from ((judge, result) for result in unreduced_results(problem))

            # A weighted mean rounds a few more times. Its exact value needs every term in range.
            if value.ndim and all(np.isfinite(part).all() for part in expected):
                weights = np.random.default_rng(seed).uniform(0.1, 1, len(value)).astype(dtype)
                parts = problem.mean_weights(weights)
                mean = [np.sum(parts * value), *(problem.per_entry(parts) * g for g in grads)]
                judge = Judge(problem, mean, sample_weight=weights, reduction="mean")
                yield from ((judge, problem.run(sample_weight=weights)) for _ in each_isa())
