# The cosine distance and the triplet loss: a pass for the rows' lengths, and one for the rest.

from libc.math cimport INFINITY

from fastloss._kernels.block cimport DIRECTION, GRAD, HESS, PRED, TRUTH, Block, Slot, column_at
from fastloss._kernels.loops.rows.partials cimport (
    Partials, add_step, clear_partials, maxima_of, store_partial_max, store_partial_sum, sums_of
)
from fastloss._kernels.loops.rows.walk cimport (
    Rows, Walk, enter, get, members, of_member, prefetch_upcoming, private_copy, put_result,
    redo_samples, set_aside_as_nan, weighted,
)
from fastloss._kernels.loops.sums cimport Sum, empty_sum
from fastloss._kernels.math.arithmetic cimport by_precision, mul_or_redo
from fastloss._kernels.simd cimport *


cdef enum:
    RUN = 8  # Steps that are added plainly, before their sum joins a compensated one.


cdef inline Py_ssize_t runs_of(Rows[Lanes]* rows) noexcept nogil:
    return (rows.steps + RUN - 1) // RUN


cdef inline Py_ssize_t end_of_run(Rows[Lanes]* rows, Py_ssize_t run) noexcept nogil:
    return min((run + 1) * RUN, rows.steps)


cdef inline void fetch(
    Rows[Lanes]* rows, const void* array, Py_ssize_t step, Py_ssize_t groups_ahead
) noexcept nogil:
    """Both passes are too short to hide the memory alone, so each fetches for the other."""
    cdef Py_ssize_t ahead = groups_ahead * rows.filled * rows.block.classes
    prefetch_lanes(rows.zero, array, rows.start + step * rows.stride + ahead)


cdef Lanes worst_entries(
    Walk* walk, Rows[Lanes]* rows, const void* array, const void* origin
) noexcept nogil:
    """Of `array - origin`: 2 for a row with a NaN, 0 for a row of zeros, else 1."""
    cdef Partials[Lanes] ranks
    cdef Lanes rank, x
    cdef Py_ssize_t member, step
    clear_partials(walk, rows, &ranks)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            rank = rows.zero
            for step in range(rows.steps):
                x = get(walk, rows, array, step, rows.zero)
                if origin:
                    x = x - get(walk, rows, origin, step, rows.zero)
                rank = larger(rank, where(x != x, 2.0, where(x != 0.0, 1.0, rows.zero)))
            store_partial_max(walk, rows, rank, &ranks)
    return maxima_of(walk, rows, &ranks)


cdef inline Lanes length_of(
    Walk* walk, Rows[Lanes]* rows, Lanes squares, const void* array, const void* origin
) noexcept nogil:
    """Rows whose squares may have left the lanes' range go on to wider ones."""
    cdef Lanes largest = by_precision(squares, 2.0 ** 80, 2.0 ** 800), worst
    cdef Mask[Lanes] extreme = ~((squares < largest) & (squares * largest > 1.0))
    if unlikely(any_lane(extreme & rows.live)):
        worst = worst_entries(walk, rows, array, origin)
        set_aside_as_nan(rows, worst == 2.0)
        redo_samples(rows, extreme & (worst == 1.0))
    return root(squares)


cdef inline Lanes inverse_or_zero(Lanes length) noexcept nogil:
    return where(length > 0.0, 1.0 / length, 0.0)


cdef Lanes dot_products(
    Walk* walk, Rows[Lanes]* rows, const void* a, const void* b, Lanes* a_squares, Lanes* b_squares
) noexcept nogil:
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Partials[Lanes] all_ab, all_aa, all_bb
    cdef Sum[Lanes] ab, aa, bb
    cdef Lanes x, y, xy, xx, yy
    cdef Py_ssize_t member, run, step
    clear_partials(walk, rows, &all_ab)
    clear_partials(walk, rows, &all_aa)
    clear_partials(walk, rows, &all_bb)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        ab = aa = bb = empty_sum(x)
        for run in range(runs_of(rows)):
            xy = xx = yy = rows.zero
            for step in range(run * RUN, end_of_run(rows, run)):
                if rows.block.at[<int>GRAD]:
                    fetch(rows, rows.block.at[<int>GRAD], step, 0)
                else:
                    prefetch_upcoming(walk, rows, step)
                x, y = get(walk, rows, a, step, rows.zero), get(walk, rows, b, step, rows.zero)
                xy, xx, yy = mul_add(x, y, xy), mul_add(x, x, xx), mul_add(y, y, yy)
            add_step(walk, xy, &ab, run)
            add_step(walk, xx, &aa, run)
            add_step(walk, yy, &bb, run)
        store_partial_sum(walk, rows, &ab, &all_ab)
        store_partial_sum(walk, rows, &aa, &all_aa)
        store_partial_sum(walk, rows, &bb, &all_bb)
    a_squares[0], b_squares[0] = sums_of(walk, rows, &all_aa), sums_of(walk, rows, &all_bb)
    return sums_of(walk, rows, &all_ab)


cdef cppclass Angle[V]:
    V cosine
    V truth_scale  # Takes the vector to length 1, unless it is 0.
    V pred_scale
    V grad_scale


cdef Lanes squared_chords(Walk* walk, Rows[Lanes]* rows, Angle[Lanes]* angle) noexcept nogil:
    """Between the unit vectors: twice the loss, without its cancellation. Writes the gradient."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Partials[Lanes] chords
    cdef Sum[Lanes] total
    cdef Lanes cosine, truth_scale, pred_scale, grad_scale, y, p, part
    cdef Py_ssize_t member, run, step
    clear_partials(walk, rows, &chords)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        total, cosine = empty_sum(y), of_member(walk, rows, &angle.cosine)
        truth_scale = of_member(walk, rows, &angle.truth_scale)
        pred_scale = of_member(walk, rows, &angle.pred_scale)
        grad_scale = of_member(walk, rows, &angle.grad_scale)
        for run in range(runs_of(rows)):
            part = rows.zero
            for step in range(run * RUN, end_of_run(rows, run)):
                y = get(walk, rows, rows.block.at[<int>TRUTH], step, rows.zero) * truth_scale
                p = get(walk, rows, rows.block.at[<int>PRED], step, rows.zero) * pred_scale
                part = mul_add(p - y, p - y, part)
                if rows.block.at[<int>GRAD]:
                    prefetch_upcoming(walk, rows, step)
                    y = mul_add(p, cosine, -y) * grad_scale
                    put_result(walk, rows, rows.block.at[<int>GRAD], step, y)
            add_step(walk, part, &total, run)
        store_partial_sum(walk, rows, &total, &chords)
    return sums_of(walk, rows, &chords)


cdef void put_cosine_curvature(Walk* walk, Rows[Lanes]* rows, Angle[Lanes]* angle) noexcept nogil:
    """For unit vectors y and p, the Hessian is y p' + p y' + cos (I - 3 p p'), over |pred|^2."""
    cdef const void* direction = rows.block.at[<int>DIRECTION]
    cdef Lanes along[2]
    cdef Lanes cosine, y, p, v, y_v, p_v
    cdef Py_ssize_t member, step
    cdef int k
    for k in range(2 if direction else 0):
        p = dot_products(walk, rows, rows.block.at[<int>(PRED if k else TRUTH)], direction, &y, &v)
        redo_samples(rows, ~(magnitude(p) < INFINITY))
        along[k] = p * (angle.pred_scale if k else angle.truth_scale)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        cosine = of_member(walk, rows, &angle.cosine)
        for step in range(rows.steps):
            y = get(walk, rows, rows.block.at[<int>TRUTH], step, rows.zero)
            p = get(walk, rows, rows.block.at[<int>PRED], step, rows.zero)
            y = y * of_member(walk, rows, &angle.truth_scale)
            p = p * of_member(walk, rows, &angle.pred_scale)
            v, y_v, p_v = rows.zero + 1.0, y, p
            if direction:
                v = get(walk, rows, direction, step, rows.zero)
                y_v, p_v = of_member(walk, rows, &along[0]), of_member(walk, rows, &along[1])
            v = y * p_v + p * (y_v - cosine * p_v * 3.0) + cosine * v
            v = v * of_member(walk, rows, &angle.pred_scale)
            v = v * of_member(walk, rows, &angle.grad_scale)
            put_result(walk, rows, rows.block.at[<int>HESS], step, v)


cdef Lanes cosine_distance(Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef const void* truth = rows.block.at[<int>TRUTH]
    cdef const void* pred = rows.block.at[<int>PRED]
    cdef Lanes truth_squares, pred_squares, value
    cdef Lanes product = dot_products(walk, rows, truth, pred, &truth_squares, &pred_squares)
    cdef Angle[Lanes] angle
    angle.truth_scale = inverse_or_zero(length_of(walk, rows, truth_squares, truth, NULL))
    angle.pred_scale = inverse_or_zero(length_of(walk, rows, pred_squares, pred, NULL))
    angle.cosine = product * angle.truth_scale * angle.pred_scale
    angle.grad_scale = weighted(rows, angle.pred_scale)
    if Lanes is wide:  # An infinite vector has no direction.
        set_aside_as_nan(rows, angle.cosine != angle.cosine)
    value = smaller(1.0 - angle.cosine, 2.0)
    if rows.block.at[<int>GRAD] or any_lane(rows.live & (value < 0.5)):
        value = where(value < 0.5, squared_chords(walk, rows, &angle) * 0.5, value)
    if rows.block.at[<int>HESS]:
        put_cosine_curvature(walk, rows, &angle)
    return value


cdef struct Triplets:
    void* anchor
    void* positive
    void* negative


cdef inline Triplets triplets_in(const Block* block, Slot slot) noexcept nogil:
    if not block.at[<int>slot]:
        return Triplets(NULL, NULL, NULL)
    return Triplets(block.at[<int>slot], column_at(block, slot, 1), column_at(block, slot, 2))


cdef inline void fetch_triplets(
    Rows[Lanes]* rows, Triplets arrays, Py_ssize_t step, Py_ssize_t groups_ahead
) noexcept nogil:
    fetch(rows, arrays.anchor, step, groups_ahead)
    fetch(rows, arrays.positive, step, groups_ahead)
    fetch(rows, arrays.negative, step, groups_ahead)


cdef Lanes squared_distances(
    Walk* walk, Rows[Lanes]* rows, Triplets given, Triplets grads, Lanes* to_negative
) noexcept nogil:
    """From the anchor to the positive."""
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Partials[Lanes] all_near, all_far
    cdef Sum[Lanes] near, far
    cdef Lanes a, p, n, pp, nn
    cdef Py_ssize_t member, run, step
    clear_partials(walk, rows, &all_near)
    clear_partials(walk, rows, &all_far)
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        near = far = empty_sum(a)
        for run in range(runs_of(rows)):
            pp = nn = rows.zero
            for step in range(run * RUN, end_of_run(rows, run)):
                if grads.anchor:
                    fetch_triplets(rows, grads, step, 0)
                a = get(walk, rows, given.anchor, step, rows.zero)
                p = get(walk, rows, given.positive, step, rows.zero) - a
                n = get(walk, rows, given.negative, step, rows.zero) - a
                pp, nn = mul_add(p, p, pp), mul_add(n, n, nn)
            add_step(walk, pp, &near, run)
            add_step(walk, nn, &far, run)
        store_partial_sum(walk, rows, &near, &all_near)
        store_partial_sum(walk, rows, &far, &all_far)
    to_negative[0] = sums_of(walk, rows, &all_far)
    return sums_of(walk, rows, &all_near)


cdef void put_triplet_slopes(
    Walk* walk, Rows[Lanes]* rows, Triplets given, Triplets grads, Lanes* pulls, Lanes* pushes
) noexcept nogil:
    cdef Rows[Lanes] room
    rows = private_copy(rows, &room)
    cdef Lanes a, p, n, pull, push
    cdef Py_ssize_t member, step
    for member in range(members(walk, rows)):
        if not enter(walk, rows, member):
            continue
        pull, push = of_member(walk, rows, pulls), of_member(walk, rows, pushes)
        for step in range(rows.steps):
            fetch_triplets(rows, given, step, 1)
            a = get(walk, rows, given.anchor, step, rows.zero)
            p = mul_or_redo(pull, get(walk, rows, given.positive, step, rows.zero) - a)
            n = mul_or_redo(push, a - get(walk, rows, given.negative, step, rows.zero))
            put_result(walk, rows, grads.anchor, step, 0.0 - (p + n))
            put_result(walk, rows, grads.positive, step, p)
            put_result(walk, rows, grads.negative, step, n)


cdef Lanes triplet(const Settings* settings, Walk* walk, Rows[Lanes]* rows) noexcept nogil:
    cdef Triplets given = triplets_in(&rows.block, PRED), grads = triplets_in(&rows.block, GRAD)
    cdef Lanes far, near = squared_distances(walk, rows, given, grads, &far), shortfall
    near = length_of(walk, rows, near, given.positive, given.anchor)
    far = length_of(walk, rows, far, given.negative, given.anchor)
    shortfall = (near - far) + settings.margin
    if Lanes is wide:
        set_aside_as_nan(rows, shortfall != shortfall)
    shortfall = where(shortfall > 0.0, shortfall, 0.0)
    if grads.anchor:
        near = weighted(rows, where(shortfall > 0.0, inverse_or_zero(near), 0.0))
        far = weighted(rows, where(shortfall > 0.0, inverse_or_zero(far), 0.0))
        put_triplet_slopes(walk, rows, given, grads, &near, &far)
    return shortfall
