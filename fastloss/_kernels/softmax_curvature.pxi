# The Hessian of a loss on logits, in the notation of softmax.pxi.


cdef inline Lanes bend_at(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes classes,
    Softmax[Lanes]* s, Lanes total_bend,
) noexcept nogil:
    """b for one step, given the member's B."""
    if has_one_target(loss, &rows.block):
        return where(classes == rows.own_label, total_bend, 0.0)
    return terms_at(loss, walk, rows, step, classes, s).hess


cdef inline void put_diagonal(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """From the odds in GRAD."""
    cdef Lanes factors = weighted(rows, splat(like, 1.0)), inverses = 1.0 / s.total
    cdef Lanes slopes = pull.slope + pull.z_slope
    cdef Lanes factor, inverse, slope, total_bend, classes, its_odds, p, not_p, hess, bend
    cdef Softmax[Lanes] part
    cdef Py_ssize_t member, step
    if rows.block.stand_in:
        slopes = larger(slopes, pull.slope)  # A negative logsumexp makes z_slope negative.
        factors = factors * rows.block.stiffness
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, classes = own_softmax(walk, rows, s), first_classes(walk, like)
        factor, inverse = own(walk, rows, factors), own(walk, rows, inverses)
        slope, total_bend = own(walk, rows, slopes), own(walk, rows, pull.bend)
        for step in range(rows.steps):
            its_odds = lowered(get(walk, rows, GRAD, step, rows.zero))
            p, not_p = its_odds * inverse, complement(its_odds, &part) * inverse
            hess = rarely_times(p * not_p, slope)
            if z_loss_of(loss) != 0:
                hess = mul_add(p * p, 2 * z_loss_of(loss), hess)
            if OnLogits is SoftmaxFocal and not rows.block.stand_in:
                bend = bend_at(loss, walk, rows, step, classes, &part, total_bend)
                hess = hess + (total_bend - bend) * p * p + bend * not_p * not_p
                classes = next_classes(walk, classes)
            put(walk, rows, HESS, step, factor * hess)


cdef inline Lanes over_classes(Walk* walk, Lanes x) noexcept nogil:
    return sum_of_lanes(x) if Walk is Along else x


cdef inline Lanes put_own_product(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s,
    Lanes factor, Lanes slope, Lanes total_bend,
) noexcept nogil:
    cdef Lanes classes = first_classes(walk, factor), inverse = 1.0 / s.total
    cdef Lanes anchor = splat(factor, -INFINITY), bent = rows.zero, overflow = rows.zero
    cdef Lanes mean, v, its_odds, p, its_bent, result
    cdef Sum[Lanes] moment = empty_sum(factor)
    cdef Py_ssize_t step
    # Measured from the largest class's entry, v - mean(v) keeps its digits in a confident row.
    for step in range(rows.steps):
        v = get(walk, rows, DIRECTION, step, rows.zero)
        anchor = where(logit(walk, rows, step, v) == s.top, v, anchor)
    if Walk is Along:
        anchor = largest_lane(anchor)
    for step in range(rows.steps):
        v = get(walk, rows, DIRECTION, step, rows.zero) - anchor
        tally(lowered(get(walk, rows, HESS, step, rows.zero)) * v, &moment, step)
    mean = over_classes(walk, by_lane(factor, &moment)) * inverse
    if OnLogits is SoftmaxFocal:
        for step in range(rows.steps):
            v = (get(walk, rows, DIRECTION, step, rows.zero) - anchor) - mean
            bent = mul_add(bend_at(loss, walk, rows, step, classes, s, total_bend), v, bent)
            classes = next_classes(walk, classes)
        bent, classes = over_classes(walk, bent), first_classes(walk, factor)
    for step in range(rows.steps):
        its_odds = lowered(get(walk, rows, HESS, step, rows.zero))
        p = its_odds * inverse
        v = (get(walk, rows, DIRECTION, step, rows.zero) - anchor) - mean
        result = rarely_times(p, rarely_mul_add(v, slope, (anchor + mean) * (2 * z_loss_of(loss))))
        if OnLogits is SoftmaxFocal:
            its_bent = bend_at(loss, walk, rows, step, classes, s, total_bend) * v
            result = result + where(
                dominates(its_odds, s),
                (its_bent - bent) + bent * (s.rest * inverse),
                its_bent - bent * p,
            )
            classes = next_classes(walk, classes)
        put(walk, rows, HESS, step, factor * result)
        overflow = overflow + result
    return overflow


cdef inline Lanes put_product(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """Turns the odds in HESS into the Hessian times DIRECTION. Not finite after an overflow."""
    cdef Lanes overflow = rows.zero
    cdef Lanes factors = weighted(rows, splat(like, 1.0)), slopes = pull.slope + pull.z_slope
    cdef Softmax[Lanes] part
    cdef Py_ssize_t member
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            part = own_softmax(walk, rows, s)
            overflow = overflow + put_own_product(
                loss, walk, rows, &part,
                own(walk, rows, factors), own(walk, rows, slopes), own(walk, rows, pull.bend),
            )
    return over_classes(walk, overflow)
