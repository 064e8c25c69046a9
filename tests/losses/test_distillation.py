"""What the table's tests cannot say about `distillation` and `softmax_entropy`."""

import math
from math import inf, nan

import numpy as np
import pytest
from problems import assert_near, both_dtypes, both_modules, each_isa, variant

import fastloss
from fastloss import reference, special

DIVERGENCES = ("forward", "reverse", "js")
each_divergence = pytest.mark.parametrize("divergence", DIVERGENCES)
LOG_2 = math.log(2)


def two_models(n, classes, dtype="float64"):
    return variant("distillation").draw(n, dtype, classes=classes).args


def each_row(module, teacher, student, **options):
    return module.distillation(teacher, student, reduction="none", return_grad=True, **options)


def test_forward_is_kl_divergence_from_the_teachers_softmax():
    teacher, student = two_models(9, 7)
    p = special.softmax(teacher / 4, axis=1)
    value, grad = fastloss.softmax_kl_divergence(p, student / 4, return_grad=True)
    got = fastloss.distillation(teacher, student, temperature=4, return_grad=True)
    np.testing.assert_allclose(got[0], 16 * value, rtol=1e-13)
    assert_near(got[1], 4 * grad)


@each_divergence
@both_dtypes
@pytest.mark.parametrize("classes", [6, 150])
@pytest.mark.parametrize("mask", [-inf, -1e9, "lowest"])
def test_classes_masked_in_both_are_left_out(divergence, dtype, classes, mask, isa):
    teacher, student = two_models(21, classes, dtype)
    kept, options = np.arange(classes) % 3 > 0, {"divergence": divergence, "temperature": 0.5}
    expected = each_row(fastloss, teacher[:, kept], student[:, kept], **options)
    teacher[:, ~kept] = student[:, ~kept] = np.finfo(dtype).min if mask == "lowest" else mask
    value, grad = each_row(fastloss, teacher, student, **options)
    assert not grad[:, ~kept].any()
    assert_near((value, grad[:, kept]), expected, dtype)


@both_modules
@both_dtypes
@pytest.mark.parametrize(
    ("divergence", "teacher", "student", "value", "grad"),
    [
        ("forward", [0, -inf], [0, 0], LOG_2, [-0.5, 0.5]),
        ("forward", [0, 0], [0, -inf], inf, [0.5, -0.5]),
        ("forward", [0, -3e4], [0, -inf], inf, [0, 0]),
        ("forward", [inf, inf], [inf, 0], inf, [0.5, -0.5]),
        ("forward", [inf, 5], [3, 3], LOG_2, [-0.5, 0.5]),
        ("reverse", [0, 0], [0, -inf], LOG_2, [0, 0]),
        ("reverse", [0, -inf], [0, 0], inf, [-inf, inf]),
        ("js", [0, -inf], [-inf, 0], LOG_2, [0, 0]),
        ("js", [0, -inf], [0, 0], 0.75 * math.log(4 / 3), np.array([-1, 1]) * math.log(3) / 8),
        *[(name, [inf, 1], [inf, -inf], 0, [0, 0]) for name in DIVERGENCES],
        *[(name, [0, nan], [0, 0], nan, [nan, nan]) for name in DIVERGENCES],
        *[(name, [0, 0], [-inf, -inf], nan, [nan, nan]) for name in DIVERGENCES],
    ],
)
def test_limit(module, dtype, divergence, teacher, student, value, grad):
    for n, masked in [(1, 1), (67, 1), (3, 140)] if module is fastloss else [(1, 1)]:
        args = (np.array([row + [-inf] * masked] * n, dtype) for row in (teacher, student))
        expected = [value] * n, [[*grad, *[nan if math.isnan(value) else 0] * masked]] * n
        assert_near(each_row(module, *args, divergence=divergence), expected, dtype)


@each_divergence
@both_dtypes
def test_a_student_a_rounding_away_keeps_its_digits(divergence, dtype):
    teacher = two_models(40, 30, dtype)[0] * 3 - 100
    moved = np.random.default_rng(0).random(teacher.shape) < 0.3
    student = np.where(moved, np.nextafter(teacher, 0), teacher)
    problem = variant("distillation").draw().with_args(teacher, student)
    expected = problem.run(reference, reduction="none", divergence=divergence)[0]
    for _ in each_isa():
        got = problem.call(reduction="none", divergence=divergence)
        np.testing.assert_allclose(got, expected, rtol=8 * np.finfo(dtype).eps)


@each_divergence
@both_dtypes
def test_an_equal_student_gives_zero_and_a_shifted_one_nothing_negative(divergence, dtype, isa):
    teacher = np.round(two_models(200, 101, dtype)[0] * 64) / 64
    assert not any(map(np.any, each_row(fastloss, teacher, teacher, divergence=divergence)))
    values = each_row(fastloss, teacher, teacher + 37, divergence=divergence)[0]
    assert np.all((values >= 0) & (values < np.finfo(dtype).eps ** 2))


@pytest.mark.parametrize("divergence", ["forward", "reverse"])
def test_a_huge_gap_lifts_a_probability_that_underflows(divergence):
    rows = np.float32([[0, -125]]), np.float32([[0, -1e30]])
    args = rows if divergence == "forward" else rows[::-1]
    assert_near(
        fastloss.distillation(*args, divergence=divergence) / math.exp(-125), 1e30, "float32"
    )


@each_divergence
def test_best_constant_for_teachers_that_rule_classes_out(divergence):
    teacher = two_models(30, 5)[0] * 4
    teacher[:, 0] = teacher[3:, 1] = -inf
    loss = fastloss.Distillation(divergence=divergence, temperature=1.5)
    best = loss.best_constant(teacher)
    assert np.array_equal(np.isinf(best), [True, divergence == "reverse", False, False, False])
    grad = loss.value_and_grad(teacher, np.broadcast_to(best, teacher.shape))[1]
    assert np.all(abs(grad.sum(0)) <= 1e-12 * abs(grad).sum(0))


@both_modules
def test_the_teacher_is_never_class_indices(module):
    with pytest.raises(ValueError, match=r"\(2,\).*\(2, 3\)"):
        module.distillation([0, 1], np.zeros((2, 3)))


@both_modules
@both_dtypes
def test_softmax_entropy_at_its_limits(module, dtype):
    logits = np.array([[inf, 0, inf], [3, -inf, -inf], [-inf, -inf, -inf], [0, nan, 0]], dtype)
    got = module.softmax_entropy(logits, reduction="none", return_grad=True)
    assert_near(got, ([LOG_2, 0, nan, nan], [[0] * 3] * 2 + [[nan] * 3] * 2), dtype)
