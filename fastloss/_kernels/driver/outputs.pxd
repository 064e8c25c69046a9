# The arrays that take a call's results.

cimport numpy as cnp

from fastloss._kernels.block cimport DOUBLE, Slot
from fastloss._kernels.driver.call cimport Call
from fastloss._kernels.driver.job cimport Job
from fastloss._kernels.driver.operands cimport (
    attach, checked_out, empty_like, is_same_view, overlaps, result_type, shape_of
)


cdef enum:
    SMALLEST_SHARED = 60_000  # In bytes.
    LARGEST_SHARED = 32_000_000


cdef inline cnp.ndarray new_result(Call call, cnp.ndarray like, int type_number):
    """One of `call.new_results`. Those of middling size are views of one allocation.

    glibc gives memory back to the system once twice its largest block is free. Two equal arrays
    just reach that, so a loop would have their pages cleared anew on every call.
    """
    cdef Py_ssize_t count = 0 if call.new_results < 2 else cnp.PyArray_SIZE(like)
    cdef Py_ssize_t size = count * call.new_results * (4 if type_number == cnp.NPY_FLOAT else 8)
    if not (SMALLEST_SHARED <= size < LARGEST_SHARED and cnp.PyArray_ISONESEGMENT(like)):
        return empty_like(like, type_number)
    if call.shared is None:
        size = count * call.new_results
        call.shared = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&size, type_number, 0)
    if cnp.PyArray_TYPE(call.shared) != type_number or call.shared.shape[0] < count:
        return empty_like(like, type_number)
    result, call.shared = call.shared[:count], call.shared[count:]
    return result.reshape(shape_of(like), order="C" if cnp.PyArray_IS_C_CONTIGUOUS(like) else "F")


cdef inline int check_apart(cnp.ndarray out, object other, str name) except -1:
    if other is not None and overlaps(out, <cnp.ndarray>other):
        raise ValueError(f"out overlaps {name}; it may only be the prediction itself, or v")
    return 0


cdef inline int allow_in_place(Call call, cnp.ndarray out, cnp.ndarray other, str name) except -1:
    if is_same_view(out, other):
        call.job.in_place = True
        return 0
    return check_apart(out, other, name)


cdef inline cnp.ndarray admitted(Call call, object given, cnp.ndarray pred):
    cdef cnp.ndarray out = checked_out(given, None, pred)
    check_apart(out, call.truth, "y_true")
    check_apart(out, call.weight, "sample_weight")
    check_apart(out, call.upstream, "upstream")
    allow_in_place(call, out, pred, "part of the prediction")
    if call.separate is not None:
        for other in call.separate:
            if other is not pred:
                check_apart(out, other, "the other prediction")
    if call.directions is not None:
        for other in call.directions:
            allow_in_place(call, out, other, "part of v")
    if call.outs is not None:
        for other in call.outs:
            check_apart(out, other, "another array of out")
        call.outs.append(out)
    call.job.has_old_outputs = True
    return out


cdef inline cnp.ndarray add_values(Call call, Slot slot, object out):
    """`out` is for adapters, which vouch that it overlaps nothing."""
    cdef Job* job = call.job
    cdef int type_number = cnp.NPY_FLOAT if call.narrow else cnp.NPY_DOUBLE
    cdef cnp.ndarray values
    if out is not None:
        values = checked_out(out, call.sample_shape(), call.pred)
    elif call.full.ndim == job.axes:
        values = new_result(call, call.full, type_number)
    else:
        values = cnp.PyArray_EMPTY(job.axes, <cnp.npy_intp*>job.shape, type_number, 0)
    attach(job, slot, values, -1, False)
    return values


cdef inline bint is_constant(Call call, cnp.ndarray pred) noexcept:
    """One prediction for all the samples. Its derivative is a sum: see `in_shape_of`."""
    return pred.ndim == (call.pred_axis >= 0) and call.job.axes


cdef inline cnp.ndarray add_one_derivative(Call call, Slot slot, cnp.ndarray pred, object out):
    cdef cnp.ndarray result = None if out is None else admitted(call, out, pred)
    cdef int axis = call.pred_axis
    if is_constant(call, pred):
        import numpy
        call.job.precision = max(call.job.precision, DOUBLE)
        if axis < 0 and call.full.ndim == call.job.axes:
            result = empty_like(call.full, cnp.NPY_DOUBLE)
        else:  # Each column's samples are adjacent, so that NumPy sums them pairwise.
            result = numpy.empty(shape_of(pred) + call.sample_shape())
    elif result is None:
        result = new_result(call, pred, result_type(pred))
    call.add_array(slot, result, axis, call.formula.per_class)
    return result


cdef inline object add_derivative(Call call, Slot slot, object out):
    if call.separate is None:
        return add_one_derivative(call, slot, call.pred, out)
    cdef tuple outs = None if out is None else call.one_for_each(out, "out")
    cdef Py_ssize_t k
    if outs is not None and call.outs is None:
        call.outs = []
    return [
        add_one_derivative(call, slot, call.separate[k], None if outs is None else outs[k])
        for k in range(len(call.separate))
    ]


cdef inline int arrays_per_derivative(Call call) noexcept:
    return 1 if call.separate is None else len(call.separate)


cdef inline object in_shape_of(cnp.ndarray pred, cnp.ndarray result, object out):
    if pred.ndim and result.ndim == pred.ndim:
        return result if out is None else out
    import numpy
    with numpy.errstate(all="ignore"):
        total = result.sum(tuple(range(pred.ndim, result.ndim)))
        total = total.astype(cnp.PyArray_DescrFromType(result_type(pred)))
    if out is None:
        return total
    out[...] = total
    return out


cdef inline object delivered(Call call, object result, object out):
    if call.separate is None:
        return in_shape_of(call.pred, result, out)
    cdef Py_ssize_t k
    return tuple([
        in_shape_of(call.separate[k], result[k], None if out is None else out[k])
        for k in range(len(call.separate))
    ])
