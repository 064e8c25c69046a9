# Tables of how often each pair of codes, or each outcome of a class, turns up.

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
    run_tasks(tally_task, &job, tasks)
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


cdef void add_outcomes_of_pairs(cnp.ndarray pairs, double* outcomes) noexcept:
    cdef Py_ssize_t classes = pairs.shape[0], i, j
    cdef double weight
    for i in range(classes):
        for j in range(classes):
            weight = (<double*>pairs.data)[i * classes + j]
            outcomes[4 * i + 2 + (i == j)] += weight
            outcomes[4 * j + (i != j)] += weight


cdef void add_table(cnp.ndarray table, double* total) noexcept:
    cdef const double* cells = <double*>table.data
    cdef Py_ssize_t cell
    for cell in range(cnp.PyArray_SIZE(table)):
        total[cell] += cells[cell]


cdef double sum_of(const double* weights, Py_ssize_t n) noexcept:
    cdef double[16] lanes
    cdef double total = 0
    cdef Py_ssize_t start, i, full = n - n % 16
    memset(lanes, 0, sizeof(lanes))
    for start in range(0, full, 16):
        for i in range(16):
            lanes[i] += weights[start + i]
    for i in range(full, n):
        total += weights[i]
    for i in range(16):
        total += lanes[i]
    return total


cpdef tuple with_true_negatives(cnp.ndarray table):
    """The table, with its first column filled in from the others, and the total weight."""
    cdef Py_ssize_t classes = len(table), i
    cdef double* outcomes = <double*>vector_data(table, cnp.NPY_DOUBLE, 4 * classes)
    cdef double total = 0
    for i in range(classes):
        total += outcomes[4 * i + 2] + outcomes[4 * i + 3]
    for i in range(classes):
        outcomes[4 * i] = total - (outcomes[4 * i + 2] + outcomes[4 * i + 3]) - outcomes[4 * i + 1]
    return table, total


def count_outcomes(
    cnp.ndarray truth not None, cnp.ndarray pred not None, cnp.ndarray weights, Py_ssize_t classes
):
    """Each class's true negatives, false positives, false negatives and true positives, and the
    total weight."""
    if classes > 16:
        return with_true_negatives(tally(truth, pred, weights, classes, 0))
    cdef cnp.ndarray result = zeros(classes, 4, cnp.NPY_DOUBLE)  # One add a sample instead of two.
    add_outcomes_of_pairs(tally(truth, pred, weights, classes, classes), <double*>result.data)
    return with_true_negatives(result)


cpdef double add_codes(
    cnp.ndarray outcomes, cnp.ndarray matrix, cnp.ndarray truth, cnp.ndarray pred,
    cnp.ndarray weights, double total,
) except? -1:
    """Add to a table of outcomes, but for its true negatives, and to a confusion matrix if any.

    Returns `total` plus the samples' weight. If that is not finite, nothing has been added.
    """
    cdef Py_ssize_t classes = len(outcomes), n = cnp.PyArray_SIZE(truth)
    cdef double* by_class = <double*>vector_data(outcomes, cnp.NPY_DOUBLE, 4 * classes)
    cdef double* cells = NULL
    if matrix is not None:
        cells = <double*>vector_data(matrix, cnp.NPY_DOUBLE, classes * classes)
    cdef Tally job = Tally(  # One task, straight into a table.
        codes_of(truth, n), codes_of(pred, n), weight_data(weights, n), n, 0, 0, 1, n, 0, by_class
    )
    total += sum_of(job.weights, n) if job.weights else n
    if not fabs(total) < INFINITY:
        return total
    if cells and 2 * classes * classes <= n:
        pairs = tally(truth, pred, weights, classes, classes)
        add_outcomes_of_pairs(pairs, by_class)
        add_table(pairs, cells)
        return total
    if job.weights or n > TASK:  # Added to the running sums one by one, weights would drift.
        add_table(tally(truth, pred, weights, classes, 0), by_class)
    else:
        tally_task(&job, 0, 0)
    if cells:
        job.columns, job.tables = classes, cells
        tally_task(&job, 0, 0)
    return total


def add_known_numbers(
    cnp.ndarray outcomes not None, cnp.ndarray matrix, tuple lookup not None, y_true, y_pred,
    weights, double total,
):
    """`add_codes` for plain vectors of labels that are all in the `lookup`, or else NaN.

    That holds the lowest and the highest class, and the codes by the distance from the lowest, with
    65535 for no class; or None in their place if each class is its own code.
    """
    cdef cnp.ndarray truth = known_codes(y_true, lookup), pred
    pred = None if truth is None else known_codes(y_pred, lookup)
    if pred is None or pred.shape[0] != truth.shape[0]:
        return NAN
    if weights is not None and not (
        cnp.PyArray_CheckExact(weights) and cnp.PyArray_TYPE(weights) == cnp.NPY_DOUBLE
        and cnp.PyArray_ISCARRAY_RO(weights) and cnp.PyArray_NDIM(weights) == 1
        and len(weights) == truth.shape[0]
    ):
        return NAN
    return add_codes(outcomes, matrix, truth, pred, weights, total)
