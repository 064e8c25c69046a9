# The continuous ranked probability score of one ensemble at a time, in doubles.
#
# The members are dealt into buckets of equal width, about two for each. That leaves them so nearly
# in order that insertion finishes the sort in linear time. A crowded bucket gets a quicksort first.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from fastloss._kernels.arrays.sorting cimport key_of, sort_keys, sort_pairs, value_of
from fastloss._kernels.loops.sums cimport Sum, accumulate, by_lane, empty_sum, settle
from fastloss._kernels.simd cimport *


cdef enum:
    CROWD = 24

# Its arrays take 40 bytes for each member, and a register more.
cdef struct Ensemble:
    Py_ssize_t size
    Py_ssize_t count  # Of the members that are finite, which the sort puts first.
    double* ordered
    int64_t* places  # Where those stood, or NULL.
    uint32_t* ends  # Of the buckets. The last is for what is not finite.
    double* members  # Sorting overwrites them, and as much again after them.


cdef inline Ensemble ensemble_in(void* scratch, Py_ssize_t n, bint with_places) noexcept nogil:
    cdef double* at = <double*>scratch
    cdef int64_t* places = <int64_t*>at + n if with_places else NULL
    return Ensemble(n, 0, at, places, <uint32_t*>(at + 2 * n), at + 3 * n)


cdef inline Py_ssize_t bucket_of(double x, double low, double scale, double last) noexcept nogil:
    x = (x - low) * scale
    return <Py_ssize_t>(x if x < last else last)


cdef inline double largest_of(f64 x) noexcept nogil:
    cdef const double* lanes = <const double*>&x
    cdef double largest = lanes[0]
    cdef Py_ssize_t lane
    for lane in range(1, width(x)):
        largest = max(largest, lanes[lane])
    return largest


cdef bint deal(Ensemble* ensemble) noexcept nogil:
    """False if the members span more than a double can hold."""
    cdef Ensemble e = ensemble[0]
    cdef f64 x, top = splat(x, -INFINITY), bottom = splat(x, INFINITY)
    cdef Py_ssize_t i = 0, buckets = 2 * e.size, bucket
    cdef uint32_t total = 0, place
    store(bottom, e.members, e.size)
    while i < e.size:
        x = load(x, e.members, i)
        top, bottom = where(x < INFINITY, larger(top, x), top), where(x < bottom, x, bottom)
        i += width(x)
    cdef double low = -largest_of(-bottom), high = largest_of(top)
    if not 0 <= high - low < INFINITY:
        return False
    cdef double last = buckets - 1, scale = (last - 1) / max(high - low, 1e-290)
    memset(e.ends, 0, buckets * sizeof(uint32_t))
    cdef uint32_t* chosen = <uint32_t*>(e.members + e.size)
    for i in range(e.size):
        chosen[i] = bucket = bucket_of(e.members[i], low, scale, last)
        e.ends[bucket] += 1
    for i in range(buckets):
        e.ends[i], total = total, total + e.ends[i]
    ensemble.count = e.ends[buckets - 1]
    for i in range(e.size):
        place = e.ends[chosen[i]]
        e.ends[chosen[i]], e.ordered[place] = place + 1, e.members[i]
        if e.places:
            e.places[place] = i
    return True


cdef void sort_crowds(Ensemble e) noexcept nogil:
    cdef Py_ssize_t start = 0, bucket = 0, n, i, last = 2 * e.size - 1
    cdef int64_t* keys
    while bucket < last:
        if bucket + 4 <= last and e.ends[bucket + 3] - start <= CROWD:
            start, bucket = e.ends[bucket + 3], bucket + 4
            continue
        n = e.ends[bucket] - start
        if n > CROWD:
            keys = <int64_t*>e.ordered + start
            for i in range(n):
                keys[i] = key_of(e.ordered[start + i])
            if e.places:
                sort_pairs(keys, e.places + start, n, e.members)
            else:
                sort_keys(keys, n)
            for i in range(n):
                e.ordered[start + i] = value_of(keys[i])
        start, bucket = start + n, bucket + 1


cdef void finish_sort(Ensemble e) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double x, largest = e.ordered[0]
    cdef int64_t place
    if e.places:
        for i in range(1, e.count):
            x, place, j = e.ordered[i], e.places[i], i
            while j and x < e.ordered[j - 1]:
                e.ordered[j], e.places[j] = e.ordered[j - 1], e.places[j - 1]
                j -= 1
            e.ordered[j], e.places[j] = x, place
        return
    for i in range(1, e.count):  # Most move one place at most, which takes no branch.
        x, largest, j = min(e.ordered[i], largest), max(largest, e.ordered[i]), i - 1
        while j and x < e.ordered[j - 1]:
            e.ordered[j] = e.ordered[j - 1]
            j -= 1
        e.ordered[j] = x
    e.ordered[e.count - 1] = largest


cdef double score_of(Ensemble e, double y, double fair) noexcept nogil:
    """As in `scores_of_group`."""
    cdef f64 miss, below = lane_numbers(miss) + (0.5 - 0.5 * fair), level = splat(miss, y)
    cdef Sum[f64] total = empty_sum(miss)
    cdef double partners = e.count - fair
    cdef Py_ssize_t i = 0
    while i < e.count:
        miss = load_first(level, e.ordered, i, min(e.count - i, width(miss))) - level
        accumulate((where(miss > 0.0, splat(miss, partners), 0.0) - below) * miss, &total)
        i, below = i + width(miss), below + <double>width(miss)
        if unlikely(i & 1023 == 0):
            settle(miss, &total)
    return widened_sum(folded(by_lane(miss, &total))) / (e.count * partners * 0.5)


cdef void put_slopes(Ensemble e, double y, double fair, double factor) noexcept nogil:
    """As `find_slopes`, but in place of the members."""
    cdef double partners = e.count - fair, scale = factor / (e.count * partners), x, slope
    cdef Py_ssize_t below = 0, stop, i
    while below < e.count:
        x, stop = e.ordered[below], below + 1
        while stop < e.count and e.ordered[stop] == x:
            stop += 1
        slope = (partners * ((x > y) - (x < y)) + (e.count - stop - below)) * scale
        for i in range(below, stop):
            e.members[e.places[i]] = slope
        below = stop
    for i in range(e.count, e.size):
        e.members[e.places[i]] = 0
