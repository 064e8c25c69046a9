# The areas under the ROC and the precision-recall curve, from each class's scores in order.

from libc.math cimport NAN, frexp, ldexp
from libc.stdint cimport INT64_MAX, int64_t

from fastloss._kernels.arrays.sorting cimport key_of, value_of
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly

cdef enum:
    PADDING = 8  # Keys of INT64_MAX after each class, so that searches need no bounds.

# One class, from the highest score down.
cdef struct Side:
    int64_t* keys
    double* weights  # NULL where every weight is 1.
    Py_ssize_t n

# How many samples score higher than one positive, and how many score at least as high.
cdef struct Place:
    Py_ssize_t negatives_above
    Py_ssize_t negatives_through
    Py_ssize_t positives_through

# The weight of the first i samples of a class is entry i, or i itself for NULL.
cdef struct Running:
    const double* negatives
    const double* positives
    double limit  # The weight of negatives at which the ROC curve is cut off.

# Sums over positives, each times its weight.
cdef struct Areas:
    double under_roc
    double over_roc
    double precision
    double weight


cdef inline int64_t falling_key(double score) noexcept nogil:
    return min(key_of(-score), INT64_MAX - 1)  # Below the padding, even for a NaN.


cdef inline double score_of(int64_t key) noexcept nogil:
    return 0.0 - value_of(key)


cdef inline Py_ssize_t first_from(Side side, Py_ssize_t at, int64_t key) noexcept nogil:
    """The first index from `at` on whose key is at least `key`."""
    cdef Py_ssize_t below, step
    cdef const int64_t* k
    while True:
        k = side.keys + at
        below = ((k[0] < key) + (k[1] < key)) + ((k[2] < key) + (k[3] < key))
        below += ((k[4] < key) + (k[5] < key)) + ((k[6] < key) + (k[7] < key))
        if below < PADDING:
            return at + below
        step = PADDING
        while at + 2 * step <= side.n and side.keys[at + 2 * step - 1] < key:
            step *= 2
        at += step


cdef inline void locate(
    Side negatives, Side positives, Py_ssize_t start, Py_ssize_t n, Place* last, Place* places
) noexcept nogil:
    """The places of `n` positives, going on from the place of an earlier one."""
    cdef Place place = last[0]
    cdef Py_ssize_t i
    cdef int64_t key
    for i in range(start, start + n):
        if i >= place.positives_through:
            key = positives.keys[i]
            place.negatives_above = first_from(negatives, place.negatives_through, key)
            place.negatives_through, place.positives_through = place.negatives_above, i + 1
            if negatives.keys[place.negatives_above] == key:
                place.negatives_through = first_from(negatives, place.negatives_above, key + 1)
            if positives.keys[i + 1] == key:
                place.positives_through = first_from(positives, i, key + 1)
        places[i - start] = place
    last[0] = place


cdef inline double weight_before(const double* running, Py_ssize_t i) noexcept nogil:
    return running[i] if running else i


cdef inline void add_areas(
    const Place* places, const double* weights, Py_ssize_t n, Running running, Areas* total
) noexcept nogil:
    cdef Areas sums = Areas(0, 0, 0, 0), parts = sums
    cdef double weight, above, through, found, predicted, tied, over
    cdef Py_ssize_t i
    cdef int exponent
    frexp(running.limit, &exponent)
    cdef double scale = ldexp(1, -max(exponent, -1000))  # Keeps products of weights in range.
    for i in range(n):
        weight = weights[i] if weights else 1
        above = weight_before(running.negatives, places[i].negatives_above)
        through = weight_before(running.negatives, places[i].negatives_through)
        found = weight_before(running.positives, places[i].positives_through)
        if through <= running.limit:
            over = 0.5 * (above + through)
        elif above >= running.limit:
            over = running.limit
        else:  # The cut falls on the slope that a tie makes.
            tied = running.limit - above
            over = running.limit - 0.5 * tied * (tied / (through - above))
        predicted = found + through
        sums.over_roc += weight * (over * scale)
        sums.under_roc += weight * ((running.limit - over) * scale)
        sums.precision += weight * (found / predicted if predicted != 0 else 0)
        sums.weight += weight
        if i % 16 == 15:  # Short sums drift less.
            merge_areas(&parts, sums)
            sums = Areas(0, 0, 0, 0)
    merge_areas(&parts, sums)
    merge_areas(total, parts)


cdef inline void merge_areas(Areas* total, Areas part) noexcept nogil:
    total.under_roc += part.under_roc
    total.over_roc += part.over_roc
    total.precision += part.precision
    total.weight += part.weight


cdef inline void finish(Areas areas, double* results) noexcept nogil:
    cdef double box = areas.under_roc + areas.over_roc
    results[0] = areas.under_roc / box if box != 0 else NAN
    results[1] = areas.precision / areas.weight if areas.weight != 0 else NAN


cdef inline double accumulate(const double* weights, Py_ssize_t n, double* running) noexcept nogil:
    cdef double total = 0, weight
    cdef Py_ssize_t i
    for i in range(n):
        weight = weights[i]  # `running` may be `weights`.
        running[i] = total
        total += weight
    running[n] = total
    return total


cdef inline double accumulate_exactly(
    const double* weights, Py_ssize_t n, double* running
) noexcept nogil:
    cdef ExactSum total = ExactSum(0, 0)
    cdef Py_ssize_t i
    for i in range(n):
        running[i] = total.head + total.error
        add_exactly(weights[i], &total)
    running[n] = total.head + total.error
    return running[n]
