# The two ways to walk over classes, behind one interface, so that a class loss is written once.
#
# Samples come in groups, as many as `Lanes` has lanes. What is per sample (a weight, a sum, a
# logarithm) has one sample in each lane, and is computed once for the group. A pass over classes is
#
#     for member in range(members(walk, rows)):
#         if enter(walk, rows, member):
#             for step in range(rows.steps): ...
#
# Along: a member is one sample, and a step is one of its classes for each lane.
# Across: the one member is the whole group, and a step is one class of all its samples.

from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.simd cimport *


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
    bint ignores
    V ignored  # ignore_index
    V last_class
    V scale
    V scale_error  # What rounding the block's scale to these lanes lost.
    Py_ssize_t steps
    Py_ssize_t whole_steps  # Those that fill every lane,
    Py_ssize_t tail  # and the lanes in use in the others.
    Py_ssize_t stride  # Elements from one step to the next.

    Py_ssize_t sample  # The group's place in per-sample arrays,
    Py_ssize_t group_start  # and in per-class arrays.
    Py_ssize_t filled  # Its number of samples.
    V weight
    V label
    V mass
    Mask[V] live
    uint64_t live_bits

    Py_ssize_t member
    Py_ssize_t start  # The member's place in per-class arrays.


cdef inline Py_ssize_t members(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    return rows.filled if Walk is Along else 1


cdef inline Lanes own(Walk* walk, Rows[Lanes]* rows, Lanes* of_group) noexcept nogil:
    """The current member's part of a per-sample quantity, to combine with its classes."""
    if Walk is Along:
        return broadcast(rows.zero, of_group, rows.member)
    else:
        return of_group[0]


cdef inline bint all_live(Rows[Lanes]* rows) noexcept nogil:
    return rows.live_bits == first_bits(rows.filled)


cdef inline bint enter(Walk* walk, Rows[Lanes]* rows, Py_ssize_t member) noexcept nogil:
    """Make `member` current. False if it is a skipped sample."""
    rows.member = member
    rows.start = rows.group_start + member * rows.block.classes
    return Walk is Across or rows.live_bits >> member & 1


cdef inline Py_ssize_t spaced(Walk* walk, Rows[Lanes]* rows, Py_ssize_t turn) noexcept nogil:
    """The even members, then the odd ones: the order for a pass that rewrites an array.

    A row's last store spans the start of the next row, and a load from there would wait for it.
    """
    cdef Py_ssize_t member = 2 * turn
    if Walk is Across:
        return 0
    return member if member < rows.filled else member - ((rows.filled - 1) | 1)


cdef inline Mask[Lanes] is_label(Walk* walk, Rows[Lanes]* rows, Lanes classes) noexcept nogil:
    return classes == own(walk, rows, &rows.label)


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
    if Walk is Across and not all_live(rows):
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
    cdef Py_ssize_t at = rows.start + step * stride
    prefetch_lanes(rows.zero, rows.block.upcoming[0], at)
    prefetch_lanes(rows.zero, rows.block.upcoming[1], at)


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
    if Walk is Along:
        for member in range(rows.filled):
            step = lane_as_index(rows.label, member)
            if slot == WEIGHT:
                x = broadcast(picked, rows.block.class_weight, step)
            else:
                step += rows.group_start + member * rows.block.classes
                x = broadcast(picked, rows.block.at[<int>slot], step)
            store_first_lane(x, &picked, member)
        return picked
    enter(walk, rows, 0)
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
    Walk* walk, Rows[Lanes]* rows, Slot slot, Lanes* of_group
) noexcept nogil:
    if Walk is Along:
        store_first_lane(
            own(walk, rows, of_group), rows.block.at[<int>slot],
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
            put_at_label(walk, rows, slot, &x)
            for step in range(rows.steps if Walk is Across else 0):
                put(walk, rows, slot, step, unless_label(walk, rows, classes, rows.zero, x))
                classes = next_classes(walk, classes)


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
    if all_live(rows):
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
