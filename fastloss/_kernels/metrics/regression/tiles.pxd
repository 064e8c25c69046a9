# Walks down the columns of a truth and a prediction, and hands them on in chunks of float64.

cimport numpy as cnp
from libc.stdlib cimport llabs

from fastloss._kernels.arrays.planes cimport FLOAT64, Plane
from fastloss._kernels.arrays.vectors cimport TASK, empty, pieces, run_tasks_on, weight_data, zeros
from fastloss._kernels.metrics.columns cimport Columns, column_count, columns_of, read_column

cdef enum:
    ROWS = 1024  # In one chunk.
    TILE_COLUMNS = 16  # That are transposed together.
    CACHE_LINE = 8  # In elements.

cdef struct Pair:
    Columns truth
    Columns pred
    const double* weights
    Py_ssize_t rows
    Py_ssize_t columns

cdef struct Chunk:
    const double* truth
    const double* pred
    const double* weights
    Py_ssize_t n
    Py_ssize_t start  # Its place: the first row, and the column.
    Py_ssize_t column
    int thread

# A reduction has a state for each column, which starts as zeros.
cdef struct Reduction:
    void (*add)(void* context, Chunk chunk, void* state) noexcept nogil
    void (*merge)(void* state, void* other) noexcept nogil
    void* context
    int dtype  # A state is `fields` numbers of this type.
    Py_ssize_t fields

cdef struct Walk:
    Pair pair
    Reduction reduction
    Py_ssize_t rows_per_task
    Py_ssize_t columns_per_task
    Py_ssize_t pitch  # Between two columns in scratch.
    Py_ssize_t tile_columns
    Py_ssize_t state_size
    char* states  # A row of them for each `rows_per_task` rows.
    double* scratch


cdef inline Pair pair_of(cnp.ndarray truth, cnp.ndarray pred, cnp.ndarray weights) except *:
    """One row of `pred` may serve all."""
    cdef Pair pair = Pair(
        columns_of(truth), columns_of(pred), NULL, truth.shape[0], column_count(truth)
    )
    if pred.shape[0] not in (1, pair.rows) or not 0 < pair.columns == column_count(pred):
        raise ValueError("the truth and the prediction differ in shape")
    pair.weights = weight_data(weights, pair.rows)
    return pair


cdef inline double* aligned(double* buffer) noexcept nogil:
    """The first cache line in a buffer that has one to spare."""
    return buffer + -<size_t>buffer % 64 // 8


cdef inline bint is_by_row(const Columns* array, Py_ssize_t columns) noexcept nogil:
    """Then each cache line is best read once, whole. At a stride with a large power of two in it,
    the lines of one column would evict each other before the next column came to them."""
    cdef Plane plane = array.plane
    return columns > 1 and llabs(plane.row_stride) < llabs(plane.column_stride)


cdef inline void read_block(
    const Columns* array, Py_ssize_t row, Py_ssize_t column, Py_ssize_t rows, Py_ssize_t columns,
    double* buffer, Py_ssize_t row_step, Py_ssize_t column_step,
) noexcept nogil:
    cdef Plane source = array.plane
    source.data += column * source.row_stride + row * source.column_stride
    source.row_stride, source.column_stride = source.column_stride, source.row_stride
    cdef Plane target = Plane(<char*>buffer, FLOAT64, False, 8 * row_step, 8 * column_step)
    array.converters.copy(source, target, rows, columns, -1)


cdef inline const double* read_chunk(
    const Walk* walk, const Columns* array, Chunk c, Py_ssize_t in_tile, double* tile
) noexcept nogil:
    if not is_by_row(array, walk.pair.columns):
        return read_column(array, c.column, c.start, c.n, tile)
    cdef Py_ssize_t columns = min(walk.tile_columns, walk.pair.columns - c.column)
    if in_tile == 0:
        read_block(array, c.start, c.column, c.n, columns, tile, 1, walk.pitch)
    return tile + in_tile * walk.pitch


cdef inline void walk_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Walk* walk = <Walk*>context
    cdef const Pair* pair = &walk.pair
    cdef Py_ssize_t across = pieces(pair.columns, walk.columns_per_task), band = task // across
    cdef Py_ssize_t first = task % across * walk.columns_per_task, start, column, in_tile
    cdef Py_ssize_t stop = min((band + 1) * walk.rows_per_task, pair.rows)
    cdef Py_ssize_t size = walk.tile_columns * walk.pitch
    cdef double* tile = walk.scratch + 2 * thread * size
    cdef char* states = walk.states + band * pair.columns * walk.state_size
    cdef Chunk c
    for start from band * walk.rows_per_task <= start < stop by ROWS:
        c.start, c.n, c.thread = start, min(<Py_ssize_t>ROWS, stop - start), thread
        c.weights = pair.weights + start if pair.weights else NULL
        for column in range(first, min(first + walk.columns_per_task, pair.columns)):
            c.column, in_tile = column, (column - first) % TILE_COLUMNS
            c.truth = read_chunk(walk, &pair.truth, c, in_tile, tile)
            c.pred = read_chunk(walk, &pair.pred, c, in_tile, tile + size)
            walk.reduction.add(walk.reduction.context, c, states + column * walk.state_size)


cdef inline cnp.ndarray reduce_columns(Pair pair, Reduction reduction, int threads):
    """A table with the state of each column."""
    cdef Walk walk
    walk.pair, walk.reduction = pair, reduction
    walk.columns_per_task = min(pair.columns, max(32, TASK // max(pair.rows, 1)))
    walk.rows_per_task = max(1, TASK // ROWS // walk.columns_per_task) * ROWS
    walk.pitch = (pieces(min(pair.rows, <Py_ssize_t>ROWS), CACHE_LINE) | 1) * CACHE_LINE
    walk.tile_columns = min(pair.columns, <Py_ssize_t>TILE_COLUMNS)
    cdef Py_ssize_t bands = pieces(pair.rows, walk.rows_per_task), band, column, apart = 1
    cdef Py_ssize_t tasks = bands * pieces(pair.columns, walk.columns_per_task)
    threads = max(1, min(threads, tasks))
    cdef cnp.ndarray states = zeros(max(bands, 1) * pair.columns, reduction.fields, reduction.dtype)
    cdef cnp.ndarray scratch = empty(
        2 * threads * walk.tile_columns * walk.pitch + CACHE_LINE, cnp.NPY_DOUBLE
    )
    walk.states, walk.state_size = states.data, reduction.fields * cnp.PyArray_ITEMSIZE(states)
    walk.scratch = aligned(<double*>scratch.data)
    run_tasks_on(walk_task, &walk, tasks, threads)
    while apart < bands:  # In pairs, so that many bands do not drift.
        for band from 0 <= band < bands - apart by 2 * apart:
            for column in range(band * pair.columns, (band + 1) * pair.columns):
                reduction.merge(
                    walk.states + column * walk.state_size,
                    walk.states + (column + apart * pair.columns) * walk.state_size,
                )
        apart *= 2
    return states[:pair.columns].copy() if bands > 1 else states
