# Validation of distributions, and what the truth adds to the mean's denominator.

from fastloss._kernels.block cimport TARGET_PROBABILITY, TRUTH, Domain, Slot
from fastloss._kernels.loops.rows.labels cimport class_weight, weight_of_label
from fastloss._kernels.loops.rows.partials cimport (
    Partials, add_step, clear_partials, maxima_of, store_partial_max, store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.walk cimport ClassLanes, Rows, Walk, enter, get, members
from fastloss._kernels.loops.sums cimport Sum, empty_sum
from fastloss._kernels.simd cimport *


cdef inline FastLanes with_signs_of(FastLanes signs, FastLanes x) noexcept nogil:
    """From +0 to 1, and nowhere else, neither a float's bits nor 1's less those are negative."""
    return or_bits(signs, or_bits(x, subtract_bits(splat(x, 1.0), x)))


cdef inline bint are_plain_probabilities(
    Walk* walk, Rows[Lanes]* rows, const void* array
) noexcept nogil:
    """The quick test. ClassLanes reads the group's rows as one run, skipped samples included."""
    cdef Lanes signs = rows.zero, one = splat(signs, 1.0)
    cdef Py_ssize_t step, at = rows.group_start, stop = at + rows.filled * rows.block.classes
    if Lanes is wide:
        return False
    elif Walk is ClassLanes:
        while at + width(one) < stop:
            signs = with_signs_of(signs, load(one, array, at))
            at += width(one)
        signs = with_signs_of(signs, load_first(one, array, at, stop - at))
        return all_lanes(times_sign(one, signs) > 0.0)
    else:
        enter(walk, rows, 0)
        for step in range(rows.steps):
            signs = with_signs_of(signs, get(walk, rows, array, step, one))
        return all_lanes((times_sign(one, signs) > 0.0) | ~rows.live)


cdef Lanes rank_rows(Walk* walk, Rows[Lanes]* rows, Slot slot, Domain domain) noexcept nogil:
    cdef const void* array = rows.block.at[<int>slot]
    cdef double rank_of_nan = 2 if domain == TARGET_PROBABILITY else 1  # Rank 2 is a fault.
    cdef Partials[Lanes] ranks
    cdef Py_ssize_t member, step
    cdef Lanes x, rank
    clear_partials(walk, rows, &ranks)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            rank = rows.zero
            for step in range(rows.steps):
                x = get(walk, rows, array, step, rows.zero)
                x = where((x < 0.0) | (x > 1.0), 2.0, where(x != x, rank_of_nan, rows.zero))
                rank = larger(rank, x)
                if Lanes is wide and any_lane(x == 2.0):
                    refuse(rows, domain, slot, step)
                    return rows.zero
            store_partial_max(walk, rows, rank, &ranks)
    rank = maxima_of(walk, rows, &ranks)
    rows.failed |= any_lane(rows.live & (rank == 2.0))
    return rank


cdef inline Lanes check_probabilities(
    Walk* walk, Rows[Lanes]* rows, Slot slot, Domain domain
) noexcept nogil:
    """Refuses live rows with a number outside `domain`. Returns 1 for those with a NaN, else 0."""
    if unlikely(not are_plain_probabilities(walk, rows, rows.block.at[<int>slot])):
        return rank_rows(walk, rows, slot, domain)
    return rows.zero


cdef Lanes class_mass(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    """sum(class_weight * y)"""
    cdef Lanes y
    cdef Sum[Lanes] total
    cdef Partials[Lanes] masses
    cdef Py_ssize_t member, step
    if rows.block.labelled:
        return weight_of_label(walk, rows)
    clear_partials(walk, rows, &masses)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            total = empty_sum(rows.zero)
            for step in range(rows.steps):
                y = get(walk, rows, rows.block.at[<int>TRUTH], step, rows.zero)
                add_step(walk, y * class_weight(walk, rows, step), &total, step)
            store_partial_sum(walk, rows, &total, &masses)
    return sums_of(walk, rows, &masses)


cdef inline bint read_targets(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    """False if they are not valid."""
    if rows.block.at[<int>TRUTH] and not rows.block.labelled:
        check_probabilities(walk, rows, TRUTH, TARGET_PROBABILITY)
    if rows.block.class_weight:
        rows.mass = class_mass(walk, rows)
    return not rows.failed
