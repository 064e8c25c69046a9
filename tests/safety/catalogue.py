"""Every way into the kernels, as a function of arrays. The safety tests all run over this list."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from catalogue_coupled import coupled_calls
from catalogue_defined import defined_calls
from catalogue_families import ctc_calls, distance_calls
from catalogue_linear import dense_calls, fit_calls, sparse_calls
from catalogue_metrics import label_calls, regression_calls, score_calls
from problems import ALL_PLAIN, ALL_VARIANTS, PLAIN, has_hessian, is_separable

import fastloss
from fastloss import special


@dataclass(frozen=True)
class Family:
    """`calls(n, classes, dtype)` yields tuples of a function and the arrays to give it."""

    name: str
    calls: Callable
    has_classes: bool = True

    def __str__(self):
        return self.name


def weights(n, dtype):
    return (np.arange(1, n + 1) % 4 / 2).astype(dtype)


def loss_calls(variant, n, classes, dtype):
    problem = variant.draw(n, dtype, classes=classes)
    function = partial(getattr(fastloss, variant.loss.name), **problem.options)
    args, weight, count = problem.args, weights(n, dtype), len(problem.args)
    per_sample = problem.keywords(reduction=problem.reductions[-1])

    def weighted(*arrays):
        return function(*arrays[:-1], sample_weight=arrays[-1], return_grad=True, **per_sample)

    def into(*arrays):
        out = arrays[count:] if len(arrays) > count + 1 else arrays[count]
        return function(*arrays[:count], return_grad=True, out=out)

    yield function, *args
    yield weighted, *args, weight
    yield into, *args, *map(np.zeros_like, problem.predictions)
    if not has_hessian(variant.loss):
        return
    loss = problem.build()

    def product(*arrays):
        v = arrays[count:] if len(arrays) > count + 1 else arrays[count]
        return loss.hessp(*arrays[:count], v)

    yield lambda *arrays: loss.grad_and_hess(*arrays[:-1], sample_weight=arrays[-1]), *args, weight
    yield product, *args, *map(np.cos, problem.predictions)
    if len(problem.predictions) > 1:  # As the columns of one array.
        columns = np.stack(problem.predictions, axis=-1)
        yield loss.grad_and_hess, args[0], columns
        yield loss.hessp, args[0], columns, np.cos(columns)


def inseparable_calls(n, classes, dtype):
    for each in ALL_PLAIN:
        if not is_separable(each.loss):
            # Few pairs for InfoNCE: in a large product, OpenBLAS exits if an allocation fails.
            rows = min(n, 50) if each.loss.name == "info_nce" else n
            yield from loss_calls(each, rows, classes, dtype)


def quantile_calls(n, classes, dtype):
    table = np.random.default_rng(n).normal(size=(n, classes + 1)).astype(dtype)
    loss = fastloss.Pinball(quantile=np.linspace(0.1, 0.9, classes))
    yield from object_calls(loss, table[:, 0].copy(), table[:, 1:].copy())


def object_calls(loss, y, pred):
    weight = weights(len(y), pred.dtype)
    yield loss, y, pred
    yield lambda y, pred, out: loss.value_and_grad(y, pred, out=out), y, pred, np.zeros_like(pred)
    yield lambda y, pred, w: loss.grad_and_hess(y, pred, sample_weight=w), y, pred, weight
    yield loss.hessp, y, pred, np.cos(pred)


def constant_calls(n, classes, dtype):
    for each in PLAIN:
        problem = each.draw(n, dtype, classes=classes)
        if each.loss.has_truth and each.loss.name != "softmax_focal":  # Its search is slow.
            options = {"n_classes": problem.pred.shape[-1]} if each.loss.rows else {}
            function = partial(problem.build().best_constant, **options)
            yield partial(with_weight, function), problem.args[0], weights(n, dtype)


def with_weight(function, y, weight):
    return function(y, sample_weight=weight)


def special_calls(n, classes, dtype):
    x = np.random.default_rng(n).normal(size=(n, classes)).astype(dtype)
    for function in (special.expit, special.log_expit):
        yield function, x
        yield function, x, np.zeros_like(x)
    for axis in (None, 0, 1):
        for function in (special.softmax, special.log_softmax, special.logsumexp):
            yield partial(function, axis=axis), x
        yield lambda a, b, axis=axis: special.logsumexp(a, axis, b, return_sign=True), x, x * x


LOSSES = [
    Family(str(v), partial(loss_calls, v), v.loss.rows)
    for v in ALL_VARIANTS
    if is_separable(v.loss)
]
OTHERS = [
    Family("inseparable", inseparable_calls),
    Family("several quantiles", quantile_calls),
    Family("special", special_calls),
    Family("constants", constant_calls),
    Family("coupled", coupled_calls),
    Family("defined", defined_calls),
    Family("ctc", ctc_calls),
    Family("distances", distance_calls),
    Family("linear", dense_calls),
    Family("sparse", sparse_calls),
    Family("fits", fit_calls),
    Family("regression metrics", regression_calls),
    Family("label metrics", label_calls),
    Family("score metrics", score_calls),
]
FAMILIES = LOSSES + OTHERS


def numbers_in(result):
    """A result as a flat list of arrays, copied so that they outlive an `out=` buffer."""
    if isinstance(result, dict):
        result = tuple(result.values())
    if isinstance(result, tuple):
        return [array for part in result for array in numbers_in(part)]
    return [np.array(result)]


def assert_same(got, expected, tolerance):
    """Equal but for the order of a sum, which may follow the order of memory."""
    for a, b in zip(got, expected, strict=True):
        assert a.shape == b.shape
        if a.tobytes() != b.tobytes():
            scale = np.abs(b, where=np.isfinite(b), out=np.zeros(b.shape)).max(initial=1)
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)
