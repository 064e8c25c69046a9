from typing import Any

import numpy as np

def risk_sets(table: np.ndarray, order: np.ndarray, offsets: np.ndarray) -> dict[str, Any]: ...
def pairs(
    labels: np.ndarray, order: np.ndarray, offsets: np.ndarray, discounts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]: ...
def take(
    source: np.ndarray, places: np.ndarray, fill: float, out: np.ndarray | None = None
) -> np.ndarray: ...
