# exp and expm1.
#
# Method: that of ../exp.pxd. Near overflow and underflow, 2^n is applied in two steps.

from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.math.exp cimport exp_series, exponent_origin, scaled_exp
from fastloss._kernels.math.exponents cimport exponent_bias, ln2_head, ln2_tail, rounding_shift
from fastloss._kernels.simd cimport *


cdef inline FastLanes reduced_expm1(
    FastLanes head, FastLanes tail, FastLanes shift, FastLanes* scale
) noexcept nogil:
    """The p with exp(head + tail) 2^shift = (1 + p) scale. The scale must come out normal."""
    cdef FastLanes origin = rounding_shift(head) + exponent_bias(head) + shift
    cdef FastLanes biased = mul_add(head, 1.4426950408889634, origin)
    cdef FastLanes n = biased - origin
    cdef FastLanes r = minus_mul_add(n, ln2_head(n), head) + minus_mul_add(n, ln2_tail(n), tail)
    cdef FastLanes square = r * r
    scale[0] = low_bits_to_exponent(biased)
    return mul_add(exp_series(r, square), square, r)


cdef inline FastLanes clamped(FastLanes x) noexcept nogil:
    """x, but no further out than where exp has long been 0 or infinite."""
    return at_most(at_least(x, by_precision(x, -110, -750)), by_precision(x, 110, 750))


cdef inline Lanes exp(Lanes x) noexcept nogil:
    """1.2 eps: a subnormal result is rounded twice."""
    cdef Lanes shift, undo
    cdef Mask[Lanes] extreme
    if Lanes is wide:
        return wide_exp(x)
    else:
        extreme = magnitude(x) > by_precision(x, 80, 700)
        if not any_lane(extreme):
            return scaled_exp(x, exponent_origin(x))
        shift = where(extreme, where(x < 0.0, 64.0, -64.0), 0.0)
        undo = where(extreme, where(x < 0.0, 2.0 ** -64, 2.0 ** 64), 1.0)
        return scaled_exp(clamped(x), exponent_origin(x) + shift) * undo


cdef inline Lanes exp_of_sum(Lanes head, Lanes tail) noexcept nogil:
    """exp(head + tail), where the tail is the head's rounding error. 1 eps."""
    cdef Mask[Lanes] negative = head < 0.0
    cdef Lanes p, scale
    tail = where(magnitude(tail) < 0.001, tail, 0.0)  # A huge head's may be anything, even NaN.
    if Lanes is wide:
        return wide_exp(head) * (tail + 1.0)
    else:
        p = reduced_expm1(clamped(head), tail, where(negative, 64.0, -64.0), &scale)
        return (p + 1.0) * scale * where(negative, 2.0 ** -64, 2.0 ** 64)


cdef inline Lanes half_exp(Lanes x) noexcept nogil:
    """exp(x) / 2 for x >= 0, which is finite a little further than exp. 1 eps."""
    if Lanes is wide:
        return wide_exp(x) * 0.5
    else:
        x = at_most(x, by_precision(x, 90, 711))
        return scaled_exp(x, exponent_origin(x) - 4.0) * 8.0


cdef inline Lanes expm1_in_range(Lanes x) noexcept nogil:
    """expm1 for |x| up to 87 or 708, unchecked. 1.5 eps."""
    cdef Lanes p, scale
    if Lanes is wide:
        return wide_expm1(x)
    else:
        p = reduced_expm1(x, splat(x, 0.0), splat(x, 0.0), &scale)
        return mul_add(p, scale, scale - 1.0)


cdef inline Lanes expm1(Lanes x) noexcept nogil:
    """1.5 eps."""
    cdef Mask[Lanes] large = x > 80.0
    cdef Lanes result
    if Lanes is wide:
        return expm1_in_range(x)
    else:
        result = expm1_in_range(at_least(x, splat(x, -80.0)))
        if unlikely(any_lane(large)):
            result = where(large, half_exp(x) * 2.0, result)
        return where(x == 0.0, x, result)
