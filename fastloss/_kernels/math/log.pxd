# log and log1p on parts of their range.
#
# Method: x = (1 + f) 2^n, and log(1 + f) = 2 atanh(s) at s = f / (2 + f), by a polynomial in s^2.

from libc.math cimport INFINITY

from fastloss._kernels.math.arithmetic cimport smallest_normal
from fastloss._kernels.math.exponents cimport frexp_any, frexp_normal, ln2_head, ln2_tail
from fastloss._kernels.math.polynomials cimport cubic, padded_square, quadratic
from fastloss._kernels.simd cimport *


cdef inline FastLanes atanh_series(FastLanes w) noexcept nogil:
    """(2 atanh(s) / s - 2) / w at w = s^2, for s up to 0.1716: (1 + s) / (1 - s) <= sqrt(2)."""
    cdef FastLanes square = w * w, p
    if FastLanes is f32:
        return mul_add(mul_add(w, 0.29872152223103027, 0.3997752706682086), w, 0.666667764874374)
    else:
        p = quadratic(w, square, 0.18183566034532395, 0.15314004052585686, 0.14796441665687965)
        return mul_add(p, square * square, cubic(
            w, square,
            0.6666666666666734, 0.3999999999941355, 0.2857142874266362, 0.22222198542520052,
        ))


cdef inline FastLanes long_atanh_series(FastLanes w) noexcept nogil:
    """The same for s up to 1/3: (1 + s) / (1 - s) <= 2."""
    cdef FastLanes square = w * w, p
    if FastLanes is f32:
        return cubic(
            w, square,
            0.6666641313341519, 0.40021699010619954, 0.27999141980350883, 0.28024453920016446,
        )
    else:
        p = cubic(
            w, square,
            0.13300973603301283, 0.12106086117504501, 0.08340102141632658, 0.17018574031425707,
        )
        p = mul_add(p, square * square, cubic(
            w, square,
            0.2857142854785394, 0.22222223969728386, 0.18181743925003988, 0.15386559921652132,
        ))
        return mul_add(p, square, mul_add(w, 0.40000000000157243, 0.6666666666666631))


cdef inline FastLanes log_of_parts(FastLanes f, FastLanes exponent) noexcept nogil:
    """log((1 + f) * 2^exponent). Leading with f leaves the division's error in a small term."""
    cdef FastLanes s = f / (f + 2.0)
    cdef FastLanes w = padded_square(s)
    cdef FastLanes rest = minus_mul_add(atanh_series(w), w, f)
    return mul_add(exponent, ln2_head(f), f + minus_mul_add(s, rest, exponent * ln2_tail(f)))


cdef inline Lanes log_or_redo(Lanes x) noexcept nogil:
    """log on [0, inf). 1 eps."""
    cdef Lanes exponent, m
    if Lanes is wide:
        return wide_log(x)
    else:
        m = frexp_any(x, &exponent)
        return log_of_parts(m - 1.0, exponent)


cdef inline Lanes log_unit(Lanes p) noexcept nogil:
    """log on [0, 1], unchecked: there every p can be scaled up to be normal. 1 eps."""
    cdef Lanes exponent, m
    if Lanes is not wide:
        if not has_exponent_instructions:
            m = frexp_normal(p * 18014398509481984.0, &exponent)
            return log_of_parts(m - 1.0, where(p == 0.0, -INFINITY, exponent - 54.0))
    return log_or_redo(p)


cdef inline FastLanes reduced_sum(
    FastLanes bit, FastLanes x, FastLanes* exponent, bint any_size
) noexcept nogil:
    """The f with bit + x = (1 + f) 2^exponent, for a normal sum, without its rounding."""
    cdef FastLanes total = bit + x
    cdef FastLanes m = frexp_normal(total, exponent)
    cdef FastLanes scale = add_bits(subtract_bits(m, total), splat(x, 1.0))
    cdef FastLanes f = mul_add(x, scale, mul_add(bit, scale, -1.0))
    if any_size and unlikely(any_lane(total > 1e30)):
        # Near the largest float the scale underflows, but the bit has long ceased to count.
        f = where(total > 1e30, where(total < INFINITY, m - 1.0, total), f)
    return f


cdef inline Lanes log_of_sum(Lanes bit, Lanes x) noexcept nogil:
    """log(bit + x) for bit 0 or 1, and a positive normal sum up to 1e37, unchecked. 1.2 eps."""
    cdef Lanes exponent, f
    if Lanes is wide:
        return wide_log1p(x) if all_lanes(bit == 1.0) else wide_log(x)
    else:
        f = reduced_sum(bit, x, &exponent, False)
        return where(bit + x < smallest_normal(x), -INFINITY, log_of_parts(f, exponent))


cdef inline Lanes log1p_or_redo(Lanes x) noexcept nogil:
    """log(1 + x) on [-1, inf). 1.2 eps."""
    cdef Lanes exponent, f
    if Lanes is wide:
        return wide_log1p(x)
    else:
        f = reduced_sum(splat(x, 1.0), x, &exponent, True)
        return where(x <= -1.0, -INFINITY, log_of_parts(f, exponent))


cdef inline Lanes log1p_unit(Lanes x) noexcept nogil:
    """log(1 + x) on [0, 1], unchecked: one longer polynomial saves the range reduction. 1.2 eps."""
    cdef Lanes s, w
    if Lanes is wide:
        return wide_log1p(x)
    else:
        s = x / (x + 2.0)
        w = padded_square(s)
        return minus_mul_add(s, minus_mul_add(long_atanh_series(w), w, x), x)
