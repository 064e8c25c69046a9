"""Run in an environment that has nothing but an installed fastloss and what that asked for."""

import importlib
import importlib.metadata
import pkgutil
import statistics
import subprocess
import sys
from pathlib import Path

import fastloss
from fastloss._core import runtime
from fastloss._kernels.runtime import cpu

ADAPTERS = {"dask", "lightgbm", "linear_model", "torch", "xgboost"}
IMPORT_LIMIT_MS = 20


def import_milliseconds() -> float:
    """What `import fastloss` and a first call add to NumPy's import, in CPU time."""
    script = (
        "import numpy, time; start = time.thread_time(); import fastloss; "
        "fastloss.mse(0.0, 1.0); print(time.thread_time() - start)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(11)]
    return 1000 * statistics.median(map(float, runs))


fastloss.show_config()
assert Path(fastloss.__file__).is_relative_to(sys.prefix), fastloss.__file__
assert {package.name for package in importlib.metadata.distributions()} == {"fastloss", "numpy"}
for module in pkgutil.iter_modules(fastloss.__path__):
    if module.name not in ADAPTERS:
        importlib.import_module(f"fastloss.{module.name}")

files = {file.name for file in importlib.metadata.files("fastloss") or ()}
assert {"LICENSE", "xsimd.txt", "py.typed", "kernel.pyi"} <= files

if "--release" in sys.argv:
    assert runtime.supported_isas() == cpu.supported_isas()
    added = import_milliseconds()
    print(f"import fastloss, and a first call: {added:.1f} ms more than NumPy")
    assert added < IMPORT_LIMIT_MS
