# Float64 registers over vectors of any length.

from libc.math cimport INFINITY, fabs

from fastloss._kernels.loops.sums cimport Sum, grand_total
from fastloss._kernels.simd cimport *


cdef inline f64 filled(double x) noexcept nogil:
    cdef f64 like
    return splat(like, x)


cdef inline double sum_or_infinity(Sum[f64]* total) noexcept nogil:
    """`grand_total`, which would turn an infinite sum into NaN."""
    cdef double head = widened_sum(total.head)
    return grand_total(filled(0), total) if fabs(head) < INFINITY else head


cdef inline f64 load_or(f64 fill, const double* data, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    """A register from `at` on, with `fill` in the lanes that lie at or beyond `n`."""
    if at + width(fill) <= n:
        return load(fill, data, at)
    return load_first(fill, data, at, n - at)


cdef inline void store_within(f64 x, double* data, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    if at + width(x) <= n:
        store(x, data, at)
    else:
        store_first(x, data, at, n - at)


cdef inline f64 weights_at(const double* weights, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    """Lanes beyond `n` weigh nothing."""
    cdef f64 zero = filled(0), one = filled(1)
    if weights:
        return load_or(zero, weights, at, n)
    return one if at + width(one) <= n else where(lane_numbers(one) < <double>(n - at), one, zero)
