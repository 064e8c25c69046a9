"""Weighted sums of products of X's columns, with a column of ones after them.

X is centred as it is read, so that a column's mean costs no digits. Rows of no weight are not read.
Tasks depend on the input alone, and their sums are added in order.
"""

cimport numpy as cnp
from libc.stdlib cimport free, realloc
from libc.string cimport memset

from fastloss._kernels.arrays.planes cimport FLOAT64, Plane
from fastloss._kernels.linear.lines cimport Span, padded_pitch
from fastloss._kernels.linear.matrix cimport (
    Matrix, copy_rows, describe, find_span, integer_at, plane_of, raise_malformed, value_at
)
from fastloss._kernels.runtime.pool cimport parallel_for, thread_limit

import numpy as np

cnp.import_array()

cdef enum:
    MAX_TASKS = 64
    TILE_ROWS = 64
    TASK_NANOSECONDS = 15000
    SUMS_BYTES = 24 << 20  # For all tasks' sums, unless two of them need more.
    MERGE_ROWS = 16

cdef enum Failure:
    NO_FAILURE
    BAD_STRUCTURE
    NO_MEMORY

cdef struct Entry:
    Py_ssize_t column
    double value

cdef struct Sums:
    Matrix x
    Plane weights  # Float64: a row for each row visited, and a column for each sum.
    Py_ssize_t count  # Of those columns.
    bint diagonal  # Only each column's sum, and then that of its squares.
    Py_ssize_t size, pitch, numbers  # Of one sum: its columns, their pitch, and all it takes.
    Py_ssize_t tile_rows, tasks
    double* centre
    # Of a sparse X: the columns with a centre, and each column's place among those, or -1.
    const Py_ssize_t* centred
    const Py_ssize_t* places
    Py_ssize_t centred_count
    double* tiles
    double* sums
    Failure failures[<int>MAX_TASKS]

    const Py_ssize_t* pairs
    Py_ssize_t outputs
    double* result


cdef inline double weight_at(const Sums* s, Py_ssize_t row, Py_ssize_t which) noexcept nogil:
    cdef Plane w = s.weights
    return (<const double*>(w.data + row * w.row_stride + which * w.column_stride))[0]


cdef inline bint has_weight(const Sums* s, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t which
    for which in range(s.count):
        if weight_at(s, row, which) != 0:
            return True
    return False


cdef void add_moments(
    const Sums* s, const double* tile, const double* weighted, Py_ssize_t rows, double* sums
) noexcept nogil:
    cdef Py_ssize_t pitch = s.pitch, i, j
    for i in range(rows):
        for j in range(s.size):
            sums[j] += weighted[i * pitch + j]
            sums[pitch + j] += weighted[i * pitch + j] * tile[i * pitch + j]


cdef void add_dense(
    const Sums* s, Py_ssize_t start, Py_ssize_t stop, double* tile, double* sums
) noexcept nogil:
    cdef double* weighted = tile + s.tile_rows * s.pitch
    cdef Py_ssize_t visits[<int>TILE_ROWS]
    cdef Py_ssize_t picks[<int>TILE_ROWS]
    cdef double factors[<int>TILE_ROWS]
    cdef Py_ssize_t rows, which, i
    cdef Plane target = Plane(<char*>tile, FLOAT64, False, 8 * s.pitch, 8)
    cdef Matrix picked = s.x
    picked.picks = &picks[0]
    while start < stop:
        rows = 0
        while start < stop and rows < s.tile_rows:
            visits[rows], picks[rows] = start, s.x.picks[start] if s.x.picks else start
            rows += has_weight(s, start)
            start += 1
        if not rows:
            return
        if visits[rows - 1] - visits[0] < rows:
            copy_rows(&s.x, visits[0], rows, target)
        else:
            copy_rows(&picked, 0, rows, target)
        s.x.products.centre_rows(tile, s.centre, rows, s.pitch)
        for i in range(rows):
            tile[i * s.pitch + s.x.features] = 1
        for which in range(s.count):
            for i in range(rows):
                factors[i] = weight_at(s, visits[i], which)
            s.x.products.scale_rows(tile, &factors[0], rows, s.pitch, weighted)
            if s.diagonal:
                add_moments(s, tile, weighted, rows, sums + which * s.numbers)
            else:
                s.x.products.rank_update(
                    weighted, tile, rows, s.size, s.pitch, sums + which * s.numbers
                )


cdef void add_entries(
    const Sums* s, const Entry* entries, Py_ssize_t count, double weight, double* sums
) noexcept nogil:
    """Entries come in any order, so the Gram matrix is these sums plus their transpose."""
    cdef Py_ssize_t pitch = s.pitch, a, b
    cdef double weighted
    cdef double* row
    for a in range(count):
        weighted = weight * entries[a].value
        if s.diagonal:
            sums[entries[a].column] += weighted
            sums[pitch + entries[a].column] += weighted * entries[a].value
            continue
        row = sums + entries[a].column * pitch
        row[entries[a].column] += 0.5 * weighted * entries[a].value
        for b in range(a + 1, count):
            row[entries[b].column] += weighted * entries[b].value


cdef Failure add_sparse(
    const Sums* s, Py_ssize_t start, Py_ssize_t stop, Entry** entries, double* sums
) noexcept nogil:
    cdef Matrix x = s.x
    cdef Span span
    cdef Py_ssize_t room = 0, row, count, column, i
    cdef void* grown
    for row in range(start, stop):
        if not has_weight(s, row):
            continue
        if not find_span(&x, row, &span):
            return BAD_STRUCTURE
        count = span.stop - span.start + s.centred_count
        if count >= room:
            room = 2 * count + 16
            grown = realloc(entries[0], room * sizeof(Entry))
            if not grown:
                return NO_MEMORY
            entries[0] = <Entry*>grown
        for i in range(s.centred_count):
            entries[0][i] = Entry(s.centred[i], -s.centre[s.centred[i]])
        count = s.centred_count
        for i in range(span.start, span.stop):
            column = integer_at(&x, x.indices, i)
            if <size_t>column >= <size_t>x.features:
                return BAD_STRUCTURE
            if s.centred_count and s.places[column] >= 0:
                entries[0][s.places[column]].value += value_at(&x, i)
            else:
                entries[0][count] = Entry(column, value_at(&x, i))
                count += 1
        entries[0][count] = Entry(x.features, 1)
        for i in range(s.count):
            add_entries(s, entries[0], count + 1, weight_at(s, row, i), sums + i * s.numbers)
    return NO_FAILURE


cdef void sum_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Sums* s = <Sums*>context
    cdef Py_ssize_t start = task * s.x.rows // s.tasks, stop = (task + 1) * s.x.rows // s.tasks
    cdef double* sums = s.sums + task * s.count * s.numbers
    cdef Entry* entries = NULL
    memset(sums, 0, s.count * s.numbers * sizeof(double))
    s.failures[task] = NO_FAILURE
    if s.x.pointers:
        s.failures[task] = add_sparse(s, start, stop, &entries, sums)
        free(entries)
    else:
        add_dense(s, start, stop, s.tiles + thread * 2 * s.tile_rows * s.pitch, sums)


cdef object add_up(Sums* s, object matrix, cnp.ndarray rows, object centre, cnp.ndarray weights):
    """Leaves the totals in `s.sums`, and returns the array that owns them."""
    describe(&s.x, matrix, rows)
    s.weights, s.count = plane_of(weights), weights.shape[1]
    s.size = s.x.features + 1
    s.pitch = padded_pitch(s.size)
    s.numbers = s.pitch * (2 if s.diagonal else s.pitch)
    s.tile_rows = 0 if s.x.pointers else 8 if s.diagonal else TILE_ROWS

    cdef double per_entry = 1 if s.diagonal else s.x.row_entries * (0.4 if s.x.pointers else 0.03)
    cdef double nanoseconds = s.x.rows * (5 + s.x.row_entries * (0.5 + s.count * per_entry))
    cdef double task_bytes = 8.0 * s.count * s.numbers
    cdef double most = min(nanoseconds / TASK_NANOSECONDS, 2 * nanoseconds / task_bytes)
    most = min(most, <double>MAX_TASKS, max(2, min(SUMS_BYTES, 0.1 * nanoseconds) / task_bytes))
    s.tasks = 1
    while 2 * s.tasks <= most:
        s.tasks *= 2
    cdef int threads = min(thread_limit(), s.tasks)
    cdef Py_ssize_t tile_numbers = threads * 2 * s.tile_rows * s.pitch, task, j
    cdef cnp.ndarray memory = np.empty(8 + s.pitch + tile_numbers + s.tasks * s.count * s.numbers)
    s.centre = <double*>(memory.data + (-<size_t>memory.data & 63))
    s.tiles = s.centre + s.pitch
    s.sums = s.tiles + tile_numbers
    memset(s.centre, 0, (s.pitch + tile_numbers) * sizeof(double))
    if centre is not None:
        for j in range(s.x.features):
            s.centre[j] = (<const double*>(<cnp.ndarray?>centre).data)[j]
    cdef cnp.ndarray centred, places
    s.centred_count = 0
    if centre is not None and s.x.pointers:
        centred, places = np.flatnonzero(centre), np.full(s.x.features, -1, np.intp)
        places[centred] = np.arange(len(centred))
        s.centred, s.places = <const Py_ssize_t*>centred.data, <const Py_ssize_t*>places.data
        s.centred_count = len(centred)
    with nogil:
        parallel_for(sum_task, s, s.tasks, threads)
        for task in range(1, s.tasks):
            j = s.count * s.numbers
            s.x.products.add_multiple(1, s.sums + task * j, j, s.sums)
    for task in range(s.tasks):
        if s.failures[task] == NO_MEMORY:
            raise MemoryError("no memory for one row of X")
        if s.failures[task] == BAD_STRUCTURE:
            raise_malformed()
    return memory


cdef void spread_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Add some features' rows of the sums to the result, both triangles."""
    cdef const Sums* s = <const Sums*>context
    cdef Py_ssize_t outputs = s.outputs, side = s.size * outputs, which, k, m, i, j
    cdef const double* sums
    cdef double upper
    for which in range(s.count):
        sums, k, m = s.sums + which * s.numbers, s.pairs[2 * which], s.pairs[2 * which + 1]
        for j in range(s.size):
            for i in range(task * MERGE_ROWS, min((task + 1) * MERGE_ROWS, s.size)):
                if s.x.pointers:
                    upper = sums[i * s.pitch + j] + sums[j * s.pitch + i]
                else:
                    upper = sums[min(i, j) * s.pitch + max(i, j)]
                s.result[(i * outputs + k) * side + j * outputs + m] += upper
                if k != m:
                    s.result[(i * outputs + m) * side + j * outputs + k] += upper


def add_products(
    matrix, cnp.ndarray rows, centre, cnp.ndarray weights, cnp.ndarray pairs, cnp.ndarray result
):
    """With `z = [x - centre, 1]`, add `sum(weights[:, q]*z[i]*z[j])` to `result[i, k, j, m]`.

    `(k, m)` is `pairs[q]`, in both orders. The caller vouches for the shapes, and that
    `centre`, `pairs` and `result` are contiguous.
    """
    cdef Sums s
    s.diagonal = False
    _owner = add_up(&s, matrix, rows, centre, weights)
    s.pairs, s.outputs = <const Py_ssize_t*>pairs.data, result.shape[1]
    s.result = <double*>result.data
    cdef int threads = thread_limit() if s.count * s.numbers > TASK_NANOSECONDS else 1
    with nogil:
        parallel_for(spread_task, &s, (s.size + MERGE_ROWS - 1) // MERGE_ROWS, threads)


def moments(matrix, cnp.ndarray rows, centre, cnp.ndarray weights):
    """`sum(weights[:, q]*z[j]**(power + 1))` at `[power, j, q]`, with `z` as for `add_products`."""
    cdef Sums s
    s.diagonal = True
    cdef cnp.ndarray memory = add_up(&s, matrix, rows, centre, weights)
    cdef Py_ssize_t start = s.sums - <double*>memory.data
    table = memory[start : start + s.count * s.numbers].reshape(s.count, 2, s.pitch)
    return table[:, :, : s.size].transpose(1, 2, 0).copy()
