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

cdef dict MEANS = {
    "squared": SQUARED,
    "absolute": PINBALL,
    "pinball": PINBALL,
    "percentage": PERCENTAGE,
    "squared_log": SQUARED_LOG,
    "deviance": DEVIANCE,
}

# Weighted sums of x - pivot and of its square. With the pivot close to the mean nothing cancels,
# and a constant has a spread of exactly 0.
cdef struct Spread:
    double pivot
    double first
    double second

cdef struct Moments:
    double weight
    double squared_error
    Spread truth
    Spread residual

cdef struct Total:
    long double value
    long double weight

cdef union Result:
    Total total
    Moments moments

cdef struct Chunk:
    const double* truth
    const double* pred
    const double* weights
    Py_ssize_t n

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
    Result* results  # A row for each `rows_per_task` rows.
    double* errors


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
    cdef f64 one = filled(1), total = filled(0), mass = total, y, pred, weight, error, scale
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
            error, mass = error * weight, mass + weight
        total = total + error
    return Total(widened_sum(total), widened_sum(mass) if c.weights else c.n)


cdef Total sum_errors_widely(const Regression* job, Chunk c) noexcept nogil:
    cdef Total total = Total(0, 0)
    cdef wide like, error
    cdef Py_ssize_t i
    for i in range(c.n):
        error = error_of(job, job.measure, splat(like, c.truth[i]), splat(like, c.pred[i]))
        total.value += first_lane(error) * (c.weights[i] if c.weights else 1)
        total.weight += c.weights[i] if c.weights else 1
    return total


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
    if not fabsl(part.value) < INFINITY and total.value == total.value:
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


cdef inline double mean_of(Spread spread, double weight) noexcept nogil:
    return spread.pivot + spread.first / weight


cdef inline void move_pivot(Spread* spread, double weight, double pivot) noexcept nogil:
    cdef double shift = spread.pivot - pivot
    spread.second += shift * (2 * spread.first + weight * shift)
    spread.first += weight * shift
    spread.pivot = pivot


cdef inline void merge_spread(
    Spread* a, double a_weight, Spread b, double b_weight
) noexcept nogil:
    # Sizes, not signs, choose the pivot, so that weights that cancel cannot send it far away.
    cdef double pivot = a.pivot, size = fabs(a_weight) + fabs(b_weight)
    if a_weight == 0:
        pivot = b.pivot if b_weight != 0 or b.second != 0 else a.pivot
    else:
        pivot += (b.pivot - a.pivot) * (fabs(b_weight) / size)
    move_pivot(a, a_weight, pivot)
    move_pivot(&b, b_weight, pivot)
    a.first += b.first
    a.second += b.second


cdef void merge_moments(Moments* a, const Moments* b) noexcept nogil:
    merge_spread(&a.truth, a.weight, b.truth, b.weight)
    merge_spread(&a.residual, a.weight, b.residual, b.weight)
    a.weight += b.weight
    a.squared_error += b.squared_error


cdef inline Moments moments_about(
    Chunk c, double truth_pivot, double residual_pivot
) noexcept nogil:
    cdef f64 pivot = filled(truth_pivot), mass = filled(0), squares = mass
    cdef f64 y1 = mass, y2 = mass, r1 = mass, r2 = mass, y, r, w
    cdef Py_ssize_t at = 0, full = 0 if c.weights else c.n - c.n % width(mass)
    while at < full:
        y = load(mass, c.truth, at)
        r = load(mass, c.pred, at) - y
        squares = mul_add(r, r, squares)
        y, r = y - pivot, r - residual_pivot
        y1, y2, r1, r2 = y1 + y, mul_add(y, y, y2), r1 + r, mul_add(r, r, r2)
        at += width(mass)
    while at < c.n:
        y, w = load_or(pivot, c.truth, at, c.n), weights_at(c.weights, at, c.n)
        r = load_or(pivot, c.pred, at, c.n) - y
        mass, squares = mass + w, mul_add(w * r, r, squares)
        y, r = y - pivot, r - residual_pivot
        y1, y2, r1, r2 = y1 + w * y, mul_add(w * y, y, y2), r1 + w * r, mul_add(w * r, r, r2)
        at += width(mass)
    return Moments(
        widened_sum(mass) + full, widened_sum(squares),
        Spread(truth_pivot, widened_sum(y1), widened_sum(y2)),
        Spread(residual_pivot, widened_sum(r1), widened_sum(r2)),
    )


cdef inline bint is_off_centre(Spread spread, double weight) noexcept nogil:
    """Whether taking out the mean would cancel more than one bit."""
    return spread.first / weight * spread.first > 0.5 * spread.second > 0


cdef void add_moments(Chunk c, Moments* total) noexcept nogil:
    # The mean so far is usually a good pivot. If it is not, the chunk is still in the cache.
    cdef double truth_pivot = total.truth.pivot, residual_pivot = total.residual.pivot
    cdef Moments m
    cdef int _
    cdef Py_ssize_t i = 0
    if total.weight == 0:
        while c.weights and c.weights[i] == 0 and i + 1 < c.n:
            i += 1
        truth_pivot, residual_pivot = c.truth[i], c.pred[i] - c.truth[i]
    for _ in range(4):
        m = moments_about(c, truth_pivot, residual_pivot)
        if m.weight == 0 or not (
            is_off_centre(m.truth, m.weight) or is_off_centre(m.residual, m.weight)
        ):
            break
        truth_pivot, residual_pivot = mean_of(m.truth, m.weight), mean_of(m.residual, m.weight)
    merge_moments(total, &m)
    if total.weight > 0:
        move_pivot(&total.truth, total.weight, mean_of(total.truth, total.weight))
        move_pivot(&total.residual, total.weight, mean_of(total.residual, total.weight))


cdef void regression_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Regression* job = <Regression*>context
    cdef double[ROWS + 8] truth_buffer, pred_buffer
    cdef Py_ssize_t across = pieces(job.columns, job.columns_per_task), band = task // across
    cdef Py_ssize_t first = task % across * job.columns_per_task, start, column
    cdef Py_ssize_t stop = min((band + 1) * job.rows_per_task, job.rows)
    cdef Result* result
    cdef Chunk c
    for start from band * job.rows_per_task <= start < stop by ROWS:
        c.n = min(<Py_ssize_t>ROWS, stop - start)
        c.weights = job.weights + start if job.weights else NULL
        for column in range(first, min(first + job.columns_per_task, job.columns)):
            c.truth = read_column(&job.truth, column, start, c.n, aligned(truth_buffer))
            c.pred = read_column(&job.pred, column, start, c.n, aligned(pred_buffer))
            result = job.results + band * job.columns + column
            if job.measure == MOMENTS:
                add_moments(c, &result.moments)
            elif job.measure == LARGEST:
                add_largest(c, &result.total, NULL)
            elif job.measure == ABSOLUTE_ERRORS:
                add_largest(c, &result.total, job.errors + column * job.rows + start)
            else:
                add_errors(job, c, &result.total)


cdef cnp.ndarray run_regression(
    Regression* job, Measure measure, cnp.ndarray truth, cnp.ndarray pred, cnp.ndarray weights
):
    """Leave each column's result in `job.results`, and return the owner of that memory."""
    job.measure, job.truth, job.pred = measure, columns_of(truth), columns_of(pred)
    job.rows, job.columns = truth.shape[0], column_count(truth)
    if pred.shape[0] not in (1, job.rows) or column_count(pred) != job.columns or not job.columns:
        raise ValueError("the truth and the prediction differ in shape")
    job.weights = weight_data(weights, job.rows)
    job.columns_per_task = min(job.columns, max(32, TASK // max(job.rows, 1)))
    job.rows_per_task = max(1, TASK // ROWS // job.columns_per_task) * ROWS
    cdef Py_ssize_t bands = pieces(job.rows, job.rows_per_task), band, column
    cdef cnp.ndarray memory = zeros(max(bands, 1) * job.columns, sizeof(Result), cnp.NPY_BYTE)
    cdef Result* total
    cdef Result* part
    job.results = <Result*>memory.data
    run(regression_task, job, bands * pieces(job.columns, job.columns_per_task))
    for band in range(1, bands):
        for column in range(job.columns):
            total, part = job.results + column, job.results + band * job.columns + column
            if measure == MOMENTS:
                merge_moments(&total.moments, &part.moments)
            elif measure >= LARGEST:
                total.total.value = larger_or_nan(total.total.value, part.total.value)
            else:
                total.total.value += part.total.value
                total.total.weight += part.total.weight
    return memory


def mean_errors(
    str measure, double parameter, cnp.ndarray truth not None, cnp.ndarray pred not None,
    cnp.ndarray weights, bint take_root,
):
    """A list of each column's weighted mean error, or of its root. One row of `pred` serves all."""
    cdef Regression job
    cdef Py_ssize_t column
    cdef long double mean
    cdef Measure chosen = MEANS[measure]
    job.pinball = Pinball(1, 1) if measure == "absolute" else Pinball(parameter, 1 - parameter)
    if chosen == DEVIANCE:
        job.deviance = deviance_of_power(parameter)
    _memory = run_regression(&job, chosen, truth, pred, weights)
    cdef list means = []
    for column in range(job.columns):
        mean = job.results[column].total.value / job.results[column].total.weight
        means.append(<double>(sqrtl(mean) if take_root else mean))
    return means


def largest_error(cnp.ndarray truth not None, cnp.ndarray pred not None):
    """The largest absolute error in the first column."""
    cdef Regression job
    _memory = run_regression(&job, LARGEST, truth, pred, None)
    return <double>job.results[0].total.value


def absolute_errors(cnp.ndarray truth not None, cnp.ndarray pred not None):
    """A row of absolute errors for each column, and whether they are all finite."""
    cdef Regression job
    cdef cnp.npy_intp[2] shape = [column_count(truth), truth.shape[0] if truth.ndim else 0]
    cdef cnp.ndarray errors = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef Py_ssize_t column
    cdef bint finite = True
    job.errors = <double*>errors.data
    _memory = run_regression(&job, ABSOLUTE_ERRORS, truth, pred, None)
    for column in range(job.columns):
        finite &= <double>job.results[column].total.value < INFINITY
    return errors, finite


def moments(cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights):
    """A row of `Moments` for each column."""
    cdef Regression job
    cdef Py_ssize_t column
    _memory = run_regression(&job, MOMENTS, truth, pred, weights)
    cdef cnp.ndarray table = zeros(job.columns, sizeof(Moments) // 8, cnp.NPY_DOUBLE)
    for column in range(job.columns):
        (<Moments*>table.data)[column] = job.results[column].moments
    return table


cdef const Moments* moments_in(cnp.ndarray table, Py_ssize_t columns) except NULL:
    return <const Moments*>vector_data(table, cnp.NPY_DOUBLE, columns * sizeof(Moments) // 8)


def merged_moments(cnp.ndarray first not None, cnp.ndarray second not None):
    second = packed(second, cnp.NPY_DOUBLE)  # Unpickling may leave it unaligned.
    cdef Py_ssize_t columns = len(first), column
    cdef cnp.ndarray table = first.copy()
    cdef Moments* total = <Moments*>moments_in(table, columns)
    cdef const Moments* part = moments_in(second, columns)
    for column in range(columns):
        merge_moments(total + column, part + column)
    return table


cdef inline double variance(Spread spread, double weight) noexcept nogil:
    return (spread.second - spread.first / weight * spread.first) / weight


def summarise(cnp.ndarray table not None):
    """Lists, by column, of the mean squared error and the residual's variance, and of the
    truth's variance and mean."""
    table = packed(table, cnp.NPY_DOUBLE)
    cdef Py_ssize_t columns = len(table), column
    cdef const Moments* m = moments_in(table, columns)
    cdef list squared = [], residual = [], truth = [], means = []
    for column in range(columns):
        squared.append(m[column].squared_error / m[column].weight)
        residual.append(variance(m[column].residual, m[column].weight))
        truth.append(variance(m[column].truth, m[column].weight))
        means.append(mean_of(m[column].truth, m[column].weight))
    return squared, residual, truth, means
