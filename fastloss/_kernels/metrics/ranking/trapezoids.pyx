# fastloss: per instruction set
"""The area under a curve of straight pieces."""

cimport numpy as cnp

from fastloss._kernels.arrays.vectors cimport CHUNK, TASK, empty, pieces, run_tasks
from fastloss._kernels.loops.sums cimport Sum, accumulate, empty_sum
from fastloss._kernels.metrics.columns cimport Columns, columns_of, read_column
from fastloss._kernels.metrics.registers cimport filled, load_or, sum_or_infinity
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef struct Trapezoids:
    Columns x
    Columns y
    Py_ssize_t n
    double* results  # For each task: twice the area, whether x rises, and whether it falls.


cdef void trapezoid_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Trapezoids* job = <Trapezoids*>context
    cdef double[CHUNK + 1] x_buffer, y_buffer
    cdef const double* x
    cdef const double* y
    cdef f64 zero = filled(0), heights, step, rises = zero, falls = zero
    cdef Sum[f64] area
    cdef long double total = 0
    cdef Py_ssize_t start, at, n, stop = min((task + 1) * TASK, job.n)
    for start from task * TASK <= start < stop by CHUNK:
        n, at, area = min(<Py_ssize_t>CHUNK, stop - start), 0, empty_sum(zero)
        x = read_column(&job.x, 0, start, n + 1, x_buffer)
        y = read_column(&job.y, 0, start, n + 1, y_buffer)
        while at < n:
            step = load_or(zero, x + 1, at, n) - load_or(zero, x, at, n)
            heights = load_or(zero, y + 1, at, n) + load_or(zero, y, at, n)
            accumulate(step * heights, &area)
            rises, falls = where(step > 0.0, 1.0, rises), where(step < 0.0, 1.0, falls)
            at += width(zero)
        total += sum_or_infinity(&area)
    job.results[3 * task] = total
    job.results[3 * task + 1], job.results[3 * task + 2] = widened_sum(rises), widened_sum(falls)


def trapezoid_area(cnp.ndarray x not None, cnp.ndarray y not None):
    """The area from the lowest x to the highest, or None if x both rises and falls."""
    cdef Trapezoids job = Trapezoids(columns_of(x), columns_of(y), 0, NULL)
    job.n = max(min(x.shape[0], y.shape[0]) - 1, 0)
    cdef Py_ssize_t tasks = pieces(job.n, TASK), task
    cdef cnp.ndarray results = empty(3 * tasks, cnp.NPY_DOUBLE)
    cdef long double area = 0
    cdef bint rises = False, falls = False
    job.results = <double*>results.data
    run_tasks(trapezoid_task, &job, tasks)
    for task in range(tasks):
        area += job.results[3 * task]
        rises |= job.results[3 * task + 1] > 0
        falls |= job.results[3 * task + 2] > 0
    return None if rises and falls else <double>(area * (-0.5 if falls else 0.5))
