"""Cuts a job into blocks, runs them on the pool, and redoes the rare hard one on wider lanes."""

from libc.float cimport DBL_MIN, FLT_EPSILON, FLT_MIN
from libc.math cimport NAN, fabsl, isfinite
from libc.stdlib cimport free, llabs, malloc

from fastloss._kernels.block cimport *
from fastloss._kernels.planes cimport *
from fastloss._kernels.pool cimport MAX_THREADS, brief_parallel_for, parallel_for, thread_limit


cdef enum:
    CACHE_LINE = 64
    BLOCK_ELEMENTS = 4096
    TILES_BYTES = 8192  # Per array: a block's tiles, in and out, should stay in the L1 cache.
    ROWS_BYTES = 16384
    PIECE_ELEMENTS = 64  # How much goes to the one-lane path for one hard sample.
    MAX_TASKS = 256
    TASK_NANOSECONDS = 2000
    FEWEST_TASKS = 3  # With less work than this, even a spinning worker saves nothing.
    BRIEF_NANOSECONDS = 50000

include "staging.pxi"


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
    cdef int axis, slot
    job.axis_order[0] = 0
    if job.axes > 1:
        sort_axes(job)
    if job.axes == 0:
        job.axes = job.shape[0] = 1
        for slot in range(<int>SLOTS):
            job.operands[slot].strides[0] = 0
    merge_axes(job)
    job.samples = 1
    for axis in range(job.axes):
        job.samples *= job.shape[axis]
    for slot in range(<int>SLOTS):
        if has(job, slot):
            job.operands[slot].packed = is_packed(job, &job.operands[slot])


cdef inline bint rows_can_join(const Job* job) noexcept nogil:
    """Nothing tells one sample from the next, so a block of rows may be run as one long row."""
    return job.separable and not (
        job.block.labelled or job.class_weight[0] or has(job, WEIGHT) or has(job, VALUES)
    )


cdef inline bint is_worth_transposing(const Job* job) noexcept nogil:
    """A short row wastes lanes, which matters less to a kernel that only picks the true class."""
    cdef bint only_picks = job.separable and job.block.labelled
    if rows_can_join(job):
        return False
    return job.block.classes <= (7 if only_picks else 36) and 2 * job.samples > job.block.classes


cdef void plan(Job* job) noexcept nogil:
    cdef Py_ssize_t classes = job.block.classes, size = size_of(<Kind>job.precision)
    cdef int lead = PRED if has(job, PRED) else TRUTH
    cdef const Operand* operand = &job.operands[lead]
    cdef Py_ssize_t sample_stride = llabs(operand.strides[job.axes - 1])
    job.layout = ROWS
    if not classes:
        job.block_samples = BLOCK_ELEMENTS
    elif not operand.per_class:  # Labels alone. Across lanes, finding a class weight is a search.
        job.block_samples = BLOCK_ELEMENTS // 4
        if not job.class_weight[0] or classes <= 16:
            job.layout = COLUMNS
    elif job.samples >= 8 and 0 < sample_stride < llabs(operand.class_stride):
        job.layout = COLUMNS
        job.block_samples = MAX_WIDTH if classes > 1024 else round_up(
            BLOCK_ELEMENTS // classes, TILE
        )
    elif is_worth_transposing(job):
        job.layout = TRANSPOSED
        job.block_samples = TILE * max(1, TILES_BYTES // (TILE * classes * size))
    else:
        job.block_samples = max(1, ROWS_BYTES // (classes * size))
        if job.block_samples > 64 // size:  # Whole groups.
            job.block_samples -= job.block_samples % (64 // size)


cdef struct Totals:
    Outcome outcome
    long double total_error
    long double mass_error


cdef inline void add(long double* total, long double* error, long double x) noexcept nogil:
    """Compensated, for the platforms whose long double is a double."""
    cdef long double head = total[0] + x
    if isfinite(head):
        error[0] += x - (head - total[0])
    total[0] = head


cdef inline Totals no_totals() noexcept nogil:
    return Totals(Outcome(0, 0, Fault(REAL, TRUTH, 0, 0), False), 0, 0)


cdef inline void take_in(Totals* totals, long double total, long double mass) noexcept nogil:
    add(&totals.outcome.total, &totals.total_error, total)
    add(&totals.outcome.mass, &totals.mass_error, mass)


cdef inline Outcome finish(Totals* totals) noexcept nogil:
    totals.outcome.total += totals.total_error
    totals.outcome.mass += totals.mass_error
    return totals.outcome


cdef inline bint has_failed(const Outcome* outcome) noexcept nogil:
    return outcome.fault.domain != REAL or outcome.out_of_memory


cdef inline bint is_trustworthy(const Block* block, Py_ssize_t count) noexcept nogil:
    if block.precision == EXTENDED:
        return True
    if not (isfinite(block.total) and isfinite(block.mass)):
        return False
    if block.order == CHECK or block.order == CURVATURE:
        return True
    # Light weights can push terms into underflow although their mean is an ordinary number.
    cdef double light = 0.0625 if block.precision == SINGLE else 1e-12
    cdef double tiny = FLT_MIN if block.precision == SINGLE else DBL_MIN
    return not (0 < block.mass < count * light and fabsl(block.total) < count * tiny)


cdef enum Attempt:
    DONE  # Or failed for good: see the totals.
    TRUTH_TOO_FINE
    TOO_HARD


cdef Attempt attempt(const Job* job, Stage stage, Scratch* scratch, Totals* totals) noexcept nogil:
    cdef Block block = job.block
    cdef unsigned staged
    cdef int slot
    if not lay_out(job, &stage, scratch, &block, &staged):
        totals.outcome.out_of_memory = True
        return DONE
    for slot in range(<int>VALUES if staged else 0):
        if staged >> slot & 1 and exchange(job, slot, &stage, <char*>block.at[slot]):
            return TRUTH_TOO_FINE
    for slot in range(<int>MASK, <int>VALUES if staged else 0):
        if block.at[slot]:
            job.converters.apply_mask(
                stage.kind, <char*>block.at[<int>WEIGHT], <char*>block.at[slot], stage.count
            )
    block.count, block.pitch, block.precision = stage.count, stage.pitch, <Precision>stage.kind
    block.total = block.mass = 0
    block.fault.domain = REAL
    if block.classes:
        block.class_weight = job.class_weight[<int>block.precision]
        if block.precision == SINGLE and <float>block.ignore_index != block.ignore_index:
            block.ignore_index = NAN  # A label equal to it would have been too fine.
        name_upcoming(job, &stage, &block)

    if rows_can_join(job) and stage.layout == ROWS and block.precision != EXTENDED:
        block.count, block.classes = 1, block.classes * stage.count
        job.kernel(job.parameters, &block)
        block.mass = stage.count
    else:
        job.kernel(job.parameters, &block)

    if block.fault.domain != REAL:
        totals.outcome.fault = block.fault
        totals.outcome.fault.sample += stage.start
        return DONE
    if not is_trustworthy(&block, stage.count):
        return TOO_HARD
    for slot in range(<int>VALUES, <int>SLOTS if staged else 0):
        if staged >> slot & 1:
            exchange(job, slot, &stage, <char*>block.at[slot])
    take_in(totals, block.total, block.mass)
    return DONE


cdef inline Py_ssize_t piece_samples(const Job* job) noexcept nogil:
    return max(1, PIECE_ELEMENTS // max(1, job.block.classes))


cdef void run_in_pieces(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, Totals* totals
) noexcept nogil:
    """Keeps the one-lane path for the neighbourhood of the samples that need it."""
    cdef Py_ssize_t count
    cdef bint may_be_easy = job.precision != EXTENDED and stop - start > piece_samples(job)
    while start < stop and not has_failed(&totals.outcome):
        count = min(piece_samples(job), stop - start)
        if not may_be_easy or attempt(job, stage_for(start, count, DOUBLE, ROWS), scratch, totals):
            attempt(job, stage_for(start, count, EXTENDED, ROWS), scratch, totals)
        start += count


cdef Outcome run_range(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch
) noexcept nogil:
    cdef Totals totals = no_totals()
    cdef Precision narrowest = job.precision
    cdef Py_ssize_t count
    cdef Attempt result
    while start < stop and not has_failed(&totals.outcome):
        count = min(job.block_samples, stop - start)
        result = TOO_HARD
        if narrowest == SINGLE:
            result = attempt(job, stage_for(start, count, SINGLE, job.layout), scratch, &totals)
            if result == TRUTH_TOO_FINE:  # So will the next block's be.
                narrowest = DOUBLE
        if result != DONE and narrowest != EXTENDED:
            result = attempt(job, stage_for(start, count, DOUBLE, job.layout), scratch, &totals)
        if result != DONE:
            run_in_pieces(job, start, start + count, scratch, &totals)
        start += count
    return finish(&totals)


cdef struct Shared:
    const Job* job
    Py_ssize_t task_samples
    Scratch scratch[MAX_THREADS]
    Outcome outcomes[MAX_TASKS]


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Shared* shared = <Shared*>context
    cdef Py_ssize_t start = task * shared.task_samples
    cdef Py_ssize_t stop = min(start + shared.task_samples, shared.job.samples)
    shared.outcomes[task] = run_range(shared.job, start, stop, &shared.scratch[thread])


cdef bint reserve_for_any_block(const Job* job, Scratch* scratch) noexcept nogil:
    cdef Py_ssize_t count = min(job.block_samples, job.samples)
    cdef Stage usual = stage_for(0, count, DOUBLE, job.layout)
    cdef Stage hardest = stage_for(0, min(piece_samples(job), count), EXTENDED, ROWS)
    cdef Stage narrow = stage_for(0, count, job.precision, job.layout)
    cdef Block block
    cdef unsigned staged
    return (
        lay_out(job, &usual, scratch, &block, &staged)
        and lay_out(job, &hardest, scratch, &block, &staged)
        and lay_out(job, &narrow, scratch, &block, &staged)
    )


cdef Outcome run_tasks(const Job* job) noexcept nogil:
    """The tasks depend on the input alone and add up in order: any thread count, the same bits."""
    cdef Totals totals = no_totals()
    cdef Py_ssize_t task, tasks = <Py_ssize_t>(estimated_nanoseconds(job) / TASK_NANOSECONDS)
    cdef Shared shared
    tasks = min(tasks, <Py_ssize_t>MAX_TASKS) if tasks >= FEWEST_TASKS else 1
    shared.job = job
    shared.task_samples = round_up((job.samples + tasks - 1) // tasks, job.block_samples)
    tasks = (job.samples + shared.task_samples - 1) // shared.task_samples
    cdef int thread, threads = min(thread_limit(), tasks)
    for thread in range(threads):
        shared.scratch[thread] = Scratch(NULL, 0)
        # In place, running out of memory half way would leave the input half overwritten.
        if job.in_place and not reserve_for_any_block(job, &shared.scratch[thread]):
            totals.outcome.out_of_memory = True
    if not totals.outcome.out_of_memory:
        if estimated_nanoseconds(job) < BRIEF_NANOSECONDS:
            brief_parallel_for(run_task, &shared, tasks, threads)
        else:
            parallel_for(run_task, &shared, tasks, threads)
        for task in range(tasks):
            if has_failed(&shared.outcomes[task]):
                totals.outcome = shared.outcomes[task]
                break
            take_in(&totals, shared.outcomes[task].total, shared.outcomes[task].mass)
    for thread in range(threads):
        free(shared.scratch[thread].memory)
    return finish(&totals)


cdef Outcome run_job(Job* job) noexcept nogil:
    plan(job)
    cdef bint is_large = estimated_nanoseconds(job) >= FEWEST_TASKS * TASK_NANOSECONDS
    if is_large or (job.in_place and job.samples):
        return run_tasks(job)
    cdef Scratch scratch = Scratch(NULL, 0)
    cdef Outcome outcome = run_range(job, 0, job.samples, &scratch)
    if scratch.memory:
        free(scratch.memory)
    return outcome
