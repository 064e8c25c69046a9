# Runs a call's job: the pre-passes that the contract needs, and then the loss.

cdef enum:
    # Below this, handing the GIL over would cost more than holding it does.
    GIL_FREE_NANOSECONDS = 2000
    FEWEST_FOR_OWN_CALL = 1000

cdef unsigned WEIGHT_SLOTS = 1U << WEIGHT | 1U << MASK | 1U << SECOND_MASK
cdef dict EXPECTED = {
    PROBABILITY: (
        "probabilities in [0, 1] (for logits, use a loss that starts with sigmoid_ or softmax_)"
    ),
    NON_NEGATIVE: "numbers that are not negative",
    POSITIVE: "numbers above 0",
    TARGET_PROBABILITY: "targets in [0, 1]",
    SIGN_LABEL: "labels that are 0 or 1, or -1 or 1",
    CLASS_LABEL: "class indices, whole numbers from 0 to {last_class}",
    WEIGHT_VALUE: "finite weights that are not negative",
}

cdef Kernel WEIGHTS_ONLY, ABSOLUTE_ERROR


cdef long double sum_of_weights(Call call) except? -1:
    """Of the array as it was given, in a job of its own."""
    cdef Job job
    cdef Call own = start_call(WEIGHTS_ONLY, &job, call.weight, call.weight, SUM)
    own.add_weight(call.weight)
    job.precision = max(job.precision, call.job.precision)
    arrange(&job)
    run_pass(own, CHECK, WEIGHT_SLOTS)
    return job.outcome.mass


cdef BlockKernel block_kernel(Kernel kernel) except NULL:
    cdef Job job
    kernel.prepare(&job, 0, SINGLE)
    return job.kernel


cdef int run_pass(Call call, Order order, unsigned slots) except -1:
    cdef Job* job = call.job
    cdef unsigned all_slots = job.slots
    cdef bint in_place = job.in_place
    job.block.order, job.slots = order, all_slots & slots
    job.in_place = in_place and order >= GRADIENT
    if estimated_nanoseconds(job) < GIL_FREE_NANOSECONDS:
        run_job(job)
    else:
        with nogil:
            run_job(job)
    job.slots, job.in_place = all_slots, in_place
    if job.outcome.out_of_memory:
        raise MemoryError("no memory for the scratch space of a loss")
    if job.outcome.fault.domain != REAL:
        raise fault_error(call, job.outcome.fault)
    return 0


cdef object fault_error(Call call, Fault fault):
    shape = call.sample_shape()
    order = [call.job.axis_order[place] for place in range(len(shape))]
    sample = errors.sample_index(fault.sample, shape, order)
    if fault.slot == WEIGHT:
        name, array, class_axis = "sample_weight", call.weight, call.weight_class_axis
    elif fault.slot == TRUTH:
        name, array, class_axis = "y_true", call.truth, call.truth_class_axis
    else:
        name, array, class_axis = call.kernel.pred_names[0], call.pred, call.class_axis
    if class_axis >= 0:
        sample.insert(class_axis, fault.class_index)
    expected = EXPECTED[fault.domain].format(last_class=call.job.block.classes - 1)
    return errors.bad_value(name, array, sample, expected)


cdef bint weights_sum_sooner_alone(Call call) noexcept:
    """In the job they would be repeated or narrowed first."""
    return call.job.samples >= FEWEST_FOR_OWN_CALL and (
        cnp.PyArray_SIZE(call.weight) < call.job.samples
        or (call.narrow and kind_of(call.weight) == FLOAT64)
    )


cdef long double mass_in_advance(Call call) except? -1:
    """The mean's denominator, read from no more of the inputs than it depends on."""
    cdef Job* job = call.job
    cdef BlockKernel kernel = job.kernel
    cdef Py_ssize_t classes = job.block.classes
    cdef double nanoseconds = job.nanoseconds
    if job.class_weight[0] or job.block.ignore_index == job.block.ignore_index:
        run_pass(call, CHECK, 1U << TRUTH | WEIGHT_SLOTS)
    elif call.mask is None and call.weight is not None and weights_sum_sooner_alone(call):
        return sum_of_weights(call) * (job.samples // cnp.PyArray_SIZE(call.weight))
    elif has(job, WEIGHT):
        job.kernel, job.nanoseconds = block_kernel(WEIGHTS_ONLY), 0.05
        job.block.classes = 0
        run_pass(call, CHECK, WEIGHT_SLOTS)
        job.kernel, job.nanoseconds, job.block.classes = kernel, nanoseconds, classes
    else:
        return job.samples
    return job.outcome.mass


cdef long double mean(Call call) noexcept:
    return call.job.outcome.total / call.job.outcome.mass if call.job.outcome.mass else 0


cdef bint fits_exactly(Call call) except -1:
    """Asks the absolute error, which cannot underflow, to spare a slow pass over zeros."""
    cdef Job* job = call.job
    cdef BlockKernel kernel = job.kernel
    cdef const double* parameters = job.parameters
    cdef Outcome of_squares = job.outcome
    if of_squares.total:
        return False
    job.kernel, job.parameters = block_kernel(ABSOLUTE_ERROR), ABSOLUTE_ERROR.parameters
    run_pass(call, VALUE, INPUT_SLOTS)
    cdef bint exact = job.outcome.total == 0
    job.kernel, job.parameters, job.outcome = kernel, parameters, of_squares
    return exact


cdef int run_to_root(Call call, Order order) except -1:
    """The gradient of a root is that of the sum, over 2 * mass * root."""
    cdef Job* job = call.job
    cdef Precision precision = job.precision
    run_pass(call, VALUE, INPUT_SLOTS)
    # A mean this small may be made of squares that underflowed, though its root is ordinary.
    while job.precision != EXTENDED and job.outcome.mass and (
        mean(call) < (1e-25 if job.precision == SINGLE else 1e-280)
    ) and not fits_exactly(call):
        job.precision = <Precision>(job.precision + 1)
        run_pass(call, VALUE, INPUT_SLOTS)
    cdef Outcome outcome = job.outcome
    if order != VALUE:
        job.block.scale = 0.5 / outcome.mass / sqrtl(mean(call)) if mean(call) else 0
        job.precision = holding(job.block.scale, precision)
        run_pass(call, order, job.slots)
        job.outcome = outcome
    return 0


cdef int run(Call call, Order order) except -1:
    cdef Job* job = call.job
    cdef long double mass
    arrange(job)
    if call.reduction == MEAN and job.samples == 0:
        raise ValueError(f"the mean of no samples is undefined: shape {shape_of(call.full)}")
    if job.samples == 0 and call.weight is not None and cnp.PyArray_SIZE(call.weight):
        sum_of_weights(call)  # No pass will reach them, and a bad one is still an error.
    if call.kernel.root:
        return run_to_root(call, order)
    if job.in_place:  # Nothing may be written before all is known to be valid.
        run_pass(call, CHECK, INPUT_SLOTS)
    if call.reduction == MEAN and order != VALUE:
        mass = mass_in_advance(call)
        job.block.scale = 1 / mass if mass else 0
        job.precision = holding(job.block.scale, job.precision)
    return run_pass(call, order, job.slots)


cdef object reduced(Call call):
    cdef long double exact = mean(call) if call.reduction == MEAN else call.job.outcome.total
    cdef double value = sqrtl(exact) if call.kernel.root else exact
    return scalar_of(&value, FLOAT64_TYPE)
