"""The source keeps to the rules that docs/architecture.md states."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "fastloss"
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text()
    for suffix in ("py", "pyx", "pxd", "pxi", "hpp")
    for path in PACKAGE.rglob(f"*.{suffix}")
    if path != PACKAGE / "__init__.py"
}
LAYERS = [
    ["_kernels/simd", "_kernels/runtime", "_kernels/block"],
    ["_kernels/math"],
    ["_kernels/losses", "_kernels/loops", "_kernels/arrays"],
    ["_core"],
    ["_kernels/driver"],
    ["_kernels"],  # The other folders there.
    ["_losses", "_define"],
    ["_linear", "_boosting", "metrics", "streaming", "special", "reference"],
    ["lightgbm", "xgboost", "torch", "dask", "linear_model"],
]


def layer_of(name):
    return next(i for i, layer in enumerate(LAYERS) if name.startswith(tuple(layer)))


def holders(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text, re.MULTILINE)}


def test_imports_run_downwards():
    upwards = [
        (name, module)
        for name, text in SOURCES.items()
        for module in re.findall(r"^from fastloss\.([\w.]+) c?import", text, re.MULTILINE)
        if layer_of(module.replace(".", "/")) > layer_of(name)
    ]
    assert not upwards


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [
        (r"xsimd::|<xsimd/", ("_kernels/simd/",)),
        (r"\._kernel\b", ("_losses/", "_define/", "_kernels/driver/kernel.pyx")),
    ],
)
def test_who_may_know(pattern, allowed):
    found = holders(pattern)
    assert found
    assert not [name for name in found if not name.startswith(allowed)]


def test_only_the_register_vocabulary_is_starred():
    stars = {star for text in SOURCES.values() for star in re.findall(r"(\w+) cimport \*", text)}
    assert stars == {"simd"}
