"""Bad input gets an error that names the argument, the value and its place, and harms nothing."""

import inspect
import re

import numpy as np
import pytest
from problems import (
    ALL_PLAIN,
    PLAIN,
    TABLE,
    assert_identical,
    both_dtypes,
    both_modules,
    each_isa,
    over,
    variant,
)

import fastloss
from fastloss import reference

INDEXED = [v for v in PLAIN if v.draw().has_indices]
NOT_INDEXED = [v for v in PLAIN if v not in INDEXED]
# (samples, classes, the bad sample): in a tail, in a long row, in another thread's block.
PLACES = [(23, 5, 22), (23, 131, 17), (20011, 3, 19876)]


def argument_names(problem):
    return [*inspect.signature(getattr(reference, problem.loss.name)).parameters]


def as_out(buffers):
    return buffers[0] if len(buffers) == 1 else tuple(buffers)


def assert_rejected(problem, name, value, sample, **keywords):
    before = problem.map(np.copy)
    calls = [{}, {"return_grad": True}, {"return_grad": True, "out": as_out(problem.predictions)}]
    for _ in each_isa():
        for call in calls:
            with pytest.raises(ValueError, match=rf"\b{name}\b") as caught:
                problem.call(**call, **keywords)
            assert re.search(rf"\b{sample}\b", str(caught.value))
            assert re.sub(r"\.0$", "", str(value)) in str(caught.value)
            assert_identical(problem.args, before.args)


def plant(problem, position, value, sample):
    problem = problem.map(np.copy)
    problem.args[position].reshape(len(problem.pred), -1)[sample, -1] = value
    return problem


@over(NOT_INDEXED, lambda loss: loss.bad_truth)
@both_dtypes
def test_truth_outside_the_domain(variant, dtype):
    for n, classes, sample in PLACES:
        problem = variant.draw(n, dtype, classes=classes)
        for value in variant.loss.bad_truth:
            assert_rejected(plant(problem, 0, value, sample), "y_true", value, sample)


@over(PLAIN, lambda loss: loss.bad_prediction)
@both_dtypes
def test_probability_outside_the_unit_interval(variant, dtype):
    for n, classes, sample in PLACES:
        problem = variant.draw(n, dtype, classes=classes)
        name = argument_names(problem)[len(problem.args) - 1]
        if problem.has_indices:  # Only the true class is read.
            problem.args[0][sample] = classes - 1
        for value in variant.loss.bad_prediction:
            assert_rejected(plant(problem, -1, value, sample), name, value, sample)


@over(NOT_INDEXED, lambda loss: loss.bad_truth)
def test_truth_is_checked_before_any_rounding_to_float32(variant):
    problem = variant.draw(dtype="float32")
    problem = problem.with_args(problem.args[0].astype(float), problem.pred)
    # float32 would round each to a valid target: a probability may be 4 of its eps beyond [0, 1].
    beyond = [-(2.0**-21) - 1e-18, 1 + 2.0**-21 + 1e-12]
    values = {"probability": beyond, "class": beyond, "sign": [-1e-60, 1 + 1e-12]}
    for value in values.get(problem.build().spec.truth_domain, [-1e-60]):
        assert_rejected(plant(problem, 0, value, 17), "y_true", value, 17)


@over(INDEXED)
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ("classes", "int64"),
        (-1, "int8"),
        (-100, "int32"),
        (2**32 + 1, "int64"),
        (2**64 - 1, "uint64"),
        (1.5, "float32"),
        (1 + 1e-12, "float64"),
        (np.nan, "float64"),
        (np.inf, "float32"),
    ],
)
def test_label_out_of_range_or_not_whole(variant, value, dtype):
    for n, classes, sample in PLACES:
        problem = variant.draw(n, "float32", classes=classes)
        problem = problem.with_args((problem.args[0] % 100).astype(dtype), problem.pred)
        label = classes if value == "classes" else value
        assert_rejected(plant(problem, 0, label, sample), "y_true", label, sample)


@over(ALL_PLAIN)
@pytest.mark.parametrize("value", [-1.0, -1e-60, np.nan, np.inf])
def test_negative_or_non_finite_weight(variant, value):
    for n, classes, sample in PLACES[::2]:
        problem = variant.draw(n, "float32", classes=classes)
        weights = np.ones(n)
        weights[sample] = value
        for reduction in problem.reductions[::2]:
            keywords = {"sample_weight": weights, "reduction": reduction}
            assert_rejected(problem, "sample_weight", value, sample, **keywords)


@pytest.mark.parametrize(("power", "value"), [(1, -1.0), (1.9, -1.0), (2, 0.0), (3, 0.0)])
def test_tweedie_domain_depends_on_the_power(power, value):
    problem = plant(variant("tweedie_nll", 3).draw(), 0, value, 17)
    assert_rejected(problem, "y_true", value, 17, power=power)


@pytest.mark.parametrize(
    ("name", "option"), [(loss.name, bad) for loss in TABLE for bad in loss.bad_options], ids=str
)
def test_bad_parameter(name, option):
    problem = variant(name).draw()
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        problem.call(**option)
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        getattr(fastloss, problem.loss.class_name)(**option)(*problem.args)


@over(PLAIN, lambda loss: loss.name != "rmse")
@both_modules
def test_unknown_reduction(variant, module):
    for reduction in ("average", "Mean", None):
        with pytest.raises((ValueError, TypeError), match="reduction"):
            variant.draw().call(module, reduction=reduction)


@pytest.mark.parametrize(
    "name", ["categorical_cross_entropy", "softmax_cross_entropy", "softmax_focal"]
)
@both_modules
def test_ignore_index_needs_indices(name, module):
    with pytest.raises(ValueError, match="ignore_index"):
        variant(name, 1).draw().call(module, ignore_index=0)


@over(PLAIN, lambda loss: loss.has_truth)
@both_modules
def test_nothing_is_broadcast_silently(variant, module):
    problem = variant.draw()
    shapes = [((4,), (6,)), ((1,), (6,)), ((6,), (1,)), ((1, 6), (6,)), ((6,), (1, 6))]
    shapes += [((6,), (6, 6)), ((6, 1), (6, 6)), ((2, 3), (3, 2)), ((2, 3), (2, 3, 1))]
    if variant.loss.rows:
        shapes = [((4,), (6, 5)), ((1,), (6, 5)), ((5,), (6, 5)), ((1, 5), (6, 5))]
        shapes += [((6, 4), (6, 5)), ((5, 6), (6, 5)), ((6,), (6, 2, 5)), ((6, 5), (6,))]
    for truth, pred in shapes:
        args = np.ones(truth), *(np.ones(pred) for _ in problem.predictions)
        with pytest.raises(ValueError, match=re.escape(str(truth))):
            problem.with_args(*args).call(module)


@over(PLAIN)
@both_modules
@pytest.mark.parametrize("shape", [(4,), (24,), (4, 6), (6, 2), (6, 4, 5)])
def test_weights_of_another_shape(variant, module, shape):
    problem = variant.draw(24).map(lambda array: array.reshape(6, 4, *array.shape[1:]))
    with pytest.raises(ValueError, match="sample_weight"):
        problem.call(module, sample_weight=np.ones(shape))


@over(PLAIN, lambda loss: loss.rows)
def test_class_loss_needs_classes(variant):
    problem = variant.draw()
    with pytest.raises(ValueError, match=r"axis|class"):
        problem.map(lambda array: array.flat[0]).call()
    with pytest.raises(ValueError, match=r"axis|class"):
        problem.map(lambda array: array[:, :0] if array.ndim == 2 else array).call()


@over(PLAIN)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda array: array.astype(complex),
        lambda array: array.astype(str),
        lambda array: array.astype(bytes),
        lambda array: array.astype(str).astype(object),
        lambda array: array.astype(complex).astype(object),
        lambda array: np.zeros(array.shape, "datetime64[s]"),
        lambda array: [[1.0], *array.tolist()[1:]],
        lambda array: {},
        lambda array: iter(array),
    ],
)
def test_data_that_is_not_real_numbers(variant, spoil):
    problem = variant.draw()
    for position, name in enumerate(argument_names(problem)[: len(problem.args)]):
        args = [*problem.args]
        args[position] = spoil(args[position])
        with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
            problem.with_args(*args).call()
    with pytest.raises((TypeError, ValueError), match="sample_weight"):
        problem.call(sample_weight=spoil(np.ones(23)))


@over(PLAIN)
def test_none_is_not_a_number(variant):
    problem = variant.draw()
    with pytest.raises((TypeError, ValueError), match=argument_names(problem)[0]):
        problem.with_args(None, *problem.args[1:]).call()


@over(PLAIN)
@pytest.mark.parametrize(
    "unfit",
    [
        lambda pred: pred[:-1].copy(),
        lambda pred: pred[..., None].copy(),
        lambda pred: pred.astype("float32"),
        lambda pred: pred.astype(pred.dtype.newbyteorder()),
        lambda pred: pred.tolist(),
        lambda pred: np.frombuffer(pred.tobytes()).reshape(pred.shape),
        lambda pred: pred[::-1],
    ],
    ids=["short", "extra-axis", "dtype", "swapped", "list", "read-only", "overlapping"],
)
def test_unfit_out(variant, unfit):
    problem = variant.draw()
    before = problem.map(np.copy)
    with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
        problem.run(out=as_out([unfit(pred) for pred in problem.predictions]))
    assert_identical(problem.args, before.args)


@over(PLAIN)
@both_modules
def test_out_needs_return_grad(variant, module):
    problem = variant.draw()
    with pytest.raises((ValueError, TypeError), match="return_grad"):
        problem.call(module, out=as_out([np.empty_like(pred) for pred in problem.predictions]))


@over(NOT_INDEXED, lambda loss: loss.has_truth)
def test_out_may_not_overlap_another_input(variant):
    problem = variant.draw()
    spare = [np.ones_like(pred) for pred in problem.predictions]
    with pytest.raises(ValueError, match=r"\bout\b"):
        problem.run(out=as_out([problem.args[0], *spare[1:]]))
    with pytest.raises(ValueError, match=r"\bout\b"):
        problem.run(out=as_out(spare), sample_weight=spare[0].ravel()[:23])
    shifted = np.concatenate([problem.pred, problem.pred[:1]])
    problem = problem.with_args(problem.args[0], shifted[:-1], *problem.args[2:])
    with pytest.raises(ValueError, match=r"\bout\b"):
        problem.run(out=as_out([shifted[1:], *spare[1:]]))


def test_gaussian_gradients_need_a_buffer_each():
    problem = variant("gaussian_nll").draw()
    buffer = np.empty(23)
    for out in (buffer, (buffer, buffer), (buffer,)):
        with pytest.raises((ValueError, TypeError), match=r"\bout\b"):
            problem.run(out=out)
