# Divergences between the softmaxes of a teacher's and a student's logits, and a softmax's entropy.
#
# Each logit's exponential is taken once, and kept in scratch. Three short passes follow, which a
# CPU overlaps better than one long one: each class's log-ratio; its term and slope a; and the
# gradient, a - sum(a) q, for the student's probabilities q. Until then probabilities keep the
# exponentials' headroom, which spares slow subnormal numbers.

from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, NAN

from fastloss._kernels.block cimport CHECK, GRAD, HESS, PRED, TRUTH, Block
from fastloss._kernels.loops.rows.partials cimport (
    Partials, add_step, clear_partials, folded_step, store_partial, store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.softmax cimport (
    Softmax, dominates, gap, is_impossible, member_softmax, set_aside_undefined, take_logarithm,
    without_headroom,
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, Walk, accept_limit, enter, get, get_scratch, members, not_finite, of_member, private_copy,
    put_result, put_scratch, redo_samples, redo_steps, scratch_array, weighted,
)
from fastloss._kernels.loops.sums cimport Sum, empty_sum
from fastloss._kernels.losses.distillation cimport DivergenceTerm, jensen_shannon_term, kl_term
from fastloss._kernels.math.arithmetic cimport (
    by_precision, div_or_zero, mul_or_zero, smallest_normal,
)
from fastloss._kernels.math.log cimport log1p_or_redo
from fastloss._kernels.simd cimport *


cdef enum:  # The scratch arrays, of which the first two also number the softmaxes.
    STUDENT  # Its exponentials.
    TEACHER  # Its exponentials, and then the slopes.
    RATIOS  # The logarithms of q/p, and then the Hessian's terms.

cdef enum:
    EXPONENTIALS_IN_SCRATCH = 1

include "groups.pxi"
include "normalise.pxi"
include "curvature.pxi"


cdef cppclass Totals[V]:
    V value
    V minor_slope  # Without the dominant class's, which would swamp the rest.
    V major_slope
    V impossible  # Counts the classes that make the value infinite.


cdef inline Lanes huge_ratio(Lanes like) noexcept nogil:
    """A logarithm that could lift a probability which has underflowed, despite the headroom."""
    return by_precision(like, 2.0 ** 35, 2.0 ** 75)


cdef inline Lanes subtraction_error(Lanes a, Lanes b) noexcept nogil:
    """The exact a - b, less the rounded one."""
    cdef Lanes difference = a - b
    cdef Lanes from_b = a - difference
    return (a - (difference + from_b)) + (from_b - b)


cdef inline Lanes log_ratio_of_totals(Softmax[Lanes]* q, Softmax[Lanes]* p) noexcept nogil:
    """q's `excess` less p's, which keeps its digits where both are confident."""
    cdef Lanes of_q = q.others / q.largest, of_p = p.others / p.largest
    cdef Lanes lead = of_q - of_p
    cdef Lanes size = log1p_or_redo(magnitude(lead) / (smaller(of_q, of_p) + 1.0))
    return times_sign(size, lead)


cdef cppclass Side[V]:
    # One of the two distributions, p and q.
    const void* logits
    const void* exponentials
    Softmax[V]* softmax


cdef inline Side[Lanes] side_of(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* softmaxes, int which
) noexcept nogil:
    cdef Side[Lanes] side
    side.logits = rows.block.at[<int>PRED] if which == STUDENT else rows.block.at[<int>TRUTH]
    side.exponentials, side.softmax = scratch_array(walk, rows, which), softmaxes + which
    return side


cdef Lanes put_log_ratios(
    Settings settings, Walk* walk, Rows[Lanes]* rows, Side[Lanes] p, Side[Lanes] q
) noexcept nogil:
    """Leaves log(q/p) in scratch. Returns the count of the classes that make KL(p, q) infinite."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef void* ratios = scratch_array(walk, rows, RATIOS)
    cdef double inverse_temperature = 1 / settings.temperature
    cdef Lanes offsets = log_ratio_of_totals(q.softmax, p.softmax)
    cdef Lanes x, z_p, z_q, shift, shift_error, offset, count, by_gaps, of_p
    cdef Softmax[Lanes] p_part, q_part
    cdef Partials[Lanes] counts
    cdef Mask[Lanes] infinite
    cdef bint has_counted = False
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &counts)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        p_part = member_softmax(walk, rows, p.softmax)
        q_part = member_softmax(walk, rows, q.softmax)
        shift, shift_error = q_part.top - p_part.top, subtraction_error(q_part.top, p_part.top)
        offset, count = of_member(walk, rows, &offsets), rows.zero
        for step in range(rows.steps):
            # Past the last class the exponentials are 0, so any finite logit will do.
            z_p = get(walk, rows, p.logits, step, p_part.top)
            z_q = get(walk, rows, q.logits, step, q_part.top)
            # These differences are exact, whatever offsets the logits have.
            x = ((z_q - z_p) - shift) + (subtraction_error(z_q, z_p) - shift_error)
            x = mul_add(x, inverse_temperature, -offset)
            if unlikely(not all_lanes(magnitude(x) < huge_ratio(x))):
                by_gaps = gap(z_p, &p_part) - gap(z_q, &q_part)
                x = where(not_finite(x), mul_add(by_gaps, inverse_temperature, -offset), x)
                # Any x that is not near serves where it is multiplied by 0, or not needed.
                of_p = get_scratch(walk, rows, p.exponentials, step)
                if settings.formula == JENSEN_SHANNON:
                    x = where(not_finite(x), where(of_p == 0.0, 2.0, splat(x, -2.0)), x)
                else:
                    infinite = is_impossible(z_q, &q_part) & ~is_impossible(z_p, &p_part)
                    redo_steps(walk, rows, (
                        (magnitude(x) >= huge_ratio(x)) & ~infinite
                        & (of_p < by_precision(x, 2.0 ** -100, 2.0 ** -990))
                        & (gap(z_p, &p_part) * inverse_temperature < by_precision(x, 200, 1500))
                    ))
                    x = where(infinite | (of_p == 0.0), 2.0, x)
                    count = count + folded_step(walk, where(infinite, 1.0, rows.zero))
                    has_counted = True
            put_scratch(walk, rows, ratios, step, x)
        store_partial(walk, rows, count, &counts)
    return sums_of(walk, rows, &counts) if has_counted else rows.zero


cdef void sum_terms(
    Formula formula, Walk* walk, Rows[Lanes]* rows, Side[Lanes] of_p, Side[Lanes] of_q,
    Totals[Lanes]* totals,
) noexcept nogil:
    """Leaves the slopes in scratch, and for a Hessian its terms."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef bint p_is_student = formula == REVERSE_KL or formula == SOFTMAX_ENTROPY, has_dominant
    cdef Side[Lanes] student = of_p if p_is_student else of_q
    cdef void* slopes = scratch_array(walk, rows, TEACHER)
    cdef void* ratios = scratch_array(walk, rows, RATIOS)
    cdef Lanes p_scales = 1.0 / of_p.softmax.total, q_scales = 1.0 / of_q.softmax.total
    cdef Lanes p, q, x, p_scale, q_scale, major
    cdef Mask[Lanes] dominant
    cdef Softmax[Lanes] part
    cdef Partials[Lanes] values, minors, majors
    cdef Sum[Lanes] value, minor
    cdef DivergenceTerm[Lanes] t
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &values)
    clear_partials(walk, rows, &minors)
    clear_partials(walk, rows, &majors)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part = member_softmax(walk, rows, student.softmax)
        p_scale, q_scale = of_member(walk, rows, &p_scales), of_member(walk, rows, &q_scales)
        has_dominant = any_lane(part.dominant_threshold < INFINITY)
        value = minor = empty_sum(x)
        major = rows.zero
        for step in range(rows.steps):
            p = get_scratch(walk, rows, of_p.exponentials, step) * p_scale
            if formula == SOFTMAX_ENTROPY:
                x = gap(logit(walk, rows, of_p.logits, step), &part)
                t.value = t.slope = mul_or_zero(p, x)
            else:
                q = get_scratch(walk, rows, of_q.exponentials, step) * q_scale
                x = get_scratch(walk, rows, ratios, step)
                if formula == JENSEN_SHANNON:
                    t = jensen_shannon_term(p, q, x)
                else:
                    t = kl_term(p, q, x, p_is_student)
            put_scratch(walk, rows, slopes, step, t.slope)
            if unlikely(rows.block.at[<int>HESS] != NULL):
                x = t.slope
                if formula == JENSEN_SHANNON:
                    x = mul_add(div_or_zero(p, p + q) * 0.5, q, x)
                put_scratch(walk, rows, ratios, step, without_headroom(x))
            add_step(walk, t.value, &value, step)
            if has_dominant:
                dominant = dominates(get_scratch(walk, rows, student.exponentials, step), &part)
                major = major + folded_step(walk, where(dominant, t.slope, 0.0))
                t.slope = where(dominant, 0.0, t.slope)
            add_step(walk, t.slope, &minor, step)
        store_partial_sum(walk, rows, &value, &values)
        store_partial_sum(walk, rows, &minor, &minors)
        store_partial(walk, rows, major, &majors)
    totals.value = without_headroom(sums_of(walk, rows, &values))
    totals.minor_slope = without_headroom(sums_of(walk, rows, &minors))
    totals.major_slope = without_headroom(sums_of(walk, rows, &majors))


cdef inline Lanes corrected_value(Formula formula, Lanes value, Lanes slope) noexcept nogil:
    """Takes out the second-order effect of the rounding in the ratio of the totals.

    That error shows in the sum of the slopes. It matters only to a value below eps.
    """
    cdef Lanes residual = slope if formula == FORWARD_KL else slope - value
    cdef Lanes effect = residual * residual * (2.0 if formula == JENSEN_SHANNON else 0.5)
    cdef Mask[Lanes] shows = value < by_precision(value, FLT_EPSILON, DBL_EPSILON)
    return where(shows, larger(value - effect, 0.0), value)


cdef void put_gradient(
    const Settings* settings, Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s,
    Totals[Lanes]* totals,
) noexcept nogil:
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef const void* exponentials = scratch_array(walk, rows, STUDENT)
    cdef const void* slopes = scratch_array(walk, rows, TEACHER)
    cdef Lanes factors = without_headroom(weighted(rows, rows.zero + settings.temperature))
    cdef Lanes rates = (totals.minor_slope + totals.major_slope) / s.total
    # a (1 - q) - q times the other slopes.
    cdef Lanes at_dominants = (
        totals.major_slope * (s.others / s.total) - totals.minor_slope * (s.largest / s.total)
    )
    cdef Lanes negligibles = rows.zero, factor, rate, at_dominant, negligible, threshold, x, grad
    cdef Py_ssize_t member, step
    if Lanes is not wide:  # Below this the product is subnormal: slow, and allowed to be 0.
        negligibles = smallest_normal(x) / magnitude(factors)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        factor, rate = of_member(walk, rows, &factors), of_member(walk, rows, &rates)
        at_dominant = of_member(walk, rows, &at_dominants)
        negligible = of_member(walk, rows, &negligibles)
        threshold = of_member(walk, rows, &s.dominant_threshold)
        for step in range(rows.steps):
            x = get_scratch(walk, rows, exponentials, step)
            grad = minus_mul_add(x, rate, get_scratch(walk, rows, slopes, step))
            grad = where(x > threshold, at_dominant, grad)
            grad = where(magnitude(grad) < negligible, 0.0, grad) * factor
            put_result(walk, rows, rows.block.at[<int>GRAD], step, grad)


cdef void put_infinite_gradient(
    Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* softmaxes, Lanes* impossible
) noexcept nogil:
    """Reverse KL's limit where the student has a class that the teacher rules out."""
    cdef void* array = rows.block.at[<int>GRAD]
    cdef Softmax[Lanes] student, teacher
    cdef Lanes limit, z
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        student = member_softmax(walk, rows, softmaxes + <int>STUDENT)
        teacher = member_softmax(walk, rows, softmaxes + <int>TEACHER)
        for step in range(rows.steps):
            z = logit(walk, rows, rows.block.at[<int>TRUTH], step)
            limit = where(is_impossible(z, &teacher), INFINITY, splat(z, -INFINITY))
            z = logit(walk, rows, rows.block.at[<int>PRED], step)
            limit = mul_or_zero(of_member(walk, rows, &rows.factor), limit)
            put_result(walk, rows, array, step, where(
                (of_member(walk, rows, impossible) > 0.0) & ~is_impossible(z, &student),
                limit, get(walk, rows, array, step, z),
            ))


cdef inline Hessian[Lanes] hessian_of(
    Formula formula, Walk* walk, Rows[Lanes]* rows, Totals[Lanes]* totals
) noexcept nogil:
    cdef Hessian[Lanes] h
    cdef double own_factor = 1 if formula == REVERSE_KL else -1 if formula == SOFTMAX_ENTROPY else 0
    h.outer, h.label_term = 0, rows.zero
    h.exponentials = scratch_array(walk, rows, STUDENT)
    h.terms = scratch_array(walk, rows, RATIOS)
    h.has_terms = formula != FORWARD_KL and not rows.block.stand_in
    if h.has_terms:
        h.fisher = own_factor - (totals.minor_slope + totals.major_slope)
        h.fisher = where(totals.impossible > 0.0, NAN, h.fisher)
    else:  # The stand-in is the Hessian that a student equal to its teacher has.
        h.fisher = splat(rows.zero, 0.25 if formula == JENSEN_SHANNON else 1.0)
    return h


cdef Lanes group_losses(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef Softmax[Lanes] softmaxes[2]
    cdef Softmax[Lanes]* student = &softmaxes[<int>STUDENT]
    cdef Totals[Lanes] totals
    cdef Hessian[Lanes] h
    cdef Lanes value
    cdef Side[Lanes] p, q
    cdef bint has_teacher = settings.formula != SOFTMAX_ENTROPY
    cdef bint is_reverse = settings.formula == REVERSE_KL
    cdef int side
    if rows.block.order == CHECK:
        return rows.zero
    for side in range(1 + has_teacher):
        normalise(
            walk, rows, rows.block.at[<int>(PRED if side == STUDENT else TRUTH)],
            1 / settings.temperature, scratch_array(walk, rows, side), &softmaxes[side],
        )
        set_aside_undefined(rows, &softmaxes[side])
    # Reverse KL is forward KL with p and q exchanged. Entropy has only the one.
    p = side_of(walk, rows, student, TEACHER if has_teacher and not is_reverse else STUDENT)
    q = side_of(walk, rows, student, TEACHER if is_reverse else STUDENT)
    totals.impossible = put_log_ratios(settings[0], walk, rows, p, q) if has_teacher else rows.zero
    sum_terms(settings.formula, walk, rows, p, q, &totals)
    if is_reverse:  # There the value is a factor of every class's gradient.
        redo_samples(rows, totals.value >= huge_ratio(value))
    if rows.block.at[<int>HESS]:
        h = hessian_of(settings.formula, walk, rows, &totals)
        put_curvature(walk, rows, student, &h)
    if rows.block.at[<int>GRAD]:
        put_gradient(settings, walk, rows, student, &totals)
    if unlikely(any_lane((totals.impossible > 0.0) & rows.live)):
        accept_limit(rows, totals.impossible > 0.0, splat(value, INFINITY))
        if is_reverse and rows.block.at[<int>GRAD]:
            put_infinite_gradient(walk, rows, student, &totals.impossible)
    if not has_teacher:  # The mean gap, and the largest class's surprisal.
        take_logarithm(value, student)
        return totals.value + student.excess
    value = corrected_value(settings.formula, totals.value, totals.minor_slope + totals.major_slope)
    return value * (settings.temperature * settings.temperature)


cdef void run(const Settings* settings, Block* block) noexcept nogil:
    run_block(settings, block)
