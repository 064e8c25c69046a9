"""The loop for losses in which a sample is a row of classes, and the table of those losses."""

from libc.math cimport INFINITY, NAN

from fastloss._kernels.block cimport *
from fastloss._kernels.domains cimport *
from fastloss._kernels.formulas.classes cimport *
from fastloss._kernels.formulas.terms cimport *
from fastloss._kernels.math cimport *
from fastloss._kernels.rows cimport *
from fastloss._kernels.simd cimport *
from fastloss._kernels.sums cimport *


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

include "targets.pxi"
include "probabilities.pxi"
include "normaliser.pxi"
include "softmax.pxi"
include "special_rows.pxi"


cdef inline Lanes compute(Loss loss, Walk* walk, Row[Lanes]* row, Lanes factor) noexcept nogil:
    """The row's loss; its derivatives, times `factor`, go to the block's arrays."""
    if Loss in OnProbabilities:
        return probability_row(loss, walk, row, factor)
    elif Loss in OnLogits:
        return logit_row(loss, walk, row, factor)
    elif Loss is SoftmaxOnly:
        return softmax_row(walk, row, factor)
    elif Loss is LogSoftmax:
        return log_softmax_row(walk, row, factor)
    else:
        return logsumexp_row(walk, row, factor)


cdef inline void begin(Walk* walk, Lanes like, Row[Lanes]* row) noexcept nogil:
    row.zero = row.label = row.mass = splat(like, 0.0)
    row.sample = row.start = 0
    if Walk is Along:
        row.stride = width(like)
        row.whole_steps = row.block.classes // width(like)
        row.filled = row.block.classes % width(like)
        row.steps = row.whole_steps + (row.filled > 0)
    else:
        row.stride = row.block.pitch
        row.steps = row.whole_steps = row.block.classes
        row.filled = min(width(like), row.block.count)


cdef inline void advance(
    Walk* walk, Lanes like, Row[Lanes]* row, Py_ssize_t* tile_end
) noexcept nogil:
    if Walk is Along:
        row.sample += 1
        row.start += row.block.classes
        return
    row.sample += width(like)
    row.start += width(like)
    row.filled = min(width(like), row.block.count - row.sample)
    if row.sample == tile_end[0]:
        tile_end[0] += row.stride
        row.start = row.sample * row.block.classes


cdef void sweep(Loss* parameters, Walk* walk, Lanes* tag, Block* block) noexcept nogil:
    # Local copies, which the compiler knows that stores to the arrays cannot change.
    cdef Loss loss = parameters[0]
    cdef Row[Lanes] row
    row.block = block[0]
    cdef Lanes like, value
    begin(walk, like, &row)
    cdef Lanes scale = splat(like, block.scale)
    cdef Sum[Lanes] total = empty_sum(like), mass = empty_sum(like)
    cdef Py_ssize_t tile_end = block.pitch
    cdef Verdict verdict
    while row.sample < row.block.count:
        verdict = screen(loss, walk, like, &row)
        if verdict == STOP:
            block.total = NAN
            if Lanes is wide:
                block.fault = row.block.fault
            return
        if verdict == SKIP:
            fill_outputs(walk, &row, row.zero)
        else:
            value = row.zero
            if Lanes is wide and verdict == NOT_A_NUMBER:
                value = splat(like, NAN)
                fill_outputs(walk, &row, value)
            elif row.block.order != CHECK:
                value = compute(loss, walk, &row, row.weight * scale)
                value = where(row.live, row.weight * value, 0.0)
                put_sample(walk, &row, VALUES, value)
            accumulate(value, &total)
            accumulate(where(row.live, row.weight * row.mass, 0.0), &mass)
        advance(walk, like, &row, &tile_end)
    block.total = grand_total(like, &total)
    block.mass = grand_total(like, &mass)
    if Walk is Along:  # Every lane held the same sums.
        block.total /= width(like)
        block.mass /= width(like)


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
