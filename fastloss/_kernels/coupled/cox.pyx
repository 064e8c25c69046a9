# fastloss: per instruction set
"""Cox's partial likelihood and its derivatives, on rows that `arrange.risk_sets` has prepared.

A row's risk is its weight times exp(score). An event adds `share * log(total / risk)`, where the
total is over its risk set and the share is its weight, or under Efron the mean weight of its tie.
The total is kept as the others' sum and the row's own risk, so that an event which is all but
certain keeps the digits of its small loss and slope.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, copysign, fabs, log, log1p
from libc.stdint cimport uint8_t, uint32_t

from fastloss._kernels.arrays.vectors cimport TASK, empty, pieces
from fastloss._kernels.coupled.columns cimport Column, column_of, data_of, gather, scatter
from fastloss._kernels.coupled.risk_sets cimport (
    RiskSets, Start, Tie, sum_over_events, sum_over_rows, sums_scratch
)
from fastloss._kernels.coupled.scaled cimport Number, Scaled, number, plain
from fastloss._kernels.loops.scalar_sums cimport ExactSum, add_exactly, sum_value
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.math.exp cimport exp_or_redo
from fastloss._kernels.math.log cimport log1p_or_redo
from fastloss._kernels.runtime.pool cimport parallel_for, thread_limit
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef enum:
    PADDING = 16  # Numbers after each array of scratch, for a whole register.
    CHUNK = 64

# Doubles hold the squared risks of scores this far from their middle, and of weights this light.
cdef double REACH = 150, LIGHTEST = 1e-100
cdef double FAR = 1e300  # Stands for an infinite score.

cdef struct Job:
    RiskSets sets
    const Start* strata
    const Py_ssize_t* batches  # The first stratum of each. Small strata are computed together.
    const Py_ssize_t* order
    const double* weights  # NULL if all are 1, like `shares`.
    const double* shares
    bint has_light_weights
    Column pred
    Column direction
    Column grad
    Column second  # The Hessian's diagonal, or with a direction its product or the residuals.
    bint residuals
    double factor
    double* values  # By batch.
    uint8_t* pending  # By batch: doubles cannot hold its risks.
    int threads  # For the rows of one batch.

cdef struct Transfer:
    Column column
    const Py_ssize_t* rows
    double* values
    Py_ssize_t n
    double factor
    bint reads


cdef void transfer_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Transfer* job = <Transfer*>context
    cdef Py_ssize_t start = task * TASK, n = min(<Py_ssize_t>TASK, job.n - start)
    if job.reads:
        gather(job.column, job.rows + start, n, job.values + start)
    else:
        scatter(job.values + start, job.factor, job.column, job.rows + start, n)


cdef void transfer(
    const Job* job, const RiskSets* sets, Column column, double* values, bint reads
) noexcept nogil:
    """Between the caller's order and ours. It waits for memory, and so is worth sharing out."""
    cdef Py_ssize_t start = sets.first.row, n = sets.end.row - start
    cdef Transfer own = Transfer(column, job.order + start, values + start, n, job.factor, reads)
    parallel_for(transfer_task, &own, pieces(n, TASK), job.threads)


cdef inline Py_ssize_t row_arrays(const Job* job) noexcept nogil:
    return 2 + (job.second.data != NULL) + (job.direction.data != NULL)


cdef inline Py_ssize_t event_arrays(const Job* job) noexcept nogil:
    return 2 + (job.second.data != NULL)


cdef Py_ssize_t scratch_besides(const Job* job, Py_ssize_t batch) noexcept nogil:
    """In numbers, beyond `row_arrays` for each row."""
    cdef Start first = job.strata[job.batches[batch]], end = job.strata[job.batches[batch + 1]]
    cdef Py_ssize_t events = end.event - first.event + PADDING
    cdef Py_ssize_t at_once = 2 if job.threads > 1 and job.second.data else 1
    return (
        row_arrays(job) * PADDING + event_arrays(job) * events
        + at_once * sums_scratch(&job.sets, first, end)
    )


cdef inline double weight_at(const double* weights, Py_ssize_t i) noexcept nogil:
    return weights[i] if weights else 1.0


cdef bint fill_risks(double* scores, Py_ssize_t n, double* risks) noexcept nogil:
    """False if the scores are too far apart, or not finite."""
    cdef f64 z, low = splat(z, scores[0]), high = low
    cdef Mask[f64] unordered = low != low
    cdef Py_ssize_t i = 0
    store(low, scores, n)
    while i < n:
        z = load(z, scores, i)
        low, high, unordered = smaller(low, z), larger(high, z), unordered | (z != z)
        i += width(z)
    cdef double top = first_lane(largest_lane(high)), bottom = -first_lane(largest_lane(-low))
    if any_lane(unordered) or not top - bottom <= 2 * REACH:
        return False
    # A shift rounds the scores, so there is none unless it is needed.
    cdef double shift = 0 if -REACH <= bottom and top <= REACH else bottom + (top - bottom) / 2
    i = 0
    while i < n:
        store(exp_or_redo(load(z, scores, i) - shift), risks, i)
        i += width(z)
    return True


cdef bint fill_scaled_risks(double* scores, Py_ssize_t n, Scaled* risks) noexcept nogil:
    """Whether a score is infinite."""
    cdef Py_ssize_t i
    cdef bint infinite = False
    for i in range(n):
        if fabs(scores[i]) == INFINITY:
            scores[i], infinite = copysign(FAR, scores[i]), True
        risks[i].mantissa, risks[i].scale = 1 if scores[i] == scores[i] else NAN, scores[i]
    return infinite


cdef double uneven_ties(const Job* job, const RiskSets* sets, const double* scores) noexcept nogil:
    """What is left over where a score counts with its row's weight, but its total with a share."""
    cdef ExactSum total = ExactSum(0, 0)
    cdef Py_ssize_t i, j, row
    for i in range(sets.first.tie, sets.end.tie):
        row = sets.event_rows[sets.ties[i].event]
        for j in range(row, row + sets.ties[i].size):
            add_exactly(
                (job.shares[sets.ties[i].event] - job.weights[j]) * (scores[j] - scores[row]),
                &total,
            )
    return sum_value(total)


cdef inline double log1p_scaled(Scaled x) noexcept nogil:
    if x.mantissa > 0 and log(x.mantissa) + x.scale > 40:
        return log(x.mantissa) + x.scale
    return log1p(plain(x))


cdef double sum_of_logs(
    const Job* job, const RiskSets* sets, Number* risks, Number* others
) noexcept nogil:
    cdef ExactSum total = ExactSum(0, 0)
    cdef double[CHUNK + PADDING] excess
    cdef Py_ssize_t start = sets.first.event, n, j, inside
    cdef f64 logs, terms
    cdef Number risk, ratio
    while start < sets.end.event:
        n = min(<Py_ssize_t>CHUNK, sets.end.event - start)
        for j in range(n):
            risk = risks[sets.event_rows[start + j]]
            ratio = (others[start + j] + risk * (sets.untied[start + j] - 1.0)) / risk
            if Number is double:
                excess[j] = ratio
            else:
                add_exactly(weight_at(job.shares, start + j) * log1p_scaled(ratio), &total)
        if Number is double:
            terms, j = splat(terms, 0.0), 0
            store(terms, excess, n)
            while j < n:
                logs = log1p_or_redo(load(logs, excess, j))
                if job.shares:
                    inside = min(n - j, width(logs))
                    logs = logs * load_first(splat(logs, 0.0), job.shares, start + j, inside)
                terms = terms + logs
                j += width(logs)
            add_exactly(widened_sum(terms), &total)
        start += n
    return sum_value(total)


cdef inline Number total_at(
    const RiskSets* sets, Number* risks, Number* others, Py_ssize_t j
) noexcept nogil:
    return others[j] + risks[sets.event_rows[j]] * <double>sets.untied[j]


# The arguments of `sum_over_events`, for the slopes and for the curvatures.
cdef struct Exposures:
    const RiskSets* sets
    void* risks
    void* by_event[2]
    double* by_row[2]
    void* scratch[2]


cdef inline void expose(Number* risks, const Exposures* both, Py_ssize_t which) noexcept nogil:
    sum_over_events(
        both.sets, <Number*>both.by_event[which], risks, which == 1, both.by_row[which],
        <Number*>both.scratch[which],
    )


cdef void expose_doubles(void* context, Py_ssize_t which, int thread) noexcept nogil:
    expose(<double*>(<Exposures*>context).risks, <Exposures*>context, which)


cdef void expose_scaled(void* context, Py_ssize_t which, int thread) noexcept nogil:
    expose(<Scaled*>(<Exposures*>context).risks, <Exposures*>context, which)


cdef void differentiate(
    const Job* job, const RiskSets* sets, Number* risks, Number* others, Number* hazards,
    Number* squares, double* slopes, double* curvatures, Number* scratch,
) noexcept nogil:
    cdef Py_ssize_t i, j, row
    cdef Number inverse
    cdef double curvature
    for j in range(sets.first.event, sets.end.event):
        inverse = number(others[j], 1) / total_at(sets, risks, others, j)
        hazards[j] = inverse * weight_at(job.shares, j)
        if job.second.data:
            squares[j] = hazards[j] * inverse
    cdef Exposures both
    both.sets, both.risks = sets, risks
    both.by_event[0], both.by_row[0], both.scratch[0] = hazards, slopes, scratch
    both.by_event[1], both.by_row[1], both.scratch[1] = squares, curvatures, scratch
    if job.threads > 1 and job.second.data:
        both.scratch[1] = scratch + sums_scratch(sets, sets.first[0], sets.end[0])
    if Number is double:
        parallel_for(expose_doubles, &both, 1 + (job.second.data != NULL), job.threads)
    else:
        parallel_for(expose_scaled, &both, 1 + (job.second.data != NULL), job.threads)
    if job.second.data:
        for i in range(sets.first.row, sets.end.row):
            curvature = slopes[i] - curvatures[i]
            curvatures[i] = 0 if curvature < 0 else curvature
    for j in range(sets.first.event, sets.end.event):
        row = sets.event_rows[j]
        if not sets.untied[j]:
            slopes[row] -= weight_at(job.weights, row)
            continue
        slopes[row] -= plain(others[j] * hazards[j])
        if job.second.data:
            curvatures[row] += plain(others[j] * squares[j] * risks[row])
    transfer(job, sets, job.grad, slopes, False)
    if job.second.data:
        transfer(job, sets, job.second, curvatures, False)


cdef void multiply(
    const Job* job, const RiskSets* sets, Number* risks, Number* others, Number* hazards,
    Number* first, Number* second, double* v, Number* moved, Number* scratch,
) noexcept nogil:
    """Each risk set adds, to each of its rows, the row's part of it times v less the mean of v."""
    cdef Py_ssize_t start = sets.first.row, n = sets.end.row - start, i, j, row
    cdef double* product = <double*>(first + start) - start
    cdef double* centres = <double*>(second + start) - start
    cdef Number total
    cdef double own, gap, mean
    cdef Tie tie
    transfer(job, sets, job.direction, v, True)
    for i in range(start, start + n):
        second[i] = risks[i] * v[i]
    sum_over_rows(sets, second, moved, first, scratch)
    for j in range(sets.first.event, sets.end.event):
        hazards[j] = number(others[j], weight_at(job.shares, j)) / total_at(sets, risks, others, j)
    sum_over_events(sets, hazards, risks, False, product, scratch)
    for j in range(sets.first.event, sets.end.event):
        total = total_at(sets, risks, others, j)
        hazards[j] = hazards[j] * plain(total_at(sets, second, moved, j) / total)
    sum_over_events(sets, hazards, risks, False, centres, scratch)
    for i in range(start, start + n):
        product[i] = product[i] * v[i] - centres[i]
    for j in range(sets.first.event, sets.end.event):
        if not sets.untied[j]:
            continue
        row, total = sets.event_rows[j], total_at(sets, risks, others, j)
        gap = plain(others[j] / total) * v[row] - plain(moved[j] / total)
        own = -plain(others[j] / total) if job.residuals else plain(risks[row] / total)
        product[row] += weight_at(job.weights, row) * own * gap
    if job.residuals:  # Each tied event's v, less the mean of v over its tie's risk sets.
        for i in range(sets.first.tie, sets.end.tie):
            tie, mean = sets.ties[i], 0
            for j in range(tie.event, tie.event + tie.size):
                mean += plain(moved[j] / others[j]) / tie.size
            for j in range(sets.event_rows[tie.event], sets.event_rows[tie.event] + tie.size):
                product[j] -= weight_at(job.weights, j) * (v[j] - mean)
    transfer(job, sets, job.second, product, False)


cdef bint compute(
    const Job* job, const Start* first, const Start* end, Number* memory, double* value
) noexcept nogil:
    """Add the strata's loss to `value`. False, with nothing written, if it needs `Scaled`."""
    cdef RiskSets sets = job.sets
    sets.first, sets.end = first, end
    cdef Py_ssize_t start = first.row, n = end.row - start, i
    cdef Py_ssize_t rows = n + PADDING, events = end.event - first.event + PADDING
    # Scratch, placed so that it can be indexed like the whole data.
    cdef Number* spare = memory - start
    cdef Number* risks = spare + rows
    cdef Number* others = memory + row_arrays(job) * rows - first.event
    cdef Number* hazards = others + events
    cdef Number* scratch = hazards + first.event + (event_arrays(job) - 1) * events
    cdef double* scores = <double*>memory - start
    cdef bint infinite = False

    transfer(job, &sets, job.pred, scores, True)
    if Number is double:
        if job.has_light_weights or not fill_risks(scores + start, n, risks + start):
            return False
    else:
        infinite = fill_scaled_risks(scores + start, n, risks + start)
    cdef double total = uneven_ties(job, &sets, scores) if job.weights and sets.efron else 0
    if job.weights:
        for i in range(start, start + n):
            risks[i] = risks[i] * job.weights[i]
    sum_over_rows(&sets, risks, others, spare, scratch)
    if not job.second.data:
        total += sum_of_logs(job, &sets, risks, others)
        value[0] += INFINITY if infinite and total > FAR * 1e-20 else total
        if not job.grad.data:
            return True
    if job.direction.data:
        multiply(
            job, &sets, risks, others, hazards, spare, risks + rows,
            <double*>(memory + 3 * rows) - start, hazards + events, scratch,
        )
    else:
        differentiate(
            job, &sets, risks, others, hazards, hazards + events, scores,
            <double*>(memory + 2 * rows) - start, scratch,
        )
    return True


cdef void whole_batch(void* context, Segment batch) noexcept nogil:
    cdef const Job* job = <Job*>context
    job.values[batch.index] = 0
    job.pending[batch.index] = not compute(
        job, job.strata + job.batches[batch.index], job.strata + job.batches[batch.index + 1],
        <double*>batch.scratch, job.values + batch.index,
    )


cdef void stratum_by_stratum(void* context, Segment batch) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Start* stratum
    cdef double* value = job.values + batch.index
    cdef Py_ssize_t i
    if job.pending[batch.index]:
        for i in range(job.batches[batch.index], job.batches[batch.index + 1]):
            stratum = job.strata + i
            if not compute(job, stratum, stratum + 1, <double*>batch.scratch, value):
                compute(job, stratum, stratum + 1, <Scaled*>batch.scratch, value)


def evaluate(
    sets, cnp.ndarray pred not None, direction, double factor, grad, second, bint residuals
):
    """The summed loss, unless `second` is given. Derivatives are multiplied by `factor`.

    With `residuals`, `second` gets minus the weighted score residuals of the feature `direction`.
    """
    (
        length, efron, order, entries, exits, event_rows, survivors, times, untied, ties, strata,
        batches, batch_rows, weights, shares, lightest,
    ) = sets[:]
    cdef Py_ssize_t n = length, rows = len(order), count = len(batches) - 1, i
    cdef cnp.ndarray values = empty(count, cnp.NPY_DOUBLE), pending = empty(count, cnp.NPY_UINT8)
    cdef Job job = Job(
        RiskSets(
            <const uint32_t*>data_of(entries, cnp.NPY_UINT32),
            <const uint32_t*>data_of(exits, cnp.NPY_UINT32),
            <const uint32_t*>data_of(survivors, cnp.NPY_UINT32),
            <const uint32_t*>data_of(times, cnp.NPY_UINT32),
            <const uint32_t*>data_of(event_rows, cnp.NPY_UINT32),
            <const uint8_t*>data_of(untied, cnp.NPY_UINT8),
            <const Tie*>data_of(ties, cnp.NPY_UINT32),
            efron, NULL, NULL,
        ),
        <const Start*>data_of(strata, cnp.NPY_UINT32),
        <const Py_ssize_t*>data_of(batches, cnp.NPY_INTP),
        <const Py_ssize_t*>data_of(order, cnp.NPY_INTP),
        <const double*>data_of(weights, cnp.NPY_DOUBLE),
        <const double*>data_of(shares, cnp.NPY_DOUBLE),
        <double>lightest < LIGHTEST,
        column_of(pred, n), column_of(direction, n), column_of(grad, n), column_of(second, n),
        residuals, factor, <double*>values.data, <uint8_t*>pending.data,
        thread_limit() if count == 1 and rows > TASK else 1,
    )
    cdef Py_ssize_t besides = 0
    for i in range(count):
        besides = max(besides, scratch_besides(&job, i))
    cdef SegmentCost cost = SegmentCost(15, row_arrays(&job) * 8, besides * 8)
    cdef cnp.ndarray scratch
    if count == 1:  # The driver would clear the scratch, in a tenth of the whole time.
        scratch = empty(row_arrays(&job) * rows + besides, cnp.NPY_DOUBLE)
        with nogil:
            whole_batch(&job, Segment(0, 0, rows, 0, scratch.data))
    else:
        for_each_segment(whole_batch, &job, batch_rows, rows, cost)
    for i in range(count):
        if job.pending[i]:
            cost = SegmentCost(50, row_arrays(&job) * sizeof(Scaled), besides * sizeof(Scaled))
            for_each_segment(stratum_by_stratum, &job, batch_rows, rows, cost)
            break
    cdef ExactSum total = ExactSum(0, 0)
    for i in range(count):
        add_exactly(job.values[i], &total)
    return sum_value(total)
