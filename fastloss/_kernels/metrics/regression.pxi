# Sums down each column of a truth and a prediction.

cdef enum:
    ROWS = 1024  # In one chunk.

cdef enum Measure:
    SQUARED
    PINBALL
    PERCENTAGE
    SQUARED_LOG
    DEVIANCE
    LARGEST  # From here on, not the mean of a formula.
    ABSOLUTE_ERRORS
    MOMENTS
    WIDE_MOMENTS

cdef dict MEANS = {
    "squared": SQUARED,
    "absolute": PINBALL,
    "pinball": PINBALL,
    "percentage": PERCENTAGE,
    "squared_log": SQUARED_LOG,
    "deviance": DEVIANCE,
}

cdef struct Total:
    long double value
    long double weight

cdef struct Regression:
    Measure measure
    Pinball pinball
    Deviance deviance
    Columns truth
    Columns pred
    const double* weights
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t rows_per_task
    Py_ssize_t columns_per_task
    char* results  # Totals or Moments, a row of them for each `rows_per_task` rows.
    double* errors
    const Converters* converters
    char* spoilt  # By task.


cdef inline Total* total_of(const Regression* job, Py_ssize_t place) noexcept nogil:
    return <Total*>job.results + place


cdef inline Lanes error_of(
    const Regression* job, Measure measure, Lanes y, Lanes pred
) noexcept nogil:
    cdef Terms[Lanes] t = blank_terms(y)
    if measure == SQUARED:
        squared_error(pred - y, &t)
        return t.value
    if measure == PINBALL:
        pinball(job.pinball, pred - y, &t)
    elif measure == PERCENTAGE:
        t.value = percentage_error(y, pred)
    elif measure == SQUARED_LOG:
        t.value = squared_log_error(y, pred)
    else:
        t.value = deviance_from(
            &job.deviance, y, pred, deviance_log(y, pred), deviance_scale(&job.deviance, pred)
        )
    return mul_add(pred - y, 0.0, t.value)  # No formula may hide a NaN or an infinity.


cdef inline Total sum_errors(const Regression* job, Measure measure, Chunk c) noexcept nogil:
    cdef f64 one = filled(1), y, pred, weight, error, scale
    cdef Sum[f64] total = empty_sum(one), mass = total
    cdef double[ROWS] logs, scales
    cdef Py_ssize_t at
    if measure == DEVIANCE:  # In one loop the chain of instructions is longer than a CPU's view.
        for at from 0 <= at < c.n by width(one):
            y, pred = load_or(one, c.truth, at, c.n), load_or(one, c.pred, at, c.n)
            store(deviance_log(y, pred), logs, at)
        for at from 0 <= at < c.n by width(one):
            if at == 0 or job.pred.plane.column_stride != 0 or at + width(one) > c.n:
                scale = deviance_scale(&job.deviance, load_or(one, c.pred, at, c.n))
            store(scale, scales, at)
    for at from 0 <= at < c.n by width(one):
        y, pred = load_or(one, c.truth, at, c.n), load_or(one, c.pred, at, c.n)
        if measure == DEVIANCE:
            error = deviance_from(&job.deviance, y, pred, load(y, logs, at), load(y, scales, at))
            error = mul_add(pred - y, 0.0, error)
        else:
            error = error_of(job, measure, y, pred)
        if c.weights:
            weight = weights_at(c.weights, at, c.n)
            error = error * weight
            accumulate(weight, &mass)
        accumulate(error, &total)
    return Total(grand_total(one, &total), grand_total(one, &mass) if c.weights else c.n)


cdef Total sum_errors_widely(const Regression* job, Chunk c) noexcept nogil:
    cdef Total total = Total(0, 0)
    cdef wide like, error
    cdef Py_ssize_t i
    for i in range(c.n):
        error = error_of(job, job.measure, splat(like, c.truth[i]), splat(like, c.pred[i]))
        total.value += first_lane(error) * (c.weights[i] if c.weights else 1)
        total.weight += c.weights[i] if c.weights else 1
    return total


cdef bint has_faded(Chunk c, Total part) noexcept nogil:
    """Whether the sum may be made of errors that underflowed, though their root would not."""
    cdef Total largest = Total(0, 0)
    if part.weight == 0 or not any_lane(is_faint(filled(part.value), filled(part.weight))):
        return False
    add_largest(c, &largest, NULL)
    return largest.value != 0


cdef void add_errors(const Regression* job, Chunk c, Total* total) noexcept nogil:
    cdef Total part
    if job.measure == SQUARED:  # Constants give each measure a loop of its own.
        part = sum_errors(job, SQUARED, c)
    elif job.measure == PINBALL:
        part = sum_errors(job, PINBALL, c)
    elif job.measure == PERCENTAGE:
        part = sum_errors(job, PERCENTAGE, c)
    elif job.measure == SQUARED_LOG:
        part = sum_errors(job, SQUARED_LOG, c)
    else:
        part = sum_errors(job, DEVIANCE, c)
    if total.value == total.value and (not fabsl(part.value) < INFINITY or has_faded(c, part)):
        part = sum_errors_widely(job, c)
    total.value += part.value
    total.weight += part.weight


cdef inline long double larger_or_nan(long double a, long double b) noexcept nogil:
    return a if a > b or a != a else b


cdef void add_largest(Chunk c, Total* total, double* errors) noexcept nogil:
    cdef f64 zero = filled(0), largest = zero, spoiled = zero, error
    cdef Py_ssize_t at = 0
    while at < c.n:
        error = magnitude(load_or(zero, c.pred, at, c.n) - load_or(zero, c.truth, at, c.n))
        largest, spoiled = larger(largest, error), spoiled + error
        if errors and at + width(zero) <= c.n:
            store(error, errors, at)
        elif errors:
            store_first(error, errors, at, c.n - at)
        at += width(zero)
    if any_lane(spoiled != spoiled):
        total.value = NAN
    total.value = larger_or_nan(total.value, first_lane(largest_lane(largest)))


cdef void regression_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Regression* job = <Regression*>context
    cdef double[ROWS + 8] truth_buffer, pred_buffer
    cdef Py_ssize_t across = pieces(job.columns, job.columns_per_task), band = task // across
    cdef Py_ssize_t first = task % across * job.columns_per_task, start, column
    cdef Py_ssize_t stop = min((band + 1) * job.rows_per_task, job.rows)
    cdef Py_ssize_t place
    cdef Chunk c
    for start from band * job.rows_per_task <= start < stop by ROWS:
        c.n = min(<Py_ssize_t>ROWS, stop - start)
        c.weights = job.weights + start if job.weights else NULL
        for column in range(first, min(first + job.columns_per_task, job.columns)):
            c.truth = read_column(&job.truth, column, start, c.n, aligned(truth_buffer))
            c.pred = read_column(&job.pred, column, start, c.n, aligned(pred_buffer))
            place = band * job.columns + column
            if job.measure == MOMENTS:
                add_moments(c, <Moments[double]*>job.results + place)
            elif job.measure == WIDE_MOMENTS:
                add_moments_widely(c, <Moments[long_double]*>job.results + place)
            elif job.measure == LARGEST:
                add_largest(c, total_of(job, place), NULL)
            elif job.measure == ABSOLUTE_ERRORS:
                add_largest(c, total_of(job, place), job.errors + column * job.rows + start)
            else:
                add_errors(job, c, total_of(job, place))


cdef void merge_results(const Regression* job, Py_ssize_t into, Py_ssize_t part) noexcept:
    cdef Moments[double]* narrow = <Moments[double]*>job.results
    cdef Moments[long_double]* wider = <Moments[long_double]*>job.results
    cdef Total* totals = <Total*>job.results
    if job.measure == MOMENTS:
        merge_moments(<double*>NULL, narrow + into, narrow + part)
    elif job.measure == WIDE_MOMENTS:
        merge_moments(<long_double*>NULL, wider + into, wider + part)
    elif job.measure >= LARGEST:
        totals[into].value = larger_or_nan(totals[into].value, totals[part].value)
    else:
        totals[into].value += totals[part].value
        totals[into].weight += totals[part].weight


cdef int describe(
    Regression* job, Measure measure, cnp.ndarray truth, cnp.ndarray pred, cnp.ndarray weights
) except -1:
    job.measure, job.truth, job.pred = measure, columns_of(truth), columns_of(pred)
    job.rows, job.columns = truth.shape[0], column_count(truth)
    if pred.shape[0] not in (1, job.rows) or column_count(pred) != job.columns or not job.columns:
        raise ValueError("the truth and the prediction differ in shape")
    job.weights = weight_data(weights, job.rows)
    return 0


cdef cnp.ndarray run_down(Regression* job):
    """Leave each column's result in `job.results`, and return the owner of that memory."""
    job.columns_per_task = min(job.columns, max(32, TASK // max(job.rows, 1)))
    job.rows_per_task = max(1, TASK // ROWS // job.columns_per_task) * ROWS
    cdef Py_ssize_t bands = pieces(job.rows, job.rows_per_task), band, column, apart = 1
    cdef cnp.ndarray memory = zeros(
        max(bands, 1) * job.columns, MOMENT_FIELDS if job.measure >= MOMENTS else 2,
        cnp.NPY_DOUBLE if job.measure == MOMENTS else cnp.NPY_LONGDOUBLE,
    )
    job.results = memory.data
    run_tasks(regression_task, job, bands * pieces(job.columns, job.columns_per_task))
    while apart < bands:  # In pairs, so that many bands do not drift.
        for band from 0 <= band < bands - apart by 2 * apart:
            for column in range(band * job.columns, (band + 1) * job.columns):
                merge_results(job, column, column + apart * job.columns)
        apart *= 2
    return memory


def mean_errors(
    str measure, double parameter, cnp.ndarray truth not None, cnp.ndarray pred not None,
    cnp.ndarray weights, bint take_root,
):
    """Each column's weighted mean error, or its root: a list, or an array of many finite ones.

    One row of `pred` serves all.
    """
    cdef Regression job
    cdef Py_ssize_t column
    cdef long double mean
    describe(&job, MEANS[measure], truth, pred, weights)
    job.pinball = Pinball(1, 1) if measure == "absolute" else Pinball(parameter, 1 - parameter)
    if job.measure == DEVIANCE:
        job.deviance = deviance_of_power(parameter)
    many = run_across(&job)
    if many is not None:
        return np.sqrt(many[0], out=many[0]) if take_root else many[0]
    _memory = run_down(&job)
    cdef list means = []
    for column in range(job.columns):
        mean = total_of(&job, column).value / total_of(&job, column).weight
        means.append(<double>(sqrtl(mean) if take_root else mean))
    return means


def largest_error(cnp.ndarray truth not None, cnp.ndarray pred not None):
    """The largest absolute error in the first column."""
    cdef Regression job
    describe(&job, LARGEST, truth, pred, None)
    _memory = run_down(&job)
    return <double>total_of(&job, 0).value


def absolute_errors(cnp.ndarray truth not None, cnp.ndarray pred not None):
    """A row of absolute errors for each column, and whether they are all finite."""
    cdef Regression job
    cdef cnp.npy_intp[2] shape = [column_count(truth), truth.shape[0] if truth.ndim else 0]
    cdef cnp.ndarray errors = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef Py_ssize_t column
    cdef bint finite = True
    job.errors = <double*>errors.data
    describe(&job, ABSOLUTE_ERRORS, truth, pred, None)
    _memory = run_down(&job)
    for column in range(job.columns):
        finite &= <double>total_of(&job, column).value < INFINITY
    return errors, finite


def moments(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, bint widely
):
    """A row of `Moments` for each column: long doubles if `widely`, otherwise doubles or, where
    those will not do, None."""
    cdef Regression job
    cdef cnp.ndarray table
    describe(&job, WIDE_MOMENTS if widely else MOMENTS, truth, pred, weights)
    table = run_down(&job)
    if table.shape[0] > job.columns:
        table = table[:job.columns].copy()
    return table if widely or all_in_range(table) else None
