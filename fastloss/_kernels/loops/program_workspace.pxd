# Where a program's slots and the block's arrays lie, and the padding of a block's last register.

from libc.string cimport memcpy

from fastloss._kernels.block cimport (
    BUNDLE_BYTES, DIRECTION, GRAD, HESS, PARAMETER, PRED, TRUTH, VALUES, WEIGHT, Block, Slot,
    column_at,
)
from fastloss._kernels.loops.program cimport Programs
from fastloss._kernels.loops.program_results cimport DERIVATIVES_AT, VALUES_AT, WEIGHTS_AT, Strip
from fastloss._kernels.simd cimport *


cdef inline int count_inputs(const Programs* p) noexcept nogil:
    return p.truths + 2 * p.predictions + p.parameters


cdef inline int count_arrays(const Programs* p) noexcept nogil:
    """Those of the block: the weights, the outputs and the inputs."""
    return DERIVATIVES_AT + 2 * p.predictions + count_inputs(p)


cdef struct Workspace:
    char* strips  # The ones, and the temporaries.
    char* probes
    char* pads  # One register for each of the block's arrays.
    void** origins  # The block's arrays,
    void** upcoming  # the next strip of those to prefetch,
    void** arrays  # and this strip of each, followed by `strips`.
    Py_ssize_t size


cdef inline Workspace workspace(const Programs* p, char* scratch) noexcept nogil:
    cdef Workspace w
    w.strips = scratch
    w.probes = w.strips + <Py_ssize_t>(1 + p.temporaries) * p.strip_bytes
    w.pads = w.probes + p.strip_bytes
    w.origins = <void**>(w.pads + count_arrays(p) * BUNDLE_BYTES)
    w.upcoming = w.origins + count_arrays(p)
    w.arrays = w.upcoming + count_arrays(p)
    w.size = <char*>(w.arrays + count_arrays(p) + 1 + p.temporaries) - scratch
    return w


cdef inline void** list_columns(void** to, const Block* b, Slot slot, int columns) noexcept nogil:
    cdef int column
    for column in range(columns):
        to[column] = column_at(b, slot, column) if b.at[<int>slot] else NULL
    return to + columns


cdef inline void list_arrays(const Programs* p, const Block* block, void** to) noexcept nogil:
    to[<int>WEIGHTS_AT], to[<int>VALUES_AT] = block.at[<int>WEIGHT], block.at[<int>VALUES]
    to = list_columns(to + DERIVATIVES_AT, block, GRAD, p.predictions)
    to = list_columns(to, block, HESS, p.predictions)
    to = list_columns(to, block, TRUTH, p.truths)
    to = list_columns(to, block, PRED, p.predictions)
    to = list_columns(to, block, PARAMETER, p.parameters)
    list_columns(to, block, DIRECTION, p.predictions)


cdef inline void lay_out_slots(
    Lanes like, const Programs* p, char* strips, void** slots, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t slot, at = 0
    for slot in range(1 + p.temporaries):
        slots[count_inputs(p) + slot] = strips + slot * p.strip_bytes
    while at < min(count, p.strip_bytes // itemsize(like)):
        store(splat(like, 1.0), strips, at)
        at += width(like)


cdef inline void pad(Lanes like, Workspace* w, Strip* s, Py_ssize_t left) noexcept nogil:
    """Fill the last samples up to one register, with copies of weight 0."""
    cdef int i, first_input = s.slots - s.arrays
    cdef Lanes x = where(lane_numbers(like) < <double>left, splat(like, 1.0), 0.0)
    if s.arrays[<int>WEIGHTS_AT]:
        x = load_first(splat(like, 0.0), s.arrays[<int>WEIGHTS_AT], 0, left)
    s.arrays[<int>WEIGHTS_AT] = w.pads
    store(x, w.pads, 0)
    for i in range(<int>VALUES_AT, first_input + s.inputs):
        if s.arrays[i]:
            if i >= first_input:
                x = load_first(broadcast(like, s.arrays[i], 0), s.arrays[i], 0, left)
                store(x, w.pads + i * BUNDLE_BYTES, 0)
            s.arrays[i] = w.pads + i * BUNDLE_BYTES
    s.count, s.streams = width(like), False


cdef inline void unpad(Workspace* w, Strip* s, Py_ssize_t left, Py_ssize_t size) noexcept nogil:
    cdef int i
    for i in range(<int>VALUES_AT, DERIVATIVES_AT + s.derivatives):
        if s.arrays[i]:
            memcpy(<char*>w.origins[i] + s.start * size, s.arrays[i], left * size)
