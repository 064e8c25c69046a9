# The two ways to walk over classes, behind one interface, so that a class loss is written once.
#
# Along: one sample at a time; a step is a register of its classes.
# Across: one sample in each lane; a step is one class of all of them.
#
# A per-sample quantity is a register either way: Along holds it in every lane.

from fastloss._kernels.block cimport *
from fastloss._kernels.simd cimport *
from fastloss._kernels.sums cimport *


cdef struct Along:
    char unused

cdef struct Across:
    char unused

ctypedef fused Walk:
    Along
    Across


cdef cppclass Row[V]:
    Block block
    V zero
    Py_ssize_t steps
    Py_ssize_t whole_steps  # Along: those that fill a register.
    Py_ssize_t stride  # Elements from one step to the next.
    Py_ssize_t sample  # The first sample's place in per-sample arrays,
    Py_ssize_t start  # and in per-class arrays.
    Py_ssize_t filled  # Lanes in use: Along, in the last step; Across, in every step.
    V weight
    V label
    V mass
    Mask[V] live


cdef inline Lanes get_from(
    Walk* walk, Row[Lanes]* row, const void* base, Py_ssize_t at, Py_ssize_t step, Lanes fill
) noexcept nogil:
    if Walk is Along and step >= row.whole_steps:
        return load_first(fill, base, at, row.filled)
    return load(fill, base, at)


cdef inline Lanes get(
    Walk* walk, Row[Lanes]* row, Slot slot, Py_ssize_t step, Lanes fill
) noexcept nogil:
    """One step of a per-class array. Lanes past the last class hold `fill`."""
    cdef Py_ssize_t at = row.start + step * row.stride
    return get_from(walk, row, row.block.at[<int>slot], at, step, fill)


cdef inline void put_into(
    Walk* walk, Row[Lanes]* row, void* base, Py_ssize_t step, Lanes x
) noexcept nogil:
    cdef Py_ssize_t at = row.start + step * row.stride
    if Walk is Along and step >= row.whole_steps:
        store_first(x, base, at, row.filled)
    else:
        store(x, base, at)


cdef inline void put(
    Walk* walk, Row[Lanes]* row, Slot slot, Py_ssize_t step, Lanes x
) noexcept nogil:
    put_into(walk, row, row.block.at[<int>slot], step, x)


cdef inline void put_result(
    Walk* walk, Row[Lanes]* row, Slot slot, Py_ssize_t step, Lanes x
) noexcept nogil:
    """`put`, with 0 for skipped samples. Along never computes one."""
    put(walk, row, slot, step, x if Walk is Along else where(row.live, x, 0.0))


cdef inline Lanes get_sample(Walk* walk, Row[Lanes]* row, Slot slot, Lanes fill) noexcept nogil:
    if Walk is Along:
        return broadcast(fill, row.block.at[<int>slot], row.sample)
    if row.filled < width(fill):
        return load_first(fill, row.block.at[<int>slot], row.sample, row.filled)
    return load(fill, row.block.at[<int>slot], row.sample)


cdef inline void put_sample(Walk* walk, Row[Lanes]* row, Slot slot, Lanes x) noexcept nogil:
    if not row.block.at[<int>slot]:
        return
    if Walk is Along:
        store_first(x, row.block.at[<int>slot], row.sample, 1)
    elif row.filled < width(x):
        store_first(x, row.block.at[<int>slot], row.sample, row.filled)
    else:
        store(x, row.block.at[<int>slot], row.sample)


cdef inline void fetch_upcoming(Walk* walk, Row[Lanes]* row, Py_ssize_t step) noexcept nogil:
    """For the slowest pass to call, so that memory works while it computes."""
    cdef Py_ssize_t stride = row.stride if Walk is Along else row.block.upcoming_pitch
    cdef Py_ssize_t at = (row.start + step * stride) * itemsize(row.zero)
    prefetch(row.block.upcoming[0], at)
    prefetch(row.block.upcoming[1], at)


cdef inline Lanes first_classes(Walk* walk, Lanes like) noexcept nogil:
    """The class numbers of step 0."""
    return lane_numbers(like) if Walk is Along else splat(like, 0.0)


cdef inline Lanes next_classes(Walk* walk, Lanes classes) noexcept nogil:
    return classes + <double>(width(classes) if Walk is Along else 1)


cdef inline Lanes inside(Walk* walk, Row[Lanes]* row, Py_ssize_t step, Lanes x) noexcept nogil:
    """x, with 0 past the last class."""
    if Walk is Along and step >= row.whole_steps:
        return where(lane_numbers(x) < <double>row.filled, x, 0.0)
    return x


cdef inline Lanes class_weight(Walk* walk, Row[Lanes]* row, Py_ssize_t step) noexcept nogil:
    if Walk is Across:
        return broadcast(row.zero, row.block.class_weight, step)
    return get_from(walk, row, row.block.class_weight, step * row.stride, step, row.zero)


cdef inline Lanes at_label(Walk* walk, Row[Lanes]* row, Slot slot) noexcept nogil:
    """Each sample's entry for its true class; of the class weights, if `slot` is WEIGHT."""
    cdef Lanes picked = row.zero, classes = row.zero, x
    cdef Py_ssize_t step
    if Walk is Along:
        step = first_lane_index(row.label)
        if slot == WEIGHT:
            return broadcast(picked, row.block.class_weight, step)
        return broadcast(picked, row.block.at[<int>slot], row.start + step)
    for step in range(row.steps):
        x = class_weight(walk, row, step) if slot == WEIGHT else get(walk, row, slot, step, picked)
        picked = where(classes == row.label, x, picked)
        classes = next_classes(walk, classes)
    return picked


cdef inline void tally(Lanes x, Sum[Lanes]* total, Py_ssize_t step) noexcept nogil:
    accumulate(x, total)
    if step & 511 == 511:
        settle(x, total)


cdef inline Lanes add_up(Walk* walk, Lanes x) noexcept nogil:
    return sum_of_lanes(x) if Walk is Along else x


cdef inline Lanes row_sum(Walk* walk, Lanes like, Sum[Lanes]* total) noexcept nogil:
    return add_up(walk, by_lane(like, total))


cdef inline Lanes row_max(Walk* walk, Lanes x) noexcept nogil:
    return largest_lane(x) if Walk is Along else x


cdef inline void fill_outputs(Walk* walk, Row[Lanes]* row, Lanes x) noexcept nogil:
    cdef Py_ssize_t step
    put_sample(walk, row, VALUES, x)
    put_sample(walk, row, SIGNS, x)
    if row.block.at[<int>GRAD]:
        for step in range(row.steps):
            put(walk, row, GRAD, step, x)
    if row.block.at[<int>HESS]:
        for step in range(row.steps):
            put(walk, row, HESS, step, x)
