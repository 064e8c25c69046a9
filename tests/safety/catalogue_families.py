"""The calls of CTC, and of the losses of margins, ensembles and embeddings."""

from functools import partial

import numpy as np

import fastloss


def ctc_calls(n, classes, dtype):
    rng, classes = np.random.default_rng(n), max(classes, 2)
    z = rng.normal(size=(2, n, classes)).astype(dtype)
    y, lengths = rng.integers(1, classes, (2, min(n // 2, 40))), np.array([n, n // 2])

    def with_lengths(y, z, frames, labels, out):
        options = {"input_lengths": frames, "target_lengths": labels, "reduction": "none"}
        return fastloss.ctc(y, z, return_grad=True, out=out, **options)

    yield fastloss.ctc, y, z
    yield with_lengths, y, z, lengths, np.minimum(lengths // 3, 40), np.zeros_like(z)


def distance_calls(n, classes, dtype):
    rng, classes = np.random.default_rng(n), max(classes, 2)
    a, b, c = rng.normal(size=(3, n, classes)).astype(dtype)
    weight = (np.arange(1, n + 1) % 4 / 2).astype(dtype)

    def weighted(function, *arrays):
        return function(*arrays[:-1], sample_weight=arrays[-1], reduction="none", return_grad=True)

    for function, *arrays in (
        (fastloss.multiclass_hinge, rng.integers(classes, size=n), a),
        (fastloss.ensemble_crps, b[:, 0].copy(), a),
        (fastloss.cosine_distance, b, a),
        (fastloss.triplet, a, b, c),
        (partial(fastloss.info_nce, temperature=1.0, symmetric=True), a[:50], b[:60]),
    ):
        yield function, *arrays
        yield partial(weighted, function), *arrays, weight[: len(arrays[0])]
    yield fastloss.CosineDistance().hessp, b, a, c
    yield (lambda y, x: fastloss.ensemble_crps(y, np.ma.masked_greater(x, 1))), b[:, 0].copy(), a
