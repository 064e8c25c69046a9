"""A row of the table with inputs drawn for it, and how far a result is from the right one."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pytest
from draws import ORDINARY
from structured import STRUCTURED
from table import LOSSES, Loss

import fastloss
from fastloss import reference
from fastloss._core import runtime

BOUND = 4  # eps, as docs/accuracy.md promises
ORACLE_BOUND = 3  # float64 eps, which test_reference.py holds the oracle to
DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Variant:
    """A loss with one kind of truth and one set of options."""

    loss: Loss
    position: int = 0

    def __str__(self):
        options = self.loss.variants[self.position][1]
        return "-".join([self.loss.name, str(self.position), *options])

    def draw(self, n=23, dtype="float64", *, classes=5, reach=ORDINARY, seed=0):
        """`n` samples: predictions of shape `(n,)`, or `(n, classes)` for a class loss."""
        draw, options = self.loss.variants[self.position]
        classes = max(classes, self.loss.fewest_classes)
        rng = np.random.default_rng([zlib.crc32(str(self).encode()), n, classes, reach, seed])
        largest = np.inf if self.loss.structured else np.finfo(dtype).max  # A time may be inf.
        with np.errstate(over="ignore", under="ignore"):
            args = draw(rng, (n, classes) if self.loss.rows else (n,), reach)
            args = [
                a if a.dtype.kind == "i" else a.clip(-largest, largest).astype(dtype) for a in args
            ]
        options = {name: x(classes) if callable(x) else x for name, x in options.items()}
        return Problem(self.loss, tuple(args), options)


@dataclass(frozen=True)
class Problem:
    loss: Loss
    args: tuple
    options: dict

    @property
    def predictions(self):
        return self.args[self.loss.has_truth :]

    @property
    def pred(self):
        return self.predictions[0]

    @property
    def dtype(self):
        return self.pred.dtype

    @property
    def has_indices(self):
        return not self.loss.structured and self.args[0].shape != self.pred.shape

    @property
    def dense(self):
        """The arguments, with class indices as one-hot rows."""
        if not self.has_indices:
            return self.args
        return self.args[0][:, None] == np.arange(self.pred.shape[-1]), self.pred

    @property
    def reductions(self):
        has_values = self.loss.spec.coupling not in ("risk_sets", "overlap")
        return ("mean", "sum", "none")[: 1 if self.loss.name == "rmse" else 2 + has_values]

    def with_args(self, *args):
        return replace(self, args=args)

    def map(self, change):
        return self.with_args(*map(change, self.args))

    def build(self):
        return getattr(fastloss, self.loss.class_name)(**self.options)

    def keywords(self, reduction="mean", **keywords):
        return keywords if self.loss.name == "rmse" else {"reduction": reduction, **keywords}

    def call(self, module=fastloss, **keywords):
        function = getattr(module, self.loss.name)
        return function(*self.args, **{**self.options, **self.keywords(**keywords)})

    def run(self, module=fastloss, **keywords):
        """The value and then each gradient, in one flat tuple."""
        return flatten(self.call(module, return_grad=True, **keywords))

    def mean_weights(self, weights):
        """Each sample's weight over the mean's denominator, in long double."""
        weights, class_weight = weights.astype(np.longdouble), self.options.get("class_weight")
        shares = 1 if class_weight is None else self.dense[0].astype(np.longdouble) @ class_weight
        return weights / (np.sum(weights * shares) or 1)

    def sizes(self, sample_weight=None, reduction="none"):
        """The larger terms of the value and of each gradient, weighted and reduced as those are."""
        wide = [array.astype(np.longdouble) for array in self.dense]
        wide += [float(np.finfo(self.dtype).eps)] * self.loss.terms_take_eps
        weight = np.ones(len(self.pred)) if sample_weight is None else np.asarray(sample_weight)
        if reduction == "mean":
            weight = self.mean_weights(weight)
        with np.errstate(all="ignore"):
            value, *grads = map(np.nan_to_num, self.loss.terms(*wide, **self.options))
            value = value * weight
            grads = [grad * self.per_entry(weight) for grad in grads]
            return value if reduction == "none" else value.sum(), *grads

    def growth(self):
        """The factor by which each sample's bound may grow with a scaled exponent."""
        if self.loss.exponent is None:
            return np.ones(len(self.pred))
        with np.errstate(all="ignore"):
            wide = [array.astype(np.longdouble) for array in self.dense]
            exponent = np.nan_to_num(self.loss.exponent(*wide, **self.options))
        return np.ones(len(self.pred)) + exponent.astype(float) / BOUND

    def per_entry(self, per_sample):
        return per_sample.reshape(-1, *[1] * (self.pred.ndim - 1))

    def oracle_judge(self, sample_weight=None, reduction="mean", expected=None):
        """A judge that allows for the oracle's own error. `expected` stands in for its result."""
        expected = expected or self.run(reference, sample_weight=sample_weight, reduction=reduction)
        bound = self.loss.bound + ORACLE_BOUND * np.finfo(float).eps / np.finfo(self.dtype).eps
        return Judge(self, expected, bound, sample_weight, reduction)

    def assert_right(self, got, sample_weight=None, reduction="mean", expected=None):
        """Hold a result from `run` to the oracle's."""
        self.oracle_judge(sample_weight, reduction, expected).check(got)

    def check(self, expected=None, **keywords):
        """Hold every instruction set to the oracle, with and without the gradient."""
        judge = self.oracle_judge(expected=expected, **keywords)
        for _ in each_isa():
            judge.check(self.run(**keywords))
            judge.check([self.call(**keywords)])


class Judge:
    """The right result of one problem, and how far from it a value and its gradients may be."""

    def __init__(self, problem, expected, bound=BOUND, sample_weight=None, reduction="none"):
        self.problem, self.bound = problem, bound
        self.reduction = reduction if reduction in problem.reductions else "mean"
        self.expected = [np.asarray(part) for part in expected]
        if problem.loss.structured:
            value, *grads = (abs(part[np.isfinite(part)]).max(initial=0) for part in self.expected)
            self.sizes = max(value, 1), *grads
        else:
            self.sizes = problem.sizes(sample_weight, self.reduction)
        self.class_weight = np.max(problem.options.get("class_weight", 1), initial=1)
        growth = problem.growth()
        self.growths = [growth if self.reduction == "none" else growth.max(initial=1)]
        self.growths += [problem.per_entry(growth)] * len(problem.predictions)

    def errors(self, got):
        """In eps: of the value, and of each gradient that `got` holds."""
        parts = zip(got, self.expected, self.sizes, strict=False)
        return [
            error_in_eps(a, b, self.problem.dtype, size, self.class_weight) for a, b, size in parts
        ]

    def allowing_for_exponent(self, errors):
        return [error / growth for error, growth in zip(errors, self.growths, strict=False)]

    def fault(self, got):
        """A description of the worst error beyond the bound, or None."""
        problem = self.problem
        for part, error in enumerate(self.allowing_for_exponent(self.errors(got))):
            if np.any(error > self.bound):
                at = np.unravel_index(np.argmax(error), np.shape(error))
                inputs = [np.ravel(a[at[:1]])[:12].tolist() for a in problem.args]
                options = {name: np.ravel(x)[:5].tolist() for name, x in problem.options.items()}
                return (
                    f"{problem.loss.name} {options} {problem.dtype}{problem.pred.shape} "
                    f"{self.reduction} on {runtime.current_isa()}: "
                    f"{'gradient' if part else 'value'}{[*map(int, at)]} is "
                    f"{np.asarray(got[part])[at]}, not {float(self.expected[part][at])}: "
                    f"{np.max(error):.3g} eps, for {inputs}"
                )
        return None

    def check(self, got):
        if fault := self.fault(got):
            pytest.fail(fault)


def each_isa():
    """Select each instruction set in turn, so that a slow expectation is worked out only once."""
    for name in runtime.supported_isas():
        runtime.select_isa(name)
        yield name


def flatten(result):
    if not isinstance(result, tuple):
        return (result,)
    return tuple(part for item in result for part in flatten(item))


def error_in_eps(got, expected, dtype, size=0, weight=1):
    """The distance relative to `expected`, or to `size` if that is larger.

    A result too large for `dtype` may be infinite, and one that is below its smallest normal
    number before `weight` multiplies it may be 0. Any other NaN or infinity has to match.
    """
    limits = np.finfo(dtype)
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    wide = np.result_type(expected, float)
    with np.errstate(all="ignore"):
        got, expected = got.astype(wide), expected.astype(wide)
        scale = np.maximum(abs(expected), np.clip(size, limits.tiny, limits.max).astype(wide))
        error = abs(got - expected) / scale / limits.eps
        agree = np.isnan(got) & np.isnan(expected)
        agree |= np.isinf(got) & (expected * np.sign(got) >= limits.max * (1 - BOUND * limits.eps))
        agree |= np.maximum(abs(expected), abs(got)) <= float(limits.tiny) * weight
    return np.where(agree, 0, np.where(np.isnan(error), np.inf, error))


def assert_identical(got, expected):
    for a, b in zip(flatten(got), flatten(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


TABLE = LOSSES + STRUCTURED
ALL_VARIANTS = [Variant(loss, i) for loss in TABLE for i in range(len(loss.variants))]
VARIANTS = [v for v in ALL_VARIANTS if not v.loss.structured]
# Each loss with default options; a class loss twice, with indices and with distributions.
PLAIN = [v for v in VARIANTS if v.position <= v.loss.rows]
ALL_PLAIN = PLAIN + [Variant(loss) for loss in STRUCTURED]


def is_separable(loss):
    """Whether a truth and a prediction may be cut into batches, with samples on any axes."""
    return not (loss.spec.couples_rows or loss.spec.own_call)


def has_hessian(loss):
    return not loss.spec.own_call


def variant(name, position=0):
    return next(v for v in ALL_VARIANTS if (v.loss.name, v.position) == (name, position))


def over(variants, where=lambda loss: True):
    return pytest.mark.parametrize("variant", [v for v in variants if where(v.loss)], ids=str)


both_dtypes = pytest.mark.parametrize("dtype", DTYPES)
# For conventions that the oracle must follow too.
both_modules = pytest.mark.parametrize("module", [fastloss, reference], ids=["kernels", "oracle"])


def assert_near(got, expected, dtype="float64"):
    """Equal but for rounding, for ordinary inputs that reach one result by different routes."""
    tolerance = 16 * float(np.finfo(dtype).eps)
    for a, b in zip(flatten(got), flatten(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        largest = np.max(np.abs(b), initial=0, where=np.isfinite(b))
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * min(largest, 1))
