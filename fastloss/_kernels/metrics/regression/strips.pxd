# A few samples of many outputs. Going down such short columns would be mostly overhead, so each
# lane holds a column.

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from fastloss._kernels.arrays.vectors cimport TASK, empty, pieces, run_tasks_on, zeros
from fastloss._kernels.block cimport DOUBLE, PRED, TRUTH, VALUE, VALUES, Block
from fastloss._kernels.driver.job cimport Job
from fastloss._kernels.loops.sums cimport Sum, accumulate, by_lane, empty_sum
from fastloss._kernels.metrics.registers cimport filled, store_within
from fastloss._kernels.metrics.regression.moments cimport (
    PLAIN_ADDS, Moments, add_part, add_samples, has_underflowed, is_in_range, no_moments, sum_up
)
from fastloss._kernels.metrics.regression.tiles cimport Pair, aligned, read_block
from fastloss._kernels.runtime.pool cimport thread_limit
from fastloss._kernels.simd cimport *

cdef enum:
    MOST_LISTED = 64  # Python is faster on lists for a few outputs, and on arrays for many.
    MOST_SHORT_ROWS = 128
    STRIP = 32  # Columns that are read together.

cdef struct Strips:
    Pair pair
    const Job* errors  # Whose kernel gives the errors to average; NULL for moments.
    Py_ssize_t columns_per_task
    double* results
    double* scratch
    char* spoilt  # By task.

cdef struct Strip:
    double* truth  # Rows of STRIP numbers.
    double* pred
    Py_ssize_t start


cdef inline double weight_of(const Strips* job, Py_ssize_t row) noexcept nogil:
    return job.pair.weights[row] if job.pair.weights else 1


cdef inline void deliver(const Strips* job, f64 x, Py_ssize_t row, Py_ssize_t at) noexcept nogil:
    store_within(x, job.results + row * job.pair.columns, at, job.pair.columns)


cdef inline bint compute_errors(const Strips* job, Strip strip, double* errors) noexcept nogil:
    cdef Block block
    memset(&block, 0, sizeof(block))
    block.at[<int>TRUTH], block.at[<int>PRED] = strip.truth, strip.pred
    block.at[<int>VALUES], block.count = errors, job.pair.rows * STRIP
    block.precision, block.order, block.scale = DOUBLE, VALUE, 1
    job.errors.kernel(job.errors.parameters, &block)
    return fabs(block.total) < INFINITY


cdef inline bint strip_means(
    const Strips* job, const double* errors, Py_ssize_t start, Py_ssize_t at
) noexcept nogil:
    cdef f64 reach = filled(0), total, mass, error
    cdef Sum[f64] weighted = empty_sum(reach), weights = weighted
    cdef Py_ssize_t row
    for row in range(job.pair.rows):
        error = load(reach, errors, row * STRIP + at)
        accumulate(error * weight_of(job, row), &weighted)
        accumulate(filled(weight_of(job, row)), &weights)
        if weight_of(job, row) != 0:
            reach = reach + error
    total, mass = by_lane(reach, &weighted), by_lane(reach, &weights)
    deliver(job, total / mass, 0, start + at)
    return (
        all_lanes((total / mass >= 0.0) & (total / mass + magnitude(mass) < INFINITY))
        and not any_lane(has_underflowed(total, mass, job.pair.rows) & (reach != 0.0))
    )


cdef inline Moments[f64] strip_moments_about(
    const Strips* job, Strip strip, Py_ssize_t at, f64 y, f64 residual
) noexcept nogil:
    cdef Moments[f64] m = no_moments(y, residual)
    cdef Moments[f64] part
    cdef Py_ssize_t first, row
    for first from 0 <= first < job.pair.rows by PLAIN_ADDS:
        part = no_moments(y, residual)
        for row in range(first, min(first + PLAIN_ADDS, job.pair.rows)):
            add_samples(
                load(y, strip.truth, row * STRIP + at), load(y, strip.pred, row * STRIP + at),
                filled(weight_of(job, row)), True, &part,
            )
        add_part(&part, &m)
    return m


cdef inline bint strip_moments(const Strips* job, Strip strip, Py_ssize_t at) noexcept nogil:
    cdef Py_ssize_t heaviest = 0, row
    for row in range(job.pair.rows if job.pair.weights else 0):
        if fabs(job.pair.weights[row]) > fabs(job.pair.weights[heaviest]):
            heaviest = row
    cdef f64 y = load(filled(0), strip.truth, heaviest * STRIP + at)
    cdef f64 residual = load(y, strip.pred, heaviest * STRIP + at) - y
    cdef Moments[f64] m = strip_moments_about(job, strip, at, y, residual)
    y, residual = y + m.truth.first / m.weight, residual + m.residual.first / m.weight
    m = strip_moments_about(job, strip, at, y, residual)
    cdef f64[4] summary
    sum_up(&summary[0], &m)
    for row in range(4):
        deliver(job, summary[row], row, strip.start + at)
    return is_in_range(&m, job.pair.rows)


cdef inline void strips_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Strips* job = <Strips*>context
    cdef double[MOST_SHORT_ROWS * STRIP + 8] truth_buffer, pred_buffer
    cdef Py_ssize_t first = task * job.columns_per_task, rows = job.pair.rows, start, columns, at
    cdef Py_ssize_t stop = min(first + job.columns_per_task, job.pair.columns)
    cdef Strip strip = Strip(aligned(truth_buffer), aligned(pred_buffer), 0)
    cdef double* errors = job.scratch + thread * rows * STRIP
    for start from first <= start < stop by STRIP:
        strip.start, columns = start, min(<Py_ssize_t>STRIP, stop - start)
        for at in range(rows * STRIP if columns < STRIP else 0):
            strip.truth[at] = strip.pred[at] = 1  # The spare lanes are computed, and then dropped.
        read_block(&job.pair.truth, 0, start, rows, columns, strip.truth, STRIP, 1)
        read_block(&job.pair.pred, 0, start, rows, columns, strip.pred, STRIP, 1)
        if job.errors and not compute_errors(job, strip, errors):
            job.spoilt[task] = True
            return
        for at from 0 <= at < columns by width(filled(0)):
            if not (
                strip_means(job, errors, start, at) if job.errors else strip_moments(job, strip, at)
            ):
                job.spoilt[task] = True
                return


cdef inline cnp.ndarray reduce_strips(Pair pair, const Job* errors):
    """A row of mean errors, or the rows of a summary. None leaves the work to `reduce_columns`: the
    columns are few or long, or a result is out of range."""
    if pair.columns <= MOST_LISTED or not 0 < pair.rows <= MOST_SHORT_ROWS:
        return None
    if errors and errors.precision != DOUBLE:
        return None
    cdef Py_ssize_t columns_per_task = TASK // pair.rows // STRIP * STRIP
    cdef Py_ssize_t tasks = pieces(pair.columns, columns_per_task)
    cdef int threads = min(thread_limit(), tasks)
    cdef cnp.npy_intp[2] shape = [1 if errors else 4, pair.columns]
    cdef cnp.ndarray results = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef cnp.ndarray spoilt = zeros(1, tasks, cnp.NPY_BOOL)
    cdef cnp.ndarray scratch = empty(threads * pair.rows * STRIP, cnp.NPY_DOUBLE)
    cdef Strips job = Strips(
        pair, errors, columns_per_task, <double*>results.data, <double*>scratch.data, spoilt.data
    )
    run_tasks_on(strips_task, &job, tasks, threads)
    return None if spoilt.any() else results
