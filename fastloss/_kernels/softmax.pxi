# A row of a loss on logits.
#
# Each class has a term that depends on its surprise n = logsumexp(z) - z. With a and b its first
# and second derivatives, and A and B their sums over the classes,
#
#     gradient = A p - a
#     Hessian  = A (diag(p) - p p') + sum over k of b_k (p - e_k) (p - e_k)'

cdef cppclass Pull[V]:
    V slope  # A
    V minor_slope  # A without the dominant class's share, which would swamp the rest.
    V bend  # B
    V z_slope  # The derivative of z_loss * logsumexp^2 with respect to logsumexp.
    V label_odds


cdef inline double z_loss_of(OnLogits loss) noexcept nogil:
    if OnLogits is SoftmaxCrossEntropy:
        return loss.z_loss
    else:
        return 0


cdef inline Terms[Lanes] logit_terms(
    OnLogits loss, Lanes target, Lanes z, Softmax[Lanes]* s
) noexcept nogil:
    cdef Terms[Lanes] t = blank_terms(z)
    cdef Lanes surprise = gap(z, s) + s.excess, its_odds
    if OnLogits is SoftmaxCrossEntropy:
        softmax_cross_entropy(target, surprise, &t)
    elif OnLogits is SoftmaxKLDivergence:
        softmax_kl_divergence(target, surprise, &t)
    else:
        its_odds = odds(z, s)
        softmax_focal(
            loss, target, surprise, its_odds / s.total, complement(its_odds, s) / s.total, &t
        )
    return t


cdef inline Terms[Lanes] terms_at(
    OnLogits loss, Walk* walk, Row[Lanes]* row, Py_ssize_t step, Lanes classes, Softmax[Lanes]* s
) noexcept nogil:
    cdef Lanes target = target_at(loss, walk, row, step, classes)
    return logit_terms(loss, target, logit(walk, row, step, classes), s)


cdef inline Terms[Lanes] derivatives_at(
    OnLogits loss, Walk* walk, Row[Lanes]* row, Py_ssize_t step, Lanes classes,
    Softmax[Lanes]* s, Pull[Lanes]* pull,
) noexcept nogil:
    cdef Terms[Lanes] t = blank_terms(classes)
    if not has_one_target(loss, &row.block):
        return terms_at(loss, walk, row, step, classes, s)
    t.grad = where(classes == row.label, pull.slope, 0.0)
    t.hess = where(classes == row.label, pull.bend, 0.0)
    return t


cdef inline Lanes add_terms(
    OnLogits loss, Walk* walk, Row[Lanes]* row, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    cdef Sum[Lanes] value = empty_sum(like), slope = empty_sum(like)
    cdef Lanes classes = first_classes(walk, like), bend = row.zero, z
    cdef Lanes dominant = where(s.confident, s.top, NAN), major_slope = row.zero
    cdef Terms[Lanes] t
    cdef Py_ssize_t step
    if has_one_target(loss, &row.block):
        z = at_label(walk, row, PRED)
        t = logit_terms(loss, row.mass, z, s)
        pull.slope, pull.bend = t.grad, t.hess
        if row.block.at[<int>GRAD]:
            pull.label_odds = odds(z, s)
        return t.value
    for step in range(row.steps):
        t = terms_at(loss, walk, row, step, classes, s)
        tally(t.value, &value, step)
        z = logit(walk, row, step, like)
        tally(where(z == dominant, 0.0, t.grad), &slope, step)
        major_slope = where(z == dominant, t.grad, major_slope)
        if OnLogits is SoftmaxFocal:
            bend = bend + t.hess
        classes = next_classes(walk, classes)
    pull.minor_slope = row_sum(walk, like, &slope)
    pull.slope = pull.minor_slope + add_up(walk, major_slope)
    pull.bend = add_up(walk, bend) if OnLogits is SoftmaxFocal else bend
    return row_sum(walk, like, &value)


cdef inline void put_gradient(
    OnLogits loss, Walk* walk, Row[Lanes]* row, Lanes factor, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """Turns the odds in GRAD into the gradient. A dominant class has A p = A - A (1 - p)."""
    cdef Lanes classes = first_classes(walk, factor), its_odds, own, at_true_class
    cdef Lanes slope = factor * pull.slope, z_slope = factor * pull.z_slope
    cdef Lanes per_odds = (slope + z_slope) / s.total
    cdef Lanes leftover = minus_mul_add(per_odds, s.rest, z_slope)
    cdef Py_ssize_t step
    if has_one_target(loss, &row.block):
        at_true_class = where(
            dominates(pull.label_odds, s), leftover, mul_add(pull.label_odds, per_odds, -slope)
        )
        for step in range(row.steps):
            own = get(walk, row, GRAD, step, row.zero) * per_odds
            put_result(walk, row, GRAD, step, where(classes == row.label, at_true_class, own))
            classes = next_classes(walk, classes)
        return
    leftover = mul_add(factor, pull.minor_slope, leftover)
    for step in range(row.steps):
        its_odds = get(walk, row, GRAD, step, row.zero)
        own = factor * terms_at(loss, walk, row, step, classes, s).grad
        own = where(dominates(its_odds, s), leftover, mul_add(its_odds, per_odds, -own))
        put_result(walk, row, GRAD, step, own)
        classes = next_classes(walk, classes)


cdef inline void put_diagonal(
    OnLogits loss, Walk* walk, Row[Lanes]* row, Lanes factor, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    cdef Lanes classes = first_classes(walk, factor), inverse = 1.0 / s.total
    cdef Lanes slope = pull.slope + pull.z_slope, its_odds, p, not_p, hess, bend
    cdef Py_ssize_t step
    for step in range(row.steps):
        its_odds = get(walk, row, GRAD, step, row.zero)
        p, not_p = its_odds * inverse, complement(its_odds, s) * inverse
        if z_loss_of(loss) == 0:
            hess = slope * p * not_p
        else:  # A negative logsumexp makes z_slope negative.
            hess = (larger(slope, pull.slope) if row.block.stand_in else slope) * p * not_p
            hess = mul_add(p * p, 2 * z_loss_of(loss), hess)
        if OnLogits is SoftmaxFocal and not row.block.stand_in:
            bend = derivatives_at(loss, walk, row, step, classes, s, pull).hess
            hess = hess + (pull.bend - bend) * p * p + bend * not_p * not_p
            classes = next_classes(walk, classes)
        put_result(walk, row, HESS, step, factor * hess)


cdef inline void put_product(
    OnLogits loss, Walk* walk, Row[Lanes]* row, Lanes factor, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """Turns the odds in HESS into the Hessian times DIRECTION."""
    cdef Lanes classes = first_classes(walk, factor), inverse = 1.0 / s.total
    cdef Lanes anchor = splat(factor, -INFINITY), bent = row.zero, mean, v, its_odds, p, own, result
    cdef Sum[Lanes] moment = empty_sum(factor)
    cdef Py_ssize_t step
    # Measured from the largest class's entry, v - mean(v) keeps its digits in a confident row.
    for step in range(row.steps):
        v = get(walk, row, DIRECTION, step, row.zero)
        anchor = where(logit(walk, row, step, v) == s.top, v, anchor)
    anchor = row_max(walk, anchor)
    for step in range(row.steps):
        v = get(walk, row, DIRECTION, step, row.zero) - anchor
        tally(get(walk, row, HESS, step, row.zero) * v, &moment, step)
    mean = row_sum(walk, factor, &moment) * inverse
    if OnLogits is SoftmaxFocal:
        for step in range(row.steps):
            v = (get(walk, row, DIRECTION, step, row.zero) - anchor) - mean
            bent = mul_add(derivatives_at(loss, walk, row, step, classes, s, pull).hess, v, bent)
            classes = next_classes(walk, classes)
        bent = add_up(walk, bent)
        classes = first_classes(walk, factor)
    for step in range(row.steps):
        its_odds = get(walk, row, HESS, step, row.zero)
        p = its_odds * inverse
        v = (get(walk, row, DIRECTION, step, row.zero) - anchor) - mean
        result = p * mul_add(pull.slope + pull.z_slope, v, (anchor + mean) * (2 * z_loss_of(loss)))
        if OnLogits is SoftmaxFocal:
            own = derivatives_at(loss, walk, row, step, classes, s, pull).hess * v
            result = result + where(
                dominates(its_odds, s), (own - bent) + bent * (s.rest * inverse), own - bent * p
            )
            classes = next_classes(walk, classes)
        put_result(walk, row, HESS, step, factor * result)


cdef inline Lanes logit_row(
    OnLogits loss, Walk* walk, Row[Lanes]* row, Lanes factor
) noexcept nogil:
    cdef bint product = row.block.at[<int>DIRECTION] != NULL
    cdef void* keep = row.block.at[<int>HESS] if product else row.block.at[<int>GRAD]
    cdef Softmax[Lanes] s = normalise(walk, row, keep, factor)
    cdef Pull[Lanes] pull
    pull.z_slope = pull.minor_slope = pull.label_odds = row.zero
    cdef Lanes value = add_terms(loss, walk, row, factor, &s, &pull), logsumexp
    if z_loss_of(loss) != 0:
        logsumexp = s.top + s.excess
        pull.z_slope = logsumexp * (2 * z_loss_of(loss))
        value = mul_add(pull.z_slope * 0.5, logsumexp, value)
    if product:
        put_product(loss, walk, row, factor, &s, &pull)
    elif row.block.at[<int>HESS]:
        put_diagonal(loss, walk, row, factor, &s, &pull)
    if row.block.at[<int>GRAD]:
        put_gradient(loss, walk, row, factor, &s, &pull)
    if OnLogits is SoftmaxFocal and Lanes is not wide and row.block.at[<int>HESS]:
        value = mul_add(pull.bend, 0.0, value)
    return mul_add(s.total, 0.0, value)  # NaN logits give NaN even where every target is 0.
