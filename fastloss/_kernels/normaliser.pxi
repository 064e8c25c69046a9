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
    V excess  # logsumexp - top
    Mask[V] confident  # The largest class has p > 1/2, by more than rounding.
    V dominant_odds  # Only the largest class of a confident row is above this.


cdef inline Lanes gap(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    if Lanes is wide:  # Classes at +inf share the probability.
        return where((z == s.top) & (z > 0.0), 0.0, s.top - z)
    else:
        return s.top - z


cdef inline Lanes headroom(Lanes like) noexcept nogil:
    """`raised_odds` has this many spare bits, so that many subnormal terms still add up right."""
    return by_type(like, 40, 80)


cdef inline Lanes lowered(Lanes raised) noexcept nogil:
    if Lanes is wide:
        return raised
    else:
        return raised * by_type(raised, 2.0 ** -39, 2.0 ** -79)


cdef inline Lanes raised_odds(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    if Lanes is wide:
        return exp(-gap(z, s))
    else:
        return scaled_exp(at_least(z - s.offset, s.floor), s.origin)


cdef inline Lanes odds(Lanes z, Softmax[Lanes]* s) noexcept nogil:
    """The probability times `total`. About 2 for the largest class."""
    return lowered(raised_odds(z, s))


cdef inline void centre_on(Lanes top, Softmax[Lanes]* s) noexcept nogil:
    cdef Lanes origin, exponent
    s.top = top
    if Lanes is not wide:
        s.offset = where(magnitude(top) < by_type(top, 256, 2048), 0.0, top)
        top = top - s.offset
        origin = exponent_origin(top)
        exponent = mul_add(top, 1.4426950408889634, origin) - origin
        s.origin = origin + headroom(top) - exponent
        s.floor = (exponent - (headroom(top) + by_type(top, 127, 1023))) * 0.6931471805599453


cdef inline Lanes logit(Walk* walk, Row[Lanes]* row, Py_ssize_t step, Lanes like) noexcept nogil:
    return get(walk, row, PRED, step, splat(like, -INFINITY))


cdef inline Lanes largest_logit(Walk* walk, Row[Lanes]* row, Lanes like) noexcept nogil:
    # Two chains, as each comparison waits for the last.
    cdef Lanes even = logit(walk, row, row.steps - 1, like), odd = even
    cdef Py_ssize_t step, at = row.start
    for step in range((row.steps - 1) // 2):
        even = larger(even, load(like, row.block.at[<int>PRED], at))
        odd = larger(odd, load(like, row.block.at[<int>PRED], at + row.stride))
        at += 2 * row.stride
    if row.steps % 2 == 0:
        even = larger(even, load(like, row.block.at[<int>PRED], at))
    return row_max(walk, larger(even, odd))


cdef inline Softmax[Lanes] normalise(
    Walk* walk, Row[Lanes]* row, void* keep, Lanes like
) noexcept nogil:
    """Leaves each class's `odds` in the array `keep`, unless that is NULL."""
    cdef Softmax[Lanes] s
    cdef Sum[Lanes] others = empty_sum(like)
    cdef Lanes ties = row.zero, z, raised, rest
    cdef Mask[Lanes] on_top
    cdef Py_ssize_t step
    centre_on(largest_logit(walk, row, like), &s)
    for step in range(row.steps):
        fetch_upcoming(walk, row, step)
        z = logit(walk, row, step, like)
        raised = raised_odds(z, &s)
        on_top = z == s.top
        ties = where(on_top, ties + 1.0, ties)
        tally(where(on_top, 0.0, raised), &others, step)
        if keep:
            put_into(walk, row, keep, step, lowered(raised))
    raised = raised_odds(s.top, &s)
    rest = mul_add(add_up(walk, ties) - 1.0, raised, row_sum(walk, like, &others))
    s.excess = log1p(rest / raised)
    s.rest = lowered(rest)
    s.total = lowered(rest + raised)
    s.confident = rest * 1.125 < raised
    s.dominant_odds = where(s.confident, s.total * 0.5, INFINITY)
    return s


cdef inline Mask[Lanes] dominates(Lanes its_odds, Softmax[Lanes]* s) noexcept nogil:
    """Where 1 - p would cancel, and must come from `rest`."""
    return its_odds > s.dominant_odds


cdef inline Lanes complement(Lanes its_odds, Softmax[Lanes]* s) noexcept nogil:
    """(1 - p) times `total`."""
    return where(dominates(its_odds, s), s.rest, s.total - its_odds)
