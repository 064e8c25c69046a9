"""Losses as users write them. Several have a compiled twin."""

import numpy as np
from scipy import special

import fastloss
from fastloss import define


@define
def Asymmetric(y, pred, *, over=3.0):
    r = pred - y
    return np.where(r > 0, over, 1.0) * r**2


@define
def Newsvendor(demand, stock, *, margin=4.0, waste=1.0):
    return margin * np.maximum(demand - stock, 0) + waste * np.maximum(stock - demand, 0)


@define
def Huber(y, pred, *, delta=1.0):
    size = abs(pred - y)
    return np.where(size <= delta, 0.5 * size**2, delta * (size - 0.5 * delta))


@define
def Cauchy(y, pred, *, scale=1.0):
    return np.log(1 + ((pred - y) / scale) ** 2)


@define
def Linex(y, pred, *, a=0.5):
    return np.exp(a * (pred - y)) - a * (pred - y) - 1


@define(link="log")
def Poisson(y, z):
    return np.exp(z) - y * z


@define(link="log")
def Gamma(y, z):
    return z + y * np.exp(-z)


@define(link="logit")
def Logistic(y, z):
    p = 1 / (1 + np.exp(-z))
    return -(y * np.log(p) + (1 - y) * np.log(1 - p))


@define(link=("identity", "log"))
def Gaussian(y, mean, log_var):
    return (np.log(2 * np.pi) + log_var + (mean - y) ** 2 * np.exp(-log_var)) / 2


@define(link=("identity", "log"))
def Laplace(y, mean, log_scale):
    return np.abs(y - mean) * np.exp(-log_scale) + log_scale + np.log(2)


@define(link="log")
def NegativeBinomial(y, log_mean, log_size):
    size, log_total = np.exp(log_size), np.logaddexp(log_mean, log_size)
    choices = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
    return size * (log_total - log_size) + y * (log_total - log_mean) - choices


@define(n_truths=2)
def Interval(low, high, pred):
    return np.maximum(low - pred, 0) ** 2 + np.maximum(pred - high, 0) ** 2


TWINS = {
    "huber": (Huber(delta=0.7), fastloss.Huber(delta=0.7)),
    "pinball": (Newsvendor(margin=0.8, waste=0.2), fastloss.Pinball(quantile=0.8)),
    "poisson": (Poisson(), fastloss.PoissonNLL()),
    "gamma": (Gamma(), fastloss.GammaNLL()),
    "logistic": (Logistic(), fastloss.SigmoidCrossEntropy()),
    "gaussian": (Gaussian(), fastloss.GaussianNLL()),
}


def draw(loss, n, dtype=np.float64, seed=0):
    """Truth between 0 and 1, which suits all the twins, and predictions."""
    rng, columns = np.random.default_rng(seed), len(loss.spec.predictions)
    shape = (n, columns) if columns > 1 else (n,)
    return rng.uniform(0.01, 1, n).astype(dtype), rng.normal(size=shape).astype(dtype)
