# The one elementwise loop. Fused types specialise it for each loss, lane type and order.

from fastloss._kernels.math.arithmetic cimport smallest_normal


cdef struct ToCheck:
    char unused

cdef struct ToValue:
    char unused

cdef struct ToGradient:
    char unused

cdef struct ToCurvature:
    char unused

ctypedef fused Depth:
    ToCheck
    ToValue
    ToGradient
    ToCurvature

cdef enum:
    PLAIN_ADDS = 8  # Registers added up plainly between two compensated additions.
    AHEAD_BYTES = 2048


cdef inline void fetch_ahead(Block* block, Slot slot, Py_ssize_t at, Lanes like) noexcept nogil:
    if unlikely(block.prefetches):
        prefetch_lanes(like, block.at[<int>slot], at + AHEAD_BYTES // itemsize(like))


cdef inline Lanes get(Block* block, Slot slot, Py_ssize_t at, Lanes like) noexcept nogil:
    fetch_ahead(block, slot, at, like)
    return load(like, block.at[<int>slot], at)


cdef inline void put(Block* block, Slot slot, Py_ssize_t at, Lanes x) noexcept nogil:
    if unlikely(block.streams):
        stream(x, block.at[<int>slot], at)
    else:
        fetch_ahead(block, slot, at, x)
        store(x, block.at[<int>slot], at)


cdef inline bint diagnose(
    Block* block, Py_ssize_t at, wide y, wide pred, wide weight, Terms[wide]* t
) noexcept nogil:
    """Record a bad value and return True, or else spread a NaN to every result."""
    if is_fault(WEIGHT_VALUE, weight):
        block.fault = Fault(WEIGHT_VALUE, WEIGHT, at, 0)
    elif all_lanes(weight == 0.0):
        return False
    elif is_fault(t.truth_domain, y):
        block.fault = Fault(t.truth_domain, TRUTH, at, 0)
    elif is_fault(t.pred_domain, pred):
        block.fault = Fault(t.pred_domain, PRED, at, 0)
    elif all_lanes((y != y) | (pred != pred) | (t.second != t.second) | (t.value != t.value)):
        t.value = t.grad = t.hess = t.stand_in = splat(y, NAN)
        t.second_grad = t.second_hess = t.cross_hess = t.value
    return block.fault.domain != REAL


cdef inline void apply_direction(
    Block* block, Py_ssize_t at, Lanes like, Terms[Lanes]* t
) noexcept nogil:
    cdef Lanes v = get(block, DIRECTION, at, like), second_v
    t.hess = t.hess * v
    if t.paired:
        second_v = load(like, block.at[<int>SECOND_DIRECTION], at)
        t.hess = mul_add(t.cross_hess, second_v, t.hess)
        t.second_hess = mul_add(t.cross_hess, v, t.second_hess * second_v)


cdef inline void weigh(Lanes weight, Lanes scale, Terms[Lanes]* t) noexcept nogil:
    """Weight 0 removes a sample, whatever it holds; a negative weight spoils the sum.

    On fast lanes so does one whose product with the scale is subnormal, and has lost digits.
    """
    cdef Mask[Lanes] live = weight != 0.0
    cdef Lanes factor = weight * scale
    t.value = weight * t.value
    if Lanes is not wide:
        t.value = where(factor >= smallest_normal(factor), t.value, NAN)
    t.value = where(live, t.value, 0.0)
    t.grad = where(live, factor * t.grad, 0.0)
    t.hess = where(live, factor * t.hess, 0.0)
    t.second_grad = where(live, factor * t.second_grad, 0.0)
    t.second_hess = where(live, factor * t.second_hess, 0.0)


cdef inline void rescale(Lanes scale, Terms[Lanes]* t) noexcept nogil:
    t.grad = scale * t.grad
    t.hess = scale * t.hess
    t.second_grad = scale * t.second_grad
    t.second_hess = scale * t.second_hess


cdef inline void sweep_as(
    Loss* parameters, Lanes* tag, Depth* depth, Block* block, bint is_bare
) noexcept nogil:
    """For at least one register of samples. The last register may overlap the one before."""
    # Local copies, which the compiler knows that the stores below cannot change.
    cdef Loss loss = parameters[0]
    cdef Block b = block[0]
    if is_bare:  # Said again, so that the compiler drops the tests for them.
        b.at[<int>WEIGHT] = b.at[<int>DIRECTION] = NULL
        b.stand_in = b.streams = False
        b.prefetches = False  # The CPU looks far enough ahead in so short a loop; hints slow it.
    cdef Lanes zero
    zero = splat(zero, 0.0)
    cdef Lanes scale = splat(zero, b.scale), overflow = zero, weight = zero + 1.0
    cdef Lanes y, pred, values, weights
    cdef Lanes odds[<int>PLAIN_ADDS]
    cdef Sum[Lanes] total = empty_sum(zero), mass = empty_sum(zero)
    cdef Terms[Lanes] t = blank_terms(zero)
    cdef Py_ssize_t at = 0, first, stop, repeated, whole = b.count - b.count % width(zero)
    while at < b.count:
        repeated = max(0, at + width(zero) - b.count)
        stop = b.count if repeated else min(at + PLAIN_ADDS * width(zero), whole)
        first = at = at - repeated
        if Loss in OnLogit:
            while at < stop:
                store(lesser_odds(load(zero, b.at[<int>PRED], at)), &odds[0], at - first)
                at += width(zero)
            at = first
        values = weights = zero
        while True:
            t = blank_terms(zero)
            y = pred = zero
            if Loss is not WeightsOnly:
                y, pred = get(&b, TRUTH, at, zero), get(&b, PRED, at, zero)
            if Loss in OnLogit:
                t.odds = load(zero, &odds[0], at - first)
            if takes_second(loss):
                t.second = get(&b, SECOND, at, zero)
            formula(loss, y, pred, &t)

            if Lanes is wide:
                if b.at[<int>WEIGHT]:
                    weight = load(zero, b.at[<int>WEIGHT], at)
                if diagnose(block, at, y, pred, weight, &t):
                    return
            else:
                if Depth is ToCheck:
                    t.value = zero
                elif Depth is ToCurvature:  # Spares the logarithms, and still shows a NaN input.
                    t.value = (pred - y) * 0.0
                if Depth is not ToCheck and t.has_doubts:
                    t.value = where(t.doubtful, NAN, t.value)
                if t.truth_domain != REAL:
                    t.value = where(admits(t.truth_domain, y), t.value, NAN)
                if t.pred_domain != REAL:
                    t.value = where(admits(t.pred_domain, pred), t.value, NAN)
            if Depth is ToCurvature:
                if t.has_stand_in and unlikely(b.stand_in):  # Else it is computed in case.
                    t.hess = where(t.stand_in > b.ceiling, b.ceiling, t.stand_in)
                if b.at[<int>DIRECTION]:
                    apply_direction(&b, at, zero, &t)

            if b.at[<int>WEIGHT]:
                weight = get(&b, WEIGHT, at, zero)
                weights = weights + folded(weight)
                weigh(weight, scale, &t)
            else:
                rescale(scale, &t)
            values = values + folded(t.value)

            if Depth is not ToCheck and b.at[<int>VALUES]:
                put(&b, VALUES, at, t.value)
            if Depth is ToGradient or (Depth is ToCurvature and b.at[<int>GRAD]):
                if t.grad_may_overflow or Depth is ToCurvature:
                    overflow = overflow + folded(t.grad)
                put(&b, GRAD, at, t.grad)
                if t.paired:
                    put(&b, SECOND_GRAD, at, t.second_grad)
            if Depth is ToCurvature and b.at[<int>HESS]:
                overflow = overflow + folded(t.hess)
                put(&b, HESS, at, t.hess)
                if t.paired:
                    put(&b, SECOND_HESS, at, t.second_hess)
            at += width(zero)
            if at == stop:
                break
        if repeated:
            values = folded(where(lane_numbers(zero) < <double>repeated, 0.0, t.value))
            if b.at[<int>WEIGHT]:
                weight = load(zero, b.at[<int>WEIGHT], at - width(zero))
                weights = folded(where(lane_numbers(zero) < <double>repeated, 0.0, weight))
        accumulate(values, &total)
        if b.at[<int>WEIGHT]:
            accumulate(weights, &mass)

    if b.streams:
        end_streaming()
    if Lanes is not wide:
        total.error = mul_add(overflow, 0.0, total.error)
    block.total = grand_total(zero, &total)
    block.mass = grand_total(zero, &mass) if b.at[<int>WEIGHT] else b.count


cdef void sweep(Loss* loss, Lanes* tag, Depth* depth, Block* b) noexcept nogil:
    if Loss in Short and Lanes is not wide and Depth is not ToCheck:
        if not (b.at[<int>WEIGHT] or b.at[<int>DIRECTION] or b.stand_in or b.streams):
            sweep_as(loss, tag, depth, b, True)
            return
    sweep_as(loss, tag, depth, b, False)


cdef inline void sweep_to_order(Loss* loss, FastLanes* tag, Block* block) noexcept nogil:
    if block.order == CHECK:
        sweep(loss, tag, <ToCheck*>NULL, block)
    elif block.order == VALUE:
        sweep(loss, tag, <ToValue*>NULL, block)
    elif block.order == GRADIENT:
        sweep(loss, tag, <ToGradient*>NULL, block)
    else:
        sweep(loss, tag, <ToCurvature*>NULL, block)


cdef void pad(Block* block, FastLanes* padded, Block* full) noexcept nogil:
    """Fill a short block up to one register, with samples of weight 0."""
    cdef FastLanes zero
    zero = splat(zero, 0.0)
    cdef int slot
    full[0] = block[0]
    full.count = width(zero)
    for slot in range(<int>SLOTS):
        if block.at[slot]:
            full.at[slot] = &padded[slot]
            if slot < VALUES:
                padded[slot] = load_first(zero, block.at[slot], 0, block.count)
    if not block.at[<int>WEIGHT]:
        padded[<int>WEIGHT] = where(lane_numbers(zero) < <double>block.count, 1.0, zero)
        full.at[<int>WEIGHT] = &padded[<int>WEIGHT]


cdef void unpad(Block* block, FastLanes* padded, Block* full) noexcept nogil:
    cdef int slot
    cdef FastLanes lanes
    for slot in range(<int>VALUES, <int>SLOTS):
        if block.at[slot]:
            lanes = padded[slot]
            store_first(lanes, block.at[slot], 0, block.count)
    block.total, block.mass = full.total, full.mass


cdef inline void sweep_any_count(Loss* loss, FastLanes* tag, Block* block) noexcept nogil:
    cdef FastLanes padded[<int>SLOTS]
    cdef FastLanes like
    cdef Block full
    if block.count >= width(like):
        sweep_to_order(loss, tag, block)
    else:
        pad(block, &padded[0], &full)
        sweep_to_order(loss, tag, &full)
        unpad(block, &padded[0], &full)


cdef void run(Loss* loss, Block* block) noexcept nogil:
    if not block.at[<int>TRUTH]:  # A function of one array ignores its y.
        block.at[<int>TRUTH] = block.at[<int>PRED]
    if block.precision == SINGLE:
        sweep_any_count(loss, <f32*>NULL, block)
    elif block.precision == DOUBLE:
        sweep_any_count(loss, <f64*>NULL, block)
    else:
        sweep(loss, <wide*>NULL, <ToCurvature*>NULL, block)


cdef size_t address(Loss* tag):
    cdef void (*kernel)(Loss*, Block*) noexcept nogil
    kernel = run
    return <size_t>kernel
