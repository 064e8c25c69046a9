# fastloss: per instruction set
"""The softmax family down the columns of a tall matrix, or along one long row.

Blocks of whole rows would leave the row to one thread, and read the columns a cache line at a time.
Here threads take slabs of adjacent lines, in three passes, and the slabs' maxima and sums are
merged in between. Slabs depend on the shape alone: any thread count, the same bits. A long row is
a matrix one register wide, whose lanes are merged too.
"""

from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY
from libc.stdlib cimport free, malloc

from fastloss._kernels.loops.rows.direct cimport load_up_to, store_up_to
from fastloss._kernels.loops.rows.softmax cimport (
    Scaling, Softmax, centre_on, exponential, scaled, scaling_by, take_logarithm, without_headroom,
)
from fastloss._kernels.loops.sums cimport Sum, accumulate, by_lane, empty_sum, settle
from fastloss._kernels.runtime.pool cimport Task, parallel_for, thread_limit
from fastloss._kernels.simd cimport *


cdef enum Function:
    SOFTMAX
    LOG_SOFTMAX
    LOGSUMEXP

cdef enum Phase:
    LARGEST
    EXPONENTIALS
    RESULTS

cdef enum:
    MOST_SLABS = 128
    FEWEST_LINES = 64  # In a slab, so that merging stays a small part of the work,
    FEWEST_ELEMENTS = 8192  # and so does handing it to a thread.


cdef struct Matrix:
    Function function
    const void* logits
    void* out
    Py_ssize_t size
    Py_ssize_t columns
    bint is_one_row
    Py_ssize_t registers  # In a line.
    Py_ssize_t slab_size


cdef cppclass Tally[V]:
    # Of exponentials: the largest apart, so that a confident row keeps its digits.
    V largest
    Sum[V] others


cdef inline Tally[FastLanes] empty_tally(FastLanes like) noexcept nogil:
    cdef Tally[FastLanes] tally
    tally.largest, tally.others = splat(like, 0.0), empty_sum(like)
    return tally


cdef inline void count_in(FastLanes x, Tally[FastLanes]* tally) noexcept nogil:
    cdef FastLanes largest = tally.largest
    accumulate(at_most(x, largest), &tally.others)
    tally.largest = larger(largest, x)


cdef cppclass Work[V]:
    Matrix matrix
    Phase phase
    # For each register of a line,
    Softmax[V]* softmaxes
    Scaling[V]* scalings
    Tally[V]* tallies  # and these for each slab too.


cdef inline void run_lines(
    Matrix m, Phase phase, Work[FastLanes]* work, Tally[FastLanes]* kept, Py_ssize_t r,
    Py_ssize_t at, Py_ssize_t stop,
) noexcept nogil:
    """One register of each line, from the element `at` on."""
    cdef FastLanes fill = splat(fill, -INFINITY if m.is_one_row else 0), x
    cdef Softmax[FastLanes] s = work.softmaxes[r]
    cdef Scaling[FastLanes] scaling = work.scalings[r]
    cdef Tally[FastLanes] tally = kept[0]
    cdef Py_ssize_t left, in_line = m.columns - r * width(x)
    cdef Py_ssize_t ahead = max(4 * m.columns, 512)
    s.has_infinite_top, x = False, splat(x, 0.0)
    while at < stop:
        left = min(in_line, m.size - at)
        if phase == LARGEST:
            x = tally.largest
            tally.largest = larger(x, load_up_to(fill, m.logits, at, left))
        elif phase == EXPONENTIALS:
            prefetch_lanes(x, m.logits, at + ahead)
            count_in(x, &tally)  # A step behind, so that it does not wait in the CPU's queue.
            x = exponential(load_up_to(fill, m.logits, at, left), 1, &s)
            if m.function == SOFTMAX:
                prefetch_lanes(x, m.out, at + ahead)
                store_up_to(x, m.out, at, left)
        elif m.function == SOFTMAX:
            store_up_to(scaled(load_up_to(fill, m.out, at, left), &scaling), m.out, at, left)
        else:
            x = (load_up_to(fill, m.logits, at, left) - s.top) - s.excess
            store_up_to(x, m.out, at, left)
        at += m.columns
    if phase == EXPONENTIALS:
        count_in(x, &tally)
    if phase != RESULTS:
        kept[0] = tally


cdef inline void sweep(Work[FastLanes]* work, Py_ssize_t slab, Phase phase) noexcept nogil:
    cdef Matrix m = work.matrix
    cdef Tally[FastLanes]* tallies = work.tallies + slab * m.registers
    cdef FastLanes lowest = splat(lowest, -INFINITY)
    cdef Py_ssize_t r, at = slab * m.slab_size, stop = min(at + m.slab_size, m.size), visits = 0
    # A few lines share the loading of their column's numbers. More would evict each other.
    cdef Py_ssize_t visit = m.columns * (16 if m.is_one_row else 4)
    for r in range(0 if phase == RESULTS else m.registers):
        tallies[r] = empty_tally(lowest)
        if phase == LARGEST:
            tallies[r].largest = lowest
    while at < stop:
        for r in range(m.registers):
            run_lines(m, phase, work, tallies + r, r, at + r * width(lowest), min(at + visit, stop))
        at, visits = at + visit, visits + 1
        for r in range(m.registers if phase == EXPONENTIALS and visits % 32 == 0 else 0):
            settle(lowest, &tallies[r].others)


cdef void run_slab(Work[FastLanes]* work, Py_ssize_t slab, int _thread) noexcept nogil:
    if work.phase == LARGEST:
        sweep(work, slab, LARGEST)
    elif work.phase == EXPONENTIALS:
        sweep(work, slab, EXPONENTIALS)
    else:
        sweep(work, slab, RESULTS)


cdef inline void merge_maxima(Work[FastLanes]* work, Py_ssize_t slabs, Py_ssize_t r) noexcept nogil:
    cdef FastLanes top = splat(top, -INFINITY), x
    cdef Py_ssize_t slab
    for slab in range(slabs):
        x = work.tallies[slab * work.matrix.registers + r].largest
        top = larger(top, x)
    if work.matrix.is_one_row:
        top = largest_lane(top)
    centre_on(top, 1, work.softmaxes + r)


cdef inline bint merge_sums(Work[FastLanes]* work, Py_ssize_t slabs, Py_ssize_t r) noexcept nogil:
    """False for a NaN, or an infinite largest logit."""
    cdef FastLanes largest, others
    cdef Tally[FastLanes] whole = empty_tally(largest), part
    cdef Softmax[FastLanes]* s = work.softmaxes + r
    cdef Py_ssize_t i
    for i in range(slabs):
        part = work.tallies[i * work.matrix.registers + r]
        largest = part.largest
        count_in(largest, &whole)
        accumulate(by_lane(largest, &part.others), &whole.others)
    if work.matrix.is_one_row:
        largest, others = whole.largest, by_lane(largest, &whole.others)
        whole = empty_tally(largest)
        for i in range(width(largest)):
            count_in(broadcast(largest, &largest, i), &whole)
            accumulate(broadcast(others, &others, i), &whole.others)
    s.largest, s.others = whole.largest, by_lane(largest, &whole.others)
    s.total = without_headroom(s.others + s.largest)
    take_logarithm(largest, s)
    others = 1.0 / s.total
    work.scalings[r] = scaling_by(others)
    return not s.has_infinite_top and all_lanes(s.total == s.total)


cdef bint run_phases(Work[FastLanes]* work, Py_ssize_t slabs) noexcept nogil:
    cdef Matrix m = work.matrix
    cdef FastLanes x
    cdef Py_ssize_t r, results = 1 if m.is_one_row else m.columns
    cdef int threads = thread_limit()
    cdef void (*task)(Work[FastLanes]*, Py_ssize_t, int) noexcept nogil
    task, work.phase = run_slab, LARGEST
    parallel_for(<Task>task, work, slabs, threads)
    for r in range(m.registers):
        merge_maxima(work, slabs, r)
    work.phase = EXPONENTIALS
    parallel_for(<Task>task, work, slabs, threads)
    for r in range(m.registers):
        if not merge_sums(work, slabs, r):
            return False
        if m.function == LOGSUMEXP:
            x = work.softmaxes[r].top + work.softmaxes[r].excess
            store_up_to(x, m.out, r * width(x), results - r * width(x))
    if m.function != LOGSUMEXP:
        work.phase = RESULTS
        parallel_for(<Task>task, work, slabs, threads)
    return True


cdef bint run(FastLanes* _tag, Matrix m) noexcept nogil:
    cdef Work[FastLanes] work
    cdef FastLanes like
    if m.is_one_row:
        m.columns = width(like)
    m.registers = (m.columns + width(like) - 1) // width(like)
    cdef Py_ssize_t lines = (m.size + m.columns - 1) // m.columns
    cdef Py_ssize_t slabs = min(lines // FEWEST_LINES, m.size // FEWEST_ELEMENTS) & -2
    slabs = max(1, min(slabs, <Py_ssize_t>MOST_SLABS))
    m.slab_size = (lines + slabs - 1) // slabs * m.columns
    cdef char* memory = <char*>malloc(64 + m.registers * (
        sizeof(work.softmaxes[0]) + sizeof(work.scalings[0]) + slabs * sizeof(work.tallies[0])
    ))
    if not memory:
        return False
    work.matrix, work.softmaxes = m, <Softmax[FastLanes]*>(memory + (-<size_t>memory & 63))
    work.scalings = <Scaling[FastLanes]*>(work.softmaxes + m.registers)
    work.tallies = <Tally[FastLanes]*>(work.scalings + m.registers)
    cdef bint done = run_phases(&work, slabs)
    free(memory)
    return done


def fill(str function, logits, out, Py_ssize_t columns):
    """False if it declines. The arrays are contiguous, aligned, and of one native float type."""
    cdef Py_buffer source, target
    cdef Matrix m
    cdef bint done
    m.function = <Function><int>("softmax", "log_softmax", "logsumexp").index(function)
    m.size, m.columns, m.is_one_row = logits.size, columns, columns == 1
    PyObject_GetBuffer(logits, &source, PyBUF_ANY_CONTIGUOUS)
    try:
        PyObject_GetBuffer(out, &target, PyBUF_ANY_CONTIGUOUS)
        m.logits, m.out = source.buf, target.buf
        with nogil:
            done = run(<f32*>NULL, m) if source.itemsize == 4 else run(<f64*>NULL, m)
        PyBuffer_Release(&target)
    finally:
        PyBuffer_Release(&source)
    return done
