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


cdef inline bint admits_all(
    Lanes like, Rows[Lanes]* rows, Slot slot, Domain domain
) noexcept nogil:
    """The quick test for Along: the group's rows as one run, skipped samples included."""
    cdef const void* base = rows.block.at[<int>slot]
    cdef Py_ssize_t at = rows.group_start, stop = at + rows.filled * rows.block.classes
    cdef Mask[Lanes] fine = rows.zero == 0.0
    while at + width(like) <= stop:
        fine = fine & admits(domain, load(like, base, at))
        at += width(like)
    if at < stop:
        fine = fine & admits(domain, load_first(rows.zero, base, at, stop - at))
    return all_lanes(fine)


cdef inline Verdict scan(
    Walk* walk, Lanes like, Rows[Lanes]* rows, Slot slot, Domain domain
) noexcept nogil:
    cdef Mask[Lanes] fine = rows.zero == 0.0
    cdef Py_ssize_t member, step
    cdef Lanes x
    if Walk is Along and admits_all(like, rows, slot, domain):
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
    cdef Mask[Lanes] valid
    if rows.block.at[<int>WEIGHT]:
        rows.weight = get_samples(rows, WEIGHT, rows.zero)
        if not all_lanes(admits(WEIGHT_VALUE, rows.weight)):
            return refuse(like, rows, WEIGHT_VALUE, WEIGHT, 0)
        if Lanes is not wide:  # A subnormal factor has lost digits.
            if any_lane((rows.weight > 0.0) & (rows.weight * rows.scale < smallest_normal(like))):
                return STOP
    elif unlikely(rows.filled < width(like)):
        rows.weight = where(lane_numbers(like) < <double>rows.filled, 1.0, rows.zero)
    else:
        rows.weight = splat(like, 1.0)
    if rows.block.labelled:
        rows.label = get_samples(rows, TRUTH, rows.zero)
        rows.weight = where(rows.label == rows.ignored, 0.0, rows.weight)
        valid = (rows.label >= 0.0) & (rows.label < rows.class_count)
        if not all_lanes((valid & (rounded(rows.label) == rows.label)) | (rows.weight == 0.0)):
            return refuse(like, rows, CLASS_LABEL, TRUTH, 0)
    rows.live = rows.weight != 0.0
    rows.live_bits = mask_bits(rows.live)
    return COMPUTE if rows.live_bits else SKIP


cdef inline Lanes class_mass(Walk* walk, Lanes like, Rows[Lanes]* rows) noexcept nogil:
    """sum(class_weight * y): what a sample of weight 1 adds to the mean's denominator."""
    cdef Lanes mass = splat(like, 1.0), y
    cdef Sum[Lanes] total
    cdef Py_ssize_t member, step
    if not rows.block.class_weight:
        return mass
    if rows.block.labelled:
        return at_label(walk, rows, WEIGHT)
    for member in range(members(walk, rows)):
        if enter(walk, rows, member):
            total = empty_sum(like)
            for step in range(rows.steps):
                y = get(walk, rows, TRUTH, step, rows.zero)
                tally(y * class_weight(walk, rows, step), &total, step)
            mass = with_sum(walk, rows, mass, &total)
    return mass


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
