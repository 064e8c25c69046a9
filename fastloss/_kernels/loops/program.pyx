# fastloss: per instruction set
# distutils: define_macros=FASTLOSS_BUNDLES=1 FASTLOSS_PAIRS=1
"""The interpreter for traced losses.

It runs each instruction over a strip of samples: long enough to hide the dispatch, and short enough
for the temporaries to stay in the first-level cache.
"""

from libc.math cimport NAN, isfinite
from libc.stdint cimport uint16_t
from libc.string cimport memset

from fastloss._kernels.block cimport CURVATURE, DIRECTION, DOUBLE, EXTENDED, REAL, WEIGHT, Block
from fastloss._kernels.loops.program_branches cimport (
    SetBits,
    count_rows,
    gather,
    list_rows,
    scatter,
    tabulate_set_bits,
)
from fastloss._kernels.loops.program_operations cimport (
    Elementary,
    Erf,
    Exp,
    Expm1,
    Gamma,
    Group,
    Log,
    Log1p,
    Log1pUnit,
    Normal,
    function,
)
from fastloss._kernels.loops.program_results cimport (
    Strip,
    Totals,
    deliver_finite,
    deliver_with_limits,
    factor_of,
    result_at,
)
from fastloss._kernels.loops.program_sweeps cimport (
    TABLE_LENGTH,
    Step,
    sweep_arithmetic,
    sweep_pieces,
    sweep_table,
)
from fastloss._kernels.loops.program_workspace cimport (
    Workspace,
    count_arrays,
    count_inputs,
    lay_out_slots,
    list_arrays,
    pad,
    unpad,
    workspace,
)
from fastloss._kernels.loops.sums cimport empty_sum, grand_total
from fastloss._kernels.simd cimport *


cdef SetBits set_bits[256]
# Of whole numbers, as in a count's factorial. They are the function's own results, to the bit.
cdef float single_gammaln[<int>TABLE_LENGTH]
cdef double double_gammaln[<int>TABLE_LENGTH]


cdef void sweep_function(Lanes* tag, Group* group, const Step* step) noexcept nogil:
    cdef const Instruction* instruction = step.instruction
    cdef Lanes x, y
    cdef Lanes x_factor = factor_of(x, instruction, 0), y_factor = factor_of(x, instruction, 1)
    cdef const void* a = step.slots[instruction.slots[0]]
    cdef const void* b = step.slots[instruction.slots[1]]
    cdef const void* upcoming = step.upcoming
    cdef void* target = step.slots[instruction.target]
    cdef int operation = instruction.operation[0]
    cdef Py_ssize_t at = 0, count = step.count
    while at < count:
        if unlikely(upcoming != NULL):
            prefetch_lanes(x, upcoming, at)
        x, y = load(x, a, at) * x_factor, load(x, b, at) * y_factor
        store(function(group, operation, x, y), target, at)
        at += width(x)


cdef void run_function(Lanes* tag, int operation, const Step* step) noexcept nogil:
    if Lanes is f32:
        if operation == GAMMALN and sweep_table(tag, single_gammaln, step):
            return
    elif Lanes is f64:
        if operation == GAMMALN and sweep_table(tag, double_gammaln, step):
            return
    if operation >= GAMMALN:
        sweep_function(tag, <Gamma*>NULL, step)
    elif operation == ERF_WITH_BELL:
        sweep_function(tag, <Erf*>NULL, step)
    elif operation >= ERFC:
        sweep_function(tag, <Normal*>NULL, step)
    elif operation >= LOG1PMX:
        sweep_function(tag, <Elementary*>NULL, step)
    elif operation == EXP:
        sweep_function(tag, <Exp*>NULL, step)
    elif operation == EXPM1:
        sweep_function(tag, <Expm1*>NULL, step)
    elif operation == LOG:
        sweep_function(tag, <Log*>NULL, step)
    elif operation == LOG1P:
        sweep_function(tag, <Log1p*>NULL, step)
    else:
        sweep_function(tag, <Log1pUnit*>NULL, step)


cdef void fill_gammaln(FastLanes like, void* table) noexcept nogil:
    cdef Instruction instruction
    cdef Step step = Step(&instruction, &table, TABLE_LENGTH, NULL, NULL, 0, False)
    cdef Py_ssize_t at = 0
    memset(&instruction, 0, sizeof(instruction))
    instruction.operation[0], instruction.singles[0], instruction.doubles[0] = GAMMALN, 1, 1
    while at < TABLE_LENGTH:
        store(lane_numbers(like) + <double>at, table, at)
        at += width(like)
    sweep_function(&like, <Gamma*>NULL, &step)


cdef void fill_tables() noexcept nogil:
    cdef f32 single
    cdef f64 double_
    tabulate_set_bits(set_bits)
    fill_gammaln(single, single_gammaln)
    fill_gammaln(double_, double_gammaln)


fill_tables()


cdef void run_branch(Lanes* tag, const Programs* p, Step* outer, bint with_limits) noexcept nogil:
    cdef const Instruction* branch = outer.instruction
    cdef Step step = Step(branch + 1, outer.slots, outer.count, NULL, NULL, 0, False)
    cdef void* flags = step.slots[branch.slots[0]]
    cdef Lanes like
    cdef Py_ssize_t ones = count_inputs(p)
    if Lanes is not wide:
        step.taken = count_rows(like, flags, step.count)
        if not step.taken:
            return
        if step.taken < step.count * branch.doubles[<int>(itemsize(like) > 4)]:
            list_rows(like, set_bits, flags, step.count)
            step.rows = <const uint16_t*>flags
            step.count = step.taken + (-step.taken & (width(like) - 1))
    execute(tag, p, &step, branch.target, with_limits, NULL, 0)
    outer.overflowed |= step.overflowed
    branch += 1
    while branch.operation[0] == GATHER:  # These may have pointed their targets at their sources.
        step.slots[branch.target] = <char*>step.slots[ones] + (branch.target - ones) * p.strip_bytes
        branch += 1


cdef void execute(
    Lanes* tag, const Programs* p, Step* start, int instructions, bint with_limits,
    void** upcoming, int n_upcoming,
) noexcept nogil:
    cdef Step step = start[0]
    cdef const Instruction* end = step.instruction + instructions
    cdef Lanes like
    cdef int operation
    if instructions < n_upcoming:  # The CPU looks far enough ahead in so short a program.
        n_upcoming = 0
    while step.instruction < end:
        step.upcoming = upcoming[0] if n_upcoming > 0 else NULL
        if n_upcoming > 0:
            upcoming, n_upcoming = upcoming + 1, n_upcoming - 1
        operation = step.instruction.operation[with_limits]
        if operation == SUM:
            sweep_arithmetic(tag, SUM, &step)
        elif operation == SUM_OF_THREE:
            sweep_arithmetic(tag, SUM_OF_THREE, &step)
        elif operation == PRODUCT:
            sweep_arithmetic(tag, PRODUCT, &step)
        elif operation == PRODUCT_SUM:
            sweep_arithmetic(tag, PRODUCT_SUM, &step)
        elif operation == SUM_PRODUCT:
            sweep_arithmetic(tag, SUM_PRODUCT, &step)
        elif operation == QUOTIENT:
            sweep_arithmetic(tag, QUOTIENT, &step)
        elif operation == PRODUCT_OR_ZERO:
            sweep_arithmetic(tag, PRODUCT_OR_ZERO, &step)
        elif operation == PRODUCT_SUM_OR_ZERO:
            sweep_arithmetic(tag, PRODUCT_SUM_OR_ZERO, &step)
        elif operation == SUM_PRODUCT_OR_ZERO:
            sweep_arithmetic(tag, SUM_PRODUCT_OR_ZERO, &step)
        elif operation == QUOTIENT_OR_ZERO:
            sweep_arithmetic(tag, QUOTIENT_OR_ZERO, &step)
        elif operation == PRODUCT_OF_THREE:
            sweep_arithmetic(tag, PRODUCT_OF_THREE, &step)
        elif operation == PRODUCT_OF_THREE_OR_ZERO:
            sweep_arithmetic(tag, PRODUCT_OF_THREE_OR_ZERO, &step)
        elif operation == SUM_OF_PRODUCTS:
            sweep_arithmetic(tag, SUM_OF_PRODUCTS, &step)
        elif operation == SUM_OF_PRODUCTS_OR_ZERO:
            sweep_arithmetic(tag, SUM_OF_PRODUCTS_OR_ZERO, &step)
        elif operation == IF_LESS:
            sweep_arithmetic(tag, IF_LESS, &step)
        elif operation == IF_AT_MOST:
            sweep_arithmetic(tag, IF_AT_MOST, &step)
        elif operation == IF_EQUAL:
            sweep_arithmetic(tag, IF_EQUAL, &step)
        elif operation == STEP:
            sweep_arithmetic(tag, STEP, &step)
        elif operation == MAXIMUM:
            sweep_arithmetic(tag, MAXIMUM, &step)
        elif operation == MINIMUM:
            sweep_arithmetic(tag, MINIMUM, &step)
        elif operation == ABS:
            sweep_arithmetic(tag, ABS, &step)
        elif operation == SIGN:
            sweep_arithmetic(tag, SIGN, &step)
        elif operation == SQRT:
            sweep_arithmetic(tag, SQRT, &step)
        elif operation == BRANCH:
            run_branch(tag, p, &step, with_limits)
            step.instruction += step.instruction.target
        elif operation == GATHER and step.rows:
            gather(like, &step)
        elif operation == GATHER:
            step.slots[step.instruction.target] = step.slots[step.instruction.slots[0]]
        elif operation == SCATTER and step.rows:
            scatter(like, &step)
        elif operation > NOTHING:
            run_function(tag, operation, &step)
        elif Lanes is not wide:
            if operation == PIECES:
                sweep_pieces(tag, False, &step)
            elif operation == EVEN_PIECES:
                sweep_pieces(tag, True, &step)
        step.instruction += 1
    start.overflowed = step.overflowed


cdef inline bint run_program(
    Lanes* tag, const Programs* p, const Program* program, const Strip* s, bint with_limits,
    void** upcoming, int n_upcoming,
) noexcept nogil:
    """False if a denominator has overflowed."""
    cdef Step step = Step(<const Instruction*>(program + 1), s.slots, s.count, NULL, NULL, 0, False)
    execute(tag, p, &step, program.instructions, with_limits, upcoming, n_upcoming)
    return not step.overflowed


cdef inline int purpose_of(const Block* block) noexcept nogil:
    if block.order == CURVATURE and block.at[<int>DIRECTION]:
        return FOR_PRODUCT
    return FOR_BOOSTING if block.order == CURVATURE and block.stand_in else <int>block.order


cdef inline bint run_strip(
    Lanes scale, Strip* s, Block* block, Totals[Lanes]* totals, bint with_limits,
    void** upcoming, int n_upcoming,
) noexcept nogil:
    """Returns whether the results stand."""
    cdef int offset = s.programs.offsets[with_limits][purpose_of(block)]
    cdef const Program* program = <const Program*>(<const char*>s.programs + offset)
    s.results = <const Instruction*>(program + 1) + program.instructions
    s.derivatives = program.results - DERIVATIVES
    if not run_program(<Lanes*>NULL, s.programs, program, s, with_limits, upcoming, n_upcoming):
        if not with_limits:
            return False
    if with_limits:
        deliver_with_limits(scale, s, block, totals)
    elif Lanes is not wide:
        deliver_finite(scale, s, block, totals)
    if Lanes is wide:
        return block.fault.domain == REAL
    else:
        return all_lanes(mul_add(totals.loss.head + totals.mass.head, 0.0, totals.doubts) == 0.0)


cdef void run_strips(Lanes* tag, const Programs* p, Block* block) noexcept nogil:
    """A strip that meets a NaN or an infinity is run again at once with limits, as is the next."""
    cdef Workspace w = workspace(p, <char*>block.scratch)
    cdef Lanes zero
    zero = splat(zero, 0.0)
    cdef Lanes scale = splat(zero, block.scale), limits = zero
    cdef Py_ssize_t size = itemsize(zero), longest = p.strip_bytes // size, left
    cdef int i, n_upcoming, arrays = count_arrays(p), first_input = arrays - count_inputs(p)
    cdef bint with_limits = Lanes is wide
    cdef Strip s = Strip(
        p, NULL, 0, w.arrays, w.arrays + first_input, count_inputs(p), w.probes, 0, 0, block.streams
    )
    cdef Totals[Lanes] totals, before
    totals.loss = totals.mass = empty_sum(zero)
    totals.limits = totals.doubts = zero
    list_arrays(p, block, &w)
    lay_out_slots(zero, p, w.strips, s.slots, block.count)
    block.total, block.mass = NAN, 0

    while s.start < block.count:
        left = block.count - s.start
        s.count, n_upcoming = min(longest, left - left % width(zero)), 0
        for i in range(arrays - 1, -1, -1):
            s.arrays[i] = <char*>w.origins[i] + s.start * size if w.origins[i] else NULL
            if s.arrays[i] and (block.prefetches or (block.streams and i >= first_input)):
                w.upcoming[n_upcoming] = <char*>w.ahead[i] + s.start * size
                n_upcoming += 1
        if left < width(zero):
            pad(zero, &w, &s, left)
        before = totals
        while not run_strip(scale, &s, block, &totals, with_limits, w.upcoming, n_upcoming):
            if with_limits:
                end_streaming()
                return
            totals, with_limits = before, True
        if with_limits:
            with_limits = Lanes is wide or any_lane(totals.limits != 0.0)
            limits, totals.limits = limits + totals.limits, zero
        if left < width(zero):
            unpad(&w, &s, left, size)
        s.start += s.count

    if block.streams:
        end_streaming()
    block.total = grand_total(zero, &totals.loss)
    block.mass = grand_total(zero, &totals.mass) if block.at[<int>WEIGHT] else block.count
    if Lanes is wide:
        block.total += first_lane(limits)
    elif isfinite(block.total) and any_lane(limits != 0.0):
        block.total, block.met_limits = widened_sum(limits), True


cdef void run(const void* parameters, Block* block) noexcept nogil:
    cdef const Programs* p = <const Programs*>parameters
    if block.precision == EXTENDED:
        run_strips(<wide*>NULL, p, block)
    elif block.precision == DOUBLE:
        run_strips(<f64*>NULL, p, block)
    elif p.needs_double:
        block.total, block.mass = NAN, 0
    else:
        run_strips(<f32*>NULL, p, block)


def entry(name, parameters):
    """`parameters["programs"]()` gives the packed programs, and their nanoseconds per sample."""
    cdef bytes packed
    packed, nanoseconds = parameters["programs"]()
    cdef const Programs* p = <const Programs*><const char*>packed
    return <size_t>run, nanoseconds, packed, workspace(p, <char*>p).size


cdef void tabulate_as(
    Lanes* tag, const Programs* p, char* scratch, char* table, Py_ssize_t count
) noexcept nogil:
    cdef const Program* program = <const Program*>(<const char*>p + p.offsets[0][0])
    cdef Workspace w = workspace(p, scratch)
    cdef Lanes like
    cdef Strip s
    cdef Py_ssize_t row, at, start = 0, size = itemsize(like), inputs = count_inputs(p)
    s.slots, s.results = w.arrays, <const Instruction*>(program + 1) + program.instructions
    lay_out_slots(like, p, w.strips, s.slots, count)
    while start < count:
        s.count = min(p.strip_bytes // size, count - start)
        for row in range(inputs):
            s.slots[row] = table + (row * count + start) * size
        run_program(tag, p, program, &s, True, NULL, 0)
        for row in range(program.results):
            at = 0
            while at < s.count:
                store(result_at(like, &s, row, at), table, (inputs + row) * count + start + at)
                at += width(like)
        start += s.count


def tabulate(bytes packed, table):
    """Run the first program alone, with no checks, on the rows of a C-contiguous float array.

    The table has a row for each input and then one for each result. Its length is a multiple of 64.
    """
    cdef const Programs* p = <const Programs*><const char*>packed
    cdef bytearray scratch = bytearray(workspace(p, <char*>p).size)
    cdef char* data = <char*><size_t>table.__array_interface__["data"][0]
    cdef Py_ssize_t count = table.shape[1]
    if table.dtype.char == "f":
        tabulate_as(<f32*>NULL, p, scratch, data, count)
    elif table.dtype.char == "d":
        tabulate_as(<f64*>NULL, p, scratch, data, count)
    else:
        tabulate_as(<wide*>NULL, p, scratch, data, count)
