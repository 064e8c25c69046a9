import numpy as np

class ResampledRanking:
    def __init__(
        self,
        codes: np.ndarray,
        positive: int,
        scores: np.ndarray,
        weights: np.ndarray | None,
        units: np.ndarray | None,
    ) -> None: ...
    def areas(self, counts: np.ndarray, max_fpr: float) -> np.ndarray: ...

def areas_by_segment(
    codes: np.ndarray,
    positive: int,
    scores: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
    max_fpr: float,
) -> np.ndarray: ...
def draw_counts(seeds: np.ndarray, strata: np.ndarray) -> np.ndarray: ...
