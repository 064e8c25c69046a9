# Negative log-likelihoods. z is the log of the mean.
#
# Each gradient is a difference of two terms. Far from the optimum a Newton step overshoots by their
# ratio, inside an exponential, so the stand-in is the larger term: a step is then at most 1.

from libc.math cimport INFINITY

from fastloss._kernels.block cimport NON_NEGATIVE, POSITIVE, REAL
from fastloss._kernels.loops.terms cimport Terms, exp_to_limit, mul_to_limit, use_stand_in
from fastloss._kernels.math.arithmetic cimport div_or_zero
from fastloss._kernels.simd cimport *


cdef inline Lanes or_infinity(Lanes value, Lanes exponential, Terms[Lanes]* t) noexcept nogil:
    """An exponential outgrows every other term, so inf - inf has the limit inf."""
    return where(exponential == INFINITY, INFINITY, value) if t.with_limits else value


cdef inline void poisson(Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes mean = exp_to_limit(z, t)
    t.truth_domain = NON_NEGATIVE
    t.value = or_infinity(mean - mul_to_limit(y, z, t), mean, t)
    t.grad = mean - y
    t.hess = mean
    use_stand_in(larger(mean, y), t)


cdef inline void gamma(Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes ratio = y * exp_to_limit(-z, t)
    t.truth_domain = POSITIVE
    t.value = or_infinity(z + ratio, ratio, t)
    t.grad = 1.0 - ratio
    t.hess = ratio
    use_stand_in(larger(ratio, 1.0), t)


cdef struct Tweedie:  # For a power other than 1 and 2.
    double power
    double two_minus_power
    double one_minus_power


cdef inline void tweedie(Tweedie loss, Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes first = exp_to_limit(z * loss.two_minus_power, t), second
    cdef Mask[Lanes] both
    if loss.power == 1.5:  # The exponents are opposite, so a division replaces an exp.
        second = div_or_zero(y, first) if t.with_limits else y / first
    else:
        second = mul_to_limit(y, exp_to_limit(z * loss.one_minus_power, t), t)
    t.truth_domain = REAL if loss.power <= 0 else NON_NEGATIVE if loss.power < 2 else POSITIVE
    t.value = minus_mul_add(second, 1 / loss.one_minus_power, first * (1 / loss.two_minus_power))
    t.grad = first - second
    t.hess = minus_mul_add(second, loss.one_minus_power, first * loss.two_minus_power)
    use_stand_in(larger(first, magnitude(second)), t)
    if t.with_limits:
        # Where both terms are infinite, the one with the steeper exponent wins.
        both = (first == INFINITY) & (magnitude(second) == INFINITY)
        t.value, t.grad = where(both, first, t.value), where(both, times_sign(first, z), t.grad)
        t.hess = where(both, first, t.hess)


cdef inline void gaussian(Lanes r, Terms[Lanes]* t, Terms[Lanes]* log_var) noexcept nogil:
    cdef Lanes precision = exp_to_limit(-log_var.pred, t)
    t.grad = mul_to_limit(r, precision, t)
    t.hess = precision
    t.grad_may_overflow = True
    cdef Lanes half_square = mul_to_limit(t.grad, r, t) * 0.5
    t.value = mul_add(log_var.pred, 0.5, 0.9189385332046728) + half_square  # log(2 pi) / 2
    t.value = or_infinity(t.value, half_square, t)
    log_var.grad = 0.5 - half_square
    log_var.hess = half_square
    t.cross, log_var.cross = -t.grad * log_var.direction, -t.grad * t.direction
    use_stand_in(larger(half_square, 0.5), log_var)  # At least the Fisher information.
