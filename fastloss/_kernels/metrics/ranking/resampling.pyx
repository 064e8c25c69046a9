"""ROC AUC and average precision many times over: on bootstrap resamples, and on segments.

Each gives a row of four numbers, as `Ranking.areas` does.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from fastloss._kernels.arrays.sorting cimport PAIR_SCRATCH, sort_keys, sort_pairs
from fastloss._kernels.arrays.vectors cimport (
    CHUNK, Codes, code_at, codes_of, empty, packed, run_tasks, run_tasks_on, vector_data,
    weight_data, zeros,
)
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.metrics.ranking.areas cimport (
    PADDING, Areas, Place, Running, Side, accumulate, accumulate_exactly, add_areas, falling_key,
    finish, locate,
)
from fastloss._kernels.runtime.pool cimport thread_limit

import numpy as np

cnp.import_array()

cdef struct Problem:
    Codes codes
    uint32_t positive
    const double* scores
    const double* weights

cdef struct Sides:
    Side negatives
    Side positives
    bint is_finite


cdef inline Py_ssize_t room_for(Py_ssize_t n) noexcept nogil:
    return n + 2 * PADDING + 1


cdef Sides sorted_sides(
    Problem problem, Py_ssize_t start, Py_ssize_t n, int64_t* keys, double* weights, void* scratch
) noexcept nogil:
    """On one thread. `keys`, and `weights` if there are any, have `room_for(n)` elements."""
    cdef Py_ssize_t i, to, positives = 0, negatives = 0, end = n + PADDING
    cdef bint is_positive, counts, is_finite = True
    for i in range(start, start + n):  # Positives go to the front, and negatives to the back.
        is_positive = code_at(problem.codes, i) == problem.positive
        counts = problem.weights == NULL or problem.weights[i] != 0
        to = end - negatives - 1
        to += (positives - to) * is_positive
        keys[to] = falling_key(problem.scores[i])
        if problem.weights:
            weights[to] = problem.weights[i]
        is_finite &= fabs(problem.scores[i]) < INFINITY
        positives += is_positive & counts
        negatives += (not is_positive) & counts
    for i in range(PADDING):
        keys[positives + i] = keys[end + i] = INT64_MAX
    cdef Sides s = Sides(
        Side(keys + end - negatives, NULL, negatives), Side(keys, NULL, positives), is_finite
    )
    if problem.weights:
        s.negatives.weights, s.positives.weights = weights + end - negatives, weights
        sort_pairs(s.negatives.keys, s.negatives.weights, negatives, scratch)
        sort_pairs(s.positives.keys, s.positives.weights, positives, scratch)
    else:
        sort_keys(s.negatives.keys, negatives)
        sort_keys(s.positives.keys, positives)
    return s


cdef struct Segmented:
    Problem problem
    double max_fpr
    double* results


cdef void segment_areas(void* context, Segment segment) noexcept nogil:
    cdef const Segmented* job = <Segmented*>context
    cdef int64_t* keys = <int64_t*>segment.scratch
    cdef double* weights = <double*>keys + room_for(segment.n)
    cdef double* spare = weights + room_for(segment.n)
    cdef Sides s = sorted_sides(job.problem, segment.start, segment.n, keys, weights, spare)
    cdef double* results = job.results + 4 * segment.index
    cdef Running running = Running(NULL, NULL, 0)
    cdef Place[CHUNK] places
    cdef Place last = Place(0, 0, 0)
    cdef Areas areas = Areas(0, 0, 0, 0)
    cdef Py_ssize_t start, n
    results[2], results[3] = s.positives.n, s.negatives.n
    if job.problem.weights:
        running.positives, running.negatives = spare, spare + s.positives.n + 1
        results[2] = accumulate_exactly(s.positives.weights, s.positives.n, spare)
        results[3] = accumulate_exactly(
            s.negatives.weights, s.negatives.n, <double*>running.negatives
        )
    running.limit = job.max_fpr * results[3]
    for start from 0 <= start < s.positives.n by CHUNK:
        n = min(<Py_ssize_t>CHUNK, s.positives.n - start)
        locate(s.negatives, s.positives, start, n, &last, places)
        add_areas(places, weights + start if job.problem.weights else NULL, n, running, &areas)
    finish(areas, results)
    if not s.is_finite:
        results[2] = INFINITY


def areas_by_segment(
    cnp.ndarray codes not None, uint32_t positive, scores, cnp.ndarray weights,
    cnp.ndarray offsets not None, double max_fpr,
):
    """A score that is not finite makes the weight of its segment's positives infinite."""
    cdef cnp.ndarray x = packed(scores, cnp.NPY_DOUBLE)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(x)
    cdef cnp.ndarray results = zeros(len(offsets) - 1, 4, cnp.NPY_DOUBLE)
    cdef Problem problem = Problem(
        codes_of(codes, n), positive, <double*>x.data, weight_data(weights, n)
    )
    cdef Segmented job = Segmented(problem, max_fpr, <double*>results.data)
    cdef SegmentCost cost = SegmentCost(15, 16 + PAIR_SCRATCH, 24 * room_for(0))
    for_each_segment(segment_areas, &job, offsets, n, cost)
    return results


cdef struct Resampling:
    Py_ssize_t positives
    Py_ssize_t negatives
    const Place* places
    const uint32_t* units  # Of the positives in order, then of the negatives; as are the weights.
    const double* weights
    const uint32_t* counts
    Py_ssize_t unit_count
    double max_fpr
    double* scratch
    double* results


cdef inline Py_ssize_t scratch_per_thread(const Resampling* job) noexcept nogil:
    return 2 * job.positives + job.negatives + 2


cdef void resample_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Resampling job = (<Resampling*>context)[0]
    cdef const uint32_t* counts = job.counts + task * job.unit_count
    cdef double* positives = job.scratch + thread * scratch_per_thread(&job)
    cdef double* weights = positives + job.positives + 1
    cdef double* negatives = weights + job.positives
    cdef double* results = job.results + 4 * task
    cdef Areas areas = Areas(0, 0, 0, 0)
    cdef Py_ssize_t i, n = job.positives + job.negatives
    if job.units:
        for i in range(n):
            weights[i] = counts[job.units[i]]
    else:
        for i in range(n):
            weights[i] = <int>counts[i]
    for i in range(n if job.weights else 0):
        weights[i] *= job.weights[i]
    results[2] = accumulate(weights, job.positives, positives)
    results[3] = accumulate(negatives, job.negatives, negatives)
    cdef Running running = Running(negatives, positives, job.max_fpr * results[3])
    add_areas(job.places, weights, job.positives, running, &areas)
    finish(areas, results)


@cython.final
cdef class ResampledRanking:
    """A binary problem, sorted once. Sample i is drawn as often as the unit `units[i]` is.

    Without `units` all samples are alike, so they take the counts in their sorted order.
    """

    cdef Resampling job
    cdef cnp.ndarray places, units, weights
    cdef Py_ssize_t fewest_units

    def __init__(self, cnp.ndarray codes not None, uint32_t positive, scores, weights, units):
        cdef cnp.ndarray x = packed(scores, cnp.NPY_DOUBLE)
        cdef Py_ssize_t n = cnp.PyArray_SIZE(x)
        cdef cnp.ndarray numbers = np.arange(1.0, n + 1)  # They are sorted in place of weights.
        cdef cnp.ndarray memory = empty(4 * room_for(n), cnp.NPY_DOUBLE)
        cdef double* data = <double*>memory.data
        if weights is not None:
            numbers[weights == 0] = 0
        cdef Sides s = sorted_sides(
            Problem(codes_of(codes, n), positive, <double*>x.data, <double*>numbers.data), 0, n,
            <int64_t*>(data + room_for(n)), data, data + 2 * room_for(n),
        )
        cdef Place last = Place(0, 0, 0)
        self.places = empty(3 * s.positives.n, cnp.NPY_INTP)
        locate(s.negatives, s.positives, 0, s.positives.n, &last, <Place*>self.places.data)
        self.job.positives, self.job.negatives = s.positives.n, s.negatives.n
        self.job.places = <Place*>self.places.data
        negatives = memory[s.negatives.weights - data:][:s.negatives.n]
        order = np.concatenate((memory[:s.positives.n], negatives)).astype(np.intp) - 1
        self.fewest_units = n
        if weights is not None:
            self.weights = packed(weights[order], cnp.NPY_DOUBLE)
            self.job.weights = <double*>self.weights.data
        if units is not None:
            self.units = packed(units[order], cnp.NPY_UINT32)
            self.job.units = <uint32_t*>self.units.data
            self.fewest_units = int(self.units.max(initial=0)) + 1

    def areas(self, cnp.ndarray counts not None, double max_fpr):
        """For each row of `counts`, which has a column for each unit."""
        cdef Resampling job = self.job
        cdef Py_ssize_t count
        count, job.unit_count = (<object>counts).shape
        if job.unit_count < self.fewest_units:
            raise ValueError(f"expected counts of {self.fewest_units} units")
        cdef int threads = max(1, min(thread_limit(), count))
        cdef cnp.ndarray scratch = empty(threads * scratch_per_thread(&job), cnp.NPY_DOUBLE)
        cdef cnp.ndarray results = zeros(count, 4, cnp.NPY_DOUBLE)
        job.counts = <const uint32_t*>vector_data(counts, cnp.NPY_UINT32, count * job.unit_count)
        job.max_fpr, job.scratch = max_fpr, <double*>scratch.data
        job.results = <double*>results.data
        run_tasks_on(resample_task, &job, count, threads)
        return results


cdef struct Drawing:
    const uint64_t* seeds
    const Py_ssize_t* strata
    Py_ssize_t stratum_count
    uint32_t* counts


cdef void draw_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Draws with replacement, by SplitMix64."""
    cdef Drawing job = (<Drawing*>context)[0]
    cdef uint32_t* counts = job.counts + task * job.strata[job.stratum_count]
    cdef uint64_t bits, state = job.seeds[task]
    cdef Py_ssize_t stratum, n, _
    cdef double scale
    memset(counts, 0, job.strata[job.stratum_count] * sizeof(uint32_t))
    for stratum in range(job.stratum_count):
        n = job.strata[stratum + 1] - job.strata[stratum]
        scale = n / 4503599627370496.0  # 52 bits, so that the product stays below n.
        for _ in range(n):
            state += 0x9E3779B97F4A7C15ULL
            bits = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ULL
            bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
            counts[<Py_ssize_t>(<int64_t>((bits ^ bits >> 31) >> 12) * scale)] += 1
        counts += n


def draw_counts(cnp.ndarray seeds not None, cnp.ndarray strata not None):
    """For each seed, a row of how often each unit is drawn. `strata` are offsets into the units,
    rising from 0, and each stratum keeps its size."""
    cdef Py_ssize_t count = len(seeds)
    cdef Drawing job = Drawing(
        <const uint64_t*>vector_data(seeds, cnp.NPY_UINT64, count),
        <const Py_ssize_t*>vector_data(strata, cnp.NPY_INTP, len(strata)), len(strata) - 1, NULL,
    )
    cdef cnp.ndarray counts = np.empty((count, strata[job.stratum_count]), np.uint32)
    job.counts = <uint32_t*>counts.data
    run_tasks(draw_task, &job, count)
    return counts
