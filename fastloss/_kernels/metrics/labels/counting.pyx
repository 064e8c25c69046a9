"""Tables of how often each pair of codes, or each outcome of a class, turns up.

A table of outcomes has a row for each class, and the columns TN, FP, FN and TP.
"""

cimport numpy as cnp
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memmove, memset

from fastloss._kernels.arrays.sorting cimport sort_keys
from fastloss._kernels.arrays.vectors cimport (
    CHUNK, TASK, Codes, code_at, codes_of, empty, packed, pieces, read_codes, run_tasks,
    vector_data, weight_data, zeros,
)
from fastloss._kernels.driver.job cimport lowest_bit
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment

cnp.import_array()

cdef enum:
    MAX_TABLES = 32
    COPIES = 8
    FEW_CLASSES = 16  # Up to here, outcomes come from pairs: one addition a sample, not two.

cdef enum:
    TN, FP, FN, TP

cdef struct Tally:
    Codes truth
    Codes pred
    const double* weights
    Py_ssize_t n
    Py_ssize_t columns  # Of the table of pairs; 0 for a table of outcomes by class.
    Py_ssize_t copies  # Of the table in one task, so that a run of one label is no chain of adds.
    Py_ssize_t per_task
    Py_ssize_t table_stride
    double* tables
    double* errors  # With weights, what the additions to each cell rounded away.


cdef inline void add_weight(double weight, double* cell, double* error) noexcept nogil:
    cdef double before = cell[0], after = before + weight
    cell[0] = after
    error[0] += weight - (after - before)


cdef inline void add_to_cells(
    double* table, double* errors, const uint64_t* cells, const double* weights, Py_ssize_t n
) noexcept nogil:
    """Four cells are read before any is written: a load may wait for an earlier store's address."""
    cdef Py_ssize_t i, whole = n - n % 4
    cdef uint64_t a, b, c, d
    for i in range(0, whole, 4):
        a, b, c, d = cells[i], cells[i + 1], cells[i + 2], cells[i + 3]
        if weights:
            add_weight(weights[i], table + a, errors + a)
            add_weight(weights[i + 1], table + b, errors + b)
            add_weight(weights[i + 2], table + c, errors + c)
            add_weight(weights[i + 3], table + d, errors + d)
        else:
            table[a] += 1
            table[b] += 1
            table[c] += 1
            table[d] += 1
    for i in range(whole, n):
        if weights:
            add_weight(weights[i], table + cells[i], errors + cells[i])
        else:
            table[cells[i]] += 1


cdef void tally_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Tally job = (<Tally*>context)[0]
    cdef uint32_t[CHUNK] truth_buffer, pred_buffer, copy
    cdef uint64_t[CHUNK] cells
    cdef const uint32_t* truth
    cdef const uint32_t* pred
    cdef const double* weights
    cdef double* table = job.tables + task * job.table_stride
    cdef double* errors = job.errors + task * job.table_stride
    cdef Py_ssize_t start, i, n, stop = min((task + 1) * job.per_task, job.n)
    cdef uint32_t row_size = (job.columns or 4) * job.copies, shift = 3 if job.copies > 1 else 0
    for i in range(min(<Py_ssize_t>CHUNK, job.n)):
        copy[i] = <uint32_t>i & <uint32_t>(job.copies - 1)
    for start from task * job.per_task <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        truth = read_codes(job.truth, start, n, truth_buffer)
        pred = read_codes(job.pred, start, n, pred_buffer)
        weights = job.weights + start if job.weights else NULL
        if job.columns:
            for i in range(n):
                cells[i] = <uint64_t>truth[i] * row_size + <uint32_t>((pred[i] << shift) + copy[i])
        else:
            for i in range(n):
                cells[i] = <uint64_t>truth[i] * row_size + <uint32_t>(
                    (<uint32_t>(FN + (truth[i] == pred[i])) << shift) + copy[i]
                )
            add_to_cells(table, errors, cells, weights, n)
            for i in range(n):  # A right prediction goes to TN, which is filled in later.
                cells[i] = <uint64_t>pred[i] * row_size + <uint32_t>(
                    (<uint32_t>(truth[i] != pred[i]) << shift) + copy[i]
                )
        add_to_cells(table, errors, cells, weights, n)


cdef cnp.ndarray tally(
    cnp.ndarray truth, cnp.ndarray pred, cnp.ndarray weights, Py_ssize_t rows, Py_ssize_t columns
):
    cdef Py_ssize_t n = cnp.PyArray_SIZE(truth), task, cell, at
    cdef cnp.ndarray result = zeros(rows, columns or 4, cnp.NPY_DOUBLE), tables = result
    cdef Py_ssize_t cells = cnp.PyArray_SIZE(result)
    cdef Py_ssize_t copies = COPIES if cells <= min(512, n // 64) else 1
    cdef Py_ssize_t per_task = max(<Py_ssize_t>TASK, 4 * cells * copies, pieces(n, MAX_TABLES))
    cdef Py_ssize_t tasks = pieces(n, per_task)
    cdef Py_ssize_t stride = cells * copies + 16  # No two threads write to one cache line.
    if tasks * copies > 1 or weights is not None:
        tables = zeros(tasks if weights is None else 2 * tasks, stride, cnp.NPY_DOUBLE)
    cdef double* heads = <double*>tables.data
    cdef double* errors = heads + (0 if weights is None else tasks * stride)
    cdef Tally job = Tally(
        codes_of(truth, n), codes_of(pred, n), weight_data(weights, n), n, columns, copies,
        per_task, stride, heads, errors,
    )
    cdef ExactSum total
    run_tasks(tally_task, &job, tasks)
    for cell in range(0 if tables is result else cells):
        total = ExactSum(0, 0)
        for task in range(tasks):
            for at in range(task * stride + cell * copies, task * stride + (cell + 1) * copies):
                if job.weights:
                    add_exactly(heads[at], &total)
                    total.error += job.errors[at]
                else:
                    total.head += heads[at]
        (<double*>result.data)[cell] = sum_value(total)
    return result


def count_pairs(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, Py_ssize_t classes
):
    """The confusion matrix of codes below `classes`, in float64."""
    return tally(truth, pred, weights, classes, classes)


cdef double fill_true_negatives(double* outcomes, Py_ssize_t classes) noexcept nogil:
    """Returns the total weight."""
    cdef ExactSum total = ExactSum(0, 0), rest
    cdef Py_ssize_t i
    for i in range(classes):
        add_exactly(outcomes[4 * i + FN], &total)
        add_exactly(outcomes[4 * i + TP], &total)
    for i in range(classes):
        rest = total
        add_exactly(-outcomes[4 * i + TP], &rest)
        add_exactly(-outcomes[4 * i + FN], &rest)
        add_exactly(-outcomes[4 * i + FP], &rest)
        outcomes[4 * i + TN] = sum_value(rest)
    if classes == 2:  # With no subtraction at all.
        outcomes[TN], outcomes[4 + TN] = outcomes[4 + TP], outcomes[<int>TP]
    return sum_value(total)


cpdef tuple with_true_negatives(cnp.ndarray table):
    """The table, with its first column filled in from the others, and the total weight."""
    cdef Py_ssize_t classes = len(table)
    cdef double* outcomes = <double*>vector_data(table, cnp.NPY_DOUBLE, 4 * classes)
    return table, fill_true_negatives(outcomes, classes)


cpdef tuple outcomes_of_pairs(cnp.ndarray pairs):
    """`count_outcomes` from the confusion matrix."""
    cdef Py_ssize_t classes = len(pairs), i, j
    cdef const double* cells = <double*>vector_data(pairs, cnp.NPY_DOUBLE, classes * classes)
    cdef cnp.ndarray table = zeros(classes, 4, cnp.NPY_DOUBLE)
    cdef double* outcomes = <double*>table.data
    cdef ExactSum row, column
    for i in range(classes):
        row = column = ExactSum(0, 0)
        for j in range(classes):
            if j != i:
                add_exactly(cells[i * classes + j], &row)
                add_exactly(cells[j * classes + i], &column)
        outcomes[4 * i + FP], outcomes[4 * i + FN] = sum_value(column), sum_value(row)
        outcomes[4 * i + TP] = cells[i * classes + i]
    return with_true_negatives(table)


def count_outcomes(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, Py_ssize_t classes
):
    """The table of outcomes, and the total weight."""
    if classes > FEW_CLASSES:
        return with_true_negatives(tally(truth, pred, weights, classes, 0))
    return outcomes_of_pairs(tally(truth, pred, weights, classes, classes))


cdef struct Sifting:
    Codes truth
    Codes pred
    const double* weights
    Py_ssize_t n
    Py_ssize_t classes
    Py_ssize_t per_task
    double* tables  # By task: a table of outcomes, then what its sums rounded away.
    uint32_t* missed_truth  # Each task's misses start where its samples do.
    uint32_t* missed_pred
    double* missed_weights
    Py_ssize_t* misses  # By task.


cdef void sift_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Sifting job = (<Sifting*>context)[0]
    cdef double* table = job.tables + 8 * task * job.classes
    cdef double* errors = table + 4 * job.classes
    cdef uint32_t[CHUNK] truth_buffer, pred_buffer
    cdef uint64_t[CHUNK] cells
    cdef const uint32_t* truth
    cdef const uint32_t* pred
    cdef const double* weights
    cdef unsigned missed
    cdef Py_ssize_t start, first, before, i, n, to = task * job.per_task
    cdef Py_ssize_t stop = min(to + job.per_task, job.n)
    for start from task * job.per_task <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        truth = read_codes(job.truth, start, n, truth_buffer)
        pred = read_codes(job.pred, start, n, pred_buffer)
        weights = job.weights + start if job.weights else NULL
        for i in range(n):
            cells[i] = 4 * <uint64_t>truth[i] + <uint32_t>(FN + (truth[i] == pred[i]))
        add_to_cells(table, errors, cells, weights, n)
        before = to
        for first from 0 <= first < n by 32:
            missed = 0
            for i in range(min(32, n - first)):
                missed |= <unsigned>(~cells[first + i] & 1) << i
            while missed:
                i, missed = first + lowest_bit(missed), missed & (missed - 1)
                job.missed_truth[to], job.missed_pred[to] = truth[i], pred[i]
                if weights:
                    job.missed_weights[to] = weights[i]
                to += 1
        for i in range(to - before):
            cells[i] = 4 * <uint64_t>job.missed_pred[before + i] + <uint64_t>FP
        weights = job.missed_weights + before if weights else NULL
        add_to_cells(table, errors, cells, weights, to - before)
    job.misses[task] = to - task * job.per_task


def sift_misses(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, Py_ssize_t classes
):
    """The outcomes but for TN, and the codes and weights of the samples predicted wrong."""
    cdef Py_ssize_t n = cnp.PyArray_SIZE(truth), per_task = max(TASK, 16 * classes, pieces(n, 4))
    cdef Py_ssize_t tasks = pieces(n, per_task), task, start, kept = 0
    cdef cnp.ndarray tables = zeros(2 * tasks, 4 * classes, cnp.NPY_DOUBLE)
    cdef cnp.ndarray codes = empty(2 * n, cnp.NPY_UINT32), misses = empty(tasks, cnp.NPY_INTP)
    cdef cnp.ndarray missed = empty(0 if weights is None else n, cnp.NPY_DOUBLE)
    cdef Sifting job = Sifting(
        codes_of(truth, n), codes_of(pred, n), weight_data(weights, n), n, classes, per_task,
        <double*>tables.data, <uint32_t*>codes.data, <uint32_t*>codes.data + n,
        <double*>missed.data, <Py_ssize_t*>misses.data,
    )
    run_tasks(sift_task, &job, tasks)
    for task in range(tasks):
        start = task * per_task
        memmove(job.missed_truth + kept, job.missed_truth + start, 4 * job.misses[task])
        memmove(job.missed_pred + kept, job.missed_pred + start, 4 * job.misses[task])
        if job.weights:
            memmove(job.missed_weights + kept, job.missed_weights + start, 8 * job.misses[task])
        kept += job.misses[task]
    outcomes = (tables[::2].sum(0) + tables[1::2].sum(0)).reshape(classes, 4)
    return outcomes, codes[:kept], codes[n:n + kept], None if weights is None else missed[:kept]


# A running table has the shape (2, rows, columns): the sums, and what they have rounded away.

cdef double* running_data(cnp.ndarray running) except NULL:
    if running.ndim != 3 or running.shape[0] != 2 or not cnp.PyArray_ISWRITEABLE(running):
        raise ValueError("expected a running table")
    return <double*>vector_data(running, cnp.NPY_DOUBLE, cnp.PyArray_SIZE(running))


def add_table(cnp.ndarray running not None, cnp.ndarray rows not None, table, bint is_square):
    """`running[rows] += table`; if `is_square`, `rows` picks the columns too."""
    cdef double* heads = running_data(running)
    cdef double* errors = heads + cnp.PyArray_SIZE(running) // 2
    cdef Py_ssize_t n = len(rows), columns = n if is_square else running.shape[2], i, j, at
    cdef const uint32_t* row = <const uint32_t*>vector_data(rows, cnp.NPY_UINT32, n)
    table = packed(table, cnp.NPY_DOUBLE)
    cdef const double* part = <const double*>vector_data(table, cnp.NPY_DOUBLE, n * columns)
    cdef ExactSum total
    for i in range(n):
        for j in range(columns):
            at = row[i] * running.shape[2] + (row[j] if is_square else j)
            total = ExactSum(heads[at], errors[at])
            add_exactly(part[i * columns + j], &total)
            heads[at], errors[at] = total.head, total.error


def add_pairs(
    cnp.ndarray running not None, cnp.ndarray truth not None, cnp.ndarray pred not None,
    cnp.ndarray weights,
):
    """Add samples to a running confusion matrix that has a row and a column for every code."""
    cdef Py_ssize_t n = cnp.PyArray_SIZE(truth)
    cdef double* heads = running_data(running)
    cdef Tally job = Tally(
        codes_of(truth, n), codes_of(pred, n), weight_data(weights, n), n, running.shape[2], 1,
        n, 0, heads, heads + cnp.PyArray_SIZE(running) // 2,
    )
    tally_task(&job, 0, 0)


cdef struct SegmentTally:
    Codes truth
    Codes pred
    const double* weights
    Py_ssize_t classes
    const Py_ssize_t* starts  # Of each segment's room in the next two.
    cnp.int64_t* codes
    double* outcomes

cdef struct ClassSums:
    ExactSum[4] outcomes
    bint is_met


cdef void tally_segment(void* context, Segment s) noexcept nogil:
    cdef SegmentTally job = (<SegmentTally*>context)[0]
    cdef ClassSums* sums = <ClassSums*>s.scratch
    cdef cnp.int64_t* met = <cnp.int64_t*>(sums + job.classes)
    cdef double* outcomes = job.outcomes + 4 * job.starts[s.index]
    cdef Py_ssize_t count = 0, i, j
    cdef uint32_t truth, pred
    for i in range(s.start, s.start + s.n):
        truth, pred = code_at(job.truth, i), code_at(job.pred, i)
        if job.weights:
            add_exactly(job.weights[i], &sums[truth].outcomes[FN + (truth == pred)])
            add_exactly(job.weights[i], &sums[pred].outcomes[truth != pred])
        else:
            sums[truth].outcomes[FN + (truth == pred)].head += 1
            sums[pred].outcomes[truth != pred].head += 1
        if job.classes > FEW_CLASSES:
            met[count] = truth
            count += not sums[truth].is_met
            sums[truth].is_met = True
            met[count] = pred
            count += not sums[pred].is_met
        sums[truth].is_met = sums[pred].is_met = True
    if job.classes > FEW_CLASSES:
        sort_keys(met, count)
    else:
        for i in range(job.classes):
            met[count] = i
            count += sums[i].is_met
    for i in range(count):
        job.codes[job.starts[s.index] + i] = met[i]
        for j in range(4):
            outcomes[4 * i + j] = sum_value(sums[met[i]].outcomes[j])
        memset(sums + met[i], 0, sizeof(ClassSums))
    fill_true_negatives(outcomes, count)


def outcomes_by_segment(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, Py_ssize_t classes,
    cnp.ndarray offsets not None,
):
    """A row for each class that turns up in each segment: its outcomes, its code, and the segment.

    They are sorted by segment, and then by code.
    """
    cdef Py_ssize_t n = cnp.PyArray_SIZE(truth), count = len(offsets) - 1, i, j, kept = 0
    cdef const Py_ssize_t* at = <const Py_ssize_t*>vector_data(offsets, cnp.NPY_INTP, count + 1)
    cdef cnp.ndarray room = empty(count + 1, cnp.NPY_INTP)
    cdef Py_ssize_t* starts = <Py_ssize_t*>room.data
    starts[0] = 0
    for i in range(count):
        starts[i + 1] = starts[i] + max(0, min(classes, 2 * (at[i + 1] - at[i])))
    cdef cnp.ndarray codes = empty(starts[count], cnp.NPY_INT64)
    cdef cnp.ndarray segments = empty(starts[count], cnp.NPY_INTP)
    cdef cnp.ndarray outcomes = empty(4 * starts[count], cnp.NPY_DOUBLE)
    cdef SegmentTally job = SegmentTally(
        codes_of(truth, n), codes_of(pred, n), weight_data(weights, n), classes, starts,
        <cnp.int64_t*>codes.data, <double*>outcomes.data,
    )
    memset(job.codes, 0xFF, 8 * starts[count])
    for_each_segment(
        tally_segment, &job, offsets, n, SegmentCost(4, 0, (classes + 1) * (sizeof(ClassSums) + 8))
    )
    for i in range(count):
        for j in range(starts[i], starts[i + 1]):
            if job.codes[j] < 0:
                break
            job.codes[kept], (<Py_ssize_t*>segments.data)[kept] = job.codes[j], i
            memmove(job.outcomes + 4 * kept, job.outcomes + 4 * j, 4 * sizeof(double))
            kept += 1
    return outcomes.reshape(-1, 4)[:kept], codes[:kept], segments[:kept]
