# Brings one block of each operand into the form that a kernel takes, and its results back.

cdef struct Stage:
    Py_ssize_t start
    Py_ssize_t count
    Kind kind
    Layout layout
    Py_ssize_t pitch
    char* rows  # For TRANSPOSED: a block before transposing,
    char* spare  # and room for `Converters.rows_to_tiles`.


cdef inline Py_ssize_t bundle_width(Precision precision) noexcept nogil:
    return BUNDLE_BYTES // 4 if precision == SINGLE else BUNDLE_BYTES // 8


cdef char* reserve(Scratch* scratch, size_t size) noexcept nogil:
    """Memory that starts on a cache line, or NULL."""
    cdef char* memory = scratch.lent
    if not memory or size + CACHE_LINE > LENT_BYTES:
        if size > scratch.size:
            free(scratch.memory)
            scratch.memory = <char*>malloc(size + CACHE_LINE)
            scratch.size = size if scratch.memory else 0
        memory = scratch.memory
    return memory + (-<size_t>memory & (CACHE_LINE - 1))


cdef inline bint is_usable(const Job* job, int slot, Kind kind) noexcept nogil:
    """A kernel could work on the array's own memory, if its strides allow."""
    cdef const Operand* operand = &job.operands[slot]
    if slot >= VALUES and job.in_place:  # A block that must be redone still needs its input.
        return False
    if slot == WEIGHT and has(job, MASK):
        return False
    return operand.kind == kind and operand.aligned and not operand.byte_swapped


cdef inline bint is_ready(const Job* job, int slot, Kind kind) noexcept nogil:
    return job.operands[slot].packed and is_usable(job, slot, kind)


cdef inline char* packed_at(const Job* job, int slot, Py_ssize_t sample) noexcept nogil:
    cdef const Operand* operand = &job.operands[slot]
    cdef Py_ssize_t per_sample = job.block.classes if operand.per_class else 1
    return operand.data + sample * per_sample * size_of(operand.kind)


cdef inline char* sample_at(const Job* job, int slot, Py_ssize_t sample) noexcept nogil:
    cdef const Operand* operand = &job.operands[slot]
    cdef char* address = operand.data
    cdef int axis
    for axis in range(job.axes - 1, 0, -1):
        address += sample % job.shape[axis] * operand.strides[axis]
        sample //= job.shape[axis]
    return address + sample * operand.strides[0]


cdef inline double tolerance_for(int slot) noexcept nogil:
    """Truth is never rounded to float32. Factors may be, but not to 0 or to infinity."""
    if slot == TRUTH:
        return 0
    return -1 if slot == PRED or slot >= VALUES else FLT_EPSILON


cdef bint transfer(
    const Job* job, int slot, const Stage* stage, char* buffer, Py_ssize_t pitch
) noexcept nogil:
    """Copy an input to `buffer`, or an output from it. True if float32 was too narrow."""
    cdef const Operand* operand = &job.operands[slot]
    cdef Py_ssize_t size = size_of(stage.kind), last = job.axes - 1, line = job.shape[last]
    cdef Py_ssize_t sample = stage.start, left = stage.count, rows, columns, taken
    cdef Plane array = Plane(NULL, operand.kind, operand.byte_swapped, 0, 0)
    cdef Plane block = Plane(buffer, stage.kind, False, 0, size)
    cdef bint too_narrow = False
    while left:
        array.data = sample_at(job, slot, sample)
        taken = min(left, line - sample % line) if last else left
        if operand.per_class and pitch:
            rows, columns = job.block.classes, taken
            array.row_stride, array.column_stride = operand.class_stride, operand.strides[last]
        elif operand.per_class:
            rows, columns = taken, job.block.classes
            array.row_stride, array.column_stride = operand.strides[last], operand.class_stride
        else:
            rows, columns = 1, taken
            if last and taken == line:  # Whole lines go together.
                rows = min(left // line, job.shape[last - 1] - sample // line % job.shape[last - 1])
                taken = rows * line
                array.row_stride = operand.strides[last - 1]
            array.column_stride = operand.strides[last]
        block.row_stride = size * (pitch if operand.per_class and pitch else columns)
        if slot < VALUES:
            too_narrow |= job.converters.copy(array, block, rows, columns, tolerance_for(slot))
        else:
            job.converters.copy(block, array, rows, columns, -1)
        block.data += size * (taken if operand.per_class and pitch else rows * columns)
        sample += taken
        left -= taken
    return too_narrow


cdef bint exchange(const Job* job, int slot, const Stage* stage, char* buffer) noexcept nogil:
    """`transfer`, by way of the transposition if the layout has one."""
    if not (stage.layout == TRANSPOSED and job.operands[slot].per_class):
        return transfer(job, slot, stage, buffer, stage.pitch)
    cdef bint ready = is_ready(job, slot, stage.kind)
    cdef char* rows = packed_at(job, slot, stage.start) if ready else stage.rows
    cdef Py_ssize_t classes = job.block.classes
    if slot >= VALUES:
        job.converters.tiles_to_rows(stage.kind, rows, buffer, stage.spare, stage.count, classes)
    if not ready and transfer(job, slot, stage, rows, 0):
        return True
    if slot < VALUES:
        job.converters.rows_to_tiles(stage.kind, rows, buffer, stage.spare, stage.count, classes)
    return False


cdef Stage stage_for(
    const Job* job, Py_ssize_t start, Py_ssize_t count, Precision precision, Layout layout
) noexcept nogil:
    cdef Py_ssize_t pitch = 0
    if layout == STRIDED:
        pitch = job.operands[lead_slot(job)].class_stride // size_of(<Kind>precision)
    elif layout != ROWS:
        pitch = TILE if layout == TRANSPOSED else round_up(count, bundle_width(precision))
    return Stage(start, count, <Kind>precision, layout, pitch, NULL, NULL)


cdef bint lay_out(
    const Job* job, Stage* stage, Scratch* scratch, Block* block, unsigned* staged
) noexcept nogil:
    """Point the block at each array, or at scratch for those in `staged`. False without memory."""
    cdef Py_ssize_t size = size_of(stage.kind), classes = job.block.classes
    cdef Py_ssize_t padded = round_up(stage.count, stage.pitch) if stage.pitch else stage.count
    cdef Py_ssize_t class_bytes = round_up(padded * classes * size, CACHE_LINE)
    cdef Py_ssize_t offsets[<int>SLOTS]
    cdef Py_ssize_t used = 0
    cdef bint per_class, transposing = False, by_rows = False
    cdef unsigned slots = job.slots
    cdef int slot
    staged[0] = 0
    for slot in range(<int>SLOTS):
        block.at[slot] = NULL
    while slots:
        slot = take_slot(&slots)
        per_class = job.operands[slot].per_class
        if is_ready(job, slot, stage.kind) and not (per_class and stage.pitch):
            block.at[slot] = packed_at(job, slot, stage.start)
            continue
        if per_class and stage.layout == STRIDED:
            block.at[slot] = sample_at(job, slot, stage.start)
            continue
        staged[0] |= 1U << slot
        if per_class and stage.layout == TRANSPOSED:
            transposing = True
            by_rows |= not is_ready(job, slot, stage.kind)
        offsets[slot] = used
        used += class_bytes if per_class else round_up(stage.count * size, CACHE_LINE)
    if not used:
        return True
    cdef Py_ssize_t spare_bytes = (classes + 1) * CACHE_LINE if transposing else 0
    cdef char* memory = reserve(scratch, used + spare_bytes + (class_bytes if by_rows else 0))
    if not memory:
        return False
    slots = staged[0]
    while slots:
        slot = take_slot(&slots)
        block.at[slot] = memory + offsets[slot]
    stage.spare = memory + used
    stage.rows = stage.spare + spare_bytes
    return True


cdef bint can_stream(const Job* job, const Block* block, unsigned staged) noexcept nogil:
    cdef unsigned outputs = job.slots & ~INPUT_SLOTS
    cdef size_t addresses = 0
    if not outputs or outputs & staged or block.count % TILE:
        return False
    while outputs:
        addresses |= <size_t>block.at[take_slot(&outputs)]
    return addresses % CACHE_LINE == 0


cdef void name_upcoming(const Job* job, const Stage* stage, Block* block) noexcept nogil:
    """Choose the two streams that a class kernel prefetches; by default, what it already has."""
    cdef Py_ssize_t ahead = stage.count
    cdef Py_ssize_t size = size_of(stage.kind), pitch = job.operands[<int>PRED].class_stride
    cdef const Operand* operand
    cdef int i, slot
    block.upcoming[0] = block.upcoming[1] = block.at[<int>PRED]
    block.upcoming_pitch = stage.pitch
    if not has(job, PRED) or stage.start + ahead >= job.samples:
        return
    for i in range(2):
        slot = PRED if i == 0 else TRUTH if has(job, TRUTH) and not job.block.labelled else GRAD
        operand = &job.operands[slot]
        if not has(job, slot):
            continue
        if slot == GRAD and (stage.layout == TRANSPOSED or stage.layout == COLUMNS):
            ahead = 0  # This block's own rows are still to be written.
        if stage.layout == ROWS or stage.layout == TRANSPOSED:
            if operand.packed:
                block.upcoming[i] = packed_at(job, slot, stage.start + ahead)
        elif operand.strides[job.axes - 1] == size and operand.class_stride == pitch:
            block.upcoming[1] = block.upcoming[i] = sample_at(job, slot, stage.start + ahead)
            block.upcoming_pitch = pitch // size
        else:
            return
