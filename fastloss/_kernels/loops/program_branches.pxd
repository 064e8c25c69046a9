# Moves the rows that take a branch together, so that it runs on them alone, and back.

from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memcpy, memmove

from fastloss._kernels.loops.program_sweeps cimport Step
from fastloss._kernels.simd cimport *


cdef struct SetBits:  # Of one byte.
    uint16_t places[8]
    Py_ssize_t count


cdef inline void tabulate_set_bits(SetBits* table) noexcept nogil:
    cdef int byte, place
    for byte in range(256):
        table[byte].count = 0
        for place in range(8):
            table[byte].places[table[byte].count] = place
            table[byte].count += byte >> place & 1


cdef inline Py_ssize_t count_rows(FastLanes x, const void* flags, Py_ssize_t count) noexcept nogil:
    cdef FastLanes total = splat(x, 0.0)
    cdef Py_ssize_t at = 0
    while at < count:
        total = total + load(x, flags, at)
        at += width(x)
    return <Py_ssize_t>widened_sum(folded(total))


cdef inline void list_rows(
    FastLanes x, const SetBits* table, void* flags, Py_ssize_t count
) noexcept nogil:
    """Replaces the flags by the numbers of the rows where they are set. Those are narrower, so
    they never catch up with the flags still to be read. The last row is repeated, so that the
    list can be taken in whole registers, or in fours."""
    cdef uint16_t* rows = <uint16_t*>flags
    cdef const SetBits* found
    cdef uint64_t bits, starts
    cdef uint64_t places[2]
    cdef Py_ssize_t byte, at = 0
    while at < count:
        bits = mask_bits(load(x, flags, at) != 0.0)
        for byte in range((width(x) + 7) >> 3):
            found, starts = &table[bits >> 8 * byte & 255], (at + 8 * byte) * 0x0001000100010001ULL
            memcpy(places, found.places, sizeof(places))
            places[0] += starts
            places[1] += starts
            memcpy(rows, places, sizeof(places))
            rows += found.count
        at += width(x)
    cdef uint16_t last = (rows - 1)[0]
    for at in range(width(x) + 3):
        rows[at] = last


cdef inline void move(Lanes x, char* to, size_t i, const char* source, size_t j) noexcept nogil:
    memmove(to + i * itemsize(x), source + j * itemsize(x), itemsize(x))


cdef inline void gather(Lanes x, const Step* step) noexcept nogil:
    cdef const char* source = <const char*>step.slots[step.instruction.slots[0]]
    cdef char* target = <char*>step.slots[step.instruction.target]
    cdef const uint16_t* rows = step.rows
    cdef Py_ssize_t at, count = step.count
    for at in range(0, count, 4):
        move(x, target, at, source, rows[at])
        move(x, target, at + 1, source, rows[at + 1])
        move(x, target, at + 2, source, rows[at + 2])
        move(x, target, at + 3, source, rows[at + 3])


cdef inline void scatter(Lanes x, const Step* step) noexcept nogil:
    """In place, so from the last row to the first."""
    cdef char* data = <char*>step.slots[step.instruction.target]
    cdef const uint16_t* rows = step.rows
    cdef Py_ssize_t at = step.taken
    while at & 3:
        at -= 1
        move(x, data, rows[at], data, at)
    while at:
        at -= 4
        move(x, data, rows[at + 3], data, at + 3)
        move(x, data, rows[at + 2], data, at + 2)
        move(x, data, rows[at + 1], data, at + 1)
        move(x, data, rows[at], data, at)
