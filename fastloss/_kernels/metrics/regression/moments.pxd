# Means and variances that can be merged: in doubles, or extended where those lose range.

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from fastloss._kernels.metrics.registers cimport filled, load_or, weights_at
from fastloss._kernels.metrics.regression.tiles cimport Chunk
from fastloss._kernels.simd cimport *
from fastloss._kernels.simd.extended cimport absolute

ctypedef fused Number:
    double
    extended

ctypedef fused Numbers:
    double
    extended
    f64

# Weighted sums of x - pivot and of its square. With the pivot close to the mean nothing cancels,
# and a constant has a spread of exactly 0.
cdef cppclass Spread[T]:
    T pivot
    T first
    T second
    T reach  # 0 only for a constant, which tells that from squares that underflowed.

cdef cppclass Moments[T]:
    T weight
    T squared_error
    Spread[T] truth
    Spread[T] residual

cdef enum:
    MOMENT_FIELDS = 10
    PLAIN_ADDS = 16  # In one part. Compensating every sum would take more registers than there are.


cdef inline Number size_of(Number x) noexcept nogil:
    if Number is double:
        return fabs(x)
    else:
        return absolute(x)


cdef inline Numbers mean_of(Numbers weight, Spread[Numbers]* spread) noexcept nogil:
    return spread.pivot + spread.first / weight


cdef inline Numbers variance(Numbers weight, Spread[Numbers]* spread) noexcept nogil:
    return (spread.second - spread.first / weight * spread.first) / weight


cdef inline void move_pivot(Number weight, Spread[Number]* spread, Number pivot) noexcept nogil:
    cdef Number shift = spread.pivot - pivot
    spread.second += shift * (2 * spread.first + weight * shift)
    spread.first += weight * shift
    spread.pivot = pivot


cdef inline void merge_spread(
    Number a_weight, Spread[Number]* a, Number b_weight, Spread[Number] b
) noexcept nogil:
    # Sizes, not signs, choose the pivot, so that weights that cancel cannot send it far away.
    cdef Number pivot = a.pivot, size = size_of(a_weight) + size_of(b_weight)
    if a_weight == 0:
        pivot = b.pivot if b_weight != 0 or b.second != 0 else a.pivot
    else:
        pivot += (b.pivot - a.pivot) * (size_of(b_weight) / size)
        a.reach += size_of(b.pivot - a.pivot)
    move_pivot(a_weight, a, pivot)
    move_pivot(b_weight, &b, pivot)
    a.first += b.first
    a.second += b.second
    a.reach += b.reach


cdef inline void merge_moments(Number* tag, Moments[Number]* a, Moments[Number]* b) noexcept nogil:
    merge_spread(a.weight, &a.truth, b.weight, b.truth)
    merge_spread(a.weight, &a.residual, b.weight, b.residual)
    a.weight += b.weight
    a.squared_error += b.squared_error


cdef inline void sum_up(Numbers* summary, Moments[Numbers]* m) noexcept nogil:
    summary[0] = m.squared_error / m.weight
    summary[1], summary[2] = variance(m.weight, &m.residual), variance(m.weight, &m.truth)
    summary[3] = mean_of(m.weight, &m.truth)


cdef inline Mask[f64] has_underflowed(f64 total, f64 weight, Py_ssize_t terms) noexcept nogil:
    """Whether underflow may have taken digits from a weighted sum, or from its mean."""
    return magnitude(total) < larger(magnitude(weight), <double>terms) * (16 * DBL_MIN)


cdef inline bint holds_squares(f64 squares, f64 weight, f64 reach, Py_ssize_t rows) noexcept nogil:
    """Whether neither this sum nor its mean has left the range of a double."""
    cdef f64 size = magnitude(squares)
    return all_lanes(
        ~has_underflowed(squares, weight, rows) & (size < smaller(magnitude(weight), 1.0) * 1e270)
        | (reach == 0.0) & (size == 0.0)
    )


cdef inline bint is_in_range(Moments[f64]* m, Py_ssize_t rows) noexcept nogil:
    cdef f64 residual_reach = m.residual.reach + magnitude(m.residual.pivot)
    return (
        all_lanes((m.weight != 0.0) & (magnitude(m.weight) < INFINITY))
        and holds_squares(m.truth.second, m.weight, m.truth.reach, rows)
        and holds_squares(m.residual.second, m.weight, m.residual.reach, rows)
        and holds_squares(m.squared_error, m.weight, residual_reach, rows)
    )


cdef inline Moments[f64] no_moments(f64 truth_pivot, f64 residual_pivot) noexcept nogil:
    cdef Moments[f64] m
    m.weight = m.squared_error = m.truth.first = m.truth.second = m.truth.reach = filled(0)
    m.residual = m.truth
    m.truth.pivot, m.residual.pivot = truth_pivot, residual_pivot
    return m


cdef inline void add_to_spread(f64 x, f64 weight, bint weighted, Spread[f64]* s) noexcept nogil:
    cdef f64 distance = x - s.pivot
    cdef f64 moment = weight * distance if weighted else distance
    s.first, s.second = s.first + moment, mul_add(moment, distance, s.second)
    s.reach = s.reach + magnitude(where(weight != 0.0, distance, 0.0) if weighted else distance)


cdef inline void add_samples(
    f64 y, f64 pred, f64 weight, bint weighted, Moments[f64]* m
) noexcept nogil:
    cdef f64 r = pred - y
    m.weight = m.weight + weight
    m.squared_error = mul_add(weight * r if weighted else r, r, m.squared_error)
    add_to_spread(y, weight, weighted, &m.truth)
    add_to_spread(r, weight, weighted, &m.residual)


cdef inline void add_spread(Spread[f64]* part, Spread[f64]* s) noexcept nogil:
    s.first, s.second, s.reach = s.first + part.first, s.second + part.second, s.reach + part.reach


cdef inline void add_part(Moments[f64]* part, Moments[f64]* m) noexcept nogil:
    """Both are about the same pivots."""
    m.weight, m.squared_error = m.weight + part.weight, m.squared_error + part.squared_error
    add_spread(&part.truth, &m.truth)
    add_spread(&part.residual, &m.residual)


cdef inline Spread[double] across_lanes(Spread[f64]* s, double pivot) noexcept nogil:
    cdef Spread[double] total
    total.pivot, total.reach = pivot, widened_sum(s.reach)
    total.first, total.second = widened_sum(s.first), widened_sum(s.second)
    return total


cdef inline Moments[double] moments_about(
    Chunk c, double truth_pivot, double residual_pivot
) noexcept nogil:
    cdef Moments[f64] m = no_moments(filled(truth_pivot), filled(residual_pivot)), part
    cdef Moments[double] total
    cdef f64 one = filled(1), y, pred
    cdef Py_ssize_t at = 0, stop
    while at < c.n:
        part, stop = no_moments(m.truth.pivot, m.residual.pivot), at + PLAIN_ADDS * width(one)
        if not c.weights and stop <= c.n:
            while at < stop:
                add_samples(load(one, c.truth, at), load(one, c.pred, at), one, False, &part)
                at += width(one)
        while at < min(stop, c.n):
            y = load_or(m.truth.pivot, c.truth, at, c.n)
            pred = load_or(m.truth.pivot, c.pred, at, c.n)
            add_samples(y, pred, weights_at(c.weights, at, c.n), True, &part)
            at += width(one)
        add_part(&part, &m)
    total.weight, total.squared_error = widened_sum(m.weight), widened_sum(m.squared_error)
    total.truth = across_lanes(&m.truth, truth_pivot)
    total.residual = across_lanes(&m.residual, residual_pivot)
    return total


cdef inline bint is_off_centre(Spread[double] spread, double weight) noexcept nogil:
    """Whether taking out the mean would cancel more than one bit."""
    return spread.first / weight * spread.first > 0.5 * spread.second > 0


cdef inline void add_moments(Chunk c, Moments[double]* total) noexcept nogil:
    # The mean so far is usually a good pivot. If it is not, the chunk is still in the cache.
    cdef double truth_pivot = total.truth.pivot, residual_pivot = total.residual.pivot
    cdef Moments[double] m
    cdef int _
    cdef Py_ssize_t i = 0
    if total.weight == 0:
        while c.weights and c.weights[i] == 0 and i + 1 < c.n:
            i += 1
        truth_pivot, residual_pivot = c.truth[i], c.pred[i] - c.truth[i]
    for _ in range(4):
        m = moments_about(c, truth_pivot, residual_pivot)
        if m.weight == 0 or not (
            is_off_centre(m.truth, m.weight) or is_off_centre(m.residual, m.weight)
        ):
            break
        truth_pivot, residual_pivot = mean_of(m.weight, &m.truth), mean_of(m.weight, &m.residual)
    merge_moments(<double*>NULL, total, &m)
    if total.weight > 0:
        move_pivot(total.weight, &total.truth, mean_of(total.weight, &total.truth))
        move_pivot(total.weight, &total.residual, mean_of(total.weight, &total.residual))


cdef inline void add_moments_widely(Chunk c, Moments[extended]* total) noexcept nogil:
    """Each sample is a constant of its own, and is merged as one."""
    cdef Moments[extended] one
    cdef Py_ssize_t i
    memset(&one, 0, sizeof(one))
    for i in range(c.n):
        one.weight = c.weights[i] if c.weights else 1
        one.truth.pivot, one.residual.pivot = c.truth[i], <extended>c.pred[i] - c.truth[i]
        one.squared_error = one.weight * one.residual.pivot * one.residual.pivot
        merge_moments(<extended*>NULL, total, &one)
