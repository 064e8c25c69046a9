"""Counts true negatives, false positives, false negatives and true positives in indicator matrices.

Each function returns those four columns, with a row for each label or, `by_sample`, for each
sample. Weights apply to the counts by label only.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from fastloss._kernels.arrays.vectors cimport (
    CHUNK, TASK, empty, packed, pieces, run_tasks, vector_data, weight_data, word_at, zeros
)
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value

cnp.import_array()

cdef enum:
    SLOTS = 2048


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


cdef struct Counts:  # Of the labels of one sample.
    int32_t true
    int32_t predicted
    int32_t both

cdef struct Dense:
    const uint8_t* truth
    const uint8_t* pred
    Py_ssize_t n
    Py_ssize_t labels
    uint64_t tail  # Masks the labels in a row's last word.
    Counts* counts


cdef Dense dense_of(cnp.ndarray truth, cnp.ndarray pred) except *:
    """For two contiguous boolean matrices of one shape."""
    cdef Py_ssize_t n = truth.shape[0], labels = truth.shape[1]
    cdef Dense dense = Dense(
        <const uint8_t*>vector_data(truth, cnp.NPY_BOOL, n * labels),
        <const uint8_t*>vector_data(pred, cnp.NPY_BOOL, n * labels), n, labels, 0, NULL,
    )
    memset(&dense.tail, 0xFF, labels % 8)
    return dense


cdef inline Counts count_sample(const Dense* m, Py_ssize_t sample) noexcept nogil:
    cdef Counts c = Counts(0, 0, 0)
    cdef Py_ssize_t at = sample * m.labels, stop = at + m.labels, end = m.n * m.labels
    cdef uint64_t true_word, predicted_word
    while at < stop and at + 8 <= end:
        true_word, predicted_word = flags_at(m.truth + at), flags_at(m.pred + at)
        if at + 8 > stop:
            true_word, predicted_word = true_word & m.tail, predicted_word & m.tail
        c.true += byte_sum(true_word)
        c.predicted += byte_sum(predicted_word)
        c.both += byte_sum(true_word & predicted_word)
        at += 8
    while at < stop:
        c.true += m.truth[at] != 0
        c.predicted += m.pred[at] != 0
        c.both += (m.truth[at] != 0) & (m.pred[at] != 0)
        at += 1
    return c


cdef void samples_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Dense dense = (<Dense*>context)[0]
    cdef Py_ssize_t i, rows = pieces(TASK, dense.labels)
    for i in range(task * rows, min((task + 1) * rows, dense.n)):
        dense.counts[i] = count_sample(&dense, i)


cdef cnp.ndarray count_samples(Dense dense):
    """The `Counts` of each."""
    cdef cnp.ndarray counts = empty(3 * dense.n, cnp.NPY_INT32)
    dense.counts = <Counts*>counts.data
    if dense.labels:
        run_tasks(samples_task, &dense, pieces(dense.n, pieces(TASK, dense.labels)))
    else:
        counts.fill(0)
    return counts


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
    cdef Dense dense = dense_of(truth, pred)
    cdef const uint8_t* t = dense.truth
    cdef const uint8_t* p = dense.pred
    cdef cnp.ndarray counts = count_samples(dense) if by_sample else None
    cdef const Counts* c = <Counts*>counts.data if by_sample else NULL
    cdef const double* w = weight_data(weights, n)
    cdef bint weighs = w and not by_sample
    cdef cnp.ndarray result = zeros(n if by_sample else labels, 4 << weighs, cnp.NPY_DOUBLE)
    cdef double* outcomes = <double*>result.data
    cdef ExactSum* sums = <ExactSum*>result.data
    with nogil:
        if by_sample:
            for i in range(n):
                set_outcomes(outcomes + 4 * i, labels, c[i].true, c[i].predicted, c[i].both)
        elif not w and labels:
            count_by_label(t, p, n, labels, outcomes)
        else:
            for i in range(n):
                for j in range(labels):
                    add_exactly(w[i], sums + 4 * j + 2 * (t[j] != 0) + (p[j] != 0))
                t += labels
                p += labels
    return rounded(result) if weighs else result


# Few kinds of sample are common, so each waits in a slot until another needs that.
cdef struct Slot:
    Counts counts
    ExactSum weight


cdef int empty_slot(dict totals, Slot* slot, Py_ssize_t labels) except -1:
    cdef Counts c = slot.counts
    cdef ExactSum total
    if c.true >= 0:
        neither = labels - c.true - c.predicted + c.both
        key = (neither, c.predicted - c.both, c.true - c.both, c.both)
        total.head, total.error = totals.get(key, (0.0, 0.0))
        add_exactly(sum_value(slot.weight), &total)
        totals[key] = total.head, total.error
    return 0


cdef int add_samples(
    dict totals, cnp.ndarray counts, Py_ssize_t labels, cnp.ndarray sample_weight
) except -1:
    cdef Py_ssize_t i, n = cnp.PyArray_SIZE(counts) // 3
    cdef const double* weights = weight_data(sample_weight, n)
    cdef Slot[SLOTS] slots
    cdef Slot* slot
    cdef const Counts* c
    memset(slots, 0xFF, sizeof(slots))
    for i in range(n):
        c = <Counts*>counts.data + i
        slot = &slots[((<size_t>c.true * 11 + c.predicted) * 11 + c.both) & (SLOTS - 1)]
        if (
            (slot.counts.true ^ c.true) | (slot.counts.predicted ^ c.predicted)
            | (slot.counts.both ^ c.both)
        ):
            empty_slot(totals, slot, labels)
            slot[0] = Slot(c[0], ExactSum(0, 0))
        if weights:
            add_exactly(weights[i], &slot.weight)
        else:
            slot.weight.head += 1
    for i in range(SLOTS):
        empty_slot(totals, &slots[i], labels)
    return 0


def add_distinct_rows(dict totals not None, cnp.ndarray outcomes not None, cnp.ndarray weights):
    """Add each sample's weight to `totals[tuple(its outcomes)]`, a sum in two parts."""
    counts = outcomes[:, [2, 1, 3]]
    counts[:, :2] += counts[:, 2:]
    add_samples(totals, packed(counts, cnp.NPY_INT32), int(outcomes[:1].sum()), weights)


def add_dense_rows(dict totals not None, truth, pred, cnp.ndarray weights):
    """`add_distinct_rows` for two boolean matrices, without the table in between."""
    truth, pred = packed(truth, cnp.NPY_BOOL), packed(pred, cnp.NPY_BOOL)
    cdef Dense dense = dense_of(truth, pred)
    add_samples(totals, count_samples(dense), dense.labels, weights)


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
