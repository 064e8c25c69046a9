"""Queries, concordance, calibration, scores by group, and the bootstrap by cluster."""

import itertools
from functools import partial
from importlib import import_module

import numpy as np

import fastloss
from benchmarks import bench_metrics
from benchmarks.bench_metrics import amounts, call, labels, probabilities, scores
from benchmarks.harness import Case, assert_same, direct, near, speed_test
from fastloss import metrics


def queries(rng, rows, documents, grades):
    y = rng.integers(0, grades, (near(rng, rows), near(rng, documents)))
    return y, y + 2 * rng.normal(size=y.shape)


def survival(rng, n):
    risk = rng.normal(size=n)
    return np.c_[np.ceil(365 * rng.exponential(np.exp(-risk))), rng.random(n) < 0.7], risk


def lifelines(y, risk):
    return partial(import_module("lifelines.utils").concordance_index, y[:, 0], -risk, y[:, 1])


def grades(rng, n):
    return rng.integers(0, 4, n), rng.normal(size=n)


def with_groups(data, n, size, rng, shuffled=True, names=False):
    arrays = data(rng, near(rng, n))
    groups = np.arange(len(arrays[0])) // size
    groups = rng.permutation(groups) if shuffled else groups
    return *arrays, np.strings.add("user ", groups.astype("U6")).astype(object) if names else groups


def loop(metric, is_query, y, pred, groups):
    """Sorts once and slices, which beats both a mask for each group and pandas' `apply`."""

    def run():
        codes = import_module("pandas").factorize(groups, sort=True)[0]
        order = codes.argsort(kind="stable")
        truth, predicted, ends = y[order], pred[order], np.bincount(codes).cumsum().tolist()
        if is_query:
            truth, predicted = truth[None], predicted[None]
        bounds = itertools.starmap(slice, itertools.pairwise([0, *ends]))
        rows = ((slice(None), b) for b in bounds) if is_query else bounds
        return np.array([metric(truth[r], predicted[r]) for r in rows])

    return run


def same_where_defined(theirs, ours):
    assert_same(theirs[~np.isnan(ours[1])], ours[1][~np.isnan(ours[1])])


def grouped(name, metric, data, variant="", n=200_000, **held):
    return Case(
        "metrics by group, of 30 rows",
        ", ".join(filter(None, [name, variant])),
        partial(with_groups, data, n, 30, **held),
        lambda *arrays: partial(metrics.by_group, metric, *arrays),
        {"a loop over fastloss": partial(loop, metric, data is grades)},
        target=5,
        check=same_where_defined,
        quick=name == "roc_auc_score" and not variant,
    )


def resampled(metric, by_cluster, y, pred, groups):
    options = {"groups": groups if by_cluster else None, "n_resamples": 200, "rng": 0}
    return partial(metrics.bootstrap, metric, y, pred, **options)


QUERY_GRADES = {
    "ndcg_score": 5,
    "dcg_score": 5,
    "label_ranking_loss": 2,
    "label_ranking_average_precision_score": 2,
    "coverage_error": 2,
}
BY_GROUP = {
    "mean_squared_error": amounts,
    "median_absolute_error": amounts,
    "r2_score": amounts,
    "accuracy_score": labels,
    "f1_score": labels,
    "specificity_score": labels,
    "log_loss": scores,
    "calibration_error": scores,
    "roc_auc_score": scores,
    "ndcg_score": grades,
    "mean_reciprocal_rank": grades,
    "concordance_index": survival,
}

CASES = [
    *(
        Case(
            "metrics of queries",
            f"{name} {rows} x {documents}",
            partial(queries, rows=rows, documents=documents, grades=count),
            call("fastloss.metrics", name, {}),
            {"scikit-learn": call("sklearn.metrics", name, {})},
            target=50 if documents == 40 else 2,
            quick=name == "ndcg_score" and documents == 40,
        )
        for name, count in QUERY_GRADES.items()
        for rows, documents in [(3000, 40), (100, 1000)]
    ),
    *(
        Case(
            "metrics, other inputs",
            f"concordance_index {n // 1000}k",
            lambda rng, n=n: survival(rng, near(rng, n)),
            direct(metrics.concordance_index),
            {"lifelines": lifelines},
            target=50,
        )
        for n in (1000, 50_000)
    ),
    *(
        Case(
            "metrics, other inputs",
            f"calibration_curve, {strategy} 1M",
            lambda rng: scores(rng, near(rng, 1_000_000)),
            call("fastloss.metrics", "calibration_curve", {"strategy": strategy}),
            {
                "scikit-learn": call(
                    "sklearn.calibration", "calibration_curve", {"strategy": strategy}
                )
            },
        )
        for strategy in ("uniform", "quantile")
    ),
    Case(
        "metrics, other inputs",
        "metric_at_thresholds of F1, 200",
        lambda rng: scores(rng, near(rng, 200)),
        direct(metrics.metric_at_thresholds, metric_func=metrics.f1_score),
        {
            "scikit-learn": lambda *data: partial(
                (theirs := import_module("sklearn.metrics")).metric_at_thresholds,
                *data,
                theirs.f1_score,
            )
        },
    ),
    *(grouped(name, getattr(metrics, name), data) for name, data in BY_GROUP.items()),
    grouped("Huber", fastloss.Huber(), amounts),
    grouped("SoftmaxCrossEntropy", fastloss.SoftmaxCrossEntropy(), probabilities),
    grouped("mean_squared_error", metrics.mean_squared_error, amounts, "in order", shuffled=False),
    grouped("roc_auc_score", metrics.roc_auc_score, scores, "strings", names=True),
    grouped("roc_auc_score", metrics.roc_auc_score, scores, "3k rows", n=3000),
    *(
        Case(
            "bootstrap by cluster",
            f"{name}, 200 resamples of 100k",
            partial(with_groups, BY_GROUP[name], 100_000, 30),
            partial(resampled, getattr(metrics, name), True),
            {"fastloss by row": partial(resampled, getattr(metrics, name), False)},
            target=0.5,
            check=lambda theirs, ours: assert_same(theirs.estimate, ours.estimate),
        )
        for name in ("roc_auc_score", "f1_score", "mean_squared_error", "log_loss")
    ),
]

TIMED = {*bench_metrics.LABEL_METRICS, *bench_metrics.OTHER_METRICS, *QUERY_GRADES, *BY_GROUP}
TIMED |= {"bootstrap", "by_group", "calibration_curve", "metric_at_thresholds", "get_scorer"}
TIMED |= {"get_scorer_names", "negative_likelihood_ratio", "positive_likelihood_ratio"}
assert TIMED.issuperset(filter(str.islower, metrics.__all__)), "a new metric needs a case"

test_speed = speed_test(CASES)
