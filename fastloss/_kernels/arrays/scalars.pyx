"""The kernels' extended number in Python, for totals and masses that float64 may not hold."""

cimport cython
cimport numpy as cnp
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT
from libc.math cimport isfinite

from fastloss._kernels.simd.extended cimport absolute, binary_exponent, shifted, square_root

import numpy as np

cnp.import_array()


cdef Extended boxed(extended value):
    cdef Extended number = Extended.__new__(Extended)
    number.value = value
    return number


cdef extended unboxed(object number) except? -1:
    if type(number) is Extended:
        return (<Extended>number).value
    if isinstance(number, (float, int)):
        return <double>number
    fraction, exponent = np.frexp(number + np.float64(0))  # It may have more range than a double.
    return shifted(<double>fraction, exponent)


cdef object scaled(object array, extended x, object operation):
    """`array` times x, or over it, in float64. Only the result can leave the range."""
    cdef int exponent = binary_exponent(x)
    with np.errstate(all="ignore"):
        if -1000 < exponent < 1000 and np.can_cast(array.dtype, np.float64):
            return operation(array, <double>x, dtype=np.float64)
        fractions, exponents = np.frexp(array + np.float64(0))
        fractions = operation(fractions, <double>shifted(x, -exponent), dtype=np.float64)
        exponents += exponent if operation is np.multiply else -exponent
        return np.ldexp(fractions, exponents)


@cython.final
@cython.freelist(8)
cdef class Extended:
    """`(head + tail) * 2**exponent`, with a float's arithmetic. It never warns or raises.

    An array times one, or over one, is an array of float64.
    """

    __array_ufunc__ = None  # So NumPy leaves the operators to this class.

    def __init__(self, head, double tail=0, int exponent=0):
        self.value = unboxed(head)
        if tail:
            self.value += tail
        self.value = shifted(self.value, exponent)

    def frexp(self):
        """As `math.frexp`."""
        cdef int exponent = binary_exponent(self.value)
        return <double>shifted(self.value, -exponent), exponent

    def sqrt(self):
        return boxed(square_root(self.value))

    def __reduce__(self):
        cdef int exponent = binary_exponent(self.value)
        cdef extended fraction = shifted(self.value, -exponent)
        cdef double head = fraction, tail = fraction - head
        return Extended, (head, tail if isfinite(head) else 0.0, exponent)

    def __repr__(self):
        return f"Extended{self.__reduce__()[1]}"

    def __float__(self):
        return <double>self.value

    def __bool__(self):
        return self.value != 0

    def __neg__(self):
        return boxed(-self.value)

    def __abs__(self):
        return boxed(absolute(self.value))

    def __add__(self, other):
        return boxed(self.value + unboxed(other))

    def __radd__(self, other):
        return boxed(unboxed(other) + self.value)

    def __sub__(self, other):
        return boxed(self.value - unboxed(other))

    def __rsub__(self, other):
        return boxed(unboxed(other) - self.value)

    def __mul__(self, other):
        if cnp.PyArray_Check(other):
            return scaled(other, self.value, np.multiply)
        return boxed(self.value * unboxed(other))

    def __rmul__(self, other):
        return self * other

    def __truediv__(self, other):
        return boxed(self.value / unboxed(other))

    def __rtruediv__(self, other):
        if cnp.PyArray_Check(other):
            return scaled(other, self.value, np.divide)
        return boxed(unboxed(other) / self.value)

    def __richcmp__(self, other, int op):
        if not isinstance(other, (Extended, float, int, np.number)):
            return NotImplemented
        cdef extended x = self.value, y = unboxed(other)
        if op == Py_LT or op == Py_LE:
            return x < y if op == Py_LT else x <= y
        if op == Py_GT or op == Py_GE:
            return x > y if op == Py_GT else x >= y
        return (x == y) == (op == Py_EQ)
