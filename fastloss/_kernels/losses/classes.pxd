# One class's term of a class loss, given that class's target. A target of 0 always gives 0.

from fastloss._kernels.losses.binary cimport Clip, is_clipped
from fastloss._kernels.loops.terms cimport *
from fastloss._kernels.math.arithmetic cimport div_or_zero, mul_or_zero
from fastloss._kernels.math.log cimport log_unit
from fastloss._kernels.math.log_ratio cimport log_ratio_unit
from fastloss._kernels.math.power cimport power_unit
from fastloss._kernels.simd cimport *


# On probabilities. Derivatives are with respect to p.

cdef struct CategoricalCrossEntropy:
    double smoothing
    Clip clip


cdef inline void categorical_cross_entropy(
    CategoricalCrossEntropy loss, Lanes target, Lanes p, Terms[Lanes]* t
) noexcept nogil:
    cdef Lanes surprise = 0.0 - log_unit(p)
    t.grad = div_or_zero(-target, p)
    if loss.clip.eps > 0:
        surprise = where(is_clipped(loss.clip, p), loss.clip.minus_log_eps, surprise)
        t.grad = where(is_clipped(loss.clip, p), 0.0, t.grad)
    t.value = mul_or_zero(target, surprise)
    t.hess = div_or_zero(-t.grad, p)


cdef struct KLDivergence:
    double unused


cdef inline void kl_divergence(Lanes target, Lanes p, Terms[Lanes]* t) noexcept nogil:
    t.value = mul_or_zero(target, log_ratio_unit(target, p))
    t.grad = where(target != 0.0, -(target / p), 0.0)
    t.hess = div_or_zero(-t.grad, p)


cdef struct Entropy:
    double unused


cdef inline void entropy(Lanes p, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes surprise = 0.0 - log_unit(p)
    t.value = mul_or_zero(p, surprise)
    t.grad = surprise - 1.0
    t.hess = -1.0 / p


# On logits. Derivatives are with respect to surprise = -log(p); softmax.pxi has the chain rule.

cdef struct SoftmaxCrossEntropy:
    double smoothing
    double z_loss


cdef inline void softmax_cross_entropy(
    Lanes target, Lanes surprise, Terms[Lanes]* t
) noexcept nogil:
    t.value = mul_or_zero(target, surprise)
    t.grad = target


cdef struct SoftmaxKLDivergence:
    double unused


cdef inline void softmax_kl_divergence(
    Lanes target, Lanes surprise, Terms[Lanes]* t
) noexcept nogil:
    t.value = mul_or_zero(target, log_unit(target) + surprise)
    t.grad = target


cdef struct SoftmaxFocal:
    double gamma


cdef inline void softmax_focal(
    SoftmaxFocal loss, Lanes target, Lanes surprise, Lanes p, Lanes not_p, Terms[Lanes]* t
) noexcept nogil:
    cdef Lanes factor = target * power_unit(not_p, loss.gamma)
    # This stays within [0, 1], where (1 - p)^(gamma - 1) would overflow.
    cdef Lanes rate = where(not_p < 1e-17, 1.0, mul_or_zero(p, surprise) / not_p)
    t.value = mul_or_zero(factor, surprise)
    t.grad = factor * mul_add(rate, loss.gamma, 1.0)
    t.hess = mul_or_zero(
        div_or_zero(factor * p * loss.gamma, not_p), mul_add(rate, loss.gamma - 1, 2.0 - surprise)
    )
