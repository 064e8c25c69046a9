# 1 / sqrt(x).
#
# Method: the CPU's root and a division, or where it has a good estimate, that and a series.

from fastloss._kernels.math.polynomials cimport cubic
from fastloss._kernels.simd cimport *


cdef inline Lanes inverse_root(Lanes x) noexcept nogil:
    """1 / sqrt(x) for a positive normal x. 1 eps."""
    cdef Lanes guess, miss, series
    if Lanes is not wide:
        if has_exponent_instructions:  # Its estimate, times the series of 1 / sqrt(1 - miss).
            guess = rough_inverse_root(x)
            miss = minus_mul_add(x * guess, guess, 1.0)
            series = splat(x, 0.5)
            if Lanes is f64:
                series = cubic(miss, miss * miss, 0.5, 0.375, 0.3125, 0.2734375)
            return mul_add(guess * miss, series, guess)
    return 1.0 / root(x)


cdef inline Lanes root_plus_one(Lanes x, Lanes inverse) noexcept nogil:
    """sqrt(x) + 1, from what `inverse_root` has computed: its result, or else the root itself."""
    return mul_add(x, inverse, 1.0) if has_exponent_instructions else root(x) + 1.0
