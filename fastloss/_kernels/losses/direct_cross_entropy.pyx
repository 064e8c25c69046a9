# fastloss: per instruction set
"""The shortcut for softmax cross-entropy on class indices and logits of an ordinary size.

With `own` the exponential of the true class and `others` the sum of the rest, the loss is
log1p(others / own) and the true class's gradient is -others / (own + others). Neither cancels, so
no pass looks for the largest logit. Each step is a short loop over a chunk of rows, which a CPU
overlaps far better than one row's long chain. A block with anything unusual in it is declined, and
goes to loops/rows/softmax_losses.pxi.
"""

from libc.math cimport INFINITY, NAN

from fastloss._kernels.block cimport (
    DIRECTION, GRAD, HESS, PRED, SINGLE, TRUTH, VALUES, WEIGHT, Block, Slot,
)
from fastloss._kernels.loops.rows.direct cimport (
    CHUNK_ROWS, KEPT_BYTES, Chunk, Window, are_short, exponential, load_up_to, put_columns,
    put_long_rows, put_short_rows, split_columns, split_long_rows, split_short_rows, store_up_to,
    times_rate, window_around,
)
from fastloss._kernels.loops.sums cimport (
    Sum, accumulate, addition_error, by_lane, empty_sum, grand_total,
)
from fastloss._kernels.math.arithmetic cimport by_precision, smallest_normal
from fastloss._kernels.math.exp cimport exp_or_zero
from fastloss._kernels.math.log cimport log1p_unit, log_of_parts, reduced_sum
from fastloss._kernels.simd cimport *


cdef inline void* place(
    FastLanes like, const Block* block, Slot slot, Py_ssize_t at
) noexcept nogil:
    cdef char* array = <char*>block.at[<int>slot]
    return array + at * itemsize(like) if array else NULL


cdef inline Mask[FastLanes] is_ordinary_weight(FastLanes x) noexcept nogil:
    """Two of these and the block's scale multiply to a normal number."""
    return (x == 0.0) | ((x > 2.0 ** -30) & (x < 2.0 ** 30))


cdef inline FastLanes least_sum(FastLanes like) noexcept nogil:
    """Beside it, the exponentials that fell below the window do not count."""
    return by_precision(like, 2.0 ** -50, 2.0 ** -400)


cdef inline Mask[FastLanes] is_ordinary_rate(FastLanes rate, FastLanes weight) noexcept nogil:
    """A larger one could bring back an exponential that fell below the window."""
    return (rate <= 1.0) & ((rate > smallest_normal(rate)) | (weight == 0.0))


cdef inline bint read_labels_and_weights(
    FastLanes zero, const Block* block, Py_ssize_t start, Chunk* c
) noexcept nogil:
    cdef const void* labels = place(zero, block, TRUTH, start)
    cdef const void* weights = place(zero, block, WEIGHT, start)
    cdef FastLanes ignored = splat(zero, block.ignore_index), last = splat(zero, c.classes - 1)
    cdef FastLanes given, label, weight
    cdef Mask[FastLanes] valid = zero == 0.0
    cdef Py_ssize_t row = 0, count = c.count
    while row < count:
        given, weight = load_up_to(zero, labels, row, count - row), zero + 1.0
        if weights:
            weight = load_up_to(zero, weights, row, count - row)
            valid = valid & is_ordinary_weight(weight)
        weight = where(given == ignored, 0.0, weight)
        # The nearest class, so that even a skipped sample's label is safe as an index.
        label = where(given > 0.0, rounded(smaller(given, last)), 0.0)
        valid = valid & ((label == given) | (weight == 0.0))
        store(label, c.label, row)
        store(weight, c.weight, row)
        row += width(zero)
    store(zero, c.weight, count)
    for row in range(count if (c.classes > 2 and not c.pitch) or block.class_weight else 0):
        c.index[row] = <int>((<float*>c.label)[row] if FastLanes is f32 else c.label[row])
    if block.class_weight:
        for row in range(count):
            weight = broadcast(zero, block.class_weight, c.index[row])
            valid = valid & is_ordinary_weight(weight)
            store_first_lane(weight * broadcast(zero, c.weight, row), c.weight, row)
    return all_lanes(valid)


cdef inline bint find_odds_and_rates(FastLanes zero, const Block* block, Chunk* c) noexcept nogil:
    """Leaves others / own in `others`. False if an exponential that matters left its window."""
    cdef FastLanes scale = splat(zero, block.scale), own, others, odds, weight, rate
    cdef FastLanes scale_error = splat(zero, block.scale - first_lane(scale))
    cdef Mask[FastLanes] valid = zero == 0.0
    cdef Py_ssize_t row = 0, count = c.count
    cdef bint has_gradient = c.grad != NULL
    store(zero + 1.0, c.own, count)
    store(zero + 1.0, c.others, count)
    while row < count:
        own, others = load(zero, c.own, row), load(zero, c.others, row)
        odds = others / own
        valid = (
            valid & (others > least_sum(zero)) & (odds > smallest_normal(zero))
            & (odds < by_precision(zero, 2.0 ** 70, 2.0 ** 600))
        )
        store(odds, c.others, row)
        if has_gradient:
            weight = load(zero, c.weight, row)
            rate = mul_add(weight, scale, weight * scale_error) / (own + others)
            valid = valid & is_ordinary_rate(rate, weight)
            store(rate, c.rate, row)
            store(zero - others * rate, c.at_label, row)
        row += width(zero)
    return all_lanes(valid)


cdef inline void add_losses(
    FastLanes zero, Chunk* c, void* values, Sum[FastLanes]* total
) noexcept nogil:
    cdef FastLanes x, exponent
    cdef Py_ssize_t row = 0, count = c.count
    while row < count:
        store(reduced_sum(zero + 1.0, load(zero, c.others, row), &exponent, False), c.others, row)
        store(exponent, c.own, row)
        row += width(zero)
    row = 0
    while row < count:
        x = log_of_parts(load(zero, c.others, row), load(zero, c.own, row))
        x = x * load(zero, c.weight, row)
        if values:
            store_up_to(x, values, row, count - row)
        accumulate(x, total)
        row += width(zero)


cdef inline bint run_rows(
    FastLanes zero, const Block* block, Chunk* c, void* values, Sum[FastLanes]* total
) noexcept nogil:
    if c.pitch:
        split_columns(zero, c)
    elif are_short(zero, c.classes):
        split_short_rows(zero, c)
    else:
        split_long_rows(zero, c)
    if not find_odds_and_rates(zero, block, c):
        return False
    add_losses(zero, c, values, total)
    if not c.grad:
        pass
    elif c.pitch:
        put_columns(zero, c)
    elif are_short(zero, c.classes):
        put_short_rows(zero, c)
    else:
        put_long_rows(zero, c)
    return True


cdef inline bint run_pairs(
    FastLanes zero, const Block* block, Chunk* c, void* values, Sum[FastLanes]* total
) noexcept nogil:
    """Two classes are a sigmoid of the other class's lead, which takes one exponential."""
    cdef FastLanes scale = splat(zero, block.scale), least = zero
    cdef FastLanes scale_error = splat(zero, block.scale - first_lane(scale))
    cdef FastLanes a, b, sign, lead, x, weight
    cdef const void* logits = c.logits
    cdef void* grad = c.grad
    cdef void* leads = c.own
    cdef Py_ssize_t row = 0, count = c.count, lanes = width(zero), left
    while row < count:
        left = 2 * (count - row)
        a = load_up_to(zero, logits, 2 * row, left)
        b = load_up_to(zero, logits, 2 * row + lanes, max(0, left - lanes))
        a, b, sign = -even_lanes(a, b), odd_lanes(a, b), 0.5 - load(zero, c.label, row)
        x = a + b
        lead = times_sign(x, sign)
        least = smaller(least, lead)
        store(lead, leads, row)
        store(times_sign(addition_error(a, b), x), c.others, row)  # What |lead| lost.
        row += lanes
    row = 0
    while row < count:
        prefetch_lanes(zero, logits, 2 * (row + CHUNK_ROWS))
        x = exp_or_zero(minus_magnitude(load(zero, leads, row)))
        store(minus_mul_add(x, load(zero, c.others, row), x), c.others, row)
        row += lanes
    row = 0
    while row < count:
        x = log1p_unit(load(zero, c.others, row)) + larger(load(zero, leads, row), 0.0)
        x = x * load(zero, c.weight, row)
        if values:
            store_up_to(x, values, row, count - row)
        accumulate(x, total)
        row += lanes
    row = 0
    while grad and row < count:
        x, weight, left = load(zero, c.others, row), load(zero, c.weight, row), 2 * (count - row)
        x = where(load(zero, leads, row) > 0.0, 1.0, x) / (x + 1.0)
        x, sign = x * mul_add(weight, scale, weight * scale_error), 0.5 - load(zero, c.label, row)
        b = times_sign(x, sign) + 0.0  # Not -0.
        a = zero - b
        store_up_to(zip_low(a, b), grad, 2 * row, left)
        if left > lanes:
            store_up_to(zip_high(a, b), grad, 2 * row + lanes, left - lanes)
        row += lanes
    return all_lanes(least > by_precision(zero, -87, -708))


cdef inline bint run_curvature(
    FastLanes zero, const Block* block, Chunk* c, Py_ssize_t start
) noexcept nogil:
    """Of columns. The largest of the others is summed apart too, as its 1 - p could cancel."""
    cdef Window[FastLanes] window = window_around(zero)
    cdef FastLanes scale = splat(zero, block.scale), least = smallest_normal(zero)
    cdef FastLanes scale_error = splat(zero, block.scale - first_lane(scale))
    cdef FastLanes class_factor = splat(zero, block.class_factor if block.stand_in else 1)
    cdef FastLanes x, gap, own, rival, rest, others, total, weight, rate, inverse, miss
    cdef Mask[FastLanes] valid = zero == 0.0
    cdef Sum[FastLanes] minor
    cdef const void* logits = c.logits
    cdef void* grad = c.grad
    cdef void* hess = place(zero, block, HESS, start)
    cdef void* rivals = c.rate
    cdef const void* upcoming = block.upcoming[0]
    cdef Py_ssize_t k, row = 0, count = c.count, classes = c.classes, pitch = c.pitch
    while row < count:
        own, rival, minor, gap = zero, zero, empty_sum(zero), load(zero, c.label, row)
        for k in range(classes):
            prefetch_lanes(zero, upcoming, start + k * block.upcoming_pitch + row)
            x = exponential(load_up_to(zero, logits, k * pitch + row, count - row), &window)
            store_up_to(x, grad, k * pitch + row, count - row)
            own, x = where(gap == 0.0, x, own), where(gap == 0.0, 0.0, x)
            accumulate(at_most(x, rival), &minor)
            rival, gap = larger(rival, x), gap - 1.0
        store(own, c.own, row)
        store(rival, rivals, row)
        store(by_lane(zero, &minor), c.others, row)
        row += width(zero)
    row = 0
    while row < count:
        own, rival = load(zero, c.own, row), load(zero, rivals, row)
        rest, weight = load(zero, c.others, row), load(zero, c.weight, row)
        others, rest = rival + rest, own + rest
        total, gap = own + others, load(zero, c.label, row)
        rate = mul_add(weight, scale, weight * scale_error) / total
        inverse = class_factor / total
        valid = (
            valid & (others > least_sum(zero)) & (rest > least_sum(zero)) & (inverse > least)
            & is_ordinary_rate(rate, weight)
        )
        for k in range(classes):
            x = load_up_to(zero, grad, k * pitch + row, count - row)
            miss = where(gap == 0.0, others, where(x == rival, rest, total - x))
            x = times_rate(x, rate)
            store_up_to(x * (miss * inverse), hess, k * pitch + row, count - row)
            x = where(gap == 0.0, zero - others * rate, x)
            store_up_to(x, grad, k * pitch + row, count - row)
            gap = gap - 1.0
        row += width(zero)
    return all_lanes(valid)


cdef inline bint run_product(
    FastLanes zero, const Block* block, Chunk* c, Py_ssize_t start
) noexcept nogil:
    """p (v - mean(v)), of columns. From the top class's v, a confident row keeps its digits."""
    cdef Window[FastLanes] window = window_around(zero)
    cdef FastLanes scale = splat(zero, block.scale), overflow = zero
    cdef FastLanes scale_error = splat(zero, block.scale - first_lane(scale))
    cdef FastLanes x, v, top, least, anchor, inverse, mean, weight
    cdef Mask[FastLanes] valid = zero == 0.0
    cdef Sum[FastLanes] total
    cdef const void* logits = c.logits
    cdef const void* direction = place(zero, block, DIRECTION, start)
    cdef void* product = place(zero, block, HESS, start)
    cdef Py_ssize_t k, at, left, row = 0, classes = c.classes, pitch = c.pitch
    while row < c.count:
        top, least, anchor, left = zero, splat(zero, INFINITY), zero, c.count - row
        total = empty_sum(zero)
        for k in range(classes):
            at = k * pitch + row
            prefetch_lanes(zero, block.upcoming[0], start + k * block.upcoming_pitch + row)
            x = exponential(load_up_to(zero, logits, at, left), &window)
            store_up_to(x, product, at, left)
            anchor = where(x > top, load_up_to(zero, direction, at, left), anchor)
            top, least = larger(top, x), smaller(least, x)
            accumulate(x, &total)
        inverse, total = 1.0 / by_lane(zero, &total), empty_sum(zero)
        valid = (
            valid & (least > least_sum(zero)) & (least * inverse > least_sum(zero))
            & (inverse > smallest_normal(zero))
        )
        for k in range(classes):
            at = k * pitch + row
            x = load_up_to(zero, product, at, left) * inverse
            accumulate(x * (load_up_to(zero, direction, at, left) - anchor), &total)
        mean, weight = by_lane(zero, &total), load(zero, c.weight, row)
        weight = mul_add(weight, scale, weight * scale_error)
        for k in range(classes):
            at = k * pitch + row
            v = load_up_to(zero, direction, at, left) - anchor - mean
            x = load_up_to(zero, product, at, left) * inverse * v * weight
            store_up_to(x, product, at, left)
            overflow = mul_add(x, 0.0, overflow)
        row += width(zero)
    return all_lanes(valid & (overflow == 0.0))


cdef inline void add_weights(FastLanes zero, Chunk* c, Sum[FastLanes]* mass) noexcept nogil:
    cdef Py_ssize_t row = 0
    while row < c.count:
        accumulate(load(zero, c.weight, row), mass)
        row += width(zero)


cdef inline Py_ssize_t chunk_rows(FastLanes like, const Block* block) noexcept nogil:
    cdef Py_ssize_t rows = KEPT_BYTES // (block.classes * itemsize(like))
    if block.pitch:
        return min(block.pitch, <Py_ssize_t>CHUNK_ROWS) if block.padded else CHUNK_ROWS
    if rows >= CHUNK_ROWS:
        return CHUNK_ROWS
    return rows & -width(like) if are_short(like, block.classes) else max(2 * rows, 1)


cdef inline Py_ssize_t row_start(const Block* block, Py_ssize_t row) noexcept nogil:
    if not block.pitch:
        return row * block.classes
    cdef Py_ssize_t in_tile = row % block.pitch if block.padded else row
    return (row - in_tile) * block.classes + in_tile


cdef void run_chunks(FastLanes* _tag, Block* block) noexcept nogil:
    cdef Chunk c
    cdef void* values
    cdef bint done
    cdef FastLanes zero = splat(zero, 0.0)
    cdef Sum[FastLanes] total = empty_sum(zero), mass = empty_sum(zero)
    cdef Py_ssize_t start = 0, rows = chunk_rows(zero, block), at
    cdef bint has_masses = (
        block.ignore_index == block.ignore_index or block.at[<int>WEIGHT] or block.class_weight
    )
    c.classes, c.pitch = block.classes, block.pitch
    block.total = NAN
    while start < block.count:
        c.rows_left, c.count = block.count - start, min(rows, block.count - start)
        at = row_start(block, start)
        c.logits, c.grad = place(zero, block, PRED, at), place(zero, block, GRAD, at)
        if not read_labels_and_weights(zero, block, start, &c):
            return
        values = place(zero, block, VALUES, start)
        if block.at[<int>DIRECTION]:
            done = run_product(zero, block, &c, at)
        elif block.at[<int>HESS]:
            done = run_curvature(zero, block, &c, at)
        elif c.classes == 2 and not c.pitch:
            done = run_pairs(zero, block, &c, values, &total)
        else:
            done = run_rows(zero, block, &c, values, &total)
        if not done:
            return
        if has_masses:
            add_weights(zero, &c, &mass)
        start += rows
    block.total = grand_total(zero, &total)
    block.mass = grand_total(zero, &mass) if has_masses else block.count


cdef void run(const void* _parameters, Block* block) noexcept nogil:
    # Class numbers must be exact in float32, and the Hessian's sums are not settled.
    if block.classes > (512 if block.at[<int>HESS] else 1 << 24):
        block.total = NAN
    elif block.precision == SINGLE:
        run_chunks(<f32*>NULL, block)
    else:
        run_chunks(<f64*>NULL, block)


def shortcut():
    """The address of the `BlockKernel`."""
    return <size_t>run
