# Sums over ranges of places, in constant time for each range and without a subtraction.
#
# A difference of running sums loses a small range that follows a large one. So places form blocks,
# and a range is the end of one block, some whole blocks, and the start of another. The whole ones
# are two entries of a disjoint sparse table: tier t has runs of 2^t blocks, and any range of blocks
# is the end of an even run and the start of the next, in the tier where its ends first differ.

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastloss._kernels.coupled.scaled cimport Number, number

cdef enum:
    BLOCK_BITS = 3
    BLOCK = 1 << BLOCK_BITS

# Range i is the places from starts[i] up to stops[i], counted from `origin`.
cdef struct Ranges:
    const uint32_t* starts
    const uint32_t* stops
    Py_ssize_t count
    Py_ssize_t origin
    Py_ssize_t places


cdef inline Py_ssize_t highest_bit(Py_ssize_t x) noexcept nogil:
    cdef double rounded = <double>(x | 1)
    cdef uint64_t bits
    memcpy(&bits, &rounded, 8)
    return <Py_ssize_t>(bits >> 52) - 1023


cdef inline Py_ssize_t range_scratch(Py_ssize_t places) noexcept nogil:
    """In numbers."""
    cdef Py_ssize_t blocks = places // BLOCK + 1
    return 2 * places + blocks * (highest_bit(blocks) + 1)


cdef inline void running_sums(
    Number* x, Py_ssize_t n, Py_ssize_t run, bint even_rise, bint odd_rise
) noexcept nogil:
    """In place, within each run: towards its end if it rises, and otherwise towards its start."""
    cdef Py_ssize_t start = 0, stop, i
    while start < n:
        stop = min(start + run, n)
        if odd_rise if start & run else even_rise:
            for i in range(start + 1, stop):
                x[i] = x[i] + x[i - 1]
        else:
            for i in range(stop - 1, start, -1):
                x[i - 1] = x[i - 1] + x[i]
        start = stop


cdef inline void add_to_ranges(
    Ranges ranges, Number* by_range, Number* by_place, Number* scratch
) noexcept nogil:
    """Give each place the sum over the ranges that hold it."""
    cdef Py_ssize_t n = ranges.places, blocks = n // BLOCK + 1, i, k, first, last, tier
    cdef Number* ends = scratch
    cdef Number* starts = scratch + n
    cdef Number* table = scratch + 2 * n
    cdef Number x
    memset(<void*>scratch, 0, range_scratch(n) * sizeof(Number))
    memset(<void*>by_place, 0, n * sizeof(Number))
    for i in range(ranges.count):
        x = by_range[i]
        first, last = ranges.starts[i] - ranges.origin, ranges.stops[i] - ranges.origin - 1
        if last < first or (first ^ last) < BLOCK:
            for k in range(first, last + 1):
                by_place[k] = by_place[k] + x
            continue
        ends[first] = ends[first] + x
        starts[last] = starts[last] + x
        first, last = (first >> BLOCK_BITS) + 1, (last >> BLOCK_BITS) - 1
        k = highest_bit(first ^ last) * blocks
        if first <= last:
            table[k + first] = table[k + first] + x
        if first < last:
            table[k + last] = table[k + last] + x
    running_sums(ends, n, BLOCK, True, True)
    running_sums(starts, n, BLOCK, False, False)
    for tier in range(1, highest_bit(blocks) + 1):
        running_sums(table + tier * blocks, blocks, <Py_ssize_t>1 << tier, True, False)
        for k in range(blocks):
            table[k] = table[k] + table[tier * blocks + k]
    for k in range(n):
        by_place[k] = by_place[k] + ends[k] + starts[k] + table[k // BLOCK]


cdef inline void tabulate(Number* by_place, Py_ssize_t n, Number* scratch) noexcept nogil:
    """Prepare `scratch` for `sum_of_range`."""
    cdef Py_ssize_t blocks = n // BLOCK + 1, k, tier
    cdef Number* table = scratch + 2 * n
    memcpy(<void*>scratch, by_place, n * sizeof(Number))
    memcpy(<void*>(scratch + n), by_place, n * sizeof(Number))
    running_sums(scratch, n, BLOCK, False, False)
    running_sums(scratch + n, n, BLOCK, True, True)
    for k in range(blocks):
        table[k] = scratch[k * BLOCK] if k * BLOCK < n else number(table[0], 0)
    for tier in range(1, highest_bit(blocks) + 1):
        memcpy(<void*>(table + tier * blocks), table, blocks * sizeof(Number))
        running_sums(table + tier * blocks, blocks, <Py_ssize_t>1 << tier, False, True)


cdef inline Number sum_of_range(
    Ranges ranges, Py_ssize_t i, Number* by_place, Number* scratch
) noexcept nogil:
    cdef Py_ssize_t n = ranges.places, k
    cdef Py_ssize_t first = ranges.starts[i] - ranges.origin
    cdef Py_ssize_t last = ranges.stops[i] - ranges.origin - 1
    cdef Number total
    if last < first or (first ^ last) < BLOCK:
        total = number(scratch[0], 0)
        for k in range(first, last + 1):
            total = total + by_place[k]
        return total
    total = scratch[first]
    total = total + scratch[n + last]
    first, last = (first >> BLOCK_BITS) + 1, (last >> BLOCK_BITS) - 1
    k = 2 * n + highest_bit(first ^ last) * (n // BLOCK + 1)
    if first <= last:
        total = total + scratch[k + first]
    if first < last:
        total = total + scratch[k + last]
    return total
