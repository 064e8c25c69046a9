# fastloss: per instruction set
"""Sums over samples that have a class, and one score or a row of scores. A lane is a sample.

A bad input makes a result NaN or infinite; the caller then looks for it and names it.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, log, log1p
from libc.stdint cimport uint32_t

from fastloss._kernels.arrays.vectors cimport (
    CHUNK, TASK, Codes, codes_of, empty, pieces, read_codes, run_tasks, weight_data
)
from fastloss._kernels.loops.sums cimport Sum, accumulate, empty_sum
from fastloss._kernels.loops.terms cimport Terms, blank_terms
from fastloss._kernels.losses.binary cimport BinaryCrossEntropy, binary_cross_entropy, hinge
from fastloss._kernels.math.arithmetic cimport mul_or_zero
from fastloss._kernels.metrics.columns cimport Columns, columns_of, read_column
from fastloss._kernels.metrics.registers cimport (
    filled, load_or, store_within, sum_or_infinity, weights_at
)
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef extern from "simd/gather.hpp" namespace "simd" nogil:
    f64 gather(const float* base, const Py_ssize_t* offsets)
    f64 gather(const double* base, const Py_ssize_t* offsets)

ctypedef fused Real:
    float
    double

cdef enum Metric:
    LOG_LOSS  # The parameter is the eps to clip at.
    BRIER
    HINGE
    TOP_K  # The parameter is k, or for one score the threshold.
    CONFIDENCE  # The highest of a row, negated unless the first class to have it is the true one.

cdef dict METRICS = {
    "log": LOG_LOSS, "brier": BRIER, "hinge": HINGE, "top_k": TOP_K, "confidence": CONFIDENCE
}

cdef struct Totals:
    extended total
    extended weight
    double lowest  # Score.
    double highest
    double excess  # The most that a row's sum differs from 1.

cdef cppclass LaneTotals:
    Sum[f64] total
    Sum[f64] weight
    f64 lowest
    f64 highest
    f64 excess

cdef struct Scoring:
    Metric metric
    double parameter
    BinaryCrossEntropy cross_entropy
    Codes codes
    uint32_t positive
    Columns scores
    bint is_float32
    const double* weights
    Py_ssize_t rows
    Py_ssize_t classes  # 0 for one score, which is that of class `positive`.
    Py_ssize_t rows_per_task
    Py_ssize_t ahead  # Bytes to fetch ahead: a CPU does not foresee reads that hop between rows.
    Py_ssize_t ahead_per_class
    Totals* parts  # By task.
    double* values  # Each sample's, unweighted, or NULL.


cdef inline LaneTotals empty_lanes() noexcept nogil:
    cdef LaneTotals t
    t.excess = filled(0)
    t.total = t.weight = empty_sum(filled(0))
    t.lowest, t.highest = filled(INFINITY), filled(-INFINITY)
    return t


cdef inline void add_lanes(LaneTotals t, Totals* totals) noexcept nogil:
    merge_totals(totals, Totals(
        sum_or_infinity(&t.total), sum_or_infinity(&t.weight), -first_lane(largest_lane(-t.lowest)),
        first_lane(largest_lane(t.highest)), first_lane(largest_lane(t.excess)),
    ))


cdef inline void merge_totals(Totals* a, Totals b) noexcept nogil:
    a[0] = Totals(
        a.total + b.total, a.weight + b.weight,
        min(a.lowest, b.lowest), max(a.highest, b.highest), max(a.excess, b.excess),
    )


cdef inline f64 binary_loss(const Scoring* job, Metric metric, f64 y, f64 score) noexcept nogil:
    cdef Terms[f64] t = blank_terms(y)
    if metric == LOG_LOSS:
        binary_cross_entropy(job.cross_entropy, y, score, &t)
    elif metric == BRIER:
        return (score - y) * (score - y)
    elif metric == HINGE:
        hinge(y, score, &t)
    else:
        return where(score > job.parameter, y, 1.0 - y)
    return t.value


cdef void score_vector(
    const Scoring* job, const uint32_t* codes, const double* weights, Py_ssize_t start,
    Py_ssize_t n, Totals* totals,
) noexcept nogil:
    cdef double[CHUNK] buffer, truth
    cdef const double* scores = read_column(&job.scores, 0, start, n, buffer)
    cdef LaneTotals t = empty_lanes()
    cdef f64 fill = filled(scores[0]), score, weight, loss
    cdef Py_ssize_t at = 0, i
    for i in range(n):
        truth[i] = 1.0 if codes[i] == job.positive else 0.0
    while at < n:
        score, weight = load_or(fill, scores, at, n), weights_at(weights, at, n)
        loss = binary_loss(job, job.metric, load_or(filled(0), truth, at, n), score)
        if job.values:
            store_within(loss, job.values + start, at, n)
        accumulate(weight * mul_add(score, 0.0, loss), &t.total)
        accumulate(weight, &t.weight)
        t.lowest, t.highest = smaller(t.lowest, score), larger(t.highest, score)
        at += width(fill)
    add_lanes(t, totals)


cdef inline f64 row_loss(
    const Scoring* job, Metric metric, const Real* rows, const Py_ssize_t* offsets, f64 label,
    LaneTotals* t,
) noexcept nogil:
    cdef f64 row_sum = filled(0), own = row_sum, column = row_sum, top = row_sum, x, error
    cdef f64 others = filled(-INFINITY if metric == HINGE else 0)
    cdef Mask[f64] is_own
    cdef const char* at
    cdef Py_ssize_t j, step = job.scores.plane.row_stride
    for j in range(job.classes):
        at = <const char*>rows + j * step
        prefetch(rows, job.ahead + j * job.ahead_per_class)
        x = gather(<const Real*>at, offsets)
        is_own = column == label
        if metric == CONFIDENCE:
            top, others = where(x > others, column, top), larger(others, x)
        own, row_sum, column = where(is_own, x, own), row_sum + x, column + 1.0
        if metric == LOG_LOSS or metric == BRIER or metric == CONFIDENCE:
            t.lowest, t.highest = smaller(t.lowest, x), larger(t.highest, x)
        if metric == BRIER:
            error = where(is_own, x - 1.0, x)
            others = mul_add(error, error, others)
        elif metric == HINGE:
            others = larger(others, where(is_own, others, x))
    if metric == TOP_K:  # Of equal scores, the later class ranks first.
        column = filled(0)
        for j in range(job.classes):
            at = <const char*>rows + j * step
            x = gather(<const Real*>at, offsets)
            others = where((x > own) | ((x == own) & (column > label)), others + 1.0, others)
            column = column + 1.0
        others = where(others < job.parameter, 1.0, filled(0))
    elif metric == CONFIDENCE:
        others = where(top == label, others, -others)
    elif metric != BRIER:
        others = binary_loss(job, metric, filled(1), own - others)
    t.excess = larger(t.excess, magnitude(row_sum - 1.0))
    # A sum that is not finite may only have overflowed, so it is left to the caller to look.
    t.excess = where(magnitude(row_sum) < INFINITY, t.excess, INFINITY)
    return others


cdef inline void score_rows_as(
    const Scoring* job, Metric metric, const Real* first, const double* labels,
    const double* weights, double* values, Py_ssize_t n, Totals* totals,
) noexcept nogil:
    cdef Py_ssize_t[8] offsets
    cdef LaneTotals t = empty_lanes()
    cdef f64 zero = filled(0), weight, loss
    cdef Py_ssize_t at = 0, lane, stride = job.scores.plane.column_stride
    cdef const char* rows
    while at < n:
        if at == 0 or at + width(zero) > n:  # Spare lanes repeat the last row.
            for lane in range(width(zero)):
                offsets[lane] = min(lane, n - at - 1) * stride
        rows = <const char*>first + at * stride
        loss = row_loss(job, metric, <const Real*>rows, offsets, load_or(zero, labels, at, n), &t)
        weight = weights_at(weights, at, n)
        if values:
            store_within(loss, values, at, n)
        accumulate(mul_or_zero(weight, loss), &t.total)
        accumulate(weight, &t.weight)
        at += width(zero)
    add_lanes(t, totals)


cdef void score_rows(
    const Scoring* job, const Real* first, const uint32_t* codes, const double* weights,
    Py_ssize_t start, Py_ssize_t n, Totals* totals,
) noexcept nogil:
    cdef double* values = job.values + start if job.values else NULL
    cdef double[CHUNK] labels
    cdef Py_ssize_t i
    for i in range(n):
        labels[i] = <int>codes[i]
    if job.metric == LOG_LOSS:  # Constants give each metric a loop of its own.
        score_rows_as(job, LOG_LOSS, first, labels, weights, values, n, totals)
    elif job.metric == BRIER:
        score_rows_as(job, BRIER, first, labels, weights, values, n, totals)
    elif job.metric == HINGE:
        score_rows_as(job, HINGE, first, labels, weights, values, n, totals)
    elif job.metric == CONFIDENCE:
        score_rows_as(job, CONFIDENCE, first, labels, weights, values, n, totals)
    else:
        score_rows_as(job, TOP_K, first, labels, weights, values, n, totals)


cdef void scoring_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Scoring* job = <Scoring*>context
    cdef uint32_t[CHUNK] buffer
    cdef const uint32_t* codes
    cdef const double* weights
    cdef const char* first
    cdef Totals totals = Totals(0, 0, INFINITY, -INFINITY, 0)
    cdef Py_ssize_t start, n, stop = min((task + 1) * job.rows_per_task, job.rows)
    for start from task * job.rows_per_task <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        codes = read_codes(job.codes, start, n, buffer)
        weights = job.weights + start if job.weights else NULL
        first = job.scores.plane.data + start * job.scores.plane.column_stride
        if job.classes == 0:
            score_vector(job, codes, weights, start, n, &totals)
        elif job.is_float32:
            score_rows(job, <const float*>first, codes, weights, start, n, &totals)
        else:
            score_rows(job, <const double*>first, codes, weights, start, n, &totals)
    job.parts[task] = totals


def score_classes(
    str metric, double parameter, cnp.ndarray codes not None, uint32_t positive,
    cnp.ndarray scores not None, cnp.ndarray weights, cnp.ndarray values=None,
):
    """The fields of `Totals`. Only rows of probabilities and single scores give their range."""
    cdef Scoring job
    job.is_float32 = cnp.PyArray_TYPE(scores) == cnp.NPY_FLOAT
    if scores.ndim == 2:
        scores = cnp.PyArray_FROM_OTF(
            scores, cnp.NPY_FLOAT if job.is_float32 else cnp.NPY_DOUBLE,
            cnp.NPY_ARRAY_ALIGNED | cnp.NPY_ARRAY_FORCECAST,
        )
    job.metric, job.parameter, job.positive = METRICS[metric], parameter, positive
    job.scores, job.rows = columns_of(scores), scores.shape[0]
    job.classes = scores.shape[1] if scores.ndim == 2 else 0
    if scores.ndim == 2 and job.classes == 0:
        raise ValueError("the scores have no columns")
    job.codes, job.weights = codes_of(codes, job.rows), weight_data(weights, job.rows)
    job.values = <double*>weight_data(values, job.rows)
    if job.metric == LOG_LOSS:
        job.cross_entropy.clip.eps = job.cross_entropy.clip.eps_single = parameter
        job.cross_entropy.clip.minus_log_eps = -log(parameter)
        job.cross_entropy.clip.minus_log_complement = -log1p(-parameter)
    cdef Py_ssize_t row = job.scores.plane.column_stride, step = job.scores.plane.row_stride
    job.ahead, job.ahead_per_class = 32 * row, step
    if 0 < step < row:
        job.ahead_per_class = width(filled(0)) * step
        job.ahead = max(width(filled(0)) * row, 4096)
    job.rows_per_task = pieces(TASK // 8, max(job.classes, 2)) * 8
    cdef Py_ssize_t tasks = pieces(job.rows, job.rows_per_task), task
    cdef cnp.ndarray parts = empty(tasks * sizeof(Totals), cnp.NPY_BYTE)
    cdef Totals v = Totals(0, 0, INFINITY, -INFINITY, 0)
    job.parts = <Totals*>parts.data
    run_tasks(scoring_task, &job, tasks)
    for task in range(tasks):
        merge_totals(&v, job.parts[task])
    return <double>v.total, <double>v.weight, v.lowest, v.highest, v.excess
