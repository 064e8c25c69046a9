"""Calls a body once on symbols, and records the NumPy operations that it runs.

A symbol that depends on parameters alone knows its value too. So Python may branch on it, and the
trace then holds for the parameters that branch the same way. If anything else needs the value, the
trace holds for that value only.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastloss._core.inputs import as_array
from fastloss._define import refusals
from fastloss._define.rewrites import COMPARISONS, OPERATIONS

# ("truth" or "prediction", column), ("parameter", name), ("constant", number or array), or the
# name of an operation and the places of its arguments among the entries.
Entry = tuple[Any, ...]
LEAVES = ("truth", "prediction", "parameter", "constant")

_ALIASES = {"fabs": "absolute", "float_power": "power", "true_divide": "divide"}
_ON_MASKS = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
# What NumPy makes of these when both arguments are boolean.
_BETWEEN_MASKS = {
    "add": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
}


class Trace(NamedTuple):
    entries: tuple[Entry, ...]
    results: tuple[int, ...]
    branches: tuple[tuple[int, bool], ...]  # The entries that Python branched on, and which way.
    fixed: dict[str, Any]  # The parameters whose values are built in.

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for equal expressions."""
        entries = (_constant_key(e[1]) if e[0] == "constant" else e for e in self.entries)
        return *entries, self.results


def _constant_key(numbers: Any) -> Entry:
    return "constant", np.shape(numbers), np.asarray(numbers).tobytes()


def is_numeric(parameter: object) -> bool:
    return parameter is not None and not isinstance(parameter, str)


class _Recorder:
    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.parameters = parameters
        self.entries: list[Entry] = []
        self.branches: dict[int, bool] = {}
        self.fixed = {name: value for name, value in parameters.items() if not is_numeric(value)}
        self._places: dict[Entry, int] = {}
        self._operations = 0

    def place(self, entry: Entry, key: Entry | None = None) -> int:
        place = self._places.setdefault(key or entry, len(self.entries))
        if place == len(self.entries):
            self.entries.append(entry)
            self._operations += entry[0] not in LEAVES
            if self._operations > refusals.MOST_OPERATIONS:
                raise refusals.too_long()
        return place

    def symbol(self, given: Any) -> "Symbol":
        if isinstance(given, Symbol):
            if given._recorder is not self:
                raise TypeError("the body uses a value that it kept from an earlier call")
            return given
        if not is_numeric(given):
            raise TypeError(f"the body computes with {given!r}, which is not a number")
        array = as_array(given, "a constant of the body")
        if type(array) is not np.ndarray:
            raise TypeError("the body captures a masked array; mask the truth instead")
        numbers = array.astype(np.float64)
        entry = ("constant", numbers if array.ndim else float(numbers))
        place = self.place(entry, _constant_key(numbers))
        is_mask = array.dtype == bool
        return Symbol(self, place, is_mask, array if is_mask else numbers[()], frozenset())

    def parameter(self, name: str) -> Any:
        value = self.parameters[name]
        if not is_numeric(value):
            return value
        is_mask = np.asarray(value).dtype == bool
        known = np.asarray(value, bool if is_mask else np.float64)[()]
        return Symbol(self, self.place(("parameter", name)), is_mask, known, frozenset([name]))

    def apply(self, name: str, function: Callable[..., Any] | None, *given: Any) -> "Symbol":
        """`function` computes the operation on values that are known."""
        args = [self.symbol(arg) for arg in given]
        masks = all(arg._is_mask for arg in args[name == "where" :])
        if name in _ON_MASKS and not masks:
            raise TypeError(
                "& | ^ and ~ take conditions: write (a > 0) & (b > 0) with its parentheses, and "
                "y == 1 for a column of flags"
            )
        if name in ("subtract", "negative") and masks:
            raise TypeError("NumPy cannot subtract or negate conditions; write ~a, or 1.0*a - b")
        name = _ON_MASKS.get(name) or (masks and _BETWEEN_MASKS.get(name)) or name
        is_mask = name in COMPARISONS or name.startswith(("logical_", "is"))
        place = self.place((name, *(arg._place for arg in args)))
        known, sources = None, frozenset().union(*(arg._sources for arg in args))
        if function and all(arg._known is not None for arg in args):
            with np.errstate(all="ignore"):
                known = function(*(arg._known for arg in args))
        return Symbol(self, place, is_mask or (masks and name == "where"), known, sources)

    def values_of(self, given: Any, refusal: Callable[[], TypeError]) -> Any:
        """`given` with values in place of its symbols, whose parameters become fixed."""
        if isinstance(given, list | tuple):
            return type(given)(self.values_of(item, refusal) for item in given)
        if isinstance(given, dict):
            return {name: self.values_of(item, refusal) for name, item in given.items()}
        if not isinstance(given, Symbol):
            return given
        if given._known is None:
            raise refusal()
        self.fixed.update({name: self.parameters[name] for name in given._sources})
        return given._known


def _where(recorder: _Recorder, *args: Any) -> "Symbol":
    if len(args) != 3:
        raise refusals.indexing()
    return recorder.apply("where", np.where, *args)


def _clip(recorder: _Recorder, a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
    a_min, a_max = bounds.pop("min", a_min), bounds.pop("max", a_max)
    if bounds:
        raise refusals.unknown("", f"np.clip(..., {next(iter(bounds))}=)")
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.zeros_like: lambda recorder, a, dtype=None: recorder.symbol(0.0),
    np.ones_like: lambda recorder, a, dtype=None: recorder.symbol(1.0),
    np.full_like: lambda recorder, a, fill_value, dtype=None: recorder.symbol(fill_value),
}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array while a body runs."""

    __slots__ = ("_is_mask", "_known", "_place", "_recorder", "_sources")
    __pandas_priority__ = 10_000  # A Series leaves the operation to its other operand.

    def __init__(
        self, recorder: _Recorder, place: int, is_mask: bool, known: Any, sources: frozenset[str]
    ) -> None:
        self._recorder, self._place, self._is_mask = recorder, place, is_mask
        self._known, self._sources = known, sources

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        name = _ALIASES.get(ufunc.__name__, ufunc.__name__)
        # `x += 1` comes as out=(x,). Other names for x must see the change, as with an array.
        out = options.get("out", (None,))[0]
        is_plain = not options or (len(options) == 1 and isinstance(out, Symbol))
        if method == "__call__" and is_plain and (name in OPERATIONS or name in _ON_MASKS):
            result = self._recorder.apply(name, ufunc, *args)
            if out is not None and (out._known is None or np.ndim(out._known)):
                Symbol.__init__(out, *(getattr(result, slot) for slot in _FIELDS))
                return out
            return result

        def refusal() -> TypeError:
            shown = f"np.{name}" if hasattr(np, name) else name
            if method != "__call__":
                return refusals.reduction(f"{shown}.{method}")
            if name in OPERATIONS:
                return TypeError(
                    f"{shown} cannot take {', '.join(options)}= in a body; write result = "
                    f"{shown}(...), inside np.where(condition, a, b) for a part of the samples"
                )
            return refusals.unknown(name, shown)

        args, options = self._recorder.values_of((args, options), refusal)
        return getattr(ufunc, method)(*args, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        is_like = function.__name__.endswith("_like") and self._known is not None
        if function in _FUNCTIONS and not is_like:
            return _FUNCTIONS[function](self._recorder, *args, **options)
        name = function.__name__
        args, options = self._recorder.values_of(
            (args, options), lambda: refusals.unknown(name, f"np.{name}")
        )
        return function(*args, **options)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return _clip(self._recorder, self, min, max)

    def astype(self, dtype: Any) -> "Symbol":
        kind = np.dtype(dtype).kind
        if kind == "b":
            return self != 0
        if kind != "f" and not self._is_mask:
            raise refusals.unknown("astype", f".astype({np.dtype(dtype)})")
        return self * 1.0

    def copy(self) -> "Symbol":
        return Symbol(*(getattr(self, slot) for slot in _FIELDS))

    def __bool__(self) -> bool:
        if self._known is None or np.ndim(self._known):
            return bool(self._recorder.values_of(self, refusals.branch))
        self._recorder.branches[self._place] = bool(self._known)
        return bool(self._known)

    def __float__(self) -> float:
        caller = sys._getframe(1)
        return float(self._recorder.values_of(self, lambda: refusals.to_number(caller)))

    def __int__(self) -> int:
        caller = sys._getframe(1)
        return int(self._recorder.values_of(self, lambda: refusals.to_number(caller)))

    def __index__(self) -> int:
        value = self._recorder.values_of(self, refusals.indexing)
        if np.ndim(value) or value != int(value):
            raise TypeError(f"the body needs a whole number, but has {value}")
        return int(value)

    def __round__(self, digits: int | None = None) -> Any:
        value = self._recorder.values_of(self, lambda: refusals.unknown("round", "round()"))
        return round(value, digits)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._recorder.values_of(self, refusals.to_array), dtype)

    def __len__(self) -> int:
        return len(self._recorder.values_of(self, lambda: refusals.unknown("len", "len()")))

    def __iter__(self) -> Any:
        return iter(self._recorder.values_of(self, refusals.indexing))

    def __getitem__(self, index: Any) -> Any:
        array, index = self._recorder.values_of((self, index), refusals.indexing)
        return array[index]

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise refusals.indexing()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"the body's arguments are like NumPy arrays, which lack {name!r}")
        shown = f".{name}()" if callable(getattr(np.ndarray, name)) else f".{name}"
        return getattr(self._recorder.values_of(self, lambda: refusals.unknown(name, shown)), name)

    def __format__(self, form: str) -> str:
        return repr(self) if self._known is None else format(self._known, form)

    def __repr__(self) -> str:
        return "<an array, as fastloss.define traces it>" if self._known is None else f"{self}"


_FIELDS = ("_recorder", "_place", "_is_mask", "_known", "_sources")


def primitive(name: str, *args: Any) -> Symbol:
    """An operation that NumPy lacks. At least one argument is a symbol."""
    recorder = next(arg._recorder for arg in args if isinstance(arg, Symbol))
    return recorder.apply(name, None, *args)


def trace(
    body: Callable[..., Sequence[Any]], truths: int, predictions: int, parameters: Mapping[str, Any]
) -> Trace:
    """`body` takes the columns, and the parameters as keywords. It returns several results."""
    recorder = _Recorder(parameters)
    leaves = [("truth", k) for k in range(truths)] + [("prediction", k) for k in range(predictions)]
    columns = [Symbol(recorder, recorder.place(leaf), False, None, frozenset()) for leaf in leaves]
    returned = body(*columns, **{name: recorder.parameter(name) for name in parameters})
    results = tuple(recorder.symbol(result)._place for result in returned)
    branches = tuple(recorder.branches.items())
    return Trace(tuple(recorder.entries), results, branches, recorder.fixed)
