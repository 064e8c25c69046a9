from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._kernels.driver.kernel import Kernel
from fastloss._linear.matrix import Matrix

def totals(
    matrix: Matrix,
    rows: NDArray[np.intp] | None,
    kernel: Kernel,
    truth: NDArray[Any],
    weight: NDArray[Any] | None,
    offset: NDArray[np.float64] | None,
    outputs: int,
    intercept: bool,
    point: NDArray[np.float64],
    direction: NDArray[np.float64] | None,
    derivative: bool,
    narrow: bool,
    scale: float,
    width: NDArray[np.float64] | None = None,
    curvature: NDArray[np.float64] | None = None,
) -> tuple[float, float, Any] | None: ...
def predict(
    matrix: Matrix,
    rows: NDArray[np.intp] | None,
    intercept: bool,
    point: NDArray[np.float64],
    out: NDArray[Any],
) -> None: ...
def pull_back(
    matrix: Matrix, rows: NDArray[np.intp] | None, slopes: NDArray[np.float64]
) -> NDArray[np.float64]: ...
def penalise(
    vector: NDArray[np.float64] | None,
    factor: float,
    l2: float | NDArray[np.float64],
    point: NDArray[np.float64],
    features: int,
    outputs: int,
) -> float: ...
