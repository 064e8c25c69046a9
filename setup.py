"""Builds the Cython modules, the SIMD ones once for each instruction set."""

import os
import platform
import re
import runpy
import shlex
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("fastloss/_kernels")
GENERATED = Path("build/generated")

XSIMD_MAJOR_VERSION = 13

if sys.platform == "darwin":
    # python.org's Python would ask for both architectures at once, and their flags differ.
    TARGET = os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
else:
    TARGET = sysconfig.get_platform()  # Unlike platform.machine(), right when cross-compiling.

# Given last to the compiler and the linker, so that they win: for sanitizers and debugging.
EXTRA_FLAGS = shlex.split(os.environ.get("FASTLOSS_BUILD_FLAGS", ""))

# Each instruction set's flags enable only what cpu.hpp checks for.
if sys.platform == "win32":
    COMPILE_FLAGS = ["/std:c++17", "/O2", "/fp:precise", "/bigobj"]
    LINK_FLAGS = []
    ALWAYS_INLINE = "__forceinline"
    X86_FLAGS = {"avx2": ["/arch:AVX2"], "avx512": ["/arch:AVX512"]}
else:
    # Undoes fast-math in the user's CFLAGS, which would also make the modules set flush-to-zero.
    EXACT_MATH = ["-O2", "-fno-fast-math", "-fno-unsafe-math-optimizations"]
    COMPILE_FLAGS = [
        "-std=c++17",
        *EXACT_MATH,
        "-g0",
        "-ftree-vectorize",
        "-fvisibility=hidden",
        "-Wno-uninitialized",  # GCC 12 warns inside its own AVX-512 header.
        "-Wno-maybe-uninitialized",
        "-Wno-unused-function",  # Cython writes out specialisations that nothing calls.
        "-Wno-unknown-warning-option",  # Clang has no such warning.
        "-fno-math-errno",
        "-fno-trapping-math",
        # Only the fused multiply-adds that the formulas spell out: compensated sums need that.
        "-ffp-contract=off",
    ]
    LINK_FLAGS = ["-pthread", *EXACT_MATH]
    if TARGET.endswith("aarch64"):
        COMPILE_FLAGS.append("-Wno-psabi")  # Notes about linking with code from GCC 9.
    if sys.platform == "linux":
        LINK_FLAGS.append(f"-Wl,--version-script={KERNELS / 'runtime/exports.map'}")
    ALWAYS_INLINE = "inline __attribute__((always_inline))"
    AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2"]
    AVX512 = [*AVX2, "-mavx512f", "-mavx512cd", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
    X86_FLAGS = {"avx2": AVX2, "avx512": AVX512}


def instruction_sets() -> dict[str, list[str]]:
    """Compiler flags by instruction set; FASTLOSS_BUILD_ISAS narrows them for quick rebuilds."""
    flags: dict[str, list[str]] = {"baseline": []}
    if TARGET.endswith(("x86_64", "amd64")):
        flags |= X86_FLAGS
    wanted = os.environ.get("FASTLOSS_BUILD_ISAS", ",".join(flags))
    return {name: flags[name] for name in wanted.split(",")}


def xsimd_include() -> Path:
    """The folder that holds xsimd/: FASTLOSS_XSIMD_INCLUDE, or the copy in pythran's wheel."""
    folder = Path(
        os.environ.get("FASTLOSS_XSIMD_INCLUDE") or Path(find_spec("pythran").origin).parent
    )
    config = (folder / "xsimd/config/xsimd_config.hpp").read_text()
    major = int(re.search(r"XSIMD_VERSION_MAJOR (\d+)", config)[1])
    if major != XSIMD_MAJOR_VERSION:
        raise SystemExit(f"fastloss needs xsimd {XSIMD_MAJOR_VERSION}; {folder} has {major}")
    return folder


def extension(name: str, source: Path, flags: list[str], depends: list[str]) -> Extension:
    macros = [
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ]
    return Extension(
        name,
        [source.as_posix()],
        language="c++",
        include_dirs=[str(KERNELS), numpy.get_include(), str(xsimd_include())],
        define_macros=macros,
        extra_compile_args=COMPILE_FLAGS + flags + EXTRA_FLAGS,
        extra_link_args=LINK_FLAGS + EXTRA_FLAGS,
        depends=depends + sorted(path.as_posix() for path in KERNELS.rglob("*.hpp")),
    )


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def cython_sources() -> dict[str, Path]:
    """By module: the .pyx files, and one generated for each family of the table of formulas."""
    sources = {".".join(path.with_suffix("").parts): path for path in KERNELS.rglob("*.pyx")}
    module_source = runpy.run_path(str(KERNELS / "losses/dispatch.py"))["module_source"]
    for family in runpy.run_path(str(KERNELS / "losses/table.py"))["FAMILIES"]:
        name = f"fastloss._kernels.{family.source}_kernels"
        sources[name] = Path("build/families", family.source.replace(".", "_") + "_kernels.pyx")
        write_if_changed(sources[name], module_source(family))
    return sources


def is_per_isa(source: Path) -> bool:
    """Such a module is built once for each instruction set, and `runtime.kernels` picks one."""
    return "# fastloss: per instruction set\n" in source.read_text()


def isa_variant(module: Extension, isa: str, flags: list[str]) -> Extension:
    """The module's generated C++ under another name, so that Cython runs once for all sets."""
    name = module.name.rpartition(".")[2]
    generated = Path(module.sources[0])
    stub = generated.with_name(f"{generated.stem}_{isa}.cpp")
    text = (
        f"#define PyInit_{name} PyInit_{name}_{isa}\n"
        # A formula left out of line would pass its registers through memory. -O0 is exempt.
        f"#ifndef __NO_INLINE__\n#define CYTHON_INLINE {ALWAYS_INLINE}\n#endif\n"
        f'#include "{generated.name}"\n'
    )
    write_if_changed(stub, text)
    variant = extension(f"{module.name}_{isa}", stub, flags, [generated.as_posix()])
    variant.define_macros = module.define_macros
    return variant


def extensions() -> list[Extension]:
    sources = cython_sources()
    modules = cythonize(
        [extension(name, sources[name], [], []) for name in sorted(sources)],
        build_dir=str(GENERATED),
        cache="CYTHON_CACHE_DIR" in os.environ,
        nthreads=os.cpu_count() if sys.platform == "linux" else 0,
        compiler_directives={
            "language_level": 3,
            "binding": False,  # Python-like functions would make each module larger.
            "emit_code_comments": False,  # They are two thirds of the C++, and take time to write.
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "warn.unreachable": False,  # An early return for one fused type is not a mistake.
            "freethreading_compatible": True,
        },
    )
    built = []
    for module in modules:
        if is_per_isa(sources[module.name]):
            built += [isa_variant(module, isa, flags) for isa, flags in instruction_sets().items()]
        else:
            built.append(module)
    return built


if __name__ == "__main__":
    metadata_only = sys.argv[1:2] in (["egg_info"], ["dist_info"], ["sdist"])  # No need for Cython.
    setup(
        ext_modules=[] if metadata_only else extensions(),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
