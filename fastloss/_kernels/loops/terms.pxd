# What a formula fills in. It computes everything; inlining drops what a loop does not use.
#
# On f32 and f64 a formula need only be right where its value comes out finite, and must let
# a NaN input reach the value. All else is redone on `wide`, where it gives limits.

from fastloss._kernels.driver.block cimport *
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

    bint has_stand_in
    V stand_in  # A positive curvature for boosting, where `hess` can be zero or negative.

    V odds  # An input for the losses on a logit: its `lesser_odds`.
    V second  # An input: the block's SECOND array, if it has one.
    bint paired  # The second input is a prediction, with these derivatives.
    V second_grad
    V second_hess
    V cross_hess


cdef inline Terms[Lanes] blank_terms(Lanes like) noexcept nogil:
    cdef Terms[Lanes] t
    t.value = t.grad = t.hess = t.stand_in = splat(like, 0.0)
    t.odds = t.second = t.second_grad = t.second_hess = t.cross_hess = splat(like, 0.0)
    t.truth_domain = t.pred_domain = REAL
    t.has_stand_in = t.paired = t.grad_may_overflow = t.has_doubts = False
    return t


cdef inline void use_stand_in(Lanes curvature, Terms[Lanes]* t) noexcept nogil:
    t.has_stand_in = True
    t.stand_in = curvature


cdef inline void redo_where(Lanes like, Mask[Lanes] doubtful, Terms[Lanes]* t) noexcept nogil:
    t.has_doubts = True
    t.doubtful = doubtful
