# fastloss: per instruction set
"""The mean error, the largest error and the moments of each output, in float64.

A bad input makes a result NaN or infinite; the caller then looks for it and names it.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fastloss._kernels.arrays.scalars cimport boxed, unboxed
from fastloss._kernels.arrays.vectors cimport TASK, empty, packed, pieces, zeros
from fastloss._kernels.block cimport PRED, TRUTH, WEIGHT
from fastloss._kernels.driver.job cimport Job, Outcome, Scratch
from fastloss._kernels.driver.kernel cimport Kernel
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.metrics.columns cimport read_column
from fastloss._kernels.metrics.ranges cimport sum_range
from fastloss._kernels.metrics.registers cimport filled, load_or, store_within
from fastloss._kernels.metrics.regression.moments cimport (
    MOMENT_FIELDS, Moments, Number, add_moments, add_moments_widely, is_in_range, merge_moments,
    sum_up,
)
from fastloss._kernels.metrics.regression.strips cimport MOST_LISTED, reduce_strips
from fastloss._kernels.metrics.regression.tiles cimport (
    ROWS, Chunk, Pair, Reduction, pair_of, reduce_columns
)
from fastloss._kernels.runtime.pool cimport thread_limit
from fastloss._kernels.simd cimport *
from fastloss._kernels.simd.extended cimport square_root

import numpy as np

cnp.import_array()

cdef cnp.ndarray A_CHUNK = np.zeros(ROWS)

cdef struct Total:
    extended value
    extended weight

cdef struct Worker:  # One for each thread.
    Job job
    Scratch scratch
    bint out_of_memory


cdef void add_errors(void* context, Chunk c, void* state) noexcept nogil:
    cdef Worker* worker = <Worker*>context + c.thread
    cdef Outcome outcome
    worker.job.operands[<int>TRUTH].data = <char*>c.truth
    worker.job.operands[<int>PRED].data = <char*>c.pred
    worker.job.operands[<int>WEIGHT].data = <char*>c.weights
    sum_range(&worker.job, 0, c.n, &worker.scratch, &outcome)
    worker.out_of_memory |= outcome.out_of_memory
    cdef Total part = Total(outcome.total, outcome.mass)
    merge_totals(state, &part)


cdef void merge_totals(void* state, void* other) noexcept nogil:
    (<Total*>state).value += (<Total*>other).value
    (<Total*>state).weight += (<Total*>other).weight


def mean_errors(
    Kernel kernel not None, cnp.ndarray truth not None, cnp.ndarray pred not None,
    cnp.ndarray weights, bint take_root,
):
    """Each column's weighted mean error, or its root: a list, or an array of many finite ones."""
    cdef Pair pair = pair_of(truth, pred, weights)
    cdef Job job
    _call = kernel.plan_values(&job, A_CHUNK, A_CHUNK, None if weights is None else A_CHUNK)
    many = reduce_strips(pair, &job)
    if many is not None:
        return np.sqrt(many[0], out=many[0]) if take_root else many[0]

    cdef int thread, threads = min(thread_limit(), pieces(cnp.PyArray_SIZE(truth) + 1, TASK))
    cdef cnp.ndarray memory = empty(threads * sizeof(Worker), cnp.NPY_BYTE), totals
    cdef Worker* workers = <Worker*>memory.data
    cdef bint out_of_memory = False
    for thread in range(threads):
        workers[thread] = Worker(job, Scratch(NULL, 0, NULL), False)
    try:
        totals = reduce_columns(
            pair, Reduction(add_errors, merge_totals, workers, cnp.NPY_BYTE, sizeof(Total)), threads
        )
    finally:
        for thread in range(threads):
            free(workers[thread].scratch.memory)
            out_of_memory |= workers[thread].out_of_memory
    if out_of_memory:
        raise MemoryError("no room to compute the errors")
    cdef const Total* total = <Total*>totals.data
    cdef extended mean
    cdef Py_ssize_t column
    cdef list means = []
    for column in range(pair.columns):
        mean = total[column].value / total[column].weight
        means.append(<double>(square_root(mean) if take_root else mean))
    return means


def may_be_large(cnp.ndarray integers not None):
    """False only if all are within 2^53 of 0. NumPy's min and max would cost more than a metric."""
    if cnp.PyArray_ITEMSIZE(integers) < 8:
        return False
    if not (cnp.PyArray_ISONESEGMENT(integers) and cnp.PyArray_ISBEHAVED_RO(integers)):
        return True
    cdef const uint64_t* x = <const uint64_t*>integers.data
    cdef uint64_t bits = 0, offset = <uint64_t>cnp.PyArray_ISSIGNED(integers) << 53
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(integers)):
        bits |= x[i] + offset
    return bits >> (54 if offset else 53) != 0


cdef struct Rows:
    double* data  # A row for each column, or NULL.
    Py_ssize_t length


cdef void add_largest(void* context, Chunk c, void* state) noexcept nogil:
    cdef Rows errors = (<Rows*>context)[0]
    cdef f64 zero = filled(0), largest = zero, spoilt = zero, error
    cdef Py_ssize_t at = 0
    while at < c.n:
        error = magnitude(load_or(zero, c.pred, at, c.n) - load_or(zero, c.truth, at, c.n))
        largest, spoilt = larger(largest, error), spoilt + error
        if errors.data:
            store_within(error, errors.data + c.column * errors.length + c.start, at, c.n)
        at += width(zero)
    cdef double part = NAN if any_lane(spoilt != spoilt) else first_lane(largest_lane(largest))
    merge_largest(state, &part)


cdef void merge_largest(void* state, void* other) noexcept nogil:
    cdef double a = (<double*>state)[0], b = (<double*>other)[0]
    (<double*>state)[0] = a if a > b or a != a else b


cdef double largest_of(Pair pair, Rows errors) except? -1:
    cdef cnp.ndarray largest = reduce_columns(
        pair, Reduction(add_largest, merge_largest, &errors, cnp.NPY_DOUBLE, 1), thread_limit()
    )
    cdef Py_ssize_t column
    for column in range(1, pair.columns):
        merge_largest(largest.data, <double*>largest.data + column)
    return (<double*>largest.data)[0]


def largest_error(cnp.ndarray truth not None, cnp.ndarray pred not None):
    """The largest absolute error in any column."""
    return largest_of(pair_of(truth, pred, None), Rows(NULL, 0))


def absolute_errors(cnp.ndarray truth not None, cnp.ndarray pred not None):
    """A row of absolute errors for each column, and whether they are all finite."""
    cdef Pair pair = pair_of(truth, pred, None)
    cdef cnp.npy_intp[2] shape = [pair.columns, pair.rows]
    cdef cnp.ndarray errors = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    return errors, largest_of(pair, Rows(<double*>errors.data, pair.rows)) < INFINITY


cdef void copy_chunk(void* context, Chunk c, void* state) noexcept nogil:
    cdef Rows rows = (<Rows*>context)[0]
    memcpy(rows.data + c.column * rows.length + c.start, c.truth, c.n * sizeof(double))


def transposed(cnp.ndarray array not None):
    """A row of float64 for each column."""
    cdef Pair pair = pair_of(array, array[:1], None)
    cdef cnp.ndarray rows = np.empty((pair.columns, pair.rows))
    cdef Rows target = Rows(<double*>rows.data, pair.rows)
    reduce_columns(
        pair, Reduction(copy_chunk, merge_largest, &target, cnp.NPY_DOUBLE, 1), thread_limit()
    )
    return rows


cdef void add_narrow(void* context, Chunk c, void* state) noexcept nogil:
    add_moments(c, <Moments[double]*>state)


cdef void merge_narrow(void* state, void* other) noexcept nogil:
    merge_moments(<double*>NULL, <Moments[double]*>state, <Moments[double]*>other)


cdef void add_wide(void* context, Chunk c, void* state) noexcept nogil:
    add_moments_widely(c, <Moments[extended]*>state)


cdef void merge_wide(void* state, void* other) noexcept nogil:
    merge_moments(<extended*>NULL, <Moments[extended]*>state, <Moments[extended]*>other)


cdef bint all_in_range(const void* table, Py_ssize_t count, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i, field
    cdef Moments[f64] m
    for i in range(count):
        for field in range(MOMENT_FIELDS):
            (<f64*>&m)[field] = broadcast(filled(0), table, i * MOMENT_FIELDS + field)
        if not is_in_range(&m, rows):
            return False
    return True


cdef cnp.ndarray as_objects(cnp.ndarray memory, Py_ssize_t columns):
    """The bytes of a table of `extended`, as Python computes with it and pickles it."""
    cdef Py_ssize_t i, count = cnp.PyArray_NBYTES(memory) // sizeof(extended)
    numbers = [boxed((<extended*>memory.data)[i]) for i in range(count)]
    return np.array(numbers, object).reshape(-1, columns)


cdef cnp.ndarray as_memory(cnp.ndarray table):
    cdef cnp.ndarray memory = empty(cnp.PyArray_SIZE(table) * sizeof(extended), cnp.NPY_BYTE)
    cdef Py_ssize_t i
    for i, number in enumerate(table.flat):
        (<extended*>memory.data)[i] = unboxed(number)
    return memory


def moments(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, bint widely
):
    """A row of `Moments` for each column: `Extended` objects if `widely`, otherwise doubles or,
    where those will not do, None."""
    cdef Pair pair = pair_of(truth, pred, weights)
    cdef Reduction reduction
    if widely:
        reduction = Reduction(add_wide, merge_wide, NULL, cnp.NPY_BYTE, sizeof(Moments[extended]))
    else:
        reduction = Reduction(add_narrow, merge_narrow, NULL, cnp.NPY_DOUBLE, MOMENT_FIELDS)
    cdef cnp.ndarray table = reduce_columns(pair, reduction, thread_limit())
    if widely:
        return as_objects(table, MOMENT_FIELDS)
    return table if all_in_range(table.data, pair.columns, pair.rows) else None


def summarise_short_columns(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights
):
    """`summarise(moments(...))` without the table in between, or None."""
    return reduce_strips(pair_of(truth, pred, weights), NULL)


cdef struct Segmented:
    Pair pair
    Py_ssize_t count
    double* summary


cdef void summarise_segment(void* context, Segment s) noexcept nogil:
    cdef const Segmented* job = <Segmented*>context
    cdef double[ROWS] truth_buffer, pred_buffer
    cdef double[4] summary
    cdef Moments[double] m
    cdef Chunk c
    cdef Py_ssize_t column, start, row
    for column in range(job.pair.columns):
        memset(&m, 0, sizeof(m))
        for start from s.start <= start < s.start + s.n by ROWS:
            c.n = min(<Py_ssize_t>ROWS, s.start + s.n - start)
            c.truth = read_column(&job.pair.truth, column, start, c.n, truth_buffer)
            c.pred = read_column(&job.pair.pred, column, start, c.n, pred_buffer)
            c.weights = job.pair.weights + start if job.pair.weights else NULL
            add_narrow(NULL, c, &m)
        sum_up(&summary[0], &m)
        if m.weight != 0 and not all_in_range(&m, 1, s.n):
            summary[0] = INFINITY
        for row in range(4):
            job.summary[(row * job.count + s.index) * job.pair.columns + column] = summary[row]


def summarise_segments(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights,
    cnp.ndarray offsets not None,
):
    """`summarise` by segment and column: NaN where nothing has weight, and with an infinite mean
    squared error where doubles will not do."""
    cdef Segmented job = Segmented(pair_of(truth, pred, weights), len(offsets) - 1, NULL)
    cdef cnp.ndarray summary = np.empty((4, job.count, job.pair.columns))
    job.summary = <double*>summary.data
    cdef SegmentCost cost = SegmentCost(2 * job.pair.columns, 0, 0)
    for_each_segment(summarise_segment, &job, offsets, job.pair.rows, cost)
    return summary


cdef inline bint is_wide(cnp.ndarray table) noexcept:
    return cnp.PyArray_TYPE(table) != cnp.NPY_DOUBLE


cdef cnp.ndarray readable(Number* tag, cnp.ndarray table, Py_ssize_t columns):
    """Memory that holds the `Moments` of this many columns. Unpickling may leave it unaligned."""
    if cnp.PyArray_SIZE(table) != columns * MOMENT_FIELDS:
        raise ValueError(f"a table of shape {np.shape(table)} is not the moments of {columns}")
    return packed(table, cnp.NPY_DOUBLE) if Number is double else as_memory(table)


cdef cnp.ndarray merged_as(Number* tag, cnp.ndarray first, cnp.ndarray second):
    cdef Py_ssize_t columns = len(first), column
    cdef cnp.ndarray total = cnp.PyArray_NewCopy(readable(tag, first, columns), cnp.NPY_CORDER)
    cdef cnp.ndarray part = readable(tag, second, columns)
    for column in range(columns):
        merge_moments(
            tag, <Moments[Number]*>total.data + column, <Moments[Number]*>part.data + column
        )
    return total


def merged_moments(cnp.ndarray first not None, cnp.ndarray second not None):
    """A new table, of `Extended` objects if doubles cannot hold it."""
    if not (is_wide(first) or is_wide(second)):
        table = merged_as(<double*>NULL, first, second)
        if all_in_range(table.data, len(table), 1):
            return table
    return as_objects(merged_as(<extended*>NULL, first, second), MOMENT_FIELDS)


cdef void fill_summary(Number* summary, Moments[Number]* m, Py_ssize_t columns) noexcept:
    cdef Number[4] own
    cdef Py_ssize_t column, row
    for column in range(columns):
        sum_up(&own[0], m + column)
        for row in range(4):
            summary[row * columns + column] = own[row]


def summarise(cnp.ndarray table not None):
    """By column, the mean squared error, the residual's variance, and the truth's variance and
    mean. They keep the table's type of number."""
    cdef Py_ssize_t columns = len(table)
    cdef cnp.ndarray summary
    if is_wide(table):
        table = readable(<extended*>NULL, table, columns)
        summary = empty(4 * columns * sizeof(extended), cnp.NPY_BYTE)
        fill_summary(<extended*>summary.data, <Moments[extended]*>table.data, columns)
        return as_objects(summary, columns).tolist()
    table, summary = readable(<double*>NULL, table, columns), zeros(4, columns, cnp.NPY_DOUBLE)
    fill_summary(<double*>summary.data, <Moments[double]*>table.data, columns)
    return cnp.PyArray_ToList(summary) if columns <= MOST_LISTED else summary
