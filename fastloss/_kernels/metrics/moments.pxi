# Means and variances that can be merged: in doubles, or in long doubles where those lose range.

ctypedef long double long_double

ctypedef fused Number:
    double
    long_double

ctypedef fused Numbers:
    double
    long_double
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
    MOST_LISTED = 64  # Python is faster on lists for a few outputs, and on arrays for many.


cdef inline Number size_of(Number x) noexcept nogil:
    if Number is double:
        return fabs(x)
    else:
        return fabsl(x)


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


cdef void merge_moments(Number* tag, Moments[Number]* a, Moments[Number]* b) noexcept nogil:
    merge_spread(a.weight, &a.truth, b.weight, b.truth)
    merge_spread(a.weight, &a.residual, b.weight, b.residual)
    a.weight += b.weight
    a.squared_error += b.squared_error


cdef inline void sum_up(Numbers* summary, Moments[Numbers]* m) noexcept nogil:
    summary[0] = m.squared_error / m.weight
    summary[1], summary[2] = variance(m.weight, &m.residual), variance(m.weight, &m.truth)
    summary[3] = mean_of(m.weight, &m.truth)


cdef inline bint holds_squares(f64 squares, f64 weight, f64 reach) noexcept nogil:
    """Whether neither this sum nor its mean has left the range of a double."""
    cdef f64 size = magnitude(squares)
    return all_lanes(
        ~is_faint(squares, weight) & (size * FAINT < smaller(magnitude(weight), 1.0))
        | (reach == 0.0) & (size == 0.0)
    )


cdef inline bint is_in_range(Moments[f64]* m) noexcept nogil:
    return (
        all_lanes((m.weight != 0.0) & (magnitude(m.weight) < INFINITY))
        and holds_squares(m.truth.second, m.weight, m.truth.reach)
        and holds_squares(m.residual.second, m.weight, m.residual.reach)
        and holds_squares(m.squared_error, m.weight, m.residual.reach + magnitude(m.residual.pivot))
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


cdef void add_moments(Chunk c, Moments[double]* total) noexcept nogil:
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


cdef void add_moments_widely(Chunk c, Moments[long_double]* total) noexcept nogil:
    """Each sample is a constant of its own, and is merged as one."""
    cdef Moments[long_double] one
    cdef Py_ssize_t i
    memset(&one, 0, sizeof(one))
    for i in range(c.n):
        one.weight = c.weights[i] if c.weights else 1
        one.truth.pivot, one.residual.pivot = c.truth[i], <long double>c.pred[i] - c.truth[i]
        one.squared_error = one.weight * one.residual.pivot * one.residual.pivot
        merge_moments(<long_double*>NULL, total, &one)


cdef inline bint is_wide(cnp.ndarray table) noexcept:
    return cnp.PyArray_TYPE(table) == cnp.NPY_LONGDOUBLE


cdef void* moments_in(cnp.ndarray table, Py_ssize_t columns) except NULL:
    return <void*>vector_data(table, cnp.PyArray_TYPE(table), columns * MOMENT_FIELDS)


cdef bint all_in_range(cnp.ndarray table) noexcept:
    cdef Py_ssize_t column, field
    cdef Moments[f64] m
    for column in range(table.shape[0]):
        for field in range(MOMENT_FIELDS):
            (<f64*>&m)[field] = broadcast(filled(0), table.data, column * MOMENT_FIELDS + field)
        if not is_in_range(&m):
            return False
    return True


cdef cnp.ndarray merged_as(Number* tag, int dtype, cnp.ndarray first, cnp.ndarray second):
    second = packed(second, dtype)  # Unpickling may leave it unaligned.
    cdef Py_ssize_t columns = len(first), column
    cdef cnp.ndarray table = cnp.PyArray_NewCopy(packed(first, dtype), cnp.NPY_CORDER)
    cdef void* total = moments_in(table, columns)
    cdef void* part = moments_in(second, columns)
    for column in range(columns):
        merge_moments(tag, <Moments[Number]*>total + column, <Moments[Number]*>part + column)
    return table


def merged_moments(cnp.ndarray first not None, cnp.ndarray second not None):
    """A new table, of long doubles if doubles cannot hold it."""
    if not (is_wide(first) or is_wide(second)):
        table = merged_as(<double*>NULL, cnp.NPY_DOUBLE, first, second)
        if all_in_range(table):
            return table
    return merged_as(<long_double*>NULL, cnp.NPY_LONGDOUBLE, first, second)


cdef void fill_summary(Number* summary, Moments[Number]* m, Py_ssize_t columns) noexcept:
    cdef Number[4] own
    cdef Py_ssize_t column, row
    for column in range(columns):
        sum_up(&own[0], m + column)
        for row in range(4):
            summary[row * columns + column] = own[row]


def summarise(cnp.ndarray table not None):
    """By column, the mean squared error, the residual's variance, and the truth's variance and
    mean. They keep the table's float type."""
    cdef int dtype = cnp.NPY_LONGDOUBLE if is_wide(table) else cnp.NPY_DOUBLE
    table = packed(table, dtype)
    cdef Py_ssize_t columns = len(table)
    cdef void* m = moments_in(table, columns)
    cdef cnp.ndarray summary = zeros(4, columns, dtype)
    if is_wide(table):
        fill_summary(<long_double*>summary.data, <Moments[long_double]*>m, columns)
        return summary
    fill_summary(<double*>summary.data, <Moments[double]*>m, columns)
    return cnp.PyArray_ToList(summary) if columns <= MOST_LISTED else summary
