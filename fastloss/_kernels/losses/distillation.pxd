# One class's term of a divergence between two softmaxes, in forms that do not cancel.
#
# p and q are the two probabilities, times any common factor, and x = log(q/p). Where q is close
# to p their difference has lost its digits, so it is rebuilt from x, which has not. Every term is
# at least 0. With a the `slope`, the gradient is a - sum(a) times the student's probability.

from fastloss._kernels.math.arithmetic cimport smallest_normal
from fastloss._kernels.math.log cimport log1p_unit
from fastloss._kernels.simd cimport *


cdef cppclass DivergenceTerm[V]:
    V value
    V slope


cdef inline Lanes exp_remainder(Lanes x) noexcept nogil:
    """exp(x) - 1 - x for |x| <= 1, by Taylor's series: its even and its odd terms side by side."""
    cdef Lanes square = x * x, even = splat(x, 1 / 3628800.0), odd = splat(x, 1 / 362880.0)
    if Lanes is not f32:
        even = mul_add(square, 1 / 6402373705728000.0, 1 / 20922789888000.0)
        even = mul_add(mul_add(even, square, 1 / 87178291200.0), square, 1 / 479001600.0)
        even = mul_add(even, square, 1 / 3628800.0)
        odd = mul_add(square, 1 / 355687428096000.0, 1 / 1307674368000.0)
        odd = mul_add(mul_add(odd, square, 1 / 6227020800.0), square, 1 / 39916800.0)
        odd = mul_add(odd, square, 1 / 362880.0)
    even = mul_add(mul_add(mul_add(even, square, 1 / 40320.0), square, 1 / 720.0), square, 1 / 24.0)
    odd = mul_add(mul_add(mul_add(odd, square, 1 / 5040.0), square, 1 / 120.0), square, 1 / 6.0)
    return mul_add(mul_add(even, x, odd), x, 0.5) * square


cdef inline DivergenceTerm[Lanes] kl_term(
    Lanes p, Lanes q, Lanes x, bint p_is_student
) noexcept nogil:
    """q - p - p x, of KL(p, q). The added q - p sums to 0, and takes out the first order."""
    cdef DivergenceTerm[Lanes] t
    cdef Mask[Lanes] near = magnitude(x) < 1.0
    t.value = where(near, p * exp_remainder(x), minus_mul_add(p, x, q - p))
    t.slope = -(p * x) if p_is_student else where(near, mul_add(p, x, t.value), q - p)
    return t


cdef inline DivergenceTerm[Lanes] jensen_shannon_term(Lanes p, Lanes q, Lanes x) noexcept nogil:
    """(p log(p/m) + q log(q/m)) / 2 at m = (p + q)/2, for the student q. One logarithm does.

    Near, it is L = log(m^2 / (p q)), and log(q/m) = (x - L)/2. Far, it is L = log(max(p, q)/m).
    """
    cdef DivergenceTerm[Lanes] t
    cdef Mask[Lanes] near = magnitude(x) < 1.0
    cdef Lanes growth = x + exp_remainder(x), both = p + q  # q/p - 1
    cdef Lanes logarithm = log1p_unit(
        where(near, growth * growth, magnitude(q - p))
        / where(near, mul_add(growth, 4.0, 4.0), larger(both, smallest_normal(p)))
    )
    t.value = where(
        near,
        minus_mul_add(both, logarithm, p * growth * x) * 0.5,
        minus_mul_add(smaller(p, q), magnitude(x), both * logarithm),
    ) * 0.5
    t.slope = q * 0.5 * where(near, (x - logarithm) * 0.5, logarithm + smaller(x, 0.0))
    return t
