"""The most memory that a call holds at once, whoever allocates it."""

import ctypes
import platform
import re
import tracemalloc
from pathlib import Path

SEES_MALLOC = platform.libc_ver()[0] == "glibc"
PR_SET_THP_DISABLE = 41


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def traced_peak(call):
    """What NumPy and Python allocate, and the result."""
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def resident_peak(call):
    """The rise in resident memory, which includes the scratch that kernels take from malloc."""
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)  # A huge page would count as 2 MB.
    try:
        libc.malloc_trim(0)  # Or the call could reuse free memory that is resident already.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = _status("VmRSS")
        call()
        return _status("VmHWM") - before
    finally:
        libc.prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)


def peak(call):
    """The larger of the two, and the result. The first call also loads the kernels."""
    traced, result = traced_peak(call)
    return max(traced, resident_peak(call) if SEES_MALLOC else 0), result
