"""Random problems for the losses that couple rows, and how their derivatives are checked."""

from typing import NamedTuple

import numpy as np

import fastloss
from fastloss import reference

FUNCTIONS = {
    "CoxNLL": "cox_nll",
    "ListwiseSoftmax": "listwise_softmax",
    "PairwiseLogistic": "pairwise_logistic",
    "SigmoidDice": "sigmoid_dice",
    "SoftmaxDice": "softmax_dice",
}


class Problem(NamedTuple):
    loss: object
    y: np.ndarray
    z: np.ndarray
    data: dict

    def through(self, module, **options):
        function = getattr(module, FUNCTIONS[type(self.loss).__name__])
        return function(self.y, self.z, **self.loss._parameters(), **self.data, **options)

    def expected(self, **options):
        return self.through(reference, return_grad=True, **options)

    def bound(self):
        return self.loss.bind(self.y, **self.data)


def survival(n=60, *, ties="efron", times=12, late=False, strata=0, weighted=False, spread=1.0):
    rng = np.random.default_rng([n, times, late, strata])
    stop, data = rng.integers(1, times + 1, n), {}
    y = np.column_stack([np.floor(stop * rng.random(n) ** 0.5), stop, rng.random(n) < 0.7])
    if strata:
        data["groups"] = rng.integers(0, strata, n)
    if weighted:
        data["sample_weight"] = rng.integers(0, 5, n) * 0.7
    z = rng.normal(size=n) * spread
    return Problem(fastloss.CoxNLL(ties=ties), y if late else y[:, 1:], z, data)


def ranking(loss, n=60, *, groups=7, weighted=False, spread=1.0):
    rng = np.random.default_rng([n, groups])
    labels = (groups * rng.random(n) ** 2).astype(int)
    data = {"groups": labels}
    if weighted:
        data["sample_weight"] = (labels % 4 * 0.7) * (rng.random(n) < 0.9)
    return Problem(loss, rng.integers(0, 4, n), rng.normal(size=n) * spread, data)


def overlap(loss, shape=(3, 19, 4), *, soft=False, weighted=False, spread=1.0):
    rng = np.random.default_rng(shape)
    rows = shape if loss.axis is None else tuple(np.delete(shape, loss.axis))
    y = rng.random(shape)
    if not soft:
        y = y.argmax(loss.axis) if isinstance(loss, fastloss.SoftmaxDice) else y < 0.4
    data = {"sample_weight": rng.integers(0, 4, rows) * 0.7} if weighted else {}
    return Problem(loss, y, rng.normal(size=shape) * spread, data)


LISTS, PAIRS = fastloss.ListwiseSoftmax(), fastloss.PairwiseLogistic()
NDCG = fastloss.PairwiseLogistic(ndcg=True)
TVERSKY = {"alpha": 0.3, "beta": 0.9, "smooth": 0.5}

PROBLEMS = {
    "cox": survival(times=1000),
    "cox-efron": survival(strata=3, weighted=True),
    "cox-breslow": survival(ties="breslow", strata=3, weighted=True),
    "cox-late": survival(150, times=300, late=True),
    "cox-all": survival(late=True, strata=2, weighted=True),
    "lists": ranking(LISTS),
    "lists-weighted": ranking(LISTS, weighted=True),
    "pairs": ranking(PAIRS),
    "pairs-weighted": ranking(PAIRS, weighted=True),
    "ndcg": ranking(NDCG, 90, groups=2),
    "ndcg-weighted": ranking(NDCG, weighted=True),
    "softmax": overlap(fastloss.SoftmaxDice()),
    "softmax-ignored": overlap(fastloss.SoftmaxDice(ignore_index=1, per_sample=True), spread=3),
    "softmax-soft": overlap(fastloss.SoftmaxDice(axis=1, **TVERSKY), soft=True, weighted=True),
    "sigmoid": overlap(fastloss.SigmoidDice(axis=0)),
    "sigmoid-soft": overlap(
        fastloss.SigmoidDice(per_sample=True, **TVERSKY), soft=True, weighted=True
    ),
    "sigmoid-one": overlap(fastloss.SigmoidDice(axis=1), (3, 1, 5, 4), weighted=True),
    "sigmoid-none": overlap(fastloss.SigmoidDice(axis=None, per_sample=True), weighted=True),
}


def has_values(loss):
    return loss.spec.coupling == "groups" or getattr(loss, "per_sample", False)


def assert_close(got, expected, eps=16, dtype=np.float64):
    """Within `eps` roundings of the largest entry."""
    expected = np.asarray(expected)
    assert np.shape(got) == expected.shape
    allowed = eps * np.finfo(dtype).eps * abs(expected).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=allowed, equal_nan=False)


def check_first_order(problem, eps=16, **options):
    got = problem.through(fastloss, return_grad=True, **options)
    for part, expected in zip(got, problem.expected(**options), strict=True):
        assert_close(part, expected, eps, problem.z.dtype)


def check_second_order(problem):
    """The product against differences of the gradient, and the diagonal against the product."""
    bound, z = problem.bound(), problem.z
    v = np.cos(np.arange(z.size)).reshape(z.shape)
    ahead, behind = (bound.value_and_grad(z + step * v)[1] for step in (2**-17, -(2**-17)))
    rounding = 1e-10 * abs(ahead).max()
    np.testing.assert_allclose(bound.hessp(z, v), (ahead - behind) * 2**16, 1e-6, rounding)
    grad, diagonal = bound.grad_and_hess(z)
    assert_close(grad, bound.value_and_grad(z)[1])
    units = np.eye(z.size).reshape(-1, *z.shape)
    products = [bound.hessp(z, unit).flat[i] for i, unit in enumerate(units)]
    np.testing.assert_allclose(diagonal.ravel(), products, 1e-12, 1e-4 * rounding)
