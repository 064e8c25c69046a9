# The passes over classes of losses/direct_cross_entropy.pyx, for each layout of a chunk of rows.
#
# A `split_` function leaves each row's `own` exponential, that of its true class, and the sum of
# the `others`. A `put_` function writes the gradient: the exponentials times the row's `rate`, and
# `at_label` for the true class.

from libc.string cimport memcpy, memset

from fastloss._kernels.loops.sums cimport Sum, accumulate, by_lane, empty_sum, settle
from fastloss._kernels.math.arithmetic cimport by_precision
from fastloss._kernels.math.exp cimport exponent_origin, scaled_exp
from fastloss._kernels.math.exponents cimport exponent_bias, rounding_shift
from fastloss._kernels.simd cimport *


cdef enum:
    CHUNK_ROWS = 128
    PADDED_ROWS = 144  # With room for one more register.
    KEPT_BYTES = 8192
    KEPT_DOUBLES = 1040  # Likewise.
    FEW_CLASSES = 64
    CLASSES_AHEAD = 8


cdef cppclass Chunk:
    # These hold numbers of the lanes' type.
    double label[<int>PADDED_ROWS]
    double weight[<int>PADDED_ROWS]
    double own[<int>PADDED_ROWS]
    double others[<int>PADDED_ROWS]
    double rate[<int>PADDED_ROWS]
    double at_label[<int>PADDED_ROWS]
    double kept[<int>KEPT_DOUBLES]  # The exponentials of short rows.
    int index[<int>PADDED_ROWS]  # The label again.
    const void* logits
    void* grad  # Or NULL.
    Py_ssize_t count
    Py_ssize_t classes
    Py_ssize_t rows_left  # In the block, with these.
    Py_ssize_t pitch
    f64 unused  # It aligns the arrays.


cdef cppclass Window[V]:
    # The logits whose exponentials, times one power of two, are normal numbers.
    V origin
    V floor
    V ceiling


cdef inline FastLanes headroom(FastLanes like) noexcept nogil:
    return by_precision(like, 32, 256)


cdef inline Window[FastLanes] window_around(FastLanes centre) noexcept nogil:
    """The exponential of `centre` is about 2^headroom."""
    cdef Window[FastLanes] window
    cdef FastLanes shift = rounding_shift(centre)
    cdef FastLanes power = headroom(centre) - (mul_add(centre, 1.4426950408889634, shift) - shift)
    window.origin = exponent_origin(centre) + power
    window.floor = (exponent_bias(centre) + power) * -0.6931471805599453
    window.ceiling = (exponent_bias(centre) + 1.0 - power) * 0.6931471805599453
    return window


cdef inline FastLanes exponential(FastLanes z, Window[FastLanes]* window) noexcept nogil:
    """0 below the window, and not finite above it."""
    return scaled_exp(at_most(at_least(z, window.floor), window.ceiling), window.origin)


cdef inline FastLanes times_rate(FastLanes x, FastLanes rate) noexcept nogil:
    """For a rate in [0, 1]. Subtracting bits finds the x whose product is a slow subnormal."""
    return where(x < subtract_bits(splat(x, 1.0), rate), 0.0, x) * rate


cdef inline FastLanes load_up_to(
    FastLanes fill, const void* array, Py_ssize_t at, Py_ssize_t count
) noexcept nogil:
    if unlikely(count < width(fill)):
        return load_first(fill, array, at, count)
    return load(fill, array, at)


cdef inline void store_up_to(
    FastLanes x, void* array, Py_ssize_t at, Py_ssize_t count
) noexcept nogil:
    if unlikely(count < width(x)):
        store_first(x, array, at, count)
    else:
        store(x, array, at)


cdef inline void exponentiate(
    FastLanes zero, const void* logits, void* kept, Py_ssize_t size, Window[FastLanes] window,
    const void* written_next,
) noexcept nogil:
    """The slowest pass, so it prefetches the next logits, and what the last pass writes."""
    cdef FastLanes a, b
    cdef Py_ssize_t at = 0, lanes = width(zero)
    while at + 2 * lanes <= size:
        prefetch_lanes(zero, logits, at + size)
        prefetch_lanes(zero, written_next, at)
        a = exponential(load(zero, logits, at), &window)
        b = exponential(load(zero, logits, at + lanes), &window)
        store(a, kept, at)
        store(b, kept, at + lanes)
        at += 2 * lanes
    while at < size:
        a = exponential(load_up_to(zero, logits, at, size - at), &window)
        store_up_to(a, kept, at, size - at)
        at += lanes


cdef inline void take_own(
    FastLanes like, Chunk* c, Py_ssize_t row, void* kept, Py_ssize_t at
) noexcept nogil:
    cdef Py_ssize_t size = itemsize(like)
    memcpy(<char*>c.own + row * size, <char*>kept + at * size, size)
    memset(<char*>kept + at * size, 0, size)


# Short rows are exponentiated as one run, which fills every lane. Their other passes are compiled
# apart for the shortest lengths, where a loop over the classes would be all overhead.

cdef inline bint are_short(FastLanes like, Py_ssize_t classes) noexcept nogil:
    return classes * itemsize(like) * width(like) <= KEPT_BYTES


cdef inline FastLanes zipped_sum(FastLanes a, FastLanes b) noexcept nogil:
    return zip_low_pieces(a, b) + zip_high_pieces(a, b)


cdef inline FastLanes sum_of_pieces(
    FastLanes zero, const void* row, Py_ssize_t step, int pieces, Mask[FastLanes] in_last
) noexcept nogil:
    cdef Py_ssize_t piece = 16 // itemsize(zero)
    cdef FastLanes x = where(in_last, load_pieces(zero, row, (pieces - 1) * piece, step), 0.0)
    if pieces > 1:
        x = x + load_pieces(zero, row, 0, step)
    if pieces == 3:
        x = x + load_pieces(zero, row, piece, step)
    if pieces == 4:
        x = x + (load_pieces(zero, row, piece, step) + load_pieces(zero, row, 2 * piece, step))
    return x


cdef inline FastLanes sums_of_rows(
    FastLanes zero, const char* rows, Py_ssize_t classes, int pieces, Mask[FastLanes] in_last
) noexcept nogil:
    """Of up to four 16-byte pieces of each of as many rows as there are lanes."""
    cdef Py_ssize_t step = 16 // itemsize(zero) * classes, row_bytes = classes * itemsize(zero)
    cdef FastLanes a = sum_of_pieces(zero, rows, step, pieces, in_last)
    cdef FastLanes b = sum_of_pieces(zero, rows + row_bytes, step, pieces, in_last)
    if FastLanes is f32:
        a = zipped_sum(a, sum_of_pieces(zero, rows + 2 * row_bytes, step, pieces, in_last))
        b = zipped_sum(b, sum_of_pieces(zero, rows + 3 * row_bytes, step, pieces, in_last))
    return zipped_sum(a, b)


cdef inline void sum_short_rows(FastLanes zero, Chunk* c, int last_pieces) noexcept nogil:
    cdef Py_ssize_t row = 0, at, count = c.count, classes = c.classes, size = itemsize(zero)
    cdef Py_ssize_t last = (classes * size - 1) & -64
    cdef FastLanes x = lane_numbers(zero)
    cdef Mask[FastLanes] in_last = (
        load_pieces(zero, &x, 0, 0) <= <double>((classes - 1) % (16 // size))
    )
    cdef const char* rows
    cdef Sum[FastLanes] total
    while row < count:
        rows = <const char*>c.kept + row * classes * size
        x = sums_of_rows(zero, rows + last, classes, last_pieces, in_last)
        if last:
            total.head, total.error = x, zero
            for at in range(0, last, 64):
                accumulate(sums_of_rows(zero, rows + at, classes, 4, zero == 0.0), &total)
            x = by_lane(zero, &total)
        store(x, c.others, row)
        row += width(zero)


cdef inline void split_short_rows(FastLanes zero, Chunk* c) noexcept nogil:
    cdef Py_ssize_t row, count = c.count, classes = c.classes
    cdef int last_pieces = (classes * itemsize(zero) - 1) // 16 % 4 + 1
    exponentiate(
        zero, c.logits, c.kept, count * classes, window_around(zero),
        <const void*>c.grad if c.grad else c.logits,
    )
    for row in range(count):
        take_own(zero, c, row, c.kept, row * classes + c.index[row])
    if last_pieces == 1:
        sum_short_rows(zero, c, 1)
    elif last_pieces == 2:
        sum_short_rows(zero, c, 2)
    elif last_pieces == 3:
        sum_short_rows(zero, c, 3)
    else:
        sum_short_rows(zero, c, 4)


cdef inline void put_rows(
    FastLanes zero, Chunk* c, Py_ssize_t first, Py_ssize_t stop, int registers, bint at_end
) noexcept nogil:
    cdef Py_ssize_t row, at, classes = c.classes, size = itemsize(zero), lanes = width(zero)
    cdef char* grad = <char*>c.grad + first * classes * size
    cdef const char* kept = <const char*>c.kept + first * classes * size
    cdef FastLanes rate, x
    for row in range(first, stop):
        rate = broadcast(zero, c.rate, row)
        for at in range(registers):
            x = times_rate(load(zero, kept, at * lanes), rate)
            store_up_to(x, grad, at * lanes, classes - at * lanes if at_end else lanes)
        memcpy(grad + c.index[row] * size, <char*>c.at_label + row * size, size)
        grad += classes * size
        kept += classes * size


cdef inline void put_short_rows(FastLanes zero, Chunk* c) noexcept nogil:
    """A row's last store runs on into the next rows, except at the end of the block."""
    cdef int registers = (c.classes + width(zero) - 1) // width(zero)
    cdef Py_ssize_t stop = max(0, min(c.count, c.rows_left - 1 - width(zero) // c.classes))
    if registers == 1:
        put_rows(zero, c, 0, stop, 1, False)
    elif registers == 2:
        put_rows(zero, c, 0, stop, 2, False)
    else:
        put_rows(zero, c, 0, stop, registers, False)
    put_rows(zero, c, stop, c.count, registers, True)


# A long row has a window of its own, around its true class. The gradient keeps its exponentials.

cdef inline FastLanes sum_of_run(FastLanes zero, const void* run, Py_ssize_t size) noexcept nogil:
    cdef Sum[FastLanes] total = empty_sum(zero)
    cdef Py_ssize_t at = 0, lanes = width(zero)
    cdef FastLanes x
    while at + 4 * lanes <= size:
        x = load(zero, run, at) + load(zero, run, at + lanes)
        x = x + (load(zero, run, at + 2 * lanes) + load(zero, run, at + 3 * lanes))
        accumulate(x, &total)
        at += 4 * lanes
    while at < size:
        accumulate(load_up_to(zero, run, at, size - at), &total)
        at += lanes
    return by_lane(zero, &total)


cdef inline void split_long_rows(FastLanes zero, Chunk* c) noexcept nogil:
    cdef Py_ssize_t row, at, count, size = itemsize(zero), run = KEPT_BYTES // size
    cdef const char* logits = <const char*>c.logits
    cdef char* kept = <char*>c.grad if c.grad else <char*>c.kept
    cdef Window[FastLanes] window
    cdef Sum[FastLanes] others
    cdef FastLanes z
    for row in range(c.count):
        z, others, at = broadcast(zero, logits, c.index[row]), empty_sum(zero), 0
        # Further out, exp's range reduction is no longer exact.
        window = window_around(where(magnitude(z) < by_precision(z, 256, 2048), z, 0.0))
        while at < c.classes:
            count = min(run, c.classes - at)
            exponentiate(zero, logits, kept, count, window, kept + count * size)
            if at <= c.index[row] < at + count:
                take_own(zero, c, row, kept, c.index[row] - at)
            settle(zero, &others)
            accumulate(sum_of_run(zero, kept, count), &others)
            at += count
            logits += count * size
            kept += count * size if c.grad else 0
        store_first_lane(sum_of_lanes(by_lane(zero, &others)), c.others, row)


cdef inline void put_long_rows(FastLanes zero, Chunk* c) noexcept nogil:
    cdef FastLanes rate, last
    cdef char* grad
    cdef Py_ssize_t row, at, stop = c.classes - width(zero)
    for row in range(c.count):
        grad = <char*>c.grad + row * c.classes * itemsize(zero)
        rate, last, at = broadcast(zero, c.rate, row), load(zero, grad, stop), 0
        while at < stop:
            store(times_rate(load(zero, grad, at), rate), grad, at)
            at += width(zero)
        store(times_rate(last, rate), grad, stop)
        store_first_lane(broadcast(zero, c.at_label, row), grad, c.index[row])


# Where the samples of a class are adjacent, each class is one run.

cdef inline void split_columns(FastLanes zero, Chunk* c) noexcept nogil:
    cdef Window[FastLanes] window = window_around(zero)
    cdef Sum[FastLanes] others
    cdef Mask[FastLanes] is_own
    cdef FastLanes x
    cdef const void* logits = c.logits
    cdef void* kept = c.grad
    cdef void* errors = c.rate
    cdef Py_ssize_t k, row, start, count = c.count, padded = count + (-count & (width(zero) - 1))
    # The next rows, if these leave them room in the cache. Otherwise a class that comes soon.
    cdef Py_ssize_t ahead = count if c.classes <= FEW_CLASSES else CLASSES_AHEAD * c.pitch
    memset(c.own, 0, padded * itemsize(zero))
    memset(c.others, 0, padded * itemsize(zero))
    memset(errors, 0, padded * itemsize(zero))
    for k in range(c.classes):
        row, start = 0, k * c.pitch
        while row < count:
            prefetch_lanes(zero, logits, start + row + ahead)
            x = exponential(load_up_to(zero, logits, start + row, count - row), &window)
            if kept:
                prefetch_lanes(zero, kept, start + row + ahead)
                store_up_to(x, kept, start + row, count - row)
            is_own = load(zero, c.label, row) == <double>k
            store(or_bits(load(zero, c.own, row), where(is_own, x, 0.0)), c.own, row)
            others.head, others.error = load(zero, c.others, row), load(zero, errors, row)
            accumulate(where(is_own, 0.0, x), &others)
            if unlikely(k % 512 == 511 or k == c.classes - 1):
                settle(zero, &others)
            store(others.head, c.others, row)
            store(others.error, errors, row)
            row += width(zero)


cdef inline void put_columns(FastLanes zero, Chunk* c) noexcept nogil:
    cdef FastLanes x
    cdef void* grad = c.grad
    cdef Py_ssize_t k, row, start, count = c.count
    for k in range(c.classes):
        row, start = 0, k * c.pitch
        while row < count:
            x = load_up_to(zero, grad, start + row, count - row)
            x = times_rate(x, load(zero, c.rate, row))
            x = where(load(zero, c.label, row) == <double>k, load(zero, c.at_label, row), x)
            store_up_to(x, grad, start + row, count - row)
            row += width(zero)
