# fastloss: per instruction set
# distutils: define_macros=FASTLOSS_BUNDLES=1
"""The loop for losses in which a sample is a row of classes, and the table of those losses."""

from libc.math cimport INFINITY, NAN

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.loops.domains cimport *
from fastloss._kernels.losses.classes cimport *
from fastloss._kernels.loops.terms cimport *
from fastloss._kernels.math.arithmetic cimport (
    by_precision, mul_add_or_redo, mul_or_redo, smallest_normal,
)
from fastloss._kernels.math.exp cimport exp_or_redo, exponent_origin, scaled_exp
from fastloss._kernels.math.exponents cimport exponent_bias, rounding_shift
from fastloss._kernels.math.log cimport log1p_or_redo, log_or_redo
from fastloss._kernels.loops.rows.parts cimport *
from fastloss._kernels.loops.rows.walk cimport *
from fastloss._kernels.simd cimport *
from fastloss._kernels.loops.sums cimport *


cdef struct SoftmaxOnly:
    double unused

cdef struct LogSoftmax:
    double unused

cdef struct LogSumExp:
    double unused

ctypedef fused OnProbabilities:
    CategoricalCrossEntropy
    KLDivergence
    Entropy

ctypedef fused OnLogits:
    SoftmaxCrossEntropy
    SoftmaxKLDivergence
    SoftmaxFocal

ctypedef fused Loss:
    CategoricalCrossEntropy
    KLDivergence
    Entropy
    SoftmaxCrossEntropy
    SoftmaxKLDivergence
    SoftmaxFocal
    SoftmaxOnly
    LogSoftmax
    LogSumExp

include "../loops/rows/screen.pxi"
include "../loops/rows/targets.pxi"
include "../loops/rows/probabilities.pxi"
include "../loops/rows/normaliser.pxi"
include "../loops/rows/softmax.pxi"
include "../loops/rows/special_rows.pxi"


cdef inline Lanes compute(Loss loss, Walk* walk, Rows[Lanes]* rows, Lanes like) noexcept nogil:
    """The group's losses, unweighted. Its derivatives go to the block's arrays."""
    if Loss in OnProbabilities:
        return probability_rows(loss, walk, rows, like)
    elif Loss in OnLogits:
        return logit_rows(loss, walk, rows, like)
    elif Loss is SoftmaxOnly:
        return softmax_rows(walk, rows, like)
    elif Loss is LogSoftmax:
        return log_softmax_rows(walk, rows, like)
    else:
        return logsumexp_rows(walk, rows, like)


cdef inline void begin(Walk* walk, Lanes like, Rows[Lanes]* rows) noexcept nogil:
    rows.zero = rows.label = rows.mass = splat(like, 0.0)
    rows.ignored = splat(like, rows.block.ignore_index)
    rows.ignores = first_lane(rows.ignored) == first_lane(rows.ignored)
    rows.last_class = splat(like, rows.block.classes - 1)
    rows.scale = splat(like, rows.block.scale)
    rows.scale_error = splat(like, rows.block.scale - first_lane(rows.scale))
    rows.sample = rows.group_start = 0
    if Walk is Along:
        rows.stride = width(like)
        rows.whole_steps = rows.block.classes // width(like)
        rows.tail = rows.block.classes % width(like)
        rows.steps = rows.whole_steps + (rows.tail > 0)
    else:
        rows.stride = rows.block.pitch
        rows.steps = rows.whole_steps = rows.block.classes
        rows.tail = 0


cdef inline void advance(
    Walk* walk, Lanes like, Rows[Lanes]* rows, Py_ssize_t* tile_end
) noexcept nogil:
    rows.sample += width(like)
    rows.group_start += width(like)
    if Walk is Along or rows.sample == tile_end[0]:
        tile_end[0] += rows.stride
        rows.group_start = rows.sample * rows.block.classes


cdef void sweep(Loss* parameters, Walk* walk, Lanes* tag, Block* block) noexcept nogil:
    # Local copies, which the compiler knows that stores to the arrays cannot change.
    cdef Loss loss = parameters[0]
    cdef Rows[Lanes] rows
    rows.block = block[0]
    cdef Lanes like, value
    begin(walk, like, &rows)
    cdef Sum[Lanes] total = empty_sum(like), mass = empty_sum(like)
    cdef Py_ssize_t tile_end = block.pitch
    cdef Verdict verdict
    while rows.sample < rows.block.count:
        rows.filled = min(width(like), rows.block.count - rows.sample)
        if Walk is Across and not rows.block.padded and rows.filled < width(like):
            rows.whole_steps, rows.tail = 0, rows.filled
        verdict = screen(loss, walk, like, &rows)
        if verdict == STOP:
            block.total = NAN
            if Lanes is wide:
                block.fault = rows.block.fault
            return
        clear_skipped(walk, &rows)
        value = rows.zero
        if Lanes is wide and verdict == NOT_A_NUMBER:
            value = splat(like, NAN)
            fill_member(walk, &rows, value)
        elif verdict == COMPUTE and rows.block.order != CHECK:
            value = where(rows.live, rows.weight * compute(loss, walk, &rows, like), 0.0)
        put_samples(&rows, VALUES, value)
        accumulate(folded(value), &total)
        accumulate(folded(where(rows.live, rows.weight * rows.mass, 0.0)), &mass)
        advance(walk, like, &rows, &tile_end)
    block.total = grand_total(like, &total)
    block.mass = grand_total(like, &mass)


cdef inline void sweep_either_way(Loss* loss, FastLanes* tag, Block* block) noexcept nogil:
    if block.pitch:
        sweep(loss, <Across*>NULL, tag, block)
    else:
        sweep(loss, <Along*>NULL, tag, block)


cdef void run(Loss* loss, Block* block) noexcept nogil:
    if block.precision == SINGLE:
        sweep_either_way(loss, <f32*>NULL, block)
    elif block.precision == DOUBLE:
        sweep_either_way(loss, <f64*>NULL, block)
    else:
        sweep(loss, <Along*>NULL, <wide*>NULL, block)


cdef size_t address(Loss* tag):
    cdef void (*kernel)(Loss*, Block*) noexcept nogil
    kernel = run
    return <size_t>kernel


def entries():
    """For each kernel's name, its address and its rough nanoseconds per float32 element."""
    return {
        "categorical_cross_entropy": (address[CategoricalCrossEntropy](NULL), 0.2),
        "kl_divergence": (address[KLDivergence](NULL), 0.4),
        "entropy": (address[Entropy](NULL), 0.3),
        "softmax_cross_entropy": (address[SoftmaxCrossEntropy](NULL), 0.35),
        "softmax_kl_divergence": (address[SoftmaxKLDivergence](NULL), 0.6),
        "softmax_focal": (address[SoftmaxFocal](NULL), 0.4),
        "softmax": (address[SoftmaxOnly](NULL), 0.3),
        "log_softmax": (address[LogSoftmax](NULL), 0.3),
        "logsumexp": (address[LogSumExp](NULL), 0.25),
    }
