import numpy as np

def concordance_by_segment(
    times: np.ndarray,
    events: np.ndarray,
    risks: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
) -> np.ndarray: ...
