"""The instruction set and the thread count of this process."""

import math
import operator
import os
import platform
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from fastloss._kernels import cpu, pool

supported_isas = cpu.supported_isas

_isa = ""
_modules: dict[str, ModuleType] = {}
_isa_listeners: list[Callable[[], None]] = []


def current_isa() -> str:
    return _isa


def select_isa(name: str) -> None:
    """Use one instruction set's kernels from now on. Not safe while a call is running."""
    global _isa
    if name not in supported_isas():
        raise ValueError(
            f"FASTLOSS_ISA is {name!r}, but this CPU supports only {', '.join(supported_isas())}"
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
    """The build of `fastloss/_kernels/<name>.pyx` for the current instruction set."""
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
    from fastloss import __version__

    print(f"fastloss         {__version__}")
    print(f"NumPy            {np.__version__}")
    print(f"Python           {platform.python_version()} on {platform.platform()}")
    print(f"instruction set  {_isa} (this CPU has {', '.join(supported_isas())})")
    print(f"threads          {get_num_threads()}")


def _cgroup_cpus(root: Path = Path("/sys/fs/cgroup")) -> float:
    """A container's CPU quota, from cgroup version 2 or 1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((root / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota.isdigit():
            return int(quota) / int(period)
    return math.inf


def _default_threads() -> int:
    if asked := os.environ.get("FASTLOSS_NUM_THREADS", "").strip():
        if not asked.isdecimal() or int(asked) < 1:
            raise ValueError(f"FASTLOSS_NUM_THREADS must be a whole number above 0, got {asked!r}")
        return int(asked)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cpus or 1, _cgroup_cpus()]
    # OpenMP allows a list, outermost level first. Other values are not ours to reject.
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if openmp.isdecimal() and int(openmp) > 0:
        limits.append(int(openmp))
    return math.ceil(min(limits))


select_isa(os.environ.get("FASTLOSS_ISA") or supported_isas()[-1])
set_num_threads(_default_threads())
