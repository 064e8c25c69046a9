# Validation, done inside the pass.

from libc.math cimport INFINITY

from fastloss._kernels.block cimport (
    NON_NEGATIVE, POSITIVE, PROBABILITY, SIGN_LABEL, TARGET_PROBABILITY, WEIGHT_VALUE, Domain
)
from fastloss._kernels.simd cimport *


cdef inline Mask[Lanes] admits(Domain domain, Lanes x) noexcept nogil:
    """False for NaN in every domain. Class labels are checked in rows/groups.pxi."""
    if domain == PROBABILITY or domain == TARGET_PROBABILITY:
        return (x >= 0.0) & (x <= 1.0)
    if domain == NON_NEGATIVE:
        return x >= 0.0
    if domain == POSITIVE:
        return x > 0.0
    if domain == SIGN_LABEL:
        return (x == 0.0) | (magnitude(x) == 1.0)
    if domain == WEIGHT_VALUE:
        return (x >= 0.0) & (x < INFINITY)
    return x == x


cdef inline bint is_fault(Domain domain, wide x) noexcept nogil:
    """NaN in a prediction or a regression target is no fault: it makes the result NaN."""
    if all_lanes(x != x):
        return domain >= TARGET_PROBABILITY
    return not all_lanes(admits(domain, x))
