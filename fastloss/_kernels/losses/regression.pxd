# Losses of the residual r = pred - y.

from libc.math cimport INFINITY

from fastloss._kernels.loops.terms cimport Terms, note_flush, redo_where, use_stand_in
from fastloss._kernels.math.exp cimport exp_or_zero
from fastloss._kernels.math.exponents cimport ln2_head, ln2_tail
from fastloss._kernels.math.log cimport log1p_unit
from fastloss._kernels.math.roots cimport inverse_root, root_plus_one
from fastloss._kernels.simd cimport *


cdef inline void squared_error(Lanes r, Terms[Lanes]* t) noexcept nogil:
    t.value = r * r
    t.grad = r + r
    t.hess = splat(r, 2.0)


cdef struct Pinball:
    double under  # The slope where the prediction is too low: the quantile.
    double over


cdef inline void pinball(Pinball loss, Lanes r, Terms[Lanes]* t) noexcept nogil:
    t.grad = where(r > 0.0, loss.over, where(r < 0.0, -loss.under, 0.0))
    t.value = magnitude(t.grad * r)
    if t.with_limits:
        t.value = where((t.grad == 0.0) & (r == r), 0.0, t.value)
    # The parabola that touches the loss here and at -r, and lies above it.
    use_stand_in(0.5 * (loss.under + loss.over) / magnitude(r), t)


cdef struct Huber:
    double delta


cdef inline void huber(Huber loss, Lanes r, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes size = magnitude(r)
    cdef Lanes slope = smaller(size, loss.delta)
    t.value = slope * minus_mul_add(slope, 0.5, size)
    t.grad = times_sign(slope, r)
    t.hess = where(size <= loss.delta, 1.0, 0.0)
    if t.with_limits:
        t.value = where(size == INFINITY, INFINITY, t.value)
    # The parabola that touches the loss here and lies above it, as in reweighted least squares.
    use_stand_in(where(size <= loss.delta, 1.0, slope / size), t)


cdef struct PseudoHuber:
    double delta
    double inverse_delta


cdef inline void pseudo_huber(PseudoHuber loss, Lanes r, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes x = r / loss.delta if Lanes is wide else r * loss.inverse_delta
    cdef Lanes square = mul_add(x, x, 1.0)
    cdef Lanes inverse = inverse_root(square)
    # sqrt(1 + x^2) - 1 cancels for small x; x^2 / (sqrt(1 + x^2) + 1) does not.
    t.value = r * (r / root_plus_one(square, inverse))
    t.grad = r * inverse
    t.hess = inverse * inverse * inverse
    use_stand_in(inverse, t)
    redo_where(r, square == INFINITY, t)
    if t.with_limits:
        t.value = where(square == INFINITY, magnitude(r) * loss.delta, t.value)
        t.grad = where(square == INFINITY, times_sign(splat(r, loss.delta), r), t.grad)
        t.hess = where(square == INFINITY, 0.0, t.hess)
        t.stand_in = where(square == INFINITY, 0.0, t.stand_in)


cdef inline Lanes cosh_minus_one(Lanes square) noexcept nogil:
    """cosh(r) - 1 from r^2 <= 1, by its Taylor series."""
    cdef Lanes p = splat(square, 1 / 3628800.0)
    if Lanes is not f32:
        p = mul_add(square, 1 / 6402373705728000.0, 1 / 20922789888000.0)
        p = mul_add(p, square, 1 / 87178291200.0)
        p = mul_add(p, square, 1 / 479001600.0)
        p = mul_add(p, square, 1 / 3628800.0)
    p = mul_add(p, square, 1 / 40320.0)
    p = mul_add(p, square, 1 / 720.0)
    p = mul_add(p, square, 1 / 24.0)
    return mul_add(p * square, square, square * 0.5)


cdef inline Lanes sinh_unit(Lanes r, Lanes square) noexcept nogil:
    """sinh(r) for |r| <= 1, by its Taylor series."""
    cdef Lanes p = splat(r, 1 / 39916800.0)
    if Lanes is not f32:
        p = mul_add(square, 1 / 355687428096000.0, 1 / 1307674368000.0)
        p = mul_add(p, square, 1 / 6227020800.0)
        p = mul_add(p, square, 1 / 39916800.0)
    p = mul_add(p, square, 1 / 362880.0)
    p = mul_add(p, square, 1 / 5040.0)
    p = mul_add(p, square, 1 / 120.0)
    p = mul_add(p, square, 1 / 6.0)
    return mul_add(p * square, r, r)


cdef inline void log_cosh(Lanes r, Terms[Lanes]* t) noexcept nogil:
    # |r| - log(2) + log1p(exp(-2|r|)) cancels near 0, so there it is log1p(cosh(r) - 1).
    cdef Lanes size = magnitude(r), square = r * r
    cdef Mask[Lanes] near = size < 1.0
    cdef Lanes excess = where(near, cosh_minus_one(square), exp_or_zero(size * -2.0))
    cdef Lanes total = excess + 1.0
    t.value = where(near, 0.0, (size - ln2_head(r)) - ln2_tail(r)) + log1p_unit(excess)
    t.grad = where(near, sinh_unit(r, square), times_sign(1.0 - excess, r)) / total
    t.hess = where(near, 1.0, excess * 4.0) / (total * total)
    note_flush(where(near, 1.0, excess), size * -2.0, t)
    use_stand_in(where(size > 1e-8, t.grad / r, 1.0), t)
