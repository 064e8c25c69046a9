# Brings one block of each operand into the form that a kernel takes, and its results back.

from libc.float cimport FLT_EPSILON
from libc.stdlib cimport free, malloc

from fastloss._kernels.arrays.planes cimport Kind, Plane
from fastloss._kernels.block cimport (
    BUNDLE_BYTES, GRAD, MASK, PRED, SINGLE, SLOTS, TILE, TRUTH, VALUES, WEIGHT, Block, Precision,
    Slot, column_at,
)
from fastloss._kernels.driver.job cimport (
    CACHE_LINE, COLUMNS, LENT_BYTES, ROWS, STRIDED, TRANSPOSED, Cursor, Job, Layout, Operand,
    Scratch, columns_of, has, next_operand, over_slots, round_up, size_of,
)


cdef struct Stage:
    Py_ssize_t start
    Py_ssize_t count
    Kind kind
    Layout layout
    Py_ssize_t pitch
    bint with_limits
    unsigned copied  # The slots with an array that the kernel cannot use where it lies.
    char* rows  # For TRANSPOSED: a block before transposing,
    char* spare  # and room for `Converters.rows_to_tiles`.


cdef inline Py_ssize_t bundle_width(Precision precision) noexcept nogil:
    return BUNDLE_BYTES // 4 if precision == SINGLE else BUNDLE_BYTES // 8


cdef inline int lead_slot(const Job* job) noexcept nogil:
    return PRED if has(job, PRED) else TRUTH if has(job, TRUTH) else WEIGHT


cdef inline Stage stage_for(
    const Job* job, Py_ssize_t start, Py_ssize_t count, Precision precision, Layout layout,
    bint with_limits,
) noexcept nogil:
    cdef Py_ssize_t pitch = 0
    if layout == STRIDED:
        pitch = job.operands[lead_slot(job)].class_stride // size_of(<Kind>precision)
    elif layout != ROWS:
        pitch = TILE if layout == TRANSPOSED else round_up(count, bundle_width(precision))
    return Stage(start, count, <Kind>precision, layout, pitch, with_limits, 0, NULL, NULL)


cdef inline char* reserve(Scratch* scratch, size_t size) noexcept nogil:
    """Memory that starts on a cache line, or NULL."""
    cdef char* memory = scratch.lent
    if not memory or size + CACHE_LINE > LENT_BYTES:
        if size > scratch.size:
            free(scratch.memory)
            scratch.memory = <char*>malloc(size + CACHE_LINE)
            scratch.size = size if scratch.memory else 0
        memory = scratch.memory
    return memory + (-<size_t>memory & (CACHE_LINE - 1))


cdef inline bint is_usable(
    const Job* job, int slot, const Operand* operand, Kind kind
) noexcept nogil:
    """A kernel could work on the array's own memory, if its strides allow."""
    if slot >= VALUES and job.in_place:  # A block that must be redone still needs its input.
        return False
    if slot == WEIGHT and (has(job, MASK) or job.weight_scale != 1):
        return False
    return operand.kind == kind and operand.aligned and not operand.byte_swapped


cdef inline bint clamps(const Job* job, int slot, const Stage* stage) noexcept nogil:
    return stage.with_limits and slot == TRUTH and job.truth_slack > 0


cdef inline bint is_ready(const Job* job, Cursor at, const Stage* stage) noexcept nogil:
    return (
        at.operand.packed and is_usable(job, at.slot, at.operand, stage.kind)
        and not clamps(job, at.slot, stage)
    )


cdef inline char* packed_at(
    const Job* job, const Operand* operand, Py_ssize_t sample
) noexcept nogil:
    cdef Py_ssize_t per_sample = job.block.classes if operand.per_class else 1
    return operand.data + sample * per_sample * size_of(operand.kind)


cdef inline char* sample_at(
    const Job* job, const Operand* operand, Py_ssize_t sample
) noexcept nogil:
    cdef char* address = operand.data
    cdef int axis
    for axis in range(job.axes - 1, 0, -1):
        address += sample % job.shape[axis] * operand.strides[axis]
        sample //= job.shape[axis]
    return address + sample * operand.strides[0]


cdef inline char* own_memory(const Job* job, Cursor at, const Stage* stage) noexcept nogil:
    """The block's place in the array, if the kernel can use it there. Otherwise NULL."""
    if at.operand.per_class and stage.pitch:
        return sample_at(job, at.operand, stage.start) if stage.layout == STRIDED else NULL
    return packed_at(job, at.operand, stage.start) if is_ready(job, at, stage) else NULL


cdef inline Py_ssize_t column_bytes(const Stage* stage) noexcept nogil:
    # The extra line keeps the columns out of each other's cache sets.
    return round_up(stage.count * size_of(stage.kind), CACHE_LINE) + CACHE_LINE


cdef inline Py_ssize_t class_bytes(const Job* job, const Stage* stage) noexcept nogil:
    cdef Py_ssize_t padded = round_up(stage.count, stage.pitch) if stage.pitch else stage.count
    return round_up(padded * job.block.classes * size_of(stage.kind), CACHE_LINE)


cdef inline Py_ssize_t copy_bytes(
    const Job* job, const Operand* operand, const Stage* stage
) noexcept nogil:
    return class_bytes(job, stage) if operand.per_class else operand.columns * column_bytes(stage)


cdef inline Py_ssize_t kernel_bytes(const Job* job, const Stage* stage) noexcept nogil:
    """A class kernel asks for arrays that hold one bundle's rows; any other, for bytes."""
    cdef Py_ssize_t rows = bundle_width(<Precision>stage.kind)
    if not job.block.classes:
        return job.scratch
    if not stage.pitch:
        rows = min(rows, stage.count)
    return job.scratch * (job.block.classes + TILE) * rows * size_of(stage.kind)


cdef inline void place_in_scratch(
    const Job* job, const Stage* stage, Block* block, unsigned slots, void** table, char* memory
) noexcept nogil:
    """Give each copy its part of `memory`, and each of `slots` its columns' part of `table`."""
    cdef Cursor at = over_slots(slots)
    cdef Py_ssize_t column, step
    cdef char* address
    while next_operand(job, &at):
        address, step = own_memory(job, at, stage), at.operand.class_stride
        if not address:
            address, step = memory, column_bytes(stage)
            memory += copy_bytes(job, at.operand, stage)
        if at.operand == &job.operands[at.slot]:
            block.at[at.slot], block.columns[at.slot] = address, table
        for column in range(at.operand.columns):
            table[column] = address + column * step
        table += at.operand.columns


cdef inline bint lay_out(
    const Job* job, Stage* stage, Scratch* scratch, Block* block
) noexcept nogil:
    """Point the block at each array, or at scratch for a copy of it. False without memory."""
    cdef Py_ssize_t copies = 0, columns = 0
    cdef bint transposing = False, by_rows = False
    cdef Cursor at = over_slots(job.slots)
    cdef unsigned tabled = 0
    cdef int slot
    for slot in range(<int>SLOTS):
        block.at[slot] = NULL
    while next_operand(job, &at):
        block.at[at.slot] = own_memory(job, at, stage)
        columns += at.operand.columns
        if at.operand.columns > 1 or at.operand.next:
            tabled |= 1U << at.slot
        if block.at[at.slot]:
            continue
        stage.copied |= 1U << at.slot
        copies += copy_bytes(job, at.operand, stage)
        if at.operand.per_class and stage.layout == TRANSPOSED:
            transposing = True
            by_rows |= not is_ready(job, at, stage)
    if not (copies or tabled or job.scratch):
        return True
    cdef Py_ssize_t table_bytes = round_up(columns * sizeof(void*), CACHE_LINE)
    cdef Py_ssize_t spare_bytes = (job.block.classes + 1) * CACHE_LINE if transposing else 0
    cdef Py_ssize_t rows_bytes = class_bytes(job, stage) if by_rows else 0
    cdef char* memory = reserve(
        scratch, table_bytes + copies + spare_bytes + rows_bytes + kernel_bytes(job, stage)
    )
    if not memory:
        return False
    place_in_scratch(job, stage, block, stage.copied | tabled, <void**>memory, memory + table_bytes)
    stage.spare = memory + table_bytes + copies
    stage.rows = stage.spare + spare_bytes
    block.scratch = stage.rows + rows_bytes
    return True


cdef inline double tolerance_for(int slot) noexcept nogil:
    """Truth is never rounded to float32. Factors may be, but not to 0 or to infinity."""
    if slot == TRUTH:
        return 0
    return -1 if slot == PRED or slot >= VALUES else FLT_EPSILON


cdef inline bint transfer(
    const Job* job, Cursor at, Stage* stage, char* buffer, Py_ssize_t pitch
) noexcept nogil:
    """Copy an input to `buffer`, or an output from it. True if float32 was too narrow.

    With a `pitch`, the buffer has the samples of each class or column side by side.
    """
    cdef const Operand* operand = at.operand
    cdef Py_ssize_t size = size_of(stage.kind), last = job.axes - 1, line = job.shape[last]
    cdef Py_ssize_t sample = stage.start, left = stage.count, rows, columns, taken
    cdef Plane array = Plane(NULL, operand.kind, operand.byte_swapped, 0, 0)
    cdef Plane block = Plane(buffer, stage.kind, False, 0, size)
    cdef bint too_narrow = False
    while left:
        array.data = sample_at(job, operand, sample)
        taken = min(left, line - sample % line) if last else left
        if pitch:
            rows, columns = job.block.classes if operand.per_class else operand.columns, taken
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
        block.row_stride = size * (pitch if pitch else columns)
        if at.slot < VALUES:
            too_narrow |= job.converters.copy(array, block, rows, columns, tolerance_for(at.slot))
        else:
            job.converters.copy(block, array, rows, columns, -1)
        if clamps(job, at.slot, stage):
            job.converters.clamp(block, rows, columns, job.truth_slack)
        block.data += size * (taken if pitch else rows * columns)
        sample += taken
        left -= taken
    return too_narrow


cdef inline bint transfer_tiles(
    const Job* job, Cursor at, Stage* stage, char* tiles
) noexcept nogil:
    """`transfer`, by way of the transposition of short rows."""
    cdef bint ready = is_ready(job, at, stage)
    cdef char* rows = packed_at(job, at.operand, stage.start) if ready else stage.rows
    cdef Py_ssize_t classes = job.block.classes
    if at.slot >= VALUES:
        job.converters.tiles_to_rows(stage.kind, rows, tiles, stage.spare, stage.count, classes)
    if not ready and transfer(job, at, stage, rows, 0):
        return True
    if at.slot < VALUES:
        job.converters.rows_to_tiles(stage.kind, rows, tiles, stage.spare, stage.count, classes)
    return False


cdef inline bint exchange(
    const Job* job, unsigned slots, Stage* stage, const Block* block
) noexcept nogil:
    """`transfer` each array of these slots that has a copy."""
    cdef Cursor at = over_slots(slots & stage.copied)
    cdef Py_ssize_t column = 0, pitch
    cdef char* buffer
    cdef bint too_narrow = False
    while not too_narrow and next_operand(job, &at):
        if at.operand == &job.operands[at.slot]:
            column = 0
        buffer = <char*>column_at(block, <Slot>at.slot, column)
        column += at.operand.columns
        if own_memory(job, at, stage):
            continue
        if at.operand.per_class and stage.layout == TRANSPOSED:
            too_narrow = transfer_tiles(job, at, stage, buffer)
            continue
        pitch = stage.pitch if at.operand.per_class else 0
        if at.operand.columns > 1:
            pitch = column_bytes(stage) // size_of(stage.kind)
        too_narrow = transfer(job, at, stage, buffer, pitch)
    return too_narrow


cdef inline void finish_weights(const Job* job, const Stage* stage, Block* block) noexcept nogil:
    cdef char* weights = <char*>block.at[<int>WEIGHT]
    cdef Py_ssize_t column
    if job.weight_scale != 1:
        job.converters.scale(stage.kind, weights, job.weight_scale, stage.count)
    for column in range(columns_of(job, MASK)):
        job.converters.apply_mask(
            stage.kind, weights, <char*>column_at(block, MASK, column), stage.count
        )


cdef inline void name_interleaved(const Job* job, const Stage* stage, Block* block) noexcept nogil:
    cdef const Operand* operand
    cdef Py_ssize_t size = size_of(stage.kind)
    cdef int slot
    for slot in range(<int>SLOTS):
        operand = &job.operands[slot]
        block.interleaved[slot] = NULL
        if stage.copied >> slot & 1 and job.axes == 1 and not operand.next:
            if operand.strides[0] == operand.columns * size:
                block.interleaved[slot] = sample_at(
                    job, operand, stage.start + (stage.count if slot < VALUES else 0)
                )


cdef inline void name_upcoming(const Job* job, const Stage* stage, Block* block) noexcept nogil:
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
                block.upcoming[i] = packed_at(job, operand, stage.start + ahead)
        elif operand.strides[job.axes - 1] == size and operand.class_stride == pitch:
            block.upcoming[1] = block.upcoming[i] = sample_at(job, operand, stage.start + ahead)
            block.upcoming_pitch = pitch // size
        else:
            return
