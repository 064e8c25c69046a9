# Sums over ranges of places, in constant time for each range and without a subtraction.
#
# A difference of running sums loses a small range that follows a large one. So places form blocks,
# and a range is the end of one block, some whole blocks, and the start of another. The whole ones
# are two entries of a disjoint sparse table: tier t has runs of 2^t blocks, and any range of blocks
# is the end of an even run and the start of the next, in the tier where its ends first differ.
# If the places are few for the ranges, each is a block of its own, and the table does it all.

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

from fastloss._kernels.coupled.scaled cimport Number, number

cdef enum:
    BLOCK_BITS = 3
    BLOCK = 1 << BLOCK_BITS
    LARGEST_FULL_TABLE = 1 << 16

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


cdef inline Py_ssize_t table_size(Py_ssize_t blocks) noexcept nogil:
    return blocks * (highest_bit(blocks) + 1)


cdef inline bint has_full_table(Ranges ranges) noexcept nogil:
    return table_size(ranges.places) <= min(ranges.count, <Py_ssize_t>LARGEST_FULL_TABLE)


cdef inline Py_ssize_t range_scratch(Py_ssize_t places, Py_ssize_t count) noexcept nogil:
    """In numbers. It is enough for any fewer places and ranges too."""
    cdef Py_ssize_t full = min(table_size(places), count, <Py_ssize_t>LARGEST_FULL_TABLE)
    return max(full, 2 * places + table_size(places // BLOCK + 1))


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


cdef inline void add_to_blocks(
    Number x, Number* table, Py_ssize_t blocks, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    if first > last:
        return
    table += highest_bit(first ^ last) * blocks
    table[first] = table[first] + x
    if first < last:
        table[last] = table[last] + x


cdef inline Number plus_blocks(
    Number total, Number* table, Py_ssize_t blocks, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    if first > last:
        return total
    table += highest_bit(first ^ last) * blocks
    total = total + table[first]
    if first < last:
        total = total + table[last]
    return total


cdef inline void add_to_ranges(
    Ranges ranges, Number* by_range, Number* by_place, Number* scratch
) noexcept nogil:
    """Give each place the sum over the ranges that hold it."""
    cdef bint is_full = has_full_table(ranges)
    cdef Py_ssize_t n = ranges.places, blocks = n if is_full else n // BLOCK + 1
    cdef Py_ssize_t quarter = (ranges.count + 3) // 4, turn, i, k, first, last, tier
    cdef Number* ends = scratch
    cdef Number* starts = scratch + n
    cdef Number* table = scratch if is_full else scratch + 2 * n
    cdef Number x
    memset(<void*>scratch, 0, (table - scratch + table_size(blocks)) * sizeof(Number))
    memset(<void*>by_place, 0, n * sizeof(Number))
    for turn in range(4 * quarter):  # Neighbours stop at one place, and would wait for each other.
        i = (turn & 3) * quarter + (turn >> 2)
        if i >= ranges.count:
            continue
        x = by_range[i]
        first, last = ranges.starts[i] - ranges.origin, ranges.stops[i] - ranges.origin - 1
        if is_full:
            add_to_blocks(x, table, blocks, first, last)
        elif last < first or (first ^ last) < BLOCK:
            for k in range(first, last + 1):
                by_place[k] = by_place[k] + x
        else:
            ends[first] = ends[first] + x
            starts[last] = starts[last] + x
            add_to_blocks(x, table, blocks, (first >> BLOCK_BITS) + 1, (last >> BLOCK_BITS) - 1)
    for tier in range(1, highest_bit(blocks) + 1):
        running_sums(table + tier * blocks, blocks, <Py_ssize_t>1 << tier, True, False)
        for k in range(blocks):
            table[k] = table[k] + table[tier * blocks + k]
    if is_full:
        memcpy(<void*>by_place, table, n * sizeof(Number))
        return
    running_sums(ends, n, BLOCK, True, True)
    running_sums(starts, n, BLOCK, False, False)
    for k in range(n):
        by_place[k] = by_place[k] + ends[k] + starts[k] + table[k // BLOCK]


cdef inline void tabulate(Ranges ranges, Number* by_place, Number* scratch) noexcept nogil:
    """Prepare `scratch` for `sum_of_range`."""
    cdef Py_ssize_t n = ranges.places, blocks = n, k, tier
    cdef Number* table = scratch
    memcpy(<void*>scratch, by_place, n * sizeof(Number))
    if not has_full_table(ranges):
        blocks, table = n // BLOCK + 1, scratch + 2 * n
        memcpy(<void*>(scratch + n), by_place, n * sizeof(Number))
        running_sums(scratch, n, BLOCK, False, False)
        running_sums(scratch + n, n, BLOCK, True, True)
        for k in range(blocks):
            table[k] = scratch[k * BLOCK] if k * BLOCK < n else number(table[0], 0)
    for tier in range(1, highest_bit(blocks) + 1):
        memcpy(<void*>(table + tier * blocks), table, blocks * sizeof(Number))
        running_sums(table + tier * blocks, blocks, <Py_ssize_t>1 << tier, False, True)


cdef inline Number sum_of_range(
    Ranges ranges, bint is_full, Py_ssize_t i, Number* by_place, Number* scratch
) noexcept nogil:
    cdef Py_ssize_t n = ranges.places, k
    cdef Py_ssize_t first = ranges.starts[i] - ranges.origin
    cdef Py_ssize_t last = ranges.stops[i] - ranges.origin - 1
    cdef Number total = number(scratch[0], 0)
    if is_full:
        return plus_blocks(total, scratch, n, first, last)
    if last < first or (first ^ last) < BLOCK:
        for k in range(first, last + 1):
            total = total + by_place[k]
        return total
    total = scratch[first]
    total = total + scratch[n + last]
    first, last = (first >> BLOCK_BITS) + 1, (last >> BLOCK_BITS) - 1
    return plus_blocks(total, scratch + 2 * n, n // BLOCK + 1, first, last)
