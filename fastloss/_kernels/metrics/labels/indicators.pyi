from typing import Any

import numpy as np

def count_dense(
    truth: np.ndarray, pred: np.ndarray, weights: np.ndarray | None, by_sample: bool
) -> np.ndarray: ...
def count_sparse(
    truth: Any, pred: Any, weights: np.ndarray | None, by_sample: bool
) -> np.ndarray: ...
def add_distinct_rows(
    totals: dict[tuple[int, ...], tuple[float, float]],
    outcomes: np.ndarray,
    weights: np.ndarray | None,
) -> None: ...
def add_dense_rows(
    totals: dict[tuple[int, ...], tuple[float, float]],
    truth: np.ndarray,
    pred: np.ndarray,
    weights: np.ndarray | None,
) -> None: ...
