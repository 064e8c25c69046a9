import numpy as np

from fastloss._kernels.driver.kernel import Kernel

def sums_by_segment(
    values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray
) -> np.ndarray: ...
def losses_by_segment(
    kernel: Kernel,
    y_true: object,
    y_pred: object,
    sample_weight: object,
    offsets: np.ndarray,
    reduction: str = ...,
) -> tuple[np.ndarray, np.ndarray]: ...
