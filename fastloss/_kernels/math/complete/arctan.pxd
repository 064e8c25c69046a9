# arctan.
#
# Method: a turn of 0, pi/4 or pi/2 takes |x| to within 1/2 of 0, where a polynomial serves.

from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.math.complete.coefficients cimport arctan_series
from fastloss._kernels.simd cimport *


cdef inline Lanes arctan(Lanes x) noexcept nogil:
    """1.5 eps."""
    cdef Lanes size = magnitude(x)
    cdef Mask[Lanes] steep = size > 2.0
    cdef Lanes turned = where(size > 0.5, 1.0, 0.0)
    cdef Lanes s = where(steep, -1.0, size - turned) / where(
        steep, size, mul_add(size, turned, 1.0)
    )
    cdef Lanes w = s * s, eighths = where(steep, 2.0, turned)
    # pi/4 as a float, and what that leaves.
    cdef Lanes rest = eighths * by_precision(x, -2.1855695e-08, 3.061616997868383e-17)
    rest = s + mul_add(s * w, arctan_series(w), rest)
    return times_sign(mul_add(eighths, 0.7853981633974483, rest), x)
