# The order in which a job visits its samples, and the size and layout of its blocks.

cdef enum:
    BLOCK_ELEMENTS = 4096
    # Per array. A class kernel passes over a block several times, so it should stay in cache.
    SHORT_ROWS_BYTES = 16384
    LONG_ROWS_BYTES = 131072
    TRANSPOSED_ROW_BYTES = 384  # At most.
    # Footprints that outgrow the usual second-level caches, and third-level.
    PREFETCHED_BYTES = 4_000_000
    STREAMED_BYTES = 40_000_000
    COLUMNS_BYTES = 524288  # At most, as a tile needs all the classes.


cdef void sort_axes(Job* job) noexcept nogil:
    """Visit samples in the prediction's memory order, and drop axes of length 1."""
    cdef const Py_ssize_t* key = job.operands[<int>PRED].strides
    cdef Py_ssize_t original[MAX_AXES]
    cdef Py_ssize_t* values
    cdef int axis, place, slot, kept = 0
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
        for slot in range(<int>SLOTS + 1):
            if slot == SLOTS or has(job, slot):
                values = &job.shape[0] if slot == SLOTS else &job.operands[slot].strides[0]
                for axis in range(job.axes):
                    original[axis] = values[axis]
                for axis in range(kept):
                    values[axis] = original[job.axis_order[axis]]
    job.axes = kept


cdef void merge_axes(Job* job) noexcept nogil:
    cdef Py_ssize_t* strides
    cdef int axis, slot, last = 0
    cdef bint continues
    for axis in range(1, job.axes):
        continues = True
        for slot in range(<int>SLOTS):
            if has(job, slot):
                strides = job.operands[slot].strides
                continues &= strides[last] == strides[axis] * job.shape[axis]
        last += not continues
        job.shape[last] = job.shape[axis] * (job.shape[last] if continues else 1)
        for slot in range(<int>SLOTS):
            if has(job, slot):
                job.operands[slot].strides[last] = job.operands[slot].strides[axis]
    job.axes = last + 1


cdef bint is_packed(const Job* job, const Operand* operand) noexcept nogil:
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


cdef void arrange(Job* job) noexcept nogil:
    cdef unsigned slots = job.slots
    cdef int axis, slot
    job.axis_order[0] = 0
    if job.axes > 1:
        sort_axes(job)
    if job.axes == 0:
        job.axes = job.shape[0] = 1
        for slot in range(<int>SLOTS):
            job.operands[slot].strides[0] = 0
    if job.axes > 1:
        merge_axes(job)
    job.samples = 1
    for axis in range(job.axes):
        job.samples *= job.shape[axis]
    while slots:
        slot = take_slot(&slots)
        job.operands[slot].packed = is_packed(job, &job.operands[slot])


cdef inline int lead_slot(const Job* job) noexcept nogil:
    return PRED if has(job, PRED) else TRUTH if has(job, TRUTH) else WEIGHT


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


cdef bint is_one_tile(const Job* job, Py_ssize_t class_stride) noexcept nogil:
    """Every per-class array has adjacent samples of the lanes' type, and this one pitch."""
    cdef const Operand* operand
    cdef int slot
    for slot in range(<int>SLOTS):
        operand = &job.operands[slot]
        if has(job, slot) and operand.per_class and not (
            is_usable(job, slot, <Kind>job.precision)
            and operand.strides[job.axes - 1] == size_of(operand.kind)
            and operand.class_stride == class_stride > 0
        ):
            return False
    return job.precision != EXTENDED and class_stride % size_of(<Kind>job.precision) == 0


cdef bint plan_columns(Job* job, const Operand* lead, Py_ssize_t size) noexcept nogil:
    """For samples that are closer in memory than classes. False if rows serve better even so."""
    cdef Py_ssize_t classes = job.block.classes, line = job.shape[job.axes - 1]
    cdef Py_ssize_t group = bundle_width(job.precision)
    # Long rows are worth gathering unless their samples nearly fill the lanes.
    cdef Py_ssize_t fewest = group // 4 * (1 if classes * size <= TRANSPOSED_ROW_BYTES else 3)
    cdef bint can_copy = job.samples >= fewest and classes * BUNDLE_BYTES <= COLUMNS_BYTES
    # At a pitch with a large power of two in it, the classes evict each other from the cache.
    cdef bint should_copy = line < TILE or (classes > 8 and lead.class_stride % 1024 == 0)
    if line >= fewest and not (can_copy and should_copy) and is_one_tile(job, lead.class_stride):
        job.layout = STRIDED
        job.block_samples = round_up(1 + BLOCK_ELEMENTS // classes, group)
    elif can_copy:
        job.layout = COLUMNS
        job.block_samples = round_up(BLOCK_ELEMENTS // classes, group)
    return job.layout != ROWS


cdef Py_ssize_t footprint_of(const Job* job) noexcept nogil:
    cdef unsigned slots = job.slots
    cdef const Operand* operand
    cdef Py_ssize_t per_sample = 0
    while slots:
        operand = &job.operands[take_slot(&slots)]
        per_sample += size_of(operand.kind) if operand.packed else 0
    return per_sample * job.samples


cdef void plan(Job* job) noexcept nogil:
    cdef Py_ssize_t classes = job.block.classes, size = size_of(<Kind>job.precision)
    cdef const Operand* operand = &job.operands[lead_slot(job)]
    cdef Py_ssize_t sample_stride = llabs(operand.strides[job.axes - 1])
    cdef bint is_by_column = operand.per_class and 0 < sample_stride < llabs(operand.class_stride)
    job.layout, job.footprint = ROWS, 0
    if not classes:
        job.block_samples = BLOCK_ELEMENTS
        if job.samples > BLOCK_ELEMENTS:
            job.footprint = footprint_of(job)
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
