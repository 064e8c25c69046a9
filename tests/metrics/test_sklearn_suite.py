"""Runs scikit-learn's own regression, classification and ranking tests on fastloss.metrics."""

import os
import subprocess
import sys
from pathlib import Path

import sklearn

import fastloss

PINNED = "1.9.1"  # Its tests change from one release to the next; pyproject.toml pins the same.


def test_sklearn_suite(tmp_path):
    assert sklearn.__version__ == PINNED
    modules = [
        f"sklearn.metrics.tests.test_{n}" for n in ("regression", "classification", "ranking")
    ]
    path = os.pathsep.join([str(Path(__file__).parent), str(Path(fastloss.__file__).parents[1])])
    options = ["-q", "-p", "sklearn_plugin", "-p", "no:cacheprovider", "--disable-warnings"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *modules],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "521 passed" in run.stdout
