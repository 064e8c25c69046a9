"""What the PyTorch tests share."""

import contextlib
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from fastloss._losses import protocol
from fastloss.torch import _own_call, functional


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """Also sends the tests' small tensors to the kernels."""
    torch.manual_seed(0)
    monkeypatch.setattr(functional, "_FEWEST_ELEMENTS", 0)


def classification(rows=7, classes=5, dtype=torch.float64):
    return torch.randint(classes, (rows,)), torch.randn(rows, classes, dtype=dtype).requires_grad_()


def gradient(value, leaf, upstream=None, **options):
    return torch.autograd.grad(value, leaf, upstream, **options)[0]


@contextlib.contextmanager
def kernel_calls():
    """A list that gets, for each kernel call that succeeds, whether it wrote a gradient."""
    calls = []

    def counting(module, name):
        function = getattr(module, name)

        def counted(*arguments, **options):
            result = function(*arguments, **options)
            calls.append(options["grad"] is not None)
            return result

        return mock.patch.object(module, name, counted)

    with counting(protocol, "fill"), counting(_own_call, "sequence_losses"):
        yield calls


def value_and_gradients(function, *arguments, **options):
    """For every tensor that requires one, under an upstream gradient of both signs."""
    value = function(*arguments, **options)
    leaves = [x for x in (*arguments, *options.values()) if getattr(x, "requires_grad", False)]
    if not value.requires_grad:
        return [value]
    upstream = torch.linspace(-1.5, 2, value.numel(), dtype=value.dtype).reshape(value.shape)
    return [value.detach(), *torch.autograd.grad(value, leaves, upstream, allow_unused=True)]


def assert_same(ours, theirs, *arguments, tolerance=None, **options):
    """Return whether a kernel did the work."""
    expected = value_and_gradients(theirs, *arguments, **options)
    with kernel_calls() as calls:
        got = value_and_gradients(ours, *arguments, **options)
    assert_close(got, expected, equal_nan=True, rtol=tolerance, atol=tolerance)
    return bool(calls)
