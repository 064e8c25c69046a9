# fastloss: per instruction set
"""InfoNCE's passes between its matrix products. See _losses/similarities.py.

Tables are private, C-contiguous, and all float32 or all float64.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, sqrt

from fastloss._kernels.arrays.vectors cimport TASK, empty, pieces, run_tasks, vector_data, zeros
from fastloss._kernels.loops.frames cimport STEPS_PER_SUM, load_up_to, multiply, store_up_to
from fastloss._kernels.math.exp cimport exp_or_zero
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef enum:
    STRIP = 32  # Rows in a task, and in a sum down a column in the table's own precision.

cdef enum Step:
    NORMALISE
    PULL_BACK
    EXPONENTIATE
    WEIGH

cdef struct Job:
    Step step
    char* table
    const char* source
    double* by_row
    char* by_column
    double number
    Py_ssize_t rows, columns
    bint is_single


cdef inline double dot(FastLanes zero, const char* a, const char* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t at = 0, stop
    cdef FastLanes part
    cdef double total = 0
    while at < n:
        part, stop = zero, min(n, at + STEPS_PER_SUM * width(zero))
        while at < stop:
            part = mul_add(load_up_to(zero, a, at, n), load_up_to(zero, b, at, n), part)
            at += width(zero)
        total += widened_sum(part)
    return total


cdef inline void normalise_row(
    FastLanes zero, const char* source, char* row, Py_ssize_t n, double length, double* factors
) noexcept nogil:
    """The first factor is a power of two that brings the squares into range."""
    cdef double lift = 2.0 ** 95 if FastLanes is f32 else 2.0 ** 700
    cdef double largest = 2.0 ** 80 if FastLanes is f32 else 2.0 ** 800
    cdef double squares = dot(zero, source, source, n)
    factors[0] = 1
    if not 1 / largest < squares < largest:
        factors[0] = lift if squares < 1 else 1 / lift
        multiply(splat(zero, factors[0]), source, row, n)
        source, squares = row, dot(zero, row, row, n)
    factors[1] = length / sqrt(squares) if squares != 0 else 0
    multiply(splat(zero, factors[1]), source, row, n)


cdef inline void pull_row_back(
    FastLanes zero, const char* vector, char* row, Py_ssize_t n, double length,
    const double* factors,
) noexcept nogil:
    cdef FastLanes along = splat(zero, dot(zero, vector, row, n) / (length * length)), x
    cdef FastLanes lift = splat(zero, factors[0]), factor = splat(zero, factors[1])
    cdef Py_ssize_t at = 0
    while at < n:
        x = minus_mul_add(along, load_up_to(zero, vector, at, n), load_up_to(zero, row, at, n))
        store_up_to(x * factor * lift, row, at, n)
        at += width(zero)


cdef inline double exponentiate_row(
    FastLanes shift, char* row, char* column_sums, Py_ssize_t n
) noexcept nogil:
    cdef FastLanes absent = splat(shift, -INFINITY), part, power
    cdef Py_ssize_t at = 0, stop
    cdef double total = 0
    while at < n:
        part, stop = splat(shift, 0.0), min(n, at + STEPS_PER_SUM * width(shift))
        while at < stop:
            power = exp_or_zero(load_up_to(absent, row, at, n) - shift)
            store_up_to(power, row, at, n)
            store_up_to(load_up_to(shift, column_sums, at, n) + power, column_sums, at, n)
            part = part + power
            at += width(shift)
        total += widened_sum(part)
    return total


cdef inline void weigh_row(
    FastLanes own, char* row, const char* by_column, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t at = 0
    cdef FastLanes factor
    while at < n:
        factor = own + load_up_to(own, by_column, at, n)
        store_up_to(load_up_to(own, row, at, n) * factor, row, at, n)
        at += width(own)


cdef void run_strip(FastLanes* tag, Job job, Py_ssize_t strip) noexcept nogil:
    cdef FastLanes zero = splat(zero, 0.0)
    cdef Py_ssize_t n = job.columns, size = n * itemsize(zero), i
    cdef char* row
    for i in range(strip * STRIP, min((strip + 1) * STRIP, job.rows)):
        row = job.table + i * size
        if job.step == NORMALISE:
            normalise_row(zero, job.source + i * size, row, n, job.number, job.by_row + 2 * i)
        elif job.step == PULL_BACK:
            pull_row_back(zero, job.source + i * size, row, n, job.number, job.by_row + 2 * i)
        elif job.step == EXPONENTIATE:
            job.by_row[i] = exponentiate_row(
                splat(zero, job.number), row, job.by_column + strip * size, n
            )
        else:
            weigh_row(splat(zero, job.by_row[i]), row, job.by_column, n)


cdef void one_strip(void* context, Py_ssize_t strip, int thread) noexcept nogil:
    if (<Job*>context).is_single:
        run_strip(<f32*>NULL, (<Job*>context)[0], strip)
    else:
        run_strip(<f64*>NULL, (<Job*>context)[0], strip)


cdef void run(
    Step step, cnp.ndarray table, cnp.ndarray source, cnp.ndarray by_row, cnp.ndarray by_column,
    double number,
) except *:
    cdef bint is_single = cnp.PyArray_TYPE(table) == cnp.NPY_FLOAT
    cdef int dtype = cnp.NPY_FLOAT if is_single else cnp.NPY_DOUBLE
    cdef Py_ssize_t rows = table.shape[0], columns = table.shape[1], strip
    cdef Py_ssize_t strips = pieces(rows, STRIP), lines = strips if step == EXPONENTIATE else 1
    cdef Job job = Job(step, NULL, NULL, NULL, NULL, number, rows, columns, is_single)
    job.table = <char*>vector_data(table, dtype, rows * columns)
    job.by_row = <double*>vector_data(by_row, cnp.NPY_DOUBLE, rows if source is None else 2 * rows)
    if source is None:
        job.by_column = <char*>vector_data(by_column, dtype, lines * columns)
    else:
        job.source = <const char*>vector_data(source, dtype, rows * columns)
    if rows * columns > 8 * TASK:  # BLAS's threads hold the cores, so ours are slow to start.
        run_tasks(one_strip, &job, strips)
    else:
        for strip in range(strips):
            one_strip(&job, strip, 0)


def normalise(cnp.ndarray table not None, double length):
    """The rows scaled to this length, unless they are 0, and the factors for `pull_back`."""
    scaled = cnp.PyArray_EMPTY(2, table.shape, cnp.PyArray_TYPE(table), 0)
    factors = empty(2 * table.shape[0], cnp.NPY_DOUBLE)
    run(NORMALISE, scaled, table, factors, None, length)
    return scaled, factors


def pull_back(slopes, scaled, factors, double length):
    """Turns the gradient for the scaled rows into that for the original ones."""
    run(PULL_BACK, slopes, scaled, factors, None, length)


def exponentiate(cnp.ndarray table not None, double shift):
    """`exp(table - shift)` in place. Returns the rows' sums, and the columns' in several parts."""
    by_row = empty(table.shape[0], cnp.NPY_DOUBLE)
    by_column = zeros(pieces(table.shape[0], STRIP), table.shape[1], cnp.PyArray_TYPE(table))
    run(EXPONENTIATE, table, None, by_row, by_column, shift)
    return by_row, by_column


def weigh(table, by_row, by_column):
    """Multiplies each entry by its row's float64 plus its column's number."""
    run(WEIGH, table, None, by_row, by_column, 0)
