"""Every function of fastloss.metrics against scikit-learn, and ROC AUC against scors too."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.harness import Case, assert_same, direct, near, speed_test
from fastloss import metrics

THOUSAND, MILLION = 1000, 1_000_000


def labels(rng, n, classes=2):
    y = rng.integers(0, classes, n)
    return y, np.where(rng.random(n) < 0.8, y, rng.integers(0, classes, n))


def strings(rng, n):
    names = np.array(["setosa", "versicolor", "virginica", "sibirica", "pumila"])
    return tuple(names[side] for side in labels(rng, n, len(names)))


def objects(rng, n):
    return tuple(side.astype(object) for side in strings(rng, n))


def indicators(rng, n):
    y = rng.random((n // 10, 10)) < 0.4
    return y.astype(int), (y ^ (rng.random(y.shape) < 0.2)).astype(int)


def amounts(rng, n, outputs=(), dtype=np.float64):
    y = rng.gamma(2, size=(n, *outputs))
    return y.astype(dtype), (y * rng.lognormal(0, 0.3, y.shape)).astype(dtype)


def scores(rng, n, positives=0.5, dtype=np.float64):
    y = (rng.random(n) < positives).astype(int)
    return y, (1 / (1 + np.exp(0.5 - y - rng.normal(size=n)))).astype(dtype)


def probabilities(rng, n, classes=10):
    return rng.integers(0, classes, n), rng.dirichlet(np.ones(classes), n)


def points(rng, n):
    return np.sort(rng.random(n)), np.sort(rng.random(n))


def call(module, name, options):
    def contender(y, pred, *weights):
        weighted = {"sample_weight": weights[0]} if weights else {}
        return partial(getattr(import_module(module), name), y, pred, **weighted, **options)

    return contender


def scors(name):
    def contender(y, score):
        return partial(getattr(import_module("scors"), name), y.astype(np.uint8), score)

    return contender


def case(group, name, data, n, target, variant="", *, weighted=False, peers=(), **options):
    def drawn(rng):
        arrays = data(rng, near(rng, n))
        return (*arrays, rng.uniform(0.5, 2, len(arrays[0]))) if weighted else arrays

    title = ", ".join(filter(None, [name, variant, "weighted" if weighted else ""]))
    return Case(
        group,
        f"{title} {'1k' if n == THOUSAND else '1M' if n == MILLION else f'{n // 1000}k'}",
        drawn,
        call("fastloss.metrics", name, options),
        dict(peers) or {"scikit-learn": call("sklearn.metrics", name, options)},
        target=target,
        quick=name in ("f1_score", "log_loss", "roc_auc_score", "r2_score") and title == name,
        check=partial(assert_same, tolerance=1e-2 if "float32" in variant else 1e-9),
    )


LABEL_METRICS = {
    "accuracy_score": {},
    "balanced_accuracy_score": {},
    "classification_report": {},
    "cohen_kappa_score": {},
    "confusion_matrix": {},
    "f1_score": {},
    "fbeta_score": {"beta": 2},
    "hamming_loss": {},
    "jaccard_score": {},
    "matthews_corrcoef": {},
    "multilabel_confusion_matrix": {},
    "precision_recall_fscore_support": {},
    "precision_score": {},
    "recall_score": {},
    "class_likelihood_ratios": {},
    "zero_one_loss": {},
}
# Each function's data, its options, and the lead to reach on a million samples.
OTHER_METRICS = {
    "mean_squared_error": (amounts, {}, 4),
    "root_mean_squared_error": (amounts, {}, 4),
    "r2_score": (amounts, {}, 4),
    "explained_variance_score": (amounts, {}, 2),
    "mean_absolute_error": (amounts, {}, 2),
    "median_absolute_error": (amounts, {}, 2),
    "max_error": (amounts, {}, 2),
    "mean_absolute_percentage_error": (amounts, {}, 2),
    "mean_squared_log_error": (amounts, {}, 2),
    "root_mean_squared_log_error": (amounts, {}, 2),
    "mean_pinball_loss": (amounts, {"alpha": 0.9}, 2),
    "mean_poisson_deviance": (amounts, {}, 2),
    "mean_gamma_deviance": (amounts, {}, 2),
    "mean_tweedie_deviance": (amounts, {"power": 1.3}, 2),
    "d2_absolute_error_score": (amounts, {}, 2),
    "d2_pinball_score": (amounts, {"alpha": 0.9}, 2),
    "d2_tweedie_score": (amounts, {"power": 1.3}, 2),
    "log_loss": (scores, {}, 50),
    "d2_log_loss_score": (scores, {}, 2),
    "brier_score_loss": (scores, {}, 2),
    "d2_brier_score": (scores, {}, 2),
    "hinge_loss": (scores, {}, 2),
    "top_k_accuracy_score": (probabilities, {}, 2),
    "roc_auc_score": (scores, {}, 25),
    "average_precision_score": (scores, {}, 15),
    "roc_curve": (scores, {}, 2),
    "precision_recall_curve": (scores, {}, 2),
    "det_curve": (scores, {}, 2),
    "confusion_matrix_at_thresholds": (scores, {}, 2),
    "auc": (points, {}, 2),
}

small = partial(case, "metrics, a thousand samples")
large = partial(case, "metrics, a million samples")
other = partial(case, "metrics, other inputs")
ten_classes = partial(labels, classes=10)
rare = partial(scores, positives=0.01)
single = partial(scores, dtype=np.float32)


def sklearn_bootstrap(y, score, resamples=1000, **options):
    from sklearn.metrics import roc_auc_score

    def interval():
        rng = np.random.default_rng(0)
        draws = (rng.integers(len(y), size=len(y)) for _ in range(resamples))
        areas = [roc_auc_score(y[i], score[i], **options) for i in draws]
        return np.quantile(areas, [0.025, 0.975])

    return interval


def scoring(module, name):
    def contender(y, score):
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression().fit(score[:, None], y)
        return partial(import_module(module).get_scorer(name), model, score[:, None], y)

    return contender


def same_interval(theirs, ours):
    noise = 19 / np.sqrt(len(ours.distribution))  # Five standard errors of the ends' difference.
    assert np.abs(theirs - [ours.low, ours.high]).max() < noise * ours.standard_error


CASES = [
    *(small(name, labels, THOUSAND, 30, **options) for name, options in LABEL_METRICS.items()),
    *(small(name, data, THOUSAND, 30, **o) for name, (data, o, _) in OTHER_METRICS.items()),
    *(large(name, labels, MILLION, 50, **options) for name, options in LABEL_METRICS.items()),
    *(large(name, data, MILLION, lead, **o) for name, (data, o, lead) in OTHER_METRICS.items()),
    *(
        other("f1_score", data, n, 30 if n == THOUSAND else lead, variant, average="macro")
        for variant, data, lead in [
            ("10 classes", ten_classes, 50),
            ("strings", strings, 10),
            ("indicators", indicators, 50),
        ]
        for n in (THOUSAND, MILLION)
    ),
    other("f1_score", partial(labels, classes=1000), MILLION, 50, "1000 classes", average="macro"),
    *(
        other(name, partial(labels, classes=1000), THOUSAND, 5, "1000 classes", **options)
        for name, options in [
            ("f1_score", {"average": "macro"}),
            ("confusion_matrix", {}),
            ("classification_report", {}),
        ]
    ),
    other("f1_score", objects, 100_000, 10, "string objects", average="macro"),
    other("f1_score", labels, MILLION, 50, weighted=True),
    other("accuracy_score", labels, MILLION, 50, weighted=True),
    other("accuracy_score", strings, MILLION, 10, "strings"),
    other("confusion_matrix", ten_classes, MILLION, 50, "10 classes"),
    other("log_loss", probabilities, THOUSAND, 30, "10 classes"),
    other("log_loss", probabilities, MILLION, 50, "10 classes"),
    other("log_loss", partial(probabilities, classes=2), MILLION, 50, "2 columns"),
    other("log_loss", single, MILLION, 50, "float32"),
    other("r2_score", partial(amounts, dtype=np.float32), MILLION, 4, "float32"),
    other("r2_score", partial(amounts, outputs=(3,)), MILLION, 4, "3 outputs"),
    other("r2_score", partial(amounts, outputs=(100,)), 10_000, 3, "100 outputs"),
    other("r2_score", amounts, MILLION, 4, weighted=True),
    other("mean_squared_error", partial(amounts, dtype=np.float32), MILLION, 4, "float32"),
    other("mean_squared_error", amounts, MILLION, 4, weighted=True),
    other("median_absolute_error", amounts, THOUSAND, 30, weighted=True),
    other("roc_auc_score", scores, THOUSAND, 30, weighted=True),
    other("roc_auc_score", scores, MILLION, 8, weighted=True),
    other("roc_auc_score", rare, MILLION, 25, "1% positive"),
    other("roc_auc_score", single, MILLION, 25, "float32"),
    other("roc_auc_score", probabilities, 100_000, 2, "ovr", multi_class="ovr"),
    other("roc_auc_score", probabilities, 100_000, 2, "ovo", multi_class="ovo"),
    *(
        case("ROC AUC against scors", "roc_auc_score", data, MILLION, 3, variant,
             peers={"scors": scors("roc_auc")})
        for variant, data in [("float64", scores), ("float32", single), ("1% positive", rare)]
    ),
    *(
        Case(
            "bootstrap",
            f"ROC AUC, 1000 resamples of {n // 1000}k",
            lambda rng, n=n: scores(rng, near(rng, n)),
            lambda y, score: direct(metrics.bootstrap, rng=0)(metrics.roc_auc_score, y, score),
            {"scikit-learn in a loop": sklearn_bootstrap},
            target=50,
            check=same_interval,
        )
        for n in (1000, 10_000)
    ),
    Case(
        "bootstrap",
        "ROC AUC of 10 classes, 100 resamples of 2k",
        lambda rng: probabilities(rng, near(rng, 2000)),
        lambda *data: partial(
            metrics.bootstrap, metrics.roc_auc_score, *data, n_resamples=100, multi_class="ovr",
            rng=0,
        ),
        {"scikit-learn in a loop": lambda *data: sklearn_bootstrap(*data, 100, multi_class="ovr")},
        target=50,
        check=same_interval,
    ),
    *(
        Case(
            "metrics, other inputs",
            f"get_scorer {name} 1k",
            lambda rng: scores(rng, near(rng, THOUSAND)),
            scoring("fastloss.metrics", name),
            {"scikit-learn": scoring("sklearn.metrics", name)},
        )
        for name in ("f1", "roc_auc")
    ),
]  # fmt: skip

test_speed = speed_test(CASES)
