# A loss that is a function of a mean over samples: reduce, finish, and then differentiate.
# By the chain rule, its gradient is that of the mean times the function's slope.

from fastloss._kernels.block cimport EXTENDED, INPUT_SLOTS, SINGLE, VALUE, Order, Precision
from fastloss._kernels.driver.call cimport Call
from fastloss._kernels.driver.formula cimport Formula
from fastloss._kernels.driver.job cimport Job, Outcome
from fastloss._kernels.driver.passes cimport (
    begin, divide_scale, mean_of, run_pass, run_with_care_for_underflow
)
from fastloss._kernels.simd.extended cimport extended, square_root


cdef struct Finished:
    extended value
    extended slope


ctypedef Finished (*Finish)(extended mean) noexcept nogil


cdef inline Finished root_of_mean(extended mean) noexcept nogil:
    """With slope 0 at 0."""
    cdef extended root = square_root(mean)
    return Finished(root, 0.5 / root if mean else 0)


cdef inline bint is_exactly_zero(Call call, Formula witness) except -1:
    """Spares a slow pass over zeros. `witness` is 0 where the loss is, and cannot underflow."""
    cdef Job* job = call.job
    cdef Job other
    cdef Outcome outcome = job.outcome
    if outcome.total:
        return False
    witness.prepare(&other, 0, SINGLE)
    job.kernel, other.kernel = other.kernel, job.kernel
    job.parameters, other.parameters = other.parameters, job.parameters
    run_pass(call, VALUE, INPUT_SLOTS)
    cdef bint exact = job.outcome.total == 0
    job.kernel, job.parameters, job.outcome = other.kernel, other.parameters, outcome
    return exact


cdef inline int reduce(Call call, Formula witness) except -1:
    """A tiny mean may be made of terms that underflowed, though the finished value is ordinary."""
    cdef Job* job = call.job
    cdef Precision precision = job.precision
    run_with_care_for_underflow(call, VALUE, INPUT_SLOTS)
    while job.precision != EXTENDED and job.outcome.mass and (
        mean_of(job) < (1e-25 if job.precision == SINGLE else 1e-280)
    ) and not is_exactly_zero(call, witness):
        job.precision = <Precision>(job.precision + 1)
        run_pass(call, VALUE, INPUT_SLOTS)
    job.precision = precision
    return 0


cdef inline extended run_two_passes(
    Call call, Order order, Finish finish, Formula witness
) except? -1:
    """The value. A Hessian lacks the term of the function's own curvature."""
    cdef Job* job = call.job
    cdef extended upstream = job.block.scale
    begin(call)
    reduce(call, witness)
    cdef Finished finished = finish(mean_of(job))
    if order != VALUE:
        job.block.scale = upstream * finished.slope
        divide_scale(call, job.outcome.mass)
        run_pass(call, order, job.slots)
    return finished.value
