"""The examples run, and show what they say they show."""

import doctest
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / name))["main"]()


def test_demo(run):
    values = run("demo.py")
    assert values["fastloss"] <= min(values.values()) + 1e-12


def test_iris(run, capsys):
    f1 = run("iris.py")
    assert f1["gradient descent"] > 0.93 and f1["SGD"] > 0.93
    assert "[[50  0  0]" in capsys.readouterr().out
    assert Path("iris.png").stat().st_size


def test_diabetes(run):
    gaps, errors = run("diabetes.py")
    assert max(gaps.values()) < 1e-5
    assert max(errors["Huber"], errors["MAE"]) < 0.72 < 1.2 < errors["MSE"]
    assert Path("diabetes.png").stat().st_size


def test_two_layer_network(run):
    gradient_error, accuracy = run("two_layer_network.py")
    assert gradient_error < 1e-7 and accuracy > 0.95


def test_the_manual_s_examples():
    results = doctest.testfile(str(ROOT / "docs" / "linear.md"), module_relative=False)
    assert results.attempted and not results.failed
