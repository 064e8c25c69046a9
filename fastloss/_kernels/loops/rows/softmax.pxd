# The softmax of a row, in the form that keeps every digit.
#
# exp(z - max) would lose up to |z - max|/2 eps in the subtraction, so the row is scaled by a power
# of two inside exp instead. The other classes are summed apart from the largest, so that a
# confident row keeps its loss and its gradient.
#
# An `exponential` has spare bits, its headroom, so that many subnormal terms still add up right.
# Without them, that of the largest class is about 2.

from libc.math cimport INFINITY

from fastloss._kernels.loops.rows.walk cimport Rows, Walk, of_member, set_aside_as_nan
from fastloss._kernels.math.arithmetic cimport by_precision, mul_or_redo
from fastloss._kernels.math.exp cimport exp_or_redo, exponent_origin, scaled_exp
from fastloss._kernels.math.exponents cimport exponent_bias, rounding_shift
from fastloss._kernels.math.log cimport log1p_or_redo
from fastloss._kernels.simd cimport *


cdef cppclass Softmax[V]:
    V top  # The largest logit.
    bint has_infinite_top  # In some lane.
    V offset  # Subtracted from the logits, where that is exact or cannot be avoided.
    V origin  # For scaled_exp.
    V floor  # Where the power of two becomes 0: a class this small cannot matter.
    V largest  # The largest exponential,
    V others  # and the sum of the others.
    V total  # Of all, without headroom.
    V excess  # logsumexp - top, once `take_logarithm` has run.
    # A class dominates if its p > 1/2 by more than rounding: then 1 - p must come from `others`.
    V dominant_threshold  # Only that class's exponential is above it.


cdef inline Softmax[Lanes] member_softmax(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s
) noexcept nogil:
    cdef Softmax[Lanes] part
    part.top, part.has_infinite_top = of_member(walk, rows, &s.top), s.has_infinite_top
    part.offset, part.origin = of_member(walk, rows, &s.offset), of_member(walk, rows, &s.origin)
    part.floor, part.others = of_member(walk, rows, &s.floor), of_member(walk, rows, &s.others)
    part.total, part.excess = of_member(walk, rows, &s.total), of_member(walk, rows, &s.excess)
    part.dominant_threshold = of_member(walk, rows, &s.dominant_threshold)
    return part


cdef inline Lanes headroom(Lanes like) noexcept nogil:
    return by_precision(like, 40, 80)


cdef inline Lanes without_headroom(Lanes x) noexcept nogil:
    if Lanes is wide:
        return x
    else:
        return x * by_precision(x, 2.0 ** -39, 2.0 ** -79)


cdef inline Lanes logit_difference(Lanes a, Lanes b, Softmax[Lanes]* s) noexcept nogil:
    """a - b, where classes at an infinite top are tied, so that they share the probability."""
    if unlikely(s.has_infinite_top):
        return where(a == b, 0.0, a - b)
    return a - b


cdef inline Lanes gap(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    return logit_difference(s.top, z, s)


cdef inline Mask[Lanes] is_impossible(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    """Its probability is exactly 0, not only too small for a float."""
    return (z == -INFINITY) | ((s.top == INFINITY) & (z < INFINITY))


cdef inline Lanes exponential(
    Lanes z, double inverse_temperature, Softmax[Lanes]* s
) noexcept nogil:
    cdef Lanes x = logit_difference(z, s.offset, s) * inverse_temperature
    if Lanes is wide:
        return exp_or_redo(x)
    else:
        return scaled_exp(at_least(x, s.floor), s.origin)


cdef inline void centre_on(Lanes top, double exact_factor, Softmax[Lanes]* s) noexcept nogil:
    """`exact_factor` is the inverse temperature if multiplying by that is exact, or else NaN."""
    cdef Lanes exponent, scaled_top = top * exact_factor
    cdef Mask[Lanes] moderate
    s.top = s.offset = top
    s.has_infinite_top = any_lane(magnitude(top) == INFINITY)
    s.origin = s.floor = s.others = s.total = s.excess = s.dominant_threshold = splat(top, 0.0)
    if Lanes is not wide:
        moderate = magnitude(scaled_top) < by_precision(top, 256, 2048)
        s.offset, top = where(moderate, 0.0, top), where(moderate, scaled_top, 0.0)
        exponent = mul_add(top, 1.4426950408889634, rounding_shift(top)) - rounding_shift(top)
        s.origin = exponent_origin(top) + headroom(top) - exponent
        s.floor = (exponent - (headroom(top) + exponent_bias(top))) * 0.6931471805599453


cdef inline void take_logarithm(Lanes like, Softmax[Lanes]* s) noexcept nogil:
    s.excess = log1p_or_redo(s.others / s.largest)


cdef inline void set_aside_undefined(Rows[Lanes]* rows, Softmax[Lanes]* s) noexcept nogil:
    """Rows with a NaN, or with no possible class."""
    set_aside_as_nan(rows, (s.total != s.total) | (s.top == -INFINITY))


cdef inline Mask[Lanes] dominates(Lanes its_exponential, Softmax[Lanes]* s) noexcept nogil:
    return its_exponential > s.dominant_threshold


cdef inline Lanes complement(Lanes its_exponential, Softmax[Lanes]* s) noexcept nogil:
    """(1 - p) times `total`."""
    cdef Lanes by_subtraction = s.total - without_headroom(its_exponential)
    return where(dominates(its_exponential, s), without_headroom(s.others), by_subtraction)


cdef cppclass Scaling[V]:
    # Drops the headroom and multiplies by a factor, as (x * first) * second: no early underflow.
    V first
    V second
    V negligible  # Below it the product is subnormal: slow, and allowed to be 0.


cdef inline Scaling[Lanes] scaling_by(Lanes factor) noexcept nogil:
    cdef Scaling[Lanes] scaling
    cdef Mask[Lanes] enlarges = magnitude(factor) > 1.0
    scaling.first = where(enlarges, 1.0, without_headroom(splat(factor, 1.0)))
    scaling.second = where(enlarges, without_headroom(factor), factor)
    scaling.negligible = splat(factor, 0.0)
    if Lanes is not wide:
        # Subtracting bits divides, to within an eighth.
        scaling.negligible = subtract_bits(
            add_bits(by_precision(factor, 2.0 ** -88, 2.0 ** -944), splat(factor, 1.0)),
            magnitude(factor),
        )
    return scaling


cdef inline Scaling[Lanes] member_scaling(
    Walk* walk, Rows[Lanes]* rows, Scaling[Lanes]* scaling
) noexcept nogil:
    cdef Scaling[Lanes] part
    part.first = of_member(walk, rows, &scaling.first)
    part.second = of_member(walk, rows, &scaling.second)
    part.negligible = of_member(walk, rows, &scaling.negligible)
    return part


cdef inline Lanes half_scaled(Lanes x, Lanes negligible, Lanes first) noexcept nogil:
    return where(x < negligible, 0.0, x) * first


cdef inline Lanes scaled(Lanes x, Scaling[Lanes]* scaling) noexcept nogil:
    """For an x that is not negative."""
    return mul_or_redo(half_scaled(x, scaling.negligible, scaling.first), scaling.second)
