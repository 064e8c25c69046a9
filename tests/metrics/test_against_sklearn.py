"""Seeded differential tests over options, weights, label types and shapes."""

import inspect

import numpy as np
import pytest
import scipy.sparse
import sklearn.metrics
from differential import assert_agrees, pick, some_classes, some_layout, some_weights

from fastloss import metrics

SHARED = sorted(set(metrics.__all__) & set(sklearn.metrics.__all__))
ROUNDS = 100


def named_in(module):
    names = [
        n
        for n in SHARED
        if inspect.getfile(inspect.unwrap(getattr(metrics, n))).endswith(f"{module}.py")
    ]
    assert names
    return names


def run_rounds(name, draw):
    """`draw` returns the two arrays, and a value for each option that any function might take."""
    accepted = inspect.signature(getattr(metrics, name)).parameters
    results = 0
    for seed in range(ROUNDS):
        rng = np.random.default_rng([seed, *name.encode()])
        y, pred, options = draw(rng)
        options = {key: value for key, value in options.items() if key in accepted}
        rtol = 2e-4 if pred.dtype == np.float32 else 1e-10
        held_as = None if scipy.sparse.issparse(y) else [some_layout(rng, a) for a in (y, pred)]
        results += assert_agrees(name, y, pred, rtol=rtol, held_as=held_as, **options)
    assert results >= ROUNDS / 5


@pytest.mark.parametrize("name", SHARED)
def test_signature(name):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default == "deprecated" or repr(p.default)) for p in parameters]

    ours, theirs = described(getattr(metrics, name)), described(getattr(sklearn.metrics, name))
    if "log_loss" in name:  # The alias's default is None here.
        ours[-1], theirs[-1] = ours[-1][:2], theirs[-1][:2]
    assert ours == theirs


def label_options(rng, n, classes):
    return {
        "sample_weight": some_weights(rng, n),
        "labels": pick(rng, None, None, rng.permutation(classes)[: rng.integers(1, 5)]),
        "zero_division": pick(rng, "warn", 0, 1.0),
        "beta": pick(rng, 0, 0.5, 1, 3, np.inf),
        "output_dict": True,
    }


@pytest.mark.parametrize("name", named_in("_classification"))
def test_labels(name):
    def draw(rng):
        classes, n = some_classes(rng, pick(rng, 1, 2, 2, 3, 6, 20)), pick(rng, 1, 5, 33, 700)
        y, pred = rng.choice(classes, (2, n))
        pred[0] = y[0]  # Without a hit, scikit-learn's counts turn into floats.
        binary = len(classes) <= 2 and rng.random() < 0.6
        options = label_options(rng, n, classes) | {
            "average": "binary" if binary else pick(rng, None, "micro", "macro", "weighted"),
            "pos_label": pick(rng, *classes.tolist()) if binary else 1,
            "normalize": pick(rng, None, "true", "pred", "all")
            if name == "confusion_matrix"
            else pick(rng, True, False),
            "adjusted": pick(rng, True, False),
            "weights": pick(rng, None, "linear", "quadratic"),
        }
        if name != "jaccard_score":
            options["zero_division"] = pick(rng, options["zero_division"], np.nan)
        if options["labels"] is not None and classes.dtype == object:
            options["labels"] = options["labels"].tolist()
        return y, pred, options

    run_rounds(name, draw)


@pytest.mark.parametrize(
    "name",
    sorted(
        set(named_in("_classification"))
        - {
            "confusion_matrix",
            "balanced_accuracy_score",
            "class_likelihood_ratios",
            "cohen_kappa_score",
            "matthews_corrcoef",
        }
    ),
)
def test_indicators(name):
    def draw(rng):
        n, width = pick(rng, 1, 7, 90), pick(rng, 2, 3, 11)
        pair = (rng.random((2, n, width)) < pick(rng, 0.1, 0.5)).astype(pick(rng, "i8", "f8", "u1"))
        form = pick(rng, np.asarray, np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix)
        options = label_options(rng, n, np.arange(width)) | {
            "average": pick(rng, None, "micro", "macro", "weighted", "samples"),
            "samplewise": pick(rng, True, False),
            "normalize": pick(rng, True, False),
        }
        if (weights := options["sample_weight"]) is not None:
            # scikit-learn warns that a sample of weight 0 has no labels.
            options["sample_weight"] = weights + (1.0 if options["average"] == "samples" else 0.0)
        return form(pair[0]), form(pair[1]), options

    run_rounds(name, draw)


@pytest.mark.parametrize("name", named_in("_regression"))
def test_regression(name):
    def draw(rng):
        n, outputs = pick(rng, 1, 6, 9, 100, 2500), pick(rng, (), (), (), (1,), (3,), (40,))
        y = rng.gamma(2, 3, (n, *outputs))
        pred = y * rng.lognormal(0, pick(rng, 0.2, 1), y.shape)
        y = pick(rng, y, y, np.ceil(y).astype(int), np.floor(y), y - 3)
        if rng.random() < 0.2:
            y, pred = y.astype(np.float32), pred.astype(np.float32)
        averages = ["uniform_average", "raw_values"]
        if outputs > (1,):
            averages.append(rng.uniform(1, 2, outputs))
        if name in ("r2_score", "explained_variance_score"):
            averages.append("variance_weighted")
        weights = some_weights(rng, n)
        if weights is not None:
            weights = weights.astype(pred.dtype)
            weights[:4] = 1  # A constant target is a rounding fault in scikit-learn.
        return y, pred, {
            "sample_weight": weights,
            "multioutput": pick(rng, "uniform_average", pick(rng, *averages)),
            "alpha": pick(rng, 0.1, 0.5, 0.77),
            "power": pick(rng, -1.5, 0, 1, 1.2, 1.5, 1.8, 2, 3),
            "force_finite": pick(rng, True, False),
        }  # fmt: skip

    run_rounds(name, draw)


def classes_and_scores(rng, columns_for_two):
    """Every class occurs; scores are probabilities, sometimes with many ties."""
    count, n = pick(rng, 2, 2, 3, 5, 17), pick(rng, 20, 37, 600)
    classes = some_classes(rng, count)
    y = rng.permutation(np.concatenate([classes, rng.choice(classes, n - count)]))
    scores = pick(rng, rng.random((n, count)), rng.integers(1, 4, (n, count)))
    scores = (scores / scores.sum(1, keepdims=True)).astype(pick(rng, "f8", "f8", "f4"))
    if count == 2 and not (columns_for_two and rng.random() < 0.5):
        scores = pick(rng, scores[:, 1], scores[:, 1:])
    weights = some_weights(rng, n)
    return classes, y, scores, None if weights is None else weights.astype(float)


@pytest.mark.parametrize("name", named_in("_probability"))
def test_probabilities(name):
    def draw(rng):
        classes, y, scores, weights = classes_and_scores(rng, True)
        labels = pick(rng, None, classes.tolist())
        if labels is not None and len(classes) > 2:
            y[y == classes[1]] = classes[0]
        if name in ("hinge_loss", "top_k_accuracy_score"):
            scores = pick(rng, scores, scores * 8 - 4)
        elif rng.random() < 0.15:
            shape = len(y), len(classes)
            y = pick(rng, y[:, None] == classes, rng.random(shape) < 0.5).astype(int)
            labels = None
        return y, scores, {
            "sample_weight": weights,
            "labels": labels,
            "pos_label": pick(rng, None, *classes.tolist()[:2]),
            "normalize": pick(rng, True, False),
            "scale_by_half": pick(rng, "auto", True, False),
            "k": pick(rng, 1, 1, 2, 3),
        }  # fmt: skip

    run_rounds(name, draw)


@pytest.mark.parametrize(
    "name", [*named_in("_ranking"), "roc_curve", "precision_recall_curve", "det_curve"]
)
def test_ranking(name):
    def draw(rng):
        classes, y, scores, weights = classes_and_scores(rng, False)
        binary, scheme = len(classes) == 2, pick(rng, "ovr", "ovo")
        if "curve" in name:
            scores = scores.reshape(len(y), -1)[:, 0]
            scores = pick(rng, scores, scores - 0.3, (scores * 50).astype(int))
            weights = None if weights is None else np.round(weights * 4)  # Steps compare exactly.
        elif not binary:
            y, scores = y[:60], scores[:60]
            weights = None if weights is None or scheme == "ovo" else weights[:60]
            if rng.random() < 0.4:
                y = (rng.random(scores.shape) < 0.5).astype(int)
            elif len(classes) > 5:
                scheme = "ovr"
        return y, scores, {
            "sample_weight": weights,
            "pos_label": pick(rng, *classes.tolist()) if binary or "curve" in name else 1,
            "average": pick(rng, "macro", "micro", "weighted", "samples", None),
            "max_fpr": pick(rng, None, 0.3, 1) if binary or y.ndim == 2 else None,
            "multi_class": scheme,
            "drop_intermediate": pick(rng, True, False),
        }  # fmt: skip

    run_rounds(name, draw)


@pytest.mark.parametrize("n", [2, 9, 513, 70_001])
def test_auc(n, isa):
    x, y = np.random.default_rng(n).random((2, n))
    assert assert_agrees("auc", np.sort(x), y)
    assert assert_agrees("auc", np.sort(x)[::-1], y.tolist())
    assert assert_agrees("auc", x, y) == (n == 2)
