"""Calls of defined losses: each of the interpreter's paths, with columns and array parameters."""

import numpy as np

import fastloss


@fastloss.define
def Newsvendor(y, pred):
    return np.maximum(4 * (y - pred), pred - y)


@fastloss.define(n_truths=2, link=("identity", "log"))
def Priced(y, price, mean, log_scale, *, cost):
    return cost * price * np.log1p(((y - mean) / np.exp(log_scale)) ** 2) + log_scale


def defined_calls(n, classes, dtype):
    y, pred = np.random.default_rng(n).random((2, n, classes, 2)).astype(dtype)
    weight = (np.arange(1, n + 1) % 4 / 2).astype(dtype)
    flat = y[:, 0, 0].copy(), pred[:, 0, 0].copy()
    for loss, args in (Newsvendor(), flat), (Priced(cost=np.arange(classes) + 1), (y, pred)):
        with_nan = args[1].copy()
        with_nan[-1] = np.nan
        yield loss.value_and_grad, *args
        yield lambda y, p, loss=loss: loss.value_and_grad(y, p, reduction="none"), args[0], with_nan
        yield lambda y, p, w, loss=loss: loss.grad_and_hess(y, p, sample_weight=w), *args, weight
        yield loss.hessp, *args, np.cos(args[1])
