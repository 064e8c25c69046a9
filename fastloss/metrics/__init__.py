"""`sklearn.metrics`, with its supervised metrics computed here, and scores by group, intervals,
calibration and concordance besides."""

from typing import Any as _Any

from fastloss._core.stored import public as _public
from fastloss.metrics._by_group.by_group import by_group
from fastloss.metrics._calibration import calibration_curve, calibration_error
from fastloss.metrics._classification import (
    accuracy_score,
    balanced_accuracy_score,
    class_likelihood_ratios,
    classification_report,
    cohen_kappa_score,
    confusion_matrix,
    f1_score,
    fbeta_score,
    hamming_loss,
    jaccard_score,
    matthews_corrcoef,
    multilabel_confusion_matrix,
    negative_likelihood_ratio,
    positive_likelihood_ratio,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
    specificity_score,
    zero_one_loss,
)
from fastloss.metrics._curves import (
    auc,
    confusion_matrix_at_thresholds,
    det_curve,
    metric_at_thresholds,
    precision_recall_curve,
    roc_curve,
)
from fastloss.metrics._model_scorer import ModelScorer as ModelScorer
from fastloss.metrics._probability import (
    brier_score_loss,
    d2_brier_score,
    d2_log_loss_score,
    hinge_loss,
    log_loss,
    top_k_accuracy_score,
)
from fastloss.metrics._queries import (
    coverage_error,
    dcg_score,
    label_ranking_average_precision_score,
    label_ranking_loss,
    mean_reciprocal_rank,
    ndcg_score,
)
from fastloss.metrics._ranking import average_precision_score, roc_auc_score
from fastloss.metrics._regression import (
    d2_absolute_error_score,
    d2_pinball_score,
    d2_tweedie_score,
    explained_variance_score,
    max_error,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_gamma_deviance,
    mean_pinball_loss,
    mean_poisson_deviance,
    mean_squared_error,
    mean_squared_log_error,
    mean_tweedie_deviance,
    median_absolute_error,
    r2_score,
    root_mean_squared_error,
    root_mean_squared_log_error,
)
from fastloss.metrics._resampling.bootstrap import BootstrapResult, bootstrap
from fastloss.metrics._scorer import get_scorer, get_scorer_names
from fastloss.metrics._scorer import sklearn_metrics as _sklearn_metrics
from fastloss.metrics._survival import concordance_index
from fastloss.metrics._warnings import UndefinedMetricWarning

__all__ = [
    "BootstrapResult",
    "UndefinedMetricWarning",
    "accuracy_score",
    "auc",
    "average_precision_score",
    "balanced_accuracy_score",
    "bootstrap",
    "brier_score_loss",
    "by_group",
    "calibration_curve",
    "calibration_error",
    "class_likelihood_ratios",
    "classification_report",
    "cohen_kappa_score",
    "concordance_index",
    "confusion_matrix",
    "confusion_matrix_at_thresholds",
    "coverage_error",
    "d2_absolute_error_score",
    "d2_brier_score",
    "d2_log_loss_score",
    "d2_pinball_score",
    "d2_tweedie_score",
    "dcg_score",
    "det_curve",
    "explained_variance_score",
    "f1_score",
    "fbeta_score",
    "get_scorer",
    "get_scorer_names",
    "hamming_loss",
    "hinge_loss",
    "jaccard_score",
    "label_ranking_average_precision_score",
    "label_ranking_loss",
    "log_loss",
    "matthews_corrcoef",
    "max_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_gamma_deviance",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_reciprocal_rank",
    "mean_squared_error",
    "mean_squared_log_error",
    "mean_tweedie_deviance",
    "median_absolute_error",
    "metric_at_thresholds",
    "multilabel_confusion_matrix",
    "ndcg_score",
    "negative_likelihood_ratio",
    "positive_likelihood_ratio",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "r2_score",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "root_mean_squared_error",
    "root_mean_squared_log_error",
    "specificity_score",
    "top_k_accuracy_score",
    "zero_one_loss",
]

for _name in __all__:  # A pickled scorer finds its metric here, wherever that is defined.
    _public(__name__)(globals()[_name])

# Without scikit-learn, asking for one of these says what to install.
_FROM_SKLEARN = [
    "ConfusionMatrixDisplay",
    "DetCurveDisplay",
    "DistanceMetric",
    "PrecisionRecallDisplay",
    "PredictionErrorDisplay",
    "RocCurveDisplay",
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "check_scoring",
    "cluster",
    "completeness_score",
    "consensus_score",
    "davies_bouldin_score",
    "euclidean_distances",
    "fowlkes_mallows_score",
    "homogeneity_completeness_v_measure",
    "homogeneity_score",
    "make_scorer",
    "mutual_info_score",
    "nan_euclidean_distances",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "pairwise",
    "pairwise_distances",
    "pairwise_distances_argmin",
    "pairwise_distances_argmin_min",
    "pairwise_distances_chunked",
    "pairwise_kernels",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
    "v_measure_score",
]


def __getattr__(name: str) -> _Any:
    if not name.startswith("_"):
        try:
            return getattr(_sklearn_metrics(name), name)
        except (AttributeError, ModuleNotFoundError):
            if name in _FROM_SKLEARN:
                raise
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
