"""Data as people hold it gives the result of a clean array, and is left as it was."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from awkward import AS_FLOAT64, LAYOUTS, NUMBER_TYPES, WRAPPERS, placements
from problems import (
    ALL_PLAIN,
    PLAIN,
    assert_identical,
    assert_near,
    both_dtypes,
    is_separable,
    over,
)

import fastloss

# (samples, classes): a block and a bit more, three axes, and long rows.
SIZES = [((4201,), 3), ((5, 7, 3), 4), ((9,), 301)]


def shaped(variant, samples, classes, dtype):
    if not is_separable(variant.loss):
        samples = (min(int(np.prod(samples)), 300),)
    flat = variant.draw(int(np.prod(samples)), dtype, classes=classes)
    weights = (np.arange(len(flat.pred)) % 5 / 2).astype(dtype).reshape(samples)
    return flat.map(lambda array: array.reshape(*samples, *array.shape[1:])), weights


def check_form(variant, form, dtype, sizes):
    for samples, classes in sizes:
        problem, weights = shaped(variant, samples, classes, dtype)
        before = problem.map(np.copy)
        last = problem.reductions[-1]
        plain, weighted = problem.run(), problem.run(sample_weight=weights, reduction=last)
        for *args, given in placements(form, [*problem.args, weights]):
            changed = problem.with_args(*args)
            got = changed.run(sample_weight=given, reduction=last)
            assert got[1].dtype == dtype
            assert_near(got, weighted, dtype)
            assert_near(changed.run(), plain, dtype)
        assert_identical(problem.args, before.args)


@over(ALL_PLAIN)
@pytest.mark.parametrize("form", LAYOUTS + WRAPPERS)
def test_layouts_and_wrappers(variant, form):
    sizes = SIZES[: 2 + variant.loss.rows]
    check_form(variant, form, "float32", sizes)
    check_form(variant, form, "float64", sizes[1:2])


@over(ALL_PLAIN)
@pytest.mark.parametrize("form", AS_FLOAT64)
def test_lists_objects_and_long_double(variant, form):
    check_form(variant, form, "float64", SIZES[1:])


@over(ALL_PLAIN, is_separable)
@both_dtypes
def test_zero_strides(variant, dtype):
    problem, weights = shaped(variant, (70, 61), 3, dtype)
    for axis in (0, 1):

        def repeat(array, axis=axis):
            return np.broadcast_to(array.take([1], axis), array.shape)

        for *args, given in placements(repeat, [*problem.args, weights + 1]):
            views = problem.with_args(*args)
            expected = views.map(np.ascontiguousarray).run(sample_weight=given.copy())
            assert_near(views.run(sample_weight=given), expected, dtype)


@over(ALL_PLAIN)
def test_memmaps(variant, tmp_path):
    problem = variant.draw(4201, "float32")
    for position, array in enumerate(problem.args):
        np.save(tmp_path / f"{position}.npy", array)
    mapped = [np.load(path, mmap_mode="r") for path in sorted(tmp_path.iterdir())]
    assert_identical(problem.with_args(*mapped).run(), problem.run())


@over(PLAIN, lambda loss: loss.has_truth)
@both_dtypes
def test_truth_and_weights_of_every_number_type(variant, dtype):
    problem = variant.draw(4201, dtype)
    y = (problem.args[0] > np.median(problem.args[0])) | (0 in variant.loss.bad_truth)
    weights = np.arange(4201) % 3 > 0
    clean = problem.with_args(y.astype(problem.args[0].dtype), *problem.predictions)
    plain, weighted = clean.run(), clean.run(sample_weight=weights.astype(dtype))
    for number_type in NUMBER_TYPES:
        got = problem.with_args(y.astype(number_type), *problem.predictions).run()
        assert got[1].dtype == dtype
        assert_near(got, plain, dtype)
        assert_near(clean.run(sample_weight=weights.astype(number_type)), weighted, dtype)


@over(ALL_PLAIN, lambda loss: loss.structured and loss.has_truth)
def test_a_structured_truth_and_weights_in_other_types(variant):
    problem, weights = variant.draw(61, "float32"), np.arange(61) % 3 > 0
    y = problem.args[0]
    expected = problem.run(sample_weight=weights * 1.0)
    for number_type in NUMBER_TYPES:
        with np.errstate(invalid="ignore", over="ignore"):
            truth = cast if np.array_equal(cast := y.astype(number_type), y) else y
        got = problem.with_args(truth, problem.pred).run(sample_weight=weights.astype(number_type))
        assert got[1].dtype == "float32"
        assert_near(got, expected, "float32")


@over(ALL_PLAIN)
def test_predictions_of_every_number_type(variant):
    problem = variant.draw(301 if variant.loss.compares else 1201)
    truth = problem.args[: -len(problem.predictions)]
    for number_type in NUMBER_TYPES:
        given = [(pred > np.median(pred)).astype(number_type) for pred in problem.predictions]
        dtype = "float32" if number_type in ("f2", "f4") else "float64"
        got = problem.with_args(*truth, *given).run()
        assert got[1].dtype == dtype
        expected = problem.with_args(*truth, *(pred.astype(dtype) for pred in given)).run()
        assert_near(got, expected, dtype)


@over(PLAIN, lambda loss: loss.has_truth)
def test_float64_truth_is_not_rounded_for_a_float32_prediction(variant):
    for reach in (3, 15, 110):
        problem = variant.draw(61, reach=reach)
        narrow = variant.draw(61, "float32", reach=reach).predictions
        problem.with_args(problem.args[0], *narrow).check(reduction="none")


@pytest.mark.parametrize("truth", [1 + 2.0**-40, np.float64(1 + 2.0**-40), [1 + 2.0**-40]])
def test_residual_below_float32_resolution(truth, isa):
    assert fastloss.mae(truth, np.ones(1, "float32")) == 2.0**-40


@pytest.mark.parametrize("number_type", ["i4", "u4", "i8", "u8"])
def test_integers_that_float32_cannot_hold(number_type, isa):
    y = np.full(40, 2**24 + 1, number_type)
    assert fastloss.mae(y, np.full(40, 2**24, "float32")) == 1


def test_every_float16(isa):
    halves = np.arange(2**16, dtype="u2").view("f2")
    expected = fastloss.mae(0, halves.astype("f4"), reduction="none")
    assert_identical(fastloss.mae(0, halves, reduction="none"), expected)


def test_objects_of_other_number_classes():
    pred = np.array([Fraction(1, 2), Decimal("1.5"), True, np.float32(2), 2**70], object)
    got = fastloss.mae(0, pred, reduction="none")
    assert_identical(got, np.array([0.5, 1.5, 1, 2, 2.0**70]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@over(PLAIN, lambda loss: loss.rows)
def test_matrix(variant):
    problem = variant.draw()
    matrices = problem.map(lambda array: np.matrix(array.reshape(23, -1)))
    assert_identical(matrices.run(), problem.run())


@both_dtypes
@pytest.mark.parametrize("long_side", [1, 7, 8, 15, 16, 17, 100, 2100])
def test_c_order_beside_fortran_order(long_side, dtype, isa):
    for short_side in (*range(1, 10), 16, 23):
        for shape in ((long_side, short_side), (short_side, long_side)):
            y = np.arange(long_side * short_side, dtype=dtype).reshape(shape)
            for truth in (np.asfortranarray(y), np.asfortranarray(y[::-1])[::-1]):
                out = np.empty_like(y, order="F")
                fastloss.mse(truth, 3 * y, reduction="sum", return_grad=True, out=out)
                assert np.array_equal(out, 4 * y)


@over(PLAIN, lambda loss: loss.rows)
@both_dtypes
def test_few_long_rows_in_fortran_order(variant, dtype, isa):
    for n, classes in ((3, 301), (18, 301), (25, 301), (50, 301), (7, 9001), (49, 2100)):
        problem = variant.draw(n, dtype, classes=classes)
        got = problem.map(np.asfortranarray).run(reduction="none")
        assert_near(got, problem.run(reduction="none"), dtype)
