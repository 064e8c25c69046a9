# The softmax of one frame of a sequence. Its sum comes as a double, and no logarithm is taken.

from libc.math cimport INFINITY

from fastloss._kernels.math.exp cimport exp_or_zero
from fastloss._kernels.simd cimport *


cdef enum:
    STEPS_PER_SUM = 16  # Float32 lanes would drift over a longer one.


cdef inline FastLanes load_up_to(
    FastLanes fill, const void* row, Py_ssize_t at, Py_ssize_t end
) noexcept nogil:
    return load(fill, row, at) if at + width(fill) <= end else load_first(fill, row, at, end - at)


cdef inline void store_up_to(FastLanes x, void* row, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    if at + width(x) <= end:
        store(x, row, at)
    else:
        store_first(x, row, at, end - at)


cdef inline FastLanes largest_score(
    FastLanes absent, const void* row, Py_ssize_t classes
) noexcept nogil:
    cdef FastLanes even = absent, odd = absent
    cdef Py_ssize_t at = 0
    while at + 2 * width(absent) <= classes:
        even = larger(even, load(absent, row, at))
        odd = larger(odd, load(absent, row, at + width(absent)))
        at += 2 * width(absent)
    while at < classes:
        even = larger(even, load_up_to(absent, row, at, classes))
        at += width(absent)
    return largest_lane(larger(even, odd))


cdef inline FastLanes power_of(
    FastLanes z, FastLanes top, FastLanes* rest, FastLanes* ties
) noexcept nogil:
    cdef FastLanes power = where(z == top, 0.0, exp_or_zero(z - top))
    cdef FastLanes tie = where(z == top, splat(z, 1.0), 0.0)
    rest[0], ties[0] = rest[0] + power, ties[0] + tie
    return or_bits(power, tie)


cdef inline double exponentiate(
    FastLanes top, const void* row, void* powers, Py_ssize_t classes, const void* upcoming
) noexcept nogil:
    """The sum of exp(row - top). The largest terms are counted apart, as they hide the rest."""
    cdef FastLanes ties = splat(top, 0.0), rest = ties, power
    cdef Py_ssize_t at = 0, whole = classes - classes % width(top), stop
    cdef double total = 0
    if whole < classes:  # First, so that `multiply` need not wait for its stores.
        power = load_first(splat(top, -INFINITY), row, whole, classes - whole)
        power = power_of(power, top, &rest, &ties)
        if powers:
            store_first(power, powers, whole, classes - whole)
    while True:
        stop = min(whole, at + STEPS_PER_SUM * width(top))
        while at < stop:
            prefetch_lanes(top, upcoming, at)
            power = power_of(load(top, row, at), top, &rest, &ties)
            if powers:
                store(power, powers, at)
            at += width(top)
        total, rest = total + widened_sum(rest), splat(top, 0.0)
        if at == whole:
            return total + widened_sum(ties)


cdef inline void multiply(
    FastLanes factor, const void* row, void* product, Py_ssize_t classes
) noexcept nogil:
    cdef Py_ssize_t at = 0
    while at + width(factor) <= classes:
        store(load(factor, row, at) * factor, product, at)
        at += width(factor)
    if at < classes:
        store_first(load_first(factor, row, at, classes - at) * factor, product, at, classes - at)


cdef inline void put_probabilities(
    FastLanes factor, const void* row, void* grad, Py_ssize_t classes, const void* upcoming
) noexcept nogil:
    """From scores that are already their logarithms."""
    cdef FastLanes z
    cdef Py_ssize_t at = 0
    while at < classes:
        prefetch_lanes(factor, upcoming, at)
        z = load_up_to(splat(factor, 0.0), row, at, classes)
        store_up_to(exp_or_zero(at_most(z, splat(z, 87.0))) * factor, grad, at, classes)
        at += width(factor)
