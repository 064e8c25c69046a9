# log(a / b), which keeps its digits where a is close to b.
#
# Method: 2 atanh(s) at s = (a - b) / (a + b), once a power of two has brought b near a.

from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport INFINITY

from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.math.exponents cimport frexp_any, ln2_head, ln2_tail, rounding_shift
from fastloss._kernels.math.log cimport atanh_series, long_atanh_series
from fastloss._kernels.math.polynomials cimport padded_square
from fastloss._kernels.simd cimport *


cdef inline FastLanes log_of_quotient(
    FastLanes s, FastLanes w, FastLanes series, FastLanes exponent
) noexcept nogil:
    """log((1 + s) / (1 - s) * 2^exponent), given an atanh series at w = s^2."""
    cdef FastLanes rest = mul_add(s, 2.0, mul_add(s * w, series, exponent * ln2_tail(s)))
    return mul_add(exponent, ln2_head(s), rest)


cdef inline Lanes log_ratio(Lanes a, Lanes b) noexcept nogil:
    """log(a / b) for a positive finite ratio, also where a is close to b. 2 eps."""
    cdef Lanes ratio = a / b, exponent, m, s, w
    cdef Mask[Lanes] close
    if Lanes is wide:
        if all_lanes((ratio > 0.5) & (ratio < 2.0)):
            return wide_log1p((a - b) / b)
        return wide_log(ratio)
    else:
        m = frexp_any(ratio, &exponent)
        close = exponent == 0.0  # There a - b is exact, and the rounded ratio has lost its digits.
        s = where(close, a - b, m - 1.0) / where(close, a + b, m + 1.0)
        w = padded_square(s)
        return log_of_quotient(s, w, atanh_series(w), exponent)


cdef inline FastLanes reduced_ratio(FastLanes a, FastLanes b, FastLanes* exponent) noexcept nogil:
    """The s with a / b = (1 + s) / (1 - s) * 2^exponent, for a and b in [0, 1], unchecked.

    Subtracting bits finds a power of two that takes b to within a factor of 1.51 of a. A 0 counts
    as a number at least 2^50 times smaller than any other.
    """
    cdef FastLanes bias = by_precision(a, 256, 2048)
    cdef FastLanes scale = by_precision(a, 2.0 ** 100, 2.0 ** 300)
    cdef FastLanes least = by_precision(a, 2.0 ** -100, 2.0 ** -900)
    cdef FastLanes top = mul_add(a, scale, least), bottom = mul_add(b, scale, least)  # Both normal.
    # These bits are a half, which rounds, and the sign bit, which serves as a bias.
    cdef FastLanes shift = exponent_to_low_bits(
        add_bits(subtract_bits(top, bottom), by_precision(a, -FLT_MIN / 2, -DBL_MIN / 2))
    )
    exponent[0] = add_bits(shift, rounding_shift(a)) - (rounding_shift(a) + bias)
    bottom = add_bits(bottom, low_bits_to_exponent(shift))  # The bias makes it negative.
    return (top + bottom) / (top - bottom)


cdef inline Lanes log_ratio_unit(Lanes a, Lanes b) noexcept nogil:
    """log(a / b) for a in (0, 1] and b in [0, 1], unchecked, without waiting for a / b. 2 eps."""
    cdef Lanes exponent, s, w
    if Lanes is wide:
        return log_ratio(a, b)
    else:
        s = reduced_ratio(a, b, &exponent)
        w = padded_square(s)
        return log_of_quotient(s, w, long_atanh_series(w), where(b == 0.0, INFINITY, exponent))
