# x^y, with the special cases of C's pow, which are NumPy's.
#
# Method: exp(y log|x|). An error in the product is the result's relative error, so the logarithm
# and the product are each carried as a head and a tail.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.math.complete.coefficients cimport precise_atanh_series
from fastloss._kernels.math.complete.evaluation cimport product_error
from fastloss._kernels.math.complete.exp cimport exp_of_sum
from fastloss._kernels.math.complete.log cimport log_reduction
from fastloss._kernels.math.exponents cimport ln2_head, ln2_tail
from fastloss._kernels.simd cimport *


cdef inline FastLanes extended_log(FastLanes x, FastLanes* tail) noexcept nogil:
    """log(x), and in `tail` what its rounding lost."""
    cdef FastLanes exponent
    cdef FastLanes f = log_reduction(x, &exponent)
    cdef FastLanes s = f / (f + 2.0)
    cdef FastLanes w = s * s, twice = s + s, whole = exponent * ln2_head(x)
    # What the division left over, f - s (2 + f), times the slope of 2 atanh(s) over 2 + f.
    cdef FastLanes left = ((f - twice) - s * f) - product_error(s, f)
    cdef FastLanes rest = mul_add(left, (1.0 - s) + w, exponent * ln2_tail(x))
    cdef FastLanes leading = whole + twice
    rest = mul_add(s * w, precise_atanh_series(w), rest + (twice - (leading - whole)))
    cdef FastLanes head = leading + rest
    tail[0] = rest - (head - leading)
    return where(magnitude(exponent) < INFINITY, head, exponent)


cdef inline FastLanes with_special_cases(FastLanes x, FastLanes y, FastLanes size) noexcept nogil:
    """x^y from size = exp(y log|x|)."""
    cdef Mask[FastLanes] whole = rounded(y) == y
    cdef Mask[FastLanes] odd = whole & (rounded(y * 0.5) * 2.0 != y)
    size = where((y == 0.0) | (magnitude(x) == 1.0), 1.0, size)
    size = where(odd, times_sign(size, x), size)
    return where((x < 0.0) & (x > -INFINITY) & ~whole, NAN, size)


cdef inline Lanes power(Lanes x, Lanes y) noexcept nogil:
    """1.2 + |y| / 100 eps."""
    cdef Lanes head, tail, result
    if Lanes is wide:
        return wide_pow(x, y)
    else:
        head = extended_log(magnitude(x), &tail)
        result = exp_of_sum(y * head, mul_add(y, tail, product_error(y, head)))
        if all_lanes((x > 0.0) & (result == result)):
            return result
        return with_special_cases(x, y, result)
