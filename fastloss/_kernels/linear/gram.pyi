import numpy as np
from numpy.typing import NDArray

from fastloss._linear.matrix import Matrix, Rows, Vector

def add_products(
    matrix: Matrix,
    rows: Rows | None,
    centre: Vector | None,
    weights: Vector,
    pairs: NDArray[np.intp],
    result: Vector,
) -> None: ...
def moments(
    matrix: Matrix, rows: Rows | None, centre: Vector | None, weights: Vector
) -> Vector: ...
