# `dots` and `blend`. In C order the first gives the scores and the second the gradient; in
# Fortran order they change places. Both multiply four registers of X by up to five outputs.

cdef enum:
    GROUP = 16  # Lines whose dot products are added across lanes together.
    QUARTERS = 4  # Of a group, each four lines.
    BLEND_LINES = 64  # Lines that `blend` finishes before it goes on, so that they stay in cache.

cdef cppclass Four[V]:
    V a, b, c, d

cdef cppclass Tally[V]:
    Four[V] first, second, third, fourth, fifth


cdef inline Py_ssize_t outputs_at_once() noexcept nogil:
    return 5 if register_count() >= 32 else 2


cdef inline Py_ssize_t next_share(Py_ssize_t left) noexcept nogil:
    """Even shares: six outputs go faster as 3 + 3 than as 5 + 1."""
    cdef Py_ssize_t shares = (left + outputs_at_once() - 1) // outputs_at_once()
    return left if shares == 1 else (left + shares - 1) // shares


cdef inline void request(Ahead* ahead) noexcept nogil:
    prefetch(ahead.at, 0)
    prefetch(ahead.at, ahead.step)
    ahead.at += 2 * ahead.step
    if ahead.at >= ahead.run_end:
        ahead.run_end += ahead.run_stride
        ahead.at = ahead.run_end - ahead.run_bytes


cdef inline FastLanes read(
    FastLanes zero, const Stored* line, Py_ssize_t at, Py_ssize_t length, bint whole
) noexcept nogil:
    """A register of the line, with 0 past its end unless it is known to be `whole`."""
    cdef Py_ssize_t count = max(0, min(length - at, width(zero)))
    if FastLanes is f64 and Stored is float:
        return load_widened(line, at) if whole else load_first_widened(line, at, count)
    else:
        return load(zero, line, at) if whole else load_first(zero, line, at, count)


cdef inline void clear(FastLanes zero, Tally[FastLanes]* t) noexcept nogil:
    t.first.a = t.first.b = t.first.c = t.first.d = zero
    t.second = t.third = t.fourth = t.fifth = t.first


cdef inline void add_times(
    FastLanes factor, Four[FastLanes]* x, Four[FastLanes]* total
) noexcept nogil:
    total.a = mul_add(x.a, factor, total.a)
    total.b = mul_add(x.b, factor, total.b)
    total.c = mul_add(x.c, factor, total.c)
    total.d = mul_add(x.d, factor, total.d)


cdef enum Reading:
    WHOLE
    PART
    ONE_NUMBER


cdef inline FastLanes factor_of(
    FastLanes zero, Panel factors, int k, Py_ssize_t at, Py_ssize_t length, Reading reading
) noexcept nogil:
    cdef const char* vector = factors.data + k * factors.stride
    if reading == ONE_NUMBER:
        return broadcast(zero, vector, at)
    return load(zero, vector, at) if reading == WHOLE else load_first(zero, vector, at, length - at)


cdef inline void multiply(
    FastLanes zero, Four[FastLanes]* x, Panel factors, Py_ssize_t at, Py_ssize_t length,
    Reading reading, int outputs, Tally[FastLanes]* t,
) noexcept nogil:
    add_times(factor_of(zero, factors, 0, at, length, reading), x, &t.first)
    if outputs > 1:
        add_times(factor_of(zero, factors, 1, at, length, reading), x, &t.second)
    if outputs > 2:
        add_times(factor_of(zero, factors, 2, at, length, reading), x, &t.third)
    if outputs > 3:
        add_times(factor_of(zero, factors, 3, at, length, reading), x, &t.fourth)
    if outputs > 4:
        add_times(factor_of(zero, factors, 4, at, length, reading), x, &t.fifth)


cdef inline void spill(
    FastLanes zero, Tally[FastLanes]* t, int outputs, Four[FastLanes]* to
) noexcept nogil:
    to[0] = t.first
    if outputs > 1:
        to[QUARTERS] = t.second
    if outputs > 2:
        to[2 * QUARTERS] = t.third
    if outputs > 3:
        to[3 * QUARTERS] = t.fourth
    if outputs > 4:
        to[4 * QUARTERS] = t.fifth


cdef inline void deliver(
    FastLanes x, Product* p, Py_ssize_t k, Py_ssize_t at, bint first
) noexcept nogil:
    cdef char* out = p.out.data + k * p.out.stride
    store(x + (broadcast(x, p.start, k) if first and p.start else load(x, out, at)), out, at)


cdef inline Four[FastLanes] read_across(
    FastLanes zero, const Stored** lines, Py_ssize_t at, Py_ssize_t length, bint whole
) noexcept nogil:
    cdef Four[FastLanes] x
    x.a = read(zero, lines[0], at, length, whole)
    x.b = read(zero, lines[1], at, length, whole)
    x.c = read(zero, lines[2], at, length, whole)
    x.d = read(zero, lines[3], at, length, whole)
    return x


cdef inline FastLanes fold(FastLanes a, FastLanes b) noexcept nogil:
    return even_lanes(a, b) + odd_lanes(a, b)


cdef inline FastLanes fold_four(FastLanes zero, Four[FastLanes]* x) noexcept nogil:
    return fold(fold(x.a, x.b), fold(x.c, x.d))


cdef inline void deliver_sums(
    FastLanes zero, Four[FastLanes]* x, Product* p, Py_ssize_t k, Py_ssize_t line
) noexcept nogil:
    """Each of GROUP registers, summed over its lanes."""
    cdef FastLanes half
    cdef Py_ssize_t i
    for i in range(QUARTERS):
        if width(zero) == 2:
            deliver(fold(x[i].a, x[i].b), p, k, line + 4 * i, True)
            deliver(fold(x[i].c, x[i].d), p, k, line + 4 * i + 2, True)
        elif width(zero) == 4:
            deliver(fold_four(zero, &x[i]), p, k, line + 4 * i, True)
    if width(zero) >= 8:
        half = fold(fold_four(zero, &x[0]), fold_four(zero, &x[1]))
        zero = fold(fold_four(zero, &x[2]), fold_four(zero, &x[3]))
        if width(zero) == 8:
            deliver(half, p, k, line, True)
            deliver(zero, p, k, line + 8, True)
        else:
            deliver(fold(half, zero), p, k, line, True)


cdef inline void dot_group(
    FastLanes zero, Stored* tag, Product* p, Py_ssize_t line, Py_ssize_t k, int outputs,
    Four[FastLanes]* sums,
) noexcept nogil:
    cdef Panel factors = Panel(p.factors.data + k * p.factors.stride, p.factors.stride)
    cdef Py_ssize_t length = p.lines.length, stride = p.lines.stride, last = p.lines.count - 1
    cdef Py_ssize_t quarter, at
    cdef const char* data = p.lines.data
    cdef const Stored* lines[4]
    cdef Tally[FastLanes] t
    cdef Four[FastLanes] x
    for quarter in range(QUARTERS):
        clear(zero, &t)
        if line <= last:  # Past the end, the last line is repeated into the padding.
            lines[0] = <const Stored*>(data + line * stride)
            lines[1] = <const Stored*>(data + min(line + 1, last) * stride)
            lines[2] = <const Stored*>(data + min(line + 2, last) * stride)
            lines[3] = <const Stored*>(data + min(line + 3, last) * stride)
            at = 0
            while at + width(zero) <= length:
                request(&p.ahead)
                x = read_across(zero, &lines[0], at, length, True)
                multiply(zero, &x, factors, at, length, WHOLE, outputs, &t)
                at += width(zero)
            if at < length:
                request(&p.ahead)
                x = read_across(zero, &lines[0], at, length, False)
                multiply(zero, &x, factors, at, length, PART, outputs, &t)
        spill(zero, &t, outputs, &sums[quarter])
        line += 4


cdef inline void dots(FastLanes zero, Stored* tag, Product* given) noexcept nogil:
    cdef Product p = given[0]  # Which the compiler knows that no store can change.
    cdef Four[FastLanes] sums[5 * QUARTERS]
    cdef Py_ssize_t line = 0, k, share, i
    while line < p.lines.count:
        k = 0
        while k < p.outputs:
            # A literal count lets the compiler keep that many tallies in registers.
            share = next_share(p.outputs - k)
            if share == 1:
                dot_group(zero, tag, &p, line, k, 1, &sums[0])
            elif share == 2 or outputs_at_once() == 2:
                dot_group(zero, tag, &p, line, k, 2, &sums[0])
            elif share == 3:
                dot_group(zero, tag, &p, line, k, 3, &sums[0])
            elif share == 4:
                dot_group(zero, tag, &p, line, k, 4, &sums[0])
            else:
                dot_group(zero, tag, &p, line, k, 5, &sums[0])
            for i in range(share):
                deliver_sums(zero, &sums[i * QUARTERS], &p, k + i, line)
            k += share
        line += GROUP
    given.ahead.at, given.ahead.run_end = p.ahead.at, p.ahead.run_end


cdef inline void deliver_four(
    FastLanes zero, Four[FastLanes]* x, Product* p, Py_ssize_t k, Py_ssize_t at, bint first
) noexcept nogil:
    deliver(x.a, p, k, at, first)
    deliver(x.b, p, k, at + width(zero), first)
    deliver(x.c, p, k, at + 2 * width(zero), first)
    deliver(x.d, p, k, at + 3 * width(zero), first)


cdef inline void blend_strip(
    FastLanes zero, Stored* tag, Product* p, Span span, Py_ssize_t at, Py_ssize_t k,
    int outputs, bint whole,
) noexcept nogil:
    """Four registers of each line in `span`, starting from its entry `at`."""
    cdef Panel factors = Panel(p.factors.data + k * p.factors.stride, p.factors.stride)
    cdef Py_ssize_t length = p.lines.length - at, stride = p.lines.stride, i
    cdef const char* line = p.lines.data + span.start * stride + at * sizeof(Stored)
    cdef Tally[FastLanes] t
    cdef Four[FastLanes] x
    clear(zero, &t)
    for i in range(span.start, span.stop):
        request(&p.ahead)
        x.a = read(zero, <const Stored*>line, 0, length, whole)
        x.b = read(zero, <const Stored*>line, width(zero), length, whole)
        x.c = read(zero, <const Stored*>line, 2 * width(zero), length, whole)
        x.d = read(zero, <const Stored*>line, 3 * width(zero), length, whole)
        multiply(zero, &x, factors, i, 0, ONE_NUMBER, outputs, &t)
        line += stride
    deliver_four(zero, &t.first, p, k, at, span.start == 0)
    if outputs > 1:
        deliver_four(zero, &t.second, p, k + 1, at, span.start == 0)
    if outputs > 2:
        deliver_four(zero, &t.third, p, k + 2, at, span.start == 0)
    if outputs > 3:
        deliver_four(zero, &t.fourth, p, k + 3, at, span.start == 0)
    if outputs > 4:
        deliver_four(zero, &t.fifth, p, k + 4, at, span.start == 0)


cdef inline void blend_span(
    FastLanes zero, Stored* tag, Product* p, Span span, Py_ssize_t k, int outputs
) noexcept nogil:
    cdef Py_ssize_t at = 0
    while at + 4 * width(zero) <= p.lines.length:
        blend_strip(zero, tag, p, span, at, k, outputs, True)
        at += 4 * width(zero)
    if at < p.lines.length:
        blend_strip(zero, tag, p, span, at, k, outputs, False)


cdef inline void blend(FastLanes zero, Stored* tag, Product* given) noexcept nogil:
    cdef Product p = given[0]
    cdef Span span = Span(0, 0)
    cdef Py_ssize_t k, share
    while span.stop < p.lines.count:
        span = Span(span.stop, min(span.stop + BLEND_LINES, p.lines.count))
        k = 0
        while k < p.outputs:
            share = next_share(p.outputs - k)
            if share == 1:
                blend_span(zero, tag, &p, span, k, 1)
            elif share == 2 or outputs_at_once() == 2:
                blend_span(zero, tag, &p, span, k, 2)
            elif share == 3:
                blend_span(zero, tag, &p, span, k, 3)
            elif share == 4:
                blend_span(zero, tag, &p, span, k, 4)
            else:
                blend_span(zero, tag, &p, span, k, 5)
            k += share
    given.ahead.at, given.ahead.run_end = p.ahead.at, p.ahead.run_end


# Rounding float64 lines to float32 lanes is never wanted, so the three pairs are spelled out.

cdef void narrow_dots(Product* p) noexcept nogil:
    dots(zeros[f32](NULL), <float*>NULL, p)


cdef void narrow_blend(Product* p) noexcept nogil:
    blend(zeros[f32](NULL), <float*>NULL, p)


cdef void widening_dots(Product* p) noexcept nogil:
    dots(zeros[f64](NULL), <float*>NULL, p)


cdef void widening_blend(Product* p) noexcept nogil:
    blend(zeros[f64](NULL), <float*>NULL, p)


cdef void full_dots(Product* p) noexcept nogil:
    dots(zeros[f64](NULL), <double*>NULL, p)


cdef void full_blend(Product* p) noexcept nogil:
    blend(zeros[f64](NULL), <double*>NULL, p)
