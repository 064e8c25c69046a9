"""The catalogue's entries for `LinearObjective` and `linear_softmax_cross_entropy`."""

from functools import partial

import numpy as np
from scipy import sparse

import fastloss


def evaluate(loss, options, X, y, weight, w, rows):
    objective = fastloss.LinearObjective(loss, X, y, sample_weight=weight, l2=0.1, **options)
    whole = objective(w), objective.value(w), objective.hessp(w, w), objective.predict(w, X)
    return *whole, objective(w, rows=rows), objective.hessian(w) if len(w) < 300 else 0.0


def evaluate_sparse(loss, options, like, data, indices, indptr, *rest):
    X = like.copy()
    X.data, X.indices, X.indptr = data, indices, indptr  # Past SciPy's own checks and copies.
    return evaluate(loss, options, X, *rest)


def problems(n, classes, dtype):
    rng = np.random.default_rng(n)
    features = (1, 3, 7, 17, 33, 70)[(n + classes) % 6]
    X = (rng.normal(size=(n, features)) * (rng.random((n, features)) < 0.7)).astype(dtype)
    weight, rows = np.arange(1, n + 1) % 4 / 2, np.arange(n)[::-2].copy()
    for loss, options, y, outputs in (
        (fastloss.SigmoidCrossEntropy(), {}, rng.integers(0, 2, n), 1),
        (fastloss.LogCosh(), {}, rng.normal(size=(n, classes)).astype(dtype), classes),
        (fastloss.SoftmaxCrossEntropy(), {"n_classes": classes}, np.arange(n) % classes, classes),
    ):
        yield loss, options, X, y, weight, rng.normal(0, 0.3, (features + 1) * outputs), rows


def dense_calls(n, classes, dtype):
    for loss, options, *arrays in problems(n, classes, dtype):
        yield partial(evaluate, loss, options), *arrays
    X = arrays[0]
    weight = np.cos(np.arange(classes * X.shape[1])).reshape(classes, -1).astype(dtype)
    fused = partial(fastloss.linear_softmax_cross_entropy, return_grad=True)
    yield fused, arrays[1], X, weight, weight[:, 0].copy()


def sparse_calls(n, classes, dtype):
    for loss, options, dense, *rest in problems(n, classes, dtype):
        for form, index in (
            (sparse.csr_array, "i4"),
            (sparse.csr_array, "i8"),
            (sparse.csc_array, "i4"),
        ):
            X = form(dense)
            parts = X.data, X.indices.astype(index), X.indptr.astype(index)
            yield partial(evaluate_sparse, loss, options, X), *parts, *rest


def fit(loss, form, l1, X, y, weight):
    """The least value is unique, and so does not depend on the order of a sum."""
    objective = fastloss.LinearObjective(loss, form(X), y, sample_weight=weight, l2=1.0)
    return objective.solve(l1=l1, max_iter=50).value


def fit_calls(n, classes, dtype):
    """A lasso, smoothing, several outputs and coupled rows. With few rows, X is wide."""
    rng, n = np.random.default_rng(n), min(n, 600)
    X = (rng.normal(size=(n, classes)) * (rng.random((n, classes)) < 0.7)).astype(dtype)
    y, weight = rng.normal(size=n).astype(dtype), np.arange(1, n + 1) % 4 / 2
    times = np.column_stack([np.arange(n) // 2, np.arange(n) % 3 < 2]).astype(dtype)
    for loss, form, l1, truth in (
        (fastloss.MSE(), np.asarray, 0.1, y),
        (fastloss.Pinball(quantile=0.3), lambda X: sparse.csr_array(X.astype(float)), 0.0, y),
        (fastloss.SoftmaxCrossEntropy(), np.asarray, 0.0, np.full((n, 3), 1 / 3, dtype)),
        (fastloss.CoxNLL(), np.asarray, 0.0, times),
    ):
        yield partial(fit, loss, form, l1), X, truth, weight
