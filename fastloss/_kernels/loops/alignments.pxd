# CTC's recursion over the alignments of a target with the frames (Graves et al., 2006).
#
# It works on probabilities, so a frame is sums and products, with no logarithm. Each state has its
# own binary exponent: on a long or confidently wrong sequence, the states that will matter are
# further below the frame's largest than one float can reach.
#
# A slot holds a label's state and that of the blank beside it. Slot i lies in step i % steps and
# lane i // steps, so its neighbour is in the next register, and a frame shifts lanes only once.

from libc.math cimport INFINITY

from fastloss._kernels.math.exp cimport exp_series
from fastloss._kernels.math.exponents cimport (
    exponent_bias, frexp_normal, ln2_head, ln2_tail, rounding_shift
)
from fastloss._kernels.simd cimport *


cdef extern from "simd/gather.hpp" namespace "simd" nogil:
    f64 gather(const double* base, const Py_ssize_t* byte_offsets)
    f64 gather_singles "simd::gather"(const float* base, const Py_ssize_t* byte_offsets)

cdef enum:
    MOST_LANES = 8
    # A frame multiplies a significand by 0.7 to 4.3, so between rescalings it stays within 2^-34
    # and 2^136. A term with an exponent this far below another's can then never count.
    FRAMES_PER_RESCALING = 64
    NEGLIGIBLE = -500


cdef cppclass Scaled[V]:
    V significand
    V exponent  # Minus infinity for a probability of 0.

ctypedef Scaled[f64] Probability


cdef inline Probability scaled(f64 significand, f64 exponent) noexcept nogil:
    cdef Probability p
    p.significand, p.exponent = significand, exponent
    return p


cdef inline f64 power_of_two(f64 exponent) noexcept nogil:
    """No less than 2^NEGLIGIBLE, which is also the result for NaN."""
    exponent = at_least(splat(exponent, <double>NEGLIGIBLE), exponent)
    return low_bits_to_exponent(exponent + (rounding_shift(exponent) + exponent_bias(exponent)))


cdef inline f64 as_float(Probability p) noexcept nogil:
    cdef f64 power = power_of_two(smaller(p.exponent, 1023.0))
    return where(p.exponent > <double>NEGLIGIBLE, p.significand * power, 0.0)


cdef inline Probability from_logarithm(f64 x) noexcept nogil:
    cdef f64 n = rounded(x * 1.4426950408889634)
    cdef f64 r = minus_mul_add(n, ln2_tail(x), minus_mul_add(n, ln2_head(x), x))
    r = where(magnitude(r) < 0.35, r, 0.0)  # Else x is infinite, or too large to have a fraction.
    return scaled(mul_add(exp_series(r, r * r), r * r, r) + 1.0, n)


cdef inline Probability plus(Probability a, Probability b) noexcept nogil:
    cdef f64 ratio = power_of_two(minus_magnitude(a.exponent - b.exponent))
    cdef f64 significand = where(
        a.exponent < b.exponent,
        mul_add(a.significand, ratio, b.significand), mul_add(b.significand, ratio, a.significand),
    )
    return scaled(significand, larger(a.exponent, b.exponent))


cdef inline Probability times(Probability a, Probability b) noexcept nogil:
    return scaled(a.significand * b.significand, a.exponent + b.exponent)


cdef inline void rescale(Probability* states, Py_ssize_t count) noexcept nogil:
    cdef f64 shift
    cdef Py_ssize_t step
    for step in range(count):
        states[step].significand = frexp_normal(states[step].significand, &shift)
        states[step].exponent = states[step].exponent + shift


cdef inline Probability neighbours(const Probability* p, int lanes_up) noexcept nogil:
    """Moved by 1 or -1 lanes, with a probability of 0 coming in.

    A lane at a time, as a load that straddles two recent stores would wait for them to finish.
    """
    cdef Py_ssize_t offsets[<int>MOST_LANES]
    cdef f64 exponent
    cdef int lanes = width(exponent), lane
    for lane in range(lanes):
        offsets[lane] = ((lane - lanes_up) & (lanes - 1)) * sizeof(double)
    exponent = gather(<const double*>&p.exponent, offsets)
    return scaled(
        gather(<const double*>&p.significand, offsets),
        where(lane_numbers(exponent) == (0.0 if lanes_up == 1 else lanes - 1), -INFINITY, exponent),
    )


cdef inline Probability transition(
    Probability* blank, Probability label, Probability neighbour, f64 differs
) noexcept nogil:
    """What reaches a label, and in `blank` what reaches that, before the frame's emissions.

    Only a label that `differs` from its neighbour can be reached without the blank between them.
    """
    cdef Probability old = blank[0], new = plus(old, neighbour)
    blank[0] = new
    return plus(label, scaled(
        where(differs != 0.0, new.significand, old.significand),
        where(differs != 0.0, new.exponent, old.exponent),
    ))
