"""What a benchmark case is, and how each contender in it is checked and timed.

A file named ``bench_*.py`` lists its cases and ends with ``test_speed = speed_test(CASES)``::

    def labels(rng):
        return tuple(rng.integers(0, 2, (2, near(rng, 1000))))

    def sklearn_f1(y, pred):
        from sklearn.metrics import f1_score
        return partial(f1_score, y, pred)

    CASES = [
        Case("metrics", "f1_score 1k", labels, direct(fastloss.metrics.f1_score),
             {"scikit-learn": sklearn_f1}, target=30, quick=True),
    ]
"""

import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

Call = Callable[[], Any]
OURS = "fastloss"
WITH_OUT = "fastloss with out="


@dataclass(frozen=True)
class Form:
    """A call with a context, such as a thread limit, that is entered outside the timing."""

    call: Call
    context: Callable[[], AbstractContextManager] = nullcontext


# Takes a case's data, does the untimed work (imports, conversion) and returns the call to time.
# It may return a list of alternatives: the fastest of those with the right answer is timed.
Contender = Callable[..., Call | Form | list[Call | Form]]


def assert_same(got: Any, expected: Any, tolerance: float = 2e-4) -> None:
    """Compare nested results. The tolerance is relative to each array's largest entry."""
    if isinstance(expected, tuple | list):
        for got_part, expected_part in zip(got, expected, strict=True):
            assert_same(got_part, expected_part, tolerance)
    elif isinstance(expected, str):
        assert got == expected
    else:
        got, expected = np.asarray(got), np.asarray(expected)
        assert got.shape == expected.shape
        finite = np.isfinite(expected)
        if not finite.all():
            np.testing.assert_array_equal(got[~finite], expected[~finite])
            got, expected = got[finite], expected[finite]
        # Libraries differ in whether they flush subnormal results to zero.
        allowed = tolerance * np.abs(expected).max(initial=0) + np.finfo(np.float32).tiny
        error = np.abs(got - expected).max(initial=0)
        assert error <= allowed, f"differs from fastloss by {error:.3g}, allowed {allowed:.3g}"


@dataclass(frozen=True, eq=False)
class Case:
    """One computation on one input, done by fastloss and by each peer."""

    group: str
    name: str  # unique in its group and the same for every seed
    data: Callable[[np.random.Generator], tuple]
    ours: Contender
    peers: Mapping[str, Contender]  # one whose import fails is skipped
    limits: Mapping[str, Contender] = field(default_factory=dict)  # the slowest is the limit
    target: float | None = 2.0  # the lead to reach; None for a case that is only reported
    quick: bool = False  # also runs with --quick
    variants: bool = False  # also runs with --isa or --threads
    check: Callable[[Any, Any], None] | None = assert_same  # (peer's result, fastloss's)
    before: Callable[..., Any] | None = None  # runs on the data, untimed, before every call
    note: Callable[..., str] | None = None  # measures something else on the data, such as memory
    with_out: Contender | None = None  # `ours`, into arrays that it reuses


def as_written(function: Callable, *arguments: Any, **keywords: Any) -> Call:
    """The call as a program spells it. `partial` would copy the keywords every time, in 0.15 µs."""
    if not keywords:
        return partial(function, *arguments)
    named = {f"argument_{index}": value for index, value in enumerate(arguments)}
    spelled = ", ".join([*named, *(f"{name}={name}" for name in keywords)])
    return eval(f"lambda: function({spelled})", {"function": function, **named, **keywords})


def direct(function: Callable, **options: Any) -> Contender:
    """The contender that calls ``function(*data, **options)``."""
    return lambda *data: as_written(function, *data, **options)


def any_thread_count(call: Call) -> list[Call | Form]:
    """The call on all threads, with BLAS on one, and with BLAS and OpenMP on one."""
    return [call, *(Form(call, partial(threadpool_limits, 1, api)) for api in ("blas", None))]


def near(rng: np.random.Generator, size: int) -> int:
    """An odd number from half of `size` to twice it, so that no kernel is tuned to the input."""
    return int(size * 2 ** rng.uniform(-1, 1)) | 1


def wait_until_idle() -> None:
    """Sleep until the previous library's threads have stopped spinning."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.005)
        if time.process_time() - start < 0.0005:
            return


@lru_cache(maxsize=1)
def _data(case: Case, seed: int) -> tuple:
    return case.data(np.random.default_rng([seed, zlib.crc32(case.name.encode())]))


@lru_cache(maxsize=1)
def _our_answer(case: Case, seed: int) -> Any:
    form = _forms(case.ours, _data(case, seed))[0]
    with form.context():
        return form.call()


def _forms(contender: Contender, data: tuple) -> list[Form]:
    made = contender(*data)
    forms = made if isinstance(made, list) else [made]
    return [form if isinstance(form, Form) else Form(form) for form in forms]


def _typical_seconds(call: Call, budget: float) -> float:
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def _seconds_queued() -> float:
    """How long this process's threads have waited for a core. Only Linux says; 0 elsewhere."""
    nanoseconds = 0
    for thread in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            nanoseconds += int(thread.read_text().split()[1])
    return nanoseconds / 1e9


def _settled_seconds(call: Call, budget: float) -> float:
    """Time again while threads queue for a core, which can slow an OpenMP peer a hundredfold."""
    wait_until_idle()
    best, deadline = np.inf, time.perf_counter() + 40 * budget
    while True:
        start, queued = time.perf_counter(), _seconds_queued()
        best = min(best, _typical_seconds(call, budget))
        now = time.perf_counter()
        if now > deadline or _seconds_queued() - queued < 0.25 * (now - start):
            return best


def _run(benchmark: Any, case: Case, name: str, role: str, config: pytest.Config) -> None:
    seed, budget = config.option.seed, config.option.seconds
    data = _data(case, seed)
    try:
        contenders = {**case.peers, **case.limits, WITH_OUT: case.with_out, OURS: case.ours}
        forms = _forms(contenders[name], data)
    except ModuleNotFoundError as error:
        if role == "ours":
            raise
        pytest.skip(f"{name}: {error.name} is not installed")

    estimates, wrong = {}, []
    for form in forms:
        with form.context():
            result = form.call()  # also compiles
            try:
                if role in ("peer", "out") and case.check:
                    case.check(result, _our_answer(case, seed))
            except AssertionError as error:  # As a float32 dot product of 25 million numbers is.
                wrong.append(error)
                continue
            finally:
                del result
            estimates[form] = _settled_seconds(form.call, budget / 4)
    if not estimates:
        raise wrong[0]
    best = min(estimates, key=estimates.__getitem__)
    seconds = estimates[best]

    shapes = [item.shape for item in data if hasattr(item, "shape")]
    benchmark.extra_info.update(
        group=case.group,
        case=case.name,
        contender=name,
        role=role,
        shape=max(shapes, key=np.prod, default=()),
        target=case.target,
        peers=list(case.peers),
        note=case.note(*data) if case.note and role == "ours" else "",
    )
    with best.context():
        if best is not forms[-1]:
            _settled_seconds(best.call, budget / 4)
        if case.before:

            def setup() -> None:
                case.before(*data)

            benchmark.pedantic(best.call, setup=setup, rounds=101)
        else:
            benchmark.extra_info["trial"] = seconds
            # Short calls are batched so that reading the clock does not count.
            iterations = max(1, int(1e-4 / seconds))
            rounds = max(2, int(budget / (seconds * iterations)))
            benchmark.pedantic(best.call, rounds=rounds, iterations=iterations)


def speed_test(cases: Sequence[Case]) -> Callable:
    """Make the pytest function that times every contender of every case."""
    # fastloss goes last, so an interrupted run never reports a case that lacks its peers.
    entries = [
        pytest.param(case, name, role, id=f"{case.group}: {case.name}: {name}")
        for case in cases
        for role, names in (
            ("peer", case.peers),
            ("limit", case.limits),
            ("out", [WITH_OUT] if case.with_out else []),
            ("ours", [OURS]),
        )
        for name in names
    ]

    @pytest.mark.parametrize(("case", "name", "role"), entries)
    def test_speed(benchmark: Any, case: Case, name: str, role: str, pytestconfig: Any) -> None:
        _run(benchmark, case, name, role, pytestconfig)

    return test_speed
