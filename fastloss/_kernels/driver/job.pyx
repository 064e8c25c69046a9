"""Cuts a job into blocks, runs them on the pool, and redoes the rare hard one on wider lanes."""

from libc.float cimport DBL_MIN, FLT_EPSILON, FLT_MIN
from libc.math cimport NAN, fabs, fabsl, isfinite
from libc.stdlib cimport free, llabs, malloc

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.arrays.planes cimport *
from fastloss._kernels.runtime.pool cimport brief_parallel_for, parallel_for, thread_limit


cdef enum:
    PIECE_ELEMENTS = 64  # How much goes to the one-lane path for one hard sample.
    MAX_TASKS = 256
    TASK_NANOSECONDS = 2000
    FEWEST_TASKS = 3  # With less work than this, even a spinning worker saves nothing.
    BRIEF_NANOSECONDS = 50000

include "planning.pxi"
include "staging.pxi"


cdef struct Totals:
    Outcome* outcome
    long double total_error
    long double mass_error
    Py_ssize_t terms  # Most calls have one, and long double arithmetic would show in their time.


cdef inline void add(long double* total, long double* error, long double x) noexcept nogil:
    """Compensated, for the platforms whose long double is a double."""
    cdef long double head = total[0] + x
    if isfinite(head):
        error[0] += x - (head - total[0])
    total[0] = head


cdef inline void begin_totals(Totals* totals, Outcome* outcome) noexcept nogil:
    outcome.total = outcome.mass = 0
    outcome.fault.domain, outcome.out_of_memory = REAL, False
    totals.outcome, totals.terms = outcome, 0


cdef inline void take_in(Totals* totals, long double total, long double mass) noexcept nogil:
    totals.terms += 1
    if totals.terms == 1:
        totals.outcome.total, totals.outcome.mass = total, mass
        return
    if totals.terms == 2:
        totals.total_error = totals.mass_error = 0
    add(&totals.outcome.total, &totals.total_error, total)
    add(&totals.outcome.mass, &totals.mass_error, mass)


cdef inline void finish(Totals* totals) noexcept nogil:
    if totals.terms > 1:
        totals.outcome.total += totals.total_error
        totals.outcome.mass += totals.mass_error


cdef inline bint has_failed(const Outcome* outcome) noexcept nogil:
    return outcome.fault.domain != REAL or outcome.out_of_memory


cdef inline bint is_trustworthy(const Block* block, Py_ssize_t count) noexcept nogil:
    if block.precision == EXTENDED:
        return True
    cdef double total = block.total, mass = block.mass  # Doubles are all that fast lanes give.
    if not (isfinite(total) and isfinite(mass)):
        return False
    if block.order == CHECK or block.order == CURVATURE:
        return True
    # Light weights can push terms into underflow although their mean is an ordinary number.
    cdef double light = 0.0625 if block.precision == SINGLE else 1e-12
    cdef double tiny = FLT_MIN if block.precision == SINGLE else DBL_MIN
    return not (0 < mass < count * light and fabs(total) < count * tiny)


cdef inline bint tells_apart(Precision precision, long double label) noexcept nogil:
    """Whether no other label is rounded to this one."""
    return precision == EXTENDED or fabsl(label) < (2.0 ** 24 if precision == SINGLE else 2.0 ** 53)


cdef inline void share_settings(const Block* common, Block* block) noexcept nogil:
    block.order, block.scale, block.stand_in = common.order, common.scale, common.stand_in
    block.ceiling, block.stiffness = common.ceiling, common.stiffness
    block.classes, block.labelled = common.classes, common.labelled


cdef enum Attempt:
    DONE  # Or failed for good: see the totals.
    TRUTH_TOO_FINE
    TOO_HARD


cdef Attempt attempt(const Job* job, Stage stage, Scratch* scratch, Totals* totals) noexcept nogil:
    cdef Block block
    cdef unsigned staged, slots
    cdef int slot
    if not lay_out(job, &stage, scratch, &block, &staged):
        totals.outcome.out_of_memory = True
        return DONE
    slots = staged & INPUT_SLOTS
    while slots:
        slot = take_slot(&slots)
        if exchange(job, slot, &stage, <char*>block.at[slot]):
            return TRUTH_TOO_FINE
    for slot in range(<int>MASK, <int>VALUES if staged else 0):
        if block.at[slot]:
            job.converters.apply_mask(
                stage.kind, <char*>block.at[<int>WEIGHT], <char*>block.at[slot], stage.count
            )
    share_settings(&job.block, &block)
    block.count, block.pitch, block.precision = stage.count, stage.pitch, <Precision>stage.kind
    block.padded = stage.layout != STRIDED
    block.fault.domain = REAL
    block.streams = job.footprint >= STREAMED_BYTES and can_stream(job, &block, staged)
    block.prefetches = job.footprint >= PREFETCHED_BYTES and not block.streams
    if block.classes:
        block.class_weight = job.class_weight[<int>block.precision]
        block.ignore_index = job.block.ignore_index
        if not tells_apart(block.precision, block.ignore_index):
            block.ignore_index = NAN  # Such labels then send the block on to wider lanes.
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
    slots = staged & ~INPUT_SLOTS
    while slots:
        slot = take_slot(&slots)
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
    cdef Stage stage
    cdef bint may_be_easy = job.precision != EXTENDED and stop - start > piece_samples(job)
    while start < stop and not has_failed(totals.outcome):
        count = min(piece_samples(job), stop - start)
        stage = stage_for(job, start, count, DOUBLE, ROWS)
        if not may_be_easy or attempt(job, stage, scratch, totals) != DONE:
            attempt(job, stage_for(job, start, count, EXTENDED, ROWS), scratch, totals)
        start += count


cdef void run_range(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, Outcome* outcome
) noexcept nogil:
    cdef Totals totals
    begin_totals(&totals, outcome)
    cdef Precision narrowest = job.precision
    cdef Py_ssize_t count
    cdef Py_ssize_t line = job.shape[job.axes - 1]
    # A strided tile exists in the job's own precision only.
    cdef Precision widest = job.precision if job.layout == STRIDED else DOUBLE
    cdef Attempt result
    cdef Stage stage
    cdef int precision
    while start < stop and not has_failed(outcome):
        count = min(job.block_samples, stop - start)
        if job.layout == STRIDED:
            count = min(count, line - start % line)
        result = TOO_HARD
        for precision in range(<int>narrowest, <int>widest + 1):
            stage = stage_for(job, start, count, <Precision>precision, job.layout)
            result = attempt(job, stage, scratch, &totals)
            if result == DONE:
                break
            if result == TRUTH_TOO_FINE:  # So will the next block's be.
                narrowest = widest
        if result != DONE:
            run_in_pieces(job, start, start + count, scratch, &totals)
        start += count
    finish(&totals)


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
    cdef Stage usual = stage_for(job, 0, count, DOUBLE, job.layout)
    cdef Stage hardest = stage_for(job, 0, min(piece_samples(job), count), EXTENDED, ROWS)
    cdef Stage narrow = stage_for(job, 0, count, job.precision, job.layout)
    cdef Block block
    cdef unsigned staged
    return (
        lay_out(job, &usual, scratch, &block, &staged)
        and lay_out(job, &hardest, scratch, &block, &staged)
        and lay_out(job, &narrow, scratch, &block, &staged)
    )


cdef void run_tasks(const Job* job, Outcome* outcome) noexcept nogil:
    """The tasks depend on the input alone and add up in order: any thread count, the same bits."""
    cdef Totals totals
    begin_totals(&totals, outcome)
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
            take_in(&totals, shared.outcomes[task].total, shared.outcomes[task].mass)
    for thread in range(threads):
        free(shared.scratch[thread].memory)
    free(shared.outcomes)
    finish(&totals)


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
