# Sorts the scores of positive and of negative samples apart, from the highest down.
#
# Long inputs are first dealt into ranges of scores, so that threads can share the sorting however
# unequal the classes are.

cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from fastloss._kernels.arrays.sorting cimport sort_keys, sort_pairs
from fastloss._kernels.arrays.vectors cimport (
    CHUNK, TASK, Codes, codes_of, empty, pieces, read_codes, run_tasks, weight_data
)
from fastloss._kernels.metrics.columns cimport Columns, columns_of, read_column
from fastloss._kernels.metrics.ranking.areas cimport PADDING, Side, falling_key, score_of

cdef enum:
    RANGES = 8
    DROPPED = 2 * RANGES  # The group of weight 0, after the negatives' and the positives' ranges.
    GROUPS = 2 * RANGES + 1

cdef struct Dealt:
    Py_ssize_t[GROUPS] next  # First the size of each group in one task, then where it goes.
    bint not_finite

cdef struct Sorting:
    Codes codes
    uint32_t positive
    Columns scores
    const double* weights
    Py_ssize_t n
    bint in_ranges
    double[RANGES] pivots  # Falling scores; each but the first starts a range.
    uint8_t* groups
    Dealt* dealt
    Py_ssize_t[GROUPS] starts
    Py_ssize_t[GROUPS] sizes
    int64_t* keys
    double* sorted_weights
    int64_t* order


cdef inline double passes(double score, double pivot) noexcept nogil:
    return 1.0 if score <= pivot else 0.0


cdef inline bint choose_groups(
    Sorting* job, Py_ssize_t start, Py_ssize_t n, int64_t* groups
) noexcept nogil:
    """Returns whether the scores are finite. A loop for each step lets the compiler vectorise."""
    cdef double[CHUNK] score_buffer
    cdef uint32_t[CHUNK] code_buffer
    cdef const double* scores = read_column(&job.scores, 0, start, n, score_buffer)
    cdef const uint32_t* codes
    cdef const double* p = job.pivots
    cdef double x, rank
    cdef uint32_t positive = job.positive
    cdef int64_t spoiled = 0
    cdef Py_ssize_t i
    for i in range(n):
        spoiled |= not fabs(scores[i]) < INFINITY
        groups[i] = RANGES
    if job.codes.data:
        codes = read_codes(job.codes, start, n, code_buffer)
        for i in range(n):
            groups[i] = RANGES if codes[i] == positive else 0
    if job.in_ranges:
        for i in range(n):
            x = scores[i]
            rank = passes(x, p[1]) + passes(x, p[2]) + passes(x, p[3]) + passes(x, p[4])
            groups[i] += <int>(rank + (passes(x, p[5]) + passes(x, p[6]) + passes(x, p[7])))
    if job.weights:
        for i in range(n):
            groups[i] = DROPPED if job.weights[start + i] == 0 else groups[i]
    return not spoiled


cdef inline void group_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Sorting* job = <Sorting*>context
    cdef int64_t[CHUNK] groups
    cdef uint32_t[4][GROUPS] sizes  # Four copies, so that a run of one group is no chain of adds.
    cdef Py_ssize_t start, i, n, stop = min((task + 1) * TASK, job.n)
    cdef uint8_t* kept = job.groups
    cdef bint finite = True
    memset(sizes, 0, sizeof(sizes))
    for start from task * TASK <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        finite &= choose_groups(job, start, n, groups)
        for i in range(n):
            kept[start + i] = groups[i]
        for i in range(n):
            sizes[i & 3][groups[i]] += 1
    job.dealt[task].not_finite = not finite
    for i in range(GROUPS):
        job.dealt[task].next[i] = sizes[0][i] + sizes[1][i] + sizes[2][i] + sizes[3][i]


cdef inline void deal_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Sorting* job = <Sorting*>context
    cdef double[CHUNK] score_buffer
    cdef int64_t[CHUNK] keys
    cdef const double* scores
    cdef const double* weights = job.weights
    cdef const uint8_t* groups = job.groups
    cdef int64_t* dealt_keys = job.keys
    cdef double* dealt_weights = job.sorted_weights
    cdef Dealt dealt = job.dealt[task]
    cdef Py_ssize_t start, i, n, to, stop = min((task + 1) * TASK, job.n)
    for start from task * TASK <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        scores = read_column(&job.scores, 0, start, n, score_buffer)
        for i in range(n):
            keys[i] = falling_key(scores[i])
        for i in range(n):
            to = dealt.next[groups[start + i]]
            dealt.next[groups[start + i]] = to + 1
            dealt_keys[to] = keys[i]
            if weights:
                dealt_weights[to] = weights[start + i]


cdef inline void sort_task(void* context, Py_ssize_t group, int thread) noexcept nogil:
    cdef Sorting* job = <Sorting*>context
    cdef Py_ssize_t start = job.starts[group], n = job.sizes[group]
    if job.weights:
        sort_pairs(job.keys + start, job.sorted_weights + start, n, job.order + 2 * start)
    else:
        sort_keys(job.keys + start, n)


cdef inline int choose_pivots(Sorting* job) except -1:
    cdef cnp.ndarray sample = empty(32 * RANGES, cnp.NPY_INT64)
    cdef int64_t* keys = <int64_t*>sample.data
    cdef Py_ssize_t i, step = job.n // (32 * RANGES)
    cdef double score
    for i in range(32 * RANGES):
        keys[i] = falling_key(read_column(&job.scores, 0, step * i, 1, &score)[0])
    sample.sort()
    for i in range(RANGES):
        job.pivots[i] = score_of(keys[32 * i])
    return 0


cdef inline object sort_by_class(
    cnp.ndarray codes, uint32_t positive, cnp.ndarray scores, cnp.ndarray weights,
    Side* negatives, Side* positives,
):
    """Fill in the two sides and return what owns their memory, or None if a score is not finite.

    Without `codes`, every sample is positive.
    """
    cdef Py_ssize_t n = scores.shape[0], tasks = pieces(n, TASK), task, group, i, size, at = 0
    cdef Py_ssize_t room = n + 2 * PADDING
    cdef cnp.ndarray keys = empty(room if weights is None else 2 * room, cnp.NPY_INT64)
    cdef cnp.ndarray scratch = empty(tasks * sizeof(Dealt) + n, cnp.NPY_BYTE), order
    cdef Sorting job
    memset(&job, 0, sizeof(Sorting))
    job.positive, job.n = positive, n
    if codes is not None:
        job.codes = codes_of(codes, n)
    job.scores, job.weights = columns_of(scores), weight_data(weights, n)
    job.dealt = <Dealt*>scratch.data
    job.groups = <uint8_t*>(job.dealt + tasks)
    job.keys = <int64_t*>keys.data
    if job.weights:
        order = empty(2 * room, cnp.NPY_INT64)
        job.order, job.sorted_weights = <int64_t*>order.data, <double*>keys.data + room
    job.in_ranges = n > TASK // 2
    if job.in_ranges:
        choose_pivots(&job)

    run_tasks(group_task, &job, tasks)
    for task in range(tasks):
        if job.dealt[task].not_finite:
            return None
    for group in range(GROUPS):
        if group == RANGES or group == DROPPED:
            for i in range(PADDING):
                job.keys[at + i] = INT64_MAX
            at += PADDING
        job.starts[group] = at
        for task in range(tasks):
            size = job.dealt[task].next[group]
            job.dealt[task].next[group] = at
            at += size
        job.sizes[group] = at - job.starts[group]
    run_tasks(deal_task, &job, tasks)
    if job.in_ranges:
        run_tasks(sort_task, &job, DROPPED)
    else:
        sort_task(&job, 0, 0)
        sort_task(&job, RANGES, 0)

    at = job.starts[RANGES]
    negatives[0] = Side(job.keys, job.sorted_weights, at - PADDING)
    positives[0] = Side(job.keys + at, NULL, job.starts[DROPPED] - PADDING - at)
    if job.weights:
        positives.weights = job.sorted_weights + at
    return keys
