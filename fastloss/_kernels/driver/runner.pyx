"""Cuts a job into blocks, runs them on the pool, and redoes the rare hard one with more care."""

from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport NAN, fabs, isfinite
from libc.stdlib cimport free, malloc

from fastloss._kernels.block cimport (
    CHECK, CURVATURE, DOUBLE, EXTENDED, GRAD, INPUT_SLOTS, REAL, SINGLE, TILE, UPSTREAM,
    WEIGHT, Block, Precision, Slot, column_at,
)
from fastloss._kernels.driver.job cimport (
    COLUMNS, LENT_BYTES, ROWS, STRIDED, TRANSPOSED, columns_of, estimated_nanoseconds, has,
    is_light, kernel_scale, round_up, size_of, take_slot,
)
from fastloss._kernels.driver.planning cimport plan
from fastloss._kernels.driver.staging cimport (
    Stage, exchange, finish_weights, lay_out, name_interleaved, name_upcoming, stage_for
)
from fastloss._kernels.driver.underflow cimport Lost, begin_watch, find_underflow
from fastloss._kernels.runtime.pool cimport brief_parallel_for, parallel_for, thread_limit
from fastloss._kernels.simd.extended cimport extended


cdef enum:
    PIECE_ELEMENTS = 64  # How much goes to the one-lane path for one hard sample.
    MAX_TASKS = 256
    TASK_NANOSECONDS = 2000
    FEWEST_TASKS = 3  # With less work than this, even a spinning worker saves nothing.
    BRIEF_NANOSECONDS = 50000
    # Footprints that outgrow the usual second-level caches, and third-level.
    PREFETCHED_BYTES = 4_000_000
    STREAMED_BYTES = 40_000_000


cdef inline void clear(Outcome* outcome) noexcept nogil:
    outcome.total = outcome.mass = 0.0
    outcome.in_single, outcome.fault.domain, outcome.out_of_memory = 0, REAL, False


cdef inline void take_in(Outcome* outcome, extended total, extended mass) noexcept nogil:
    # Most calls have one block, and the additions would show in their time.
    outcome.total = outcome.total + total if outcome.total != 0.0 else total
    outcome.mass = outcome.mass + mass if outcome.mass != 0.0 else mass


cdef inline bint has_failed(const Outcome* outcome) noexcept nogil:
    return outcome.fault.domain != REAL or outcome.out_of_memory


cdef inline bint is_trustworthy(const Block* block, Py_ssize_t count) noexcept nogil:
    if block.precision == EXTENDED:
        return True
    cdef double total = block.total, mass = block.mass  # Doubles are all that fast lanes give.
    if not ((isfinite(total) or block.met_limits) and isfinite(mass)):
        return False
    if block.order == CHECK or block.order == CURVATURE or not block.classes:
        return True
    # Light class weights are part of each term, so `lift_weights` cannot keep that from underflow.
    cdef double tiny = FLT_MIN if block.precision == SINGLE else DBL_MIN
    return not (
        block.class_weight and is_light(mass, count, block.precision) and fabs(total) < count * tiny
    )


cdef inline bint tells_apart(Precision precision, extended label) noexcept nogil:
    """Whether no other label is rounded to this one."""
    return precision == EXTENDED or fabs(label) < (2.0 ** 24 if precision == SINGLE else 2.0 ** 53)


cdef inline bint can_stream(const Job* job, const Stage* stage, const Block* block) noexcept nogil:
    cdef unsigned outputs = job.slots & ~INPUT_SLOTS
    cdef size_t addresses = 0
    cdef Py_ssize_t column
    cdef int slot
    if not outputs or outputs & stage.copied or block.count % TILE or has(job, UPSTREAM):
        return False
    while outputs:
        slot = take_slot(&outputs)
        for column in range(columns_of(job, slot)):
            addresses |= <size_t>column_at(block, <Slot>slot, column)
    return addresses % 16 == 0


cdef inline void describe(const Job* job, const Stage* stage, Block* block) noexcept nogil:
    cdef const Block* common = &job.block
    block.order, block.scale, block.stand_in = common.order, kernel_scale(job), common.stand_in
    block.ceiling, block.class_factor = common.ceiling, common.class_factor
    block.classes, block.labelled = common.classes, common.labelled
    block.count, block.pitch, block.precision = stage.count, stage.pitch, <Precision>stage.kind
    block.watches_underflow = common.watches_underflow and block.precision != EXTENDED
    block.flushed = False
    block.padded = stage.layout != STRIDED
    block.with_limits, block.met_limits = stage.with_limits, False
    block.fault.domain = REAL
    block.streams = (
        job.footprint >= STREAMED_BYTES and job.has_old_outputs and can_stream(job, stage, block)
    )
    block.prefetches = job.footprint >= PREFETCHED_BYTES and not block.streams
    if block.prefetches:
        name_interleaved(job, stage, block)
    if block.classes:
        block.class_weight = job.class_weight[<int>block.precision]
        block.ignore_index = common.ignore_index
        if not tells_apart(block.precision, block.ignore_index):
            block.ignore_index = NAN  # Such labels then send the block on to wider lanes.
        name_upcoming(job, stage, block)


cdef void apply_upstream(
    const Job* job, const Stage* stage, const char* factors, char* grad
) noexcept nogil:
    """Multiply each sample's gradient, while the block is still in cache."""
    cdef Py_ssize_t size = size_of(stage.kind), classes = job.block.classes, i, first = 0, count
    if not classes:
        job.converters.multiply(stage.kind, grad, factors, 1, stage.count)
    elif not stage.pitch:
        for i in range(stage.count):
            job.converters.multiply(
                stage.kind, grad + i * classes * size, factors + i * size, 0, classes
            )
    else:
        while first < stage.count:
            count = min(stage.pitch, stage.count - first)
            for i in range(classes):
                job.converters.multiply(
                    stage.kind, grad + (first * classes + i * stage.pitch) * size,
                    factors + first * size, 1, count,
                )
            first += count


cdef enum Attempt:
    DONE  # Or failed for good: see the outcome.
    TOO_NARROW
    TOO_HARD


cdef Attempt attempt(
    const Job* job, Stage stage, Scratch* scratch, Outcome* outcome, bint by_shortcut=False
) noexcept nogil:
    cdef Block block
    cdef Py_ssize_t column
    if not lay_out(job, &stage, scratch, &block):
        outcome.out_of_memory = True
        return DONE
    if stage.copied & INPUT_SLOTS and exchange(job, INPUT_SLOTS, &stage, &block):
        return TOO_NARROW
    if stage.copied >> WEIGHT & 1:
        finish_weights(job, &stage, &block)
    describe(job, &stage, &block)
    if block.watches_underflow:
        begin_watch(job, &block)
    (job.shortcut if by_shortcut else job.kernel)(job.parameters, &block)

    if block.fault.domain != REAL:
        outcome.fault = block.fault
        outcome.fault.sample += stage.start
        return DONE
    if not is_trustworthy(&block, stage.count):
        return TOO_HARD
    cdef Lost lost
    lost.count, lost.is_whole_block = 0, False
    if block.watches_underflow:
        find_underflow(job, &block, &lost)
        if lost.is_whole_block:
            return TOO_NARROW
    for column in range(columns_of(job, GRAD) if has(job, UPSTREAM) else 0):
        apply_upstream(
            job, &stage, <char*>block.at[<int>UPSTREAM], <char*>column_at(&block, GRAD, column)
        )
    if stage.copied & ~INPUT_SLOTS:
        exchange(job, ~INPUT_SLOTS, &stage, &block)
    if job.weight_scale != 1:
        block.total /= job.weight_scale
        block.mass /= job.weight_scale
    take_in(outcome, block.total, block.mass)
    outcome.in_single += stage.count if block.precision == SINGLE else 0
    if lost.count:
        redo_outputs(job, stage.start, &lost, scratch, outcome)
    return DONE


cdef void redo_outputs(
    const Job* job, Py_ssize_t start, const Lost* lost, Scratch* scratch, Outcome* outcome
) noexcept nogil:
    """Of samples whose losses are already in the total."""
    cdef Outcome again
    cdef Stage stage
    cdef int i
    clear(&again)
    for i in range(lost.count):
        stage = stage_for(job, start + lost.samples[i], 1, EXTENDED, ROWS, True)
        attempt(job, stage, scratch, &again)
    outcome.out_of_memory |= again.out_of_memory


cdef inline Py_ssize_t piece_samples(const Job* job) noexcept nogil:
    return max(1, PIECE_ELEMENTS // max(1, job.block.classes))


cdef void run_in_pieces(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, Outcome* outcome
) noexcept nogil:
    """Keeps the one-lane path for the neighbourhood of the samples that need it."""
    cdef Py_ssize_t count
    cdef Stage stage
    cdef bint may_be_easy = job.precision != EXTENDED and stop - start > piece_samples(job)
    while start < stop and not has_failed(outcome):
        count = min(piece_samples(job), stop - start)
        stage = stage_for(job, start, count, DOUBLE, ROWS, True)
        if not may_be_easy or attempt(job, stage, scratch, outcome) != DONE:
            attempt(job, stage_for(job, start, count, EXTENDED, ROWS, True), scratch, outcome)
        start += count


cdef inline bint has_shortcut(const Job* job) noexcept nogil:
    if job.block.order == CHECK or job.precision == EXTENDED or job.shortcut == NULL:
        return False
    if job.block.order == CURVATURE and job.layout == ROWS:
        return False
    return job.block.labelled


cdef inline Py_ssize_t shortcut_samples(const Job* job) noexcept nogil:
    """Where it needs no tiles it cuts up a block itself, so a longer one only spares overhead."""
    cdef bint uses_tiles = job.layout == COLUMNS or job.block.order == CURVATURE
    return job.block_samples * (1 if uses_tiles or job.layout == ROWS else 4)


cdef inline Stage shortcut_stage(const Job* job, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef bint as_rows = job.layout == TRANSPOSED and job.block.order != CURVATURE
    return stage_for(job, start, count, job.precision, ROWS if as_rows else job.layout, False)


cdef void run_range(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, Outcome* outcome
) noexcept nogil:
    clear(outcome)
    cdef Py_ssize_t count
    cdef Py_ssize_t line = job.shape[job.axes - 1]
    # A strided tile exists in the job's own precision only.
    cdef Precision widest = job.precision if job.layout == STRIDED else DOUBLE
    # These only rise: what one block needed, its neighbours probably need too.
    cdef Precision precision = job.precision
    cdef bint with_limits = False
    cdef bint by_shortcut = has_shortcut(job)
    cdef Attempt result
    while start < stop and not has_failed(outcome):
        count = min(shortcut_samples(job) if by_shortcut else job.block_samples, stop - start)
        if job.layout == STRIDED:
            count = min(count, line - start % line)
        if by_shortcut:
            result = attempt(job, shortcut_stage(job, start, count), scratch, outcome, True)
            by_shortcut = result == DONE
            start += count if by_shortcut else 0
            continue
        result = TOO_HARD
        if precision != EXTENDED:
            result = attempt(
                job, stage_for(job, start, count, precision, job.layout, with_limits), scratch,
                outcome,
            )
        if result == TOO_HARD and not with_limits:
            with_limits = True
        elif result != DONE and precision < widest:
            precision, with_limits = widest, False
        else:
            if result != DONE:
                run_in_pieces(job, start, start + count, scratch, outcome)
            start += count


cdef struct Shared:
    const Job* job
    Py_ssize_t task_samples
    Outcome* outcomes  # One for each task,
    Scratch* scratch  # and for each thread. They would crowd a small stack.


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Shared* shared = <Shared*>context
    cdef Py_ssize_t start = task * shared.task_samples
    cdef Py_ssize_t stop = min(start + shared.task_samples, shared.job.samples)
    cdef Outcome outcome  # Written once, as its neighbours may be another thread's.
    run_range(shared.job, start, stop, &shared.scratch[thread], &outcome)
    shared.outcomes[task] = outcome


cdef bint reserve_for_any_block(const Job* job, Scratch* scratch) noexcept nogil:
    cdef Py_ssize_t count = min(job.block_samples, job.samples)
    cdef Py_ssize_t piece = min(piece_samples(job), count)
    cdef Stage usual = stage_for(job, 0, count, DOUBLE, job.layout, True)
    cdef Stage hardest = stage_for(job, 0, piece, EXTENDED, ROWS, True)
    cdef Stage narrow = stage_for(job, 0, count, job.precision, job.layout, True)
    cdef Stage long_block = shortcut_stage(job, 0, min(shortcut_samples(job), job.samples))
    cdef Block block
    return (
        lay_out(job, &usual, scratch, &block)
        and (not has_shortcut(job) or lay_out(job, &long_block, scratch, &block))
        and lay_out(job, &hardest, scratch, &block)
        and lay_out(job, &narrow, scratch, &block)
    )


cdef void run_tasks(const Job* job, Outcome* outcome) noexcept nogil:
    """The tasks depend on the input alone and add up in order: any thread count, the same bits."""
    clear(outcome)
    cdef Py_ssize_t task, tasks = <Py_ssize_t>(estimated_nanoseconds(job) / TASK_NANOSECONDS)
    cdef Shared shared
    tasks = min(tasks, <Py_ssize_t>MAX_TASKS) if tasks >= FEWEST_TASKS else 1
    shared.job = job
    shared.task_samples = round_up((job.samples + tasks - 1) // tasks, job.block_samples)
    tasks = (job.samples + shared.task_samples - 1) // shared.task_samples
    cdef int thread, threads = min(thread_limit(), tasks)
    shared.outcomes = <Outcome*>malloc(tasks * sizeof(Outcome) + threads * sizeof(Scratch))
    if not shared.outcomes:
        outcome.out_of_memory = True
        return
    shared.scratch = <Scratch*>(shared.outcomes + tasks)
    for thread in range(threads):
        shared.scratch[thread] = Scratch(NULL, 0, NULL)
        # In place, running out of memory half way would leave the input half overwritten.
        if job.in_place and not reserve_for_any_block(job, &shared.scratch[thread]):
            outcome.out_of_memory = True
    if not outcome.out_of_memory:
        if estimated_nanoseconds(job) < BRIEF_NANOSECONDS:
            brief_parallel_for(run_task, &shared, tasks, threads)
        else:
            parallel_for(run_task, &shared, tasks, threads)
        for task in range(tasks):
            if has_failed(&shared.outcomes[task]):
                outcome[0] = shared.outcomes[task]
                break
            take_in(outcome, shared.outcomes[task].total, shared.outcomes[task].mass)
            outcome.in_single += shared.outcomes[task].in_single
    for thread in range(threads):
        free(shared.scratch[thread].memory)
    free(shared.outcomes)


cdef void run_small(const Job* job, Outcome* outcome) noexcept nogil:
    cdef char stack[<int>LENT_BYTES]
    cdef Scratch scratch = Scratch(NULL, 0, &stack[0])
    run_range(job, 0, job.samples, &scratch, outcome)
    if scratch.memory:
        free(scratch.memory)


cdef void run_job(Job* job) noexcept nogil:
    plan(job)
    cdef bint is_large = estimated_nanoseconds(job) >= FEWEST_TASKS * TASK_NANOSECONDS
    if is_large or (job.in_place and job.samples):
        run_tasks(job, &job.outcome)
    else:
        run_small(job, &job.outcome)
