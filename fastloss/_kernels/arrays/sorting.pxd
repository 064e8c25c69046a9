# The one sort, and the one weighted quantile. Nothing here needs the GIL, or can fail.
#
# A number is sorted as an integer key in the same order. For falling order, take `key_of(-x)`.

from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

cdef enum:
    PAIR_SCRATCH = 16  # Bytes for each element.
    QUANTILE_SCRATCH = 32

cdef void sort_keys(int64_t* keys, Py_ssize_t n) noexcept nogil

# Stable. `items` holds 8 bytes for each key, such as a weight or a row number, which move with it.
cdef void sort_pairs(int64_t* keys, void* items, Py_ssize_t n, void* scratch) noexcept nogil

# The value with `level` of the weight below it, or the middle of two that share that place. NaN if
# nothing has weight, or a NaN has. `weights` may be NULL, and must be finite and not negative.
cdef double quantile(
    const double* values, const double* weights, Py_ssize_t n, double level, void* scratch
) noexcept nogil


cdef inline int64_t flipped(int64_t bits) noexcept nogil:
    return bits ^ (INT64_MAX if bits < 0 else 0)


cdef inline int64_t key_of(double x) noexcept nogil:
    cdef int64_t bits
    x += 0.0  # Both zeros become +0.
    memcpy(&bits, &x, 8)
    return flipped(bits)


cdef inline double value_of(int64_t key) noexcept nogil:
    cdef double x
    key = flipped(key)
    memcpy(&x, &key, 8)
    return x


cdef inline Py_ssize_t end_of_tie(const int64_t* keys, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    """The first place after `at` that has another key, or `n`."""
    cdef Py_ssize_t stop = at + 1
    while stop < n and keys[stop] == keys[at]:
        stop += 1
    return stop
