"""Runs code in a new interpreter, for the tests that limit, fork or end a process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import fastloss

HERE = Path(__file__).parent
SETTINGS = ("FASTLOSS_NUM_THREADS", "FASTLOSS_ISA", "OMP_NUM_THREADS", "KMP_DUPLICATE_LIB_OK")

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's /proc or limits")


def start_python(*pieces, **variables):
    folders = (HERE, HERE.parent, Path(fastloss.__file__).parents[1])
    environment = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    return subprocess.run(
        [sys.executable, "-PX", "faulthandler", "-c", "\n".join(map(textwrap.dedent, pieces))],
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )


def run_python(*pieces, **variables):
    """What the code printed. It must end without an error."""
    child = start_python(*pieces, **variables)
    assert child.returncode == 0, child.stderr
    return child.stdout.strip()
