"""`ctc_loss` against PyTorch's, and `wrap` of the losses of sequences, rows and embeddings."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fastloss
from fastloss.torch import functional, nn, wrap

TARGETS = torch.tensor([[1, 1, 2], [3, 3, 3], [2, 0, 0], [0, 0, 0]])
FRAMES, LABELS = torch.tensor([9, 4, 6, 5]), torch.tensor([3, 3, 1, 0])  # The second cannot align.


def random(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=dtype).requires_grad_()


def with_gradient(function, scores, *arguments, **options):
    value = function(scores, *arguments, **options)
    upstream = torch.arange(value.numel(), dtype=value.dtype).reshape(value.shape) - 1.5
    return value, *(torch.autograd.grad(value, scores, upstream, True)[0] for _ in range(2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_ctc_loss_is_pytorchs(dtype, zero_infinity, reduction):
    scores, joined = random(9, 4, 5, dtype=dtype), torch.tensor([1, 1, 2, 3, 3, 3, 2]).int()
    options = {"reduction": reduction, "zero_infinity": zero_infinity}
    batch_first = random(4, 9, 5, dtype=dtype).log_softmax(2).transpose(0, 1)
    for arguments in (
        (scores.log_softmax(2), TARGETS, FRAMES, LABELS),
        (scores, joined, FRAMES.tolist(), tuple(LABELS.tolist())),  # They need not sum to 1.
        (batch_first, TARGETS, FRAMES.int(), LABELS.int()),
    ):
        got = with_gradient(nn.CTCLoss(**options), *arguments)
        assert "FirstOrder" in got[0].grad_fn.name()
        expected = with_gradient(F.ctc_loss, *arguments, **options)
        torch.testing.assert_close(got, expected, equal_nan=True)


def test_what_is_unusual_goes_to_pytorch():
    scores = random(9, 4, 5).log_softmax(2)
    for arguments in ((scores, TARGETS, [9] * 4, [3] * 4), (scores[:, 0], TARGETS[0], (9,), (3,))):
        assert torch.equal(functional.ctc_loss(*arguments), F.ctc_loss(*arguments))
    with pytest.raises(RuntimeError, match="at most 9"):
        functional.ctc_loss(scores, TARGETS, FRAMES + 1, LABELS)

    def loss(module, scores):
        return module.ctc_loss(scores, TARGETS, FRAMES, LABELS, zero_infinity=True)

    got, expected = (torch.func.grad(loss, 1)(module, scores) for module in (functional, F))
    assert torch.equal(got, expected)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    ("loss", "arrays", "options"),
    [
        (fastloss.CTC(), ([[1, 1], [2]], random(2, 5, 3)), {"input_lengths": torch.tensor([5, 3])}),
        (fastloss.Triplet(), (*random(3, 2, 4),), {}),
        (fastloss.InfoNCE(symmetric=True), (random(2, 4), random(3, 4)), {}),
        (fastloss.MulticlassHinge(), (torch.tensor([0, 2]), random(2, 3)), {}),
        (fastloss.EnsembleCRPS(), (torch.tensor([0.5, 2]), random(2, 5)), {}),
        (fastloss.CosineDistance(), (torch.ones(2, 3), random(2, 3)), {}),
    ],
    ids=lambda x: type(x).__name__,
)
def test_wrap(loss, arrays, options, reduction):
    module = pickle.loads(pickle.dumps(wrap(loss)))
    options = options | {"reduction": reduction, "sample_weight": torch.tensor([1.0, 3.0])}
    plain = [x.detach() if isinstance(x, torch.Tensor) else x for x in arrays]
    np.testing.assert_array_equal(module(*arrays, **options).detach(), loss(*plain, **options))
    assert torch.autograd.gradcheck(lambda *x: module(*x, **options), arrays)


# The compiler raises this warning itself at any break in a graph, and normally hides it.
@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_wrap_in_half_precision_and_in_a_graph():
    queries, keys = random(4, 8, dtype=torch.bfloat16), random(5, 8, dtype=torch.bfloat16)
    module = wrap(fastloss.InfoNCE())
    value = torch.compile(lambda q, k: 3 * module(q, k), backend="eager")(queries, keys)
    value.backward()
    expected = fastloss.info_nce(queries.detach().float(), keys.detach().float(), return_grad=True)
    assert value.dtype is torch.float32
    torch.testing.assert_close(keys.grad, torch.from_numpy(3 * expected[1][1]).bfloat16())
