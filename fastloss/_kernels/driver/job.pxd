# A job is one kernel applied to arrays of any dtype and strides. Nothing here needs the GIL.

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.arrays.planes cimport *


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

cdef struct Operand:
    char* data
    Kind kind
    bint byte_swapped
    bint aligned
    bint per_class
    bint packed  # Set by `arrange`: contiguous, in the order that samples are visited.
    Py_ssize_t class_stride  # In bytes, as are the strides.
    Py_ssize_t strides[MAX_AXES]  # One for each sample axis; 0 repeats.

cdef enum Layout:
    ROWS
    TRANSPOSED  # Rows of few classes, turned into tiles.
    COLUMNS  # Samples are closer in memory than classes are: copied into one tile.
    STRIDED  # The same without the copy: the arrays themselves are the tile.

cdef struct Outcome:
    long double total
    long double mass
    Fault fault  # Its sample counts from the start of the job, in the order of the visit.
    bint out_of_memory

cdef struct Job:
    BlockKernel kernel
    const double* parameters
    double nanoseconds
    bint separable  # A class loss that is a sum of terms, each of one class alone.
    const Converters* converters
    Block block  # What all blocks share: order, scale, stand_in, classes, labelled, ignore_index.
    const void* class_weight[3]  # By Precision, or NULL.
    Precision precision  # The narrowest to try.
    bint in_place  # An output shares memory with an input.

    unsigned slots  # Bit i is set if operands[i] takes part.
    int axes
    Py_ssize_t shape[MAX_AXES]  # Of the samples.
    Operand operands[<int>SLOTS]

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

cdef void arrange(Job* job) noexcept nogil

# Both need an arranged job; `run_range` also needs it planned, and stays on the calling thread.
cdef void plan(Job* job) noexcept nogil
cdef void run_job(Job* job) noexcept nogil
cdef void run_range(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, Outcome* outcome
) noexcept nogil


cdef inline bint has(const Job* job, int slot) noexcept nogil:
    return job.slots >> slot & 1


cdef inline int take_slot(unsigned* slots) noexcept nogil:
    """Remove the first slot from a set that is not empty."""
    cdef int slot = lowest_bit(slots[0])
    slots[0] &= slots[0] - 1
    return slot


cdef inline Py_ssize_t round_up(Py_ssize_t n, Py_ssize_t multiple) noexcept nogil:
    return (n + multiple - 1) // multiple * multiple


cdef inline Py_ssize_t size_of(Kind kind) noexcept nogil:
    if kind == FLOAT32 or kind == INT32 or kind == UINT32:
        return 4
    if kind == FLOAT64 or kind == INT64 or kind == UINT64:
        return 8
    if kind == LONG_DOUBLE:
        return sizeof(long double)
    return 1 if kind == BOOL or kind == INT8 or kind == UINT8 else 2


cdef inline double estimated_nanoseconds(const Job* job) noexcept nogil:
    cdef Py_ssize_t classes = job.block.classes if has(job, PRED) and job.block.classes else 1
    return job.nanoseconds * job.samples * classes * (1 if job.precision == SINGLE else 2.2)
