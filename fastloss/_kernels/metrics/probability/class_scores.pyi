import numpy as np

def score_classes(
    metric: str,
    parameter: float,
    codes: np.ndarray,
    positive: int,
    scores: np.ndarray,
    weights: np.ndarray | None,
    values: np.ndarray | None = None,
) -> tuple[float, float, float, float, float]: ...
