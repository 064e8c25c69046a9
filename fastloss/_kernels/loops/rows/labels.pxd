# Class numbers, class weights, and the entries of each sample's true class.

from libc.string cimport memset

from fastloss._kernels.block cimport TRUTH
from fastloss._kernels.loops.rows.walk cimport (
    ClassLanes, Rows, SampleLanes, Walk, enter, get, is_tail, members, of_member, put_result,
    redo_steps,
)
from fastloss._kernels.math.arithmetic cimport smallest_normal
from fastloss._kernels.simd cimport *


cdef enum:
    MOST_CLASSES_TO_BLEND = 24  # With more, fetching each sample's one entry is quicker.


cdef inline Lanes first_classes(Walk* walk, Lanes like) noexcept nogil:
    """The class numbers of step 0."""
    return lane_numbers(like) if Walk is ClassLanes else splat(like, 0.0)


cdef inline Lanes next_classes(Walk* walk, Lanes classes) noexcept nogil:
    return classes + <double>(width(classes) if Walk is ClassLanes else 1)


cdef inline Mask[Lanes] is_label(Walk* walk, Rows[Lanes]* rows, Lanes classes) noexcept nogil:
    return classes == of_member(walk, rows, &rows.label)


cdef inline Lanes class_weight(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step) noexcept nogil:
    if Walk is SampleLanes:
        return broadcast(rows.zero, rows.block.class_weight, step)
    if is_tail(walk, rows, step):
        return load_first(rows.zero, rows.block.class_weight, step * rows.stride, rows.tail)
    return load(rows.zero, rows.block.class_weight, step * rows.stride)


cdef inline Lanes target_at(
    Walk* walk, Rows[Lanes]* rows, double smoothing, Py_ssize_t step, Lanes classes
) noexcept nogil:
    """The truth as a distribution, smoothed and times the class weights; 0 past the last class."""
    cdef Lanes target, weight, product
    if rows.block.labelled:
        target = where(is_label(walk, rows, classes), 1.0, rows.zero)
    else:
        target = get(walk, rows, rows.block.at[<int>TRUTH], step, rows.zero)
    if smoothing != 0:
        target = mul_add(target, 1 - smoothing, smoothing / rows.block.classes)
        if Walk is ClassLanes and is_tail(walk, rows, step):
            target = where(lane_numbers(target) < <double>rows.tail, target, 0.0)
    if not rows.block.class_weight:
        return target
    weight = class_weight(walk, rows, step)
    product = target * weight
    # A product that underflows has lost digits, which a huge -log(p) or 1/p would show.
    redo_steps(walk, rows, (product < smallest_normal(target)) & (target > 0.0) & (weight > 0.0))
    return product


cdef inline Lanes gathered(
    Rows[Lanes]* rows, const void* array, Py_ssize_t start, Py_ssize_t per_sample,
    Py_ssize_t per_class,
) noexcept nogil:
    cdef Lanes picked = rows.zero + 1.0
    cdef Py_ssize_t sample, at
    for sample in range(rows.filled):
        at = start + sample * per_sample + lane_as_index(rows.label, sample) * per_class
        store_first_lane(broadcast(picked, array, at), &picked, sample)
    return picked


cdef inline Lanes at_label(Walk* walk, Rows[Lanes]* rows, const void* array) noexcept nogil:
    """Each sample's entry for its true class."""
    cdef Lanes picked = rows.zero + 1.0, classes = rows.zero
    cdef Py_ssize_t step
    if Walk is ClassLanes:
        return gathered(rows, array, rows.group_start, rows.block.classes, 1)
    if rows.steps > MOST_CLASSES_TO_BLEND or not rows.whole_steps:
        return gathered(rows, array, rows.group_start, 1, rows.stride)
    for step in range(rows.steps):
        picked = where(
            classes == rows.label, load(picked, array, rows.group_start + step * rows.stride),
            picked,
        )
        classes = next_classes(walk, classes)
    return picked


cdef inline Lanes weight_of_label(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef Lanes picked = rows.zero, classes = rows.zero
    cdef Py_ssize_t step
    if Walk is ClassLanes or rows.steps > MOST_CLASSES_TO_BLEND:
        return gathered(rows, rows.block.class_weight, 0, 0, 1)
    for step in range(rows.steps):
        picked = where(classes == rows.label, class_weight(walk, rows, step), picked)
        classes = next_classes(walk, classes)
    return picked


# A true class's own result goes in by both of these: each walk uses the one that is cheap for it.

cdef inline Lanes unless_label(
    Walk* walk, Rows[Lanes]* rows, Lanes classes, Lanes x, Lanes of_group
) noexcept nogil:
    return x if Walk is ClassLanes else where(classes == rows.label, of_group, x)


cdef inline void put_at_label(
    Walk* walk, Rows[Lanes]* rows, void* array, Lanes* of_group
) noexcept nogil:
    if Walk is ClassLanes:
        store_first_lane(
            of_member(walk, rows, of_group), array,
            rows.start + lane_as_index(rows.label, rows.member),
        )


cdef inline void put_one_hot(Walk* walk, Rows[Lanes]* rows, void* array, Lanes x) noexcept nogil:
    """x at each sample's true class, and 0 elsewhere."""
    cdef Py_ssize_t member, step, size = itemsize(x)
    cdef Lanes classes = first_classes(walk, x)
    if Walk is ClassLanes:
        memset(<char*>array + rows.group_start * size, 0, rows.filled * rows.block.classes * size)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            put_at_label(walk, rows, array, &x)
            for step in range(rows.steps if Walk is SampleLanes else 0):
                put_result(walk, rows, array, step, unless_label(walk, rows, classes, rows.zero, x))
                classes = next_classes(walk, classes)
