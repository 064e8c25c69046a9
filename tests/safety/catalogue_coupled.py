"""Calls of the losses that couple rows, for the catalogue."""

from functools import partial

import numpy as np

import fastloss


def _calls(loss, y, z, weight, **groups):
    def weighted(y, z, weight):
        return loss.value_and_grad(y, z, sample_weight=weight, **groups)

    def into(y, z, grad, hess):
        return loss.grad_and_hess(y, z, out=(grad, hess), **groups)

    yield weighted, y, z, weight
    yield into, y, z, np.zeros_like(z), np.zeros_like(z)
    yield partial(loss.hessp, **groups), y, z, np.cos(z)


def coupled_calls(n, classes, dtype):
    rng = np.random.default_rng(n)
    groups, z = rng.integers(0, classes, n), rng.normal(size=n).astype(dtype)
    weight = ((groups + 1) % 4 / 2).astype(dtype)
    stop = rng.integers(1, n + 1, n)
    times = np.column_stack([stop // 2, stop, rng.random(n) < 0.7]).astype(dtype)
    yield from _calls(fastloss.CoxNLL(), times[:, 1:].copy(), z, weight, groups=groups)
    yield from _calls(fastloss.CoxNLL(), times, 500 * z, weight)

    labels = rng.integers(0, classes, n).astype(dtype)
    for loss in fastloss.ListwiseSoftmax(), fastloss.PairwiseLogistic(ndcg=True):
        yield from _calls(loss, labels, z, weight, groups=groups)

    logits = rng.normal(size=(n, classes)).astype(dtype)
    yield from _calls(fastloss.SoftmaxDice(), labels, logits, weight)
    yield from _calls(fastloss.SigmoidDice(axis=0), (logits.T > 1).astype(dtype), logits.T, weight)
