# The driver's sum of a loss over some of a job's samples.

from libc.float cimport DBL_MIN, FLT_MIN
from libc.math cimport fabs

from fastloss._kernels.block cimport SINGLE
from fastloss._kernels.driver.job cimport Job, Outcome, Scratch, is_light, lift_weights
from fastloss._kernels.driver.planning cimport plan
from fastloss._kernels.driver.runner cimport run_range


cdef inline void sum_range(
    const Job* job, Py_ssize_t start, Py_ssize_t stop, Scratch* scratch, Outcome* outcome
) noexcept nogil:
    """`run_range`, and again with heavier weights if light ones may have made terms underflow."""
    cdef Job lifted
    cdef double tiny = FLT_MIN if job.precision == SINGLE else DBL_MIN
    run_range(job, start, stop, scratch, outcome)
    if fabs(outcome.total) < (stop - start) * tiny and is_light(
        outcome.mass, stop - start, job.precision
    ):
        lifted = job[0]
        lift_weights(&lifted, outcome.mass / (stop - start))
        lifted.block.scale = lifted.weight_scale
        plan(&lifted)
        run_range(&lifted, start, stop, scratch, outcome)
