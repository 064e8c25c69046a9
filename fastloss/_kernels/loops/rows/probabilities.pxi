# Losses of a row of probabilities: sums of a target times a logarithm, each of one class alone.

from libc.math cimport INFINITY, NAN, isnan
from libc.string cimport memset

from fastloss._kernels.block cimport (
    CHECK, CURVATURE, DIRECTION, EXTENDED, GRAD, GRADIENT, HESS, PRED, PROBABILITY, SINGLE, TRUTH,
    VALUE, VALUES, WEIGHT, Block,
)
from fastloss._kernels.loops.rows.labels cimport (
    at_label, first_classes, next_classes, put_one_hot, target_at,
)
from fastloss._kernels.loops.rows.partials cimport (
    Partials, clear_partials, folded_step, settle_in_time, store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, Walk, accept_limit, enter, get, members, not_finite, of_member, prefetch_upcoming,
    private_copy, put_result, redo_samples, redo_steps, set_aside_as_nan, weighted,
)
from fastloss._kernels.loops.sums cimport Sum, accumulate, empty_sum
from fastloss._kernels.math.arithmetic cimport by_precision, div_or_zero, mul_or_zero
from fastloss._kernels.math.log cimport log_unit
from fastloss._kernels.math.log_ratio cimport log_ratio_unit
from fastloss._kernels.simd cimport *


include "groups.pxi"
include "targets.pxi"
include "divergences.pxi"


cdef inline bint can_join(const Settings* settings, const Block* block) noexcept nogil:
    """Where nothing tells one sample from the next, short rows fill the lanes as one long row."""
    return not (
        block.pitch or block.precision == EXTENDED or block.labelled or settings.smoothing
        or block.class_weight or block.at[<int>WEIGHT] or block.at[<int>VALUES]
    )


cdef inline Mask[Lanes] is_clipped(Settings settings, Lanes p) noexcept nogil:
    return p < by_precision(p, settings.eps_single, settings.eps)


cdef inline Lanes surprisal_of(Settings settings, Lanes p) noexcept nogil:
    cdef Lanes surprisal = 0.0 - log_unit(p)
    if settings.eps > 0:
        return where(is_clipped(settings, p), settings.minus_log_eps, surprisal)
    return surprisal


cdef inline Lanes cross_entropy_slope(
    Settings settings, Lanes target, Lanes p
) noexcept nogil:
    cdef Lanes slope = div_or_zero(-target, p)
    return where(is_clipped(settings, p), 0.0, slope) if settings.eps > 0 else slope


cdef inline Lanes unless_at_zero(Lanes p, Lanes derivative) noexcept nogil:
    """For finding overflow. At a probability of 0, a derivative is infinite by right."""
    return where(p > 0.0, derivative, 0.0)


cdef void put_true_class_derivatives(
    Settings settings, Walk* walk, Rows[Lanes]* rows, Lanes* p
) noexcept nogil:
    cdef Lanes x = cross_entropy_slope(settings, rows.mass, p[0])
    cdef int slot
    for slot in range(<int>GRAD, <int>HESS + 1):
        if not rows.block.at[slot]:
            continue
        if slot == HESS:
            x = div_or_zero(-x, p[0])
            if rows.block.at[<int>DIRECTION]:
                x = x * at_label(walk, rows, rows.block.at[<int>DIRECTION])
        redo_samples(rows, not_finite(unless_at_zero(p[0], x)))
        put_one_hot(
            walk, rows, rows.block.at[slot],
            where(not_finite(x), x * rows.factor, weighted(rows, x)),
        )


cdef Lanes true_class_loss(Settings settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    """Reads, and checks, only the probability of each sample's true class."""
    cdef Lanes p = at_label(walk, rows, rows.block.at[<int>PRED])
    if unlikely(not all_lanes((p >= 0.0) & (p <= 1.0))):
        if any_lane(((p < 0.0) | (p > 1.0)) & rows.live):
            refuse(rows, PROBABILITY, PRED, lane_as_index(rows.label, 0))
        set_aside_as_nan(rows, p != p)
    if rows.failed or rows.block.order == CHECK:
        return rows.zero
    p = magnitude(p)  # Not -0, which would turn an infinite slope round.
    if rows.block.order != VALUE:
        put_true_class_derivatives(settings, walk, rows, &p)
    if rows.block.order == CURVATURE:
        return rows.zero
    return mul_or_zero(rows.mass, surprisal_of(settings, p))


cdef inline Lanes sum_terms(
    Formula formula, Settings settings, Walk* walk, Rows[Lanes]* rows
) noexcept nogil:
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Lanes factors = weighted(rows, rows.zero + 1.0), overflow = rows.zero
    cdef Lanes factor, classes, target, p, logarithm, x
    cdef bint is_entropy = formula == ENTROPY
    cdef Sum[Lanes] total
    cdef Partials[Lanes] values
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &values)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        total, classes = empty_sum(factors), first_classes(walk, factors)
        factor = of_member(walk, rows, &factors)
        for step in range(rows.steps):
            prefetch_upcoming(walk, rows, step)
            p = magnitude(get(walk, rows, rows.block.at[<int>PRED], step, splat(factor, 1.0)))
            target = p if is_entropy else target_at(walk, rows, settings.smoothing, step, classes)
            classes, logarithm = next_classes(walk, classes), rows.zero
            if is_entropy or (rows.block.order != CURVATURE and any_lane(target != 0.0)):
                if formula == KL_DIVERGENCE:
                    logarithm = log_ratio_unit(target, p)
                else:
                    logarithm = surprisal_of(settings, p)
                accumulate(folded_step(walk, mul_or_zero(target, logarithm)), &total)
            settle_in_time(factor, &total, step)
            if rows.block.order == VALUE:
                continue
            if is_entropy:
                x = logarithm - 1.0
            else:
                x = cross_entropy_slope(settings, target, p)
                overflow = overflow + folded_step(walk, unless_at_zero(p, x))
            if rows.block.at[<int>GRAD]:
                put_result(walk, rows, rows.block.at[<int>GRAD], step, factor * x)
            if unlikely(rows.block.at[<int>HESS] != NULL):
                x = -1.0 / p if is_entropy else div_or_zero(-x, p)
                if rows.block.at[<int>DIRECTION]:
                    x = x * get(walk, rows, rows.block.at[<int>DIRECTION], step, rows.zero)
                overflow = overflow + folded_step(walk, unless_at_zero(p, x))
                put_result(walk, rows, rows.block.at[<int>HESS], step, factor * x)
        store_partial_sum(walk, rows, &total, &values)
    redo_steps(walk, rows, not_finite(overflow))
    return sums_of(walk, rows, &values)


cdef Lanes all_classes_loss(Settings settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    """The loop is short, so tests for the formula inside it would show in its time."""
    if Lanes is wide:
        return sum_terms(settings.formula, settings, walk, rows)
    elif settings.formula == CATEGORICAL_CROSS_ENTROPY:
        return sum_terms(CATEGORICAL_CROSS_ENTROPY, settings, walk, rows)
    settings.smoothing = settings.eps = 0  # As they are, but now the compiler knows.
    settings.formula = ENTROPY if settings.formula == ENTROPY else KL_DIVERGENCE
    return sum_terms(settings.formula, settings, walk, rows)


cdef FastLanes ordinary_losses(Formula formula, Walk* walk, Rows[FastLanes]* rows) noexcept nogil:
    """Of KL or entropy, in one pass. NaN for the rows that need more care."""
    cdef const void* truth = rows.block.at[<int>TRUTH]
    cdef const void* pred = rows.block.at[<int>PRED]
    cdef void* grad = rows.block.at[<int>GRAD]
    if formula == ENTROPY:
        return 0.0 - sum_logarithms(walk, rows, pred, NULL, grad, False, True)
    return sum_logarithms(walk, rows, truth, pred, grad, True, True)


cdef Lanes group_losses(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef Lanes value
    cdef Mask[Lanes] has_nan = rows.zero != 0.0
    if Lanes is not wide and (rows.block.order == VALUE or rows.block.order == GRADIENT):
        if settings.formula != CATEGORICAL_CROSS_ENTROPY and not rows.block.labelled:
            value = ordinary_losses(settings.formula, walk, rows)
            if not any_lane(not_finite(value) & rows.live):
                return value
    if not read_targets(walk, rows) or not rows.block.at[<int>PRED]:
        return rows.zero
    if rows.block.labelled and settings.smoothing == 0:
        value = true_class_loss(settings[0], walk, rows)
    else:
        has_nan = check_probabilities(walk, rows, PRED, PROBABILITY) == 1.0
        if rows.failed or rows.block.order == CHECK:
            return rows.zero
        if not can_join(settings, &rows.block):
            set_aside_as_nan(rows, has_nan)
        value = all_classes_loss(settings[0], walk, rows)
    # No sum of finite terms overflows here, so what is not finite met a probability of 0 or NaN.
    if unlikely(any_lane(not_finite(value) | has_nan)):
        accept_limit(rows, not_finite(value) | has_nan, where(has_nan, NAN, splat(value, INFINITY)))
    return value


cdef inline bint is_nan_at(FastLanes like, const void* array, Py_ssize_t at) noexcept nogil:
    if FastLanes is f32:
        return isnan((<const float*>array)[at])
    else:
        return isnan((<const double*>array)[at])


cdef void spread_nan(FastLanes* tag, Block* block) noexcept nogil:
    """After a joined run: a NaN spoils the derivatives of its whole row."""
    cdef const void* probabilities = block.at[<int>PRED]
    cdef FastLanes p
    cdef Py_ssize_t at = 0, start, stop, end = block.count * block.classes, size = itemsize(p)
    cdef int slot
    while at < end:
        p = load_first(splat(p, 0.0), probabilities, at, min(end - at, width(p)))
        if not any_lane(p != p):
            at += width(p)
            continue
        while not is_nan_at(p, probabilities, at):
            at += 1
        start = at - at % block.classes
        stop = start + block.classes
        while stop < end and is_nan_at(p, probabilities, stop):
            stop += block.classes
        for slot in range(<int>GRAD, <int>HESS + 1):
            if block.at[slot]:  # A float of any size whose bits are all set is a NaN.
                memset(<char*>block.at[slot] + start * size, 0xFF, (stop - start) * size)
        at = stop


cdef void run(const Settings* settings, Block* block) noexcept nogil:
    cdef Py_ssize_t count = block.count, classes = block.classes
    if not can_join(settings, block):
        run_block(settings, block)
        return
    block.count, block.classes = 1, count * classes
    run_block(settings, block)
    block.count, block.classes, block.mass = count, classes, count
    if block.met_limits and isnan(block.total) and block.order != VALUE:
        if block.precision == SINGLE:
            spread_nan(<f32*>NULL, block)
        else:
            spread_nan(<f64*>NULL, block)
