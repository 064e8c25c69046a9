"""`by_group` gives what a loop over the groups gives."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics

import fastloss
from fastloss import metrics
from fastloss.metrics import UndefinedMetricWarning, by_group
from fastloss.metrics._by_group import by_group as implementation

rng = np.random.default_rng(0)
SIZES = [40, 33, 64, 1500, 47]
GROUPS = rng.permutation(np.repeat(["e", "b", "a", "d", "c"], SIZES))
N = len(GROUPS)
Y, PRED = rng.gamma(2, size=(2, N))
YS, PREDS = rng.gamma(2, size=(2, N, 3))
BINARY, GUESSED = rng.integers(0, 2, (2, N))
CLASSES, PICKED = rng.integers(0, 3, (2, N))
MANY, PICKED_OF_MANY = rng.integers(0, 60, (2, N))
SCORES, ROWS = rng.random(N).round(2), rng.dirichlet(np.ones(3), N)
INDICATORS, SET = rng.random((2, N, 3)) < 0.5
MIXED = np.c_[INDICATORS[:, 0], ~INDICATORS[:, 0], SET[:, 0]]
SURVIVAL = np.c_[Y.round(1), BINARY]
WEIGHTS = rng.integers(0, 8, N) / 3


def cases(names, y, pred, *choices):
    for name in names.split():
        for options in choices or [{}]:
            yield pytest.param(getattr(metrics, name), y, pred, options, id=f"{name} {options}")


RATIOS = "precision_score recall_score specificity_score f1_score jaccard_score"
AVERAGES = [{"average": a, "zero_division": 1} for a in ("micro", "macro", "weighted")]
OUTPUTS = [{}, {"multioutput": "raw_values"}, {"multioutput": [1, 2, 3]}]
ERRORS = (
    "mean_squared_error root_mean_squared_error mean_absolute_error median_absolute_error "
    "mean_absolute_percentage_error mean_squared_log_error root_mean_squared_log_error r2_score "
    "explained_variance_score d2_absolute_error_score"
)
AGREEMENTS = "accuracy_score balanced_accuracy_score matthews_corrcoef cohen_kappa_score"
AREAS = "roc_auc_score average_precision_score"
CASES = [
    *cases(f"{ERRORS} mean_poisson_deviance mean_gamma_deviance", Y, PRED),
    *cases(ERRORS, YS, PREDS.astype(np.float32), {}, OUTPUTS[2]),
    *cases("r2_score median_absolute_error mean_squared_error", YS, PREDS, OUTPUTS[1]),
    *cases("r2_score", YS, PREDS, {"multioutput": "variance_weighted"}),
    *cases("mean_absolute_error median_absolute_error", MANY + 2**62, PICKED + 2**62),
    *cases("mean_pinball_loss d2_pinball_score", Y, PRED, {"alpha": 0.9}),
    *cases("mean_tweedie_deviance d2_tweedie_score", Y, PRED, {}, {"power": 1.5}),
    *cases(f"{RATIOS} {AGREEMENTS} positive_likelihood_ratio", BINARY, GUESSED),
    *cases("f1_score", BINARY, GUESSED, {"pos_label": 0}, {"average": None}),
    *cases("fbeta_score", BINARY, GUESSED, {"beta": 2}),
    *cases(RATIOS, MANY, PICKED_OF_MANY, *AVERAGES, AVERAGES[1] | {"labels": [7, 99, 3]}),
    *cases("precision_score", MANY, PICKED_OF_MANY, {"average": "macro", "zero_division": np.nan}),
    *cases(f"{AGREEMENTS} hamming_loss zero_one_loss", MANY, PICKED_OF_MANY),
    *cases("cohen_kappa_score", MANY, PICKED_OF_MANY, {"weights": "quadratic"}),
    *cases("confusion_matrix", CLASSES, PICKED, {}, {"labels": [2, 0], "normalize": "true"}),
    *cases("multilabel_confusion_matrix", CLASSES, PICKED),
    *cases("accuracy_score", CLASSES, PICKED, {"normalize": False}),
    *cases("f1_score", INDICATORS, SET, *AVERAGES, {"average": "samples", "zero_division": 0}),
    *cases("accuracy_score hamming_loss", scipy.sparse.csr_array(INDICATORS), SET),
    *cases("f1_score", *map(scipy.sparse.csr_array, (INDICATORS, SET)), AVERAGES[1]),
    *cases("log_loss brier_score_loss hinge_loss d2_log_loss_score d2_brier_score", BINARY, SCORES),
    *cases("log_loss brier_score_loss hinge_loss top_k_accuracy_score", CLASSES, ROWS),
    *cases("d2_log_loss_score d2_brier_score calibration_error", CLASSES, ROWS),
    *cases("log_loss brier_score_loss", INDICATORS, ROWS),
    *cases("calibration_error", BINARY, SCORES, {}, {"strategy": "quantile", "norm": "max"}),
    *cases(AREAS, BINARY, SCORES),
    *cases("roc_auc_score", BINARY, SCORES, {"max_fpr": 0.3}),
    *cases("roc_auc_score", CLASSES, ROWS, {"multi_class": "ovr", "average": "weighted"}),
    *cases(AREAS, MIXED, ROWS, *({"average": a} for a in ("macro", "micro", "samples", None))),
    *cases("ndcg_score coverage_error label_ranking_loss", INDICATORS, ROWS),
    *cases("concordance_index", SURVIVAL, SCORES),
    (fastloss.Huber(delta=0.5), YS, PREDS, {}),
    (fastloss.RMSE(), Y, PRED, {}),
    (fastloss.MAE(), np.ma.array(Y, mask=BINARY), PRED, {"reduction": "sum"}),
    (fastloss.pinball, Y, PRED, {"quantile": 0.9}),
    (fastloss.GaussianNLL(), Y, PREDS[:, :2], {}),
    (fastloss.SoftmaxCrossEntropy(class_weight=[1, 2, 3], ignore_index=1), CLASSES, ROWS, {}),
    (fastloss.SoftmaxCrossEntropy(axis=1), INDICATORS * 1, YS[:, None] * ROWS[..., None], {}),
]


def looped(metric, y, pred, weights=None, /, **options):
    def of(rows):
        weighted = {} if weights is None else {"sample_weight": weights[rows]}
        return metric(y[rows], pred[rows], **weighted, **options)

    return [of(np.flatnonzero(key == GROUPS)) for key in np.unique(GROUPS)]


@pytest.mark.filterwarnings("ignore:y_pred has classes")
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["", "weighted"])
@pytest.mark.parametrize(("metric", "y", "pred", "options"), CASES)
def test_one_pass_equals_the_loop(metric, y, pred, options, weights, monkeypatch):
    monkeypatch.setattr(implementation, "_in_a_loop", None)
    keys, values = by_group(metric, y, pred, GROUPS, sample_weight=weights, **options)
    assert keys.tolist() == list("abcde")
    expected = np.array(looped(metric, y, pred, weights, **options), float)
    np.testing.assert_allclose(values, expected, rtol=1e-11, atol=1e-14, strict=True)


def test_metrics_without_weights():
    for metric, y, pred in [
        (metrics.max_error, Y, PRED),
        (functools.partial(metrics.roc_auc_score, multi_class="ovo"), CLASSES, ROWS),
    ]:
        np.testing.assert_allclose(by_group(metric, y, pred, GROUPS)[1], looped(metric, y, pred))


@pytest.mark.parametrize(
    "metric",
    [
        metrics.dcg_score,
        functools.partial(metrics.ndcg_score, k=5),
        metrics.mean_reciprocal_rank,
        metrics.coverage_error,
        metrics.label_ranking_loss,
        metrics.label_ranking_average_precision_score,
    ],
)
def test_each_group_is_one_query(metric):
    expected = looped(lambda y, score: metric(y[None], score[None]), BINARY, SCORES)
    np.testing.assert_allclose(by_group(metric, BINARY, SCORES, GROUPS)[1], expected, rtol=1e-13)
    with pytest.raises(ValueError, match="constant within a group"):
        by_group(metric, BINARY, SCORES, GROUPS, sample_weight=WEIGHTS)


@pytest.mark.parametrize("count", [1, 3000, 90_000])
def test_any_number_of_groups_and_of_threads(count, isa):
    y, pred = np.random.default_rng(0).random((2, 90_000))
    groups, results = np.arange(90_000) * 7 % count, []
    for threads in 1, 3:
        fastloss.set_num_threads(threads)
        with warnings.catch_warnings(action="ignore"):
            results.append([by_group(metrics.mean_squared_error, y, pred, groups)[1]])
            for metric in metrics.roc_auc_score, metrics.ndcg_score, metrics.f1_score:
                results[-1].append(by_group(metric, y > 0.5, pred > 0.3, groups)[1])
    np.testing.assert_array_equal(*results)
    right = np.bincount(groups, (y - pred) ** 2) / np.bincount(groups)
    np.testing.assert_allclose(results[0][0], right, rtol=1e-12)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.roc_auc_score, [1, np.nan, np.nan, np.nan]),
        (sklearn.metrics.roc_auc_score, [1, np.nan, np.nan, np.nan]),
        (metrics.average_precision_score, [1, np.nan, 1, np.nan]),
        (metrics.precision_score, [1, np.nan, 1, np.nan]),
        (functools.partial(metrics.precision_score, zero_division=0), [1, 0, 1, np.nan]),
        (metrics.r2_score, [1, 1, np.nan, np.nan]),
        (metrics.ndcg_score, [1, 0, np.nan, np.nan]),
        (metrics.log_loss, [0, 0, 0, np.nan]),
        (fastloss.MSE(), [0, 0, 0, np.nan]),
    ],
)
def test_undefined_groups_are_nan_with_one_warning(metric, expected):
    y, groups, weights = [0, 1, 0, 0, 1, 0, 1], [1, 1, 2, 2, 3, 4, 4], [1, 1, 1, 1, 1, 0, 0]
    with pytest.warns(UndefinedMetricWarning, match=r"in \d of 4 groups") as caught:
        values = by_group(metric, y, y, groups, sample_weight=weights)[1]
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_allclose(values, expected, atol=1e-15)


def test_any_callable_on_a_frame():
    table = pd.DataFrame({"y": Y, "pred": PRED, "day": pd.Categorical(GROUPS)}).iloc[::-1]
    keys, values = by_group(lambda y, pred: np.corrcoef(y, pred)[0, 1], *map(table.get, table))
    expected = table.groupby("day", observed=True).apply(
        lambda rows: rows.y.corr(rows.pred), include_groups=False
    )
    pd.testing.assert_series_equal(pd.Series(values, keys), expected, check_index=False)
    curves = by_group(metrics.roc_curve, BINARY, SCORES, GROUPS)[1]
    np.testing.assert_array_equal(curves[2], looped(metrics.roc_curve, BINARY, SCORES)[2])


def test_an_override_is_honoured():
    class Doubled(fastloss.MSE):
        def __call__(self, *args, **options):
            return 2 * super().__call__(*args, **options)

    assert by_group(Doubled(), [0, 0], [1, 3], ["a", "b"])[1].tolist() == [2, 18]


def test_losses_that_couple_rows():
    for loss, y in (fastloss.CoxNLL(), SURVIVAL), (fastloss.ListwiseSoftmax(), CLASSES):
        np.testing.assert_allclose(by_group(loss, y, SCORES, GROUPS)[1], looped(loss, y, SCORES))
    interval = metrics.bootstrap(loss, y, SCORES, groups=GROUPS, n_resamples=2)
    assert interval.estimate == pytest.approx(loss(y, SCORES, groups=GROUPS))


def test_a_defined_loss():
    @fastloss.define
    def Cubed(y, pred):
        return abs(pred - y) ** 3

    np.testing.assert_allclose(by_group(Cubed(), [0, 0, 0], [1, 3, 2], [5, 7, 5])[1], [4.5, 27])


def test_groups_of_very_different_scales():
    y, pred, groups = np.zeros(4, "f4"), np.float32([1e-30, 1e-30, 1e-5, 1e-5]), [0, 0, 1, 1]
    np.testing.assert_allclose(by_group(fastloss.RMSE(), y, pred, groups)[1], pred[::2], rtol=1e-6)
    values = by_group(fastloss.MAE(), y, pred, groups, sample_weight=pred[[0, 0, 2, 2]])[1]
    np.testing.assert_allclose(values, pred[::2], rtol=1e-6)


@pytest.mark.parametrize(
    "metric",
    [
        metrics.mean_squared_error,
        metrics.roc_auc_score,
        metrics.f1_score,
        metrics.log_loss,
        metrics.ndcg_score,
        metrics.calibration_error,
    ],
)
def test_errors_name_the_caller_s_row(metric):
    with pytest.raises(ValueError, match=r"\[2\] is nan"):
        by_group(metric, [0, 1, 0, 1], [0, 1, np.nan, 1], [1, 1, 0, 0])
    with pytest.raises(ValueError, match="3 labels, but there are 4 rows"):
        by_group(metric, [0, 1, 0, 1], [0, 1, 0, 1], [1, 1, 0])
    with pytest.raises(TypeError, match="typo"):
        by_group(metric, [0, 1, 0, 1], [0, 1, 0, 1], [1, 1, 0, 0], typo=1)


def test_a_bad_truth_for_a_loss():
    with pytest.raises(ValueError, match=r"y_true\[2\] is -1"):
        by_group(fastloss.PoissonNLL(), [0, 1, -1, 1], [0, 1, 0, 1], [1, 1, 0, 0])
