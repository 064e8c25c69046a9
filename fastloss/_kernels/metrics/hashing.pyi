from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

_Sorter: TypeAlias = Callable[[set[Any]], list[Any]]

def encode_by_bytes(labels: np.ndarray, sort_classes: _Sorter) -> tuple[list[Any], np.ndarray]: ...
def encode_objects(
    labels: tuple[Any, ...], sort_classes: _Sorter
) -> tuple[list[Any], np.ndarray]: ...
def merge_classes(
    first: list[Any], second: list[Any]
) -> tuple[list[Any], np.ndarray, np.ndarray]: ...
def recode(codes: np.ndarray, table: ArrayLike) -> np.ndarray: ...
