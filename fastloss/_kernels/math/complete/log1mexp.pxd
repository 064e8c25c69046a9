# log(1 - exp(x)).
#
# Method: log(-expm1(x)) above -log(2), and log1p(-exp(x)) below (Maechler's rule), with one
# exponential and one logarithm for both.

from fastloss._kernels.math.arithmetic cimport by_precision, smallest_normal
from fastloss._kernels.math.complete.exp cimport exp, expm1, reduced_expm1
from fastloss._kernels.math.complete.log cimport log, log1p
from fastloss._kernels.math.log cimport log_of_sum
from fastloss._kernels.simd cimport *


cdef inline Lanes log1mexp(Lanes x) noexcept nogil:
    """2 eps."""
    cdef Mask[Lanes] near = x > -0.6931471805599453, tiny, far
    cdef Lanes one, p, scale, result
    if Lanes is wide:
        return log(-expm1(x)) if all_lanes(near) else log1p(-exp(x))
    else:
        one = where(near, 1.0, 0.0)  # It moves from the logarithm to the exponential.
        p = reduced_expm1(x, splat(x, 0.0), splat(x, 0.0), &scale)
        result = log_of_sum(1.0 - one, minus_mul_add(p, scale, one - scale))
        tiny, far = ~(x < -smallest_normal(x)), x < by_precision(x, -80, -700)
        if unlikely(any_lane(tiny | far)):
            result = where(tiny, log(-x), where(far, -exp(x), result))
        return result
