# fastloss: per instruction set
"""Conversion of dtypes, strides and layouts, a block at a time.

NumPy's buffered casts are built for the baseline CPU and cost more than the losses themselves;
these loops are vectorised by the compiler for each instruction set.
"""

from libc.math cimport fabs
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.string cimport memcpy

from fastloss._kernels.arrays.factors cimport (
    Float, apply_mask, clamp, measure, multiply, scale, sum_weights
)
from fastloss._kernels.arrays.halves cimport float_from_bits, to_brain_float, to_half, widen_half
from fastloss._kernels.arrays.planes cimport (
    BFLOAT16, BOOL, EXTENDED_FLOAT, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64,
    LONG_DOUBLE, UINT8, UINT16, UINT32, UNMASKED, Converters, Plane, flip,
)
from fastloss._kernels.arrays.tiles cimport rows_to_tiles, tiles_to_rows, transpose
from fastloss._kernels.simd cimport *


cdef extern from "simd/gather.hpp" namespace "simd" nogil:
    Py_ssize_t pack_strided[T](T* target, const char* source, Py_ssize_t stride, Py_ssize_t count)

cdef struct LongDouble:
    long double value

cdef struct Half:
    uint16_t bits

cdef struct BrainFloat:
    uint16_t bits

cdef struct Bool:
    uint8_t bits

cdef struct Unmasked:
    uint8_t bits

ctypedef fused Source:
    float
    double
    extended
    LongDouble
    Half
    BrainFloat
    Bool
    Unmasked
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t


cdef inline int move(Source* tag, Float* to, const char* at, double tolerance) noexcept nogil:
    """Convert one element, at any alignment, and say whether it changed too much."""
    cdef Source x
    cdef Float converted
    cdef uint16_t bits
    memcpy(&x, at, sizeof(x))
    if Source is Half or Source is BrainFloat:
        memcpy(&bits, at, sizeof(bits))
        converted = widen_half(bits) if Source is Half else float_from_bits(<uint32_t>bits << 16)
    elif Source is Bool:
        converted = (<const uint8_t*>at)[0] != 0
    elif Source is Unmasked:
        converted = (<const uint8_t*>at)[0] == 0
    elif Source is LongDouble:
        converted = <Float>x.value
    else:
        converted = <Float>x
    memcpy(<char*>to, &converted, sizeof(converted))
    if Source is Half or Source is BrainFloat or Source is Bool or Source is Unmasked:
        return 0
    elif Float is not float or sizeof(Source) < 4 or Source is float:
        return 0
    elif Source is LongDouble:
        return fabs(converted - <double>x.value) > tolerance * fabs(<double>x.value)
    else:
        return fabs(converted - <double>x) > tolerance * fabs(<double>x)


cdef inline bint move_small_integers(
    const char* source, Float* target, Py_ssize_t count
) noexcept nogil:
    """False unless every int64 is within 2^24 of 0. Only AVX-512 converts int64 itself."""
    cdef uint64_t x, large = 0
    cdef Float converted
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&x, source + i * sizeof(x), sizeof(x))
        converted = <Float><int32_t>x
        memcpy(<char*>(target + i), &converted, sizeof(converted))
        large |= x + 0x1000000U
    return large >> 25 == 0


cdef inline bint move_singles(const char* source, float* target, Py_ssize_t count) noexcept nogil:
    """False unless every float64 keeps its bits through float32."""
    cdef double x, back
    cdef uint64_t bits, back_bits, differing = 0
    cdef float converted
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&x, source + i * sizeof(x), sizeof(x))
        converted = <float>x
        back = converted
        memcpy(<char*>(target + i), &converted, sizeof(converted))
        memcpy(&bits, &x, sizeof(x))
        memcpy(&back_bits, &back, sizeof(x))
        differing |= bits ^ back_bits
    return differing == 0


cdef inline int move_line(
    Source* tag, Float* to, Plane source, Plane target, Py_ssize_t count, double tolerance
) noexcept nogil:
    cdef char native[16]
    cdef Py_ssize_t i, byte, done = 0, size = sizeof(Source)
    cdef Float first
    cdef int changed = 0
    cdef bint to_packed = target.column_stride == <Py_ssize_t>sizeof(Float)
    if Float is not extended and to_packed and not source.byte_swapped:
        if source.column_stride == size:
            if Source is int64_t and move_small_integers(source.data, to, count):
                return 0
            if tolerance < 0:
                for i in range(count):
                    move(tag, to + i, source.data + i * size, 0)
                return 0
            if Source is double and Float is float:
                if tolerance == 0 and move_singles(source.data, to, count):
                    return 0
            for i in range(count):
                changed |= move(tag, to + i, source.data + i * size, tolerance)
            return changed
        if Source is float or Source is double or Source is int64_t:
            # As in probabilities[:, 1]. A known stride lets the loop be vectorised.
            if source.column_stride == 2 * size:
                for i in range(count):
                    changed |= move(tag, to + i, source.data + 2 * i * size, tolerance)
                return changed
        if source.column_stride == 0:
            changed = move(tag, &first, source.data, tolerance)
            for i in range(count):
                memcpy(<char*>(to + i), &first, sizeof(first))
            return changed
        if (Source is float and Float is float) or (Source is double and Float is double):
            done = pack_strided(to, source.data, source.column_stride, count)
    if source.byte_swapped:
        for i in range(count):
            for byte in range(size):
                native[byte] = source.data[i * source.column_stride + size - 1 - byte]
            changed |= move(tag, <Float*>(<char*>to + i * target.column_stride), native, tolerance)
        return changed
    for i in range(done, count):
        changed |= move(
            tag, <Float*>(<char*>to + i * target.column_stride),
            source.data + i * source.column_stride, tolerance,
        )
    return changed


cdef bint move_plane(
    Source* tag, Float* to, Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns,
    double tolerance,
) noexcept nogil:
    cdef int changed = 0
    for _ in range(rows):
        changed |= move_line(tag, to, source, target, columns, tolerance)
        source.data += source.row_stride
        to = <Float*>(<char*>to + target.row_stride)
    return changed and tolerance >= 0


cdef inline bint move_any(
    Float* to, Plane s, Plane t, Py_ssize_t rows, Py_ssize_t columns, double tolerance
) noexcept nogil:
    if s.kind == FLOAT32:
        return move_plane[float, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == FLOAT64:
        return move_plane[double, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == EXTENDED_FLOAT:
        return move_plane[extended, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == LONG_DOUBLE:
        return move_plane[LongDouble, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == FLOAT16:
        return move_plane[Half, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == BFLOAT16:
        return move_plane[BrainFloat, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == BOOL:
        return move_plane[Bool, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == UNMASKED:
        return move_plane[Unmasked, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT8:
        return move_plane[int8_t, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == UINT8:
        return move_plane[uint8_t, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT16:
        return move_plane[int16_t, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == UINT16:
        return move_plane[uint16_t, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT32:
        return move_plane[int32_t, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == UINT32:
        return move_plane[uint32_t, Float](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT64:
        return move_plane[int64_t, Float](NULL, to, s, t, rows, columns, tolerance)
    return move_plane[uint64_t, Float](NULL, to, s, t, rows, columns, tolerance)


cdef inline bint is_one_line(Plane plane, Py_ssize_t columns) noexcept nogil:
    return plane.row_stride == columns * plane.column_stride


cdef inline bint is_packed(Plane plane, Py_ssize_t columns) noexcept nogil:
    """Of aligned float32 or float64."""
    cdef Py_ssize_t size = 4 if plane.kind == FLOAT32 else 8
    return (
        plane.kind <= FLOAT64 and plane.column_stride == size and is_one_line(plane, columns)
        and <size_t>plane.data % size == 0 and columns > 0
    )


# A source that repeats along one axis has each value converted once.

cdef bint repeat_row(
    Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns, double tolerance
) noexcept nogil:
    """For a packed target whose rows are all the same, as with a weight for each column."""
    cdef bint changed = copy(source, target, 1, columns, tolerance)
    cdef Py_ssize_t done = target.row_stride, size = rows * target.row_stride
    while done < size:
        memcpy(target.data + done, target.data, min(done, size - done))
        done *= 2
    return changed


cdef inline void spread(
    FastLanes like, char* data, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """Fill short rows from one value each, which lie at the very end. Stores run on into the next
    rows, but stop short of the values still to be read."""
    cdef Py_ssize_t row, column, values = rows * (columns - 1)
    for row in range(rows):
        like = broadcast(like, data, values + row)
        if row * columns + columns + width(like) <= values + row + 1:
            column = 0
            while column < columns:
                store(like, data, row * columns + column)
                column += width(like)
        else:
            for column in range(columns):
                store_first_lane(like, data, row * columns + column)


cdef bint repeat_column(
    Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns, double tolerance
) noexcept nogil:
    """For a packed target whose columns are all the same, as with a weight for each row."""
    cdef Plane values = target
    cdef f32 single
    cdef f64 double_
    values.data += rows * (columns - 1) * target.column_stride
    flip(&source)
    cdef bint changed = copy(source, values, 1, rows, tolerance)
    if target.kind == FLOAT32:
        spread(single, target.data, rows, columns)
    else:
        spread(double_, target.data, rows, columns)
    return changed


cdef inline void narrow_line(
    const char* source, char* target, Py_ssize_t count, Py_ssize_t source_step, Py_ssize_t step,
    bint to_brain,
) noexcept nogil:
    cdef uint16_t bits
    cdef float x
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&x, source + i * source_step, sizeof(x))
        bits = to_brain_float(x) if to_brain else to_half(x)
        memcpy(target + i * step, &bits, sizeof(bits))


cdef void narrow_plane(
    Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    """To float16 or bfloat16. Wider floats go by way of float32, a piece at a time."""
    cdef float singles[256]
    cdef Plane piece
    cdef Py_ssize_t row, done, count
    cdef char* to
    for row in range(rows):
        done = 0
        while done < columns:
            piece, count = source, columns - done
            piece.data += row * source.row_stride + done * source.column_stride
            if source.kind != FLOAT32 or source.column_stride != 4:
                count = min(count, 256)
                copy(piece, Plane(<char*>singles, FLOAT32, False, 0, 4), 1, count, -1)
                piece.data = <char*>singles
            to = target.data + row * target.row_stride + done * target.column_stride
            if target.column_stride != 2:
                narrow_line(piece.data, to, count, 4, target.column_stride, target.kind == BFLOAT16)
            elif target.kind == BFLOAT16:
                narrow_line(piece.data, to, count, 4, 2, True)
            else:
                narrow_line(piece.data, to, count, 4, 2, False)
            done += count


cdef bint copy(
    Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns, double tolerance
) noexcept nogil:
    if is_one_line(source, columns) and is_one_line(target, columns):
        rows, columns = 1, rows * columns
    elif rows > 1 and is_packed(target, columns) and source.row_stride == 0:
        return repeat_row(source, target, rows, columns, tolerance)
    elif rows > 1 and is_packed(target, columns) and source.column_stride == 0:
        return repeat_column(source, target, rows, columns, tolerance)
    elif transpose(source, target, rows, columns):
        return False
    elif columns < 8 and columns < rows:  # Short lines would be all overhead.
        rows, columns = columns, rows
        flip(&source)
        flip(&target)
    if target.kind == FLOAT16 or target.kind == BFLOAT16:
        narrow_plane(source, target, rows, columns)
        return False
    if target.kind == FLOAT32:
        return move_any(<float*>target.data, source, target, rows, columns, tolerance)
    if target.kind == FLOAT64:
        return move_any(<double*>target.data, source, target, rows, columns, tolerance)
    return move_any(<extended*>target.data, source, target, rows, columns, tolerance)


cdef Converters table
table.copy = copy
table.apply_mask = apply_mask
table.scale = scale
table.multiply = multiply
table.clamp = clamp
table.measure = measure
table.sum_weights = sum_weights
table.rows_to_tiles = rows_to_tiles
table.tiles_to_rows = tiles_to_rows


def converters():
    """The address of this module's `Converters`."""
    return <size_t>&table


def entry(name, parameters):
    """As a family's module has, for its one kernel."""
    return <size_t>table.sum_weights, 0.05, b"", 0
