"""Infinities, NaN, kinks, exact zeros, and results near the ends of the range."""

import math

import numpy as np
import pytest
from problems import (
    BOUND,
    PLAIN,
    VARIANTS,
    Judge,
    both_dtypes,
    both_modules,
    each_isa,
    error_in_eps,
    flatten,
    over,
    variant,
)

import fastloss
from fastloss import reference

inf, nan, log = math.inf, math.nan, math.log

# loss, options, one sample's arguments, its loss, its gradients; true of both dtypes
LIMITS = [
    ("mse", {}, (1, inf), inf, inf),
    ("mse", {}, (inf, 1), inf, -inf),
    ("mse", {}, (inf, inf), nan, nan),
    ("mae", {}, (2, 2), 0, 0),
    ("mae", {}, (1, -inf), inf, -1),
    ("huber", {"delta": 2}, (1, -inf), inf, -2),
    ("huber", {"delta": 2}, (1, 3), 2, 2),
    ("huber", {"delta": inf}, (0, 2.5), 3.125, 2.5),
    ("huber", {"delta": inf}, (0, inf), inf, inf),
    ("huber", {"delta": 1e300}, (0, 2.5), 3.125, 2.5),
    ("pseudo_huber", {"delta": 2}, (1, -inf), inf, -2),
    ("pseudo_huber", {"delta": 1e300}, (0, 2.5), 3.125, 2.5),
    ("pseudo_huber", {"delta": 1e-25}, (0, 2), 2e-25, 1e-25),
    ("pseudo_huber", {}, (2, 2), 0, 0),
    ("log_cosh", {}, (1, -inf), inf, -1),
    ("log_cosh", {}, (2, 2), 0, 0),
    ("log_cosh", {}, (0, 130), 130 - log(2), 1),
    ("log_cosh", {}, (0, 2**-13), 7.450580578420111e-09, 0.00012207031189367021),
    ("pinball", {"quantile": 0.25}, (2, 2), 0, 0),
    ("pinball", {"quantile": 0.25}, (2, inf), inf, 0.75),
    ("pinball", {"quantile": 0.25}, (2, -inf), inf, -0.25),
    ("pinball", {"quantile": 1}, (2, inf), 0, 0),
    ("pinball", {"quantile": 0}, (2, -inf), 0, 0),
    ("poisson_nll", {}, (0, -inf), 0, 0),
    ("poisson_nll", {}, (2, -inf), inf, -2),
    ("poisson_nll", {}, (2, inf), inf, inf),
    ("poisson_nll", {}, (0, inf), inf, inf),
    ("gamma_nll", {}, (2, inf), inf, 1),
    ("gamma_nll", {}, (2, -inf), inf, -inf),
    ("tweedie_nll", {}, (0, -inf), 0, 0),
    ("tweedie_nll", {}, (0, -3e4), 0, 0),
    ("tweedie_nll", {}, (2, -inf), inf, -inf),
    ("tweedie_nll", {}, (2, inf), inf, inf),
    ("tweedie_nll", {"power": 3}, (2, inf), 0, 0),
    ("tweedie_nll", {"power": 3}, (2, -inf), inf, -inf),
    ("tweedie_nll", {"power": 0}, (2, inf), inf, inf),
    ("tweedie_nll", {"power": 0}, (2, -inf), 0, 0),
    ("gaussian_nll", {}, (1, 2, inf), inf, 0, 0.5),
    ("gaussian_nll", {}, (1, 2, -inf), inf, inf, -inf),
    ("gaussian_nll", {}, (1, 1, -inf), -inf, 0, 0.5),
    ("gaussian_nll", {}, (1, 1, -3e4), log(2 * math.pi) / 2 - 1.5e4, 0, 0.5),
    ("binary_cross_entropy", {}, (0, 0), 0, 1),
    ("binary_cross_entropy", {}, (1, 1), 0, -1),
    ("binary_cross_entropy", {}, (1, 0), inf, -inf),
    ("binary_cross_entropy", {}, (1, -0.0), inf, -inf),
    ("binary_cross_entropy", {}, (0, 1), inf, inf),
    ("binary_cross_entropy", {}, (1, 2**-60), 60 * log(2), -(2.0**60)),
    ("binary_cross_entropy", {"eps": 1e-15}, (0, 1), -log(1e-15), 0),
    ("binary_cross_entropy", {"eps": 1e-15}, (1, 1), 1e-15 + 5e-31, 0),
    ("binary_cross_entropy", {"eps": 1e-60}, (1, 0), -log(1e-60), 0),
    ("binary_cross_entropy", {"eps": 0.25}, (1, 0.25), log(4), -4),
    ("sigmoid_cross_entropy", {}, (0, -inf), 0, 0),
    ("sigmoid_cross_entropy", {}, (1, inf), 0, 0),
    ("sigmoid_cross_entropy", {}, (0, inf), inf, 1),
    ("sigmoid_cross_entropy", {}, (0.25, -inf), inf, -0.25),
    ("sigmoid_cross_entropy", {}, (1, 19), 5.602796421841603e-09, -5.60279640614594e-09),
    ("sigmoid_cross_entropy", {"pos_weight": 3}, (1, -150), 450, -3),
    ("sigmoid_cross_entropy", {"pos_weight": 0}, (1, -inf), 0, 0),
    ("sigmoid_cross_entropy", {"label_smoothing": 0.5}, (1, inf), inf, 0.25),
    ("sigmoid_focal", {}, (1, inf), 0, 0),
    ("sigmoid_focal", {}, (1, -inf), inf, -1),
    ("sigmoid_focal", {}, (0.5, inf), inf, 0.125),
    ("sigmoid_focal", {"gamma": 0}, (0, -inf), 0, 0),
    ("sigmoid_focal", {"gamma": 0.25}, (0, -inf), 0, 0),
    ("sigmoid_focal", {"gamma": 0.25}, (1, 3e4), 0, 0),
    ("sigmoid_focal", {"alpha": 1}, (0, inf), 0, 0),
    ("hinge", {}, (1, 1), 0, 0),
    ("hinge", {}, (-1, -1), 0, 0),
    ("hinge", {}, (-1, 2), 3, 1),
    ("hinge", {}, (1, inf), 0, 0),
    ("hinge", {}, (0, inf), inf, 1),
    ("squared_hinge", {}, (-1, 2), 9, 6),
    ("squared_hinge", {}, (0, -inf), 0, 0),
    ("squared_hinge", {}, (1, -inf), inf, -inf),
    ("categorical_cross_entropy", {}, (0, [1, 0]), 0, [-1, 0]),
    ("categorical_cross_entropy", {}, ([1, 0], [1, 0]), 0, [-1, 0]),
    ("categorical_cross_entropy", {}, (1, [1, 0]), inf, [0, -inf]),
    ("categorical_cross_entropy", {}, (0, [0.25, 0.25]), log(4), [-4, 0]),
    ("categorical_cross_entropy", {"eps": 1e-60}, (1, [1, 0]), -log(1e-60), [0, 0]),
    ("softmax_cross_entropy", {}, (0, [inf, 0]), 0, [0, 0]),
    ("softmax_cross_entropy", {}, ([1, 0], [inf, -inf]), 0, [0, 0]),
    ("softmax_cross_entropy", {}, (1, [inf, 0]), inf, [1, -1]),
    ("softmax_cross_entropy", {}, (0, [-inf, 0]), inf, [-1, 1]),
    ("softmax_cross_entropy", {}, (0, [3e38, -3e38]), 0, [0, 0]),
    ("softmax_cross_entropy", {}, ([0, 0], [1, -inf]), 0, [0, 0]),
    ("softmax_cross_entropy", {}, ([0.875, 0, 0.125], [2, -inf, 2]), log(2), [-0.375, 0, 0.375]),
    ("softmax_cross_entropy", {}, (1, [3e7, 3e7, 3e7]), log(3), [1 / 3, -2 / 3, 1 / 3]),
    (
        "softmax_cross_entropy",
        {},
        (0, [21, 0, -1]),
        1.0372028515401884e-09,
        [-1.0372028510022935e-09, 7.582560420047253e-10, 2.7894680899756805e-10],
    ),
    (
        "softmax_cross_entropy",
        {},
        (0, [45, 0, -1]),
        3.915580316304775e-20,
        [-3.915580316304775e-20, 2.8625185805493937e-20, 1.0530617357553812e-20],
    ),
    ("softmax_cross_entropy", {"z_loss": 0.5}, (0, [2, -inf]), 2, [2, 0]),
    ("softmax_focal", {}, (0, [inf, 0]), 0, [0, 0]),
    ("softmax_focal", {}, (0, [-inf, 0]), inf, [-1, 1]),
    ("softmax_focal", {"gamma": 0.25}, (0, [3e4, 0]), 0, [0, 0]),
    ("softmax_focal", {"gamma": 0}, ([1, 0], [0, -inf]), 0, [0, 0]),
    ("kl_divergence", {}, ([0.25, 0, 0.75], [0.25, 0, 0.75]), 0, [-1, 0, -1]),
    ("kl_divergence", {}, ([0.5, 0.5], [0, 1]), inf, [-inf, -0.5]),
    ("softmax_kl_divergence", {}, ([1, 0], [3, -inf]), 0, [0, 0]),
    ("softmax_kl_divergence", {}, ([0.5, 0.5], [3, -inf]), inf, [0.5, -0.5]),
    ("entropy", {}, ([1, 0],), 0, [-1, inf]),
]
# Rows that hold whatever number of impossible classes is added.
PADDING = {"softmax": -inf, "categorical": 0, "kl": 0}


def assert_exact(got, expected, dtype):
    for part, wanted in zip(flatten(got), expected, strict=True):
        wanted = np.broadcast_to(np.asarray(wanted, float), np.shape(part))
        assert error_in_eps(part, wanted, dtype).max() <= BOUND, (part, wanted)


def each_backend(module):
    return each_isa() if module is fastloss else [None]


@pytest.mark.parametrize("case", LIMITS, ids=lambda case: "-".join(map(str, case[:3])))
@both_dtypes
@both_modules
def test_limit(case, dtype, module):
    name, options, sample, *expected = case
    function, keywords = getattr(module, name), {"reduction": "none", "return_grad": True}
    for _ in each_backend(module):
        for n in (1, 67) if module is fastloss else (1,):
            args = [np.array([x] * n, dtype) for x in sample]
            assert_exact(function(*args, **options, **keywords), expected, dtype)
            assert_exact(function(*args, **options, reduction="sum") / n, expected[:1], dtype)
        if (filler := PADDING.get(name.partition("_")[0])) is not None:
            (y, pred), more = args, [(0, 0), (0, 300)]
            y, pred = (
                np.pad(y, more) if y.ndim == 2 else y,
                np.pad(pred, more, constant_values=filler),
            )
            padded = expected[0], expected[1] + [0] * 300
            assert_exact(function(y, pred, **options, **keywords), padded, dtype)


@over(VARIANTS)
@both_dtypes
def test_nan_prediction_spoils_its_own_sample_only(variant, dtype):
    for classes in (5, 131)[: 1 + variant.loss.rows]:
        clean = variant.draw(21, dtype, classes=classes)
        spoiled = np.arange(21) % 4 == 0
        regression = not np.isnan(variant.loss.bad_truth).any()
        for position in range(0 if regression else 1, len(clean.args)):
            problem = clean.map(np.copy)
            entries = problem.args[position].reshape(21, -1)
            places = np.flatnonzero(spoiled) * 13 % entries.shape[1]
            if problem.has_indices and variant.loss.bad_prediction:  # Only the true class is read.
                places = problem.args[0][spoiled]
            entries[spoiled, places] = nan
            for _ in each_isa():
                assert np.isnan(problem.call())
                value, grad, *_ = problem.run(reduction="none")
                assert np.isnan(grad.reshape(21, -1)[spoiled]).any(axis=1).all()
                if value.ndim:
                    np.testing.assert_array_equal(np.isnan(value), spoiled)
                    assert np.isfinite(grad[~spoiled]).all()


@over(PLAIN, lambda loss: loss.name != "rmse")
@both_dtypes
def test_extreme_sample_leaves_its_neighbours_right(variant, dtype):
    problem = variant.draw(67, dtype)
    expected = problem.run(reference, reduction="none")
    extremes = variant.draw(30, dtype, reach=110 if dtype == "float32" else 760)
    joined = problem.with_args(*map(np.concatenate, zip(problem.args, extremes.args, strict=True)))
    for _ in each_isa():
        got = [part[:67] for part in joined.run(reduction="none")]
        problem.assert_right(got, reduction="none", expected=expected)


@over(PLAIN)
@both_dtypes
def test_long_sum_does_not_drift(variant, dtype, isa):
    one = variant.draw(1, dtype, classes=2)
    many = one.map(lambda array: np.broadcast_to(array, (1_000_003, *array.shape[1:])))
    one.assert_right([many.call()])


@over(PLAIN)
@both_dtypes
@pytest.mark.parametrize("scale", [2.0**-1060, 2.0**-160, 2.0**140, 2.0**1020])
def test_mean_does_not_depend_on_the_scale_of_the_weights(variant, dtype, scale):
    problem, weights = variant.draw(dtype=dtype), 1.0 + np.arange(23) % 3
    expected = problem.run(reference, sample_weight=weights)
    for _ in each_isa():
        problem.assert_right(problem.run(sample_weight=weights * scale), weights, "mean", expected)


@both_dtypes
@both_modules
@pytest.mark.parametrize("direction", [-1, 1])
def test_rmse_of_squares_out_of_range(dtype, module, direction):
    unit = 2.0 ** (direction * (np.finfo(dtype).maxexp - 20))
    pred = np.array([3 * unit, -4 * unit], dtype)
    for _ in each_backend(module):
        expected = unit * math.sqrt(12.5), np.array([3, -4]) / math.sqrt(50)
        assert_exact(module.rmse(0, pred, return_grad=True), expected, dtype)
        assert_exact(module.rmse(pred, pred, return_grad=True), (0, 0), dtype)


@both_dtypes
def test_result_that_fits_does_not_overflow_on_the_way(dtype, isa):
    top = 2.0 ** (np.finfo(dtype).maxexp - 1)
    huge, root = np.full(64, top, dtype), 2.0 ** (np.finfo(dtype).maxexp // 2)
    spike = np.r_[root, np.zeros(63)].astype(dtype)
    for got, *expected in [
        (fastloss.mse(0, spike, return_grad=True), top / 32, spike / 32),
        (fastloss.huber(0, spike[:1], delta=inf, return_grad=True), top, root),
        (fastloss.squared_hinge(0, spike), top / 32),
        (fastloss.pinball(-huge, huge, return_grad=True), top, 1 / 128),
        (fastloss.rmse(0, huge, return_grad=True), top, 1 / 64),
        (fastloss.mse(0, spike[:1], sample_weight=0.25, reduction="sum"), top / 2),
        (fastloss.softmax_cross_entropy([0.5, 0.5], np.array([top, -top], dtype)), top),
    ]:
        assert_exact(got, expected, dtype)
    for name in ("mae", "huber", "pseudo_huber", "log_cosh", "hinge", "sigmoid_cross_entropy"):
        assert_exact(getattr(fastloss, name)(0, huge, return_grad=True), (top, 1 / 64), dtype)


@both_dtypes
def test_subnormal_probability(dtype, isa):
    p = np.finfo(dtype).smallest_subnormal * 1000
    row = np.array([p, 1], dtype)
    assert_exact(fastloss.binary_cross_entropy(1, row[:1]), [-log(p)], dtype)
    assert_exact(fastloss.categorical_cross_entropy(0, row), [-log(p)], dtype)
    assert_exact(fastloss.kl_divergence([0.5, 0.5], row), [-log(p) / 2 - log(2)], dtype)


def test_narrow_types_do_not_wrap_or_overflow(isa):
    got = fastloss.mse(np.uint8([10, 250]), np.uint8([200, 5]), return_grad=True)
    assert_exact(got, (48062.5, [190, -245]), "float64")
    got = fastloss.mse(np.zeros(4, "f2"), np.float16([300, 0, 0, 0]), return_grad=True)
    assert_exact(got, (22500, [150, 0, 0, 0]), "float32")


@both_modules
def test_class_weights_smoothing_and_an_ignored_row(module):
    options = {"class_weight": [2, 0.5, 4], "label_smoothing": 0.25, "ignore_index": -1}
    logits = [[1, -0.5, 0.25], [-inf, -inf, -inf]]
    got = module.softmax_cross_entropy([2, -1], logits, return_grad=True, **options)
    grad = [[0.4805500146961362, 0.10610562507799708, -0.5866556397741333], [0, 0, 0]]
    assert_exact(got, (1.1081035232052223, grad), "float64")
    assert_exact(
        module.softmax_cross_entropy(-1, logits, return_grad=True, **options), (0, 0), "f8"
    )


@both_dtypes
def test_focal_saturates_smoothly_for_gamma_below_one(dtype):
    problem = variant("sigmoid_focal", 2).draw(1, dtype)
    problem = problem.with_args(np.ones(1, dtype), np.full(1, 24, dtype))
    for _ in each_isa():
        expected = 9.357622968575227e-14, [-1.1697028710454087e-13]
        Judge(problem, expected, reduction="mean").check(problem.run(alpha=None))


@over(PLAIN)
def test_floating_point_flags_stay_inside(variant, isa):
    problem = variant.draw(67, "float32", reach=110)
    with np.errstate(all="raise"):
        assert not np.isnan(problem.run(reduction="none")[0]).all()


@pytest.mark.parametrize(
    ("name", "position", "y", "z"),
    [
        ("sigmoid_cross_entropy", 1, 1, 88.1347),
        ("poisson_nll", 0, 2.845e-39, -88.8787),
        ("sigmoid_focal", 5, 8.285e-13, -1.96e28),
    ],
)
def test_term_that_underflows_alone_still_counts(name, position, y, z):
    problem = variant(name, position).draw().with_args(np.float32([y]), np.float32([z]))
    problem.check(reduction="none")


@both_modules
@pytest.mark.parametrize("classes", [2, 3])
def test_a_row_without_a_possible_class_is_nan(module, classes):
    assert np.isnan(module.softmax_cross_entropy([0], [[-inf] * classes]))
