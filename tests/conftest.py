import pytest

import fastloss
from fastloss._core import runtime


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
