"""The default thread count, and threadpoolctl's handle on the pool."""

import math
import os

from fastloss import __version__
from fastloss._kernels.runtime import pool


def default_threads() -> int:
    if asked := os.environ.get("FASTLOSS_NUM_THREADS", "").strip():
        if not asked.isdecimal() or int(asked) < 1:
            raise ValueError(f"FASTLOSS_NUM_THREADS must be a whole number above 0, got {asked!r}")
        return int(asked)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cpus or 1, cgroup_cpus()]
    # OpenMP allows a list, outermost level first. Other values are not ours to reject.
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if openmp.isdecimal() and int(openmp) > 0:
        limits.append(int(openmp))
    return math.ceil(min(limits))


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def cgroup_cpus(root: str = "") -> float:
    """The tightest CPU quota of this process's control group and its parents, version 1 or 2."""
    cpus = math.inf
    for line in _text(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, names = "cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = "cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        parts = group.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = f"{root}/sys/fs/{mount}{'/'.join(parts[: depth + 1])}"
            match " ".join(_text(f"{folder}/{name}") for name in names).split():
                case [quota, period] if quota.isdecimal():
                    cpus = min(cpus, int(quota) / int(period))
    return cpus


def register_with_threadpoolctl() -> None:
    # Importing threadpoolctl sets this variable, which a user of fastloss did not ask for.
    variable = "KMP_DUPLICATE_LIB_OK"
    was_set = variable in os.environ
    try:
        from threadpoolctl import LibController, register  # type: ignore[import-untyped]
    except ImportError:  # Absent, or older than 3.2.
        return
    finally:
        if not was_set:
            os.environ.pop(variable, None)

    class Controller(LibController):
        user_api = internal_api = "fastloss"
        filename_prefixes = ("pool.",)
        check_symbols = ("fastloss_pool",)

        def get_num_threads(self) -> int:
            return pool.get_thread_limit()

        def set_num_threads(self, num_threads: int) -> None:
            pool.set_thread_limit(num_threads)

        def get_version(self) -> str:
            return __version__

    register(Controller)
