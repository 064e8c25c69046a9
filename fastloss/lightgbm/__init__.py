"""fastloss's losses as LightGBM objectives and metrics, and estimators that train with them."""

from fastloss._core.extras import needs_extra

with needs_extra("lightgbm", "lightgbm"):
    from fastloss._boosting.start import starting_score
    from fastloss.lightgbm._estimators import Classifier, Regressor, fit
    from fastloss.lightgbm._parts import metric, objective, sklearn_metric, sklearn_objective
    from fastloss.lightgbm._start import add_start, init_score
    from fastloss.lightgbm._training import cv, train

__all__ = [
    "Classifier",
    "Regressor",
    "add_start",
    "cv",
    "fit",
    "init_score",
    "metric",
    "objective",
    "sklearn_metric",
    "sklearn_objective",
    "starting_score",
    "train",
]
