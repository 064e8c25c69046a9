"""A defined loss keeps the conventions of the compiled ones."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_losses import TWINS, Asymmetric, Cauchy, Huber, Interval, Laplace, Poisson, draw

import fastloss
from fastloss._core.spec import Spec
from fastloss._define import primitives
from fastloss._define.library import Declared
from fastloss._define.loss import Traced
from fastloss._losses import protocol

DTYPES = [np.float32, np.float64]


def everything(loss, y, pred, **options):
    v = np.cos(np.arange(pred.size)).reshape(pred.shape).astype(pred.dtype)
    return [
        loss(y, pred, **options),
        *loss.value_and_grad(y, pred, **options),
        *loss.grad_and_hess(y, pred, **options),
        loss.hessp(y, pred, v, **options),
    ]


def assert_alike(ours, theirs, dtype):
    tolerance = 30 * np.finfo(dtype).eps
    for got, expected in zip(ours, theirs, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        size = abs(expected[np.isfinite(expected)]).max(initial=0)
        assert_allclose(got, expected, tolerance, tolerance * size)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TWINS)
def test_lengths_weights_and_reductions(isa, name, dtype):
    ours, twin = TWINS[name]
    for n, reduction in itertools.product([1, 7, 64, 515, 9001], ["mean", "sum", "none"]):
        y, pred = draw(ours, n, dtype)
        for weight in (None, (np.arange(1, n + 1) % 4 * 0.7).astype(dtype)):
            options = {"sample_weight": weight, "reduction": reduction}
            results = (everything(loss, y, pred, **options) for loss in (ours, twin))
            assert_alike(*results, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TWINS)
def test_nan_spoils_its_own_sample_unless_that_is_skipped(isa, name, dtype):
    ours, twin = TWINS[name]
    y, pred = draw(ours, 700, dtype)
    pred[5::50] = np.nan
    if name != "logistic":
        y[9::50] = np.nan
    for weight in (None, np.arange(700) % 3 > 0, np.arange(700) % 50 > 9):
        for reduction in ("none", "mean"):
            options = {"sample_weight": weight, "reduction": reduction}
            results = (everything(loss, y, pred, **options) for loss in (ours, twin))
            assert_alike(*results, dtype)
    masked = np.ma.masked_invalid(y), np.ma.masked_invalid(pred)
    assert ours(*masked) == pytest.approx(twin(*masked), rel=1e-6)


def test_a_comparison_hides_no_nan_unless_the_body_asks():
    y, pred = np.array([np.nan, 1, 1]), np.array([0, np.nan, 0])
    hinge = fastloss.define(lambda y, p: np.where(y * p < 1, 1 - y * p, 0))()
    assert_array_equal(
        hinge.value_and_grad(y, pred, reduction="none"), [[np.nan] * 2 + [1], [np.nan] * 2 + [-1]]
    )
    skips = fastloss.define(lambda y, p: np.where(np.isnan(y), 0, (p - y) ** 2))()
    assert_array_equal(
        skips.value_and_grad(y, pred, reduction="none"), [[0, np.nan, 1], [0, np.nan, -2]]
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_infinities(isa, dtype):
    pred = np.array([np.inf, -np.inf, 3], dtype)
    value, grad = Huber().value_and_grad(0, pred, reduction="none")
    assert_array_equal([value, grad], [[np.inf, np.inf, 2.5], [1, -1, 1]])
    assert Huber()(0, pred) == np.inf
    bounds = np.array([[0, np.inf], [-np.inf, 0], [-np.inf, np.inf]], dtype)
    value, grad = Interval().value_and_grad(bounds, np.full(3, 2, dtype), reduction="none")
    assert_array_equal([value, grad], [[0, 4, 0], [0, 4, 0]])


def test_the_derivatives_of_an_undefined_value_are_nan():
    loss = fastloss.define(lambda y, p: p - y * np.log(p))()
    pred = np.array([-1.0, 2.0])
    assert_array_equal(loss.value_and_grad(1, pred, reduction="none")[1], [np.nan, 0.5])
    assert_array_equal(
        loss.grad_and_hess(1, pred, reduction="sum"), [[np.nan, 0.5], [np.nan, 0.25]]
    )


@pytest.mark.parametrize("beside_nan", [False, True])
@pytest.mark.parametrize(
    ("body", "pred", "value", "grad"),
    [
        (lambda y, p: np.log(1 + p**2), 1e30, 60 * np.log(10), 2e-30),
        (lambda y, p: p / np.sqrt(1 + p**2), 1e30, 1, 0),
        (lambda y, p: np.sqrt(np.exp(p)), 100, np.exp(50), np.exp(50) / 2),
        (lambda y, p: 1e-50 * np.exp(p), 100, 1e-50 * np.exp(100), 1e-50 * np.exp(100)),
        (lambda y, p: (1e25 * p) ** 2, 1e-25, 1, 2e25),
    ],
)
def test_float32_loses_no_result_to_its_range(isa, body, pred, value, grad, beside_nan):
    pred = np.array([pred, np.nan if beside_nan else 0], np.float32)
    values, grads = fastloss.define(body)().value_and_grad(0, pred, reduction="none")
    assert_allclose([values[0], grads[0]], [value, grad], rtol=1e-6, atol=1e-37)


def test_sums_and_truth_keep_float64():
    assert Poisson()(0, np.float32([100, 100])) == pytest.approx(np.exp(100), rel=1e-12)
    assert Asymmetric(over=1)(np.array([1e8 + 1]), np.float32([1e8])) == 1
    y = np.full(1_000_000, 0.1, np.float32)
    assert Asymmetric()(y, np.zeros_like(y)) == pytest.approx(float(y[0]) ** 2, rel=2e-7)
    assert Cauchy()(0, [1e200]) == pytest.approx(400 * np.log(10))


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_is_named_and_nothing_is_written(isa, bad):
    y, pred = draw(Huber(), 1000, np.float32)
    weight, before = np.ones(1000), pred.copy()
    weight[777], y[3] = bad, np.nan
    with pytest.raises(ValueError, match=r"sample_weight\[777\]"):
        Huber().value_and_grad(y, pred, sample_weight=weight, out=pred)
    with pytest.raises(ValueError, match=r"sample_weight\[777\]"):
        Huber()(y, pred, sample_weight=weight)
    assert_array_equal(pred, before)


def test_light_weights_upstream_and_out():
    loss = Laplace()
    y, pred = draw(loss, 100, np.float32)
    value, grad = loss.value_and_grad(y, pred)
    light = loss.value_and_grad(y, pred, sample_weight=np.full(100, 1e-42, np.float32))
    assert light[0] == pytest.approx(value, rel=1e-6)
    assert_allclose(light[1], grad, rtol=1e-6)
    assert_allclose(loss.value_and_grad(y, pred, upstream=-2)[1], -2 * grad, rtol=1e-6)
    assert_array_equal(loss.value_and_grad(y, np.asfortranarray(pred))[1], grad)
    assert_array_equal(loss.bind(y).value_and_grad(pred)[1], grad)
    assert loss.value_and_grad(y, pred, out=pred)[1] is pred
    assert_array_equal(pred, grad)


def test_any_number_of_threads_gives_the_same_bits():
    y, pred = draw(Cauchy(), 200_001, np.float32)
    weight = np.arange(len(y)) % 7
    y[::7] = np.nan
    results = []
    for threads in (1, 3):
        fastloss.set_num_threads(threads)
        results.append(Cauchy().value_and_grad(y, pred, sample_weight=weight))
    assert results[0][0] == results[1][0]
    assert_array_equal(results[0][1], results[1][1])


def test_array_parameters_and_captured_arrays():
    rng = np.random.default_rng(0)
    y, pred = rng.normal(size=(2, 50, 3))
    over, costs = np.array([1.0, 2.0, 5.0]), np.array([[3.0, 2.0, 1.0]])
    loss = Asymmetric(over=over)
    assert loss.spec.parameter_shape == (3,)
    assert_allclose(loss(y, pred, reduction="none"), loss.function(y, pred, over=over))
    over[:] = 0
    assert_array_equal(loss.over, [1, 2, 5])

    @fastloss.define
    def Priced(y, pred, *, shares=(1, 1, 2)):
        return costs * (pred - y) ** 2 * shares / np.sum(shares)

    assert_allclose(
        Priced().value_and_grad(y, pred, reduction="sum")[1], costs * [0.5, 0.5, 1] * (pred - y)
    )
    with pytest.raises(ValueError, match=r"array that Priced captures.*\(1, 3\).*in the truth"):
        Priced(shares=1)(y[:, :2], pred[:, :2])
    with pytest.raises(ValueError, match=r"over has shape \(3,\)"):
        loss(y[:, 0], pred[:, 0])

    named = Asymmetric(over=pd.Series([1.0, 2.0, 5.0], ["a", "b", "c"]))
    frames = [pd.DataFrame(array, columns=["a", "b", "c"]) for array in (y, pred)]
    assert_array_equal(named(*frames, reduction="none"), loss(y, pred, reduction="none"))
    # A sum runs in memory order, and pandas 3 stores a frame by columns.
    assert named(*frames) == loss(*(frame.to_numpy() for frame in frames))
    with pytest.raises(ValueError, match="order"):
        named(*(frame[["c", "b", "a"]] for frame in frames))


class Censored(Traced):
    """As the library writes its own: an exponential time that is known to lie in an interval."""

    def __init__(self):
        self._trace(
            Spec(truths=("lower", "upper"), links=("log",), predicts="log_mean"),
            lambda a, b, z: Declared(
                a * np.exp(-z) - primitives.log1mexp((a - b) * np.exp(-z)), stand_in=[0.25]
            ),
            rules=[
                ("times that are not negative", lambda a, b: a < 0),
                ("upper times above the lower", lambda a, b: b <= a),
            ],
        )


def test_the_librarys_own_declarations(isa):
    loss, y = Censored(), np.tile([1.0, 2.0], (300, 1))
    pred, (grad, hess) = np.linspace(-1, 1, 300), np.empty((2, 300))
    assert loss(y, 0.0) == pytest.approx(-np.log(np.exp(-1) - np.exp(-2)))
    protocol.fill_for_boosting(loss, y, pred, None, grad, hess)
    assert_array_equal(hess, np.maximum(abs(grad), 0.25))
    y[250, 1] = 0.5
    with pytest.raises(
        ValueError, match=r"upper times above the lower, but y_true\[250, 1\] is 0.5"
    ):
        loss(y, pred)
    with pytest.raises(ValueError, match=r"y_true\[250, 1\]"):
        loss.best_constant(y)
    assert np.isfinite(loss(y, pred, sample_weight=np.arange(300) != 250))
