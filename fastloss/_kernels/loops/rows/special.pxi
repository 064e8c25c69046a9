# The row functions of `fastloss.special`. An array result goes where a loss puts its gradient.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.block cimport CHECK, GRAD, PRED, SIGNS, TRUTH, Block
from fastloss._kernels.loops.rows.partials cimport (
    Partials, add_step, clear_partials, maxima_of, store_partial_max, store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.softmax cimport (
    Scaling, Softmax, centre_on, exponential, gap, member_scaling, member_softmax, scaled,
    scaling_by, set_aside_undefined, take_logarithm,
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, Walk, accept_limit, enter, evens_first, get, members, not_finite, prefetch_upcoming,
    private_copy, put_result, put_samples, redo_samples,
)
from fastloss._kernels.loops.sums cimport Sum, empty_sum
from fastloss._kernels.math.log cimport log1p_or_redo, log_or_redo
from fastloss._kernels.simd cimport *


cdef enum:
    EXPONENTIALS_IN_SCRATCH = 0

include "groups.pxi"
include "normalise.pxi"


cdef void put_softmax(Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s) noexcept nogil:
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef void* array = rows.block.at[<int>GRAD]
    cdef Lanes x = 1.0 / s.total
    cdef Scaling[Lanes] scalings = scaling_by(x), scaling
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        if enter(walk, rows, evens_first(walk, rows, member)):
            scaling = member_scaling(walk, rows, &scalings)
            for step in range(rows.steps):
                x = get(walk, rows, array, step, rows.zero)
                put_result(walk, rows, array, step, scaled(x, &scaling))


cdef void put_log_softmax(Walk* walk, Rows[Lanes]* rows, Softmax[Lanes]* s) noexcept nogil:
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Softmax[Lanes] part
    cdef Py_ssize_t member, step
    cdef Lanes x
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            part = member_softmax(walk, rows, s)
            for step in range(rows.steps):
                x = gap(logit(walk, rows, rows.block.at[<int>PRED], step), &part)
                put_result(walk, rows, rows.block.at[<int>GRAD], step, (0.0 - x) - part.excess)


cdef inline Lanes logit_unless_unscaled(
    Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes b
) noexcept nogil:
    return where(b == 0.0, -INFINITY, logit(walk, rows, rows.block.at[<int>PRED], step))


cdef Lanes largest_scaled_logits(Walk* walk, Rows[Lanes]* rows, bint nan_only) noexcept nogil:
    """Or, with `nan_only`, 1 for the rows in which a NaN counts."""
    cdef Partials[Lanes] tops
    cdef Lanes top, b, z
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &tops)
    for member in range(members(walk, rows)):
        enter(walk, rows, member)
        top = splat(top, -INFINITY)
        for step in range(rows.steps):
            b = get(walk, rows, rows.block.at[<int>TRUTH], step, rows.zero)
            z = logit_unless_unscaled(walk, rows, step, b)
            top = larger(top, where((z != z) | (b != b), 1.0, rows.zero) if nan_only else z)
        store_partial_max(walk, rows, top, &tops)
    return maxima_of(walk, rows, &tops)


cdef Lanes scaled_logsumexp(Walk* walk, Rows[Lanes]* rows, Lanes* total) noexcept nogil:
    """log|sum(b * exp(z))| for b in TRUTH. `total` gets a number with the sign of that sum."""
    cdef Softmax[Lanes] s, part
    cdef Sum[Lanes] on_top, others
    cdef Partials[Lanes] leads, rests
    cdef Lanes lead, rest, whole, b, z
    cdef Py_ssize_t member, step
    centre_on(largest_scaled_logits(walk, rows, False), 1, &s)
    clear_partials(walk, rows, &leads)
    clear_partials(walk, rows, &rests)
    for member in range(members(walk, rows)):
        enter(walk, rows, member)
        part = member_softmax(walk, rows, &s)
        on_top = others = empty_sum(b)
        for step in range(rows.steps):
            prefetch_upcoming(walk, rows, step)
            b = get(walk, rows, rows.block.at[<int>TRUTH], step, rows.zero)
            z = logit_unless_unscaled(walk, rows, step, b)
            add_step(walk, where(z == part.top, b, 0.0), &on_top, step)
            add_step(walk, where(z == part.top, 0.0, b * exponential(z, 1, &part)), &others, step)
        store_partial_sum(walk, rows, &on_top, &leads)
        store_partial_sum(walk, rows, &others, &rests)
    lead, rest = sums_of(walk, rows, &leads), sums_of(walk, rows, &rests)
    rest = rest / exponential(s.top, 1, &s)
    lead = where(s.top == -INFINITY, lead * 0.0, lead)
    whole = lead + rest
    total[0] = whole
    if Lanes is not wide and unlikely(any_lane(not_finite(whole) | (whole == 0.0))):
        # Terms that overflowed, or cancelled to 0, need wider lanes.
        redo_samples(rows, (
            (not_finite(whole) | ((whole == 0.0) & (s.top > -INFINITY)))
            & (largest_scaled_logits(walk, rows, True) == 0.0)
        ))
    return s.top + where(
        magnitude(rest) < magnitude(lead) * 0.5,
        log_or_redo(magnitude(lead)) + log1p_or_redo(rest / lead),
        log_or_redo(magnitude(whole)),
    )


cdef Lanes group_losses(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef void* exponentials = rows.block.at[<int>GRAD] if settings.formula == SOFTMAX else NULL
    cdef Softmax[Lanes] s
    cdef Lanes result, total
    if rows.block.order == CHECK:
        return rows.zero
    if rows.block.at[<int>TRUTH]:
        result = scaled_logsumexp(walk, rows, &total)
        result = where(total == total, result, NAN)
        if not rows.block.at[<int>SIGNS]:
            result = where(total < 0.0, NAN, result)
    else:
        normalise(walk, rows, rows.block.at[<int>PRED], 1, exponentials, &s)
        if settings.formula != SOFTMAX:
            take_logarithm(result, &s)
        if settings.formula != LOGSUMEXP:
            set_aside_undefined(rows, &s)
            if settings.formula == SOFTMAX:
                put_softmax(walk, rows, &s)
            else:
                put_log_softmax(walk, rows, &s)
            return rows.zero
        result = s.top + s.excess
        total = where(result > -INFINITY, 1.0, rows.zero) if rows.block.at[<int>SIGNS] else result
    if unlikely(any_lane(not_finite(result))):
        accept_limit(rows, not_finite(result), result)
    if rows.block.at[<int>SIGNS]:
        total = where(total > 0.0, 1.0, where(total < 0.0, -1.0, total))
        put_samples(rows, SIGNS, where(result == result, total, result))
    return result


cdef void run(const Settings* settings, Block* block) noexcept nogil:
    run_block(settings, block)
