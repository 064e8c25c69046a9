"""What `define` reads from a function, and the formula for each set of parameters."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec
from fastloss._define.formula import Formula
from fastloss._define.loss import Body
from fastloss._define.tracing import Trace, is_numeric, trace
from fastloss._losses import parameters

_PREDICTS: dict[str, Any] = {"identity": "target", "log": "log_mean", "logit": "score"}
_MOST_TRACES = 8


def checked(name: str, value: Any) -> tuple[Any, tuple[Hashable, ...] | None]:
    """A plain number, option or read-only array, and the names that an array came with."""
    if not is_numeric(value):
        return value if value is None else str(value), None
    value, columns = parameters.by_name(value)
    array = as_array(value, name)
    if type(array) is not np.ndarray:
        raise ValueError(f"{name} has masked entries")
    if not array.size:
        raise ValueError(f"{name} is empty")
    own = array.astype(bool if array.dtype == bool else np.float64)
    if np.isnan(own).any():
        raise ValueError(f"{name} {'holds' if own.ndim else 'is'} NaN")
    own.setflags(write=False)
    if own.ndim:
        return own, columns
    return array.item() if array.dtype.kind in "iu" else own.item(), None


def _is_same(a: Any, b: Any) -> bool:
    return (
        np.array_equal(a, b) if is_numeric(a) and is_numeric(b) else type(a) is type(b) and a == b
    )


class Definition:
    """`function` is None in a process that has only a pickle of the loss, and so its `traces`."""

    def __init__(
        self,
        name: str,
        truths: tuple[str, ...],
        predictions: tuple[str, ...],
        links: tuple[Any, ...],
        defaults: Mapping[str, Any],
        function: Body | None,
    ) -> None:
        self.name, self.function, self.links = name, function, links
        self.truths, self.predictions = truths, predictions
        keyword = inspect.Parameter.KEYWORD_ONLY
        self.signature = inspect.Signature(
            [inspect.Parameter(name, keyword, default=value) for name, value in defaults.items()]
        )
        self.traces: tuple[Trace, ...] = ()

    def _results(self, *columns: Any, **values: Any) -> list[Any]:
        assert self.function
        loss = self.function(*columns, **values)
        if loss is None or isinstance(loss, tuple | list | dict):
            got = "nothing" if loss is None else f"a {type(loss).__name__}"
            raise TypeError(
                f"{self.name} returned {got}; return one sample's loss alone, and fastloss "
                "works out its derivatives"
            )
        return [loss]

    def _arguments(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], Spec]:
        try:
            bound = self.signature.bind(**given)
        except TypeError as error:
            raise TypeError(f"{self.name}{self.signature}: {error}") from None
        bound.apply_defaults()
        values, named = {}, {}
        for name, value in bound.arguments.items():
            values[name], columns = checked(name, value)
            if columns is not None:
                named[columns] = name
        if len(named) > 1:
            raise ValueError(
                f"{' and '.join(named.values())} must have the same names, in one order"
            )
        spec = Spec(
            truths=self.truths if len(self.truths) > 1 else Spec().truths,
            predictions=self.predictions if len(self.predictions) > 1 else Spec().predictions,
            links=self.links,
            predicts=_PREDICTS[self.links[0]],
            parameter_columns=next(iter(named), None),
            smooth=False,
            convex=False,
        )
        return values, spec

    def _from_earlier_trace(self, values: dict[str, Any], spec: Spec) -> Formula | None:
        for known in self.traces:
            if all(
                _is_same(value, known.fixed[name]) if name in known.fixed else is_numeric(value)
                for name, value in values.items()
            ):
                formula = Formula(known, values, spec, self.name)
                if formula.takes_traced_branches:
                    return formula
        return None

    def formula(self, given: Mapping[str, Any]) -> tuple[Formula, dict[str, Any]]:
        """And every parameter's checked value."""
        values, spec = self._arguments(given)
        formula = self._from_earlier_trace(values, spec)
        if formula is None:
            if self.function is None:
                listed = ", ".join(f"{name}={value!r}" for name, value in given.items())
                raise ValueError(
                    f"{self.name} came from a pickle, which holds its formula but not its Python "
                    f"code. That code branches on its parameters or reads their values, and the "
                    f"formula does not hold for {listed or 'the defaults'}; define the loss again"
                )
            new = trace(self._results, len(self.truths), len(self.predictions), values)
            formula = Formula(new, values, spec, self.name)
            self.traces = (*self.traces[: _MOST_TRACES - 1], new)
        formula.spec = formula.spec._replace(of_residual=formula.is_of_residual())
        return formula, values


def _links(link: Any, predictions: Sequence[str]) -> tuple[str, ...]:
    is_each = isinstance(link, tuple | list)
    links = tuple(link) if is_each else (link,) * len(predictions)
    if not all(isinstance(name, str) and name in _PREDICTS for name in links):
        raise ValueError(f"link must be 'identity', 'log' or 'logit', or one each, got {link!r}")
    if len(links) != len(predictions):
        raise ValueError(
            f"link has {len(links)} entries, but the predictions are {', '.join(predictions)}"
        )
    return links


def read(function: Body, n_truths: int, link: Any) -> Definition:
    """The definition, traced at once if every parameter has a default."""
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"define takes a function, and its options as keywords, got {function!r}")
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "DefinedLoss"
    columns, defaults = [], {}
    for argument in inspect.signature(function).parameters.values():
        if argument.kind is argument.KEYWORD_ONLY:
            defaults[argument.name] = argument.default
        elif argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            raise TypeError(f"{name} takes {argument}; give each column and parameter a name")
        elif argument.default is not argument.empty:
            raise TypeError(
                f"{name}'s {argument.name} has a default, but a positional argument is a column of "
                f"the truth or the prediction; for a parameter write (..., *, {argument})"
            )
        else:
            columns.append(argument.name)
    n_truths = parameters.integer("n_truths", n_truths)
    if n_truths < 1:
        raise ValueError(f"n_truths must be at least 1, got {n_truths}")
    if len(columns) <= n_truths:
        raise TypeError(
            f"{name} needs {n_truths} positional argument{'s' * (n_truths > 1)} for the truth and "
            f"then at least one for the prediction, but takes ({', '.join(columns)})"
        )
    truths, predictions = tuple(columns[:n_truths]), tuple(columns[n_truths:])
    definition = Definition(
        name, truths, predictions, _links(link, predictions), defaults, function
    )
    if not any(value is inspect.Parameter.empty for value in defaults.values()):
        definition.formula({})
    return definition
