# The continuous ranked probability score of an ensemble, from its sorted members.
#
# Each lane holds one ensemble, and a sorting network sorts them all at once. PARAMETER, if present,
# is 1 for the members that are left out. Ensembles that are large, or too few to fill the lanes,
# go one by one.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from fastloss._kernels.arrays.sorting cimport key_of, sort_keys, sort_pairs, value_of
from fastloss._kernels.block cimport GRAD, HESS, PARAMETER, PRED, TRUTH
from fastloss._kernels.loops.rows.walk cimport (
    ClassLanes, Rows, SampleLanes, Walk, enter, get, get_samples, redo_samples, set_aside_as_nan,
    weighted,
)
from fastloss._kernels.loops.sums cimport Sum, accumulate, by_lane, empty_sum, settle
from fastloss._kernels.math.arithmetic cimport mul_or_redo
from fastloss._kernels.simd cimport *


include "one_ensemble.pxi"

cdef enum:
    MOST_FOR_NETWORK = 1500  # Members. It takes n log^2 n steps.


cdef inline void order_pair(
    FastLanes* x, FastLanes* places, Py_ssize_t i, Py_ssize_t j
) noexcept nogil:
    cdef FastLanes a = x[i], b = x[j], first, second
    x[i], x[j] = smaller(a, b), larger(a, b)
    if places:
        first, second = places[i], places[j]
        places[i], places[j] = where(b < a, second, first), where(b < a, first, second)


cdef inline void order_four(
    FastLanes* x, FastLanes* places, Py_ssize_t i, Py_ssize_t gap, bint from_scratch
) noexcept nogil:
    """Two levels of a merge, or else a whole sort. In registers, it stores half as often."""
    cdef FastLanes own[4]
    cdef FastLanes moved[4]
    cdef FastLanes* own_places = <FastLanes*>moved if places else <FastLanes*>NULL
    own[0], own[1], own[2], own[3] = x[i], x[i + gap], x[i + 2 * gap], x[i + 3 * gap]
    if places:
        moved[0], moved[1] = places[i], places[i + gap]
        moved[2], moved[3] = places[i + 2 * gap], places[i + 3 * gap]
    order_pair(<FastLanes*>own, own_places, 0, 2)
    order_pair(<FastLanes*>own, own_places, 1, 3)
    order_pair(<FastLanes*>own, own_places, 0, 1)
    order_pair(<FastLanes*>own, own_places, 2, 3)
    if from_scratch:
        order_pair(<FastLanes*>own, own_places, 1, 2)
    x[i], x[i + gap], x[i + 2 * gap], x[i + 3 * gap] = own[0], own[1], own[2], own[3]
    if places:
        places[i], places[i + gap] = moved[0], moved[1]
        places[i + 2 * gap], places[i + 3 * gap] = moved[2], moved[3]


cdef inline void merge(
    FastLanes* x, FastLanes* places, Py_ssize_t half, Py_ssize_t n
) noexcept nogil:
    """Batcher's bitonic merge. Pairs that reach past `n` would meet +inf, so they are left out."""
    cdef Py_ssize_t i, gap = half // 4
    for i in range(half, n):
        order_pair(x, places, 2 * half - 1 - i, i)
    while gap:
        i = 0
        while i + gap < n:
            if i + 3 * gap < n:
                order_four(x, places, i, gap, False)
            else:
                if i + 2 * gap < n:
                    order_pair(x, places, i, i + 2 * gap)
                order_pair(x, places, i, i + gap)
            i = ((i | 3 * gap) + 1) & ~(3 * gap)
        half, gap = gap, gap // 4
    for i in range(0, n - 1 if half == 2 else 0, 2):
        order_pair(x, places, i, i + 1)


cdef void sort_lanes(FastLanes* x, FastLanes* places, Py_ssize_t n) noexcept nogil:
    """Depth first, so that all but the last merges stay in cache. `places` move with `x`."""
    cdef Py_ssize_t half = 1
    if n == 4:
        order_four(x, places, 0, 1, True)
    elif n > 1:
        while 2 * half < n:
            half *= 2
        sort_lanes(x, places, half)
        sort_lanes(x + half, places + half if places else places, n - half)
        if places:
            merge(x, places, half, n)
        else:
            merge(x, <FastLanes*>NULL, half, n)


cdef void sort_one(wide* x, wide* places, Py_ssize_t n, int64_t* keys) noexcept nogil:
    cdef int64_t* order = keys + n
    cdef Py_ssize_t i
    cdef wide member
    for i in range(n):
        member = x[i]
        keys[i], order[i] = key_of(first_lane(member)), i
    if places:
        sort_pairs(keys, order, n, order + n)
    else:
        sort_keys(keys, n)
    for i in range(n):
        x[i] = splat(member, value_of(keys[i]))
        if places:
            places[i] = splat(member, <double>order[i])


cdef void read_members(
    Walk* walk, Rows[Lanes]* rows, const void* array, Lanes* x
) noexcept nogil:
    cdef Py_ssize_t i, lane, start, classes = rows.block.classes
    if Walk is SampleLanes:
        enter(walk, rows, 0)
        for i in range(classes):
            x[i] = get(walk, rows, array, i, rows.zero)
    else:
        for lane in range(width(rows.zero)):
            start = rows.group_start + min(lane, rows.filled - 1) * classes
            for i in range(classes):
                store_first_lane(broadcast(rows.zero, array, start + i), x + i, lane)


cdef void scatter_slopes(
    Walk* walk, Rows[Lanes]* rows, const Lanes* slopes, const Lanes* places
) noexcept nogil:
    cdef Py_ssize_t i, lane, start, classes = rows.block.classes
    cdef Py_ssize_t stride = 1 if Walk is ClassLanes else rows.stride
    cdef void* grad = rows.block.at[<int>GRAD]
    for lane in range(rows.filled):
        start = rows.group_start + lane * (classes if Walk is ClassLanes else 1)
        for i in range(classes):
            store_first_lane(
                broadcast(rows.zero, slopes + i, lane), grad,
                start + lane_as_index(places[i], lane) * stride,
            )


cdef void find_slopes(
    Rows[Lanes]* rows, const Lanes* x, Lanes* y, Lanes* count, Lanes* partners, Lanes* slopes
) noexcept nogil:
    """sign(x - y)/count - (members below - members above)/(count*partners), in sorted order."""
    cdef Lanes scale = weighted(rows, 1.0 / (count[0] * partners[0])), rank = rows.zero
    cdef Lanes below = rows.zero, above = rows.zero, slope
    cdef Py_ssize_t i, n = rows.block.classes
    for i in range(n):
        below = where(x[i] == x[max(i - 1, 0)], below, rank)
        slopes[i], rank = below, rank + 1.0
    for i in range(n - 1, -1, -1):
        above = where(x[i] == x[min(i + 1, n - 1)], above, larger(count[0] - rank, 0.0))
        slope = where(x[i] > y[0], partners[0], where(x[i] < y[0], -partners[0], 0.0))
        slope = where(rank <= count[0], (slope + (above - slopes[i])) * scale, 0.0)
        slopes[i], rank = where(rows.live, slope, rows.limit), rank - 1.0


cdef inline double number_at(FastLanes like, const void* array, Py_ssize_t at) noexcept nogil:
    return (<const float*>array)[at] if FastLanes is f32 else (<const double*>array)[at]


cdef FastLanes scores_one_by_one(double fair, Rows[FastLanes]* rows) noexcept nogil:
    """An infinity leaves the block to `wide`."""
    cdef FastLanes like = rows.zero, values = like, undefined = like
    cdef FastLanes truths = get_samples(rows, TRUTH, like)
    cdef const void* pred = rows.block.at[<int>PRED]
    cdef const void* absent = rows.block.at[<int>PARAMETER]
    cdef void* grad = rows.block.at[<int>GRAD]
    cdef Py_ssize_t lane, i, at, present, n = rows.block.classes
    cdef Ensemble e = ensemble_in(rows.block.scratch, n, grad != NULL)
    cdef double y, factor
    cdef int has_nan
    for lane in range(rows.filled):
        if not rows.live_bits >> lane & 1:
            continue
        at, y, present = rows.group_start + lane * n, number_at(like, &truths, lane), n
        for i in range(n):
            e.members[i] = number_at(like, pred, at + i)
        for i in range(n if absent else 0):
            if number_at(like, absent, at + i):
                e.members[i], present = INFINITY, present - 1
        if not (deal(&e) and e.count == present > fair and y == y):
            has_nan = y != y or present == fair
            for i in range(n):
                has_nan |= e.members[i] != e.members[i]
            store_first_lane(like + 1.0, &undefined, lane)
            rows.failure[0] |= not has_nan
            continue
        sort_crowds(e)
        finish_sort(e)
        store_first_lane(splat(like, score_of(e, y, fair)), &values, lane)
        if grad:
            factor = number_at(like, &rows.factor, lane) + number_at(like, &rows.factor_error, lane)
            put_slopes(e, y, fair, factor)
            for i in range(n):
                store_first_lane(splat(like, e.members[i]), grad, at + i)
    set_aside_as_nan(rows, undefined != 0.0)
    return values


cdef Lanes scores_of_group(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef Py_ssize_t i, n = rows.block.classes
    cdef Lanes* x = <Lanes*>rows.block.scratch
    cdef Lanes* places = x + n if rows.block.at[<int>GRAD] else <Lanes*>NULL
    cdef Lanes* spare = x + 2 * n
    cdef Lanes y = get_samples(rows, TRUTH, rows.zero), count = splat(y, <double>n)
    cdef Lanes partners, below, miss, value
    cdef Mask[Lanes] has_nan = y != y
    cdef Sum[Lanes] total = empty_sum(y)
    if Lanes is not wide and Walk is ClassLanes:
        if n >> 31:  # The buckets count in 32 bits.
            redo_samples(rows, rows.live)
            return rows.zero
        if n > MOST_FOR_NETWORK or 2 * rows.block.count < width(y):
            return scores_one_by_one(settings.fair, rows)
    read_members(walk, rows, rows.block.at[<int>PRED], x)
    if rows.block.at[<int>PARAMETER]:
        read_members(walk, rows, rows.block.at[<int>PARAMETER], spare)
        for i in range(n):
            x[i], count = where(spare[i] != 0.0, INFINITY, x[i]), count - spare[i]
    for i in range(n):
        has_nan = has_nan | (x[i] != x[i])
    for i in range(n if places else 0):
        places[i] = splat(y, <double>i)
    partners = count - settings.fair  # How many each member is paired with.
    set_aside_as_nan(rows, has_nan | (partners == 0.0))
    if Lanes is wide:
        sort_one(x, places, n, <int64_t*>spare)
    else:
        sort_lanes(x, places, n)

    # The score as a sum of pinball losses, none of which is negative, so nothing cancels.
    below = splat(y, 0.5 - 0.5 * settings.fair)
    for i in range(n):
        miss = x[i] - y
        miss = mul_or_redo(where(miss > 0.0, partners, 0.0) - below, miss)
        accumulate(where(count > <double>i, miss, 0.0), &total)
        below = below + 1.0
        if unlikely(i & 511 == 511):
            settle(y, &total)
    value = by_lane(y, &total) / (count * partners * 0.5)
    if Lanes is wide:
        set_aside_as_nan(rows, value != value)
    if places:
        find_slopes(rows, x, &y, &count, &partners, spare)
        scatter_slopes(walk, rows, spare, places)
    return value


cdef Lanes ensemble_crps(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef Lanes value = scores_of_group(settings, walk, rows)
    if rows.block.at[<int>HESS]:
        put_constant(walk, rows, rows.block.at[<int>HESS], &rows.zero)
    return value
