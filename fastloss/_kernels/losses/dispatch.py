"""Writes the Cython source of a family's module. Only the build uses it."""

from collections.abc import Iterator
from typing import Any

_PACKAGE = "fastloss._kernels"
_INPUTS = {"y": "y", "pred": "t.pred", "residual": "t.pred - y", "array": "array"}


def _struct(formula: Any) -> str:
    """The type that selects the formula: without parameters, one that is declared for it."""
    return formula.parameters or formula.name.title().replace("_", "")


def _fused(name: str, structs: list[str]) -> str:
    return f"ctypedef fused {name}:\n" + "".join(f"    {struct}\n" for struct in structs)


def _for_elements(family: Any) -> Iterator[str]:
    formulas = family.formulas
    yield f"from {_PACKAGE}.{family.source} cimport {', '.join(f.name for f in formulas)}"
    yield f"from {_PACKAGE}.loops.terms cimport Terms\n"
    yield "cdef struct NoLoss:\n    char unused\n"
    groups = {
        "OfResidual": [f for f in formulas if "residual" in f.inputs],
        "WithArray": [f for f in formulas if "array" in f.inputs],
        "WithColumns": [f for f in formulas if f.predictions > 1],
        "OnLogit": [f for f in formulas if f.on_logit],
        "Short": [f for f in formulas if f.short],
        "OnlyValues": formulas if family.only_float64_values else [],
    }
    for name, members in groups.items():
        yield _fused(name, ["NoLoss", *map(_struct, members)])
    yield "cdef enum:"
    yield f"    MOST_PREDICTIONS = {max(f.predictions for f in formulas)}\n"

    yield "cdef inline int further_predictions(Loss* loss) noexcept nogil:"
    for f in formulas:
        yield f"    if Loss is {_struct(f)}:\n        return {f.predictions - 1}"
    yield "\ncdef inline void formula("
    yield "    Loss loss, Lanes y, Lanes array, Terms[Lanes]* t, Terms[Lanes]* others"
    yield ") noexcept nogil:"
    for f in formulas:
        arguments = ["loss"] if f.parameters else []
        arguments += [_INPUTS[name] for name in f.inputs]
        arguments += ["t", *(f"others + {k}" for k in range(f.predictions - 1))]
        yield f"    if Loss is {_struct(f)}:\n        {f.name}({', '.join(arguments)})"


def _entry(formulas: list[Any]) -> Iterator[str]:
    yield "cdef tuple packed(Loss* loss, double nanoseconds, Py_ssize_t scratch):"
    yield "    cdef void (*kernel)(Loss*, Block*) noexcept nogil"
    yield "    kernel = run"
    yield "    return <size_t>kernel, nanoseconds, (<char*>loss)[:sizeof(Loss)], scratch\n"
    yield "def entry(str name, dict parameters):"
    for f in formulas:
        yield f"    cdef {_struct(f)} of_{f.name}"
    for f in formulas:
        yield f'    if name == "{f.name}":'
        yield f"        of_{f.name}{' = parameters' if f.parameters else '.unused = 0'}"
        yield f"        return packed(&of_{f.name}, {f.nanoseconds}, {f.scratch})"
    yield "    raise KeyError(name)"


def _for_rows(family: Any) -> Iterator[str]:
    """One kernel, which picks its formula at run time: a copy for each would take long to build."""
    formulas = family.formulas
    numbers = dict.fromkeys(number for f in formulas for number in f.numbers)
    yield "from libc.string cimport memset\n"
    yield "cdef enum Formula:\n" + "".join(f"    {f.name.upper()}\n" for f in formulas)
    yield "cdef struct Settings:\n    Formula formula\n    int predictions"
    yield from (f"    double {number}" for number in numbers)
    yield f'\ninclude "fastloss/_kernels/{family.loop}"\n'
    yield "def entry(str name, dict parameters):"
    yield "    cdef Settings settings"
    yield "    cdef const char* packed = <const char*>&settings"
    yield "    memset(&settings, 0, sizeof(Settings))"
    for f in formulas:
        yield f'    if name == "{f.name}":'
        yield f"        settings.formula, settings.predictions = {f.name.upper()}, {f.predictions}"
        yield from (f'        settings.{number} = parameters["{number}"]' for number in f.numbers)
        yield f"        return <size_t>run, {f.nanoseconds}, packed[:sizeof(Settings)], {f.scratch}"
    yield "    raise KeyError(name)"


def module_source(family: Any) -> str:
    """For a `Family` of table.py."""
    lines = [
        "# fastloss: per instruction set",
        "# distutils: define_macros=FASTLOSS_BUNDLES=1",
        "# Generated from fastloss/_kernels/losses/table.py.\n",
        f"from {_PACKAGE}.block cimport Block",
        f"from {_PACKAGE}.simd cimport *",
    ]
    if family.loop.startswith("loops/rows/"):
        return "\n".join([*lines, *_for_rows(family)]) + "\n"
    for f in family.formulas:
        if f.parameters:
            lines.append(f"from {_PACKAGE}.{family.source} cimport {f.parameters}")
        else:
            lines.append(f"cdef struct {_struct(f)}:\n    char unused")
    lines.append(_fused("Loss", [_struct(f) for f in family.formulas]))
    if family.loop == "loops/elements.pxi":
        lines += _for_elements(family)
    lines.append(f'\ninclude "fastloss/_kernels/{family.loop}"\n')
    return "\n".join([*lines, *_entry(family.formulas)]) + "\n"
