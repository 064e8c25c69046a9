# A few samples of many outputs. Going down such short columns would be mostly overhead, so each
# lane holds a column.

cdef enum:
    MOST_SHORT_ROWS = 128
    STRIP = 32  # Columns that are read together.

cdef struct Strip:
    const double* truth  # Rows of STRIP numbers.
    const double* pred
    Py_ssize_t start
    Py_ssize_t columns


cdef inline const double* read_strip(
    const Regression* job, const Columns* array, Strip strip, double* buffer
) noexcept nogil:
    cdef Plane source = array.plane
    source.data += strip.start * source.row_stride
    source.row_stride, source.column_stride = source.column_stride, source.row_stride
    cdef Plane target = Plane(<char*>buffer, FLOAT64, False, 8 * STRIP, 8)
    job.converters.copy(source, target, job.rows, strip.columns, -1)
    return buffer


cdef inline double weight_of(const Regression* job, Py_ssize_t row) noexcept nogil:
    return job.weights[row] if job.weights else 1


cdef inline void deliver(
    const Regression* job, f64 x, Py_ssize_t row, Py_ssize_t at
) noexcept nogil:
    store_first(x, job.results, row * job.columns + at, min(width(x), job.columns - at))


cdef inline bint strip_means(const Regression* job, Strip strip, Py_ssize_t at) noexcept nogil:
    cdef f64 reach = filled(0), total, mass, y, pred
    cdef Sum[f64] errors = empty_sum(reach), weights = errors
    cdef Py_ssize_t row
    for row in range(job.rows):
        y = load(reach, strip.truth, row * STRIP + at)
        pred = load(reach, strip.pred, row * STRIP + at)
        accumulate(error_of(job, job.measure, y, pred) * weight_of(job, row), &errors)
        accumulate(filled(weight_of(job, row)), &weights)
        if weight_of(job, row) != 0:
            reach = reach + magnitude(pred - y)
    total, mass = by_lane(reach, &errors), by_lane(reach, &weights)
    deliver(job, total / mass, 0, strip.start + at)
    return (
        all_lanes((total / mass >= 0.0) & (total / mass + magnitude(mass) < INFINITY))
        and not any_lane(is_faint(total, mass) & (reach != 0.0))
    )


cdef inline Moments[f64] strip_moments_about(
    const Regression* job, Strip strip, Py_ssize_t at, f64 y, f64 residual
) noexcept nogil:
    cdef Moments[f64] m = no_moments(y, residual)
    cdef Moments[f64] part
    cdef Py_ssize_t first, row
    for first from 0 <= first < job.rows by PLAIN_ADDS:
        part = no_moments(y, residual)
        for row in range(first, min(first + PLAIN_ADDS, job.rows)):
            add_samples(
                load(y, strip.truth, row * STRIP + at), load(y, strip.pred, row * STRIP + at),
                filled(weight_of(job, row)), True, &part,
            )
        add_part(&part, &m)
    return m


cdef inline bint strip_moments(const Regression* job, Strip strip, Py_ssize_t at) noexcept nogil:
    cdef Py_ssize_t heaviest = 0, row
    for row in range(job.rows if job.weights else 0):
        if fabs(job.weights[row]) > fabs(job.weights[heaviest]):
            heaviest = row
    cdef f64 y = load(filled(0), strip.truth, heaviest * STRIP + at)
    cdef f64 residual = load(y, strip.pred, heaviest * STRIP + at) - y
    cdef Moments[f64] m = strip_moments_about(job, strip, at, y, residual)
    y, residual = y + m.truth.first / m.weight, residual + m.residual.first / m.weight
    m = strip_moments_about(job, strip, at, y, residual)
    cdef f64[4] summary
    sum_up(&summary[0], &m)
    for row in range(4):
        deliver(job, summary[row], row, strip.start + at)
    return is_in_range(&m)


cdef void strips_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Regression* job = <Regression*>context
    cdef double[MOST_SHORT_ROWS * STRIP + 8] truth_buffer, pred_buffer
    cdef Py_ssize_t first = task * job.columns_per_task, start, at
    cdef Py_ssize_t stop = min(first + job.columns_per_task, job.columns)
    cdef Strip strip
    for start from first <= start < stop by STRIP:
        strip.start, strip.columns = start, min(<Py_ssize_t>STRIP, stop - start)
        if strip.columns < STRIP:  # The spare lanes are computed, and then dropped.
            memset(aligned(truth_buffer), 0, 8 * STRIP * job.rows)
            memset(aligned(pred_buffer), 0, 8 * STRIP * job.rows)
        strip.truth = read_strip(job, &job.truth, strip, aligned(truth_buffer))
        strip.pred = read_strip(job, &job.pred, strip, aligned(pred_buffer))
        for at from 0 <= at < strip.columns by width(filled(0)):
            if not (
                strip_moments(job, strip, at) if job.measure == MOMENTS
                else strip_means(job, strip, at)
            ):
                job.spoilt[task] = True
                return


cdef cnp.ndarray run_across(Regression* job):
    """A row of means, or the rows of a summary. None leaves the job to `run_down`: the columns are
    few or long, or a result is out of range."""
    if job.columns <= MOST_LISTED or not 0 < job.rows <= MOST_SHORT_ROWS:
        return None
    job.columns_per_task = TASK // job.rows // STRIP * STRIP
    cdef Py_ssize_t tasks = pieces(job.columns, job.columns_per_task)
    cdef cnp.npy_intp[2] shape = [4 if job.measure == MOMENTS else 1, job.columns]
    cdef cnp.ndarray results = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef cnp.ndarray spoilt = zeros(1, tasks, cnp.NPY_BOOL)
    job.results, job.spoilt, job.converters = results.data, spoilt.data, current_converters()
    run_tasks(strips_task, job, tasks)
    return None if spoilt.any() else results


def summarise_short_columns(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights
):
    """`summarise(moments(...))` without the table in between, or None."""
    cdef Regression job
    describe(&job, MOMENTS, truth, pred, weights)
    return run_across(&job)
