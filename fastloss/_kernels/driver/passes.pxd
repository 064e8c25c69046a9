# Runs a call's job: the passes that the contract needs before the loss, and then the loss.

cimport numpy as cnp
from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport fabs

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport FLOAT64
from fastloss._kernels.block cimport (
    CHECK, CURVATURE, GRADIENT, INPUT_SLOTS, MASK, REAL, TRUTH, VALUE, WEIGHT, BlockKernel,
    Order,
)
from fastloss._kernels.driver.call cimport MEAN, NONE, Call, start_weights_call
from fastloss._kernels.driver.job cimport (
    Job, estimated_nanoseconds, has, holding, is_light, kernel_scale, lift_weights
)
from fastloss._kernels.driver.operands cimport shape_of
from fastloss._kernels.driver.planning cimport arrange
from fastloss._kernels.driver.runner cimport run_job
from fastloss._kernels.driver.underflow cimport may_magnify
from fastloss._kernels.simd.extended cimport extended


cdef enum:
    # Below this, handing the GIL over would cost more than holding it does.
    GIL_FREE_NANOSECONDS = 2000
    FEWEST_FOR_OWN_CALL = 1000
    WEIGHT_SLOTS = 1 << WEIGHT | 1 << MASK


cdef inline int run_pass(Call call, Order order, unsigned slots) except -1:
    cdef Job* job = call.job
    cdef unsigned all_slots = job.slots
    cdef bint in_place = job.in_place
    job.block.order, job.slots = order, all_slots & slots
    job.in_place = in_place and order >= GRADIENT
    job.averages = call.reduction == MEAN
    job.block.watches_underflow = may_magnify(job)
    if estimated_nanoseconds(job) < GIL_FREE_NANOSECONDS:
        run_job(job)
    else:
        with nogil:
            run_job(job)
    job.slots, job.in_place = all_slots, in_place
    if job.outcome.out_of_memory:
        raise MemoryError("no memory for the scratch space of a loss")
    if job.outcome.fault.domain != REAL:
        raise call.fault_error(job.outcome.fault)
    return 0


cdef inline extended sum_of_weights(Call call) except? -1:
    """Of the array as it was given, in a job of its own."""
    cdef Job job
    cdef Call own = start_weights_call(&job, call.weight)
    job.precision = max(job.precision, call.job.precision)
    arrange(&job)
    run_pass(own, CHECK, WEIGHT_SLOTS)
    return job.outcome.mass


cdef inline bint weights_sum_sooner_alone(Call call) noexcept:
    """In the job they would be repeated or narrowed first."""
    return call.job.samples >= FEWEST_FOR_OWN_CALL and (
        cnp.PyArray_SIZE(call.weight) < call.job.samples
        or (call.narrow and kind_of(call.weight) == FLOAT64)
    )


cdef inline extended mass_in_advance(Call call) except? -1:
    """The mean's denominator, read from no more of the inputs than it depends on."""
    cdef Job* job = call.job
    cdef BlockKernel kernel = job.kernel
    cdef Py_ssize_t classes = job.block.classes
    cdef double nanoseconds = job.nanoseconds
    if job.class_weight[0] or job.block.ignore_index == job.block.ignore_index:
        run_pass(call, CHECK, 1U << TRUTH | WEIGHT_SLOTS)
    elif not has(job, WEIGHT):
        return job.samples
    elif call.weight is not None and not has(job, MASK) and weights_sum_sooner_alone(call):
        return sum_of_weights(call) * (job.samples // cnp.PyArray_SIZE(call.weight))
    else:
        job.kernel, job.nanoseconds, job.block.classes = job.converters.sum_weights, 0.05, 0
        run_pass(call, CHECK, WEIGHT_SLOTS)
        job.kernel, job.nanoseconds, job.block.classes = kernel, nanoseconds, classes
    return job.outcome.mass


cdef inline bint has_light_weights(Call call, extended mass) noexcept:
    """A mask or a count is 0 or at least 1, however few samples it keeps."""
    return (
        call.weight is not None and call.reduction != NONE and call.job.weight_scale == 1
        and not (cnp.PyArray_ISINTEGER(call.weight) or cnp.PyArray_ISBOOL(call.weight))
        and is_light(mass, call.job.samples, call.job.precision)
    )


cdef inline int run_with_care_for_underflow(Call call, Order order, unsigned slots) except -1:
    """`run_pass`, and the total again if light weights may have pushed its terms to underflow."""
    cdef Job* job = call.job
    run_pass(call, order, slots)
    if order == CURVATURE or not has_light_weights(call, job.outcome.mass):
        return 0
    if fabs(job.outcome.total) < job.outcome.in_single * FLT_MIN + job.samples * DBL_MIN:
        lift_weights(job, job.outcome.mass / job.samples)
        job.block.scale = job.weight_scale
        run_pass(call, VALUE, INPUT_SLOTS)
    return 0


cdef inline void divide_scale(Call call, extended mass) noexcept:
    """By a mean's denominator."""
    cdef Job* job = call.job
    job.block.scale = job.block.scale / mass if mass else 0
    if holding(job.block.scale, job.precision) > job.precision and has_light_weights(call, mass):
        lift_weights(job, mass / job.samples)
    job.precision = holding(kernel_scale(job), job.precision)


cdef inline int begin(Call call) except -1:
    cdef Job* job = call.job
    arrange(job)
    if call.reduction == MEAN and job.samples == 0:
        raise ValueError(f"the mean of no samples is undefined: shape {shape_of(call.full)}")
    if job.samples == 0 and call.weight is not None and cnp.PyArray_SIZE(call.weight):
        sum_of_weights(call)  # No pass will reach them, and a bad one is still an error.
    return 0


cdef inline int run_one_pass(Call call, Order order) except -1:
    """For a loss that is a sum or a mean over samples."""
    cdef Job* job = call.job
    begin(call)
    if job.in_place:  # Nothing may be written before all is valid, and nothing read after.
        run_pass(call, CHECK, INPUT_SLOTS)
        if has_light_weights(call, job.outcome.mass):
            lift_weights(job, job.outcome.mass / job.samples)
    if call.reduction == MEAN and order != VALUE:
        divide_scale(call, mass_in_advance(call))
    elif order != VALUE:
        job.precision = holding(kernel_scale(job), job.precision)
    return run_with_care_for_underflow(call, order, job.slots)


cdef inline extended mean_of(const Job* job) noexcept:
    return job.outcome.total / job.outcome.mass if job.outcome.mass else 0
