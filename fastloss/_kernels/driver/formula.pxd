cimport numpy as cnp

from fastloss._kernels.block cimport BlockKernel, Precision
from fastloss._kernels.driver.job cimport Job
from fastloss._kernels.simd.extended cimport extended


cdef class Formula:
    cdef readonly object spec
    cdef readonly bint per_class, takes_truth, takes_probabilities, takes_indices
    cdef readonly bint of_residual, is_two_pass, is_softmax_loss, has_rivals, has_members
    cdef readonly Py_ssize_t axis, truths, predictions
    cdef readonly tuple pred_names, expected
    cdef readonly dict arrays
    cdef str module, name, shortcut_module
    cdef object parameters
    cdef bint separable, is_softmax, has_exponential_tails
    cdef tuple class_weights  # By Precision.
    cdef double heaviest_class
    cdef extended ignore_index
    cdef Precision narrowest  # That holds the parameters.

    # From the module's entry, for the instruction set of `isa_generation`.
    cdef long isa_generation
    cdef BlockKernel function, shortcut
    cdef double nanoseconds
    cdef bytes packed
    cdef Py_ssize_t scratch

    cdef int load(self) except -1
    # Start a job with no operands; `classes` is 0 for an elementwise kernel.
    cdef int prepare(self, Job* job, Py_ssize_t classes, Precision precision) except -1
    # Once the job has its shape. The job points into the object returned, so keep that.
    cdef object attach_arrays(self, Job* job)
    cdef double truth_slack(self, cnp.ndarray truth) except -1
