# The row functions of `fastloss.special`. An array result goes where a loss puts its gradient.


cdef inline Lanes softmax_rows(Walk* walk, Rows[Lanes]* rows, Lanes like) noexcept nogil:
    cdef Softmax[Lanes] s
    normalise(walk, rows, rows.block.at[<int>GRAD], False, like, &s)
    cdef Lanes inverses = 1.0 / s.total
    cdef Scaling[Lanes] scalings = scaling_by(inverses), scaling
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        enter(walk, rows, spaced(walk, rows, member))
        scaling = own_scaling(walk, rows, like, &scalings)
        for step in range(rows.steps):
            put(walk, rows, GRAD, step, scaled(get(walk, rows, GRAD, step, rows.zero), &scaling))
    return s.total


cdef inline Lanes log_softmax_rows(Walk* walk, Rows[Lanes]* rows, Lanes like) noexcept nogil:
    cdef Softmax[Lanes] s, part
    cdef Py_ssize_t member, step
    cdef Lanes below_top
    normalise(walk, rows, NULL, True, like, &s)
    for member in range(members(walk, rows)):
        enter(walk, rows, member)
        part = own_softmax(walk, rows, &s)
        for step in range(rows.steps):
            below_top = gap(logit(walk, rows, step, like), &part)
            put(walk, rows, GRAD, step, (0.0 - below_top) - part.excess)
    return s.total


cdef inline Lanes scaled_logit(
    Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes scale
) noexcept nogil:
    return where(scale == 0.0, -INFINITY, logit(walk, rows, step, scale))


cdef inline Lanes scaled_logsumexp(Walk* walk, Rows[Lanes]* rows, Lanes like) noexcept nogil:
    """log|sum(b * exp(z))| for b in TRUTH, with its sign in SIGNS, or else NaN if negative."""
    cdef Softmax[Lanes] s, part
    cdef Sum[Lanes] on_top, others
    cdef Parts[Lanes] tops, leads, rests
    cdef Lanes lead, rest, top, b, z, whole, result
    cdef Py_ssize_t member, step
    expect(walk, rows, &tops)
    for member in range(members(walk, rows)):
        enter(walk, rows, member)
        top = splat(like, -INFINITY)
        for step in range(rows.steps):
            b = get(walk, rows, TRUTH, step, rows.zero)
            top = larger(top, scaled_logit(walk, rows, step, b))
        hand_in_max(walk, rows, top, &tops)
    centre_on(maxima_of(walk, rows, &tops), &s)
    expect(walk, rows, &leads)
    expect(walk, rows, &rests)
    for member in range(members(walk, rows)):
        enter(walk, rows, member)
        part = own_softmax(walk, rows, &s)
        on_top = others = empty_sum(like)
        for step in range(rows.steps):
            fetch_upcoming(walk, rows, step)
            b = get(walk, rows, TRUTH, step, rows.zero)
            z = scaled_logit(walk, rows, step, b)
            tally(walk, where(z == part.top, b, 0.0), &on_top, step)
            tally(walk, where(z == part.top, 0.0, b * raised_odds(z, &part)), &others, step)
        hand_in_sum(walk, rows, &on_top, &leads)
        hand_in_sum(walk, rows, &others, &rests)
    lead, rest = sums_of(walk, rows, &leads), sums_of(walk, rows, &rests)
    if Lanes is not wide:
        rest = rest / raised_odds(s.top, &s)
    elif all_lanes(s.top == -INFINITY):
        lead = lead * 0.0
    whole = lead + rest
    result = s.top + where(
        magnitude(rest) < magnitude(lead) * 0.5,
        log_or_redo(magnitude(lead)) + log1p_or_redo(rest / lead),
        log_or_redo(magnitude(whole)),
    )
    if not rows.block.at[<int>SIGNS]:
        return where(whole < 0.0, NAN, result)
    whole = where(result == result, whole, result)
    put_samples(rows, SIGNS, where(whole > 0.0, 1.0, where(whole < 0.0, -1.0, whole)))
    return result


cdef inline Lanes logsumexp_rows(Walk* walk, Rows[Lanes]* rows, Lanes like) noexcept nogil:
    cdef Softmax[Lanes] s
    cdef Lanes result
    if rows.block.at[<int>TRUTH]:
        return scaled_logsumexp(walk, rows, like)
    normalise(walk, rows, NULL, True, like, &s)
    result = s.top + s.excess
    if Lanes is wide:
        if all_lanes(s.top == -INFINITY) and scan(walk, like, rows, PRED, REAL) == COMPUTE:
            result = s.top
    put_samples(rows, SIGNS, where(result > -INFINITY, 1.0, where(result == result, 0.0, result)))
    return result
