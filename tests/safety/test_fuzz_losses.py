"""Random calls of every loss, held to the oracle: the right answer, or an error that is due."""

import inspect
import math
import re

import numpy as np
import pytest
from catalogue import assert_same, numbers_in
from disguises import damaged, rarely, retyped, seeded, stored, with_odd_value
from forecasts import FORECASTS
from hypothesis import event, given, note
from hypothesis import strategies as st
from problems import ALL_VARIANTS, VARIANTS, is_separable

import fastloss
from fastloss import reference
from fastloss._core import runtime

pytestmark = pytest.mark.filterwarnings("ignore:.*:DeprecationWarning:(hypothesis|libcst)")

NAMES_A_CAUSE = re.compile(
    r"\b(y_true|y_pred|p|mean|log_var|\w+_weight|axis|ignore_index|out"
    r"|anchor|positive|negative|queries|keys)\b"
)
# Their oracles are textbook formulas, which overflow on the way to a limit.
WITHOUT_LIMITS = {"cox_nll", "ensemble_crps", "triplet", *(row.name for row in FORECASTS)}
STRUCTURED = ALL_VARIANTS[len(VARIANTS) :]
SAMPLE_SHAPES = st.one_of(
    st.tuples(st.integers(0, 70)),
    st.lists(st.integers(1, 4), max_size=4).map(tuple),
    st.tuples(st.integers(0, 3), st.sampled_from([0, 1, 9, 17])),
)


def draw_problem(draw, variants):
    """A row of the table, its arguments in any number of axes, and its keywords."""
    variant = draw(st.sampled_from(variants))
    loss = variant.loss
    shape = draw(st.tuples(st.integers(0, 12)) if loss.structured else SAMPLE_SHAPES)
    if loss.structured and is_separable(loss):
        shape = draw(st.sampled_from([shape, (), (2, 3), (3, 1), (1, 2, 2)]))
    parameters = inspect.signature(getattr(fastloss, loss.name)).parameters
    classes, n = draw(st.sampled_from([1, 2, 3, 5, 17, 66])), math.prod(shape)
    dtype = draw(st.sampled_from(["float32", "float64"]))
    problem = variant.draw(n + 1, dtype, classes=classes, seed=draw(st.integers(0, 9)))
    args = [array[:n].reshape(shape + array.shape[1:]) for array in problem.args]
    keywords = {**problem.options, "return_grad": draw(st.booleans())}
    keywords |= problem.keywords(reduction=draw(st.sampled_from(problem.reductions)))
    if "axis" in parameters:
        axis = keywords["axis"] = draw(st.integers(-len(shape) - 1, len(shape)))
        args = [np.moveaxis(a, -1, axis) if a.ndim > len(shape) else a for a in args]
        if "ignore_index" in parameters and rarely(draw, 4):
            keywords["ignore_index"] = draw(st.sampled_from([0, -100]))
    if loss.spec.couples_rows and draw(st.booleans()):
        keywords["sample_weight"] = np.arange(1.0, n + 1) % draw(st.integers(1, 4))
    elif not loss.spec.couples_rows and draw(st.booleans()):
        leading = shape[: draw(st.integers(0, len(shape)))]
        stretched = tuple(draw(st.sampled_from([length, 1])) for length in shape)
        sizes = draw(st.sampled_from([shape, leading, stretched]))
        counts = np.arange(1, math.prod(sizes) + 1) % draw(st.integers(1, 4))
        keywords["sample_weight"] = counts.reshape(sizes).astype(float)
    return loss, args, keywords


def draw_input(draw, array, loss):
    if rarely(draw, 6):
        # The oracles that compare rows know only the usual shapes. test_fuzz_api.py bends them.
        array = draw((with_odd_value if loss.spec.couples_rows else damaged)(array))
    array = draw(stored(draw(retyped(array))))
    if rarely(draw, 10):
        return np.ma.array(array, mask=np.arange(array.size).reshape(array.shape) % 7 == 1)
    return array


def outcome(function, args, keywords):
    try:
        return numbers_in(function(*args, **keywords))
    except (ValueError, TypeError) as error:
        return error


def snapshot(arrays):
    return [np.asarray(array).tobytes() for array in arrays]


@seeded(1500)
@given(st.data())
def test_any_arguments(data):
    check_arguments(data.draw, VARIANTS)


@seeded(500)
@given(st.data())
def test_any_arguments_of_a_structured_loss(data):
    check_arguments(data.draw, STRUCTURED)


def check_arguments(draw, variants):
    loss, args, keywords = draw_problem(draw, variants)
    name = loss.name
    inputs = args = [draw_input(draw, array, loss) for array in args]
    if "sample_weight" in keywords:
        keywords["sample_weight"] = draw_input(draw, keywords["sample_weight"], loss)
        inputs = [*args, keywords["sample_weight"]]
    runtime.select_isa(draw(st.sampled_from(runtime.supported_isas())))
    note((name, args, keywords))

    before = snapshot(inputs)
    got = outcome(getattr(fastloss, name), args, keywords)
    assert snapshot(inputs) == before
    expected = outcome(getattr(reference, name), args, keywords)
    event("refused" if isinstance(got, Exception) else "answered")
    if isinstance(expected, Exception):
        assert isinstance(got, Exception), expected
        assert NAMES_A_CAUSE.search(str(got)), got
    else:
        assert not isinstance(got, Exception), got
        if all(part.size for part in got):  # The oracle's nested lists lose an empty shape.
            narrow = any(array.dtype.char in "ef" for array in args[loss.has_truth :])
            with np.errstate(over="ignore"):
                expected = [b.astype(a.dtype) for a, b in zip(got, expected, strict=True)]
            if name in WITHOUT_LIMITS and any((abs(np.asarray(a, float)) > 99).any() for a in args):
                got = [np.where(np.isfinite(b), a, b) for a, b in zip(got, expected, strict=True)]
            if keywords.get("ndcg") and np.isnan(args[1]).any():  # NaN has no rank.
                got, expected = got[:1], expected[:1]
            assert_same(got, expected, 1e-4 if narrow else 1e-11)


def draw_out(draw, pred):
    """A prediction, a buffer for its gradient, and whether that buffer is allowed."""
    kind = draw(st.sampled_from(["apart", "itself", "woven", "read-only", "other", "overlapping"]))
    out = draw(stored(np.zeros_like(pred), swap=False))
    if kind == "itself":
        out[...] = pred
        return out, out[...], True
    if kind == "woven":
        both = np.stack([pred, pred], axis=-1)
        return both[..., 0], both[..., 1], True
    if kind == "read-only":
        out.flags.writeable = False
    elif kind == "other":
        shapes = [out[None], out[..., None], np.append(out, out.dtype.type(0))]
        dtypes = [out.astype(d) for d in ("f2", "i8", "c16", out.dtype.newbyteorder())]
        out = [*shapes, *dtypes, out.tolist()][draw(st.integers(0, 7))]
    elif kind == "overlapping" and pred.size > 1:
        memory = np.append(pred, pred)
        shift = draw(st.integers(1, pred.size - 1))
        shifted, backwards = memory[shift:][: pred.size], memory[: pred.size][::-1]
        repeating = np.lib.stride_tricks.as_strided(memory[-1:], [pred.size], [0])
        out = [shifted, backwards, repeating][draw(st.integers(0, 2))].reshape(pred.shape)
        return memory[: pred.size].reshape(pred.shape), out, False
    return pred, out, kind in ("apart", "overlapping")


@seeded(700)
@given(st.data())
def test_any_out(data):
    draw = data.draw
    loss, args, keywords = draw_problem(draw, ALL_VARIANTS)
    function, keywords = getattr(fastloss, loss.name), keywords | {"return_grad": True}
    truth = [draw_input(draw, array, loss) for array in args[: loss.has_truth]]
    preds, outs, allowed = zip(*(draw_out(draw, x) for x in args[len(truth) :]), strict=True)
    args, out = [*truth, *preds], outs if len(outs) > 1 else outs[0]
    runtime.select_isa(draw(st.sampled_from(runtime.supported_isas())))
    note((loss.name, args, keywords, out))

    expected, before = outcome(function, args, keywords), snapshot(args)
    got = outcome(function, args, keywords | {"out": out})
    if all(allowed) and not isinstance(expected, Exception):
        assert not isinstance(got, Exception), got
        assert_same(got, expected, 1e-5)
        assert_same(numbers_in(out), got[1:], 0)
    else:
        assert isinstance(got, Exception)
        assert NAMES_A_CAUSE.search(str(got)), got
        assert snapshot(args) == before
