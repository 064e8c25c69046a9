"""Large results reuse freed memory without ever sharing it."""

import sys

import numpy as np
import pytest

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
