"""A defined loss as plain data: its signature, its parameters and the expression that it traced.

The expression is a list of `tracing.Entry`, under NumPy's and SciPy's names, as the body ran it. So
a later release applies its own rewrites, and the parameters can be given new values.
"""

import inspect
import weakref
from typing import Any

import numpy as np

from fastloss._core import stored
from fastloss._define.definition import Definition, checked
from fastloss._define.loss import Defined, class_of
from fastloss._define.rewrites import OPERATIONS
from fastloss._define.tracing import LEAVES, Trace

# A loss that comes back to the process that defined it gets its own class again.
_classes: "weakref.WeakValueDictionary[Any, type[Defined]]" = weakref.WeakValueDictionary()


def _key(state: dict[str, Any], trace: Trace) -> Any:
    facts = [state[name] for name in ("name", "truths", "predictions", "links", "keywords")]
    values = [
        (name, (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value))
        for name, value in (*state["defaults"].items(), *trace.fixed.items())
    ]
    return *facts, trace.key, trace.branches, *values


def _plain_default(name: str, value: Any) -> Any:
    numbers, columns = checked(name, value)
    return numbers if columns is None else dict(zip(columns, numbers.tolist(), strict=True))


def plain(cls: type[Defined], trace: Trace, parameters: dict[str, Any]) -> dict[str, Any]:
    definition = cls._definition
    keywords = definition.signature.parameters
    state = {
        "name": definition.name,
        "truths": definition.truths,
        "predictions": definition.predictions,
        "links": definition.links,
        "keywords": tuple(keywords),
        "defaults": {
            name: _plain_default(name, keyword.default)
            for name, keyword in keywords.items()
            if keyword.default is not keyword.empty
        },
        "expression": trace._asdict(),
        "parameters": parameters,
    }
    _classes[_key(state, trace)] = cls
    return stored.stamped(state)


def restored(state: dict[str, Any]) -> Defined:
    state = stored.opened(state, Defined)
    trace = Trace(**state["expression"])
    if unknown := {entry[0] for entry in trace.entries} - {*OPERATIONS, *LEAVES}:
        raise ValueError(
            f"this {state['name']} uses {', '.join(sorted(unknown))}, which this release of "
            "fastloss lacks; upgrade fastloss to open it"
        )
    cls = _classes.get(key := _key(state, trace))
    if cls is None:
        defaults = dict.fromkeys(state["keywords"], inspect.Parameter.empty) | state["defaults"]
        columns = state["truths"], state["predictions"], state["links"]
        definition = Definition(state["name"], *columns, defaults, None)
        definition.traces = (trace,)
        cls = _classes[key] = class_of(definition, "fastloss")
    return cls(**state["parameters"])
