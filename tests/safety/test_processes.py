"""Forks, workers, crowds of threads, and running out of threads or memory."""

import multiprocessing
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from child import linux_only, run_python
from problems import assert_identical

import fastloss

THREADED_CALL = """
    import os, numpy as np, fastloss
    y, z = np.zeros(200_000), np.linspace(-9, 9, 200_000)
    def answer():
        return fastloss.sigmoid_cross_entropy(y, z)
    def threads():
        return len(os.listdir("/proc/self/task"))
    fastloss.set_num_threads(1)
    expected = answer()
    fastloss.set_num_threads(4)
"""
MEMORY_CAP = """
    import contextlib, resource
    @contextlib.contextmanager
    def memory_cap(spare_bytes):
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes, usual[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, usual)
"""
# With these, glibc keeps no spare memory from which to serve a request under the cap.
THRIFTY_MALLOC = {"MALLOC_MMAP_THRESHOLD_": "8192", "MALLOC_ARENA_MAX": "1"}


def problem(seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 5, 30_000), rng.normal(size=(30_000, 5))


@linux_only
def test_fork_while_another_thread_is_inside_a_call():
    run_python(
        THREADED_CALL,
        """
        import signal, threading, time
        stop, answers = threading.Event(), set()
        def keep_calling():
            while not stop.is_set():
                answers.add(answer())
        caller = threading.Thread(target=keep_calling, daemon=True)
        caller.start()
        for _ in range(20):
            time.sleep(0.002)  # This thread gets the GIL back when the other enters a kernel.
            if (child := os.fork()) == 0:
                signal.alarm(120)
                alone = threads()
                os._exit(0 if answer() == expected and threads() == alone + 3 else 1)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        caller.join()
        assert answers == {expected}
        """,
    )


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessing_workers(method):
    loss, problems = fastloss.SoftmaxCrossEntropy(label_smoothing=0.1), [problem(0), problem(1)]
    expected = [loss.value_and_grad(*args) for args in problems]
    with multiprocessing.get_context(method).Pool(2) as workers:
        results = workers.starmap_async(loss.value_and_grad, problems).get(300)
    assert_identical(tuple(results), tuple(expected))


def test_joblib_workers_get_their_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("FASTLOSS_NUM_THREADS", raising=False)
    loss, args = fastloss.SoftmaxCrossEntropy(), problem()  # Large enough to travel as a memmap.
    with joblib.parallel_config("loky", inner_max_num_threads=1), joblib.Parallel(2) as parallel:
        result, threads = parallel(
            [joblib.delayed(loss.value_and_grad)(*args), joblib.delayed(fastloss.get_num_threads)()]
        )
    assert_identical(result, loss.value_and_grad(*args))
    assert threads == 1


def test_sixteen_threads_while_the_thread_count_changes():
    problems = [problem(seed) for seed in range(16)]
    expected = [fastloss.softmax_cross_entropy(*args, return_grad=True) for args in problems]
    loss, together = fastloss.SoftmaxCrossEntropy(), threading.Barrier(16)

    def call_repeatedly(position):
        together.wait()  # So that they race for the first call of `loss`, too.
        for turn in range(10):
            fastloss.set_num_threads(1 + (position + turn) % 7)
            assert_identical(loss.value_and_grad(*problems[position]), expected[position])

    with ThreadPoolExecutor(16) as callers:
        list(callers.map(call_repeatedly, range(16)))


def test_large_results_in_use_never_share_recycled_memory():
    zeros = np.zeros(4_100_000)

    def call_repeatedly(number):
        for _ in range(3):
            first, second = (fastloss.mae(y, zeros, reduction="none") for y in (number, 2 * number))
            assert (first.min(), first.max(), second.min()) == (number, number, 2 * number)

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(call_repeatedly, (1, 3, 5)))


@pytest.mark.parametrize(
    "ending",
    [
        "import time; time.sleep(0.05)",
        "pass",
        "import threading, time; threading.Thread("
        "target=lambda: all(iter(answer, None)), daemon=True).start(); time.sleep(0.05)",
    ],
    ids=["workers asleep", "workers spinning", "daemon thread in a call"],
)
def test_exit(ending):
    assert run_python(THREADED_CALL, "print(answer() == expected)", ending) == "True"


@linux_only
@pytest.mark.unsanitized
def test_threads_that_cannot_start():
    run_python(
        THREADED_CALL,
        MEMORY_CAP,
        """
        before = threads()
        with memory_cap(100_000):  # Less than a stack.
            assert answer() == answer() == expected
        assert threads() == before
        assert answer() == expected and threads() == before + 3
        """,
    )


@linux_only
@pytest.mark.unsanitized
def test_no_memory_for_scratch_leaves_the_prediction_untouched():
    run_python(
        THREADED_CALL,
        MEMORY_CAP,
        """
        import pytest
        fastloss.softmax_cross_entropy(0, [0, 0])  # Loads its kernels.
        logits = np.ones((4, 1_000_000), "f4")
        for spare in (100_000, 6_000_000, 20_000_000):
            with pytest.raises(MemoryError, match="scratch"), memory_cap(spare):
                fastloss.softmax_cross_entropy([0] * 4, logits, return_grad=True, out=logits)
            assert logits.min() == 1
        assert answer() == expected
        """,
        **THRIFTY_MALLOC,
    )


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="replaces glibc's malloc")
@pytest.mark.unsanitized
def test_whichever_allocation_fails_a_call_is_right_or_a_memory_error(tmp_path):
    library = tmp_path / "failing_malloc.so"
    source = Path(__file__).with_name("failing_malloc.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    refused = run_python(
        """
        import ctypes, itertools, numpy as np, fastloss
        from catalogue import FAMILIES, assert_same, numbers_in
        left = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations_left")
        np.setbufsize(16)  # NumPy 2.4 itself crashes when a ufunc's buffer cannot be allocated.
        fastloss.set_num_threads(3)
        refused, plenty = 0, left.value
        for family in FAMILIES:
            for function, *arrays in family.calls(9000, 3, "float64"):
                expected = numbers_in(function(*arrays))
                for allowed in itertools.count():
                    left.value = allowed
                    try:
                        result = function(*arrays)
                    except MemoryError:
                        refused += 1
                        continue
                    finally:
                        unused, left.value = left.value, plenty
                    assert_same(numbers_in(result), expected, 0)
                    if unused >= 0:
                        break
        print(refused)
        """,
        LD_PRELOAD=str(library),
    )
    assert int(refused) > 0


@linux_only
@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86's number for a rounding mode")
def test_workers_follow_the_callers_floating_point_mode():
    run_python(
        THREADED_CALL,
        """
        import ctypes
        def gradient(threads):
            fastloss.set_num_threads(threads)
            return fastloss.sigmoid_cross_entropy(y, z, return_grad=True)[1].tobytes()
        seen = set()
        for mode in (0, 0xC00, 0):  # To nearest, towards zero, and back.
            assert ctypes.CDLL(None).fesetround(mode) == 0
            seen |= {(mode, gradient(threads)) for threads in [1] + [4] * 50}
        assert len(seen) == len({result for _, result in seen}) == 2
        """,
    )


@pytest.mark.skipif(not hasattr(sys, "_is_gil_enabled"), reason="needs Python 3.13")
def test_no_module_turns_the_gil_on():
    run_python("""
        import importlib, pkgutil, sys
        before = sys._is_gil_enabled()
        from fastloss import _kernels
        from fastloss._core import runtime
        for module in pkgutil.walk_packages(_kernels.__path__, "fastloss._kernels."):
            isa = module.name.rpartition("_")[2]
            if isa not in ("avx2", "avx512") or isa in runtime.supported_isas():
                importlib.import_module(module.name)
        assert sys._is_gil_enabled() == before
    """)


@linux_only
@pytest.mark.unsanitized
def test_a_thread_with_a_small_stack():
    run_python("""
        import threading, numpy as np, fastloss
        from concurrent.futures import ThreadPoolExecutor
        def products():
            return [
                loss.hessp(np.ones(shape, "f4"), np.zeros(shape, "f4"), 1.0).tolist()
                for loss in (fastloss.SoftmaxCrossEntropy(), fastloss.SoftmaxFocal())
                for shape in ((3, 5), (3, 200), (300, 9), (300, 200))
            ]
        expected = products()
        threading.stack_size(128 * 1024)
        assert ThreadPoolExecutor(1).submit(products).result() == expected
    """)


@linux_only
@pytest.mark.unsanitized
def test_freed_results_leave_the_process():
    run_python("""
        import numpy as np, fastloss
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        before = resident()
        for size in (20_000_000, 5_000_000):
            fastloss.MSE().grad_and_hess(0.0, np.broadcast_to(1.0, size))
        assert resident() - before < 20e6
    """)
