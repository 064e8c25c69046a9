# Dice's arithmetic on a tile, which holds some rows of each class side by side.

from libc.math cimport INFINITY, NAN

from fastloss._kernels.coupled.overlap cimport Slopes, Sums
from fastloss._kernels.loops.sums cimport Sum, accumulate, by_lane, empty_sum
from fastloss._kernels.math.exp cimport exp_or_zero
from fastloss._kernels.simd cimport *


# Where the next tile of an operand lies, to be fetched while this one is computed.
cdef struct Ahead:
    const char* data
    Py_ssize_t class_stride

# Arrays of the lanes' type, with `step` numbers from one class to the next.
cdef struct Tile:
    char* p  # The logits, and then the probabilities.
    char* q  # 1 - p
    char* truth
    char* moved  # The direction, and then how fast p changes along it.
    char* weights
    char* spare  # A number for each row.
    Py_ssize_t step
    Py_ssize_t n  # Rows, in whole registers.
    Py_ssize_t classes
    bint softmax, labelled
    bint skips  # Not every weight is 1.
    bint moves, curves  # There is a direction; a second derivative is wanted.
    Ahead[3] ahead

# A tile of one operand, which may lie in the caller's array.
cdef struct Lines:
    char* data
    Py_ssize_t stride  # Bytes from one class to the next.


cdef inline void fetch(FastLanes like, const Tile* tile, Py_ssize_t k, Py_ssize_t i) noexcept nogil:
    cdef int which
    for which in range(3):
        prefetch_lanes(like, tile.ahead[which].data + k * tile.ahead[which].class_stride, i)


cdef inline void clear_skipped(
    FastLanes like, const Tile* tile, char* array, Py_ssize_t classes
) noexcept nogil:
    """A row of weight 0 may hold anything."""
    cdef Py_ssize_t i = 0, k, at
    cdef Mask[FastLanes] skipped
    while i < tile.n:
        skipped = load(like, tile.weights, i) == 0.0
        if any_lane(skipped):
            for k in range(classes):
                at = k * tile.step + i
                store(where(skipped, 0.0, load(like, array, at)), array, at)
        i += width(like)


cdef inline void put_softmax(FastLanes like, const Tile* tile) noexcept nogil:
    cdef Py_ssize_t i = 0, k, at
    cdef FastLanes z, top, level, e, tops, total, rest, inverse, mean
    cdef Sum[FastLanes] lower
    while i < tile.n:
        top = load(like, tile.p, i)
        for k in range(1, tile.classes):
            top = larger(top, load(like, tile.p, k * tile.step + i))
        # Classes at +inf share the probability, and a row that is all -inf gives NaN.
        level = where(top > -INFINITY, top, NAN)
        tops, lower = splat(like, 0.0), empty_sum(like)
        for k in range(tile.classes):
            fetch(like, tile, k, i)
            z = load(like, tile.p, k * tile.step + i)
            e = exp_or_zero(where(z == level, 0.0, z - top))
            store(e, tile.p, k * tile.step + i)
            accumulate(where(e == 1.0, 0.0, e), &lower)
            tops = where(e == 1.0, tops + 1.0, tops)
        rest = by_lane(like, &lower)
        total = tops + rest
        inverse = 1.0 / total
        # The one class above 1/2 gets 1 - p from the others' sum, which does not cancel.
        level, rest = where(total < 2.0, 1.0, NAN), rest * inverse
        for k in range(tile.classes):
            at = k * tile.step + i
            e = load(like, tile.p, at)
            store(e * inverse, tile.p, at)
            store(where(e == level, rest, 1.0 - e * inverse), tile.q, at)
        if tile.moves:
            mean = splat(like, 0.0)
            for k in range(tile.classes):
                at = k * tile.step + i
                mean = mul_add(load(like, tile.p, at), load(like, tile.moved, at), mean)
            for k in range(tile.classes):
                at = k * tile.step + i
                store(load(like, tile.p, at) * (load(like, tile.moved, at) - mean), tile.moved, at)
        i += width(like)


cdef inline void put_odds(
    FastLanes like, const Tile* tile, const char* logits, Py_ssize_t k
) noexcept nogil:
    """Of class k's less likely outcome, in `spare`. In a loop of its own, exp overlaps better."""
    cdef Py_ssize_t i = 0
    while i < tile.n:
        fetch(like, tile, k, i)
        store(exp_or_zero(minus_magnitude(load(like, logits, i))), tile.spare, i)
        i += width(like)


cdef inline FastLanes sigmoid_pair(FastLanes odds, FastLanes* small) noexcept nogil:
    """The larger of p and 1 - p, and the smaller."""
    cdef FastLanes large = 1.0 / (odds + 1.0)
    small[0] = odds * large
    return large


cdef inline void put_sigmoid(FastLanes like, const Tile* tile) noexcept nogil:
    cdef Py_ssize_t k, i, at
    cdef FastLanes z, small, large
    for k in range(tile.classes):
        put_odds(like, tile, tile.p + k * tile.step * itemsize(like), k)
        i = 0
        while i < tile.n:
            at = k * tile.step + i
            z, large = load(like, tile.p, at), sigmoid_pair(load(like, tile.spare, i), &small)
            store(where(z > 0.0, large, small), tile.p, at)
            store(where(z > 0.0, small, large), tile.q, at)
            if tile.moves:
                store(small * large * load(like, tile.moved, at), tile.moved, at)
            i += width(like)


cdef inline FastLanes weighted_truth(
    const Tile* tile, FastLanes label, Py_ssize_t k, Py_ssize_t i, FastLanes* off
) noexcept nogil:
    """The weight times y, and in `off` times 1 - y."""
    cdef FastLanes weight = load(label, tile.weights, i), y
    if tile.labelled:
        y = where(load(label, tile.truth, i) == label, weight, 0.0)
        off[0] = weight - y
        return y
    y = load(label, tile.truth, k * tile.step + i)
    off[0] = weight * (1.0 - y)
    return weight * y


cdef inline bint has_fault(FastLanes like, const Tile* tile) noexcept nogil:
    cdef FastLanes y, top = splat(like, tile.classes - 1.0 if tile.labelled else 1.0)
    cdef Mask[FastLanes] valid = top == top
    cdef Py_ssize_t i, k
    for k in range(1 if tile.labelled else tile.classes):
        i = 0
        while i < tile.n:
            y = load(like, tile.truth, k * tile.step + i)
            valid = valid & (y >= 0.0) & (y <= top)
            i += width(like)
    return not all_lanes(valid)


cdef inline void add_sums(FastLanes like, const Tile* tile, Sums* sums) noexcept nogil:
    cdef Py_ssize_t i, k, at
    cdef FastLanes on, off, p, hits, false_alarms, misses, moved_hits, moved_false_alarms, label
    for k in range(tile.classes):
        hits = false_alarms = misses = moved_hits = moved_false_alarms = splat(like, 0.0)
        i, label = 0, splat(like, <double>k)
        while i < tile.n:
            at, on = k * tile.step + i, weighted_truth(tile, label, k, i, &off)
            p = load(like, tile.p, at)
            hits, false_alarms = mul_add(on, p, hits), mul_add(off, p, false_alarms)
            misses = mul_add(on, load(like, tile.q, at), misses)
            if tile.moves:
                p = load(like, tile.moved, at)
                moved_hits = mul_add(on, p, moved_hits)
                moved_false_alarms = mul_add(off, p, moved_false_alarms)
            i += width(like)
        sums[k].hits += widened_sum(folded(hits))
        sums[k].false_alarms += widened_sum(folded(false_alarms))
        sums[k].misses += widened_sum(folded(misses))
        if tile.moves:
            sums[k].moved_hits += widened_sum(folded(moved_hits))
            sums[k].moved_false_alarms += widened_sum(folded(moved_false_alarms))


cdef inline void differentiate(
    FastLanes like, const Tile* tile, const Slopes* slopes
) noexcept nogil:
    """Leaves the gradient in `q`, and the Hessian's diagonal or product in `moved`.

    With u the slope by p, the gradient is q p u for a sigmoid. A softmax takes p times the other
    classes' sum of p u from that, which unlike p (u - sum(p u)) keeps its digits for a p near 1.
    """
    cdef Py_ssize_t i = 0, k, at
    cdef bint product = tile.moves
    cdef bint diagonal = tile.curves and not product
    cdef FastLanes on, off, p, q, u, pull, extra, others, grad, moved
    # A row's sums: of p u, of p u without a leading class, and of `extra`. A sigmoid's stay 0.
    cdef FastLanes pulls, rest, extras
    cdef Sum[FastLanes] lower
    cdef Mask[FastLanes] leads
    cdef const Slopes* own
    cdef int sweep
    while i < tile.n:
        pulls = rest = extras = splat(like, 0.0)
        lower = empty_sum(like)
        for sweep in range(not tile.softmax, 2):
            for k in range(tile.classes):
                at, own = k * tile.step + i, slopes + k
                on = weighted_truth(tile, splat(like, <double>k), k, i, &off)
                p, q = load(like, tile.p, at), load(like, tile.q, at)
                u = mul_add(on, own.on, off * own.off)
                pull, leads = p * u, q < 0.25
                if product:  # How fast p u changes, or only its part through u for a sigmoid.
                    moved = load(like, tile.moved, at)
                    extra = p * mul_add(on, own.moved_on, off * own.moved_off)
                elif diagonal:  # p^2 times the second derivative by p.
                    extra = p * mul_add(on, own.growth_on, off * own.growth_off) * pull * -2.0
                if sweep == 0:
                    pulls = where(leads, pull, pulls)
                    accumulate(where(leads, 0.0, pull), &lower)
                    if product or diagonal:
                        extras = extras + (mul_add(moved, u, extra) if product else extra)
                else:
                    others = where(leads, rest, pulls - pull) if tile.softmax else rest
                    grad = minus_mul_add(p, others, q * pull)
                    store(grad, tile.q, at)
                    if product:
                        if tile.softmax:
                            extra = extra + moved * (q * u - others) - p * extras
                        else:
                            extra = q * extra + moved * u * (q - p)
                        store(extra, tile.moved, at)
                    elif diagonal:
                        others = extras - extra if tile.softmax else extras
                        store(q * q * extra + p * p * others + grad * (q - p), tile.moved, at)
            rest = by_lane(like, &lower)
            pulls = pulls + rest
        i += width(like)


# A sigmoid's classes do not meet, so its value and gradient need no copies.

cdef inline bint add_sigmoid_sums(
    FastLanes like, const Tile* tile, Lines logits, Lines truth, Lines kept, Sums* sums
) noexcept nogil:
    """Whether the truth is out of range. `kept`, unless its data is NULL, gets p (1 - p)."""
    cdef FastLanes y, odds, weight, on, off, small, large, p, hits, false_alarms, misses
    cdef Mask[FastLanes] likely
    cdef Py_ssize_t k, i, n = tile.n
    cdef const char* weights = tile.weights if tile.skips else NULL
    cdef const char* spare = tile.spare
    cdef bint valid = True
    for k in range(tile.classes):
        hits = false_alarms = misses = splat(like, 0.0)
        put_odds(like, tile, logits.data, k)
        i = 0
        while i < n:
            y, odds = load(like, truth.data, i), load(like, spare, i)
            on, off = y, 1.0 - y
            if weights:
                weight = load(like, weights, i)
                odds, y = where(weight != 0.0, odds, 0.0), where(weight != 0.0, y, 0.0)
                on, off = weight * y, weight * (1.0 - y)
            valid &= all_lanes(y * (1.0 - y) >= 0.0)
            large, likely = sigmoid_pair(odds, &small), load(like, logits.data, i) > 0.0
            if kept.data:
                store(small * large, kept.data + k * kept.stride, i)
            misses = mul_add(on, where(likely, small, large), misses)
            p = where(likely, large, small)
            hits, false_alarms = mul_add(on, p, hits), mul_add(off, p, false_alarms)
            i += width(like)
        sums[k].hits += widened_sum(folded(hits))
        sums[k].false_alarms += widened_sum(folded(false_alarms))
        sums[k].misses += widened_sum(folded(misses))
        logits.data += logits.stride
        truth.data += truth.stride
    return not valid


cdef inline void put_sigmoid_gradient(
    FastLanes like, const Tile* tile, Lines source, bint is_kept, Lines truth, Lines grad,
    const Slopes* slopes,
) noexcept nogil:
    """`source` holds the logits, or else what `add_sigmoid_sums` kept."""
    cdef FastLanes x, y, weight, small, on, off
    cdef Py_ssize_t k, i
    for k in range(tile.classes):
        i, on, off = 0, splat(like, slopes[k].on), splat(like, slopes[k].off)
        if not is_kept:
            put_odds(like, tile, source.data, k)
        while i < tile.n:
            if is_kept:
                fetch(like, tile, k, i)
                x = load(like, source.data, i)
            else:
                x = sigmoid_pair(load(like, tile.spare, i), &small)
                x = small * x
            y = load(like, truth.data, i)
            y = mul_add(y, on, (1.0 - y) * off)
            if tile.skips:
                weight = load(like, tile.weights, i)
                x, y = where(weight != 0.0, x, 0.0), where(weight != 0.0, weight * y, 0.0)
            store(x * y, grad.data, i)
            i += width(like)
        source.data += source.stride
        truth.data += truth.stride
        grad.data += grad.stride
