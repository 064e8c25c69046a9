"""linear_cross_entropy against PyTorch's linear layer and cross-entropy."""

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same, gradient, kernel_calls, seeded, value_and_gradients  # noqa: F401
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from fastloss.torch import functional, nn

each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def chunked(*arguments, **options):
    chunks = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=4, chunking_method=None)
    return functional.linear_cross_entropy(*arguments, **options, options=chunks)


def layer(rows=13, features=6, classes=9, dtype=torch.float64):
    """A quarter of the tokens are ignored."""
    target = torch.randint(classes, (rows,))
    target[::4] = -100
    hidden, weight = torch.randn(rows, features), torch.randn(classes, features) / features**0.5
    return hidden.to(dtype).requires_grad_(), weight.to(dtype).requires_grad_(), target


@each_reduction
@pytest.mark.parametrize("ignored", [None, 2])
def test_equals_pytorchs(reduction, ignored):
    hidden, weight, target = layer()
    arguments = (
        chunked,
        F.linear_cross_entropy,
        hidden,
        weight,
        target.abs() % 9 if ignored else target,
    )
    options = {"reduction": reduction, "ignore_index": ignored}
    assert assert_same(*arguments, **options)
    options |= {"linear_bias": torch.randn(9).double().requires_grad_(), "label_smoothing": 0.1}
    assert assert_same(*arguments, **options, weight=torch.rand(9).double())
    assert_same(*arguments, **options, weight=torch.randn(9).double())  # No kernel takes these.


@each_reduction
def test_no_token_counts(reduction):
    hidden, weight, target = layer()
    for rows in 13, 0:
        arguments = hidden[:rows], weight, torch.full_like(target, -100)[:rows]
        assert_same(chunked, F.linear_cross_entropy, *arguments, reduction=reduction)


@pytest.mark.parametrize("frozen", [0, 1])
def test_a_frozen_part(frozen):
    arguments = layer()
    arguments[frozen].requires_grad_(False)
    assert assert_same(chunked, F.linear_cross_entropy, *arguments)


@pytest.mark.parametrize("bad", [9, -1])
def test_a_target_out_of_range(bad):
    hidden, weight, target = layer()
    target[5] = bad
    with pytest.raises(IndexError, match="out of bounds"):
        chunked(hidden, weight, target)


def test_tokens_that_do_not_count_cost_nothing():
    hidden, weight, target = layer(16)
    with kernel_calls() as calls:
        gradient(chunked(hidden, weight, target), weight)
        assert calls == [True] * 3
        values = chunked(hidden, weight, target, reduction="none")
        del calls[:]
        gradient(values[:5].sum(), weight)
        assert calls == [True]


@each_reduction
def test_the_logits_are_never_held(reduction):
    arguments = layer(3200, 4, 1500, torch.float32)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        got = value_and_gradients(functional.linear_cross_entropy, *arguments, reduction=reduction)
    assert (
        max(event.self_cpu_memory_usage for event in profile.function_events) < 3200 * 1500 * 4 / 3
    )
    expected = value_and_gradients(F.linear_cross_entropy, *arguments, reduction=reduction)
    assert_close(got, expected, rtol=1e-4, atol=1e-4)


@each_reduction
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_products(reduction, dtype, autocast):
    arguments = layer(dtype=torch.float32 if autocast else dtype)
    with torch.autocast("cpu", dtype, enabled=autocast):
        tolerance = 6 * torch.finfo(dtype).eps
        pair = chunked, F.linear_cross_entropy
        assert assert_same(*pair, *arguments, reduction=reduction, tolerance=tolerance)
        if autocast:  # The logits were rounded as PyTorch's are.
            assert_close(*(function(*arguments, reduction=reduction) for function in pair))


def test_repeated_backward_checkpointing_and_second_derivatives():
    hidden, weight, target = layer()

    def derivatives(function):
        value = function(hidden, weight, target)
        found = [
            gradient(factor * value, weight, retain_graph=True).mul_(2) for factor in (3, 1, 1)
        ]
        found.append(gradient(gradient(value, hidden, create_graph=True).square().sum(), weight))
        value = checkpoint(function, hidden, weight, target, use_reentrant=False)
        return [*found, gradient(-value, weight)]

    assert_close(derivatives(chunked), derivatives(F.linear_cross_entropy))


@pytest.mark.parametrize("out_features", [(), (2,)])
def test_the_module(out_features):
    options = {"out_features": out_features, "bias": True, "weight": torch.rand(700)}
    ours, theirs = (package.LinearCrossEntropyLoss(6, 700, **options) for package in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    hidden, target = (
        torch.randn(100, 6, requires_grad=True),
        torch.randint(700, (100, *out_features)),
    )
    assert_same(ours, theirs, hidden, target)
    assert_close(*(gradient(head(hidden, target), head.linear.weight) for head in (ours, theirs)))
