"""Time fastloss against its peers and print the ratios.

Each run is stored in .benchmarks/, so a long run can be done in pieces. --report and --publish
merge them, taking each case, with all its contenders, from the latest run that has it.
"""

import argparse
import os
import secrets
import signal
import sys
import tempfile
from pathlib import Path

import pytest

# Nothing here may import NumPy: the instruction set and thread limits must be set first.
from benchmarks import publish, report, results

HERE = Path(__file__).parent
AVX2_ONLY = {
    "FASTLOSS_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "NUMBA_CPU_FEATURES": "",
    "NUMBA_CPU_NAME": "haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help='regular expressions that "group: case" must all match')
    add("--file", action="append", metavar="NAME", help="only benchmarks/bench_NAME.py")
    add("--quick", action="store_true", help="only a sample of the cases")
    add("--no-peers", action="store_true", help="time fastloss and the limit; store nothing")
    add("--isa", choices=["avx2"], help="hold every library to this instruction set")
    add("--threads", type=int, help="hold every library to this many cores (Linux)")
    add("--seed", type=int, default=secrets.randbelow(10**6), help="draws the sizes and data")
    add("--seconds", type=float, default=0.03, help="time spent timing each contender")
    add("--resume", action="store_true", help="skip the cases that are already stored")
    add("--check", action="store_true", help="only compare answers and fill compiler caches")
    add("--list", action="store_true", help="only name the cases")
    add("--report", action="store_true", help="only print the stored results")
    add("--publish", action="store_true", help="only write them to the published pages")
    return parser.parse_args()


def configure_libraries(options: argparse.Namespace) -> None:
    # Gives PyTorch the huge pages that NumPy asks for by default.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    os.environ["JAX_ENABLE_X64"] = "1"
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if options.isa:
        os.environ.update(AVX2_ONLY)
    if options.threads:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
        os.environ["OMP_NUM_THREADS"] = str(options.threads)


def run(options: argparse.Namespace, storage: Path) -> int:
    configure_libraries(options)
    from benchmarks.plugin import Plugin

    # pytest stores what it has on an interrupt.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    files = [HERE / f"bench_{name}.py" for name in options.file or []]
    arguments = [*map(str, files or sorted(HERE.glob("bench_*.py")))]
    arguments += ["-q", "-rfs", "--tb=short", "-o", "filterwarnings=ignore"]
    arguments += ["-p", "no:logging", "-p", "pytest_benchmark.plugin", "--benchmark-quiet"]
    if options.check or options.list:
        options.seconds = 0
        arguments += ["--benchmark-disable"]
    else:
        arguments += [f"--benchmark-storage={storage}", "--benchmark-save=run"]
    print(f"seed {options.seed}")
    earlier = results.stored_runs(storage)
    status = pytest.main(arguments, plugins=[Plugin(options)])
    report.show(results.load([run for run in results.stored_runs(storage) if run not in earlier]))
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status


def main() -> int:
    options = parse_options()
    if options.report:
        report.show(results.load(results.stored_runs()))
        return 0
    if options.publish:
        publish.publish(results.load(results.stored_runs()))
        return 0
    if options.no_peers:
        with tempfile.TemporaryDirectory() as scratch:
            return run(options, Path(scratch))
    return run(options, results.STORAGE)


if __name__ == "__main__":
    sys.exit(main())
