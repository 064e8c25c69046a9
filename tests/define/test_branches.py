"""A costly side of a `where` runs on its own rows alone, which must never show in the results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import both_dtypes
from scipy import special

import fastloss
from fastloss._define import schedule
from fastloss._define.lowering import lowered


def nested(y, p):
    shared = np.exp(p / 4)
    inner = np.where(p < 0, special.log_ndtr(p) * shared, np.arctan(p * y))
    first = np.where(y < 0.5, inner + np.log1p(y * shared), special.gammaln(shared + y))
    # The same condition again, on what the first choice gave.
    return np.where(y < 0.5, special.erfc(first), first) + first


def depth(items):
    return max((1 + depth(x.body) for x in items if isinstance(x, schedule.Branch)), default=0)


def test_costly_sides_become_branches_and_cheap_ones_do_not():
    def depth_of(body):
        return depth(schedule.schedule(lowered([fastloss.define(body)()._formula.loss]), set()))

    assert depth_of(nested) == 2
    assert depth_of(lambda y, p: np.where(p > y, 3 * (p - y) ** 2, y - p)) == 0


@both_dtypes
@pytest.mark.parametrize("share", [0, 0.002, 0.2, 0.5, 0.97, 1])
def test_any_share_of_the_rows_gives_the_same_bits(share, dtype, isa, monkeypatch):
    rng = np.random.default_rng(0)
    y = ((rng.random(2501) + (rng.random(2501) >= share)) / 2.001).astype(dtype)
    p = rng.standard_normal(2501, dtype)
    p[[5, 2400]] = np.nan, np.inf

    def results():
        loss = fastloss.define(lambda y, p: nested(y, p))()
        return *loss.value_and_grad(y, p, reduction="none"), loss.grad_and_hess(y, p)[1]

    got = results()
    monkeypatch.setattr(schedule, "_LEAST_BRANCH_COST", np.inf)
    for with_branches, without in zip(got, results(), strict=True):
        assert_array_equal(with_branches, without)
    with np.errstate(all="ignore"):
        assert_allclose(got[0], nested(y.astype(float), p.astype(float)), atol=1e-5)


@pytest.mark.parametrize("rows", [1, 30, 1000])
def test_a_float32_denominator_that_overflows_in_a_branch_is_redone(rows, isa):
    loss = fastloss.define(lambda y, p: np.where(y > 0, y / np.cosh(p) * np.log1p(y), p))()
    y, p = np.zeros((2, 1000), np.float32)
    y[:rows], p[:rows] = 1e30, 95
    expected = np.float32(1e30) / np.cosh(95.0) * np.log(1e30)
    assert_allclose(loss(y, p, reduction="none")[:rows], expected, rtol=1e-6)


@both_dtypes
def test_whole_numbers_get_the_same_gammaln_from_the_table(dtype, isa):
    loss = fastloss.define(lambda y, p: special.gammaln(y) + p)()
    for y in np.arange(1, 4096), np.arange(4033, 4097):
        whole, mixed = y.astype(dtype), np.stack([y, y + 0.5], 1).ravel().astype(dtype)
        got = loss(whole, 0 * whole, reduction="none")
        assert_array_equal(got, loss(mixed, 0 * mixed, reduction="none")[::2])
        assert_allclose(got, special.gammaln(y), rtol=4 * np.finfo(dtype).eps)
