# What the truth means for each class.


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
    Loss loss, Walk* walk, Rows[Lanes]* rows, Py_ssize_t step, Lanes classes
) noexcept nogil:
    cdef double smoothing = smoothing_of(loss)
    cdef Lanes target, weight, product
    cdef Mask[Lanes] lost
    if Loss is Entropy:
        return rows.zero
    if rows.block.labelled:
        target = where(is_label(walk, rows, classes), 1.0, rows.zero)
    else:
        target = get(walk, rows, TRUTH, step, rows.zero)
    if smoothing != 0:
        target = mul_add(target, 1 - smoothing, smoothing / rows.block.classes)
        target = inside(walk, rows, step, target)
    if not rows.block.class_weight:
        return target
    weight = class_weight(walk, rows, step)
    product = target * weight
    if Lanes is wide:
        return product
    # A product that underflows has lost digits, which a huge -log(p) or 1/p would show.
    lost = (product < smallest_normal(target)) & (target > 0.0) & (weight > 0.0)
    return where(lost, NAN, product)
