# The loop over a block's groups of rows: weights, labels, skipped samples, limits and totals.
#
# losses/table.py gives a family its `Settings`. The family's template defines the function
#
#     Lanes group_losses(const Settings* settings, Walk* walk, Rows[Lanes]* rows)
#
# which validates the arrays that it reads, writes the derivatives, and returns the unweighted
# losses. Its `run` calls `run_block`.
#
# Passes over classes, here and in the other templates, are not declared inline. The compiler still
# inlines those with one caller, but late, which halves the time of a build.

from libc.math cimport INFINITY, NAN, isfinite

from fastloss._kernels.block cimport (
    CLASS_LABEL, DOUBLE, GRAD, HESS, SINGLE, TRUTH, VALUES, WEIGHT, WEIGHT_VALUE, Block, Domain,
    Fault, Slot, column_at,
)
from fastloss._kernels.loops.rows.walk cimport (
    ClassLanes, Rows, SampleLanes, Walk, all_live, enter, get, get_samples, members, of_member, put,
    put_samples, redo_samples,
)
from fastloss._kernels.loops.sums cimport Sum, accumulate, empty_sum, grand_total
from fastloss._kernels.math.arithmetic cimport by_precision, smallest_normal
from fastloss._kernels.simd cimport *


cdef inline bint refuse(
    Rows[Lanes]* rows, Domain domain, Slot slot, Py_ssize_t class_index
) noexcept nogil:
    """Fast lanes only stop; `wide` then finds the sample."""
    rows.failed = True
    if Lanes is wide:
        rows.block.fault = Fault(domain, slot, rows.sample, class_index)
    return False


cdef inline bint read_weights_and_labels(Rows[Lanes]* rows, Lanes* ignored) noexcept nogil:
    """False if no sample is to be computed. `ignored` is the index to skip, or NULL."""
    cdef bint all_count = True
    cdef Lanes given
    cdef Mask[Lanes] valid
    rows.weight = splat(given, 1.0)
    if rows.block.at[<int>WEIGHT]:
        rows.weight, all_count = get_samples(rows, WEIGHT, rows.zero), False
        if not all_lanes((rows.weight >= 0.0) & (rows.weight < INFINITY)):
            return refuse(rows, WEIGHT_VALUE, WEIGHT, 0)
    elif unlikely(rows.filled < width(given)):
        rows.weight = where(lane_numbers(given) < <double>rows.filled, 1.0, rows.zero)
        all_count = False
    if rows.block.labelled:
        # The nearest class, so that even a skipped sample's label is safe as an index.
        given = get_samples(rows, TRUTH, rows.zero)
        rows.label = where(given > 0.0, rounded(smaller(given, rows.last_class)), 0.0)
        valid = rows.label == given
        if ignored:
            rows.weight, all_count = where(given == ignored[0], 0.0, rows.weight), False
        if not (all_lanes(valid) or all_lanes(valid | (rows.weight == 0.0))):
            return refuse(rows, CLASS_LABEL, TRUTH, 0)
    rows.live = rows.weight != 0.0
    rows.live_bits = first_bits(width(given)) if all_count else mask_bits(rows.live)
    return rows.live_bits != 0


cdef inline bint set_factors(
    Rows[Lanes]* rows, Lanes scale, Lanes scale_error, Lanes* unlift
) noexcept nogil:
    """True if some are lifted, and the derivatives must be multiplied by `unlift` afterwards.

    A factor near the subnormal numbers would lose digits, although its product may be ordinary.
    """
    cdef Lanes weight = rows.weight, light = by_precision(scale, 2.0 ** -60, 2.0 ** -500)
    cdef bint lifts = False
    if Lanes is not wide and rows.block.at[<int>WEIGHT]:
        lifts = any_lane(rows.live & (weight * magnitude(scale) < light) & (scale != 0.0))
        if unlikely(lifts):
            unlift[0] = where(weight * magnitude(scale) < light, light, 1.0)
            weight = weight / unlift[0]
            redo_samples(rows, weight * magnitude(scale) < smallest_normal(scale))
    rows.factor, rows.factor_error = weight * scale, weight * scale_error
    return lifts


cdef void finish_derivative(
    Walk* walk, Rows[Lanes]* rows, void* array, Lanes* unlift
) noexcept nogil:
    """Fills the rows that no pass has written, and undoes the lifting of light weights."""
    cdef Py_ssize_t member, step
    cdef Lanes x
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member) or not rows.live_bits:
            x = of_member(walk, rows, &rows.limit)
            for step in range(rows.steps):
                put(walk, rows, array, step, x)
        elif unlift:
            x = of_member(walk, rows, unlift)
            for step in range(rows.steps):
                put(walk, rows, array, step, get(walk, rows, array, step, x) * x)


cdef inline void begin(Walk* walk, Lanes like, Rows[Lanes]* rows) noexcept nogil:
    rows.zero = rows.label = rows.limit = splat(like, 0.0)
    rows.mass, rows.last_class = splat(like, 1.0), splat(like, rows.block.classes - 1)
    rows.failed = rows.has_limits = False
    rows.failure = &rows.failed
    rows.sample = rows.group_start = 0
    if Walk is ClassLanes:
        rows.stride = width(like)
        rows.whole_steps = rows.block.classes // width(like)
        rows.tail = rows.block.classes % width(like)
        rows.steps = rows.whole_steps + (rows.tail > 0)
    else:
        rows.stride = rows.block.pitch
        rows.steps = rows.whole_steps = rows.block.classes
        rows.tail = 0


cdef inline void advance(Walk* walk, Rows[Lanes]* rows, Py_ssize_t* tile_end) noexcept nogil:
    rows.sample += width(rows.zero)
    rows.group_start += width(rows.zero)
    if Walk is ClassLanes or rows.sample == tile_end[0]:
        tile_end[0] += rows.stride
        rows.group_start = rows.sample * rows.block.classes


cdef void run_groups(const Settings* given, Walk* walk, Lanes* tag, Block* block) noexcept nogil:
    # Local copies, which the compiler knows that stores to the arrays cannot change.
    cdef Settings settings = given[0]
    cdef Rows[Lanes] rows
    rows.block = block[0]
    cdef Lanes like, value, unlift
    begin(walk, like, &rows)
    cdef Lanes scale = splat(like, block.scale), ignored = splat(like, block.ignore_index)
    cdef Lanes scale_error = splat(like, block.scale - first_lane(scale)), limits = rows.zero
    cdef Sum[Lanes] total = empty_sum(like), mass = empty_sum(like)
    # An array used where it lies is one tile, even if its classes overlap, as sliding windows do.
    cdef Py_ssize_t tile_end = block.pitch if block.padded else 0
    cdef bint ignores = block.ignore_index == block.ignore_index, lifted, met_limits = False
    cdef bint has_masses = ignores or block.at[<int>WEIGHT] != NULL or block.class_weight != NULL
    cdef int slot, column
    while rows.sample < rows.block.count:
        rows.filled = min(width(like), rows.block.count - rows.sample)
        if Walk is SampleLanes and not rows.block.padded and rows.filled < width(like):
            rows.whole_steps, rows.tail = 0, rows.filled
        value, lifted = rows.zero, False
        if read_weights_and_labels(&rows, &ignored if ignores else <Lanes*>NULL):
            lifted = set_factors(&rows, scale, scale_error, &unlift)
            value = group_losses(&settings, walk, &rows)
            value = where(rows.live, rows.weight * value, 0.0)
        if unlikely(rows.failed):
            block.total, block.fault = NAN, rows.block.fault
            return
        if lifted or not (all_live(&rows) or (Walk is SampleLanes and rows.live_bits)):
            for slot in range(<int>GRAD, <int>HESS + 1):
                for column in range(settings.predictions if rows.block.at[slot] else 0):
                    finish_derivative(
                        walk, &rows, column_at(block, <Slot>slot, column),
                        &unlift if lifted else <Lanes*>NULL,
                    )
        if unlikely(rows.has_limits):
            # Summed apart, so that an overflow among the other samples still shows.
            accumulate(folded(where(rows.limit == 0.0, value, 0.0)), &total)
            value = where(rows.limit == 0.0, value, rows.limit)
            limits, met_limits = limits + rows.limit, True
            rows.limit, rows.has_limits = rows.zero, False
        else:
            accumulate(folded(value), &total)
        put_samples(&rows, VALUES, value)
        if has_masses:
            accumulate(folded(where(rows.weight != 0.0, rows.weight * rows.mass, 0.0)), &mass)
        advance(walk, &rows, &tile_end)
    block.total = grand_total(like, &total)
    block.mass = grand_total(like, &mass) if has_masses else block.count
    if met_limits and (Lanes is wide or (isfinite(block.total) and isfinite(block.mass))):
        block.total += first_lane(sum_of_lanes(folded(limits)))
        block.met_limits = True


cdef inline void run_either_walk(
    const Settings* settings, FastLanes* tag, Block* block
) noexcept nogil:
    if block.pitch:
        run_groups(settings, <SampleLanes*>NULL, tag, block)
    else:
        run_groups(settings, <ClassLanes*>NULL, tag, block)


cdef void run_block(const Settings* settings, Block* block) noexcept nogil:
    if block.precision == SINGLE:
        run_either_walk(settings, <f32*>NULL, block)
    elif block.precision == DOUBLE:
        run_either_walk(settings, <f64*>NULL, block)
    else:
        run_groups(settings, <ClassLanes*>NULL, <wide*>NULL, block)
