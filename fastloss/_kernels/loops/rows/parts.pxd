# Sums and maxima over the classes, for both walks of rows.pxd.
#
# Along ends a member with a register whose lanes are still to be combined. Doing that at once would
# be a long chain of shuffles for each row, so the registers are kept and combined for the group.

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.loops.rows.walk cimport *
from fastloss._kernels.simd cimport *
from fastloss._kernels.loops.sums cimport *


cdef cppclass Parts[V]:
    # Along fills it with one register, not one bundle, for each member. Across uses the first.
    V lanes[<int>MAX_WIDTH]


cdef inline Lanes narrowed(Walk* walk, Lanes x) noexcept nogil:
    """One step's terms, as few as can be added to a member's running total."""
    return folded(x) if Walk is Along else x


cdef inline void settle_in_time(Lanes like, Sum[Lanes]* total, Py_ssize_t step) noexcept nogil:
    if unlikely(step & 511 == 511):
        settle(like, total)


cdef inline void tally(Walk* walk, Lanes x, Sum[Lanes]* total, Py_ssize_t step) noexcept nogil:
    accumulate(narrowed(walk, x), total)
    settle_in_time(x, total, step)


cdef inline Py_ssize_t pairs_holding(Lanes like, Py_ssize_t count) noexcept nogil:
    return (<size_t>count + 2 * width(like) - 1) // <size_t>(2 * width(like))


cdef inline void expect(Walk* walk, Rows[Lanes]* rows, Parts[Lanes]* parts) noexcept nogil:
    """Before a pass: clears what is combined and no member will hand in."""
    cdef Py_ssize_t pair, pairs = pairs_holding(rows.zero, rows.filled * register_width(rows.zero))
    if Walk is Along and Lanes is not wide:
        for pair in range(pairs - 1 if all_live(rows) else 0, pairs):
            parts.lanes[2 * pair] = parts.lanes[2 * pair + 1] = rows.zero


cdef inline void hand_in(
    Walk* walk, Rows[Lanes]* rows, Lanes x, Parts[Lanes]* parts
) noexcept nogil:
    """The current member's running total of `narrowed` terms."""
    if Walk is Along:
        store_folded(x, &parts.lanes[0], rows.member * register_width(x))
    else:
        parts.lanes[0] = x


cdef inline void hand_in_sum(
    Walk* walk, Rows[Lanes]* rows, Sum[Lanes]* total, Parts[Lanes]* parts
) noexcept nogil:
    hand_in(walk, rows, by_lane(rows.zero, total), parts)


cdef inline void hand_in_max(
    Walk* walk, Rows[Lanes]* rows, Lanes x, Parts[Lanes]* parts
) noexcept nogil:
    hand_in(walk, rows, folded_max(x) if Walk is Along else x, parts)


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


cdef inline Lanes sums_of(Walk* walk, Rows[Lanes]* rows, Parts[Lanes]* parts) noexcept nogil:
    """After a pass: each sample's sum, in its lane."""
    if Walk is Along:
        combine_neighbours(<Lanes*>parts.lanes, rows.filled, False)
    return parts.lanes[0]


cdef inline Lanes maxima_of(Walk* walk, Rows[Lanes]* rows, Parts[Lanes]* parts) noexcept nogil:
    if Walk is Along:
        combine_neighbours(<Lanes*>parts.lanes, rows.filled, True)
    return parts.lanes[0]
