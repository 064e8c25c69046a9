# Reads the columns of any real array as float64, a chunk at a time.

cimport numpy as cnp

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport FLOAT64, UNSUPPORTED, Converters, Plane


cdef struct Columns:
    Plane plane  # Its rows are the array's columns.
    const Converters* converters  # NULL for a vector that needs none.
    bint is_plain  # The columns are contiguous float64 already.


cdef inline const Converters* current_converters() except NULL:
    import fastloss._core.runtime as runtime
    return <const Converters*><size_t>runtime.kernels("arrays.convert").converters()


cdef inline Columns columns_of(cnp.ndarray array) except *:
    """For one or two axes. An array of one row stands for that row repeated."""
    if not 1 <= array.ndim <= 2 or kind_of(array) == UNSUPPORTED:
        raise TypeError(f"expected real numbers on one or two axes, got {array!r}")
    cdef Columns columns
    columns.plane = Plane(
        array.data, kind_of(array), not cnp.PyArray_ISNOTSWAPPED(array),
        array.strides[1] if array.ndim == 2 else 0, array.strides[0] if array.shape[0] > 1 else 0,
    )
    columns.is_plain = (
        columns.plane.kind == FLOAT64
        and columns.plane.column_stride == sizeof(double)
        and cnp.PyArray_ISBEHAVED_RO(array)
    )
    columns.converters = NULL
    if array.ndim == 2 or not columns.is_plain:
        columns.converters = current_converters()
    return columns


cdef inline Py_ssize_t column_count(cnp.ndarray array) noexcept:
    return array.shape[1] if array.ndim == 2 else 1


cdef inline const double* read_column(
    const Columns* columns, Py_ssize_t column, Py_ssize_t start, Py_ssize_t n, double* buffer
) noexcept nogil:
    cdef Plane source = columns.plane
    source.data += column * source.row_stride + start * source.column_stride
    if columns.is_plain:
        return <const double*>source.data
    source.row_stride = n * source.column_stride
    columns.converters.copy(source, Plane(<char*>buffer, FLOAT64, False, 8 * n, 8), 1, n, -1)
    return buffer
