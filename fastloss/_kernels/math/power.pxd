# Powers of a probability.
#
# Method: exp(exponent * log(x)), or a product for the commonest exponents.

from fastloss._kernels.math.complete.exp cimport exp
from fastloss._kernels.math.log cimport log_or_redo
from fastloss._kernels.simd cimport *


cdef inline Lanes power_unit(Lanes x, double exponent) noexcept nogil:
    """x^exponent for x in [0, 1] and exponent >= 0. About 1 + |log(result)| eps."""
    if exponent == 2:
        return x * x
    if exponent == 1:
        return x
    if exponent == 0:
        return splat(x, 1.0)
    return exp(log_or_redo(x) * exponent)  # It underflows where the driver can see that.
