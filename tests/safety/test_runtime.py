"""What importing fastloss reads, and what it leaves alone."""

import math
import os
import subprocess
from pathlib import Path

import pytest
import threadpoolctl
from child import linux_only, run_python, start_python

import fastloss
from fastloss import _kernels
from fastloss._core import runtime, threads
from fastloss._kernels.runtime import cpu

PRINT_THREADS = "import fastloss; print(fastloss.get_num_threads())"


@pytest.mark.parametrize("variables", [{}, {"KMP_DUPLICATE_LIB_OK": "no"}], ids=["unset", "set"])
def test_loading_changes_neither_environment_nor_arithmetic(variables):
    run_python(
        """
        import os, numpy as np
        def state(tiny=5e-324, one=1.0):
            subnormals = (tiny * 3).hex(), (2.3e-308 * one / 4).hex()
            rounding = one + 1e-17, one - 1e-17, one + 1.5e-16, np.longdouble(1) / 3
            return dict(os.environ), np.geterr(), subnormals, rounding
        before = state()
        import fastloss
        for isa in fastloss._core.runtime.supported_isas():
            fastloss._core.runtime.select_isa(isa)
            fastloss.softmax_cross_entropy(0, np.ones((9999, 9)), sample_weight=2, return_grad=True)
        assert state() == before
        """,
        **variables,
    )


@linux_only
@pytest.mark.unsanitized
def test_modules_export_only_their_entry_points():
    libraries = list(Path(_kernels.__path__[0]).rglob("*.so"))
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", *libraries], text=True)
    symbols = [line for line in listing.splitlines() if line and not line.endswith(":")]
    assert len(symbols) > len(libraries) > 0
    assert [name for name in symbols if not name.startswith("Py")] == ["fastloss_pool"]


@linux_only
def test_cpu_detection_agrees_with_linux():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx2 = {"avx2", "fma", "bmi1", "bmi2"} <= flags
    avx512 = avx2 and {f"avx512{part}" for part in ("f", "cd", "dq", "bw", "vl")} <= flags
    assert cpu.supported_isas() == ("baseline", "avx2", "avx512")[: 1 + avx2 + avx512]


def test_instruction_set_can_be_chosen():
    slowest, fastest = runtime.supported_isas()[0], runtime.supported_isas()[-1]
    show = "import fastloss; fastloss.show_config()"
    assert f"instruction set  {fastest} " in run_python(show)
    assert f"instruction set  {slowest} " in run_python(show, FASTLOSS_ISA=slowest)


@pytest.mark.parametrize(
    ("name", "value"),
    [("FASTLOSS_ISA", "avx9"), ("FASTLOSS_NUM_THREADS", "0"), ("FASTLOSS_NUM_THREADS", "two")],
)
def test_bad_setting_is_named(name, value):
    last_line = start_python("import fastloss", **{name: value}).stderr.splitlines()[-1]
    assert last_line.startswith(f"ValueError: {name}")
    assert repr(value) in last_line


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"OMP_NUM_THREADS": "1,4"}, 1),
        ({"OMP_NUM_THREADS": "1", "FASTLOSS_NUM_THREADS": "5"}, 5),
        ({"FASTLOSS_NUM_THREADS": "9" * 30}, 256),
    ],
)
def test_thread_count_from_the_environment(variables, expected):
    assert int(run_python(PRINT_THREADS, **variables)) == expected


@linux_only
def test_thread_count_follows_affinity():
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    assert run_python(pin, PRINT_THREADS) == "1"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("3:cpuset:/x\n2:cpu,cpuacct:/host/name", {"cpu/cpu.cfs_quota_us": "300000"}, 3),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_container_quota(tmp_path, groups, files, expected):
    files = {"cpu/cpu.cfs_period_us": "100000", **files}
    files = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.cgroup_cpus(str(tmp_path)) == expected


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError)])
def test_bad_thread_count(count, error):
    with pytest.raises(error):
        fastloss.set_num_threads(count)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:threadpoolctl")  # About other libraries.
@pytest.mark.parametrize("user_api", [None, "fastloss"])
def test_threadpoolctl_controls_the_pool(user_api):
    fastloss.set_num_threads(3)
    (info,) = threadpoolctl.ThreadpoolController().select(user_api="fastloss").info()
    assert (info["num_threads"], info["version"]) == (3, fastloss.__version__)
    with threadpoolctl.threadpool_limits(1, user_api):
        assert fastloss.get_num_threads() == 1
    assert fastloss.get_num_threads() == 3
