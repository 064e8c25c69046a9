"""A million calls, some of which raise, leave no memory and no references behind."""

import ctypes
import gc
import sys
from contextlib import suppress

import numpy as np
import pytest
from catalogue import LOSSES, OTHERS

import fastloss

pytestmark = [pytest.mark.unsanitized, pytest.mark.filterwarnings("ignore")]

STRETCHES = 4
LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
SHARED = (None, True, False, *map(np.dtype, "?fdgq"), np.ndarray, np.float64, ValueError, TypeError)


@pytest.fixture(autouse=True, scope="module")
def set_earlier_objects_aside():
    """Or each census would walk all that other tests left, and count their garbage as freed."""
    gc.collect()
    gc.freeze()


def bytes_from_malloc():
    if not hasattr(LIBC, "mallinfo2"):
        pytest.skip("needs glibc 2.33")

    class Info(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    LIBC.mallinfo2.restype = Info
    counts = LIBC.mallinfo2().counts
    return counts[4] + counts[7]  # Mapped on their own, and inside the heaps.


def repeat(calls, rounds):
    for function, *arrays in calls:
        for _ in range(rounds):
            with suppress(ValueError, TypeError):
                function(*arrays)


def assert_no_leak(calls, rounds, shared=SHARED):
    """Fails if any one call loses a reference, an object or an allocation each time it is made."""
    watched = [*shared, *(part for call in calls for part in call)]

    def census():
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return np.array(
            [bytes_from_malloc(), sys.getallocatedblocks(), *map(sys.getrefcount, watched)]
        )

    # A leak shows in every stretch, but a cache that is still filling does not.
    counts = np.zeros((STRETCHES + 1, 2 + len(watched)), int)
    counts[0] = census()
    for stretch in range(STRETCHES):
        repeat(calls, rounds)
        counts[stretch + 1] = census()
    growth = np.diff(counts, axis=0)
    (memory, objects), references = growth[:, :2].min(axis=0), abs(growth[:, 2:]).min(axis=0)
    assert max(references) < rounds / 2, watched[np.argmax(references)]
    assert objects < rounds / 2
    assert memory < rounds * 32


def good_and_bad_calls(family):
    for function, first, *rest in family.calls(5, 3, "float32"):
        yield function, first, *rest
        yield function, first[::-1].astype(">f8"), *rest  # Needs scratch memory.
        yield function, np.full(first.shape, -np.inf), *rest  # Refused, or on the slowest path.
        yield function, first[:-1], *rest
        yield function, first, *rest[:-1], np.array(["text"])


def test_a_million_calls():
    calls = [call for family in LOSSES for call in good_and_bad_calls(family)]
    assert_no_leak(calls, rounds=-(-1_000_000 // (STRETCHES * len(calls))))


@pytest.mark.parametrize("family", OTHERS, ids=str)
def test_the_other_modules(family):
    # In NumPy 2.4, every np.zeros(n) keeps a reference to float64's dtype.
    float64 = np.dtype("d")
    gc.collect()
    before, shared = sys.getrefcount(float64), [thing for thing in SHARED if thing is not float64]
    assert_no_leak(list(good_and_bad_calls(family)), rounds=30, shared=shared)
    assert sys.getrefcount(float64) > before - 30


def test_threaded_calls():
    fastloss.set_num_threads(3)
    y, pred = np.zeros(40_000, "i1"), np.zeros(80_000)[::2]
    late_fault = np.append(y[1:], 7)

    def in_place(y, pred):
        return fastloss.sigmoid_cross_entropy(y, pred, return_grad=True, out=pred)

    functions = (fastloss.sigmoid_cross_entropy, in_place)
    assert_no_leak([(f, truth, pred) for f in functions for truth in (y, late_fault)], rounds=150)


@pytest.mark.parametrize(
    "leak",
    [
        lambda array: ctypes.pythonapi.Py_IncRef(ctypes.py_object(array)),
        lambda array: ctypes.pythonapi.Py_IncRef(ctypes.py_object(object())),
        lambda array: LIBC.malloc(256),
    ],
    ids=["reference", "object", "memory"],
)
def test_a_leak_would_show(leak):
    with pytest.raises(AssertionError):
        assert_no_leak([(leak, np.ones(1))], rounds=30)
