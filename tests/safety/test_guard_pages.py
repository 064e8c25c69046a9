"""Arrays that touch an unreadable page: one byte read or written outside them is a crash."""

import ctypes
import mmap
import sys
from functools import cache

import numpy as np
import pytest
from catalogue import FAMILIES, assert_same, numbers_in
from child import start_python
from problems import DTYPES, each_isa

from fastloss import kl_divergence, mse, softmax_cross_entropy, softmax_entropy

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="uses mprotect"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # Of metrics that are undefined.
]

ROOM = 1 << 20
LENGTHS = (1, 2, 3, 7, 9, 15, 17, 33, 49, 63, 65, 4099)
# Samples and classes, for each way of walking over rows, with tails of both.
ROW_SHAPES = ((1, 2), (2, 15), (3, 3), (5, 33), (9, 2), (17, 7), (65, 4), (67, 17), (9, 67))
ROW_SHAPES += ((64, 2), (64, 3), (32, 5), (65, 97))


@cache
def fenced_bytes(slot):
    memory = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    for page in (memory[: mmap.PAGESIZE], memory[-mmap.PAGESIZE :]):
        assert protect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(page.size), 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def against_fence(array, slot=0, at_end=True, order="C"):
    offset = ROOM - array.nbytes if at_end else 0
    placed = np.ndarray(array.shape, array.dtype, fenced_bytes(slot), offset, order=order)
    placed[...] = array
    return placed


def check(function, arrays, placements=((True, "C"), (False, "C"), (True, "F"))):
    expected = numbers_in(function(*arrays))
    for at_end, order in placements:
        if order == "C" or any(array.ndim > 1 for array in arrays):
            placed = [against_fence(a, slot, at_end, order) for slot, a in enumerate(arrays)]
            assert_same(numbers_in(function(*placed)), expected, 1e-4)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_tails_stay_inside(family):
    for dtype in DTYPES:
        for n, classes in ROW_SHAPES if family.has_classes else [(n, 1) for n in LENGTHS]:
            calls = list(family.calls(n, classes, dtype))
            for _ in each_isa():
                for function, *arrays in calls:
                    check(function, arrays)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_one_class_stay_inside(dtype, isa):
    for n in (15, 16, 17, 64):
        arrays = [np.ones((n, 1), dtype) for _ in range(3)]
        check(lambda y, p, out: kl_divergence(y, p, return_grad=True, out=out), arrays)
        check(lambda z, out: softmax_entropy(z, return_grad=True, out=out), arrays[1:])


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdg", ">i2", ">i8", ">f4", ">f8"])
def test_conversions_stay_inside(dtype, isa):
    for n in range(1, 70):
        bits = (np.arange(n) % 2).astype(dtype)
        for pred in (np.ones(n, "f4"), np.ones(n), bits):
            check(lambda y, pred, w: mse(y, pred, sample_weight=w), [bits, pred, bits])
        check(softmax_cross_entropy, [bits, np.ones((n, 3), dtype)])
        spaced = np.repeat(bits, 2)[1:]
        for pred in (np.ones(n, "f4"), np.ones(n)):
            check(lambda y, pred: mse(y[::2], pred), [spaced, pred])


@pytest.mark.unsanitized
@pytest.mark.parametrize("at_end", [True, False])
def test_the_fence_is_real(at_end):
    child = start_python(f"""
        import numpy as np, fastloss
        from test_guard_pages import against_fence
        x = against_fence(np.ones(8), at_end={at_end})[:: {1 if at_end else -1}]
        print(fastloss.mse(0, x), flush=True)
        fastloss.mse(0, np.lib.stride_tricks.as_strided(x, (9,), x.strides))
    """)
    assert child.stdout.strip() == "1.0"
    assert child.returncode < 0
