# The float64 loops behind Gram matrices and their factors.

cdef inline void add_outer_row(
    double factor, Four[f64]* x, Four[f64]* total, int registers
) noexcept nogil:
    cdef f64 lanes = splat(x.a, factor)
    total.a = mul_add(x.a, lanes, total.a)
    if registers > 1:
        total.b = mul_add(x.b, lanes, total.b)
    if registers > 2:
        total.c = mul_add(x.c, lanes, total.c)


cdef inline void add_to_row(Four[f64]* x, double* row, int registers) noexcept nogil:
    cdef Py_ssize_t lanes = width(x.a)
    store(x.a + load(x.a, row, 0), row, 0)
    if registers > 1:
        store(x.b + load(x.a, row, lanes), row, lanes)
    if registers > 2:
        store(x.c + load(x.a, row, 2 * lanes), row, 2 * lanes)


cdef inline void update_block(
    const double* left, const double* right, Py_ssize_t rows, Py_ssize_t pitch, double* out,
    int registers,
) noexcept nogil:
    """Four rows of up to three registers: with their operands, all of AVX2's sixteen."""
    cdef f64 zero = zeros[f64](NULL)
    cdef Tally[f64] t
    cdef Four[f64] x
    clear(zero, &t)
    for _ in range(rows):
        x.a = load(zero, right, 0)
        if registers > 1:
            x.b = load(zero, right, width(zero))
        if registers > 2:
            x.c = load(zero, right, 2 * width(zero))
        add_outer_row(left[0], &x, &t.first, registers)
        add_outer_row(left[1], &x, &t.second, registers)
        add_outer_row(left[2], &x, &t.third, registers)
        add_outer_row(left[3], &x, &t.fourth, registers)
        left += pitch
        right += pitch
    add_to_row(&t.first, out, registers)
    add_to_row(&t.second, out + pitch, registers)
    add_to_row(&t.third, out + 2 * pitch, registers)
    add_to_row(&t.fourth, out + 3 * pitch, registers)


cdef void rank_update(
    const double* left, const double* right, Py_ssize_t rows, Py_ssize_t size, Py_ssize_t pitch,
    double* out,
) noexcept nogil:
    cdef Py_ssize_t lanes = width(zeros[f64](NULL)), end = (size + lanes - 1) // lanes * lanes
    cdef Py_ssize_t strip, i, j
    while end > 0:  # A strip of `right` stays in the first-level cache.
        strip, i = max(0, end - 3 * lanes), 0
        while i < min(end, size):
            j = max(strip, i - i % lanes)
            if end - j == 3 * lanes:
                update_block(left + i, right + j, rows, pitch, out + i * pitch + j, 3)
            elif end - j == 2 * lanes:
                update_block(left + i, right + j, rows, pitch, out + i * pitch + j, 2)
            else:
                update_block(left + i, right + j, rows, pitch, out + i * pitch + j, 1)
            i += 4
        end = strip


cdef void centre_rows(
    double* table, const double* centre, Py_ssize_t rows, Py_ssize_t pitch
) noexcept nogil:
    cdef f64 zero = zeros[f64](NULL)
    cdef Py_ssize_t at
    for _ in range(rows):
        at = 0
        while at < pitch:
            store(load(zero, table, at) - load(zero, centre, at), table, at)
            at += width(zero)
        table += pitch


cdef void scale_rows(
    const double* table, const double* factors, Py_ssize_t rows, Py_ssize_t pitch, double* out
) noexcept nogil:
    cdef f64 factor = zeros[f64](NULL)
    cdef Py_ssize_t row, at = 0
    for row in range(rows):
        factor = splat(factor, factors[row])
        while at < (row + 1) * pitch:
            store(load(factor, table, at) * factor, out, at)
            at += width(factor)


cdef double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef f64 zero = zeros[f64](NULL), even = zero, odd = zero
    cdef Py_ssize_t lanes = width(zero), at = 0
    while at + 2 * lanes <= count:
        even = mul_add(load(zero, a, at), load(zero, b, at), even)
        odd = mul_add(load(zero, a, at + lanes), load(zero, b, at + lanes), odd)
        at += 2 * lanes
    while at < count:
        even = mul_add(read(zero, a, at, count, False), read(zero, b, at, count, False), even)
        at += lanes
    return first_lane(sum_of_lanes(even + odd))


cdef void add_multiple(
    double factor, const double* x, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] += factor * x[i]
