"""An adapter's library is loaded only with the adapter, and a missing one is named."""

import doctest
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

ADAPTERS = ["dask", "lightgbm", "torch", "xgboost"]
DOCS = Path(__file__).parents[2] / "docs"


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_fastloss_loads_none_of_them():
    assert (
        run(f"import fastloss, sys; print(set({ADAPTERS}) & set(sys.modules))").stdout == "set()\n"
    )


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_missing_library_says_what_to_install(name):
    message = run(f"import sys; sys.modules['{name}'] = None; import fastloss.{name}").stderr
    last = message.splitlines()[-1]
    assert last.startswith(f"ModuleNotFoundError: fastloss.{name} needs {name}")
    assert f'pip install ".[{name}]"' in last


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_examples_in_the_docs_and_docstrings(name):
    results = doctest.testfile(str(DOCS / f"{name}.md"), module_relative=False)
    assert results.attempted
    assert not results.failed
    adapter = importlib.import_module(f"fastloss.{name}")
    names = {**vars(adapter), name: sys.modules[name], "fastloss": sys.modules["fastloss"]}
    for public in adapter.__all__:
        for example in doctest.DocTestFinder().find(getattr(adapter, public), globs=names):
            assert not doctest.DocTestRunner().run(example).failed
