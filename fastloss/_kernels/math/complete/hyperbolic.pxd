# tanh, cosh and sinh.
#
# Method: one exponential of |x|, taken as expm1 where the function would cancel near 0.

from fastloss._kernels.math.complete.exp cimport expm1_in_range, half_exp
from fastloss._kernels.simd cimport *


cdef inline Lanes tanh(Lanes x) noexcept nogil:
    """2 eps."""
    cdef Lanes grown = expm1_in_range(at_most(magnitude(x), splat(x, 25.0)) * 2.0)
    cdef Lanes result = grown / (grown + 2.0)
    return times_sign(result, x)


cdef inline Lanes cosh(Lanes x) noexcept nogil:
    """1.5 eps."""
    cdef Lanes half = half_exp(magnitude(x))
    return half + 0.25 / half


cdef inline Lanes sinh(Lanes x) noexcept nogil:
    """2 eps."""
    cdef Lanes size = magnitude(x)
    cdef Lanes grown = expm1_in_range(size)
    cdef Lanes result = (grown + grown / (grown + 1.0)) * 0.5
    if unlikely(any_lane(size > 80.0)):
        result = where(size > 80.0, half_exp(size), result)
    return times_sign(result, x)
