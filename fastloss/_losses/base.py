"""What every loss class shares."""

from typing import Any, ClassVar, Literal, NoReturn, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import errors, stored
from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel
from fastloss._losses import links
from fastloss._losses.bound import BoundLoss

Reduction: TypeAlias = Literal["mean", "sum", "none"]
Reduced: TypeAlias = Literal["mean", "sum"]
Array: TypeAlias = NDArray[np.floating]

_MOST_PRINTED = 100  # Entries of an array parameter.


class BaseLoss:
    """An immutable set of parameters, and the kernel that they configure.

    A class that is made at run time sets `_parameter_names`, and takes those as keywords.
    """

    _parameter_names: ClassVar[tuple[str, ...]] = ()
    _kernel: Kernel

    @property
    def spec(self) -> Spec:
        """What the loss takes, and what a fit may assume of it."""
        try:
            return self._kernel.spec
        except AttributeError:
            raise errors.needs_define(f"{type(self).__name__} has no kernel") from None

    def inverse_link(self, raw: ArrayLike) -> Any:
        """Raw scores as what is meant by a prediction: the target, a mean or probabilities.

        With several columns, each has its own link undone.
        """
        return links.inverse(self.spec, raw)

    def bind(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> BoundLoss:
        """This loss of `y_pred` alone, on a checked copy of the truth and the weights."""
        if groups is not None:
            raise TypeError(f"{type(self).__name__} takes no groups: it does not compare samples")
        return BoundLoss(self, y_true, sample_weight)

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("fastloss._losses."):
            cls.__module__ = "fastloss"  # Where a pickle will look for it.
            if "__init__" in vars(cls):
                cls._parameter_names = tuple(cls.__init__.__kwdefaults__ or ())

    def _define(self, kernel: Kernel, **parameters: object) -> None:
        vars(self).update(parameters, _kernel=kernel)

    @classmethod
    def _own_class(cls) -> Any:
        """The built-in or defined class that this one is, or derives from."""
        return next(base for base in cls.__mro__ if "_parameter_names" in vars(base))

    def _parameters(self) -> dict[str, Any]:
        """The arguments that make this loss again."""
        arguments = {name: getattr(self, name) for name in self._parameter_names}
        if arguments and (columns := self.spec.parameter_columns):
            for name, value in arguments.items():
                if np.shape(value) == (len(columns),):
                    arguments[name] = dict(zip(columns, value.tolist(), strict=True))
        return arguments

    def _attributes(self) -> dict[str, Any]:
        """What a subclass has added."""
        added = vars(self).keys() - {"_kernel", *self._parameter_names}
        return {name: vars(self)[name] for name in sorted(added)}

    def __getstate__(self) -> dict[str, Any]:
        return stored.stamped({"parameters": self._parameters(), "attributes": self._attributes()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = stored.opened(state, type(self))
        vars(self).update(state["attributes"])
        # A subclass's __init__ may take other arguments, so the kernel comes from fastloss's own.
        self._own_class().__init__(self, **state["parameters"])

    def _identity(self) -> tuple[Any, ...]:
        items = (self._parameters() | self._attributes()).items()
        return type(self), *((name, _hashable(value)) for name, value in items)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; make a new one to set {name}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BaseLoss):
            return NotImplemented
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        items = (self._parameters() | self._attributes()).items()
        listed = ", ".join(f"{name}={_printed(value)}" for name, value in items)
        return f"{type(self).__name__}({listed})"


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, (value + 0.0).tobytes()  # Adding turns -0 into 0.
    return tuple(value.items()) if isinstance(value, dict) else value


def _as_tuples(values: Any) -> Any:
    return tuple(map(_as_tuples, values)) if isinstance(values, list) else values


def _printed(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.size > _MOST_PRINTED:
        return f"<array of shape {value.shape}>"
    return repr(_as_tuples(value.tolist()))


class Loss(BaseLoss):
    """A loss of one truth and one prediction that is a mean over samples."""

    @overload
    def __call__(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = ...,
        reduction: Reduced = ...,
    ) -> np.float64: ...
    @overload
    def __call__(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = ...,
        reduction: Literal["none"],
    ) -> Array: ...
    def __call__(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The loss."""
        return self._kernel.evaluate(y_true, y_pred, sample_weight, reduction, False, None)

    @overload
    def value_and_grad(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = ...,
        reduction: Reduced = ...,
        out: Array | None = ...,
        upstream: ArrayLike | None = ...,
    ) -> tuple[np.float64, Array]: ...
    @overload
    def value_and_grad(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = ...,
        reduction: Literal["none"],
        out: Array | None = ...,
        upstream: ArrayLike | None = ...,
    ) -> tuple[Array, Array]: ...
    def value_and_grad(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Array | None = None,
        upstream: ArrayLike | None = None,
    ) -> Any:
        """The loss and its gradient with respect to `y_pred`, from one pass.

        `upstream` multiplies the gradient and not the value. It is a number, or with
        `reduction="none"` one for each sample.
        """
        return self._kernel.evaluate(y_true, y_pred, sample_weight, reduction, True, out, upstream)

    def grad_and_hess(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: tuple[Array, Array] | None = None,
    ) -> tuple[Array, Array]:
        """The gradient and the exact diagonal of the Hessian, both in `y_pred`'s shape."""
        return self._kernel.curvature(y_true, y_pred, sample_weight, reduction, out)

    def hessp(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        v: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: Array | None = None,
    ) -> Array:
        """The exact Hessian times `v`, which has `y_pred`'s shape."""
        return self._kernel.product(y_true, y_pred, v, sample_weight, reduction, out)

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Any:
        """The constant prediction of least loss, which may be infinite.

        It is a float, or one number per class for a class loss.
        """
        raise NotImplementedError
