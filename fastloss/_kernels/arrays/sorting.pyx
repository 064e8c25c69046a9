"""Sorting on NumPy's SIMD quicksort, and quantiles."""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, frexp, ldexp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from fastloss._kernels.arrays.vectors cimport empty, packed, weight_data
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment

cdef extern from "numpy/arrayobject.h":
    ctypedef int PyArray_SortFunc(void*, cnp.npy_intp, void*) noexcept nogil
    ctypedef struct PyArray_ArrFuncs:
        PyArray_SortFunc* sort[3]

    PyArray_ArrFuncs* PyDataType_GetArrFuncs(cnp.dtype)

cnp.import_array()

cdef enum:
    FEWEST_TO_BRACKET = 512

cdef cnp.ndarray no_keys = empty(0, cnp.NPY_INT64)
cdef void* array_of_keys = <void*>no_keys
cdef PyArray_SortFunc* quicksort = PyDataType_GetArrFuncs(no_keys.descr).sort[0]


cdef void sort_keys(int64_t* keys, Py_ssize_t n) noexcept nogil:
    if n > 1:
        quicksort(keys, n, array_of_keys)


cdef void sort_pairs(int64_t* keys, void* items, Py_ssize_t n, void* scratch) noexcept nogil:
    if n > 1:
        sort_by_leading_bits(keys, <char*>items, n, <int64_t*>scratch, <int64_t*>scratch + n)


cdef void sort_by_leading_bits(
    int64_t* keys, char* items, Py_ssize_t n, int64_t* order, int64_t* spare
) noexcept nogil:
    """Sorts each key's leading bits with its index below them, at a third of an argsort's cost."""
    cdef int64_t low = keys[0], high = keys[0]
    cdef Py_ssize_t i, run = 0
    cdef int index_bits = 1, shift = 0
    for i in range(n):
        low, high = min(low, keys[i]), max(high, keys[i])
    if low == high:
        return
    while (n - 1) >> index_bits:
        index_bits += 1
    while (<uint64_t>high - <uint64_t>low) >> shift >> (63 - index_bits):
        shift += 1
    for i in range(n):
        order[i] = (<uint64_t>keys[i] - <uint64_t>low) >> shift << index_bits | <uint64_t>i
    sort_keys(order, n)
    cdef int64_t index_mask = (<int64_t>1 << index_bits) - 1
    for i in range(n):
        spare[i] = keys[order[i] & index_mask]
    memcpy(keys, spare, 8 * n)
    for i in range(n):
        memcpy(spare + i, items + 8 * (order[i] & index_mask), 8)
    memcpy(items, spare, 8 * n)
    for i in range(1, n + 1 if shift else 0):  # Keys that agree in those bits need another round.
        if i == n or (order[i] ^ order[run]) > index_mask:
            if i > run + 1:
                sort_by_leading_bits(keys + run, items + 8 * run, i - run, order + run, spare)
            run = i


cdef struct Weighted:
    const double* values
    const double* weights
    Py_ssize_t n
    double unit  # A power of two that keeps the sum of the weights in range.

# The samples that have weight and lie between two bounds, sorted.
cdef struct Bracket:
    int64_t* keys
    double* weights
    Py_ssize_t n
    ExactSum below
    ExactSum total


cdef Bracket bracket(
    Weighted data, Py_ssize_t step, double low, double high, void* scratch
) noexcept nogil:
    """Of every `step`th sample. A NaN counts as inside."""
    cdef Bracket b = Bracket(
        <int64_t*>scratch, <double*>scratch + data.n, 0, ExactSum(0, 0), ExactSum(0, 0)
    )
    cdef Py_ssize_t i = 0
    cdef double x, weight
    while i < data.n:
        x, weight = data.values[i], data.weights[i] * data.unit if data.weights else 1
        b.keys[b.n], b.weights[b.n] = key_of(x), weight
        b.n += (weight != 0) & (not x < low) & (not x > high)
        add_exactly(weight, &b.total)
        add_exactly(weight * (x < low), &b.below)
        i += step
    if data.weights:
        sort_pairs(b.keys, b.weights, b.n, b.weights + data.n)
    else:
        sort_keys(b.keys, b.n)
    return b


cdef double quantile_in(Bracket b, double level, bint is_whole) noexcept nogil:
    """NaN if it lies outside the bracket."""
    cdef double target = level * (b.total.head + b.total.error)
    cdef double slack = 2 * DBL_EPSILON * target  # So that 0.1 + 0.2 balances 0.3.
    cdef Py_ssize_t i, first = -1
    cdef double excess = (b.below.head - target) + b.below.error, low, high
    if b.n == 0 or b.keys[0] < key_of(-INFINITY) or b.keys[b.n - 1] > key_of(INFINITY):
        return NAN
    if level >= 1:
        return value_of(b.keys[b.n - 1]) if is_whole else NAN
    if b.below.head != 0 and excess >= -slack:
        return NAN
    for i in range(b.n):
        add_exactly(b.weights[i], &b.below)
        excess = (b.below.head - target) + b.below.error
        if excess > slack or (is_whole and i == b.n - 1):
            low, high = value_of(b.keys[i if first < 0 else first]), value_of(b.keys[i])
            return low if low == high else 0.5 * low + 0.5 * high
        if first < 0 and excess >= -slack:
            first = i
    return NAN


cdef double quantile(
    const double* values, const double* weights, Py_ssize_t n, double level, void* scratch
) noexcept nogil:
    cdef Weighted data = Weighted(values, weights, n, 1)
    cdef double heaviest = 0, margin = 0.125, low, high, found
    cdef Py_ssize_t i, step = 7
    cdef int exponent
    cdef Bracket sample
    for i in range(n if weights else 0):
        heaviest = max(heaviest, weights[i])
    frexp(heaviest, &exponent)
    data.unit = ldexp(1, -max(exponent, -1000))
    if n >= FEWEST_TO_BRACKET:  # Sort only what lies near the quantile of an even sample.
        while n // step > 16 * step:
            step = 2 * step + 3
        while margin * margin * (n // step) > 16:  # Four to eight standard errors.
            margin /= 2
        sample = bracket(data, step, -INFINITY, INFINITY, scratch)
        low = quantile_in(sample, level - margin, True) if level > margin else -INFINITY
        high = quantile_in(sample, level + margin, True) if level + margin < 1 else INFINITY
        found = quantile_in(bracket(data, 1, low, high, scratch), level, high == INFINITY)
        if found == found:
            return found
    return quantile_in(bracket(data, 1, -INFINITY, INFINITY, scratch), level, True)


cdef struct Quantiles:
    const double* values
    const double* weights
    double level
    double* results


cdef void segment_quantile(void* context, Segment s) noexcept nogil:
    cdef const Quantiles* job = <Quantiles*>context
    cdef const double* weights = job.weights + s.start if job.weights else NULL
    job.results[s.index] = quantile(job.values + s.start, weights, s.n, job.level, s.scratch)


def quantiles_by_segment(values, weights, double level, cnp.ndarray offsets not None):
    """`weighted_quantile` of each segment."""
    cdef cnp.ndarray x = packed(values, cnp.NPY_DOUBLE)
    cdef cnp.ndarray w = None if weights is None else packed(weights, cnp.NPY_DOUBLE)
    cdef cnp.ndarray results = empty(len(offsets) - 1, cnp.NPY_DOUBLE)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(x)
    cdef Quantiles job = Quantiles(<double*>x.data, weight_data(w, n), level, <double*>results.data)
    for_each_segment(segment_quantile, &job, offsets, n, SegmentCost(10, QUANTILE_SCRATCH, 0))
    return results


def weighted_quantile(values, weights, double level):
    """The value with `level` of the weight below it, or the middle of two that share that place.

    NaN if nothing has weight, or a NaN has. Weights are None, or finite and not negative.
    """
    cdef cnp.ndarray x = packed(values, cnp.NPY_DOUBLE)
    cdef cnp.ndarray w = None if weights is None else packed(weights, cnp.NPY_DOUBLE)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(x)
    cdef cnp.ndarray scratch = empty(QUANTILE_SCRATCH * n, cnp.NPY_BYTE)
    cdef const double* weight = weight_data(w, n)
    cdef double result
    with nogil:
        result = quantile(<double*>x.data, weight, n, level, scratch.data)
    return result
