"""What counts as a data matrix, and the checks that make it safe to hand to the kernels."""

import sys
import weakref
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastloss._core.inputs import as_array, as_sparse, is_tensor
from fastloss._kernels.linear import matrix as reading
from fastloss._losses.blocks import Rows, pieces

Vector: TypeAlias = NDArray[np.float64]

_PIECE = 1 << 16  # Entries that a check looks at together.
_SLAB = 1 << 20  # Entries of a frame that are converted together.
_MOST_COMPRESSED_ENTRIES = 40  # Of a row.


class Csr(NamedTuple):
    """Contiguous float32 or float64 values, and indices and pointers that share one dtype."""

    values: NDArray[Any]
    indices: NDArray[Any]
    pointers: NDArray[Any]
    shape: tuple[int, int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype


Matrix: TypeAlias = NDArray[Any] | Csr


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.type in (np.float32, np.float16) or dtype.type.__name__ == "bfloat16"


def float_type(*arrays: Matrix) -> type[np.floating[Any]]:
    """The dtype of the arithmetic on these arrays."""
    return np.float32 if all(is_narrow(array.dtype) for array in arrays) else np.float64


def as_matrix(X: Any, is_checked: bool = False) -> tuple[Matrix, NDArray[np.bool_] | None]:
    """The matrix, and which of its rows have a masked entry, if any has.

    A CSR matrix that `is_checked` has been here before. The kernels notice later damage to it.
    """
    if type(X) is not np.ndarray and (columns := as_sparse(X)) is not None:
        X = columns
    # Whoever holds a sparse matrix has imported SciPy.
    sparse = sys.modules.get("scipy.sparse")
    is_sparse = sparse is not None and sparse.issparse(X)
    if not is_sparse:
        X = as_array(X, "X")
    if X.ndim != 2 or not X.shape[1]:
        raise ValueError(
            f"X must have a row for each sample and at least one column, but has shape {X.shape}"
        )
    if is_sparse:
        if not (is_checked and X.format == "csr" and X.indptr.shape == (X.shape[0] + 1,)):
            _check_sparse(X)  # SciPy's conversions trust the indices too, so this comes first.
        return _as_csr(X), None
    return np.asarray(X), X.mask.any(axis=1) if hasattr(X, "mask") else None


def hold(X: Any) -> tuple[Matrix, NDArray[np.bool_] | None]:
    """As `as_matrix`, for keeping: a later change to the shape or dtype of X does not reach it."""
    matrix, masked = as_matrix(X)
    if isinstance(matrix, Csr):
        values, indices, pointers, shape = matrix
        return Csr(values.view(), indices.view(), pointers.view(), shape), masked
    # A tensor's `resize_` frees its memory, whoever else is reading it.
    return matrix.copy("K") if is_tensor(X) else matrix.view(), masked


def row_entries_if_few(rows: NDArray[Any]) -> float | None:
    """Room for a row's entries in CSR, if these rows are so nearly all zeros that CSR would pay."""
    entries = np.count_nonzero(rows) / len(rows)
    few = rows.shape[1] >= 24 and entries <= min(rows.shape[1] / 6, _MOST_COMPRESSED_ENTRIES)
    return 1.5 * entries + 1 if few else None


def dummies_as_csr(X: Any) -> Csr | None:
    """A large pandas frame of mostly False, which as float64 would take eight times its memory."""
    if not hasattr(X, "iloc") or X.ndim != 2 or not _SLAB < X.size < 2**31:
        return None
    if sum(dtype == np.bool_ for dtype in X.dtypes) < X.shape[1] / 2:
        return None
    if not (room := row_entries_if_few(as_array(X.iloc[:: len(X) // 64 + 1], "X"))):
        return None
    slabs, total = [], 0
    for piece in pieces(len(X), max(256, _SLAB // X.shape[1])):
        if (slab := reading.nonzeros(as_array(X.iloc[piece], "X"), 2 * room)) is None:
            return None
        slabs.append((slab[0].copy(), slab[1].copy(), slab[2][1:] + total))
        total += len(slab[0])
    values, indices, ends = map(np.concatenate, zip(*slabs, strict=True))
    return Csr(values, indices, np.insert(ends, 0, 0), X.shape)


class Pins:
    """Keeps the matrix's memory where it is.

    Even with `refcheck=False`, NumPy refuses to resize an array that has a weak reference.
    """

    def __init__(self, matrix: Matrix | None = None) -> None:
        self._references = []
        for array in matrix[:3] if isinstance(matrix, Csr) else (matrix,):
            while isinstance(array, np.ndarray):
                self._references.append(weakref.ref(array))
                array = array.base

    def __reduce__(self) -> tuple[Any, ...]:
        return Pins, ()  # A copy's arrays are its own.


def take_rows(matrix: Matrix, start: int, stop: int) -> Matrix:
    """Without a copy."""
    if isinstance(matrix, Csr):
        shape = (stop - start, matrix.shape[1])
        return matrix._replace(pointers=matrix.pointers[start : stop + 1], shape=shape)
    return matrix[start:stop]


def _check_sparse(X: Any) -> None:
    if X.format in ("csr", "csc", "bsr"):
        _check_compressed(X)
    elif X.format == "coo":
        for name, indices, length in zip(("row", "col"), (X.row, X.col), X.shape, strict=True):
            if indices.shape != X.data.shape:
                raise _malformed(f"{name} has shape {indices.shape}, but data {X.data.shape}")
            _check_indices(name, indices, length)


def _as_csr(X: Any) -> Csr:
    X = X.tocsr()
    values = as_array(X.data, "X")
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    return Csr(
        np.require(values, float_type(values), ("C", "A")),
        np.require(X.indices, index_type, ("C", "A")),
        np.require(X.indptr, index_type, ("C", "A")),
        X.shape,
    )


def _malformed(reason: str) -> ValueError:
    return ValueError(f"X is a malformed sparse matrix: {reason}")


def _check_compressed(X: Any) -> None:
    major, minor = X.shape[::-1] if X.format == "csc" else X.shape
    if X.data.ndim != (3 if X.format == "bsr" else 1):
        raise _malformed(f"data has shape {X.data.shape}")
    if X.format == "bsr":
        major, minor = major // X.blocksize[0], minor // X.blocksize[1]
    pointers = X.indptr
    if pointers.shape != (major + 1,) or pointers.dtype.kind not in "iu":
        raise _malformed(
            f"indptr must be {major + 1} integers, but has shape {pointers.shape} and dtype "
            f"{pointers.dtype}"
        )
    if pointers[0] != 0:
        raise _malformed(f"indptr[0] is {pointers[0]}, not 0")
    for piece in pieces(major, _PIECE):
        falls = pointers[1:][piece] < pointers[piece]
        if falls.any():
            at = piece.start + falls.argmax()
            raise _malformed(f"indptr falls from {pointers[at]} to {pointers[at + 1]} at {at + 1}")
    if X.indices.shape != X.data.shape[:1] or pointers[-1] > len(X.indices):
        raise _malformed(
            f"indptr ends at {pointers[-1]}, but indices has shape {X.indices.shape} and data "
            f"{X.data.shape}"
        )
    _check_indices("indices", X.indices[: pointers[-1]], minor)


def _check_indices(name: str, indices: NDArray[Any], length: int) -> None:
    if indices.dtype.kind not in "iu":
        raise _malformed(f"{name} has dtype {indices.dtype}")
    if indices.size and not 0 <= indices.min() <= indices.max() < length:
        at = indices.argmin() if indices.min() < 0 else indices.argmax()
        raise _malformed(f"{name}[{at}] is {indices[at]}, outside 0 to {length - 1}")


def rows_not_finite(matrix: Matrix) -> NDArray[np.bool_]:
    found = np.zeros(matrix.shape[0], bool)
    if isinstance(matrix, Csr):
        first, end = matrix.pointers[[0, -1]].tolist()
        for piece in pieces(end - first, _PIECE):
            values = matrix.values[first:end][piece]
            places = first + piece.start + np.flatnonzero(~np.isfinite(values))
            found[
                matrix.pointers.searchsorted(places.astype(matrix.pointers.dtype), "right") - 1
            ] = 1
        return found
    for piece in pieces(len(matrix), max(64, _PIECE // matrix.shape[1])):
        found[piece] = ~np.isfinite(matrix[piece]).all(axis=1)
    return found


def not_finite_error(matrix: Matrix, row: int, first_row: int = 0) -> ValueError:
    if isinstance(matrix, Csr):
        span = slice(*matrix.pointers[row : row + 2])
        values, columns = matrix.values[span], matrix.indices[span]
    else:
        values, columns = matrix[row], np.arange(matrix.shape[1])
    at = np.isfinite(values).argmin()
    return ValueError(
        "X must hold finite numbers, not NaN or infinity, but "
        f"X[{first_row + row}, {columns[at]}] is {values[at]}"
    )


def as_rows(rows: Any, count: int) -> Rows | slice:
    """A private array of row numbers, or a slice of adjacent rows, from indices or a mask."""
    if isinstance(rows, slice):
        start, stop, step = rows.indices(count)
        return slice(start, stop) if step == 1 and start < stop else np.arange(start, stop, step)
    array = np.asarray(rows)
    if array.ndim != 1:
        raise ValueError(f"rows must be one-dimensional, but has shape {array.shape}")
    if isinstance(rows, np.ndarray) and hasattr(rows, "mask"):  # A masked entry selects no row.
        array = np.ma.filled(rows, False) if array.dtype == bool else np.ma.compressed(rows)
    if array.dtype == bool:
        if len(array) != count:
            raise ValueError(f"rows is a mask of length {len(array)}, but X has {count} rows")
        return np.flatnonzero(array)
    if not array.size:
        return np.empty(0, np.intp)
    if array.dtype.kind not in "iu":
        raise TypeError(f"rows must hold integers or booleans, but its dtype is {array.dtype}")
    array = array.copy()
    lowest, highest = array.argmin(), array.argmax()
    for at in (lowest, highest):
        if not -count <= array.item(at) < count:
            raise ValueError(f"rows[{at}] is {array[at]}, but X has {count} rows")
    array = array.astype(np.intp, copy=False)
    return array % count if array[lowest] < 0 else array
