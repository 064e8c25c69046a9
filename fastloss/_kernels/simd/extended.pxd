# A number with more digits and range than a double, on every platform: see extended.hpp.

cdef extern from "simd/extended.hpp" nogil:
    # Cython is told that it is the widest float, so that it is the type of any mixed expression.
    ctypedef long double extended "simd::Extended"

    double head_of "simd::head_of"(extended x)  # A cast with no test, where a double holds x.
    extended absolute "simd::absolute"(extended x)
    extended square_root "simd::square_root"(extended x)
    extended shifted "simd::shifted"(extended x, int n)  # x * 2^n
    int binary_exponent "simd::binary_exponent"(extended x)  # As frexp's.
