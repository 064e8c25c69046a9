# Errors that only the metrics use. Each is accurate for a near-perfect prediction, and is NaN
# outside its domain.

from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, fabs

from fastloss._kernels.math cimport *
from fastloss._kernels.simd cimport *

cdef enum:
    SERIES_TERMS = 14  # Enough for an argument within 1/2.


cdef inline Lanes percentage_error(Lanes y, Lanes pred) noexcept nogil:
    return magnitude(pred - y) / larger(magnitude(y), DBL_EPSILON)


cdef inline Lanes squared_log_error(Lanes y, Lanes pred) noexcept nogil:
    # log1p(high) - log1p(low) as one logarithm, which does not cancel.
    cdef Lanes base = smaller(y, pred) + 1.0
    cdef Lanes difference = log1p(magnitude(pred - y) / base)
    return where(base > 0.0, difference * difference, NAN)


cdef struct Deviance:
    double power
    double stretch  # max(1, |2 - power|): the series converges fast in stretch * log(y / mean).
    double[SERIES_TERMS] series
    double[SERIES_TERMS] expm1_series


cdef inline Deviance deviance_of_power(double power) noexcept nogil:
    cdef Deviance d
    cdef double powers = 1, shrunk = 1, factorial = 1
    cdef int k
    d.power, d.stretch = power, max(1.0, fabs(2 - power))
    for k in range(SERIES_TERMS):
        d.expm1_series[k] = 1 / factorial
        factorial *= k + 2
        d.series[k] = powers / factorial  # (1 + a + ... + a^k) / stretch^k, for a = 2 - power.
        shrunk /= d.stretch
        powers = powers * ((2 - power) / d.stretch) + shrunk
    return d


cdef inline Lanes series_at(const double* coefficients, Lanes x) noexcept nogil:
    cdef Lanes square = x * x, even = splat(x, coefficients[SERIES_TERMS - 2])
    cdef Lanes odd = splat(x, coefficients[SERIES_TERMS - 1])
    cdef int k
    for k in range(SERIES_TERMS - 4, -1, -2):
        even = mul_add(even, square, coefficients[k])
        odd = mul_add(odd, square, coefficients[k + 1])
    return mul_add(odd, x, even)


cdef inline Lanes box_cox(const Deviance* d, Lanes log_x, double exponent) noexcept nogil:
    """(x^exponent - 1) / exponent, and its limit log(x) at exponent 0."""
    if exponent == 0:
        return log_x
    cdef Lanes z = log_x * exponent
    return where(
        magnitude(z) < 0.5, log_x * series_at(d.expm1_series, z), (exp(z) - 1.0) * (1 / exponent)
    )


cdef inline Lanes tweedie_deviance(const Deviance* d, Lanes y, Lanes mean) noexcept nogil:
    """For a power other than 0: 2 * mean^a * half, where `half` depends on y / mean alone."""
    cdef double a = 2 - d.power, b = 1 - d.power
    cdef Lanes ratio = y / mean, log_of_ratio = log_ratio(where(y > 0.0, y, mean), mean), half
    cdef Lanes x = log_of_ratio * d.stretch
    cdef Mask[Lanes] valid = mean > 0.0
    # Two forms of one function, so that neither divides by an a or b that is close to 0.
    if d.power < 1.5:
        half = (ratio * box_cox(d, log_of_ratio, b) - (ratio - 1.0)) * (1 / a)
    else:
        half = (box_cox(d, log_of_ratio, a) - (ratio - 1.0)) * (1 / b)
    half = where(magnitude(x) < 0.5, log_of_ratio * log_of_ratio * series_at(d.series, x), half)

    if d.power < 0:
        half = where(y > 0.0, half, ratio * (-1 / b) + 1 / a)
    elif d.power < 2:
        half, valid = where(y > 0.0, half, 1 / a), valid & (y >= 0.0)
    else:
        valid = valid & (y > 0.0)
    if d.power == 1:
        half = half * mean
    elif d.power == 1.5:
        half = half * root(mean)
    elif d.power != 2:
        half = times(half, exp(log(mean) * a))
    return where(valid, half + half, NAN)
