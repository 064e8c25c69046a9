# Sums that do not drift with length.

from libc.math cimport INFINITY

from fastloss._kernels.simd cimport *


cdef cppclass Sum[V]:
    V head
    V error  # What the additions to `head` rounded away.


cdef inline Sum[Lanes] empty_sum(Lanes like) noexcept nogil:
    cdef Sum[Lanes] total
    total.head = splat(like, 0.0)
    total.error = total.head
    return total


cdef inline void accumulate(Lanes x, Sum[Lanes]* total) noexcept nogil:
    """Unlike Kahan's, the error is not fed back, so successive additions wait on one add only.

    The error's own rounding stays negligible for a thousand terms; `settle` a longer sum.
    """
    cdef Lanes head = total.head + x
    total.error = total.error + (x - (head - total.head))
    total.head = head


cdef inline void settle(Lanes like, Sum[Lanes]* total) noexcept nogil:
    cdef Lanes error = total.error
    if Lanes is not wide:
        total.error = splat(like, 0.0)
        accumulate(error, total)


cdef inline Lanes by_lane(Lanes like, Sum[Lanes]* total) noexcept nogil:
    """Each lane's sum. An infinite sum is NaN, except on `wide`."""
    if Lanes is wide:
        return where(magnitude(total.head) < INFINITY, total.head + total.error, total.head)
    else:
        return total.head + total.error


cdef inline extended grand_total(Lanes like, Sum[Lanes]* total) noexcept nogil:
    """Of `folded` terms."""
    if Lanes is wide:
        return first_lane(by_lane(like, total))
    else:
        return widened_sum(total.head) + widened_sum(total.error)


cdef inline Lanes addition_error(Lanes a, Lanes b) noexcept nogil:
    """The exact a + b, less the rounded one. 0 on `wide`, which has digits to spare."""
    cdef Lanes total = a + b
    cdef Lanes from_b = total - a
    if Lanes is wide:
        return splat(a, 0.0)
    else:
        return (a - (total - from_b)) + (b - from_b)
