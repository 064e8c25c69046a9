# The softmax of a row, in the form that keeps every digit.
#
# exp(z - max) would lose up to |z - max|/2 eps in the subtraction, so the row is scaled by a power
# of two inside exp instead. The other classes are summed apart from the largest, so that a
# confident row keeps its loss and its gradient.

cdef cppclass Softmax[V]:
    V top  # The largest logit.
    V offset  # Subtracted from the logits only where they are so large that this is exact.
    V origin  # For scaled_exp.
    V floor  # Where the power of two becomes 0: a class this small cannot matter.
    V rest  # The sum of `odds` without one largest,
    V total  # and with it.
    V total_error  # What rounding took from `total`.
    V excess  # logsumexp - top
    # A class dominates if its p > 1/2 by more than rounding: then 1 - p must come from `rest`.
    V dominant_logit  # NaN if none does.
    V dominant_odds  # Only that class is above it.


cdef inline Lanes gap(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    if Lanes is wide:  # Classes at +inf share the probability.
        return where((z == s.top) & (z > 0.0), 0.0, s.top - z)
    else:
        return s.top - z


cdef inline Lanes headroom(Lanes like) noexcept nogil:
    """`raised_odds` has this many spare bits, so that many subnormal terms still add up right."""
    return by_precision(like, 40, 80)


cdef inline Lanes lowered(Lanes raised) noexcept nogil:
    if Lanes is wide:
        return raised
    else:
        return raised * by_precision(raised, 2.0 ** -39, 2.0 ** -79)


cdef inline Lanes raised_odds(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    if Lanes is wide:
        return exp_or_redo(-gap(z, s))
    else:
        return scaled_exp(at_least(z - s.offset, s.floor), s.origin)


cdef inline Lanes odds(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    """The probability times `total`. About 2 for the largest class."""
    return lowered(raised_odds(z, s))


cdef inline void centre_on(Lanes top, Softmax[Lanes]* s) noexcept nogil:
    cdef Lanes exponent
    s.top = top
    s.offset = s.origin = s.floor = s.rest = s.total = s.excess = splat(top, 0.0)
    s.dominant_logit = s.dominant_odds = s.total_error = s.rest
    if Lanes is not wide:
        s.offset = where(magnitude(top) < by_precision(top, 256, 2048), 0.0, top)
        top = top - s.offset
        exponent = mul_add(top, 1.4426950408889634, rounding_shift(top)) - rounding_shift(top)
        s.origin = exponent_origin(top) + headroom(top) - exponent
        s.floor = (exponent - (headroom(top) + exponent_bias(top))) * 0.6931471805599453


cdef inline Softmax[Lanes] own_softmax(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s
) noexcept nogil:
    cdef Softmax[Lanes] part
    part.top, part.offset = own(walk, rows, &s.top), own(walk, rows, &s.offset)
    part.origin, part.floor = own(walk, rows, &s.origin), own(walk, rows, &s.floor)
    part.rest, part.total = own(walk, rows, &s.rest), own(walk, rows, &s.total)
    part.excess = own(walk, rows, &s.excess)
    part.dominant_logit = own(walk, rows, &s.dominant_logit)
    part.dominant_odds = own(walk, rows, &s.dominant_odds)
    return part


cdef inline Lanes logit(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes like) noexcept nogil:
    return get(walk, rows, PRED, step, splat(like, -INFINITY))


cdef inline Lanes largest_logits(Walk* walk, Rows[Lanes]* rows, Lanes like) noexcept nogil:
    cdef Lanes even, odd  # Two chains, as each comparison waits for the last.
    cdef Parts[Lanes] tops
    cdef const void* logits = rows.block.at[<int>PRED]
    cdef Py_ssize_t member, step, at, last
    expect(walk, rows, &tops)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        even = odd = logit(walk, rows, rows.steps - 1, like)
        at, last = rows.start, rows.start + min(rows.whole_steps, rows.steps - 1) * rows.stride
        for step in range(rows.whole_steps, rows.steps - 1):
            odd = larger(odd, logit(walk, rows, step, like))
        while at + rows.stride < last:
            even = larger(even, load(like, logits, at))
            odd = larger(odd, load(like, logits, at + rows.stride))
            at += 2 * rows.stride
        if at < last:
            even = larger(even, load(like, logits, at))
        hand_in_max(walk, rows, larger(even, odd), &tops)
    return maxima_of(walk, rows, &tops)


cdef inline Lanes split_off_top(
    Walk* walk, Rows[Lanes]* rows, void* keep, Softmax[Lanes]* s, Lanes* rest
) noexcept nogil:
    """The largest `raised_odds`, and in `rest` the sum of the others."""
    cdef Softmax[Lanes] part
    cdef Sum[Lanes] others
    cdef Parts[Lanes] rests, all_ties
    cdef Lanes leader = raised_odds(s.top, s) if Walk is Along else rows.zero
    cdef Lanes ties, raised, own_leader
    cdef Py_ssize_t member, step
    expect(walk, rows, &rests)
    expect(walk, rows, &all_ties)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, others, ties = own_softmax(walk, rows, s), empty_sum(leader), rows.zero
        own_leader = own(walk, rows, &leader)
        for step in range(rows.steps):
            fetch_upcoming(walk, rows, step)
            raised = raised_odds(logit(walk, rows, step, leader), &part)
            if Walk is Across:  # A lane sees its whole row, so it adds whichever is not ahead.
                tally(walk, at_most(raised, leader), &others, step)
                leader = larger(leader, raised)
            else:
                ties = counted(ties, raised == own_leader)
                tally(walk, where(raised == own_leader, 0.0, raised), &others, step)
            if not unlikely(keep == NULL):
                put_into(walk, rows, keep, step, raised)
        hand_in_sum(walk, rows, &others, &rests)
        hand_in(walk, rows, ties, &all_ties)
    rest[0] = sums_of(walk, rows, &rests)
    if Walk is Along:
        ties = sums_of(walk, rows, &all_ties)
        if Lanes is f32:  # It stops counting there.
            ties = where(ties < 16777216.0, ties, NAN)
        rest[0] = mul_add(ties - 1.0, leader, <Lanes>rest[0])
    return leader


cdef inline void normalise(
    Walk* walk, Rows[Lanes]* rows, void* keep, bint wants_excess, Lanes like, Softmax[Lanes]* s
) noexcept nogil:
    """Leaves each class's `raised_odds` in the array `keep`, unless that is NULL."""
    cdef Lanes rest, raised
    cdef Mask[Lanes] confident
    centre_on(largest_logits(walk, rows, like), s)
    raised = split_off_top(walk, rows, keep, s, &rest)
    if wants_excess:
        s.excess = log1p_or_redo(rest / raised)
    s.rest = lowered(rest)
    s.total = lowered(rest + raised)
    s.total_error = lowered(addition_error(rest, raised))
    confident = rest * 1.125 < raised
    s.dominant_logit = where(confident, s.top, NAN)
    s.dominant_odds = where(confident, s.total * 0.5, INFINITY)


cdef inline Mask[Lanes] dominates(Lanes its_odds, Softmax[Lanes]* s) noexcept nogil:
    return its_odds > s.dominant_odds


cdef inline Lanes complement(Lanes its_odds, Softmax[Lanes]* s) noexcept nogil:
    """(1 - p) times `total`."""
    return where(dominates(its_odds, s), s.rest, s.total - its_odds)


cdef cppclass Scaling[V]:
    # Takes `raised_odds` to odds * factor, as (raised * first) * second, with no early underflow.
    V first
    V second
    V negligible  # Below it the product is subnormal: slow, and allowed to be 0.


cdef inline Scaling[Lanes] scaling_by(Lanes factor) noexcept nogil:
    cdef Scaling[Lanes] scaling
    cdef Mask[Lanes] lifts = magnitude(factor) > 1.0
    scaling.first = where(lifts, 1.0, lowered(splat(factor, 1.0)))
    scaling.second = where(lifts, lowered(factor), factor)
    scaling.negligible = splat(factor, 0.0)
    if Lanes is not wide:
        # Subtracting bits divides, to within an eighth.
        scaling.negligible = add_bits(
            by_precision(factor, 2.0 ** -88, 2.0 ** -944), splat(factor, 1.0)
        )
        scaling.negligible = subtract_bits(scaling.negligible, magnitude(factor))
    return scaling


cdef inline Scaling[Lanes] own_scaling(
    Walk* walk, Rows[Lanes]* rows, Lanes like, Scaling[Lanes]* scaling
) noexcept nogil:
    cdef Scaling[Lanes] part
    part.first, part.second = own(walk, rows, &scaling.first), own(walk, rows, &scaling.second)
    part.negligible = own(walk, rows, &scaling.negligible)
    return part


cdef inline Lanes half_scaled(Lanes raised, Lanes negligible, Lanes first) noexcept nogil:
    return where(raised < negligible, 0.0, raised) * first


cdef inline Lanes scaled(Lanes raised, Scaling[Lanes]* scaling) noexcept nogil:
    return mul_or_redo(half_scaled(raised, scaling.negligible, scaling.first), scaling.second)
