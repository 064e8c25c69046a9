"""What a body may do, and what it is told when it does anything else."""

import inspect
import math
import subprocess
import sys
from math import lgamma

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_losses import Asymmetric, Laplace
from scipy import special, stats

from fastloss import Loss, define
from fastloss._define.rewrites import OPERATIONS, PRIMITIVES


def with_assignment(y, p):
    loss = (p - y) ** 2
    loss[p > y] *= 3
    return loss


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda y, p: p - y if p > y else 0, r"`if`.*np\.where"),
        (lambda y, p: max(p - y, 0), r"np\.maximum"),
        (lambda y, p: np.where(0 < p < 1, p, y), r"& \| ~"),
        (lambda y, p: np.where(p > 0 & y, p, y), "parentheses"),
        (lambda y, p: (p - y).mean(), r"\.mean\(\) is a reduction.*one sample"),
        (lambda y, p: np.sum(p - y), r"np\.sum is a reduction"),
        (lambda y, p: np.add.reduce(p - y), r"np\.add\.reduce is a reduction"),
        (lambda y, p: np.max(p - y, 0), r"np\.max is a reduction.*np\.maximum"),
        (lambda y, p: (p - y) @ (p - y), "matmul is a reduction"),
        (lambda y, p: (p - y) / len(y), r"len\(\).*leave it out"),
        (lambda y, p: (p - y) / y.shape[0], r"\.shape"),
        (lambda y, p: math.exp(np.abs(p)) - y, r"math\.exp.*write np\.exp"),
        (lambda y, p: lgamma(p) - y, r"math\.lgamma.*gammaln"),
        (lambda y, p: float(p) - y, r"float\(\)"),
        (lambda y, p: np.sin(p - y), r"cannot trace np\.sin; write.*log1p"),
        (lambda y, p: (p - y) % 2, "remainder"),
        (lambda y, p: np.hypot(p, y), r"np\.hypot; write np\.sqrt"),
        (lambda y, p: special.gamma(p), "gamma; write np.exp"),
        (lambda y, p: np.exp(p, where=y > 0), r"where=.*np\.where"),
        (lambda y, p: np.asarray(p) - y, "asarray"),
        (lambda y, p: stats.norm.logpdf(y, p), "a function that it calls"),
        (lambda y, p: p[:, 0] - y, "an argument for each"),
        (with_assignment, r"np\.where\(mask"),
        (lambda y, p: (p - y, 1), "returned a tuple"),
        (lambda y, p: None, "returned nothing"),
        (lambda y, p: p * 1j, "complex"),
        (lambda y, p, delta=1: p, r"\(\.\.\., \*, delta=1\)"),
        (lambda y, *p: y, r"\*p"),
        (lambda r: r, "at least one for the prediction"),
        (lambda y, p, *, spec=1: p, "rename"),
        ("mse", "takes a function"),
    ],
)
def test_refusals_say_what_to_write(body, message):
    with pytest.raises(TypeError, match=message):
        define(body)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: define(link="probit")(lambda y, p: p), ValueError, "link must be"),
        (lambda: define(link=("log", "log"))(lambda y, p: p), ValueError, "2 entries"),
        (lambda: define(n_truths=0)(lambda y, p: p), ValueError, "n_truths"),
        (lambda: define(lambda y, p: np.ones(2) * p * np.ones(3)), ValueError, r"\(2,\).*\(3,\)"),
        (lambda: define(lambda y, p, *, k: k * p)(), TypeError, "missing.*'k'"),
        (lambda: Asymmetric(under=1), TypeError, r"Asymmetric\(\*, over=3.0\).*'under'"),
        (lambda: Asymmetric([1], [2]), TypeError, r"write Asymmetric\(\)\(y_true, y_pred\)"),
        (lambda: Asymmetric(over="high"), TypeError, "'high', which is not a number"),
        (lambda: Asymmetric(over=[1, np.nan]), ValueError, "over holds NaN"),
        (lambda: Asymmetric(over=print), TypeError, "over"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_long_body_is_stopped_at_the_limit():
    rounds = []

    def endless(y, p):
        while True:
            rounds.append(p := p * 1.5)

    with pytest.raises(TypeError, match="over 2,000 operations"):
        define(endless)
    assert len(rounds) == 2000


def test_shared_subexpressions_never_blow_up():
    @define
    def Deep(y, p):
        for _ in range(300):
            p = np.tanh(p * p + p) - y
        return p

    y, pred = np.full(3, 0.1), np.array([0.3, 0.5, 1])
    assert_allclose(Deep()(y, pred, reduction="none"), Deep.function(y, pred), rtol=1e-13)
    assert len(Deep().explain()) < 100_000


def in_place(y, p):
    r = alias = p - y
    r *= 2
    r += np.ones_like(y)
    return alias.clip(-1, None) + np.clip(r, None, 2) + np.zeros_like(p)


@pytest.mark.parametrize(
    "body",
    [
        in_place,
        lambda y, p: ((p > 0) + (y > 0)) * p + ((p > 0) * (y > 0)).astype(float),
        lambda y, p: (~(p > y) ^ (y != 1)) * p + (0.3 - (p < y)) * (p - y),
        lambda y, p: np.where(y, p, 2) + np.logical_or(y, p > 1) + np.where(np.isfinite(p), 1, 2),
        lambda y, p: (
            np.log2(p**2 + 1) + np.log10(np.fabs(p)) + np.reciprocal(p) + p**-3 + (+p) ** 0
        ),
        lambda y, p: np.float32(2) * p + np.array(3) * y + np.e**p + True,
        lambda y, p: 7.0 + 0 * y,
    ],
)
def test_numpy_is_the_oracle(body):
    y, pred = np.tile([0.0, 1, -1], 7), np.random.default_rng(0).normal(size=21)
    assert_allclose(define(body)()(y, pred, reduction="none"), body(y, pred), rtol=1e-14)


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - {*PRIMITIVES, "where"}))
def test_functions_of_a_parameter_are_worked_out_at_once(name):
    function = getattr(np, name, None) or getattr(special, name)
    others = [0.75] * (function.nin - 1)
    Loss = define(lambda y, p, *, k: p + function(k, *others) + function(*others, k))
    for k in [0.5, 30] if name == "betaln" else [-2.5, 0, 0.5, np.inf]:
        with np.errstate(all="ignore"):
            assert_allclose(Loss(k=k)(0, 1.0), Loss.function(0, 1.0, k=float(k)), rtol=1e-14)


def test_python_may_look_at_parameters():
    calls = []

    @define
    def Power(y, p, *, power=1.5, root=None, kind="plain", repeats=1):
        calls.append(1)
        if not power > 0:
            raise ValueError(f"power must be positive, got {power:g}")
        loss = abs(p - y) if power == 1 else abs(p - y) ** power
        for _ in range(repeats):
            loss = loss + (math.sqrt(root) if root is not None else 0)
        return -loss if kind == "negated" else loss

    assert [Power(power=power)(0, 4.0) for power in (1.5, 2, 3)] == [8, 16, 64]
    assert len(calls) == 1
    assert Power(power=1)(0, 4.0) == 4
    assert [Power(root=root, repeats=2)(0, 4.0) for root in (4, 9)] == [12, 14]
    assert Power(kind="negated")(0, 4.0) == -8
    with pytest.raises(ValueError, match="power must be positive, got -1"):
        Power(power=-1)


def test_the_class():
    loss = Asymmetric(over=5)
    assert isinstance(loss, Loss)
    assert (repr(loss), loss.over) == ("Asymmetric(over=5)", 5)
    assert str(inspect.signature(Asymmetric)) == "(*, over=3.0)"
    assert len({loss, Asymmetric(over=5.0), Asymmetric()}) == 2
    assert define(lambda y, p: p - y)() != define(lambda y, p: p + y)()
    assert_allclose(Laplace().inverse_link([[2.0, 0.0]]), [[2, 1]])
    with pytest.raises(AttributeError, match="immutable"):
        loss.over = 1


def test_explain_is_python_that_gives_the_same_numbers():
    y, pred = np.array([0.5, -1]), np.array([[0.1, 0.2], [0.3, -0.4]])
    names = vars(np) | {"y": y, "mean": pred[:, 0], "log_scale": pred[:, 1]}
    title, *lines = Laplace().explain().splitlines()
    for line in lines:
        name, formula = line.split(" = ")
        names[name] = eval(formula, names)
    grad, hess = Laplace().grad_and_hess(y, pred, reduction="sum")
    assert title == "Laplace()"
    assert_allclose(names["value"], Laplace()(y, pred, reduction="none"))
    assert_allclose(names["gradient[log_scale]"], grad[:, 1])
    assert_allclose(names["hessian[log_scale, log_scale]"], hess[:, 1])
    assert_allclose(names["hessian[mean, log_scale]"], -grad[:, 0])


def test_nothing_loads_before_it_is_needed():
    code = """if True:
        import sys, fastloss, numpy as np
        assert "fastloss._define.tracing" not in sys.modules
        loss = fastloss.define(lambda y, p: np.logaddexp(0, p - y))()
        assert loss.best_constant([0.0]) == -np.inf
        assert "scipy" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
