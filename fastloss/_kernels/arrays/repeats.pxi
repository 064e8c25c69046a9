# Copies of a source that repeats along one axis: each value is converted once.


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
