"""`best_constant` is the constant prediction of least loss."""

import math

import numpy as np
import pytest
from awkward import AS_FLOAT64, LAYOUTS
from problems import PLAIN, VARIANTS, assert_identical, both_dtypes, over, variant

import fastloss

inf = math.inf


def has_truth(loss):
    return loss.has_truth


def best(problem, y=None, **keywords):
    if problem.loss.rows:
        keywords.setdefault("n_classes", problem.pred.shape[-1])
    return problem.build().best_constant(problem.args[0] if y is None else y, **keywords)


def at_constant(problem, constant):
    parts = constant if isinstance(constant, tuple) else [constant]
    return problem.with_args(problem.args[0], *(np.full(problem.pred.shape, x) for x in parts))


def neighbours(problem, constant):
    rng = np.random.default_rng(0)
    for step in np.repeat([1e-5, 1e-2, 1, 5], 10):
        change = rng.normal(0, step, np.shape(constant))
        if not problem.loss.bad_prediction:
            moved = constant + change
        elif problem.loss.rows:
            moved = (constant + step / 100) * np.exp(change)
            moved /= moved.sum()
        else:
            moved = np.clip(constant + change, 0, 1)
        yield tuple(moved) if isinstance(constant, tuple) else moved


@over(VARIANTS, has_truth)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n", [8, 301])
def test_no_neighbour_is_better(variant, weighted, n):
    problem = variant.draw(n)
    weights = np.random.default_rng(1).exponential(size=n) ** 2 if weighted else None
    constant = best(problem, sample_weight=weights)
    if variant.loss.rows:
        assert (constant.shape, constant.dtype) == ((5,), np.float64)
    else:
        assert all(
            isinstance(x, float) for x in (constant if type(constant) is tuple else [constant])
        )
    least = at_constant(problem, constant).call(sample_weight=weights)
    assert np.isfinite(least)
    for other in neighbours(problem, constant):
        assert at_constant(problem, other).call(sample_weight=weights) >= least - 1e-14 * abs(least)


@over(
    [v for v in VARIANTS if has_truth(v.loss)],
    lambda loss: loss.name not in ("mae", "pinball", "hinge") and not loss.bad_prediction,
)
def test_gradient_vanishes_to_the_last_digits(variant):
    problem = variant.draw(301)
    for grad in at_constant(problem, best(problem)).run()[1:]:
        assert np.all(abs(grad.sum(0)) <= 1e-13 * abs(grad).sum(0))


@over(VARIANTS, has_truth)
def test_weight_of_two_is_a_repeated_row(variant):
    problem, counts = variant.draw(40), np.arange(40) % 4
    expected = best(problem, np.repeat(problem.args[0], counts, axis=0))
    for scale in (1, 0.1, 1e-310, 1e307):
        got = best(problem, sample_weight=counts * scale)
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-12)


@over(PLAIN, has_truth)
def test_skipped_samples_count_for_nothing(variant):
    problem, kept = variant.draw(40), np.arange(40) % 3 > 0
    y = problem.args[0].astype(float)
    expected = best(problem, y[kept])
    y[~kept] = np.nan
    np.testing.assert_allclose(best(problem, y, sample_weight=kept), expected, rtol=1e-12)
    mask = np.zeros(y.shape, bool)
    mask.reshape(40, -1)[~kept, 0] = True
    np.testing.assert_allclose(best(problem, np.ma.array(y, mask=mask)), expected, rtol=1e-12)


@over(PLAIN, has_truth)
def test_awkward_truth(variant):
    problem, weights = variant.draw(12, "float32"), np.array([1, 2, 3])
    y = problem.args[0]
    expected = best(problem, y.astype(float), sample_weight=np.repeat(weights, 4))
    for form in LAYOUTS + AS_FLOAT64:
        got = best(problem, form(y.reshape(3, 4, *y.shape[1:])), sample_weight=form(weights))
        np.testing.assert_allclose(got, expected, rtol=1e-12)
    assert_identical(y, variant.draw(12, "float32").args[0])


@over(PLAIN, has_truth)
def test_errors(variant):
    problem = variant.draw()
    y = problem.args[0].astype(float)
    for value in (-1, 5, 0.5, np.nan) if problem.has_indices else variant.loss.bad_truth:
        spoiled = y.copy()
        spoiled[17] = value
        with pytest.raises(ValueError, match=r"y_true.*\b17\b"):
            best(problem, spoiled)
    for weights in (np.full(23, -1), np.full(23, np.nan), np.ones(22)):
        with pytest.raises(ValueError, match="sample_weight"):
            best(problem, sample_weight=weights)
    for nothing, weights in ((y[:0], None), (y, np.zeros(23))):
        with pytest.raises(ValueError, match="at least one sample"):
            best(problem, nothing, sample_weight=weights)
    with pytest.raises(TypeError, match="y_true"):
        best(problem, y.astype(complex))


def test_entropy_has_no_best_constant():
    with pytest.raises(TypeError, match="Entropy"):
        fastloss.Entropy().best_constant([[0.5, 0.5]])


@over(PLAIN, lambda loss: has_truth(loss) and not np.isnan(loss.bad_truth).any())
def test_nan_target_gives_nan(variant):
    assert np.isnan(best(variant.draw(), [1, np.nan, 2, 3, 4])).all()


@pytest.mark.parametrize(
    ("loss", "options", "y", "expected"),
    [
        ("MSE", {}, [1e308, 1e308], 1e308),
        ("MSE", {}, [1, inf], inf),
        ("MSE", {}, 3, 3),
        ("MAE", {}, [1, 2, 4, 100], 3),
        ("MAE", {}, [1, 2, inf], 2),
        ("Pinball", {"quantile": 0}, [3, 1, 2], 1),
        ("Pinball", {"quantile": 1}, [3, 1, 2], 3),
        ("Pinball", {"quantile": 0.9}, range(1, 11), 9.5),
        ("Huber", {}, [0, 0.5, 1e300], 0.75),
        ("Huber", {}, [0, 0.5, inf], 0.75),
        ("Huber", {}, [0, inf, inf], inf),
        ("Huber", {}, [-inf, -inf], -inf),
        ("Huber", {}, [7, 7], 7),
        ("Huber", {}, [1e-200, 2e-200, 6e-200], 3e-200),
        ("Huber", {"delta": inf}, [0, 1, 8], 3),
        ("PoissonNLL", {}, [0, 0], -inf),
        ("TweedieNLL", {"power": 0}, [-3, 1], -inf),
        ("GaussianNLL", {}, [1e9 - 2, 1e9 + 2], (1e9, math.log(4))),
        ("GaussianNLL", {}, [-1e200, 1e200], (0, 2 * math.log(1e200))),
        ("GaussianNLL", {}, [0.1] * 3, (0.1, -inf)),
        ("BinaryCrossEntropy", {"eps": 0.01}, [0, 0], 0.01),
        ("SigmoidCrossEntropy", {}, [1, 1], inf),
        ("SigmoidCrossEntropy", {"pos_weight": [1, 3]}, [[1, 1], [0, 1]], math.log(7)),
        ("SigmoidFocal", {}, [0, 0], -inf),
        ("SigmoidFocal", {"alpha": 1}, [0, 1], inf),
        ("SigmoidFocal", {"gamma": 0}, [0, 1, 1], math.log(2)),
        ("Hinge", {}, [-1, 0, 1], -1),
        ("Hinge", {}, [0, 1], 0),
        ("SquaredHinge", {}, [-1, 1, 1, 1], 0.5),
        ("CategoricalCrossEntropy", {}, [0, 2, 2, 2], [0.25, 0, 0.75]),
        ("CategoricalCrossEntropy", {"eps": 0.2}, [0] * 9 + [1], [1, 0]),
        ("CategoricalCrossEntropy", {"ignore_index": 255}, [0, 1, 255], [0.5, 0.5]),
        ("CategoricalCrossEntropy", {"class_weight": [1, 3, 1]}, [0, 1], [0.25, 0.75, 0]),
        ("KLDivergence", {"axis": 0}, [[0.25, 0.75, 0.5], [0.75, 0.25, 0.5]], [0.5, 0.5]),
        ("SoftmaxCrossEntropy", {}, [1, 1], [-inf, 0]),
        ("SoftmaxCrossEntropy", {}, [[0], [1]], [-math.log(2)] * 2),
        ("SoftmaxFocal", {}, [1, 1], [-inf, 0]),
        ("SoftmaxFocal", {}, [0, 2], [-math.log(2), -inf, -math.log(2)]),
    ],
    ids=str,
)
def test_known_answers(loss, options, y, expected):
    got = getattr(fastloss, loss)(**options).best_constant(y)
    np.testing.assert_allclose(got, np.array(expected, float), rtol=1e-14, strict=True)


@both_dtypes
def test_median_is_numpys(dtype):
    for n in (1000, 1001):
        y = variant("mae").draw(n, dtype).args[0]
        for weights in (None, np.full(n, 0.1)):
            assert fastloss.MAE().best_constant(y, sample_weight=weights) == np.median(
                np.float64(y)
            )


def test_mean_of_whole_numbers_is_exact():
    assert fastloss.MSE().best_constant(np.arange(1.0, 8)) == 4
    assert fastloss.MSE().best_constant([-3, 1, 2], sample_weight=[3, 3, 3]) == 0


ONE_HOT = np.eye(3)[[0, 1, 2, 2]]


@pytest.mark.parametrize(
    ("options", "y", "keywords", "counts"),
    [
        ({}, ONE_HOT, {}, [1, 1, 2]),
        ({}, ONE_HOT > 0, {"n_classes": 3}, [1, 1, 2]),
        ({}, [[0, 1, 2], [2, 2, 1]], {}, [1, 2, 3]),
        ({}, [[0, 1, 2], [2, 2, 1]], {"n_classes": 3}, [1, 2, 3]),
        ({"class_weight": [2, 1, 1]}, [[0, 1, 2], [2, 2, 1]], {}, [2, 2, 3]),
        ({"ignore_index": -100}, [[0, 1, -100], [1, 1, 0]], {}, [2, 3]),
        ({}, [[1, 1, 0], [0, 1, 1]], {"n_classes": 2}, [2, 4]),
        ({}, [[1, 1, 0], [0, 1, 1]], {"n_classes": 3}, [1, 2, 1]),
        ({}, [[1, 1, 0], [0, 1, 1]], {"sample_weight": [[1, 1, 1], [0, 0, 1]]}, [1, 3]),
        ({}, [[0, 1, 0], [9, 9, 9], [1, 0, 0]], {"sample_weight": [1, 0, 3]}, [3, 1, 0]),
        ({}, [[0, 2], [0.5, 9]], {"sample_weight": [1, 0]}, [1, 0, 1]),
        ({}, np.ma.masked_equal([[0, 2, 9], [9, 1, 1]], 9), {}, [1, 2, 1]),
        ({"axis": 1}, [[0, 2]], {"sample_weight": [[[1, 3]]]}, [1, 0, 3]),
        ({"axis": 1}, [[[0, 2]]], {"sample_weight": [[[1, 3]]]}, [1, 0, 3]),
        ({"axis": 1}, [[[0, 2]]], {"sample_weight": [[1, 3]]}, [1, 0, 3]),
        ({"axis": 1}, [[[1, 0], [0, 1]]], {"sample_weight": [[[1, 3]]]}, [1, 3]),
    ],
)
def test_values_tell_indices_from_distributions(options, y, keywords, counts):
    got = fastloss.CategoricalCrossEntropy(**options).best_constant(y, **keywords)
    np.testing.assert_allclose(got, np.divide(counts, sum(counts)), rtol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("options", "y", "keywords", "message"),
    [
        ({}, [[1, 1], [0, 1]], {}, "give n_classes"),
        ({"ignore_index": -100}, ONE_HOT, {}, "one-hot, but ignore_index"),
        ({"class_weight": [1, 2]}, ONE_HOT, {}, "one-hot, but .* 2 classes"),
        ({}, ONE_HOT, {"n_classes": 4}, "one-hot, but .* 4 classes"),
        ({}, ONE_HOT, {"sample_weight": ONE_HOT}, "one-hot, but sample_weight"),
        ({}, ONE_HOT / 2, {"n_classes": 4}, "distributions, but .* 4 classes"),
        ({"class_weight": [1, 2]}, [0, 1], {"n_classes": 3}, "class_weight has 2"),
        ({}, [0, -1], {}, r"number of classes less 1, but y_true\[1\] is -1"),
        ({}, [0, 2**40], {}, "label, 1099511627776, .* n_classes"),
        ({}, [0, 1], {"n_classes": 0}, "n_classes"),
        ({}, [0, 1], {"n_classes": 2.5}, "n_classes"),
    ],
)
def test_ambiguous_or_inconsistent_classes(options, y, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastloss.SoftmaxCrossEntropy(**options).best_constant(y, **keywords)


def test_distributions_over_one_class():
    constant = fastloss.CategoricalCrossEntropy().best_constant([[1.0], [0.5]], n_classes=1)
    assert constant.tolist() == [1]
