"""linear_softmax_cross_entropy against softmax_cross_entropy on whole logits."""

import tracemalloc

import numpy as np
import pytest
from unfused import assert_close

import fastloss
from fastloss import linear_softmax_cross_entropy

CLASSES, FEATURES = 3001, 8


def layer(tokens=(3, 70), dtype="float64", classes=CLASSES):
    rng = np.random.default_rng(0)
    shapes = (*tokens, FEATURES), (classes, FEATURES), (classes,)
    return rng.integers(0, classes, tokens), *(rng.standard_normal(s, dtype) for s in shapes)


def by_logits(y, hidden, weight, bias, **options):
    hidden, weight = hidden.astype(float), weight.astype(float)
    logits = hidden @ weight.T + (0 if bias is None else bias)
    value, slopes = fastloss.softmax_cross_entropy(y, logits, return_grad=True, **options)
    flat = slopes.reshape(-1, len(weight))
    for_bias = None if bias is None else flat.sum(0)
    return value, (slopes @ weight, flat.T @ hidden.reshape(-1, FEATURES), for_bias)


def assert_same(got, expected, tolerance=1e-13):
    for part, wanted in zip((got[0], *got[1]), (expected[0], *expected[1]), strict=True):
        if wanted is None:
            assert part is None
        else:
            assert_close(part, wanted, tolerance)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 5e-6)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"z_loss": 0.01, "label_smoothing": 0.1},
        {"ignore_index": -100, "class_weight": np.linspace(0, 2, CLASSES)},
        {"sample_weight": [1.0, 0.0, 2.5]},
        {"sample_weight": np.arange(70.0)[None, :, None]},
    ],
    ids=lambda options: "-".join(options),
)
def test_options(options, dtype, tolerance, reduction):
    y, *arrays = layer(dtype=dtype)
    if "ignore_index" in options:
        y[:, 60:] = -100
    options = {**options, "reduction": reduction}
    value, grads = linear_softmax_cross_entropy(y, *arrays, return_grad=True, **options)
    assert_same((value, grads), by_logits(y, *arrays, **options), tolerance)
    assert {grad.dtype.name for grad in grads} == {dtype}
    assert value.dtype == (dtype if reduction == "none" else "float64")
    assert_close(linear_softmax_cross_entropy(y, *arrays, **options), value, tolerance)


@pytest.mark.parametrize("tokens", [(), (1,), (9,), (2, 3, 4)])
def test_distributions_and_no_bias(tokens):
    _, hidden, weight, _ = layer(tokens, classes=5)
    y = np.random.default_rng(0).dirichlet(np.ones(5), tokens)
    got = linear_softmax_cross_entropy(y, hidden, weight, return_grad=True)
    assert_same(got, by_logits(y, hidden, weight, None))


def test_axis_and_strided_arrays():
    y, hidden, weight, bias = layer()
    value, (for_hidden, *others) = by_logits(y[:, 1:], hidden[:, :-1], weight, bias)
    channels_first = hidden[:, :-1].transpose(0, 2, 1)
    got = linear_softmax_cross_entropy(
        y[:, 1:], channels_first, np.asfortranarray(weight), bias, axis=1, return_grad=True
    )
    assert_same(got, (value, (for_hidden.transpose(0, 2, 1), *others)))


def test_each_gradient_has_its_argument_s_precision():
    y, hidden, weight, bias = layer()
    arrays = hidden.astype(np.float16), weight, bias.astype(np.float32)
    got = linear_softmax_cross_entropy(y, *arrays, return_grad=True)
    assert [grad.dtype for grad in got[1]] == [np.float32, np.float64, np.float32]
    assert_same(got, by_logits(y, *arrays), 1e-7)


def test_skipped_tokens_may_hold_nan():
    y, hidden, weight, bias = layer()
    y[1, 30:] = -1
    expected = by_logits(y, hidden, weight, bias, ignore_index=-1)
    hidden[1, 30:, 2] = np.nan
    for arguments, options in [
        ((y, hidden), {"ignore_index": -1}),
        ((y, hidden), {"sample_weight": y >= 0}),
        ((np.ma.masked_less(y, 0), hidden), {}),
        ((y, np.ma.masked_invalid(hidden)), {}),
    ]:
        got = linear_softmax_cross_entropy(*arguments, weight, bias, return_grad=True, **options)
        assert_same(got, expected)
    assert np.isnan(linear_softmax_cross_entropy(np.abs(y), hidden, weight))


def test_no_tokens():
    y, hidden, weight, bias = layer((4,))
    for arguments, options in [
        ((y, hidden), {"sample_weight": 0}),
        ((y[:0], hidden[:0]), {"reduction": "sum"}),
    ]:
        value, grads = linear_softmax_cross_entropy(
            *arguments, weight, bias, return_grad=True, **options
        )
        assert value == 0 and not any(grad.any() for grad in grads)
    with pytest.raises(ValueError, match="mean of no samples"):
        linear_softmax_cross_entropy(y[:0], hidden[:0], weight)


def test_a_bias_of_minus_infinity_rules_a_class_out():
    y, hidden, weight, bias = layer()
    bias[np.setdiff1d(np.arange(CLASSES), y)] = -np.inf
    got = linear_softmax_cross_entropy(y, hidden, weight, bias, return_grad=True)
    assert_same(got, by_logits(y, hidden, weight, bias))


@pytest.mark.parametrize("order", "CF")
def test_out(order):
    y, hidden, weight, bias = layer()
    y[0, :9] = -1
    expected = by_logits(y, hidden, weight, bias, ignore_index=-1)
    hidden = np.asarray(hidden, order=order)
    out = hidden, np.full(weight.shape, np.nan, order=order), None
    got = linear_softmax_cross_entropy(
        y, hidden, weight, bias, ignore_index=-1, return_grad=True, out=out
    )
    assert got[1][0] is out[0] and got[1][1] is out[1]
    assert_same(got, expected)


def test_the_logits_never_exist():
    arguments = layer((2048,), "float32", classes=20_000)
    tracemalloc.start()
    linear_softmax_cross_entropy(*arguments, return_grad=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2048 * 20_000 * 4 / 10


Y, HIDDEN, WEIGHT, BIAS = layer((2, 3), classes=5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": [[0, 1, 2], [3, 4, 5]], "out": (HIDDEN, None, None)}, ValueError, r"\[1, 2\] is 5"),
        ({"y": Y.T}, ValueError, r"shape \(3, 2\)"),
        ({"weight": WEIGHT.T}, ValueError, r"weight must have shape \(classes, 8\)"),
        ({"bias": BIAS[1:]}, ValueError, "but weight has 5 classes"),
        ({"bias": np.ma.masked_less(BIAS, 9)}, ValueError, "bias has masked entries"),
        ({"axis": 3}, ValueError, "axis=3 is to hold the features"),
        ({"reduction": "max"}, ValueError, "reduction must be"),
        ({"class_weight": [1, 2]}, ValueError, "class_weight has 2 entries"),
        ({"out": HIDDEN}, TypeError, "out must be a triple"),
        ({"out": (None, None, None), "return_grad": False}, ValueError, "needs return_grad"),
        ({"out": (None, WEIGHT, None)}, ValueError, "out for weight overlaps an input"),
        ({"out": (HIDDEN[::-1], None, None)}, ValueError, "out for hidden overlaps an input"),
        ({"out": (None, None, np.float32(BIAS))}, ValueError, "out has dtype float32"),
        ({"out": (None, None, BIAS), "bias": None}, ValueError, "there is no bias"),
    ],
)
def test_bad_arguments_leave_the_inputs_alone(arguments, error, message):
    usual = {"y": Y, "hidden": HIDDEN, "weight": WEIGHT, "bias": BIAS, "return_grad": True}
    with pytest.raises(error, match=message):
        linear_softmax_cross_entropy(**usual | arguments)
    for array, original in zip((Y, HIDDEN, WEIGHT, BIAS), layer((2, 3), classes=5), strict=True):
        np.testing.assert_array_equal(array, original)


def test_hidden_cannot_take_its_gradient_when_it_is_the_weight_too():
    both = np.eye(3)
    with pytest.raises(ValueError, match="overlaps an input"):
        fastloss.linear_softmax_cross_entropy(
            [0, 1, 2], both, both, return_grad=True, out=(both, None, None)
        )
