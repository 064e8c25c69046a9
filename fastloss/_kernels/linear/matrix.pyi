from typing import Any

from numpy.typing import NDArray

from fastloss._linear.matrix import Csr, Rows

_Arrays = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]

def nonzeros(dense: NDArray[Any], row_entries: float) -> _Arrays | None: ...
def sparse_columns(matrix: Csr, features: Rows) -> _Arrays: ...
