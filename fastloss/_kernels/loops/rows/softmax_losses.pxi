# Losses of a row of logits against class indices or a distribution.
#
# Each class has a term that depends on its surprisal, -log(p) = logsumexp(z) - z. With a and b that
# term's first and second derivatives, and A the sum of a over the classes, the gradient is A p - a,
# and the Hessian is that of curvature.pxi with A as its Fisher factor.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.block cimport (
    CHECK, CURVATURE, DIRECTION, GRAD, HESS, PRED, TRUTH, VALUE, Block,
)
from fastloss._kernels.loops.rows.labels cimport (
    at_label, first_classes, next_classes, put_at_label, target_at, unless_label,
)
from fastloss._kernels.loops.rows.partials cimport (
    Partials, add_step, clear_partials, folded_step, maxima_of, store_partial, store_partial_max,
    store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.softmax cimport (
    Scaling, Softmax, dominates, exponential, gap, half_scaled, is_impossible, logit_difference,
    member_scaling, member_softmax, scaled, scaling_by, set_aside_undefined, take_logarithm,
    without_headroom,
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, SampleLanes, Walk, accept_limit, all_live, enter, evens_first, get, get_scratch, members,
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
include "divergences.pxi"
include "normalise.pxi"
include "curvature.pxi"


cdef cppclass Slopes[V]:
    V total  # A
    V total_error  # What rounding took from it.
    V minor  # The focal loss's A without the dominant class's share, which would swamp the rest.
    V of_z_loss  # The derivative of z_loss * logsumexp^2 with respect to logsumexp.
    V widest_gap  # Or infinite, where it is not known.
    V label_exponential
    V label_curvature


cdef inline bint has_one_target(const Settings* settings, Block* block) noexcept nogil:
    """Only the true class has a term, so that it is computed once per sample, not per class."""
    return block.labelled and settings.smoothing == 0


cdef inline bint has_plain_targets(const Settings* settings, Block* block) noexcept nogil:
    """The slopes are the truth as it stands. The short passes have a copy for these."""
    return (
        not block.labelled and block.class_weight == NULL and settings.smoothing == 0
        and settings.formula != SOFTMAX_FOCAL
    )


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


cdef inline Lanes sum_targets(
    Settings settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a,
    Lanes* signs,
) noexcept nogil:
    """Returns their sum times the gaps. With `signs` they are plain: see `with_signs_of`."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Lanes classes, target, top, x, z, widest
    cdef Partials[Lanes] values, totals, gaps
    cdef Sum[Lanes] value, total
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &values)
    clear_partials(walk, rows, &totals)
    clear_partials(walk, rows, &gaps)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        top, classes = of_member(walk, rows, &s.top), first_classes(walk, z)
        value = total = empty_sum(z)
        widest = rows.zero
        for step in range(rows.steps):
            z = get(walk, rows, rows.block.at[<int>PRED], step, top)
            if Lanes is not wide and signs:
                target, x = get(walk, rows, rows.block.at[<int>TRUTH], step, rows.zero), top - z
                signs[0] = with_signs_of(signs[0], target)
            else:
                target = target_at(walk, rows, settings.smoothing, step, classes)
                x, classes = logit_difference(top, z, s), next_classes(walk, classes)
            if Lanes is wide and settings.formula == SOFTMAX_KL_DIVERGENCE:
                add_step(walk, kl_term(target, x), &value, step)
            else:
                add_step(walk, cross_entropy_term(target, x), &value, step)
            add_step(walk, target, &total, step)
            widest = larger(widest, folded_max(x) if Walk is ClassLanes else x)
        store_partial_sum(walk, rows, &value, &values)
        store_partial_sum(walk, rows, &total, &totals)
        store_partial(walk, rows, widest, &gaps)
    a.total, a.widest_gap = sums_of(walk, rows, &totals), maxima_of(walk, rows, &gaps)
    return sums_of(walk, rows, &values)


cdef Lanes distribution_loss(
    Settings settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a
) noexcept nogil:
    """Of cross-entropy or KL. It validates the targets, in the same pass if they are plain."""
    cdef const void* truth = rows.block.at[<int>TRUTH]
    cdef Lanes signs = rows.zero, one = signs + 1.0, value
    if Lanes is wide or s.has_infinite_top or not has_plain_targets(&settings, &rows.block):
        read_targets(walk, rows)
        value = sum_targets(settings, walk, rows, s, a, <Lanes*>NULL)
    else:
        value = sum_targets(settings, walk, rows, s, a, &signs)
        if unlikely(any_lane(times_sign(one, signs) < 0.0)):
            read_targets(walk, rows)
    value = mul_add(a.total, s.excess, value)
    if Lanes is not wide:
        if settings.formula == SOFTMAX_KL_DIVERGENCE and rows.block.order != CURVATURE:
            return value + sum_logarithms(walk, rows, truth, NULL, NULL, False, False)
    return value


cdef Lanes sum_focal_terms(
    Settings settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a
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
            t = focal_term(settings.gamma, target, surprisal, exponential(z, 1, &part), &part)
            if rows.block.at[<int>HESS]:
                put_scratch(walk, rows, scratch_array(walk, rows, CURVATURES), step, t.curvature)
            if rows.block.order != CURVATURE:
                add_step(walk, t.value, &value, step)
            if rows.block.order != VALUE:
                put_scratch(walk, rows, scratch_array(walk, rows, SLOPES), step, t.slope)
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


cdef inline void put_gradient_of_all(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a,
    Scaling[Lanes]* scalings, Lanes at_dominants,
) noexcept nogil:
    cdef void* array = rows.block.at[<int>GRAD]
    cdef double smoothing = settings.smoothing
    cdef bint is_focal = settings.formula == SOFTMAX_FOCAL
    cdef Lanes factors = weighted(rows, rows.zero + 1.0)
    cdef Lanes classes, x, factor, threshold, slope, grad, at_dominant
    cdef Scaling[Lanes] scaling
    cdef Mask[Lanes] shows
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        if not enter(walk, rows, evens_first(walk, rows, member)):
            continue
        classes, scaling = first_classes(walk, x), member_scaling(walk, rows, scalings)
        factor = of_member(walk, rows, &factors)
        threshold = of_member(walk, rows, &s.dominant_threshold)
        for step in range(rows.steps):
            if is_focal:
                slope = get_scratch(walk, rows, scratch_array(walk, rows, SLOPES), step)
            else:
                slope = target_at(walk, rows, smoothing, step, classes)
                classes = next_classes(walk, classes)
            x, grad = get(walk, rows, array, step, rows.zero), factor * slope
            # Beside a second term this small, a subnormal first one still shows.
            shows = (grad > 0.0) & (grad < smallest_normal(x) * by_precision(x, 2e7, 1e16))
            grad = mul_add_or_redo(
                half_scaled(x, where(shows, 0.0, scaling.negligible), scaling.first),
                scaling.second, -grad,
            )
            at_dominant = of_member(walk, rows, &at_dominants)
            if not is_focal:  # The other targets' sum, which is exactly 0 in a one-hot row.
                slope = of_member(walk, rows, &a.total) - slope
                at_dominant = mul_add_or_redo(slope, factor, at_dominant)
            put_result(walk, rows, array, step, where(x > threshold, at_dominant, grad))


cdef inline void put_ordinary_gradient(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a,
    Lanes rates, Lanes at_dominants,
) noexcept nogil:
    """The same where no product can underflow, and the targets are at most smoothed."""
    cdef void* array = rows.block.at[<int>GRAD]
    cdef const void* truth = rows.block.at[<int>TRUTH]
    cdef double smoothing = settings.smoothing
    cdef bint is_plain = has_plain_targets(settings, &rows.block), has_dominant
    cdef Lanes factors = weighted(rows, rows.zero + 1.0)
    cdef Lanes classes, x, factor, rate, threshold, target, grad
    cdef Py_ssize_t member, step, at, done
    for member in range(members(walk, rows)):
        if not enter(walk, rows, evens_first(walk, rows, member)):
            continue
        factor, rate = of_member(walk, rows, &factors), of_member(walk, rows, &rates)
        threshold = of_member(walk, rows, &s.dominant_threshold)
        has_dominant, classes = any_lane(threshold < INFINITY), first_classes(walk, x)
        done = rows.whole_steps if is_plain and not has_dominant and all_live(rows) else 0
        for step in range(done):
            at = rows.start + step * rows.stride
            grad = mul_add(load(x, array, at), rate, -(factor * load(x, truth, at)))
            store(grad, array, at)
        for step in range(done, rows.steps):
            x = get(walk, rows, array, step, rows.zero)
            target = target_at(walk, rows, smoothing, step, classes)
            grad, classes = mul_add(x, rate, -(factor * target)), next_classes(walk, classes)
            if has_dominant:
                target = of_member(walk, rows, &a.total) - target
                target = mul_add(target, factor, of_member(walk, rows, &at_dominants))
                grad = where(x > threshold, target, grad)
            put_result(walk, rows, array, step, grad)


cdef inline Mask[Lanes] is_ordinary(Lanes rate, Lanes widest_gap) noexcept nogil:
    return (rate > 2.0 ** -50) & (rate < 2.0 ** 50) & (widest_gap < by_precision(rate, 50, 650))


cdef void put_gradient(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s, Slopes[Lanes]* a
) noexcept nogil:
    """From the exponentials in GRAD. A dominant class has A p = A - A (1 - p)."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Lanes rate = slope_per_exponential(settings, rows, s, a), x, grad
    cdef Lanes at_dominants = mul_add_or_redo(
        -without_headroom(s.others), rate, weighted(rows, a.minor + a.of_z_loss)
    )
    cdef Scaling[Lanes] scalings = scaling_by(rate)
    if has_one_target(settings, &rows.block):
        x = a.label_exponential
        grad = mul_add_or_redo(without_headroom(x), rate, -weighted(rows, a.total))
        put_true_class_gradient(walk, rows, &scalings, where(dominates(x, s), at_dominants, grad))
    elif Lanes is not wide and not any_lane(rows.live & ~is_ordinary(rate, a.widest_gap)):
        put_ordinary_gradient(settings, walk, rows, s, a, without_headroom(rate), at_dominants)
    else:
        put_gradient_of_all(settings, walk, rows, s, a, &scalings, at_dominants)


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
    cdef bint has_infinite_penalty = False, one_target = has_one_target(settings, &rows.block)
    cdef bint is_focal = settings.formula == SOFTMAX_FOCAL
    if one_target or is_focal or rows.block.order == CHECK:
        if not read_targets(walk, rows) or rows.block.order == CHECK:
            return rows.zero
    normalise(walk, rows, rows.block.at[<int>PRED], 1, exponentials, &s)
    if rows.block.order != CURVATURE or is_focal or settings.z_loss != 0:
        take_logarithm(value, &s)
    a.total = a.total_error = a.minor = a.of_z_loss = splat(value, 0.0)
    a.label_exponential = a.label_curvature = a.total
    a.widest_gap = splat(value, INFINITY)
    if not (one_target or is_focal):  # Undefined rows are still live, so their targets are checked.
        value = distribution_loss(settings[0], walk, rows, &s, &a)
        if rows.failed:
            return rows.zero
    set_aside_undefined(rows, &s)
    if one_target:
        value = true_class_loss(settings, walk, rows, &s, &a)
    elif is_focal:
        value = sum_focal_terms(settings[0], walk, rows, &s, &a)
    if not one_target and unlikely(any_lane(not_finite(value) & rows.live)):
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
