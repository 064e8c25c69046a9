"""Reading rows of X, whatever its layout."""

cimport numpy as cnp
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memmove

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport FLOAT64
from fastloss._kernels.driver.job cimport size_of
from fastloss._kernels.runtime.pool cimport parallel_for, thread_limit

import numpy as np

from fastloss._core import runtime

cnp.import_array()

cdef enum:
    SHORTEST_RUN = 4  # Of adjacent rows that are worth copying as one piece.
    GATHERED_COLUMNS = 8
    SCAN_NUMBERS = 1 << 14  # In a tile.
    SCAN_TASKS = 16

cdef const Products* products = NULL
cdef const Converters* converters = NULL


def _follow_isa():
    global products, converters
    products = NULL  # Loaded on first use, to keep `import fastloss` light.
    converters = <const Converters*><size_t>runtime.kernels("arrays.convert").converters()


runtime.follow_isa(_follow_isa)


cdef const Products* current_products() except NULL:
    global products
    if not products:
        products = <const Products*><size_t>runtime.kernels("linear.products").products()
    return products


cdef Plane plane_of(cnp.ndarray a) noexcept:
    return Plane(a.data, kind_of(a), cnp.PyArray_ISBYTESWAPPED(a), a.strides[0], a.strides[1])


cdef int describe(Matrix* x, object matrix, cnp.ndarray rows) except -1:
    cdef cnp.ndarray dense, values, indices, pointers
    x.products, x.converters = current_products(), converters
    x.pointers = NULL
    if cnp.PyArray_Check(matrix):
        dense = <cnp.ndarray>matrix
        x.rows, x.features = dense.shape[0], dense.shape[1]
        x.dense, x.aligned = plane_of(dense), cnp.PyArray_ISALIGNED(dense)
        x.row_entries = x.features
    else:
        values, indices, pointers, (x.rows, x.features) = matrix
        x.values, x.indices, x.pointers = values.data, indices.data, pointers.data
        x.value_kind, x.index_kind = kind_of(values), kind_of(indices)
        x.stored = min(values.shape[0], indices.shape[0])
        x.row_entries = <double>integer_at(x, x.pointers, x.rows) - integer_at(x, x.pointers, 0)
        x.row_entries = min(max(0, x.row_entries), x.stored) / (x.rows + 1.0)
    x.picks = NULL
    if rows is not None:
        x.picks, x.rows = <const Py_ssize_t*>rows.data, rows.shape[0]
    return 0


cdef int raise_malformed() except -1:
    raise ValueError("X is a malformed sparse matrix: its indices changed after it was checked")


cdef void gather_by_columns(
    const Matrix* x, const Py_ssize_t* picks, Py_ssize_t count, Plane target
) noexcept nogil:
    """Of float64. A few columns at a time, so that nearby rows share their cache lines."""
    cdef Py_ssize_t first = 0, stride = x.dense.column_stride, i, j
    cdef const char* source
    cdef double* row
    while first < x.features:
        for i in range(count):
            source = x.dense.data + picks[i] * x.dense.row_stride
            row = <double*>(target.data + i * target.row_stride)
            for j in range(first, min(first + GATHERED_COLUMNS, x.features)):
                row[j] = (<const double*>(source + j * stride))[0]
        first += GATHERED_COLUMNS


cdef void copy_rows(
    const Matrix* x, Py_ssize_t start, Py_ssize_t count, Plane target
) noexcept nogil:
    cdef Plane source = x.dense
    cdef Py_ssize_t size = size_of(target.kind), stop = start + count, run
    cdef bint same_type = source.kind == target.kind and not source.byte_swapped
    cdef bint by_columns = llabs(source.row_stride) < llabs(source.column_stride)
    if x.picks and by_columns and same_type and target.kind == FLOAT64 and x.aligned:
        gather_by_columns(x, x.picks + start, count, target)
        return
    while start < stop:
        run = 1 if x.picks else count
        while start + run < stop and x.picks[start + run] == x.picks[start] + run:
            run += 1
        source.data = x.dense.data + (x.picks[start] if x.picks else start) * source.row_stride
        if run < SHORTEST_RUN and same_type and source.column_stride == size:
            run = 1
            memcpy(target.data, source.data, x.features * size)
        else:
            x.converters.copy(source, target, run, x.features, -1)
        target.data += run * target.row_stride
        start += run


cdef struct Scan:
    Matrix x
    Py_ssize_t tile_rows, room  # The entries that each task may write.
    double* tiles
    double* values
    int32_t* indices
    int32_t* pointers  # Counted from the start of each task's room.
    Py_ssize_t found[<int>SCAN_TASKS]  # -1 if the room ran out.


cdef void scan_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Scan* s = <Scan*>context
    cdef Py_ssize_t features = s.x.features, found = 0, count, i, j
    cdef Py_ssize_t start = task * s.x.rows // SCAN_TASKS
    cdef Py_ssize_t stop = (task + 1) * s.x.rows // SCAN_TASKS
    cdef double* tile = s.tiles + thread * s.tile_rows * features
    cdef double* values = s.values + task * s.room
    cdef int32_t* indices = s.indices + task * s.room
    cdef double entry
    s.found[task] = -1
    while start < stop:
        count = min(s.tile_rows, stop - start)
        copy_rows(&s.x, start, count, Plane(<char*>tile, FLOAT64, False, 8 * features, 8))
        for i in range(count):
            if found + features > s.room:
                return
            for j in range(features):  # Without a branch: a zero is overwritten by the next entry.
                entry = tile[i * features + j]
                values[found], indices[found] = entry, <int32_t>j
                found += entry != 0
            s.pointers[start + i + 1] = <int32_t>found
        start += count
    s.found[task] = found


def nonzeros(cnp.ndarray dense, double row_entries):
    """CSR's three arrays, or None if a stretch of rows has over `row_entries` on average."""
    cdef Scan s
    cdef int threads = min(thread_limit(), <int>SCAN_TASKS)
    describe(&s.x, dense, None)
    s.room = <Py_ssize_t>(row_entries * (s.x.rows // SCAN_TASKS + 1)) + s.x.features
    if s.room * SCAN_TASKS >= 2.0**31:
        return None
    s.tile_rows = max(16, SCAN_NUMBERS // s.x.features // 16 * 16)
    cdef cnp.ndarray tiles = np.empty((threads, s.tile_rows, s.x.features))
    cdef cnp.ndarray values = np.empty(s.room * SCAN_TASKS)
    cdef cnp.ndarray indices = np.empty(s.room * SCAN_TASKS, np.int32)
    cdef cnp.ndarray pointers = np.zeros(s.x.rows + 1, np.int32)
    s.tiles, s.values = <double*>tiles.data, <double*>values.data
    s.indices, s.pointers = <int32_t*>indices.data, <int32_t*>pointers.data
    with nogil:
        parallel_for(scan_task, &s, SCAN_TASKS, threads)

    cdef Py_ssize_t total = 0, task, row
    for task in range(SCAN_TASKS):
        if s.found[task] < 0:
            return None
        memmove(s.values + total, s.values + task * s.room, s.found[task] * sizeof(double))
        memmove(s.indices + total, s.indices + task * s.room, s.found[task] * sizeof(int32_t))
        for row in range(task * s.x.rows // SCAN_TASKS, (task + 1) * s.x.rows // SCAN_TASKS):
            s.pointers[row + 1] += <int32_t>total
        total += s.found[task]
    return values[:total], indices[:total], pointers


def sparse_columns(matrix, cnp.ndarray features):
    """The three arrays of a CSR matrix's columns `features`, which are in order."""
    cdef Matrix x
    describe(&x, matrix, None)
    cdef cnp.ndarray numbers = np.full(x.features, -1, np.int64)
    numbers[features] = np.arange(features.shape[0])
    # Pages that are never written take no memory.
    cdef cnp.ndarray values = np.empty(x.stored + 1)
    cdef cnp.ndarray indices = np.empty(x.stored + 1, np.int64)
    cdef cnp.ndarray pointers = np.zeros(x.rows + 1, np.int64)
    cdef Py_ssize_t found = 0, row, at, column
    cdef Span span
    for row in range(x.rows):
        if not find_span(&x, row, &span) or found + span.stop - span.start > x.stored:
            raise_malformed()
        for at in range(span.start, span.stop):
            column = integer_at(&x, x.indices, at)
            if <size_t>column >= <size_t>x.features:
                raise_malformed()
            column = (<const int64_t*>numbers.data)[column]
            (<double*>values.data)[found] = value_at(&x, at)
            (<int64_t*>indices.data)[found] = column
            found += column >= 0
        (<int64_t*>pointers.data)[row + 1] = found
    return values[:found], indices[:found], pointers
