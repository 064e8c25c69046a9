# The error function and its complement.
#
# Method: erfc(x) = 2 ndtr(-sqrt(2) x), as in normal.pxd, with the exponential taken from x itself.
# erf is 1 less that, or within 1 of 0 a polynomial.

from fastloss._kernels.math.complete.coefficients cimport erf_series, mills_remainder
from fastloss._kernels.math.complete.normal cimport capped_size, gaussian
from fastloss._kernels.simd cimport *


cdef inline Lanes erfc_divisor(Lanes size) noexcept nogil:
    """exp(-size^2) / erfc(size)."""
    return mul_add(size, 1.772453850905516, mills_remainder(size * 1.4142135623730951) * 0.5)


cdef inline Lanes erfc(Lanes x) noexcept nogil:
    """3 eps."""
    cdef Lanes tail = gaussian(x, 1.0) / erfc_divisor(capped_size(x))
    return where(x < 0.0, 2.0 - tail, tail)


cdef inline Lanes erf(Lanes x, Lanes bell) noexcept nogil:
    """erf(x), given exp(-x^2), which its derivative needs too. 1.5 eps."""
    cdef Lanes size = at_most(magnitude(x), splat(x, 7.0))
    cdef Lanes far = 1.0 - bell / erfc_divisor(size)
    cdef Lanes result = where(size < 1.0, mul_add(size, erf_series(size * size), size), far)
    return times_sign(result, x)
