cimport cython
cimport numpy as cnp

from fastloss._kernels.block cimport Fault, Slot
from fastloss._kernels.driver.formula cimport Formula
from fastloss._kernels.driver.job cimport Job, Operand


cdef enum Reduction:
    MEAN
    SUM
    NONE


@cython.final
cdef class Separate:
    cdef tuple columns


@cython.final
cdef class Call:
    cdef Formula formula
    cdef Job* job  # On the caller's stack.
    cdef Reduction reduction
    cdef cnp.ndarray truth, pred, weight, upstream
    cdef tuple separate  # All the predictions, if each is an array of its own. `pred` is the first.
    cdef cnp.ndarray full  # The argument that has all the samples' axes.
    cdef str full_name
    cdef list kept  # Whatever else the job points into.
    cdef list directions, outs  # What an `out` must be checked against.
    cdef cnp.ndarray shared  # See `new_result`.
    cdef int new_results
    # Of the classes or the columns, or -1.
    cdef int pred_axis, truth_axis, weight_axis
    cdef int spares_used
    cdef bint narrow

    cdef int keep(self, object owner) except -1
    cdef Operand* spare_operand(self) except NULL
    cdef int add_array(self, Slot slot, cnp.ndarray array, int axis, bint per_class) except -1
    cdef int add_input(self, Slot slot, cnp.ndarray array, int axis, bint per_class) except -1
    cdef int add_element_input(self, Slot slot, cnp.ndarray array, int axis, str name) except -1
    cdef int add_elements(self) except -1
    cdef int add_rows(self) except -1
    cdef int add_class_truth(self, cnp.ndarray truth) except -1
    cdef bint leads_samples(self, cnp.ndarray array, int class_axis, bint ones_too) noexcept
    cdef bint is_sample_column(self, cnp.ndarray array) noexcept
    cdef bint keeps_class_axis(self, cnp.ndarray array, bint ones_too) noexcept
    cdef tuple sample_shape(self)
    cdef int per_sample_axis(self, cnp.ndarray array, str name) except -2
    cdef int add_weight(self, object sample_weight) except -1
    cdef int add_upstream(self, object upstream) except -1
    cdef int add_one_direction(self, object v, cnp.ndarray pred) except -1
    cdef int add_direction(self, object v) except -1
    cdef tuple one_for_each(self, object arrays, str name)
    cdef object fault_error(self, Fault fault)


cdef Call start_call(Formula formula, Job* job, object y_true, object y_pred, Reduction reduction)
cdef Call start_weights_call(Job* job, cnp.ndarray weight)  # For their sum alone.
cdef int check_names(Formula formula, y_true, y_pred, sample_weight, v, upstream) except -1


cdef inline bint may_have_names(object data) noexcept:
    return not (data is None or cnp.PyArray_CheckExact(data) or isinstance(data, (list, float)))


cdef inline Call paired_up(
    Formula formula, Job* job, Reduction reduction, y_true, y_pred, sample_weight, v, upstream
):
    """With every input but `v`, of which only the names are checked."""
    if (
        may_have_names(y_true) or may_have_names(y_pred) or may_have_names(sample_weight)
        or may_have_names(v) or may_have_names(upstream)
    ):
        check_names(formula, y_true, y_pred, sample_weight, v, upstream)
    cdef Call call = start_call(formula, job, y_true, y_pred, reduction)
    call.add_weight(sample_weight)
    if upstream is not None:
        call.add_upstream(upstream)
    return call
