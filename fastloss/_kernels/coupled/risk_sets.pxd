# The two sums that Cox's likelihood is made of, in linear time and without a subtraction: over the
# rows at risk at each event, and over the events at which each row is at risk.
#
# Rows stand by stratum and then by time, with events first among equal times. A row *outlives* the
# events from its entry up to its exit, which leaves out its own and those tied with it. In a tie of
# d, the rows count in the r-th event's risk set with Efron's fraction 1 - r/d, or with Breslow's 1.
#
# Arrays are indexed by the numbers that rows and events have in the whole data.

from libc.stdint cimport uint8_t, uint32_t

from fastloss._kernels.coupled.ranges cimport (
    Ranges, add_to_ranges, has_full_table, range_scratch, sum_of_range, tabulate
)
from fastloss._kernels.coupled.scaled cimport Number, number, plain

# Where a stratum starts. One more follows the last stratum.
cdef struct Start:
    uint32_t row
    uint32_t event
    uint32_t tie
    uint32_t time  # Among the distinct times of events.

cdef struct Tie:  # Of two or more events, whose rows are adjacent.
    uint32_t event
    uint32_t size

cdef struct RiskSets:
    # If all rows are at risk from the first event on, `entries` is NULL and `exits` counts events.
    # Otherwise both count distinct times, and `times` stands in for `survivors`.
    const uint32_t* entries
    const uint32_t* exits
    const uint32_t* survivors  # By event: the first row that outlives it.
    const uint32_t* times  # By event.
    const uint32_t* event_rows
    const uint8_t* untied
    const Tie* ties
    bint efron
    const Start* first  # The strata in hand.
    const Start* end


cdef inline Ranges ranges_of(const RiskSets* sets) noexcept nogil:
    cdef Start first = sets.first[0], end = sets.end[0]
    return Ranges(
        sets.entries + first.row, sets.exits + first.row, end.row - first.row,
        first.time, end.time - first.time,
    )


cdef inline Py_ssize_t sums_scratch(const RiskSets* sets, Start first, Start end) noexcept nogil:
    """In numbers, for either sum over these strata."""
    cdef Py_ssize_t times = end.time - first.time
    if sets.entries:
        return times + range_scratch(times, end.row - first.row) + 1
    return end.event - first.event + 1


cdef inline Number add_to_running(Number x, Number* head, Number* error) noexcept nogil:
    """The new sum. Keeping the rounding errors apart stops it from drifting with length."""
    cdef Number before = head[0]
    head[0] = before + x
    if Number is double:
        error[0] += x - (head[0] - before)
        return head[0] + error[0]
    else:
        return head[0]


cdef inline Number sum_of(Number* terms, Py_ssize_t n) noexcept nogil:
    cdef Number head = terms[0], error = number(head, 0)
    cdef Py_ssize_t i
    for i in range(1, n):
        add_to_running(terms[i], &head, &error)
    return head + error


cdef inline void sum_over_rows(
    const RiskSets* sets, Number* by_row, Number* by_event, Number* spare_rows, Number* scratch
) noexcept nogil:
    """For each event, the sum over its risk set, but without the row of an untied event itself."""
    cdef const Start* stratum = sets.first
    cdef Py_ssize_t i, j, row
    cdef Number head, error, zero = number(by_row[stratum.row], 0)
    cdef Ranges ranges
    cdef Tie tie
    cdef double step
    if sets.entries:
        ranges = ranges_of(sets)
        add_to_ranges(ranges, by_row + stratum.row, scratch, scratch + ranges.places)
        for j in range(stratum.event, sets.end.event):
            by_event[j] = scratch[sets.times[j] - ranges.origin]
    while not sets.entries and stratum != sets.end:
        head = error = zero
        spare_rows[stratum[1].row] = zero
        for i in range(<Py_ssize_t>stratum[1].row - 1, <Py_ssize_t>stratum.row, -1):
            spare_rows[i] = add_to_running(by_row[i], &head, &error)
        for j in range(stratum.event, stratum[1].event):
            by_event[j] = spare_rows[sets.survivors[j]]
        stratum += 1
    for i in range(sets.first.tie, sets.end.tie):
        tie = sets.ties[i]
        row, step = sets.event_rows[tie.event], 1.0 / tie.size
        head = sum_of(by_row + row, tie.size)
        for j in range(tie.size):
            by_event[tie.event + j] = by_event[tie.event + j] + head * fraction(sets, tie, j, step)


cdef inline double fraction(
    const RiskSets* sets, Tie tie, Py_ssize_t rank, double step
) noexcept nogil:
    return <int>(tie.size - rank) * step if sets.efron else 1.0


cdef inline double times_risk(Number total, Number risk, bint squared) noexcept nogil:
    return plain(total * risk * risk if squared else total * risk)


cdef inline void sum_over_events(
    const RiskSets* sets, Number* by_event, Number* risks, bint squared, double* by_row,
    Number* scratch,
) noexcept nogil:
    """The transpose of `sum_over_rows`, times each row's risk. `squared` is of both factors."""
    cdef const Start* stratum = sets.first
    cdef Py_ssize_t i, j, row = stratum.row, origin = stratum.event
    cdef Number head, error, zero = number(risks[row], 0)
    cdef Ranges ranges
    cdef Tie tie
    cdef double step, part
    cdef bint is_full
    if sets.entries:
        ranges = ranges_of(sets)
        for j in range(origin, sets.end.event):
            scratch[sets.times[j] - ranges.origin] = by_event[j]
        for i in range(stratum.tie, sets.end.tie):
            tie = sets.ties[i]
            scratch[sets.times[tie.event] - ranges.origin] = sum_of(by_event + tie.event, tie.size)
        tabulate(ranges, scratch, scratch + ranges.places)
        is_full = has_full_table(ranges)
        for i in range(ranges.count):
            head = sum_of_range(ranges, is_full, i, scratch, scratch + ranges.places)
            by_row[row + i] = times_risk(head, risks[row + i], squared)
    while not sets.entries and stratum != sets.end:
        head = error = zero
        scratch[0], origin = zero, stratum.event
        for j in range(stratum[1].event - origin):
            scratch[j + 1] = add_to_running(by_event[origin + j], &head, &error)
        for i in range(stratum.row, stratum[1].row):
            by_row[i] = times_risk(scratch[sets.exits[i] - origin], risks[i], squared)
        stratum += 1
    for i in range(sets.first.tie, sets.end.tie):
        tie = sets.ties[i]
        row, step = sets.event_rows[tie.event], 1.0 / tie.size
        head = error = zero
        for j in range(tie.size):
            part = fraction(sets, tie, j, step)
            part = part * part if squared else part
            add_to_running(by_event[tie.event + j] * part, &head, &error)
        head = head + error
        for j in range(row, row + tie.size):
            by_row[j] += times_risk(head, risks[j], squared)
