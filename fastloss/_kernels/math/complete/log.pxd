# log, log1p, and log1pmx(x) = log1p(x) - x.
#
# Method: that of ../log.pxd. Where the result is not finite, the exponent is given that value.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.math.arithmetic cimport smallest_normal
from fastloss._kernels.math.complete.coefficients cimport log1pmx_series
from fastloss._kernels.math.exponents cimport frexp_normal, ln2_head, ln2_tail
from fastloss._kernels.math.log cimport log_of_parts, reduced_sum
from fastloss._kernels.simd cimport *


cdef inline FastLanes log_at_limits(FastLanes x) noexcept nogil:
    """log(x) where that is not finite."""
    return where(x == 0.0, -INFINITY, where(x < 0.0, NAN, x))


cdef inline FastLanes log_reduction(FastLanes x, FastLanes* exponent) noexcept nogil:
    """The f with log(x) = log(1 + f) + exponent log(2)."""
    cdef Mask[FastLanes] regular, subnormal
    cdef FastLanes m
    if all_lanes((x >= smallest_normal(x)) & (x < INFINITY)):
        return frexp_normal(x, exponent) - 1.0
    regular, subnormal = (x > 0.0) & (x < INFINITY), x < smallest_normal(x)
    m = frexp_normal(where(subnormal, x * 2.0 ** 54, x), exponent)
    exponent[0] = where(regular, exponent[0] - where(subnormal, 54.0, 0.0), log_at_limits(x))
    return where(regular, m - 1.0, 0.0)


cdef inline Lanes log(Lanes x) noexcept nogil:
    """1 eps."""
    cdef Lanes exponent, f
    if Lanes is wide:
        return wide_log(x)
    else:
        f = log_reduction(x, &exponent)
        return log_of_parts(f, exponent)


cdef inline FastLanes log1p_reduction(FastLanes x, FastLanes* exponent) noexcept nogil:
    """The same for 1 + x, without the rounding of that sum."""
    cdef FastLanes one = splat(x, 1.0)
    cdef Mask[FastLanes] regular
    if all_lanes((x > -1.0) & (x < 1e30)):
        return reduced_sum(one, x, exponent, False)
    regular = (x > -1.0) & (x < INFINITY)
    cdef FastLanes f = reduced_sum(one, x, exponent, True)
    exponent[0] = where(regular, exponent[0], log_at_limits(x + 1.0))
    return where(regular, f, 0.0)


cdef inline Lanes log1p(Lanes x) noexcept nogil:
    """1.2 eps."""
    cdef Lanes exponent, f
    if Lanes is wide:
        return wide_log1p(x)
    else:
        f = log1p_reduction(x, &exponent)
        return where(x == 0.0, x, log_of_parts(f, exponent))


cdef inline Lanes scaled_log1pmx(Lanes x, Lanes factor, Lanes* logarithm) noexcept nogil:
    """factor * log1pmx(x), also where log1pmx alone underflows; log1p(x) comes with it."""
    cdef Mask[Lanes] near = (x >= -0.5) & (x <= 1.0)
    cdef Lanes exponent, f = x, s, w, rest, whole
    # Left unreduced near 0, f - x is exactly 0, and the subtraction is gone.
    if Lanes is wide:
        if not all_lanes(near):
            logarithm[0] = wide_log1p(x)
            return factor * (logarithm[0] - x)
        exponent = splat(x, 0.0)
    else:
        f = where(near, x, log1p_reduction(x, &exponent))
        exponent = where(near, 0.0, exponent)
    s = f / (f + 2.0)
    w = s * s
    rest = minus_mul_add(log1pmx_series(w), w, f)
    logarithm[0] = mul_add(
        exponent, ln2_head(x), f + minus_mul_add(s, rest, exponent * ln2_tail(x))
    )
    whole = mul_add(exponent, ln2_tail(x), mul_add(exponent, ln2_head(x), -x) + f)
    return minus_mul_add(factor * s, rest, factor * whole)


cdef inline Lanes log1pmx(Lanes x) noexcept nogil:
    """2 eps."""
    cdef Lanes unused
    return scaled_log1pmx(x, splat(x, 1.0), &unused)
