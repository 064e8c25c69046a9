"""Scorers for scikit-learn's model selection, under its names."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastloss.metrics import _classification as labels
from fastloss.metrics import _probability as probability
from fastloss.metrics import _ranking as ranking
from fastloss.metrics import _regression as regression
from fastloss.metrics._checks import reject

_PROBABILITY = ("predict_proba",)
_ANY_SCORE = ("decision_function", "predict_proba")


class _Recipe(NamedTuple):
    metric: Callable[..., Any]
    methods: tuple[str, ...] = ("predict",)  # The first that the estimator has is called.
    options: tuple[tuple[str, Any], ...] = ()


_RECIPES = {
    "r2": _Recipe(regression.r2_score),
    "explained_variance": _Recipe(regression.explained_variance_score),
    "d2_absolute_error_score": _Recipe(regression.d2_absolute_error_score),
    **{
        f"neg_{metric.__name__}": _Recipe(metric)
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
    "accuracy": _Recipe(labels.accuracy_score),
    "balanced_accuracy": _Recipe(labels.balanced_accuracy_score),
    "matthews_corrcoef": _Recipe(labels.matthews_corrcoef),
    **{
        metric.__name__.removesuffix("_score") + f"_{average}".removesuffix("_binary"): _Recipe(
            metric,
            options=(("average", average), ("pos_label", 1 if average == "binary" else None)),
        )
        for metric in (
            labels.precision_score,
            labels.recall_score,
            labels.f1_score,
            labels.jaccard_score,
        )
        for average in ("binary", "macro", "micro", "samples", "weighted")
    },
    "neg_log_loss": _Recipe(probability.log_loss, _PROBABILITY),
    "neg_brier_score": _Recipe(probability.brier_score_loss, _PROBABILITY),
    "d2_log_loss_score": _Recipe(probability.d2_log_loss_score, _PROBABILITY),
    "d2_brier_score": _Recipe(probability.d2_brier_score, _PROBABILITY),
    "top_k_accuracy": _Recipe(probability.top_k_accuracy_score, _ANY_SCORE),
    "average_precision": _Recipe(ranking.average_precision_score, _ANY_SCORE),
    "roc_auc": _Recipe(ranking.roc_auc_score, _ANY_SCORE),
    **{
        f"roc_auc_{scheme}_{average}".removesuffix("_macro"): _Recipe(
            ranking.roc_auc_score, _PROBABILITY, (("multi_class", scheme), ("average", average))
        )
        for scheme in ("ovr", "ovo")
        for average in ("macro", "weighted")
    },
}


class Scorer:
    """Called as `scorer(estimator, X, y_true)`; higher is better.

    Pickles are for passing a scorer between processes of one version, not for storage.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        # TunedThresholdClassifierCV takes a scorer apart by these three names.
        self._score_func, self._methods, options = _RECIPES[name]
        self._sign, self._kwargs = -1 if name.startswith("neg_") else 1, dict(options)
        self._requests: dict[str, bool | str | None] = {}

    def __repr__(self) -> str:
        return f"fastloss.metrics.get_scorer({self.name!r})"

    def __call__(
        self, estimator: Any, X: Any, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> float:
        metric, methods, options = self._score_func, self._methods, dict(self._kwargs)
        if sample_weight is not None:
            options["sample_weight"] = sample_weight
        method = next((name for name in methods if hasattr(estimator, name)), None)
        if method is None:
            raise AttributeError(
                f"{self.name} needs {' or '.join(methods)}, which {type(estimator).__name__} lacks"
            )
        response = getattr(estimator, method)(X)
        if method != "predict" and hasattr(estimator, "classes_"):
            pos_label = (metric.__kwdefaults__ or {}).get("pos_label")
            response = _positive_scores(response, method, estimator.classes_, pos_label)
        return self._sign * metric(y_true, response, **options)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for `sample_weight`, as with its own scorers."""
        self._in_sklearn().set_score_request(**requests)  # For its checks.
        self._requests = self._requests | requests
        return self

    def get_metadata_routing(self) -> Any:
        return self._in_sklearn().get_metadata_routing()

    def _in_sklearn(self) -> Any:
        from sklearn.metrics import make_scorer

        scorer = make_scorer(self._score_func)
        return scorer.set_score_request(**self._requests) if self._requests else scorer

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this of every scorer in a dict."""
        return "sample_weight" in (self._score_func.__kwdefaults__ or {})


def _positive_scores(response: Any, method: str, classes: Any, pos_label: Any) -> Any:
    """One score for a binary problem, and one for each output of a multilabel one."""
    if isinstance(response, list):
        return np.column_stack([probabilities[:, -1] for probabilities in response])
    if len(classes) > 2 or np.ndim(classes[0]) > 0:
        return response
    classes = np.asarray(classes).tolist()
    if pos_label is not None and pos_label not in classes:
        raise ValueError(f"the positive label is {pos_label!r}, but the classes are {classes}")
    column = len(classes) - 1 if pos_label is None else classes.index(pos_label)
    if method == "decision_function":
        return response if column else -response
    if response.shape[1] < 2:
        raise ValueError("the classifier has seen only one class")
    return response[:, column]


def get_scorer_names() -> list[str]:
    """The names that `get_scorer` knows."""
    return sorted(_RECIPES)


def get_scorer(scoring: Any) -> Any:
    """The scorer of scikit-learn's name, for `scoring=`. A callable or None is returned as is."""
    if scoring is None or callable(scoring):
        return scoring
    if not isinstance(scoring, str) or scoring not in _RECIPES:
        reject("scoring", scoring, "a callable or one of get_scorer_names()")
    return Scorer(scoring)
