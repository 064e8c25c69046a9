"""The stub is current, and gives each call the type that it really returns."""

import runpy
from pathlib import Path

import pytest
from table import LOSSES

import fastloss

ROOT = Path(__file__).parents[2]
PROGRAM = """\
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
import fastloss
Array = NDArray[np.floating]
x: Array
flag: bool
assert_type(fastloss.Huber(delta=2.0)(x, x), np.float64)
assert_type(fastloss.Huber().value_and_grad(x, x, reduction="none"), tuple[Array, Array])
assert_type(fastloss.Huber().best_constant(x), float)
assert_type(fastloss.SoftmaxFocal().best_constant(x, n_classes=3), Array)
assert_type(fastloss.huber(x, x, delta=2, return_grad=True, out=x), tuple[np.float64, Array])
assert_type(fastloss.huber(x, x, return_grad=flag), Any)
fastloss.huber(x, x, reduction="average")  # type: ignore[call-overload]
"""


def test_stub_is_current():
    expected = runpy.run_path(str(ROOT / "tools" / "write_stubs.py"))["stub"]()
    written = Path(fastloss.__file__).with_suffix(".pyi").read_text()
    current = written == expected
    assert current, "run `python tools/write_stubs.py`"


def test_result_types(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    lines = [PROGRAM]
    for name in (loss.name for loss in LOSSES):
        arguments = {"entropy": "x", "softmax_entropy": "x", "gaussian_nll": "x, x, x"}
        call = f"fastloss.{name}({arguments.get(name, 'x, x')}"
        gradient = "Any" if name == "gaussian_nll" else "Array"  # A pair, or one array of columns.
        values = {
            "": "np.float64",
            ", reduction='sum'": "np.float64",
            ", reduction='none'": "Array",
        }
        for option, value in values.items():
            if name != "rmse" or not option:
                lines.append(f"assert_type({call}{option}), {value})")
                pair = f"tuple[{value}, {gradient}]"
                lines.append(f"assert_type({call}{option}, return_grad=True), {pair})")
    monkeypatch.chdir(ROOT)
    options = ["--warn-unused-ignores", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    (tmp_path / "program.py").write_text("\n".join(lines))
    report, errors, status = api.run([*options, str(tmp_path / "program.py")])
    assert status == 0, report + errors
