# Errors that only the metrics use. Each is accurate for a near-perfect prediction, and is NaN
# outside its domain.

from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, fabs

from fastloss._kernels.math.arithmetic cimport mul_or_zero
from fastloss._kernels.math.exp cimport exp_or_redo
from fastloss._kernels.math.log cimport log1p_or_redo, log_or_redo
from fastloss._kernels.math.log_ratio cimport log_ratio
from fastloss._kernels.simd cimport *

cdef enum:
    SERIES_TERMS = 14  # Enough for an argument within 1/2.


cdef inline Lanes percentage_error(Lanes y, Lanes pred) noexcept nogil:
    return magnitude(pred - y) / larger(magnitude(y), DBL_EPSILON)


cdef inline Lanes squared_log_error(Lanes y, Lanes pred) noexcept nogil:
    # log1p(high) - log1p(low) as one logarithm, which does not cancel.
    cdef Lanes base = smaller(y, pred) + 1.0
    cdef Lanes difference = log1p_or_redo(magnitude(pred - y) / base)
    return where(base > 0.0, difference * difference, NAN)


cdef struct Deviance:
    double power
    double a  # 2 - power
    double b  # 1 - power
    double over_a
    double over_b
    double stretch  # max(1, |a|): the series converges fast in stretch * log(y / mean).
    double[SERIES_TERMS] series
    double[SERIES_TERMS] expm1_series


cdef inline Deviance deviance_of_power(double power) noexcept nogil:
    cdef Deviance d
    cdef double powers = 1, shrunk = 1, factorial = 1
    cdef int k
    d.power, d.a, d.b = power, 2 - power, 1 - power
    d.over_a, d.over_b, d.stretch = 1 / d.a, 1 / d.b, max(1.0, fabs(d.a))
    for k in range(SERIES_TERMS):
        d.expm1_series[k] = 1 / factorial
        factorial *= k + 2
        d.series[k] = powers / factorial  # (1 + a + ... + a^k) / stretch^k
        shrunk /= d.stretch
        powers = powers * (d.a / d.stretch) + shrunk
    return d


cdef inline Lanes pair_at(const double* c, Lanes x) noexcept nogil:
    return mul_add(x, c[1], c[0])


cdef inline Lanes series_at(const double* c, Lanes x) noexcept nogil:
    cdef Lanes x2 = x * x
    cdef Lanes x4 = x2 * x2
    cdef Lanes p = mul_add(pair_at(c + 10, x), x2, pair_at(c + 8, x))
    p = mul_add(pair_at(c + 12, x), x4, p)
    p = mul_add(p, x4, mul_add(pair_at(c + 6, x), x2, pair_at(c + 4, x)))
    return mul_add(p, x4, mul_add(pair_at(c + 2, x), x2, pair_at(c, x)))


cdef inline Lanes box_cox(
    const Deviance* d, Lanes log_x, double exponent, double inverse
) noexcept nogil:
    """(x^exponent - 1) / exponent, and its limit log(x) at exponent 0."""
    if exponent == 0:
        return log_x
    cdef Lanes z = log_x * exponent
    cdef Lanes near = log_x * series_at(d.expm1_series, z)
    if all_lanes(magnitude(z) < 0.5):
        return near
    return where(magnitude(z) < 0.5, near, (exp_or_redo(z) - 1.0) * inverse)


# For a power other than 0, the deviance is 2 * mean^(2 - power) times a function of y / mean.
# It comes in three steps, so that a loop can run each one over many registers in turn.

cdef inline Lanes deviance_log(Lanes y, Lanes mean) noexcept nogil:
    return log_ratio(where(y > 0.0, y, mean), mean)


cdef inline Lanes deviance_scale(const Deviance* d, Lanes mean) noexcept nogil:
    if d.power == 1:
        return mean
    if d.power == 1.5:
        return root(mean)
    if d.power == 2:
        return splat(mean, 1.0)
    return exp_or_redo(log_or_redo(mean) * (2 - d.power))


cdef inline Lanes deviance_from(
    const Deviance* d, Lanes y, Lanes mean, Lanes log_of_ratio, Lanes scale
) noexcept nogil:
    cdef Lanes ratio = y / mean, half
    cdef Lanes x = log_of_ratio * d.stretch
    cdef Mask[Lanes] valid = mean > 0.0
    # Two forms of one function, so that neither divides by an a or b that is close to 0.
    if d.power < 1.5:
        half = (ratio * box_cox(d, log_of_ratio, d.b, d.over_b) - (ratio - 1.0)) * d.over_a
    else:
        half = (box_cox(d, log_of_ratio, d.a, d.over_a) - (ratio - 1.0)) * d.over_b
    half = where(magnitude(x) < 0.5, log_of_ratio * log_of_ratio * series_at(d.series, x), half)

    if d.power < 0:
        half = where(y > 0.0, half, d.over_a - ratio * d.over_b)
    elif d.power < 2:
        half, valid = where(y > 0.0, half, d.over_a), valid & (y >= 0.0)
    else:
        valid = valid & (y > 0.0)
    return where(valid, mul_or_zero(half + half, scale), NAN)
