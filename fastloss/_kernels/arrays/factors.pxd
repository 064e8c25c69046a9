# What the driver does to a block's weights, targets and gradient, so that no kernel has to.

from libc.math cimport NAN

from fastloss._kernels.arrays.planes cimport FLOAT32, FLOAT64, Kind, Plane, Sizes
from fastloss._kernels.block cimport DOUBLE, SINGLE, WEIGHT, WEIGHT_VALUE, Block, Fault
from fastloss._kernels.loops.domains cimport is_fault
from fastloss._kernels.loops.sums cimport Sum, accumulate, empty_sum, grand_total
from fastloss._kernels.simd cimport *

ctypedef fused Float:
    float
    double
    extended


cdef inline void zero_where(Float* weights, const char* mask, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef Float zero = 0, weight
    for i in range(count):
        weight = weights[i]
        weights[i] = zero if (<const Float*>mask)[i] != zero else weight


cdef inline void apply_mask(
    Kind kind, char* weights, const char* mask, Py_ssize_t count
) noexcept nogil:
    if kind == FLOAT32:
        zero_where(<float*>weights, mask, count)
    elif kind == FLOAT64:
        zero_where(<double*>weights, mask, count)
    else:
        zero_where(<extended*>weights, mask, count)


cdef inline void scale_all(Float* data, double factor, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        data[i] = <Float>(data[i] * factor)


cdef inline void scale(Kind kind, char* data, double factor, Py_ssize_t count) noexcept nogil:
    if kind == FLOAT32:
        scale_all(<float*>data, factor, count)
    elif kind == FLOAT64:
        scale_all(<double*>data, factor, count)
    else:
        scale_all(<extended*>data, factor, count)


cdef inline void multiply_all(
    Float* data, const char* factors, bint each_its_own, Py_ssize_t count
) noexcept nogil:
    cdef Float zero = 0, x, product, first = (<const Float*>factors)[0]
    cdef Py_ssize_t i
    for i in range(count if each_its_own else 0):
        x = data[i]
        product = x * (<const Float*>factors)[i]
        data[i] = x if x == zero else product
    for i in range(0 if each_its_own else count):
        x = data[i]
        product = x * first
        data[i] = x if x == zero else product


cdef inline void multiply(
    Kind kind, char* data, const char* factors, bint each_its_own, Py_ssize_t count
) noexcept nogil:
    if kind == FLOAT32:
        multiply_all(<float*>data, factors, each_its_own, count)
    elif kind == FLOAT64:
        multiply_all(<double*>data, factors, each_its_own, count)
    else:
        multiply_all(<extended*>data, factors, each_its_own, count)


cdef inline void clamp_line(Float* data, Py_ssize_t count, double slack) noexcept nogil:
    cdef Float zero = 0, one = 1, low = -slack, high = 1 + slack, x
    cdef Py_ssize_t i
    for i in range(count):
        x = data[i]
        x = zero if (x < zero) & (x >= low) else x
        data[i] = one if (x > one) & (x <= high) else x


cdef inline void clamp(
    Plane plane, Py_ssize_t rows, Py_ssize_t columns, double slack
) noexcept nogil:
    for _ in range(rows):
        if plane.kind == FLOAT32:
            clamp_line(<float*>plane.data, columns, slack)
        elif plane.kind == FLOAT64:
            clamp_line(<double*>plane.data, columns, slack)
        else:
            clamp_line(<extended*>plane.data, columns, slack)
        plane.data += plane.row_stride


cdef inline void measure_all(
    FastLanes like, const char* data, Py_ssize_t count, Sizes* sizes
) noexcept nogil:
    cdef FastLanes least = splat(like, sizes.least), largest = splat(like, sizes.largest), x, y
    cdef Py_ssize_t at = 0, step = width(like)
    while at < count:
        if at + 2 * step <= count:
            x, y = magnitude(load(like, data, at)), magnitude(load(like, data, at + step))
            at += 2 * step
        else:
            x = broadcast(like, data, at)
            x = y = magnitude(load_first(x, data, at, min(step, count - at)))
            at += step
        # These comparisons pass over a NaN.
        x, y = where(x == x, x, y), where(y == y, y, x)
        least = where(smaller(x, y) < least, smaller(x, y), least)
        largest = where(larger(x, y) > largest, larger(x, y), largest)
    sizes.least = -first_lane(largest_lane(-least))
    sizes.largest = first_lane(largest_lane(largest))


cdef inline void measure(
    Kind kind, const char* data, Py_ssize_t count, Sizes* sizes
) noexcept nogil:
    cdef f32 single
    cdef f64 double_
    if kind == FLOAT32:
        measure_all(single, data, count, sizes)
    else:
        measure_all(double_, data, count, sizes)


cdef inline void sum_fast(FastLanes like, Block* block) noexcept nogil:
    cdef const void* weights = block.at[<int>WEIGHT]
    cdef FastLanes zero = splat(like, 0.0), least = zero, a, b, c, d
    cdef Sum[FastLanes] mass = empty_sum(like)
    cdef Py_ssize_t at = 0, step = width(like)
    while at + 4 * step <= block.count:
        a, b = load(like, weights, at), load(like, weights, at + step)
        c, d = load(like, weights, at + 2 * step), load(like, weights, at + 3 * step)
        least = smaller(least, smaller(smaller(a, b), smaller(c, d)))
        accumulate((a + b) + (c + d), &mass)
        at += 4 * step
    while at < block.count:
        a = load_first(zero, weights, at, min(step, block.count - at))
        least = smaller(least, a)
        accumulate(a, &mass)
        at += step
    block.mass = NAN if any_lane(least < 0.0) else grand_total(like, &mass)


cdef inline void sum_weights(const void* parameters, Block* block) noexcept nogil:
    """A `BlockKernel` with no loss: it validates the weights and gives their mass."""
    cdef f32 single
    cdef f64 double_
    cdef wide weight
    cdef Sum[wide] mass = empty_sum(weight)
    cdef Py_ssize_t at
    block.total = 0
    if block.precision == SINGLE:
        sum_fast(single, block)
    elif block.precision == DOUBLE:
        sum_fast(double_, block)
    else:
        for at in range(block.count):
            weight = load(weight, block.at[<int>WEIGHT], at)
            if is_fault(WEIGHT_VALUE, weight):
                block.fault = Fault(WEIGHT_VALUE, WEIGHT, at, 0)
                return
            accumulate(weight, &mass)
        block.mass = grand_total(weight, &mass)
