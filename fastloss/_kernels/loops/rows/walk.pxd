# The two ways to walk over classes, behind one interface, so that a class loss is written once.
#
# Samples come in groups, as many as `Lanes` has lanes. What is per sample (a weight, a sum, a
# logarithm) has one sample in each lane, and is computed once for the group. A pass over classes is
#
#     for member in range(members(walk, rows)):
#         if enter(walk, rows, member):
#             for step in range(rows.steps): ...
#
# ClassLanes: a member is one sample, and a step is one of its classes in each lane.
# SampleLanes: the one member is the whole group, and a step is one class of all its samples.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint64_t

from fastloss._kernels.block cimport DIRECTION, GRAD, HESS, PRED, TRUTH, Block, Slot
from fastloss._kernels.simd cimport *


cdef struct ClassLanes:
    char unused

cdef struct SampleLanes:
    char unused

ctypedef fused Walk:
    ClassLanes
    SampleLanes


cdef cppclass Rows[V]:
    Block block
    V zero
    V last_class
    Py_ssize_t steps
    Py_ssize_t whole_steps  # Those that fill every lane,
    Py_ssize_t tail  # and the lanes in use in the others.
    Py_ssize_t stride  # Elements from one step to the next.
    bint failed  # The block holds a bad value, or must be redone on wider lanes.
    bint* failure  # Where `failed` is, for a `private_copy`.

    Py_ssize_t sample  # The group's place in per-sample arrays,
    Py_ssize_t group_start  # and in per-class arrays.
    Py_ssize_t filled  # Its number of samples.
    V weight
    V factor  # Multiplies the derivatives: the weight times the block's scale,
    V factor_error  # and what rounding that scale to these lanes lost.
    V label
    V mass  # What a sample of weight 1 adds to the mean's denominator.
    Mask[V] live  # Neither skipped, nor known to be NaN.
    uint64_t live_bits
    bint has_limits
    V limit  # A loss that is NaN or infinite by right, and 0 in the other lanes.

    Py_ssize_t member
    Py_ssize_t start  # The member's place in per-class arrays.


cdef inline Rows[Lanes]* private_copy(Rows[Lanes]* rows, Rows[Lanes]* room) noexcept nogil:
    """For a hot pass: the compiler must assume that each store to an array changes the original.

    It holds what a pass over classes may read, field by field, so that unused ones cost nothing.
    """
    cdef Block* block = &rows.block
    room.block.at[<int>TRUTH], room.block.at[<int>PRED] = block.at[<int>TRUTH], block.at[<int>PRED]
    room.block.at[<int>GRAD], room.block.at[<int>HESS] = block.at[<int>GRAD], block.at[<int>HESS]
    room.block.at[<int>DIRECTION], room.block.scratch = block.at[<int>DIRECTION], block.scratch
    room.block.order, room.block.classes = block.order, block.classes
    room.block.labelled, room.block.class_weight = block.labelled, block.class_weight
    room.block.upcoming[0], room.block.upcoming[1] = block.upcoming[0], block.upcoming[1]
    room.block.upcoming_pitch, room.failure = block.upcoming_pitch, rows.failure
    room.steps, room.whole_steps, room.tail = rows.steps, rows.whole_steps, rows.tail
    room.stride, room.group_start, room.filled = rows.stride, rows.group_start, rows.filled
    room.zero, room.label, room.limit = splat(rows.zero, 0.0), rows.label, rows.limit
    room.factor, room.factor_error = rows.factor, rows.factor_error
    room.live, room.live_bits = rows.live, rows.live_bits
    return room


cdef inline Py_ssize_t members(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    return rows.filled if Walk is ClassLanes else 1


cdef inline bint enter(Walk* walk, Rows[Lanes]* rows, Py_ssize_t member) noexcept nogil:
    """Make `member` current. False if it is a sample that is not live."""
    rows.member = member
    rows.start = rows.group_start + member * rows.block.classes
    return Walk is SampleLanes or rows.live_bits >> member & 1


cdef inline Py_ssize_t evens_first(Walk* walk, Rows[Lanes]* rows, Py_ssize_t turn) noexcept nogil:
    """The even members, then the odd ones: the order for a pass that rewrites an array.

    A row's last store spans the start of the next row, and a load from there would wait for it.
    """
    cdef Py_ssize_t member = 2 * turn
    if Walk is SampleLanes:
        return 0
    return member if member < rows.filled else member - ((rows.filled - 1) | 1)


cdef inline Lanes of_member(Walk* walk, Rows[Lanes]* rows, Lanes* of_group) noexcept nogil:
    """The current member's part of a per-sample quantity, to combine with its classes."""
    if Walk is ClassLanes:
        return broadcast(rows.zero, of_group, rows.member)
    else:
        return of_group[0]


cdef inline bint all_live(Rows[Lanes]* rows) noexcept nogil:
    return rows.live_bits == first_bits(rows.filled)


# Reading and writing.

cdef inline bint is_tail(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step) noexcept nogil:
    return unlikely(step >= rows.whole_steps)


cdef inline Lanes get(
    Walk* walk, Rows[Lanes]* rows, const void* array, Py_ssize_t step, Lanes fill
) noexcept nogil:
    """One step of a per-class array. Lanes past the last class hold `fill`."""
    cdef Py_ssize_t at = rows.start + step * rows.stride
    if is_tail(walk, rows, step):
        return load_first(fill, array, at, rows.tail)
    return load(fill, array, at)


cdef inline void put(
    Walk* walk, Rows[Lanes]* rows, void* array, Py_ssize_t step, Lanes x
) noexcept nogil:
    cdef Py_ssize_t at = rows.start + step * rows.stride
    if is_tail(walk, rows, step):
        store_first(x, array, at, rows.tail)
    else:
        store(x, array, at)


cdef inline void put_result(
    Walk* walk, Rows[Lanes]* rows, void* array, Py_ssize_t step, Lanes x
) noexcept nogil:
    """With 0 or NaN for the samples that are not live. ClassLanes fills those in afterwards."""
    if Walk is SampleLanes and not all_live(rows):
        x = where(rows.live, x, rows.limit)
    put(walk, rows, array, step, x)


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


cdef inline void prefetch_upcoming(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step) noexcept nogil:
    """For the slowest pass to call, so that memory works while it computes."""
    cdef Py_ssize_t stride = rows.stride if Walk is ClassLanes else rows.block.upcoming_pitch
    cdef Py_ssize_t at = rows.start + step * stride
    prefetch_lanes(rows.zero, rows.block.upcoming[0], at)
    prefetch_lanes(rows.zero, rows.block.upcoming[1], at)


# Scratch arrays hold a number for each class of one group, in whole steps, so they have no tails.

cdef inline void* scratch_array(Walk* walk, Rows[Lanes]* rows, int number) noexcept nogil:
    return <Lanes*>rows.block.scratch + number * members(walk, rows) * rows.steps


cdef inline Lanes get_scratch(
    Walk* walk, Rows[Lanes]* rows, const void* array, Py_ssize_t step
) noexcept nogil:
    return load(rows.zero, array, (rows.member * rows.steps + step) * width(rows.zero))


cdef inline void put_scratch(
    Walk* walk, Rows[Lanes]* rows, void* array, Py_ssize_t step, Lanes x
) noexcept nogil:
    store(x, array, (rows.member * rows.steps + step) * width(x))


# Results that are not finite. Unless a kernel vouches for them here, the driver redoes the block.

cdef inline Mask[Lanes] not_finite(Lanes x) noexcept nogil:
    return ~(magnitude(x) < INFINITY)


cdef inline void accept_limit(Rows[Lanes]* rows, Mask[Lanes] which, Lanes limit) noexcept nogil:
    """These samples' loss is `limit`, whatever the kernel returns for them."""
    rows.limit = where(which & rows.live, limit, rows.limit)
    rows.has_limits = True


cdef inline void set_aside_as_nan(Rows[Lanes]* rows, Mask[Lanes] which) noexcept nogil:
    """These samples' loss and derivatives are all NaN, so later passes leave them out."""
    if unlikely(any_lane(which & rows.live)):
        accept_limit(rows, which, splat(rows.zero, NAN))
        rows.live = rows.live & ~which
        rows.live_bits = mask_bits(rows.live)


cdef inline void redo_samples(Rows[Lanes]* rows, Mask[Lanes] which) noexcept nogil:
    if Lanes is not wide:
        rows.failure[0] |= any_lane(which & rows.live)


cdef inline void redo_steps(Walk* walk, Rows[Lanes]* rows, Mask[Lanes] which) noexcept nogil:
    """The same for a mask over the lanes of a step."""
    if Walk is SampleLanes:
        redo_samples(rows, which)
    elif Lanes is not wide:
        rows.failure[0] |= any_lane(which)


cdef inline Lanes weighted(Rows[Lanes]* rows, Lanes x) noexcept nogil:
    """A per-sample derivative, times its weight and the block's scale."""
    if Lanes is wide:
        return x * rows.factor
    else:
        return mul_add(x, rows.factor, x * rows.factor_error)
