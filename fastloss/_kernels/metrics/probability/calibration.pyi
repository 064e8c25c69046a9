import numpy as np

def bin_sums(
    hits: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
    levels: np.ndarray,
    by_quantile: bool,
) -> np.ndarray: ...
