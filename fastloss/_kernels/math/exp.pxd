# exp on part of its range.
#
# Method: x = n log(2) + r, with log(2) in two parts (Cody and Waite), then a polynomial in r times
# 2^n. Where the CPU can look up a table of 16 in a register, n counts sixteenths.

from libc.math cimport NAN

from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.math.exponents cimport exponent_bias, ln2_head, ln2_tail, rounding_shift
from fastloss._kernels.math.polynomials cimport cubic, padded_square, quadratic
from fastloss._kernels.simd cimport *


cdef inline FastLanes exponent_origin(FastLanes like) noexcept nogil:
    """A `rounding_shift` that also adds the bias. It rounds to sixteenths where exp has a table."""
    cdef double step = 0.0625 if has_exponent_instructions else 1.0
    return rounding_shift(like) * step + exponent_bias(like)


cdef inline FastLanes exp_series(FastLanes r, FastLanes square) noexcept nogil:
    """(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2."""
    cdef FastLanes p
    if FastLanes is f32:
        p = quadratic(r, square, 0.04166840115942834, 0.008368851056785587, 0.0013814314723832898)
        return mul_add(p, square, mul_add(r, 0.16666519524119755, 0.4999999337288979))
    else:
        p = cubic(
            r, square, 2.4801492388204413e-05,
            2.7557588444168674e-06, 2.763052349553462e-07, 2.499985048492944e-08,
        )
        p = mul_add(p, square * square, cubic(
            r, square,
            0.0416666666665281, 0.008333333333496933, 0.0013888888944249278, 0.00019841269502717218,
        ))
        return mul_add(p, square, mul_add(r, 0.16666666666666408, 0.5000000000000011))


cdef inline FastLanes short_exp_series(FastLanes r, FastLanes square) noexcept nogil:
    """The same for |r| <= log(2) / 32."""
    cdef FastLanes p
    if FastLanes is f32:
        return mul_add(r, 0.1666681365746522, 0.5000165034923351)
    else:
        p = quadratic(r, square, 0.04166666669445882, 0.008333474707003055, 0.001388858559674003)
        return mul_add(p, square, mul_add(r, 0.16666666664326635, 0.4999999999999958))


cdef inline FastLanes scaled_exp(FastLanes x, FastLanes origin) noexcept nogil:
    """exp(x) * 2^(origin - exponent_origin), unchecked: the result must be normal. 1 eps."""
    cdef FastLanes biased = mul_add(x, 1.4426950408889634, origin)
    cdef FastLanes n = biased - origin
    cdef FastLanes r = minus_mul_add(n, ln2_tail(x), minus_mul_add(n, ln2_head(x), x))
    cdef FastLanes square = padded_square(r), p, scale
    p = short_exp_series(r, square) if has_exponent_instructions else exp_series(r, square)
    p = mul_add(p, square, r)
    if has_exponent_instructions:
        scale = sixteenths_to_power(biased)
    else:
        scale = low_bits_to_exponent(biased)
    # Unless it is fused, p * scale can underflow where the result does not.
    return mul_add(p, scale, scale) if has_fused_mul_add else (p + 1.0) * scale


cdef inline Lanes exp_or_zero(Lanes x) noexcept nogil:
    """exp on [-inf, 87], unchecked above; 0 for most subnormal results. 1 eps."""
    if Lanes is wide:
        return wide_exp(x)
    elif has_exponent_instructions:
        return where(x < by_precision(x, -87.35, -708.41), 0.0, scaled_exp(x, exponent_origin(x)))
    else:
        # At this floor the biased exponent is 0, which makes the power of two 0 as well.
        return scaled_exp(at_least(x, by_precision(x, -88, -709)), exponent_origin(x))


cdef inline Lanes exp_or_redo(Lanes x) noexcept nogil:
    """exp where the result is a normal number, with a little to spare. 1 eps."""
    if Lanes is wide:
        return wide_exp(x)
    else:
        return where(
            magnitude(x) < by_precision(x, 87, 708), scaled_exp(x, exponent_origin(x)), NAN
        )
