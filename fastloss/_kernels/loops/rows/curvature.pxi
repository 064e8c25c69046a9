# The Hessian of a loss on logits. With p the softmax and e_k the unit vectors, it has the form
#
#     fisher (diag(p) - p p') + outer p p' + sum over k of b_k (p - e_k) (p - e_k)'

from libc.math cimport INFINITY

from fastloss._kernels.block cimport DIRECTION, HESS, PRED
from fastloss._kernels.loops.rows.labels cimport first_classes, is_label, next_classes
from fastloss._kernels.loops.rows.partials cimport (
    Partials, add_step, clear_partials, folded_step, maxima_of, store_partial_max,
    store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.softmax cimport (
    Softmax, complement, dominates, member_softmax, without_headroom,
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, Walk, all_live, enter, evens_first, get, get_scratch, members, not_finite, of_member,
    private_copy, put_result, redo_samples, redo_steps, weighted,
)
from fastloss._kernels.loops.sums cimport Sum, empty_sum
from fastloss._kernels.math.arithmetic cimport mul_add_or_redo, mul_or_redo
from fastloss._kernels.simd cimport *


cdef cppclass Hessian[V]:
    V fisher
    double outer
    bint has_terms  # Some b is not 0.
    const void* terms  # The scratch array of b, or NULL if only the true class has one:
    V label_term
    const void* exponentials  # As `normalise` kept them.


cdef inline Lanes kept_exponential(
    Walk* walk, Rows[Lanes]* rows, Hessian[Lanes]* h, Py_ssize_t step
) noexcept nogil:
    if EXPONENTIALS_IN_SCRATCH:
        return get_scratch(walk, rows, h.exponentials, step)
    return get(walk, rows, h.exponentials, step, rows.zero)


cdef inline Lanes class_term(
    Walk* walk, Rows[Lanes]* rows, Hessian[Lanes]* h, Py_ssize_t step, Lanes classes
) noexcept nogil:
    if h.terms:
        return get_scratch(walk, rows, h.terms, step)
    return where(is_label(walk, rows, classes), of_member(walk, rows, &h.label_term), 0.0)


cdef Lanes sum_minor_terms(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Hessian[Lanes] h, Lanes* total
) noexcept nogil:
    """The sum of b without the dominant class's, which would swamp it; in `total`, with it."""
    cdef Partials[Lanes] minors, majors
    cdef Sum[Lanes] minor, major
    cdef Lanes b, threshold, classes, result
    cdef Mask[Lanes] dominant
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &minors)
    clear_partials(walk, rows, &majors)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        threshold = of_member(walk, rows, &s.dominant_threshold)
        minor = major = empty_sum(b)
        classes = first_classes(walk, b)
        for step in range(rows.steps):
            b = class_term(walk, rows, &h, step, classes)
            dominant = kept_exponential(walk, rows, &h, step) > threshold
            add_step(walk, where(dominant, 0.0, b), &minor, step)
            major.head = major.head + folded_step(walk, where(dominant, b, 0.0))
            classes = next_classes(walk, classes)
        store_partial_sum(walk, rows, &minor, &minors)
        store_partial_sum(walk, rows, &major, &majors)
    result = sums_of(walk, rows, &minors)
    total[0] = result + sums_of(walk, rows, &majors)
    return result


cdef void put_diagonal(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Hessian[Lanes] h
) noexcept nogil:
    cdef Rows[Lanes] room
    cdef Lanes factors = weighted(rows, rows.zero + 1.0), inverses = 1.0 / s.total
    cdef Lanes totals = h.label_term, minors = rows.zero
    cdef Lanes factor, inverse, fisher, classes, x, p, not_p, hess, b, other_terms
    cdef Softmax[Lanes] part
    cdef Py_ssize_t member, step, done
    cdef bint is_plain = Lanes is not wide and not h.has_terms and h.outer == 0 and all_live(rows)
    if rows.block.stand_in:
        factors = factors * rows.block.class_factor
    if h.has_terms and h.terms:
        minors = sum_minor_terms(walk, rows, s, h, &totals)
    if h.has_terms:
        redo_samples(rows, not_finite(totals))
    rows = private_copy(rows, &room)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, classes = member_softmax(walk, rows, s), first_classes(walk, factors)
        factor, inverse = of_member(walk, rows, &factors), of_member(walk, rows, &inverses)
        fisher, done = of_member(walk, rows, &h.fisher), 0
        if is_plain and not any_lane(part.dominant_threshold < INFINITY):  # 1 - p cannot cancel.
            x, done = without_headroom(inverse), rows.whole_steps
            for step in range(done):
                p = kept_exponential(walk, rows, &h, step) * x
                hess = minus_mul_add(p, p, p) * fisher * factor
                store(hess, rows.block.at[<int>HESS], rows.start + step * rows.stride)
        for step in range(done, rows.steps):
            x = kept_exponential(walk, rows, &h, step)
            p, not_p = without_headroom(x) * inverse, complement(x, &part) * inverse
            hess = mul_or_redo(p * not_p, fisher)
            if h.outer != 0:
                hess = mul_add(p * p, h.outer, hess)
            if h.has_terms:
                b = class_term(walk, rows, &h, step, classes)
                other_terms = of_member(walk, rows, &totals) - b
                if h.terms:
                    other_terms = where(
                        dominates(x, &part), of_member(walk, rows, &minors), other_terms
                    )
                hess = hess + other_terms * p * p + b * not_p * not_p
                classes = next_classes(walk, classes)
            put_result(walk, rows, rows.block.at[<int>HESS], step, factor * hess)


cdef inline Lanes direction_at(Walk* walk, Rows[Lanes]* rows, Py_ssize_t step) noexcept nogil:
    return get(walk, rows, rows.block.at[<int>DIRECTION], step, rows.zero)


cdef Lanes direction_at_top(Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s) noexcept nogil:
    """Measured from this entry of v, v - mean(v) keeps its digits in a confident row."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Partials[Lanes] anchors
    cdef Lanes top, anchor, z
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &anchors)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            top, anchor = of_member(walk, rows, &s.top), splat(top, -INFINITY)
            for step in range(rows.steps):
                z = logit(walk, rows, rows.block.at[<int>PRED], step)
                anchor = where(z == top, direction_at(walk, rows, step), anchor)
            store_partial_max(walk, rows, anchor, &anchors)
    return maxima_of(walk, rows, &anchors)


cdef Lanes sum_along_direction(
    Walk* walk, Rows[Lanes]* rows, Hessian[Lanes] h, Lanes* anchors, Lanes* means
) noexcept nogil:
    """The sum of b (v - anchor - mean), or with no `means` that of exponential * (v - anchor)."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Partials[Lanes] sums
    cdef Sum[Lanes] total
    cdef Lanes anchor, v, classes
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &sums)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        anchor, total = of_member(walk, rows, anchors), empty_sum(v)
        classes = first_classes(walk, v)
        for step in range(rows.steps):
            v = direction_at(walk, rows, step) - anchor
            if means:
                v = (v - of_member(walk, rows, means)) * class_term(walk, rows, &h, step, classes)
                classes = next_classes(walk, classes)
            else:
                v = v * without_headroom(kept_exponential(walk, rows, &h, step))
            add_step(walk, v, &total, step)
        store_partial_sum(walk, rows, &total, &sums)
    return sums_of(walk, rows, &sums)


cdef void put_product(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Hessian[Lanes] h
) noexcept nogil:
    cdef Rows[Lanes] room
    cdef Lanes anchors = direction_at_top(walk, rows, s), inverses = 1.0 / s.total
    cdef Lanes means = sum_along_direction(walk, rows, h, &anchors, <Lanes*>NULL) / s.total
    cdef Lanes factors = weighted(rows, rows.zero + 1.0), drifts = (anchors + means) * h.outer
    cdef Lanes term_sums = rows.zero, overflow = rows.zero
    cdef Lanes classes, inverse, anchor, mean, fisher, drift, factor, x, p, v, term_sum, result
    cdef Softmax[Lanes] part
    cdef Py_ssize_t member, step
    if h.has_terms:
        term_sums = sum_along_direction(walk, rows, h, &anchors, &means)
    rows = private_copy(rows, &room)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, evens_first(walk, rows, member)):
            continue
        part, classes = member_softmax(walk, rows, s), first_classes(walk, means)
        inverse, factor = of_member(walk, rows, &inverses), of_member(walk, rows, &factors)
        anchor, mean = of_member(walk, rows, &anchors), of_member(walk, rows, &means)
        fisher, drift = of_member(walk, rows, &h.fisher), of_member(walk, rows, &drifts)
        for step in range(rows.steps):
            x = kept_exponential(walk, rows, &h, step)
            p, v = without_headroom(x) * inverse, direction_at(walk, rows, step) - anchor - mean
            result = mul_or_redo(p, mul_add_or_redo(v, fisher, drift))
            if h.has_terms:
                v = v * class_term(walk, rows, &h, step, classes)
                term_sum = of_member(walk, rows, &term_sums)
                result = result + where(
                    dominates(x, &part),
                    (v - term_sum) + term_sum * (without_headroom(part.others) * inverse),
                    v - term_sum * p,
                )
                classes = next_classes(walk, classes)
            put_result(walk, rows, rows.block.at[<int>HESS], step, factor * result)
            overflow = overflow + folded_step(walk, result)
    redo_steps(walk, rows, not_finite(overflow))


cdef inline void put_curvature(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Hessian[Lanes]* h
) noexcept nogil:
    """Writes HESS: the Hessian times DIRECTION if there is one, or else its diagonal."""
    if rows.block.at[<int>DIRECTION]:
        put_product(walk, rows, s, h[0])
    else:
        put_diagonal(walk, rows, s, h[0])
