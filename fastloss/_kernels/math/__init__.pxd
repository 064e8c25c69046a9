# Elementary functions on one register, each with its range and its error in eps, relative.
#
# Outside its range a function gives NaN or an infinity, never a finite wrong number. The loops
# see that in their sums and redo the block on wider lanes; on `wide` every range is complete.
# The polynomials are minimax fits of the relative error, which is under 0.06 eps for each.
# They are summed in pairs, not by Horner's rule: a CPU overlaps short chains far better.

from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport INFINITY, NAN

from fastloss._kernels.simd cimport *


cdef inline Lanes by_type(Lanes like, double single, double double_) noexcept nogil:
    if Lanes is f32:
        return splat(like, single)
    else:
        return splat(like, double_)


cdef inline Lanes smallest_normal(Lanes like) noexcept nogil:
    return by_type(like, FLT_MIN, DBL_MIN)


cdef inline Lanes times(Lanes factor, Lanes x) noexcept nogil:
    """factor * x, where 0 times an infinity is 0."""
    return where(factor != 0.0, factor * x, 0.0)


cdef inline Lanes rarely_times(Lanes factor, Lanes x) noexcept nogil:
    """`times` where an infinite x is rare enough for its NaN to send the block to `wide`."""
    if Lanes is wide:
        return times(factor, x)
    else:
        return factor * x


cdef inline Lanes rarely_mul_add(Lanes factor, Lanes x, Lanes addend) noexcept nogil:
    if Lanes is wide:
        return times(factor, x) + addend
    else:
        return mul_add(factor, x, addend)


cdef inline Lanes over(Lanes numerator, Lanes x) noexcept nogil:
    """numerator / x, where 0 / 0 is 0."""
    return where(numerator != 0.0, numerator / x, 0.0)


# log(2) in two positive parts. The first is short, so that its product with an exponent is exact.

cdef inline Lanes ln2_head(Lanes like) noexcept nogil:
    return by_type(like, 0.69287109375, 0.6931471803691238)


cdef inline Lanes ln2_tail(Lanes like) noexcept nogil:
    return by_type(like, 2.7608680994530943e-4, 1.9082149292705877e-10)


cdef inline FastLanes rounder(FastLanes like) noexcept nogil:
    """Adding x to this rounds x to a whole number, and leaves that in the low bits."""
    return by_type(like, 12582912.0, 6755399441055744.0)


cdef inline FastLanes exponent_bias(FastLanes like) noexcept nogil:
    return by_type(like, 127, 1023)


cdef inline FastLanes exponent_origin(FastLanes like) noexcept nogil:
    """A `rounder` that also adds the bias. It rounds to sixteenths where exp has a table."""
    return rounder(like) * (0.0625 if has_exponent_instructions else 1.0) + exponent_bias(like)


cdef inline FastLanes square_off_zero(FastLanes s) noexcept nogil:
    """s^2 plus a negligible constant, which keeps a tiny s from making slow subnormals."""
    return mul_add(s, s, by_type(s, 1e-10, 1e-20))


cdef inline FastLanes quadratic(
    FastLanes x, FastLanes square, double c0, double c1, double c2
) noexcept nogil:
    return mul_add(square, c2, mul_add(x, c1, c0))


cdef inline FastLanes cubic(
    FastLanes x, FastLanes square, double c0, double c1, double c2, double c3
) noexcept nogil:
    return mul_add(mul_add(x, c3, c2), square, mul_add(x, c1, c0))


cdef inline FastLanes scaled_exp(FastLanes x, FastLanes origin) noexcept nogil:
    """exp(x) * 2^(origin - exponent_origin), unchecked: the result must be normal. 0.9 eps."""
    cdef FastLanes biased = mul_add(x, 1.4426950408889634, origin)
    cdef FastLanes n = biased - origin
    cdef FastLanes r = minus_mul_add(n, ln2_tail(x), minus_mul_add(n, ln2_head(x), x))
    cdef FastLanes square = square_off_zero(r), p, scale
    if has_exponent_instructions:
        if FastLanes is f32:
            p = mul_add(r, 0.1666681365746522, 0.5000165034923351)
        else:
            p = quadratic(
                r, square, 0.04166666669445882, 0.008333474707003055, 0.001388858559674003
            )
            p = mul_add(p, square, mul_add(r, 0.16666666664326635, 0.4999999999999958))
    elif FastLanes is f32:
        p = quadratic(r, square, 0.04166840115942834, 0.008368851056785587, 0.0013814314723832898)
        p = mul_add(p, square, mul_add(r, 0.16666519524119755, 0.4999999337288979))
    else:
        p = cubic(
            r, square, 2.4801492388204413e-05,
            2.7557588444168674e-06, 2.763052349553462e-07, 2.499985048492944e-08,
        )
        p = mul_add(p, square * square, cubic(
            r, square,
            0.0416666666665281, 0.008333333333496933, 0.0013888888944249278, 0.00019841269502717218,
        ))
        p = mul_add(p, square, mul_add(r, 0.16666666666666408, 0.5000000000000011))
    p = mul_add(p, square, r)
    if has_exponent_instructions:
        scale = sixteenths_to_power(biased)
    else:
        scale = low_bits_to_exponent(biased)
    # Unless it is fused, p * scale can underflow where the result does not.
    return mul_add(p, scale, scale) if has_fused_mul_add else (p + 1.0) * scale


cdef inline Lanes exp_or_zero(Lanes x) noexcept nogil:
    """exp on [-inf, 87], unchecked above; 0 for most subnormal results. 0.9 eps."""
    if Lanes is wide:
        return wide_exp(x)
    elif has_exponent_instructions:
        return where(x < by_type(x, -87.35, -708.41), 0.0, scaled_exp(x, exponent_origin(x)))
    else:
        # At this floor the biased exponent is 0, which makes the power of two 0 as well.
        return scaled_exp(at_least(x, by_type(x, -88, -709)), exponent_origin(x))


cdef inline Lanes exp(Lanes x) noexcept nogil:
    """exp where the result is a normal number, with a little to spare. 0.9 eps."""
    if Lanes is wide:
        return wide_exp(x)
    else:
        return where(magnitude(x) < by_type(x, 87, 708), scaled_exp(x, exponent_origin(x)), NAN)


cdef inline FastLanes split(FastLanes x, FastLanes* exponent) noexcept nogil:
    """The m in [sqrt(1/2), sqrt(2)) with x = m * 2^exponent, for a positive normal x."""
    cdef FastLanes raised = add_bits(x, splat(x, 1.0))
    cdef FastLanes biased = exponent_to_low_bits(
        subtract_bits(raised, splat(x, 0.7071067811865476))
    )
    exponent[0] = add_bits(biased, rounder(x)) - (rounder(x) + exponent_bias(x))
    return subtract_bits(raised, low_bits_to_exponent(biased))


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
    cdef FastLanes w = square_off_zero(s)
    cdef FastLanes rest = minus_mul_add(atanh_series(w), w, f)
    return mul_add(exponent, ln2_head(f), f + minus_mul_add(s, rest, exponent * ln2_tail(f)))


cdef inline FastLanes split_any(FastLanes x, FastLanes* exponent) noexcept nogil:
    """`split` for any x. At 0 the exponent is -inf, and outside [0, inf) one part is not finite."""
    cdef Mask[FastLanes] chosen
    cdef FastLanes m
    if has_exponent_instructions:
        m, exponent[0] = significand_of(x), exponent_of(x)
        chosen = m > 1.4142135623730951
        exponent[0] = where(chosen, exponent[0] + 1.0, exponent[0])
        return where(chosen, m * 0.5, m)
    chosen = x < smallest_normal(x)
    m = split(where(chosen, x * 18014398509481984.0, x), exponent)
    exponent[0] = where(chosen, exponent[0] - 54.0, exponent[0])
    exponent[0] = where((x > 0.0) & (x < INFINITY), exponent[0], -INFINITY)
    return m


cdef inline Lanes log(Lanes x) noexcept nogil:
    """log on [0, inf). 1 eps."""
    cdef Lanes exponent, m
    if Lanes is wide:
        return wide_log(x)
    else:
        m = split_any(x, &exponent)
        return log_of_parts(m - 1.0, exponent)


cdef inline Lanes log_unit(Lanes p) noexcept nogil:
    """log on [0, 1], unchecked. There every p can be scaled up, to make a subnormal one normal."""
    cdef Lanes exponent, m
    if Lanes is not wide:
        if not has_exponent_instructions:
            m = split(p * 18014398509481984.0, &exponent)
            return log_of_parts(m - 1.0, where(p == 0.0, -INFINITY, exponent - 54.0))
    return log(p)


cdef inline Lanes log_of_sum(Lanes bit, Lanes x) noexcept nogil:
    """log(bit + x) without rounding the sum, for bit 0 or 1 and a positive normal sum. 1 eps."""
    cdef Lanes total = bit + x, exponent, scale, f
    if Lanes is wide:
        return wide_log1p(x) if all_lanes(bit == 1.0) else wide_log(x)
    else:
        scale = add_bits(subtract_bits(split(total, &exponent), total), splat(x, 1.0))
        f = mul_add(x, scale, mul_add(bit, scale, -1.0))
        return where(total < smallest_normal(x), -INFINITY, log_of_parts(f, exponent))


cdef inline Lanes log1p(Lanes x) noexcept nogil:
    """log(1 + x) from -1 to a quarter of the largest float. 1 eps."""
    return log_of_sum(splat(x, 1.0), x)


cdef inline Lanes log1p_unit(Lanes x) noexcept nogil:
    """log(1 + x) on [0, 1], unchecked: one longer polynomial saves the range reduction. 1.2 eps."""
    cdef Lanes s, w
    if Lanes is wide:
        return wide_log1p(x)
    else:
        s = x / (x + 2.0)
        w = square_off_zero(s)
        return minus_mul_add(s, minus_mul_add(long_atanh_series(w), w, x), x)


cdef inline FastLanes log_of_quotient(
    FastLanes s, FastLanes w, FastLanes series, FastLanes exponent
) noexcept nogil:
    """log((1 + s) / (1 - s) * 2^exponent), given an atanh series at w = s^2."""
    cdef FastLanes rest = mul_add(s, 2.0, mul_add(s * w, series, exponent * ln2_tail(s)))
    return mul_add(exponent, ln2_head(s), rest)


cdef inline Lanes log_ratio(Lanes a, Lanes b) noexcept nogil:
    """log(a / b) for a positive finite ratio, also where a is close to b. 2 eps."""
    cdef Lanes ratio = a / b, exponent, m, s, w, result
    cdef Mask[Lanes] close
    if Lanes is wide:
        if all_lanes((ratio > 0.5) & (ratio < 2.0)):
            return wide_log1p((a - b) / b)
        result = wide_log(ratio)
        # The ratio can still leave the range where long double is only a double.
        return result if all_lanes(magnitude(result) < 700.0) else wide_log(a) - wide_log(b)
    else:
        m = split_any(ratio, &exponent)
        close = exponent == 0.0  # There a - b is exact, and the rounded ratio has lost its digits.
        s = where(close, a - b, m - 1.0) / where(close, a + b, m + 1.0)
        w = square_off_zero(s)
        return log_of_quotient(s, w, atanh_series(w), exponent)


cdef inline Lanes log_ratio_unit(Lanes a, Lanes b) noexcept nogil:
    """log(a / b) for a in (0, 1] and b in [0, 1], unchecked, without waiting for a / b. 2 eps.

    Subtracting bits finds a power of two that takes b to within a factor of 1.51 of a.
    """
    cdef Lanes scale, top, bottom, shift, exponent, s, w
    if Lanes is wide:
        return log_ratio(a, b)
    else:
        # Both become normal. The addend keeps an a of 0 from making slow subnormals.
        scale = by_type(a, 2.0 ** 100, 2.0 ** 300)
        top, bottom = mul_add(a, scale, by_type(a, 2.0 ** -80, 2.0 ** -900)), b * scale
        # These bits are a half, which rounds, and the sign bit, which serves as a bias.
        shift = add_bits(subtract_bits(top, bottom), by_type(a, -FLT_MIN / 2, -DBL_MIN / 2))
        shift = exponent_to_low_bits(shift)
        exponent = add_bits(shift, rounder(a)) - (rounder(a) + by_type(a, 256, 2048))
        bottom = add_bits(bottom, low_bits_to_exponent(shift))  # The bias makes it negative.
        s = (top + bottom) / (top - bottom)
        w = square_off_zero(s)
        return log_of_quotient(s, w, long_atanh_series(w), where(b == 0.0, INFINITY, exponent))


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


cdef inline Lanes power(Lanes x, double exponent) noexcept nogil:
    """x^exponent for x in [0, 1] and exponent >= 0. About 1 + |log(result)| eps."""
    if exponent == 2:
        return x * x
    if exponent == 1:
        return x
    if exponent == 0:
        return splat(x, 1.0)
    return exp_or_zero(log(x) * exponent)
