# The two ways to walk over classes, behind one interface, so that a class loss is written once.
#
# Samples come in groups of one register. What is per sample (a weight, a sum, a logarithm) has one
# sample in each lane, and is computed once for the group. A pass over the classes is
#
#     for member in range(members(walk, rows)):
#         if enter(walk, rows, member):
#             for step in range(rows.steps): ...
#
# Along: a member is one sample, and a step is a register of its classes.
# Across: the one member is the whole group, and a step is one class of all its samples.

from libc.string cimport memset

from fastloss._kernels.block cimport *
from fastloss._kernels.simd cimport *
from fastloss._kernels.sums cimport *


cdef extern from *:
    bint unlikely(bint condition) nogil  # Cython defines it.


cdef struct Along:
    char unused

cdef struct Across:
    char unused

ctypedef fused Walk:
    Along
    Across


cdef cppclass Rows[V]:
    Block block
    V zero
    V ignored  # ignore_index
    V class_count
    V scale
    V scale_error  # What rounding the block's scale to these lanes lost.
    Py_ssize_t steps
    Py_ssize_t whole_steps  # Those that fill a register,
    Py_ssize_t tail  # and the lanes in use in the others.
    Py_ssize_t stride  # Elements from one step to the next.

    Py_ssize_t sample  # The group's place in per-sample arrays,
    Py_ssize_t group_start  # and in per-class arrays.
    Py_ssize_t filled  # Its number of samples.
    V weight
    V label
    V mass
    Mask[V] live
    unsigned live_bits

    Py_ssize_t member
    Py_ssize_t start  # The member's place in per-class arrays.
    V own_label


cdef inline Py_ssize_t members(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    return rows.filled if Walk is Along else 1


cdef inline Lanes own(Walk* walk, Rows[Lanes]* rows, Lanes of_group) noexcept nogil:
    """The current member's part of a per-sample quantity, to combine with its classes."""
    return lane(of_group, rows.member) if Walk is Along else of_group


cdef inline Lanes with_own(Walk* walk, Rows[Lanes]* rows, Lanes of_group, Lanes x) noexcept nogil:
    """The inverse of `own`."""
    if Walk is Across:
        return x
    return where(lane_numbers(x) == splat(x, rows.member), x, of_group)


cdef inline bint enter(Walk* walk, Rows[Lanes]* rows, Py_ssize_t member) noexcept nogil:
    """Make `member` current. False if it is a skipped sample."""
    rows.member = member
    rows.start = rows.group_start + member * rows.block.classes
    rows.own_label = own(walk, rows, rows.label)
    return Walk is Across or rows.live_bits >> member & 1


cdef inline bint is_tail(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step) noexcept nogil:
    return unlikely(step >= rows.whole_steps)


cdef inline Lanes get_from(
    Walk* walk, Rows[Lanes]* rows, const void* base, Py_ssize_t at, Py_ssize_t step, Lanes fill
) noexcept nogil:
    if is_tail(walk, rows, step):
        return load_first(fill, base, at, rows.tail)
    return load(fill, base, at)


cdef inline Lanes get(
    Walk* walk, Rows[Lanes]* rows, Slot slot, Py_ssize_t step, Lanes fill
) noexcept nogil:
    """One step of a per-class array. Lanes past the last class hold `fill`."""
    cdef Py_ssize_t at = rows.start + step * rows.stride
    return get_from(walk, rows, rows.block.at[<int>slot], at, step, fill)


cdef inline void put_into(
    Walk* walk, Rows[Lanes]* rows, void* base, Py_ssize_t step, Lanes x
) noexcept nogil:
    cdef Py_ssize_t at = rows.start + step * rows.stride
    if is_tail(walk, rows, step):
        store_first(x, base, at, rows.tail)
    else:
        store(x, base, at)


cdef inline void put(
    Walk* walk, Rows[Lanes]* rows, Slot slot, Py_ssize_t step, Lanes x
) noexcept nogil:
    """A result, with 0 for skipped samples. Along never enters one: see `clear_skipped`."""
    if Walk is Across:
        x = where(rows.live, x, 0.0)
    put_into(walk, rows, rows.block.at[<int>slot], step, x)


cdef inline Lanes get_samples(Rows[Lanes]* rows, Slot slot, Lanes fill) noexcept nogil:
    if unlikely(rows.filled < width(fill)):
        return load_first(fill, rows.block.at[<int>slot], rows.sample, rows.filled)
    return load(fill, rows.block.at[<int>slot], rows.sample)


cdef inline void put_samples(Rows[Lanes]* rows, Slot slot, Lanes x) noexcept nogil:
    if not rows.block.at[<int>slot]:
        return
    if rows.filled < width(x):
        store_first(x, rows.block.at[<int>slot], rows.sample, rows.filled)
    else:
        store(x, rows.block.at[<int>slot], rows.sample)


cdef inline void fetch_upcoming(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step) noexcept nogil:
    """For the slowest pass to call, so that memory works while it computes."""
    cdef Py_ssize_t stride = rows.stride if Walk is Along else rows.block.upcoming_pitch
    cdef Py_ssize_t at = (rows.start + step * stride) * itemsize(rows.zero)
    prefetch(rows.block.upcoming[0], at)
    prefetch(rows.block.upcoming[1], at)


cdef inline Lanes first_classes(Walk* walk, Lanes like) noexcept nogil:
    """The class numbers of step 0."""
    return lane_numbers(like) if Walk is Along else splat(like, 0.0)


cdef inline Lanes next_classes(Walk* walk, Lanes classes) noexcept nogil:
    return classes + <double>(width(classes) if Walk is Along else 1)


cdef inline Lanes inside(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes x) noexcept nogil:
    """x, with 0 past the last class."""
    if Walk is Along and is_tail(walk, rows, step):
        return where(lane_numbers(x) < <double>rows.tail, x, 0.0)
    return x


cdef inline Lanes class_weight(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step) noexcept nogil:
    if Walk is Across:
        return broadcast(rows.zero, rows.block.class_weight, step)
    return get_from(walk, rows, rows.block.class_weight, step * rows.stride, step, rows.zero)


cdef inline Lanes at_label(Walk* walk, Rows[Lanes]* rows, Slot slot) noexcept nogil:
    """Each sample's entry for its true class; of the class weights, if `slot` is WEIGHT."""
    cdef Lanes picked = rows.zero + 1.0, classes = rows.zero, x
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        if Walk is Along:
            step = lane_as_index(rows.label, member)
            if slot == WEIGHT:
                x = broadcast(picked, rows.block.class_weight, step)
            else:
                x = broadcast(picked, rows.block.at[<int>slot], rows.start + step)
            picked = with_own(walk, rows, picked, x)
        else:
            for step in range(rows.steps):
                if slot == WEIGHT:
                    x = class_weight(walk, rows, step)
                else:
                    x = get(walk, rows, slot, step, picked)
                picked = where(classes == rows.label, x, picked)
                classes = next_classes(walk, classes)
    return picked


# A true class's own result goes in by both of these: each walk uses the one that is cheap for it.

cdef inline Lanes unless_label(
    Walk* walk, Rows[Lanes]* rows, Lanes classes, Lanes x, Lanes of_group
) noexcept nogil:
    return x if Walk is Along else where(classes == rows.label, of_group, x)


cdef inline void put_at_label(
    Walk* walk, Rows[Lanes]* rows, Slot slot, Lanes of_group
) noexcept nogil:
    if Walk is Along:
        store_lane(
            of_group, rows.member, rows.block.at[<int>slot],
            rows.start + lane_as_index(rows.label, rows.member),
        )


cdef inline void put_one_hot(Walk* walk, Rows[Lanes]* rows, Slot slot, Lanes x) noexcept nogil:
    """x at each sample's true class, and 0 elsewhere."""
    cdef Py_ssize_t member, step, size = itemsize(x)
    cdef Lanes classes = first_classes(walk, x)
    if Walk is Along:
        memset(
            <char*>rows.block.at[<int>slot] + rows.group_start * size, 0,
            rows.filled * rows.block.classes * size,
        )
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            put_at_label(walk, rows, slot, x)
            for step in range(rows.steps if Walk is Across else 0):
                put(walk, rows, slot, step, unless_label(walk, rows, classes, rows.zero, x))
                classes = next_classes(walk, classes)


cdef inline void settle_in_time(Lanes like, Sum[Lanes]* total, Py_ssize_t step) noexcept nogil:
    if unlikely(step & 511 == 511):
        settle(like, total)


cdef inline void tally(Lanes x, Sum[Lanes]* total, Py_ssize_t step) noexcept nogil:
    accumulate(x, total)
    settle_in_time(x, total, step)


# These finish a member's pass: its result over all classes goes to its place in `of_group`.

cdef inline Lanes with_total(Walk* walk, Rows[Lanes]* rows, Lanes of_group, Lanes x) noexcept nogil:
    return with_own(walk, rows, of_group, sum_of_lanes(x) if Walk is Along else x)


cdef inline Lanes with_sum(
    Walk* walk, Rows[Lanes]* rows, Lanes of_group, Sum[Lanes]* total
) noexcept nogil:
    return with_total(walk, rows, of_group, by_lane(of_group, total))


cdef inline Lanes with_max(Walk* walk, Rows[Lanes]* rows, Lanes of_group, Lanes x) noexcept nogil:
    return with_own(walk, rows, of_group, largest_lane(x) if Walk is Along else x)


cdef inline void fill_member(Walk* walk, Rows[Lanes]* rows, Lanes x) noexcept nogil:
    cdef Py_ssize_t step
    if rows.block.at[<int>GRAD]:
        for step in range(rows.steps):
            put_into(walk, rows, rows.block.at[<int>GRAD], step, x)
    if rows.block.at[<int>HESS]:
        for step in range(rows.steps):
            put_into(walk, rows, rows.block.at[<int>HESS], step, x)


cdef inline void clear_skipped(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    """Zero the derivatives that no pass will write."""
    cdef Py_ssize_t member
    if rows.live_bits == (1U << rows.filled) - 1:
        return
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member) or not rows.live_bits:
            fill_member(walk, rows, rows.zero)


cdef inline Lanes weighted(Rows[Lanes]* rows, Lanes x) noexcept nogil:
    """A per-sample derivative, times its weight and the block's scale."""
    cdef Lanes factor = rows.weight * rows.scale
    if Lanes is wide:
        return x * factor
    else:
        return mul_add(x, factor, x * (rows.weight * rows.scale_error))


cdef inline Lanes weighted_pair(Rows[Lanes]* rows, Lanes x, Lanes small) noexcept nogil:
    """`weighted` of x + small, without rounding that sum."""
    cdef Lanes factor = rows.weight * rows.scale
    return mul_add(x, factor, mul_add(x, rows.weight * rows.scale_error, small * factor))
