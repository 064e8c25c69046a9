# fastloss: per instruction set
"""The sums behind the regression and probability metrics, all in float64.

A bad input makes a result NaN or infinite; the caller then looks for it and names it.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, fabsl, log as scalar_log, log1p as scalar_log1p, sqrtl
from libc.stdint cimport uint32_t
from libc.string cimport memset

from fastloss._kernels.losses.binary cimport BinaryCrossEntropy, binary_cross_entropy, hinge
from fastloss._kernels.metrics.deviance cimport *
from fastloss._kernels.losses.regression cimport Pinball, pinball, squared_error
from fastloss._kernels.loops.terms cimport *
from fastloss._kernels.arrays.vectors cimport *
from fastloss._kernels.metrics.columns cimport *
from fastloss._kernels.arrays.planes cimport FLOAT64, Converters, Plane
from fastloss._kernels.math.arithmetic cimport mul_or_zero
from fastloss._kernels.simd cimport *
from fastloss._kernels.loops.sums cimport *

import numpy as np

cnp.import_array()

cdef double FAINT = 1e-270  # Underflow takes no digits from a sum above this.

cdef struct Chunk:
    const double* truth
    const double* pred
    const double* weights
    Py_ssize_t n


cdef inline f64 filled(double x) noexcept nogil:
    cdef f64 like
    return splat(like, x)


cdef inline Mask[f64] is_faint(f64 total, f64 weight) noexcept nogil:
    """Whether underflow may have taken digits from a weighted sum, or from its mean."""
    return magnitude(total) < larger(magnitude(weight), 1.0) * FAINT


cdef inline long double sum_or_infinity(Sum[f64]* total) noexcept nogil:
    """`grand_total`, which would turn an infinite sum into NaN."""
    cdef double head = widened_sum(total.head)
    return grand_total(filled(0), total) if fabs(head) < INFINITY else head


cdef inline double* aligned(double* buffer) noexcept nogil:
    """The first cache line in a buffer that has 8 elements to spare."""
    return buffer + (64 - <size_t>buffer % 64) % 64 // 8


cdef inline f64 load_or(f64 fill, const double* data, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    """A register from `at` on, with `fill` in the lanes that lie at or beyond `n`."""
    if at + width(fill) <= n:
        return load(fill, data, at)
    return load_first(fill, data, at, n - at)


cdef inline f64 weights_at(const double* weights, Py_ssize_t at, Py_ssize_t n) noexcept nogil:
    """Lanes beyond `n` weigh nothing."""
    cdef f64 zero = filled(0), one = filled(1)
    if weights:
        return load_or(zero, weights, at, n)
    return one if at + width(one) <= n else where(lane_numbers(one) < <double>(n - at), one, zero)


include "moments.pxi"
include "regression.pxi"
include "many_outputs.pxi"
include "classes.pxi"
include "trapezoids.pxi"
