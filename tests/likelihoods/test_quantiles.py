"""`pinball` with a vector of quantiles, and what `expectile` is the minimum of."""

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_near, both_dtypes, both_modules
from scipy import stats
from storage import opened

import fastloss
import fastloss.dask
import fastloss.torch
from fastloss._define import library

LEVELS = [0.0, 0.1, 0.5, 0.999, 1.0]
LOSS = fastloss.Pinball(quantile=LEVELS)


def arrays(shape=(37,), dtype="float64"):
    table = np.random.default_rng(0).normal(size=(*shape, 6)).round(1).astype(dtype)
    return table[..., 0], table[..., 1:]


@both_modules
@both_dtypes
@pytest.mark.parametrize("shape", [(), (1,), (5,), (701,), (3, 5)])
def test_each_column_is_the_loss_of_its_quantile(module, dtype, shape):
    y, pred = arrays(shape, dtype)
    got = module.pinball(y, pred, quantile=LEVELS, reduction="none", return_grad=True)
    for k, level in enumerate(LEVELS):
        alone = fastloss.pinball(
            y, pred[..., k], quantile=level, reduction="none", return_grad=True
        )
        assert_near(tuple(np.array(part)[..., k] for part in got), alone, dtype)


@both_modules
def test_each_entry_is_a_sample(module):
    y, pred = arrays()
    values = LOSS(y, pred, reduction="none")
    for shape in (37, 1), (1, 5), (37, 5):
        weight = np.arange(np.prod(shape)).reshape(shape) % 3
        expected = np.average(values, weights=np.broadcast_to(weight, pred.shape))
        for truth in y, y[:, None], np.tile(y, (5, 1)).T:
            assert_near(
                module.pinball(truth, pred, quantile=LEVELS, sample_weight=weight), expected
            )
    kept = y > 0
    assert_near(module.pinball(y, pred, quantile=LEVELS, sample_weight=kept), values[kept].mean())
    masked = np.ma.masked_array(y, ~kept)
    assert_near(module.pinball(masked, pred, quantile=LEVELS), values[kept].mean())


def test_limits_are_those_of_one_quantile():
    for r in np.inf, -np.inf, np.nan, 0.0:
        got = LOSS.value_and_grad(0.0, np.full(5, r), reduction="none")
        options = {"reduction": "none", "return_grad": True}
        alone = [fastloss.pinball(0.0, r, quantile=level, **options) for level in LEVELS]
        assert_array_equal(np.transpose(got), alone)


@pytest.mark.parametrize(("y", "pred"), [(5, 5), (7, 7), (7, (7, 4)), (7, (7, 1)), (6, (7, 5))])
def test_other_shapes_are_refused(y, pred):
    with pytest.raises(ValueError, match=rf"axis of 5 predictions, \({y}, 5\)"):
        LOSS(np.ones(y), np.ones(pred))


@pytest.mark.parametrize("bad", [[], [[0.5]], [0.5, 1.5], [np.nan]])
def test_bad_quantiles(bad):
    with pytest.raises(ValueError, match="quantile must be"):
        fastloss.Pinball(quantile=bad)


def test_best_constants():
    y, weight = arrays()[0], np.arange(37) % 3
    alone = [fastloss.Pinball(quantile=q).best_constant(y, sample_weight=weight) for q in LEVELS]
    assert LOSS.bind(y, sample_weight=weight).best_constant() == tuple(alone)
    best = fastloss.Expectile(expectile=0.9).best_constant(y, sample_weight=weight)
    assert best == pytest.approx(stats.expectile(y, 0.9, weights=weight), rel=1e-12)


def test_any_sequence_is_the_same_loss_and_is_traced_once(monkeypatch):
    y, pred = arrays()
    expected, levels = fastloss.Pinball(quantile=LEVELS)(y, pred), np.array(LEVELS)
    with monkeypatch.context() as patch:
        patch.setattr(library, "trace", None)
        for same in LEVELS, tuple(LEVELS), levels:
            assert fastloss.Pinball(quantile=same) == LOSS
            assert fastloss.pinball(y, pred, quantile=same) == expected
    levels[0] = 0.3
    assert fastloss.pinball(y, pred, quantile=levels) != expected


def test_a_stored_vector_opens():
    loss = opened("losses/Pinball-vector", lambda: fastloss.Pinball(quantile=[0.1, 0.75]))
    assert loss([1.0], [[0.0, 3.0]]) == pytest.approx(0.3)


def test_in_pytorch_and_on_dask():
    y, pred = arrays()
    value, grad = LOSS.value_and_grad(y, pred)
    scores = torch.tensor(pred, requires_grad=True)
    fastloss.torch.wrap(LOSS)(torch.tensor(y), scores).backward()
    assert_allclose(scores.grad, grad)
    lazy = fastloss.dask.wrap(LOSS).value_and_grad(
        da.from_array(y, 10), da.from_array(pred, (10, 2))
    )
    assert_near(da.compute(*lazy, scheduler="synchronous"), (value, grad))
