"""`define`, and the loss classes that run on the interpreter.

`import fastloss` loads this file alone. The tracer and the compiler load on first use.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Never, TypeAlias, overload

from numpy.typing import ArrayLike

from fastloss._core import stored
from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses import truth
from fastloss._losses.base import Loss

if TYPE_CHECKING:
    from fastloss._define.definition import Definition
    from fastloss._define.formula import Formula

Body: TypeAlias = Callable[..., Any]
Link: TypeAlias = Literal["identity", "log", "logit"]
# For one column of the truth: what it "must hold", and where it does not, from all the columns.
# That is a condition, or a tuple of them, any of which is enough.
Rule: TypeAlias = tuple[str, Body]


def _kernel(formula: "Formula", arrays: dict[str, Any], expected: tuple[str, ...] = ()) -> Kernel:
    parameters = {"programs": formula.programs}
    return Kernel(formula.spec, "loops.program", "", parameters, arrays=arrays, expected=expected)


class Traced(Loss):
    """A loss whose kernel is a traced formula. The library's own call `_trace` in `__init__`."""

    __slots__ = ("_formula",)
    _formula: "Formula"

    def _trace(
        self, spec: Spec, body: Body, *, rules: Sequence[Rule] = (), **parameters: Any
    ) -> None:
        """Make this the loss `body(*truths, *predictions, **parameters)`, with those attributes.

        Equal arguments are traced once. `spec` is taken on trust. Without `rules`, its
        `truth_domain` holds for every column. See also `library.Declared` and primitives.py.
        """
        from fastloss._define.library import traced

        formula, expected = traced(spec, body, tuple(rules), type(self).__name__, **parameters)
        self._take(formula, expected, parameters)

    def _take(
        self, formula: "Formula", expected: tuple[str, ...], parameters: Mapping[str, Any]
    ) -> None:
        object.__setattr__(self, "_formula", formula)
        vars(self).update(parameters)
        self._define(_kernel(formula, formula.arrays, expected))

    def _column_names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self._formula.spec.truths, self._formula.spec.predictions

    def explain(self) -> str:
        """The value and its derivatives as formulas, in the stable forms that are computed."""
        from fastloss._define.explain import explain

        return f"{self!r}\n{explain(self._formula, *self._column_names())}"

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Any:
        """The constant prediction of least loss, found numerically. It may be infinite.

        It is a float, or a tuple with one for each column of the prediction.
        """
        from fastloss._define.constant import Problem, best_constant

        formula = self._formula
        y, w, *arrays = truth.samples(self._kernel, y_true, sample_weight, *formula.arrays.values())

        def kernel_for(spread: list[truth.Vector]) -> Kernel:
            return _kernel(formula, dict(zip(formula.arrays, spread, strict=True)))

        best = best_constant(Problem(kernel_for, y, w, arrays), self.spec.smooth, self.spec.convex)
        return tuple(best.tolist()) if len(best) > 1 else float(best[0])


class Defined(Traced):
    """The base of the classes that `define` makes."""

    _definition: ClassVar["Definition"]

    def __init__(self, *misplaced: Never, **parameters: Any) -> None:
        if misplaced:
            name = type(self).__name__
            raise TypeError(
                f"{name} is now a class, which takes its parameters as keywords; for the loss "
                f"write {name}()(y_true, y_pred), and for the plain function {name}.function"
            )
        formula, checked = self._definition.formula(parameters)
        self._take(formula, (), checked)

    @property
    def spec(self) -> Spec:
        """What the loss takes, and what a fit may assume of it."""
        return self._formula.examined_spec

    def _column_names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self._definition.truths, self._definition.predictions

    def _is_subclassed(self) -> bool:
        return "_definition" not in vars(type(self))

    def _identity(self) -> tuple[Any, ...]:
        """Losses of one name and formula are equal, though each process has a class of its own."""
        cls, *parameters = super()._identity()
        kind = cls if self._is_subclassed() else cls.__name__
        return kind, self._formula.spec.links, self._formula.trace.key, *parameters

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._is_subclassed():  # Its methods are code, so it goes by name as any class does.
            return super().__reduce_ex__(protocol)
        from fastloss._define import storage

        return restore, (storage.plain(type(self), self._formula.trace, self._parameters()),)

    if TYPE_CHECKING:  # For the parameters.

        def __getattr__(self, name: str) -> Any: ...


def class_of(definition: "Definition", module: str, doc: str | None = None) -> type[Defined]:
    members = {
        "__module__": module,
        "__doc__": doc,
        "__signature__": definition.signature,
        "_definition": definition,
        "_parameter_names": tuple(definition.signature.parameters),
        "function": definition.function and staticmethod(definition.function),
    }
    return type(definition.name, (Defined,), members)


@overload
def define(
    function: Body, *, n_truths: int = ..., link: Link | Sequence[Link] = ...
) -> type[Defined]: ...
@overload
def define(
    *, n_truths: int = ..., link: Link | Sequence[Link] = ...
) -> Callable[[Body], type[Defined]]: ...
@stored.public("fastloss")
def define(
    function: Body | None = None, *, n_truths: int = 1, link: Link | Sequence[Link] = "identity"
) -> Any:
    """A `Loss` class from a NumPy function that gives one sample's loss.

    The first `n_truths` positional arguments are the truth's columns, and the others the
    prediction's. Keyword-only arguments are the class's parameters. `link` is "identity", "log" or
    "logit", for all predictions or for each; the function always receives raw scores.

    >>> @fastloss.define
    ... def Asymmetric(y, pred, *, over=3.0):
    ...     return np.where(pred > y, over, 1.0) * (pred - y) ** 2
    >>> Asymmetric(over=5.0).value_and_grad([0.0, 0.0], [1.0, -1.0])
    (np.float64(3.0), array([ 5., -1.]))
    """
    if function is None:
        return lambda body: define(body, n_truths=n_truths, link=link)
    from fastloss._define.definition import read

    definition = read(function, n_truths, link)
    if taken := [name for name in definition.signature.parameters if _is_taken(name)]:
        raise TypeError(f"a loss has its own attribute {taken[0]!r}; rename that parameter")
    return class_of(definition, getattr(function, "__module__", None) or __name__, function.__doc__)


def _is_taken(name: str) -> bool:
    return hasattr(Defined, name) or name in ("function", "self") or name.startswith("_")


@stored.public("fastloss")
def restore(state: dict[str, Any]) -> Defined:
    """What a pickle of a defined loss calls."""
    from fastloss._define import storage

    return storage.restored(state)


restore.__qualname__ = "define.restore"
vars(define)["restore"] = restore
