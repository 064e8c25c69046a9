# Between rows of a few classes and tiles, which hold TILE samples of each class side by side.
#
# Shuffles are cheap inside a 16-byte piece of a register, and dear across pieces. So each piece is
# loaded from its own row, and only squares of one piece's width are transposed in registers.

from libc.string cimport memcpy, memset

from fastloss._kernels.arrays.planes cimport FLOAT32, FLOAT64, Kind, Plane, flip
from fastloss._kernels.block cimport TILE
from fastloss._kernels.simd cimport *


cdef struct Shape:  # In elements.
    Py_ssize_t classes
    Py_ssize_t row_step
    Py_ssize_t pitch  # Of the tile.


cdef inline void transpose_pieces(FastLanes* square) noexcept nogil:
    cdef FastLanes a = square[0], b = square[1], c, d
    if FastLanes is f32:
        c, d = square[2], square[3]
        a, c = zip_low_pieces(a, c), zip_high_pieces(a, c)
        b, d = zip_low_pieces(b, d), zip_high_pieces(b, d)
        square[2], square[3] = zip_low_pieces(c, d), zip_high_pieces(c, d)
    square[0], square[1] = zip_low_pieces(a, b), zip_high_pieces(a, b)


cdef inline Py_ssize_t piece_width(FastLanes like) noexcept nogil:
    return 16 // itemsize(like)


cdef inline void square_to_tile(
    FastLanes like, const char* rows, char* tile, Py_ssize_t first, Shape shape
) noexcept nogil:
    """For fewer classes than a piece holds, it reads into the next row."""
    cdef FastLanes square[4]
    cdef Py_ssize_t step = piece_width(like) * shape.row_step
    square[0] = load_pieces(like, rows, first, step)
    square[1] = load_pieces(like, rows, first + shape.row_step, step)
    if FastLanes is f32:
        square[2] = load_pieces(like, rows, first + 2 * shape.row_step, step)
        square[3] = load_pieces(like, rows, first + 3 * shape.row_step, step)
    transpose_pieces(&square[0])
    store(<FastLanes>square[0], tile, first * shape.pitch)
    if shape.classes > 1:
        store(<FastLanes>square[1], tile, (first + 1) * shape.pitch)
    if FastLanes is f32 and shape.classes > 2:
        store(<FastLanes>square[2], tile, (first + 2) * shape.pitch)
    if FastLanes is f32 and shape.classes > 3:
        store(<FastLanes>square[3], tile, (first + 3) * shape.pitch)


cdef inline void square_to_rows(
    FastLanes like, char* rows, const char* tile, Py_ssize_t first, Shape shape
) noexcept nogil:
    """For fewer classes than a piece holds, it writes into the next row before that is written."""
    cdef FastLanes square[4]
    cdef Py_ssize_t last = shape.classes - 1
    square[0] = load(like, tile, first * shape.pitch)
    square[1] = load(like, tile, min(first + 1, last) * shape.pitch)
    if FastLanes is f32:
        square[2] = load(like, tile, min(first + 2, last) * shape.pitch)
        square[3] = load(like, tile, min(first + 3, last) * shape.pitch)
    transpose_pieces(&square[0])
    store_pieces(&square[0], rows, first, shape.row_step)


cdef inline void move_pairs(
    FastLanes like, char* rows, char* tile, Py_ssize_t pitch, Py_ssize_t count, bint to_rows
) noexcept nogil:
    """Adjacent rows of two, which fill whole registers."""
    cdef char* second = tile + pitch * itemsize(like)
    cdef Py_ssize_t at = 0
    cdef FastLanes a, b
    if to_rows:
        while at < count:
            a, b = load(like, tile, at), load(like, second, at)
            store(zip_low(a, b), rows, 2 * at)
            store(zip_high(a, b), rows, 2 * at + width(like))
            at += width(like)
    else:
        while at < count:
            a, b = load(like, rows, 2 * at), load(like, rows, 2 * at + width(like))
            store(even_lanes(a, b), tile, at)
            store(odd_lanes(a, b), second, at)
            at += width(like)


cdef inline void move_group(
    FastLanes like, char* rows, char* tile, Shape shape, bint to_rows
) noexcept nogil:
    """As many rows as a register has lanes."""
    cdef Py_ssize_t first = 0, last = max(0, shape.classes - piece_width(like))
    if shape.classes == shape.row_step == 2:
        move_pairs(like, rows, tile, shape.pitch, width(like), to_rows)
        return
    while True:
        if to_rows:
            square_to_rows(like, rows, tile, first, shape)
        else:
            square_to_tile(like, rows, tile, first, shape)
        if first == last:
            return
        first = min(first + piece_width(like), last)  # The last square may overlap.


cdef inline void move_rows(
    FastLanes like, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes,
    bint to_rows,
) noexcept nogil:
    cdef Py_ssize_t size = itemsize(like), row_size = classes * size, lanes = width(like)
    cdef Py_ssize_t overreach = 0 if classes == 2 else max(0, 16 - row_size)
    cdef Py_ssize_t left, k
    cdef size_t sample = 0, stop = count if to_rows else count + (-count & (TILE - 1))
    cdef char* tile
    cdef bint direct
    while sample < stop:
        tile = tiles + (sample - sample % TILE) * row_size + sample % TILE * size
        left = (count - <Py_ssize_t>sample) * row_size
        sample += lanes
        if left <= 0:  # Stale numbers could be slow ones.
            for k in range(classes):
                store(splat(like, 0.0), tile, k * TILE)
            continue
        direct = left >= lanes * row_size + overreach
        left = min(left, lanes * row_size)
        if not (direct or to_rows):
            memcpy(spare, rows, left)
            memset(spare + left, 0, lanes * row_size + overreach - left)
        move_group(like, rows if direct else spare, tile, Shape(classes, classes, TILE), to_rows)
        if to_rows and not direct:
            memcpy(rows, spare, left)
        rows += left


cdef inline void rows_to_tiles(
    Kind kind, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
) noexcept nogil:
    cdef f32 single
    cdef f64 double_
    if kind == FLOAT32:
        move_rows(single, rows, tiles, spare, count, classes, False)
    else:
        move_rows(double_, rows, tiles, spare, count, classes, False)


cdef inline void tiles_to_rows(
    Kind kind, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
) noexcept nogil:
    cdef f32 single
    cdef f64 double_
    if kind == FLOAT32:
        move_rows(single, rows, tiles, spare, count, classes, True)
    else:
        move_rows(double_, rows, tiles, spare, count, classes, True)


cdef inline void transpose_lines(
    FastLanes like, Plane rows, Plane tile, Py_ssize_t count, Py_ssize_t classes, bint to_rows
) noexcept nogil:
    cdef Py_ssize_t size = itemsize(like), at = 0, last = count - width(like)
    cdef Shape shape = Shape(classes, rows.row_stride // size, tile.column_stride // size)
    if classes == shape.row_step == 2:
        move_pairs(like, rows.data, tile.data, shape.pitch, count & -width(like), to_rows)
        at = last
    while True:
        move_group(like, rows.data + at * rows.row_stride, tile.data + at * size, shape, to_rows)
        if at == last:
            return
        at = min(at + width(like), last)


cdef inline bint transpose_as(
    FastLanes like, Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    cdef Py_ssize_t size = itemsize(like)
    if rows < columns:
        rows, columns = columns, rows
        flip(&source)
        flip(&target)
    if rows <= width(like) or columns < 2:
        return False
    if (
        <size_t>source.data | source.row_stride | source.column_stride
        | <size_t>target.data | target.row_stride | target.column_stride
    ) % size:
        return False
    cdef bint to_rows = source.row_stride == target.column_stride == size
    if not (to_rows or source.column_stride == target.row_stride == size):
        return False
    cdef Plane lines = target if to_rows else source
    cdef Py_ssize_t column
    if columns >= piece_width(like):
        transpose_lines(like, lines, source if to_rows else target, rows, columns, to_rows)
        return True
    # A shorter row is moved with the start of the next, so the last one is moved on its own.
    if lines.row_stride != columns * size:
        return False
    transpose_lines(like, lines, source if to_rows else target, rows - 1, columns, to_rows)
    source.data += (rows - 1) * source.row_stride
    target.data += (rows - 1) * target.row_stride
    for column in range(columns):
        memcpy(
            target.data + column * target.column_stride,
            source.data + column * source.column_stride, size,
        )
    return True


cdef inline bint transpose(
    Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """`copy` between C and Fortran order of one float type. False, with nothing done, otherwise."""
    cdef f32 single
    cdef f64 double_
    if source.kind != target.kind or source.byte_swapped:
        return False
    if source.kind == FLOAT32:
        return transpose_as(single, source, target, rows, columns)
    return source.kind == FLOAT64 and transpose_as(double_, source, target, rows, columns)
