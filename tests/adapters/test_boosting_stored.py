"""Pickled estimators, objectives and metrics are a stored format."""

import warnings

import numpy as np
import pytest
from boosters import LIGHTGBM, XGBOOST, both
from numpy.testing import assert_allclose
from storage import opened

import fastloss

X = np.arange(120.0).reshape(-1, 1)
NEW = np.array([[10.0], [110.0]])
COUNT = np.arange(120) // 10 + np.arange(120) % 3
NAMES = np.array(["low", "middle", "high"])[np.arange(120) // 40]

# The estimator, its loss and labels, and what LightGBM's and XGBoost's predicted when written.
CASES = {
    "poisson": ("Regressor", fastloss.PoissonNLL(), COUNT, [4.89822, 7.58091], [4.37136, 8.15796]),
    "gaussian": (
        "Regressor",
        fastloss.GaussianNLL(),
        COUNT,
        [[4.88, 13.13593], [8.1179, 13.19707]],
        [[5.03944, 12.63009], [8.15184, 12.62107]],
    ),
    "focal": (
        "Classifier",
        fastloss.SigmoidFocal(),
        NAMES == "high",
        [[0.62453, 0.37547], [0.48103, 0.51897]],
        [[0.64863, 0.35137], [0.4504, 0.5496]],
    ),
    "classes": (
        "Classifier",
        None,
        NAMES,
        [[0.20462, 0.59076, 0.20462], [0.59076, 0.20462, 0.20462]],
        [[0.1954, 0.60693, 0.19767], [0.60136, 0.19815, 0.20049]],
    ),
}


def stored(library, name, make):
    with warnings.catch_warnings():  # XGBoost warns of any pickle from an earlier release.
        warnings.filterwarnings("ignore", message="(?s).*loading a serialized model")
        return opened(f"{library.adapter.__name__.removeprefix('fastloss.')}/{name}", make)


@both
@pytest.mark.parametrize("name", CASES)
def test_a_stored_estimator_opens(library, name):
    kind, loss, y, *predictions = CASES[name]
    fresh = getattr(library.adapter, kind)(loss, n_estimators=2, **library.params).fit(X, y)
    model = stored(library, name, lambda: fresh)
    assert type(model) is type(fresh) and model.loss == loss
    got = getattr(model, "predict_proba", model.predict)(NEW)
    assert_allclose(got, predictions[library is XGBOOST], rtol=1e-4)
    if kind == "Classifier":
        assert list(model.predict(NEW)) == list(y[[10, 110]])
    assert_allclose(library.raw(model.fit(X, y), NEW), library.raw(fresh, NEW))


@both
def test_stored_objectives_and_metrics_open(library):
    def parts():
        names = "objective", "sklearn_objective", "metric", "sklearn_metric"
        made = [getattr(library.adapter, name)(fastloss.Huber(delta=2.0)) for name in names]
        return (
            made if library is LIGHTGBM else [*made, library.adapter.metric(made[0].loss, scale=9)]
        )

    assert stored(library, "parts", parts) == parts()
