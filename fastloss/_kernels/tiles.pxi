# Transposing TILE = 4^3 rows of any number of classes, in whole registers.
#
# Interleaving the four quarters of n elements sends index i to 4 i mod (n - 1). Three rounds send
# it to 64 i, and for n = 64 K that is the transposition. So no lane is wasted, whatever K is.


cdef inline void interleave(
    FastLanes like, const char* source, char* target, Py_ssize_t quarter
) noexcept nogil:
    cdef FastLanes a, b, c, d, first, second
    cdef Py_ssize_t at = 0, lanes = width(like)
    while at < quarter:
        a, b = load(like, source, at), load(like, source, at + quarter)
        c, d = load(like, source, at + 2 * quarter), load(like, source, at + 3 * quarter)
        first, second = zip_low(a, c), zip_low(b, d)
        store(zip_low(first, second), target, 4 * at)
        store(zip_high(first, second), target, 4 * at + lanes)
        first, second = zip_high(a, c), zip_high(b, d)
        store(zip_low(first, second), target, 4 * at + 2 * lanes)
        store(zip_high(first, second), target, 4 * at + 3 * lanes)
        at += lanes


cdef inline void deinterleave(
    FastLanes like, const char* source, char* target, Py_ssize_t quarter
) noexcept nogil:
    cdef FastLanes a, b, c, d, first, second
    cdef Py_ssize_t at = 0, lanes = width(like)
    while at < quarter:
        a, b = load(like, source, 4 * at), load(like, source, 4 * at + lanes)
        c, d = load(like, source, 4 * at + 2 * lanes), load(like, source, 4 * at + 3 * lanes)
        first, second = even_lanes(a, b), even_lanes(c, d)
        store(even_lanes(first, second), target, at)
        store(odd_lanes(first, second), target, at + 2 * quarter)
        first, second = odd_lanes(a, b), odd_lanes(c, d)
        store(even_lanes(first, second), target, at + quarter)
        store(odd_lanes(first, second), target, at + 3 * quarter)
        at += lanes


cdef inline void to_tiles(
    FastLanes like, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
) noexcept nogil:
    cdef Py_ssize_t row_size = classes * itemsize(like), quarter = TILE // 4 * classes
    while count > 0:
        if count < TILE:
            memcpy(spare, rows, count * row_size)
            memset(spare + count * row_size, 0, (TILE - count) * row_size)
            rows = spare
        interleave(like, rows, tiles, quarter)
        interleave(like, tiles, spare, quarter)
        interleave(like, spare, tiles, quarter)
        count -= TILE
        rows += TILE * row_size
        tiles += TILE * row_size


cdef inline void to_rows(
    FastLanes like, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
) noexcept nogil:
    cdef Py_ssize_t row_size = classes * itemsize(like), quarter = TILE // 4 * classes
    while count > 0:
        deinterleave(like, tiles, spare, quarter)
        deinterleave(like, spare, tiles, quarter)
        deinterleave(like, tiles, spare if count < TILE else rows, quarter)
        if count < TILE:
            memcpy(rows, spare, count * row_size)
            return
        count -= TILE
        rows += TILE * row_size
        tiles += TILE * row_size


cdef void rows_to_tiles(
    Kind kind, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
) noexcept nogil:
    cdef f32 single
    cdef f64 double_
    if kind == FLOAT32:
        to_tiles(single, rows, tiles, spare, count, classes)
    else:
        to_tiles(double_, rows, tiles, spare, count, classes)


cdef void tiles_to_rows(
    Kind kind, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
) noexcept nogil:
    cdef f32 single
    cdef f64 double_
    if kind == FLOAT32:
        to_rows(single, rows, tiles, spare, count, classes)
    else:
        to_rows(double_, rows, tiles, spare, count, classes)
