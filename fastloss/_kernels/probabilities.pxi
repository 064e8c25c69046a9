# A row of a loss on probabilities, whose classes do not interact.


cdef inline Terms[Lanes] probability_terms(
    OnProbabilities loss, Lanes target, Lanes p
) noexcept nogil:
    cdef Terms[Lanes] t = blank_terms(p)
    if OnProbabilities is CategoricalCrossEntropy:
        categorical_cross_entropy(loss, target, p, &t)
    elif OnProbabilities is KLDivergence:
        kl_divergence(target, p, &t)
    else:
        entropy(p, &t)
    return t


cdef inline Lanes put_derivatives(
    Walk* walk, Row[Lanes]* row, Py_ssize_t step, Lanes grad, Lanes hess
) noexcept nogil:
    """Returns their sum, which is finite unless one overflowed."""
    if row.block.at[<int>GRAD]:
        put_result(walk, row, GRAD, step, grad)
    if not row.block.at[<int>HESS]:
        return grad
    if row.block.at[<int>DIRECTION]:
        hess = hess * get(walk, row, DIRECTION, step, row.zero)
    put_result(walk, row, HESS, step, hess)
    return grad + hess


cdef inline Lanes probability_row(
    OnProbabilities loss, Walk* walk, Row[Lanes]* row, Lanes factor
) noexcept nogil:
    cdef Lanes classes = first_classes(walk, factor), overflow = row.zero, value, p, grad, hess
    cdef Sum[Lanes] total = empty_sum(factor)
    cdef Terms[Lanes] t
    cdef Mask[Lanes] hit
    cdef Py_ssize_t step
    cdef bint derive = row.block.order >= GRADIENT
    if has_one_target(loss, &row.block):
        t = probability_terms(loss, row.mass, at_label(walk, row, PRED))
        value, grad, hess = t.value, factor * t.grad, row.zero
        if row.block.at[<int>HESS]:
            hess = factor * t.hess
        for step in range(row.steps if derive else 0):
            hit = classes == row.label
            put_derivatives(walk, row, step, where(hit, grad, 0.0), where(hit, hess, 0.0))
            classes = next_classes(walk, classes)
        if derive:
            overflow = grad + hess
    else:
        for step in range(row.steps):
            fetch_upcoming(walk, row, step)
            p = get(walk, row, PRED, step, row.zero + 1.0)
            t = probability_terms(loss, target_at(loss, walk, row, step, classes), p)
            tally(t.value, &total, step)
            if derive:
                overflow = overflow + put_derivatives(
                    walk, row, step, factor * t.grad, factor * t.hess
                )
            classes = next_classes(walk, classes)
        value = row_sum(walk, factor, &total)
        overflow = add_up(walk, overflow)
    if Lanes is wide or OnProbabilities is Entropy:  # Entropy's slope at 0 is infinite by right.
        return value
    else:
        return mul_add(overflow, 0.0, value)
