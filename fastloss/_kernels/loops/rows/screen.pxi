# Validation of a group of rows, before any loss is computed.

cdef enum Verdict:
    COMPUTE
    SKIP
    NOT_A_NUMBER
    STOP  # A bad value, or on fast lanes anything that needs a closer look.


cdef inline Verdict refuse(
    Lanes like, Rows[Lanes]* rows, Domain domain, Slot slot, Py_ssize_t class_index
) noexcept nogil:
    if Lanes is wide:
        rows.block.fault = Fault(domain, slot, rows.sample, class_index)
    return STOP


cdef inline bint are_plain_probabilities(
    FastLanes like, Rows[FastLanes]* rows, Slot slot
) noexcept nogil:
    """The quick test for Along: the group's rows as one run, skipped samples included.

    From +0 to 1, and nowhere else, neither a float's bits nor those of 1 less them are negative.
    """
    cdef const void* base = rows.block.at[<int>slot]
    cdef Py_ssize_t at = rows.group_start, stop = at + rows.filled * rows.block.classes
    cdef FastLanes one = splat(like, 1.0), signs = splat(like, 0.0), x
    while at + width(like) < stop:
        x = load(like, base, at)
        signs = or_bits(signs, or_bits(x, subtract_bits(one, x)))
        at += width(like)
    x = load_first(one, base, at, stop - at)
    signs = or_bits(signs, or_bits(x, subtract_bits(one, x)))
    return all_lanes(times_sign(one, signs) > 0.0)


cdef inline Verdict scan(
    Walk* walk, Lanes like, Rows[Lanes]* rows, Slot slot, Domain domain
) noexcept nogil:
    cdef Mask[Lanes] fine = rows.zero == 0.0
    cdef Py_ssize_t member, step
    cdef Lanes x
    if Walk is Along and Lanes is not wide:
        if are_plain_probabilities(like, rows, slot):
            return COMPUTE
    for member in range(members(walk, rows)):
        for step in range(rows.steps if enter(walk, rows, member) else 0):
            x = get(walk, rows, slot, step, rows.zero)
            fine = fine & admits(domain, x)
            if Lanes is wide:
                if is_fault(domain, x):
                    return refuse(like, rows, domain, slot, step)
    if all_lanes(fine if Walk is Along else fine | ~rows.live):
        return COMPUTE
    return NOT_A_NUMBER if Lanes is wide else STOP


cdef inline Verdict screen_weight_and_label(Lanes like, Rows[Lanes]* rows) noexcept nogil:
    cdef bint all_count = True
    cdef Lanes given
    cdef Mask[Lanes] valid
    rows.weight = splat(like, 1.0)
    if rows.block.at[<int>WEIGHT]:
        rows.weight, all_count = get_samples(rows, WEIGHT, rows.zero), False
        if not all_lanes(admits(WEIGHT_VALUE, rows.weight)):
            return refuse(like, rows, WEIGHT_VALUE, WEIGHT, 0)
        if Lanes is not wide:  # A subnormal factor has lost digits.
            if any_lane((rows.weight > 0.0) & (rows.weight * rows.scale < smallest_normal(like))):
                return STOP
    elif unlikely(rows.filled < width(like)):
        rows.weight = where(lane_numbers(like) < <double>rows.filled, 1.0, rows.zero)
        all_count = False
    if rows.block.labelled:
        # The nearest class, so that even a skipped sample's label is safe as an index.
        given = get_samples(rows, TRUTH, rows.zero)
        rows.label = where(given > 0.0, rounded(smaller(given, rows.last_class)), 0.0)
        valid = rows.label == given
        if rows.ignores:
            rows.weight, all_count = where(given == rows.ignored, 0.0, rows.weight), False
        if not (all_lanes(valid) or all_lanes(valid | (rows.weight == 0.0))):
            return refuse(like, rows, CLASS_LABEL, TRUTH, 0)
    rows.live = rows.weight != 0.0
    rows.live_bits = first_bits(width(like)) if all_count else mask_bits(rows.live)
    return COMPUTE if rows.live_bits else SKIP


cdef inline Lanes class_mass(Walk* walk, Lanes like, Rows[Lanes]* rows) noexcept nogil:
    """sum(class_weight * y): what a sample of weight 1 adds to the mean's denominator."""
    cdef Lanes y
    cdef Sum[Lanes] total
    cdef Parts[Lanes] masses
    cdef Py_ssize_t member, step
    if not rows.block.class_weight:
        return splat(like, 1.0)
    if rows.block.labelled:
        return at_label(walk, rows, WEIGHT)
    expect(walk, rows, &masses)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            total = empty_sum(like)
            for step in range(rows.steps):
                y = get(walk, rows, TRUTH, step, rows.zero)
                tally(walk, y * class_weight(walk, rows, step), &total, step)
            hand_in_sum(walk, rows, &total, &masses)
    return sums_of(walk, rows, &masses)


cdef inline Verdict screen(Loss loss, Walk* walk, Lanes like, Rows[Lanes]* rows) noexcept nogil:
    """Validate the group, and set its weights, labels, masses and live lanes."""
    cdef Verdict verdict = screen_weight_and_label(like, rows)
    if verdict != COMPUTE:
        return verdict
    if Loss is not LogSumExp and rows.block.at[<int>TRUTH] and not rows.block.labelled:
        if scan(walk, like, rows, TRUTH, TARGET_PROBABILITY) == STOP:
            return STOP
    rows.mass = class_mass(walk, like, rows)
    if not rows.block.at[<int>PRED]:
        return COMPUTE
    if Loss in OnProbabilities:
        return scan(walk, like, rows, PRED, PROBABILITY)
    elif Lanes is wide and Loss is not LogSumExp:
        return scan(walk, like, rows, PRED, REAL)
    else:
        return COMPUTE  # A NaN logit reaches the value by itself.
