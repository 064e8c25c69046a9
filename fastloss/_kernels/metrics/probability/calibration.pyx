"""Sums over the bins of predicted probabilities."""

cimport numpy as cnp
from libc.math cimport NAN, floor
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from fastloss._kernels.arrays.sorting cimport PAIR_SCRATCH, key_of, sort_keys, sort_pairs, value_of
from fastloss._kernels.arrays.vectors cimport CHUNK, empty, vector_data, weight_data
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.metrics.columns cimport Columns, columns_of, read_column

cnp.import_array()

cdef struct Binning:
    const uint8_t* hits
    Columns probabilities
    const double* weights
    const double* levels  # One more than the bins, from 0 to 1: the edges, or their quantiles.
    Py_ssize_t bins
    bint by_quantile
    double* results


cdef void quantile_edges(const Binning* job, Segment s, double* edges, void* spare) noexcept nogil:
    """Interpolated as by `numpy.percentile`. Whole weights repeat a sample; other weights are
    first scaled to a mean of 1."""
    cdef int64_t* keys = <int64_t*>spare
    cdef double* weights = <double*>spare + s.n
    cdef const double* p = read_column(&job.probabilities, 0, s.start, s.n, weights + s.n)
    cdef Py_ssize_t i, edge, n = 0, at = 0
    cdef double total = 0, unit = 1, position, share, low, high
    cdef bint are_whole = True
    for i in range(s.n):
        keys[n], weights[n] = key_of(p[i]), job.weights[s.start + i] if job.weights else 1
        total += weights[n]
        if job.weights:
            are_whole &= weights[n] == floor(weights[n])
        n += weights[n] != 0
    if job.weights:
        sort_pairs(keys, weights, n, weights + s.n)
    else:
        sort_keys(keys, n)
    if not are_whole:
        unit, total = n / total, n
    cdef double through = weights[0] * unit
    for edge in range(job.bins + 1 if n else 0):
        position = (total - 1) * job.levels[edge]
        share = position - floor(position)
        while at < n - 1 and through < floor(position) + 0.5:
            at += 1
            through += weights[at] * unit
        low = value_of(keys[at])
        high = value_of(keys[at + 1]) if at < n - 1 and through < floor(position) + 1.5 else low
        if share < 0.5:
            edges[edge] = low + (high - low) * share
        else:
            edges[edge] = high - (high - low) * (1 - share)


cdef inline Py_ssize_t bin_of(const Binning* job, const double* edges, double p) noexcept nogil:
    """The number of inner edges that lie below `p`."""
    cdef Py_ssize_t found = 0, span = job.bins, last = job.bins - 1
    if job.by_quantile:
        while span > 1:
            found += span // 2 * (edges[found + span // 2] < p)
            span -= span // 2
        return found
    found = <Py_ssize_t>min(p * job.bins, <double>last) if p > 0 else 0  # Off by at most 1.
    return found + ((found < last) & (edges[found + 1] < p)) - ((found > 0) & (p <= edges[found]))


cdef void bin_segment(void* context, Segment s) noexcept nogil:
    cdef Binning job = (<Binning*>context)[0]
    cdef ExactSum* sums = <ExactSum*>s.scratch
    cdef double* own_edges = <double*>(sums + 3 * job.bins)
    cdef const double* edges = job.levels
    cdef double[CHUNK] buffer
    cdef const double* p
    cdef ExactSum* cell
    cdef Py_ssize_t start, i, n
    cdef double weight
    cdef bint in_range = True
    memset(sums, 0, 3 * job.bins * sizeof(ExactSum))
    if job.by_quantile:
        quantile_edges(&job, s, own_edges, own_edges + job.bins + 1)
        edges = own_edges
    for start from s.start <= start < s.start + s.n by CHUNK:
        n = min(<Py_ssize_t>CHUNK, s.start + s.n - start)
        p = read_column(&job.probabilities, 0, start, n, buffer)
        for i in range(n):
            cell = sums + 3 * bin_of(&job, edges, p[i])
            in_range &= (p[i] >= 0) & (p[i] <= 1)
            if job.weights:
                weight = job.weights[start + i]
                add_exactly(weight, cell)
                add_exactly(weight * (job.hits[start + i] != 0), cell + 1)
                add_exactly(weight * p[i], cell + 2)
            else:
                cell[0].head += 1
                cell[1].head += job.hits[start + i] != 0
                add_exactly(p[i], cell + 2)
    for i in range(3 * job.bins):
        job.results[3 * job.bins * s.index + i] = sum_value(sums[i]) if in_range else NAN


def bin_sums(
    cnp.ndarray hits not None, cnp.ndarray probabilities not None, cnp.ndarray weights,
    cnp.ndarray offsets not None, cnp.ndarray levels not None, bint by_quantile,
):
    """By segment and bin: the weight, that of the hits, and the weighted sum of the probabilities.

    All are NaN for a segment with a probability outside [0, 1].
    """
    cdef Py_ssize_t n = len(probabilities), bins = len(levels) - 1
    cdef cnp.ndarray results = empty(3 * bins * (len(offsets) - 1), cnp.NPY_DOUBLE)
    cdef Binning job = Binning(
        <const uint8_t*>vector_data(hits, cnp.NPY_BOOL, n), columns_of(probabilities),
        weight_data(weights, n), <const double*>vector_data(levels, cnp.NPY_DOUBLE, bins + 1),
        bins, by_quantile, <double*>results.data,
    )
    cdef SegmentCost cost = SegmentCost(
        3 + 10 * by_quantile, (16 + PAIR_SCRATCH) * by_quantile, 64 * (bins + 1)
    )
    for_each_segment(bin_segment, &job, offsets, n, cost)
    return results.reshape(-1, bins, 3)
