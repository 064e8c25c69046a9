# NumPy arrays as operands, through the C API: a memoryview would cost more than a small call.

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewLikeArray(cnp.ndarray like, cnp.NPY_ORDER order, cnp.dtype dtype, int subok)
    object PyArray_Scalar(void* data, cnp.dtype dtype, PyObject* base)

cdef cnp.dtype FLOAT32_TYPE = np.dtype(np.float32)
cdef cnp.dtype FLOAT64_TYPE = np.dtype(np.float64)
cdef cnp.dtype LONG_DOUBLE_TYPE = np.dtype(np.longdouble)


cdef Kind kind_of(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    cdef Py_ssize_t size
    if number == cnp.NPY_FLOAT:
        return FLOAT32
    if number == cnp.NPY_DOUBLE:
        return FLOAT64
    if cnp.PyTypeNum_ISINTEGER(number):
        size = cnp.PyArray_ITEMSIZE(array)
        number = INT8 if size == 1 else INT16 if size == 2 else INT32 if size == 4 else INT64
        return <Kind>(number + cnp.PyArray_ISUNSIGNED(array))
    if number == cnp.NPY_BOOL:
        return BOOL
    if number == cnp.NPY_FLOAT16:
        return FLOAT16
    if number == cnp.NPY_LONGDOUBLE:
        return LONG_DOUBLE
    if cnp.PyTypeNum_ISUSERDEF(number) and array.dtype.type.__name__ == "bfloat16":
        return BFLOAT16
    return UNSUPPORTED


cdef cnp.ndarray as_array(object data, str name):
    """An array of a supported kind: a plain ndarray, or a masked array with something masked."""
    if cnp.PyArray_CheckExact(data) and kind_of(<cnp.ndarray>data) != UNSUPPORTED:
        return <cnp.ndarray>data
    return inputs.as_array(data, name)


cdef inline bint is_narrow(cnp.ndarray array) noexcept:
    cdef Kind kind = kind_of(array)
    return kind == FLOAT32 or kind == FLOAT16 or kind == BFLOAT16


cdef inline cnp.dtype result_type(cnp.ndarray pred):
    return FLOAT32_TYPE if is_narrow(pred) else FLOAT64_TYPE


cdef void attach(Job* job, Slot slot, cnp.ndarray array, int class_axis, bint per_class) noexcept:
    cdef Operand* operand = &job.operands[<int>slot]
    cdef int axis, place = 0
    job.slots |= 1U << slot
    operand.data, operand.kind, operand.per_class = array.data, kind_of(array), per_class
    operand.byte_swapped = cnp.PyArray_ISBYTESWAPPED(array)
    operand.aligned = cnp.PyArray_ISALIGNED(array)
    for axis in range(array.ndim):
        if axis == class_axis:
            operand.class_stride = array.strides[axis]
        elif place < job.axes:
            operand.strides[place] = array.strides[axis] if array.shape[axis] != 1 else 0
            place += 1
    for axis in range(place, job.axes):
        operand.strides[axis] = 0


cdef inline cnp.ndarray new_like(cnp.ndarray like, cnp.dtype dtype):
    Py_INCREF(dtype)  # NumPy takes the reference.
    return <cnp.ndarray>PyArray_NewLikeArray(like, cnp.NPY_KEEPORDER, dtype, 0)


cdef inline object scalar_of(void* data, cnp.dtype dtype):
    return PyArray_Scalar(data, dtype, NULL)


cdef inline object unwrapped(cnp.ndarray array):
    return array if array.ndim else array[()]


cdef inline tuple shape_of(cnp.ndarray array):
    return (<object>array).shape


cdef inline bint same_shape(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef int axis
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis]:
            return False
    return True


cdef inline bint is_column_of(cnp.ndarray column, cnp.ndarray vector) noexcept:
    return (
        column.ndim == 2 and vector.ndim == 1
        and column.shape[1] == 1 and column.shape[0] == vector.shape[0]
    )


cdef inline bint pairs_with(cnp.ndarray a, cnp.ndarray b) noexcept:
    return same_shape(a, b) or a.ndim == 0 or is_column_of(a, b) or is_column_of(b, a)


cdef bint is_same_view(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef int axis
    if a.data != b.data or not same_shape(a, b) or a.itemsize != b.itemsize:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef (Py_ssize_t, Py_ssize_t) address_range(cnp.ndarray array) noexcept:
    cdef Py_ssize_t low = <Py_ssize_t>array.data, high = low + array.itemsize, reach
    cdef int axis
    for axis in range(array.ndim):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        low += min(reach, 0)
        high += max(reach, 0)
    return low, high


cdef bint overlaps(cnp.ndarray a, cnp.ndarray b) except -1:
    cdef (Py_ssize_t, Py_ssize_t) first = address_range(a), second = address_range(b)
    return first[0] < second[1] and second[0] < first[1] and np.shares_memory(a, b)


cdef bint may_overlap_itself(cnp.ndarray array) noexcept:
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


cdef cnp.ndarray checked_out(object out, cnp.ndarray pred):
    if not cnp.PyArray_Check(out):
        raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    cdef cnp.ndarray array = <cnp.ndarray>out
    cdef cnp.dtype dtype = result_type(pred)
    if not same_shape(array, pred):
        raise ValueError(f"out has shape {shape_of(array)}, but the result has {shape_of(pred)}")
    if cnp.PyArray_TYPE(array) != dtype.type_num or cnp.PyArray_ISBYTESWAPPED(array):
        raise ValueError(f"out has dtype {array.dtype}, but the result has {dtype}")
    if not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("out is read-only")
    if may_overlap_itself(array):
        raise ValueError(f"out has strides {out.strides}, so its elements overlap each other")
    return array
