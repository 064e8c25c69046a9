# Constants that depend on the precision, and products and quotients in which 0 wins.

from libc.float cimport DBL_MIN, FLT_MIN

from fastloss._kernels.simd cimport *


cdef inline Lanes by_precision(Lanes like, double single, double double_) noexcept nogil:
    if Lanes is f32:
        return splat(like, single)
    else:
        return splat(like, double_)


cdef inline Lanes smallest_normal(Lanes like) noexcept nogil:
    return by_precision(like, FLT_MIN, DBL_MIN)


cdef inline Lanes mul_or_zero(Lanes factor, Lanes x) noexcept nogil:
    """factor * x, where 0 times an infinity is 0."""
    return where(factor != 0.0, factor * x, 0.0)


cdef inline Lanes mul_or_redo(Lanes factor, Lanes x) noexcept nogil:
    """`mul_or_zero` on `wide`. Elsewhere 0 times an infinity is NaN, and the block is redone."""
    if Lanes is wide:
        return mul_or_zero(factor, x)
    else:
        return factor * x


cdef inline Lanes mul_add_or_redo(Lanes factor, Lanes x, Lanes addend) noexcept nogil:
    if Lanes is wide:
        return mul_or_zero(factor, x) + addend
    else:
        return mul_add(factor, x, addend)


cdef inline Lanes div_or_zero(Lanes numerator, Lanes x) noexcept nogil:
    """numerator / x, where 0 / 0 is 0."""
    return where(numerator != 0.0, numerator / x, 0.0)
