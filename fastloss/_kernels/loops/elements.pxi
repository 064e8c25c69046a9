# The loop for losses in which a sample is one element. A family's generated module includes it,
# and fused types specialise it for each loss, lane type and order.

from libc.math cimport INFINITY, NAN, isfinite, isnan

from fastloss._kernels.block cimport (
    CHECK, DIRECTION, DOUBLE, GRAD, GRADIENT, HESS, PARAMETER, PRED, REAL, SINGLE, SLOTS,
    TARGET_PROBABILITY, TRUTH, VALUE, VALUES, WEIGHT, WEIGHT_VALUE, Block, Domain, Fault, Slot,
    column_at,
)
from fastloss._kernels.loops.domains cimport admits, is_fault
from fastloss._kernels.loops.sums cimport Sum, accumulate, empty_sum, grand_total
from fastloss._kernels.loops.terms cimport blank_terms, lesser_odds
from fastloss._kernels.math.arithmetic cimport smallest_normal
from fastloss._kernels.simd.extended cimport head_of


cdef struct ToValue:
    char unused

cdef struct ToGradient:
    char unused

cdef struct ToCurvature:
    char unused

cdef struct ToLimits:  # Any order, `with_limits`.
    char unused

ctypedef fused Depth:
    ToValue
    ToGradient
    ToCurvature
    ToLimits

cdef struct Bare:  # No weights, direction, stand-in or streaming.
    char unused

cdef struct WithOptions:
    char unused

ctypedef fused Options:
    Bare
    WithOptions

cdef enum:
    PLAIN_ADDS = 8  # Registers added up plainly between two compensated additions.
    AHEAD_BYTES = 2048


cdef inline Lanes get(Block* block, const void* array, Py_ssize_t at, Lanes like) noexcept nogil:
    if unlikely(block.prefetches):
        prefetch_lanes(like, array, at + AHEAD_BYTES // itemsize(like))
    return load(like, array, at)


cdef inline void put(Block* block, void* array, Py_ssize_t at, Lanes x) noexcept nogil:
    if unlikely(block.streams):
        stream(x, array, at)
        return
    if unlikely(block.prefetches):
        prefetch_lanes(x, array, at + AHEAD_BYTES // itemsize(x))
    store(x, array, at)


cdef inline bint record_fault(
    Block* block, Py_ssize_t at, wide y, wide weight, Terms[wide]* t
) noexcept nogil:
    if is_fault(WEIGHT_VALUE, weight) and not t.plain_weights:
        block.fault = Fault(WEIGHT_VALUE, WEIGHT, at, 0)
    elif all_lanes(weight == 0.0):
        return False
    elif is_fault(t.truth_domain, y):
        block.fault = Fault(t.truth_domain, TRUTH, at, 0)
    elif is_fault(t.pred_domain, t.pred):
        block.fault = Fault(t.pred_domain, PRED, at, 0)
    return block.fault.domain != REAL


cdef inline Mask[Lanes] is_valid(Domain domain, Lanes x) noexcept nogil:
    return admits(domain, x) if domain >= TARGET_PROBABILITY else admits(domain, x) | (x != x)


cdef inline Mask[Lanes] give_limits(
    Loss* loss, Lanes y, Terms[Lanes]* t, Terms[Lanes]* others
) noexcept nogil:
    """Spread a NaN input to every result. Returns the lanes that are rightly not finite."""
    cdef Mask[Lanes] undefined = (y != y) | (t.pred != t.pred), exact, valid
    cdef Mask[Lanes] infinite = (magnitude(y) == INFINITY) | (magnitude(t.pred) == INFINITY)
    cdef int k
    if Loss in OfResidual:  # Equal infinities have no difference.
        undefined = t.pred - y != t.pred - y
    for k in range(further_predictions(loss)):
        undefined = undefined | (others[k].pred != others[k].pred)
        infinite = infinite | (magnitude(others[k].pred) == INFINITY)
    if Lanes is wide:
        undefined = undefined | (t.value != t.value)
    elif t.has_doubts:
        t.value = where(t.doubtful & ~infinite, NAN, t.value)
    exact = undefined | ((infinite | t.at_pole) & (magnitude(t.value) == INFINITY))
    t.value = where(undefined, NAN, t.value)
    t.grad, t.hess = where(undefined, NAN, t.grad), where(undefined, NAN, t.hess)
    t.stand_in = where(undefined, NAN, t.stand_in)
    for k in range(further_predictions(loss)):
        others[k].grad = where(undefined, NAN, others[k].grad)
        others[k].hess = where(undefined, NAN, others[k].hess)
        others[k].stand_in = where(undefined, NAN, others[k].stand_in)
    if Lanes is not wide and (t.truth_domain != REAL or t.pred_domain != REAL):
        valid = is_valid(t.truth_domain, y) & is_valid(t.pred_domain, t.pred)
        t.value, exact = where(valid, t.value, NAN), exact & valid
    return exact


cdef cppclass Factors[V]:
    V weight
    V scale
    V raising  # The scale is the product of these two, of which one is 1.
    V lowering


cdef inline void weigh(Depth* depth, Terms[Lanes]* t, Factors[Lanes]* f) noexcept nogil:
    """One column's derivatives. Weight 0 removes a sample, whatever it holds."""
    cdef Mask[Lanes] live = f.weight != 0.0
    if Depth is ToLimits:  # In this order nothing is subnormal unless the result is.
        t.grad = where(live, t.grad * f.raising * f.weight * f.lowering, 0.0)
        t.hess = where(live, t.hess * f.raising * f.weight * f.lowering, 0.0)
    else:
        t.grad = where(live, (f.weight * f.scale) * t.grad, 0.0)
        t.hess = where(live, (f.weight * f.scale) * t.hess, 0.0)


cdef inline Lanes weighted_value(
    Depth* depth, Lanes like, Terms[Lanes]* t, Factors[Lanes]* f
) noexcept nogil:
    """A negative weight spoils the sum. So does one whose product with the scale lost digits."""
    cdef Lanes value = f.weight * t.value
    if t.plain_weights:
        return value
    if Depth is not ToLimits:
        value = where(f.weight * f.scale >= smallest_normal(like), value, NAN)
    return where(f.weight != 0.0, value, 0.0)


cdef inline void choose_curvature(
    Loss* loss, Block* b, Py_ssize_t at, Lanes like, Terms[Lanes]* t
) noexcept nogil:
    if t.has_stand_in and unlikely(b.stand_in):  # Else it is computed in case.
        t.hess = where(t.stand_in > b.ceiling, b.ceiling, t.stand_in)
    if b.at[<int>DIRECTION]:
        if Loss in WithColumns:
            t.hess = mul_add(t.hess, t.direction, t.cross)
        else:
            t.direction = get(b, b.at[<int>DIRECTION], at, like)
            t.hess = t.hess * t.direction


cdef inline Lanes put_derivatives(
    Depth* depth, Block* b, int column, Py_ssize_t at, Lanes sums, Terms[Lanes]* t,
    Mask[Lanes] exact,
) noexcept nogil:
    """Returns `sums` plus the derivatives that have to be finite."""
    if Depth is ToGradient or b.at[<int>GRAD]:
        put(b, column_at(b, GRAD, column), at, t.grad)
        if Depth is ToLimits:
            sums = sums + folded(where(exact, 0.0, t.grad))
        elif t.grad_may_overflow or Depth is ToCurvature:
            sums = sums + folded(t.grad)
    if Depth is not ToGradient and b.at[<int>HESS]:
        put(b, column_at(b, HESS, column), at, t.hess)
        if Depth is ToLimits:
            t.hess = where(exact | ~(magnitude(t.direction) < INFINITY), 0.0, t.hess)
        sums = sums + folded(t.hess)
    return sums


cdef inline Terms[Lanes] read_column(
    Loss* loss, Depth* depth, Block* b, int column, Py_ssize_t at, Lanes like
) noexcept nogil:
    cdef Terms[Lanes] t = blank_terms(like)
    t.with_limits = Depth is ToLimits
    t.pred = get(b, column_at(b, PRED, column), at, like)
    if Loss in WithColumns and (Depth is ToCurvature or Depth is ToLimits):
        if b.at[<int>DIRECTION]:
            t.direction = get(b, column_at(b, DIRECTION, column), at, like)
    return t


cdef void sweep(
    Loss* parameters, Lanes* tag, Depth* depth, Options* options, Block* block
) noexcept nogil:
    """For at least one register of samples. The last register may overlap the one before."""
    # Local copies, which the compiler knows that the stores below cannot change.
    cdef Loss loss = parameters[0]
    cdef Block b = block[0]
    if Options is Bare:  # Said again, so that the compiler drops the tests for them.
        b.at[<int>WEIGHT] = b.at[<int>DIRECTION] = NULL
        b.stand_in = b.streams = False
        b.prefetches = False  # The CPU looks far enough ahead in so short a loop; hints slow it.
    if Depth is ToLimits:
        b.streams = False
    cdef Lanes zero
    zero = splat(zero, 0.0)
    cdef Lanes y, array, values, weights
    cdef Lanes derivatives = zero, finite_values = zero  # Sums that show an overflow.
    cdef Lanes odds[<int>PLAIN_ADDS]
    cdef Sum[Lanes] total = empty_sum(zero), mass = empty_sum(zero)
    cdef Terms[Lanes] t = blank_terms(zero)
    cdef Terms[Lanes] further_terms[<int>MOST_PREDICTIONS]
    cdef Terms[Lanes]* others = <Terms[Lanes]*>&further_terms[0]
    cdef Mask[Lanes] exact = t.at_pole
    cdef Factors[Lanes] f
    f.weight, f.scale = zero + 1.0, splat(zero, head_of(b.scale))
    if Lanes is wide:
        f.scale = splat(zero, b.scale)
    f.raising, f.lowering = where(f.scale < 1.0, 1.0, f.scale), where(f.scale < 1.0, f.scale, 1.0)
    cdef Py_ssize_t at = 0, first, stop, repeated, whole = b.count - b.count % width(zero)
    cdef int k, further = further_predictions(parameters)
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
            y = get(&b, b.at[<int>TRUTH], at, zero)
            t = read_column(parameters, depth, &b, 0, at, zero)
            if Loss in WithColumns:
                for k in range(further):
                    others[k] = read_column(parameters, depth, &b, k + 1, at, zero)
            if Loss in OnLogit:
                t.odds = load(zero, &odds[0], at - first)
            array = zero + 1.0
            if Loss in WithArray and unlikely(b.at[<int>PARAMETER] != NULL):
                array = load(zero, b.at[<int>PARAMETER], at)
            formula(loss, y, array, &t, others)
            if Lanes is not wide and t.may_flush and unlikely(b.watches_underflow):
                if Depth is not ToValue and b.at[<int>HESS] and not b.stand_in:
                    block.flushed |= any_lane(t.flushed)

            if Depth is ToLimits:
                if Lanes is wide:
                    if b.at[<int>WEIGHT]:
                        f.weight = load(zero, b.at[<int>WEIGHT], at)
                    if record_fault(block, at, y, f.weight, &t):
                        return
                exact = give_limits(parameters, y, &t, others)
            else:
                if Depth is ToCurvature:  # Spares the logarithms, and still shows a NaN input.
                    t.value = (t.pred - y) * 0.0
                if t.has_doubts:
                    t.value = where(t.doubtful, NAN, t.value)
                if t.truth_domain != REAL:
                    t.value = where(admits(t.truth_domain, y), t.value, NAN)
                if t.pred_domain != REAL:
                    t.value = where(admits(t.pred_domain, t.pred), t.value, NAN)
            if Depth is ToCurvature or Depth is ToLimits:
                choose_curvature(parameters, &b, at, zero, &t)
                if Loss in WithColumns:
                    for k in range(further):
                        choose_curvature(parameters, &b, at, zero, others + k)

            if b.at[<int>WEIGHT]:
                f.weight = get(&b, b.at[<int>WEIGHT], at, zero)
                weights = weights + folded(f.weight)
                if Depth is ToLimits and not t.plain_weights:
                    derivatives = derivatives + folded(where(f.weight < 0.0, NAN, zero))
                t.value = weighted_value(depth, zero, &t, &f)
                weigh(depth, &t, &f)
                if Loss in WithColumns:
                    for k in range(further):
                        weigh(depth, others + k, &f)
            else:
                t.grad, t.hess = f.scale * t.grad, f.scale * t.hess
                if Loss in WithColumns:
                    for k in range(further):
                        others[k].grad = f.scale * others[k].grad
                        others[k].hess = f.scale * others[k].hess
            values = values + folded(t.value)
            if Depth is ToLimits:
                finite_values = finite_values + folded(where(exact, 0.0, t.value))

            if b.at[<int>VALUES]:
                put(&b, b.at[<int>VALUES], at, t.value)
            if Depth is not ToValue:
                derivatives = put_derivatives(depth, &b, 0, at, derivatives, &t, exact)
            if Depth is not ToValue and Loss in WithColumns:
                for k in range(further):
                    derivatives = put_derivatives(
                        depth, &b, k + 1, at, derivatives, others + k, exact
                    )
            at += width(zero)
            if at == stop:
                break
        if repeated:
            values = folded(where(lane_numbers(zero) < <double>repeated, 0.0, t.value))
            if b.at[<int>WEIGHT]:
                weights = load(zero, b.at[<int>WEIGHT], at - width(zero))
                weights = folded(where(lane_numbers(zero) < <double>repeated, 0.0, weights))
        accumulate(values, &total)
        if b.at[<int>WEIGHT]:
            accumulate(weights, &mass)

    if b.streams:
        end_streaming()
    if Depth is not ToLimits:
        total.error = mul_add(derivatives, 0.0, total.error)
    block.total = grand_total(zero, &total)
    block.mass = grand_total(zero, &mass) if b.at[<int>WEIGHT] else <double>b.count
    if Depth is ToLimits and Lanes is not wide:
        if isnan(head_of(b.scale)):  # A two-pass loss whose value is NaN: so is every derivative.
            derivatives = zero
        block.met_limits = isfinite(widened_sum(mul_add(derivatives, 0.0, finite_values)))
        if not block.met_limits:
            block.total = NAN
        elif not isfinite(block.total):  # An infinite sum has no rounding error to add.
            block.total = widened_sum(total.head)


cdef inline void sweep_to(Loss* loss, FastLanes* tag, Depth* depth, Block* b) noexcept nogil:
    cdef bint is_bare = not (b.at[<int>WEIGHT] or b.at[<int>DIRECTION] or b.stand_in or b.streams)
    if Loss not in OnlyValues or (FastLanes is f64 and Depth is ToValue):
        if Loss in Short:
            if is_bare:
                sweep(loss, tag, depth, <Bare*>NULL, b)
                return
        sweep(loss, tag, depth, <WithOptions*>NULL, b)


cdef void check(FastLanes* tag, Block* b, Domain truth_domain, Domain pred_domain) noexcept nogil:
    """CHECK, which needs no more of a formula than its domains."""
    cdef FastLanes zero, weight, weights
    zero = splat(zero, 0.0)
    cdef Sum[FastLanes] mass = empty_sum(zero)
    cdef Mask[FastLanes] all_valid = zero == 0.0, valid
    cdef Py_ssize_t at = 0, repeated
    while at < b.count:
        repeated = max(0, at + width(zero) - b.count)
        at -= repeated
        valid = zero == 0.0
        if truth_domain != REAL:
            valid = is_valid(truth_domain, load(zero, b.at[<int>TRUTH], at))
        if pred_domain != REAL:
            valid = valid & is_valid(pred_domain, load(zero, b.at[<int>PRED], at))
        if b.at[<int>WEIGHT]:
            weights = weight = load(zero, b.at[<int>WEIGHT], at)
            valid = (valid & (weight > 0.0)) | (weight == 0.0)
            if repeated:
                weights = where(lane_numbers(zero) < <double>repeated, 0.0, weight)
            accumulate(folded(weights), &mass)
        all_valid = all_valid & valid
        at += width(zero)
    b.total = 0 if all_lanes(all_valid) else NAN
    b.mass = grand_total(zero, &mass) if b.at[<int>WEIGHT] else <double>b.count


cdef void find_domains(Loss* loss, Domain* of_truth, Domain* of_pred) noexcept nogil:
    cdef wide zero
    cdef Terms[wide] terms[<int>MOST_PREDICTIONS]
    cdef int k
    for k in range(<int>MOST_PREDICTIONS):
        terms[k] = blank_terms(zero)
    formula(loss[0], zero, zero, &terms[0], &terms[0] + 1)
    of_truth[0], of_pred[0] = terms[0].truth_domain, terms[0].pred_domain


cdef void sweep_to_order(Loss* loss, FastLanes* tag, Block* block) noexcept nogil:
    cdef Domain truth_domain, pred_domain
    if Loss in OnlyValues:  # A metric refuses NaN and infinities, so they may go the slow way.
        sweep_to(loss, tag, <ToValue*>NULL, block)
    elif block.order == CHECK:
        find_domains(loss, &truth_domain, &pred_domain)
        check(tag, block, truth_domain, pred_domain)
    elif block.with_limits:
        sweep_to(loss, tag, <ToLimits*>NULL, block)
    elif block.order == VALUE:
        sweep_to(loss, tag, <ToValue*>NULL, block)
    elif block.order == GRADIENT:
        sweep_to(loss, tag, <ToGradient*>NULL, block)
    else:
        sweep_to(loss, tag, <ToCurvature*>NULL, block)


cdef cppclass Padded[V]:  # A short block, filled up to one register with samples of weight 0.
    Block block
    V lanes[<int>SLOTS * <int>MOST_PREDICTIONS]
    void* columns[<int>SLOTS * <int>MOST_PREDICTIONS]


cdef inline int columns_in(int slot, int predictions) noexcept nogil:
    return predictions if slot == PRED or slot == DIRECTION or slot >= GRAD else 1


cdef void pad(Block* block, int predictions, FastLanes* tag, Padded[FastLanes]* p) noexcept nogil:
    cdef FastLanes zero
    zero = splat(zero, 0.0)
    cdef int slot, k, first
    p.block = block[0]
    p.block.count = width(zero)
    for slot in range(<int>SLOTS):
        first = slot * MOST_PREDICTIONS
        if block.at[slot]:
            p.block.at[slot], p.block.columns[slot] = &p.lanes[first], &p.columns[first]
            for k in range(columns_in(slot, predictions)):
                p.columns[first + k] = &p.lanes[first + k]
                if slot < VALUES:
                    p.lanes[first + k] = load_first(
                        zero, column_at(block, <Slot>slot, k), 0, block.count
                    )
    if not block.at[<int>WEIGHT]:
        first = WEIGHT * MOST_PREDICTIONS
        p.lanes[first] = where(lane_numbers(zero) < <double>block.count, 1.0, zero)
        p.block.at[<int>WEIGHT] = &p.lanes[first]


cdef void unpad(Block* block, int predictions, FastLanes* tag, Padded[FastLanes]* p) noexcept nogil:
    cdef int slot, k
    cdef FastLanes lanes
    for slot in range(<int>VALUES, <int>SLOTS):
        for k in range(columns_in(slot, predictions) if block.at[slot] else 0):
            lanes = p.lanes[slot * MOST_PREDICTIONS + k]
            store_first(lanes, column_at(block, <Slot>slot, k), 0, block.count)
    block.total, block.mass, block.met_limits = p.block.total, p.block.mass, p.block.met_limits
    block.flushed = p.block.flushed


cdef void sweep_any_count(Loss* loss, FastLanes* tag, Block* block) noexcept nogil:
    cdef Padded[FastLanes] padded
    cdef FastLanes like
    if block.count >= width(like):
        sweep_to_order(loss, tag, block)
    else:
        pad(block, 1 + further_predictions(loss), tag, &padded)
        sweep_to_order(loss, tag, &padded.block)
        unpad(block, 1 + further_predictions(loss), tag, &padded)


cdef void run(Loss* loss, Block* block) noexcept nogil:
    if not block.at[<int>TRUTH]:  # A function of one array ignores its y.
        block.at[<int>TRUTH] = block.at[<int>PRED]
    if Loss not in OnlyValues:
        if block.precision == SINGLE:
            sweep_any_count(loss, <f32*>NULL, block)
            return
    if block.precision == DOUBLE:
        sweep_any_count(loss, <f64*>NULL, block)
    else:
        sweep(loss, <wide*>NULL, <ToLimits*>NULL, <WithOptions*>NULL, block)
