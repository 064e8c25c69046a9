# A float's binary exponent: what exp and log need to reduce their range.

from libc.math cimport INFINITY

from fastloss._kernels.math.arithmetic cimport by_precision, smallest_normal
from fastloss._kernels.simd cimport *


# log(2) in two positive parts. The first is short, so that its product with an exponent is exact.

cdef inline Lanes ln2_head(Lanes like) noexcept nogil:
    return by_precision(like, 0.69287109375, 0.6931471803691238)


cdef inline Lanes ln2_tail(Lanes like) noexcept nogil:
    return by_precision(like, 2.7608680994530943e-4, 1.9082149292705877e-10)


cdef inline FastLanes rounding_shift(FastLanes like) noexcept nogil:
    """Adding x to this rounds x to a whole number, and leaves that in the low bits."""
    return by_precision(like, 12582912.0, 6755399441055744.0)


cdef inline FastLanes exponent_bias(FastLanes like) noexcept nogil:
    return by_precision(like, 127, 1023)


cdef inline FastLanes frexp_normal(FastLanes x, FastLanes* exponent) noexcept nogil:
    """The m in [sqrt(1/2), sqrt(2)) with x = m * 2^exponent, for a positive normal x."""
    cdef FastLanes raised = add_bits(x, splat(x, 1.0))
    cdef FastLanes biased = exponent_to_low_bits(
        subtract_bits(raised, splat(x, 0.7071067811865476))
    )
    exponent[0] = add_bits(biased, rounding_shift(x)) - (rounding_shift(x) + exponent_bias(x))
    return subtract_bits(raised, low_bits_to_exponent(biased))


cdef inline FastLanes frexp_any(FastLanes x, FastLanes* exponent) noexcept nogil:
    """The same for any x. At 0 the exponent is -inf, and outside [0, inf) a part is not finite."""
    cdef Mask[FastLanes] chosen
    cdef FastLanes m
    if has_exponent_instructions:
        m, exponent[0] = significand_of(x), exponent_of(x)
        chosen = m > 1.4142135623730951
        exponent[0] = where(chosen, exponent[0] + 1.0, exponent[0])
        return where(chosen, m * 0.5, m)
    chosen = x < smallest_normal(x)
    m = frexp_normal(where(chosen, x * 18014398509481984.0, x), exponent)
    exponent[0] = where(chosen, exponent[0] - 54.0, exponent[0])
    exponent[0] = where((x > 0.0) & (x < INFINITY), exponent[0], -INFINITY)
    return m
