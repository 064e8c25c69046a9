from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core.spec import Pairing, Spec
from fastloss._kernels.arrays.scalars import Extended

class Kernel:
    spec: Spec
    def __init__(
        self,
        spec: Spec,
        module: str,
        name: str,
        parameters: dict[str, Any] | None = ...,
        *,
        arrays: dict[str, NDArray[np.float64]] | None = ...,
        class_weight: NDArray[np.float64] | None = ...,
        ignore_index: int | None = ...,
        separable: bool = ...,
        precision: type[np.floating | Extended] | None = ...,
        expected: tuple[str, ...] = ...,
        shortcut: str | None = ...,
    ) -> None: ...
    def evaluate(
        self,
        y_true: object,
        y_pred: object,
        sample_weight: object,
        reduction: str,
        return_grad: bool,
        out: object,
        upstream: object = ...,
        values: object = ...,
    ) -> Any: ...
    def curvature(
        self,
        y_true: object,
        y_pred: object,
        sample_weight: object,
        reduction: str,
        out: object = ...,
    ) -> Any: ...
    def boosting(
        self,
        y_true: object,
        y_pred: object,
        sample_weight: object,
        grad: NDArray[np.floating],
        hess: NDArray[np.floating],
        scale: float = ...,
        ceiling: float = ...,
        class_factor: float = ...,
    ) -> None: ...
    def product(
        self,
        y_true: object,
        y_pred: object,
        v: object,
        sample_weight: object,
        reduction: str,
        out: object = ...,
    ) -> Any: ...
    def totals(
        self, y_true: object, y_pred: object, sample_weight: object
    ) -> tuple[Extended, Extended, int]: ...
    def checked_mass(self, y_true: object, y_pred: object, sample_weight: object) -> Extended: ...
    def layout(self, y_true: object, y_pred: object, sample_weight: object) -> Pairing: ...
    def transform(self, x: object, out: object = ...) -> Any: ...
    def reduce_rows(self, x: object, scales: object, return_sign: bool) -> Any: ...

def kernel_for(cls: type, /, *parameters: object) -> Kernel: ...
def check_out(out: object, argument: NDArray[Any]) -> None: ...
