"""Large results are streamed to aligned memory, which is reused without ever being shared."""

import sys

import numpy as np
import pytest
from problems import PLAIN, each_isa, flatten, over

import fastloss

SIZE = 8_200_000  # float32, just above the size from which memory is kept


def gradient(value):
    pred = np.broadcast_to(np.float32(value), SIZE)
    return fastloss.mse(0, pred, reduction="sum", return_grad=True)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is kept only on Linux")
def test_a_freed_result_is_used_again():
    address = gradient(1).ctypes.data
    blocker = np.empty(SIZE, np.float32)  # The system's allocator would give this the address.
    again = gradient(2)
    assert again.ctypes.data == address != blocker.ctypes.data
    assert np.all(again == 4)


def test_live_results_and_their_views_stay_apart():
    view = gradient(1)[::1000]
    others = [gradient(value) for value in (2, 3, 4)]
    assert [set(array[::1000]) for array in (view, *others)] == [{2}, {4}, {6}, {8}]


def test_a_result_is_an_ordinary_array():
    grad = gradient(1)
    assert grad.flags.owndata
    grad.resize(SIZE + 10, refcheck=False)
    assert (grad[SIZE - 1], grad[SIZE]) == (2, 0)
    grad.resize(3, refcheck=False)
    assert grad.tolist() == [2, 2, 2]


@over(PLAIN, lambda loss: not loss.rows and loss.name != "rmse")
def test_streamed_results_equal_stored_ones(variant):
    dtype = "float32" if len(str(variant)) % 2 else "float64"
    few, repeats = variant.draw(1001, dtype), 21_000 // np.dtype(dtype).itemsize
    many = few.map(lambda array: np.tile(array, repeats))

    def results(problem):
        curvature = problem.build().grad_and_hess(*problem.args, reduction="none")
        return *problem.run(reduction="none"), *flatten(curvature)

    for _ in each_isa():
        for got, expected in zip(results(many), results(few), strict=True):
            assert got.ctypes.data % 64 == 0
            assert np.all(got.reshape(repeats, -1) == expected)


def test_a_hard_sample_among_streamed_ones(isa):
    pred = np.ones(SIZE, np.float32)
    pred[SIZE // 2] = 1e30  # Its square needs float64, so its block is written twice.
    value, grad = fastloss.mse(np.zeros_like(pred), pred, reduction="sum", return_grad=True)
    assert value == float(pred.max()) ** 2
    assert np.array_equal(grad, 2 * pred)


def test_out_that_does_not_start_on_a_cache_line(isa):
    pred = np.arange(SIZE, dtype=np.float32)
    memory = np.zeros(SIZE + 16, np.float32)
    for start in (-memory.ctypes.data // 4 % 16 + shift for shift in (0, 1)):
        out = memory[start : start + SIZE]
        fastloss.mse(np.zeros_like(pred), pred, reduction="sum", return_grad=True, out=out)
        assert np.array_equal(out, 2 * pred)
