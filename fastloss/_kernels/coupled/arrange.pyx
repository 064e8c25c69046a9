"""What `bind` does once: sorting each group's rows, and finding what each is compared with.

The arguments are private, checked arrays: `order` holds rows of the others, group by group.
"""

cimport numpy as cnp
from libc.math cimport M_LN2, exp2, expm1
from libc.stdint cimport INT64_MIN, int64_t, uint8_t, uint32_t, uint64_t

from fastloss._kernels.arrays.sorting cimport PAIR_SCRATCH, end_of_tie, key_of, sort_pairs, value_of
from fastloss._kernels.arrays.vectors cimport TASK, empty, pieces, run_tasks
from fastloss._kernels.coupled.columns cimport Column, Real, column_of, data_of
from fastloss._kernels.coupled.risk_sets cimport Start, Tie
from fastloss._kernels.loops.segments cimport Segment, SegmentCost, for_each_segment

cnp.import_array()

cdef enum:
    BATCH_ROWS = 1024
    SEARCHES = 64

cdef struct Times:
    const double* table  # Rows of (time, event) or (start, stop, event).
    Py_ssize_t columns
    Py_ssize_t* order
    int64_t* keys


cdef inline int64_t time_key(double time, bint censored) noexcept nogil:
    """A time has no sign, which leaves a bit to put events before the censored."""
    return <int64_t>(<uint64_t>key_of(time) << 1 | censored) ^ INT64_MIN


cdef void sort_by_time(void* context, Segment stratum) noexcept nogil:
    cdef const Times* times = <Times*>context
    cdef const double* stop
    cdef Py_ssize_t i
    for i in range(stratum.start, stratum.start + stratum.n):
        stop = times.table + (times.order[i] + 1) * times.columns - 2
        times.keys[i] = time_key(stop[0], stop[1] == 0)
    sort_pairs(times.keys + stratum.start, times.order + stratum.start, stratum.n, stratum.scratch)


cdef void find_entries(
    const Times* times, Py_ssize_t row, Py_ssize_t end, Py_ssize_t first, Py_ssize_t count,
    uint32_t* entries,
) noexcept nogil:
    """Among the `count` events' times from `first`. Binary searches run side by side to overlap."""
    cdef int64_t[SEARCHES] starts
    cdef const int64_t* keys = times.keys
    cdef Py_ssize_t n, left, half, i
    while row < end:
        n, left = min(<Py_ssize_t>SEARCHES, end - row), count + 1
        for i in range(n):
            starts[i], entries[row + i] = time_key(times.table[3 * times.order[row + i]], 1), first
        while left > 1:
            half = left // 2
            for i in range(n):
                entries[row + i] += half * (keys[entries[row + i] + half - 1] <= starts[i])
            left -= half
        row += n


def risk_sets(cnp.ndarray table, cnp.ndarray order, cnp.ndarray offsets):
    """Sorts `order` in place, and returns the arrays of risk_sets.pxd by name."""
    cdef Py_ssize_t n = len(order), count = len(offsets) - 1, s, i, j, stop
    cdef cnp.ndarray keys = empty(n, cnp.NPY_INT64)
    cdef Times times = Times(
        <const double*>data_of(table, cnp.NPY_DOUBLE), table.shape[1],
        <Py_ssize_t*>data_of(order, cnp.NPY_INTP), <int64_t*>keys.data,
    )
    for_each_segment(sort_by_time, &times, offsets, n, SegmentCost(20, PAIR_SCRATCH, 0))
    cdef bint late = times.columns == 3
    cdef Py_ssize_t events = n
    for i in range(n):
        events -= times.keys[i] & 1

    cdef cnp.ndarray entries = empty(n if late else 0, cnp.NPY_UINT32)
    cdef cnp.ndarray exits = empty(n, cnp.NPY_UINT32), untied = empty(events, cnp.NPY_UINT8)
    cdef cnp.ndarray event_rows = empty(events, cnp.NPY_UINT32)
    cdef cnp.ndarray survivors = empty(events, cnp.NPY_UINT32), ties = empty(events, cnp.NPY_UINT32)
    cdef cnp.ndarray strata = empty(4 * (count + 1), cnp.NPY_UINT32)
    cdef cnp.ndarray batches = empty(n // BATCH_ROWS + 2, cnp.NPY_INTP)
    cdef const Py_ssize_t* at = <const Py_ssize_t*>offsets.data
    cdef Py_ssize_t* batch = <Py_ssize_t*>batches.data
    cdef Py_ssize_t event = 0, tie = 0, time = 0, filled = 0, first
    batch[0] = 0
    with nogil:
        for s in range(count):
            (<Start*>strata.data)[s] = Start(at[s], event, tie, time)
            i, first = at[s], time
            while i < at[s + 1]:
                stop = end_of_tie(times.keys, i, at[s + 1])
                for j in range(i, stop):
                    (<uint32_t*>exits.data)[j] = time if late else event
                if not times.keys[i] & 1:
                    if stop - i > 1:
                        (<Tie*>ties.data)[tie] = Tie(event, stop - i)
                        tie += 1
                    for j in range(i, stop):
                        (<uint32_t*>event_rows.data)[event] = j
                        (<uint32_t*>survivors.data)[event] = time if late else stop
                        (<uint8_t*>untied.data)[event] = stop - i == 1
                        event += 1
                    times.keys[time] = times.keys[i]  # The events' times move to the front.
                    time += 1
                i = stop
            if late:
                find_entries(&times, at[s], at[s + 1], first, time - first, <uint32_t*>entries.data)
            if at[s + 1] - at[batch[filled]] >= BATCH_ROWS or s == count - 1:
                filled += 1
                batch[filled] = s + 1
        (<Start*>strata.data)[count] = Start(n, event, tie, time)
    return {
        "entries": entries if late else None,
        "exits": exits,
        "event_rows": event_rows,
        "survivors": None if late else survivors,
        "times": survivors if late else None,
        "untied": untied,
        "ties": ties[:2 * tie],
        "strata": strata,
        "batches": batches[:filled + 1],
        "batch_rows": offsets[batches[:filled + 1]],
    }


def are_plain(Py_ssize_t length, cnp.ndarray pred not None, v, grad, second):
    """Whether all but the Nones are contiguous vectors of this length, and of one float type."""
    cdef int dtype = cnp.PyArray_TYPE(pred)
    for array in (pred, v, grad, second):
        if array is not None and not (
            cnp.PyArray_CheckExact(array) and cnp.PyArray_TYPE(array) == dtype
            and cnp.PyArray_ISCARRAY_RO(array)
            and cnp.PyArray_NDIM(array) == 1 and cnp.PyArray_DIM(array, 0) == length
        ):
            return False
    return dtype == cnp.NPY_DOUBLE or dtype == cnp.NPY_FLOAT


cdef struct Taking:
    Column source
    Column target
    const uint32_t* places
    Py_ssize_t length
    Py_ssize_t count
    double fill


cdef inline void take_some(
    const Taking* job, const Real* source, Real* target, Py_ssize_t task
) noexcept nogil:
    cdef Real fill = <Real>job.fill
    cdef const uint32_t* places = job.places
    cdef Py_ssize_t length = job.length, i
    for i in range(task * TASK, min((task + 1) * TASK, job.count)):
        target[i] = (source + places[i] if places[i] < length else &fill)[0]


cdef void take_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Taking* job = <Taking*>context
    if job.source.is_single:
        take_some(job, <const float*>job.source.data, <float*>job.target.data, task)
    else:
        take_some(job, <const double*>job.source.data, <double*>job.target.data, task)


def take(cnp.ndarray source, cnp.ndarray places, double fill, cnp.ndarray out=None):
    """`source[places]`, on threads, with `fill` for a place beyond the end."""
    cdef Py_ssize_t length = cnp.PyArray_SIZE(source), count = cnp.PyArray_SIZE(places)
    out = empty(count, cnp.PyArray_TYPE(source)) if out is None else out
    cdef Taking job = Taking(
        column_of(source, length), column_of(out, count),
        <const uint32_t*>data_of(places, cnp.NPY_UINT32), length, count, fill,
    )
    if job.source.is_single != job.target.is_single:
        raise ValueError("out must have the type of the source")
    run_tasks(take_task, &job, pieces(count, TASK))
    return out


cdef struct Relevance:
    const double* labels
    const Py_ssize_t* order
    Py_ssize_t* sorted_order
    uint32_t* lower
    const double* discounts  # NULL, like the next two, unless pairs are weighed by NDCG.
    uint32_t* places
    double* gains


cdef void sort_by_relevance(void* context, Segment group) noexcept nogil:
    cdef const Relevance* job = <Relevance*>context
    cdef Py_ssize_t n = group.n, start = group.start, i, j, stop
    cdef int64_t* keys = <int64_t*>group.scratch
    cdef int64_t* rows = keys + n
    cdef double ideal = 0, gain = 0, label
    for i in range(n):
        keys[i], rows[i] = key_of(-job.labels[job.order[start + i]]), i
    sort_pairs(keys, rows, n, rows + n)
    i = 0
    while i < n:
        stop = end_of_tie(keys, i, n)
        if job.gains:  # 2^label - 1 over 2^(largest label), which cannot overflow.
            label = -value_of(keys[i])
            gain = -expm1(-M_LN2 * label) * exp2(label + value_of(keys[0]))
        for j in range(i, stop):
            job.sorted_order[start + j], job.lower[start + j] = job.order[start + rows[j]], stop
            if job.gains:
                job.places[start + rows[j]], job.gains[start + j] = j, gain
                ideal += gain * job.discounts[j]
        i = stop
    if ideal:
        for i in range(start, start + n):
            job.gains[i] /= ideal


def pairs(cnp.ndarray labels, cnp.ndarray order, cnp.ndarray offsets, cnp.ndarray discounts):
    """The order by falling relevance, and for each row the first of its group that is lower.

    With `discounts`, also the gains over the ideal DCG, and where each row of `order` has gone.
    """
    cdef Py_ssize_t n = len(order)
    cdef cnp.ndarray sorted_order = empty(n, cnp.NPY_INTP), lower = empty(n, cnp.NPY_UINT32)
    places = None if discounts is None else empty(n, cnp.NPY_UINT32)
    gains = None if discounts is None else empty(n, cnp.NPY_DOUBLE)
    cdef Relevance job = Relevance(
        <const double*>data_of(labels, cnp.NPY_DOUBLE),
        <const Py_ssize_t*>data_of(order, cnp.NPY_INTP),
        <Py_ssize_t*>sorted_order.data, <uint32_t*>lower.data,
        <const double*>data_of(discounts, cnp.NPY_DOUBLE),
        <uint32_t*>data_of(places, cnp.NPY_UINT32), <double*>data_of(gains, cnp.NPY_DOUBLE),
    )
    for_each_segment(sort_by_relevance, &job, offsets, n, SegmentCost(15, 16 + PAIR_SCRATCH, 0))
    return sorted_order, lower, gains, places
