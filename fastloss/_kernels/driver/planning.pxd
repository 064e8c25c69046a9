# The order in which a job visits its samples, and the size and layout of its blocks.

from libc.stdlib cimport llabs

from fastloss._kernels.arrays.planes cimport Kind
from fastloss._kernels.block cimport (
    BUNDLE_BYTES, EXTENDED, PRED, TILE, TRUTH, VALUES, WEIGHT
)
from fastloss._kernels.driver.job cimport (
    COLUMNS, MAX_AXES, ROWS, STRIDED, TRANSPOSED, Cursor, Job, Operand, has,
    next_operand, over_slots, round_up, size_of,
)
from fastloss._kernels.driver.staging cimport bundle_width, is_usable, lead_slot


cdef enum:
    BLOCK_ELEMENTS = 4096
    # Per array. A class kernel passes over a block several times, so it should stay in cache.
    SHORT_ROWS_BYTES = 16384
    LONG_ROWS_BYTES = 131072
    TRANSPOSED_ROW_BYTES = 384  # At most.
    COLUMNS_BYTES = 524288  # At most, as a tile needs all the classes.


cdef inline void reorder(const Job* job, Py_ssize_t* values, int kept) noexcept nogil:
    cdef Py_ssize_t original[MAX_AXES]
    cdef int axis
    for axis in range(job.axes):
        original[axis] = values[axis]
    for axis in range(kept):
        values[axis] = original[job.axis_order[axis]]


cdef inline void sort_axes(Job* job) noexcept nogil:
    """Visit samples in the prediction's memory order, and drop axes of length 1."""
    cdef const Py_ssize_t* key = job.operands[<int>PRED].strides
    cdef Cursor cursor = over_slots(job.slots)
    cdef int axis, place, kept = 0
    for axis in range(job.axes):
        if job.shape[axis] == 1:
            continue
        place = kept
        while place and 0 < llabs(key[job.axis_order[place - 1]]) < llabs(key[axis]):
            job.axis_order[place] = job.axis_order[place - 1]
            place -= 1
        job.axis_order[place] = axis
        kept += 1
    for place in range(kept, job.axes):
        job.axis_order[place] = -1
    if kept < job.axes or kept > 1:
        reorder(job, job.shape, kept)
        while next_operand(job, &cursor):
            reorder(job, cursor.operand.strides, kept)
    job.axes = kept


cdef inline void merge_axes(Job* job) noexcept nogil:
    cdef Py_ssize_t* strides
    cdef Cursor cursor
    cdef int axis, last = 0
    cdef bint continues
    for axis in range(1, job.axes):
        continues, cursor = True, over_slots(job.slots)
        while next_operand(job, &cursor):
            strides = cursor.operand.strides
            continues &= strides[last] == strides[axis] * job.shape[axis]
        last += not continues
        job.shape[last] = job.shape[axis] * (job.shape[last] if continues else 1)
        cursor = over_slots(job.slots)
        while next_operand(job, &cursor):
            cursor.operand.strides[last] = cursor.operand.strides[axis]
    job.axes = last + 1


cdef inline bint is_packed(const Job* job, const Operand* operand) noexcept nogil:
    cdef Py_ssize_t expected = size_of(operand.kind)
    cdef int axis
    if operand.per_class and job.block.classes > 1:
        if operand.class_stride != expected:
            return False
        expected *= job.block.classes
    for axis in range(job.axes - 1, -1, -1):
        if job.shape[axis] > 1 and operand.strides[axis] != expected:
            return False
        expected *= job.shape[axis]
    return True


cdef inline void arrange(Job* job) noexcept nogil:
    cdef Cursor cursor = over_slots(job.slots)
    cdef int axis
    job.axis_order[0] = 0
    if job.axes > 1:
        sort_axes(job)
    cdef bint is_one_sample = job.axes == 0
    if is_one_sample:
        job.axes = job.shape[0] = 1
    if job.axes > 1:
        merge_axes(job)
    job.samples = 1
    for axis in range(job.axes):
        job.samples *= job.shape[axis]
    while next_operand(job, &cursor):
        if is_one_sample:
            cursor.operand.strides[0] = 0
        cursor.operand.packed = is_packed(job, cursor.operand)


cdef inline bint rows_can_join(const Job* job) noexcept nogil:
    """Nothing tells one sample from the next, so a block of rows may be run as one long row."""
    return job.separable and not (
        job.block.labelled or job.class_weight[0] or has(job, WEIGHT) or has(job, VALUES)
    )


cdef inline bint is_worth_transposing(const Job* job) noexcept nogil:
    """A short row wastes lanes, which matters less to a kernel that only picks the true class."""
    cdef bint only_picks = job.separable and job.block.labelled
    cdef Py_ssize_t classes = job.block.classes
    if rows_can_join(job):
        return False
    if only_picks:
        return classes <= 4 and job.samples > 4 * classes
    cdef bint is_short = classes * size_of(<Kind>job.precision) <= TRANSPOSED_ROW_BYTES
    return is_short and job.samples > classes // 2


cdef inline bint is_one_tile(const Job* job, Py_ssize_t class_stride) noexcept nogil:
    """Every per-class array has adjacent samples of the lanes' type, and this one pitch."""
    cdef Cursor cursor = over_slots(job.slots)
    cdef const Operand* operand
    while next_operand(job, &cursor):
        operand = cursor.operand
        if operand.per_class and not (
            is_usable(job, cursor.slot, operand, <Kind>job.precision)
            and operand.strides[job.axes - 1] == size_of(operand.kind)
            and operand.class_stride == class_stride > 0
        ):
            return False
    return job.precision != EXTENDED and class_stride % size_of(<Kind>job.precision) == 0


cdef inline bint plan_columns(Job* job, const Operand* lead, Py_ssize_t size) noexcept nogil:
    """For samples that are closer in memory than classes. False if rows serve better even so."""
    cdef Py_ssize_t classes = job.block.classes, line = job.shape[job.axes - 1]
    cdef Py_ssize_t group = bundle_width(job.precision)
    # Long rows are worth gathering unless their samples nearly fill the lanes.
    cdef Py_ssize_t fewest = group // 4 * (1 if classes * size <= TRANSPOSED_ROW_BYTES else 3)
    cdef bint can_copy = job.samples >= fewest and classes * BUNDLE_BYTES <= COLUMNS_BYTES
    # At a pitch with a large power of two in it, the classes evict each other from the cache.
    # The shortcut reads each logit once, and hardly minds.
    cdef Py_ssize_t most_in_place = 32 if job.shortcut != NULL and job.block.labelled else 8
    cdef bint should_copy = line < TILE or (
        classes > most_in_place and lead.class_stride % 1024 == 0
    )
    if line >= fewest and not (can_copy and should_copy) and is_one_tile(job, lead.class_stride):
        job.layout = STRIDED
        job.block_samples = round_up(1 + BLOCK_ELEMENTS // classes, group)
    elif can_copy:
        job.layout = COLUMNS
        job.block_samples = round_up(BLOCK_ELEMENTS // classes, group)
    return job.layout != ROWS


cdef inline Py_ssize_t footprint_of(const Job* job) noexcept nogil:
    cdef Cursor cursor = over_slots(job.slots)
    cdef Py_ssize_t per_sample = 0
    while next_operand(job, &cursor):
        if cursor.operand.packed or cursor.operand.columns > 1:
            per_sample += size_of(cursor.operand.kind) * cursor.operand.columns
    return per_sample * job.samples


cdef inline void plan(Job* job) noexcept nogil:
    cdef Py_ssize_t classes = job.block.classes, size = size_of(<Kind>job.precision)
    cdef const Operand* operand = &job.operands[lead_slot(job)]
    cdef Py_ssize_t sample_stride = llabs(operand.strides[job.axes - 1])
    cdef bint is_by_column = operand.per_class and 0 < sample_stride < llabs(operand.class_stride)
    job.layout, job.footprint = ROWS, 0
    if not classes:
        job.block_samples = BLOCK_ELEMENTS
        if job.samples > BLOCK_ELEMENTS:
            job.footprint = footprint_of(job)
        if has(job, PRED) and operand.columns > 1:  # They are transposed, and should stay in cache.
            job.block_samples = round_up(BLOCK_ELEMENTS // 2 // operand.columns + 1, TILE)
    elif not operand.per_class:  # Labels alone. Across lanes, finding a class weight is a search.
        job.block_samples = BLOCK_ELEMENTS // 4
        if not job.class_weight[0] or classes <= 16:
            job.layout = COLUMNS
    elif is_by_column and plan_columns(job, operand, size):
        pass
    elif is_worth_transposing(job):
        job.layout = TRANSPOSED
        job.block_samples = TILE * max(1, SHORT_ROWS_BYTES // (TILE * classes * size))
    else:
        job.block_samples = min(
            round_up(1 + SHORT_ROWS_BYTES // (classes * size), bundle_width(job.precision)),
            max(1, LONG_ROWS_BYTES // (classes * size)),
        )
        if is_by_column:  # Rows are gathered 16 bytes of each class at a time.
            job.block_samples = round_up(job.block_samples, 16 // size)
