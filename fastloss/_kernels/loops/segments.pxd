# The driver for samples that are coupled in runs of rows: groups, queries, strata, sequences.

cimport numpy as cnp


cdef struct Segment:
    Py_ssize_t index
    Py_ssize_t start  # The first row.
    Py_ssize_t n  # Rows, possibly none.
    int thread  # Below MAX_THREADS, and shared by no two segments that run at one time.
    char* scratch  # On a cache line. Zeros at first, then as the thread's last segment left it.

# It writes only what belongs to its own segment, so any thread count gives the same bits.
ctypedef void (*SegmentKernel)(void* context, Segment segment) noexcept nogil

cdef struct SegmentCost:
    double nanoseconds_per_row  # Roughly: it decides how finely the work is shared out.
    Py_ssize_t scratch_per_row  # Bytes, for each row of the longest segment,
    Py_ssize_t scratch_besides  # and in addition.

# Segment i is the rows from offsets[i] up to offsets[i + 1]. Offsets are contiguous intp, and it is
# a ValueError unless they rise from 0 to `rows`. The kernel runs without the GIL.
cdef int for_each_segment(
    SegmentKernel kernel, void* context, cnp.ndarray offsets, Py_ssize_t rows, SegmentCost cost
) except -1
