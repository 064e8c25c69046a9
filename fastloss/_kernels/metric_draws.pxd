# Bootstrap resamples as counts. Each has a seed of its own, so threads can take them in any order.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset


cdef inline void draw_counts(uint64_t seed, Py_ssize_t n, uint32_t* counts) noexcept nogil:
    """How often each of n samples turns up in n draws with replacement, by SplitMix64."""
    cdef uint64_t bits
    cdef double scale = n / 4503599627370496.0  # 52 bits, so that the product stays below n.
    cdef Py_ssize_t _
    memset(counts, 0, n * sizeof(uint32_t))
    for _ in range(n):
        seed += 0x9E3779B97F4A7C15ULL
        bits = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9ULL
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
        counts[<Py_ssize_t>(<int64_t>((bits ^ bits >> 31) >> 12) * scale)] += 1
