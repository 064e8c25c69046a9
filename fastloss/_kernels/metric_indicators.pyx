"""Counts true negatives, false positives, false negatives and true positives in indicator matrices.

Each function returns those four columns, with a row for each label or, `by_sample`, for each
sample. Weights apply to the counts by label only.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

from fastloss._kernels.metric_arrays cimport *

cnp.import_array()


cdef inline void set_sample(
    double* outcomes, Py_ssize_t labels, Py_ssize_t true, Py_ssize_t predicted, Py_ssize_t both
) noexcept nogil:
    outcomes[0] = labels - true - predicted + both
    outcomes[1] = predicted - both
    outcomes[2] = true - both
    outcomes[3] = both


def count_dense(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, bint by_sample
):
    """For two boolean matrices of one shape."""
    cdef Py_ssize_t n = truth.shape[0], labels = truth.shape[1], i, j
    truth, pred = packed(truth, cnp.NPY_BOOL), packed(pred, cnp.NPY_BOOL)
    cdef const uint8_t* t = <const uint8_t*>truth.data
    cdef const uint8_t* p = <const uint8_t*>vector_data(pred, cnp.NPY_BOOL, n * labels)
    cdef const double* w = weight_data(weights, n)
    cdef cnp.ndarray result = zeros(n if by_sample else labels, 4, cnp.NPY_DOUBLE)
    cdef double* outcomes = <double*>result.data
    cdef double weight
    cdef Py_ssize_t true, predicted, both
    with nogil:
        for i in range(n):
            if by_sample:
                true = predicted = both = 0
                for j in range(labels):
                    true += t[j]
                    predicted += p[j]
                    both += t[j] & p[j]
                set_sample(outcomes + 4 * i, labels, true, predicted, both)
            else:
                weight = w[i] if w else 1
                for j in range(labels):
                    outcomes[4 * j + ((2 * t[j] + p[j]) & 3)] += weight
            t += labels
            p += labels
    return result


cdef struct Rows:
    const int64_t* starts
    const int64_t* columns


cdef Rows checked_rows(
    cnp.ndarray starts, cnp.ndarray columns, Py_ssize_t n, Py_ssize_t labels
) except *:
    cdef Py_ssize_t i, count = cnp.PyArray_SIZE(columns)
    cdef Rows rows = Rows(
        <const int64_t*>vector_data(starts, cnp.NPY_INT64, n + 1), <const int64_t*>columns.data
    )
    cdef bint broken = rows.starts[0] < 0 or rows.starts[n] > count
    for i in range(n):
        broken |= rows.starts[i] > rows.starts[i + 1]
    for i in range(count):
        broken |= <size_t>rows.columns[i] >= <size_t>labels
    if broken:
        raise ValueError("a sparse indicator matrix has indices outside its shape")
    return rows


def count_sparse(truth, pred, cnp.ndarray weights, bint by_sample):
    """For two CSR matrices of one shape that store no zero and no entry twice."""
    cdef Py_ssize_t n = truth.shape[0], labels = truth.shape[1], i, at, j, both
    # Copies, so that the indices stay as they were checked.
    held = [a.astype("i8") for a in (truth.indptr, truth.indices, pred.indptr, pred.indices)]
    cdef Rows t = checked_rows(held[0], held[1], n, labels)
    cdef Rows p = checked_rows(held[2], held[3], n, labels)
    cdef const double* w = weight_data(weights, n)
    cdef cnp.ndarray by_label = zeros(labels, 4, cnp.NPY_DOUBLE)
    cdef cnp.ndarray result = zeros(n, 4, cnp.NPY_DOUBLE) if by_sample else by_label
    cdef cnp.ndarray marks = zeros(1, labels, cnp.NPY_BYTE)
    cdef char* unmatched = marks.data  # This sample's true labels that no prediction has met.
    cdef double* outcomes = <double*>by_label.data
    cdef double* samples = <double*>result.data
    cdef double weight, total = 0
    with nogil:
        for i in range(n):
            weight = w[i] if w else 1
            total += weight
            both = 0
            for at in range(t.starts[i], t.starts[i + 1]):
                unmatched[t.columns[at]] = 1
            for at in range(p.starts[i], p.starts[i + 1]):
                j = p.columns[at]
                outcomes[4 * j + 1 + 2 * unmatched[j]] += weight
                both += unmatched[j]
                unmatched[j] = 0
            for at in range(t.starts[i], t.starts[i + 1]):
                j = t.columns[at]
                outcomes[4 * j + 2 * unmatched[j]] += weight
                unmatched[j] = 0
            if by_sample:
                set_sample(
                    samples + 4 * i, labels,
                    t.starts[i + 1] - t.starts[i], p.starts[i + 1] - p.starts[i], both,
                )
        for j in range(labels):
            weight = outcomes[4 * j + 1] + outcomes[4 * j + 2] + outcomes[4 * j + 3]
            outcomes[4 * j] = total - weight
    return result
