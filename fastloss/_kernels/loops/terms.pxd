# What a formula fills in. It computes everything; inlining drops what a loop does not use.
#
# On f32 and f64 a formula need only be right where its value comes out finite, and must let
# a NaN input reach the value. A block that fails is run again `with_limits`, where an infinite
# input must give the limit; and what overflows on the way, again on wider lanes.

from libc.math cimport INFINITY

from fastloss._kernels.block cimport REAL, Domain
from fastloss._kernels.math.arithmetic cimport mul_or_zero, smallest_normal
from fastloss._kernels.math.exp cimport exp_or_redo, exp_or_zero
from fastloss._kernels.simd cimport *


cdef cppclass Terms[V]:
    V value
    V grad
    V hess
    Domain truth_domain
    Domain pred_domain
    bint grad_may_overflow  # Although the value does not.
    bint has_doubts
    Mask[V] doubtful  # Lanes to redo although their results are finite.
    bint may_flush
    Mask[V] flushed  # Lanes where `exp_or_zero` gave a 0 that a large weight would show.
    Mask[V] at_pole  # Lanes whose value may be infinite although their inputs are not.
    bint plain_weights  # As in scikit-learn: they may be negative, and 0 hides no NaN.

    bint has_stand_in
    V stand_in  # A positive curvature for boosting, where `hess` can be zero or negative.

    # Inputs.
    bint with_limits
    V odds  # For the losses on a logit: its `lesser_odds`.

    # A formula of several predictions has Terms for each, with the value and flags in the first.
    V pred
    V direction  # This column's entry of v, in a Hessian product.
    V cross  # What the other columns add to this one's entry of that product.


cdef inline Terms[Lanes] blank_terms(Lanes like) noexcept nogil:
    cdef Terms[Lanes] t
    t.value = t.grad = t.hess = t.stand_in = splat(like, 0.0)
    t.odds = t.pred = t.direction = t.cross = splat(like, 0.0)
    t.at_pole = t.value != t.value
    t.truth_domain = t.pred_domain = REAL
    t.has_stand_in = t.grad_may_overflow = t.has_doubts = t.plain_weights = False
    t.may_flush, t.with_limits = False, Lanes is wide
    return t


cdef inline Lanes lowest_exponent(Lanes like) noexcept nogil:
    """Below it, no product with the truth, a weight and a vector lifts exp out of underflow."""
    return splat(like, -2900.0)


cdef inline void use_stand_in(Lanes curvature, Terms[Lanes]* t) noexcept nogil:
    t.has_stand_in = True
    t.stand_in = curvature


cdef inline void redo_where(Lanes like, Mask[Lanes] doubtful, Terms[Lanes]* t) noexcept nogil:
    t.has_doubts = True
    t.doubtful = doubtful


cdef inline void note_flush(Lanes exponential, Lanes exponent, Terms[Lanes]* t) noexcept nogil:
    """For an `exp_or_zero` that is a factor of the Hessian."""
    t.may_flush = True
    t.flushed = (exponential < smallest_normal(exponent)) & (exponent > lowest_exponent(exponent))


cdef inline Lanes mul_to_limit(Lanes factor, Lanes x, Terms[Lanes]* t) noexcept nogil:
    """factor * x. With limits, 0 times an infinity is 0."""
    return mul_or_zero(factor, x) if t.with_limits else factor * x


cdef inline Lanes exp_to_limit(Lanes x, Terms[Lanes]* t) noexcept nogil:
    """`exp_or_redo`. With limits it also reaches infinity, and 0 where no factor could lift it."""
    cdef Lanes result = exp_or_redo(x)
    if Lanes is not wide and t.with_limits:
        result = where(x < lowest_exponent(x), 0.0, where(x == INFINITY, x, result))
    return result


cdef inline Lanes lesser_odds(Lanes z) noexcept nogil:
    """Those of the less likely class, for a logit z."""
    return exp_or_zero(minus_magnitude(z))
