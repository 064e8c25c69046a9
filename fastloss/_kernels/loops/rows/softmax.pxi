# Rows of a loss on logits.
#
# Each class has a term that depends on its surprise n = logsumexp(z) - z. With a and b its first
# and second derivatives, and A and B their sums over the classes,
#
#     gradient = A p - a
#     Hessian  = A (diag(p) - p p') + sum over k of b_k (p - e_k) (p - e_k)'

cdef cppclass Pull[V]:
    V slope  # A
    V slope_error  # What rounding took from it.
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
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes classes, Softmax[Lanes]* s
) noexcept nogil:
    cdef Lanes target = target_at(loss, walk, rows, step, classes)
    return logit_terms(loss, target, logit(walk, rows, step, classes), s)


cdef inline Lanes add_terms(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    cdef Lanes classes, major_slope, bend, z
    cdef Parts[Lanes] values, minor_slopes, major_slopes, bends
    cdef Sum[Lanes] value, minor_slope
    cdef Softmax[Lanes] part
    cdef Terms[Lanes] t
    cdef Py_ssize_t member, step
    pull.minor_slope = pull.slope_error = pull.bend = pull.label_odds = rows.zero
    if has_one_target(loss, &rows.block):
        z = at_label(walk, rows, PRED)
        t = logit_terms(loss, rows.mass, z, s)
        pull.slope, pull.bend = t.grad, t.hess
        if rows.block.at[<int>GRAD]:
            pull.label_odds = odds(z, s)
        return t.value
    expect(walk, rows, &values)
    expect(walk, rows, &minor_slopes)
    expect(walk, rows, &major_slopes)
    expect(walk, rows, &bends)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, classes = own_softmax(walk, rows, s), first_classes(walk, like)
        value = minor_slope = empty_sum(like)
        major_slope = bend = rows.zero
        for step in range(rows.steps):
            t = terms_at(loss, walk, rows, step, classes, &part)
            z = logit(walk, rows, step, like)
            if rows.block.order != CURVATURE:
                tally(walk, t.value, &value, step)
            if rows.block.order != VALUE:
                tally(walk, where(z == part.dominant_logit, 0.0, t.grad), &minor_slope, step)
                major_slope = where(z == part.dominant_logit, t.grad, major_slope)
                bend = bend + narrowed(walk, t.hess)
            classes = next_classes(walk, classes)
        hand_in_sum(walk, rows, &value, &values)
        hand_in_sum(walk, rows, &minor_slope, &minor_slopes)
        hand_in(walk, rows, narrowed(walk, major_slope), &major_slopes)
        hand_in(walk, rows, bend, &bends)
    pull.slope = rows.zero
    if rows.block.order != VALUE:
        pull.minor_slope = sums_of(walk, rows, &minor_slopes)
        major_slope = sums_of(walk, rows, &major_slopes)
        pull.slope = pull.minor_slope + major_slope
        pull.slope_error = addition_error(pull.minor_slope, major_slope)
        if OnLogits is SoftmaxFocal:
            pull.bend = sums_of(walk, rows, &bends)
    return sums_of(walk, rows, &values)


cdef inline Lanes slope_per_odds(
    OnLogits loss, Rows[Lanes]* rows, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """The factor from odds to the gradient's first term.

    Smoothing, class weights and z_loss each add roundings to it. To stay within 4 eps, those of
    the sums are put back.
    """
    cdef Lanes slope = pull.slope + pull.z_slope, error
    if Lanes is wide or (has_one_target(loss, &rows.block) and z_loss_of(loss) == 0):
        return weighted(rows, slope) / s.total
    error = pull.slope_error + addition_error(pull.slope, pull.z_slope)
    error = minus_mul_add(slope, s.total_error / s.total, error)
    return weighted_pair(rows, slope, error) / s.total


cdef inline void put_gradient(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like, Softmax[Lanes]* s, Pull[Lanes]* pull
) noexcept nogil:
    """Turns `raised_odds` in GRAD into the gradient. A dominant class has A p = A - A (1 - p)."""
    cdef Lanes per_odds = slope_per_odds(loss, rows, s, pull)
    cdef Lanes at_dominant = mul_add_or_redo(
        -s.rest, per_odds, weighted(rows, pull.minor_slope + pull.z_slope)
    )
    cdef Scaling[Lanes] scalings = scaling_by(per_odds), scaling
    cdef Lanes classes, raised, at_true_class, factors, factor, own_dominant, grad
    cdef Mask[Lanes] shows
    cdef Softmax[Lanes] part
    cdef Py_ssize_t member, step
    if has_one_target(loss, &rows.block):
        at_true_class = mul_add_or_redo(pull.label_odds, per_odds, -weighted(rows, pull.slope))
        at_true_class = where(dominates(pull.label_odds, s), at_dominant, at_true_class)
        for member in range(members(walk, rows)):
            if not enter(walk, rows, spaced(walk, rows, member)):
                continue
            classes, scaling = first_classes(walk, like), own_scaling(walk, rows, like, &scalings)
            for step in range(rows.steps):
                grad = scaled(get(walk, rows, GRAD, step, rows.zero), &scaling)
                put(walk, rows, GRAD, step, unless_label(walk, rows, classes, grad, at_true_class))
                classes = next_classes(walk, classes)
            put_at_label(walk, rows, GRAD, &at_true_class)
        return
    factors = weighted(rows, splat(like, 1.0))
    for member in range(members(walk, rows)):
        if not enter(walk, rows, spaced(walk, rows, member)):
            continue
        part, classes = own_softmax(walk, rows, s), first_classes(walk, like)
        scaling = own_scaling(walk, rows, like, &scalings)
        factor, own_dominant = own(walk, rows, &factors), own(walk, rows, &at_dominant)
        for step in range(rows.steps):
            grad = factor * terms_at(loss, walk, rows, step, classes, &part).grad
            # Beside a second term this small, a subnormal first one still shows.
            shows = (grad > 0.0) & (grad < smallest_normal(like) * by_precision(like, 2e7, 1e16))
            raised = get(walk, rows, GRAD, step, rows.zero)
            raised = half_scaled(raised, where(shows, 0.0, scaling.negligible), scaling.first)
            grad = mul_add_or_redo(raised, scaling.second, -grad)
            grad = where(logit(walk, rows, step, like) == part.dominant_logit, own_dominant, grad)
            put(walk, rows, GRAD, step, grad)
            classes = next_classes(walk, classes)


include "softmax_curvature.pxi"


cdef inline Lanes logit_rows(
    OnLogits loss, Walk* walk, Rows[Lanes]* rows, Lanes like
) noexcept nogil:
    cdef bint product = rows.block.at[<int>DIRECTION] != NULL
    cdef void* keep = rows.block.at[<int>HESS] if product else rows.block.at[<int>GRAD]
    cdef Softmax[Lanes] s
    cdef Pull[Lanes] pull
    cdef bint wants_logarithm = (
        rows.block.order != CURVATURE or OnLogits is SoftmaxFocal or z_loss_of(loss) != 0
    )
    normalise(walk, rows, keep, wants_logarithm, like, &s)
    cdef Lanes value = add_terms(loss, walk, rows, like, &s, &pull), logsumexp, overflow
    pull.z_slope = rows.zero
    if z_loss_of(loss) != 0:
        logsumexp = s.top + s.excess
        pull.z_slope = logsumexp * (2 * z_loss_of(loss))
        value = mul_add(pull.z_slope * 0.5, logsumexp, value)
    if unlikely(product):
        overflow = put_product(loss, walk, rows, like, &s, &pull)
        if Lanes is not wide:
            value = mul_add(overflow, 0.0, value)
    elif rows.block.at[<int>HESS]:
        put_diagonal(loss, walk, rows, like, &s, &pull)
    if rows.block.at[<int>GRAD]:
        put_gradient(loss, walk, rows, like, &s, &pull)
    if OnLogits is SoftmaxFocal and Lanes is not wide and rows.block.at[<int>HESS]:
        value = mul_add(pull.bend, 0.0, value)
    return mul_add(s.total, 0.0, value)  # NaN logits give NaN even where every target is 0.
