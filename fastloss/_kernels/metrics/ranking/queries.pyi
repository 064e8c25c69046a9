import numpy as np

def score_queries(
    metric: str,
    relevance: np.ndarray,
    scores: np.ndarray,
    offsets: np.ndarray,
    discounts: np.ndarray,
    ignore_ties: bool,
) -> np.ndarray: ...
