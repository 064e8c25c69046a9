# CSR rows, in float64. One output is scalar work; several go across the lanes.

ctypedef fused Index:
    int32_t
    int64_t


cdef inline void request_row(
    const Index* indices, Py_ssize_t at, Py_ssize_t until, const double* table, size_t outputs,
    Py_ssize_t share,
) noexcept nogil:
    """Prefetch for a later entry, whose index may not have been checked yet."""
    cdef size_t offset
    if at < until:
        offset = <size_t>indices[at + SPARSE_AHEAD] * outputs * sizeof(double)
        prefetch(table, offset)
        if share > 1:
            prefetch(table, offset + (share - 1) * sizeof(double))


cdef bint single_scores(
    const Stored* values, const Index* indices, const SparseTile* tile, const double* parameters,
    double* scores,
) noexcept nogil:
    cdef size_t features = tile.features, first, second
    cdef double intercept = parameters[features] if tile.intercept else 0, even, odd
    cdef Py_ssize_t until = tile.prefetch_until, row, at, stop
    for row in range(tile.count):
        at, stop = tile.spans[row].start, tile.spans[row].stop
        even, odd = intercept, 0
        while at + 1 < stop:
            request_row(indices, at, until, parameters, 1, 1)
            request_row(indices, at + 1, until, parameters, 1, 1)
            first, second = indices[at], indices[at + 1]
            if first >= features or second >= features:
                return False
            even += values[at] * parameters[first]
            odd += values[at + 1] * parameters[second]
            at += 2
        if at < stop:
            first = indices[at]
            if first >= features:
                return False
            even += values[at] * parameters[first]
        scores[row] = even + odd
    return True


cdef void single_sums(
    const Stored* values, const Index* indices, const SparseTile* tile, const double* slopes,
    double* sums,
) noexcept nogil:
    cdef double slope, total = 0
    cdef Py_ssize_t until = tile.prefetch_until, row, at
    for row in range(tile.count):
        slope = slopes[row]
        total += slope
        for at in range(tile.spans[row].start, tile.spans[row].stop):
            request_row(indices, at, until, sums, 1, 1)
            sums[indices[at]] += values[at] * slope
    if tile.intercept:
        sums[tile.features] += total


cdef inline bint score_share(
    const Stored* values, const Index* indices, const SparseTile* tile, Span span,
    const double* parameters, double* scores, Py_ssize_t share, bint two,
) noexcept nogil:
    """`share` outputs of one row: `two` registers or one, of which the last may be part full."""
    cdef f64 zero = zeros[f64](NULL), head = zero, tail = zero, x
    cdef Py_ssize_t split = width(zero) if two else 0, outputs = tile.outputs, at
    cdef Py_ssize_t until = tile.prefetch_until
    cdef size_t features = tile.features, column
    if tile.intercept:
        if two:
            head = load(zero, parameters, features * outputs)
        tail = load_first(zero, parameters, features * outputs + split, share - split)
    for at in range(span.start, span.stop):
        request_row(indices, at, until, parameters, outputs, share)
        column = indices[at]
        if column >= features:
            return False
        x = splat(zero, values[at])
        if two:
            head = mul_add(x, load(zero, parameters, column * outputs), head)
        tail = mul_add(
            x, load_first(zero, parameters, column * outputs + split, share - split), tail
        )
    if two:
        store(head, scores, 0)
    store_first(tail, scores, split, share - split)
    return True


cdef inline void add_share(f64 x, f64 head, f64 tail, double* sums, bint two) noexcept nogil:
    cdef Py_ssize_t split = width(x) if two else 0
    if two:
        store(mul_add(x, head, load(x, sums, 0)), sums, 0)
    store(mul_add(x, tail, load(x, sums, split)), sums, split)


cdef inline void sum_share(
    const Stored* values, const Index* indices, const SparseTile* tile, Span span,
    const double* slopes, double* sums, Py_ssize_t share, bint two,
) noexcept nogil:
    cdef f64 zero = zeros[f64](NULL)
    cdef Py_ssize_t split = width(zero) if two else 0, outputs = tile.outputs, at
    cdef Py_ssize_t until = tile.prefetch_until
    cdef f64 head = load(zero, slopes, 0) if two else zero
    cdef f64 tail = load_first(zero, slopes, split, share - split)
    for at in range(span.start, span.stop):
        request_row(indices, at, until, sums, outputs, share)
        add_share(splat(zero, values[at]), head, tail, sums + indices[at] * outputs, two)
    if tile.intercept:
        add_share(zero + 1.0, head, tail, sums + tile.features * outputs, two)


cdef bint scores_of(
    const Stored* values, const Index* indices, const SparseTile* tile, const double* parameters,
    double* scores,
) noexcept nogil:
    cdef Py_ssize_t lanes = width(zeros[f64](NULL)), row, k, share
    cdef Span span
    if tile.outputs == 1:
        return single_scores(values, indices, tile, parameters, scores)
    for row in range(tile.count):
        span, k = tile.spans[row], 0
        while k < tile.outputs:
            share = min(2 * lanes, tile.outputs - k)
            if not (
                score_share(values, indices, tile, span, parameters + k, scores, share, True)
                if share > lanes else
                score_share(values, indices, tile, span, parameters + k, scores, share, False)
            ):
                return False
            scores += share
            k += share
    return True


cdef void sums_of(
    const Stored* values, const Index* indices, const SparseTile* tile, const double* slopes,
    double* sums,
) noexcept nogil:
    cdef Py_ssize_t lanes = width(zeros[f64](NULL)), row, k, share
    if tile.outputs == 1:
        single_sums(values, indices, tile, slopes, sums)
        return
    for row in range(tile.count):
        k = 0
        while k < tile.outputs:
            share = min(2 * lanes, tile.outputs - k)
            if share > lanes:
                sum_share(values, indices, tile, tile.spans[row], slopes, sums + k, share, True)
            else:
                sum_share(values, indices, tile, tile.spans[row], slopes, sums + k, share, False)
            slopes += share
            k += share


cdef bint sparse_scores(
    const SparseTile* t, const double* parameters, double* scores
) noexcept nogil:
    if t.value_kind == FLOAT32 and t.index_kind == INT32:
        return scores_of(<float*>t.values, <int32_t*>t.indices, t, parameters, scores)
    if t.value_kind == FLOAT32:
        return scores_of(<float*>t.values, <int64_t*>t.indices, t, parameters, scores)
    if t.index_kind == INT32:
        return scores_of(<double*>t.values, <int32_t*>t.indices, t, parameters, scores)
    return scores_of(<double*>t.values, <int64_t*>t.indices, t, parameters, scores)


cdef void sparse_sums(const SparseTile* t, const double* slopes, double* sums) noexcept nogil:
    if t.value_kind == FLOAT32 and t.index_kind == INT32:
        sums_of(<float*>t.values, <int32_t*>t.indices, t, slopes, sums)
    elif t.value_kind == FLOAT32:
        sums_of(<float*>t.values, <int64_t*>t.indices, t, slopes, sums)
    elif t.index_kind == INT32:
        sums_of(<double*>t.values, <int32_t*>t.indices, t, slopes, sums)
    else:
        sums_of(<double*>t.values, <int64_t*>t.indices, t, slopes, sums)
