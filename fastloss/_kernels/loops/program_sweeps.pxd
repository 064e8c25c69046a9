# One instruction's loop over a strip.

from libc.stdint cimport uint16_t

from fastloss._kernels.loops.program cimport QUOTIENT, Instruction
from fastloss._kernels.loops.program_operations cimport arithmetic
from fastloss._kernels.loops.program_results cimport factor_of
from fastloss._kernels.simd cimport *


cdef enum:
    TABLE_LENGTH = 4096

cdef struct Step:  # An instruction at work on a strip.
    const Instruction* instruction
    void** slots
    Py_ssize_t count
    const void* upcoming  # The next strip of one of the block's arrays, to fetch meanwhile.
    const uint16_t* rows  # Those that take this branch, where they have been moved together,
    Py_ssize_t taken  # and their number.
    bint overflowed  # In a float32 denominator, which the quotient would hide.


cdef inline void sweep_arithmetic(Lanes* tag, int operation, Step* step) noexcept nogil:
    cdef const Instruction* instruction = step.instruction
    cdef Lanes like
    cdef Lanes x[4]
    cdef Lanes factors[4]
    cdef Mask[Lanes] overflowed = splat(like, 0.0) > 0.0
    cdef const void* a = step.slots[instruction.slots[0]]
    cdef const void* b = step.slots[instruction.slots[1]]
    cdef const void* c = step.slots[instruction.slots[2]]
    cdef const void* d = step.slots[instruction.slots[3]]
    cdef const void* upcoming = step.upcoming
    cdef void* target = step.slots[instruction.target]
    cdef Py_ssize_t at = 0, count = step.count
    factors[0], factors[1] = factor_of(like, instruction, 0), factor_of(like, instruction, 1)
    factors[2], factors[3] = factor_of(like, instruction, 2), factor_of(like, instruction, 3)
    while at < count:
        if unlikely(upcoming != NULL):
            prefetch_lanes(like, upcoming, at)
        x[0], x[1] = load(like, a, at), load(like, b, at)
        x[2], x[3] = load(like, c, at), load(like, d, at)
        store(arithmetic(operation, &x[0], &factors[0]), target, at)
        if Lanes is f32 and operation == QUOTIENT:
            overflowed = overflowed | (magnitude(x[1] * factors[1]) > factors[2])
        at += width(like)
    step.overflowed |= any_lane(overflowed)


cdef inline void sweep_pieces(FastLanes* tag, bint is_even, const Step* step) noexcept nogil:
    """For finite numbers: an infinity gives NaN."""
    cdef const Instruction* lower = step.instruction
    cdef const Instruction* upper = lower + 1
    cdef FastLanes x, size, a, half_way, slope
    cdef FastLanes knot = factor_of(x, lower, 3), slope_at_knot = factor_of(x, upper, 3)
    cdef FastLanes c0 = factor_of(x, lower, 0), b0 = factor_of(x, lower, 1)
    cdef FastLanes c1 = factor_of(x, upper, 0), b1 = factor_of(x, upper, 1)
    cdef FastLanes a0 = factor_of(x, lower, 2), a1 = factor_of(x, upper, 2)
    cdef Mask[FastLanes] is_lower
    cdef const void* source = step.slots[lower.slots[0]]
    cdef const void* origin = step.slots[lower.slots[1]] if lower.slots[1] >= 0 else NULL
    cdef const void* upcoming = step.upcoming
    cdef void* values = step.slots[lower.target]
    cdef void* slopes = step.slots[upper.target]
    cdef double upper_slope = 2 * upper.doubles[2] * lower.doubles[3] + upper.doubles[1]
    cdef bint has_kink = upper.doubles[3] != upper_slope
    cdef Py_ssize_t at = 0, count = step.count
    while at < count:
        if unlikely(upcoming != NULL):
            prefetch_lanes(x, upcoming, at)
        x = load(x, source, at)
        if origin:
            x = x - load(x, origin, at)
        size = magnitude(x) if is_even else x
        is_lower = size < knot
        a = where(is_lower, a0, a1)
        half_way = mul_add(a, size, where(is_lower, b0, b1))
        store(mul_add(half_way, size, where(is_lower, c0, c1)), values, at)
        slope = mul_add(a, size, half_way)
        if has_kink:
            slope = where(size == knot, slope_at_knot, slope)
        store(times_sign(slope, x) if is_even else slope, slopes, at)
        at += width(x)


cdef inline bint sweep_table(FastLanes* tag, const void* table, const Step* step) noexcept nogil:
    """Looks the operand up. False, with nothing done, unless all of it is among the indices."""
    cdef FastLanes x
    cdef const void* source = step.slots[step.instruction.slots[0]]
    cdef void* target = step.slots[step.instruction.target]
    cdef Py_ssize_t at = 0, count = step.count
    if step.instruction.doubles[0] != 1:
        return False
    while at < count:
        x = load(x, source, at)
        if not all_lanes((rounded(x) == x) & (x > 0.0) & (x < <double>TABLE_LENGTH)):
            return False
        at += width(x)
    for at in range(count):
        if FastLanes is f32:
            (<float*>target)[at] = (<const float*>table)[<Py_ssize_t>(<const float*>source)[at]]
        else:
            (<double*>target)[at] = (<const double*>table)[<Py_ssize_t>(<const double*>source)[at]]
    return True
