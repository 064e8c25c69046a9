"""Counts true negatives, false positives, false negatives and true positives in indicator matrices.

Each function returns those four columns, with a row for each label or, `by_sample`, for each
sample. Weights apply to the counts by label only.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memset

from fastloss._kernels.arrays.vectors cimport (
    CHUNK, packed, vector_data, weight_data, word_at, zeros
)
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value

cnp.import_array()

cdef enum:
    SLOTS = 1024


cdef inline void set_outcomes(
    double* outcomes, Py_ssize_t cases, Py_ssize_t true, Py_ssize_t predicted, Py_ssize_t both
) noexcept nogil:
    outcomes[0] = cases - true - predicted + both
    outcomes[1] = predicted - both
    outcomes[2] = true - both
    outcomes[3] = both


cdef inline uint64_t flags_at(const uint8_t* at) noexcept nogil:
    """Eight bools, each as 0 or 1, although any byte but 0 is True."""
    cdef uint64_t word = word_at(<const char*>at), low = 0x7F7F7F7F7F7F7F7FULL
    return (((word & low) + low) | word) >> 7 & 0x0101010101010101ULL


cdef inline Py_ssize_t byte_sum(uint64_t word) noexcept nogil:
    return word * 0x0101010101010101ULL >> 56


cdef void count_by_sample(
    const uint8_t* t, const uint8_t* p, Py_ssize_t n, Py_ssize_t labels, double* outcomes
) noexcept nogil:
    cdef Py_ssize_t true, predicted, both, i, j, at, end = n * labels
    cdef uint64_t true_word, predicted_word, tail = 0
    memset(&tail, 0xFF, labels % 8)
    for i in range(n):
        true = predicted = both = 0
        at, j = i * labels, 0
        while j < labels and at + j + 8 <= end:
            true_word, predicted_word = flags_at(t + at + j), flags_at(p + at + j)
            if j + 8 > labels:
                true_word, predicted_word = true_word & tail, predicted_word & tail
            true += byte_sum(true_word)
            predicted += byte_sum(predicted_word)
            both += byte_sum(true_word & predicted_word)
            j += 8
        for at in range(at + j, at + labels):
            true += t[at] != 0
            predicted += p[at] != 0
            both += min(t[at], p[at]) != 0
        set_outcomes(outcomes + 4 * i, labels, true, predicted, both)


cdef void count_by_label(
    const uint8_t* t, const uint8_t* p, Py_ssize_t n, Py_ssize_t labels, double* outcomes
) noexcept nogil:
    """Adds up lines of whole rows in bytes, for as long as a byte can count them."""
    cdef uint8_t[CHUNK] true, predicted, both
    cdef Py_ssize_t rows = max(1, 128 // labels), pitch = rows * labels, end = n * labels
    cdef Py_ssize_t first, start, at, j, length, label
    cdef double[4] part
    for first from 0 <= first < end by 255 * pitch:
        for start from 0 <= start < pitch by CHUNK:
            length = min(<Py_ssize_t>CHUNK, pitch - start)
            for j in range(length):
                true[j] = predicted[j] = both[j] = 0
            for at from first + start <= at < min(first + 255 * pitch, end) by pitch:
                for j in range(min(length, end - at)):
                    true[j] += t[at + j] != 0
                    predicted[j] += p[at + j] != 0
                    both[j] += (t[at + j] != 0) & (p[at + j] != 0)
            label = start
            for j in range(length):
                set_outcomes(part, 0, true[j], predicted[j], both[j])
                for at in range(4):
                    outcomes[4 * label + at] += part[at]
                label = label + 1 if label + 1 < labels else 0
    for label in range(labels):
        outcomes[4 * label] += n


cdef cnp.ndarray rounded(cnp.ndarray sums):
    """A table of outcomes from one of `ExactSum`s."""
    return sums[:, ::2] + sums[:, 1::2]


def count_dense(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, bint by_sample
):
    """For two boolean matrices of one shape."""
    cdef Py_ssize_t n = truth.shape[0], labels = truth.shape[1], i, j
    truth, pred = packed(truth, cnp.NPY_BOOL), packed(pred, cnp.NPY_BOOL)
    cdef const uint8_t* t = <const uint8_t*>truth.data
    cdef const uint8_t* p = <const uint8_t*>vector_data(pred, cnp.NPY_BOOL, n * labels)
    cdef const double* w = weight_data(weights, n)
    cdef bint weighs = w and not by_sample
    cdef cnp.ndarray result = zeros(n if by_sample else labels, 4 << weighs, cnp.NPY_DOUBLE)
    cdef double* outcomes = <double*>result.data
    cdef ExactSum* sums = <ExactSum*>result.data
    with nogil:
        if by_sample:
            count_by_sample(t, p, n, labels, outcomes)
        elif not w and labels:
            count_by_label(t, p, n, labels, outcomes)
        else:
            for i in range(n):
                for j in range(labels):
                    add_exactly(w[i], sums + 4 * j + 2 * (t[j] != 0) + (p[j] != 0))
                t += labels
                p += labels
    return rounded(result) if weighs else result


cdef inline int add_row(dict totals, const double* row, ExactSum part) except -1:
    key = (<Py_ssize_t>row[0], <Py_ssize_t>row[1], <Py_ssize_t>row[2], <Py_ssize_t>row[3])
    cdef ExactSum total
    total.head, total.error = totals.get(key, (0.0, 0.0))
    add_exactly(sum_value(part), &total)
    totals[key] = total.head, total.error
    return 0


def add_distinct_rows(dict totals not None, cnp.ndarray outcomes not None, cnp.ndarray weights):
    """Add each sample's weight to `totals[tuple(its outcomes)]`, a sum in two parts."""
    cdef Py_ssize_t n = len(outcomes), i, slot
    cdef const double* row = <const double*>vector_data(outcomes, cnp.NPY_DOUBLE, 4 * n)
    cdef const double* w = weight_data(weights, n)
    # Few rows are common, so each waits in a slot until another needs that.
    cdef const double* waiting[SLOTS]
    cdef ExactSum[SLOTS] sums
    memset(waiting, 0, sizeof(waiting))
    for i in range(n):
        slot = <Py_ssize_t>((row[1] * 11 + row[2]) * 11 + row[3]) & (SLOTS - 1)
        if not waiting[slot] or memcmp(waiting[slot], row, 4 * sizeof(double)):
            if waiting[slot]:
                add_row(totals, waiting[slot], sums[slot])
            waiting[slot], sums[slot] = row, ExactSum(0, 0)
        add_exactly(w[i] if w else 1, &sums[slot])
        row += 4
    for slot in range(SLOTS):
        if waiting[slot]:
            add_row(totals, waiting[slot], sums[slot])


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
    cdef cnp.ndarray by_label = zeros(labels, 8, cnp.NPY_DOUBLE)
    cdef cnp.ndarray result = zeros(n, 4, cnp.NPY_DOUBLE) if by_sample else by_label
    cdef cnp.ndarray marks = zeros(1, labels, cnp.NPY_BYTE)
    cdef char* unmatched = marks.data  # This sample's true labels that no prediction has met.
    cdef ExactSum* outcomes = <ExactSum*>by_label.data
    cdef double* samples = <double*>result.data
    cdef ExactSum total = ExactSum(0, 0)
    cdef double weight
    with nogil:
        for i in range(n):
            weight = w[i] if w else 1
            add_exactly(weight, &total)
            both = 0
            for at in range(t.starts[i], t.starts[i + 1]):
                unmatched[t.columns[at]] = 1
            for at in range(p.starts[i], p.starts[i + 1]):
                j = p.columns[at]
                add_exactly(weight, outcomes + 4 * j + 1 + 2 * unmatched[j])
                both += unmatched[j]
                unmatched[j] = 0
            for at in range(t.starts[i], t.starts[i + 1]):
                j = t.columns[at]
                add_exactly(weight, outcomes + 4 * j + 2 * unmatched[j])
                unmatched[j] = 0
            if by_sample:
                set_outcomes(
                    samples + 4 * i, labels,
                    t.starts[i + 1] - t.starts[i], p.starts[i + 1] - p.starts[i], both,
                )
        for j in range(labels):
            outcomes[4 * j] = total
            for at in range(4 * j + 1, 4 * j + 4):
                add_exactly(-outcomes[at].head, outcomes + 4 * j)
                outcomes[4 * j].error -= outcomes[at].error
    return result if by_sample else rounded(by_label)
