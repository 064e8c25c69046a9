# A row's sum of y log(y), or of y log(y / p), with the check of its probabilities in the same pass.
#
# A logarithm is too long a chain for a CPU to overlap with the next. So a strip of steps has three
# loops: up to the division, the series, and the sum.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.loops.rows.partials cimport (
    STRIP, Partials, Strip, add_strip, clear_partials, folded_step, store_partial_sum, sums_of,
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, Walk, enter, get, members, of_member, prefetch_upcoming, private_copy, put_result,
    weighted,
)
from fastloss._kernels.loops.sums cimport Sum, empty_sum
from fastloss._kernels.math.arithmetic cimport div_or_zero
from fastloss._kernels.math.exponents cimport frexp_normal
from fastloss._kernels.math.log cimport atanh_series, long_atanh_series
from fastloss._kernels.math.log_ratio cimport reduced_ratio
from fastloss._kernels.math.polynomials cimport padded_square
from fastloss._kernels.simd cimport *


cdef inline FastLanes sum_logarithms(
    Walk* walk, Rows[FastLanes]* rows, const void* truth, const void* pred, void* grad,
    bint of_ratio, bint checks,
) noexcept nogil:
    """`grad` takes that of KL, or else of the entropy. `checks` makes an unusual row's sum NaN."""
    cdef Rows[FastLanes] room
    rows = private_copy(rows, &room)
    cdef FastLanes one = rows.zero + 1.0, factors = weighted(rows, one)
    cdef FastLanes factor, signs, y, p, s, w, exponent, x
    cdef Strip[FastLanes] terms, exponents  # A logarithm is 2 atanh(s) + exponent log(2).
    cdef Sum[FastLanes] total
    cdef Partials[FastLanes] sums
    cdef Py_ssize_t member, first, step, stop
    clear_partials(walk, rows, &sums)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        total, factor = empty_sum(one), of_member(walk, rows, &factors)
        signs, stop = rows.zero, 0
        while stop < rows.steps:
            first, stop = stop, min(stop + STRIP, rows.steps)
            for step in range(first, stop):
                y = get(walk, rows, truth, step, rows.zero)
                signs = with_signs_of(signs, y)
                if of_ratio:
                    p = get(walk, rows, pred, step, one)
                    signs, s = with_signs_of(signs, p), reduced_ratio(y, p, &exponent)
                    x = 49.0 - exponent  # A larger ratio may be to a p of 0.
                    signs = or_bits(signs, x)
                else:
                    x = frexp_normal(y * 18014398509481984.0, &exponent)
                    s, exponent = (x - 1.0) / (x + 1.0), exponent - 54.0
                terms.steps[step - first], exponents.steps[step - first] = s, exponent
            for step in range(first, stop):
                prefetch_upcoming(walk, rows, step)
                s, exponent = terms.steps[step - first], exponents.steps[step - first]
                w, y = padded_square(s), get(walk, rows, truth, step, rows.zero)
                x = long_atanh_series(w) if of_ratio else atanh_series(w)
                x = mul_add(exponent, 0.6931471805599453, mul_add(x, s * w, s + s))
                terms.steps[step - first] = y * x
                if not grad:
                    continue
                if of_ratio:
                    x = div_or_zero(-y, get(walk, rows, pred, step, one))
                else:
                    x = where(y == 0.0, INFINITY, -1.0 - x)
                put_result(walk, rows, grad, step, factor * x)
            add_strip(walk, one, &terms, stop - first, &total)
        if checks:
            x = where(times_sign(one, signs) > 0.0, rows.zero, NAN)
            total.head = total.head + folded_step(walk, x)
        store_partial_sum(walk, rows, &total, &sums)
    return sums_of(walk, rows, &sums)
