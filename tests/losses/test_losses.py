"""Every loss and option against the oracle, on every instruction set."""

import inspect

import numpy as np
import pytest
from draws import REACHES
from problems import ALL_VARIANTS, PLAIN, TABLE, VARIANTS, both_dtypes, each_isa, over, variant

import fastloss
from fastloss import reference

WIDEST_BUNDLE = 64
TILE = 64  # of samples, when each lane holds one


def weights_for(problem):
    weights = np.random.default_rng(1).uniform(0.1, 3, len(problem.pred)).astype(problem.dtype)
    weights[2::5] = 0
    return weights


def check_long(base, n, weighted):
    """Check `n` samples picked from the few of `base`, which are all that the oracle must see."""
    order = np.random.default_rng(n).integers(0, len(base.pred), n)
    counts = np.bincount(order, minlength=len(base.pred))
    weights = np.arange(1, len(counts) + 1) % 4 / 2 if weighted else np.ones(len(counts))
    problem = base.map(lambda array: array[order])
    given = weights[order].astype(base.dtype) if weighted else None
    for reduction in sorted({"mean", base.reductions[-1]}):
        repeats = np.ones_like(counts) if reduction == "none" else counts
        value, *grads = base.run(reference, sample_weight=weights * repeats, reduction=reduction)
        expected = [np.array(value)[order] if reduction == "none" else value]
        expected += [(np.array(grad)[order].T / repeats[order]).T for grad in grads]
        problem.check(expected, sample_weight=given, reduction=reduction)


def test_every_exported_loss_has_a_row_and_an_oracle():
    exported = {name: getattr(fastloss, name) for name in fastloss.__all__}
    classes = {name for name, x in exported.items() if hasattr(x, "value_and_grad")} - {"Loss"}
    functions = {
        name
        for name, x in exported.items()
        if inspect.isroutine(x) and "return_grad" in inspect.signature(x).parameters
    } - {"linear_softmax_cross_entropy"}  # tests/linear holds it to softmax_cross_entropy.
    assert classes == {loss.class_name for loss in TABLE}
    assert functions == {loss.name for loss in TABLE} == set(reference.__all__)


@pytest.mark.parametrize("name", reference.__all__)
def test_oracle_has_the_same_signature(name):
    ours, oracles = (inspect.signature(getattr(m, name)).parameters for m in (fastloss, reference))
    assert [*ours][:2] == [*oracles][:2]
    assert {n: (p.kind, p.default) for n, p in ours.items()} == {
        n: (p.kind, p.default) for n, p in oracles.items()
    }


@over(ALL_VARIANTS)
@both_dtypes
def test_reductions_and_weights(variant, dtype):
    problem = variant.draw(37, dtype)
    for reduction in problem.reductions:
        problem.check(reduction=reduction)
        problem.check(reduction=reduction, sample_weight=weights_for(problem))


@over(VARIANTS)
@both_dtypes
def test_wide_ranges(variant, dtype):
    for reach in REACHES["float32"][1:]:
        if dtype == "float32" or reach < 100:
            variant.draw(37, dtype, reach=reach).check(reduction="none")
            if variant.loss.rows:
                variant.draw(2, dtype, classes=137, reach=reach).check(reduction="none")


@over(PLAIN)
@both_dtypes
def test_every_short_length(variant, dtype):
    whole = variant.draw(2 * WIDEST_BUNDLE + 1, dtype, classes=3)
    for n in range(1, len(whole.pred) + 1):
        problem = whole.map(lambda array, n=n: array[:n])
        problem.check(sample_weight=weights_for(problem) if n % 3 == 0 else None)


@over(PLAIN)
@both_dtypes
def test_lengths_around_block_borders(variant, dtype):
    base = variant.draw(29, dtype, classes=3)
    borders = (TILE, 2 * TILE, 640, 1344, 2048) if variant.loss.rows else (2048, 4096, 8192)
    for n in (border + step for border in borders for step in (-1, 0, 1)):
        check_long(base, n, weighted=n % 3 == 0)


@over(VARIANTS)
@both_dtypes
def test_enough_for_several_threads(variant, dtype):
    fastloss.set_num_threads(3)
    n = 4001 if variant.loss.rows else 20001
    check_long(variant.draw(29, dtype), n, weighted=variant.position % 2)


@over(PLAIN, lambda loss: loss.rows)
@both_dtypes
def test_every_small_number_of_classes(variant, dtype):
    for classes in range(1, WIDEST_BUNDLE + 2):
        variant.draw(3, dtype, classes=classes).check(reduction="none")


@over(PLAIN, lambda loss: loss.rows)
@both_dtypes
def test_many_rows_of_every_transposed_width(variant, dtype):
    for classes in (*range(1, 12), 47, 48, 49, 95, 96, 97):
        check_long(variant.draw(5, dtype, classes=classes), 2 * TILE + classes % 3, classes % 2)


@over(VARIANTS, lambda loss: loss.rows)
@both_dtypes
def test_whole_groups_of_long_rows(variant, dtype):
    base = variant.draw(5, dtype, classes=101)
    for n in (WIDEST_BUNDLE, 2 * WIDEST_BUNDLE + 9):
        check_long(base, n, weighted=n % 2)


@over(VARIANTS, lambda loss: loss.rows)
@both_dtypes
def test_long_rows(variant, dtype):
    plain = variant in PLAIN
    for classes in (63, 64, 65, 97, 127, 128, 129, 143, 2048, 4097) if plain else (65, 257):
        problem = variant.draw(3 if classes < 1000 else 1, dtype, classes=classes, reach=15)
        problem.check(sample_weight=weights_for(problem) if classes % 3 else None)


@over(ALL_VARIANTS)
def test_gradient_matches_finite_differences(variant):
    problem = variant.draw(7)
    keywords, step = {"sample_weight": weights_for(problem)}, 1e-6
    _, *grads = problem.run(**keywords)
    for prediction, grad in zip(problem.predictions, grads, strict=True):
        for at, x in np.ndenumerate(prediction.copy()):
            values = []
            move = step * (abs(x) or 1)
            for moved in (x + move, x - move):
                prediction[at] = moved
                values.append(problem.call(**keywords))
            prediction[at] = x
            noise = 1e-14 * (1 + abs(values[0])) / move
            estimate = (values[0] - values[1]) / (2 * move)
            assert grad[at] == pytest.approx(estimate, rel=1e-6, abs=noise)


@both_dtypes
@pytest.mark.parametrize(
    ("cross_entropy", "kl"),
    [
        ("categorical_cross_entropy", "kl_divergence"),
        ("softmax_cross_entropy", "softmax_kl_divergence"),
    ],
)
def test_cross_entropy_is_entropy_plus_kl(cross_entropy, kl, dtype):
    y, pred = variant(cross_entropy, 1).draw(200, dtype).args
    for _ in each_isa():
        parts = fastloss.entropy(y, reduction="none")
        parts += getattr(fastloss, kl)(y, pred, reduction="none")
        whole = getattr(fastloss, cross_entropy)(y, pred, reduction="none")
        np.testing.assert_allclose(parts, whole, rtol=16 * np.finfo(dtype).eps)
