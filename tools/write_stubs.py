"""Write fastloss/__init__.pyi: `python tools/write_stubs.py`.

A loss function has one plain signature in its source. The stub spells out the overloads by which
`reduction` and `return_grad` decide the type of the result, and re-exports every other name.
"""

import ast
import copy
from collections.abc import Iterator
from pathlib import Path

import fastloss

PACKAGE = Path(__file__).parents[1] / "fastloss"
HEADER = """\
# Written by tools/write_stubs.py, from __init__.py and the signatures in _losses. Do not edit.
# ruff: noqa: E501, I001, RUF022
# fmt: off
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from fastloss import special as special
from fastloss._core.runtime import get_num_threads as get_num_threads
from fastloss._core.runtime import set_num_threads as set_num_threads
from fastloss._core.runtime import show_config as show_config
from fastloss._losses.base import Array, Reduced, Reduction
from fastloss._losses.families.distillation import Divergence
from fastloss._losses.families.distributions import Distribution

__version__: str
"""


def narrowed(function: ast.FunctionDef, returns: str, **types: str) -> str:
    """One overload. A type that ends in `!` excludes the default, so the argument is required."""
    arguments = copy.deepcopy(function.args)
    for i, argument in enumerate(arguments.kwonlyargs):
        if annotation := types.get(argument.arg):
            argument.annotation = ast.Name(annotation.rstrip("!"))
            if annotation.endswith("!"):
                arguments.kw_defaults[i] = None
    return f"@overload\ndef {function.name}({ast.unparse(arguments)}) -> {returns}: ..."


def overloads(function: ast.FunctionDef) -> Iterator[str]:
    types = {a.arg: ast.unparse(a.annotation) for a in function.args.kwonlyargs if a.annotation}
    gradient = types["out"].removesuffix(" | None")
    values = {"Reduced": "np.float64"}
    if "reduction" in types:
        values["Literal['none']!"] = "Array"
    for reduction, value in values.items():
        yield narrowed(
            function, value, reduction=reduction, return_grad="Literal[False]", out="None"
        )
        pair = f"tuple[{value}, {gradient}]"
        yield narrowed(function, pair, reduction=reduction, return_grad="Literal[True]!")
    yield narrowed(function, "Any")


def stub() -> str:
    public = fastloss.__all__
    losses = {
        node.name: node
        for path in (PACKAGE / "_losses").rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name in public
    }
    imports = [
        f"from fastloss.{module} import {name} as {name}"
        for name, module in fastloss._MODULE_OF.items()
        if name not in losses
    ]
    head = HEADER.replace("\n__version__", "\n".join(imports) + "\n\n__version__")
    definitions = ("\n".join(overloads(losses[name])) for name in sorted(losses))
    return "\n\n".join([f"{head}__all__ = {public}", *definitions]) + "\n"


if __name__ == "__main__":
    (PACKAGE / "__init__.pyi").write_text(stub())
