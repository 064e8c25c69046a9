# The standard normal distribution: its cumulative function, that one's logarithm, and its hazard.
#
# Method: for x >= 0, ndtr(-x) = exp(-x^2 / 2) / (sqrt(2 pi) x + remainder), where the remainder is
# one rational function on the whole half line. It is sqrt(2 pi) times the hazard less x, so that
# difference needs no subtraction. x^2 is taken exactly: its rounding would cost x^2 / 4 eps.

from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.math.complete.coefficients cimport mills_remainder
from fastloss._kernels.math.complete.evaluation cimport product_error
from fastloss._kernels.math.complete.exp cimport exp_of_sum
from fastloss._kernels.math.log cimport log_of_sum
from fastloss._kernels.simd cimport *


cdef inline Lanes far_tail(Lanes like) noexcept nogil:
    """From here the hazard is x + 1 / x. Much further, the rational function would overflow."""
    return by_precision(like, 3e4, 1e9)


cdef inline Lanes capped_size(Lanes x) noexcept nogil:
    return at_most(magnitude(x), far_tail(x))


cdef inline Lanes gaussian(Lanes x, double rate) noexcept nogil:
    """exp(-rate x^2), for a rate that is a power of two."""
    cdef Lanes scaled = x * -rate
    return exp_of_sum(scaled * x, product_error(scaled, x))


cdef inline Lanes tail_divisor(Lanes size) noexcept nogil:
    """exp(-size^2 / 2) / ndtr(-size)."""
    return mul_add(size, 2.5066282746310007, mills_remainder(size))


cdef inline Lanes ndtr(Lanes x) noexcept nogil:
    """3 eps."""
    cdef Lanes tail = gaussian(x, 0.5) / tail_divisor(capped_size(x))
    return where(x > 0.0, 1.0 - tail, tail)


cdef inline Lanes log_ndtr(Lanes x) noexcept nogil:
    """3.5 eps."""
    cdef Mask[Lanes] upper = x > 0.0
    cdef Lanes divisor = tail_divisor(capped_size(x))
    # One logarithm serves both sides: of 1 less the tail, or of the divisor.
    cdef Lanes logarithm = log_of_sum(
        where(upper, 1.0, 0.0), where(upper, -gaussian(x, 0.5) / divisor, divisor)
    )
    return where(upper, logarithm, mul_add(x * -0.5, x, -logarithm))


cdef inline Lanes hazard_above_ramp(Lanes x) noexcept nogil:
    """The hazard less max(x, 0), for x up to the far tail."""
    cdef Lanes size = capped_size(x), bell = gaussian(x, 0.5)
    cdef Lanes lower = bell / (1.0 - bell / tail_divisor(size))
    return where(x < 0.0, lower, mills_remainder(size)) * 0.3989422804014327  # 1 / sqrt(2 pi)


cdef inline Lanes normal_hazard(Lanes x) noexcept nogil:
    """The density over ndtr(-x), which is the slope of log_ndtr at -x. 3.5 eps."""
    return hazard_above_ramp(x) + larger(x, 0.0)


cdef inline Lanes normal_hazard_excess(Lanes x) noexcept nogil:
    """The hazard less x. The hazard's derivative is their product. 7 eps."""
    return where(x > far_tail(x), 1.0 / x, hazard_above_ramp(x) - smaller(x, 0.0))
