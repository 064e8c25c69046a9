cimport cython
cimport numpy as cnp

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.driver.job cimport *
from fastloss._kernels.arrays.planes cimport *


@cython.final
cdef class Kernel:
    cdef readonly object spec
    cdef readonly str module, name
    cdef readonly bint per_class, takes_truth, paired, root
    cdef readonly Py_ssize_t axis
    cdef readonly tuple pred_names
    cdef readonly cnp.ndarray by_column
    cdef bint separable
    cdef tuple class_weights  # By Precision.
    cdef double parameters[<int>MAX_PARAMETERS]
    cdef long double ignore_index
    cdef Precision narrowest  # That holds the parameters.
    cdef BlockKernel function
    cdef double nanoseconds
    cdef long isa_generation

    # Start a job with no operands; `classes` is 0 for an elementwise kernel.
    cdef int prepare(self, Job* job, Py_ssize_t classes, Precision precision) except -1


cdef Kind kind_of(cnp.ndarray array) noexcept
cdef cnp.ndarray as_array(object data, str name)
# Sample axes come first in `array`, but for its `class_axis` (-1 for none); missing ones repeat.
cdef void attach(Job* job, Slot slot, cnp.ndarray array, int class_axis, bint per_class) noexcept
# The precision that can hold `scale`, no narrower than `precision`.
cdef Precision holding(long double scale, Precision precision) noexcept nogil
