# fastloss: per instruction set
"""Conversion of dtypes, strides and layouts, a block at a time.

NumPy's buffered casts are built for the baseline CPU and cost more than the losses themselves;
these loops are vectorised by the compiler for each instruction set.
"""

from libc.math cimport fabs
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.string cimport memcpy, memset

from fastloss._kernels.driver.block cimport TILE
from fastloss._kernels.arrays.planes cimport *
from fastloss._kernels.simd cimport *


cdef struct Half:
    uint16_t bits

cdef struct BrainFloat:
    uint16_t bits

cdef struct Bool:
    uint8_t bits

ctypedef long double long_double

ctypedef fused Source:
    float
    double
    long_double
    Half
    BrainFloat
    Bool
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t
    uint64_t

ctypedef fused Target:
    float
    double
    long_double


cdef inline float float_from_bits(uint32_t bits) noexcept nogil:
    cdef float x
    memcpy(&x, &bits, sizeof(x))
    return x


cdef inline float widen_half(uint32_t bits) noexcept nogil:
    # Multiplying by 2^112 moves the exponent to float32's bias, and normalises subnormals.
    cdef float size = float_from_bits((bits & 0x7FFFU) << 13) * <float>5.192296858534828e33
    cdef uint32_t wide_bits
    memcpy(&wide_bits, &size, sizeof(size))
    wide_bits |= 0x7F800000U if bits & 0x7C00U == 0x7C00U else 0U
    return float_from_bits(wide_bits | (bits & 0x8000U) << 16)


cdef inline int move(Source* tag, Target* to, const char* at, double tolerance) noexcept nogil:
    """Convert one element, at any alignment, and say whether it changed too much."""
    cdef Source x
    cdef Target converted
    cdef uint16_t bits
    memcpy(&x, at, sizeof(x))
    if Source is Half or Source is BrainFloat:
        memcpy(&bits, at, sizeof(bits))
        converted = widen_half(bits) if Source is Half else float_from_bits(<uint32_t>bits << 16)
    elif Source is Bool:
        converted = (<const uint8_t*>at)[0] != 0
    else:
        converted = <Target>x
    memcpy(<char*>to, &converted, sizeof(converted))
    if Source is Half or Source is BrainFloat or Source is Bool or Target is not float:
        return 0
    elif sizeof(Source) < 4 or Source is float:
        return 0
    else:
        return fabs(converted - <double>x) > tolerance * fabs(<double>x)


cdef inline bint move_small_integers(
    const char* source, Target* target, Py_ssize_t count
) noexcept nogil:
    """False unless every int64 is within 2^24 of 0. Only AVX-512 converts int64 itself."""
    cdef uint64_t x, large = 0
    cdef Target converted
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(&x, source + i * sizeof(x), sizeof(x))
        converted = <Target><int32_t>x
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
    Source* tag, Target* to, Plane source, Plane target, Py_ssize_t count, double tolerance
) noexcept nogil:
    cdef char native[16]
    cdef Py_ssize_t i, byte, size = sizeof(Source)
    cdef Target first
    cdef int changed = 0
    cdef bint to_packed = target.column_stride == <Py_ssize_t>sizeof(Target)
    if Target is not long_double and to_packed and not source.byte_swapped:
        if source.column_stride == size:
            if Source is int64_t and move_small_integers(source.data, to, count):
                return 0
            if tolerance < 0:
                for i in range(count):
                    move(tag, to + i, source.data + i * size, 0)
                return 0
            if Source is double and Target is float:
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
    if source.byte_swapped:
        for i in range(count):
            for byte in range(size):
                native[byte] = source.data[i * source.column_stride + size - 1 - byte]
            changed |= move(tag, <Target*>(<char*>to + i * target.column_stride), native, tolerance)
        return changed
    for i in range(count):
        changed |= move(
            tag, <Target*>(<char*>to + i * target.column_stride),
            source.data + i * source.column_stride, tolerance,
        )
    return changed


cdef bint move_plane(
    Source* tag, Target* to, Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns,
    double tolerance,
) noexcept nogil:
    cdef int changed = 0
    for _ in range(rows):
        changed |= move_line(tag, to, source, target, columns, tolerance)
        source.data += source.row_stride
        to = <Target*>(<char*>to + target.row_stride)
    return changed and tolerance >= 0


cdef inline bint move_any(
    Target* to, Plane s, Plane t, Py_ssize_t rows, Py_ssize_t columns, double tolerance
) noexcept nogil:
    if s.kind == FLOAT32:
        return move_plane[float, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == FLOAT64:
        return move_plane[double, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == LONG_DOUBLE:
        return move_plane[long_double, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == FLOAT16:
        return move_plane[Half, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == BFLOAT16:
        return move_plane[BrainFloat, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == BOOL:
        return move_plane[Bool, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT8:
        return move_plane[int8_t, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == UINT8:
        return move_plane[uint8_t, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT16:
        return move_plane[int16_t, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == UINT16:
        return move_plane[uint16_t, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT32:
        return move_plane[int32_t, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == UINT32:
        return move_plane[uint32_t, Target](NULL, to, s, t, rows, columns, tolerance)
    if s.kind == INT64:
        return move_plane[int64_t, Target](NULL, to, s, t, rows, columns, tolerance)
    return move_plane[uint64_t, Target](NULL, to, s, t, rows, columns, tolerance)


cdef inline bint is_one_line(Plane plane, Py_ssize_t columns) noexcept nogil:
    return plane.row_stride == columns * plane.column_stride


cdef inline bint is_packed(Plane plane, Py_ssize_t columns) noexcept nogil:
    """Of aligned float32 or float64."""
    cdef Py_ssize_t size = 4 if plane.kind == FLOAT32 else 8
    return (
        plane.kind <= FLOAT64 and plane.column_stride == size and is_one_line(plane, columns)
        and <size_t>plane.data % size == 0 and columns > 0
    )


cdef inline void flip(Plane* plane) noexcept nogil:
    plane.row_stride, plane.column_stride = plane.column_stride, plane.row_stride


include "repeats.pxi"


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
    if target.kind == FLOAT32:
        return move_any(<float*>target.data, source, target, rows, columns, tolerance)
    if target.kind == FLOAT64:
        return move_any(<double*>target.data, source, target, rows, columns, tolerance)
    return move_any(<long_double*>target.data, source, target, rows, columns, tolerance)


cdef inline void zero_where(Target* weights, const char* mask, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef Target zero = 0, weight
    for i in range(count):
        weight = weights[i]
        weights[i] = zero if (<const Target*>mask)[i] != zero else weight


cdef void apply_mask(Kind kind, char* weights, const char* mask, Py_ssize_t count) noexcept nogil:
    if kind == FLOAT32:
        zero_where(<float*>weights, mask, count)
    elif kind == FLOAT64:
        zero_where(<double*>weights, mask, count)
    else:
        zero_where(<long_double*>weights, mask, count)


include "tiles.pxi"

cdef Converters table
table.copy = copy
table.apply_mask = apply_mask
table.rows_to_tiles = rows_to_tiles
table.tiles_to_rows = tiles_to_rows


def converters():
    """The address of this module's `Converters`."""
    return <size_t>&table
