"""Means, weights, skipped samples, shapes, axes, result types and `out`."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from problems import (
    ALL_PLAIN,
    ALL_VARIANTS,
    PLAIN,
    VARIANTS,
    assert_identical,
    assert_near,
    both_dtypes,
    both_modules,
    each_isa,
    flatten,
    is_separable,
    over,
    variant,
)

import fastloss
from fastloss import reference

ELEMENTWISE = [v for v in PLAIN if not v.loss.rows]
ROWS = [v for v in VARIANTS if v.loss.rows]
IGNORING = [
    v
    for v in ROWS
    if "ignore_index" in inspect.signature(getattr(reference, v.loss.name)).parameters
    and v.draw().has_indices
]


def arrays(result):
    return tuple(map(np.asarray, result))


def spoiled(problem, where):
    """The problem with NaN, infinities and labels out of range in the samples at `where`."""
    problem = problem.map(np.copy)
    for offset, array in enumerate(problem.args):
        junk = [-7, 10**9] if array.dtype.kind == "i" else [np.nan, -np.inf, -7, np.inf, np.nan]
        array[where] = np.resize(np.roll(junk, offset), array[where].shape)
    return problem


def assert_skips(got, problem, skipped, reduction, weights=None):
    """`got` is 0 at the skipped samples, and elsewhere the result of a call without them."""
    rest = problem.map(lambda array: array[~skipped])
    got = arrays(got)
    for part in got:
        assert part.ndim == 0 or not part[skipped].any()
    kept = [part[~skipped] if part.ndim else part for part in got]
    rest.assert_right(kept, None if weights is None else weights[~skipped], reduction)


@over(ALL_VARIANTS, lambda loss: not loss.compares)
@both_modules
def test_weight_of_two_is_a_repeated_row(variant, module):
    problem = variant.draw(9)
    counts = np.arange(9) % 4
    repeated = problem.map(lambda array: np.repeat(array, counts, axis=0))
    assert_near(problem.call(module, sample_weight=counts), repeated.call(module))


@over(ALL_VARIANTS)
@both_dtypes
def test_zero_weight_skips_whatever_the_sample_holds(variant, dtype):
    for classes in (5, 131) if variant.loss.rows and variant in PLAIN else (5,):
        problem = variant.draw(19, dtype, classes=classes)
        skipped = np.arange(19) % 3 == 1
        for reduction in problem.reductions[::2]:
            judge = problem.oracle_judge(~skipped, reduction)
            for _ in each_isa():
                judge.check(
                    spoiled(problem, skipped).run(sample_weight=~skipped, reduction=reduction)
                )


@over(PLAIN)
@both_modules
@pytest.mark.parametrize("weighted", [False, True])
def test_masked_entry_skips_its_sample(variant, module, weighted):
    problem = variant.draw(19)
    weights = np.linspace(0.5, 2, 19) if weighted else None
    skipped = np.arange(19) % 3 == 1
    for position, array in enumerate(problem.args):
        mask = np.zeros(array.shape, bool)
        mask.reshape(19, -1)[skipped, -1] = True
        args = [*spoiled(problem, skipped).args]
        args[position] = np.ma.array(args[position], mask=mask)
        for reduction in problem.reductions:
            got = problem.with_args(*args).run(module, sample_weight=weights, reduction=reduction)
            assert_skips(got, problem, skipped, reduction, weights)


@over(ALL_PLAIN)
@both_modules
def test_masked_weight_skips_its_sample(variant, module):
    problem, skipped = variant.draw(19), np.arange(19) % 3 == 1
    weights = np.ma.array(np.where(skipped, np.nan, 1.0), mask=skipped)
    got = spoiled(problem, skipped).run(module, sample_weight=weights)
    assert_skips(got, problem, skipped, "mean")


@both_modules
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_mask_hides_a_bad_weight_and_ignore_index_does_not(module, bad):
    assert module.mse([0, 1], np.ma.array([2, 5], mask=[0, 1]), sample_weight=[3, bad]) == 4
    with pytest.raises(ValueError, match="sample_weight"):
        module.softmax_cross_entropy([0, 9], np.eye(2), ignore_index=9, sample_weight=[3, bad])


@both_modules
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_bad_weight_is_refused_where_there_are_no_samples(module, bad):
    empty = np.zeros((2, 0))
    assert module.mse(empty, empty, sample_weight=[3, 1], reduction="sum") == 0
    for weight in (bad, [3, bad]):
        with pytest.raises(ValueError, match="sample_weight"):
            module.mse(empty, empty, sample_weight=weight, reduction="sum")


@over(IGNORING)
@pytest.mark.parametrize(("ignored", "label_dtype"), [(-100, "i8"), (255, "u1"), (2, "f4")])
@pytest.mark.parametrize("classes", [5, 131])
def test_ignore_index_skips_its_rows(variant, ignored, label_dtype, classes):
    problem = variant.draw(11, "float32", classes=classes)
    labels = np.where(np.arange(11) % 3 == 1, ignored, problem.args[0]).astype(label_dtype)
    skipped = labels == ignored
    padded = problem.with_args(labels, spoiled(problem, skipped).pred)
    for reduction, weights in [("mean", None), ("none", None), ("mean", np.linspace(1, 2, 11))]:
        got = padded.run(ignore_index=ignored, reduction=reduction, sample_weight=weights)
        assert_skips(got, problem, skipped, reduction, weights)


@over(ALL_PLAIN)
@both_modules
def test_every_sample_skipped_gives_zero(variant, module):
    problem = spoiled(variant.draw(), slice(None))
    masked = problem.map(lambda array: np.ma.array(array, mask=True))
    for reduction in problem.reductions:
        for got in (
            problem.run(module, sample_weight=np.zeros(23), reduction=reduction),
            problem.run(module, sample_weight=0, reduction=reduction),
            masked.run(module, reduction=reduction),
        ):
            assert not any(np.any(part) for part in got)


@over(ALL_PLAIN)
@both_modules
def test_no_samples(variant, module):
    problem = variant.draw().map(lambda array: array[:0])
    with pytest.raises(ValueError, match=r"empty|no samples"):
        problem.call(module)
    for reduction in problem.reductions[1:]:
        value, *grads = problem.run(module, reduction=reduction)
        assert value == 0 if reduction == "sum" else np.shape(value) == (0,)
        assert [len(grad) for grad in grads] == [0] * len(problem.predictions)
    if "sum" in problem.reductions:
        masked = problem.map(lambda array: np.ma.array(array, mask=np.ones(array.shape, bool)))
        assert masked.call(module, reduction="sum") == 0


@over(ALL_PLAIN, is_separable)
@both_modules
@pytest.mark.parametrize(
    "shape", [(), (3,), (3, 3), (3, 3, 3), (3, 1, 1), (1, 3, 1), (1, 1, 3), (3, 1, 3), (1, 1, 1)]
)
def test_weights_align_with_the_leading_axes(variant, module, shape):
    flat = variant.draw(27, classes=3)
    cube = flat.map(lambda array: array.reshape(3, 3, 3, *array.shape[1:]))
    weights = np.random.default_rng(0).uniform(0.5, 2, shape)
    spread = np.broadcast_to(weights.reshape(shape + (1,) * (3 - len(shape))), (3, 3, 3)).ravel()
    for reduction in flat.reductions:
        got = arrays(cube.run(module, sample_weight=weights, reduction=reduction))
        assert got[0].shape == ((3, 3, 3) if reduction == "none" else ())
        assert got[1].shape == cube.pred.shape
        got = [part.reshape(27, *part.shape[3:]) if part.ndim else part for part in got]
        flat.assert_right(got, spread, reduction)


@over(ROWS)
@pytest.mark.parametrize(
    ("samples", "axis", "classes"),
    [((70,), 0, 5), ((2, 35), 1, 3), ((2, 5, 7), 1, 4), ((2, 5, 7), -2, 2), ((2, 3), 1, 131)],
)
@both_dtypes
def test_any_class_axis(variant, samples, axis, classes, dtype):
    flat = variant.draw(int(np.prod(samples)), dtype, classes=classes)
    weights = np.arange(len(flat.pred)) % 4 / 2

    def arrange(array):
        array = array.reshape(*samples, *array.shape[1:])
        return np.moveaxis(array, -1, axis).copy() if array.ndim > len(samples) else array

    for reduction, given in (("mean", None), ("none", weights)):
        judge = flat.oracle_judge(given, reduction)
        arranged = None if given is None else arrange(given)
        for _ in each_isa():
            value, grad = flat.map(arrange).run(
                axis=axis, sample_weight=arranged, reduction=reduction
            )
            assert np.shape(value) == (samples if reduction == "none" else ())
            grad = np.moveaxis(grad, axis, -1).reshape(flat.pred.shape)
            judge.check([value.ravel() if reduction == "none" else value, grad])


@over([v for v in ROWS if v.draw().has_indices])
@both_modules
def test_indices_agree_with_one_hot_rows_and_a_kept_axis(variant, module):
    problem = variant.draw()
    labels, pred = problem.args
    expected = problem.run(module)
    assert_near(problem.with_args(*problem.dense).run(module), expected)
    assert_near(problem.with_args(labels[:, None], pred).run(module), expected)
    value, grad = problem.with_args(labels[None], pred.T).run(module, axis=0)
    assert_near((value, np.transpose(grad)), expected)


@over(PLAIN, lambda loss: loss.rows)
@both_modules
def test_one_row_needs_no_sample_axis(variant, module):
    problem = variant.draw(1)
    for reduction in problem.reductions:
        value, grad = problem.run(module, reduction=reduction)
        got = problem.map(lambda array: array[0]).run(module, reduction=reduction)
        assert_near(got, (np.sum(value), grad[0]))


@over([v for v in PLAIN if not v.loss.rows or v.draw().has_indices])
@both_modules
def test_scalar_truth_goes_with_anything(variant, module):
    problem = variant.draw()
    y, *rest = problem.args
    scalar = problem.with_args(y[0].item(), *rest)
    assert_near(scalar.run(module), problem.with_args(np.full_like(y, y[0]), *rest).run(module))


@over(ELEMENTWISE)
@both_modules
@pytest.mark.parametrize("weighted", [False, True])
def test_scalar_prediction_gets_a_scalar_gradient(variant, module, weighted):
    problem = variant.draw()
    keywords = {"sample_weight": np.arange(23) ** 0.5 if weighted else None}
    for position in range(1, len(problem.args)):
        args = [*problem.args]
        args[position] = np.full(23, 0.3)
        expected = [*problem.with_args(*args).run(module, **keywords)]
        expected[position] = np.sum(expected[position])
        args[position] = 0.3
        assert_near(problem.with_args(*args).run(module, **keywords), tuple(expected))


@over(ELEMENTWISE)
@both_modules
def test_all_scalars(variant, module):
    problem = variant.draw(1)
    for reduction in problem.reductions:
        got = problem.map(np.ndarray.item).run(module, reduction=reduction)
        assert_near(got, tuple(np.sum(part) for part in problem.run(module, reduction=reduction)))


@over(ELEMENTWISE)
@both_modules
def test_vector_pairs_with_column(variant, module):
    problem = variant.draw()
    y, *predictions = problem.args
    weights = np.arange(23.0)
    value, *grads = expected = problem.run(module, sample_weight=weights)
    got = problem.with_args(y[:, None], *predictions).run(module, sample_weight=weights)
    assert_near(got, expected)
    columns = problem.with_args(y, *(pred[:, None] for pred in predictions))
    got = columns.run(module, sample_weight=weights)
    assert_near(got, (value, *(np.array(grad)[:, None] for grad in grads)))


@both_dtypes
@pytest.mark.parametrize("shape", [(5, 5), (700, 7), (3, 4, 37), (2, 2500)])
@pytest.mark.parametrize("order", "CF")
def test_pos_weight_per_column(dtype, shape, order, isa):
    flat = variant("sigmoid_cross_entropy", 3).draw(int(np.prod(shape)), dtype)
    y, z = (np.asarray(array.reshape(shape), order=order) for array in flat.args)
    factors = 0.5 + np.arange(shape[-1]) % 7
    weights = 1.0 + np.arange(shape[0]) % 2
    options = {"sample_weight": weights, "label_smoothing": 0.1, "return_grad": True}
    got = fastloss.sigmoid_cross_entropy(y, z, pos_weight=factors, **options)
    expected = reference.sigmoid_cross_entropy(y, z, pos_weight=factors, **options)
    assert_near(got, expected, dtype)


@over(ALL_PLAIN)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ">f4", "longdouble"])
def test_result_types_follow_the_prediction(variant, dtype):
    problem = variant.draw()
    others = problem.args[: -len(problem.predictions)]
    problem = problem.with_args(*others, *(pred.astype(dtype) for pred in problem.predictions))
    expected = np.dtype("float32" if np.dtype(dtype).itemsize <= 4 else "float64")
    for reduction in problem.reductions:
        value, *grads = problem.run(reduction=reduction, sample_weight=np.ones(23))
        assert reduction == "none" or type(value) is np.float64
        for array in [value] * (reduction == "none") + grads:
            assert type(array) is np.ndarray
            assert array.dtype == expected


@over(ALL_VARIANTS)
@both_dtypes
@pytest.mark.parametrize("reach", [3, 110])
def test_out_takes_the_gradient_and_may_be_the_prediction(variant, dtype, reach):
    for n, classes in [(1501, 3), (7, 301)] if variant.loss.rows else [(4501, 1)]:
        problem = variant.draw(n, dtype, classes=classes, reach=reach)
        expected = problem.run()
        buffers = [np.full_like(pred, np.nan) for pred in problem.predictions]
        for out in (buffers, problem.predictions):
            got = problem.run(out=out[0] if len(out) == 1 else tuple(out))
            assert all(grad is buffer for grad, buffer in zip(got[1:], out, strict=True))
            assert_identical(got, expected)


@over(ALL_PLAIN)
@pytest.mark.parametrize("in_place", [False, True])
def test_out_may_be_strided_and_nothing_around_it_is_written(variant, in_place):
    problem = variant.draw(131, "float32")
    expected = problem.run()
    for step in (1, 2, -1):
        frames = [np.full((2 * 131 + 40, *pred.shape[1:]), 7, "f4") for pred in problem.predictions]
        out = [frame[20:-20][::step][:131] for frame in frames]
        args = [*problem.args]
        if in_place:
            for buffer, pred in zip(out, problem.predictions, strict=True):
                buffer[...] = pred
            args[-len(out) :] = out
        value, *_ = problem.with_args(*args).run(out=out[0] if len(out) == 1 else tuple(out))
        assert_near((value, *out), expected, "float32")
        for buffer, frame in zip(out, frames, strict=True):
            buffer[...] = 7
            assert (frame == 7).all()


@over(ALL_VARIANTS)
def test_class_agrees_with_function(variant):
    problem = variant.draw(dtype="float32")
    loss = problem.build()
    for twin in (loss, pickle.loads(pickle.dumps(loss)), copy.deepcopy(loss)):
        for reduction in problem.reductions:
            keywords = problem.keywords(reduction, sample_weight=np.arange(23))
            assert_identical(twin(*problem.args, **keywords), problem.call(**keywords))
            got = flatten(twin.value_and_grad(*problem.args, **keywords))
            assert_identical(got, problem.run(**keywords))


@over(ALL_VARIANTS)
def test_class_is_immutable(variant):
    problem = variant.draw()
    loss = problem.build()
    before = loss(*problem.args)
    assert repr(loss).startswith(f"{variant.loss.class_name}(")
    for name in [*problem.options, "anything"]:
        with pytest.raises((AttributeError, TypeError)):
            setattr(loss, name, 0.5)
    for option in problem.options.values():
        if isinstance(option, np.ndarray):
            option[0] += 1
    assert loss(*problem.args) == before


@both_dtypes
@pytest.mark.parametrize("weight_type", ["float32", "float64", "int64"])
@pytest.mark.parametrize("columns", [1, 2, 3, 15, 16, 17, 40, 5000])
def test_many_repeated_weights(columns, weight_type, dtype, isa):
    rng = np.random.default_rng(columns)
    y, pred = rng.standard_normal((2, 3 + 9000 // columns, columns), dtype)
    for shape in ((len(y), 1), (1, columns), y.shape):
        weights = rng.uniform(1, 9, shape).astype(weight_type)
        shares = np.broadcast_to(weights, y.shape).astype(np.longdouble)
        shares, residuals = shares / shares.sum(), pred.astype(np.longdouble) - y
        value, grad = fastloss.mse(y, pred, sample_weight=weights, return_grad=True)
        np.testing.assert_allclose(value, np.sum(shares * residuals**2), 4 * np.finfo(dtype).eps)
        np.testing.assert_allclose(grad, 2 * shares * residuals, 4 * np.finfo(dtype).eps)
        weights[-1, -1] = -1
        place = rf"sample_weight\[{shape[0] - 1}, {shape[1] - 1}\] is -1"
        with pytest.raises(ValueError, match=place):
            fastloss.mse(y, pred, sample_weight=weights, return_grad=True)
