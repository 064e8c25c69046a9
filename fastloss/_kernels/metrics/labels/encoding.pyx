# fastloss: per instruction set
"""Encodes whole-number labels, and counts equal pairs of labels."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from fastloss._kernels.arrays.vectors cimport (
    CHUNK, TASK, empty, packed, pieces, run_tasks, vector_data, weight_data, word_at, zeros
)
from fastloss._kernels.metrics.labels.narrowing cimport SPAN, Extent, can_narrow, narrow_labels
from fastloss._kernels.simd.extended cimport extended

cnp.import_array()

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef struct Narrowing:
    const char* labels
    Py_ssize_t n
    Py_ssize_t itemsize
    char kind
    uint16_t* codes
    Extent* extents
    const uint16_t* ranks  # By the distance from `low`.
    uint16_t low


cdef void narrow_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Narrowing* job = <Narrowing*>context
    cdef Py_ssize_t start = task * TASK, n = min(<Py_ssize_t>TASK, job.n - start)
    cdef const char* labels = job.labels + start * job.itemsize
    job.extents[task] = narrow_labels(labels, job.kind, job.itemsize, n, job.codes + start)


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


cdef cnp.ndarray low_bits(cnp.ndarray labels, Narrowing* job, Extent* whole):
    """None unless the labels are whole numbers within SPAN of each other."""
    cdef int dtype = cnp.PyArray_TYPE(labels)
    cdef Py_ssize_t n = cnp.PyArray_SIZE(labels), tasks = pieces(n, TASK), i
    if n == 0 or not can_narrow(labels):
        return None
    labels = packed(labels, dtype)
    cdef cnp.ndarray codes = empty(n, cnp.NPY_UINT16)
    cdef cnp.ndarray extents
    job[0] = Narrowing(
        labels.data, n, cnp.PyArray_ITEMSIZE(labels), labels.descr.kind,
        <uint16_t*>codes.data, whole, NULL, 0,
    )
    if tasks > 1:
        extents = empty(2 * tasks, cnp.NPY_INT64)
        job.extents = <Extent*>extents.data
    run_tasks(narrow_task, job, tasks)
    cdef int64_t low = job.extents[0].low, high = job.extents[0].high
    for i in range(1, tasks):
        low, high = min(low, job.extents[i].low), max(high, job.extents[i].high)
    whole[0] = Extent(low, high)
    if <uint64_t>high - <uint64_t>low >= SPAN or (job.kind == b"u" and low < 0):
        return None
    return codes


def encode_close_numbers(cnp.ndarray labels not None):
    """The sorted classes and the codes, or None unless the labels are whole and close together."""
    cdef Narrowing job
    cdef Extent extent
    cdef Py_ssize_t i, span
    codes = low_bits(labels, &job, &extent)
    if codes is None:
        return None
    cdef int64_t low = extent.low, high = extent.high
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
        run_tasks(rank_task, &job, pieces(job.n, TASK))
    if job.kind == b"f" or job.kind == b"b":
        classes = list(map(float if job.kind == b"f" else bool, classes))
    return classes, codes


cdef struct Matching:
    const char* first
    const char* second
    const double* weights
    Py_ssize_t n
    Py_ssize_t itemsize
    bint is_bool
    double* sums  # Equal and unequal, for each task.


cdef void compare(
    const Word* first, const char* other, const double* weights, Py_ssize_t n, double* sums
) noexcept nogil:
    cdef const Word* second = <const Word*>other
    cdef double[16] equal, unequal
    cdef double[2] halves = [0, 0]
    cdef double weight
    cdef uint32_t count = 0
    cdef Py_ssize_t i, start, lane, full = n - n % 16, half = n // 32 * 16
    if weights == NULL:
        for i in range(n):
            count += first[i] == second[i]
        sums[0] += count
        sums[1] += n - count
        return
    if n > CHUNK:  # In halves, so that the sums do not drift.
        compare(first, other, weights, half, halves)
        compare(first + half, <const char*>(second + half), weights + half, n - half, halves)
        sums[0], sums[1] = sums[0] + halves[0], sums[1] + halves[1]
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


cdef void compare_indirectly(
    const Matching* job, const char* first, const char* second, const double* weights,
    Py_ssize_t n, double* sums,
) noexcept nogil:
    """For bools, and for strings of over 8 bytes. A string's last word may overlap."""
    cdef uint8_t[CHUNK] differs, never
    cdef uint64_t difference
    cdef extended equal = 0, unequal = 0
    cdef Py_ssize_t start, count, i, at, size = job.itemsize
    memset(never, 0, CHUNK)
    for start from 0 <= start < n by CHUNK:
        count = min(<Py_ssize_t>CHUNK, n - start)
        if job.is_bool:
            for i in range(count):
                differs[i] = (first[start + i] != 0) ^ (second[start + i] != 0)
        else:
            for i in range(count):
                difference = word_at(first + size - 8) ^ word_at(second + size - 8)
                for at from 0 <= at < size - 8 by 8:
                    difference |= word_at(first + at) ^ word_at(second + at)
                differs[i] = difference != 0
                first += size
                second += size
        sums[0] = sums[1] = 0
        compare(<const uint8_t*>differs, <const char*>never, weights, count, sums)
        equal, unequal = equal + sums[0], unequal + sums[1]
        if weights:
            weights += count
    sums[0], sums[1] = equal, unequal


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
    elif job.itemsize == 1 and not job.is_bool:
        compare(<const uint8_t*>first, second, weights, n, sums)
    else:
        compare_indirectly(job, first, second, weights, n, sums)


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
        n, itemsize, dtype == cnp.NPY_BOOL, <double*>sums.data,
    )
    cdef extended equal = 0, unequal = 0
    run_tasks(match_task, &job, tasks)
    for i in range(tasks):
        equal += job.sums[2 * i]
        unequal += job.sums[2 * i + 1]
    return <double>equal, <double>unequal


def narrower():
    """The address of this instruction set's `narrow_labels`."""
    return <size_t>narrow_labels
