# fastloss: per instruction set
# distutils: define_macros=FASTLOSS_BUNDLES
"""Dice and Tversky losses in two passes: the sums of each class, and then the derivatives.

Both work on tiles, which hold some rows of each class side by side, and both compute the
probabilities from the logits: that is cheaper than writing them to memory and reading them back.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN
from libc.string cimport memset

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport FLOAT32, FLOAT64, Converters, Kind, Plane
from fastloss._kernels.arrays.vectors cimport empty, pieces, vector_data, zeros
from fastloss._kernels.coupled.overlap cimport (
    Slopes, Sums, Tversky, denominator, shortfall, slopes_of
)
from fastloss._kernels.driver.operands cimport is_narrow
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.math.exp cimport exp_or_zero
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef enum:
    TILE = 2048  # Numbers, roughly.
    PIECE = 32768  # Numbers in a task, roughly.

cdef struct Operand:  # Of shape (images, rows, classes).
    Plane plane  # Its "rows" are the classes. The data is NULL if there is no such array.
    Py_ssize_t image_stride

cdef struct Job:
    const Converters* converters
    Operand pred, truth, weight, direction, grad, second
    bint softmax, labelled, is_single
    Py_ssize_t rows, classes
    Py_ssize_t tile_rows, piece_rows, pieces_per_image
    Sums* sums  # By piece and class.
    double* masses  # By piece.
    const Slopes* slopes  # By image and class in the second pass, and NULL in the first.
    bint pooled
    bint* faults  # By piece: its truth is out of range.

# Where the next tile of an operand lies, to be fetched while this one is computed.
cdef struct Ahead:
    const char* data
    Py_ssize_t class_stride

# Arrays of the lanes' type, with `step` numbers from one class to the next.
cdef struct Tile:
    char* p  # The logits, and then the probabilities.
    char* q  # 1 - p
    char* truth
    char* moved  # The direction, and then how fast p changes along it.
    char* weights
    char* spare  # Three sums for each row.
    Py_ssize_t step
    Py_ssize_t n  # Rows, in whole registers.
    Ahead[3] ahead


cdef inline Py_ssize_t row_multiple() noexcept nogil:
    """Whole registers, and whole cache lines."""
    cdef f32 like
    return max(16, width(like))


cdef inline Ahead ahead_of(
    Operand operand, Py_ssize_t image, Py_ssize_t row, Py_ssize_t line
) noexcept nogil:
    cdef Plane plane = operand.plane
    cdef bint by_rows = plane.column_stride > plane.row_stride
    cdef size_t at = <size_t>plane.data + image * operand.image_stride + row * plane.column_stride
    return Ahead(<const char*>at, line if by_rows else plane.row_stride)


cdef inline void fetch(FastLanes like, const Tile* tile, Py_ssize_t k, Py_ssize_t i) noexcept nogil:
    cdef int which
    for which in range(3):
        prefetch_lanes(like, tile.ahead[which].data + k * tile.ahead[which].class_stride, i)


cdef inline void move(
    const Job* job, Operand operand, Py_ssize_t image, Py_ssize_t row, Py_ssize_t n,
    Py_ssize_t classes, char* tile, Py_ssize_t step, bint to_tile,
) noexcept nogil:
    cdef Py_ssize_t size = 4 if job.is_single else 8, k
    cdef Plane own = Plane(tile, FLOAT32 if job.is_single else FLOAT64, False, step * size, size)
    operand.plane.data += image * operand.image_stride + row * operand.plane.column_stride
    if not to_tile:
        job.converters.copy(own, operand.plane, classes, n, -1)
        return
    job.converters.copy(operand.plane, own, classes, n, -1)
    if n % row_multiple():
        for k in range(classes):
            memset(tile + (k * step + n) * size, 0, (row_multiple() - n % row_multiple()) * size)


cdef inline void clear_skipped(
    FastLanes like, const Tile* tile, char* array, Py_ssize_t classes
) noexcept nogil:
    """A row of weight 0 may hold anything."""
    cdef Py_ssize_t i = 0, k, at
    cdef Mask[FastLanes] skipped
    while i < tile.n:
        skipped = load(like, tile.weights, i) == 0.0
        if any_lane(skipped):
            for k in range(classes):
                at = k * tile.step + i
                store(where(skipped, 0.0, load(like, array, at)), array, at)
        i += width(like)


cdef inline void softmax(FastLanes like, const Job* job, const Tile* tile) noexcept nogil:
    cdef Py_ssize_t i = 0, k, at
    cdef FastLanes z, top, level, e, total, rest, inverse, mean
    while i < tile.n:
        top = load(like, tile.p, i)
        for k in range(1, job.classes):
            top = larger(top, load(like, tile.p, k * tile.step + i))
        # Classes at +inf share the probability, and a row that is all -inf gives NaN.
        level = where(top > -INFINITY, top, NAN)
        total = rest = splat(like, 0.0)
        for k in range(job.classes):
            fetch(like, tile, k, i)
            z = load(like, tile.p, k * tile.step + i)
            e = exp_or_zero(where(z == level, 0.0, z - top))
            store(e, tile.p, k * tile.step + i)
            total, rest = total + e, rest + where(e == 1.0, 0.0, e)
        inverse = 1.0 / total
        # The one class above 1/2 gets 1 - p from the others' sum, which does not cancel.
        level, rest = where(total < 2.0, 1.0, NAN), rest * inverse
        for k in range(job.classes):
            at = k * tile.step + i
            e = load(like, tile.p, at)
            store(e * inverse, tile.p, at)
            store(where(e == level, rest, 1.0 - e * inverse), tile.q, at)
        if job.direction.plane.data:
            mean = splat(like, 0.0)
            for k in range(job.classes):
                at = k * tile.step + i
                mean = mul_add(load(like, tile.p, at), load(like, tile.moved, at), mean)
            for k in range(job.classes):
                at = k * tile.step + i
                store(load(like, tile.p, at) * (load(like, tile.moved, at) - mean), tile.moved, at)
        i += width(like)


cdef inline void sigmoid(FastLanes like, const Job* job, const Tile* tile) noexcept nogil:
    cdef Py_ssize_t k, at
    cdef FastLanes z, small, large
    for k in range(job.classes):
        at = k * tile.step
        while at < k * tile.step + tile.n:
            fetch(like, tile, k, at - k * tile.step)
            z = load(like, tile.p, at)
            small = exp_or_zero(minus_magnitude(z))
            large = 1.0 / (small + 1.0)
            small = small * large
            store(where(z > 0.0, large, small), tile.p, at)
            store(where(z > 0.0, small, large), tile.q, at)
            if job.direction.plane.data:
                store(small * large * load(like, tile.moved, at), tile.moved, at)
            at += width(like)


cdef inline FastLanes weighted_truth(
    const Job* job, const Tile* tile, FastLanes label, Py_ssize_t k, Py_ssize_t i, FastLanes* off
) noexcept nogil:
    """The weight times y, and in `off` times 1 - y."""
    cdef FastLanes weight = load(label, tile.weights, i), y
    if job.labelled:
        y = where(load(label, tile.truth, i) == label, weight, 0.0)
        off[0] = weight - y
        return y
    y = load(label, tile.truth, k * tile.step + i)
    off[0] = weight * (1.0 - y)
    return weight * y


cdef inline bint has_fault(FastLanes like, const Job* job, const Tile* tile) noexcept nogil:
    cdef FastLanes y, top = splat(like, job.classes - 1.0 if job.labelled else 1.0)
    cdef Mask[FastLanes] valid = top == top
    cdef Py_ssize_t i, k
    for k in range(1 if job.labelled else job.classes):
        i = 0
        while i < tile.n:
            y = load(like, tile.truth, k * tile.step + i)
            valid = valid & (y >= 0.0) & (y <= top)
            i += width(like)
    return not all_lanes(valid)


cdef inline void add_sums(
    FastLanes like, const Job* job, const Tile* tile, Sums* sums
) noexcept nogil:
    cdef Py_ssize_t i, k, at
    cdef FastLanes on, off, p, hits, false_alarms, misses, moved_hits, moved_false_alarms, label
    for k in range(job.classes):
        hits = false_alarms = misses = moved_hits = moved_false_alarms = splat(like, 0.0)
        i, label = 0, splat(like, <double>k)
        while i < tile.n:
            at, on = k * tile.step + i, weighted_truth(job, tile, label, k, i, &off)
            p = load(like, tile.p, at)
            hits, false_alarms = mul_add(on, p, hits), mul_add(off, p, false_alarms)
            misses = mul_add(on, load(like, tile.q, at), misses)
            if job.direction.plane.data:
                p = load(like, tile.moved, at)
                moved_hits = mul_add(on, p, moved_hits)
                moved_false_alarms = mul_add(off, p, moved_false_alarms)
            i += width(like)
        sums[k].hits += widened_sum(folded(hits))
        sums[k].false_alarms += widened_sum(folded(false_alarms))
        sums[k].misses += widened_sum(folded(misses))
        if job.direction.plane.data:
            sums[k].moved_hits += widened_sum(folded(moved_hits))
            sums[k].moved_false_alarms += widened_sum(folded(moved_false_alarms))


cdef inline void differentiate(
    FastLanes like, const Job* job, const Tile* tile, const Slopes* slopes
) noexcept nogil:
    """Leaves the gradient in `q`, and the Hessian's diagonal or product in `moved`.

    With u the slope by p, the gradient is q p u for a sigmoid. A softmax takes p times the other
    classes' sum of p u from that, which unlike p (u - sum(p u)) keeps its digits for a p near 1.
    """
    cdef Py_ssize_t i, k, at, step = tile.step
    cdef bint product = job.direction.plane.data != NULL
    cdef bint diagonal = job.second.plane.data != NULL and not product
    cdef FastLanes on, off, p, q, u, pull, extra, label, others, grad, moved
    cdef Mask[FastLanes] leads
    cdef Slopes own
    if job.softmax:  # By row: the sum of p u, that without a leading class, and the sum of `extra`.
        memset(tile.spare, 0, 3 * step * itemsize(like))
    cdef int sweep
    for sweep in range(not job.softmax, 2):
        for k in range(job.classes):
            i, label, own = 0, splat(like, <double>k), slopes[k]
            while i < tile.n:
                at, on = k * step + i, weighted_truth(job, tile, label, k, i, &off)
                p, q = load(like, tile.p, at), load(like, tile.q, at)
                u = mul_add(on, own.on, off * own.off)
                pull, leads = p * u, q < 0.25
                if product:  # How fast p u changes, or only its part through u for a sigmoid.
                    moved = load(like, tile.moved, at)
                    extra = p * mul_add(on, own.moved_on, off * own.moved_off)
                elif diagonal:  # p^2 times the second derivative by p.
                    extra = p * mul_add(on, own.growth_on, off * own.growth_off) * pull * -2.0
                if sweep == 0:
                    store(load(like, tile.spare, i) + pull, tile.spare, i)
                    others = load(like, tile.spare, step + i) + where(leads, 0.0, pull)
                    store(others, tile.spare, step + i)
                    if product or diagonal:
                        extra = mul_add(moved, u, extra) if product else extra
                        extra = extra + load(like, tile.spare, 2 * step + i)
                        store(extra, tile.spare, 2 * step + i)
                else:
                    others = splat(like, 0.0)
                    if job.softmax:
                        others = load(like, tile.spare, i) - pull
                        others = where(leads, load(like, tile.spare, step + i), others)
                    grad = minus_mul_add(p, others, q * pull)
                    store(grad, tile.q, at)
                    if product:
                        if job.softmax:
                            extra = extra + moved * (q * u - others)
                            extra = extra - p * load(like, tile.spare, 2 * step + i)
                        else:
                            extra = q * extra + moved * u * (q - p)
                        store(extra, tile.moved, at)
                    elif diagonal:
                        others = splat(like, 0.0)
                        if job.softmax:
                            others = load(like, tile.spare, 2 * step + i) - extra
                        store(q * q * extra + p * p * others + grad * (q - p), tile.moved, at)
                i += width(like)


cdef void visit(FastLanes like, Job own, Segment piece) noexcept nogil:
    cdef const Job* job = &own  # A copy, which the compiler knows that no store changes.
    cdef Py_ssize_t image = piece.index // job.pieces_per_image, classes = job.classes
    cdef Py_ssize_t row = piece.index % job.pieces_per_image * job.piece_rows
    cdef Py_ssize_t stop = min(row + job.piece_rows, job.rows), step = job.tile_rows, n, i
    cdef Py_ssize_t line = step * itemsize(like), size = classes * line
    cdef Py_ssize_t truths = 1 if job.labelled else classes
    cdef char* at = piece.scratch
    cdef Tile tile
    cdef FastLanes mass, ones
    tile.p, tile.q, tile.truth, tile.moved = at, at + size, at + 2 * size, at + 3 * size
    tile.weights, tile.spare, tile.step = at + 4 * size, at + 4 * size + line, step
    while row < stop:
        n = min(step, stop - row)
        tile.n = pieces(n, width(like)) * width(like)
        tile.ahead[0] = tile.ahead[1] = tile.ahead[2] = ahead_of(job.pred, image, row + n, line)
        if not job.labelled:
            tile.ahead[1] = ahead_of(job.truth, image, row + n, line)
        if job.slopes and job.grad.plane.data:
            tile.ahead[2] = ahead_of(job.grad, image, row, line)
        move(job, job.pred, image, row, n, classes, tile.p, step, True)
        move(job, job.truth, image, row, n, truths, tile.truth, step, True)
        if job.direction.plane.data:
            move(job, job.direction, image, row, n, classes, tile.moved, step, True)
        if job.weight.plane.data:
            move(job, job.weight, image, row, n, 1, tile.weights, step, True)
            clear_skipped(like, &tile, tile.p, classes)
            clear_skipped(like, &tile, tile.truth, truths)
            if job.direction.plane.data:
                clear_skipped(like, &tile, tile.moved, classes)
        i, mass = 0, splat(like, 0.0)
        while i < tile.n:
            if not job.weight.plane.data:
                ones = where(lane_numbers(like) < <double>(n - i), splat(like, 1.0), 0.0)
                store(ones, tile.weights, i)
            mass = mass + load(like, tile.weights, i)
            i += width(like)
        if job.softmax:
            softmax(like, job, &tile)
        else:
            sigmoid(like, job, &tile)
        if not job.slopes:
            job.masses[piece.index] += widened_sum(folded(mass))
            job.faults[piece.index] |= has_fault(like, job, &tile)
            add_sums(like, job, &tile, job.sums + piece.index * classes)
        else:
            differentiate(like, job, &tile, job.slopes + (0 if job.pooled else image * classes))
            if job.grad.plane.data:
                if job.weight.plane.data:  # Another row's NaN is in the slopes.
                    clear_skipped(like, &tile, tile.q, classes)
                move(job, job.grad, image, row, n, classes, tile.q, step, False)
            if job.second.plane.data:
                if job.weight.plane.data:
                    clear_skipped(like, &tile, tile.moved, classes)
                move(job, job.second, image, row, n, classes, tile.moved, step, False)
        row += n


cdef void one_piece(void* context, Segment piece) noexcept nogil:
    cdef f32 singles
    cdef f64 doubles
    if (<Job*>context).is_single:
        visit(singles, (<Job*>context)[0], piece)
    else:
        visit(doubles, (<Job*>context)[0], piece)


cdef Operand operand_of(cnp.ndarray array, cnp.ndarray pred, bint per_class) except *:
    cdef Operand operand
    operand.plane.data = NULL
    if array is None:
        return operand
    if (<object>array).shape != (<object>pred).shape[:2 + per_class]:
        raise ValueError(f"an array of shape {(<object>array).shape} does not go with the logits")
    cdef Kind kind = kind_of(array)
    return Operand(
        Plane(
            array.data, kind, cnp.PyArray_ISBYTESWAPPED(array),
            array.strides[2] if per_class else 0, array.strides[1],
        ),
        array.strides[0],
    )


cdef void run_pass(Job* job, Py_ssize_t count) except *:
    cdef cnp.ndarray offsets = cnp.PyArray_Arange(0, count + 1, 1, cnp.NPY_INTP)
    cdef SegmentCost cost = SegmentCost(
        0.4 * job.piece_rows * job.classes, 0,
        (4 * job.classes + 4) * job.tile_rows * (4 if job.is_single else 8),
    )
    for_each_segment(one_piece, job, offsets, count, cost)


cdef class Overlap:
    """Construction is the first pass. `values` has each image's loss, or one if they are pooled.

    `counted` is how many of those have a row that is not skipped. `faulty` says that the truth is
    out of range; whether a label is a whole number is left to the caller.
    """

    cdef Job job
    cdef Tversky index
    cdef object arrays
    cdef cnp.ndarray pred, sums
    cdef Py_ssize_t count, span
    cdef readonly cnp.ndarray values
    cdef readonly Py_ssize_t counted
    cdef readonly bint faulty

    def __init__(
        self, size_t converters, cnp.ndarray pred not None, cnp.ndarray truth not None, weight,
        direction, bint softmax, bint pooled, double alpha, double beta, double smooth,
    ):
        cdef Job* job = &self.job
        self.pred, self.arrays = pred, (truth, weight, direction)
        self.index = Tversky(alpha, beta, smooth)
        job.converters, job.softmax, job.pooled = <const Converters*>converters, softmax, pooled
        job.labelled, job.is_single = truth.ndim == 2, is_narrow(pred)
        job.pred, job.weight = operand_of(pred, pred, True), operand_of(weight, pred, False)
        job.truth = operand_of(truth, pred, not job.labelled)
        job.direction = operand_of(direction, pred, True)
        job.rows, job.classes = pred.shape[1], pred.shape[2]
        # An odd number of cache lines, so that the classes fall into different sets of the cache.
        cdef Py_ssize_t rows = min(TILE // job.classes, job.rows, 512)
        job.tile_rows = row_multiple() * (pieces(rows, row_multiple()) | 1)
        job.piece_rows = job.tile_rows * max(4, PIECE // (job.tile_rows * job.classes))
        job.piece_rows = max(1, min(job.piece_rows, job.rows))
        job.pieces_per_image = pieces(job.rows, job.piece_rows)
        self.count = pred.shape[0] * job.pieces_per_image
        self.span = self.count if pooled else job.pieces_per_image
        self.values = empty(1 if pooled else pred.shape[0], cnp.NPY_DOUBLE)
        if not self.reduce():
            job.is_single = False
            self.reduce()

    cdef bint reduce(self) except -1:
        """Leaves each value's sums in its first piece. False if they are beyond float32."""
        cdef Job* job = &self.job
        cdef cnp.ndarray masses = zeros(1, self.count + 1, cnp.NPY_DOUBLE)
        self.sums = zeros(self.count + 1, job.classes * sizeof(Sums), cnp.NPY_BYTE)
        job.sums, job.masses, self.counted = <Sums*>self.sums.data, <double*>masses.data, 0
        cdef cnp.ndarray faults = zeros(self.count, sizeof(bint), cnp.NPY_BYTE)
        job.faults = <bint*>faults.data
        run_pass(job, self.count)
        cdef Py_ssize_t fields = job.classes * (sizeof(Sums) // 8), entry, first, gap, piece, k
        cdef double* table = <double*>job.sums
        cdef double total
        self.faulty = False
        for piece in range(self.count):
            self.faulty |= job.faults[piece]
        for entry in range(self.values.shape[0]):
            first, gap, total = entry * self.span, 1, 0
            while gap < self.span:  # Pairwise, so that the sums do not drift with length.
                for piece in range(first, first + self.span - gap, 2 * gap):
                    job.masses[piece] += job.masses[piece + gap]
                    for k in range(piece * fields, (piece + 1) * fields):
                        table[k] += table[k + gap * fields]
                gap *= 2
            self.counted += job.masses[first] > 0
            for k in range(first * job.classes, (first + 1) * job.classes):
                total += shortfall(self.index, job.sums[k])
                if job.is_single and job.masses[first] > 0:
                    if not 1e-20 < denominator(self.index, job.sums[k]) < 1e20:
                        return False
            (<double*>self.values.data)[entry] = total / job.classes
        return self.counted or not job.is_single

    def differentiate(self, factor, grad, second):
        """The second pass. `factor` is a number, or one for each value."""
        cdef Job* job = &self.job
        cdef Py_ssize_t entries = self.values.shape[0], entry, k
        cdef cnp.ndarray table = empty(entries * job.classes * sizeof(Slopes), cnp.NPY_BYTE)
        cdef const double* factors = NULL
        cdef double shared = 0
        if cnp.PyArray_Check(factor):
            factors = <const double*>vector_data(factor, cnp.NPY_DOUBLE, entries)
        else:
            shared = factor
        for entry in range(entries):
            for k in range(job.classes):
                (<Slopes*>table.data)[entry * job.classes + k] = slopes_of(
                    self.index, job.sums[entry * self.span * job.classes + k],
                    (factors[entry] if factors else shared) / job.classes,
                )
        job.grad = operand_of(grad, self.pred, True)
        job.second = operand_of(second, self.pred, True)
        job.slopes = <Slopes*>table.data
        run_pass(job, self.count)
