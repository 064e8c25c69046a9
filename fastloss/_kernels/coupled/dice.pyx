# fastloss: per instruction set
# distutils: define_macros=FASTLOSS_BUNDLES
"""Dice and Tversky losses in two passes: the sums of each class, and then the derivatives.

Both work on tiles (dice_tiles.pxd) and compute the probabilities from the logits, except that a
sigmoid's first pass leaves what the second needs in the gradient's array, where it can.
"""

cimport numpy as cnp
from libc.string cimport memcmp, memset

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport FLOAT32, FLOAT64, Converters, Kind, Plane
from fastloss._kernels.arrays.vectors cimport empty, pieces, vector_data, zeros
from fastloss._kernels.coupled.dice_tiles cimport (
    Ahead, Lines, Tile, add_sigmoid_sums, add_sums, clear_skipped, differentiate, has_fault,
    put_sigmoid, put_sigmoid_gradient, put_softmax,
)
from fastloss._kernels.coupled.overlap cimport (
    Slopes, Sums, Tversky, denominator, shortfall, slopes_of
)
from fastloss._kernels.driver.operands cimport is_narrow
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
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
    bint keeps  # The first pass writes p (1 - p) to `grad`.
    bint* faults  # By piece: its truth is out of range.

cdef struct Place:  # Of a tile.
    Py_ssize_t image, row, n


cdef inline const Slopes* slopes_at(const Job* job, Place place) noexcept nogil:
    return job.slopes + (0 if job.pooled else place.image * job.classes)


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


cdef inline char* start_of(Operand operand, Place place) noexcept nogil:
    cdef Py_ssize_t row_offset = place.row * operand.plane.column_stride
    return operand.plane.data + place.image * operand.image_stride + row_offset


cdef void move(
    const Job* job, const Operand* operand, Place place, Py_ssize_t classes, char* tile,
    bint to_tile,
) noexcept nogil:
    cdef Py_ssize_t size = 4 if job.is_single else 8, step = job.tile_rows, n = place.n, k
    cdef Plane own = Plane(tile, FLOAT32 if job.is_single else FLOAT64, False, step * size, size)
    cdef Plane given = operand.plane
    given.data = start_of(operand[0], place)
    if not to_tile:
        job.converters.copy(own, given, classes, n, -1)
        return
    job.converters.copy(given, own, classes, n, -1)
    if n % row_multiple():
        for k in range(classes):
            memset(tile + (k * step + n) * size, 0, (row_multiple() - n % row_multiple()) * size)


cdef inline bint has_tiles(const Job* job, const Operand* operand) noexcept nogil:
    """Whether the loops can work on the array where it lies."""
    return (
        operand.plane.kind == (FLOAT32 if job.is_single else FLOAT64)
        and operand.plane.column_stride == (4 if job.is_single else 8)
        and not operand.plane.byte_swapped
    )


cdef Lines lines_of(
    const Job* job, const Operand* operand, Place place, char* room, bint reads
) noexcept nogil:
    """The tile where it lies, or else in `room`."""
    if has_tiles(job, operand) and place.n % row_multiple() == 0:
        return Lines(start_of(operand[0], place), operand.plane.row_stride)
    if reads:
        move(job, operand, place, job.classes, room, True)
    return Lines(room, job.tile_rows * (4 if job.is_single else 8))


cdef inline void visit_sigmoids(
    FastLanes like, const Job* job, const Tile* tile, Place place, Py_ssize_t piece
) noexcept nogil:
    cdef bint is_kept = job.keeps and job.slopes != NULL
    cdef Lines source = lines_of(job, &job.grad if is_kept else &job.pred, place, tile.p, True)
    cdef Lines truth = lines_of(job, &job.truth, place, tile.truth, True), grad = Lines(NULL, 0)
    if job.keeps or job.slopes:
        grad = lines_of(job, &job.grad, place, tile.q, False)
    if job.slopes:
        put_sigmoid_gradient(like, tile, source, is_kept, truth, grad, slopes_at(job, place))
    else:
        job.faults[piece] |= add_sigmoid_sums(
            like, tile, source, truth, grad, job.sums + piece * job.classes
        )
    if grad.data == tile.q:
        move(job, &job.grad, place, job.classes, tile.q, False)


cdef inline void visit_copies(
    FastLanes like, const Job* job, const Tile* tile, Place place, Py_ssize_t piece
) noexcept nogil:
    cdef Py_ssize_t classes = job.classes, truths = 1 if job.labelled else classes
    move(job, &job.pred, place, classes, tile.p, True)
    move(job, &job.truth, place, truths, tile.truth, True)
    if tile.moves:
        move(job, &job.direction, place, classes, tile.moved, True)
    if job.weight.plane.data:
        clear_skipped(like, tile, tile.p, classes)
        clear_skipped(like, tile, tile.truth, truths)
        clear_skipped(like, tile, tile.moved, classes if tile.moves else 0)
    if job.softmax:
        put_softmax(like, tile)
    else:
        put_sigmoid(like, tile)
    if not job.slopes:
        job.faults[piece] |= has_fault(like, tile)
        add_sums(like, tile, job.sums + piece * classes)
        return
    differentiate(like, tile, slopes_at(job, place))
    if job.weight.plane.data:  # Another row's NaN is in the slopes.
        clear_skipped(like, tile, tile.q, classes)
        clear_skipped(like, tile, tile.moved, classes if tile.curves else 0)
    if job.grad.plane.data:
        move(job, &job.grad, place, classes, tile.q, False)
    if tile.curves:
        move(job, &job.second, place, classes, tile.moved, False)


cdef inline double fill_weights(
    FastLanes like, const Job* job, const Tile* tile, Place place
) noexcept nogil:
    """Returns their sum."""
    cdef FastLanes mass = splat(like, 0.0), one = splat(like, 1.0)
    cdef Py_ssize_t i = 0
    if job.weight.plane.data:
        move(job, &job.weight, place, 1, tile.weights, True)
    while i < tile.n:
        if not job.weight.plane.data:
            store(where(lane_numbers(like) < <double>(place.n - i), one, 0.0), tile.weights, i)
        mass = mass + load(like, tile.weights, i)
        i += width(like)
    return widened_sum(folded(mass))


cdef void visit(FastLanes like, const Job* job, Segment piece) noexcept nogil:
    cdef Py_ssize_t image = piece.index // job.pieces_per_image, step = job.tile_rows
    cdef Place place = Place(image, piece.index % job.pieces_per_image * job.piece_rows, 0)
    cdef Py_ssize_t stop = min(place.row + job.piece_rows, job.rows), following
    cdef Py_ssize_t line = step * itemsize(like), size = job.classes * line
    cdef char* at = piece.scratch
    cdef double mass
    cdef Tile tile
    tile.p, tile.q, tile.truth, tile.moved = at, at + size, at + 2 * size, at + 3 * size
    tile.weights, tile.spare, tile.step = at + 4 * size, at + 4 * size + line, step
    tile.classes, tile.softmax, tile.labelled = job.classes, job.softmax, job.labelled
    tile.moves, tile.curves = job.direction.plane.data != NULL, job.second.plane.data != NULL
    cdef bint is_direct = not (job.softmax or tile.moves or tile.curves)
    cdef Operand source = job.grad if job.keeps and job.slopes else job.pred
    while place.row < stop:
        if job.weight.plane.data or place.n != min(step, stop - place.row):
            place.n = min(step, stop - place.row)
            tile.n = pieces(place.n, width(like)) * width(like)
            tile.skips = job.weight.plane.data != NULL or place.n < tile.n
            mass = fill_weights(like, job, &tile, place)
        if not job.slopes:
            job.masses[piece.index] += mass
        following = place.row + place.n
        tile.ahead[0] = tile.ahead[1] = tile.ahead[2] = ahead_of(source, image, following, line)
        if not job.labelled:
            tile.ahead[1] = ahead_of(job.truth, image, following, line)
        if job.grad.plane.data and (job.slopes or job.keeps):
            tile.ahead[2] = ahead_of(job.grad, image, following if is_direct else place.row, line)
        if is_direct:
            visit_sigmoids(like, job, &tile, place, piece.index)
        else:
            visit_copies(like, job, &tile, place, piece.index)
        place.row = following


cdef void one_piece(void* context, Segment piece) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef f32 singles
    cdef f64 doubles
    if job.is_single:
        visit(singles, job, piece)
    else:
        visit(doubles, job, piece)


cdef Operand operand_of(cnp.ndarray array, cnp.ndarray pred, bint per_class) except *:
    cdef Operand operand
    operand.plane.data = NULL
    if array is None:
        return operand
    if array.ndim != 2 + per_class or memcmp(array.shape, pred.shape, array.ndim * sizeof(size_t)):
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
        (4 * job.classes + 2) * job.tile_rows * (4 if job.is_single else 8),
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
    cdef cnp.ndarray sums
    cdef Py_ssize_t count, span
    cdef readonly cnp.ndarray values
    cdef readonly Py_ssize_t counted
    cdef readonly bint faulty

    def __init__(
        self, size_t converters, cnp.ndarray pred not None, cnp.ndarray truth not None, weight,
        direction, grad, second, bint softmax, bint pooled, double alpha, double beta,
        double smooth,
    ):
        cdef Job* job = &self.job
        self.arrays = (pred, truth, weight, direction, grad, second)
        self.index = Tversky(alpha, beta, smooth)
        job.converters, job.softmax, job.pooled = <const Converters*>converters, softmax, pooled
        job.labelled, job.is_single = truth.ndim == 2, is_narrow(pred)
        job.pred, job.weight = operand_of(pred, pred, True), operand_of(weight, pred, False)
        job.truth = operand_of(truth, pred, not job.labelled)
        job.direction = operand_of(direction, pred, True)
        job.grad, job.second = operand_of(grad, pred, True), operand_of(second, pred, True)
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
        job.keeps = (
            not (job.softmax or job.second.plane.data) and job.grad.plane.data != NULL
            and job.grad.plane.data != job.pred.plane.data and has_tiles(job, &job.grad)
        )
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

    def differentiate(self, factor):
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
        job.slopes = <Slopes*>table.data
        run_pass(job, self.count)
