# The row functions of `fastloss.special`. An array result goes where a loss puts its gradient.


cdef inline Lanes softmax_row(Walk* walk, Row[Lanes]* row, Lanes like) noexcept nogil:
    cdef Softmax[Lanes] s = normalise(walk, row, row.block.at[<int>GRAD], like)
    cdef Lanes inverse = 1.0 / s.total
    cdef Py_ssize_t step
    for step in range(row.steps):
        put(walk, row, GRAD, step, get(walk, row, GRAD, step, row.zero) * inverse)
    return s.total


cdef inline Lanes log_softmax_row(Walk* walk, Row[Lanes]* row, Lanes like) noexcept nogil:
    cdef Softmax[Lanes] s = normalise(walk, row, NULL, like)
    cdef Py_ssize_t step
    for step in range(row.steps):
        put(walk, row, GRAD, step, (0.0 - gap(logit(walk, row, step, like), &s)) - s.excess)
    return s.total


cdef inline Lanes scaled_logit(
    Walk* walk, Row[Lanes]* row, Py_ssize_t step, Lanes scale
) noexcept nogil:
    return where(scale == 0.0, -INFINITY, logit(walk, row, step, scale))


cdef inline Lanes scaled_logsumexp(Walk* walk, Row[Lanes]* row, Lanes like) noexcept nogil:
    """log|sum(b * exp(z))| for b in TRUTH, with its sign in SIGNS, or else NaN if negative."""
    cdef Softmax[Lanes] s
    cdef Sum[Lanes] on_top = empty_sum(like), others = empty_sum(like)
    cdef Lanes top = splat(like, -INFINITY), b, z, lead, rest, whole, result
    cdef Py_ssize_t step
    for step in range(row.steps):
        top = larger(top, scaled_logit(walk, row, step, get(walk, row, TRUTH, step, row.zero)))
    centre_on(row_max(walk, top), &s)
    for step in range(row.steps):
        fetch_upcoming(walk, row, step)
        b = get(walk, row, TRUTH, step, row.zero)
        z = scaled_logit(walk, row, step, b)
        tally(where(z == s.top, b, 0.0), &on_top, step)
        tally(where(z == s.top, 0.0, b * raised_odds(z, &s)), &others, step)
    lead = row_sum(walk, like, &on_top)
    rest = row_sum(walk, like, &others)
    if Lanes is not wide:
        rest = rest / raised_odds(s.top, &s)
    elif all_lanes(s.top == -INFINITY):
        lead = lead * 0.0
    whole = lead + rest
    result = s.top + where(
        magnitude(rest) < magnitude(lead) * 0.5,
        log(magnitude(lead)) + log1p(rest / lead),
        log(magnitude(whole)),
    )
    if not row.block.at[<int>SIGNS]:
        return where(whole < 0.0, NAN, result)
    put_sample(walk, row, SIGNS, where(whole > 0.0, 1.0, where(whole < 0.0, -1.0, whole)))
    return result


cdef inline Lanes logsumexp_row(Walk* walk, Row[Lanes]* row, Lanes like) noexcept nogil:
    cdef Softmax[Lanes] s
    cdef Lanes result
    if row.block.at[<int>TRUTH]:
        return scaled_logsumexp(walk, row, like)
    s = normalise(walk, row, NULL, like)
    result = s.top + s.excess
    if Lanes is wide:
        if all_lanes(s.top == -INFINITY) and scan(walk, like, row, PRED, REAL) == COMPUTE:
            result = s.top
    put_sample(
        walk, row, SIGNS, where(result > -INFINITY, 1.0, where(result == result, 0.0, result))
    )
    return result
