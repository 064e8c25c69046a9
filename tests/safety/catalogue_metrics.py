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
    "recall_score classification_report"
)
PROBABILITIES = (
    "brier_score_loss d2_brier_score d2_log_loss_score hinge_loss log_loss top_k_accuracy_score"
)
RANKING = "average_precision_score roc_auc_score"
CURVES = "precision_recall_curve roc_curve"
NAMED = (REGRESSION, SINGLE_LABEL, MULTILABEL, AVERAGED, PROBABILITIES, RANKING, CURVES)
ALL_METRICS = {"auc", "bootstrap", *" ".join(NAMED).split()}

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
    yield metrics.auc, np.sort(binary[1]), binary[1]
    yield partial(resampled, metrics.roc_auc_score), *binary
    yield partial(resampled, partial(metrics.roc_auc_score, multi_class="ovo")), y, scores
