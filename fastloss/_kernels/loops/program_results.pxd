# Takes a strip's results from their slots to the block's arrays: weighs, scales and adds them up.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.block cimport (
    DECLARED,
    TRUTH,
    WEIGHT,
    WEIGHT_VALUE,
    Block,
    Fault,
)
from fastloss._kernels.loops.program cimport (
    DERIVATIVES,
    LOSS,
    OVERFLOW,
    VIOLATION,
    Instruction,
    Programs,
)
from fastloss._kernels.math.arithmetic cimport smallest_normal
from fastloss._kernels.loops.sums cimport Sum, accumulate
from fastloss._kernels.simd cimport *


cdef enum:
    PLAIN_ADDS = 8  # Registers added up plainly between two compensated additions.

# A strip's arrays that are no slots come before them, in one table of addresses.
cdef enum:
    WEIGHTS_AT
    VALUES_AT
    DERIVATIVES_AT

cdef struct Strip:
    const Programs* programs
    const Instruction* results
    int derivatives  # How many of the results are.
    void** arrays  # NULL where absent.
    void** slots
    int inputs  # How many of the slots are.
    void* probes  # A strip to work in, with limits.
    Py_ssize_t start  # In the block.
    Py_ssize_t count  # A multiple of the register's width.
    bint streams

cdef cppclass Totals[V]:
    Sum[V] loss
    Sum[V] mass
    V limits  # The sum of the losses that are rightly not finite.
    V doubts  # Not 0 once a result needs more care, or more range.


cdef inline Lanes factor_of(Lanes like, const Instruction* step, int operand) noexcept nogil:
    if Lanes is f32:
        return broadcast(like, step.singles, operand)
    else:
        return splat(like, step.doubles[operand])


cdef inline Lanes result_at(Lanes like, const Strip* s, int result, Py_ssize_t at) noexcept nogil:
    cdef const Instruction* source = &s.results[result]
    return load(like, s.slots[source.slots[0]], at) * factor_of(like, source, 0)


cdef inline bint has_result(const Strip* s, int result) noexcept nogil:
    return s.results[result].doubles[0] != 0


cdef inline bint is_capped(const Strip* s, const Block* block, int derivative) noexcept nogil:
    """The ceiling is in the unit of the first prediction's Hessian."""
    return block.stand_in and derivative == s.programs.predictions


cdef inline void put(Lanes x, void* array, Py_ssize_t at, bint streams) noexcept nogil:
    if unlikely(streams):
        stream(x, array, at)
    else:
        store(x, array, at)


cdef inline void add_plainly(
    FastLanes scale, const Strip* s, Totals[FastLanes]* totals, bint with_gradient
) noexcept nogil:
    """The commonest call has no weights and no unreduced values, and one loop for its results."""
    cdef const void* losses = s.slots[s.results[<int>LOSS].slots[0]]
    cdef const void* slopes = NULL
    cdef void* target = s.arrays[<int>DERIVATIVES_AT]
    cdef FastLanes factor = factor_of(scale, &s.results[<int>LOSS], 0), zero = splat(scale, 0.0)
    cdef FastLanes loss, x, total = zero
    cdef Py_ssize_t at = 0, stop, count = s.count
    cdef bint streams = s.streams
    if with_gradient:
        slopes = s.slots[s.results[<int>DERIVATIVES].slots[0]]
        scale = factor_of(scale, &s.results[<int>DERIVATIVES], 0) * scale
    while at < count:
        stop = min(at + PLAIN_ADDS * width(zero), count)
        loss = zero
        while at < stop:
            loss = loss + folded(load(zero, losses, at))
            if with_gradient:
                x = mul_add(load(zero, slopes, at), scale, 0.0)
                total = total + folded(x)
                put(x, target, at, streams)
            at += width(zero)
        accumulate(loss * factor, &totals.loss)
    totals.doubts = mul_add(total, 0.0, totals.doubts)


cdef inline void add_losses(
    FastLanes scale, const Strip* s, Totals[FastLanes]* totals, bint weighted
) noexcept nogil:
    cdef const void* source = s.slots[s.results[<int>LOSS].slots[0]]
    cdef const void* weights = s.arrays[<int>WEIGHTS_AT]
    cdef void* values = s.arrays[<int>VALUES_AT]
    cdef FastLanes factor = factor_of(scale, &s.results[<int>LOSS], 0), zero = splat(scale, 0.0)
    cdef FastLanes value, weight, loss, mass
    cdef Py_ssize_t at = 0, stop, count = s.count
    cdef bint streams = s.streams
    scale = magnitude(scale)
    while at < count:
        stop = min(at + PLAIN_ADDS * width(zero), count)
        loss = mass = zero
        while at < stop:
            value = load(zero, source, at) * factor
            if weighted:  # A weight that is negative, or subnormal once scaled, spoils the sum.
                weight = load(zero, weights, at)
                value = where(weight * scale >= smallest_normal(zero), weight * value, NAN)
                value = where(weight != 0.0, value, 0.0)
                mass = mass + folded(weight)
            loss = loss + folded(value)
            if unlikely(values != NULL):
                put(value, values, at, streams)
            at += width(zero)
        accumulate(loss, &totals.loss)
        if weighted:
            accumulate(mass, &totals.mass)


cdef inline FastLanes put_derivative(
    FastLanes scale, const Strip* s, const Block* block, int derivative, bint is_bare
) noexcept nogil:
    """Returns a sum that is finite if all of them are."""
    cdef const Instruction* result = &s.results[DERIVATIVES + derivative]
    cdef const void* source = s.slots[result.slots[0]]
    cdef const void* weights = s.arrays[<int>WEIGHTS_AT]
    cdef void* target = s.arrays[DERIVATIVES_AT + derivative]
    cdef FastLanes factor = factor_of(scale, result, 0), total = splat(scale, 0.0), x, weight
    cdef FastLanes ceiling = splat(scale, block.ceiling), both = factor * scale
    cdef bint streams = s.streams, capped = is_capped(s, block, derivative)
    cdef Py_ssize_t at = 0, count = s.count
    while at < count:
        x = load(scale, source, at)
        if is_bare:
            x = mul_add(x, both, 0.0)  # The addition turns -0 into 0.
        else:
            x = x * factor
            if capped:
                x = where(x > ceiling, ceiling, x)
            if weights:
                weight = load(scale, weights, at)
                x = where(weight != 0.0, mul_add(x, weight * scale, 0.0), 0.0)
            else:
                x = mul_add(x, scale, 0.0)
        total = total + folded(x)
        put(x, target, at, streams)
        at += width(scale)
    return total


cdef inline bint has_violation(FastLanes like, const Strip* s) noexcept nogil:
    """Among the samples that count."""
    cdef const void* weights = s.arrays[<int>WEIGHTS_AT]
    cdef FastLanes flags = splat(like, 0.0), x
    cdef Py_ssize_t at = 0
    if not has_result(s, VIOLATION):
        return False
    while at < s.count:
        x = result_at(like, s, VIOLATION, at)
        if weights:
            x = where(load(like, weights, at) != 0.0, x, 0.0)
        flags = or_bits(flags, x)
        at += width(like)
    return any_lane(magnitude(flags) != 0.0)


cdef inline void deliver_finite(
    FastLanes scale, const Strip* s, const Block* block, Totals[FastLanes]* totals
) noexcept nogil:
    cdef bint weighted = s.arrays[<int>WEIGHTS_AT] != NULL
    cdef FastLanes total
    cdef int derivative, first = 0
    if weighted:
        add_losses(scale, s, totals, True)
    elif s.arrays[<int>VALUES_AT]:
        add_losses(scale, s, totals, False)
    elif s.derivatives and s.arrays[<int>DERIVATIVES_AT]:
        add_plainly(scale, s, totals, True)
        first = 1
    else:
        add_plainly(scale, s, totals, False)
    for derivative in range(first, s.derivatives):
        if s.arrays[DERIVATIVES_AT + derivative]:
            if weighted or is_capped(s, block, derivative):
                total = put_derivative(scale, s, block, derivative, False)
            else:
                total = put_derivative(scale, s, block, derivative, True)
            totals.doubts = mul_add(total, 0.0, totals.doubts)
    if has_violation(scale, s):
        totals.doubts = splat(scale, NAN)


cdef inline bint find_fault(wide weight, const Strip* s, Py_ssize_t at, Block* b) noexcept nogil:
    cdef Py_ssize_t column = <Py_ssize_t>first_lane(result_at(weight, s, VIOLATION, at)) - 1
    if not all_lanes((weight >= 0.0) & (weight < INFINITY)):
        b.fault = Fault(WEIGHT_VALUE, WEIGHT, s.start + at, 0)
    elif column >= 0 and all_lanes(weight != 0.0):
        b.fault = Fault(DECLARED, TRUTH, s.start + at, column)
    else:
        return False
    return True


cdef inline void add_losses_with_limits(
    Lanes like, const Strip* s, Totals[Lanes]* totals
) noexcept nogil:
    """Starts the probes: 0 where the weighted loss is finite, and else that loss."""
    cdef const void* source = s.slots[s.results[<int>LOSS].slots[0]]
    cdef const void* weights = s.arrays[<int>WEIGHTS_AT]
    cdef void* values = s.arrays[<int>VALUES_AT]
    cdef void* probes = s.probes
    cdef Lanes factor = factor_of(like, &s.results[<int>LOSS], 0), zero = splat(like, 0.0)
    cdef Lanes value, weight, limit, loss, mass, limits = zero, doubts = zero
    cdef Mask[Lanes] is_finite
    cdef Py_ssize_t at = 0, stop, count = s.count
    while at < count:
        stop = min(at + PLAIN_ADDS * width(zero), count)
        loss = mass = zero
        while at < stop:
            value = load(zero, source, at) * factor
            if weights:
                weight = load(zero, weights, at)
                value = where(weight != 0.0, weight * value, 0.0)
                doubts = smaller(doubts, weight)
                mass = mass + folded(weight)
            if unlikely(values != NULL):
                put(value, values, at, s.streams)
            is_finite = magnitude(value) < INFINITY
            limit = where(is_finite, 0.0, value)
            store(limit, probes, at)
            loss = loss + folded(where(is_finite, value, 0.0))
            limits = limits + folded(limit)
            at += width(zero)
        accumulate(loss, &totals.loss)
        accumulate(mass, &totals.mass)
    totals.limits, totals.doubts = totals.limits + limits, totals.doubts + doubts


cdef inline void put_derivative_with_limits(
    Lanes like, const Strip* s, const Block* block, int derivative
) noexcept nogil:
    """It is NaN where the loss is. Where it is not finite, the probe becomes infinite."""
    cdef const Instruction* result = &s.results[DERIVATIVES + derivative]
    cdef const void* source = s.slots[result.slots[0]]
    cdef const void* weights = s.arrays[<int>WEIGHTS_AT]
    cdef void* target = s.arrays[DERIVATIVES_AT + derivative]
    cdef void* probes = s.probes
    cdef Lanes factor = factor_of(like, result, 0), ceiling = splat(like, block.ceiling)
    # In this order, a light weight and a small scale do not underflow together.
    cdef Lanes scale = splat(like, block.scale)
    cdef Lanes before = where(magnitude(scale) > 1.0, scale, 1.0)
    cdef Lanes after = where(magnitude(scale) > 1.0, 1.0, scale)
    cdef Lanes x, weight, probe
    cdef bint streams = s.streams, capped = is_capped(s, block, derivative)
    cdef Py_ssize_t at = 0, count = s.count
    while at < count:
        x, probe = load(like, source, at) * factor, load(like, probes, at)
        if unlikely(capped):
            x = where(x > ceiling, ceiling, x)
        x = x * before
        if weights:
            weight = load(like, weights, at)
            x = where(weight != 0.0, x * weight, 0.0)
        x = mul_add(x, after, where(probe != probe, probe, 0.0))
        put(x, target, at, streams)
        probe = magnitude(probe) + where(magnitude(x) < INFINITY, 0.0, splat(x, INFINITY))
        store(probe, probes, at)
        at += width(like)


cdef inline bint is_explained(FastLanes like, const Strip* s) noexcept nogil:
    """Whether every probe that is not 0 has an input that is not finite, which no range mends."""
    cdef int slot, truths = s.programs.truths, parameters = truths + s.programs.predictions
    cdef const void* weights = s.arrays[<int>WEIGHTS_AT]
    cdef const void* source
    cdef void* probes = s.probes
    cdef FastLanes x, probe, left = splat(like, 0.0)
    cdef Py_ssize_t at = 0, count = s.count
    cdef bint is_bound
    while FastLanes is f32 and has_result(s, OVERFLOW) and at < count:
        x = result_at(like, s, OVERFLOW, at) * 0.0
        if weights:
            x = where(load(like, weights, at) != 0.0, x, 0.0)
        store(load(like, probes, at) + x, probes, at)
        at += width(like)
    for slot in range(s.inputs):
        source, at = s.slots[slot], 0
        if not source or parameters <= slot < parameters + s.programs.parameters:
            continue
        # Among several truths an infinity is an open bound, and float32 may still have overflowed.
        is_bound, left = FastLanes is f32 and slot < truths and truths > 1, splat(like, 0.0)
        while at < count:
            x, probe = load(like, source, at), load(like, probes, at)
            probe = where(x == x if is_bound else magnitude(x) < INFINITY, probe, 0.0)
            store(probe, probes, at)
            left = or_bits(left, probe)
            at += width(like)
    return not any_lane(magnitude(left) != 0.0)


cdef inline void deliver_with_limits(
    Lanes like, const Strip* s, Block* block, Totals[Lanes]* totals
) noexcept nogil:
    cdef const void* weights = s.arrays[<int>WEIGHTS_AT]
    cdef Py_ssize_t at
    cdef int derivative
    if Lanes is wide:
        for at in range(s.count):
            if find_fault(load(like, weights, at) if weights else splat(like, 1.0), s, at, block):
                return
    add_losses_with_limits(like, s, totals)
    for derivative in range(s.derivatives):
        if s.arrays[DERIVATIVES_AT + derivative]:
            put_derivative_with_limits(like, s, block, derivative)
    if Lanes is not wide:
        if has_violation(like, s) or not is_explained(like, s):
            totals.doubts = splat(like, NAN)
