# fastloss: per instruction set
"""ROC and precision-recall curves, and the areas under them, from scores sorted by class."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, frexp, ldexp
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastloss._kernels.arrays.vectors cimport *
from fastloss._kernels.metrics.columns cimport *
from fastloss._kernels.runtime.pool cimport thread_limit

cnp.import_array()

include "sorting.pxi"

cdef enum:
    POSITIVES_PER_TASK = 8192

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

cdef struct Walk:
    Side negatives
    Side positives
    Running running
    Areas* areas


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


cdef void walk_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Walk job = (<Walk*>context)[0]
    cdef Place[CHUNK] places
    cdef Place last = Place(0, 0, 0)
    cdef Areas areas = Areas(0, 0, 0, 0)
    cdef const double* weights = job.positives.weights
    cdef Py_ssize_t start, n, stop = min((task + 1) * POSITIVES_PER_TASK, job.positives.n)
    for start from task * POSITIVES_PER_TASK <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        locate(job.negatives, job.positives, start, n, &last, places)
        add_areas(places, weights + start if weights else NULL, n, job.running, &areas)
    job.areas[task] = areas


cdef inline double accumulate(const double* weights, Py_ssize_t n, double* running) noexcept nogil:
    cdef double total = 0, weight
    cdef Py_ssize_t i
    for i in range(n):
        weight = weights[i]  # `running` may be `weights`.
        running[i] = total
        total += weight
    running[n] = total
    return total


cdef inline void add_exactly(double x, double* total, double* error) noexcept nogil:
    cdef double head = total[0] + x, part = head - total[0]
    error[0] += (total[0] - (head - part)) + (x - part)
    total[0] = head


cdef double accumulate_exactly(const double* weights, Py_ssize_t n, double* running) noexcept nogil:
    cdef double total = 0, error = 0
    cdef Py_ssize_t i
    for i in range(n):
        running[i] = total + error
        add_exactly(weights[i], &total, &error)
    running[n] = total + error
    return running[n]


include "resampling.pxi"


cdef struct Curve:
    double* thresholds
    double* false_positives
    double* true_positives
    Py_ssize_t n


cdef inline Py_ssize_t trace(
    Side negatives, Side positives, Running running, Curve curve
) noexcept nogil:
    """Write a point for each distinct score, from index 1 on, and return the last index."""
    cdef Py_ssize_t i = 0, j = 0, at = 0, _
    cdef int64_t key, previous = INT64_MAX
    cdef int64_t negative = negatives.keys[0], positive = positives.keys[0], take_positive
    for _ in range(negatives.n + positives.n):
        # A mask, not a branch; and both successors are loaded without waiting for it.
        take_positive = -<int64_t>(positive < negative)
        key = min(positive, negative)
        negative = (negative & take_positive) | (negatives.keys[i + 1] & ~take_positive)
        positive = (positive & ~take_positive) | (positives.keys[j + 1] & take_positive)
        i += 1 + take_positive
        j -= take_positive
        at += key != previous
        previous = key
        memcpy(curve.thresholds + at, &key, 8)
        curve.false_positives[at] = weight_before(running.negatives, i)
        curve.true_positives[at] = weight_before(running.positives, j)
    for i in range(1, at + 1):
        memcpy(&key, curve.thresholds + i, 8)
        curve.thresholds[i] = score_of(key)
    return at


cdef inline Py_ssize_t drop_intermediate(Curve curve, bint for_roc) noexcept nogil:
    """Drop points between equal steps (ROC) or in a run of one recall; return the last index."""
    cdef double* fp = curve.false_positives
    cdef double* tp = curve.true_positives
    cdef double fp_step = fp[2] - fp[1], tp_step = tp[2] - tp[1], fp_next, tp_next
    cdef Py_ssize_t i, kept = 2
    cdef bint keep
    for i in range(2, curve.n):
        fp_next, tp_next = fp[i + 1] - fp[i], tp[i + 1] - tp[i]
        if for_roc:
            keep = (fp_next != fp_step) | (tp_next != tp_step)
        else:
            keep = (tp_next != 0) | (tp_step != 0)
        fp[kept], tp[kept], curve.thresholds[kept] = fp[i], tp[i], curve.thresholds[i]
        kept += keep
        fp_step, tp_step = fp_next, tp_next
    i = curve.n
    fp[kept], tp[kept], curve.thresholds[kept] = fp[i], tp[i], curve.thresholds[i]
    return kept


@cython.final
cdef class Ranking:
    """The samples of two classes in order of score. Immutable, so threads may share it."""

    cdef Side negatives, positives
    cdef Running running
    cdef object memory
    cdef Py_ssize_t n
    cdef readonly double negative_weight, positive_weight

    def has_falling_rate(self):
        """Whether a negative sample weighs less than 0, which makes the ROC curve turn back."""
        cdef Py_ssize_t i
        cdef bint falls = False
        for i in range(self.negatives.n if self.negatives.weights else 0):
            falls |= self.negatives.weights[i] < 0
        return falls

    def areas(self, double max_fpr=1, Ranking rival=None):
        """The mean height of the ROC curve up to `max_fpr`, and the average precision.

        Each is NaN where undefined. A `rival`'s positives stand in for the negatives.
        """
        cdef Py_ssize_t task, tasks = pieces(self.positives.n, POSITIVES_PER_TASK)
        cdef cnp.ndarray parts = empty(4 * tasks, cnp.NPY_DOUBLE)
        cdef Walk job = Walk(self.negatives, self.positives, self.running, <Areas*>parts.data)
        cdef Areas total = Areas(0, 0, 0, 0)
        cdef double[2] results
        job.running.limit = max_fpr * self.negative_weight
        if rival is not None:
            job.negatives, job.running.negatives = rival.positives, rival.running.positives
            job.running.limit = max_fpr * rival.positive_weight
        run_tasks(walk_task, &job, tasks)
        for task in range(tasks):
            merge_areas(&total, job.areas[task])
        finish(total, results)
        return results[0], results[1]

    def resampled_areas(self, cnp.ndarray seeds not None, double max_fpr):
        """For the bootstrap resample of each seed, the two `areas`, and the positives' and the
        negatives' weight."""
        cdef Py_ssize_t count = cnp.PyArray_SIZE(seeds)
        cdef Resampling job
        job.negatives, job.positives = self.negatives, self.positives
        job.n, job.max_fpr = self.n, max_fpr
        job.seeds = <const uint64_t*>vector_data(seeds, cnp.NPY_UINT64, count)
        job.table = NULL
        return run_resamples(&job, count)

    def reweighed_areas(self, cnp.ndarray weights not None, double max_fpr):
        """The same for each row of `weights`. The samples must have been ranked with their
        columns there, counted from 1, as their weights."""
        cdef Py_ssize_t count, n
        count, n = (<object>weights).shape
        if not (is_numbered(self.negatives, n) and is_numbered(self.positives, n)):
            raise ValueError("the samples were not ranked with their numbers as weights")
        cdef Resampling job
        job.negatives, job.positives = self.negatives, self.positives
        job.n, job.max_fpr = n, max_fpr
        job.table = weight_data(weights, count * n)
        return run_resamples(&job, count)

    def curve(self, bint for_roc, bint drop):
        """False positive rate, recall and falling thresholds; or precision, recall and rising ones.

        A rate whose class has no weight is left as NaN.
        """
        cdef Py_ssize_t room = self.negatives.n + self.positives.n + 1, i, last
        cdef bint is_weighted = self.running.negatives != NULL
        cdef cnp.ndarray scratch = empty((3 + is_weighted) * room + 1, cnp.NPY_DOUBLE)
        cdef double* data = <double*>scratch.data
        cdef Curve curve = Curve(data, data + room, data + 2 * room, 0)
        curve.thresholds[0], curve.false_positives[0], curve.true_positives[0] = INFINITY, 0, 0
        cdef double negative = self.negative_weight, positive = self.positive_weight
        cdef Running running = self.running
        with nogil:
            # Plain sums, as scikit-learn's: their rounding decides which points are dropped.
            if is_weighted:
                running.negatives = data = data + 3 * room
                negative = accumulate(self.negatives.weights, self.negatives.n, data)
                running.positives = data = data + self.negatives.n + 1
                positive = accumulate(self.positives.weights, self.positives.n, data)
            curve.n = trace(self.negatives, self.positives, running, curve)
            if drop and curve.n > 2:
                curve.n = drop_intermediate(curve, for_roc)
        last = curve.n
        cdef cnp.ndarray first = empty(last + 1, cnp.NPY_DOUBLE)
        cdef cnp.ndarray recall = empty(last + 1, cnp.NPY_DOUBLE)
        cdef cnp.ndarray thresholds = empty(last + for_roc, cnp.NPY_DOUBLE)
        cdef double* x = <double*>first.data
        cdef double* y = <double*>recall.data
        cdef double* t = <double*>thresholds.data
        cdef double found, predicted
        if for_roc:
            for i in range(last + 1):
                x[i] = curve.false_positives[i] / negative
                y[i] = curve.true_positives[i] / positive
            memcpy(t, curve.thresholds, 8 * (last + 1))
        else:
            for i in range(last):
                found = curve.true_positives[last - i]
                predicted = found + curve.false_positives[last - i]
                x[i] = found / (predicted if predicted != 0 else INFINITY)
                y[i] = found / positive
            for i in range(last):
                t[i] = curve.thresholds[last - i]
            x[last], y[last] = 1, 0
        return first, recall, thresholds


def rank(cnp.ndarray codes, uint32_t positive, cnp.ndarray scores not None, cnp.ndarray weights):
    """The `Ranking` of class `positive` against the rest, or None if a score is not finite.

    Without `codes`, every sample is positive.
    """
    cdef Ranking self = Ranking.__new__(Ranking)
    cdef cnp.ndarray sums
    cdef double* running
    self.memory = sort_by_class(codes, positive, scores, weights, &self.negatives, &self.positives)
    if self.memory is None:
        return None
    self.n = scores.shape[0]
    self.negative_weight, self.positive_weight = self.negatives.n, self.positives.n
    if weights is not None:
        sums = empty(self.n + 2, cnp.NPY_DOUBLE)
        self.memory = self.memory, sums
        running = self.running.negatives = <double*>sums.data
        self.negative_weight = accumulate_exactly(self.negatives.weights, self.negatives.n, running)
        running = self.running.positives = running + self.negatives.n + 1
        self.positive_weight = accumulate_exactly(self.positives.weights, self.positives.n, running)
    return self


def weighted_quantile(cnp.ndarray values not None, cnp.ndarray weights not None, double level):
    """The value with `level` of the weight below it, or the mean of two that share that place.

    NaN if a value is not finite or nothing has weight. Weights must not be negative.
    """
    cdef Side nothing, side
    cdef double total = 0, error = 0, excess
    cdef Py_ssize_t i
    memory = sort_by_class(None, 0, values, weights, &nothing, &side)
    if memory is None or side.n == 0:
        return NAN
    for i in range(side.n):
        add_exactly(side.weights[i], &total, &error)
    cdef double above = (1 - level) * (total + error)
    cdef double slack = 2 * DBL_EPSILON * total  # So that 0.1 + 0.2 balances 0.3.
    total = error = 0
    for i in range(side.n - 1):
        add_exactly(side.weights[i], &total, &error)
        excess = (total - above) + error
        if excess > slack:
            return score_of(side.keys[i])
        if excess >= -slack:
            return 0.5 * score_of(side.keys[i]) + 0.5 * score_of(side.keys[i + 1])
    return score_of(side.keys[side.n - 1])
