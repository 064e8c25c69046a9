# Finds results that underflowed inside a kernel, although a factor would have brought them back:
# a weight, a class weight, the scale, `upstream`, or the vector of a Hessian product.
#
# The CPU's underflow flag tells such a result from an exact 0, at no cost to the formulas. Those
# that flush to 0 by other means say so in `Block.flushed`, or else are losses of logits.

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN
from libc.math cimport INFINITY, fabs, log
from libc.string cimport memset

from fastloss._kernels.arrays.planes cimport FLOAT64, UNMASKED, Kind, Sizes
from fastloss._kernels.block cimport (
    CHECK, CURVATURE, DIRECTION, GRAD, HESS, PRED, SINGLE, TRUTH, UPSTREAM, VALUES, WEIGHT, Block,
    Slot, column_at,
)
from fastloss._kernels.driver.job cimport Job, columns_of, has, size_of
from fastloss._kernels.simd.extended cimport absolute


cdef extern from "<cfenv>" nogil:
    const int FE_UNDERFLOW
    int fetestexcept(int flags)
    int feclearexcept(int flags)


cdef enum:
    MOST_LOST = 256

cdef struct Lost:  # The samples of a block whose outputs must be computed again.
    bint is_whole_block
    int count
    int most
    int samples[<int>MOST_LOST]


cdef inline bint may_magnify(const Job* job) noexcept nogil:
    """In a mean, no weight is more than the denominator."""
    return job.block.order != CHECK and (
        has(job, UPSTREAM) or has(job, DIRECTION) or job.class_weight[0] != NULL
        or absolute(job.block.scale) > 1.0
        or (has(job, WEIGHT) and not job.averages and job.operands[<int>WEIGHT].kind != UNMASKED)
    )


cdef inline void clear_padding(const Job* job, Block* block, Slot slot) noexcept nogil:
    """What it holds depends on the thread's earlier blocks, and could underflow."""
    cdef Py_ssize_t size = size_of(<Kind>block.precision), rest = block.count % block.pitch
    cdef Py_ssize_t first = (block.count - rest) * block.classes + rest, column, k
    cdef char* data
    for column in range(columns_of(job, slot) if rest else 0):
        data = <char*>column_at(block, slot, column) + first * size
        for k in range(block.classes):
            memset(data + k * block.pitch * size, 0, (block.pitch - rest) * size)


cdef inline void begin_watch(const Job* job, Block* block) noexcept nogil:
    cdef int slot
    for slot in range(<int>VALUES if block.pitch and block.padded else 0):
        if has(job, slot) and job.operands[slot].per_class:
            clear_padding(job, block, <Slot>slot)
    if fetestexcept(FE_UNDERFLOW):  # Much quicker than clearing.
        feclearexcept(FE_UNDERFLOW)


cdef inline double entry(const Block* block, const void* array, Py_ssize_t at) noexcept nogil:
    return (<const float*>array)[at] if block.precision == SINGLE else (<const double*>array)[at]


cdef inline Py_ssize_t place_of(const Block* block, Py_ssize_t sample, Py_ssize_t k) noexcept nogil:
    if not block.pitch:
        return sample * block.classes + k
    cdef Py_ssize_t in_tile = sample % block.pitch if block.padded else sample
    return (sample - in_tile) * block.classes + k * block.pitch + in_tile


cdef inline Sizes sizes_in(const Job* job, const Block* block, Slot slot) noexcept nogil:
    """Of all its columns. An absent factor is 1."""
    if not has(job, slot):
        return Sizes(1, 1)
    cdef Kind kind = <Kind>block.precision
    cdef Sizes sizes = Sizes(INFINITY, 0)
    cdef Py_ssize_t classes = block.classes if job.operands[<int>slot].per_class else 1
    cdef Py_ssize_t rest = 0
    if block.pitch and classes > 1:
        rest = block.count % block.pitch if block.padded else block.count
    cdef Py_ssize_t whole = (block.count - rest) * classes, column, k
    cdef char* data
    for column in range(columns_of(job, slot)):
        data = <char*>column_at(block, slot, column)
        job.converters.measure(kind, data, whole, &sizes)
        for k in range(classes if rest else 0):
            job.converters.measure(
                kind, data + (whole + k * block.pitch) * size_of(kind), rest, &sizes
            )
    return sizes


cdef inline bint is_within_reach(
    const Job* job, const Block* block, Py_ssize_t sample, Py_ssize_t k, double reach
) noexcept nogil:
    """False if the logit is further out than `reach`. A row's top class, or with k = -1 its value,
    is as far out as the runner-up."""
    cdef const void* logits = block.at[<int>PRED]
    if not job.is_softmax:
        return not (job.has_exponential_tails and fabs(entry(block, logits, sample)) > reach)
    cdef double top = -INFINITY, second = -INFINITY, z
    cdef Py_ssize_t other
    for other in range(block.classes):
        z = entry(block, logits, place_of(block, sample, other))
        top, second = max(top, z), max(second, min(top, z))
    z = top if k < 0 else entry(block, logits, place_of(block, sample, k))
    return not min(z, second) < top - reach


cdef inline bint has_tiny_result(
    const Job* job, const Block* block, Slot slot, Py_ssize_t sample, double floor, double reach
) noexcept nogil:
    """Of the classes, only the likeliest tiny one need be within reach."""
    cdef const void* data = block.at[<int>slot]
    cdef Py_ssize_t column, k, at, likeliest = -1
    cdef bint per_class = job.operands[<int>slot].per_class
    cdef double z, highest = -INFINITY
    if per_class and job.is_softmax:
        for k in range(block.classes):
            at = place_of(block, sample, k)
            z = entry(block, block.at[<int>PRED], at)
            if z > highest and fabs(entry(block, data, at)) < floor:
                likeliest, highest = k, z
        return likeliest >= 0 and is_within_reach(job, block, sample, likeliest, reach)
    for column in range(columns_of(job, slot)):
        data = column_at(block, slot, column)
        for k in range(block.classes if per_class else 1):
            at = place_of(block, sample, k) if per_class else sample
            if fabs(entry(block, data, at)) < floor:
                return is_within_reach(job, block, sample, -1, reach)
    return False


cdef inline void find_lost_results(
    const Job* job, const Block* block, Slot slot, double factor, double heaviest, double reach,
    Lost* lost, bint by_upstream_alone,
) noexcept nogil:
    """`factor` is the most that the kernel multiplied this output by, beside the weights."""
    if not has(job, slot):
        return
    cdef double tiny = FLT_MIN if block.precision == SINGLE else DBL_MIN, weight = 1
    cdef double harmless = (DBL_MIN if job.operands[<int>slot].kind == FLOAT64 else FLT_MIN) / tiny
    cdef const void* upstream = block.at[<int>UPSTREAM] if slot == GRAD else NULL
    cdef double inside = max(1.0, heaviest * factor)
    cdef Py_ssize_t i
    if (inside <= harmless and not upstream) or sizes_in(job, block, slot).least >= inside * tiny:
        return
    for i in range(block.count):
        if by_upstream_alone and not fabs(entry(block, upstream, i)) > 1:
            continue
        if has(job, WEIGHT):
            weight = fabs(entry(block, block.at[<int>WEIGHT], i))
        inside = max(1.0, weight * factor)
        if (
            has_tiny_result(job, block, slot, i, inside * tiny, reach) and weight != 0
            and inside * (fabs(entry(block, upstream, i)) if upstream else 1) > harmless
            and not (block.labelled and entry(block, block.at[<int>TRUTH], i) == block.ignore_index)
        ):
            if lost.count == lost.most:
                lost.is_whole_block = True
                return
            lost.samples[lost.count] = i
            lost.count += 1


cdef inline void find_underflow(const Job* job, const Block* block, Lost* lost) noexcept nogil:
    """For a block that has run on fast lanes since `begin_watch`, but not met `upstream`."""
    cdef double tiny = FLT_MIN if block.precision == SINGLE else DBL_MIN
    cdef double depth = 87 if block.precision == SINGLE else 708  # Of exp's normal results.
    cdef bint has_underflowed = block.flushed or fetestexcept(FE_UNDERFLOW)
    if job.has_exponential_tails and not (has_underflowed or job.is_softmax):
        has_underflowed = sizes_in(job, block, PRED).largest > depth
    if not (has_underflowed or job.is_softmax):
        return
    cdef double heaviest = sizes_in(job, block, WEIGHT).largest, factor = job.heaviest_class
    cdef double scale = fabs(block.scale), upstream = sizes_in(job, block, UPSTREAM).largest
    cdef double along = max(1.0, sizes_in(job, block, DIRECTION).largest)
    cdef double most = max(1.0, heaviest * factor * max(1.0, scale) * along)
    # A softmax's exponentials have this much room below the smallest normal number.
    has_underflowed |= most >= 2.0 ** 36
    if not (has_underflowed or upstream > 1):
        return
    # The margin is for a factor of the logit itself. Other logits are only known by their masks.
    cdef double reach = depth + 9 + log(most * max(1.0, upstream))
    if not job.has_exponential_tails:
        reach = 1e6
    # Float32 goes to float64 a block at a time. In place, a sample's input does not last.
    lost.most = 0 if block.precision == SINGLE or job.in_place else MOST_LOST
    find_lost_results(job, block, GRAD, factor * scale, heaviest, reach, lost, not has_underflowed)
    if not has_underflowed:
        return
    find_lost_results(job, block, VALUES, factor, heaviest, reach, lost, False)
    find_lost_results(job, block, HESS, factor * scale * along, heaviest, reach, lost, False)
    cdef double unsure = tiny / (FLT_EPSILON if block.precision == SINGLE else DBL_EPSILON)
    cdef Py_ssize_t i
    if block.order != CURVATURE and not job.averages and heaviest * factor > 1:
        if fabs(block.total) < heaviest * unsure * factor * block.count:
            for i in range(block.count):
                lost.is_whole_block |= is_within_reach(job, block, i, -1, reach + 37)
