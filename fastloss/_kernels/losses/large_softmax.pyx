# fastloss: per instruction set
"""The softmax family on two large shapes that blocks of whole rows serve badly.

One long row is cut into pieces, for all threads. Along an outer axis, a thread sweeps a wide strip
of columns, so that it reads memory in long runs. Both decline NaN and an infinite largest logit.
"""

from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY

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

cdef enum:
    MOST_PIECES = 128
    SHORTEST_PIECE = 8192
    STRIP_REGISTERS = 32


cdef struct Arrays:
    Function function
    const void* logits
    void* out
    Py_ssize_t outer  # The logits' shape is (outer, classes, inner).
    Py_ssize_t classes
    Py_ssize_t inner
    Py_ssize_t span  # Of a piece or a strip.
    bint declined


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


cdef inline bint conclude(
    FastLanes like, Tally[FastLanes]* tally, Softmax[FastLanes]* s, Scaling[FastLanes]* scaling
) noexcept nogil:
    cdef FastLanes inverse
    s.largest, s.others = tally.largest, by_lane(like, &tally.others)
    s.total = without_headroom(s.others + s.largest)
    take_logarithm(like, s)
    inverse = 1.0 / s.total
    scaling[0] = scaling_by(inverse)
    return not s.has_infinite_top and all_lanes(s.total == s.total)


cdef inline void put_result(
    FastLanes x, Arrays a, Py_ssize_t at, Py_ssize_t left, Softmax[FastLanes]* s,
    Scaling[FastLanes]* scaling,
) noexcept nogil:
    if a.function == SOFTMAX:
        x = scaled(load_up_to(x, a.out, at, left), scaling)
    else:
        x = (load_up_to(x, a.logits, at, left) - s.top) - s.excess
    store_up_to(x, a.out, at, left)


# One long row. Its pieces depend on its length alone: any thread count, the same bits.

cdef enum Phase:
    LARGEST
    EXPONENTIALS
    RESULTS


cdef cppclass Row[V]:
    Arrays arrays
    Phase phase
    Softmax[V] softmax
    Scaling[V] scaling
    # For each piece.
    V largest[<int>MOST_PIECES]
    V others[<int>MOST_PIECES]


cdef void run_piece(Row[FastLanes]* row, Py_ssize_t piece, int _thread) noexcept nogil:
    cdef Arrays a = row.arrays
    cdef Softmax[FastLanes] s = row.softmax
    cdef Scaling[FastLanes] scaling = row.scaling
    cdef FastLanes lowest = splat(lowest, -INFINITY), x = lowest
    cdef Tally[FastLanes] tally = empty_tally(x)
    cdef Py_ssize_t at = piece * a.span, stop = min(at + a.span, a.classes), lanes = width(x)
    if row.phase == LARGEST:
        while at < stop:
            x = larger(x, load_up_to(lowest, a.logits, at, stop - at))
            at += lanes
        tally.largest = x
    elif row.phase == EXPONENTIALS:
        x = tally.largest
        while at < stop:
            count_in(x, &tally)  # A step behind, so that it does not wait in the CPU's queue.
            x = exponential(load_up_to(lowest, a.logits, at, stop - at), 1, &s)
            if a.function == SOFTMAX:
                store_up_to(x, a.out, at, stop - at)
            at += lanes
            if unlikely(at % (512 * lanes) == 0):
                settle(x, &tally.others)
        count_in(x, &tally)
    else:
        while at < stop:
            put_result(s.top, a, at, stop - at, &s, &scaling)
            at += lanes
    row.largest[piece], row.others[piece] = tally.largest, by_lane(x, &tally.others)


cdef bint run_row(FastLanes* _tag, Arrays a, int threads) noexcept nogil:
    cdef Row[FastLanes] row
    cdef FastLanes x = splat(x, -INFINITY), largest, others
    cdef Tally[FastLanes] lanes = empty_tally(x), whole = empty_tally(x)
    cdef void (*task)(Row[FastLanes]*, Py_ssize_t, int) noexcept nogil
    task = run_piece
    a.span = max(<Py_ssize_t>SHORTEST_PIECE, (a.classes // MOST_PIECES + 64) & -64)
    cdef Py_ssize_t i, pieces = (a.classes + a.span - 1) // a.span
    row.arrays, row.phase = a, LARGEST
    parallel_for(<Task>task, &row, pieces, threads)
    for i in range(pieces):
        largest = row.largest[i]
        x = larger(x, largest)
    centre_on(largest_lane(x), 1, &row.softmax)
    row.phase = EXPONENTIALS
    parallel_for(<Task>task, &row, pieces, threads)
    for i in range(pieces):
        largest, others = row.largest[i], row.others[i]
        count_in(largest, &lanes)
        accumulate(others, &lanes.others)
    largest, others = lanes.largest, by_lane(x, &lanes.others)
    for i in range(width(x)):
        count_in(broadcast(x, &largest, i), &whole)
        accumulate(broadcast(x, &others, i), &whole.others)
    if not conclude(x, &whole, &row.softmax, &row.scaling):
        return False
    if a.function == LOGSUMEXP:
        x = row.softmax.top + row.softmax.excess
        store_first_lane(x, a.out, 0)
    else:
        row.phase = RESULTS
        parallel_for(<Task>task, &row, pieces, threads)
    return True


# Strips of columns.

cdef void run_strip(FastLanes* _tag, Arrays* shared, Py_ssize_t strip) noexcept nogil:
    cdef Arrays a = shared[0]
    cdef Softmax[FastLanes] s[<int>STRIP_REGISTERS]
    cdef Scaling[FastLanes] scalings[<int>STRIP_REGISTERS]
    cdef Tally[FastLanes] tallies[<int>STRIP_REGISTERS]
    cdef FastLanes line[<int>STRIP_REGISTERS]
    cdef FastLanes zero = splat(zero, 0.0), x
    cdef Py_ssize_t strips = (a.inner + a.span - 1) // a.span, plane = strip // strips
    cdef Py_ssize_t column = strip % strips * a.span, count = min(a.span, a.inner - column)
    cdef Py_ssize_t start = plane * a.classes * a.inner + column, lanes = width(zero)
    cdef Py_ssize_t k, r, at, registers = (count + lanes - 1) // lanes
    for r in range(registers):
        s[r].top, tallies[r] = splat(zero, -INFINITY), empty_tally(zero)
    for k in range(a.classes):
        for r in range(registers):
            at, x = start + k * a.inner + r * lanes, s[r].top
            prefetch_lanes(zero, a.logits, at + 4 * a.inner)
            s[r].top = larger(x, load_up_to(zero, a.logits, at, count - r * lanes))
    for r in range(registers):
        x = s[r].top
        centre_on(x, 1, &s[r])
    for k in range(a.classes):
        for r in range(registers):
            at = start + k * a.inner + r * lanes
            prefetch_lanes(zero, a.logits, at + 2 * a.inner)
            if a.function == SOFTMAX:
                prefetch_lanes(zero, a.out, at + 2 * a.inner)
            line[r] = exponential(load_up_to(zero, a.logits, at, count - r * lanes), 1, &s[r])
        for r in range(registers):
            at, x = start + k * a.inner + r * lanes, line[r]
            count_in(x, &tallies[r])
            if a.function == SOFTMAX:
                store_up_to(x, a.out, at, count - r * lanes)
        for r in range(registers if k % 512 == 511 else 0):
            settle(zero, &tallies[r].others)
    for r in range(registers):
        if not conclude(zero, &tallies[r], &s[r], &scalings[r]):
            shared.declined = True
            return
        if a.function == LOGSUMEXP:
            x = s[r].top + s[r].excess
            store_up_to(x, a.out, plane * a.inner + column + r * lanes, count - r * lanes)
    for k in range(0 if a.function == LOGSUMEXP else a.classes):
        for r in range(registers):
            at = start + k * a.inner + r * lanes
            prefetch_lanes(zero, a.out, at + 4 * a.inner)
            if a.function == LOG_SOFTMAX:
                prefetch_lanes(zero, a.logits, at + 4 * a.inner)
            put_result(zero, a, at, count - r * lanes, &s[r], &scalings[r])


cdef void run_single_strip(void* arrays, Py_ssize_t strip, int _thread) noexcept nogil:
    run_strip(<f32*>NULL, <Arrays*>arrays, strip)


cdef void run_double_strip(void* arrays, Py_ssize_t strip, int _thread) noexcept nogil:
    run_strip(<f64*>NULL, <Arrays*>arrays, strip)


cdef bint run(FastLanes* tag, Arrays a) noexcept nogil:
    cdef FastLanes like
    cdef int threads = thread_limit()
    if a.inner == 1:
        return run_row(tag, a, threads)
    # A column's result does not depend on its strip, so there can be as many for each thread.
    cdef Py_ssize_t registers = (a.inner + width(like) - 1) // width(like)
    cdef Py_ssize_t strips = (registers + STRIP_REGISTERS - 1) // STRIP_REGISTERS
    if a.outer == 1:
        strips = (strips + threads - 1) // threads * threads
    a.span = (registers + strips - 1) // strips * width(like)
    strips = a.outer * ((a.inner + a.span - 1) // a.span)
    parallel_for(run_single_strip if FastLanes is f32 else run_double_strip, &a, strips, threads)
    return not a.declined


def fill(str function, logits, out, Py_ssize_t outer, Py_ssize_t classes, Py_ssize_t inner):
    """False if it declines. The arrays are contiguous, aligned, and of one native float type.

    If `inner` is 1, `outer` must be too.
    """
    cdef Py_buffer source, target
    cdef Arrays a = Arrays(
        <Function><int>("softmax", "log_softmax", "logsumexp").index(function), NULL, NULL, outer,
        classes, inner, 0, False,
    )
    cdef bint done
    PyObject_GetBuffer(logits, &source, PyBUF_ANY_CONTIGUOUS)
    try:
        PyObject_GetBuffer(out, &target, PyBUF_ANY_CONTIGUOUS)
        a.logits, a.out = source.buf, target.buf
        with nogil:
            done = run(<f32*>NULL, a) if source.itemsize == 4 else run(<f64*>NULL, a)
        PyBuffer_Release(&target)
    finally:
        PyBuffer_Release(&source)
    return done
