# The two passes that find a row's softmax: its largest logit, then its exponentials and their sum.
#
# The family sets EXPONENTIALS_IN_SCRATCH: whether they are kept there, or in one of its results.

from libc.math cimport INFINITY, NAN, frexp

from fastloss._kernels.loops.rows.partials cimport (
    STRIP, Partials, Strip, clear_partials, maxima_of, store_partial, store_partial_max,
    store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.softmax cimport (
    Softmax, centre_on, exponential, member_softmax, without_headroom,
)
from fastloss._kernels.loops.rows.walk cimport (
    ClassLanes, Rows, SampleLanes, Walk, enter, get, members, of_member, prefetch_upcoming,
    private_copy, put, put_scratch, redo_samples,
)
from fastloss._kernels.loops.sums cimport Sum, accumulate, empty_sum, settle
from fastloss._kernels.simd cimport *


cdef inline Lanes logit(
    Walk* walk, Rows[Lanes]* rows, const void* logits, Py_ssize_t step
) noexcept nogil:
    return get(walk, rows, logits, step, splat(rows.zero, -INFINITY))


cdef Lanes largest_logits(Walk* walk, Rows[Lanes]* rows, const void* logits) noexcept nogil:
    cdef Lanes even, odd  # Two chains, as each comparison waits for the last.
    cdef Partials[Lanes] tops
    cdef Py_ssize_t member, step, at, last
    clear_partials(walk, rows, &tops)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        even = odd = splat(even, -INFINITY)
        at, last = rows.start, rows.start + rows.whole_steps * rows.stride
        for step in range(rows.whole_steps, rows.steps):
            odd = larger(odd, load_first(odd, logits, at + step * rows.stride, rows.tail))
        while at + rows.stride < last:
            even = larger(even, load(even, logits, at))
            odd = larger(odd, load(odd, logits, at + rows.stride))
            at += 2 * rows.stride
        if at < last:
            even = larger(even, load(even, logits, at))
        store_partial_max(walk, rows, larger(even, odd), &tops)
    return maxima_of(walk, rows, &tops)


cdef inline void add_exponential(
    Walk* walk, Lanes x, Lanes* largest, Lanes* ties, Sum[Lanes]* others
) noexcept nogil:
    cdef Lanes ahead = largest[0], count = ties[0]
    if Walk is SampleLanes:  # A lane sees its whole row, so it adds whichever is not ahead.
        accumulate(at_most(x, ahead), others)
        largest[0] = larger(ahead, x)
    else:
        ties[0] = count + folded(where(x == ahead, splat(x, 1.0), 0.0))
        accumulate(folded(where(x == ahead, 0.0, x)), others)


cdef void sum_exponentials(
    Walk* walk, Rows[Lanes]* rows, const void* logits, double inverse_temperature, void* kept,
    Softmax[Lanes]* s,
) noexcept nogil:
    """Sets `largest` and `others`."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Softmax[Lanes] part
    cdef Sum[Lanes] others
    cdef Partials[Lanes] all_others, all_ties
    cdef Lanes largest = rows.zero, its_largest = largest, ties, x
    cdef Strip[Lanes] strip
    cdef Py_ssize_t member, first, step, stop
    if Walk is ClassLanes:
        largest = exponential(s.top, inverse_temperature, s)
    clear_partials(walk, rows, &all_others)
    clear_partials(walk, rows, &all_ties)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        part, others, ties = member_softmax(walk, rows, s), empty_sum(largest), rows.zero
        its_largest = of_member(walk, rows, &largest)
        stop = 0
        while stop < rows.steps:
            first, stop = stop, min(stop + STRIP, rows.steps)
            for step in range(first, stop):
                prefetch_upcoming(walk, rows, step)
                x = exponential(logit(walk, rows, logits, step), inverse_temperature, &part)
                strip.steps[step - first] = x
            if first:
                settle(x, &others)
            for step in range(first, stop):
                x = strip.steps[step - first]
                if EXPONENTIALS_IN_SCRATCH:
                    put_scratch(walk, rows, kept, step, x)
                elif not unlikely(kept == NULL):
                    put(walk, rows, kept, step, x)
                add_exponential(walk, x, &its_largest, &ties, &others)
        store_partial_sum(walk, rows, &others, &all_others)
        store_partial(walk, rows, ties, &all_ties)
    s.largest = largest if Walk is ClassLanes else its_largest
    s.others = sums_of(walk, rows, &all_others)
    if Walk is ClassLanes:
        ties = sums_of(walk, rows, &all_ties)
        if Lanes is f32:  # It stops counting there.
            redo_samples(rows, (ties >= 16777216.0) & (s.others == s.others))
        s.others = mul_add(ties - 1.0, largest, s.others)


cdef inline void normalise(
    Walk* walk, Rows[Lanes]* rows, const void* logits, double inverse_temperature, void* kept,
    Softmax[Lanes]* s,
) noexcept nogil:
    """Leaves each class's `exponential` in the array `kept`, unless that is NULL."""
    cdef Mask[Lanes] confident
    cdef int exponent
    cdef bint is_exact = frexp(inverse_temperature, &exponent) == 0.5
    centre_on(largest_logits(walk, rows, logits), inverse_temperature if is_exact else NAN, s)
    sum_exponentials(walk, rows, logits, inverse_temperature, kept, s)
    s.total = without_headroom(s.others + s.largest)
    confident = s.others * 1.125 < s.largest
    s.dominant_threshold = where(confident, (s.others + s.largest) * 0.5, INFINITY)
