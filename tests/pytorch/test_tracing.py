"""The operators under torch.func, forward mode, torch.compile, make_fx and export."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same, classification, gradient, kernel_calls, seeded  # noqa: F401
from test_head import chunked, layer
from test_torch_distillation import by_hand
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fastloss
from fastloss.torch import functional, wrap
from fastloss.torch._formulas import name_of

# PyTorch's own forward-mode rules and compiler still use TorchScript.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

WEIGHT = torch.tensor([1.0, 2.0, 0.5], dtype=torch.float64)
HEAD = torch.arange(9.0, dtype=torch.float64).reshape(3, 3).cos()
WEIGHTED = wrap(fastloss.SoftmaxCrossEntropy(axis=1, class_weight=WEIGHT))
GAUSSIAN, RMSE, ENTROPY = map(wrap, [fastloss.GaussianNLL(), fastloss.RMSE(), fastloss.Entropy()])


@fastloss.define
def Linex(y, pred, *, a=1.0):
    return np.exp(a * (pred - y)) - a * (pred - y)


LINEX = wrap(Linex(a=WEIGHT.numpy()))


def gaussian(z, y):
    return (math.log(2 * math.pi) + z[:, 1] + (z[:, 0] - y) ** 2 * (-z[:, 1]).exp()) / 2


def teacher(y):
    return y[:, None] * WEIGHT


# Ours and PyTorch's, of logits (n, 3) and labels (n,).
PAIRS = {
    "cross_entropy": (
        lambda z, y: functional.cross_entropy(z, y, WEIGHT),
        lambda z, y: F.cross_entropy(z, y, WEIGHT),
    ),
    "mse_loss": (
        lambda z, y: functional.mse_loss(z, teacher(y), reduction="none"),
        lambda z, y: F.mse_loss(z, teacher(y), reduction="none"),
    ),
    "distillation": (
        lambda z, y: functional.distillation(z, teacher(y), temperature=2.0, mask=y >= 0),
        lambda z, y: by_hand(z, teacher(y), temperature=2.0),
    ),
    "linear_cross_entropy": (
        lambda z, y: chunked(z, HEAD, y),
        lambda z, y: F.linear_cross_entropy(z, HEAD, y),
    ),
    "wrap": (lambda z, y: WEIGHTED(y, z), lambda z, y: F.cross_entropy(z, y, WEIGHT)),
    "wrap, by sample": (
        lambda z, y: WEIGHTED(y, z, reduction="none"),
        lambda z, y: F.cross_entropy(z, y, WEIGHT, reduction="none"),
    ),
    "wrap, columns": (lambda z, y: GAUSSIAN(y, z[:, :2], reduction="none"), gaussian),
    "wrap, apart": (lambda z, y: GAUSSIAN(y, z[:, 0], z[:, 1], reduction="none"), gaussian),
    "wrap, defined": (
        lambda z, y: LINEX(teacher(y), z),
        lambda z, y: ((WEIGHT * (z - teacher(y))).exp() - WEIGHT * (z - teacher(y))).mean(),
    ),
    "wrap, coupled": (
        lambda z, y: RMSE(teacher(y), z),
        lambda z, y: (z - teacher(y)).square().mean().sqrt(),
    ),
    "wrap, no truth": (
        lambda z, y: ENTROPY(z.sigmoid(), reduction="sum"),
        lambda z, y: torch.special.entr(z.sigmoid()).sum(),
    ),
}
each_pair = pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)


def total(function):
    """Not linear, so that the upstream gradient varies with the logits."""
    return lambda z, y: function(z, y).sin().sum()


def with_duals(function):
    def tangent(z, y):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(z, z.cos()), y)).tangent

    return tangent


TRANSFORMS = {
    "grad": lambda f: func.grad(total(f)),
    "jacrev": func.jacrev,
    "jvp": lambda f: lambda z, y: func.jvp(lambda z: f(z, y), (z,), (z.cos(),)),
    "duals": with_duals,
    "hessian": lambda f: func.hessian(total(f)),
    "reverse twice": lambda f: func.jacrev(func.jacrev(total(f))),
    "forward twice": lambda f: func.jacfwd(func.jacfwd(total(f))),
    "reverse of forward": lambda f: func.jacrev(func.jacfwd(total(f))),
    "vmap": lambda f: lambda z, y: func.vmap(f, (2, None))(torch.stack([z, -z], 2), y),
    "gradient by sample": lambda f: (
        lambda z, y: func.vmap(func.grad(total(f)))(z[:, None], y[:, None])
    ),
    "grad of vmap": lambda f: func.grad(
        total(lambda z, y: func.vmap(f)(z.unflatten(0, (2, 2)), y.reshape(2, 2)))
    ),
    "functionalize": func.functionalize,
    "vectorize": lambda f: (
        lambda z, y: torch.autograd.functional.hessian(lambda z: total(f)(z, y), z, vectorize=True)
    ),
}


@each_pair
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms(ours, theirs, transform):
    y, z = classification(4, 3)
    assert_close(transform(ours)(z.detach(), y), transform(theirs)(z.detach(), y))


def test_func_grad_runs_the_kernel_and_reaches_a_target():
    a, b = torch.randn(2, 5)
    with kernel_calls() as calls:
        func.grad(functional.mse_loss)(a, b)
    assert calls == [False, True]
    for transform in func.grad, func.jacfwd:
        assert_close(transform(functional.mse_loss, 1)(a, b), func.grad(F.mse_loss, 1)(a, b))
        with pytest.raises(ValueError, match="y_true requires a gradient"):
            transform(RMSE)(a, b)


def test_a_traced_step_can_be_transformed_and_refused_data_differentiated():
    def step(function):
        return lambda z, y: func.grad(function)(z, y, weight=WEIGHT - 1)

    y, z = classification(4, 3)
    z, ours, theirs = z.detach(), step(functional.cross_entropy), step(F.cross_entropy)
    assert_close(ours(z, y), theirs(z, y))
    traced = make_fx(ours)(z, y)
    for name in "vmap", "jvp", "grad":
        assert_close(TRANSFORMS[name](traced)(z, y), TRANSFORMS[name](theirs)(z, y))


def test_a_third_derivative_of_a_wrapped_loss_is_an_error_and_not_zero():
    y, z = classification(2, 3)
    for transform in func.jacfwd, func.jacrev:
        with pytest.raises(NotImplementedError, match="no third"):
            transform(func.hessian(PAIRS["wrap"][0]))(z, y)


def everything(side):
    return lambda z, y: sum(total(pair[side])(z, y) for pair in PAIRS.values())


def operators_in(graph):
    return [node for node in graph.nodes if str(node.target).startswith("fastloss.")]


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx_freezes_nothing(mode):
    def step(function):
        return lambda z, y: (value := function(z, y), gradient(value, z))

    options = {"tracing_mode": mode, "_allow_non_fake_inputs": True}
    traced = make_fx(step(everything(0)), **options)(*classification(4, 3)[::-1])
    y, z = classification(4 if mode == "real" else 6, 3)
    assert_close(traced(z, y), step(everything(1))(z, y))


def test_compiles_to_one_graph_for_any_number_of_rows():
    compiled = torch.compile(everything(0), fullgraph=True, backend="aot_eager")
    y, z = classification(4, 3)
    torch._dynamo.mark_dynamic(z, 0)
    torch._dynamo.mark_dynamic(y, 0)
    assert assert_same(compiled, everything(1), z, y)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert assert_same(compiled, everything(1), *classification(9, 3)[::-1])


def test_compiles_around_func_and_with_changing_options():
    y, z = classification(4, 3)
    ours, theirs = (func.hessian(function) for function in PAIRS["wrap"])
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_close(compiled(z.detach(), y), theirs(z.detach(), y))
    compiled = torch.compile(functional.cross_entropy, fullgraph=True, backend="aot_eager")
    for smoothing in 0.1, 0.2, 0.3:
        assert assert_same(compiled, F.cross_entropy, z, y, label_smoothing=smoothing)


class Everything(torch.nn.Module):
    def forward(self, z, y):
        return everything(0)(z, y)


def test_export_and_pytorchs_own_samples(tmp_path):
    rows = torch.export.Dim("rows")
    y, z = classification(4, 3)
    program = torch.export.export(Everything(), (z.detach(), y), dynamic_shapes=[{0: rows}] * 2)
    assert len(operators_in(program.graph)) == len(PAIRS)
    y, z = classification(6, 3)
    assert assert_same(program.module(), everything(1), z, y)
    assert_close(with_duals(program.module())(z, y), with_duals(everything(1))(z, y))

    torch.export.save(program, tmp_path / "program.pt2")
    torch.save([(z, y), everything(1)(z, y)], tmp_path / "results.pt")
    script = Path(__file__).with_name("in_another_process.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_opcheck():
    ops, wide = torch.ops.fastloss, torch.float64
    y, z = classification(4, 3)
    z = z.detach().T.contiguous().T.requires_grad_()
    wrapped = name_of(fastloss.SoftmaxFocal()), [], "none", wide, 0
    drop_in = "cross_entropy", [1.0, 0.0, -100.0], "mean", wide, 0
    head = *layer()[:2], None, layer()[2], None
    settings = "mean", -100, 0.0, 4, wide, wide
    constants = [x if x is None else x.detach() for x in head]
    for op, *arguments in [
        (ops.loss, z, y, None, WEIGHT, *drop_in),
        (ops.loss, z, y, None, None, *wrapped),
        (ops.loss_gradient, z, y, None, None, torch.randn(4).double(), *wrapped),
        (ops.loss_hessp, z.detach(), y, None, None, torch.randn_like(z).requires_grad_(), *wrapped),
        (ops.linear_cross_entropy, *head, *settings),
        (ops.linear_cross_entropy_with_gradients, *constants, None, *settings, [True, True, False]),
    ]:
        assert set(torch.library.opcheck(op, tuple(arguments)).values()) == {"SUCCESS"}
