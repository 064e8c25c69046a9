# NumPy arrays as operands, through the C API: a memoryview would cost more than a small call.

cimport numpy as cnp
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdlib cimport llabs

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport BFLOAT16, FLOAT16, FLOAT32, Kind
from fastloss._kernels.block cimport Slot
from fastloss._kernels.driver.job cimport Job, Operand


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewLikeArray(cnp.ndarray like, cnp.NPY_ORDER order, cnp.dtype dtype, int subok)
    object PyArray_Scalar(void* data, cnp.dtype dtype, PyObject* base)


cdef inline bint is_narrow(cnp.ndarray array) noexcept:
    cdef Kind kind = kind_of(array)
    return kind == FLOAT32 or kind == FLOAT16 or kind == BFLOAT16


cdef inline int result_type(cnp.ndarray pred) noexcept:
    return cnp.NPY_FLOAT if is_narrow(pred) else cnp.NPY_DOUBLE


cdef inline void describe(
    const Job* job, Operand* operand, cnp.ndarray array, int class_axis, int first_axis
) noexcept:
    """But for `class_axis` (-1 for none), the array's axes are the samples' from `first_axis` on.

    It repeats along the others. In a job without classes, `class_axis` is that of the columns.
    """
    cdef int axis, place = first_axis
    operand.data, operand.kind = array.data, kind_of(array)
    operand.next = NULL
    operand.byte_swapped = cnp.PyArray_ISBYTESWAPPED(array)
    operand.aligned = cnp.PyArray_ISALIGNED(array)
    operand.per_class, operand.columns, operand.class_stride = False, 1, 0
    for axis in range(first_axis):
        operand.strides[axis] = 0
    for axis in range(array.ndim):
        if axis == class_axis:
            operand.class_stride = array.strides[axis]
            operand.columns = 1 if job.block.classes else array.shape[axis]
        elif place < job.axes:
            operand.strides[place] = array.strides[axis] if array.shape[axis] != 1 else 0
            place += 1
    for axis in range(place, job.axes):
        operand.strides[axis] = 0


cdef inline void attach(
    Job* job, Slot slot, cnp.ndarray array, int class_axis, bint per_class
) noexcept:
    """Make `array` the slot's only operand. Its sample axes are the first ones."""
    job.slots |= 1U << slot
    describe(job, &job.operands[<int>slot], array, class_axis, 0)
    job.operands[<int>slot].per_class = per_class


cdef inline cnp.ndarray empty_like(cnp.ndarray like, int type_number):
    cdef cnp.dtype dtype = cnp.PyArray_DescrFromType(type_number)
    Py_INCREF(dtype)  # NumPy takes the reference.
    return <cnp.ndarray>PyArray_NewLikeArray(like, cnp.NPY_KEEPORDER, dtype, 0)


cdef inline object scalar_of(void* data, int type_number):
    return PyArray_Scalar(data, cnp.PyArray_DescrFromType(type_number), NULL)


cdef inline object unwrapped(cnp.ndarray array):
    return array if array.ndim else array[()]


cdef inline tuple shape_of(cnp.ndarray array):
    return (<object>array).shape


cdef inline bint same_start(cnp.ndarray a, cnp.ndarray b, int axes) noexcept:
    cdef int axis
    for axis in range(axes):
        if a.shape[axis] != b.shape[axis]:
            return False
    return True


cdef inline bint same_shape(cnp.ndarray a, cnp.ndarray b) noexcept:
    return a.ndim == b.ndim and same_start(a, b, a.ndim)


cdef inline bint pairs_with(cnp.ndarray a, int a_axes, cnp.ndarray b, int b_axes) noexcept:
    """Of their first axes: equal, or a is a scalar, or one is (n,) and the other (n, 1)."""
    if a_axes == 0 or a_axes == b_axes:
        return same_start(a, b, a_axes)
    if a_axes + b_axes != 3 or not b_axes or a.shape[0] != b.shape[0]:
        return False
    return (a.shape[1] if a_axes == 2 else b.shape[1]) == 1


cdef inline bint is_same_view(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef int axis
    if a.data != b.data or not same_shape(a, b) or a.itemsize != b.itemsize:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef inline (Py_ssize_t, Py_ssize_t) address_range(cnp.ndarray array) noexcept:
    cdef Py_ssize_t low = <Py_ssize_t>array.data, high = low + array.itemsize, reach
    cdef int axis
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low += min(reach, 0)
        high += max(reach, 0)
    return low, high


cdef inline bint shares_memory(cnp.ndarray a, cnp.ndarray b) except -1:
    import numpy
    return numpy.shares_memory(a, b)


cdef inline bint overlaps(cnp.ndarray a, cnp.ndarray b) except -1:
    cdef (Py_ssize_t, Py_ssize_t) first = address_range(a), second = address_range(b)
    return first[0] < second[1] and second[0] < first[1] and shares_memory(a, b)


cdef inline bint may_overlap_itself(cnp.ndarray array) noexcept:
    """False when each axis steps over everything that the faster axes reach."""
    cdef Py_ssize_t reach
    cdef int axis, other
    if cnp.PyArray_ISONESEGMENT(array):
        return False
    for axis in range(array.ndim):
        reach = array.itemsize
        for other in range(array.ndim):
            if other != axis and llabs(array.strides[other]) <= llabs(array.strides[axis]):
                reach += (array.shape[other] - 1) * llabs(array.strides[other])
        if array.shape[axis] > 1 and llabs(array.strides[axis]) < reach:
            return True
    return False


cdef inline cnp.ndarray checked_out(object out, tuple shape, cnp.ndarray pred):
    """It has the result's type, or that of a half-precision prediction."""
    if not cnp.PyArray_Check(out):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    cdef cnp.ndarray array = <cnp.ndarray>out
    if not (same_shape(array, pred) if shape is None else shape_of(array) == shape):
        shape = shape_of(pred) if shape is None else shape
        raise ValueError(f"out has shape {shape_of(array)}, but the result has {shape}")
    if cnp.PyArray_ISBYTESWAPPED(array) or not (
        cnp.PyArray_TYPE(array) == result_type(pred)
        or (is_narrow(pred) and kind_of(array) == kind_of(pred))
    ):
        dtype = cnp.PyArray_DescrFromType(result_type(pred))
        raise ValueError(f"out has dtype {array.dtype}, but the result has {dtype}")
    if not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("out is read-only")
    if may_overlap_itself(array):
        raise ValueError(f"out has strides {out.strides}, so its elements overlap each other")
    return array
