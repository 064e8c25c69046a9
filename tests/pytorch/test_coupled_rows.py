"""wrap on the losses that compare rows."""

import numpy as np
import pytest
import torch
from comparing import assert_same, seeded  # noqa: F401
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import fastloss
from fastloss.torch import wrap

GROUPS = torch.tensor([7, 2, 7, 7, 2, 9])
RELEVANCE = torch.tensor([2.0, 1, 0, 1, 0, 3])
SURVIVAL = torch.tensor([[3.0, 1], [1, 1], [3, 1], [4, 0], [2, 0], [5, 1]])
CASES = [
    (fastloss.CoxNLL(), SURVIVAL, (6,), {"groups": GROUPS}, "mean"),
    (fastloss.CoxNLL(), SURVIVAL, (6, 1), {"sample_weight": RELEVANCE}, "sum"),
    (fastloss.ListwiseSoftmax(), RELEVANCE, (6,), {"groups": GROUPS}, "none"),
    (fastloss.ListwiseSoftmax(), RELEVANCE, (6,), {}, "none"),
    (fastloss.PairwiseLogistic(), RELEVANCE.reshape(2, 3), (2, 3), {}, "none"),
    (fastloss.SoftmaxDice(axis=1), torch.tensor([[0, 1], [2, 1]]), (2, 3, 2), {}, "mean"),
    (fastloss.SigmoidDice(per_sample=True), torch.eye(2).expand(2, 2, 2), (2, 2, 2), {}, "none"),
]
each_case = pytest.mark.parametrize(("loss", "y", "shape", "options", "reduction"), CASES)


@each_case
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_values_and_derivatives(loss, y, shape, options, reduction):
    criterion, pred = wrap(loss), torch.randn(shape).double().requires_grad_()

    def function(pred):
        return criterion(y, pred, **options, reduction=reduction)

    expected = loss(y, pred.detach(), **options, reduction=reduction)
    assert_close(function(pred), torch.tensor(expected))
    assert gradcheck(function, [pred], check_forward_ad=True)
    assert gradgradcheck(function, [pred])
    mapped = torch.vmap(function)(torch.stack([pred, -pred]))
    assert_close(mapped, torch.stack([function(pred), function(-pred)]))
    with torch.autocast("cpu"):
        assert_same(function, lambda pred: function(pred.float()), pred.bfloat16())


def test_groups_of_any_kind_and_a_compiled_graph():
    criterion, pred = wrap(fastloss.ListwiseSoftmax()), torch.randn(6, requires_grad=True)

    def function(pred, groups):
        return criterion(RELEVANCE, pred, groups=groups, reduction="none")

    assert_close(function(pred, np.array(list("babbac"))), function(pred, GROUPS))
    assert_same(
        torch.compile(function, fullgraph=True, backend="aot_eager"), function, pred, GROUPS
    )
