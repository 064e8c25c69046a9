# What a row's truth means for each class, and whether the row is valid.


cdef inline double smoothing_of(Loss loss) noexcept nogil:
    if Loss is SoftmaxCrossEntropy or Loss is CategoricalCrossEntropy:
        return loss.smoothing
    else:
        return 0


cdef inline bint has_one_target(Loss loss, Block* block) noexcept nogil:
    """Only the true class has a term, so that it is computed once per sample, not per class."""
    if Loss is Entropy or Loss is KLDivergence or Loss is SoftmaxKLDivergence:
        return False
    else:
        return block.labelled and smoothing_of(loss) == 0


cdef inline Lanes target_at(
    Loss loss, Walk* walk, Row[Lanes]* row, Py_ssize_t step, Lanes classes
) noexcept nogil:
    cdef double smoothing = smoothing_of(loss)
    cdef Lanes target, weighted
    if Loss is Entropy:
        return row.zero
    if row.block.labelled:
        target = where(classes == row.label, 1.0, row.zero)
    else:
        target = get(walk, row, TRUTH, step, row.zero)
    if smoothing != 0:
        target = mul_add(target, 1 - smoothing, smoothing / row.block.classes)
        target = inside(walk, row, step, target)
    if not row.block.class_weight:
        return target
    weighted = target * class_weight(walk, row, step)
    if Loss is CategoricalCrossEntropy and Lanes is not wide:
        # A subnormal product has lost digits, which dividing by a tiny p would show.
        return where((weighted > 0.0) & (weighted < smallest_normal(target)), NAN, weighted)
    return weighted


cdef enum Verdict:
    COMPUTE
    SKIP
    NOT_A_NUMBER
    STOP  # A bad value, or on fast lanes anything that needs a closer look.


cdef inline Verdict refuse(
    Lanes like, Row[Lanes]* row, Domain domain, Slot slot, Py_ssize_t class_index
) noexcept nogil:
    if Lanes is wide:
        row.block.fault = Fault(domain, slot, row.sample, class_index)
    return STOP


cdef inline Verdict scan(
    Walk* walk, Lanes like, Row[Lanes]* row, Slot slot, Domain domain
) noexcept nogil:
    cdef Mask[Lanes] fine = row.zero == 0.0
    cdef Py_ssize_t step
    cdef Lanes x
    for step in range(row.steps):
        x = get(walk, row, slot, step, row.zero)
        fine = fine & admits(domain, x)
        if Lanes is wide:
            if is_fault(domain, x):
                return refuse(like, row, domain, slot, step)
    if all_lanes(fine | ~row.live):
        return COMPUTE
    return NOT_A_NUMBER if Lanes is wide else STOP


cdef inline Verdict screen_weight_and_label(Walk* walk, Lanes like, Row[Lanes]* row) noexcept nogil:
    cdef Mask[Lanes] valid
    if row.block.at[<int>WEIGHT]:
        row.weight = get_sample(walk, row, WEIGHT, row.zero)
        if not all_lanes(admits(WEIGHT_VALUE, row.weight)):
            return refuse(like, row, WEIGHT_VALUE, WEIGHT, 0)
    elif Walk is Across:
        row.weight = where(lane_numbers(like) < <double>row.filled, 1.0, row.zero)
    else:
        row.weight = row.zero + 1.0
    if row.block.labelled:
        row.label = get_sample(walk, row, TRUTH, row.zero)
        row.weight = where(row.label == row.block.ignore_index, 0.0, row.weight)
        valid = (row.label >= 0.0) & (row.label < <double>row.block.classes)
        if not all_lanes((valid & (rounded(row.label) == row.label)) | (row.weight == 0.0)):
            return refuse(like, row, CLASS_LABEL, TRUTH, 0)
    row.live = row.weight != 0.0
    return COMPUTE if any_lane(row.live) else SKIP


cdef inline Lanes class_mass(Walk* walk, Lanes like, Row[Lanes]* row) noexcept nogil:
    """sum(class_weight * y): what a sample of weight 1 adds to the mean's denominator."""
    cdef Sum[Lanes] total = empty_sum(like)
    cdef Py_ssize_t step
    if not row.block.class_weight:
        return row.zero + 1.0
    if row.block.labelled:
        return at_label(walk, row, WEIGHT)
    for step in range(row.steps):
        tally(get(walk, row, TRUTH, step, row.zero) * class_weight(walk, row, step), &total, step)
    return row_sum(walk, like, &total)


cdef inline Verdict screen(Loss loss, Walk* walk, Lanes like, Row[Lanes]* row) noexcept nogil:
    """Validate the row, and set its weight, label, mass and live lanes."""
    cdef Verdict verdict = screen_weight_and_label(walk, like, row)
    if verdict != COMPUTE:
        return verdict
    if Loss is not LogSumExp and row.block.at[<int>TRUTH] and not row.block.labelled:
        if scan(walk, like, row, TRUTH, TARGET_PROBABILITY) == STOP:
            return STOP
    row.mass = class_mass(walk, like, row)
    if not row.block.at[<int>PRED]:
        return COMPUTE
    if Loss in OnProbabilities:
        return scan(walk, like, row, PRED, PROBABILITY)
    elif Lanes is wide and Loss is not LogSumExp:
        return scan(walk, like, row, PRED, REAL)
    else:
        return COMPUTE  # A NaN logit reaches the value by itself.
