# Pieces of polynomials. They are summed in pairs (Estrin's scheme), not by Horner's rule: a CPU
# overlaps short chains far better.

from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.simd cimport *


cdef inline FastLanes padded_square(FastLanes s) noexcept nogil:
    """s^2 plus a negligible constant, which keeps a tiny s from making slow subnormals."""
    return mul_add(s, s, by_precision(s, 1e-10, 1e-20))


cdef inline FastLanes quadratic(
    FastLanes x, FastLanes square, double c0, double c1, double c2
) noexcept nogil:
    return mul_add(square, c2, mul_add(x, c1, c0))


cdef inline FastLanes cubic(
    FastLanes x, FastLanes square, double c0, double c1, double c2, double c3
) noexcept nogil:
    return mul_add(mul_add(x, c3, c2), square, mul_add(x, c1, c0))
