"""Sums by segment: of plain numbers, and of any loss that has a kernel."""

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdlib cimport free

from fastloss._kernels.arrays.vectors cimport empty, packed, weight_data, zeros
from fastloss._kernels.block cimport REAL
from fastloss._kernels.driver.job cimport Job, Outcome, Scratch, estimated_nanoseconds
from fastloss._kernels.driver.kernel cimport Kernel
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.metrics.ranges cimport sum_range
from fastloss._kernels.runtime.pool cimport MAX_THREADS
from fastloss._kernels.simd.extended cimport extended, square_root

cnp.import_array()

cdef struct Sums:
    const double* values
    const double* weights
    double* results


cdef void sum_segment(void* context, Segment s) noexcept nogil:
    cdef Sums job = (<Sums*>context)[0]
    cdef ExactSum total = ExactSum(0, 0)
    cdef Py_ssize_t i
    for i in range(s.start, s.start + s.n):
        add_exactly(job.values[i] * job.weights[i] if job.weights else job.values[i], &total)
    job.results[s.index] = sum_value(total)


def sums_by_segment(values, cnp.ndarray weights, cnp.ndarray offsets not None):
    """The weighted sum of each segment of a vector."""
    cdef cnp.ndarray x = packed(values, cnp.NPY_DOUBLE)
    cdef cnp.ndarray results = empty(len(offsets) - 1, cnp.NPY_DOUBLE)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(x)
    cdef Sums job = Sums(<double*>x.data, weight_data(weights, n), <double*>results.data)
    for_each_segment(sum_segment, &job, offsets, n, SegmentCost(1, 0, 0))
    return results


cdef struct Losses:
    Job job
    Py_ssize_t samples_per_row
    Scratch* scratch  # By thread.
    bint averages
    bint takes_root
    double* values
    double* masses


cdef void segment_loss(void* context, Segment s) noexcept nogil:
    cdef Losses* losses = <Losses*>context
    cdef Py_ssize_t start = s.start * losses.samples_per_row
    cdef Py_ssize_t stop = start + s.n * losses.samples_per_row
    cdef Outcome outcome
    sum_range(&losses.job, start, stop, losses.scratch + s.thread, &outcome)
    cdef extended value = outcome.total
    if losses.averages:
        value /= outcome.mass
    if losses.takes_root:
        value = square_root(value)
    losses.values[s.index] = value if outcome.mass != 0.0 else NAN
    losses.masses[s.index] = outcome.mass
    if outcome.fault.domain != REAL or outcome.out_of_memory:
        losses.masses[s.index] = NAN


def losses_by_segment(
    Kernel kernel not None, y_true, y_pred, sample_weight, cnp.ndarray offsets not None,
    str reduction="mean",
):
    """Each segment's "mean" loss, "sum" or "root" of the mean, and its mass, NaN after a fault.

    Segments run along the first sample axis, and the prediction must be in C order.
    """
    cdef Losses losses
    _call = kernel.plan_values(&losses.job, y_true, y_pred, sample_weight)
    cdef Py_ssize_t count = len(offsets) - 1, rows = offsets[count], thread
    cdef cnp.ndarray values = empty(count, cnp.NPY_DOUBLE), masses = empty(count, cnp.NPY_DOUBLE)
    cdef cnp.ndarray scratch = zeros(MAX_THREADS, sizeof(Scratch), cnp.NPY_BYTE)
    losses.samples_per_row, losses.scratch = losses.job.samples // rows, <Scratch*>scratch.data
    losses.averages, losses.takes_root = reduction != "sum", reduction == "root"
    losses.values, losses.masses = <double*>values.data, <double*>masses.data
    cdef SegmentCost cost = SegmentCost(2 + estimated_nanoseconds(&losses.job) / rows, 0, 0)
    for_each_segment(segment_loss, &losses, offsets, rows, cost)
    for thread in range(MAX_THREADS):
        free(losses.scratch[thread].memory)
    return values, masses
