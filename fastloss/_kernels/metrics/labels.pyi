import numpy as np

def encode_close_numbers(labels: np.ndarray) -> tuple[list[float], np.ndarray] | None: ...
def count_matches(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray | None
) -> tuple[float, float]: ...
def count_pairs(
    truth: np.ndarray, pred: np.ndarray, weights: np.ndarray | None, classes: int
) -> np.ndarray: ...
def count_outcomes(
    truth: np.ndarray, pred: np.ndarray, weights: np.ndarray | None, classes: int
) -> tuple[np.ndarray, float]: ...
def with_true_negatives(table: np.ndarray) -> tuple[np.ndarray, float]: ...
def add_codes(
    outcomes: np.ndarray,
    matrix: np.ndarray | None,
    truth: np.ndarray,
    pred: np.ndarray,
    weights: np.ndarray | None,
    total: float,
) -> float: ...
def add_known_numbers(
    outcomes: np.ndarray,
    matrix: np.ndarray | None,
    lookup: tuple[int, int, np.ndarray | None],
    y_true: object,
    y_pred: object,
    weights: object,
    total: float,
) -> float: ...
