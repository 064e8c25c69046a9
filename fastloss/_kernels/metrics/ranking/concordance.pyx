"""Harrell's concordance in n log n.

The samples are visited from the latest time back. A tree over the ranks of the risks holds those
that have been passed, and tells each event how much of their weight has a lower risk than its own.
"""

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from fastloss._kernels.arrays.sorting cimport PAIR_SCRATCH, end_of_tie, key_of, sort_pairs
from fastloss._kernels.arrays.vectors cimport empty, vector_data, weight_data
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment

cnp.import_array()

cdef enum:
    BITS = 3
    FAN = 1 << BITS  # Children of a node. Unlike Fenwick's tree, this one needs no branch.
    MAX_LEVELS = 22

# At each level, an entry holds the weight under its earlier siblings.
cdef struct Tree:
    double* levels[MAX_LEVELS]
    int depth

cdef double[2 * FAN] STEP = [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]


cdef inline void plant(Tree* tree, Py_ssize_t highest, double* memory) noexcept nogil:
    cdef Py_ssize_t size
    tree.depth = 0
    while highest:
        size = (highest | (FAN - 1)) + 1
        memset(memory, 0, size * sizeof(double))
        tree.levels[tree.depth] = memory
        memory, highest, tree.depth = memory + size, highest >> BITS, tree.depth + 1


cdef inline void insert(const Tree* tree, int64_t rank, double weight) noexcept nogil:
    cdef double* siblings
    cdef double[FAN] added
    cdef int level, i
    for level in range(tree.depth):
        siblings = tree.levels[level] + (rank & -FAN)
        for i in range(FAN):
            added[i] = weight * STEP[FAN - 1 - (rank & (FAN - 1)) + i]
        for i in range(FAN):
            siblings[i] += added[i]
        rank >>= BITS


cdef inline double weight_below(const Tree* tree, int64_t rank) noexcept nogil:
    cdef double total = 0
    cdef int level
    for level in range(tree.depth):
        total += tree.levels[level][rank >> BITS * level]
    return total


cdef struct Survival:
    const double* times
    const uint8_t* events
    const double* risks
    const double* weights
    double* results


cdef void segment_concordance(void* context, Segment s) noexcept nogil:
    cdef const Survival* job = <Survival*>context
    cdef const uint8_t* events = job.events + s.start
    cdef const double* weights = job.weights + s.start if job.weights else NULL
    cdef int64_t* keys = <int64_t*>s.scratch
    cdef int64_t* rows = keys + s.n
    cdef int64_t* ranks = rows + s.n
    cdef void* spare = ranks + s.n
    cdef Py_ssize_t i, row, first, stop, at = 0, rank = 0
    for i in range(s.n):
        keys[i], rows[i] = key_of(job.risks[s.start + i]), i
    sort_pairs(keys, rows, s.n, spare)
    for i in range(s.n):
        rank += i > 0 and keys[i] != keys[i - 1]
        ranks[rows[i]] = rank
    cdef Py_ssize_t censored = 0, front = 0, back = s.n
    for i in range(s.n):  # The censored go first, and the stable sort keeps them so in a tie.
        censored = events[i] == 0
        back -= 1 - censored
        row = back + (front - back) * censored
        keys[row], rows[row] = key_of(-job.times[s.start + i]), i
        front += censored
    sort_pairs(keys, rows, s.n, spare)

    cdef Tree tree
    cdef ExactSum concordant = ExactSum(0, 0), comparable = ExactSum(0, 0)
    cdef double weight, later
    plant(&tree, rank + 1, <double*>spare)
    while at < s.n:
        first, stop = at, end_of_tie(keys, at, s.n)
        while first < stop and not events[rows[first]]:
            row = rows[first]
            insert(&tree, ranks[row], weights[row] if weights else 1)
            first += 1
        later = weight_below(&tree, rank + 1) if weights else first
        for i in range(first, stop):
            row = rows[i]
            weight = weights[row] if weights else 1
            add_exactly(weight * later, &comparable)
            add_exactly(
                weight * (weight_below(&tree, ranks[row]) + weight_below(&tree, ranks[row] + 1)),
                &concordant,
            )
        for i in range(first, stop):
            insert(&tree, ranks[rows[i]], weights[rows[i]] if weights else 1)
        at = stop
    later = sum_value(comparable)
    job.results[s.index] = 0.5 * sum_value(concordant) / later if later != 0 else NAN


def concordance_by_segment(
    cnp.ndarray times not None, cnp.ndarray events not None, cnp.ndarray risks not None,
    cnp.ndarray weights, cnp.ndarray offsets not None,
):
    """NaN where no pair is comparable. Products of two weights must be in range."""
    cdef Py_ssize_t n = len(times)
    cdef cnp.ndarray results = empty(len(offsets) - 1, cnp.NPY_DOUBLE)
    cdef Survival job = Survival(
        <const double*>vector_data(times, cnp.NPY_DOUBLE, n),
        <const uint8_t*>vector_data(events, cnp.NPY_BOOL, n),
        <const double*>vector_data(risks, cnp.NPY_DOUBLE, n),
        weight_data(weights, n), <double*>results.data,
    )
    cdef SegmentCost cost = SegmentCost(50, 24 + PAIR_SCRATCH, 8 * FAN * MAX_LEVELS)
    for_each_segment(segment_concordance, &job, offsets, n, cost)
    return results
