"""fastloss.torch.functional and nn against PyTorch's own."""

import inspect
import multiprocessing
import pickle
import sys

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same, classification, gradient, kernel_calls, seeded  # noqa: F401
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fastloss
from fastloss.torch import functional, nn

MODULES = {
    "mse_loss": "MSELoss",
    "l1_loss": "L1Loss",
    "smooth_l1_loss": "SmoothL1Loss",
    "huber_loss": "HuberLoss",
    "poisson_nll_loss": "PoissonNLLLoss",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "cross_entropy": "CrossEntropyLoss",
}
# A tuple is the shape of a random tensor. The inputs are (4, 4, 4), so a wrong axis still fits.
FORMS = [
    *[(name, {}) for name in MODULES],
    *[(name, {"weight": (4, 4, 4)}) for name in ("mse_loss", "l1_loss", "huber_loss")],
    *[("smooth_l1_loss", {"beta": beta}) for beta in (0, 0.3)],
    ("huber_loss", {"delta": 0.3}),
    ("binary_cross_entropy", {"weight": (4,)}),
    ("binary_cross_entropy_with_logits", {"weight": (4,), "pos_weight": (4,)}),
    ("binary_cross_entropy_with_logits", {"weight": (4, 1), "pos_weight": (4, 1, 1)}),
    ("binary_cross_entropy_with_logits", {"weight": (), "pos_weight": ()}),
    ("cross_entropy", {"weight": (4,), "label_smoothing": 0.1}),
    ("cross_entropy", {"ignore_index": 2}),
    ("cross_entropy", {"weight": (4,), "label_smoothing": 0.1, "ignore_index": 2}),
]
each_form = pytest.mark.parametrize(("name", "options"), FORMS, ids=str)
each_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def pair(name):
    return getattr(functional, name), getattr(F, name)


def drawn(options, dtype=torch.float64):
    pred, target = (0.05 + 0.9 * torch.rand(2, 4, 4, 4)).to(dtype)
    if "ignore_index" in options:
        target = torch.randint(4, (4, 4))
    options = {
        key: torch.rand(value).to(dtype) if isinstance(value, tuple) else value
        for key, value in options.items()
    }
    return pred.transpose(0, 2).requires_grad_(), target, options


@each_form
@each_reduction
def test_the_kernels_give_pytorchs_results(name, options, reduction):
    for dtype in torch.float64, torch.float32:
        pred, target, given = drawn(options, dtype)
        assert assert_same(*pair(name), pred, target, reduction=reduction, **given)


@each_form
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_float32_rounded_once(name, options, dtype):
    pred, target, given = drawn(options, dtype)
    ours, theirs = pair(name)

    def in_float32(*arguments, **options):
        def wide(x):
            return x.float() if getattr(x, "dtype", None) is dtype else x

        return theirs(*map(wide, arguments), **{k: wide(x) for k, x in options.items()}).to(dtype)

    for reduction in "mean", "none":
        assert assert_same(ours, in_float32, pred, target, reduction=reduction, **given)


@each_form
def test_autocast(name, options):
    pred, target, given = drawn(options, torch.bfloat16)
    target = target.float() if target.is_floating_point() else target
    with torch.autocast("cpu"):
        fused = assert_same(*pair(name), pred, target, **given)
    assert fused or "weight" in options


@each_form
def test_derivatives_of_any_order(name, options):
    pred, target, given = drawn(options)

    def derivatives(function):
        found = [function(pred.sin().contiguous(), target, reduction="none", **given)]
        for _ in range(3):
            found.append(gradient(found[-1].square().sum(), pred, create_graph=True))
        return found

    assert_close(*map(derivatives, pair(name)))


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


RARE = [
    ("mse_loss", tensor(1, 2), tensor(0, 0), {"weight": tensor(-1, 2)}),
    ("mse_loss", tensor(1, 2), tensor(0, 0), {"weight": tensor(0, 0)}),
    ("mse_loss", tensor(1, 2), tensor(1, 2), {}),
    ("mse_loss", tensor(1, 2), tensor(0, 3).float(), {}),
    ("mse_loss", tensor(1, 2), tensor(0, 3).requires_grad_(), {}),
    ("mse_loss", tensor(1e30, 2).float(), tensor(0, 3).float(), {}),
    ("mse_loss", tensor(), tensor(), {}),
    ("mse_loss", torch.tensor(1.0), torch.tensor(3.0), {}),
    ("l1_loss", tensor(1, 2), tensor(1, 0), {}),
    ("huber_loss", tensor(), tensor(), {}),
    ("poisson_nll_loss", tensor(1, 2), tensor(-1, 2), {}),
    ("poisson_nll_loss", tensor(1, 2), torch.tensor([0, 7]), {}),
    ("poisson_nll_loss", tensor(1, 2), tensor(0, 7), {"full": True}),
    ("poisson_nll_loss", tensor(1, 2), tensor(0, 7), {"log_input": False}),
    ("binary_cross_entropy", tensor(0, 1, 1), tensor(1, 0, 1), {}),
    ("binary_cross_entropy_with_logits", tensor(1, 2), tensor(-1, 2), {}),
    ("binary_cross_entropy_with_logits", tensor(1, 2), tensor(1, 1), {"pos_weight": tensor(-1, 2)}),
    ("cross_entropy", torch.ones(2, 3), torch.tensor([-100, -100]), {}),
    ("cross_entropy", torch.ones(2, 2), torch.tensor([0, 0]), {"weight": torch.tensor([0.0, 1])}),
    ("cross_entropy", torch.ones(2, 1), torch.tensor([0, 0]), {}),
    ("cross_entropy", torch.ones(0, 3), torch.zeros(0).long(), {}),
    ("cross_entropy", tensor(1, 2, 4), torch.tensor(1), {}),
    ("cross_entropy", tensor(1, 2, 4), tensor(1, 1, 0), {}),
    ("cross_entropy", tensor(1, 2, 4), tensor(-1, 2, 0), {}),
    ("cross_entropy", tensor(1, 2, -torch.inf)[None], torch.tensor([1]), {}),
    ("cross_entropy", torch.eye(2), torch.tensor([1, 0]), {"ignore_index": 2**63 - 1}),
]


@pytest.mark.parametrize(("name", "pred", "target", "options"), RARE)
@each_reduction
def test_rare_forms_and_data(name, pred, target, options, reduction):
    arguments, (ours, theirs) = (pred.clone().requires_grad_(), target), pair(name)
    assert_same(ours, theirs, *arguments, reduction=reduction, **options)
    with FlopCounterMode(display=False):  # Under any mode, the call goes through the operators.
        assert_same(ours, theirs, *arguments, reduction=reduction, **options)


@pytest.mark.parametrize(
    ("name", "pred", "target", "options"),
    [
        ("cross_entropy", torch.ones(2, 3), torch.tensor([0, 3]), {}),
        ("cross_entropy", torch.ones(2, 3), torch.tensor([0, -1]), {}),
        ("cross_entropy", torch.ones(2, 3), torch.tensor([[0], [1]]), {}),
        ("cross_entropy", torch.ones(2, 3), torch.tensor([0.0, 1.0]), {}),
        ("cross_entropy", torch.ones(2, 3), torch.ones(2, 3).long(), {}),
        ("cross_entropy", torch.ones(2, 3), torch.ones(2, 3), {"ignore_index": 0}),
        ("cross_entropy", torch.ones(2, 3), torch.tensor([0, 1]), {"label_smoothing": 2.0}),
        ("cross_entropy", torch.ones(2, 3), torch.tensor([0, 1]), {"weight": torch.ones(2)}),
        ("cross_entropy", torch.ones(2, 3), [0, 1], {}),
        ("binary_cross_entropy", tensor(0.5, 2), tensor(0, 1), {}),
        ("binary_cross_entropy", tensor(0.5, -1), tensor(0, 1), {"weight": tensor(1, 0)}),
        ("binary_cross_entropy", tensor(0.5, 1), tensor(0, 2), {}),
        ("binary_cross_entropy_with_logits", torch.ones(2), torch.ones(2, 1), {}),
        ("huber_loss", tensor(1), tensor(2), {"delta": -1.0}),
        ("smooth_l1_loss", tensor(1), tensor(2), {"beta": -1.0}),
        ("mse_loss", tensor(1), tensor(2), {"reduction": "batchmean"}),
    ],
)
def test_errors_are_pytorchs(name, pred, target, options):
    ours, theirs = pair(name)
    with pytest.raises(Exception) as expected:
        theirs(pred, target, **options)
    with pytest.raises(expected.type) as got:
        ours(pred, target, **options)
    assert str(got.value) == str(expected.value)


@each_reduction
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_saturated_probabilities_have_pytorchs_limits(reduction, dtype):
    pred = torch.rand(3, 8).double()
    pred[1] = tensor(0, 0, 1, 1, 1e-30, 1e-60, 1e-13, 1 - 1e-14)
    target = tensor(0, 1, 0, 1, 1, 1, 0.5, 0).to(dtype).expand(3, 8)
    arguments = *pair("binary_cross_entropy"), pred.to(dtype).requires_grad_(), target
    for weight in None, torch.rand(8).to(dtype):
        with torch.autocast("cpu"):
            assert assert_same(*arguments, weight, reduction=reduction)


def test_broadcasting_and_old_arguments_warn_as_pytorchs_do():
    pred = torch.randn(3, 1, requires_grad=True)
    with pytest.warns(UserWarning, match="broadcasting"):
        assert_same(*pair("mse_loss"), pred, torch.randn(3))
    with pytest.warns(UserWarning, match="size_average"):
        assert_same(*pair("mse_loss"), pred, torch.randn(3, 1), False)


def test_small_tensors_go_to_pytorch_and_large_ones_to_the_kernels(monkeypatch):
    monkeypatch.undo()
    for rows, fused in (10, False), (2000, True):
        y, z = classification(rows, 10)
        assert assert_same(*pair("cross_entropy"), z, y) == fused
        assert assert_same(*pair("mse_loss"), z, torch.randn_like(z)) == fused


def test_the_same_bits_on_any_number_of_pytorchs_threads():
    (y, z), before = classification(900, 900, torch.float32), torch.get_num_threads()
    found = []
    for theirs, ours in (1, 4), (4, 2), (2, 4):
        torch.set_num_threads(theirs)
        fastloss.set_num_threads(ours)
        value = functional.cross_entropy(z, y)
        found.append((value.item(), gradient(value, z).numpy()))
    torch.set_num_threads(before)
    expected = fastloss.softmax_cross_entropy(y, z.detach(), return_grad=True)
    for value, grad in found:
        assert value == expected[0].astype("float32")
        assert (grad == expected[1]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="only there are PyTorch's threads used")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    (y, z), before = classification(900, 900, torch.float32), torch.get_num_threads()
    torch.set_num_threads(2)
    fastloss.set_num_threads(2)
    expected = functional.cross_entropy(z.detach(), y)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(functional.cross_entropy(z.detach(), y) != expected))
    )
    child.start()
    child.join(30)
    child.kill()
    torch.set_num_threads(before)
    assert child.exitcode == 0


def test_other_devices_and_subclasses_go_to_pytorch():
    class Tagged(torch.Tensor):
        pass

    y, z = classification()
    assert functional.cross_entropy(z.to("meta"), y.to("meta")).is_meta
    assert type(functional.cross_entropy(z.as_subclass(Tagged), y)) is Tagged


def test_a_class_weight_changed_in_place_takes_effect():
    (y, z), weight = classification(), torch.rand(5).double()
    for _ in range(2):
        assert assert_same(*pair("cross_entropy"), z, y, weight)
        weight.data[y[0]] += 1


@pytest.mark.parametrize(("classes", "dtype"), [(5, torch.bfloat16), (300_000, torch.float64)])
def test_a_steady_upstream_gradient_takes_one_pass_and_a_guess_never_shows(classes, dtype):
    y, z = classification(7, classes, dtype)
    gradient(functional.cross_entropy(z, y), z)
    found = []
    for _ in range(2):
        with kernel_calls() as calls:
            value = functional.cross_entropy(z, y)
            found.append((value, gradient(value / 3, z), len(calls)))
    assert [passes for *_, passes in found] == [2, 1]
    assert_close(found[0][:2], found[1][:2], rtol=0, atol=0)


def test_float16_under_a_gradient_scale_does_not_underflow():
    y, z = classification(300, 400, torch.float16)
    wide = z.detach().float().requires_grad_()
    with torch.autocast("cpu", torch.float16):
        got = gradient(functional.cross_entropy(z, y) * 32768, z)
    assert_close(got, gradient(F.cross_entropy(wide, y) * 32768, wide).half())


@pytest.mark.parametrize(("reduction", "classes"), [("mean", 5), ("none", 5), ("sum", 300_000)])
@pytest.mark.parametrize("factor", [1.0, 0.3])
def test_logits_may_be_changed_after_the_cross_entropy(reduction, classes, factor):
    y, z = classification(7, classes)

    def changed(function):
        logits = 2 * z
        value = function(logits, y, reduction=reduction)
        logits.zero_()
        return gradient(factor * value.sum(), z)

    assert_close(*map(changed, pair("cross_entropy")))


@each_reduction
def test_inputs_and_outputs_stay_resizable(reduction):
    (y, z), weight = classification(), torch.rand(5).double()
    value = functional.cross_entropy(z, y, weight, reduction=reduction)
    upstream = torch.rand_like(value)
    value.backward(upstream)
    for held in y, z, weight, value, upstream, z.grad:
        assert held.untyped_storage().resizable()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_holds_no_gradient(reentrant):
    y, z = classification()
    with kernel_calls() as calls:
        value = checkpoint(lambda z: functional.cross_entropy(2 * z, y), z, use_reentrant=reentrant)
        assert calls == [False]
    value.backward()
    assert_close(z.grad, gradient(F.cross_entropy(2 * z, y), z))


def test_signatures_are_pytorchs():
    def listed(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    for name, module in {**MODULES, "linear_cross_entropy": "LinearCrossEntropyLoss"}.items():
        assert listed(getattr(functional, name)) == listed(getattr(F, name))
        assert listed(getattr(nn, module).forward) == listed(getattr(torch.nn, module).forward)


@each_form
def test_modules(name, options):
    pred, target, given = drawn(options)
    kinds = [getattr(package, MODULES[name]) for package in (nn, torch.nn)]
    given = {key: x for key, x in given.items() if key in inspect.signature(kinds[1]).parameters}
    ours, theirs = (kind(reduction="sum", **given) for kind in kinds)
    assert isinstance(ours, kinds[1])
    assert_close(ours.state_dict(), theirs.state_dict())
    assert assert_same(pickle.loads(pickle.dumps(ours)), theirs, pred, target)


def test_every_other_name_is_pytorchs():
    import fastloss.torch.nn.functional as mirrored
    from fastloss.torch.nn.utils.rnn import pad_sequence

    assert mirrored is nn.functional is functional
    assert pad_sequence is torch.nn.utils.rnn.pad_sequence
    assert (nn.Linear, nn.NLLLoss, nn.init) == (torch.nn.Linear, torch.nn.NLLLoss, torch.nn.init)
    assert (functional.relu, functional.nll_loss) == (F.relu, F.nll_loss)
    assert {"relu", "distillation"} <= set(dir(functional))
    assert not hasattr(functional, "no_such_loss")


def test_ours_may_replace_pytorchs_own(monkeypatch):
    monkeypatch.setattr(F, "cross_entropy", functional.cross_entropy)
    assert torch.nn.CrossEntropyLoss()(torch.ones(1, 2), torch.tensor([-100])).isnan()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_gets_pytorchs_operations():
    y, z = classification()
    criterion = nn.CrossEntropyLoss()
    for program in torch.jit.script(criterion), torch.jit.trace(criterion, (z, y)):
        assert not assert_same(program, F.cross_entropy, (2 * z).detach(), y)
