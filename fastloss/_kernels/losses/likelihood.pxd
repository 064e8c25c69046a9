# Negative log-likelihoods. z is the log of the mean.
#
# Each gradient is a difference of two terms. Far from the optimum a Newton step overshoots by their
# ratio, inside an exponential, so the stand-in is the larger term: a step is then at most 1.

from libc.math cimport INFINITY

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.loops.terms cimport *
from fastloss._kernels.math.arithmetic cimport div_or_zero, mul_or_redo
from fastloss._kernels.math.exp cimport exp_or_redo
from fastloss._kernels.simd cimport *


cdef inline Lanes or_infinity(Lanes value, Lanes exponential) noexcept nogil:
    """An exponential outgrows every other term, so inf - inf has the limit inf."""
    if Lanes is wide:
        return where(exponential == INFINITY, INFINITY, value)
    else:
        return value


cdef struct Poisson:
    double unused


cdef inline void poisson(Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes mean = exp_or_redo(z)
    t.truth_domain = NON_NEGATIVE
    t.value = or_infinity(mean - mul_or_redo(y, z), mean)
    t.grad = mean - y
    t.hess = mean
    use_stand_in(larger(mean, y), t)


cdef struct Gamma:
    double unused


cdef inline void gamma(Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes ratio = y * exp_or_redo(-z)
    t.truth_domain = POSITIVE
    t.value = or_infinity(z + ratio, ratio)
    t.grad = 1.0 - ratio
    t.hess = ratio
    use_stand_in(larger(ratio, 1.0), t)


cdef struct Tweedie:  # For a power other than 1 and 2.
    double power
    double two_minus_power
    double one_minus_power


cdef inline void tweedie(Tweedie loss, Lanes y, Lanes z, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes first = exp_or_redo(z * loss.two_minus_power), second
    if loss.power == 1.5:  # The exponents are opposite, so a division replaces an exp.
        second = div_or_zero(y, first) if Lanes is wide else y / first
    else:
        second = mul_or_redo(y, exp_or_redo(z * loss.one_minus_power))
    t.truth_domain = REAL if loss.power <= 0 else NON_NEGATIVE if loss.power < 2 else POSITIVE
    t.value = minus_mul_add(second, 1 / loss.one_minus_power, first * (1 / loss.two_minus_power))
    t.grad = first - second
    t.hess = minus_mul_add(second, loss.one_minus_power, first * loss.two_minus_power)
    use_stand_in(larger(first, magnitude(second)), t)
    if Lanes is wide:
        # Where both terms are infinite, the one with the steeper exponent wins.
        if all_lanes((first == INFINITY) & (magnitude(second) == INFINITY)):
            t.value = t.hess = t.stand_in = first
            t.grad = times_sign(first, z)


cdef struct Gaussian:
    double unused


cdef inline void gaussian(Lanes r, Terms[Lanes]* t) noexcept nogil:
    cdef Lanes log_var = t.second
    cdef Lanes precision = exp_or_redo(-log_var)
    t.grad = mul_or_redo(r, precision)
    t.second_hess = mul_or_redo(t.grad, r) * 0.5
    t.value = mul_add(log_var, 0.5, 0.9189385332046728) + t.second_hess  # log(2 pi) / 2
    t.value = or_infinity(t.value, t.second_hess)
    t.hess = precision
    t.paired = True
    t.second_grad = 0.5 - t.second_hess
    t.cross_hess = -t.grad
    t.grad_may_overflow = True
