# A caller's vectors of float32 or float64, read and written in another order of the rows.

cimport numpy as cnp

from fastloss._kernels.arrays.vectors cimport vector_data

ctypedef fused Real:
    float
    double

cdef struct Column:
    void* data  # NULL if there is no such array.
    bint is_single


cdef inline Column column_of(cnp.ndarray array, Py_ssize_t n) except *:
    if array is None:
        return Column(NULL, False)
    cdef bint is_single = cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT
    cdef const void* data = vector_data(array, cnp.NPY_FLOAT if is_single else cnp.NPY_DOUBLE, n)
    return Column(<void*>data, is_single)


cdef inline const void* data_of(cnp.ndarray array, int dtype) except? NULL:
    if array is None:
        return NULL
    return vector_data(array, dtype, cnp.PyArray_SIZE(array))


cdef inline void gather(
    Column column, const Py_ssize_t* rows, Py_ssize_t n, Real* to
) noexcept nogil:
    cdef Py_ssize_t i
    if column.is_single:
        for i in range(n):
            to[i] = (<const float*>column.data)[rows[i]]
    else:
        for i in range(n):
            to[i] = <Real>(<const double*>column.data)[rows[i]]


cdef inline void scatter(
    const double* values, double factor, Column column, const Py_ssize_t* rows, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    if column.is_single:
        for i in range(n):
            (<float*>column.data)[rows[i]] = <float>(factor * values[i])
    else:
        for i in range(n):
            (<double*>column.data)[rows[i]] = factor * values[i]
