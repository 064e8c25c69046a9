# A job is one kernel applied to arrays of any dtype and strides. Nothing here needs the GIL.

from libc.math cimport INFINITY, fabs, frexp, ldexp

from fastloss._kernels.arrays.planes cimport (
    BOOL, EXTENDED_FLOAT, FLOAT32, FLOAT64, INT8, INT32, INT64, LONG_DOUBLE, UINT8, UINT32, UINT64,
    UNMASKED, Converters, Kind,
)
from fastloss._kernels.block cimport (
    DOUBLE, EXTENDED, PRED, SINGLE, SLOTS, Block, BlockKernel, Fault, Precision
)
from fastloss._kernels.simd.extended cimport absolute, extended


cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    static inline int lowest_bit(unsigned x) { unsigned long i; _BitScanForward(&i, x); return i; }
    #else
    #define lowest_bit __builtin_ctz
    #endif
    """
    int lowest_bit(unsigned x) nogil

cdef enum:
    MAX_AXES = 64
    CACHE_LINE = 64
    LENT_BYTES = 12288
    SPARE_OPERANDS = 3

cdef struct Operand:  # One array.
    char* data
    Kind kind
    bint byte_swapped
    bint aligned
    bint per_class
    bint packed  # Set by `arrange`: contiguous, in the order that samples are visited.
    Py_ssize_t columns  # 1 for an array of classes.
    Operand* next  # The array that holds the slot's next columns, or NULL.
    Py_ssize_t class_stride  # Between classes or columns. In bytes, as are the strides.
    Py_ssize_t strides[MAX_AXES]  # One for each sample axis; 0 repeats.

cdef enum Layout:
    ROWS
    TRANSPOSED  # Rows of few classes, turned into tiles.
    COLUMNS  # Samples are closer in memory than classes are: copied into one tile.
    STRIDED  # The same without the copy: the arrays themselves are the tile.

cdef struct Outcome:
    extended total
    extended mass
    Py_ssize_t in_single  # The samples that were computed in float32.
    Fault fault  # Its sample counts from the start of the job, in the order of the visit.
    bint out_of_memory

cdef struct Job:
    BlockKernel kernel
    BlockKernel shortcut  # For class indices, or NULL: see `has_shortcut`.
    const void* parameters
    double nanoseconds
    Py_ssize_t scratch  # What the kernel asked for: see `kernel_bytes`.
    bint separable  # A class loss that is a sum of terms, each of one class alone.
    const Converters* converters
    Block block  # What all blocks share: order, scale, stand_in, classes, labelled, ignore_index.
    const void* class_weight[3]  # By Precision, or NULL.
    double heaviest_class  # The largest class weight, or 1 if that is more.
    bint is_softmax
    bint has_exponential_tails  # A tiny result is at most about exp(-|logit|), or exp(-its gap).
    bint averages  # The total is only wanted over the mass.
    Precision precision  # The narrowest to try.
    double truth_slack  # A target probability this far outside [0, 1] is moved to the bound.
    double weight_scale  # See `lift_weights`.
    bint in_place  # An output shares memory with an input.
    # The caller gave them. A new array's pages are in cache, as the system has just cleared them.
    bint has_old_outputs

    unsigned slots  # Bit i is set if operands[i] takes part.
    int axes
    Py_ssize_t shape[MAX_AXES]  # Of the samples.
    Operand operands[<int>SLOTS]
    Operand spares[<int>SPARE_OPERANDS]  # Room for the first few `next`, to save allocating them.

    # Set by `arrange`, which also reorders and merges the axes above.
    Py_ssize_t samples
    int axis_order[MAX_AXES]  # The original axes, slowest first.

    # Set by `plan`.
    Layout layout
    Py_ssize_t block_samples
    Py_ssize_t footprint  # The bytes of an elementwise job's contiguous arrays.

    Outcome outcome  # Set by `run_job`.

cdef struct Scratch:  # One per thread. Starts zeroed; the owner frees `memory`.
    char* memory
    size_t size
    char* lent  # Stack space of LENT_BYTES, or NULL.

cdef struct Cursor:  # For a walk over every array of some slots.
    unsigned slots  # Those still to come.
    int slot
    Operand* operand


cdef inline bint has(const Job* job, int slot) noexcept nogil:
    return job.slots >> slot & 1


cdef inline int take_slot(unsigned* slots) noexcept nogil:
    """Remove the first slot from a set that is not empty."""
    cdef int slot = lowest_bit(slots[0])
    slots[0] &= slots[0] - 1
    return slot


cdef inline Cursor over_slots(unsigned slots) noexcept nogil:
    return Cursor(slots, 0, NULL)


cdef inline bint next_operand(const Job* job, Cursor* cursor) noexcept nogil:
    if cursor.operand and cursor.operand.next:
        cursor.operand = cursor.operand.next
        return True
    if not cursor.slots:
        return False
    cursor.slot = take_slot(&cursor.slots)
    cursor.operand = <Operand*>&job.operands[cursor.slot]
    return True


cdef inline Py_ssize_t columns_of(const Job* job, int slot) noexcept nogil:
    cdef Cursor cursor = over_slots(job.slots & 1U << slot)
    cdef Py_ssize_t columns = 0
    while next_operand(job, &cursor):
        columns += cursor.operand.columns
    return columns


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline Py_ssize_t size_of(Kind kind) noexcept nogil:
    if kind == FLOAT32 or kind == INT32 or kind == UINT32:
        return 4
    if kind == FLOAT64 or kind == INT64 or kind == UINT64:
        return 8
    if kind == EXTENDED_FLOAT:
        return sizeof(extended)
    if kind == LONG_DOUBLE:
        return sizeof(long double)
    return 1 if kind == BOOL or kind == INT8 or kind == UINT8 or kind == UNMASKED else 2


cdef inline double estimated_nanoseconds(const Job* job) noexcept nogil:
    cdef Py_ssize_t classes = job.block.classes if has(job, PRED) and job.block.classes else 1
    return job.nanoseconds * job.samples * classes * (1 if job.precision == SINGLE else 2.2)


cdef inline Precision holding(extended scale, Precision precision) noexcept nogil:
    """The precision that can hold `scale`, no narrower than `precision`."""
    # The margins leave room for a square, or for a product with a gradient.
    cdef double size = fabs(scale)
    if 1e-18 < size < 1e18 or scale == 0.0 or not absolute(scale) < INFINITY:
        return precision
    return max(precision, DOUBLE) if 1e-290 < size < 1e290 else EXTENDED


cdef inline bint is_light(extended mass, Py_ssize_t count, Precision precision) noexcept nogil:
    """Such weights can push terms into underflow although their mean is an ordinary number."""
    return <double>mass < count * (0.0625 if precision == SINGLE else 1e-12) and mass > 0.0


cdef inline extended kernel_scale(const Job* job) noexcept nogil:
    return job.block.scale if job.weight_scale == 1 else job.block.scale / job.weight_scale


cdef inline void lift_weights(Job* job, extended mean_weight) noexcept nogil:
    """Hand the kernel weights that are about 1, by a power of two. Its results are scaled back.

    Not for a job with VALUES. Afterwards the precision must hold `kernel_scale`.
    """
    cdef int exponent
    frexp(max(<double>mean_weight, 1e-300), &exponent)
    job.weight_scale = ldexp(1, -exponent)
