# The multiclass hinge of Crammer and Singer: max(0, 1 + the best other score - the true class's).

from libc.math cimport INFINITY

from fastloss._kernels.block cimport GRAD, HESS, PRED
from fastloss._kernels.loops.rows.labels cimport (
    at_label, first_classes, is_label, next_classes, put_at_label, unless_label
)
from fastloss._kernels.loops.rows.partials cimport (
    Partials, clear_partials, folded_step, maxima_of, store_partial, store_partial_max, sums_of
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, Walk, accept_limit, enter, get, members, not_finite, of_member, prefetch_upcoming,
    private_copy, put_result, set_aside_as_nan, weighted,
)
from fastloss._kernels.loops.sums cimport addition_error
from fastloss._kernels.simd cimport *


cdef void put_constant(Walk* walk, Rows[Lanes]* rows, void* array, Lanes* x) noexcept nogil:
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            for step in range(rows.steps):
                put_result(walk, rows, array, step, of_member(walk, rows, x))


cdef inline Lanes rival_at(
    Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes classes
) noexcept nogil:
    cdef Lanes absent = splat(classes, -INFINITY)
    cdef Lanes z = get(walk, rows, rows.block.at[<int>PRED], step, absent)
    return where(is_label(walk, rows, classes), absent, z)


cdef Lanes best_rivals(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    """Rows with a NaN among them are set aside."""
    cdef Partials[Lanes] tops, flags
    cdef Lanes top, classes, z
    cdef Mask[Lanes] has_nan
    cdef Py_ssize_t member, step
    cdef bint any_nan = False
    clear_partials(walk, rows, &tops)
    clear_partials(walk, rows, &flags)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        top, classes, has_nan = splat(z, -INFINITY), first_classes(walk, z), rows.zero != 0.0
        for step in range(rows.steps):
            prefetch_upcoming(walk, rows, step)
            z = rival_at(walk, rows, step, classes)
            top, has_nan, classes = larger(top, z), has_nan | (z != z), next_classes(walk, classes)
        any_nan |= any_lane(has_nan)
        store_partial_max(walk, rows, top, &tops)
        store_partial_max(walk, rows, where(has_nan, 1.0, rows.zero), &flags)
    if unlikely(any_nan):
        set_aside_as_nan(rows, maxima_of(walk, rows, &flags) == 1.0)
    return maxima_of(walk, rows, &tops)


cdef Lanes put_hinge_slopes(
    Walk* walk, Rows[Lanes]* rows, Lanes* best, Lanes* of_rival, Lanes* of_label
) noexcept nogil:
    """Returns how many rivals are the best."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef void* grad = rows.block.at[<int>GRAD]
    cdef Partials[Lanes] ties
    cdef Lanes count, classes, top, slope, is_best
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &ties)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        count, classes = rows.zero, first_classes(walk, top)
        top, slope = of_member(walk, rows, best), of_member(walk, rows, of_rival)
        for step in range(rows.steps):
            is_best = where(rival_at(walk, rows, step, classes) == top, 1.0, rows.zero)
            count = count + folded_step(walk, is_best)
            is_best = is_best * slope
            put_result(
                walk, rows, grad, step, unless_label(walk, rows, classes, is_best, of_label[0])
            )
            classes = next_classes(walk, classes)
        put_at_label(walk, rows, grad, of_label)
        store_partial(walk, rows, count, &ties)
    return sums_of(walk, rows, &ties)


cdef Lanes multiclass_hinge(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef Lanes own = at_label(walk, rows, rows.block.at[<int>PRED]), best = best_rivals(walk, rows)
    cdef Lanes shortfall = (best - own) + 1.0, slope, of_label, ties
    if unlikely(any_lane(not_finite(shortfall))):
        set_aside_as_nan(rows, shortfall != shortfall)
        accept_limit(rows, (best == INFINITY) | (own == -INFINITY), splat(own, INFINITY))
    # Near the kink the 1 cancels, and what the subtraction rounded away would show.
    shortfall = where(not_finite(shortfall), shortfall, shortfall + addition_error(best, -own))
    if rows.block.at[<int>GRAD]:
        slope = weighted(rows, where(shortfall > 0.0, 1.0, rows.zero))
        of_label = 0.0 - slope
        ties = put_hinge_slopes(walk, rows, &best, &slope, &of_label)
        if unlikely(any_lane(rows.live & (ties > 1.0) & (shortfall > 0.0))):  # They share it.
            slope = slope / larger(ties, 1.0)
            put_hinge_slopes(walk, rows, &best, &slope, &of_label)
    if rows.block.at[<int>HESS]:
        slope = weighted(rows, splat(own, rows.block.class_factor if rows.block.stand_in else 0))
        put_constant(walk, rows, rows.block.at[<int>HESS], &slope)
    return where(shortfall > 0.0, shortfall, 0.0)
