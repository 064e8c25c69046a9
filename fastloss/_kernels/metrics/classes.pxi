# Sums over samples that have a class, and one score or a row of scores. A lane is a sample.

cdef extern from "simd/gather.hpp" namespace "simd" nogil:
    f64 gather(const float* base, const Py_ssize_t* offsets)
    f64 gather(const double* base, const Py_ssize_t* offsets)

ctypedef fused Real:
    float
    double

cdef enum Judge:
    LOG_LOSS  # The parameter is the eps to clip at.
    BRIER
    HINGE
    TOP_K  # The parameter is k, or for one score the threshold.

cdef dict JUDGES = {"log": LOG_LOSS, "brier": BRIER, "hinge": HINGE, "top_k": TOP_K}

cdef struct Verdict:
    long double total
    long double weight
    double lowest  # Score.
    double highest
    double excess  # The most that a row's sum differs from 1.

cdef cppclass Tallies:
    Sum[f64] total
    Sum[f64] weight
    f64 lowest
    f64 highest
    f64 excess

cdef struct Judging:
    Judge judge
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
    Verdict* verdicts


cdef inline Tallies no_tallies() noexcept nogil:
    cdef Tallies t
    t.excess = filled(0)
    t.total = t.weight = empty_sum(filled(0))
    t.lowest, t.highest = filled(INFINITY), filled(-INFINITY)
    return t


cdef inline void add_tallies(Tallies t, Verdict* verdict) noexcept nogil:
    merge_verdict(verdict, Verdict(
        sum_or_infinity(&t.total), sum_or_infinity(&t.weight), -first_lane(largest_lane(-t.lowest)),
        first_lane(largest_lane(t.highest)), first_lane(largest_lane(t.excess)),
    ))


cdef inline void merge_verdict(Verdict* a, Verdict b) noexcept nogil:
    a[0] = Verdict(
        a.total + b.total, a.weight + b.weight,
        min(a.lowest, b.lowest), max(a.highest, b.highest), max(a.excess, b.excess),
    )


cdef inline f64 binary_loss(const Judging* job, Judge judge, f64 y, f64 score) noexcept nogil:
    cdef Terms[f64] t = blank_terms(y)
    if judge == LOG_LOSS:
        binary_cross_entropy(job.cross_entropy, y, score, &t)
    elif judge == BRIER:
        squared_error(score - y, &t)
    elif judge == HINGE:
        hinge(y, score, &t)
    else:
        return where(score > job.parameter, y, 1.0 - y)
    return t.value


cdef void judge_scores(
    const Judging* job, const uint32_t* codes, const double* weights, Py_ssize_t start,
    Py_ssize_t n, Verdict* verdict,
) noexcept nogil:
    cdef double[CHUNK] buffer, truth
    cdef const double* scores = read_column(&job.scores, 0, start, n, buffer)
    cdef Tallies t = no_tallies()
    cdef f64 fill = filled(scores[0]), score, weight, loss
    cdef Py_ssize_t at = 0, i
    for i in range(n):
        truth[i] = 1.0 if codes[i] == job.positive else 0.0
    while at < n:
        score, weight = load_or(fill, scores, at, n), weights_at(weights, at, n)
        loss = binary_loss(job, job.judge, load_or(filled(0), truth, at, n), score)
        accumulate(weight * mul_add(score, 0.0, loss), &t.total)
        accumulate(weight, &t.weight)
        t.lowest, t.highest = smaller(t.lowest, score), larger(t.highest, score)
        at += width(fill)
    add_tallies(t, verdict)


cdef inline f64 row_loss(
    const Judging* job, Judge judge, const Real* rows, const Py_ssize_t* offsets, f64 label,
    Tallies* t,
) noexcept nogil:
    cdef f64 row_sum = filled(0), own = row_sum, column = row_sum, x, error
    cdef f64 others = filled(-INFINITY if judge == HINGE else 0)
    cdef Mask[f64] is_own
    cdef const char* at
    cdef Py_ssize_t j, step = job.scores.plane.row_stride
    for j in range(job.classes):
        at = <const char*>rows + j * step
        prefetch(rows, job.ahead + j * job.ahead_per_class)
        x = gather(<const Real*>at, offsets)
        is_own = column == label
        own, row_sum, column = where(is_own, x, own), row_sum + x, column + 1.0
        if judge == LOG_LOSS or judge == BRIER:
            t.lowest, t.highest = smaller(t.lowest, x), larger(t.highest, x)
        if judge == BRIER:
            error = where(is_own, x - 1.0, x)
            others = mul_add(error, error, others)
        elif judge == HINGE:
            others = larger(others, where(is_own, others, x))
    if judge == TOP_K:  # Of equal scores, the later class ranks first.
        column = filled(0)
        for j in range(job.classes):
            at = <const char*>rows + j * step
            x = gather(<const Real*>at, offsets)
            others = where((x > own) | ((x == own) & (column > label)), others + 1.0, others)
            column = column + 1.0
        others = where(others < job.parameter, 1.0, filled(0))
    elif judge != BRIER:
        others = binary_loss(job, judge, filled(1), own - others)
    t.excess = larger(t.excess, magnitude(row_sum - 1.0))
    # A sum that is not finite may only have overflowed, so it is left to the caller to look.
    t.excess = where(magnitude(row_sum) < INFINITY, t.excess, INFINITY)
    return others


cdef inline void judge_rows_as(
    const Judging* job, Judge judge, const Real* first, const double* labels,
    const double* weights, Py_ssize_t n, Verdict* verdict,
) noexcept nogil:
    cdef Py_ssize_t[8] offsets
    cdef Tallies t = no_tallies()
    cdef f64 zero = filled(0), weight, loss
    cdef Py_ssize_t at = 0, lane, stride = job.scores.plane.column_stride
    cdef const char* rows
    while at < n:
        if at == 0 or at + width(zero) > n:  # Spare lanes repeat the last row.
            for lane in range(width(zero)):
                offsets[lane] = min(lane, n - at - 1) * stride
        rows = <const char*>first + at * stride
        loss = row_loss(job, judge, <const Real*>rows, offsets, load_or(zero, labels, at, n), &t)
        weight = weights_at(weights, at, n)
        accumulate(mul_or_zero(weight, loss), &t.total)
        accumulate(weight, &t.weight)
        at += width(zero)
    add_tallies(t, verdict)


cdef void judge_rows(
    const Judging* job, const Real* first, const uint32_t* codes, const double* weights,
    Py_ssize_t n, Verdict* verdict,
) noexcept nogil:
    cdef double[CHUNK] labels
    cdef Py_ssize_t i
    for i in range(n):
        labels[i] = <int>codes[i]
    if job.judge == LOG_LOSS:  # Constants give each judge a loop of its own.
        judge_rows_as(job, LOG_LOSS, first, labels, weights, n, verdict)
    elif job.judge == BRIER:
        judge_rows_as(job, BRIER, first, labels, weights, n, verdict)
    elif job.judge == HINGE:
        judge_rows_as(job, HINGE, first, labels, weights, n, verdict)
    else:
        judge_rows_as(job, TOP_K, first, labels, weights, n, verdict)


cdef void judging_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Judging* job = <Judging*>context
    cdef uint32_t[CHUNK] buffer
    cdef const uint32_t* codes
    cdef const double* weights
    cdef const char* first
    cdef Verdict verdict = Verdict(0, 0, INFINITY, -INFINITY, 0)
    cdef Py_ssize_t start, n, stop = min((task + 1) * job.rows_per_task, job.rows)
    for start from task * job.rows_per_task <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        codes = read_codes(job.codes, start, n, buffer)
        weights = job.weights + start if job.weights else NULL
        first = job.scores.plane.data + start * job.scores.plane.column_stride
        if job.classes == 0:
            judge_scores(job, codes, weights, start, n, &verdict)
        elif job.is_float32:
            judge_rows(job, <const float*>first, codes, weights, n, &verdict)
        else:
            judge_rows(job, <const double*>first, codes, weights, n, &verdict)
    job.verdicts[task] = verdict


def judge_classes(
    str judge, double parameter, cnp.ndarray codes not None, uint32_t positive,
    cnp.ndarray scores not None, cnp.ndarray weights,
):
    """The fields of a `Verdict`. Only rows of probabilities and single scores give their range."""
    cdef Judging job
    job.is_float32 = cnp.PyArray_TYPE(scores) == cnp.NPY_FLOAT
    if scores.ndim == 2:
        scores = cnp.PyArray_FROM_OTF(
            scores, cnp.NPY_FLOAT if job.is_float32 else cnp.NPY_DOUBLE,
            cnp.NPY_ARRAY_ALIGNED | cnp.NPY_ARRAY_FORCECAST,
        )
    job.judge, job.parameter, job.positive = JUDGES[judge], parameter, positive
    job.scores, job.rows = columns_of(scores), scores.shape[0]
    job.classes = scores.shape[1] if scores.ndim == 2 else 0
    if scores.ndim == 2 and job.classes == 0:
        raise ValueError("the scores have no columns")
    job.codes, job.weights = codes_of(codes, job.rows), weight_data(weights, job.rows)
    if job.judge == LOG_LOSS:
        job.cross_entropy.clip.eps = job.cross_entropy.clip.eps_single = parameter
        job.cross_entropy.clip.minus_log_eps = -scalar_log(parameter)
        job.cross_entropy.clip.minus_log_complement = -scalar_log1p(-parameter)
    cdef Py_ssize_t row = job.scores.plane.column_stride, step = job.scores.plane.row_stride
    job.ahead, job.ahead_per_class = 32 * row, step
    if 0 < step < row:
        job.ahead_per_class = width(filled(0)) * step
        job.ahead = max(width(filled(0)) * row, 4096)
    job.rows_per_task = pieces(TASK // 8, max(job.classes, 2)) * 8
    cdef Py_ssize_t tasks = pieces(job.rows, job.rows_per_task), task
    cdef cnp.ndarray verdicts = empty(tasks * sizeof(Verdict), cnp.NPY_BYTE)
    cdef Verdict v = Verdict(0, 0, INFINITY, -INFINITY, 0)
    job.verdicts = <Verdict*>verdicts.data
    run_tasks(judging_task, &job, tasks)
    for task in range(tasks):
        merge_verdict(&v, job.verdicts[task])
    return <double>v.total, <double>v.weight, v.lowest, v.highest, v.excess
