# What the driver hands to a kernel: one block of samples, as plain arrays of one float type.

from fastloss._kernels.simd.extended cimport extended


cdef enum Slot:
    TRUTH
    WEIGHT
    PRED
    PARAMETER  # The array parameters, one column each.
    DIRECTION  # With it, HESS takes the Hessian's product in place of its diagonal.
    UPSTREAM  # The driver multiplies GRAD by it,
    MASK  # and sets WEIGHT to 0 where any column of this is True, so kernels need not look.
    VALUES  # Outputs start here.
    SIGNS
    GRAD
    HESS
    SLOTS

cdef enum:
    INPUT_SLOTS = (1 << VALUES) - 1  # As a set of bits.

cdef enum Precision:
    SINGLE
    DOUBLE
    EXTENDED

cdef enum Order:
    CHECK  # Validate what is present and add up the mass; compute no loss.
    VALUE
    GRADIENT
    CURVATURE  # Derivatives only: the total then tells no more than whether it is finite.

# The values that an argument may hold.
cdef enum Domain:
    REAL
    PROBABILITY
    NON_NEGATIVE
    POSITIVE
    TARGET_PROBABILITY  # From here on, NaN is an error too.
    SIGN_LABEL
    CLASS_LABEL
    WEIGHT_VALUE
    DECLARED  # By a defined loss, whose `Formula` has the words for it.

cdef enum:
    TILE = 64  # Samples in a transposed tile.
    MAX_WIDTH = 16  # Lanes in the widest single register.
    BUNDLE_BYTES = 256  # Of the widest bundle.

cdef struct Fault:
    Domain domain  # REAL when there is no fault.
    Slot slot
    Py_ssize_t sample
    Py_ssize_t class_index  # Or the column.

cdef struct Block:
    void* at[<int>SLOTS]  # The first column, or NULL where the slot is absent.
    void** columns[<int>SLOTS]  # All of them, where there are several: see `column_at`.
    void* scratch  # What the kernel's entry asked for, from the start of a cache line.
    Py_ssize_t count
    Precision precision
    Order order
    extended scale  # Multiplies every derivative.
    bint with_limits  # The slower form, which gives NaN and infinities their right results.
    bint stand_in  # Give the positive curvature that boosting needs, not the exact one.
    double ceiling  # On an elementwise stand-in, before it is weighted and scaled.
    double class_factor  # Multiplies a class loss's stand-in.
    bint watches_underflow  # A factor may be large: see driver/underflow.pxd.

    # For elementwise losses on arrays that outgrow a cache.
    bint prefetches
    # While it prefetches: where a slot's columns are copied from next or to, if that is one run.
    const void* interleaved[<int>SLOTS]
    bint streams  # Every output is aligned to 16 bytes, and the count fills whole bundles.

    # For class losses.
    Py_ssize_t classes
    # 0 when each sample's classes are adjacent. Otherwise the block is a run of tiles, each
    # `classes` rows of `pitch` samples.
    Py_ssize_t pitch
    bint padded  # The last tile is there in full, whatever the count.
    bint labelled  # TRUTH is one class index per sample.
    extended ignore_index  # NaN for none.
    const void* class_weight
    # Memory that the driver touches next, shaped as this block but for its pitch.
    const void* upcoming[2]
    Py_ssize_t upcoming_pitch

    # Results. Below EXTENDED, a total that is not finite means "redo this with more care":
    # the block met an overflow, an infinity, a NaN or a bad value, and its outputs are void.
    extended total  # sum(weight * loss)
    extended mass  # The denominator of the mean.
    bint met_limits  # The total is right, even if it is not finite.
    bint flushed  # While it watches: a formula gave 0 for a number that is merely tiny.
    Fault fault  # Set on EXTENDED only.

# `parameters` is what the kernel's entry packed: for a compiled formula, its struct.
ctypedef void (*BlockKernel)(const void* parameters, Block* block) noexcept nogil


cdef inline void* column_at(const Block* block, Slot slot, Py_ssize_t column) noexcept nogil:
    return block.columns[<int>slot][column] if column else block.at[<int>slot]
