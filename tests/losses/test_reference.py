"""The oracle that judges the kernels is itself judged by mpmath."""

import ast
import sys
from pathlib import Path

import numpy as np
import pytest
from draws import REACHES
from problems import ORACLE_BOUND, VARIANTS, Judge, assert_near, over, variant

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


@pytest.mark.parametrize("shape", [(4,), (3, 1), (2, 1, 1), (2, 3, 4)])
def test_oracle_broadcasts_pos_weight_from_the_last_axis(shape):
    y, z = np.random.default_rng(0).random((2, 2, 3, 4))
    factors = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    expected = factors * y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)
    assert_near(
        reference.sigmoid_cross_entropy(y, z, pos_weight=factors, reduction="none"), expected
    )


def test_oracle_takes_the_gaussians_columns():
    problem, weights = variant("gaussian_nll").draw(), np.arange(23)
    value, *grads = problem.run(reference, sample_weight=weights)
    columns = problem.with_args(problem.args[0], np.column_stack(problem.predictions))
    assert_near(columns.run(reference, sample_weight=weights), (value, np.column_stack(grads)))
