# fastloss: per instruction set
"""The logistic loss of each group's pairs, on rows that `arrange.pairs` has sorted.

The rows that are less relevant than a given one are adjacent, so only pairs that count are visited.
"""

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint32_t

from fastloss._kernels.arrays.sorting cimport PAIR_SCRATCH, key_of, sort_pairs
from fastloss._kernels.arrays.vectors cimport empty, vector_data
from fastloss._kernels.coupled.columns cimport Column, Real, column_of, data_of, gather, scatter
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.math.exp cimport exp_or_zero
from fastloss._kernels.math.log cimport log1p_unit
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef enum:
    PADDING = 16  # Numbers after each array of scratch, for a whole register.
    ARRAYS = 8
    # Sums move on from the lanes to doubles after this many rows or columns of pairs.
    ROWS = 32
    COLUMNS = 256
    MOST_COUNTED = 48  # Up to here, counting the higher scores is quicker than sorting.

cdef struct Job:
    const Py_ssize_t* order
    const uint32_t* lower
    const double* gains  # NULL, like the next two, unless pairs are weighed by NDCG.
    const uint32_t* places
    const double* discounts
    const double* weights  # By group, like the next two. NULL if all are 1.
    const double* factors
    double* values
    double factor
    Column pred
    Column direction
    Column grad
    Column second  # The Hessian's diagonal, or with a direction its product.

# Arrays of the lanes' type.
cdef struct Group:
    void* scores
    void* direction
    void* gains
    void* discounts
    void* slopes  # What the latest rows have added to those below them.
    void* curvatures


cdef inline void visit(
    FastLanes like, const Job* job, const Group* group, Py_ssize_t i, Py_ssize_t j, Py_ssize_t stop,
    ExactSum* value, double* slope, double* curvature,
) noexcept nogil:
    """The pairs of row i with the rows from j up to `stop`."""
    cdef FastLanes own = broadcast(like, group.scores, i), values = splat(like, 0.0)
    cdef FastLanes slopes = values, curvatures = values
    cdef FastLanes other, gap, small, inverse, weight, term
    cdef Mask[FastLanes] counts
    while j < stop:
        other = load(like, group.scores, j)
        counts = lane_numbers(like) < <double>(stop - j)
        gap = where(counts & (other != own), other - own, 0.0)  # Equal infinities tie.
        weight = splat(like, 1.0)
        if job.gains:
            weight = (broadcast(like, group.gains, i) - load(like, group.gains, j)) * magnitude(
                broadcast(like, group.discounts, i) - load(like, group.discounts, j)
            )
        weight = where(counts, weight, 0.0)
        small = exp_or_zero(minus_magnitude(gap))
        if not job.second.data:
            values = mul_add(larger(gap, 0.0) + log1p_unit(small), weight, values)
        inverse = 1.0 / (small + 1.0)
        if job.grad.data:
            term = where(gap > 0.0, inverse, small * inverse) * weight
            slopes = slopes + term
            store(load(like, group.slopes, j) + term, group.slopes, j)
        if job.second.data:
            term = small * inverse * inverse * weight
            if job.direction.data:
                gap = load(like, group.direction, j) - broadcast(like, group.direction, i)
                term = where(counts, term * gap, 0.0)
            curvatures = curvatures + term
            store(load(like, group.curvatures, j) + term, group.curvatures, j)
        j += width(like)
    if not job.second.data:
        add_exactly(widened_sum(values), value)
    if job.grad.data:
        slope[0] -= widened_sum(slopes)
    if job.second.data:
        curvature[0] += -widened_sum(curvatures) if job.direction.data else widened_sum(curvatures)


cdef inline void move_sums(
    Real* latest, double* totals, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(start, stop):
        totals[i] += latest[i]
        latest[i] = 0


cdef void fill_discounts(
    const Job* job, Segment segment, Real* scores, Real* discounts, int64_t* keys
) noexcept nogil:
    """By each row's rank in the scores. Of equal scores, the one that came first ranks higher."""
    cdef const uint32_t* places = job.places + segment.start
    cdef Py_ssize_t n = segment.n, i, j, rank
    cdef int64_t* rows = keys + n
    for i in range(n):
        keys[i], rows[i] = key_of(-scores[places[i]]), places[i]
    if n > MOST_COUNTED:
        sort_pairs(keys, rows, n, rows + n)
    for i in range(n):
        rank = i
        if n <= MOST_COUNTED:
            rank = 0
            for j in range(n):
                rank += keys[j] < keys[i] + (j < i)
        discounts[rows[i]] = <Real>job.discounts[min(rank, n - 1)]


cdef void compute(const Job* job, Segment segment, Real* memory) noexcept nogil:
    cdef Py_ssize_t n = segment.n, size = n + PADDING, i, j, stop
    cdef const Py_ssize_t* order = job.order + segment.start
    cdef const uint32_t* lower = job.lower + segment.start
    cdef Real* gains = memory + 2 * size
    cdef Real* latest = memory + 4 * size
    cdef Group group = Group(memory, memory + size, gains, gains + size, latest, latest + size)
    cdef double* slopes = <double*>segment.scratch + 6 * size
    cdef double* curvatures = slopes + size
    cdef ExactSum value = ExactSum(0, 0)
    cdef f32 singles
    cdef f64 doubles
    gather(job.pred, order, n, memory)
    if job.direction.data:
        gather(job.direction, order, n, memory + size)
    if job.gains:
        fill_discounts(job, segment, memory, gains + size, <int64_t*>(curvatures + size))
        for i in range(n):
            gains[i] = <Real>job.gains[segment.start + i]
    for i in range(n):
        latest[i] = latest[size + i] = slopes[i] = curvatures[i] = 0

    for i in range(n):
        j = lower[i]
        while j < n:
            stop = min(j + COLUMNS, n)
            if Real is float:
                visit(singles, job, &group, i, j, stop, &value, slopes + i, curvatures + i)
            else:
                visit(doubles, job, &group, i, j, stop, &value, slopes + i, curvatures + i)
            j = stop
        if lower[i] == n or i % ROWS == ROWS - 1:
            move_sums(latest, slopes, lower[i - i % ROWS], n)
            if job.second.data:
                move_sums(latest + size, curvatures, lower[i - i % ROWS], n)
            if lower[i] == n:
                break

    cdef double weight = job.weights[segment.index] if job.weights else 1
    job.values[segment.index] = weight * sum_value(value)
    weight *= job.factors[segment.index] if job.factors else job.factor
    if job.grad.data:
        scatter(slopes, weight, job.grad, order, n)
    if job.second.data:
        scatter(curvatures, weight, job.second, order, n)


cdef void one_group(void* context, Segment segment) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef bint fits = job.pred.is_single
    cdef Py_ssize_t i
    if fits:  # Sums of differences must not overflow float32.
        for i in range(segment.start, segment.start + segment.n):
            fits &= fabs((<float*>job.pred.data)[job.order[i]]) < 1e30
    if fits:
        compute(job, segment, <float*>segment.scratch)
    else:
        compute(job, segment, <double*>segment.scratch)


def evaluate(pairs, cnp.ndarray pred not None, direction, factor, grad, second):
    """Each group's loss, unless `second` is given. The derivatives' `factor` may be by group."""
    cdef Py_ssize_t n = pairs.length, count = len(pairs.offsets) - 1, rows = len(pairs.order)
    cdef cnp.ndarray values = empty(count, cnp.NPY_DOUBLE)
    cdef const double* factors = NULL
    cdef double shared = 0
    if cnp.PyArray_Check(factor):
        factors = <const double*>vector_data(factor, cnp.NPY_DOUBLE, count)
    else:
        shared = factor
    cdef Job job = Job(
        <const Py_ssize_t*>data_of(pairs.order, cnp.NPY_INTP),
        <const uint32_t*>data_of(pairs.lower, cnp.NPY_UINT32),
        <const double*>data_of(pairs.gains, cnp.NPY_DOUBLE),
        <const uint32_t*>data_of(pairs.places, cnp.NPY_UINT32),
        <const double*>data_of(pairs.discounts, cnp.NPY_DOUBLE),
        <const double*>data_of(pairs.weights, cnp.NPY_DOUBLE),
        factors, <double*>values.data, shared,
        column_of(pred, n), column_of(direction, n), column_of(grad, n), column_of(second, n),
    )
    cdef Py_ssize_t per_row = ARRAYS * 8 + (16 + PAIR_SCRATCH if job.gains else 0)
    cdef double nanoseconds = 15 + 0.4 * rows / max(count, 1)
    cdef SegmentCost cost = SegmentCost(nanoseconds, per_row, ARRAYS * 8 * PADDING)
    for_each_segment(one_group, &job, pairs.offsets, rows, cost)
    return values
