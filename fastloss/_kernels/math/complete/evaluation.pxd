# What the functions here are evaluated with: polynomials, exact products and calls out of line.

from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.simd cimport *


cdef extern from "simd/polynomial.hpp" namespace "simd" nogil:
    cdef cppclass Secant[V]:
        V value
        V slope

    V horner[V](V x, ...)
    V polynomial[V](V x, ...)
    Secant[V] secant[V](V u, V v, ...)

cdef extern from * nogil:
    """
    // The compiler cannot inline through a volatile pointer, so all such calls share one copy.
    template <class F, class V> static inline V out_of_line(F function, const V& x) {
      F volatile opaque = function;
      return opaque(x);
    }
    """
    V out_of_line[F, V](F function, V x)


cdef inline Lanes quotient_slope(Lanes u, Lanes v, Secant[Lanes] p, Secant[Lanes] q) noexcept nogil:
    """(P(u) / Q(u) - P(v) / Q(v)) / (u - v), for u >= v."""
    cdef Lanes q_at_u = mul_add(q.slope, u - v, q.value)
    return minus_mul_add(p.value, q.slope, p.slope * q.value) / (q_at_u * q.value)


cdef inline Lanes high_half(Lanes x) noexcept nogil:
    """x rounded to half its digits (Veltkamp). NaN near the largest float."""
    cdef Lanes raised = x * by_precision(x, 2.0 ** 12 + 1, 2.0 ** 27 + 1)
    return raised - (raised - x)


cdef inline Lanes product_error(Lanes a, Lanes b) noexcept nogil:
    """The exact a * b, less the rounded one (Dekker)."""
    cdef Lanes product = a * b, a_high, b_high, a_low, b_low
    if Lanes is not wide:
        if has_fused_mul_add:
            return mul_add(a, b, -product)
    a_high, b_high = high_half(a), high_half(b)
    a_low, b_low = a - a_high, b - b_high
    return (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low
