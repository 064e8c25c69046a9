# Sums and maxima over the classes, for both walks.
#
# ClassLanes ends a member with a register whose lanes are still to be combined. Doing that at once
# would be a long chain of shuffles for each row, so these partial results are kept, and combined
# for the whole group.

from fastloss._kernels.block cimport MAX_WIDTH
from fastloss._kernels.loops.rows.walk cimport ClassLanes, Rows, Walk, all_live
from fastloss._kernels.loops.sums cimport Sum, accumulate, by_lane, settle
from fastloss._kernels.simd cimport *


cdef cppclass Partials[V]:
    # One register, not one bundle, for each member. SampleLanes uses the first bundle.
    V lanes[<int>MAX_WIDTH]


cdef enum:
    STRIP = 32  # Steps.


cdef cppclass Strip[V]:
    # What one short loop hands to the next. A CPU overlaps those far better than one long chain.
    V steps[<int>STRIP]


cdef inline Lanes folded_step(Walk* walk, Lanes x) noexcept nogil:
    """One step's terms, as few as can be added to a member's running total."""
    return folded(x) if Walk is ClassLanes else x


cdef inline void settle_in_time(Lanes like, Sum[Lanes]* total, Py_ssize_t step) noexcept nogil:
    if unlikely(step & 511 == 511):
        settle(like, total)


cdef inline void add_step(Walk* walk, Lanes x, Sum[Lanes]* total, Py_ssize_t step) noexcept nogil:
    accumulate(folded_step(walk, x), total)
    settle_in_time(x, total, step)


cdef inline void add_strip(
    Walk* walk, Lanes like, Strip[Lanes]* strip, Py_ssize_t count, Sum[Lanes]* total
) noexcept nogil:
    cdef Py_ssize_t pair
    cdef Lanes a, b
    if count == STRIP:
        settle(like, total)
    for pair in range(count >> 1):
        a, b = strip.steps[2 * pair], strip.steps[2 * pair + 1]
        a = a + b
        accumulate(folded_step(walk, a), total)
    if count & 1:
        a = strip.steps[count - 1]
        accumulate(folded_step(walk, a), total)


cdef inline Py_ssize_t pairs_holding(Lanes like, Py_ssize_t count) noexcept nogil:
    return (<size_t>count + 2 * width(like) - 1) // <size_t>(2 * width(like))


cdef inline void clear_partials(
    Walk* walk, Rows[Lanes]* rows, Partials[Lanes]* partials
) noexcept nogil:
    """Before a pass: zeroes what is combined although no member stores it."""
    cdef Py_ssize_t pair, pairs = pairs_holding(rows.zero, rows.filled * register_width(rows.zero))
    if Walk is ClassLanes and Lanes is not wide:
        for pair in range(pairs - 1 if all_live(rows) else 0, pairs):
            partials.lanes[2 * pair] = partials.lanes[2 * pair + 1] = rows.zero


cdef inline void store_partial(
    Walk* walk, Rows[Lanes]* rows, Lanes x, Partials[Lanes]* partials
) noexcept nogil:
    """The current member's running total of `folded_step` terms."""
    if Walk is ClassLanes:
        store_folded(x, &partials.lanes[0], rows.member * register_width(x))
    else:
        partials.lanes[0] = x


cdef inline void store_partial_sum(
    Walk* walk, Rows[Lanes]* rows, Sum[Lanes]* total, Partials[Lanes]* partials
) noexcept nogil:
    store_partial(walk, rows, by_lane(rows.zero, total), partials)


cdef inline void store_partial_max(
    Walk* walk, Rows[Lanes]* rows, Lanes x, Partials[Lanes]* partials
) noexcept nogil:
    store_partial(walk, rows, folded_max(x) if Walk is ClassLanes else x, partials)


cdef inline void combine_neighbours(Lanes* lanes, Py_ssize_t rows, bint largest) noexcept nogil:
    """Halves the lanes of each of the registers, until one is left of each."""
    cdef Lanes a, b, even, odd
    cdef Py_ssize_t pair, span = register_width(a)
    while span > 1:
        for pair in range(pairs_holding(a, rows * span)):
            a, b = lanes[2 * pair], lanes[2 * pair + 1]
            even, odd = even_lanes(a, b), odd_lanes(a, b)
            lanes[pair] = larger(even, odd) if largest else even + odd
        span //= 2


cdef inline Lanes sums_of(Walk* walk, Rows[Lanes]* rows, Partials[Lanes]* partials) noexcept nogil:
    """After a pass: each sample's sum, in its lane."""
    if Walk is ClassLanes:
        combine_neighbours(<Lanes*>partials.lanes, rows.filled, False)
    return partials.lanes[0]


cdef inline Lanes maxima_of(
    Walk* walk, Rows[Lanes]* rows, Partials[Lanes]* partials
) noexcept nogil:
    if Walk is ClassLanes:
        combine_neighbours(<Lanes*>partials.lanes, rows.filled, True)
    return partials.lanes[0]
