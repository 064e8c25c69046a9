# X as the loops see it, and the current instruction set's loops.

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from fastloss._kernels.arrays.planes cimport FLOAT32, INT32, Converters, Kind, Plane
from fastloss._kernels.linear.lines cimport Products, Span


cdef struct Matrix:
    Plane dense
    bint aligned

    const char* pointers  # NULL unless X is CSR.
    const char* values
    const char* indices
    Kind value_kind, index_kind
    Py_ssize_t stored  # The length of `values` and `indices`.
    double row_entries  # On average; for a dense X, its features.

    const Py_ssize_t* picks  # The rows to visit, or NULL for all.
    Py_ssize_t rows  # That are visited.
    Py_ssize_t features

    const Products* products
    const Converters* converters


cdef const Products* current_products() except NULL
cdef Plane plane_of(cnp.ndarray array) noexcept
cdef int describe(Matrix* x, object matrix, cnp.ndarray rows) except -1
cdef int raise_malformed() except -1
# Copy `count` of the visited rows of a dense X, from number `start` on.
cdef void copy_rows(
    const Matrix* x, Py_ssize_t start, Py_ssize_t count, Plane target
) noexcept nogil


cdef inline Py_ssize_t integer_at(const Matrix* x, const char* array, Py_ssize_t at) noexcept nogil:
    return (<const int32_t*>array)[at] if x.index_kind == INT32 else (<const int64_t*>array)[at]


cdef inline double value_at(const Matrix* x, Py_ssize_t at) noexcept nogil:
    if x.value_kind == FLOAT32:
        return (<const float*>x.values)[at]
    return (<const double*>x.values)[at]


cdef inline bint find_span(const Matrix* x, Py_ssize_t visit, Span* span) noexcept nogil:
    """A sparse row's place in the values and indices. False if that lies outside them."""
    cdef Py_ssize_t row = x.picks[visit] if x.picks else visit
    span.start, span.stop = integer_at(x, x.pointers, row), integer_at(x, x.pointers, row + 1)
    return 0 <= span.start <= span.stop <= x.stored
