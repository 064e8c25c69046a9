# For kernels on plain vectors: views of their arguments, new arrays, and running tasks.

cimport numpy as cnp
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastloss._kernels.runtime.pool cimport Task, parallel_for, thread_limit

cdef enum:
    CHUNK = 512  # Elements in a buffer on the stack.
    TASK = 32768  # Elements that are worth handing to a thread.

# Each sample's index into the sorted classes.
cdef struct Codes:
    const void* data
    bint is_32_bit


cdef inline Py_ssize_t pieces(Py_ssize_t n, Py_ssize_t size) noexcept nogil:
    return (n + size - 1) // size


cdef inline uint64_t word_at(const char* data) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


cdef inline void run_tasks_on(Task task, void* context, Py_ssize_t count, int threads) noexcept:
    if count == 1:  # Taking the GIL back can cost more than a small task does.
        task(context, 0, 0)
    else:
        with nogil:
            parallel_for(task, context, count, threads)


cdef inline void run_tasks(Task task, void* context, Py_ssize_t count) noexcept:
    run_tasks_on(task, context, count, thread_limit())


cdef inline cnp.ndarray empty(cnp.npy_intp n, int dtype):
    return cnp.PyArray_EMPTY(1, &n, dtype, 0)


cdef inline cnp.ndarray zeros(cnp.npy_intp rows, cnp.npy_intp columns, int dtype):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_ZEROS(2, shape, dtype, 0)


cdef inline cnp.ndarray packed(array, int dtype):
    """The array itself if it is C-contiguous, aligned, native and of this dtype, else a copy."""
    return cnp.PyArray_FROM_OTF(array, dtype, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


cdef inline const void* vector_data(cnp.ndarray array, int dtype, Py_ssize_t n) except NULL:
    if not (
        cnp.PyArray_TYPE(array) == dtype
        and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_SIZE(array) == n
    ):
        raise ValueError(f"expected {n} contiguous values of type number {dtype}, got {array!r}")
    return array.data


cdef inline const double* weight_data(cnp.ndarray weights, Py_ssize_t n) except? NULL:
    if weights is None:
        return NULL
    return <const double*>vector_data(weights, cnp.NPY_DOUBLE, n)


cdef inline Codes codes_of(cnp.ndarray codes, Py_ssize_t n) except *:
    cdef bint is_32_bit = cnp.PyArray_ITEMSIZE(codes) == 4
    return Codes(vector_data(codes, cnp.NPY_UINT32 if is_32_bit else cnp.NPY_UINT16, n), is_32_bit)


cdef inline const uint32_t* read_codes(
    Codes codes, Py_ssize_t start, Py_ssize_t n, uint32_t* buffer
) noexcept nogil:
    cdef Py_ssize_t i
    if codes.is_32_bit:
        return <const uint32_t*>codes.data + start
    for i in range(n):
        buffer[i] = (<const uint16_t*>codes.data)[start + i]
    return buffer


cdef inline uint32_t code_at(Codes codes, Py_ssize_t i) noexcept nogil:
    if codes.is_32_bit:
        return (<const uint32_t*>codes.data)[i]
    return (<const uint16_t*>codes.data)[i]
