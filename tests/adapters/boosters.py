"""One interface to LightGBM and XGBoost, and the data that they are tested on."""

# ruff: noqa: RUF012

from functools import cache

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import datasets

import fastloss.lightgbm
import fastloss.metrics
import fastloss.xgboost


class LightGBM:
    adapter = fastloss.lightgbm
    Regressor, Classifier = lightgbm.LGBMRegressor, lightgbm.LGBMClassifier
    params = {"verbose": -1, "n_jobs": 1, "max_bin": 63, "learning_rate": 0.2}
    names = {
        "sigmoid": "binary",
        "softmax": "multiclass",
        "mse": "l2",
        "pinball": "quantile",
        "mae": "l1",
    }
    raw_option = {"raw_score": True}

    def data(self, X, y, weight=None, start=None):
        start = None if start is None else self.adapter.init_score(start, len(X))
        return lightgbm.Dataset(X, y, weight=weight, init_score=start)

    def native(self, objective, data, rounds, quantile=None, **params):
        params = {**self.params, "objective": objective, "alpha": quantile, **params}
        return lightgbm.train(params, data, rounds)

    def raw(self, model, X):
        return model.predict(X, raw_score=True)

    def start_option(self, start, rows):
        return {"init_score": self.adapter.init_score(start, rows)}

    def reloaded(self, booster):
        return lightgbm.Booster(model_str=booster.model_to_string())


class XGBoost:
    adapter = fastloss.xgboost
    Regressor, Classifier = xgboost.XGBRegressor, xgboost.XGBClassifier
    params = {"n_jobs": 1, "max_bin": 63}
    names = {
        "sigmoid": "binary:logistic",
        "softmax": "multi:softprob",
        "mse": "reg:squarederror",
        "pinball": "reg:quantileerror",
        "mae": "reg:absoluteerror",
    }
    raw_option = {"output_margin": True}

    def data(self, X, y, weight=None, start=None):
        margin = None if start is None else np.full((len(X), *np.shape(start)), start)
        return xgboost.DMatrix(X, y, weight=weight, base_margin=margin, nthread=1)

    def native(self, objective, data, rounds, quantile=None, **params):
        params = {**self.params, **params}
        if callable(objective):
            return xgboost.train(params, data, rounds, obj=objective)
        if quantile is not None:
            params["quantile_alpha"] = quantile
        return xgboost.train({**params, "objective": objective}, data, rounds)

    def raw(self, model, X):
        booster = model if isinstance(model, xgboost.Booster) else model.get_booster()
        return booster.inplace_predict(X, predict_type="margin")

    def start_option(self, start, rows):
        return {"base_margin": np.full((rows, *np.shape(start)), start)}

    def reloaded(self, booster):
        return xgboost.Booster(model_file=booster.save_raw())


LIGHTGBM, XGBOOST = LightGBM(), XGBoost()
both = pytest.mark.parametrize("library", [LIGHTGBM, XGBOOST], ids=["lightgbm", "xgboost"])


def shuffled(X, y):
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], y[order].astype(float)


@cache
def diabetes():
    return shuffled(*datasets.load_diabetes(return_X_y=True))


@cache
def cancer():
    return shuffled(*datasets.load_breast_cancer(return_X_y=True))


@cache
def wine():
    return shuffled(*datasets.load_wine(return_X_y=True))


@cache
def digits():
    return shuffled(*datasets.load_digits(return_X_y=True))


@cache
def ink(*pixels):
    """The ink in some pixels of a scanned digit, a count from 0 to 16, from the pixels around."""
    images = digits()[0]
    return np.delete(images, pixels, axis=1)[:, 18:44], images[:, pixels].squeeze()


@cache
def simulated():
    """Three features, and a level near 100, a flag and a count that depend on them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3))
    signal = X @ [1.0, 0.7, 0.4] + 0.5 * rng.normal(size=900)
    return X, 100 + signal, (signal > 0) * 1, rng.poisson(20 * np.exp(signal / 3))


def split(X, y):
    cut = len(X) * 2 // 3
    return X[:cut], y[:cut], X[cut:], y[cut:]


def weights(rows):
    return np.random.default_rng(1).integers(0, 9, rows) / 4


def trained(library, loss, X, y, rounds=40, weight=None, **params):
    data = library.data(X, y, weight)
    return library.adapter.train(loss, {**library.params, **params}, data, rounds)
