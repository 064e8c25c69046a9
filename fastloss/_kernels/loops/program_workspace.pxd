# Where a program's slots and the block's arrays lie, and the padding of a block's last register.

from libc.string cimport memcpy

from fastloss._kernels.block cimport (
    BUNDLE_BYTES, DIRECTION, GRAD, HESS, PARAMETER, PRED, SINGLE, TRUTH, VALUES, WEIGHT, Block,
    Slot, column_at,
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
    void** ahead  # the runs to prefetch in step with them,
    void** upcoming  # this strip's part of those runs,
    void** arrays  # and this strip of each, followed by `strips`.
    Py_ssize_t size


cdef inline Workspace workspace(const Programs* p, char* scratch) noexcept nogil:
    cdef Workspace w
    w.strips = scratch
    w.probes = w.strips + <Py_ssize_t>(1 + p.temporaries) * p.strip_bytes
    w.pads = w.probes + p.strip_bytes
    w.origins = <void**>(w.pads + count_arrays(p) * BUNDLE_BYTES)
    w.ahead = w.origins + count_arrays(p)
    w.upcoming = w.ahead + count_arrays(p)
    w.arrays = w.upcoming + count_arrays(p)
    w.size = <char*>(w.arrays + count_arrays(p) + 1 + p.temporaries) - scratch
    return w


cdef inline int list_columns(
    const Programs* p, const Block* b, Workspace* w, int first, Slot slot, int columns
) noexcept nogil:
    """A copied column is in cache already, so it prefetches a share of its array instead."""
    cdef char* interleaved = <char*>b.interleaved[<int>slot] if b.prefetches else NULL
    cdef Py_ssize_t share = b.count * (4 if b.precision == SINGLE else 8)
    cdef int column
    for column in range(columns):
        w.origins[first + column] = column_at(b, slot, column) if b.at[<int>slot] else NULL
        if interleaved:
            w.ahead[first + column] = interleaved + column * share
        elif b.at[<int>slot]:
            w.ahead[first + column] = <char*>w.origins[first + column] + p.strip_bytes
    return first + columns


cdef inline void list_arrays(const Programs* p, const Block* block, Workspace* w) noexcept nogil:
    list_columns(p, block, w, WEIGHTS_AT, WEIGHT, 1)
    list_columns(p, block, w, VALUES_AT, VALUES, 1)
    cdef int at = list_columns(p, block, w, DERIVATIVES_AT, GRAD, p.predictions)
    at = list_columns(p, block, w, at, HESS, p.predictions)
    at = list_columns(p, block, w, at, TRUTH, p.truths)
    at = list_columns(p, block, w, at, PRED, p.predictions)
    at = list_columns(p, block, w, at, PARAMETER, p.parameters)
    list_columns(p, block, w, at, DIRECTION, p.predictions)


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
