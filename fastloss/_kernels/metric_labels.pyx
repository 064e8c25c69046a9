"""Encodes whole-number labels, and counts pairs of labels."""

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
)
from libc.string cimport memset

from fastloss._kernels.metric_arrays cimport *

cnp.import_array()

cdef enum:
    SPAN = 65536  # Labels closer together than this differ in their low 16 bits.
    MAX_TABLES = 32
    COPIES = 8

ctypedef fused Integer:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    int64_t

ctypedef fused Real:
    float
    double

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef struct Extent:
    int64_t low
    int64_t high

cdef struct Narrowing:
    const char* labels
    Py_ssize_t n
    Py_ssize_t itemsize
    char kind
    uint16_t* codes
    Extent* extents
    const uint16_t* ranks  # By the distance from `low`.
    uint16_t low


cdef inline Extent narrow(const Integer* labels, Py_ssize_t n, uint16_t* codes) noexcept nogil:
    """Keep each label's low bits."""
    cdef Integer label, low = labels[0], high = labels[0]
    cdef Py_ssize_t i
    for i in range(n):
        label = labels[i]
        codes[i] = <uint16_t>label
        low = min(low, label)
        high = max(high, label)
    return Extent(low, high)


cdef inline Extent narrow_floats(const Real* labels, Py_ssize_t n, uint16_t* codes) noexcept nogil:
    """The extent is too wide if a label is no small whole number."""
    cdef Real[CHUNK] small
    cdef int32_t[CHUNK] whole
    cdef Extent part, extent = Extent(2**30, -2**30)
    cdef Py_ssize_t start, count, i
    cdef int32_t broken = 0
    cdef Real label
    for start from 0 <= start < n by CHUNK:  # Compilers vectorise these loops only apart.
        count = min(<Py_ssize_t>CHUNK, n - start)
        for i in range(count):
            label = labels[start + i]
            small[i] = label if fabs(label) < 1e9 else <Real>0.5
        for i in range(count):
            whole[i] = <int32_t>small[i]
            broken |= <Real>whole[i] != small[i]
        part = narrow(<const int32_t*>whole, count, codes + start)
        extent = Extent(min(extent.low, part.low), max(extent.high, part.high))
    return Extent(0, SPAN) if broken else extent


cdef void narrow_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Narrowing* job = <Narrowing*>context
    cdef Py_ssize_t start = task * TASK, n = min(<Py_ssize_t>TASK, job.n - start)
    cdef const char* labels = job.labels + start * job.itemsize
    cdef uint16_t* codes = job.codes + start
    cdef Extent* extent = job.extents + task
    if job.kind == b"f" and job.itemsize == 8:
        extent[0] = narrow_floats(<const double*>labels, n, codes)
    elif job.kind == b"f":
        extent[0] = narrow_floats(<const float*>labels, n, codes)
    elif job.itemsize == 8:
        extent[0] = narrow(<const int64_t*>labels, n, codes)
    elif job.itemsize == 4:
        extent[0] = narrow(<const int32_t*>labels, n, codes)
    elif job.itemsize == 2 and job.kind == b"i":
        extent[0] = narrow(<const int16_t*>labels, n, codes)
    elif job.itemsize == 2:
        extent[0] = narrow(<const uint16_t*>labels, n, codes)
    elif job.kind == b"i":
        extent[0] = narrow(<const int8_t*>labels, n, codes)
    else:
        extent[0] = narrow(<const uint8_t*>labels, n, codes)


cdef void rank_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Narrowing job = (<Narrowing*>context)[0]
    cdef Py_ssize_t i
    for i in range(task * TASK, min((task + 1) * TASK, job.n)):
        job.codes[i] = job.ranks[<uint16_t>(job.codes[i] - job.low)]


cdef void mark_present(Narrowing job, uint16_t* present, Py_ssize_t span) noexcept nogil:
    cdef Py_ssize_t start = 0, stop, i, missing = 1
    present[0] = present[span - 1] = 1
    while start < job.n:
        while missing < span and present[missing]:
            missing += 1
        if missing >= span:  # Classes without gaps are all met early on.
            return
        stop = min(start + 128, job.n)
        for i in range(start, stop):
            present[<uint16_t>(job.codes[i] - job.low)] = 1
        start = stop


def encode_close_numbers(cnp.ndarray labels not None):
    """The sorted classes and the codes, or None unless the labels are whole and close together."""
    cdef int dtype = cnp.PyArray_TYPE(labels)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(labels), tasks = pieces(n, TASK), i, span
    if n == 0 or not cnp.NPY_BOOL <= dtype <= cnp.NPY_DOUBLE:
        return None
    labels = packed(labels, dtype)
    cdef cnp.ndarray codes = empty(n, cnp.NPY_UINT16), extents = empty(2 * tasks, cnp.NPY_INT64)
    cdef Narrowing job = Narrowing(
        labels.data, n, cnp.PyArray_ITEMSIZE(labels), labels.descr.kind,
        <uint16_t*>codes.data, <Extent*>extents.data, NULL, 0,
    )
    run(narrow_task, &job, tasks)
    cdef int64_t low = job.extents[0].low, high = job.extents[0].high
    for i in range(1, tasks):
        low, high = min(low, job.extents[i].low), max(high, job.extents[i].high)
    if <uint64_t>high - <uint64_t>low >= SPAN or (job.kind == b"u" and low < 0):
        return None
    if job.kind == b"b" and high > 1:  # A view of other bytes as bool.
        return encode_close_numbers(labels.view("u1") != 0)

    span = high - low + 1
    cdef cnp.ndarray table = zeros(1, span, cnp.NPY_UINT16)
    cdef uint16_t* ranks = <uint16_t*>table.data
    cdef list classes = []
    job.low, job.ranks = <uint16_t>low, ranks
    mark_present(job, ranks, span)
    for i in range(span):
        if ranks[i]:
            ranks[i] = len(classes)
            classes.append(low + i)
    if low != 0 or len(classes) != span:
        run(rank_task, &job, tasks)
    if job.kind == b"f" or job.kind == b"b":
        classes = list(map(float if job.kind == b"f" else bool, classes))
    return classes, codes


cdef struct Matching:
    const char* first
    const char* second
    const double* weights
    Py_ssize_t n
    Py_ssize_t itemsize
    double* sums  # Equal and unequal, for each task.


cdef inline void compare(
    const Word* first, const char* other, const double* weights, Py_ssize_t n, double* sums
) noexcept nogil:
    cdef const Word* second = <const Word*>other
    cdef double[16] equal, unequal
    cdef double weight
    cdef uint32_t count = 0
    cdef Py_ssize_t i, start, lane, full = n - n % 16
    if weights == NULL:
        for i in range(n):
            count += first[i] == second[i]
        sums[0] += count
        sums[1] += n - count
        return
    for lane in range(16):
        equal[lane] = unequal[lane] = 0
    for start in range(0, full, 16):
        for lane in range(16):
            weight = weights[start + lane]
            equal[lane] += weight if first[start + lane] == second[start + lane] else 0.0
            unequal[lane] += 0.0 if first[start + lane] == second[start + lane] else weight
    for i in range(full, n):
        sums[first[i] != second[i]] += weights[i]
    for lane in range(16):
        sums[0] += equal[lane]
        sums[1] += unequal[lane]


cdef void compare_strings(
    const char* first, const char* second, Py_ssize_t itemsize, const double* weights,
    Py_ssize_t n, double* sums,
) noexcept nogil:
    """For at least 8 bytes, which are read a word at a time; the last word may overlap."""
    cdef uint8_t[CHUNK] differs, never
    cdef uint64_t difference
    cdef Py_ssize_t start, count, i, at
    memset(never, 0, CHUNK)
    for start from 0 <= start < n by CHUNK:
        count = min(<Py_ssize_t>CHUNK, n - start)
        for i in range(count):
            difference = word_at(first + itemsize - 8) ^ word_at(second + itemsize - 8)
            for at in range(0, itemsize - 8, 8):
                difference |= word_at(first + at) ^ word_at(second + at)
            differs[i] = difference != 0
            first += itemsize
            second += itemsize
        compare(<const uint8_t*>differs, <const char*>never, weights, count, sums)
        if weights:
            weights += count


cdef void match_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Matching* job = <Matching*>context
    cdef Py_ssize_t start = task * TASK, n = min(<Py_ssize_t>TASK, job.n - start)
    cdef const char* first = job.first + start * job.itemsize
    cdef const char* second = job.second + start * job.itemsize
    cdef const double* weights = job.weights + start if job.weights else NULL
    cdef double* sums = job.sums + 2 * task
    if job.itemsize == 8:
        compare(<const uint64_t*>first, second, weights, n, sums)
    elif job.itemsize == 4:
        compare(<const uint32_t*>first, second, weights, n, sums)
    elif job.itemsize == 2:
        compare(<const uint16_t*>first, second, weights, n, sums)
    elif job.itemsize == 1:
        compare(<const uint8_t*>first, second, weights, n, sums)
    else:
        compare_strings(first, second, job.itemsize, weights, n, sums)


def count_matches(cnp.ndarray first not None, cnp.ndarray second not None, cnp.ndarray weights):
    """The weight of the equal pairs and of the others, for integers or fixed-width strings."""
    cdef int dtype = cnp.PyArray_TYPE(first)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(first), tasks = pieces(n, TASK), i
    cdef Py_ssize_t itemsize = cnp.PyArray_ITEMSIZE(first)
    first, second = packed(first, dtype), packed(second, dtype)
    if not 0 < itemsize == cnp.PyArray_ITEMSIZE(second) == cnp.PyArray_ITEMSIZE(first):
        raise ValueError("the labels differ in width")
    cdef cnp.ndarray sums = zeros(tasks, 2, cnp.NPY_DOUBLE)
    cdef Matching job = Matching(
        first.data, <const char*>vector_data(second, dtype, n), weight_data(weights, n),
        n, itemsize, <double*>sums.data,
    )
    cdef double equal = 0, unequal = 0
    run(match_task, &job, tasks)
    for i in range(tasks):
        equal += job.sums[2 * i]
        unequal += job.sums[2 * i + 1]
    return equal, unequal


cdef struct Tally:
    Codes truth
    Codes pred
    const double* weights
    Py_ssize_t n
    Py_ssize_t columns  # Of the table of pairs; 0 for a table of outcomes by class.
    Py_ssize_t cells
    Py_ssize_t copies  # Of the table in one task, so that a run of one label is no chain of adds.
    Py_ssize_t per_task
    Py_ssize_t table_stride
    double* tables


cdef inline void add_to_cells(
    double* table, const Py_ssize_t* cells, const double* weights, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    if weights:
        for i in range(n):
            table[cells[i]] += weights[i]
    else:
        for i in range(n):
            table[cells[i]] += 1


cdef void tally_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Tally job = (<Tally*>context)[0]
    cdef uint32_t[CHUNK] truth_buffer, pred_buffer
    cdef Py_ssize_t[CHUNK] cells
    cdef const uint32_t* truth
    cdef const uint32_t* pred
    cdef const double* weights
    cdef double* table = job.tables + task * job.table_stride
    cdef Py_ssize_t start, i, n, stop = min((task + 1) * job.per_task, job.n)
    cdef Py_ssize_t last_copy = job.copies - 1, shift = 3 if job.copies == COPIES else 0
    cdef uint64_t columns = <uint32_t>job.columns
    for start from task * job.per_task <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        truth = read_codes(job.truth, start, n, truth_buffer)
        pred = read_codes(job.pred, start, n, pred_buffer)
        weights = job.weights + start if job.weights else NULL
        if columns:
            for i in range(n):
                cells[i] = ((truth[i] * columns + pred[i]) << shift) + (i & last_copy)
        else:
            for i in range(n):
                cells[i] = 4 * <Py_ssize_t>truth[i] + 2 + (truth[i] == pred[i])
                cells[i] = (cells[i] << shift) + (i & last_copy)
            add_to_cells(table, cells, weights, n)
            for i in range(n):
                cells[i] = 4 * <Py_ssize_t>pred[i] + (truth[i] != pred[i])
                cells[i] = (cells[i] << shift) + (i & last_copy)
        add_to_cells(table, cells, weights, n)


cdef cnp.ndarray tally(
    cnp.ndarray truth, cnp.ndarray pred, cnp.ndarray weights, Py_ssize_t rows, Py_ssize_t columns
):
    cdef Py_ssize_t n = cnp.PyArray_SIZE(truth), task, cell, copy
    cdef cnp.ndarray result = zeros(rows, columns or 4, cnp.NPY_DOUBLE), tables = result
    cdef Py_ssize_t cells = cnp.PyArray_SIZE(result)
    cdef Py_ssize_t copies = COPIES if cells <= min(512, n // 64) else 1
    cdef Py_ssize_t per_task = max(<Py_ssize_t>TASK, 4 * cells * copies, pieces(n, MAX_TABLES))
    cdef Py_ssize_t tasks = pieces(n, per_task)
    cdef Py_ssize_t stride = cells * copies + 16  # No two threads write to one cache line.
    if tasks * copies > 1:
        tables = zeros(tasks, stride, cnp.NPY_DOUBLE)
    cdef Tally job = Tally(
        codes_of(truth, n), codes_of(pred, n), weight_data(weights, n),
        n, columns, cells, copies, per_task, stride, <double*>tables.data,
    )
    cdef double* total = <double*>result.data
    run(tally_task, &job, tasks)
    if tables is not result:
        for task in range(tasks):
            for copy in range(copies):
                for cell in range(cells):
                    total[cell] += job.tables[task * stride + cell * copies + copy]
    return result


def count_pairs(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, Py_ssize_t classes
):
    """The confusion matrix of codes below `classes`, in float64."""
    return tally(truth, pred, weights, classes, classes)


def count_outcomes(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, Py_ssize_t classes
):
    """Each class's true negatives, false positives, false negatives and true positives, and the
    total weight."""
    cdef cnp.ndarray result, pairs
    cdef double* outcomes
    cdef double weight, total = 0
    cdef Py_ssize_t i, j
    if classes <= 16:  # One add for each sample instead of two.
        pairs = tally(truth, pred, weights, classes, classes)
        result = zeros(classes, 4, cnp.NPY_DOUBLE)
        outcomes = <double*>result.data
        for i in range(classes):
            for j in range(classes):
                weight = (<double*>pairs.data)[i * classes + j]
                outcomes[4 * i + 2 + (i == j)] += weight
                outcomes[4 * j + (i != j)] += weight
    else:
        result = tally(truth, pred, weights, classes, 0)
        outcomes = <double*>result.data
    for i in range(classes):
        total += outcomes[4 * i + 2] + outcomes[4 * i + 3]
    for i in range(classes):
        outcomes[4 * i] = total - (outcomes[4 * i + 2] + outcomes[4 * i + 3]) - outcomes[4 * i + 1]
    return result, total
