"""A row of the table with inputs drawn for it, and how far a result is from the right one."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pytest
from draws import ORDINARY
from table import LOSSES, Loss

import fastloss
from fastloss import _runtime, reference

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
        rng = np.random.default_rng([zlib.crc32(str(self).encode()), n, classes, reach, seed])
        largest = np.finfo(dtype).max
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
        return self.args[1:] or self.args

    @property
    def pred(self):
        return self.predictions[0]

    @property
    def dtype(self):
        return self.pred.dtype

    @property
    def has_indices(self):
        return self.args[0].shape != self.pred.shape

    @property
    def dense(self):
        """The arguments, with class indices as one-hot rows."""
        if not self.has_indices:
            return self.args
        return self.args[0][:, None] == np.arange(self.pred.shape[-1]), self.pred

    @property
    def reductions(self):
        return ("mean",) if self.loss.name == "rmse" else ("mean", "sum", "none")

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

    def sizes(self, sample_weight=None, reduction="none"):
        """The larger terms of the value and of each gradient, weighted and reduced as those are."""
        wide = [array.astype(np.longdouble) for array in self.dense]
        weight = np.ones(len(self.pred)) if sample_weight is None else np.asarray(sample_weight)
        if reduction == "mean":
            shares = wide[0] @ self.options["class_weight"] if "class_weight" in self.options else 1
            weight = weight / (np.sum(weight * shares) or 1)
        with np.errstate(all="ignore"):
            value, *grads = map(np.nan_to_num, self.loss.terms(*wide, **self.options))
            value = value * weight
            grads = [grad * self._per_entry(weight) for grad in grads]
            return value if reduction == "none" else value.sum(), *grads

    def growth(self):
        """The factor by which each sample's bound may grow with a scaled exponent."""
        if self.loss.exponent is None:
            return np.ones(len(self.pred))
        with np.errstate(all="ignore"):
            wide = [array.astype(np.longdouble) for array in self.dense]
            exponent = np.nan_to_num(self.loss.exponent(*wide, **self.options))
        return np.ones(len(self.pred)) + exponent.astype(float) / BOUND

    def _per_entry(self, per_sample):
        return per_sample[:, None] if self.loss.rows else per_sample

    def errors(self, got, expected, sample_weight=None, reduction="none", grow=True):
        """Errors in eps: of the value, and of each gradient that `got` holds."""
        reduction = reduction if reduction in self.reductions else "mean"
        growth = self.growth() if grow else np.ones(len(self.pred))
        growths = [growth if reduction == "none" else growth.max(initial=1)]
        growths += [self._per_entry(growth)] * len(self.predictions)
        parts = zip(got, expected, self.sizes(sample_weight, reduction), growths, strict=False)
        return [error_in_eps(a, b, self.dtype, size) / factor for a, b, size, factor in parts]

    def fault(self, got, expected, bound, sample_weight=None, reduction="none"):
        """A description of the worst error beyond `bound`, or None."""
        errors = self.errors(got, expected, sample_weight, reduction)
        for part, error in enumerate(errors):
            if np.any(error > bound):
                at = np.unravel_index(np.argmax(error), np.shape(error))
                inputs = [np.ravel(a[at[:1]])[:12].tolist() for a in self.args]
                return (
                    f"{self.loss.name} {self.options} {self.dtype}{self.pred.shape} {reduction} "
                    f"on {_runtime.current_isa()}: "
                    f"{'gradient' if part else 'value'}{[*map(int, at)]} is "
                    f"{np.asarray(got[part])[at]}, not {float(np.asarray(expected[part])[at])}: "
                    f"{np.max(error):.3g} eps, for {inputs}"
                )
        return None

    def assert_close(self, *args, **keywords):
        if fault := self.fault(*args, **keywords):
            pytest.fail(fault)

    def assert_right(self, got, sample_weight=None, reduction="mean", expected=None):
        """Hold a result from `run` to the oracle's."""
        keywords = {"sample_weight": sample_weight, "reduction": reduction}
        bound = BOUND + ORACLE_BOUND * np.finfo(float).eps / np.finfo(self.dtype).eps
        self.assert_close(got, expected or self.run(reference, **keywords), bound, **keywords)

    def check(self, expected=None, **keywords):
        """Hold every instruction set to the oracle, with and without the gradient."""
        expected = expected or self.run(reference, **keywords)
        for _ in each_isa():
            self.assert_right(self.run(**keywords), expected=expected, **keywords)
            self.assert_right([self.call(**keywords)], expected=expected, **keywords)


def each_isa():
    """Select each instruction set in turn, so that a slow expectation is worked out only once."""
    for name in _runtime.supported_isas():
        _runtime.select_isa(name)
        yield name


def flatten(result):
    if not isinstance(result, tuple):
        return (result,)
    return tuple(part for item in result for part in flatten(item))


def error_in_eps(got, expected, dtype, size=0):
    """The distance relative to `expected`, or to `size` if that is larger.

    `expected` may hold mpmath numbers. A result too large for `dtype` may be infinite, and one
    below its smallest normal number may be 0. Any other mismatch of NaN or infinity is infinite.
    """
    limits = np.finfo(dtype)
    got, expected = np.asarray(got, float), np.asarray(expected)
    assert got.shape == expected.shape
    with np.errstate(all="ignore"):
        rounded = expected.astype(float)
        distance = np.asarray(abs(got.astype(expected.dtype) - expected))
        scale = np.maximum(abs(rounded), np.minimum(size, limits.max).astype(float))
        # Divided before it is rounded, since a distance may be far below the smallest float.
        error = np.asarray(distance / np.maximum(scale, limits.tiny), float) / float(limits.eps)
        agree = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
        agree &= ~np.isfinite(got)
        agree |= np.isinf(got) & (rounded * np.sign(got) >= limits.max * (1 - BOUND * limits.eps))
        agree |= (abs(rounded) < limits.tiny) & (abs(got) <= limits.tiny)
    return np.where(agree, 0, np.where(np.isnan(error), np.inf, error))


def assert_identical(got, expected):
    for a, b in zip(flatten(got), flatten(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


VARIANTS = [Variant(loss, i) for loss in LOSSES for i in range(len(loss.variants))]
# Each loss with default options; a class loss twice, with indices and with distributions.
PLAIN = [v for v in VARIANTS if v.position <= v.loss.rows]


def variant(name, position=0):
    return next(v for v in VARIANTS if (v.loss.name, v.position) == (name, position))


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
