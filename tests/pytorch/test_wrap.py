"""fastloss.torch.wrap against the NumPy interface, finite differences and PyTorch's own losses."""

import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from comparing import classification, gradient, seeded  # noqa: F401
from problems import ALL_PLAIN, ALL_VARIANTS, both_dtypes, has_hessian, over
from storage import opened
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import fastloss
from fastloss.torch import wrap

SOFTMAX = wrap(fastloss.SoftmaxCrossEntropy())
SIGMOID = wrap(fastloss.SigmoidCrossEntropy())


def tensors(problem):
    """The truth, if the loss has one, and the predictions as leaves."""
    count = len(problem.predictions)
    given = [torch.tensor(array) for array in problem.args]
    return given[:-count], [tensor.requires_grad_() for tensor in given[-count:]]


@over(ALL_VARIANTS)
@both_dtypes
def test_equals_the_numpy_interface(variant, dtype):
    problem = variant.draw(dtype=dtype)
    weight = np.linspace(0, 2, len(problem.pred))
    for reduction in problem.reductions:
        truth, preds = tensors(problem)
        value = wrap(problem.build())(
            *truth, *preds, sample_weight=torch.tensor(weight), reduction=reduction
        )
        value.sum().backward()
        expected = problem.run(sample_weight=weight, reduction=reduction)
        for got, wanted in zip([value.detach(), *(p.grad for p in preds)], expected, strict=True):
            np.testing.assert_array_equal(got.numpy(), wanted.astype(dtype), strict=True)


@over(ALL_PLAIN)
def test_gradcheck_and_gradgradcheck(variant):
    problem = variant.draw(n=3, classes=3)
    truth, preds = tensors(problem)
    rng = np.random.default_rng(0)
    preds = [torch.tensor(rng.uniform(0.1, 0.9, pred.shape), requires_grad=True) for pred in preds]
    criterion, weight = wrap(problem.build()), torch.tensor([0.5, 0.0, 2.0])
    for reduction in problem.reductions:

        def function(*preds, reduction=reduction):
            return criterion(*truth, *preds, sample_weight=weight, reduction=reduction)

        assert gradcheck(function, preds)
        assert not has_hessian(variant.loss) or gradgradcheck(function, preds)


@pytest.mark.parametrize(
    ("loss", "truth_shape", "pred_shapes"),
    [
        (fastloss.LogCosh(), (4,), [()]),
        (fastloss.LogCosh(), (), [()]),
        (fastloss.LogCosh(), (4,), [(4, 1)]),
        (fastloss.GaussianNLL(), (4,), [(4, 1), ()]),
        (fastloss.GaussianNLL(), (4,), [(), (4,)]),
        (fastloss.GaussianNLL(), (4, 1), [(4,), (4, 1)]),
        (fastloss.SoftmaxFocal(axis=1), (2, 3, 2), [(2, 3, 2)]),
        (fastloss.SoftmaxFocal(axis=-2), (3, 3), [(3, 3)]),
        (fastloss.SoftmaxFocal(), (3,), [(3,)]),
    ],
    ids=str,
)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_derivatives_for_every_pairing_of_shapes(loss, truth_shape, pred_shapes, reduction):
    y = torch.rand(truth_shape, dtype=torch.float64)
    preds = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in pred_shapes]

    def function(*preds):
        return wrap(loss)(y, *preds, reduction=reduction)

    arrays = [pred.detach().numpy() for pred in preds]
    assert_close(function(*preds), torch.tensor(loss(y.numpy(), *arrays, reduction=reduction)))
    assert gradcheck(function, preds)
    assert gradgradcheck(function, preds)


def test_one_of_a_pair_may_be_a_constant():
    y, mean = torch.randn(5).double(), torch.randn(5).double().requires_grad_()
    for log_var in 0.3, torch.randn(5).double():

        def function(mean, log_var=log_var):
            return wrap(fastloss.GaussianNLL())(y, mean, log_var, reduction="none")

        assert gradcheck(function, [mean])
        assert gradgradcheck(function, [mean])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_any_upstream_gradient_and_repeated_backward(reduction):
    y, z = classification()
    ours, theirs = SOFTMAX(y, z, reduction=reduction), F.cross_entropy(z, y, reduction=reduction)
    for upstream in torch.randn_like(ours), torch.ones_like(ours), torch.randn_like(ours):
        got = gradient(ours, z, upstream, retain_graph=True)
        assert_close(got, gradient(theirs, z, upstream, retain_graph=True))
        got.zero_()  # It belongs to the caller now.


def test_a_second_backward_needs_retain_graph():
    y, z = classification()
    value = SOFTMAX(y, z)
    value.backward(retain_graph=True)
    value.backward()
    assert_close(z.grad, 2 * gradient(F.cross_entropy(z, y), z))
    with pytest.raises(RuntimeError, match="second time"):
        value.backward()


def test_an_input_changed_before_it_is_read_again_is_an_error():
    y, z = classification()
    value = SOFTMAX(y, z)
    value.backward(retain_graph=True)
    y.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        value.backward()


def test_the_result_may_be_changed_in_place():
    y, z = classification()
    values = SOFTMAX(y, z, reduction="none")
    values *= 3
    assert_close(gradient(values.sum(), z), 3 * gradient(F.cross_entropy(z, y, reduction="sum"), z))


def test_hessians_equal_pytorchs_and_a_third_derivative_is_refused():
    y, z = classification()
    v, functional = torch.randn_like(z), torch.autograd.functional
    ours, theirs = (lambda z: SOFTMAX(y, z * z)), (lambda z: F.cross_entropy(z * z, y))
    assert_close(functional.hessian(ours, z), functional.hessian(theirs, z))
    assert_close(functional.hvp(ours, z, v), functional.hvp(theirs, z, v))
    second = gradient(gradient(ours(z), z, create_graph=True), z, v, create_graph=True)
    with pytest.raises(NotImplementedError, match="no third"):
        second.sum().backward()


def test_non_contiguous_tensors():
    base = torch.randn(6, 8, 10, dtype=torch.float64, requires_grad=True)
    z = base.permute(2, 0, 1)[::2, :, 1::3]
    y = torch.randint(6, (5, 1)).expand(5, 3)
    ours = wrap(fastloss.SoftmaxCrossEntropy(axis=1))(y, z)
    assert_close(ours, F.cross_entropy(z, y))
    assert_close(gradient(ours, base), gradient(F.cross_entropy(z, y), base))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_computed_in_float32_and_rounded_once(dtype):
    y = torch.rand(30, 40).to(dtype).T
    z = torch.randn(30, 40).to(dtype).T.requires_grad_()
    wide = z.detach().float().requires_grad_()
    ours, expected = SIGMOID(y, z), SIGMOID(y.float(), wide)
    (1000 * ours).backward()
    (1000 * expected).backward()
    assert_close(ours, expected)
    assert_close(z.grad, wide.grad.to(dtype), rtol=0, atol=0)
    first = gradient(SIGMOID(y, z, reduction="sum"), z, create_graph=True)
    assert_close(gradient(first.sum(), z), (wide.sigmoid() * (-wide).sigmoid()).to(dtype))


def peak_bytes(call):
    """NumPy reports its allocations to tracemalloc, and PyTorch to its profiler."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak + sum(max(event.self_cpu_memory_usage, 0) for event in profile.function_events)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_copies_and_no_gradient_under_no_grad(dtype):
    y, z = classification(2000, 500, dtype)
    size = 4 * z.numel()
    with torch.no_grad():
        assert not SOFTMAX(y, z).requires_grad
        assert peak_bytes(lambda: SOFTMAX(y, z)) < 0.1 * size
    assert peak_bytes(lambda: SOFTMAX(y, z.detach())) < 0.1 * size
    assert z.nbytes <= peak_bytes(lambda: (2 * SOFTMAX(y, z)).backward()) < 1.1 * z.nbytes


def test_inference_mode_and_truth_that_is_no_tensor():
    y, z = classification()
    with torch.inference_mode():
        assert_close(SOFTMAX(y, z + 0), F.cross_entropy(z, y))
    assert gradgradcheck(lambda z: SOFTMAX(y.tolist(), z, sample_weight=np.arange(7)), [z])


@pytest.mark.parametrize("name", ["y_true", "sample_weight"])
def test_truth_or_weight_that_requires_a_gradient_is_an_error(name):
    arguments = {"y_true": torch.rand(3), "y_pred": torch.rand(3), "sample_weight": torch.rand(3)}
    expected = SIGMOID(**arguments)
    arguments[name].requires_grad_()
    with pytest.raises(ValueError, match=rf"{name} requires a gradient.*{name}.detach\(\)"):
        SIGMOID(**arguments)
    with torch.no_grad():
        assert SIGMOID(**arguments) == expected


@pytest.mark.parametrize("name", ["y_true", "y_pred", "sample_weight"])
def test_another_device_is_an_error(name):
    arguments = {"y_true": torch.rand(3), "y_pred": torch.rand(3), "sample_weight": torch.rand(3)}
    arguments[name] = arguments[name].to("meta")
    with pytest.raises(ValueError, match=f"{name} is on the device meta"):
        SIGMOID(**arguments)


def test_bad_arguments():
    with pytest.raises(TypeError, match="loss object"):
        wrap(fastloss.huber)
    with pytest.raises(ValueError, match="RMSE"):
        wrap(fastloss.RMSE())(torch.ones(2), torch.ones(2), reduction="sum")
    with pytest.raises(ValueError, match=r"y_true\[1\] is 9"):
        SOFTMAX(torch.tensor([0, 9]), torch.zeros(2, 3, requires_grad=True))


def test_the_stored_format():
    def make():
        layers = {"loss": wrap(fastloss.Huber(delta=2.0)), "own": fastloss.torch.nn.L1Loss()}
        return torch.nn.ModuleDict(layers).eval()

    model, y, pred = opened("torch/modules", make), torch.zeros(2), torch.tensor([1.0, 5.0])
    assert (model["loss"](y, pred), model["own"](pred, y)) == (4.25, 3)
    assert not model["loss"].training


def test_a_subclass_is_honoured_or_refused():
    class Wide(fastloss.Huber):
        def __init__(self):
            super().__init__(delta=9.0)

    class Doubled(fastloss.MSE):
        def __call__(self, *arguments):
            return 2 * super().__call__(*arguments)

    assert gradgradcheck(lambda z: wrap(Wide())(0.0, z), [classification()[1]])
    assert wrap(Wide())(0.0, torch.tensor(4.0)) == 8
    with pytest.raises(TypeError, match="define"):
        wrap(Doubled())


def test_columns_together_apart_and_by_name():
    criterion, y, pred = wrap(fastloss.GaussianNLL()), torch.randn(4), torch.randn(4, 2)
    expected = F.gaussian_nll_loss(pred[:, 0], y, pred[:, 1].exp(), full=True)
    assert_close(criterion(y, pred), expected)
    assert_close(criterion(y_true=y, y_pred=pred), expected)
    assert_close(criterion(y, pred[:, 0], log_var=pred[:, 1]), expected)
    with pytest.raises(TypeError, match="mean, log_var"):
        criterion(y, pred[:, 0], variance=pred[:, 1])
    with pytest.raises(ValueError, match=r"log_var has shape \(2, 2\)"):
        criterion(y, pred[:, 0], pred[:2])


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("pred_shape", [(3, 2), (2,)], ids=str)
def test_a_defined_loss_of_several_truths_and_predictions(reduction, pred_shape):
    @fastloss.define(n_truths=2)
    def Band(low, high, centre, log_width):
        return ((centre - low) ** 2 + (centre - high) ** 2) * np.exp(-log_width) + log_width

    y, pred = torch.randn(3, 2).double(), torch.randn(pred_shape).double().requires_grad_()
    criterion, (centre, log_width) = wrap(Band()), pred.unbind(-1)

    def function(pred):
        return criterion(y, pred, reduction=reduction)

    expected = (centre[..., None] - y).square().sum(-1) / log_width.exp() + log_width
    expected = expected.mean() if reduction == "mean" else expected
    assert_close(function(pred), expected)
    assert_close(criterion(y, centre, log_width, reduction=reduction), expected)
    assert gradcheck(function, [pred])
    assert gradgradcheck(function, [pred])


def test_inputs_and_outputs_stay_resizable():
    (y, z), weight = classification(), torch.rand(7)
    values = SOFTMAX(y, z, sample_weight=weight, reduction="none")
    values.sum().backward()
    for held in y, weight, values.detach(), z.grad:
        assert len(held.resize_(800)) == 800


def test_tensors_whose_memory_is_not_their_values():
    y, z = classification()
    negated = torch.complex(z, z).conj().imag
    assert_close(SOFTMAX(y, negated), F.cross_entropy(-z, y))
    assert not gradient(SIGMOID(0.5, z, reduction="none").sgn().sum(), z).any()


def test_trains_a_network_as_pytorchs_loss_does():
    y, x = classification(50, 8)

    def trained(criterion):
        torch.manual_seed(1)
        layers = [torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8)]
        model = torch.nn.Sequential(*layers).double()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(20):
            optimizer.zero_grad()
            criterion(y, model(x)).backward()
            optimizer.step()
        return list(model.parameters())

    assert_close(trained(SOFTMAX), trained(lambda y, z: F.cross_entropy(z, y)))


def test_a_value_too_large_for_float32_is_infinite():
    value = wrap(fastloss.MSE())(torch.zeros(2), torch.full((2,), 1e25))
    assert_close(value, torch.tensor(torch.inf))


def test_the_result_is_on_the_cpu_whatever_the_default_device():
    zeros = torch.zeros(2)
    with torch.device("meta"):
        assert SIGMOID(zeros, zeros).is_cpu


def test_a_list_of_tensors_does_not_silently_lose_its_gradient():
    zeros, listed = torch.zeros(2), list(torch.zeros(2, requires_grad=True))
    for arguments in (zeros, listed), (listed, zeros):
        with pytest.raises(TypeError, match=r"torch\.stack"):
            SIGMOID(*arguments)


@over(ALL_VARIANTS, has_hessian)
@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
@pytest.mark.parametrize("create_graph", [False, True])
def test_no_upstream_gradient_reaches_a_skipped_sample(variant, bad, create_graph):
    problem = variant.draw(n=4)
    weight = torch.tensor([1.0, 0.0, 2.0, 1.0])
    for reduction in problem.reductions:
        truth, preds = tensors(problem)
        value = wrap(problem.build())(*truth, *preds, sample_weight=weight, reduction=reduction)
        upstream = torch.full_like(value, bad)
        grads = torch.autograd.grad(value, preds, upstream, create_graph=create_graph)
        for grad, plain in zip(grads, problem.run(sample_weight=weight.numpy())[1:], strict=True):
            assert not grad[1].any()
            assert not grad[torch.tensor(plain != 0)].isfinite().any()


def test_the_root_of_losses_of_which_some_are_skipped():
    y, z = torch.tensor([0, -100, 1]), torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
    for loss, truth in [
        (fastloss.SoftmaxCrossEntropy(ignore_index=-100), y),
        (fastloss.SoftmaxCrossEntropy(), np.ma.masked_less(y.numpy(), 0)),
    ]:
        ours = wrap(loss)(truth, z, reduction="none").sqrt().sum()
        theirs = F.cross_entropy(z[::2], y[::2], reduction="none").sqrt().sum()
        assert_close(gradient(ours, z, retain_graph=True), gradient(theirs, z, retain_graph=True))
        first = [gradient(value, z, create_graph=True) for value in (ours, theirs)]
        assert_close(*(gradient(grad.square().sum(), z) for grad in first))
