"""A loss together with its truth."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from fastloss._core.inputs import as_array
from fastloss._core.names import check_names, names_of
from fastloss._core.spec import Spec
from fastloss._losses import truth
from fastloss._losses.targets import frozen_copy


class BoundLoss:
    """What `loss.bind` returns: the loss's methods, with their options, taking `y_pred` alone.

    `y_true` and `sample_weight` are read-only copies.
    """

    def __init__(self, loss: Any, y_true: ArrayLike, sample_weight: ArrayLike | None) -> None:
        if not loss.spec.truths:
            raise TypeError(f"{type(loss).__name__} has no truth to bind")
        self.loss = loss
        check_names(loss.spec, y_true, None, sample_weight)
        names = names_of(y_true), names_of(sample_weight)
        self._names = names if any(names) else None
        self.y_true = frozen_copy(as_array(y_true, "y_true"))
        self.sample_weight: NDArray[Any] | None = None
        if sample_weight is not None:
            self.sample_weight = frozen_copy(as_array(sample_weight, "sample_weight"))
        truth.check(loss, self.y_true, self.sample_weight)

    @property
    def spec(self) -> Spec:
        return self.loss.spec

    def __repr__(self) -> str:
        return f"<{self.loss!r} bound to a truth of shape {self.y_true.shape}>"

    def __call__(self, y_pred: ArrayLike, *more: ArrayLike, **options: Any) -> Any:
        """The loss."""
        return self._call(self.loss, y_pred, more, options)

    def value_and_grad(self, y_pred: ArrayLike, *more: ArrayLike, **options: Any) -> Any:
        """The loss and its gradient, from one pass."""
        return self._call(self.loss.value_and_grad, y_pred, more, options)

    def grad_and_hess(self, y_pred: ArrayLike, *more: ArrayLike, **options: Any) -> Any:
        """The gradient and the exact diagonal of the Hessian."""
        return self._call(self.loss.grad_and_hess, y_pred, more, options)

    def hessp(self, y_pred: ArrayLike, *more: Any, **options: Any) -> Any:
        """The exact Hessian times `v`, which follows `y_pred`."""
        return self._call(self.loss.hessp, y_pred, more, options)

    def best_constant(self, **options: Any) -> Any:
        """The constant prediction of least loss."""
        return self.loss.best_constant(self.y_true, sample_weight=self.sample_weight, **options)

    def inverse_link(self, raw: ArrayLike) -> Any:
        """Raw scores as what is meant by a prediction."""
        return self.loss.inverse_link(raw)

    def _call(self, method: Any, y_pred: ArrayLike, more: tuple, options: dict[str, Any]) -> Any:
        if self._names:
            v = options.get("v", more[-1] if more else None)
            check_names(self.spec, self._names[0], y_pred, self._names[1], v)
        if not more and not options:  # Unpacking them would take as long as a small call.
            return method(self.y_true, y_pred, sample_weight=self.sample_weight)
        return method(self.y_true, y_pred, *more, sample_weight=self.sample_weight, **options)
