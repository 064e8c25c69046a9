# A sum of doubles, taken one at a time, that does not drift with length.

cdef struct ExactSum:
    double head
    double error  # What the additions to `head` rounded away.


cdef inline void add_exactly(double x, ExactSum* total) noexcept nogil:
    cdef double head = total.head + x, part = head - total.head
    total.error += (total.head - (head - part)) + (x - part)
    total.head = head


cdef inline double sum_value(ExactSum total) noexcept nogil:
    # The error of an infinite sum is NaN.
    return total.head + total.error if total.error == total.error else total.head
