# The formulas of the metrics that are a mean error. Each is accurate for a near-perfect prediction,
# and is NaN outside its domain.

from libc.float cimport DBL_EPSILON
from libc.math cimport NAN

from fastloss._kernels.loops.terms cimport Terms
from fastloss._kernels.math.arithmetic cimport mul_or_zero
from fastloss._kernels.math.exp cimport exp_or_redo
from fastloss._kernels.math.log cimport log1p_or_redo, log_or_redo
from fastloss._kernels.math.log_ratio cimport log_ratio
from fastloss._kernels.simd cimport *

cdef enum:
    SERIES_TERMS = 14  # Enough for an argument within 1/2.


cdef inline void set_error(Lanes error, Lanes residual, Terms[Lanes]* t) noexcept nogil:
    """No formula may hide a NaN or an infinity."""
    t.value, t.plain_weights = mul_add(residual, 0.0, error), True


cdef inline void squared(Lanes r, Terms[Lanes]* t) noexcept nogil:
    t.value, t.plain_weights = r * r, True


cdef struct Slopes:
    double under  # Where the prediction is too low.
    double over


cdef inline void sloped(Slopes slopes, Lanes r, Terms[Lanes]* t) noexcept nogil:
    t.value, t.plain_weights = magnitude(r) * where(r > 0.0, slopes.over, slopes.under), True


cdef inline void percentage(Lanes y, Lanes pred, Terms[Lanes]* t) noexcept nogil:
    t.value, t.plain_weights = magnitude(pred - y) / larger(magnitude(y), DBL_EPSILON), True


cdef inline void squared_log(Lanes y, Lanes pred, Terms[Lanes]* t) noexcept nogil:
    # log1p(high) - log1p(low) as one logarithm, which does not cancel.
    cdef Lanes base = smaller(y, pred) + 1.0
    cdef Lanes difference = log1p_or_redo(magnitude(pred - y) / base)
    set_error(where(base > 0.0, difference * difference, NAN), pred - y, t)


cdef struct Deviance:  # `_deviance_parameters` in metrics/_errors.py fills it in.
    double power
    double a  # 2 - power
    double b  # 1 - power
    double over_a
    double over_b
    double stretch  # max(1, |a|): the series converges fast in stretch * log(y / mean).
    double[SERIES_TERMS] series
    double[SERIES_TERMS] expm1_series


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


cdef inline Lanes deviance_scale(const Deviance* d, Lanes mean) noexcept nogil:
    if d.power == 1:
        return mean
    if d.power == 1.5:
        return root(mean)
    if d.power == 2:
        return splat(mean, 1.0)
    return exp_or_redo(log_or_redo(mean) * (2 - d.power))


cdef inline void deviance(Deviance d, Lanes y, Lanes mean, Terms[Lanes]* t) noexcept nogil:
    """For a power other than 0, it is 2 * mean^(2 - power) times a function of y / mean."""
    cdef Lanes ratio = y / mean, log_of_ratio = log_ratio(where(y > 0.0, y, mean), mean), half
    cdef Lanes x = log_of_ratio * d.stretch
    cdef Mask[Lanes] valid = mean > 0.0
    # Two forms of one function, so that neither divides by an a or b that is close to 0.
    if d.power < 1.5:
        half = (ratio * box_cox(&d, log_of_ratio, d.b, d.over_b) - (ratio - 1.0)) * d.over_a
    else:
        half = (box_cox(&d, log_of_ratio, d.a, d.over_a) - (ratio - 1.0)) * d.over_b
    half = where(magnitude(x) < 0.5, log_of_ratio * log_of_ratio * series_at(d.series, x), half)

    if d.power < 0:
        half = where(y > 0.0, half, d.over_a - ratio * d.over_b)
    elif d.power < 2:
        half, valid = where(y > 0.0, half, d.over_a), valid & (y >= 0.0)
    else:
        valid = valid & (y > 0.0)
    half = mul_or_zero(half, deviance_scale(&d, mean))
    set_error(where(valid, half + half, NAN), mean - y, t)
