"""scikit-learn's scorers, under its names, around the metrics of this package."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from fastloss._losses.base import BaseLoss
from fastloss.metrics import _classification as labels
from fastloss.metrics import _probability as probability
from fastloss.metrics import _ranking as ranking
from fastloss.metrics import _regression as regression
from fastloss.metrics._calibration import calibration_error
from fastloss.metrics._checks import reject
from fastloss.metrics._model_scorer import ModelScorer

_PROBABILITY = {"response_method": "predict_proba"}
_ANY_SCORE = {"response_method": ("decision_function", "predict_proba")}

# The arguments of `make_scorer`. A name that starts with "neg_" is of a loss.
_RECIPES: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "r2": (regression.r2_score, {}),
    "explained_variance": (regression.explained_variance_score, {}),
    "d2_absolute_error_score": (regression.d2_absolute_error_score, {}),
    **{
        f"neg_{metric.__name__}": (metric, {})
        for metric in (
            regression.max_error,
            regression.mean_absolute_error,
            regression.mean_absolute_percentage_error,
            regression.mean_gamma_deviance,
            regression.mean_poisson_deviance,
            regression.mean_squared_error,
            regression.mean_squared_log_error,
            regression.median_absolute_error,
            regression.root_mean_squared_error,
            regression.root_mean_squared_log_error,
        )
    },
    "accuracy": (labels.accuracy_score, {}),
    "balanced_accuracy": (labels.balanced_accuracy_score, {}),
    "matthews_corrcoef": (labels.matthews_corrcoef, {}),
    "positive_likelihood_ratio": (labels.positive_likelihood_ratio, {"replace_undefined_by": 1.0}),
    "neg_negative_likelihood_ratio": (
        labels.negative_likelihood_ratio,
        {"replace_undefined_by": 1.0},
    ),
    **{
        metric.__name__.removesuffix("_score") + f"_{average}".removesuffix("_binary"): (
            metric,
            {"average": average} | ({} if average == "binary" else {"pos_label": None}),
        )
        for metric in (
            labels.precision_score,
            labels.recall_score,
            labels.specificity_score,
            labels.f1_score,
            labels.jaccard_score,
        )
        for average in ("binary", "macro", "micro", "samples", "weighted")
    },
    "neg_log_loss": (probability.log_loss, _PROBABILITY),
    "neg_brier_score": (probability.brier_score_loss, _PROBABILITY),
    "neg_calibration_error": (calibration_error, _PROBABILITY),
    "d2_log_loss_score": (probability.d2_log_loss_score, _PROBABILITY),
    "d2_brier_score": (probability.d2_brier_score, _PROBABILITY),
    "top_k_accuracy": (probability.top_k_accuracy_score, _ANY_SCORE),
    "average_precision": (ranking.average_precision_score, _ANY_SCORE),
    "roc_auc": (ranking.roc_auc_score, _ANY_SCORE),
    **{
        f"roc_auc_{scheme}_{average}".removesuffix("_macro"): (
            ranking.roc_auc_score,
            {**_PROBABILITY, "multi_class": scheme, "average": average},
        )
        for scheme in ("ovr", "ovo")
        for average in ("macro", "weighted")
    },
}


def sklearn_metrics(name: str) -> ModuleType:
    """`sklearn.metrics`, or an error that says that `name` needs it."""
    try:
        return import_module("sklearn.metrics")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"fastloss.metrics.{name} needs scikit-learn, which is not installed: run "
            "`pip install scikit-learn`",
            name=error.name,
        ) from error


def get_scorer_names() -> list[str]:
    """The names that `get_scorer` knows: scikit-learn's, and those of the metrics that it lacks."""
    theirs = sklearn_metrics("get_scorer_names").get_scorer_names()
    return sorted({*_RECIPES, "concordance_index", *theirs})


def get_scorer(scoring: Any) -> Any:
    """A scikit-learn scorer, for `scoring=`. A function or None is returned as it is.

    That of a loss object is minus the loss of a regressor's predictions, with the links applied.
    """
    if isinstance(scoring, BaseLoss):
        sklearn_metrics("get_scorer")
        return ModelScorer(scoring)
    if scoring is None or callable(scoring):
        return scoring
    theirs = sklearn_metrics("get_scorer")
    if not isinstance(scoring, str) or scoring not in get_scorer_names():
        reject("scoring", scoring, "a callable or one of get_scorer_names()")
    if scoring == "concordance_index":
        return ModelScorer(None)
    if scoring not in _RECIPES:
        return theirs.get_scorer(scoring)
    metric, options = _RECIPES[scoring]
    return theirs.make_scorer(metric, greater_is_better=not scoring.startswith("neg_"), **options)
