# Losses of one binary target.

from fastloss._kernels.block cimport PROBABILITY, SIGN_LABEL, TARGET_PROBABILITY
from fastloss._kernels.loops.terms cimport Terms, mul_to_limit, redo_where, use_stand_in
from fastloss._kernels.math.arithmetic cimport (
    by_precision, div_or_zero, mul_or_zero, smallest_normal,
)
from fastloss._kernels.math.log cimport log1p_or_redo, log1p_unit, log_of_sum, log_or_redo
from fastloss._kernels.math.power cimport power_unit
from fastloss._kernels.simd cimport *


cdef struct Clip:
    double eps
    double eps_single  # The least float32 >= eps: it orders float32 values as eps itself does.
    double minus_log_eps
    double minus_log_complement  # -log(1 - eps)


cdef inline Mask[Lanes] is_clipped(Clip clip, Lanes p) noexcept nogil:
    return p < by_precision(p, clip.eps_single, clip.eps)


cdef struct BinaryCrossEntropy:
    Clip clip


cdef inline void binary_cross_entropy(
    BinaryCrossEntropy loss, Lanes y, Lanes p, Terms[Lanes]* t
) noexcept nogil:
    cdef Clip clip = loss.clip
    cdef Lanes not_y = 1.0 - y, not_p = 1.0 - p, signed_p, pull_up, pull_down
    cdef Mask[Lanes] positive = y == 1.0, low, high
    t.truth_domain, t.pred_domain = TARGET_PROBABILITY, PROBABILITY
    t.grad_may_overflow = True
    t.at_pole = (p == 0.0) | (p == 1.0)
    if all_lanes(positive | (y == 0.0)):  # Hard labels need one logarithm, not two.
        signed_p = where(positive, p, -p)
        t.value = 0.0 - log_of_sum(not_y, signed_p)
        t.grad = where(positive, -1.0, 1.0) / (not_y + signed_p)
        t.hess = t.grad * t.grad
    else:
        t.value = 0.0 - mul_or_zero(y, log_or_redo(p)) - mul_or_zero(not_y, log1p_or_redo(-p))
        p = magnitude(p)  # Not -0, which would turn an infinite slope round.
        pull_up, pull_down = div_or_zero(y, p), div_or_zero(not_y, not_p)
        t.grad = pull_down - pull_up
        t.hess = div_or_zero(pull_up, p) + div_or_zero(pull_down, not_p)
    if clip.eps > 0:
        # Comparing 1 - p, which is exact there, works where 1 - eps is not a float.
        low, high = is_clipped(clip, p), is_clipped(clip, not_p)
        t.value = where(
            low | high,
            where(low, y, not_y) * clip.minus_log_eps
            + where(low, not_y, y) * clip.minus_log_complement,
            t.value,
        )
        t.grad = where(low | high, 0.0, t.grad)
        t.hess = where(low | high, 0.0, t.hess)


cdef cppclass Sigmoid[V]:
    # Seen from the less likely class, so that a confident, correct logit keeps its digits.
    Mask[V] negative
    V unlikely  # sigmoid(-|z|)
    V likely
    V softplus  # -log(likely)


cdef inline Sigmoid[Lanes] sigmoid(Lanes z, Lanes odds) noexcept nogil:
    cdef Sigmoid[Lanes] s
    s.negative = z < 0.0
    s.unlikely = odds / (odds + 1.0)
    s.likely = 1.0 - s.unlikely
    s.softplus = log1p_unit(odds)
    return s


cdef inline void logistic_loss(
    Lanes z, Lanes on_one, Lanes on_zero, Lanes both, Sigmoid[Lanes]* s, Terms[Lanes]* t
) noexcept nogil:
    """-on_one * log(p) - on_zero * log(1 - p), where `both` is the sum of the two weights."""
    cdef Lanes against = where(s.negative, on_one, on_zero)
    cdef Lanes slope = minus_mul_add(both, s.unlikely, against)
    t.truth_domain = TARGET_PROBABILITY
    t.value = mul_add(both, s.softplus, mul_to_limit(against, magnitude(z), t))
    t.grad = where(s.negative, -slope, slope)
    t.hess = both * s.unlikely * s.likely


cdef struct SigmoidOptions:
    bint has_options
    double kept  # 1 - label_smoothing
    double spread  # label_smoothing / 2
    double pos_weight  # 1 when it comes as an array.


cdef inline void sigmoid_cross_entropy(
    SigmoidOptions loss, Lanes y, Lanes z, Lanes pos_weights, Terms[Lanes]* t
) noexcept nogil:
    cdef Sigmoid[Lanes] s = sigmoid(z, t.odds)
    cdef Lanes on_one = y, on_zero = 1.0 - y, both = splat(y, 1.0)
    if loss.has_options:
        on_one = mul_add(on_one, loss.kept, loss.spread)
        on_one = on_one * (pos_weights * loss.pos_weight)
        on_zero = mul_add(on_zero, loss.kept, loss.spread)
        both = on_one + on_zero
    logistic_loss(z, on_one, on_zero, both, &s, t)
    if loss.has_options:  # pos_weight can lift a result out of underflow.
        redo_where(z, (s.unlikely < smallest_normal(z)) & (both > 1.0), t)


cdef struct SigmoidFocal:
    double gamma
    double on_one  # alpha, or 1
    double on_zero


cdef inline void sigmoid_focal(SigmoidFocal loss, Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Sigmoid[Lanes] s = sigmoid(z, t.odds)
    cdef Lanes not_y = 1.0 - y
    cdef Lanes p = where(s.negative, s.unlikely, s.likely)
    cdef Lanes not_p = where(s.negative, s.likely, s.unlikely)
    cdef Lanes miss = mul_add(y, not_p, not_y * p)  # 1 - p_t, with no subtraction.
    cdef Lanes focus = power_unit(miss, loss.gamma)
    cdef Lanes factor = mul_add(y, loss.on_one, not_y * loss.on_zero) * focus
    # d log(miss)/dz stays within [-1, 1], where miss^(gamma - 1) would overflow.
    cdef Lanes rate = div_or_zero((not_y - y) * (p * not_p), miss)
    logistic_loss(z, y, not_y, splat(y, 1.0), &s, t)
    cdef Lanes drift = mul_to_limit(rate, t.value, t) * loss.gamma
    cdef Lanes bend = mul_add(rate, loss.gamma - 1, not_p - p)
    # The exact curvature turns negative for badly wrong predictions: leave out what bends it.
    cdef Lanes convex = t.hess + magnitude(rate * t.grad) * (2 * loss.gamma)
    use_stand_in(factor * (convex + larger(drift * bend, 0.0)), t)
    t.hess = factor * mul_add(drift, bend, mul_add(rate * t.grad, 2 * loss.gamma, t.hess))
    t.grad = factor * (t.grad + drift)
    # A huge logit against a soft target can outweigh an underflow.
    redo_where(z, (focus < smallest_normal(z)) & (t.value > 1.0), t)
    t.value = mul_to_limit(factor, t.value, t)


cdef inline void hinge(Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes slope = where(y > 0.0, -1.0, 1.0)
    cdef Lanes shortfall = mul_add(slope, z, 1.0)
    t.truth_domain = SIGN_LABEL
    t.value = where(shortfall <= 0.0, 0.0, shortfall)
    t.grad = where(shortfall <= 0.0, 0.0, slope)
    use_stand_in(splat(y, 1.0), t)


cdef inline void squared_hinge(Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    hinge(y, z, t)
    t.hess = magnitude(t.grad + t.grad)
    t.grad = (t.grad + t.grad) * t.value
    t.value = t.value * t.value
    use_stand_in(splat(y, 2.0), t)


# The two functions of `fastloss.special` return their result where a loss puts its gradient.

cdef inline void expit(Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Sigmoid[Lanes] s = sigmoid(z, t.odds)
    t.value = t.grad = where(s.negative, s.unlikely, s.likely)


cdef inline void log_expit(Lanes z, Terms[Lanes]* t) noexcept nogil:
    t.value = t.grad = smaller(z, 0.0) - sigmoid(z, t.odds).softplus
