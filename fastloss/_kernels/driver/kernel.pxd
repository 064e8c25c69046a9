cimport cython

from fastloss._kernels.driver.formula cimport Formula
from fastloss._kernels.driver.job cimport Job


@cython.final
cdef class Kernel(Formula):
    # A job for `run_range` to sum the loss with. It points into the `Call` returned, so keep that.
    cdef object plan_values(self, Job* job, y_true, y_pred, sample_weight)
