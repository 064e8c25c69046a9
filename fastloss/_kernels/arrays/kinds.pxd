# NumPy's dtypes as the kernels name them.

cimport numpy as cnp

from fastloss._kernels.arrays.planes cimport (
    BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, LONG_DOUBLE, UNSUPPORTED,
    Kind,
)


cdef inline Kind kind_of(cnp.ndarray array) noexcept:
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
        return FLOAT64 if cnp.PyArray_ITEMSIZE(array) == 8 else LONG_DOUBLE
    if cnp.PyTypeNum_ISUSERDEF(number) and array.dtype.type.__name__ == "bfloat16":
        return BFLOAT16
    return UNSUPPORTED
