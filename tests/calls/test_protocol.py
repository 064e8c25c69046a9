"""What every loss has beside its derivatives, and what a consumer may ask of it."""

import numpy as np
import pytest
from pytest import approx

import fastloss
from fastloss._losses import protocol

RAW = np.array([[-1.0, 0.5], [2.0, 0.0], [0.25, -3.0]])
SOFTMAX = np.exp(RAW) / np.exp(RAW).sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (fastloss.Huber(), RAW),
        (fastloss.RMSE(), RAW),
        (fastloss.Hinge(), RAW),
        (fastloss.KLDivergence(), RAW),
        (fastloss.TweedieNLL(), np.exp(RAW)),
        (fastloss.SigmoidFocal(), 1 / (1 + np.exp(-RAW))),
        (fastloss.SoftmaxCrossEntropy(), SOFTMAX),
        (fastloss.SoftmaxFocal(axis=0), np.exp(RAW) / np.exp(RAW).sum(0)),
        (fastloss.GaussianNLL(), np.c_[RAW[:, 0], np.exp(RAW[:, 1])]),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inverse_link(loss, expected, dtype):
    raw = RAW.astype(dtype)
    result = loss.inverse_link(raw)
    assert result == approx(expected)
    assert result.dtype == dtype
    assert not np.shares_memory(result, raw)


def test_inverse_link_of_scalars_masks_and_wrong_columns():
    assert repr(fastloss.PoissonNLL().inverse_link(0)) == "np.float64(1.0)"
    assert fastloss.PoissonNLL().inverse_link([1e4]) == np.inf
    masked = np.ma.masked_equal(RAW, 2.0)
    assert fastloss.PoissonNLL().inverse_link(masked).mask.sum() == 1
    assert fastloss.SoftmaxFocal().inverse_link(masked).mask.sum(1).tolist() == [0, 2, 0]
    with pytest.raises(ValueError, match="2 columns mean, log_var"):
        fastloss.GaussianNLL().inverse_link(np.zeros(3))


BOUND = [
    (fastloss.Huber(), RAW[::-1], [1.0, 0.0, 2.0]),
    (fastloss.RMSE(), RAW[::-1], [[1.0], [0.5], [2.0]]),
    (fastloss.PoissonNLL(), np.ma.masked_less(RAW, 0), [1.0, 3.0, 2.0]),
    (fastloss.SigmoidCrossEntropy(pos_weight=[1.0, 3.0]), RAW > 0, [1.0, 3.0, 2.0]),
    (fastloss.SoftmaxCrossEntropy(ignore_index=-1), [1, -1, 0], [1.0, 3.0, 2.0]),
    (fastloss.SoftmaxCrossEntropy(), [[1], [1], [0]], [1.0, 3.0, 2.0]),
    (fastloss.SoftmaxFocal(class_weight=[1.0, 2.0]), SOFTMAX, [1.0, 3.0, 2.0]),
]


@pytest.mark.parametrize(("loss", "truth", "weight"), BOUND)
def test_a_bound_loss_is_the_loss_on_a_copy(loss, truth, weight):
    y, w = np.array(truth, subok=True), np.array(weight)
    bound = loss.bind(y, sample_weight=w)
    y[...], w[...] = 1, 7
    for name, more in [("__call__", ()), ("grad_and_hess", ()), ("hessp", (SOFTMAX,))]:
        expected = getattr(loss, name)(truth, RAW, *more, sample_weight=weight)
        assert np.array_equal(getattr(bound, name)(RAW, *more), expected)
    out = np.empty_like(RAW)
    assert bound.value_and_grad(RAW, out=out)[1] is out
    assert np.array_equal(out, loss.value_and_grad(truth, RAW, sample_weight=weight)[1])
    assert np.array_equal(bound.best_constant(), loss.best_constant(truth, sample_weight=weight))
    assert np.array_equal(bound.inverse_link(RAW), loss.inverse_link(RAW))


@pytest.mark.parametrize("loss", [fastloss.MSE(), fastloss.SoftmaxCrossEntropy()])
def test_binding_a_scalar_truth(loss):
    weight = [1.0, 2.0, 3.0]
    assert loss.bind(1, sample_weight=weight)(RAW) == loss(1, RAW, sample_weight=weight)


@pytest.mark.parametrize(
    ("loss", "truth", "options", "error", "message"),
    [
        (fastloss.PoissonNLL(), [1, -1], {}, ValueError, r"y_true\[1\] is -1"),
        (fastloss.MSE(), [1, 2], {"sample_weight": [1, -1]}, ValueError, r"sample_weight\[1\]"),
        (fastloss.MSE(), [1, 2], {"sample_weight": [1, 1, 1]}, ValueError, "sample_weight has"),
        (fastloss.MSE(), [1, 2], {"groups": [0, 1]}, TypeError, "takes no groups"),
        (fastloss.SoftmaxFocal(), [0, 2, -1], {}, ValueError, r"indices.*y_true\[2\] is -1"),
        (fastloss.SoftmaxFocal(), [[0.5, 1.5]], {}, ValueError, r"y_true\[0, 1\] is 1.5"),
        (fastloss.Entropy(), [0.5, 0.5], {}, TypeError, "no truth"),
    ],
)
def test_bind_checks_at_once(loss, truth, options, error, message):
    with pytest.raises(error, match=message):
        loss.bind(truth, **options)


def test_targets_by_row_have_their_masks_as_weights():
    y = np.ma.masked_less(RAW, 0)
    skipped = np.array([False, True, False])
    targets, mass = protocol.read_targets(fastloss.PoissonNLL(), y, [1, 2, 3], (3, 2), skipped)
    assert targets.weight.tolist() == [[0, 1], [0, 0], [3, 0]]
    assert targets.counted().tolist() == [True, False, True]
    assert (mass, targets.take([2, 2]).mass(), targets.outputs) == (4, 6, 2)
    assert not np.shares_memory(targets.truth, y)


def test_finish_gives_the_derivatives_of_a_function_of_the_mean():
    loss, y, v = fastloss.RMSE(), SOFTMAX, RAW[::-1]
    inner = protocol.per_sample(loss)
    mean, grad = inner.value_and_grad(y, RAW)
    value, slope, curvature = map(float, protocol.finish(loss, mean))
    assert value == approx(loss(y, RAW))
    assert slope * grad == approx(loss.value_and_grad(y, RAW)[1])
    product = slope * inner.hessp(y, RAW, v) + curvature * grad * np.sum(grad * v)
    assert product == approx(loss.hessp(y, RAW, v))
    assert protocol.finish(loss, 0) == (0, 0, 0)
    assert protocol.finish(inner, 3) == (3, 1, 0)


@pytest.mark.parametrize("name", ["__call__", "value_and_grad", "grad_and_hess", "hessp"])
def test_an_override_is_refused_by_consumers_and_honoured_by_bind(name):
    mixin = type("Mixin", (), {name: lambda *arrays, **options: "mine"})
    loss = type("Mine", (mixin, fastloss.MSE), {})()
    with pytest.raises(TypeError, match=rf"Mixin overrides {name}.*fastloss\.define"):
        protocol.checked_spec(loss)
    assert getattr(loss.bind([1.0]), name)([1.0]) == "mine"


def test_other_overrides_are_honoured():
    class Mine(fastloss.MSE):
        def best_constant(self, y_true, *, sample_weight=None):
            return 7.0

        def inverse_link(self, raw):
            return -raw

    assert protocol.checked_spec(Mine()) == fastloss.MSE().spec
    assert protocol.without_subclass(Mine()) == fastloss.MSE()
    bound = Mine().bind([1.0])
    assert (bound.best_constant(), bound.inverse_link(2)) == (7, -2)


def test_a_loss_with_no_kernel_is_sent_to_define():
    class Bare(fastloss.Loss):
        pass

    for use in (protocol.checked_spec, lambda loss: loss.bind([1.0])):
        with pytest.raises(TypeError, match=r"Bare has no kernel.*fastloss\.define"):
            use(Bare())


def test_codes_are_not_classes():
    loss, codes = fastloss.SoftmaxCrossEntropy(), [1_000_001, 1_000_002]
    for count in (loss.best_constant, lambda y: protocol.count_classes(loss, y)):
        with pytest.raises(ValueError, match=r"1000003 classes for 2 rows.*n_classes"):
            count(codes)
    assert len(loss.best_constant(codes, n_classes=1_000_003)) == 1_000_003
    assert protocol.count_classes(loss, [0, 999_999]) == 1_000_000
    assert protocol.count_classes(loss, codes, rows=500_000) == 1_000_003
    assert protocol.count_classes(loss, [4, 10**9], [1, 0]) == 5


@pytest.mark.parametrize(
    "loss", [fastloss.Huber(), fastloss.RMSE(), fastloss.GaussianNLL()], ids=repr
)
def test_fill_writes_into_given_arrays(loss):
    y = SOFTMAX[:, 0] if len(loss.spec.predictions) > 1 else SOFTMAX
    grad, product = np.empty((2, *RAW.shape))
    assert protocol.fill(loss, y, RAW, None, "mean", grad=grad, upstream=-2) == loss(y, RAW)
    assert grad == approx(-2 * loss.value_and_grad(y, RAW)[1])
    protocol.fill_hessp(loss, y, RAW, SOFTMAX, None, "mean", product)
    assert np.array_equal(product, loss.hessp(y, RAW, SOFTMAX))
    values, inner = np.empty_like(y), protocol.per_sample(loss)
    protocol.fill(inner, y, RAW, None, "none", values=values)
    assert np.array_equal(values, inner(y, RAW, reduction="none"))


def test_the_best_constant_of_targets_a_rounding_out_of_range():
    assert fastloss.SigmoidCrossEntropy().best_constant([1 + 1e-7, 1]) == np.inf
    assert fastloss.SigmoidCrossEntropy().best_constant([-1e-30, 0]) == -np.inf
