# Losses of a row of logits against class indices or a distribution.
#
# Each class has a term that depends on its surprisal, -log(p) = logsumexp(z) - z. With a and b that
# term's first and second derivatives, and A the sum of a over the classes, the gradient is A p - a,
# and the Hessian is that of curvature.pxi with A as its Fisher factor.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.block cimport (
    CHECK, CURVATURE, DIRECTION, GRAD, HESS, PRED, VALUE, Block,
)
from fastloss._kernels.loops.rows.labels cimport (
    at_label, first_classes, next_classes, put_at_label, target_at, unless_label,
)
from fastloss._kernels.loops.rows.partials cimport (
    Partials, add_step, clear_partials, folded_step, maxima_of, store_partial, store_partial_max,
    store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.softmax cimport (
    Scaling, Softmax, dominates, exponential, gap, half_scaled, is_impossible, member_scaling,
    member_softmax, scaled, scaling_by, set_aside_undefined, take_logarithm, without_headroom,
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, SampleLanes, Walk, accept_limit, enter, evens_first, get, get_scratch, members,
    not_finite, of_member, private_copy, put_result, put_scratch, redo_samples, scratch_array,
    weighted,
)
from fastloss._kernels.loops.sums cimport Sum, addition_error, empty_sum
from fastloss._kernels.losses.softmax cimport ClassTerm, cross_entropy_term, focal_term, kl_term
from fastloss._kernels.math.arithmetic cimport (
    by_precision, mul_add_or_redo, mul_or_zero, smallest_normal,
)
from fastloss._kernels.simd cimport *


cdef enum:  # The scratch arrays of the focal loss.
    SLOPES
    CURVATURES

cdef enum:
    EXPONENTIALS_IN_SCRATCH = 0
    MOST_CLASSES_TO_SEARCH = 6  # With more, taking the true class's exponential again is quicker.

include "groups.pxi"
include "targets.pxi"
include "normalise.pxi"
include "curvature.pxi"


cdef cppclass Slopes[V]:
    V total  # A
    V total_error  # What rounding took from it.
    V minor  # A without the dominant class's share, which would swamp the rest.
    V of_z_loss  # The derivative of z_loss * logsumexp^2 with respect to logsumexp.
    V label_exponential
    V label_curvature


cdef inline bint has_one_target(const Settings* settings, Block* block) noexcept nogil:
    """Only the true class has a term, so that it is computed once per sample, not per class."""
    return block.labelled and settings.smoothing == 0


cdef inline Lanes true_class_loss(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a
) noexcept nogil:
    cdef Lanes z = at_label(walk, rows, rows.block.at[<int>PRED])
    cdef Lanes surprisal = gap(z, s) + s.excess
    cdef ClassTerm[Lanes] t
    if Walk is SampleLanes and rows.block.at[<int>GRAD] and rows.steps <= MOST_CLASSES_TO_SEARCH:
        a.label_exponential = at_label(walk, rows, rows.block.at[<int>GRAD])
    elif rows.block.at[<int>GRAD] or settings.formula == SOFTMAX_FOCAL:
        a.label_exponential = exponential(z, 1, s)
    if unlikely(any_lane(surprisal == INFINITY)):
        accept_limit(rows, is_impossible(z, s) & (rows.mass > 0.0), splat(z, INFINITY))
    if settings.formula != SOFTMAX_FOCAL:
        a.total = rows.mass
        return cross_entropy_term(rows.mass, surprisal)
    t = focal_term(settings.gamma, rows.mass, surprisal, a.label_exponential, s)
    a.total, a.label_curvature = t.slope, t.curvature
    return t.value


cdef inline Lanes sum_terms(
    bint is_focal, Settings settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s,
    Slopes[Lanes]* a,
) noexcept nogil:
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Lanes classes, major, z, surprisal, target, dominant_logit
    cdef Partials[Lanes] values, minors, majors
    cdef Sum[Lanes] value, minor
    cdef Softmax[Lanes] part
    cdef ClassTerm[Lanes] t
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &values)
    clear_partials(walk, rows, &minors)
    clear_partials(walk, rows, &majors)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, classes, major = member_softmax(walk, rows, s), first_classes(walk, z), rows.zero
        dominant_logit = where(part.dominant_threshold < INFINITY, part.top, NAN)
        value = minor = empty_sum(z)
        for step in range(rows.steps):
            z = logit(walk, rows, rows.block.at[<int>PRED], step)
            target = target_at(walk, rows, settings.smoothing, step, classes)
            surprisal = gap(z, &part) + part.excess
            if is_focal:
                t = focal_term(settings.gamma, target, surprisal, exponential(z, 1, &part), &part)
                if rows.block.order != VALUE:
                    put_scratch(walk, rows, scratch_array(walk, rows, SLOPES), step, t.slope)
                if rows.block.at[<int>HESS]:
                    put_scratch(
                        walk, rows, scratch_array(walk, rows, CURVATURES), step, t.curvature
                    )
            elif settings.formula == SOFTMAX_KL_DIVERGENCE and rows.block.order != CURVATURE:
                t.value, t.slope = kl_term(target, surprisal), target
            else:
                t.value, t.slope = cross_entropy_term(target, surprisal), target
            if rows.block.order != CURVATURE:
                add_step(walk, t.value, &value, step)
            if rows.block.order != VALUE:
                add_step(walk, where(z == dominant_logit, 0.0, t.slope), &minor, step)
                major = where(z == dominant_logit, t.slope, major)
            classes = next_classes(walk, classes)
        store_partial_sum(walk, rows, &value, &values)
        store_partial_sum(walk, rows, &minor, &minors)
        store_partial(walk, rows, folded_step(walk, major), &majors)
    if rows.block.order != VALUE:
        a.minor, major = sums_of(walk, rows, &minors), sums_of(walk, rows, &majors)
        a.total, a.total_error = a.minor + major, addition_error(a.minor, major)
    return sums_of(walk, rows, &values)


cdef Lanes sum_focal_terms(
    Settings settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a
) noexcept nogil:
    """A copy of the loop, so that the long formula does not slow the short ones."""
    return sum_terms(True, settings, walk, rows, s, a)


cdef void accept_impossible_targets(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s
) noexcept nogil:
    """A target on a class that has no probability makes the loss infinite by right."""
    cdef Partials[Lanes] found
    cdef Softmax[Lanes] part
    cdef Lanes largest, classes, target, z
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &found)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, classes, largest = member_softmax(walk, rows, s), first_classes(walk, z), rows.zero
        for step in range(rows.steps):
            z = logit(walk, rows, rows.block.at[<int>PRED], step)
            target = target_at(walk, rows, settings.smoothing, step, classes)
            largest = larger(largest, where(is_impossible(z, &part), target, 0.0))
            classes = next_classes(walk, classes)
        store_partial_max(walk, rows, largest, &found)
    accept_limit(rows, maxima_of(walk, rows, &found) > 0.0, splat(z, INFINITY))


cdef inline Lanes slope_per_exponential(
    const Settings* settings, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a
) noexcept nogil:
    """The factor from an exponential without headroom to the gradient's first term.

    Smoothing, class weights and z_loss each add roundings to it. To stay within 4 eps, those of
    the sums are put back.
    """
    cdef Lanes slope = a.total + a.of_z_loss, error, total_error
    if Lanes is wide or (has_one_target(settings, &rows.block) and settings.z_loss == 0):
        return weighted(rows, slope) / s.total
    total_error = without_headroom(addition_error(s.others, s.largest))
    error = a.total_error + addition_error(a.total, a.of_z_loss)
    error = minus_mul_add(slope, total_error / s.total, error)
    error = mul_add(slope, rows.factor_error, error * rows.factor)
    return mul_add(slope, rows.factor, error) / s.total


cdef inline void put_true_class_gradient(
    Walk* walk, Rows[Lanes]* rows, Scaling[Lanes]* scalings, Lanes at_true_class
) noexcept nogil:
    cdef void* array = rows.block.at[<int>GRAD]
    cdef Scaling[Lanes] scaling
    cdef Lanes classes, grad
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        if not enter(walk, rows, evens_first(walk, rows, member)):
            continue
        classes, scaling = first_classes(walk, grad), member_scaling(walk, rows, scalings)
        for step in range(rows.steps):
            grad = scaled(get(walk, rows, array, step, rows.zero), &scaling)
            grad = unless_label(walk, rows, classes, grad, at_true_class)
            put_result(walk, rows, array, step, grad)
            classes = next_classes(walk, classes)
        put_at_label(walk, rows, array, &at_true_class)


cdef void put_gradient(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a
) noexcept nogil:
    """From the exponentials in GRAD. A dominant class has A p = A - A (1 - p)."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef void* array = rows.block.at[<int>GRAD]
    cdef double smoothing = settings.smoothing
    cdef bint is_focal = settings.formula == SOFTMAX_FOCAL
    cdef Lanes rate = slope_per_exponential(settings, rows, s, a)
    cdef Lanes at_dominants = mul_add_or_redo(
        -without_headroom(s.others), rate, weighted(rows, a.minor + a.of_z_loss)
    )
    cdef Scaling[Lanes] scalings = scaling_by(rate), scaling
    cdef Lanes classes, x, factors, factor, threshold, at_dominant, grad
    cdef Mask[Lanes] shows
    cdef Py_ssize_t member, step
    if has_one_target(settings, &rows.block):
        x = a.label_exponential
        grad = mul_add_or_redo(without_headroom(x), rate, -weighted(rows, a.total))
        put_true_class_gradient(walk, rows, &scalings, where(dominates(x, s), at_dominants, grad))
        return
    factors = weighted(rows, splat(x, 1.0))
    for member in range(members(walk, rows)):
        if not enter(walk, rows, evens_first(walk, rows, member)):
            continue
        classes, scaling = first_classes(walk, x), member_scaling(walk, rows, &scalings)
        factor, at_dominant = of_member(walk, rows, &factors), of_member(walk, rows, &at_dominants)
        threshold = of_member(walk, rows, &s.dominant_threshold)
        for step in range(rows.steps):
            if is_focal:
                grad = factor * get_scratch(walk, rows, scratch_array(walk, rows, SLOPES), step)
            else:
                grad = factor * target_at(walk, rows, smoothing, step, classes)
            # Beside a second term this small, a subnormal first one still shows.
            shows = (grad > 0.0) & (grad < smallest_normal(x) * by_precision(x, 2e7, 1e16))
            x = get(walk, rows, array, step, rows.zero)
            grad = mul_add_or_redo(
                half_scaled(x, where(shows, 0.0, scaling.negligible), scaling.first),
                scaling.second, -grad,
            )
            put_result(walk, rows, array, step, where(x > threshold, at_dominant, grad))
            classes = next_classes(walk, classes)


cdef void put_infinite_slopes(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    """What z_loss adds to the gradient of a logit at +inf. To the others of its row it adds 0."""
    cdef void* array = rows.block.at[<int>GRAD]
    cdef Lanes limits = mul_or_zero(rows.factor, splat(rows.zero, INFINITY)), z, grad
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        for step in range(rows.steps if enter(walk, rows, member) else 0):
            z = logit(walk, rows, rows.block.at[<int>PRED], step)
            grad = get(walk, rows, array, step, z)
            grad = where(z == INFINITY, of_member(walk, rows, &limits), grad)
            put_result(walk, rows, array, step, grad)


cdef inline Hessian[Lanes] hessian_of(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Slopes[Lanes]* a,
    const void* exponentials,
) noexcept nogil:
    cdef Hessian[Lanes] h
    h.fisher, h.outer, h.label_term = a.total + a.of_z_loss, 2 * settings.z_loss, a.label_curvature
    h.has_terms, h.terms = settings.formula == SOFTMAX_FOCAL, NULL
    h.exponentials = exponentials
    if h.has_terms and not has_one_target(settings, &rows.block):
        h.terms = scratch_array(walk, rows, CURVATURES)
    if rows.block.stand_in:  # A negative logsumexp makes the slope of z_loss negative.
        h.fisher, h.has_terms = larger(h.fisher, a.total), False
    return h


cdef Lanes group_losses(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef void* exponentials = rows.block.at[<int>(HESS if rows.block.at[<int>DIRECTION] else GRAD)]
    cdef Softmax[Lanes] s
    cdef Slopes[Lanes] a
    cdef Hessian[Lanes] h
    cdef Lanes value, logsumexp
    cdef bint has_infinite_penalty = False
    if not read_targets(walk, rows) or rows.block.order == CHECK:
        return rows.zero
    normalise(walk, rows, rows.block.at[<int>PRED], 1, exponentials, &s)
    set_aside_undefined(rows, &s)
    if rows.block.order != CURVATURE or settings.formula == SOFTMAX_FOCAL or settings.z_loss != 0:
        take_logarithm(value, &s)
    a.total = a.total_error = a.minor = a.of_z_loss = splat(value, 0.0)
    a.label_exponential = a.label_curvature = a.total
    if has_one_target(settings, &rows.block):
        value = true_class_loss(settings, walk, rows, &s, &a)
    else:
        if settings.formula == SOFTMAX_FOCAL:
            value = sum_focal_terms(settings[0], walk, rows, &s, &a)
        else:
            value = sum_terms(False, settings[0], walk, rows, &s, &a)
        if unlikely(any_lane(not_finite(value) & rows.live)):
            accept_impossible_targets(settings, walk, rows, &s)
    if settings.z_loss != 0:
        logsumexp = s.top + s.excess
        if unlikely(s.has_infinite_top) and not rows.block.at[<int>HESS]:
            accept_limit(rows, s.top == INFINITY, s.top)
            logsumexp, has_infinite_penalty = where(s.top == INFINITY, 0.0, logsumexp), True
        a.of_z_loss = logsumexp * (2 * settings.z_loss)
        value = mul_add(a.of_z_loss * 0.5, logsumexp, value)
        redo_samples(rows, not_finite(a.of_z_loss * logsumexp))
    if rows.block.at[<int>HESS]:
        h = hessian_of(settings, walk, rows, &a, exponentials)
        put_curvature(walk, rows, &s, &h)
    if rows.block.at[<int>GRAD]:
        put_gradient(settings, walk, rows, &s, &a)
        if unlikely(has_infinite_penalty):
            put_infinite_slopes(walk, rows)
    return value


cdef void run(const Settings* settings, Block* block) noexcept nogil:
    run_block(settings, block)
