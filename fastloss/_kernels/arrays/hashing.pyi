from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

_Ranker: TypeAlias = Callable[[Any], tuple[Any, ArrayLike]]

def encode_by_bytes(labels: np.ndarray, rank: _Ranker) -> tuple[Any, np.ndarray]: ...
def encode_objects(labels: list[Any], rank: _Ranker) -> tuple[Any, np.ndarray]: ...
def merge_classes(
    first: list[Any], second: list[Any]
) -> tuple[list[Any], np.ndarray, np.ndarray]: ...
def recode(codes: np.ndarray, table: ArrayLike) -> np.ndarray: ...
