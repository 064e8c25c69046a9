"""A call needs its results and under 1 MB more: no input is copied or converted whole."""

import numpy as np
import pytest
from awkward import LAYOUTS, fortran, long_double, placements
from peak_memory import SEES_MALLOC, peak, traced_peak
from problems import ALL_PLAIN, PLAIN, VARIANTS, is_separable, over, variant

import fastloss

pytestmark = pytest.mark.unsanitized

ELEMENTS = 1_200_000  # so that even one byte for each would show
ALLOWANCE = 1_000_000


def large(variant, classes=4):
    """A float32 problem whose samples form a matrix."""
    copies = ELEMENTS // 300 // (classes if variant.loss.rows else 1)
    return variant.draw(300, "float32", classes=classes).map(
        lambda array: np.repeat(array[None], copies, axis=0)
    )


def extra_bytes(problem, **keywords):
    """Beyond the arrays returned."""
    fastloss.set_num_threads(2)  # Each thread has scratch of its own.
    used, result = peak(lambda: problem.run(**keywords))
    return used - (0 if "out" in keywords else sum(part.nbytes for part in result))


@pytest.mark.skipif(not SEES_MALLOC, reason="needs glibc")
def test_the_measure_sees_scratch():
    """In place, a row is staged whole."""
    row = np.zeros((1, ELEMENTS), np.float32)

    def call():
        return fastloss.softmax_cross_entropy([0], row, return_grad=True, out=row)

    assert traced_peak(call)[0] < ALLOWANCE < 0.9 * row.nbytes < peak(call)[0]


def rows_of(problem):
    return problem.pred.shape[:2]


@over(VARIANTS + ALL_PLAIN[len(PLAIN) :], is_separable)
def test_no_temporaries(variant):
    problem = large(variant)
    for weights in (None, np.ones(rows_of(problem), bool), np.ones(len(problem.pred))):
        assert 0 <= extra_bytes(problem, sample_weight=weights) < ALLOWANCE
    assert extra_bytes(problem, reduction="none") < ALLOWANCE


@over(ALL_PLAIN, is_separable)
def test_in_place(variant):
    problem = large(variant)
    before = [array.copy() for array in problem.predictions]
    out = problem.predictions if len(problem.predictions) > 1 else problem.pred

    def call():
        for array, original in zip(problem.predictions, before, strict=True):
            array[...] = original
        problem.run(out=out)

    fastloss.set_num_threads(2)
    assert peak(call)[0] < ALLOWANCE


def half(array):
    return array.astype("f2")


@pytest.mark.parametrize("form", [*LAYOUTS, long_double, half])
@pytest.mark.parametrize(
    ("name", "position", "classes"),
    [("huber", 0, 1), ("softmax_cross_entropy", 0, 2), ("softmax_cross_entropy", 1, 500)],
)
def test_awkward_arrays_are_converted_a_block_at_a_time(form, name, position, classes):
    problem = large(variant(name, position), classes)
    for *args, weights in placements(form, [*problem.args, np.ones(rows_of(problem), "f4")]):
        assert extra_bytes(problem.with_args(*args), sample_weight=weights) < ALLOWANCE


@pytest.mark.parametrize("form", [np.asarray, fortran])
def test_class_axis_is_not_moved_by_copying(form):
    problem = large(variant("softmax_cross_entropy"))
    labels, logits = problem.args
    problem = problem.with_args(labels.astype("u1"), form(np.moveaxis(logits, -1, 1).copy()))
    assert extra_bytes(problem, axis=1, ignore_index=0, class_weight=[1, 2, 3, 4]) < ALLOWANCE


@pytest.mark.parametrize("name", ["mse", "softmax_cross_entropy"])
def test_masks_are_not_turned_into_weights(name):
    problem = large(variant(name))
    masked = problem.map(lambda array: np.ma.array(array, mask=array > 2))
    assert extra_bytes(masked, sample_weight=np.ones(rows_of(problem), "f4")) < ALLOWANCE
