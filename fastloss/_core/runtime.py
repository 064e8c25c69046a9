"""The instruction set and the thread count of this process."""

import functools
import operator
import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from fastloss import __version__
from fastloss._core import threads
from fastloss._kernels.runtime import cpu, pool

_isa = ""
_modules: dict[str, ModuleType] = {}
_isa_listeners: list[Callable[[], None]] = []


@functools.cache
def supported_isas() -> tuple[str, ...]:
    """The instruction sets that this CPU has and FASTLOSS_BUILD_ISAS kept, slowest first."""
    return tuple(
        name
        for name in cpu.supported_isas()
        if find_spec(f"fastloss._kernels.arrays.convert_{name}")
    )


def current_isa() -> str:
    return _isa


def select_isa(name: str) -> None:
    """Use one instruction set's kernels from now on. Not safe while a call is running."""
    global _isa
    if name not in supported_isas():
        raise ValueError(
            f"FASTLOSS_ISA is {name!r}, but this build of fastloss on this CPU supports only "
            + ", ".join(supported_isas())
        )
    _isa = name
    _modules.clear()
    for listener in _isa_listeners:
        listener()


def follow_isa(listener: Callable[[], None]) -> None:
    """Call `listener` now, and whenever the instruction set changes."""
    _isa_listeners.append(listener)
    listener()


def kernels(name: str) -> ModuleType:
    """The build of the module `fastloss._kernels.<name>` for the current instruction set."""
    if name not in _modules:
        _modules[name] = import_module(f"fastloss._kernels.{name}_{_isa}")
    return _modules[name]


def get_num_threads() -> int:
    """The most threads that one call uses, the calling thread included."""
    return pool.get_thread_limit()


def set_num_threads(n: int) -> None:
    """Set the most threads that one call uses. Results are the same, to the bit, for any count."""
    if operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, got {n}")
    pool.set_thread_limit(n)


def show_config() -> None:
    """Print the versions, instruction set and thread count, for a bug report."""
    import platform

    print(f"fastloss         {__version__}")
    print(f"NumPy            {np.__version__}")
    print(f"Python           {platform.python_version()} on {platform.platform()}")
    print(f"instruction set  {_isa} (this CPU has {', '.join(cpu.supported_isas())})")
    print(f"threads          {get_num_threads()}")


select_isa(os.environ.get("FASTLOSS_ISA") or supported_isas()[-1])
set_num_threads(threads.default_threads())
threads.register_with_threadpoolctl()
