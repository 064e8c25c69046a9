# The work on one task's rows, a tile at a time.

from libc.math cimport fabs
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from fastloss._kernels.arrays.planes cimport FLOAT32, FLOAT64, Kind, Plane
from fastloss._kernels.block cimport (
    DIRECTION, GRAD, HESS, PARAMETER, PRED, REAL, TILE, TRUTH, VALUES, WEIGHT, Slot
)
from fastloss._kernels.driver.job cimport CACHE_LINE, Job, Operand, Outcome, has, round_up, size_of
from fastloss._kernels.driver.planning cimport arrange, plan
from fastloss._kernels.driver.runner cimport run_range
from fastloss._kernels.linear.lines cimport (
    PANEL_PADDING, SPARSE_AHEAD, Ahead, Lines, Panel, Product, Span, SparseTile
)
from fastloss._kernels.linear.matrix cimport Matrix, copy_rows, find_span, integer_at
from fastloss._kernels.linear.sweep cimport (
    BAD_STRUCTURE, BAD_VALUE, NO_FAILURE, NO_MEMORY, Partial, Sweep, Workspace
)


cdef enum:
    SMALL_TILE_BYTES = 26 << 10  # Of X: with the next tile, about a first-level cache.
    TILE_BYTES = 192 << 10  # The same for the second level.
    CACHED_BYTES = 16 << 20  # A smaller X stays in cache, and prefetching it only costs time.
    STEP_BYTES = 256  # The most scores that a loss takes in one step; a part of that is slow.
    RUN_BYTES = 2048  # Of one column in a tile: memory is slow to deliver shorter runs.
    MOST_TILE_ROWS = 1024
    NARROW_ADDS = 64  # The most that one float32 lane adds up down a tile.
    TILE_SCORES = 2048
    RUNNING_ROWS = 1024  # About how many are added up in the lanes' own precision,
    RUNNING_TILES = 4  # and in how many tiles at least.

    # Sparse rows reach all over the parameters and the gradient. When those leave the cache, they
    # are prefetched; when they are larger still, long tiles keep to one of the two at a time.
    NEAR_PARAMETERS = 1 << 16
    FAR_PARAMETERS = 1 << 18
    LONG_TILE_SCORES = 1 << 16


cdef inline void shape_job(const Sweep* s, Workspace* w, Py_ssize_t count) noexcept nogil:
    """Make the workspace's job that of `count` rows of scores."""
    cdef Job* job = &w.job
    cdef Operand* last = &job.operands[<int>PARAMETER]
    cdef Operand* spare = w.operands
    job[0] = s.loss[0]
    while has(job, PARAMETER) and last.next:  # `arrange` changes them, and threads share `s`.
        spare[0] = last.next[0]
        last.next, last, spare = spare, spare, spare + 1
    job.shape[0], job.shape[1] = count, s.outputs
    attach_scores(s, job, PRED, w.scores[0])
    if s.parameters[1]:
        attach_scores(s, job, DIRECTION, w.scores[1])
    if s.width:
        attach_scores(s, job, VALUES, w.values)
    if s.sums or s.width:
        attach_scores(s, job, HESS if s.parameters[1] else GRAD, w.slopes)
    arrange(job)
    plan(job)
    w.job_rows = count


cdef inline Plane score_plane(const Sweep* s, char* scores) noexcept nogil:
    if s.x.pointers:
        return Plane(scores, s.kind, False, s.outputs * sizeof(double), sizeof(double))
    return Plane(scores, s.kind, False, size_of(s.kind), s.score_stride)


cdef inline void attach_scores(const Sweep* s, Job* job, Slot slot, char* scores) noexcept nogil:
    cdef Operand* operand = &job.operands[<int>slot]
    cdef Plane plane = score_plane(s, scores)
    job.slots |= 1U << slot
    operand.data, operand.kind, operand.per_class = scores, s.kind, job.block.classes != 0
    operand.byte_swapped, operand.aligned = False, True
    operand.columns = s.outputs if job.axes == 1 and not job.block.classes else 1
    operand.next = NULL
    operand.strides[0] = plane.row_stride
    operand.strides[1] = operand.class_stride = plane.column_stride


cdef inline void move_to(const Sweep* s, Job* job, Slot slot, Py_ssize_t row) noexcept nogil:
    cdef const Operand* whole = &s.loss.operands[<int>slot]
    if has(job, slot):
        job.operands[<int>slot].data = whole.data + row * whole.strides[0]


ctypedef fused Number:
    float
    double


cdef inline void add_offset(
    const Sweep* s, Number* scores, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef Plane offset = s.offset, plane = score_plane(s, <char*>scores)
    cdef Py_ssize_t k, i
    for k in range(s.outputs):
        offset.data = s.offset.data + start * offset.row_stride + k * offset.column_stride
        plane.data = <char*>scores + k * plane.column_stride
        for i in range(count):
            (<Number*>(plane.data + i * plane.row_stride))[0] += (
                <const double*>(offset.data + i * offset.row_stride)
            )[0]


cdef inline int products_wanted(const Sweep* s) noexcept nogil:
    return (s.parameters[0] != NULL) + (s.parameters[1] != NULL)


cdef inline bint run_loss(Workspace* w, double share, Partial* partial) noexcept nogil:
    cdef Outcome outcome
    run_range(&w.job, 0, w.job.samples, &w.scratch, &outcome)
    if share != 1:
        outcome.total, outcome.mass = share * outcome.total, share * outcome.mass
    partial.total += outcome.total
    partial.mass += outcome.mass
    if outcome.out_of_memory or outcome.fault.domain != REAL:
        partial.failure = NO_MEMORY if outcome.out_of_memory else BAD_VALUE
    return partial.failure == NO_FAILURE


cdef inline void shift_scores(
    const Sweep* s, char* scores, Py_ssize_t count, double widths
) noexcept nogil:
    cdef Plane plane = score_plane(s, scores)
    cdef Py_ssize_t step = plane.row_stride // sizeof(double), k, i
    cdef double* column
    cdef double shift
    for k in range(s.outputs):
        column, shift = <double*>(scores + k * plane.column_stride), widths * s.width[k]
        for i in range(count):
            column[i * step] += shift


cdef inline bint run_smoothed(
    const Sweep* s, Workspace* w, Py_ssize_t start, Py_ssize_t count, Partial* partial
) noexcept nogil:
    """An elementwise loss averaged over a width on either side, from its two ends."""
    cdef Plane plane = score_plane(s, w.slopes), table = s.table
    cdef const double* below = <const double*>w.values
    cdef double* above = <double*>(w.values + s.score_bytes)
    cdef double* rising = <double*>(w.values + 2 * s.score_bytes)
    cdef double* slopes = <double*>w.slopes
    shift_scores(s, w.scores[0], count, 1)
    if not run_loss(w, 0.5, partial):
        return False
    memcpy(above, below, s.score_bytes)
    memcpy(rising, slopes, s.score_bytes)
    shift_scores(s, w.scores[0], count, -2)
    if not run_loss(w, 0.5, partial):
        return False

    cdef Py_ssize_t step = plane.row_stride // sizeof(double), k, i, at
    cdef double inverse, jump, share, excess, total = 0, size = 0, scale = s.loss.block.scale
    for k in range(s.outputs):
        inverse, at = 0.5 / s.width[k], k * plane.column_stride // sizeof(double)
        for i in range(count):
            jump = rising[at] - slopes[at]
            if table.data:
                (<double*>table.data)[(start + i) * s.outputs + k] = jump * inverse
            if jump != 0:
                # The part of the interval that lies above the kink.
                share = ((above[at] - below[at]) * scale * inverse - slopes[at]) / jump
                share = min(max(share, 0), 1)
                slopes[at] += share * jump
                excess = share * (1 - share) * jump * s.width[k]
                total += excess
                size += fabs(excess)
            at += step
    partial.total -= total / scale
    partial.excess += size
    return True


cdef inline bint use_scores(
    const Sweep* s, Workspace* w, Py_ssize_t start, Py_ssize_t count, Partial* partial
) noexcept nogil:
    """Take the loss of a tile's scores, or exchange them with the table. False on failure."""
    cdef Plane table
    if not s.loss:
        table = s.table
        table.data += start * table.row_stride
        if s.sums:
            s.x.converters.copy(table, score_plane(s, w.slopes), count, s.outputs, -1)
        else:
            s.x.converters.copy(score_plane(s, w.scores[0]), table, count, s.outputs, -1)
        return True
    if s.offset.data and s.kind == FLOAT32:
        add_offset(s, <float*>w.scores[0], start, count)
    elif s.offset.data:
        add_offset(s, <double*>w.scores[0], start, count)
    if count != w.job_rows:
        shape_job(s, w, count)
    move_to(s, &w.job, TRUTH, start)
    move_to(s, &w.job, WEIGHT, start)
    return run_smoothed(s, w, start, count, partial) if s.width else run_loss(w, 1, partial)


cdef inline void plan_sparse(Sweep* s) noexcept:
    cdef Py_ssize_t row_bytes = 12 * (<Py_ssize_t>s.x.row_entries + 1)
    s.tile_rows = min(TILE_BYTES // row_bytes, TILE_SCORES // s.outputs, <int>MOST_TILE_ROWS)
    if s.size > FAR_PARAMETERS:
        s.tile_rows = LONG_TILE_SCORES // s.outputs
    s.tile_rows = round_up(max(1, s.tile_rows), TILE if s.outputs <= TILE else 1)
    s.tile_rows = min(s.tile_rows, s.task_rows)
    s.tile_bytes = round_up(s.tile_rows * sizeof(Span), CACHE_LINE)
    s.score_bytes = round_up(s.tile_rows * s.outputs * sizeof(double), CACHE_LINE)
    s.parameter_bytes = 0
    s.sparse.prefetch_until = s.x.stored - SPARSE_AHEAD if s.size > NEAR_PARAMETERS else 0


cdef inline bint find_spans(
    const Sweep* s, Py_ssize_t start, Py_ssize_t count, Span* spans
) noexcept nogil:
    """Also checks the columns, if no product for the scores is going to."""
    cdef Matrix x = s.x
    cdef Py_ssize_t i, at
    for i in range(count):
        if not find_span(&x, start + i, &spans[i]):
            return False
        if not s.parameters[0]:
            for at in range(spans[i].start, spans[i].stop):
                if <size_t>integer_at(&x, x.indices, at) >= <size_t>x.features:
                    return False
    return True


cdef inline void run_sparse(
    const Sweep* s, Workspace* w, Py_ssize_t start, Py_ssize_t stop, double* sums, Partial* partial
) noexcept nogil:
    cdef SparseTile tile = s.sparse
    cdef int which
    tile.spans = <Span*>w.tile
    while start < stop:
        tile.count = min(s.tile_rows, stop - start)
        if not find_spans(s, start, tile.count, <Span*>w.tile):
            partial.failure = BAD_STRUCTURE
            return
        for which in range(products_wanted(s)):
            if not s.x.products.sparse_scores(
                &tile, <const double*>s.parameters[which], <double*>w.scores[which]
            ):
                partial.failure = BAD_STRUCTURE
                return
        if not use_scores(s, w, start, tile.count, partial):
            return
        if sums:
            s.x.products.sparse_sums(&tile, <const double*>w.slopes, sums)
        start += tile.count


cdef inline Py_ssize_t panel_stride(const Sweep* s, Py_ssize_t length) noexcept nogil:
    # The extra line keeps the outputs out of each other's cache sets.
    return round_up(length, PANEL_PADDING) * size_of(s.kind) + CACHE_LINE


cdef inline Py_ssize_t dense_tile_rows(const Sweep* s, Py_ssize_t size) noexcept:
    cdef Py_ssize_t row_bytes = size * s.x.features, unit = STEP_BYTES // size_of(s.kind), rows
    cdef Py_ssize_t most = min(TILE_SCORES // s.outputs, <int>MOST_TILE_ROWS)
    if s.kind == FLOAT32:
        most = min(most, NARROW_ADDS * s.kernels.width)
    if s.by_columns:
        rows = min(RUN_BYTES // size, 3 * TILE_BYTES // row_bytes)
        rows = max(rows, TILE_BYTES // 3 // row_bytes)
    elif (s.prefetching or s.staged) and unit * row_bytes <= SMALL_TILE_BYTES:
        rows = SMALL_TILE_BYTES * 2 // 3 // row_bytes
    else:
        rows = TILE_BYTES // row_bytes
        if rows < unit and s.outputs == 1:  # The loss is a small part of such long rows.
            return max(8, round_up(rows, 4))
    return max(unit, min(rows, most) // unit * unit)


cdef inline void plan_dense(Sweep* s) noexcept:
    cdef Plane x = s.x.dense
    s.by_columns = not s.x.picks and s.x.rows > 1 and (
        s.x.features == 1 or llabs(x.row_stride) < llabs(x.column_stride)
    )
    cdef Py_ssize_t step = x.row_stride if s.by_columns else x.column_stride
    s.staged = (
        not s.x.aligned or s.x.picks or x.byte_swapped or step != size_of(x.kind)
        or not (x.kind == FLOAT32 or x.kind == s.kind)
    )
    cdef Py_ssize_t size = size_of(tile_kind(s))
    s.kernels = &s.x.products.full
    if tile_kind(s) == FLOAT32:
        s.kernels = &s.x.products.narrow if s.kind == FLOAT32 else &s.x.products.widening

    s.prefetching = not s.x.picks and step == size_of(x.kind) and (
        <double>s.x.rows * s.x.features * step > <double>CACHED_BYTES
    )
    s.tile_rows = min(dense_tile_rows(s, size), s.task_rows)
    s.tile_bytes = round_up(s.tile_rows * s.x.features * size, CACHE_LINE) if s.staged else 0
    s.score_stride = panel_stride(s, s.tile_rows)
    s.score_bytes = s.outputs * s.score_stride
    s.parameter_stride = panel_stride(s, s.x.features)
    s.parameter_bytes = s.outputs * s.parameter_stride + panel_stride(s, s.outputs)


cdef inline Kind tile_kind(const Sweep* s) noexcept nogil:
    return FLOAT32 if s.x.dense.kind == FLOAT32 else s.kind


cdef inline char* intercepts_in(const Sweep* s, const char* panel) noexcept nogil:
    return <char*>panel + s.outputs * s.parameter_stride


cdef inline const char* laid_out(const Sweep* s, char* flat, char* panel) noexcept:
    """The flat parameters as the products take them. Dense: a panel, and then the intercepts."""
    if s.x.pointers:
        return flat
    cdef Py_ssize_t size = size_of(s.kind)
    cdef Plane source = Plane(flat, FLOAT64, False, sizeof(double), s.outputs * sizeof(double))
    cdef Plane target = Plane(panel, s.kind, False, s.parameter_stride, size)
    s.x.converters.copy(source, target, s.outputs, s.x.features, -1)
    memset(intercepts_in(s, panel), 0, s.outputs * size)
    if s.intercept:
        source.data += s.x.features * source.column_stride
        target = Plane(intercepts_in(s, panel), s.kind, False, size, size)
        s.x.converters.copy(source, target, s.outputs, 1, -1)
    return panel


cdef inline Lines fetch_tile(
    const Sweep* s, char* buffer, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """The tile where it lies if the products can read it there, and otherwise in `buffer`."""
    cdef Plane x = s.x.dense
    cdef Lines lines = Lines(x.data + start * x.row_stride, x.row_stride, count, s.x.features)
    if s.by_columns:
        lines = Lines(lines.data, x.column_stride, s.x.features, count)
        x.row_stride, x.column_stride = x.column_stride, x.row_stride
    if not s.staged:
        return lines
    cdef Py_ssize_t size = size_of(tile_kind(s))
    cdef Plane target = Plane(buffer, tile_kind(s), False, lines.length * size, size)
    if s.by_columns:
        x.data = <char*>lines.data
        s.x.converters.copy(x, target, lines.count, lines.length, -1)
    else:
        copy_rows(&s.x, start, count, target)
    return Lines(buffer, target.row_stride, lines.count, lines.length)


cdef inline Ahead walk_over_next(const Sweep* s, Lines lines, Py_ssize_t start) noexcept nogil:
    """Paced so that this tile's products, two requests a step, just reach the next one's end."""
    cdef Plane x = s.x.dense
    cdef Py_ssize_t step = x.row_stride if s.by_columns else x.column_stride
    cdef Py_ssize_t stride = x.column_stride if s.by_columns else x.row_stride
    cdef Py_ssize_t run = lines.length * step, lanes = s.kernels.width
    if not s.prefetching or start >= s.x.rows:
        return Ahead(lines.data, lines.data + 1, 1, 0, 0)
    cdef Py_ssize_t dot_steps = (lines.count + 3) // 4 * ((lines.length + lanes - 1) // lanes)
    cdef Py_ssize_t blend_steps = lines.count * ((lines.length + 4 * lanes - 1) // (4 * lanes))
    cdef Py_ssize_t forward = blend_steps if s.by_columns else dot_steps
    cdef Py_ssize_t steps = products_wanted(s) * forward
    if s.sums:
        steps += dot_steps + blend_steps - forward
    steps *= 2 * ((s.outputs + s.x.products.outputs_at_once - 1) // s.x.products.outputs_at_once)
    cdef Py_ssize_t pace = min((run * lines.count + steps - 1) // steps, <int>CACHE_LINE)
    if run == stride:
        run = stride = run * lines.count
    cdef const char* at = x.data + start * x.row_stride
    return Ahead(at, at + run, run, stride, pace)


cdef inline void flush(const Sweep* s, Number* running, double* sums) noexcept nogil:
    cdef Py_ssize_t pitch = s.parameter_stride // sizeof(Number), outputs = s.outputs, k, j
    if outputs == 1:
        for j in range(s.x.features):
            sums[j] += running[j]
    else:
        for j in range(s.x.features):
            for k in range(outputs):
                sums[j * outputs + k] += running[k * pitch + j]
    if s.intercept:
        for k in range(outputs):
            sums[s.x.features * outputs + k] += running[outputs * pitch + k]
    memset(running, 0, s.parameter_bytes)


cdef inline void start_sums(const Sweep* s, Workspace* w, Number* ones) noexcept nogil:
    cdef Py_ssize_t i
    memset(w.running, 0, s.parameter_bytes)
    for i in range(s.tile_rows):
        ones[i] = 1


cdef inline void add_gradient(
    const Sweep* s, Workspace* w, Product product, Py_ssize_t count
) noexcept nogil:
    product.factors = Panel(w.slopes, s.score_stride)
    product.out = Panel(w.running, s.parameter_stride)
    product.start = NULL
    (s.kernels.dots if s.by_columns else s.kernels.blend)(&product)
    if not s.intercept:
        return
    product.ahead = Ahead(w.ones, w.ones + 1, 1, 0, 0)
    product.lines = Lines(w.slopes, s.score_stride, s.outputs, count)
    product.factors.data, product.out.data = w.ones, intercepts_in(s, w.running)
    product.outputs = 1
    (s.x.products.narrow.dots if s.kind == FLOAT32 else s.x.products.full.dots)(&product)


cdef inline void run_dense(
    const Sweep* s, Workspace* w, Py_ssize_t start, Py_ssize_t stop, double* sums, Partial* partial
) noexcept nogil:
    cdef Py_ssize_t count, tiles = 0
    cdef Py_ssize_t running_tiles = max(RUNNING_ROWS // s.tile_rows, <int>RUNNING_TILES)
    cdef Product product
    cdef Lines lines
    cdef int which
    if sums and s.kind == FLOAT32:
        start_sums(s, w, <float*>w.ones)
    elif sums:
        start_sums(s, w, <double*>w.ones)
    while start < stop:
        count = min(s.tile_rows, stop - start)
        lines = fetch_tile(s, w.tile, start, count)
        product.ahead = walk_over_next(s, lines, start + count)
        product.lines, product.outputs = lines, s.outputs
        for which in range(products_wanted(s)):
            product.factors = Panel(<char*>s.parameters[which], s.parameter_stride)
            product.out = Panel(w.scores[which], s.score_stride)
            product.start = intercepts_in(s, s.parameters[which])
            (s.kernels.blend if s.by_columns else s.kernels.dots)(&product)
        if not use_scores(s, w, start, count, partial):
            return
        start += count
        if not sums:
            continue
        add_gradient(s, w, product, count)
        tiles += 1
        if start < stop and tiles % running_tiles:
            continue
        if s.kind == FLOAT32:
            flush(s, <float*>w.running, sums)
        else:
            flush(s, <double*>w.running, sums)
