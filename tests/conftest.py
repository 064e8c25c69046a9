import pytest

import fastloss
from fastloss import _runtime


@pytest.fixture(autouse=True)
def restore_runtime():
    """A test may change the instruction set and the thread count freely."""
    name, threads = _runtime.current_isa(), fastloss.get_num_threads()
    yield
    if _runtime.current_isa() != name:
        _runtime.select_isa(name)
    fastloss.set_num_threads(threads)


@pytest.fixture(params=_runtime.supported_isas())
def isa(request):
    """Run the test on each instruction set that this CPU has."""
    _runtime.select_isa(request.param)
    return request.param
