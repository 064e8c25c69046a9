"""CPU detection. Compiled for the baseline, so it is safe to import anywhere."""

cdef extern from "runtime/cpu.hpp" namespace "cpu":
    bint has_avx2()
    bint has_avx512()


def supported_isas():
    """The instruction sets that this machine can run, slowest first."""
    return ("baseline",) + ("avx2",) * has_avx2() + ("avx512",) * has_avx512()
