"""A linear model and its loss in one read of X.

Each tile of rows is multiplied by the parameters, its scores go through the loss's own job, and
the derivatives are multiplied back while the tile is still in cache.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free, llabs
from libc.string cimport memcpy, memset

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.driver.block cimport *
from fastloss._kernels.driver.job cimport *
from fastloss._kernels.driver.kernel cimport Kernel
from fastloss._kernels.driver.operands cimport attach
from fastloss._kernels.driver.planning cimport arrange, plan
from fastloss._kernels.driver.runner cimport run_range
from fastloss._kernels.linear.lines cimport *
from fastloss._kernels.arrays.planes cimport *
from fastloss._kernels.runtime.pool cimport parallel_for, thread_limit

from fastloss._core import runtime

cnp.import_array()

cdef enum:
    MAX_TASKS = 128
    TASK_NANOSECONDS = 4000
    GIL_FREE_NANOSECONDS = 2000
    SUMS_BYTES = 24 << 20  # For all tasks' partial gradients, unless two of them need more.
    MERGE_NUMBERS = 8192

cdef enum Failure:
    NO_FAILURE
    BAD_VALUE
    BAD_STRUCTURE
    NO_MEMORY

cdef struct Partial:
    long double total
    long double mass
    Failure failure

cdef struct Sweep:
    # X: `dense`, or `sparse` with its row pointers if those are not NULL.
    Plane dense
    SparseTile sparse
    const char* pointers
    Py_ssize_t stored
    const Py_ssize_t* picks  # The rows to visit, or NULL for all.
    Py_ssize_t rows, features, outputs
    bint intercept

    const char* parameters[2]  # The point, and the direction of a Hessian product.
    Job* loss  # Over all the rows, with no scores attached. NULL when predicting.
    Plane predictions

    const Products* products
    const Converters* converters
    Kind kind  # Of the arithmetic.
    const DenseKernels* kernels
    bint by_columns, staged, prefetching
    Py_ssize_t tile_rows
    Py_ssize_t tile_bytes  # Of the staged tile, or of the spans.
    Py_ssize_t score_stride, score_bytes, parameter_stride, parameter_bytes

    Py_ssize_t tasks, grains, grain  # Tasks share out the grains, of `grain` rows each.
    Py_ssize_t task_rows  # The most.
    char* workspaces
    Py_ssize_t workspace_bytes
    double* sums  # One gradient per task, or NULL.
    Py_ssize_t size, sums_pitch
    double* result
    Partial partials[<int>MAX_TASKS]

cdef struct Workspace:
    char* scores[2]  # As `parameters`.
    char* slopes
    char* tile
    char* running  # The dense gradient of the last few tiles.
    char* ones
    Job job
    Py_ssize_t job_rows
    Scratch scratch


include "tiles.pxi"

cdef const Products* products = NULL
cdef const Converters* converters = NULL


def _follow_isa():
    global products, converters
    products = NULL  # Loaded on first use, to keep `import fastloss` light.
    converters = <const Converters*><size_t>runtime.kernels("arrays.convert").converters()


runtime.follow_isa(_follow_isa)


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>context
    cdef Py_ssize_t start = task * s.grains // s.tasks * s.grain
    cdef Py_ssize_t stop = min((task + 1) * s.grains // s.tasks * s.grain, s.rows)
    cdef double* sums = s.sums + task * s.sums_pitch if s.sums else NULL
    cdef Partial partial = Partial(0, 0, NO_FAILURE)
    cdef Workspace w
    w.scores[0] = s.workspaces + thread * s.workspace_bytes
    w.scores[1] = w.scores[0] + s.score_bytes
    w.slopes = w.scores[1] + s.score_bytes
    w.tile = w.slopes + s.score_bytes
    w.running = w.tile + s.tile_bytes
    w.ones = w.running + s.parameter_bytes
    w.job_rows, w.scratch = 0, Scratch(NULL, 0, NULL)
    if sums:
        memset(sums, 0, s.sums_pitch * sizeof(double))
    if s.pointers:
        run_sparse(s, &w, start, stop, sums, &partial)
    else:
        run_dense(s, &w, start, stop, sums, &partial)
    free(w.scratch.memory)
    s.partials[task] = partial


cdef void merge_task(void* context, Py_ssize_t piece, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>context
    cdef Py_ssize_t start = piece * MERGE_NUMBERS, task, i
    cdef Py_ssize_t count = min(<Py_ssize_t>MERGE_NUMBERS, s.size - start)
    cdef double* result = s.result + start
    cdef const double* sums = s.sums + start
    memset(result, 0, count * sizeof(double))
    for task in range(s.tasks):
        for i in range(count):
            result[i] += sums[task * s.sums_pitch + i]


cdef void run_tasks(Sweep* s, int threads) noexcept nogil:
    parallel_for(run_task, s, s.tasks, threads)
    if s.sums:
        parallel_for(merge_task, s, (s.size + MERGE_NUMBERS - 1) // MERGE_NUMBERS, threads)


cdef double plan_tasks(Sweep* s) noexcept:
    """Tasks depend on the input alone and are added in order. Returns the rough nanoseconds."""
    cdef double per_row = 0.03 * s.features * (2 + s.outputs)
    if s.pointers:
        per_row = s.stored / (s.sparse.count + 1.0) * (1 + 0.2 * s.outputs)
    cdef double nanoseconds = s.rows * (per_row + s.outputs)
    cdef double most = min(nanoseconds / TASK_NANOSECONDS, <double>MAX_TASKS)
    if s.result:  # Each task clears a gradient of its own, which must then be added up.
        most = min(most, max(2, min(nanoseconds / (8.0 * s.size), SUMS_BYTES / (8.0 * s.size))))
    s.tasks = 1
    while 2 * s.tasks <= most:
        s.tasks *= 2
    s.grain = TILE if s.rows >= 2 * TILE * s.tasks else 4
    s.grains = (s.rows + s.grain - 1) // s.grain
    s.tasks = min(s.tasks, s.grains)
    s.task_rows = s.grain * ((s.grains + s.tasks - 1) // s.tasks if s.tasks else 1)
    return nanoseconds


cdef int describe(
    Sweep* s, object matrix, cnp.ndarray rows, Py_ssize_t outputs, bint intercept, bint narrow
) except -1:
    global products
    cdef cnp.ndarray dense, values, indices, pointers
    if not products:
        products = <const Products*><size_t>runtime.kernels("linear.products").products()
    s.products, s.converters = products, converters
    s.outputs, s.intercept = outputs, intercept
    s.pointers = s.parameters[1] = NULL
    s.loss = NULL
    s.sums = s.result = NULL
    if cnp.PyArray_Check(matrix):
        dense = <cnp.ndarray>matrix
        s.rows, s.features = dense.shape[0], dense.shape[1]
        s.dense = plane_of(dense)
        s.kind = FLOAT32 if narrow else FLOAT64
        s.staged = not cnp.PyArray_ISALIGNED(dense)
    else:
        values, indices, pointers, (s.rows, s.features) = matrix
        s.sparse = SparseTile(
            values.data, indices.data, kind_of(values), kind_of(indices), NULL, s.rows, s.features,
            outputs, intercept, 0,
        )
        s.pointers, s.stored = pointers.data, min(values.shape[0], indices.shape[0])
        s.kind = FLOAT64
    s.picks = NULL
    if rows is not None:
        s.picks, s.rows = <const Py_ssize_t*>rows.data, rows.shape[0]
    s.size = (s.features + intercept) * outputs
    return 0


cdef Plane plane_of(cnp.ndarray a) noexcept:
    return Plane(a.data, kind_of(a), cnp.PyArray_ISBYTESWAPPED(a), a.strides[0], a.strides[1])


cdef Partial run(Sweep* s, cnp.ndarray point, cnp.ndarray direction) except *:
    cdef double nanoseconds = plan_tasks(s)
    cdef int threads = min(thread_limit(), s.tasks)
    if s.pointers:
        plan_sparse(s)
    else:
        plan_dense(s)
    s.workspace_bytes = 4 * s.score_bytes + s.tile_bytes + s.parameter_bytes
    s.sums_pitch = round_up(s.size, MAX_WIDTH) + MAX_WIDTH
    cdef cnp.npy_intp size = (
        CACHE_LINE + 2 * s.parameter_bytes + threads * s.workspace_bytes
        + (s.tasks * s.sums_pitch * sizeof(double) if s.result else 0)
    )
    cdef cnp.ndarray memory = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    cdef char* panels = memory.data + (-<size_t>memory.data & (CACHE_LINE - 1))
    s.workspaces = panels + 2 * s.parameter_bytes
    if s.result:
        s.sums = <double*>(s.workspaces + threads * s.workspace_bytes)
    s.parameters[0] = laid_out(s, point.data, panels)
    if direction is not None:
        s.parameters[1] = laid_out(s, direction.data, panels + s.parameter_bytes)

    if nanoseconds < GIL_FREE_NANOSECONDS:
        run_tasks(s, threads)
    else:
        with nogil:
            run_tasks(s, threads)

    cdef Partial whole = Partial(0, 0, NO_FAILURE)
    cdef Py_ssize_t task
    for task in range(s.tasks):
        whole.total += s.partials[task].total
        whole.mass += s.partials[task].mass
        whole.failure = max(whole.failure, s.partials[task].failure)
    if whole.failure == NO_MEMORY:
        raise MemoryError("no memory for the scratch space of a loss")
    if whole.failure == BAD_STRUCTURE:
        raise ValueError("X is a malformed sparse matrix: its indices changed after it was checked")
    return whole


def totals(
    matrix, cnp.ndarray rows, Kernel kernel, cnp.ndarray truth, cnp.ndarray weight,
    Py_ssize_t outputs, bint intercept, cnp.ndarray point, cnp.ndarray direction, bint derivative,
    bint narrow, double scale,
):
    """`scale` times the loss's sum, its mass, and the sum's gradient or Hessian product.

    None if the loss refused a value. The caller vouches for every shape and row number: see
    `fastloss._linear.samples`. `truth` and `weight` are those of the rows visited.
    """
    cdef Sweep s
    cdef Job job
    describe(&s, matrix, rows, outputs, intercept, narrow)
    kernel.prepare(&job, outputs if kernel.per_class else 0, holding(scale, <Precision>s.kind))
    job.block.scale = scale
    job.block.order = CURVATURE if direction is not None else GRADIENT if derivative else VALUE
    job.block.labelled = kernel.per_class and truth.ndim == 1
    job.axes = 1 if kernel.per_class else 2
    if kernel.per_class and truth.ndim == 2:
        attach(&job, TRUTH, truth, 1, True)
    else:
        attach(&job, TRUTH, truth, -1, False)
    if weight is not None:
        attach(&job, WEIGHT, weight, -1, False)
    job.shape[0], job.shape[1] = s.rows, outputs
    if not job.block.labelled:
        job.truth_slack = kernel.truth_slack(truth)
    arrays = None if kernel.arrays is None else kernel.attach_arrays(&job)  # no-cython-lint
    s.loss = &job

    cdef cnp.ndarray result = None
    if derivative:
        result = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&s.size, cnp.NPY_DOUBLE, 0)
        s.result = <double*>result.data
    cdef Partial whole = run(&s, point, direction)
    if whole.failure == BAD_VALUE:
        return None
    return <double>(whole.total * scale), <double>(whole.mass * scale), result


def predict(matrix, cnp.ndarray rows, bint intercept, cnp.ndarray point, cnp.ndarray out):
    """Write the scores to `out`, which has a row for each row visited and a column per output."""
    cdef Sweep s
    describe(&s, matrix, rows, out.shape[1], intercept, kind_of(out) == FLOAT32)
    s.predictions = plane_of(out)
    run(&s, point, None)


def penalise(cnp.ndarray vector, double factor, double l2, cnp.ndarray point, Py_ssize_t count):
    """Scale `vector`, if any, by `factor` and add the penalty's gradient. Returns the penalty.

    The first `count` entries of `point` are penalised. Both arrays are contiguous float64.
    """
    cdef const double* coef = <const double*>point.data
    cdef double* entries
    cdef double even = 0, odd = 0
    cdef Py_ssize_t i
    if not l2:
        count = 0
    if vector is not None:
        entries = <double*>vector.data
        for i in range(count):
            entries[i] = entries[i] * factor + l2 * coef[i]
        for i in range(count, vector.shape[0]):
            entries[i] *= factor
    for i in range(count // 2):  # Not BLAS: its threads would still spin during the next call.
        even += coef[2 * i] * coef[2 * i]
        odd += coef[2 * i + 1] * coef[2 * i + 1]
    if count % 2:
        even += coef[count - 1] * coef[count - 1]
    return l2 / 2 * (even + odd)
