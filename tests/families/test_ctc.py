"""CTC against its definition, the oracle and PyTorch."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastloss
from fastloss import ctc, reference
from fastloss.streaming import LossMean

DTYPES = [np.float32, np.float64]


def draw(batch, frames, classes, labels, dtype=np.float64, spread=1.0):
    rng = np.random.default_rng(frames + classes)
    y = rng.integers(1, classes, (batch, labels))
    z = (spread * rng.normal(size=(batch, frames, classes))).astype(dtype)
    lengths = {
        "input_lengths": np.r_[frames, rng.integers(frames // 2, frames + 1, batch - 1)],
        "target_lengths": np.r_[labels, rng.integers(0, labels + 1, batch - 1)],
    }
    return y, z, lengths


def assert_as_oracle(y, z, **options):
    got = ctc(y, z, return_grad=True, **options)
    expected = reference.ctc(y, z, return_grad=True, **options)
    tolerance = 4e-7 if z.dtype == np.float32 else 2e-13
    assert_allclose(got[0], expected[0], rtol=tolerance, atol=1e-15)
    assert_allclose(got[1], expected[1], rtol=0, atol=tolerance)
    assert_array_equal(ctc(y, z, **options), got[0])
    return got


@pytest.mark.parametrize("labels", [[], [1], [1, 1], [1, 2], [2, 1, 2], [1, 1, 1, 1]])
def test_the_oracle_sums_over_every_path(labels):
    z = np.random.default_rng(0).normal(size=(5, 3))
    p = fastloss.special.softmax(z, axis=1)
    total, visits = 0.0, np.zeros_like(z)
    for path in itertools.product(range(3), repeat=5):
        if [k for k, _ in itertools.groupby(path) if k] == labels:
            total += (chance := p[range(5), path].prod())
            visits[range(5), path] += chance
    value, grad = reference.ctc([labels], [z.tolist()], return_grad=True)
    assert value == pytest.approx(-math.log(total) if total else math.inf, rel=1e-14)
    assert_allclose(grad[0], p - visits / total if total else 0 * p, atol=1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
def test_known_values_and_a_sequence_with_no_alignment(isa, dtype):
    y, z = [[1, 1], [1, 1], []], np.zeros((3, 3, 2), dtype)
    values, grad = ctc(y, z, input_lengths=[3, 2, 2], reduction="none", return_grad=True)
    assert values.dtype == grad.dtype == dtype
    assert_allclose(values, [2.07944, np.inf, 1.38629], rtol=1e-5)
    assert_array_equal(grad[..., 0], [[0.5, -0.5, 0.5], [0, 0, 0], [-0.5, -0.5, 0]])
    value, of_sum = ctc(y, z, input_lengths=[3, 2, 2], reduction="sum", return_grad=True)
    assert value == np.inf
    assert_array_equal(of_sum, grad)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [(3, 1, 2, 1), (4, 9, 2, 4), (4, 20, 9, 7), (3, 30, 37, 16), (2, 70, 5, 9), (2, 4, 300, 3)],
)
def test_against_the_oracle(isa, dtype, shape):
    y, z, lengths = draw(*shape, dtype, spread=3)
    assert_as_oracle(y, z, reduction="none", **lengths)
    assert_as_oracle(y - 1, z, blank=-1, sample_weight=np.arange(len(y)) / 2, **lengths)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "spread"), [((2, 3000, 30, 400), 1), ((2, 2000, 6, 60), 60), ((3, 50, 9, 12), 3000)]
)
def test_long_and_confidently_wrong_against_pytorch(isa, dtype, shape, spread):
    torch = pytest.importorskip("torch")
    y, z, lengths = draw(*shape, dtype, spread)
    logits = torch.tensor(z, dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1),
        *map(torch.tensor, (y, *lengths.values())),
        reduction="none",
    )
    expected.sum().backward()
    values, grad = ctc(y, z, reduction="none", return_grad=True, **lengths)
    assert values.min() > 2000  # No float holds the probability.
    assert_allclose(values, expected.detach(), rtol=2e-7 if dtype == np.float32 else 1e-13)
    # In float64 the error is PyTorch's: its logarithms are as large as the loss.
    assert_allclose(grad, logits.grad, rtol=0, atol=4e-7 if dtype == np.float32 else 1e-8)


def test_many_frames_against_a_count_of_the_paths(isa):
    frames, labels = 20_000, 50
    y = 1 + np.arange(labels) % 2
    value, grad = ctc([y], np.zeros((1, frames, 3)), return_grad=True)
    paths = math.comb(frames + labels, 2 * labels)
    assert value == pytest.approx(frames * math.log(3) - math.log(paths), rel=1e-14)
    blank_first = math.comb(frames - 1 + labels, 2 * labels) / paths
    assert grad[0, 0, 0] == pytest.approx(1 / 3 - blank_first, abs=1e-13)


def test_a_small_loss_keeps_its_digits_in_float32(isa):
    path = np.repeat([0, 1, 0, 2, 0], 20)
    z = (20 * np.eye(40, dtype=np.float32)[path])[None]
    assert ctc([[1, 2]], z) == pytest.approx(ctc([[1, 2]], z.astype(float)), rel=1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_infinite_and_missing_logits(isa, dtype):
    y, z, _ = draw(6, 8, 5, 2, dtype)
    z[0, ::2, 0] = z[1, :, y[1, 0]] = z[2, 3] = -np.inf
    z[3, 2, [0, y[3, 0]]] = np.inf
    z[4, 5, np.setdiff1d(range(1, 5), y[4])[0]] = np.nan
    values, grad = assert_as_oracle(y, z, reduction="none")
    assert_array_equal(np.isfinite(values), [1, 0, 0, 1, 0, 1])
    assert not grad[0, ::2, 0].any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_label_under_a_huge_finite_mask(isa, dtype):
    _, z, _ = draw(1, 12, 4, 3, dtype)
    z -= z[..., [0, 1, 3]].max(axis=2, keepdims=True)  # Beside the mask, it would round away.
    z[..., 2] = -1e4
    expected = ctc([[1, 2, 3]], z, return_grad=True)[1]
    z[..., 2] = -1e30
    value, grad = ctc([[1, 2, 3]], z, return_grad=True)
    assert value == pytest.approx(1e30)
    assert_allclose(grad, expected, atol=1e-7)


def test_padding_in_every_form():
    y, z, lengths = draw(5, 12, 6, 4)
    lengths["target_lengths"] = np.maximum(lengths["target_lengths"], 1)
    value, grad = ctc(y, z, return_grad=True, **lengths)
    frames, labels = lengths.values()
    no_label, no_frame = np.arange(4) >= labels[:, None], np.arange(12) >= frames[:, None]
    z[no_frame] = np.nan
    ragged = [row[:n] for row, n in zip(y, labels, strict=True)]
    masked = np.ma.masked_invalid(z)
    for result in (
        ctc(np.where(no_label, np.nan, y), z, return_grad=True, **lengths),
        ctc(ragged, z, input_lengths=frames.astype(float), return_grad=True),
        ctc(np.array(ragged, object), masked, return_grad=True),
        ctc(np.ma.array(y, mask=no_label), masked, return_grad=True),
        ctc(list(np.ma.array(y, mask=no_label)), masked, return_grad=True),
        fastloss.CTC().bind(ragged).value_and_grad(z, input_lengths=frames),
        fastloss.CTC().bind(y, **lengths).value_and_grad(z),
    ):
        assert result[0] == value
        assert_array_equal(result[1], grad)


def test_skipped_sequences_may_hold_anything():
    y, z, _ = draw(4, 6, 4, 2)
    y, z = np.ma.array(y), np.ma.array(z)
    y[0], z[0], z[1, 2, 1], y[2] = -7, np.nan, np.ma.masked, np.ma.masked
    value, grad = assert_as_oracle(y, z, sample_weight=[0, 1, 1, 3])
    assert value == pytest.approx(ctc(y[3:], z[3:]))
    assert not grad[:3].any()
    assert ctc(y, z, sample_weight=0) == 0


def test_empty_axes():
    assert_array_equal(ctc([[], [1]], np.zeros((2, 0, 2)), reduction="none"), [0, np.inf])
    for call in (ctc, reference.ctc):
        for no_sequences in ([], np.array([]), np.zeros((0, 2))):
            assert call(no_sequences, np.zeros((0, 3, 2)), reduction="sum") == 0
        with pytest.raises(ValueError, match="y_true"):
            call(np.zeros((0, 2, 1)), np.zeros((0, 3, 2)), reduction="sum")
    with pytest.raises(ValueError, match="mean of no samples"):
        ctc([], np.zeros((0, 3, 2)))


def test_upstream_out_and_memory_order():
    y, z, lengths = draw(4, 11, 7, 3, np.float32)
    loss, upstream = fastloss.CTC(), np.array([2, -1, 0, 0.5])
    values, grad = loss.value_and_grad(y, z, reduction="none", **lengths)
    for order in itertools.permutations(range(3)):
        pred = z.transpose(order).copy().transpose(np.argsort(order))
        for out in (None, np.empty_like(z, order="F"), np.empty_like(z), pred):
            got = loss.value_and_grad(
                y, pred, reduction="none", upstream=upstream, out=out, **lengths
            )
            assert out is None or got[1] is out
            assert_array_equal(got[0], values)
            assert_array_equal(got[1], grad * upstream[:, None, None])
    half = z.astype(np.float16)
    assert ctc(y, half) == ctc(y, half.astype(np.float32))


def test_any_thread_count_gives_the_same_bits():
    y, z, lengths = draw(9, 200, 20, 30, np.float32)
    results = []
    for threads in (1, 3):
        fastloss.set_num_threads(threads)
        results.append(ctc(y, z, return_grad=True, **lengths))
    assert results[0][0] == results[1][0]
    assert_array_equal(results[0][1], results[1][1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_true": [[1, 2], [2, 0]]}, r"other than the blank, 0 .* y_true\[1, 1\] is 0"),
        ({"y_true": [[1], [1, 3]]}, r"from 0 to 2 .* y_true\[1, 1\] is 3"),
        ({"y_true": [[1.5], [1]]}, r"y_true\[0, 0\] is 1.5"),
        ({"y_true": [1, 2]}, r"list of sequences, but y_true\[0\] has shape \(\)"),
        ({"y_true": [[1]] * 4}, r"4 sequences, but y_pred has 2.*\(batch, time, classes\)"),
        ({"y_pred": np.zeros((4, 3))}, r"\(batch, time, classes\), got \(4, 3\)"),
        ({"input_lengths": [4, 5]}, r"from 0 to 4, but input_lengths\[1\] is 5"),
        ({"input_lengths": [0.5, 1]}, r"input_lengths\[0\] is 0.5"),
        ({"input_lengths": [1, 1, 1]}, r"shape \(3,\), but there are 2 sequences"),
        ({"target_lengths": [2, 2]}, r"from 0 to 1, but target_lengths\[1\] is 2"),
        ({"target_lengths": -1}, r"target_lengths is -1"),
        ({"blank": 3}, "blank is 3, but y_pred has 3 classes"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"reduction": "all"}, "reduction must be"),
        ({"out": np.zeros((2, 4, 3), np.float32)}, "out has dtype"),
    ],
)
def test_bad_input_is_named(change, message):
    z = np.ones((2, 4, 3))
    with pytest.raises(ValueError, match=message):
        ctc(**{"y_true": [[1, 2], [1]], "y_pred": z, "return_grad": True, "out": z} | change)
    assert (z == 1).all()


def test_what_is_refused():
    z = np.zeros((2, 4, 3))
    with pytest.raises(ValueError, match="overlaps y_pred in part"):
        ctc([[1], [1]], z, return_grad=True, out=z[::-1])
    with pytest.raises(TypeError, match="no second derivatives"):
        fastloss.CTC().bind([[1], [1]]).hessp(z, z)
    with pytest.raises(TypeError, match="CTC"):
        fastloss.LinearObjective(fastloss.CTC(), np.eye(2), [[1], [1]])


def test_batches_of_different_lengths_add_up():
    z = np.ma.array(np.random.default_rng(0).normal(size=(4, 6, 3)))
    z[3] = np.ma.masked
    y, frames, weights = [[1], [2, 1], [1, 1, 2], [2]], np.array([3, 4, 6, 5]), np.arange(1, 5)
    mean = LossMean(fastloss.CTC())
    mean.update(y[:2], z[:2, :4], input_lengths=frames[:2], sample_weight=weights[:2])
    mean.update(y[2:], z[2:], input_lengths=frames[2:], sample_weight=weights[2:])
    assert mean.mean() == pytest.approx(ctc(y, z, input_lengths=frames, sample_weight=weights))
    with pytest.raises(TypeError, match="MSE takes no input_lengths"):
        LossMean(fastloss.MSE()).update([1], [1], input_lengths=1)
