# f(x + n) - f(x) for f = gammaln, digamma and trigamma, with no cancellation for x > 0 and n >= 0.
# Other arguments, and an infinite x + n, get the plain difference.
#
# An excess is the difference less its leading term for a large x: n log(x), n / x or -n / x^2.
# Each is the derivative in x of the one before. They keep the digits of a negative binomial of
# size 1e16, in which that term cancels against another.
#
# Method: Stirling's series at z >= 1, subtracted term by term. With u = 1 / z and v = 1 / (z + n),
# a remainder's difference is u - v = n u v times its slope. z is x + 1, and the recurrence steps
# back; gammaln's step takes a logarithm, so there z is x where it can be.
#
# An excess has a root at n = 1. So for n < 2 its error is relative to n / (x + 1)^k where that is
# larger, with k = 1, 2 and 3 in turn. For gammaln's at x < 1, add n |log(x)| to that.

from libc.math cimport INFINITY

from fastloss._kernels.math.complete.coefficients cimport (
    digamma_remainder_slope, gammaln_remainder_slope, trigamma_remainder_slope,
)
from fastloss._kernels.math.complete.evaluation cimport out_of_line
from fastloss._kernels.math.complete.gamma cimport digamma, gammaln, trigamma
from fastloss._kernels.math.complete.log cimport log, log1p, log1pmx, scaled_log1pmx
from fastloss._kernels.math.log cimport log1p_unit
from fastloss._kernels.simd cimport *


cdef inline Mask[Lanes] is_regular(Lanes x, Lanes n) noexcept nogil:
    """NaN is, as it gives NaN without the slow branch."""
    return ~((x <= 0.0) | (n < 0.0) | (x + n == INFINITY))


cdef inline Lanes plain_difference(int derivative, Lanes x, Lanes n) noexcept nogil:
    cdef Lanes (*function)(Lanes) noexcept nogil
    if derivative == 0:
        function = gammaln
    elif derivative == 1:
        function = digamma
    else:
        function = trigamma
    return out_of_line(function, x + n) - out_of_line(function, x)


cdef inline Lanes gammaln_difference_of(Lanes x, Lanes n, bint excess) noexcept nogil:
    cdef Mask[Lanes] small = x < 1.0, regular = is_regular(x, n)
    cdef Lanes z = where(small, x + 1.0, x), logarithm, step, plain
    cdef Lanes u = 1.0 / z, v = 1.0 / (z + n), t = n / z
    cdef Lanes result = scaled_log1pmx(t, z, &logarithm)
    result = minus_mul_add(t * v, gammaln_remainder_slope(u, v), result)
    result = mul_add(n - 0.5, logarithm, result)
    if not excess:
        result = mul_add(n, log(z), result)
    if any_lane(small):
        regular = regular & (n / x != INFINITY)
        step = -log1p(n / x)
        if excess:
            step = mul_add(n, log1p_unit(x) - log(x), step)
        result = where(small, result + step, result)
    if unlikely(not all_lanes(regular)):
        plain = plain_difference(0, x, n)
        result = where(regular, result, plain - n * log(x) if excess else plain)
    return result


cdef inline Lanes gammaln_difference(Lanes x, Lanes n) noexcept nogil:
    """3 eps. Near its root that is relative to n + log1p(n / x)."""
    return gammaln_difference_of(x, n, False)


cdef inline Lanes gammaln_excess(Lanes x, Lanes n) noexcept nogil:
    """5 eps."""
    return gammaln_difference_of(x, n, True)


cdef inline Lanes digamma_difference_of(Lanes x, Lanes n, bint excess) noexcept nogil:
    cdef Lanes z = x + 1.0, share = n / (x + n), result, plain
    cdef Lanes u = 1.0 / z, v = 1.0 / (z + n), t = n / z
    cdef Lanes rest = t * v * (0.5 - digamma_remainder_slope(u, v))
    if excess:
        result = (log1pmx(t) + rest) + share * (1.0 - n) * u / x
    else:
        result = log1p(t) + (rest + share / x)
    if unlikely(not all_lanes(is_regular(x, n))):
        plain = plain_difference(1, x, n)
        result = where(is_regular(x, n), result, plain - n / x if excess else plain)
    return result


cdef inline Lanes digamma_difference(Lanes x, Lanes n) noexcept nogil:
    """2.5 eps."""
    return digamma_difference_of(x, n, False)


cdef inline Lanes digamma_excess(Lanes x, Lanes n) noexcept nogil:
    """6 eps."""
    return digamma_difference_of(x, n, True)


cdef inline Lanes trigamma_difference_of(Lanes x, Lanes n, bint excess) noexcept nogil:
    cdef Lanes z = x + 1.0, share = n / (x + n), result, plain
    cdef Lanes u = 1.0 / z, v = 1.0 / (z + n), t = n / z
    cdef Lanes slope = mul_add(u + v, 0.5, trigamma_remainder_slope(u, v))
    if excess:
        result = (n - 1.0) * share * u * (3.0 - u - share) / x / x + t * v * (t - slope)
    else:
        result = share * (share - 2.0) / x / x - t * v * (slope + 1.0)
    if unlikely(not all_lanes(is_regular(x, n))):
        plain = plain_difference(2, x, n)
        result = where(is_regular(x, n), result, plain + n / x / x if excess else plain)
    return result


cdef inline Lanes trigamma_difference(Lanes x, Lanes n) noexcept nogil:
    """3.5 eps."""
    return trigamma_difference_of(x, n, False)


cdef inline Lanes trigamma_excess(Lanes x, Lanes n) noexcept nogil:
    """4.5 eps."""
    return trigamma_difference_of(x, n, True)
