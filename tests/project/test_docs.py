"""The examples in the docs run and print what they show."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["usage.md", "reference.md", "metrics.md", "streaming.md"])
def test_examples(page):
    results = doctest.testfile(str(ROOT / "docs" / page), module_relative=False)
    assert results.attempted
    assert not results.failed


def test_reference_is_what_the_docstrings_say():
    writer = runpy.run_path(str(ROOT / "tools" / "write_reference.py"))
    assert writer["PAGE"].read_text() == writer["page"](), "run `make generated`"


def test_readme_example():
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(code, names)
    assert names["loss"] == pytest.approx(0.232, abs=5e-4)
    assert names["grad"][0, 0] == pytest.approx(-5.19e-10, rel=1e-3)
    assert names["stock"] == pytest.approx([12, 26], abs=1e-3)
