"""The oracle that judges the kernels is itself judged by mpmath."""

import ast
import sys
from pathlib import Path

import pytest
from draws import REACHES
from problems import ORACLE_BOUND, VARIANTS, Judge, over

from fastloss import reference

pytest.importorskip("mpmath")
import exact


@over(VARIANTS)
def test_oracle_is_within_its_bound(variant):
    for reach in REACHES["float64"][:-1]:
        problem = variant.draw(8 if variant.loss.rows else 20, reach=reach)
        got = problem.run(reference, reduction="none")
        Judge(problem, exact.unreduced(problem), ORACLE_BOUND).check(got)


def test_oracle_imports_only_the_standard_library():
    imported = set()
    for path in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add(node.module or "fastloss")
    assert "math" in imported
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
