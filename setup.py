"""Builds the Cython modules, the SIMD ones once for each instruction set."""

import gc
import os
import platform
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

KERNELS = Path("fastloss/_kernels")
GENERATED = Path("build/generated")

XSIMD_MAJOR_VERSION = 13
OLDEST_MACOS = "11.0"  # python.org's Python asks for 10.9, which lacks C++17's aligned `new`.

# Given last to the compiler and the linker, so that they win: for sanitizers and debugging.
EXTRA_FLAGS = shlex.split(os.environ.get("FASTLOSS_BUILD_FLAGS", ""))

# Undoes fast-math in the user's CFLAGS, which would also make the modules set flush-to-zero.
EXACT_MATH = ["-O2", "-fno-fast-math", "-fno-unsafe-math-optimizations"]

# For GCC's SIMD modules: a tenth less code, and less time to compile it, at the same speed.
COMPACT = [
    "-fno-thread-jumps",
    "-fno-schedule-insns2",
    "-freorder-blocks-algorithm=simple",
    "-fno-align-jumps",
    "-fno-align-functions",
    "-fno-plt",
    "-DCYTHON_USE_PYLONG_INTERNALS=0",
]

# Cython builds large trees, and would spend a quarter of its time searching them for garbage.
gc.set_threshold(1_000_000)


def target_platform() -> str:
    """Such as linux-x86_64, win-amd64 or macosx-11.0-arm64; right when cross-compiling too."""
    if not (target := sysconfig.get_platform()).startswith("macosx"):
        return target
    # python.org's Python is for both architectures. Their flags differ, so a build is for one, and
    # the compiler and the wheel's tag are told so.
    _, version, machine = target.split("-")
    machine = machine if machine in ("arm64", "x86_64") else platform.machine()
    machines = re.findall(r"-arch\s+(\w+)", os.environ.setdefault("ARCHFLAGS", f"-arch {machine}"))
    if len(machines) != 1:
        raise SystemExit(f"fastloss builds for one architecture, but ARCHFLAGS names {machines}")
    version = max(version, OLDEST_MACOS, key=lambda text: int(text.partition(".")[0]))
    version = os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", version)
    version += "" if "." in version else ".0"
    os.environ["_PYTHON_HOST_PLATFORM"] = f"macosx-{version}-{machines[0]}"
    return sysconfig.get_platform()


TARGET = target_platform()
IS_X86 = TARGET.endswith(("x86_64", "amd64"))


def instruction_sets() -> list[str]:
    """FASTLOSS_BUILD_ISAS narrows them for quick rebuilds."""
    known = ["baseline", "avx2", "avx512"] if IS_X86 else ["baseline"]
    wanted = os.environ.get("FASTLOSS_BUILD_ISAS", ",".join(known)).split(",")
    if not set(wanted) <= set(known):
        raise SystemExit(f"FASTLOSS_BUILD_ISAS names {wanted}, but {TARGET} has only {known}")
    return wanted


def msvc_flags(isa: str | None) -> tuple[list[str], list[str]]:
    """For the compiler and the linker. `isa` is None for a module that is built only once."""
    flags = ["/std:c++17", "/O2", "/fp:precise", "/bigobj", "/FIruntime/msvc.hpp"]
    if isa:
        flags.append("/DCYTHON_INLINE=__forceinline")
    if isa in ("avx2", "avx512"):
        flags.append(f"/arch:{isa.upper()}")
    return flags, []


def gnu_flags(isa: str | None) -> tuple[list[str], list[str]]:
    """The same for GCC and Clang. An instruction set enables only what cpu.hpp checks for."""
    flags = [
        "-std=c++17",
        *EXACT_MATH,
        "-g0",
        "-ftree-vectorize",
        "-fvisibility=hidden",
        "-Wno-uninitialized",  # GCC 12 warns inside its own AVX-512 header.
        "-Wno-maybe-uninitialized",
        "-Wno-unused-function",  # Cython writes out specialisations that nothing calls.
        "-Wno-overriding-t-option",  # Clang 16 finds -fno-trapping-math at odds with EXACT_MATH.
        "-Wno-unknown-warning-option",  # Each compiler lacks some of these.
        "-fno-math-errno",
        "-fno-trapping-math",
        # Only the fused multiply-adds that the formulas spell out: compensated sums need that.
        "-ffp-contract=off",
    ]
    link_flags = ["-pthread", *EXACT_MATH]
    if isa in ("avx2", "avx512"):
        flags += ["-mavx2", "-mfma", "-mbmi", "-mbmi2"]
    if isa == "avx512":
        flags += ["-mavx512f", "-mavx512cd", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
    if TARGET.endswith("aarch64"):
        flags.append("-Wno-psabi")  # Notes about linking with code from GCC 9.
    if TARGET.startswith("linux"):
        link_flags.append(f"-Wl,--version-script={KERNELS / 'runtime/exports.map'}")
    if TARGET.startswith(("win", "mingw")):
        # MinGW's GCC spills AVX registers as if Windows aligned the stack for them.
        flags += ["-Wa,-mbig-obj,-muse-unaligned-vector-move"]
        flags += ["-DMS_WIN64", "-D_USE_MATH_DEFINES", "-mxsave"]
        link_flags.append("-static")  # Python does not look on the PATH for MinGW's libraries.
    return flags, link_flags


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


def extension(name: str, source: Path) -> Extension:
    macros = [
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ("CYTHON_CCOMPLEX", "0"),  # Spares reading <complex>.
        ("CYTHON_COMPRESS_STRINGS", "0"),  # The wheel does that better.
    ]
    return Extension(
        name,
        [source.as_posix()],
        language="c++",
        include_dirs=[str(KERNELS), numpy.get_include(), str(xsimd_include())],
        define_macros=macros,
        depends=sorted(path.as_posix() for path in KERNELS.rglob("*.hpp")),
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


def isa_variant(module: Extension, isa: str) -> Extension:
    """The module's generated C++ under another name, so that Cython runs once for all sets."""
    name = module.name.rpartition(".")[2]
    generated = Path(module.sources[0])
    stub = generated.with_name(f"{generated.stem}_{isa}.cpp")
    text = (
        f"#define PyInit_{name} PyInit_{name}_{isa}\n"
        # A formula left out of line would pass its registers through memory. -O0 is exempt.
        "#if defined(__GNUC__) && !defined(__NO_INLINE__)\n"
        "#define CYTHON_INLINE inline __attribute__((always_inline))\n#endif\n"
        f'#include "{generated.name}"\n'
    )
    write_if_changed(stub, text)
    variant = extension(f"{module.name}_{isa}", stub)
    variant.depends.append(generated.as_posix())
    variant.define_macros = module.define_macros
    return variant


def extensions() -> list[Extension]:
    sources = cython_sources()
    modules = cythonize(
        [extension(name, sources[name]) for name in sorted(sources)],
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
            built += [isa_variant(module, isa) for isa in instruction_sets()]
        else:
            built.append(module)
    return built


def isa_of(module: Extension) -> str | None:
    suffix = module.name.rpartition("_")[2]
    return suffix if suffix in ("baseline", "avx2", "avx512") else None


def expected_work(module: Extension) -> int:
    """The size of its C++, times about how much more a wider instruction set takes to compile."""
    size = sum(os.path.getsize(f) for f in module.sources + module.depends if f.endswith(".cpp"))
    return size * {None: 1, "baseline": 2, "avx2": 3, "avx512": 4}[isa_of(module)]


class BuildKernels(build_ext):
    """Chooses the flags, once the compiler is known."""

    def build_extensions(self) -> None:
        is_msvc = self.compiler.compiler_type == "msvc"
        is_gcc = not is_msvc and b"Free Software Foundation" in subprocess.check_output(
            [*self.compiler.compiler_so_cxx, "--version"]
        )
        for module in self.extensions:
            flags, link_flags = (msvc_flags if is_msvc else gnu_flags)(isa_of(module))
            if is_gcc and isa_of(module):
                flags += COMPACT
            if TARGET.startswith("linux") and not module.name.endswith(".pool"):
                flags += ["-fno-exceptions", "-fno-asynchronous-unwind-tables"]  # 3% of the wheel.
            module.extra_compile_args = flags + EXTRA_FLAGS
            module.extra_link_args = link_flags + EXTRA_FLAGS
        # ccache would decline to cache what uses a precompiled header.
        if TARGET == "linux-x86_64" and "ccache" not in os.environ.get("CXX", ""):
            with ThreadPoolExecutor(self.parallel) as threads:
                list(threads.map(self.precompile_headers, instruction_sets()))
        self.extensions.sort(key=expected_work, reverse=True)  # No core waits for a long last one.
        super().build_extensions()

    def precompile_headers(self, isa: str) -> None:
        """Parsing Python's and xsimd's headers for each module would be a fifth of the build."""
        stale = [
            module
            for module in self.extensions
            if isa_of(module) == isa
            and newer_group(module.sources + module.depends, self.get_ext_fullpath(module.name))
        ]
        if len(stale) < 3:
            return
        header = Path(self.build_temp, f"{isa}.cpp")
        write_if_changed(header, '#include "simd/libraries.hpp"\n')
        [compiled] = self.compiler.compile(
            [str(header)],
            self.build_temp,
            include_dirs=stale[0].include_dirs,
            extra_preargs=["-x", "c++-header"],
            extra_postargs=stale[0].extra_compile_args,
        )
        os.replace(compiled, f"{header}.gch")
        for module in stale:
            module.extra_compile_args += ["-include", str(header)]


if __name__ == "__main__":
    metadata_only = sys.argv[1:2] in (["egg_info"], ["dist_info"], ["sdist"])  # No need for Cython.
    setup(
        ext_modules=[] if metadata_only else extensions(),
        cmdclass={"build_ext": BuildKernels},
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
