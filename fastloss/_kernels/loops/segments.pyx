"""Runs a kernel on each segment of rows, and brings the rows of a group together."""

cimport numpy as cnp
from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from fastloss._kernels.arrays.vectors cimport TASK, empty, pieces, run_tasks, vector_data, zeros
from fastloss._kernels.runtime.pool cimport brief_parallel_for, parallel_for, thread_limit

import numpy as np

cnp.import_array()

cdef enum:
    TASK_NANOSECONDS = 10000
    MAX_TASKS = 1024
    BRIEF_TASKS = 5
    CACHE_LINE = 64

cdef struct Shared:
    SegmentKernel kernel
    void* context
    const Py_ssize_t* offsets
    Py_ssize_t count
    Py_ssize_t share  # Of each task, counting rows and segments alike.
    char* scratch
    Py_ssize_t scratch_per_thread


cdef inline Py_ssize_t first_segment(const Shared* shared, Py_ssize_t task) noexcept nogil:
    cdef Py_ssize_t low = 0, high = shared.count, middle
    while low < high:
        middle = (low + high) // 2
        if shared.offsets[middle] + middle < task * shared.share:
            low = middle + 1
        else:
            high = middle
    return low


cdef void segments_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Shared* shared = <Shared*>context
    cdef char* scratch = shared.scratch + thread * shared.scratch_per_thread
    cdef Py_ssize_t i, start
    for i in range(first_segment(shared, task), first_segment(shared, task + 1)):
        start = shared.offsets[i]
        shared.kernel(
            shared.context, Segment(i, start, shared.offsets[i + 1] - start, thread, scratch)
        )


cdef int for_each_segment(
    SegmentKernel kernel, void* context, cnp.ndarray offsets, Py_ssize_t rows, SegmentCost cost
) except -1:
    cdef Py_ssize_t count = cnp.PyArray_SIZE(offsets) - 1, shortest = 0, longest = 0, i
    cdef const Py_ssize_t* at = <const Py_ssize_t*>vector_data(offsets, cnp.NPY_INTP, count + 1)
    for i in range(count):
        shortest, longest = min(shortest, at[i + 1] - at[i]), max(longest, at[i + 1] - at[i])
    if count < 0 or at[0] != 0 or at[count] != rows or shortest < 0:
        raise ValueError(f"the segments' offsets must rise from 0 to {rows}")

    cdef double work = cost.nanoseconds_per_row * (rows + count) / TASK_NANOSECONDS
    cdef Py_ssize_t tasks = <Py_ssize_t>max(1.0, min(work, <double>MAX_TASKS))
    cdef int threads = max(1, min(thread_limit(), tasks, count))
    cdef Py_ssize_t size = longest * cost.scratch_per_row + cost.scratch_besides
    size = pieces(size, CACHE_LINE) * CACHE_LINE
    cdef cnp.ndarray memory = zeros(1, threads * size + CACHE_LINE, cnp.NPY_BYTE)
    cdef Shared shared = Shared(
        kernel, context, at, count, pieces(rows + count, tasks),
        memory.data + -<size_t>memory.data % CACHE_LINE, size,
    )
    with nogil:
        if tasks < BRIEF_TASKS:
            brief_parallel_for(segments_task, &shared, tasks, threads)
        else:
            parallel_for(segments_task, &shared, tasks, threads)
    return 0


def sort_by_code(cnp.ndarray codes not None, Py_ssize_t count):
    """The stable order of codes below `count`, or None if they are in order, and their offsets.

    No other thread may hold `codes`, as they are read twice.
    """
    cdef Py_ssize_t n = cnp.PyArray_SIZE(codes), i
    cdef const uint32_t* code = <const uint32_t*>vector_data(codes, cnp.NPY_UINT32, n)
    cdef cnp.ndarray offsets = zeros(1, count + 2, cnp.NPY_INTP), order = None
    cdef Py_ssize_t* places = <Py_ssize_t*>offsets.data + 1
    cdef Py_ssize_t* rows
    cdef uint32_t previous = 0
    cdef bint falls = False
    for i in range(n):
        if code[i] >= count:
            raise ValueError(f"a group's code is {code[i]}, but there are {count} groups")
        places[code[i] + 1] += 1
        falls |= code[i] < previous
        previous = code[i]
    for i in range(count):
        places[i + 1] += places[i]
    if not falls:
        return None, offsets[0, 1:]
    order = empty(n, cnp.NPY_INTP)
    rows = <Py_ssize_t*>order.data
    with nogil:
        for i in range(n):  # This moves each start on to the next group's.
            rows[places[code[i]]] = i
            places[code[i]] += 1
    return order, offsets[0, :count + 1]


cdef struct Gather:
    const char* source
    char* target
    const Py_ssize_t* order
    Py_ssize_t n
    Py_ssize_t row_size
    Py_ssize_t rows_per_task


cdef inline void gather_rows(Gather job, Py_ssize_t task, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(task * job.rows_per_task, min((task + 1) * job.rows_per_task, job.n)):
        memcpy(job.target + i * size, job.source + job.order[i] * size, size)


cdef void gather_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Gather job = (<Gather*>context)[0]
    if job.row_size == 8:  # A constant size makes the copy one instruction.
        gather_rows(job, task, 8)
    elif job.row_size == 4:
        gather_rows(job, task, 4)
    elif job.row_size == 2:
        gather_rows(job, task, 2)
    else:
        gather_rows(job, task, job.row_size)


def permute_rows(array, cnp.ndarray order not None):
    """`array.take(order, 0)` for the order from `sort_by_code`; on threads for plain numbers."""
    if not (
        cnp.PyArray_CheckExact(array) and cnp.PyArray_ISNUMBER(array)
        and cnp.PyArray_IS_C_CONTIGUOUS(array) and array.size and len(array) == len(order)
    ):
        return array.take(order, 0)
    cdef cnp.ndarray source = array, target = np.empty(array.shape, array.dtype)
    cdef Py_ssize_t n = len(order), size = cnp.PyArray_NBYTES(source) // n
    cdef Gather job = Gather(
        source.data, target.data, <const Py_ssize_t*>vector_data(order, cnp.NPY_INTP, n), n, size,
        pieces(8 * TASK, max(size, 16)),
    )
    run_tasks(gather_task, &job, pieces(n, job.rows_per_task))
    return target
