# fastloss: per instruction set
"""Connectionist temporal classification, a sequence at a time. See loops/alignments.pxd."""

cimport numpy as cnp
from libc.math cimport INFINITY, M_LN2, NAN, fabs, frexp, isnan, log
from libc.string cimport memset

from fastloss._kernels.arrays.vectors cimport empty, pieces, vector_data
from fastloss._kernels.loops.alignments cimport (
    FRAMES_PER_RESCALING, Probability, as_float, from_logarithm, gather, gather_singles, neighbours,
    plus, rescale, scaled, times, transition,
)
from fastloss._kernels.loops.frames cimport exponentiate, largest_score, multiply, put_probabilities
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef enum:
    SCORES_PER_RUN = 1024

# Exponents add exactly up to 2^53. A loss beyond this comes from masks such as -1e30.
cdef double LARGEST_EXPONENT = 2.0 ** 46
cdef double ORDINARY_EXPONENT = 2.0 ** 20

cdef struct Frames:
    char* data
    Py_ssize_t sequence_stride
    Py_ssize_t frame_stride

cdef struct Batch:
    Frames scores
    Frames grad  # Its data may be NULL.
    Py_ssize_t frames
    Py_ssize_t classes
    Py_ssize_t blank
    bint single
    bint normalises
    const Py_ssize_t* labels
    const Py_ssize_t* label_offsets
    const double* factors
    double* values

# One sequence and its scratch. A column is a class that the target uses; the blank's is column 0.
cdef struct Sequence:
    const char* scores
    char* grad
    Py_ssize_t frames
    Py_ssize_t length
    Py_ssize_t steps  # Registers of slots,
    Py_ssize_t column_steps  # and of columns.
    Py_ssize_t columns
    double factor
    Py_ssize_t* class_offsets  # By column, in bytes.
    double* slopes
    Py_ssize_t* column_offsets  # By slot, in bytes.
    double* differs_from_last
    double* differs_from_next
    double* occupancies
    Probability* blanks
    Probability* labels
    double* emissions  # By frame: the columns' significands, then their exponents.
    double* normalisers  # By frame, what the emissions are to be multiplied by.
    Probability* forward  # By frame, the labels' states. Only for a gradient.


cdef inline Py_ssize_t lanes() noexcept nogil:
    cdef f64 like
    return width(like)


cdef inline void* take(char** scratch, Py_ssize_t registers) noexcept nogil:
    scratch[0] += registers * sizeof(f64)
    return scratch[0] - registers * sizeof(f64)


cdef SegmentCost cost_of(const Batch* batch, Py_ssize_t longest_target) noexcept:
    """Its scratch is what `lay_out` takes."""
    cdef Py_ssize_t steps = pieces(longest_target + 1, lanes()), size = sizeof(f64)
    cdef Py_ssize_t column_steps = min(steps, pieces(batch.classes, lanes()))
    return SegmentCost(
        30 + 0.3 * batch.classes + 2 * longest_target,
        (2 * column_steps + (2 * steps if batch.grad.data else 0)) * size + sizeof(double),
        (pieces(batch.classes, lanes()) + 10 * steps + 1) * size,
    )


cdef inline Py_ssize_t place_of(const Sequence* s, Py_ssize_t slot) noexcept nogil:
    return slot % s.steps * lanes() + slot // s.steps


cdef void lay_out(const Batch* batch, Segment segment, Sequence* s) noexcept nogil:
    cdef const Py_ssize_t* label = batch.labels + batch.label_offsets[segment.index]
    cdef char* scratch = segment.scratch
    # By class. It is all 0 between sequences.
    cdef Py_ssize_t* column_of = <Py_ssize_t*>take(&scratch, pieces(batch.classes, lanes()))
    cdef Py_ssize_t i, place, size = sizeof(float) if batch.single else sizeof(double)
    s.frames = segment.n
    s.length = batch.label_offsets[segment.index + 1] - batch.label_offsets[segment.index]
    s.steps = pieces(s.length + 1, lanes())  # The last blank has a slot without a label.
    s.class_offsets = <Py_ssize_t*>take(&scratch, s.steps)
    s.slopes = <double*>take(&scratch, s.steps)
    s.column_offsets = <Py_ssize_t*>take(&scratch, s.steps)
    s.differs_from_last = <double*>take(&scratch, s.steps)
    s.differs_from_next = <double*>take(&scratch, s.steps)
    s.occupancies = <double*>take(&scratch, s.steps)
    s.blanks = <Probability*>take(&scratch, 2 * s.steps)
    s.labels = <Probability*>take(&scratch, 2 * s.steps)
    for i in range(s.steps * lanes()):
        s.class_offsets[i], s.column_offsets[i] = batch.blank * size, 0
        s.differs_from_last[i] = s.differs_from_next[i] = 0
    s.columns = 1
    for i in range(s.length):
        if not column_of[label[i]]:
            column_of[label[i]], s.class_offsets[s.columns] = s.columns, label[i] * size
            s.columns += 1
        place = place_of(s, i)
        s.column_offsets[place] = column_of[label[i]] * sizeof(double)
        s.differs_from_last[place] = i > 0 and label[i] != label[i - 1]
        s.differs_from_next[place] = i + 1 < s.length and label[i] != label[i + 1]
    for i in range(s.length):
        column_of[label[i]] = 0
    s.column_steps = pieces(s.columns, lanes())
    s.emissions = <double*>take(&scratch, 2 * s.column_steps * s.frames)
    s.normalisers = <double*>take(&scratch, pieces(s.frames, lanes()))
    s.forward = <Probability*>scratch if s.grad else NULL


cdef inline double* emissions_at(const Sequence* s, Py_ssize_t frame) noexcept nogil:
    return s.emissions + 2 * s.column_steps * lanes() * frame


cdef inline const double* exponents_of(const Sequence* s, const double* emissions) noexcept nogil:
    return emissions + s.column_steps * lanes()


cdef inline bint put_emissions(
    const Batch* batch, const Sequence* s, Py_ssize_t frame, const char* row, double top
) noexcept nogil:
    """False if one is NaN, or the frame has no score above minus infinity."""
    cdef double* emissions = emissions_at(s, frame)
    cdef const Py_ssize_t* offsets = s.class_offsets
    cdef Py_ssize_t step
    cdef Probability p
    cdef f64 z
    cdef bint has_nan = False
    for step in range(s.column_steps):
        if batch.single:
            z = gather_singles(<const float*>row, offsets + step * lanes())
        else:
            z = gather(<const double*>row, offsets + step * lanes())
        has_nan |= any_lane(z != z)
        p = from_logarithm(where(z == top, 0.0, z - top))
        store(p.significand, emissions, step * lanes())
        store(p.exponent, emissions, (s.column_steps + step) * lanes())
    return top > -INFINITY and not has_nan


cdef double read_frames(FastLanes* tag, const Batch* batch, const Sequence* s) noexcept nogil:
    """Fills in the emissions, and the gradient but for their classes.

    Returns the logarithm of what the emissions' products are to be divided by, or NaN.
    """
    cdef FastLanes like
    cdef Py_ssize_t frame, first = 0, stop, classes = batch.classes
    cdef Py_ssize_t stride = batch.scores.frame_stride, run = 1 + SCORES_PER_RUN // classes
    cdef Py_ssize_t grad_stride = batch.grad.frame_stride if s.grad else 0
    cdef double* sums = s.normalisers  # Each frame's largest score, then its sum, then the inverse.
    cdef double product = 1, exponent = 0
    cdef const char* row
    cdef char* grad
    cdef int shift
    while first < s.frames:  # Each step takes a run of frames, so that their latencies overlap.
        stop = min(first + run, s.frames)
        for frame in range(first, stop):
            sums[frame] = 0
            if batch.normalises:
                sums[frame] = first_lane(
                    largest_score(splat(like, -INFINITY), s.scores + frame * stride, classes)
                )
        for frame in range(first, stop):
            if not put_emissions(batch, s, frame, s.scores + frame * stride, sums[frame]):
                return NAN
        for frame in range(first, stop):
            row, grad = s.scores + frame * stride, s.grad + frame * grad_stride
            if batch.normalises:
                sums[frame] = exponentiate(
                    splat(like, sums[frame]), row, grad, classes, row + run * stride
                )
                continue
            sums[frame] = 1
            if grad:
                put_probabilities(splat(like, s.factor), row, grad, classes, row + run * stride)
        for frame in range(first, stop if batch.normalises else 0):
            product *= sums[frame]
            if s.grad:
                grad, sums[frame] = s.grad + frame * grad_stride, 1 / sums[frame]
                multiply(splat(like, s.factor * sums[frame]), grad, grad, classes)
            if product > 1e200:
                product = frexp(product, &shift)
                exponent += shift
        first = stop
    return log(product) + exponent * M_LN2


# The two passes over the frames.

cdef void start_at(const Sequence* s, Py_ssize_t slot) noexcept nogil:
    """Every state has probability 0, but for this slot's blank."""
    cdef f64 like
    cdef Py_ssize_t step
    for step in range(s.steps):
        s.blanks[step] = s.labels[step] = scaled(splat(like, 1.0), splat(like, -INFINITY))
    s.blanks[slot % s.steps].exponent = where(
        lane_numbers(like) == <double>(slot // s.steps), 0.0, splat(like, -INFINITY)
    )


cdef inline Probability of_blank(const Sequence* s, const double* emissions) noexcept nogil:
    cdef f64 like
    return scaled(broadcast(like, emissions, 0), broadcast(like, exponents_of(s, emissions), 0))


cdef inline Probability of_labels(
    const Sequence* s, const double* emissions, Py_ssize_t step
) noexcept nogil:
    cdef const Py_ssize_t* offsets = s.column_offsets + step * lanes()
    return scaled(gather(emissions, offsets), gather(exponents_of(s, emissions), offsets))


cdef inline Probability in_slot(
    const Sequence* s, const Probability* states, Py_ssize_t slot
) noexcept nogil:
    cdef Probability p = states[slot % s.steps]
    return scaled(
        broadcast(p.exponent, &p.significand, slot // s.steps),
        broadcast(p.exponent, &p.exponent, slot // s.steps),
    )


cdef Probability run_forward(Sequence s) noexcept nogil:
    """The sum over all alignments, in every lane. A slot's blank comes before its label."""
    cdef Probability* last = s.labels
    cdef Probability* labels = s.labels
    cdef Probability neighbour, blank, label, blank_emission
    cdef const double* emissions
    cdef Py_ssize_t frame, step
    cdef f64 differs
    start_at(&s, 0)
    for frame in range(s.frames):
        emissions = emissions_at(&s, frame)
        blank_emission, neighbour = of_blank(&s, emissions), neighbours(last + s.steps - 1, 1)
        if s.forward:
            labels = s.forward + frame * s.steps
        for step in range(s.steps):
            differs = load(differs, s.differs_from_last, step * lanes())
            blank = s.blanks[step]
            label = transition(&blank, last[step], neighbour, differs)
            neighbour = last[step]
            s.blanks[step] = times(blank, blank_emission)
            labels[step] = times(label, of_labels(&s, emissions, step))
        last = labels
        if (frame + 1) % FRAMES_PER_RESCALING == 0:
            rescale(s.blanks, s.steps)
            rescale(labels, s.steps)
    blank = in_slot(&s, s.blanks, s.length)
    blank = plus(blank, in_slot(&s, last, s.length - 1)) if s.length else blank
    rescale(&blank, 1)
    return blank


cdef inline void put_slopes(
    const Batch* batch, const Sequence* s, Py_ssize_t frame, double occupied
) noexcept nogil:
    """Each column's probability less its occupancy. The blank occupies what the labels leave."""
    cdef const double* emissions = emissions_at(s, frame)
    cdef char* grad = s.grad + frame * batch.grad.frame_stride
    cdef double share = s.normalisers[frame]
    cdef Py_ssize_t i
    cdef f64 x
    for i in range(s.column_steps):
        x = load(x, exponents_of(s, emissions), i * lanes())
        store(as_float(scaled(load(x, emissions, i * lanes()), x)) * share, s.slopes, i * lanes())
    for i in range(s.steps * lanes()):
        (<double*>(<char*>s.slopes + s.column_offsets[i]))[0] -= s.occupancies[i]
    if exponents_of(s, emissions)[0] > -INFINITY:
        s.slopes[0] -= max(1 - occupied, 0.0)
    if batch.single:
        for i in range(s.columns):
            (<float*>(grad + s.class_offsets[i]))[0] = s.factor * s.slopes[i]
    else:
        for i in range(s.columns):
            (<double*>(grad + s.class_offsets[i]))[0] = s.factor * s.slopes[i]


cdef void run_backward(const Batch* batch, Sequence s, Probability* total) noexcept nogil:
    """The mirror image: a slot's blank comes after its label."""
    cdef Probability inverse = scaled(1.0 / total.significand, -total.exponent)
    cdef Probability neighbour, blank, label, blank_emission
    cdef const double* emissions
    cdef Py_ssize_t frame, step
    cdef f64 differs, occupancy, occupied
    start_at(&s, max(s.length - 1, 0))
    for frame in range(s.frames - 1, -1, -1):
        emissions, occupied = emissions_at(&s, frame), splat(occupied, 0.0)
        blank_emission, neighbour = of_blank(&s, emissions), neighbours(s.labels, -1)
        for step in range(s.steps - 1 if s.length else -1, -1, -1):
            differs = load(differs, s.differs_from_next, step * lanes())
            blank = s.blanks[step]
            label = transition(&blank, s.labels[step], neighbour, differs)
            neighbour = s.labels[step]
            s.blanks[step] = times(blank, blank_emission)
            s.labels[step] = times(label, of_labels(&s, emissions, step))
            occupancy = as_float(times(times(label, inverse), s.forward[frame * s.steps + step]))
            store(occupancy, s.occupancies, step * lanes())
            occupied = occupied + occupancy
        if not s.length:
            store(occupied, s.occupancies, 0)
        put_slopes(batch, &s, frame, widened_sum(occupied))
        if frame % FRAMES_PER_RESCALING == 0:
            rescale(s.blanks, s.steps)
            rescale(s.labels, s.steps)


cdef void shrink_huge_exponents(const Sequence* s, double factor) noexcept nogil:
    """They keep their order, and still outweigh the others, but now add up exactly."""
    cdef Py_ssize_t frame, step
    cdef double* exponents
    cdef f64 x, shrunk
    for frame in range(s.frames):
        exponents = <double*>exponents_of(s, emissions_at(s, frame))
        for step in range(s.column_steps):
            x = load(x, exponents, step * lanes())
            shrunk = rounded(magnitude(x) * factor) + ORDINARY_EXPONENT
            shrunk = times_sign(shrunk, x)
            store(where(magnitude(x) > ORDINARY_EXPONENT, shrunk, x), exponents, step * lanes())


cdef void run_sequence(void* context, Segment segment) noexcept nogil:
    cdef const Batch* batch = <const Batch*>context
    cdef Py_ssize_t frame, row_bytes = batch.classes * (4 if batch.single else 8)
    cdef double value, exponent
    cdef Probability total
    cdef Sequence s
    s.scores = batch.scores.data + segment.index * batch.scores.sequence_stride
    s.grad = NULL
    if batch.grad.data:
        s.grad = batch.grad.data + segment.index * batch.grad.sequence_stride
        s.factor = batch.factors[segment.index]
    lay_out(batch, segment, &s)
    if batch.single:
        value = read_frames(<f32*>NULL, batch, &s)
    else:
        value = read_frames(<f64*>NULL, batch, &s)
    if not isnan(value):
        total = run_forward(s)
        exponent = first_lane(total.exponent)
        value -= log(<double>first_lane(total.significand)) + exponent * M_LN2
    batch.values[segment.index] = 0 if value < 0 and batch.normalises else value
    if not s.grad:
        return
    cdef bint is_finite = fabs(value) < INFINITY
    if is_finite:
        if fabs(exponent) > LARGEST_EXPONENT:
            shrink_huge_exponents(&s, LARGEST_EXPONENT / fabs(exponent))
            total = run_forward(s)
        run_backward(batch, s, &total)
    for frame in range(s.frames if is_finite else 0, batch.frames):
        # A float of any size whose bits are all set is a NaN.
        memset(
            s.grad + frame * batch.grad.frame_stride,
            0xFF if isnan(value) and frame < s.frames else 0, row_bytes,
        )


cdef Frames frames_of(cnp.ndarray array):
    return Frames(array.data, array.strides[0], array.strides[1])


cdef cnp.ndarray offsets_of(cnp.ndarray lengths, Py_ssize_t count):
    cdef const Py_ssize_t* length = <const Py_ssize_t*>vector_data(lengths, cnp.NPY_INTP, count)
    cdef cnp.ndarray offsets = empty(count + 1, cnp.NPY_INTP)
    cdef Py_ssize_t* at = <Py_ssize_t*>offsets.data
    cdef Py_ssize_t i
    at[0] = 0
    for i in range(count):
        at[i + 1] = at[i] + length[i]
    return offsets


def evaluate(
    cnp.ndarray scores not None, cnp.ndarray input_lengths not None, cnp.ndarray labels not None,
    cnp.ndarray target_lengths not None, Py_ssize_t blank, bint normalises, cnp.ndarray factors,
    cnp.ndarray grad,
):
    """Each sequence's loss. See `fastloss._losses.families.ctc.sequence_losses`."""
    cdef Py_ssize_t count = scores.shape[0], longest = 0, i
    cdef cnp.ndarray values = empty(count, cnp.NPY_DOUBLE)
    cdef cnp.ndarray frame_offsets = offsets_of(input_lengths, count)
    cdef cnp.ndarray label_offsets = offsets_of(target_lengths, count)
    cdef Batch batch
    batch.scores, batch.values = frames_of(scores), <double*>values.data
    batch.grad.data = NULL
    batch.frames, batch.classes, batch.blank = scores.shape[1], scores.shape[2], blank
    batch.single, batch.normalises = cnp.PyArray_TYPE(scores) == cnp.NPY_FLOAT, normalises
    batch.label_offsets = <const Py_ssize_t*>vector_data(label_offsets, cnp.NPY_INTP, count + 1)
    batch.labels = <const Py_ssize_t*>vector_data(labels, cnp.NPY_INTP, batch.label_offsets[count])
    if grad is not None:
        batch.grad = frames_of(grad)
        batch.factors = <const double*>vector_data(factors, cnp.NPY_DOUBLE, count)
    for i in range(count):
        longest = max(longest, batch.label_offsets[i + 1] - batch.label_offsets[i])
    for_each_segment(
        run_sequence, &batch, frame_offsets, frame_offsets[count], cost_of(&batch, longest)
    )
    return values
