# Rows of a loss on probabilities, whose classes do not interact.


cdef inline Terms[Lanes] probability_terms(
    OnProbabilities loss, Lanes target, Lanes p
) noexcept nogil:
    cdef Terms[Lanes] t = blank_terms(p)
    p = magnitude(p)  # Not -0, which would turn an infinite slope round.
    if OnProbabilities is CategoricalCrossEntropy:
        categorical_cross_entropy(loss, target, p, &t)
    elif OnProbabilities is KLDivergence:
        kl_divergence(target, p, &t)
    else:
        entropy(p, &t)
    return t


cdef inline Lanes true_class_terms(
    OnProbabilities loss, Walk* walk, Rows[Lanes]* rows, Lanes* derivatives
) noexcept nogil:
    cdef Terms[Lanes] t = probability_terms(loss, rows.mass, at_label(walk, rows, PRED))
    cdef Lanes value = rows.zero
    if rows.block.order != CURVATURE:  # Else the compiler skips the logarithm.
        value = t.value
    if rows.block.at[<int>GRAD]:
        derivatives[0] = weighted(rows, t.grad)
        put_one_hot(walk, rows, GRAD, derivatives[0])
    if rows.block.at[<int>HESS]:
        if rows.block.at[<int>DIRECTION]:
            t.hess = t.hess * at_label(walk, rows, DIRECTION)
        t.hess = weighted(rows, t.hess)
        derivatives[0] = derivatives[0] + t.hess
        put_one_hot(walk, rows, HESS, t.hess)
    return value


cdef inline Lanes all_class_terms(
    OnProbabilities loss, Walk* walk, Rows[Lanes]* rows, Lanes* derivatives
) noexcept nogil:
    cdef Lanes factors = weighted(rows, rows.zero + 1.0), factor, classes
    cdef Lanes target, p
    cdef Sum[Lanes] total
    cdef Parts[Lanes] values
    cdef Terms[Lanes] t
    cdef Py_ssize_t member, step
    expect(walk, rows, &values)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        total, classes = empty_sum(factors), first_classes(walk, factors)
        factor = own(walk, rows, &factors)
        for step in range(rows.steps):
            fetch_upcoming(walk, rows, step)
            p = get(walk, rows, PRED, step, splat(factor, 1.0))
            target = target_at(loss, walk, rows, step, classes)
            t = probability_terms(loss, target, p)
            # Where the value is not wanted, or is all 0, the compiler skips the logarithm.
            if rows.block.order != CURVATURE and (
                OnProbabilities is Entropy or any_lane(target != 0.0)
            ):
                accumulate(narrowed(walk, t.value), &total)
            settle_in_time(factor, &total, step)
            if rows.block.at[<int>GRAD]:
                derivatives[0] = derivatives[0] + narrowed(walk, t.grad)
                put(walk, rows, GRAD, step, factor * t.grad)
            if unlikely(rows.block.at[<int>HESS] != NULL):
                if rows.block.at[<int>DIRECTION]:
                    t.hess = t.hess * get(walk, rows, DIRECTION, step, rows.zero)
                derivatives[0] = derivatives[0] + narrowed(walk, t.hess)
                put(walk, rows, HESS, step, factor * t.hess)
            classes = next_classes(walk, classes)
        hand_in_sum(walk, rows, &total, &values)
    if Walk is Along:
        derivatives[0] = sum_of_lanes(<Lanes>derivatives[0])
    return sums_of(walk, rows, &values)


cdef inline Lanes probability_rows(
    OnProbabilities loss, Walk* walk, Rows[Lanes]* rows, Lanes like
) noexcept nogil:
    cdef Lanes value, derivatives = rows.zero  # Their sum is finite unless one overflowed.
    if has_one_target(loss, &rows.block):
        value = true_class_terms(loss, walk, rows, &derivatives)
    else:
        value = all_class_terms(loss, walk, rows, &derivatives)
    if Lanes is wide:
        return value
    # Entropy's derivatives at 0 are infinite by right, and not worth a second look.
    if OnProbabilities is Entropy and not rows.block.at[<int>DIRECTION]:
        return value
    return mul_add(derivatives, 0.0, value)
