# The Hessian of a loss on logits, in the notation of softmax.pxi.


cdef inline Lanes bend_at(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes classes,
    Softmax[Lanes]* s, Lanes total_bend,
) noexcept nogil:
    """b for one step, given the member's B."""
    if has_one_target(loss, &rows.block):
        return where(is_label(walk, rows, classes), total_bend, 0.0)
    return terms_at(loss, walk, rows, step, classes, s).hess


cdef inline void put_diagonal(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """From `raised_odds` in GRAD."""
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
        factor, inverse = own(walk, rows, &factors), own(walk, rows, &inverses)
        slope, total_bend = own(walk, rows, &slopes), own(walk, rows, &pull.bend)
        for step in range(rows.steps):
            its_odds = lowered(get(walk, rows, GRAD, step, rows.zero))
            p, not_p = its_odds * inverse, complement(its_odds, &part) * inverse
            hess = mul_or_redo(p * not_p, slope)
            if z_loss_of(loss) != 0:
                hess = mul_add(p * p, 2 * z_loss_of(loss), hess)
            if OnLogits is SoftmaxFocal and not rows.block.stand_in:
                bend = bend_at(loss, walk, rows, step, classes, &part, total_bend)
                hess = hess + (total_bend - bend) * p * p + bend * not_p * not_p
                classes = next_classes(walk, classes)
            put(walk, rows, HESS, step, factor * hess)


cdef cppclass Centre[V]:
    # Measured from the largest class's entry, v - mean(v) keeps its digits in a confident row.
    V anchor
    V mean  # Of v - anchor, under p.


cdef inline Lanes direction_at(
    Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes anchor
) noexcept nogil:
    return get(walk, rows, DIRECTION, step, rows.zero) - anchor


cdef inline Centre[Lanes] centre_of_direction(
    Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s
) noexcept nogil:
    """From `raised_odds` in HESS."""
    cdef Centre[Lanes] centre
    cdef Parts[Lanes] parts
    cdef Sum[Lanes] moment
    cdef Lanes top, anchor, v
    cdef Py_ssize_t member, step
    expect(walk, rows, &parts)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            top, anchor = own(walk, rows, &s.top), splat(like, -INFINITY)
            for step in range(rows.steps):
                v = get(walk, rows, DIRECTION, step, rows.zero)
                anchor = where(logit(walk, rows, step, v) == top, v, anchor)
            hand_in_max(walk, rows, anchor, &parts)
    centre.anchor = maxima_of(walk, rows, &parts)
    expect(walk, rows, &parts)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            anchor, moment = own(walk, rows, &centre.anchor), empty_sum(like)
            for step in range(rows.steps):
                v = direction_at(walk, rows, step, anchor)
                tally(walk, lowered(get(walk, rows, HESS, step, rows.zero)) * v, &moment, step)
            hand_in_sum(walk, rows, &moment, &parts)
    centre.mean = sums_of(walk, rows, &parts) / s.total
    return centre


cdef inline Lanes bent_direction(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull,
    Centre[Lanes]* centre,
) noexcept nogil:
    """The sum of b (v - mean(v))."""
    cdef Parts[Lanes] parts
    cdef Softmax[Lanes] part
    cdef Lanes classes, bent, bend, v
    cdef Py_ssize_t member, step
    expect(walk, rows, &parts)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, classes, bent = own_softmax(walk, rows, s), first_classes(walk, like), rows.zero
        for step in range(rows.steps):
            v = direction_at(walk, rows, step, own(walk, rows, &centre.anchor))
            bend = bend_at(loss, walk, rows, step, classes, &part, own(walk, rows, &pull.bend))
            bent = mul_add(bend, v - own(walk, rows, &centre.mean), bent)
            classes = next_classes(walk, classes)
        hand_in(walk, rows, narrowed(walk, bent), &parts)
    return sums_of(walk, rows, &parts)


cdef inline Lanes put_product(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """Turns `raised_odds` in HESS into the Hessian times DIRECTION. Not finite on overflow."""
    cdef Centre[Lanes] centre = centre_of_direction(walk, rows, like, s)
    cdef Lanes factors = weighted(rows, splat(like, 1.0)), slopes = pull.slope + pull.z_slope
    cdef Lanes inverses = 1.0 / s.total, bents = rows.zero, overflow = rows.zero
    cdef Lanes drifts = (centre.anchor + centre.mean) * (2 * z_loss_of(loss))
    cdef Lanes classes, inverse, its_odds, p, v, bent, its_bent, result
    cdef Softmax[Lanes] part
    cdef Py_ssize_t member, step
    if OnLogits is SoftmaxFocal:
        bents = bent_direction(loss, walk, rows, like, s, pull, &centre)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, spaced(walk, rows, member)):
            continue
        part, classes = own_softmax(walk, rows, s), first_classes(walk, like)
        inverse, bent = own(walk, rows, &inverses), own(walk, rows, &bents)
        for step in range(rows.steps):
            its_odds = lowered(get(walk, rows, HESS, step, rows.zero))
            p = its_odds * inverse
            v = direction_at(walk, rows, step, own(walk, rows, &centre.anchor))
            v = v - own(walk, rows, &centre.mean)
            result = mul_or_redo(
                p, mul_add_or_redo(v, own(walk, rows, &slopes), own(walk, rows, &drifts))
            )
            if OnLogits is SoftmaxFocal:
                its_bent = v * bend_at(
                    loss, walk, rows, step, classes, &part, own(walk, rows, &pull.bend)
                )
                result = result + where(
                    dominates(its_odds, &part),
                    (its_bent - bent) + bent * (part.rest * inverse),
                    its_bent - bent * p,
                )
                classes = next_classes(walk, classes)
            put(walk, rows, HESS, step, own(walk, rows, &factors) * result)
            overflow = overflow + narrowed(walk, result)
    return sum_of_lanes(overflow) if Walk is Along else overflow
