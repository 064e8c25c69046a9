"""The boosters' callbacks against NumPy's, and whole runs against the built-in objectives."""

import importlib
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import fastloss
from benchmarks.harness import Call, Case, assert_same, near, speed_test

SIGMOID, SOFTMAX = fastloss.SigmoidCrossEntropy(), fastloss.SoftmaxCrossEntropy()
BUILT_IN = {
    ("lightgbm", SIGMOID): "binary",
    ("lightgbm", SOFTMAX): "multiclass",
    ("xgboost", SIGMOID): "binary:logistic",
    ("xgboost", SOFTMAX): "multi:softprob",
}
TITLES = {"lightgbm": "LightGBM", "xgboost": "XGBoost"}


# NumPy's objectives work in place, and end in the float32 that both libraries convert to.


def numpy_sigmoid(y: np.ndarray, raw: np.ndarray, softmax_factor: float) -> tuple:
    p = np.negative(raw)
    np.exp(p, out=p)
    p += 1
    np.reciprocal(p, out=p)
    hess = 1 - p
    hess *= p
    p -= y
    return p, hess


def numpy_softmax(y: np.ndarray, raw: np.ndarray, softmax_factor: float) -> tuple:
    p = np.array(raw, order="F")  # NumPy reduces short rows far faster a column at a time.
    p -= p.max(axis=1, keepdims=True)
    np.exp(p, out=p)
    p /= p.sum(axis=1, keepdims=True)
    hess = 1 - p
    hess *= p
    hess *= softmax_factor
    p.T.ravel()[y.astype(np.intp) * len(y) + np.arange(len(y))] -= 1
    return p, hess


def numpy_focal(y: np.ndarray, raw: np.ndarray, softmax_factor: float) -> tuple:
    """For gamma = 2, with fastloss's stand-in Hessian."""
    sign = 2 * y - 1
    odds = np.exp(-sign * raw)
    hit = 1 / (1 + odds)
    miss, surprise = odds * hit, np.log1p(odds)
    factor, drift = miss * miss, 2 * hit * surprise
    hess = np.maximum(drift * (2 * hit - miss), 0)
    hess += 5 * hit * miss
    hess *= factor
    drift += miss
    drift *= factor
    drift *= -sign
    return drift, hess


def numpy_huber(y: np.ndarray, raw: np.ndarray, softmax_factor: float) -> tuple:
    """For delta = 1, without the pass that scales the mean Hessian to 1."""
    r = raw - y
    hess = np.abs(r)
    np.maximum(hess, 1, out=hess)
    np.reciprocal(hess, out=hess)
    r *= hess
    return r, hess


NUMPY = {
    SIGMOID: numpy_sigmoid,
    SOFTMAX: numpy_softmax,
    fastloss.SigmoidFocal(): numpy_focal,
    fastloss.Huber(): numpy_huber,
}


def numpy_objective(library: str, loss: fastloss.Loss, raw: np.ndarray, data: Any) -> tuple:
    classes = raw.shape[1] if raw.ndim == 2 else 2
    factor = classes / (classes - 1) if library == "lightgbm" else 2
    derivatives = NUMPY[loss](data.get_label(), raw, factor)
    if (weight := data.get_weight()) is not None and weight.size:
        for array in derivatives:
            array *= weight[:, None] if raw.ndim == 2 else weight
    return tuple(array.astype(np.float32, copy=False) for array in derivatives)


def dataset(library: str, X: np.ndarray, y: np.ndarray, weight: np.ndarray | None = None) -> Any:
    module = importlib.import_module(library)
    if library == "xgboost":
        return module.QuantileDMatrix(X, y, weight=weight)
    return module.Dataset(X, y, weight=weight, params={"verbose": -1}).construct()


def scores(
    library: str, rows: int, classes: int, weighted: bool, rng: np.random.Generator
) -> tuple:
    """As the library hands them over."""
    rows = near(rng, rows)
    raw = rng.normal(size=(rows, classes) if classes > 2 else rows)
    raw = np.asfortranarray(raw) if library == "lightgbm" else raw.astype(np.float32)
    return raw, rng.integers(classes, size=rows), rng.random(rows) if weighted else None


def callback(library: str, loss: fastloss.Loss, ours: bool, raw: Any, y: Any, weight: Any) -> Call:
    data = dataset(library, y[:, None].astype(np.float32), y, weight)
    if ours:
        return partial(importlib.import_module(f"fastloss.{library}").objective(loss), raw, data)
    return partial(numpy_objective, library, loss, raw, data)


def on_arrays(library: str, loss: fastloss.Loss, ours: bool, raw: Any, y: Any, weight: Any) -> Call:
    y = y.astype(np.float32)
    if ours:
        adapter = importlib.import_module(f"fastloss.{library}")
        return partial(adapter.sklearn_objective(loss), y, raw)
    data = SimpleNamespace(get_label=lambda: y, get_weight=lambda: None)
    return partial(numpy_objective, library, loss, raw, data)


def same_but_for_scale(got: tuple, expected: tuple) -> None:
    scale = expected[1].max() / got[1].max()
    assert_same([scale * array for array in got], expected)


def callbacks(library: str) -> Iterator[Case]:
    focal, huber = fastloss.SigmoidFocal(), fastloss.Huber()
    inputs = [(SIGMOID, rows, 2, False) for rows in (10_000, 100_000, 1_000_000, 10_000_000)]
    inputs += [(SIGMOID, 1_000_000, 2, True), (SOFTMAX, 200_000, 5, False)]
    inputs += [(SOFTMAX, 50_000, 20, True), (focal, 1_000_000, 2, False)]
    for loss, rows, classes, weighted in [*inputs, (huber, 1_000_000, 2, False)]:
        shape = f"{rows:,}" + f" x {classes}" * (classes > 2)
        yield Case(
            f"{TITLES[library]}'s objective callback",
            f"{type(loss).__name__} {shape}{', weighted' * weighted}",
            partial(scores, library, rows, classes, weighted),
            partial(callback, library, loss, True),
            {"NumPy": partial(callback, library, loss, False)},
            target=5,
            quick=rows == 200_000,
            check=same_but_for_scale if loss == huber else assert_same,
        )
    # XGBoost copies the labels out for a native callback, but does so before it calls this one.
    for rows in (100_000, 1_000_000) * (library == "xgboost"):
        yield Case(
            f"{TITLES[library]}'s objective callback",
            f"SigmoidCrossEntropy {rows:,}, for an estimator",
            partial(scores, library, rows, 2, False),
            partial(on_arrays, library, SIGMOID, True),
            {"NumPy": partial(on_arrays, library, SIGMOID, False)},
            target=5,
        )


def table(rows: int, classes: int, rng: np.random.Generator) -> tuple:
    X = rng.standard_normal((near(rng, rows), 20), "float32")
    return X, (X @ rng.normal(size=(20, classes)) + rng.gumbel(size=(len(X), classes))).argmax(1)


def training(library: str, loss: fastloss.Loss, objective: str, X: Any, y: Any) -> Call:
    """Ten rounds from a score of 0, on data that is already binned."""
    module, data = importlib.import_module(library), dataset(library, X, y)
    function = {
        "fastloss": importlib.import_module(f"fastloss.{library}").objective(loss),
        "NumPy": partial(numpy_objective, library, loss),
    }.get(objective)
    params = {"objective": BUILT_IN[library, loss], "num_class": y.max() + 1 if y.max() > 1 else 1}
    if library == "xgboost":
        train = partial(module.train, {**params, "base_score": 0.5}, data, 10, obj=function)
        return lambda: train().inplace_predict(X[:100], predict_type="margin")
    params.update(objective=function or params["objective"], boost_from_average=False, verbose=-1)
    params.update(force_col_wise=True)
    return lambda: module.train(params, data, 10).predict(X[:100], raw_score=True)


def trainings() -> Iterator[Case]:
    for library, loss in BUILT_IN:
        rows, classes = (200_000, 2) if loss == SIGMOID else (40_000, 5)
        for peer in "built-in", "NumPy":
            yield Case(
                "whole boosting runs",
                f"{TITLES[library]}, {classes} classes, {rows:,} x 20, against {peer}",
                partial(table, rows, classes),
                partial(training, library, loss, "fastloss"),
                {peer: partial(training, library, loss, peer)},
                target=None,
                check=partial(assert_same, tolerance=1e-2),  # A near tie may split otherwise.
            )


CASES = [*callbacks("lightgbm"), *callbacks("xgboost"), *trainings()]
test_speed = speed_test(CASES)
