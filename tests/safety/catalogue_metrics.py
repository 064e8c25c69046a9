"""The catalogue's entries for `fastloss.metrics` and `fastloss.streaming`."""

import inspect
from functools import cache, partial

import numpy as np

import fastloss
from fastloss import metrics, streaming

REGRESSION = (
    "d2_absolute_error_score d2_pinball_score d2_tweedie_score explained_variance_score max_error "
    "mean_absolute_error mean_absolute_percentage_error mean_gamma_deviance mean_pinball_loss "
    "mean_poisson_deviance mean_squared_error mean_squared_log_error mean_tweedie_deviance "
    "median_absolute_error r2_score root_mean_squared_error root_mean_squared_log_error"
)
SINGLE_LABEL = "balanced_accuracy_score cohen_kappa_score confusion_matrix matthews_corrcoef"
MULTILABEL = "accuracy_score hamming_loss multilabel_confusion_matrix zero_one_loss"
AVERAGED = (
    "f1_score fbeta_score jaccard_score precision_recall_fscore_support precision_score "
    "recall_score specificity_score classification_report"
)
PROBABILITIES = (
    "brier_score_loss d2_brier_score d2_log_loss_score hinge_loss log_loss top_k_accuracy_score"
)
RANKING = "average_precision_score roc_auc_score"
CURVES = (
    "calibration_curve calibration_error confusion_matrix_at_thresholds det_curve "
    "precision_recall_curve roc_curve"
)
QUERIES = (
    "coverage_error dcg_score label_ranking_average_precision_score label_ranking_loss "
    "mean_reciprocal_rank ndcg_score"
)
RATIOS = "class_likelihood_ratios negative_likelihood_ratio positive_likelihood_ratio"
OTHERS = "auc bootstrap by_group concordance_index metric_at_thresholds"
NAMED = (REGRESSION, SINGLE_LABEL, MULTILABEL, AVERAGED, PROBABILITIES, RANKING, CURVES)
ALL_METRICS = set(" ".join([*NAMED, QUERIES, RATIOS, OTHERS]).split())

OPTIONS = {"average": "macro", "beta": 2, "k": 1, "multi_class": "ovr", "output_dict": True}


@cache
def parameters_of(name):
    return inspect.signature(getattr(metrics, name)).parameters


def metric_calls(names, y, pred):
    """Each metric without weights and, if it takes them, with."""
    for name in names:
        known = parameters_of(name)
        function = partial(getattr(metrics, name), **{k: OPTIONS[k] for k in OPTIONS if k in known})
        yield function, y, pred
        if "sample_weight" in known:
            yield partial(weighted, function), y, pred, np.arange(1, len(y) + 1) % 4 / 2


def weighted(function, y, pred, weight):
    return function(y, pred, sample_weight=weight)


def streamed(start, read, y, pred):
    return read(start().update(y, pred).update(y, pred).merge(start().update(y, pred)))


def resampled(metric, y, pred):
    return metrics.bootstrap(metric, y, pred, n_resamples=2, rng=0).estimate


def clustered(metric, y, pred, groups):
    options = {"groups": groups, "baseline": pred[::-1], "n_resamples": 2, "rng": 0}
    return metrics.bootstrap(metric, y, pred, **options).distribution


def grouped(metric, y, pred, groups):
    return metrics.by_group(metric, y, pred, groups)[1]


def grouped_calls(functions, y, pred):
    for function in functions:
        yield partial(grouped, function), y, pred, np.arange(len(y)) % 3


def regression_calls(n, classes, dtype):
    y, pred = np.random.default_rng(n).uniform(0.5, 3, (2, n + 1, classes)).astype(dtype)
    names, vectors = REGRESSION.split(), (y[:, 0].copy(), pred[:, 0].copy())
    yield from metric_calls(names, *vectors)
    yield from metric_calls(
        [name for name in names if "multioutput" in parameters_of(name)], y, pred
    )
    moments, mean = streaming.RegressionMoments, streaming.LossMean
    yield partial(streamed, moments, moments.r2_score), y, pred
    yield partial(streamed, partial(mean, fastloss.Huber()), mean.mean), y, pred
    yield partial(resampled, metrics.mean_squared_error), *vectors
    yield from grouped_calls(
        [metrics.r2_score, metrics.median_absolute_error, fastloss.Huber()], y, pred
    )
    short = (np.resize(array, (classes + 1, 65 + n % 64)) for array in (y, pred))
    yield from metric_calls(["r2_score", "root_mean_squared_error"], *short)


def label_calls(n, classes, dtype):
    rng, counts = np.random.default_rng(n), streaming.ConfusionCounts
    y, pred = rng.integers(0, classes, (2, n + 1))
    yield from metric_calls(f"{SINGLE_LABEL} {MULTILABEL} {AVERAGED}".split(), y, pred)
    yield from metric_calls(
        f"{MULTILABEL} {AVERAGED}".split(), *rng.integers(0, 2, (2, n + 1, classes)).astype(dtype)
    )
    for form in ("?", "u1", "i4", dtype, "U3"):
        yield from metric_calls(
            ["confusion_matrix", "accuracy_score"], y.astype(form), pred.astype(form)
        )
    yield from metric_calls(["confusion_matrix"], y << 40, pred << 40)
    yield partial(streamed, counts, counts.confusion_matrix), y, pred
    indicators = rng.random((2, n + 1, classes + 1)) < 0.5
    yield partial(streamed, counts, counts.multilabel_confusion_matrix), *indicators
    yield partial(resampled, metrics.accuracy_score), y, pred
    yield from grouped_calls([partial(metrics.f1_score, average="macro")], y, pred)


def score_calls(n, classes, dtype):
    rng = np.random.default_rng(n)
    rows = n + 2 * classes + 8
    y = np.arange(rows) // 2 % (classes + 1)  # Every class has some weight.
    scores = rng.dirichlet(np.ones(classes + 1), rows).astype(dtype)
    binary = (y % 2, scores[:, 0].copy())
    yield from metric_calls(f"{PROBABILITIES} {RANKING} {CURVES}".split(), *binary)
    yield from metric_calls(f"{PROBABILITIES} {RANKING}".split(), y, scores)
    yield from metric_calls(RANKING.split(), y[:, None] == np.arange(classes + 1), scores)
    yield partial(metrics.roc_auc_score, multi_class="ovo"), y, scores
    yield partial(metrics.roc_auc_score, max_fpr=0.4), *binary
    yield from metric_calls(QUERIES.split(), y[:, None] == np.arange(classes + 1), scores)
    yield from metric_calls(RATIOS.split(), y % 2, np.arange(rows) % 2)
    yield from metric_calls(["calibration_error"], y, scores)
    yield from metric_calls(["concordance_index"], np.c_[scores[:, 1], y % 2], binary[1])
    yield partial(metrics.calibration_error, strategy="quantile"), *binary
    yield partial(metrics.metric_at_thresholds, metric_func=metrics.f1_score), *binary
    yield from grouped_calls(
        [metrics.roc_auc_score, metrics.ndcg_score, metrics.log_loss, metrics.calibration_error],
        *binary,
    )
    yield partial(clustered, metrics.roc_auc_score), *binary, np.arange(rows) % 3
    yield metrics.auc, np.sort(binary[1]), binary[1]
    yield partial(resampled, metrics.roc_auc_score), *binary
    yield partial(resampled, partial(metrics.roc_auc_score, multi_class="ovo")), y, scores
