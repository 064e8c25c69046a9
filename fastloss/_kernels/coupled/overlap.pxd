# The score of one class, (TP + s) / (TP + alpha FP + beta FN + s), as a function of its sums.

cdef struct Tversky:
    double alpha
    double beta
    double smooth

cdef struct Sums:
    double hits  # TP
    double false_alarms  # FP
    double misses  # FN
    # How fast the first two change along a direction. The misses change by minus the hits.
    double moved_hits
    double moved_false_alarms

# Of the loss by a probability of weight 1, where the truth is 1 ("on") and where it is 0 ("off").
# The second derivative is -2 * growth * slope.
cdef struct Slopes:
    double on
    double off
    double growth_on  # Of the denominator, relative to it.
    double growth_off
    double moved_on
    double moved_off


cdef inline double denominator(Tversky index, Sums sums) noexcept nogil:
    return sums.hits + index.alpha * sums.false_alarms + index.beta * sums.misses + index.smooth


cdef inline double shortfall(Tversky index, Sums sums) noexcept nogil:
    """1 minus the score, without that subtraction."""
    cdef double errors = index.alpha * sums.false_alarms + index.beta * sums.misses
    return errors / denominator(index, sums) if errors != 0 else 0


cdef inline Slopes slopes_of(Tversky index, Sums sums, double factor) noexcept nogil:
    cdef double total = denominator(index, sums)
    if total < 1e-300:
        return Slopes(0, 0, 0, 0, 0, 0)
    cdef double score = (sums.hits + index.smooth) / total, loss = shortfall(index, sums)
    cdef double on = -factor * (loss + index.beta * score) / total
    cdef double off = factor * index.alpha * score / total
    cdef double moved_errors = index.alpha * sums.moved_false_alarms - index.beta * sums.moved_hits
    cdef double moved_score = (loss * sums.moved_hits - score * moved_errors) / total
    cdef double growth = (sums.moved_hits + moved_errors) / total
    return Slopes(
        on, off, (1 - index.beta) / total, index.alpha / total,
        factor * (1 - index.beta) * moved_score / total - on * growth,
        factor * index.alpha * moved_score / total - off * growth,
    )
