import gc
import os
import sys

import pytest

import fastloss
from fastloss._core import runtime

# pytest-xdist's workers inherit these. They share the cores, so an idle thread of PyTorch, a
# booster or OpenBLAS that spun would keep the one that it waits for from running.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_collection_finish():
    # Hypothesis mixes in the literals of whichever of our modules are loaded, which would make its
    # seeded examples depend on the order of the tests. It has no setting for that.
    if providers := sys.modules.get("hypothesis.internal.conjecture.providers"):
        providers._get_local_constants = lambda: providers._local_constants
    # Spare the garbage collector the imported libraries and the many thousands of tests.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def restore_runtime():
    """A test may change the instruction set and the thread count freely."""
    name, threads = runtime.current_isa(), fastloss.get_num_threads()
    yield
    if runtime.current_isa() != name:
        runtime.select_isa(name)
    fastloss.set_num_threads(threads)


@pytest.fixture(params=runtime.supported_isas())
def isa(request):
    """Run the test on each instruction set that this CPU has."""
    runtime.select_isa(request.param)
    return request.param
