# One class's term of a loss on logits, as a function of its surprisal, -log(p), with that term's
# derivatives. loops/rows/softmax_losses.pxi has the chain rule. A target of 0 always gives 0.

from fastloss._kernels.loops.rows.softmax cimport Softmax, complement, without_headroom
from fastloss._kernels.math.arithmetic cimport div_or_zero, mul_or_zero
from fastloss._kernels.math.log cimport log_unit
from fastloss._kernels.math.power cimport power_unit
from fastloss._kernels.simd cimport *


cdef cppclass ClassTerm[V]:
    V value
    V slope
    V curvature


cdef inline Lanes cross_entropy_term(Lanes target, Lanes surprisal) noexcept nogil:
    """Its slope is the target, as is that of `kl_term`."""
    return mul_or_zero(target, surprisal)


cdef inline Lanes kl_term(Lanes target, Lanes surprisal) noexcept nogil:
    return mul_or_zero(target, log_unit(target) + surprisal)


cdef inline ClassTerm[Lanes] focal_term(
    double gamma, Lanes target, Lanes surprisal, Lanes its_exponential, Softmax[Lanes]* s
) noexcept nogil:
    cdef ClassTerm[Lanes] t
    cdef Lanes p = without_headroom(its_exponential) / s.total
    cdef Lanes not_p = complement(its_exponential, s) / s.total
    cdef Lanes factor = target * power_unit(not_p, gamma)
    # This stays within [0, 1], where (1 - p)^(gamma - 1) would overflow.
    cdef Lanes rate = where(not_p < 1e-17, 1.0, mul_or_zero(p, surprisal) / not_p)
    t.value = mul_or_zero(factor, surprisal)
    t.slope = factor * mul_add(rate, gamma, 1.0)
    t.curvature = mul_or_zero(
        div_or_zero(factor * p * gamma, not_p), mul_add(rate, gamma - 1, 2.0 - surprisal)
    )
    return t
