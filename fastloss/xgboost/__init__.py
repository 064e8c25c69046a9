"""fastloss's losses as XGBoost objectives and metrics, and estimators that train with them."""

from fastloss._core.extras import needs_extra

with needs_extra("xgboost", "xgboost"):
    from fastloss._boosting.start import starting_score
    from fastloss.xgboost._estimators import Classifier, Regressor, fit
    from fastloss.xgboost._parts import metric, objective, sklearn_metric, sklearn_objective
    from fastloss.xgboost._training import cv, train

__all__ = [
    "Classifier",
    "Regressor",
    "cv",
    "fit",
    "metric",
    "objective",
    "sklearn_metric",
    "sklearn_objective",
    "starting_score",
    "train",
]
