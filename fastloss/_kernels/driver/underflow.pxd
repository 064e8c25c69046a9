# Finds results that underflowed inside a kernel, although a factor would have brought them back:
# a weight, a class weight, the scale, `upstream`, or the vector of a Hessian product.
#
# The CPU's underflow flag tells such a result from an exact 0, at no cost to the formulas. Those
# that flush to 0 by other means say so in `Block.flushed`, or else are a `Job.is_softmax`.

from libc.float cimport DBL_EPSILON, DBL_MIN, FLT_EPSILON, FLT_MIN
from libc.math cimport INFINITY, fabs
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


cdef inline Sizes sizes_in(const Job* job, const Block* block, Slot slot) noexcept nogil:
    """Of all its columns. An absent factor is 1."""
    if not has(job, slot):
        return Sizes(1, 1)
    cdef Kind kind = <Kind>block.precision
    cdef Sizes sizes = Sizes(INFINITY, 0)
    cdef Py_ssize_t classes = block.classes if job.operands[<int>slot].per_class else 1
    cdef Py_ssize_t rest = block.count % block.pitch if block.pitch and classes > 1 else 0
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


cdef inline bint sample_is_below(
    const Job* job, const Block* block, Slot slot, Py_ssize_t sample, double floor
) noexcept nogil:
    """But for the classes that a softmax's logits mask out, which no factor brings back."""
    cdef Py_ssize_t classes = block.classes if job.operands[<int>slot].per_class else 1
    cdef Py_ssize_t first = sample * classes, step = 1, column, k, at
    cdef const void* logits = block.at[<int>PRED] if job.is_softmax and classes > 1 else NULL
    cdef double top = -INFINITY
    if block.pitch and classes > 1:
        first, step = first - sample % block.pitch * (classes - 1), block.pitch
    for k in range(classes if logits else 0):
        top = max(top, entry(block, logits, first + k * step))
    for column in range(columns_of(job, slot)):
        for k in range(classes):
            at = first + k * step
            if fabs(entry(block, column_at(block, slot, column), at)) < floor and not (
                logits and entry(block, logits, at) < top - 1e6
            ):
                return True
    return False


cdef inline bint has_lost_result(
    const Job* job, const Block* block, Slot slot, double factor, double heaviest
) noexcept nogil:
    """`factor` is the most that the kernel multiplied this output by, beside the weights."""
    cdef double tiny = FLT_MIN if block.precision == SINGLE else DBL_MIN, weight = 1, inside
    cdef double harmless = (DBL_MIN if job.operands[<int>slot].kind == FLOAT64 else FLT_MIN) / tiny
    cdef const void* upstream = block.at[<int>UPSTREAM] if slot == GRAD else NULL
    cdef Py_ssize_t i
    inside = max(1.0, heaviest * factor)
    if (inside <= harmless and not upstream) or sizes_in(job, block, slot).least >= inside * tiny:
        return False
    for i in range(block.count):
        if has(job, WEIGHT):
            weight = fabs(entry(block, block.at[<int>WEIGHT], i))
        if weight == 0 or (
            block.labelled and entry(block, block.at[<int>TRUTH], i) == block.ignore_index
        ):
            continue
        inside = max(1.0, weight * factor)
        if inside * (fabs(entry(block, upstream, i)) if upstream else 1) > harmless:
            if sample_is_below(job, block, slot, i, inside * tiny):
                return True
    return False


cdef inline bint lost_to_underflow(const Job* job, const Block* block) noexcept nogil:
    """For a block that has run on fast lanes since `begin_watch`, but not met `upstream`."""
    cdef bint has_underflowed = block.flushed or fetestexcept(FE_UNDERFLOW)
    if not (has_underflowed or job.is_softmax):
        return False
    cdef double heaviest = sizes_in(job, block, WEIGHT).largest, factor = job.heaviest_class
    cdef double scale = fabs(block.scale)
    cdef double along = max(1.0, sizes_in(job, block, DIRECTION).largest)
    # A softmax's exponentials have this much room below the smallest normal number.
    if not has_underflowed and heaviest * factor * max(1.0, scale) * along < 2.0 ** 36:
        return sizes_in(job, block, UPSTREAM).largest > 1 and has_lost_result(
            job, block, GRAD, factor * scale, heaviest
        )
    cdef double unsure = (
        FLT_MIN / FLT_EPSILON if block.precision == SINGLE else DBL_MIN / DBL_EPSILON
    )
    if block.order != CURVATURE and not job.averages and heaviest * factor > 1:
        if fabs(block.total) < heaviest * unsure * factor * block.count:
            return True
    return (
        (has(job, VALUES) and has_lost_result(job, block, VALUES, factor, heaviest))
        or (has(job, GRAD) and has_lost_result(job, block, GRAD, factor * scale, heaviest))
        or (has(job, HESS) and has_lost_result(job, block, HESS, factor * scale * along, heaviest))
    )
