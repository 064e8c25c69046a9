"""A linear model and its loss in one read of X.

Each tile of rows is multiplied by the parameters, its scores go through the loss's own job, and
the derivatives are multiplied back while the tile is still in cache.
"""

cimport numpy as cnp
from libc.stdlib cimport free
from libc.string cimport memset

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport FLOAT32, FLOAT64
from fastloss._kernels.block cimport (
    CURVATURE, GRADIENT, MAX_WIDTH, TILE, TRUTH, VALUE, WEIGHT, Precision
)
from fastloss._kernels.driver.job cimport (
    CACHE_LINE, Job, Operand, Scratch, holding, is_light, kernel_scale, lift_weights, round_up
)
from fastloss._kernels.driver.kernel cimport Kernel
from fastloss._kernels.driver.operands cimport attach
from fastloss._kernels.linear.lines cimport Products, SparseTile
from fastloss._kernels.linear.matrix cimport current_products, describe, plane_of, raise_malformed
from fastloss._kernels.linear.sweep cimport (
    BAD_STRUCTURE, BAD_VALUE, MAX_TASKS, NO_FAILURE, NO_MEMORY, Partial, Sweep, Workspace
)
from fastloss._kernels.linear.tiles cimport (
    laid_out, plan_dense, plan_sparse, run_dense, run_sparse
)
from fastloss._kernels.runtime.pool cimport parallel_for, thread_limit

cnp.import_array()

cdef enum:
    TASK_NANOSECONDS = 4000
    GIL_FREE_NANOSECONDS = 2000
    SUMS_BYTES = 24 << 20  # For all tasks' partial gradients, unless two of them need more.
    MERGE_NUMBERS = 8192


cdef void run_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>context
    cdef Py_ssize_t start = task * s.grains // s.tasks * s.grain
    cdef Py_ssize_t stop = min((task + 1) * s.grains // s.tasks * s.grain, s.x.rows)
    cdef double* sums = s.sums + task * s.sums_pitch if s.sums else NULL
    cdef Partial partial = Partial(0, 0, 0, NO_FAILURE)
    cdef Workspace w
    w.operands = <Operand*>(s.workspaces + thread * s.workspace_bytes)
    w.scores[0] = <char*>w.operands + s.operand_bytes
    w.scores[1] = w.scores[0] + s.score_bytes
    w.slopes = w.scores[1] + s.score_bytes
    w.tile = w.slopes + s.score_bytes
    w.running = w.tile + s.tile_bytes
    w.ones = w.running + s.parameter_bytes
    w.values = w.ones + s.score_bytes
    w.job_rows, w.scratch = 0, Scratch(NULL, 0, NULL)
    if sums:
        memset(sums, 0, s.sums_pitch * sizeof(double))
    if s.x.pointers:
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
    cdef double per_row = 0.03 * s.x.features * (2 + s.outputs)
    if s.x.pointers:
        per_row = s.x.row_entries * (1 + 0.2 * s.outputs)
    cdef double nanoseconds = s.x.rows * (per_row + s.outputs * (4 if s.width else 1))
    cdef double most = min(nanoseconds / TASK_NANOSECONDS, <double>MAX_TASKS)
    if s.result:  # Each task clears a gradient of its own, which must then be added up.
        most = min(most, max(2, min(nanoseconds / (8.0 * s.size), SUMS_BYTES / (8.0 * s.size))))
    s.tasks = 1
    while 2 * s.tasks <= most:
        s.tasks *= 2
    s.grain = TILE if s.x.rows >= 2 * TILE * s.tasks else 4
    s.grains = (s.x.rows + s.grain - 1) // s.grain
    s.tasks = min(s.tasks, s.grains)
    s.task_rows = s.grain * ((s.grains + s.tasks - 1) // s.tasks if s.tasks else 1)
    return nanoseconds


cdef int prepare(
    Sweep* s, object matrix, cnp.ndarray rows, Py_ssize_t outputs, bint intercept, bint narrow
) except -1:
    describe(&s.x, matrix, rows)
    s.outputs, s.intercept = outputs, intercept
    s.size = (s.x.features + intercept) * outputs
    s.kind = FLOAT32 if narrow and not s.x.pointers else FLOAT64
    s.parameters[0] = s.parameters[1] = NULL
    s.loss = NULL
    s.width = NULL
    s.operand_bytes = 0
    s.offset.data = s.table.data = NULL
    s.sums = s.result = NULL
    if s.x.pointers:
        s.sparse = SparseTile(
            s.x.values, s.x.indices, s.x.value_kind, s.x.index_kind, NULL, 0, s.x.features, outputs,
            intercept, 0,
        )
    return 0


cdef cnp.ndarray new_result(Sweep* s):
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&s.size, cnp.NPY_DOUBLE, 0)
    s.result = <double*>result.data
    return result


cdef Partial run(Sweep* s, cnp.ndarray point, cnp.ndarray direction) except *:
    cdef double nanoseconds = plan_tasks(s)
    cdef int threads = min(thread_limit(), s.tasks)
    if s.x.pointers:
        plan_sparse(s)
    else:
        plan_dense(s)
    s.workspace_bytes = (7 if s.width else 4) * s.score_bytes + s.tile_bytes + s.parameter_bytes
    s.workspace_bytes += s.operand_bytes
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
    if point is not None:
        s.parameters[0] = laid_out(s, point.data, panels)
    if direction is not None:
        s.parameters[1] = laid_out(s, direction.data, panels + s.parameter_bytes)

    if nanoseconds < GIL_FREE_NANOSECONDS:
        run_tasks(s, threads)
    else:
        with nogil:
            run_tasks(s, threads)

    cdef Partial whole = Partial(0, 0, 0, NO_FAILURE)
    cdef Py_ssize_t task
    for task in range(s.tasks):
        whole.total += s.partials[task].total
        whole.mass += s.partials[task].mass
        whole.excess += s.partials[task].excess
        whole.failure = max(whole.failure, s.partials[task].failure)
    if whole.failure == NO_MEMORY:
        raise MemoryError("no memory for the scratch space of a loss")
    if whole.failure == BAD_STRUCTURE:
        raise_malformed()
    return whole


def totals(
    matrix, cnp.ndarray rows, Kernel kernel, cnp.ndarray truth, cnp.ndarray weight,
    cnp.ndarray offset, Py_ssize_t outputs, bint intercept, cnp.ndarray point,
    cnp.ndarray direction, bint derivative, bint narrow, double scale, cnp.ndarray width=None,
    cnp.ndarray curvature=None,
):
    """`scale` times the loss's sum, its mass, and the sum's gradient or Hessian product.

    None if the loss refused a value. The caller vouches for every shape and row number: see
    `fastloss._linear.samples`. `truth`, `weight` and `offset` are those of the rows visited.
    `scale` is about 1 over the mass of all rows.

    With a `width` for each output, an elementwise loss is smoothed, its excess takes the place of
    the mass, and each score's second derivative goes to the contiguous `curvature`, if given.
    """
    cdef Sweep s
    cdef Job job
    prepare(&s, matrix, rows, outputs, intercept, narrow)
    kernel.prepare(&job, outputs if kernel.per_class else 0, <Precision>s.kind)
    job.block.scale = scale
    job.block.order = CURVATURE if direction is not None else GRADIENT if derivative else VALUE
    if width is not None:
        s.width, job.block.order = <const double*>width.data, GRADIENT
    if curvature is not None:
        s.table = plane_of(curvature)
    job.block.labelled = kernel.per_class and truth.ndim == 1
    job.axes = 1 if kernel.per_class or kernel.predictions > 1 else 2
    job.shape[0], job.shape[1] = s.x.rows, outputs
    if kernel.truths > 1 or (kernel.per_class and truth.ndim == 2):
        attach(&job, TRUTH, truth, truth.ndim - 1, kernel.per_class)
    else:
        attach(&job, TRUTH, truth, -1, False)
    if weight is not None:
        attach(&job, WEIGHT, weight, -1, False)
        if not s.width and is_light(1 / scale, s.x.rows, job.precision):
            lift_weights(&job, 1 / scale / s.x.rows)
    job.precision = holding(kernel_scale(&job), job.precision)
    if not job.block.labelled:
        job.truth_slack = kernel.truth_slack(truth)
    if kernel.arrays is not None:
        operands = kernel.attach_arrays(&job)
        s.operand_bytes = round_up(len(operands), CACHE_LINE)
    s.loss = &job
    if offset is not None:
        s.offset = plane_of(offset)

    result = new_result(&s) if derivative else None
    cdef Partial whole = run(&s, point, direction)
    if whole.failure == BAD_VALUE:
        return None
    cdef double second = whole.excess if s.width else <double>(whole.mass * scale)
    return <double>(whole.total * scale), second, result


def predict(matrix, cnp.ndarray rows, bint intercept, cnp.ndarray point, cnp.ndarray out):
    """Write the scores to `out`, which has a row for each row visited and a column per output."""
    cdef Sweep s
    prepare(&s, matrix, rows, out.shape[1], intercept, kind_of(out) == FLOAT32)
    s.table = plane_of(out)
    run(&s, point, None)


def pull_back(matrix, cnp.ndarray rows, cnp.ndarray slopes):
    """The flat gradient, with an intercept, of anything that has these slopes by the scores."""
    cdef Sweep s
    prepare(&s, matrix, rows, slopes.shape[1], True, False)
    s.table = plane_of(slopes)
    result = new_result(&s)
    run(&s, None, None)
    return result


def penalise(
    cnp.ndarray vector, double factor, l2, cnp.ndarray point, Py_ssize_t features,
    Py_ssize_t outputs,
):
    """Scale `vector`, if any, by `factor` and add the penalty's gradient. Returns the penalty.

    `l2` is a number, or one for each feature. All arrays are contiguous float64.
    """
    cdef const double* coef = <const double*>point.data
    cdef const double* each = NULL
    cdef double* entries = NULL
    cdef double strength = 0, total = 0
    cdef Py_ssize_t first = 0, run_length = outputs, i
    cdef const Products* products = current_products()
    if cnp.PyArray_Check(l2):
        each = <const double*>(<cnp.ndarray>l2).data
    else:
        strength, run_length = l2, features * outputs
    if vector is not None:
        entries = <double*>vector.data
        for i in range(vector.shape[0]):
            entries[i] *= factor
    while first < features * outputs:
        if each:
            strength = each[0]
            each += 1
        if strength:
            total += strength * products.dot(coef + first, coef + first, run_length)
            if entries:
                products.add_multiple(strength, coef + first, run_length, entries + first)
        first += run_length
    return total / 2
