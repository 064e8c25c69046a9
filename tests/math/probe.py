"""Compiles functions of fastloss/_kernels/math into a module that applies them to arrays.

The module is built as the package's own are, and kept in build/ for the next run.
"""

import functools
import hashlib
import importlib.util
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]

SOURCE = """\
# distutils: define_macros=FASTLOSS_BUNDLES=1
{cimports}
from fastloss._kernels.simd cimport *

cdef void run(Lanes like, int which, size_t xs, size_t ys, size_t out, Py_ssize_t n) noexcept:
    cdef Py_ssize_t i, at
    cdef Lanes x, y
    for i in range(n // width(like)):
        at = i * width(like)
        x, y = load(like, <void*>xs, at), load(like, <void*>ys, at)
{branches}

def apply(int which, int kind, size_t xs, size_t ys, size_t out, Py_ssize_t n):
    cdef f32 single
    cdef f64 double_
    cdef wide long_
    if kind == c"f":
        run(single, which, xs, ys, out, n)
    elif kind == c"d":
        run(double_, which, xs, ys, out, n)
    else:
        run(long_, which, xs, ys, out, n)
"""
BRANCH = "        if which == {}:\n            store({}, <void*>out, at)"
WIDEST_BUNDLE = 64


def source(calls):
    cimports = {
        f"from fastloss._kernels.math.{file} cimport {call.partition('(')[0]}"
        for call, file in calls
    }
    branches = [BRANCH.format(i, call) for i, (call, _) in enumerate(calls)]
    return SOURCE.format(cimports="\n".join(sorted(cimports)), branches="\n".join(branches))


def compile_module(pyx, isa):
    from Cython.Build import cythonize
    from setuptools import setup

    build = runpy.run_path("setup.py")
    [module] = cythonize(
        [build["extension"](pyx.stem, pyx)],
        compiler_directives={"language_level": 3, "cdivision": True, "warn.unreachable": False},
    )
    variant = build["isa_variant"](module, isa)
    folder = str(pyx.parent)
    arguments = ["-q", "build_ext", "-b", folder, "-t", folder]
    setup(
        ext_modules=[variant], cmdclass={"build_ext": build["BuildKernels"]}, script_args=arguments
    )


@functools.cache
def load(calls, isa):
    text = source(calls)
    name = "probe_" + hashlib.sha256(text.encode()).hexdigest()[:8]
    pyx = Path("build/probe", f"{name}.pyx")
    if not (ROOT / pyx).exists():
        (ROOT / pyx).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / pyx).write_text(text)
    subprocess.run([sys.executable, __file__, pyx, isa], cwd=ROOT, check=True)
    path = ROOT / pyx.with_name(f"{name}_{isa}{sysconfig.get_config_var('EXT_SUFFIX')}")
    spec = importlib.util.spec_from_file_location(f"{name}_{isa}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def apply(calls, isa, call, x, y=None):
    """`calls` holds pairs such as ("log_ratio(x, y)", "log_ratio"): a call and its file."""
    size = -(-len(x) // WIDEST_BUNDLE) * WIDEST_BUNDLE
    arrays = [np.resize(a, size) for a in (x, x if y is None else y, x)]
    which = [text for text, _ in calls].index(call)
    load(calls, isa).apply(which, ord(x.dtype.char), *(a.ctypes.data for a in arrays), size)
    return arrays[2][: len(x)]


if __name__ == "__main__":
    compile_module(Path(sys.argv[1]), sys.argv[2])
