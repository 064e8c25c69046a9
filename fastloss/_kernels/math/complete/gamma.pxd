# log|gamma(x)| and its first two derivatives.
#
# Method: Stirling's series, with fitted remainders (see coefficients.pxd). The derivatives take it
# at x + 1, and step back by the recurrence. Below 4, gammaln is a rational function with its two
# roots factored out. A negative x is reflected (DLMF 5.5.3, 5.5.4 and 5.15.6).

from libc.math cimport INFINITY, NAN

from fastloss._kernels.math.complete.coefficients cimport (
    digamma_remainder, gammaln_middle, sine_series, stirling_series, trigamma_remainder,
)
from fastloss._kernels.math.complete.log cimport log, log1pmx
from fastloss._kernels.simd cimport *


cdef inline Lanes off_pole(Lanes x) noexcept nogil:
    """x less the nearest whole number. An infinity counts as whole."""
    return where(rounded(x) == x, 0.0, x - rounded(x))


cdef inline Lanes sine_over_pi(Lanes r) noexcept nogil:
    """sin(pi r) / pi for |r| <= 1/2."""
    cdef Lanes w = r * r
    return mul_add(r * w, sine_series(w), r)


cdef inline Lanes gammaln(Lanes x) noexcept nogil:
    """3 eps. For x < 0 that is relative to 1 + |gammaln(1 - x)| + |gammaln(x)|."""
    cdef Lanes size = magnitude(x)
    cdef Lanes logarithm = log(size), u = 1.0 / size, r
    cdef Lanes rest = mul_add(u, stirling_series(u * u), 0.4189385332046727)  # log(2 pi / e) / 2
    cdef Lanes result = mul_add(size - 0.5, logarithm - 1.0, rest), step, less_two, ratio
    cdef Mask[Lanes] small = size < 0.5
    if any_lane(size < 4.0):
        step = where(small, 1.0, 0.0)  # gammaln(x) = gammaln(x + 1) - log(x)
        less_two = size + (step - 2.0)
        ratio = mul_add(gammaln_middle(size + step), less_two, 0.42278433509846713)
        ratio = mul_add((size + (step - 1.0)) * less_two, ratio, where(small, -logarithm, 0.0))
        result = where(size < 4.0, ratio, result)
    if unlikely(any_lane(x < 0.0)):
        r = magnitude(off_pole(x))
        result = where(x < 0.0, -(result + logarithm) - log(sine_over_pi(r)), result)
        result = where((x < 0.0) & (r == 0.0), where(x == -INFINITY, x, INFINITY), result)
    return result


cdef inline Lanes digamma(Lanes x) noexcept nogil:
    """2 eps, absolute for a result within 1. For x < 0, 4 eps of |result| + 1 + log(1 - x)."""
    cdef Lanes z = magnitude(x) + 1.0
    cdef Lanes u = 1.0 / z, r, cotangent
    cdef Lanes at_z = log(z) + minus_mul_add(u, 0.5, digamma_remainder(u))
    cdef Lanes result = at_z - 1.0 / x
    if unlikely(any_lane(x < 0.0)):
        r = off_pole(x)
        cotangent = sine_over_pi(0.5 - magnitude(r)) * 3.141592653589793 / sine_over_pi(r)
        result = where(x < 0.0, where(r == 0.0, NAN, at_z - cotangent), result)
    return result


cdef inline Lanes trigamma(Lanes x) noexcept nogil:
    """2 eps. For x < 0 it is 4."""
    cdef Lanes u = 1.0 / (magnitude(x) + 1.0), inverse = 1.0 / x
    cdef Lanes at_z = u + mul_add(u * 0.5, u, trigamma_remainder(u))
    if unlikely(any_lane(x < 0.0)):
        inverse = where(x < 0.0, 1.0 / sine_over_pi(off_pole(x)), inverse)
        at_z = where(x < 0.0, -at_z, at_z)
    return mul_add(inverse, inverse, at_z)


cdef inline Lanes digamma_minus_log(Lanes x) noexcept nogil:
    """digamma(x) - log(x), so NaN for x < 0. 2.5 eps."""
    cdef Mask[Lanes] small = x < 1.0
    cdef Lanes u = 1.0 / where(small, x + 1.0, x), inverse
    cdef Lanes result = minus_mul_add(u, 0.5, digamma_remainder(u))
    if any_lane(small):
        inverse = 1.0 / magnitude(x)
        result = where(small, result + log1pmx(inverse), result)
        result = where(x < 0.0, NAN, where(inverse == INFINITY, -INFINITY, result))
    return result


cdef inline Lanes trigamma_minus_inverse(Lanes x) noexcept nogil:
    """trigamma(x) - 1 / x, the derivative of the last, and NaN where that is. 3 eps."""
    cdef Lanes u = 1.0 / (x + 1.0)
    return where(x < 0.0, NAN, u / x / x + mul_add(u * 0.5, u, trigamma_remainder(u)))
