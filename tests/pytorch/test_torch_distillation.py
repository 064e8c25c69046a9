"""distillation against the lines that a PyTorch user would write."""

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same, gradient, seeded, value_and_gradients  # noqa: F401
from torch.autograd import gradgradcheck
from torch.testing import assert_close

from fastloss.torch import nn
from fastloss.torch.functional import distillation

each_divergence = pytest.mark.parametrize("divergence", ["forward", "reverse", "js"])


def by_hand(
    student, teacher, *, temperature=1.0, divergence="forward", mask=None, reduction="mean"
):
    def kl(log_p, log_q):
        return (log_p.exp() * (log_p - log_q)).sum(-1)

    q, p = ((logits / temperature).log_softmax(-1) for logits in (student, teacher.detach()))
    middle = ((p.exp() + q.exp()) / 2).log()
    rows = {"forward": kl(p, q), "reverse": kl(q, p), "js": (kl(p, middle) + kl(q, middle)) / 2}
    rows = temperature**2 * rows[divergence]
    mask = torch.ones_like(rows) if mask is None else mask
    if reduction == "none":
        return rows * mask
    return (rows * mask).sum() / (mask.sum() if reduction == "mean" else 1)


def logits(dtype=torch.float64):
    student, teacher = torch.randn(2, 2, 3, 5).to(dtype)
    return student.requires_grad_(), teacher


MASK = torch.tensor([[True, False, True], [True, True, False]])


@each_divergence
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("mask", [None, MASK, MASK.long()], ids=["all", "bool", "long"])
def test_equals_pytorch(divergence, reduction, mask):
    options = {"temperature": 2.0, "divergence": divergence, "mask": mask, "reduction": reduction}
    student, teacher = logits()
    assert assert_same(distillation, by_hand, student, teacher.requires_grad_(), **options)


@each_divergence
def test_masked_rows_and_classes_on_the_kernel_and_off_it(divergence):
    student, teacher = logits()
    options = {"divergence": divergence, "mask": MASK}
    expected = value_and_gradients(by_hand, student, teacher, **options)
    expected[1] = F.pad(expected[1], (0, 1))
    padded = [F.pad(x.detach(), (0, 1), value=-torch.inf) for x in (student, teacher)]
    for tensor in padded:
        tensor[~MASK] = torch.nan
    padded[0].requires_grad_()

    def mapped(student, teacher):
        return torch.vmap(lambda x: distillation(x, teacher, **options))(student[None])[0]

    assert_close(value_and_gradients(distillation, *padded, **options), expected)
    assert_close(value_and_gradients(mapped, *padded), expected)


@each_divergence
def test_second_derivatives(divergence):
    student, teacher = (x[0, :2] for x in logits())
    assert gradgradcheck(lambda x: distillation(x, teacher, divergence=divergence), [student])


def test_the_mean_of_no_rows_is_zero():
    student, teacher = logits()
    value = distillation(student, teacher, mask=torch.zeros_like(MASK))
    assert value == 0
    assert not gradient(value, student).any()
    assert distillation(student[:0], teacher[:0]) == 0


def test_dtypes_devices_and_the_module():
    student, teacher = logits(torch.bfloat16)
    wide = student.detach().float().requires_grad_()
    expected = by_hand(wide, teacher.float(), temperature=3)
    assert_close(nn.DistillationLoss(temperature=3)(student, teacher), expected.bfloat16())
    assert_close(distillation(student, teacher.float(), temperature=3), expected)
    with torch.autocast("cpu"):
        value = distillation(student, teacher, temperature=3)
    assert_close(value, expected)
    assert_close(gradient(value, student), gradient(expected, wide).bfloat16())
    elsewhere = distillation(student.to("meta"), teacher.to("meta"), mask=MASK.to("meta"))
    assert (elsewhere.device.type, elsewhere.dtype) == ("meta", torch.bfloat16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": torch.zeros(2, 3, 4)}, "one shape"),
        ({"teacher": torch.zeros(2, 3).long()}, "teacher must be a tensor of floating"),
        ({"mask": MASK[:, 0]}, r"rows' shape \(2, 3\)"),
        ({"temperature": 0.0}, "above 0"),
        ({"temperature": torch.tensor(2.0)}, "must be a float"),
        ({"divergence": "kl"}, "'forward', 'reverse' or 'js'"),
        ({"reduction": "batchmean"}, "reduction must be"),
    ],
)
def test_bad_arguments(options, message):
    student, teacher = logits()
    with pytest.raises((TypeError, ValueError), match=message):
        distillation(student, **{"teacher": teacher, **options})
