# fastloss: per instruction set
"""Scores of how each query orders its documents. A query is a segment."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t

from fastloss._kernels.arrays.sorting cimport (
    PAIR_SCRATCH, end_of_tie, key_of, sort_keys, sort_pairs, value_of
)
from fastloss._kernels.arrays.vectors cimport CHUNK, empty, vector_data
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.metrics.columns cimport Columns, columns_of, read_column
from fastloss._kernels.metrics.registers cimport filled, load_or
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef enum Metric:
    DCG
    NDCG
    RECIPROCAL_RANK
    COVERAGE  # From here on, a relevance is 0 or 1.
    RANKING_LOSS
    AVERAGE_PRECISION

cdef dict METRICS = {
    "dcg": DCG,
    "ndcg": NDCG,
    "reciprocal_rank": RECIPROCAL_RANK,
    "coverage": COVERAGE,
    "ranking_loss": RANKING_LOSS,
    "average_precision": AVERAGE_PRECISION,
}

cdef struct Queries:
    Metric metric
    Columns relevance
    Columns scores
    Py_ssize_t n
    const double* discounts  # By rank. The ranks beyond `depth` count for nothing.
    Py_ssize_t depth
    bint ignore_ties  # Of equal scores, the later document then ranks first.
    double* results

cdef struct Window:  # Documents in float64. Converting one query would be mostly overhead.
    const double* relevance
    const double* scores
    Py_ssize_t start
    Py_ssize_t n

cdef struct Query:
    const double* relevance
    const double* scores
    Py_ssize_t n
    int64_t* keys  # Scratch, as are the next two.
    double* gains
    void* spare


cdef inline double highest_relevant(const Queries* job, Query q, double sign) noexcept nogil:
    """The highest of `sign` times a relevant document's score, or NaN if any input is bad."""
    cdef f64 zero = filled(0), highest = filled(-INFINITY), spoilt = zero, y, score
    cdef Py_ssize_t at = 0
    cdef Metric metric = job.metric
    while True:
        y, score = load_or(zero, q.relevance, at, q.n), load_or(zero, q.scores, at, q.n)
        highest = larger(highest, where(y > 0.0, score * sign, -INFINITY))
        if metric >= COVERAGE:
            y = y * (y - 1.0)
        else:
            y = y * 0.0 if metric == DCG else y - magnitude(y)
        spoilt = or_bits(spoilt, mul_add(score, 0.0, y))
        if at + width(zero) >= q.n:
            break
        at = min(at + width(zero), q.n - width(zero))  # The last register may overlap.
    return NAN if any_lane(spoilt != 0.0) else <double>first_lane(largest_lane(highest))


cdef inline double count_from(Query q, double score) noexcept nogil:
    """How many documents score at least this."""
    cdef Py_ssize_t i, count = 0
    for i in range(q.n):
        count += q.scores[i] >= score
    return count


cdef double reciprocal_rank(const Queries* job, Query q, double best) noexcept nogil:
    """Its mean over the orders of the documents that tie with the best relevant one."""
    cdef Py_ssize_t i, above = 0, tied = 0, relevant = 0, later = 0
    cdef double total = 0, none_yet = 1, first_here
    for i in range(q.n):
        above += q.scores[i] > best
        if q.scores[i] == best:
            tied += 1
            relevant += q.relevance[i] > 0
            later = 0 if q.relevance[i] > 0 else later + 1
    if job.ignore_ties:
        above, tied, relevant = above + later, 1, 1
    for i in range(min(tied - relevant + 1, tied, job.depth - above)):
        first_here = none_yet * relevant / (tied - i)
        total += first_here / (above + i + 1)
        none_yet *= <double>(tied - i - relevant) / (tied - i)
    return total


cdef void sort_by_score(Query q) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(q.n):
        q.keys[i], q.gains[i] = key_of(-q.scores[q.n - 1 - i]), q.relevance[q.n - 1 - i]
    sort_pairs(q.keys, q.gains, q.n, q.spare)


cdef double discounted_gain(const Queries* job, Query q) noexcept nogil:
    """Documents that tie share their gains equally."""
    cdef Py_ssize_t at = 0, stop, i, depth = min(q.n, job.depth)
    cdef ExactSum total = ExactSum(0, 0), tied
    cdef double gain
    sort_by_score(q)
    while at < depth:
        stop, gain = at + 1 if job.ignore_ties else end_of_tie(q.keys, at, q.n), q.gains[at]
        if stop > at + 1:
            tied = ExactSum(0, 0)
            for i in range(at, stop):
                add_exactly(q.gains[i], &tied)
            gain = sum_value(tied) / (stop - at)
        for i in range(at, min(stop, depth)):
            add_exactly(gain * job.discounts[i], &total)
        at = stop
    return sum_value(total)


cdef double ideal_gain(const Queries* job, Query q) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    cdef ExactSum total = ExactSum(0, 0)
    for i in range(q.n):
        q.keys[count] = key_of(-q.relevance[i])
        count += q.relevance[i] > 0
    sort_keys(q.keys, count)
    for i in range(min(count, job.depth)):
        add_exactly(-value_of(q.keys[i]) * job.discounts[i], &total)
    return sum_value(total)


cdef double label_ranking(Metric metric, Query q) noexcept nogil:
    """In a tie, every label takes the last place."""
    cdef Py_ssize_t at = 0, stop
    cdef ExactSum total = ExactSum(0, 0)
    cdef double found = 0, tied
    sort_by_score(q)
    while at < q.n:
        stop, tied = end_of_tie(q.keys, at, q.n), 0
        while at < stop:
            tied += q.gains[at]
            at += 1
        found += tied
        add_exactly(tied * (stop - found if metric == RANKING_LOSS else found / stop), &total)
    if found == 0 or found == q.n:
        return 0 if metric == RANKING_LOSS else 1
    return sum_value(total) / (found * (q.n - found) if metric == RANKING_LOSS else found)


cdef void score_query(void* context, Segment s) noexcept nogil:
    cdef const Queries* job = <Queries*>context
    cdef Window* window = <Window*>s.scratch
    cdef double* buffers = <double*>(window + 1)
    if not window.start <= s.start <= s.start + s.n <= window.start + window.n:
        window.start, window.n = s.start, max(s.n, min(<Py_ssize_t>CHUNK, job.n - s.start))
        window.relevance = read_column(&job.relevance, 0, s.start, window.n, buffers)
        window.scores = read_column(&job.scores, 0, s.start, window.n, buffers + window.n)
    cdef double* scratch = buffers + 2 * window.n
    cdef Query q = Query(
        window.relevance + (s.start - window.start), window.scores + (s.start - window.start), s.n,
        <int64_t*>scratch, scratch + s.n, scratch + 2 * s.n,
    )
    cdef double highest = highest_relevant(job, q, -1 if job.metric == COVERAGE else 1), result
    if highest != highest:
        result = NAN
    elif job.metric == COVERAGE:
        result = count_from(q, -highest)
    elif job.metric > COVERAGE:
        result = label_ranking(job.metric, q)
    elif job.metric == DCG:
        result = discounted_gain(job, q)
    elif highest == -INFINITY:
        result = 0
    elif job.metric == NDCG:
        result = discounted_gain(job, q) / ideal_gain(job, q)
    else:
        result = reciprocal_rank(job, q, highest)
    job.results[s.index] = result


def score_queries(
    str metric, cnp.ndarray relevance not None, cnp.ndarray scores not None,
    cnp.ndarray offsets not None, cnp.ndarray discounts not None, bint ignore_ties,
):
    """Each query's score, from two vectors. It is NaN where an input is not finite or in range."""
    cdef Py_ssize_t n = len(scores), depth = len(discounts)
    if len(relevance) != n:
        raise ValueError("the relevances and the scores differ in length")
    cdef cnp.ndarray results = empty(len(offsets) - 1, cnp.NPY_DOUBLE)
    cdef Queries job = Queries(
        METRICS[metric], columns_of(relevance), columns_of(scores), n,
        <const double*>vector_data(discounts, cnp.NPY_DOUBLE, depth), depth, ignore_ties,
        <double*>results.data,
    )
    cdef double nanoseconds = 1 if job.metric in (COVERAGE, RECIPROCAL_RANK) else 12
    cdef SegmentCost cost = SegmentCost(nanoseconds, 32 + PAIR_SCRATCH, sizeof(Window) + 16 * CHUNK)
    for_each_segment(score_query, &job, offsets, n, cost)
    return results
