"""Linear models against scikit-learn, and vocabulary-sized cross-entropy against PyTorch."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, Form, any_thread_count, assert_same, near, speed_test

L2 = 1e-4


def labels(rng: np.random.Generator, X: Any, classes: int) -> tuple:
    """X, labels that depend on it, and a point; scikit-learn wants the labels in X's dtype."""
    outputs, features = classes if classes > 2 else 1, X.shape[1]
    spread = (X.shape[0] / X.size) ** 0.5
    scores = X @ rng.normal(0, spread, (features, classes)).astype(X.dtype)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(1).astype(X.dtype)
    return X, y, rng.normal(0, spread, (features + 1) * outputs), classes


def dense(rows: int, features: int, classes: int, dtype: str, order: str, rng: Any) -> tuple:
    shape = near(rng, rows), features
    X = rng.random(shape if order == "C" else shape[::-1], dtype)
    X -= 0.5
    return labels(rng, X if order == "C" else X.T, classes)


def csr(rows: int, features: int, per_row: int, classes: int, rng: Any) -> tuple:
    from scipy import sparse

    rows = near(rng, rows)
    pointers = np.r_[0, rng.poisson(per_row, rows).cumsum()].astype(np.int32)
    indices = rng.integers(0, features, pointers[-1], np.int32)
    X = sparse.csr_array((rng.standard_normal(len(indices)), indices, pointers), (rows, features))
    X.sum_duplicates()
    return labels(rng, X, classes)


def objective_of(X: Any, y: np.ndarray, classes: int) -> fastloss.LinearObjective:
    loss = fastloss.SoftmaxCrossEntropy() if classes > 2 else fastloss.SigmoidCrossEntropy()
    return fastloss.LinearObjective(loss, X, y, l2=L2)


def ours(X: Any, y: np.ndarray, w: np.ndarray, classes: int, dtype: str = "float64") -> Call:
    return partial(objective_of(X, y, classes), w.astype(dtype))


def scikit_learn(X: Any, y: np.ndarray, w: np.ndarray, classes: int) -> list[Call | Form]:
    from sklearn._loss import HalfBinomialLoss, HalfMultinomialLoss
    from sklearn.linear_model._linear_loss import LinearModelLoss

    loss = HalfMultinomialLoss(n_classes=classes) if classes > 2 else HalfBinomialLoss()
    call = partial(LinearModelLoss(loss, True).loss_gradient, w.astype(X.dtype), X, y, None, L2)
    threaded = any_thread_count(partial(call, fastloss.get_num_threads()))
    return [*threaded, partial(call, 1)]


def one_product(X: Any, y: np.ndarray, w: np.ndarray, classes: int) -> Call:
    return partial(X.__matmul__, w[: X.shape[1]].astype(X.dtype))


def short(count: int) -> str:
    return (
        f"{count // 10**6}M"
        if count >= 10**6
        else f"{count // 1000}k"
        if count > 999
        else f"{count}"
    )


def dense_case(
    group: str, rows: int, features: int, classes: int, form: str, target: float | None
) -> Case:
    """`form` is the dtype of X, then "Fortran" or the dtype of w if that is another."""
    dtype = form[:7]
    return Case(
        group,
        f"{short(rows)} x {short(features)}{f', {classes} classes' * (classes > 2)}, {form}",
        partial(dense, rows, features, classes, dtype, "F" if "Fortran" in form else "C"),
        partial(ours, dtype="float64" if "float64" in form else "float32"),
        {"scikit-learn": scikit_learn},
        {"X @ w": one_product} if rows * features > 2e7 and classes == 2 else {},
        target=target,
        quick=(rows, features) == (10_000, 100) and form == "float64",
        variants=(rows, features) == (10_000, 100),
    )


def objective_cases() -> Iterator[Case]:
    for rows, features, form in [
        (150, 4, "float64"),
        (1000, 20, "float64"),
        (10_000, 100, "float64"),
        (1_000_000, 10, "float64"),
        (1_000_000, 64, "float64"),
        (1_000_000, 64, "float32"),
        (1_000_000, 64, "float32 with float64 w"),
        (1_000_000, 64, "float64 Fortran"),
        (1000, 1000, "float64"),
        (50_000, 1000, "float64"),
        (50_000, 1000, "float64 Fortran"),
        (2000, 20_000, "float64"),
    ]:
        yield dense_case(
            "linear, one output", rows, features, 2, form, 3 if features <= 100 else 1.7
        )
    for rows, features, classes, form in [
        (150, 4, 3, "float64"),
        (10_000, 100, 10, "float64"),
        (500_000, 20, 3, "float64"),
        (200_000, 64, 10, "float64"),
        (200_000, 64, 10, "float64 Fortran"),
        (30_000, 784, 10, "float64"),
        (30_000, 784, 10, "float64 Fortran"),
        (30_000, 784, 10, "float32"),
        (30_000, 784, 10, "float32 with float64 w"),
        (20_000, 128, 30, "float64"),
        (20_000, 128, 200, "float64"),
    ]:
        yield dense_case(
            "linear, classes", rows, features, classes, form, 2 if classes <= 10 else None
        )
    for rows, features, per_row, classes in [
        (2000, 1000, 20, 2),
        (500_000, 1000, 8, 2),
        (100_000, 50_000, 75, 2),
        (200_000, 1_000_000, 40, 2),
        (100_000, 10_000, 30, 3),
        (20_000, 100_000, 150, 10),
    ]:
        yield Case(
            "linear, CSR",
            f"{short(rows)} x {short(features)}, {per_row} a row, {classes} classes",
            partial(csr, rows, features, per_row, classes),
            ours,
            {"scikit-learn": scikit_learn},
            quick=rows == 2000,
        )


def correlated(rng: np.random.Generator) -> tuple:
    """Independent features would let L-BFGS finish in a handful of steps."""
    X = rng.standard_normal((near(rng, 1_000_000), 64))
    X[:, 1:] += 0.8 * X[:, :-1]
    return labels(rng, X, 2)[:2]


def our_fit(X: np.ndarray, y: np.ndarray) -> Call:
    from scipy.optimize import minimize

    def fit() -> np.ndarray:
        objective = objective_of(X, y, 2)
        options = {"gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}  # LogisticRegression's
        return minimize(objective, objective.x0, jac=True, method="L-BFGS-B", options=options).x

    return partial(judged, fit, objective_of(X, y, 2))


def judged(fit: Call, objective: fastloss.LinearObjective) -> Call:
    """Fits, and leaves the objective's value to be computed outside the timing."""
    return partial(objective.value, fit())


def scikit_learn_fit(X: np.ndarray, y: np.ndarray) -> list[Call | Form]:
    from sklearn.linear_model import LogisticRegression

    def fit() -> np.ndarray:
        model = LogisticRegression(C=1 / (L2 * len(X))).fit(X, y)
        return np.append(model.coef_, model.intercept_)

    return any_thread_count(partial(judged, fit, objective_of(X, y, 2)))


def language_model(tokens: int, features: int, words: int, rng: np.random.Generator) -> tuple:
    hidden, weight = (rng.standard_normal((n, features), np.float32) for n in (tokens, words))
    weight /= np.float32(features**0.5)
    return rng.integers(0, words, tokens), hidden, weight, rng.standard_normal(words, np.float32)


def our_head(*data: np.ndarray) -> Call:
    return partial(fastloss.linear_softmax_cross_entropy, *data, return_grad=True)


def torch_head(*data: np.ndarray) -> Call:
    import torch
    from torch.nn.functional import cross_entropy, linear

    y, *layer = map(torch.from_numpy, data)
    layer = [tensor.requires_grad_() for tensor in layer]

    def call() -> tuple:
        value = cross_entropy(linear(*layer), y)
        return value.item(), [grad.numpy() for grad in torch.autograd.grad(value, layer)]

    return call


def peak_memory(*data: np.ndarray) -> str:
    """What each library's allocator holds at its peak, beyond the inputs."""
    from torch.profiler import ProfilerActivity, profile

    tracemalloc.start()
    our_head(*data)()
    our_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        torch_head(*data)()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    peak = np.cumsum([event.nbytes() for event in events]).max()
    return f"peak memory {our_peak / 1e6:.0f} MB; PyTorch {peak / 1e6:.0f} MB"


WHOLE = "linear, whole tasks"
CASES = [
    *objective_cases(),
    Case(
        WHOLE,
        "L-BFGS logistic fit, 1M x 64",
        correlated,
        our_fit,
        {"scikit-learn": scikit_learn_fit},
        check=lambda theirs, own: assert_same(theirs(), own(), 1e-7),
    ),
    Case(
        WHOLE,
        "linear_softmax_cross_entropy, 8,192 tokens x 256 x 50,000 words",
        partial(language_model, 8192, 256, 50_000),
        our_head,
        {"PyTorch": torch_head},
        target=1,
        note=peak_memory,
    ),
]

test_speed = speed_test(CASES)
